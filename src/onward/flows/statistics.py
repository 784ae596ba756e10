"""95% intervals for scores from 0 to 1, and for a change in any figure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, pvariance, stdev

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class ScoreEstimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


def mean_of(scores: Sequence[float]) -> ScoreEstimate:
    """Wilson's interval. For scores between 0 and 1, such as F1, it is a little too wide."""
    count, mean = len(scores), fmean(scores)
    centre = (count * mean + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(count * mean * (1 - mean) + _Z**2 / 4) / (count + _Z**2)
    return ScoreEstimate(mean, max(centre - half, 0), min(centre + half, 1))


def difference(ours: Sequence[float], theirs: Sequence[float]) -> ScoreEstimate:
    """Of paired scores, with one win and one loss added as Bonett and Price do, so that a few pairs prove nothing."""
    gains = [one - other for one, other in zip(ours, theirs, strict=True)]
    padded = [*gains, 1, -1]
    half = _Z * math.sqrt(pvariance(padded) / len(padded))
    return ScoreEstimate(fmean(gains), max(fmean(padded) - half, -1), min(max(fmean(padded) + half, fmean(gains)), 1))


def change(before: Sequence[float], after: Sequence[float]) -> ScoreEstimate:
    """Student's interval for two or more pairs."""
    gains = [new - old for old, new in zip(before, after, strict=True)]
    half = _student(len(gains) - 1) * stdev(gains) / math.sqrt(len(gains))
    return ScoreEstimate(fmean(gains), fmean(gains) - half, fmean(gains) + half)


def _student(freedom: int) -> float:
    """The t within which 95% of Student's distribution lies. mpmath spares a plain install SciPy's 140 MB."""
    from mpmath import betainc, findroot

    def excess(t: float) -> float:
        return float(betainc(0.5, freedom / 2, 0, t * t / (freedom + t * t), regularized=True)) - 0.95

    return float(findroot(excess, (1, 13), "bisect", tol=1e-9))
