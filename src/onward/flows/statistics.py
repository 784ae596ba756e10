"""95% intervals for scores from 0 to 1, and for a change in any figure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, pvariance, stdev

_Z = 1.96
_FIRST_T = (12.71, 4.30, 3.18)
"""Student's quantiles. From the fourth on, a series in the degrees of freedom is within 1%."""


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def mean_of(scores: Sequence[float]) -> Estimate:
    """Wilson's interval. For scores between 0 and 1, such as F1, it is a little too wide."""
    count, mean = len(scores), fmean(scores)
    centre = (count * mean + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(count * mean * (1 - mean) + _Z**2 / 4) / (count + _Z**2)
    return Estimate(mean, max(centre - half, 0), min(centre + half, 1))


def difference(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """Of paired scores, with one win and one loss added as Bonett and Price do, so that a few pairs prove nothing."""
    gains = [one - other for one, other in zip(ours, theirs, strict=True)]
    padded = [*gains, 1, -1]
    half = _Z * math.sqrt(pvariance(padded) / len(padded))
    return Estimate(fmean(gains), max(fmean(padded) - half, -1), min(max(fmean(padded) + half, fmean(gains)), 1))


def change(before: Sequence[float], after: Sequence[float]) -> Estimate:
    """Student's interval for two or more pairs."""
    gains = [new - old for old, new in zip(before, after, strict=True)]
    freedom = len(gains) - 1
    quantile = _FIRST_T[freedom - 1] if freedom <= len(_FIRST_T) else _Z + 2.37 / freedom + 3.3 / freedom**2
    half = quantile * stdev(gains) / math.sqrt(len(gains))
    return Estimate(fmean(gains), fmean(gains) - half, fmean(gains) + half)
