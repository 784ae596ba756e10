"""One experiment, from edits to a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onward.agent.session import Session
from onward.errors import Paused
from onward.formats.figures import duration, figure
from onward.formats.text import clip
from onward.jobs.finder import Finder
from onward.jobs.optimize.keep_rule import Decision, judge, judge_provisionally
from onward.jobs.optimize.measure import Failed, Measurer, value_of
from onward.jobs.optimize.plan import Plan
from onward.jobs.optimize.refusals import refusal
from onward.jobs.optimize.state import State
from onward.journal.records import Experiment
from onward.librarian.pointers import Pointer
from onward.workspace.edits import Edit, EditRefused, apply_edits, targets
from onward.workspace.project import Project

_PATCH_CHARS = 4000
_CONSIDERED, _LEADS = 30, 5
_FAILURES_BEFORE_DOUBT = 3


class OutOfBudget(Exception):
    """What is left is needed for the closing measurement."""


@dataclass(frozen=True)
class Lab:
    """Everything that experiments are made with."""

    project: Project
    measurer: Measurer
    plan: Plan
    state: State
    session: Session
    finder: Finder | None

    def leads(self) -> list[Pointer]:
        """The editable code that the goal speaks of, where no profile says where to look."""
        goal = "\n".join([self.plan.settings.goal, *self.session.transcript.instructions()]).strip()
        if not self.finder or not goal or self.state.hot:
            return []
        found = self.finder.suggest(self.state.incumbent, goal, _CONSIDERED)
        return [each for each in found if each.path in self.project.editable][:_LEADS]

    def short_of(self, evaluations: int, seconds: float = 0) -> str | None:
        """The limit that would leave too little for the closing measurement after so many evaluations and seconds."""
        budget, plan, noisy = self.session.budget, self.plan, self.state.evidence.noisy
        if seconds + evaluations * plan.seconds + plan.closing_seconds(noisy) > budget.seconds_left:
            return "--max-time"
        cost = evaluations * plan.dollars + plan.closing_dollars(noisy)
        return "--max-cost" if cost and cost > budget.dollars_left else None


def conduct(lab: Lab, hypothesis: str, edits: Sequence[Edit]) -> Experiment:
    project, state = lab.project, lab.state
    experiment = Experiment(
        number=len(state.experiments) + 1,
        hypothesis=hypothesis,
        verdict="refused",
        reason="",
        parent=state.kept[-1].number if state.kept else None,
        targets=targets(project, edits),
    )
    try:
        tree = apply_edits(project, state.incumbent, edits)
    except EditRefused as error:
        return replace(experiment, reason=str(error))
    diff = project.diff(state.incumbent, tree)
    experiment = replace(experiment, tree=tree, patch=clip(diff, _PATCH_CHARS))
    if reason := refusal(state, project.original, tree, diff, lab.plan.settings.metric):
        return replace(experiment, reason=reason)

    trial = _Trial(lab, experiment.number, tree)
    try:
        decision = _decide(lab, trial)
    except Failed as failure:
        trial.rule_out_an_outage()
        return replace(experiment, verdict="failed", reason=str(failure), tested=trial.tested)
    except OutOfBudget:
        reason = "the budget ended before it could be confirmed"
        return replace(experiment, verdict="discarded", reason=reason, value=trial.value, tested=trial.tested)
    return replace(
        experiment,
        verdict="kept" if decision.kept else "discarded",
        reason=_reason(decision, lab),
        value=decision.score * state.sign,
        tested=trial.tested,
    )


def _decide(lab: Lab, trial: "_Trial") -> Decision:
    settings, evidence = lab.plan.settings, lab.state.evidence
    min_gain = settings.min_gain_at(evidence.level)
    if lab.plan.provisional:
        return judge_provisionally(evidence, trial, lab.plan.evidence.noise, min_gain)
    return judge(evidence, trial, settings.error_rate, min_gain)


def _reason(decision: Decision, lab: Lab) -> str:
    before = decision.score - decision.gain
    size = f"{abs(decision.gain / before):.1%}" if before else figure(abs(decision.gain))
    change = f"{size} {'better' if decision.gain > 0 else 'worse'}" if decision.gain else "no change"
    if decision.kept and not decision.pairs:
        return f"{change}, provisionally"
    if decision.pairs:
        record = f"won {decision.wins} of {decision.pairs} fresh pairs"
        return f"{change}; {record}" if decision.kept else f"not confirmed: {record}"
    if decision.gain > 0:
        trifling = decision.gain <= lab.plan.settings.min_gain_at(before)
        return f"{change}, which is {'under --min-gain' if trifling else 'within the noise'}"
    return change


@dataclass
class _Trial:
    """The keep rule's view of an experiment."""

    lab: Lab
    number: int
    tree: str
    value: float | None = None
    tested: bool = False

    def candidate(self) -> float:
        self._doing("evaluating")
        self.value = value_of(self.lab.measurer.once(f"{self.number}/first", self.number, self.tree))
        return self.value * self.lab.state.sign

    def incumbent(self) -> float:
        state = self.lab.state
        return self.lab.measurer.trusted(f"{self.number}/incumbent", self.number, state.incumbent) * state.sign

    def qualify(self) -> None:
        measurer, plan = self.lab.measurer, self.lab.plan
        evaluation = measurer.once(f"{self.number}/first", self.number, self.tree)
        measurer.require(evaluation)
        if evaluation.seconds > plan.longest_seconds and not plan.provisional:  # Perhaps the machine was busy.
            evaluation = measurer.once(f"{self.number}/again", self.number, self.tree)
            measurer.require(evaluation)
        if evaluation.seconds > plan.longest_seconds:
            times = f"took {duration(evaluation.seconds)}, and may take {duration(plan.longest_seconds)}"
            raise Failed(replace(evaluation, failure=f"--run {times} (--max-slowdown)"))
        if plan.settings.check:
            self._doing("checking")
            measurer.require(measurer.check(f"{self.number}/check", self.number, self.tree))

    def pair(self, number: int) -> tuple[float, float]:
        state, measurer, label = self.lab.state, self.lab.measurer, f"{self.number}/pair {number}"
        if self.lab.short_of(2) and not measurer.has_begun(label):
            raise OutOfBudget
        self._doing(f"confirming, pair {number}")
        self.tested = True
        ours, theirs = measurer.pair(label, self.number, self.tree, state.incumbent)
        return ours * state.sign, theirs * state.sign

    def rule_out_an_outage(self) -> None:
        """After several failures in a row, see that the incumbent still works. If not, this one is not charged."""
        if self.value is None and (self.lab.state.streak("failed") + 1) % _FAILURES_BEFORE_DOUBT == 0:
            try:
                self.incumbent()
            except Paused:
                self.lab.measurer.ledger.set_aside(f"{self.number}/first")
                raise

    def _doing(self, what: str) -> None:
        self.lab.session.progress.doing(f"Experiment {self.number}: {what}")
