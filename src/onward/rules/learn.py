"""Takes each recurring error through the six stages."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from onward.formats.figures import count
from onward.formats.text import one_line
from onward.journal.rulebooks import RuleStore, StatusChange
from onward.rules import cause, veto
from onward.rules.commit import entering
from onward.rules.evidence.cases import Case, Trace, cases_of, with_guesses
from onward.rules.evidence.localise import FailureCluster, disguised, localise
from onward.rules.evidence.replay import ReplayTally, replay
from onward.rules.evidence.sandbox import CanarySandbox, ToolCopy
from onward.rules.generate.briefing import RuleFeedback
from onward.rules.generate.candidates import (
    RuleCandidate,
    blockers,
    observed_effects,
    repair_candidates,
    shared_renames,
)
from onward.rules.generate.methods import routines
from onward.rules.grammar.predicates import ORDERS, Compare
from onward.rules.grammar.rules import ANY_TOOL, Blocker, Method, RepairRule, Rule, Sets
from onward.rules.grammar.terms import Field, ReplyOf
from onward.rules.graph.contents import IN_USE, Contents, RuleEntry, marked
from onward.rules.graph.graph import Graph
from onward.rules.graph.operators import ToolSpec
from onward.rules.judge import IMPLIED, judge
from onward.rules.score import inconsistency, score, support

if TYPE_CHECKING:  # The providers load only if there is a model.
    from onward.rules.generate.model import Consultant

_ROUNDS = 4
_TRIES = 3
"""Blocking rules that may meet a cluster's held-back cases. With more, one would pass by luck."""
_MOST_PROPOSED_METHODS = 3


@dataclass(frozen=True)
class Unsolved:
    """An error that recurs, and that no rule explains."""

    tool: str
    error: str
    failures: int


@dataclass(frozen=True)
class Learned:
    """What one pass of learning went through, and what came of it."""

    calls: int = 0
    errors: int = 0
    rules: list[RuleEntry] = field(default_factory=list)
    """Those that got a new status."""
    unsolved: list[Unsolved] = field(default_factory=list)
    """Recurring errors that no rule explains, as yet."""


class Learning:
    """One pass over a set of episodes, which commits each rule as soon as it is judged."""

    def __init__(
        self,
        store: RuleStore,
        traces: Sequence[Trace],
        operators: Iterable[ToolSpec] = (),
        consultant: "Consultant | None" = None,
        sandbox: CanarySandbox | None = None,
    ) -> None:
        self._store, self._traces, self._consultant = store, traces, consultant
        self._contents = Contents.read(store)
        self._sandbox = ToolCopy(sandbox, self._contents.policy) if sandbox else None
        given = self._contents.operators | {operator.name: operator for operator in operators}
        self._operators = marked(with_guesses(given, traces, self._contents.policy), self._contents.policy)
        self._decided: list[str] = []
        self._tried: set[int] = set()
        self._to_review: list[FailureCluster] = []
        """Those for which the search has just found a bound. It is the simplest that fits, and may lack a term."""

    def run(self) -> Learned:
        cases, clusters = self._search()
        if self._consultant:
            by_tool, decided = defaultdict(list), len(self._decided)
            left = {_place(case) for cluster in clusters for case in cluster.failures}
            solved = [each for each in self._to_review if left.isdisjoint(map(_place, each.failures))]
            for cluster in (*clusters, *solved):
                if cluster.recurs and not all(case.anonymous for case in cluster.failures):
                    by_tool[cluster.tool].append(cluster)
            for own in by_tool.values():
                self._consult(self._consultant, own, cases)
            if len(self._decided) > decided:
                cases, clusters = self._search()
        self._propose_methods(cases)
        unsolved = [
            Unsolved(each.tool, one_line(each.error, 200), len(each.failures)) for each in clusters if each.recurs
        ]
        entries = [self._contents.entries[rule_id] for rule_id in dict.fromkeys(self._decided)]
        return Learned(len(cases), sum(case.failed for case in cases), entries, unsolved)

    def _search(self) -> tuple[list[Case], list[FailureCluster]]:
        """A new rule may uncover more, such as errors that passed for replies, so it goes round again."""
        for _ in range(_ROUNDS):
            decided = len(self._decided)
            cases = cases_of(self._traces, self._graph, self._contents.policy)
            clusters = localise(cases, self._is_settled)
            self._retest_effects(cases)
            for cluster in (*disguised(cases), *clusters):
                if self._is_new(cluster):
                    self._solve(cluster)
            for candidate in (*shared_renames(cases, self._graph), *observed_effects(cases, self._graph)):
                self._consider(candidate)
            if len(self._decided) == decided:
                break
        return cases, clusters

    @property
    def _graph(self) -> Graph:
        return Graph(self._operators, self._contents.graph.rules)

    def _is_new(self, cluster: FailureCluster) -> bool:
        """A further round changes a cluster only through its failures, its tool's repairs, or what the state knows."""
        bearing = [rule.id for rule in self._graph.rules if not isinstance(rule, Blocker)]
        key = hash((cluster.tool, *bearing, *((case.episode, case.call.key()) for case in cluster.failures)))
        is_new = key not in self._tried
        self._tried.add(key)
        return is_new

    def _solve(self, cluster: FailureCluster) -> None:
        if self._retry_shadowed(cluster):
            return
        for version in filter(None, (cluster, cluster.lately())):
            # To set old successes aside takes the tool's own word that it has changed.
            least_support = float(version is not cluster or not cluster.recurs)
            if sum(map(self._consider, repair_candidates(version, self._graph))) or not cluster.failures[0].failed:
                return
            if all(case.anonymous for case in cluster.failures):
                return
            if not self._contents.policy.forbids_blocking():
                best = self._ranked(blockers(version, self._graph), least_support)
                if found := next(filter(self._consider, best[:_TRIES]), None):
                    if _bounds_an_amount(found.rule):
                        self._to_review.append(version)
                    return

    def _retry_shadowed(self, cluster: FailureCluster) -> bool:
        """The search will not come up with a model's rule again, so later calls must be brought to it."""
        waiting = (entry for entry in self._contents.entries.values() if entry.awaits_evidence)
        rules = [entry.rule for entry in waiting if entry.stored.provenance["origin"] == "model"]
        fit, held = cluster.split()
        relevant = [rule for rule in rules if replay(rule, self._informed(rule, fit.failures), self._graph).helped]
        for rule in relevant:
            self._consider(RuleCandidate(rule, fit, held, "model"))
        return bool(relevant) and all(map(self._is_settled, cluster.failures))

    def _consult(self, consultant: "Consultant", clusters: list[FailureCluster], cases: list[Case]) -> None:
        """The model sees the cases to fit, and hears how each of its rules fared on them, until they are explained."""
        splits = [cluster.split() for cluster in clusters]
        unexplained = {_place(case) for fit, _ in splits for case in fit.failures}
        conversation, feedback = consultant.begin([fit for fit, _ in splits], cases, self._graph), list[RuleFeedback]()
        while unexplained and (rules := conversation.ask(feedback)):
            ranked = sorted((self._best_fit(rule, splits) for rule in rules), key=lambda each: -each[0])
            feedback = [self._try_proposal(candidate, unexplained) for _, candidate in ranked]
            # A good call that refutes a rule is no secret any more. The failures that were held back stay so.
            shown = {_place(case) for each in feedback for case in each.counterexamples}
            splits = [_with_shown(*split, shown) for split in splits]

    def _best_fit(self, rule: Rule, splits: list[tuple[FailureCluster, FailureCluster]]) -> tuple[float, RuleCandidate]:
        """The rule as a candidate for the kind of error of which it explains most, and its score there."""
        candidates = [RuleCandidate(rule, fit, held, "model") for fit, held in splits]
        tallies = [(replay(rule, self._informed(rule, each.fit.cases), self._graph), each) for each in candidates]
        tally, best = max(tallies, key=lambda each: len(each[0].helped))
        return score(best, tally).total, best

    def _try_proposal(self, candidate: RuleCandidate, unexplained: set[tuple[int, str]]) -> RuleFeedback:
        rule, graph = candidate.rule, self._graph
        fit = self._informed(rule, candidate.fit.cases)
        tally = replay(rule, fit, graph)
        helped = set(map(_place, tally.helped))
        if helped and not tally.harmed and not helped & unexplained:
            return RuleFeedback(rule, "left out", "A rule with a higher score explains the same failures.", fit, tally)
        self._consider(candidate)
        if (entry := self._contents.entries.get(rule.id)) is None:
            return RuleFeedback(rule, "left out", "The rulebook has changed meanwhile.", fit, tally)
        if entry.status in IN_USE or entry.reason == IMPLIED:
            unexplained -= helped
        wrong = tally.harmed or replay(rule, self._informed(rule, candidate.held.successes), graph).harmed
        return RuleFeedback(rule, entry.status, entry.reason, fit, tally, wrong[-2:])

    def _propose_methods(self, cases: list[Case]) -> None:
        """A method puts a new tool before the agent, so a person decides, and is never shown many at once."""
        for routine in routines(cases, self._graph):
            known = [entry for entry in self._contents.entries.values() if isinstance(entry.rule, Method)]
            method, policy = routine.method, self._contents.policy
            if sum(entry.status == "pending" and entry.learned for entry in known) >= _MOST_PROPOSED_METHODS:
                return
            is_known = any(_step_tools(entry.rule) == _step_tools(method) for entry in known)
            if not (is_known or inconsistency(method, self._graph) or veto.on_values(method, self._graph, policy)):
                reason = (
                    f"It needs approval: these calls succeeded in this order in {count(routine.successes, 'episode')}."
                )
                provenance = {
                    "origin": "search",
                    "fitted": {"succeeded": routine.successes, "failed": routine.failures},
                }
                self._commit(entering(method, "pending", reason, provenance, self._operators))

    def _ranked(self, candidates: list[RuleCandidate], least_support: float) -> list[RuleCandidate]:
        """Those that could be shown to be the cause if every held-back case agreed, best first."""
        ranked, graph = [], self._graph
        for each in candidates:
            tally = replay(each.rule, each.fit.cases, graph)
            said = support(each, tally.helped)
            at_best = tally + ReplayTally(each.held.failures, [], len(each.held.successes))
            if said < least_support or not veto.is_identified(each.rule, at_best, said):
                continue
            assert isinstance(each.rule, Blocker)
            if not cause.blames_another(each.rule, tally.helped):
                confounded = cause.confounder(each.rule, tally.helped, each.fit.cases) is not None
                total = score(each, tally).total
                ranked.append((-total, confounded, -tally.passed, each.rule.id, each))
        return [each for *_, each in sorted(ranked, key=lambda row: row[:4])]

    def _consider(self, candidate: RuleCandidate) -> bool:
        """Take a candidate through stages 3 to 6, and say whether the rulebook has gained it."""
        fit, held = self._since_last_time(candidate)
        if not fit:
            return False
        fit, held = self._informed(candidate.rule, fit), self._informed(candidate.rule, held)
        verdict = judge(candidate, fit, held, self._graph, self._contents.policy, self._sandbox)
        if verdict is not None:
            self._commit(entering(candidate.rule, verdict.status, verdict.reason, verdict.provenance, self._operators))
        return verdict is not None and verdict.status in IN_USE

    def _informed(self, rule: Rule, cases: list[Case]) -> list[Case]:
        return (
            self._sandbox.informed(rule, cases, self._graph) if self._sandbox and isinstance(rule, Blocker) else cases
        )

    def _since_last_time(self, candidate: RuleCandidate) -> tuple[list[Case], list[Case]]:
        """A rule that code has thrown out needs new evidence. One that a person has is not proposed again."""
        entry = self._contents.entries.get(candidate.rule.id)
        if entry is None or entry.awaits_evidence:
            return candidate.fit.cases, candidate.held.cases
        if entry.status in IN_USE or entry.stored.actor == "user" or entry.id in self._decided:
            return [], []
        fit, held = (
            [*(case for case in part.failures if _is_after(case, entry)), *part.successes]
            for part in (candidate.fit, candidate.held)
        )
        return fit, held

    def _is_settled(self, failure: Case) -> bool:
        """Whether a rule answers for the failure, or did until the tool changed or a person said no."""
        for entry in self._contents.entries.values():
            if entry.rule.tool not in (failure.call.tool, ANY_TOOL) or not isinstance(entry.rule, Blocker | RepairRule):
                continue
            outdated = entry.status == "rolled back" and not _is_after(failure, entry)
            if outdated or entry.status in ("active", "pending") or entry.stored.actor == "user":
                if outdated and isinstance(entry.rule, RepairRule) and Graph({}, [entry.rule]).repair(failure.call)[1]:
                    return True
                if replay(entry.rule, self._informed(entry.rule, [failure]), Graph(self._operators)).helped:
                    repaired = self._graph.repair(failure.call)[0]
                    if repaired is failure.call or not self._graph.operator(repaired.tool).problems(repaired.arguments):
                        return True
        return False

    def _retest_effects(self, cases: list[Case]) -> None:
        """No call shows at once that an effect is wrong, but a later look at the thing does."""
        for entry in self._contents.having("active"):
            if entry.learned and isinstance(entry.rule, Sets) and replay(entry.rule, cases, self._graph).harmed:
                self._commit(StatusChange(entry.id, "rolled back", "A later result showed another value."))

    def _commit(self, change: StatusChange) -> None:
        with self._store.database.transaction():
            before = self._contents.entries.get(change.id)
            now = self._store.rule(change.id)
            # Another process, or a person, may have decided on the rule or the policy while this one was at work.
            unchanged = (before and before.stored.changed_at) == (now and now.changed_at)
            if unchanged and Contents.read(self._store).policy == self._contents.policy:
                self._store.change([change], "onward")
                if not before or before.status != change.status:
                    self._decided.append(change.id)
            self._contents = Contents.read(self._store)


def _place(case: Case) -> tuple[int, str]:
    """It stays the same when look-ups are added to a case."""
    return case.episode, case.call.key()


def _with_shown(
    fit: FailureCluster, held: FailureCluster, shown: set[tuple[int, str]]
) -> tuple[FailureCluster, FailureCluster]:
    moved = [case for case in held.successes if _place(case) in shown]
    kept = [case for case in held.successes if case not in moved]
    return replace(fit, successes=[*fit.successes, *moved]), replace(held, successes=kept)


def _bounds_an_amount(rule: Rule) -> bool:
    """By what earlier replies have shown, such as a price or a stock."""
    bounds = (node for node in rule.nodes() if isinstance(node, Compare) and node.must_be in ORDERS)
    return any(isinstance(term, Field | ReplyOf) for each in bounds for term in each.nodes())


def _step_tools(rule: Rule) -> list[str]:
    return [step.tool for step in rule.steps] if isinstance(rule, Method) else []


def _is_after(case: Case, entry: RuleEntry) -> bool:
    return case.view.now is None or case.view.now > entry.stored.changed_at
