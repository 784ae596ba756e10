"""Measures the pool's changes further, on top of the best code so far. It runs on one worker."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from threading import Event

from onward.errors import Paused
from onward.journal.records import Experiment
from onward.study.drafts import Drafts
from onward.study.factorial import Row
from onward.study.measure import EvaluationFailed, Measurer
from onward.study.plan import Plan
from onward.study.pool import BATCH, Pool
from onward.study.series import Series, first_run, solo_run
from onward.study.state import StudyState
from onward.study.verdicts import decided


@dataclass
class Remeasurement:
    """`members` are measured against `rival`, for so many pairs at most."""

    plan: Plan
    state: StudyState
    drafts: Drafts
    members: dict[int, Experiment]
    pool: Pool
    rival: str
    pairs: int
    most_each: int
    joinable: Sequence[int]
    """Those that may share their pairs."""
    stop: Event
    measurer: Measurer
    _failures: dict[int, str] = field(default_factory=dict)
    _rows: int = 0

    def run(self) -> list[Experiment]:
        """The experiments whose records have changed."""
        pairs = next(filter(self._has_room, range(self.pairs, 0, -1)), 0) if self.joinable else 0
        overhead = 1 + int(self.plan.build_seconds / self.plan.seconds)
        crossed, left = self.pool.crossed(self.joinable, self._row, pairs, overhead)
        after = crossed.measured(self._alone, self.pairs - pairs + left, self.most_each).gains
        return [
            self._revised(each, after[number], is_crossed=len(crossed.gains[number]) > len(each.gains))
            for number, each in self.members.items()
            if number in self._failures or len(after[number]) > len(each.gains)
        ]

    def _row(self, row: Row, pairs: int) -> list[float] | None:
        """Changes that fail only together are left for the combination, which finds out which they are."""
        ours, theirs = (self._tree(side) for side in row)
        if not (ours and theirs and self._has_room(pairs)):
            return None
        self._rows += 1
        self.measurer.context.progress.doing(f"Measuring {len(row[0] + row[1])} changes further, half against half")
        known = sum(map(len, self.pool.gains.values()))
        label = f"pool/row {self._rows} after {known}/{ours[:12]} against {theirs[:12]}/"
        try:
            first = first_run(self.measurer, f"{label}ours", ours), first_run(self.measurer, f"{label}theirs", theirs)
            series = Series(self.plan, self.measurer, label, first)
            return [self._gain(series, number + 1) for number in range(pairs)]
        except (EvaluationFailed, Paused):  # A true outage shows again in the next pair.
            return None

    def _alone(self, number: int, done: int) -> list[float] | None:
        plan, member, gains = self.plan, self.members[number], list[float]()
        if not self._has_room(1):
            return None
        tree = member.tree if self.drafts.tunes(member) else self._tree([number])
        if not tree or tree == self.rival:
            return []
        self.measurer.context.progress.doing(f"Measuring experiment {number} further")
        batch = min(max(BATCH, math.ceil(plan.other_seconds / plan.seconds / 2)), self.most_each)
        label = f"pool/{number}/against {self.rival[:12]}/"
        try:
            first = first_run(self.measurer, f"{label}before pair {done + 1}", tree)
            series = Series(plan, self.measurer, label, (first, solo_run(plan, self.state, self.measurer, self.rival)))
            while len(gains) < batch and (not gains or self._has_room(1)):
                gains.append(self._gain(series, done + len(gains) + 1))
        except EvaluationFailed as failure:
            self._failures[number] = f"when it was measured further, {failure}"
            return []
        return gains

    def _gain(self, series: Series, number: int) -> float:
        return self.pool.rule.evidence.scale.gain(*series.pair(number))

    def _tree(self, numbers: Sequence[int]) -> str | None:
        """`None` if they conflict."""
        tree: str | None = self.rival
        for number in numbers:
            tree = tree and self.drafts.with_edits_of(tree, self.members[number])
        return tree

    def _has_room(self, pairs: int) -> bool:
        needed = 1 + 2 * pairs + self.plan.proof_evaluations(self.pool.rule.evidence)
        return not (self.stop.is_set() or self.plan.short_of(self.measurer.context.budget, True, needed))

    def _revised(self, member: Experiment, gains: Sequence[float], is_crossed: bool) -> Experiment:
        if failure := self._failures.get(member.number):
            return replace(member, verdict="failed", reason=failure, value=None, estimate=None)
        rule, sign, before = self.pool.rule, self.state.sign, member.estimate
        level = before.against * sign if before else rule.evidence.level
        own_pairs = (before and before.own_pairs) or (len(member.gains) if is_crossed else None)
        return decided(member, rule.unproven(gains), rule, level, sign, own_pairs)
