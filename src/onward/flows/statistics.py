"""95% intervals for scores from 0 to 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, pvariance

_Z = 1.96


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
