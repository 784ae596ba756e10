"""Decides whether a whole patch beats the original: usually, on average, and on the holdout.

The keep rule sees too few runs to notice a rare disaster, and the pairs that it saw were picked for winning. So these
tests take new ones, and go on for as long as they are undecided and measuring is cheap.

Everything here is in scores, for which higher is better.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Protocol

from onward.study.comparison import FEWEST_PAIRS, Bounds, ComparisonVerdict, PairedTest
from onward.study.keep_rule import EXACT_PAIRS, Pair, beats, pairs_to_confirm
from onward.study.paired import disasters, drag, is_lopsided, mean_interval, stands_apart, varies

Pairs = Callable[[int], Pair | None]
"""Gives the pair with that number, from 1, or `None` if the budget has no room for it."""

HOLDOUT_PAIRS = 3
"""The budget always has room for so many."""
TAIL_RUNS = 40
"""What happens one time in eight is missed by so many runs one time in 200."""
_CHEAP_TAIL_RUNS = 100
"""And what happens one time in twenty, by so many."""
_CHEAP_SECONDS = 1
_SLOW_SECONDS = 10
_HOLDOUT_ERROR_RATE = 0.05
_REPEATS = 3
_NARROW, _PAIRS_TO_NARROW = 0.1, 80
"""Cheap evaluations go on until the interval's width is this share of the gain, for at most so many pairs."""


@dataclass(frozen=True)
class Effort:
    """How long a test may go on."""

    most_pairs: int
    tail_runs: int

    @classmethod
    def at(cls, seconds: float, dollars: float) -> "Effort":
        """For evaluations that cost so much."""
        if dollars or seconds > _SLOW_SECONDS:
            return cls(4 * FEWEST_PAIRS, TAIL_RUNS)
        return (
            cls(8 * FEWEST_PAIRS, TAIL_RUNS) if seconds > _CHEAP_SECONDS else cls(16 * FEWEST_PAIRS, _CHEAP_TAIL_RUNS)
        )


@dataclass(frozen=True)
class GainEstimate:
    """The scores of both sides, and bounds on the gain."""

    baseline: float
    best: float
    low: float
    high: float
    confidence: float
    pairs: Sequence[Pair]
    of_mean: bool = False
    """Whether these are means, because the patch has bad runs that medians would hide."""

    @classmethod
    def of_median(cls, pairs: Sequence[Pair], low: float, high: float, confidence: float) -> "GainEstimate":
        """For a few pairs, of whose gains `low` and `high` are the least and the greatest."""
        best, baseline = map(median, zip(*pairs, strict=True))
        if not low <= best - baseline <= high:  # The two medians come from different seeds and moments.
            best = baseline + median(_gains(pairs))
        return cls(baseline, best, low, high, confidence, pairs)

    @classmethod
    def of(cls, pairs: Sequence[Pair], bounds: Bounds, confidence: float) -> "GainEstimate":
        """A score that has a ceiling, as a pass rate does, is never put above the best that the patch has had."""
        baseline = median(theirs for _, theirs in pairs)
        baseline = min(baseline, max(ours for ours, _ in pairs) - bounds.gain)
        return cls(baseline, baseline + bounds.gain, bounds.low, bounds.high, confidence, pairs)


class NoGain(Exception):
    """The patch was not shown to beat the original."""


class Undecided(NoGain):
    """The budget ended while more pairs could still have shown a gain."""


class Regression(Exception):
    """The patch was shown to do harm."""


class Tail(Protocol):
    """The measurements that show how bad the patch can get."""

    def pair(self, number: int) -> Pair | None: ...

    def scores(self) -> Sequence[float]:
        """Every score that the patch has had in this study, one for each seed."""

    def run_alone(self) -> bool:
        """Adds to the scores, unless the budget has no room."""

    def worst_again(self, attempt: int) -> Pair | None:
        """A new pair, on the seed of the worst score."""


def usual_gain(
    measure: Pairs, test: PairedTest, min_gain: float, is_exact: Callable[[Sequence[Pair]], bool]
) -> GainEstimate:
    """The gain, once its interval lies above zero at one of the test's looks, and is narrow if that comes cheap."""
    pairs: list[Pair] = []
    pair = None
    while len(pairs) < test.most_pairs and (pair := measure(len(pairs) + 1)):
        pairs.append(pair)
        if len(pairs) >= EXACT_PAIRS and is_exact(pairs):
            _require_wins(pairs, min_gain)
            return GainEstimate.of_median(pairs, min(_gains(pairs)), max(_gains(pairs)), 1.0)
        if len(pairs) in test.looks and (bounds := test.bounds(_swapped(pairs))):
            left = abs(median(ours for ours, _ in pairs)) if test.by_ratio else math.inf
            size = min(bounds.gain, left)  # A large gain is read as a ratio, which is as exact as what is left.
            is_narrow = bounds.high - bounds.low <= _NARROW * size or len(pairs) >= _PAIRS_TO_NARROW
            is_clear = bounds.low > 0 and bounds.gain > min_gain and (is_narrow or test.most_pairs <= _PAIRS_TO_NARROW)
            is_hopeless = len(pairs) >= 4 * FEWEST_PAIRS and bounds.gain <= 0
            if is_clear or is_hopeless or bounds.high <= min_gain:
                break
    bounds = test.bounds(_swapped(pairs))
    if not bounds or bounds.low <= 0 or bounds.gain <= min_gain:
        if pair is None and bounds and bounds.gain > min_gain:
            raise Undecided(f"the budget ended after {len(pairs)} fresh pairs, which left the gain open")
        raise _too_few_wins(pairs, min_gain)
    return GainEstimate.of(pairs, bounds, 1 - test.error_rate)


def frugal_gain(
    measure: Pairs, error_rate: float, min_gain: float, is_exact: Callable[[Sequence[Pair]], bool]
) -> GainEstimate:
    """For costly evaluations: the patch must win each of a few pairs."""
    pairs: list[Pair] = []
    while len(pairs) < (EXACT_PAIRS if is_exact(pairs) else pairs_to_confirm(error_rate)):
        pairs += filter(None, [measure(len(pairs) + 1)])
        _require_wins(pairs, min_gain)
    confidence = 1.0 if is_exact(pairs) else 1 - 2 / 2 ** len(pairs)
    return GainEstimate.of_median(pairs, min(_gains(pairs)), max(_gains(pairs)), confidence)


def mean_gain(
    usual: GainEstimate, tail: Tail, effort: Effort, error_rate: float, is_rate: bool = False
) -> GainEstimate:
    """`usual`, unless the patch has bad runs of its own that take much of that gain. Then the means must show one.

    Runs of the patch alone cost half as much as pairs, but a burst of load hits only them. They can raise a doubt,
    which pairs then settle.
    """

    def spent(score: float) -> float:
        """Times add up, and rates do not. This is its own inverse."""
        return -1 / (score or 1e-12) if is_rate else score

    def gains(some: Sequence[Pair]) -> list[float]:
        return [spent(ours) - spent(theirs) for ours, theirs in some]

    def loss() -> float:
        """What its bad runs cost the patch on average, beyond what a fair number of the original's do."""
        machine = drag([spent(theirs) for _, theirs in pairs]) * min(len(pairs) / TAIL_RUNS, 1)
        return drag([*map(spent, tail.scores())]) - max(machine, 0)

    pairs, gain = list(usual.pairs), spent(usual.best) - spent(usual.baseline)
    tolerance = min(gain / 2, max(abs(spent(usual.best)) / 2, gain / 10))  # A large gain is read as a ratio.
    while len(tail.scores()) < effort.tail_runs and tail.run_alone():
        pass
    if loss() < tolerance:
        return usual

    worst = spent(min(tail.scores())) - spent(usual.baseline)
    again = (tail.worst_again(attempt) for attempt in range(_REPEATS))
    follows_seed = worst < 0 and all(pair and gains([pair])[0] < worst / 2 for pair in again)
    if follows_seed and loss() >= gain:
        raise _spoiled(tail.scores(), usual)
    while len(pairs) < len(usual.pairs) + effort.most_pairs and (pair := tail.pair(len(pairs) + 1)):
        pairs.append(pair)
        if disasters(gains(pairs)) >= FEWEST_PAIRS and fmean(gains(pairs)) < 0:
            raise _spoiled(tail.scores(), usual)
        if loss() < tolerance and not follows_seed:
            return usual

    is_paired = min(tail.scores()) in (ours for ours, _ in pairs)
    evidence = gains(pairs) + [worst] * (not is_paired)
    is_unexplained = len(pairs) < TAIL_RUNS and disasters(evidence) and loss() >= gain
    if not (follows_seed or is_lopsided(evidence) or is_unexplained):
        return usual
    if len(pairs) < FEWEST_PAIRS or loss() >= gain or (bounds := mean_interval(gains(pairs), error_rate))[0] <= 0:
        raise _spoiled(tail.scores(), usual)
    level = fmean(spent(theirs) for _, theirs in pairs)
    best, low, high = (spent(level + each) for each in (fmean(gains(pairs)), *bounds))
    baseline = spent(level)
    return GainEstimate(baseline, best, low - baseline, max(high, best) - baseline, 1 - error_rate, pairs, of_mean=True)


def holdout_verdict(
    measure: Pairs, first: float, most_pairs: int, negligible: float
) -> tuple[ComparisonVerdict, list[Pair]]:
    """Only `worse` needs proof. `first` is the original's score at the baseline, and `negligible` a share of it.

    With fewer than `FEWEST_PAIRS` to spend, the patch is worse if it loses every one.
    """
    test, pairs, margin = PairedTest(1, _HOLDOUT_ERROR_RATE, most_pairs), list[Pair](), negligible * abs(first)
    while len(pairs) < most_pairs and (pair := measure(len(pairs) + 1)):
        pairs.append(pair)
        ours, theirs = [each[0] for each in pairs], [first, *(each[1] for each in pairs)]
        if stands_apart(ours, theirs, margin) and varies([ours[0], first]):
            return "worse", pairs
        wins, losses = _wins(pairs, margin), _wins(_swapped(pairs), margin)
        is_exact = not (varies(ours) or varies(theirs))
        if len(pairs) >= EXACT_PAIRS and losses < len(pairs) and (is_exact or most_pairs < FEWEST_PAIRS):
            return "better" if wins == len(pairs) else "same" if is_exact else "inconclusive", pairs
        if stands_apart(theirs, ours, margin) and wins:
            return "better", pairs
        if len(pairs) in test.looks and (verdict := test.verdict(_swapped(pairs), margin)) != "inconclusive":
            return verdict, pairs
    if _wins(_swapped(pairs), margin) == len(pairs):
        return "worse", pairs
    return test.verdict(_swapped(pairs), margin), pairs


def _gains(pairs: Sequence[Pair]) -> list[float]:
    return [ours - theirs if varies([ours, theirs]) else 0.0 for ours, theirs in pairs]


def _swapped(pairs: Sequence[Pair]) -> list[Pair]:
    return [(theirs, ours) for ours, theirs in pairs]


def _wins(pairs: Sequence[Pair], margin: float) -> int:
    return sum(beats(ours, theirs, margin) for ours, theirs in pairs)


def _require_wins(pairs: Sequence[Pair], min_gain: float) -> None:
    if _wins(pairs, min_gain) < len(pairs):
        raise _too_few_wins(pairs, min_gain)


def _too_few_wins(pairs: Sequence[Pair], min_gain: float) -> NoGain:
    return NoGain(f"it beat the original in only {_wins(pairs, min_gain)} of {len(pairs)} fresh pairs")


def _spoiled(scores: Sequence[float], usual: GainEstimate) -> Regression:
    bad = sum(score < (min(scores) + usual.baseline) / 2 for score in scores)
    return Regression(f"it is usually better, but so bad in {bad} of {len(scores)} runs that the mean shows no gain")
