"""One experiment, from a proposal to a verdict. It runs on one worker, and changes nothing in the run's state."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from onward.errors import Paused
from onward.formats.figures import duration, figure
from onward.journal.records import Evaluation, Experiment, Proposal
from onward.study.facts import POOL
from onward.study.keep_rule import KeepDecision, KeepRule, Pair, Patience, exactly
from onward.study.measure import EvaluationFailed, Measurer, value_of
from onward.study.plan import Plan
from onward.study.series import Series, solo_run
from onward.study.state import StudyState
from onward.study.verdicts import decided
from onward.study.verification import verify

_FAILURES_BEFORE_DOUBT = 3
_WORTH_CHECKING = 0.4
_REPAIRED = "it works, where the original gives 0 for an error"


class Outdated(Exception):
    """The incumbent that it was to beat has been replaced."""


def conduct(
    plan: Plan, state: StudyState, proposal: Proposal, rule: KeepRule, patience: Patience, measurer: Measurer
) -> Experiment:
    """`kept` means only that it has not lost to its rival. If that is outdated, the schedule gives it another."""
    trial = _Trial(plan, state, measurer, proposal)
    try:
        decision = _decide(trial, rule, patience)
        experiment = decided(trial.so_far(), decision, rule, rule.evidence.level, state.sign)
        experiment = replace(experiment, value=trial.shown_value(experiment, decision))
        promising = decision.verdict != "kept" and _is_promising(trial, experiment, decision, rule)
    except EvaluationFailed as failure:
        trial.rule_out_an_outage()
        return replace(trial.so_far(), verdict="failed", reason=str(failure), value=None, gains=())
    except Outdated:
        return replace(trial.so_far(), verdict="kept")
    remarks = [
        ", provisionally" * (plan.provisional and decision.verdict == "kept"),
        *trial.remarks,
        "; the best of its branch" * (promising and proposal.draft.source == "branch"),
        f". {cases}" if (cases := trial.series.cases()) else "",
    ]
    reason = _REPAIRED if trial.repairs else experiment.reason + "".join(remarks)
    return replace(experiment, reason=reason, promising=promising)


def _decide(trial: "_Trial", rule: KeepRule, patience: Patience) -> KeepDecision:
    draft, score = trial.proposal.draft, trial.candidate()
    if trial.repairs:
        trial.qualify()
        decision = exactly("kept", [score - rule.evidence.level])
    elif trial.plan.provisional:
        decision = rule.judge_provisionally(trial, draft.gains, trial.proposal.pairs)
    elif draft.source == "sampler":
        decision = rule.screen(trial, patience)
    else:
        decision = rule.judge(trial, patience, draft.gains, trial.proposal.pairs)
    # What may join the pool's next combination must work too, and its proposer should hear now if it does not.
    may_join = decision.verdict == "inconclusive" and draft.targets and not trial.plan.provisional
    if decision.verdict == "kept" or (may_join and rule.prior.chance(decision.estimate) > _WORTH_CHECKING):
        trial.qualify()
        if not trial.repairs:
            trial.verify()
    return decision


def _is_promising(trial: "_Trial", experiment: Experiment, decision: KeepDecision, rule: KeepRule) -> bool:
    """Whether it is a near miss that the pool will not take up, or the best of its branch.

    On a branch it will be built on, so it must pass the check as well.
    """
    state, found = trial.state, decision.estimate
    if experiment.source != "branch" or experiment.parent is None:
        is_pooled = decision.verdict == "inconclusive" and not trial.plan.provisional
        return not (is_pooled or decision.is_spoiled) and found.gain > found.error / 3
    scores = ((each.value or 0) * state.sign for each in (experiment, state.experiments[experiment.parent - 1]))
    if better := rule.evidence.scale.gain(*scores) > found.error:
        trial.qualify()
    return better


@dataclass
class _Trial:
    """The keep rule's view of an experiment."""

    plan: Plan
    state: StudyState
    measurer: Measurer
    proposal: Proposal
    value: float | None = None
    tested: bool = False
    repairs: bool = False
    remarks: list[str] = field(default_factory=list)

    @cached_property
    def series(self) -> Series:
        return Series(self.plan, self.measurer, self._joint(""), (self._first(), self._rival_run))

    def so_far(self) -> Experiment:
        draft = self.proposal.draft
        return replace(draft, value=self.value, tested=draft.tested + self.tested)

    def shown_value(self, experiment: Experiment, decision: KeepDecision) -> float | None:
        """An exact value is shown as it was printed. A score may have a ceiling, so none is above all its readings."""
        if not (self.state.evidence.noisy or decision.estimate.error) or self.repairs:
            return self.value
        estimate, sign = experiment.estimate, self.state.sign
        if self.state.evidence.scale.is_ratio or not (estimate and self.series.halves):
            return experiment.value
        best = max(value_of(ours) * sign for ours, _ in self.series.halves)
        return best * sign if estimate.against * sign < best < (experiment.value or 0) * sign else experiment.value

    def candidate(self) -> float:
        self._doing("evaluating")
        measurer, state = self.measurer, self.state
        evaluation = self._first()
        self.value = value_of(evaluation)
        rival = self._rival_run
        if doubt := measurer.scorer.doubt(evaluation, rival):
            raise EvaluationFailed(replace(evaluation, failure=f"--run {doubt}"))
        measurer.require_no_relapse(evaluation, rival)
        is_original = self.proposal.rival == state.original
        self.repairs = is_original and self.plan.baseline.is_broken and measurer.scorer.repairs(evaluation, rival)
        return self.value * self.state.sign

    def incumbent(self) -> float:
        label, rival = self._joint("incumbent"), self.proposal.rival
        value = self.measurer.once(label, None, rival, seed=self.state.first_seed).value
        return (self.measurer.trusted(label, None, rival) if value is None else value) * self.state.sign

    def qualify(self) -> None:
        measurer, plan = self.measurer, self.plan
        evaluation = measurer.require(self._first())
        if evaluation.seconds > plan.longest_seconds and (plan.crowd > 1 or not plan.provisional):
            # Perhaps the machine was busy.
            evaluation = measurer.require(measurer.once(self._own("again"), None, self._tree, alone=True))
        if evaluation.seconds > plan.longest_seconds:
            times = f"took {duration(evaluation.seconds)}, and may take {duration(plan.longest_seconds)}"
            setup = ", or --allow-setup for a JIT" if plan.cost and plan.cost.is_time else ""
            raise EvaluationFailed(replace(evaluation, failure=f"--run {times} (--max-slowdown{setup})"))
        if plan.settings.check:
            self._doing("checking")
            measurer.require(measurer.check(self._own("check"), None, self._tree))
        elif (broken := measurer.ledger.evaluation("self-check/run")) and broken.value == evaluation.value:
            failure = f"--run gave {figure(broken.value)}, as it does for broken code, and there is no --check"
            raise EvaluationFailed(replace(evaluation, failure=failure))

    def pair(self, number: int) -> Pair | None:
        plan, state, begun = self.plan, self.state, self.series.has_begun(number)
        self.tested |= begun
        if state.incumbent != self.proposal.rival:
            raise Outdated
        budget, beside = self.measurer.context.budget, len(state.pending) - 1
        if self.proposal.draft.source == POOL:
            limit = plan.short_of(budget, True, 2, -plan.spare_seconds(), beside)
        else:
            limit = plan.short_of(
                budget, state.evidence.noisy, 2 + plan.proof_evaluations(state.evidence), beside=beside
            )
        if limit and not begun:
            self.remarks.append("; the budget had no room for more")
            return None
        self._doing(f"pair {number}")
        self.tested = True
        return self.series.pair(number)

    def agrees(self) -> bool:
        return self.series.agrees()

    def verify(self) -> None:
        measured, label = self.series.halves or [(self._first(), self._rival_run)], self._joint("verification")
        if ratio := verify(self.plan, self.measurer, label, self._tree, self.proposal.rival, measured).first_call_ratio:
            self.remarks.append(
                f"; the benchmark overstates this, as a first call on a new input is {1 - ratio:.1%} better"
            )

    def rule_out_an_outage(self) -> None:
        """After several failures in a row, see that the incumbent still works. If not, this one is not charged."""
        state = self.state
        earlier = state.streak("failed") + sum(number < self.proposal.number for number in list(state.pending))
        if self.value is None and (earlier + 1 >= _FAILURES_BEFORE_DOUBT) and self._is_due(earlier + 1):
            try:
                self.incumbent()
            except Paused:
                self.measurer.ledger.set_aside(self._own("first"))
                raise

    def _first(self) -> Evaluation:
        """It also fills the caches, and shows whether the code may share a core."""
        return self.measurer.once(self._own("first"), None, self._tree, seed=self.state.first_seed)

    @cached_property
    def _rival_run(self) -> Evaluation:
        return solo_run(self.plan, self.state, self.measurer, self.proposal.rival)

    def _is_due(self, failures: int) -> bool:
        return (failures if self.plan.settings.workers == 1 else self.proposal.number) % _FAILURES_BEFORE_DOUBT == 0

    @property
    def _tree(self) -> str:
        return self.proposal.draft.tree or ""

    def _own(self, name: str) -> str:
        """The label of what holds for its tree against any rival."""
        return f"{self.proposal.number}/{f'as {self._tree[:12]}/' * self.proposal.rebased}{name}"

    def _joint(self, name: str) -> str:
        return f"{self.proposal.number}/{f'against {self.proposal.rival[:12]}/' * self.proposal.repeated}{name}"

    def _doing(self, what: str) -> None:
        state = self.state
        others = f" ({len(state.pending)} under way)" if len(state.pending) > 1 else ""
        self.measurer.context.progress.doing(f"Experiment {len(state.experiments) + 1}: {what}{others}")
