"""All the candidates for a cluster, each with the cases that it was fitted to and those that it was not."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from onward.rules.evidence.cases import Case, distinct
from onward.rules.evidence.errors import failure_opening
from onward.rules.evidence.localise import FailureCluster
from onward.rules.generate.conditions import conditions
from onward.rules.generate.repairs import repairs
from onward.rules.grammar.paths import EACH, last_key
from onward.rules.grammar.rules import ANY_TOOL, ErrorReply, Precondition, RenameArgument, Rule, Sets
from onward.rules.grammar.terms import Argument, FactQuery, Field, Term, Value
from onward.rules.grammar.values import UNKNOWN, equal
from onward.rules.graph.graph import Graph

_LATEST = 200


@dataclass(frozen=True)
class RuleCandidate:
    rule: Rule
    fit: FailureCluster
    held: FailureCluster
    origin: str = "search"


def repair_candidates(cluster: FailureCluster, graph: Graph) -> list[RuleCandidate]:
    """Schema updates, and refinements of what counts as an error. One example is enough to fit either."""
    found: dict[str, RuleCandidate] = {}
    read_only = graph.operator(cluster.tool).read_only
    for case in cluster.failures:
        rules = repairs(case, cluster.successes, graph) if case.failed else error_replies(case, read_only=read_only)
        for rule in rules:
            found.setdefault(rule.id, RuleCandidate(rule, *cluster.around(case)))
    return list(found.values())


def blockers(cluster: FailureCluster, graph: Graph) -> list[RuleCandidate]:
    fit, held = cluster.split()
    return [RuleCandidate(rule, fit, held) for rule in conditions(fit, graph)]


def shared_renames(cases: list[Case], graph: Graph) -> Iterator[RuleCandidate]:
    """A name that was wrong in the same way for two tools will be wrong for the others that want the right one."""
    wanted: dict[RenameArgument, list[Case]] = defaultdict(list)
    bare = Graph(graph.operators)
    for case in distinct(case for case in cases if case.failed and not case.passing)[-_LATEST:]:
        for rule in repairs(case, [], bare):
            if isinstance(rule, RenameArgument):
                wanted[RenameArgument(tool=ANY_TOOL, old=rule.old, new=rule.new, inside=rule.inside)].append(case)
    for rule, failures in wanted.items():
        if len({case.call.tool for case in failures}) > 1:
            cluster = FailureCluster(ANY_TOOL, failures, [case for case in cases if not case.failed])
            yield RuleCandidate(rule, *cluster.around(failures[0]))


def observed_effects(cases: list[Case], graph: Graph) -> Iterator[RuleCandidate]:
    for rule, (example, others) in effects(cases, graph).items():
        yield RuleCandidate(rule, FailureCluster(rule.tool, [example], []), FailureCluster(rule.tool, [], others))


def error_replies(case: Case, *, read_only: bool) -> Iterator[ErrorReply]:
    """A read may well report that something else has failed, such as a build."""
    opening = failure_opening(case.reply)
    if opening and (not read_only or re.search(r"error\"?\s*:|exception|false", opening, re.IGNORECASE)):
        yield ErrorReply(tool=case.call.tool, starts_with=opening)


def effects(cases: Iterable[Case], graph: Graph) -> dict[Sets, tuple[Case, list[Case]]]:
    """Each effect that a call seems to have had, with that call and the other successes of its tool."""
    asked = {
        (node.field, last_key(node.of))
        for rule in graph.rules
        if isinstance(rule, Precondition)
        for node in rule.nodes()
        if isinstance(node, Field) and isinstance(node.of, str) and EACH not in node.field and "{" not in node.field
    }
    writes: dict[str, list[Case]] = defaultdict(list)
    found: dict[Sets, Case] = {}
    for case in cases if asked else ():
        if not case.failed and not graph.operator(case.call.tool).read_only:
            writes[case.call.tool].append(case)
            found |= {effect: case for field, of in sorted(asked) if (effect := _change(case, field, of))}
    return {rule: (case, [each for each in writes[rule.tool] if each is not case]) for rule, case in found.items()}


def _change(case: Case, field: str, of: str) -> Sets | None:
    identity = case.call.arguments.get(of)
    before, after = case.view.field(FactQuery(identity, {}, {}), field), case.view.field_afterwards(identity, field)
    if before is UNKNOWN or not isinstance(after, str | bool) or equal(before, after):
        return None
    given: list[Term] = [Argument(argument=name) for name, value in case.call.arguments.items() if equal(value, after)]
    return Sets(tool=case.call.tool, field=field, of=of, to=next(iter(given), Value(value=after)))
