"""The pairs of two trees, one after another: for an experiment, a pooled change or a step of the ablation."""

from functools import cached_property
from itertools import chain
from statistics import fmean

from onward.journal.records import Evaluation
from onward.study.cases import CaseMatcher
from onward.study.keep_rule import Pair
from onward.study.measure import Measurer
from onward.study.plan import Plan
from onward.study.state import StudyState

_TRIES = 2
"""Among dozens of runs, a benchmark's own hiccups must not fail a good change."""
_SECOND_LOOKS = 2


class Series:
    """`solo_runs` has one run of each side, which tell whether the two may share a core."""

    def __init__(self, plan: Plan, measurer: Measurer, label: str, solo_runs: tuple[Evaluation, Evaluation]) -> None:
        self._measurer, self._label, self._sign = measurer, label, plan.settings.sign
        self._trees = solo_runs[0].tree, solo_runs[1].tree
        self._baseline, self._solo_runs = plan.baseline, solo_runs
        self._matcher = CaseMatcher(plan.baseline.runs)
        self._differences: list[float] = []
        self.halves: list[tuple[Evaluation, Evaluation]] = []

    def pair(self, number: int) -> Pair:
        """With results by case, the noise of the flaky ones is damped."""
        ours, theirs = self._measurer.pair(self._name(number), None, *self._trees, _TRIES, duet=self._is_duet)
        self.halves.append(self._measurer.halves_of(self._name(number)))
        self._differences.append((ours - theirs) * self._sign)
        if self.halves[-1][0].details.cases:
            ours, theirs = self._matcher.match(*self.halves[-1])
        return ours * self._sign, theirs * self._sign

    def has_begun(self, number: int) -> bool:
        return self._measurer.has_begun(self._name(number))

    def agrees(self) -> bool:
        """Damping could hide a small harm to many flaky cases, so the metric itself must have gained too."""
        return not any(ours.details.cases for ours, _ in self.halves) or fmean(self._differences) > 0

    def cases(self) -> str:
        """A sentence on which got better and which worse, if there are any. With no pair, the solo runs tell."""
        if not self.halves and all(each.details.cases and each.value is not None for each in self._solo_runs):
            self._matcher.match(*self._solo_runs)
        return self._matcher.sentence(self._sign)

    @cached_property
    def _is_duet(self) -> bool:
        """One run can be unlike the original's by chance. Code that adds threads or waits is unlike it every time."""
        again = (
            [self._measurer.once(f"{self._label}solo {look}/{tree[:12]}", None, tree) for tree in self._trees]
            for look in range(_SECOND_LOOKS * self._baseline.pairing.duet)
        )
        return any(self._baseline.allows_duet(*runs) for runs in chain([self._solo_runs], again))

    def _name(self, number: int) -> str:
        return f"{self._label}pair {number}"


def first_run(measurer: Measurer, label: str, tree: str) -> Evaluation:
    """Before its pairs, so that none of them pays for its build or its cold caches."""
    return measurer.require(measurer.patiently(label, None, tree, "run", None, _TRIES))


def solo_run(plan: Plan, state: StudyState, measurer: Measurer, tree: str) -> Evaluation:
    """The latest run that a kept tree, or the original, has made on its own."""
    number = next((each.number for each in list(state.kept) if each.tree == tree), 0)
    runs = (each for each in reversed(measurer.ledger.evaluations(number)) if each.command == "run")
    found = next((each for each in runs if each.tree == tree and not (each.failure or each.details.in_duet)), None)
    return found or first_run(measurer, f"solo/{tree}", tree)
