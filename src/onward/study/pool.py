"""The inconclusive changes: which of them to measure further, and which to try together.

Three gains of 2% are each hard to prove, and together they are easy. A combination is an experiment like any other,
so the keep rule's guarantee holds for it as a whole. The chances keep useless changes from riding along.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from onward.study import factorial
from onward.study.keep_rule import KeepRule, Patience, pairs_to_keep
from onward.study.paired import MeanGain

BATCH = 4
"""The fewest pairs in a row for one change, since each visit builds its tree and warms it up."""
_WORTH_A_LOOK, _DOUBTFUL, _EVEN, _LIKELY, _SETTLED = 0.07, 0.25, 0.5, 0.62, 0.93
"""Chances of being a gain."""
_WORTH_INTERRUPTING = 3
"""So many settled changes are tried at once, and not left for the end, so that later ideas build on them."""
_ROUNDS_WORTH = 20
_FEWEST_CROSSED, _MOST_CROSSED, _FEWEST_IN_A_ROW = 3, 32, 2


@dataclass(frozen=True)
class Pool:
    """Each inconclusive change's gains so far, by the number of its experiment."""

    gains: Mapping[int, Sequence[float]]
    rule: KeepRule

    @cached_property
    def estimates(self) -> dict[int, MeanGain]:
        return {number: self.rule.evidence.estimate(gains) for number, gains in self.gains.items()}

    @cached_property
    def chances(self) -> dict[int, float]:
        """Highest first."""
        chances = {number: self.rule.prior.chance(each) for number, each in self.estimates.items()}
        return dict(sorted(chances.items(), key=lambda each: -each[1]))

    def crossed(
        self,
        joinable: Collection[int],
        measure: Callable[[factorial.Row, int], Sequence[float] | None],
        pairs: int,
        overhead: int = 1,
    ) -> tuple["Pool", int]:
        """After at most so many pairs, each of which tells of all the doubtful changes; and the pairs that are left.

        `measure` makes so many pairs of a row, or returns `None`. Building and warming up cost `overhead` pairs more.
        """
        pool, evidence = self, self.rule.evidence
        while True:
            affordable_rows = factorial.order(pairs // (_FEWEST_IN_A_ROW + overhead) + 1) // 2
            chosen = [each for each in pool._doubtful() if each in joinable][: min(affordable_rows, _MOST_CROSSED)]
            if len(chosen) < _FEWEST_CROSSED:
                return pool, pairs
            design, gains = factorial.rows(chosen), list[Sequence[float]]()
            in_a_row = min(pairs // len(design) - overhead, max(BATCH, overhead))
            for row in design:
                pairs -= in_a_row + overhead
                if not (found := measure(row, in_a_row)):
                    return pool, pairs
                gains.append(found)
            shares = factorial.apportioned(design, gains, lambda row: evidence.estimate(row).gain)
            pool = Pool({number: [*own, *shares.get(number, ())] for number, own in pool.gains.items()}, self.rule)

    def _doubtful(self) -> list[int]:
        """The most doubtful first."""
        doubtful = [number for number, chance in self.chances.items() if _WORTH_A_LOOK < chance < _SETTLED]
        return sorted(doubtful, key=lambda number: abs(self.chances[number] - _EVEN))

    def measured(self, measure: Callable[[int, int], Sequence[float] | None], pairs: int, most_each: int) -> "Pool":
        """After about so many more pairs, which go where they are likeliest to alter a decision.

        `measure` gets a change's number and its pairs so far. It returns a few more gains, none if that change cannot
        be measured, or `None` to stop.
        """
        gains, chances = {number: [*each] for number, each in self.gains.items()}, dict(self.chances)
        while pairs > 0:
            doubts = {
                number: chance * (1 - chance) / math.sqrt(len(gains[number]))
                for number, chance in chances.items()
                if _WORTH_A_LOOK < chance < _SETTLED and len(gains[number]) < most_each
            }
            number = max(doubts, key=doubts.__getitem__, default=None)
            if number is None or (more := measure(number, len(gains[number]))) is None:
                break
            gains[number] += more
            pairs -= len(more)
            chances[number] = self.rule.prior.chance(self.rule.evidence.estimate(gains[number])) if more else 0
        return Pool(gains, self.rule)

    def ready(self, patience: Patience) -> list[int]:
        """The changes to try together before the next idea, if enough of them are settled for a quick proof."""
        settled = [number for number, chance in self.chances.items() if chance >= _SETTLED]
        is_cheap = len(settled) * patience.usual >= 4 * pairs_to_keep(self.rule.evidence, self.rule.error_rate)
        return settled if len(settled) >= _WORTH_INTERRUPTING and is_cheap else []

    def likely(self) -> list[int]:
        """The changes to try together at the end. Failing those, one that is as likely as not may try alone."""
        likely = [number for number, chance in self.chances.items() if chance > _LIKELY]
        return likely or [number for number, chance in self.chances.items() if chance > _EVEN][:1]


def last_round(members: int, patience: Patience) -> int:
    """How many pairs the pool gets before the run ends."""
    return min(members * patience.usual // 2, _ROUNDS_WORTH * patience.usual)


def ablate(
    rule: KeepRule,
    measure: Callable[[int], float | None],
    patience: Patience,
    before: Sequence[float],
    was_proven: bool,
) -> tuple[list[float], bool]:
    """A change's worths in the patch, pair by pair, and whether they are evidence that it is worthless.

    `before` are its gains when it was proposed.
    """
    evidence, worths = rule.evidence, list[float]()
    # A later change may have made a proven one idle, so its old gains say only how much it has lost.
    credited = evidence.estimate(before).gain if before else math.inf
    idle = min(credited / 3, 4 * evidence.negligible) if was_proven else 0
    fewest, most = (patience.fewest, patience.usual) if evidence.noisy else (1, 1)
    while len(worths) < most and (worth := measure(len(worths) + 1)) is not None:
        worths.append(worth)
        if len(worths) < fewest:
            continue
        if not evidence.noisy:
            return worths, worth <= rule.min_gain
        chance = rule.prior.chance(evidence.estimate(worths if was_proven else [*before, *worths]))
        if rule.unproven(worths, idle).verdict == "discarded" or (not was_proven and chance < _DOUBTFUL):
            return worths, True
        if chance > (_LIKELY if was_proven else _SETTLED):
            break
    return worths, False
