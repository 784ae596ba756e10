"""Stage 3: 0.40 plausibility + 0.25 consistency + 0.25 utility - 0.10 risk. It ranks rivals, and bars weak rules."""

import re
from dataclasses import dataclass
from statistics import fmean

from onward.rules.evidence import logic
from onward.rules.evidence.cases import Case
from onward.rules.evidence.errors import choices, is_not_found, numbers, stems, tells_of_absence, tells_of_order
from onward.rules.evidence.localise import FailureCluster
from onward.rules.evidence.replay import ReplayTally
from onward.rules.generate.candidates import RuleCandidate
from onward.rules.grammar.paths import last_key
from onward.rules.grammar.predicates import AllOf, AnyOf, Called, Compare, ForEach, NotAfter, Predicate, Seen, When
from onward.rules.grammar.rules import (
    Blocker,
    Coerce,
    Default,
    Method,
    MoveArgument,
    Normalise,
    RenameArgument,
    RenameTool,
    Rule,
    Sets,
)
from onward.rules.grammar.terms import AllCalls, AllReplies, Argument, Clock, Count, Field, ReplyOf, Sum, Term, Value
from onward.rules.grammar.values import is_number
from onward.rules.graph.graph import Graph, misfit, suits

LEAST_SCORE = 0.5
_TELLS_OF_TIME = re.compile(r"\b(past|future|expired?|today|now|ago|ahead|advance|within|late|early|older)\b", re.I)
_TELLS_OF_STATE = re.compile(r"\b(already|cannot|can't|no longer|has been)\b", re.I)
_TELLS_OF_NUMBER = re.compile(r"\b(many|few|most|least|max\w*|min\w*|limit|exceed\w*|long|short|empty|number)\b", re.I)
_TELLS_OF_LACK = re.compile(r"not enough|insufficient|out of|sold out|\bno \w+ (left|remaining|available)", re.I)
_GENERIC = stems("get set list check create update run")


@dataclass(frozen=True)
class Score:
    plausibility: float
    consistency: float
    utility: float
    risk: float

    @property
    def total(self) -> float:
        return 0.40 * self.plausibility + 0.25 * self.consistency + 0.25 * self.utility - 0.10 * self.risk


def score(candidate: RuleCandidate, tally: ReplayTally, *, consistent: bool = True, sensitive: bool = False) -> Score:
    """`tally` is its replay on the cases that it was fitted to."""
    brevity = min(1, 4 / sum(1 for _ in candidate.rule.nodes()))
    utility = (len(tally.helped) - len(tally.harmed)) / max(len(candidate.fit.failures), 1)
    reach = (len(tally.helped) + len(tally.harmed)) / max(len(candidate.fit.cases), 1)
    plausibility = 0.7 * support(candidate, tally.helped) + 0.3 * brevity
    return Score(plausibility, float(consistent), max(-1, min(utility, 1)), (reach + sensitive) / 2)


def support(candidate: RuleCandidate, failures: list[Case]) -> float:
    """How much of a blocking rule the errors' own words bear out, from 0 to 1. Any other is borne out by its replay.

    The search tries thousands of rules blindly. A model writes a few for their meaning, which counts for half.
    """
    if not isinstance(rule := candidate.rule, Blocker):
        return 1
    said = fmean([_said(each, case, candidate.fit) for case in failures[-5:] for each in rule.predicates] or [0])
    return (1 + said) / 2 if candidate.origin == "model" else said


def inconsistency(rule: Rule, graph: Graph, *, complete: bool = False) -> str | None:
    """Why the rule cannot stand beside the tools' schemas and the other rules. `complete`: no tool is unknown."""
    if reason := misfit(rule, graph.operators):
        return f"It does not fit the tools: {reason}."
    if isinstance(rule, Method) and rule.when is None and rule.tool in {step.tool for step in rule.steps}:
        return "It would go on for ever."
    awaited = {node.called for node in rule.nodes() if isinstance(node, Called)}
    if complete and (strange := sorted(awaited - graph.operators.keys())):
        return f"It waits for {strange[0]}, which is no known tool."
    together = graph.plus(rule)
    if isinstance(rule, Blocker):
        if not logic.possible(together, rule.tool):
            return f"No call of {rule.tool} could meet it, its schema and the other rules."
        return "It makes calls wait for each other in a circle." if logic.circular(together) else None
    if isinstance(rule, Default) and not logic.possible(graph, rule.tool, {rule.argument: rule.value}):
        return "Its value breaks the schema or another rule."
    rival = next((other for other in graph.rules if other != rule and _clash(rule, other, graph)), None)
    return f"It contradicts rule {rival.id}." if rival else None


def _clash(one: Rule, other: Rule, graph: Graph) -> bool:
    if isinstance(one, RenameArgument) and isinstance(other, RenameArgument):
        meet = one.tool == other.tool or (other.tool == "*" and suits(other, graph.operator(one.tool)))
        chained = one.old == other.new or one.new == other.old
        return meet and one.inside == other.inside and (chained or (one.old == other.old and one.new != other.new))
    if one.tool != other.tool or type(one) is not type(other) or isinstance(one, Method):
        return False
    if isinstance(one, Normalise) and isinstance(other, Normalise):
        return one.argument == other.argument and {one.to, other.to} == {"lower case", "upper case"}
    if isinstance(one, MoveArgument) and isinstance(other, MoveArgument):
        return one.old in (other.old, other.new) or one.new == other.old
    if isinstance(one, Sets) and isinstance(other, Sets):
        return (one.field, one.of) == (other.field, other.of)
    return isinstance(one, RenameTool) or (isinstance(one, Coerce | Default) and one.touched == other.touched)


def _said(predicate: Predicate, case: Case, cluster: FailureCluster) -> float:
    error = case.error

    def names(name: str) -> bool:
        return bool(
            (stems(name) - _GENERIC - (stems(case.call.tool) if name != case.call.tool else set())) & stems(error)
        )

    match predicate:
        case Called() if is_not_found(error) and not tells_of_order(error):
            return 0  # It is about one value. Others exist with no such call.
        case Called():
            found = predicate.called in cluster.missing or names(predicate.called)
            return fmean([found, names(predicate.called) or tells_of_order(error)])
        case NotAfter():
            again = predicate.not_after == case.call.tool and "already" in error.lower()
            return fmean([again or names(predicate.not_after), bool(_TELLS_OF_STATE.search(error))])
        case Seen():  # At most half, since no error says where a value should have come from.
            return _term_said(Argument(argument=predicate.seen), case) * tells_of_absence(error) / 2
        case Compare():
            return fmean([_term_said(predicate.left, case), _term_said(predicate.right, case)])
        case When():
            return fmean([_said(predicate.when, case, cluster), _said(predicate.then, case, cluster)])
        case AnyOf(any_of=parts) | AllOf(all_of=parts):
            return fmean(_said(each, case, cluster) for each in parts)
        case ForEach():
            return _said(predicate.require, case, cluster)


def _term_said(term: Term, case: Case) -> float:
    """Whether the error has the term's value, or a word of its name."""
    said = stems(case.error)
    for value in term.values(case.scene)[:5]:
        # 0 and 1 are in too many texts to point to a term, though they may be its bound.
        if is_number(value) and value in numbers(case.error) and (abs(value) > 1 or isinstance(term, Value)):
            return 1
        if isinstance(value, str) and len(value) > 2 and value.lower() in case.error.lower():
            return 1
    match term:
        case Count() if not _TELLS_OF_NUMBER.search(case.error):
            return 0
        case Argument(argument=name) | Count(count=str(name)) | Field(field=name) | ReplyOf(at=str(name)):
            return float(bool(stems(last_key(re.sub(r"\{.*?\}", "", name))) & said))
        case AllReplies(at=name) | AllCalls(at=name):
            return float(bool(stems(last_key(name)) & said))
        case Value(value=list() as listed):
            return float(set(map(str, listed)) <= set(choices(case.error)))
        case Clock():
            return float(bool(_TELLS_OF_TIME.search(case.error)))
        case Sum():
            return _term_said(term.sum, case)
        case Value(value=0) if _TELLS_OF_LACK.search(case.error):
            return 1
        case Value(value=bool() | 0):
            return 0.5  # "not verified" says false in words.
    return 0
