"""Lets steadier evidence decide where ordinary pairs are too noisy: duets, or the same pairs matched by case.

Ordinary pairs come first, since they are run as the user runs the command. Everything here is in scores.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Self

from onward.study.comparison import FEWEST_PAIRS, Bounds, PairedTest
from onward.study.facts import DecidedBy
from onward.study.final_rule import GainEstimate, NoGain, Pairs, usual_gain
from onward.study.keep_rule import Pair

_PAIRS_BEFORE_DUETS = 2 * FEWEST_PAIRS
_MOST_DUETS = 8 * FEWEST_PAIRS


def pairs_before_duets(test: PairedTest) -> int:
    return max(look for look in test.looks if look <= _PAIRS_BEFORE_DUETS)


def overrules(steadier: Bounds | None, ordinary: Bounds | None) -> bool:
    """Whether it is the more precise, and the ordinary pairs do not contradict it."""
    if not (steadier and ordinary):
        return False
    is_narrower = steadier.high - steadier.low < ordinary.high - ordinary.low
    return is_narrower and ordinary.low <= steadier.gain <= ordinary.high


@dataclass(frozen=True)
class FinalDecision:
    """`estimate` has the ordinary pairs in any event."""

    estimate: GainEstimate
    by: DecidedBy = ""
    duets: int = 0
    ordinary: Bounds | None = None
    """What the ordinary pairs have given, if they did not decide."""


@dataclass(frozen=True)
class _Attempt:
    result: GainEstimate | NoGain
    pairs: list[Pair]
    bounds: Bounds | None

    @classmethod
    def of(
        cls, measure: Pairs, test: PairedTest, min_gain: float, is_exact: Callable[[Sequence[Pair]], bool], most: int
    ) -> Self:
        pairs: list[Pair] = []

        def recorded(number: int) -> Pair | None:
            pair = measure(number) if number <= most else None
            pairs.extend([pair] if pair else [])
            return pair

        result: GainEstimate | NoGain
        try:
            result = usual_gain(recorded, test, min_gain, is_exact)
        except NoGain as failure:
            result = failure
        return cls(result, pairs, test.bounds([(theirs, ours) for ours, theirs in pairs]))

    def is_open(self, min_gain: float) -> bool:
        return isinstance(self.result, NoGain) and bool(self.bounds and self.bounds.high > min_gain)

    def estimate(self) -> GainEstimate:
        if isinstance(self.result, NoGain):
            raise self.result
        return self.result


def decide(
    ordinary: Pairs,
    duets: Pairs | None,
    matched: Pairs | None,
    test: PairedTest,
    min_gain: float,
    is_exact: Callable[[Sequence[Pair]], bool],
) -> FinalDecision:
    """Raises `NoGain`. A pair that is asked for again must be the same. The ways to a gain share the error rate."""
    confidence = 1 - test.error_rate
    test = replace(test, error_rate=test.error_rate / (1 + bool(duets) + bool(matched)))
    shorter = replace(test, most_pairs=min(test.most_pairs, _MOST_DUETS))

    def decision(deciding: _Attempt, by: DecidedBy = "") -> FinalDecision:
        estimate = deciding.estimate()
        estimate = replace(estimate, pairs=plain.pairs, confidence=1.0 if estimate.confidence == 1 else confidence)
        return FinalDecision(estimate, by, len(deciding.pairs) * (by == "duets"), plain.bounds if by else None)

    for most in [pairs_before_duets(test)] * bool(duets) + [test.most_pairs]:
        plain = _Attempt.of(ordinary, test, min_gain, is_exact, most)
        if duets and plain.is_open(min_gain) and duets(1):
            scaled = _at_level(duets, median(theirs for _, theirs in plain.pairs))
            second = _Attempt.of(scaled, shorter, min_gain, lambda _: False, _MOST_DUETS)
            if overrules(second.bounds, plain.bounds):
                return decision(second, "duets")
    if matched and plain.is_open(min_gain) and plain.bounds and plain.bounds.gain > 0:
        second = _Attempt.of(matched, test, min_gain, lambda _: False, len(plain.pairs))
        if overrules(second.bounds, plain.bounds):
            return decision(second, "cases")
    return decision(plain)


def _at_level(duets: Pairs, level: float) -> Pairs:
    """Only the ratio of a duet's halves means anything, so the original's is put at its ordinary score."""
    return lambda number: (level * pair[0] / pair[1], level) if (pair := duets(number)) else None
