"""One candidate's way through score, vetoes and canary."""

from dataclasses import asdict, dataclass
from typing import Any

from onward.formats.figures import count
from onward.formats.text import one_line
from onward.journal.rulebooks import RuleStatus
from onward.rules import cause, veto
from onward.rules.canary import canary
from onward.rules.evidence import logic
from onward.rules.evidence.cases import Case
from onward.rules.evidence.replay import ReplayTally, replay
from onward.rules.evidence.sandbox import ToolCopy
from onward.rules.generate.candidates import RuleCandidate
from onward.rules.grammar.policy import Policy
from onward.rules.grammar.rules import ANY_TOOL, Blocker, Rule, Sets
from onward.rules.grammar.terms import Clock
from onward.rules.graph.contents import DOUBT, FAILURE_RATE
from onward.rules.graph.graph import Graph, unknown_terms
from onward.rules.score import LEAST_SCORE, Score, inconsistency, score, support

IMPLIED = "The other rules imply it."


@dataclass(frozen=True)
class Verdict:
    status: RuleStatus
    reason: str
    provenance: dict[str, Any]


def judge(
    candidate: RuleCandidate,
    fit: list[Case],
    held: list[Case],
    graph: Graph,
    policy: Policy,
    sandbox: ToolCopy | None,
) -> Verdict | None:
    """`None` for one that is not worth a record: the search drops thousands, and may find it again with more calls."""
    rule, by_model = candidate.rule, candidate.origin == "model"
    # A rule for every tool is measured without those for single tools, which it may have grown from.
    measure = Graph(graph.operators) if rule.tool == ANY_TOOL else graph
    fitted = replay(rule, fit, measure)
    contradiction, objection = inconsistency(rule, graph, complete=True), veto.on_values(rule, graph, policy)
    marks = score(candidate, fitted, consistent=not contradiction, sensitive=objection is not None)
    provenance = _provenance(candidate, marks, fitted)
    if by_model and not (contradiction or objection) and (untestable := _untestable(rule, fit, fitted)):
        return Verdict(untestable.status, untestable.reason, provenance | {DOUBT: untestable.reason})
    if fault := contradiction or _useless(rule, fitted, graph):
        return Verdict("rejected", fault, provenance) if by_model else None
    if objection and objection.status == "rejected":
        recurs = replay(rule, held, measure).helped
        return Verdict("rejected", objection.reason, provenance) if by_model or recurs else None
    if marks.total < LEAST_SCORE:
        reason = f"Its score of {marks.total:.2f} is below {LEAST_SCORE}: it explains too few failures for its length."
        return Verdict("rejected", reason, provenance) if by_model else None

    trial = canary(rule, held, measure, sandbox)
    provenance["canary"] = _counts(trial.tally) | {"sandboxed": trial.sandboxed}
    if trial.failure:
        return Verdict("rejected", trial.failure, provenance) if by_model or trial.sandboxed else None

    total = fitted + trial.tally
    said = support(candidate, total.helped)
    objection = objection or veto.on_reach(rule, total, len(fit) + len(held), policy)
    if isinstance(rule, Blocker) and cause.blames_another(rule, total.helped):
        return Verdict("rejected", "The errors blame another argument.", provenance) if by_model else None
    if not (trial.tally.helped or veto.is_stated(rule, total, said)) or not veto.is_identified(rule, total, said):
        if by_model and isinstance(rule, Blocker) and not total.passed:
            return Verdict("rejected", "No recorded call shows that it lets a good one through.", provenance)
        reason = "It fits the recorded calls, but they are too few to prove it."
        if isinstance(rule, Blocker) and by_model:
            provenance[DOUBT] = cause.confounder(rule, total.helped, [*fit, *held])
        return Verdict("shadow", reason, provenance) if by_model and not objection else None
    if objection:
        return Verdict(objection.status, objection.reason, provenance)
    if isinstance(rule, Blocker):
        provenance[DOUBT] = cause.confounder(rule, total.helped, [*fit, *held]) or _untested(fitted, trial.tally)
        if provenance[DOUBT]:
            return Verdict("shadow", provenance[DOUBT], provenance)
    reason = f"It explains {count(len(total.helped), 'recorded call')}, and no call speaks against it."
    return Verdict("active", reason, provenance)


def _untested(fitted: ReplayTally, held: ReplayTally) -> str | None:
    """To repeat a call that the rule was fitted to, in the same episode, tests nothing."""
    known = {(case.episode, case.call.key()) for case in fitted.helped}
    if all((case.episode, case.call.key()) in known for case in held.helped):
        return "It has yet to foresee a failure that it was not fitted to."
    return None if held.passed else "It has yet to pass a good call that it was not fitted to."


def _untestable(rule: Rule, fit: list[Case], fitted: ReplayTally) -> veto.Veto | None:
    """A rule that the recorded failures can neither bear out nor refute is not thereby useless."""
    if not isinstance(rule, Blocker) or fitted.helped or fitted.harmed:
        return None
    unknown = [term for case in fit if case.failed for term in unknown_terms(rule, case.scene)]
    if any(isinstance(term, Clock) for term in unknown):
        return veto.Veto("shadow", "It cannot be judged yet, since the failed calls have no times. Give them as `at`.")
    if not unknown:
        return None
    reason = f"It cannot be judged, since no reply before the failed calls shows {unknown[0]}."
    return veto.Veto("shadow" if fitted.passed and not fitted.missed else "rejected", reason)


def _useless(rule: Rule, fitted: ReplayTally, graph: Graph) -> str | None:
    if fitted.harmed:
        return f"It is wrong about {count(len(fitted.harmed), 'recorded call')}."
    if not fitted.helped:
        return "It would have made no difference to the calls that failed."
    if isinstance(rule, Blocker) and (bound := cause.one_sided(rule, fitted.helped)):
        return f'An equality claims more than the failures show, which all lie on one side. "{bound}" would do.'
    return IMPLIED if isinstance(rule, Blocker) and logic.implied(graph, rule) else None


def _provenance(candidate: RuleCandidate, marks: Score, fitted: ReplayTally) -> dict[str, Any]:
    return {
        "origin": candidate.origin,
        "error": None if isinstance(candidate.rule, Sets) else one_line(candidate.fit.error, 1000),
        "earlier_calls": [*candidate.fit.missing, *candidate.fit.spoilers],
        "score": {key: round(value, 2) for key, value in (asdict(marks) | {"total": marks.total}).items()},
        "fitted": _counts(fitted),
        FAILURE_RATE: round(candidate.fit.failure_rate, 2),
    }


def _counts(tally: ReplayTally) -> dict[str, int]:
    return {"helped": len(tally.helped), "harmed": len(tally.harmed), "passed": tally.passed}
