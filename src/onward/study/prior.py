"""How likely a change is to be a gain, in view of how this study's other changes have fared (empirical Bayes).

Among thirty useless changes a few will look good, and among thirty good ones the same reading means much more. The
chance decides only what is measured and what is tried together. It proves nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from onward.study.paired import MeanGain

_GAINS = (0.2, 0.35, 0.6, 1, 1.8, 3.5, 8, 30)
_SIZES = (0, *_GAINS, *(-size for size in _GAINS))
_BLUR = 0.3
_AT_FIRST = (0.35, 0.06, 0.08, 0.08, 0.07, 0.05, 0.04, 0.03, 0.02, 0.02, 0.03, 0.03, 0.03, 0.03, 0.03, 0.03, 0.02)
_WORTH_EXPERIMENTS = 8
"""What is assumed at first weighs as much as so many experiments."""
_ROUNDS = 12


@dataclass(frozen=True)
class Prior:
    """The share of changes that have each of a few sizes, of which the first is none at all."""

    unit: float
    """Of those sizes: about the standard deviation of one pair."""
    shares: Sequence[float] = _AT_FIRST

    @classmethod
    def learned(cls, estimates: Sequence[MeanGain], unit: float) -> "Prior":
        """By expectation maximisation."""
        prior = cls(unit)
        likelihoods = [prior._likelihoods(each) for each in estimates]
        for _ in range(_ROUNDS if likelihoods else 0):
            counts = map(sum, zip(*map(prior._posterior, likelihoods), strict=True))
            totals = [count + _WORTH_EXPERIMENTS * share for count, share in zip(counts, _AT_FIRST, strict=True)]
            prior = cls(unit, _normalised(totals))
        return prior

    def chance(self, estimate: MeanGain) -> float:
        """That the change is a gain."""
        return sum(self._posterior(self._likelihoods(estimate))[1 : 1 + len(_GAINS)])

    def _likelihoods(self, estimate: MeanGain) -> list[float]:
        unit = max(self.unit or estimate.error * math.sqrt(estimate.pairs), abs(estimate.gain) / _GAINS[-1]) or 1
        gain, error = estimate.gain / unit, max(estimate.error / unit, 1e-3)
        widths = [math.hypot(error, _BLUR * size) for size in _SIZES]
        return [_density((gain - size) / width) / width for size, width in zip(_SIZES, widths, strict=True)]

    def _posterior(self, likelihoods: Sequence[float]) -> list[float]:
        return _normalised([share * each for share, each in zip(self.shares, likelihoods, strict=True)])


def _density(deviations: float) -> float:
    """Student's, up to a constant, since the errors are themselves estimates."""
    return float((1 + deviations**2 / 20) ** -10.5)


def _normalised(weights: Sequence[float]) -> list[float]:
    total = sum(weights)
    return [each / total for each in weights]
