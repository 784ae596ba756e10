"""Statistics that use the sizes of paired differences, and not only their signs.

A gain is the candidate's score less its rival's on the same seed. A coin orders the two runs, so a busy machine throws
the gains as far up as down. What only ever throws them down is the candidate's own doing.
"""

import math
from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, median

_BORROWED_PAIRS = 8
_CLIP = 2
_OUTLIER = 4  # These two are in standard deviations.
_FREEDOM = 0.8  # Clipping makes the spread less certain than its degrees of freedom say.
_MAD_TO_SD = 1.4826
_OUTSIZED = 2.5
_SKEW_LEVEL = 0.01
_STARK = 3


@dataclass(frozen=True)
class Scale:
    """How two scores make a gain. Load multiplies a time, and speed-ups multiply too, so costs gain by log ratios."""

    is_ratio: bool = False

    def gain(self, ours: float, theirs: float) -> float:
        if not varies([ours, theirs]):
            return 0.0
        if not self.is_ratio:
            return ours - theirs
        low, high = sorted(map(abs, (ours, theirs)))
        return math.copysign(math.log(high / max(low, high * 1e-9)), ours - theirs)

    def moved(self, score: float, gain: float) -> float:
        return score * math.exp(gain if score > 0 else -gain) if self.is_ratio else score + gain

    def size(self, amount: float, score: float) -> float:
        """A small amount in the metric's units, as a gain on `score`."""
        return self.gain(score + min(amount, 0.999 * abs(score)), score) if self.is_ratio else amount

    def spent(self, gain: float) -> float:
        """What the pair adds to a total. A logarithm would make light of a run that takes twenty times as long."""
        return math.copysign(math.expm1(abs(gain)), gain) if self.is_ratio else gain


@dataclass(frozen=True)
class MeanGain:
    """An estimate of the gain, with its standard error."""

    gain: float
    error: float
    freedom: float
    pairs: int

    @classmethod
    def of(cls, gains: Sequence[float], noise: float | None = None) -> "MeanGain":
        """Huber's mean, on which the machine's spikes have a bounded pull. If the outliers are one-sided, they count.

        A few pairs say little of their own spread, so they borrow `noise`: that of the study's earlier pairs.
        """
        n, middle = len(gains), median(gains)
        spread = _MAD_TO_SD * median(abs(gain - middle) for gain in gains)
        borrowed = 0 if noise is None else _BORROWED_PAIRS
        # Unless their spread is far smaller, as when the seed alone made the baseline vary.
        ceiling = (3 if n > 4 else 10) * _deviation(gains) if n > 2 else 0
        noise = min(noise or 0, ceiling or math.inf)

        def blended(own: float) -> float:
            return math.sqrt(((n - 1) * own**2 + borrowed * noise**2) / max(n - 1 + borrowed, 1))

        reach = _CLIP * blended(spread) if spread and not _is_one_sided(gains, middle, spread) else math.inf
        for _ in range(5):
            pulls = [max(-reach, min(gain - middle, reach)) for gain in gains]
            middle += (step := fmean(pulls))
            if abs(step) < reach / 100:
                break
        inside = max(sum(abs(pull) < reach for pull in pulls), n / 2)
        own = _deviation(pulls) * n / inside if n > 1 else 0
        return cls(middle, blended(own) / math.sqrt(n), _FREEDOM * max(inside - 1, 0) + borrowed, n)

    def interval(self, error_rate: float = 0.05) -> tuple[float, float]:
        reach = _student(1 - error_rate / 2, max(self.freedom, 1)) * self.error
        return self.gain - reach, self.gain + reach


@dataclass(frozen=True)
class _Bet:
    weight: float
    slope: float
    """How fast the stake grows with the size of the difference. Gentle slopes suit gains that the noise dwarfs."""
    stake: float = 1
    trusts_outliers: bool = False

    def factor(self, size: float) -> float:
        """An odd function about 1, so that it averages 1 if either sign is as likely."""
        damping = 1 if self.trusts_outliers else 1 + (size / _OUTLIER) ** 4
        return 1 + self.stake * math.tanh(self.slope * size) / damping


_BETS = (
    _Bet(0.30, slope=100, trusts_outliers=True),
    _Bet(0.15, slope=3, stake=0.9),
    _Bet(0.20, slope=1, stake=0.85),
    _Bet(0.20, slope=0.5, stake=0.8),
    _Bet(0.10, slope=0.25, stake=0.8),
    _Bet(0.05, slope=0.2, trusts_outliers=True),
)


def log_wealth(gains: Sequence[float]) -> float:
    """The evidence for a gain: the logarithm of what one unit has become, bet on the candidate pair after pair.

    If the change does nothing, a difference of any size is as likely to fall either way. Every bet is then fair, and
    by Ville's inequality the wealth ever reaches 1/p with a chance of at most p. A tie neither wins nor loses.
    """
    logs, sizes = [math.log(bet.weight) for bet in _BETS], list[float]()
    for gain in filter(None, gains):
        insort(sizes, abs(gain))
        size = gain / sizes[len(sizes) // 2]
        size = max(-1e6, min(size, 1e6))
        logs = [log + math.log(max(bet.factor(size), 1e-300)) for log, bet in zip(logs, _BETS, strict=True)]
    return max(logs) + math.log(sum(math.exp(log - max(logs)) for log in logs))


def varies(scores: Sequence[float]) -> bool:
    """Beyond what a different order of summation does to a float."""
    return bool(scores) and not math.isclose(min(scores), max(scores), rel_tol=1e-12)


def mean_interval(values: Sequence[float], error_rate: float) -> tuple[float, float]:
    """Student's, around the plain mean."""
    n = len(values)
    return MeanGain(fmean(values), _deviation(values) / math.sqrt(n), n - 1, n).interval(error_rate)


def drag(scores: Sequence[float]) -> float:
    """How far the worst scores pull the mean below the median."""
    return median(scores) - fmean(scores)


def disasters(gains: Sequence[float]) -> int:
    """How many pairs were lost, by far more than chance has moved any pair the other way."""
    usual = median(gains)
    return sum(gain < min(usual - _OUTSIZED * (max(gains) - usual), 0) for gain in gains)


def is_lopsided(gains: Sequence[float]) -> bool:
    """Whether the candidate has bad runs of its own. One alone may be a spike of the machine's."""
    return disasters(gains) > 1 or (len(gains) >= 10 and mean_interval(gains, _SKEW_LEVEL)[1] < median(gains) / 2)


def stands_apart(lower: Sequence[float], higher: Sequence[float], margin: float = 0) -> bool:
    """Whether three or more scores of each side lie so far apart that more of them could not change the order."""
    spread = max(lower) - min(lower) + max(higher) - min(higher)
    return min(len(lower), len(higher)) >= 3 and min(higher) - max(lower) > _STARK * spread + margin


def _is_one_sided(gains: Sequence[float], middle: float, spread: float) -> bool:
    """Whether the outliers fall on one side more than a coin would have them."""
    sides = [1 if gain > middle else -1 for gain in gains if abs(gain - middle) > _OUTLIER * spread]
    return sum(sides) ** 2 > 5 * len(sides)


def _deviation(values: Sequence[float]) -> float:
    """`statistics.stdev` works in exact fractions, which is forty times as slow."""
    return math.dist(values, [fmean(values)] * len(values)) / math.sqrt(len(values) - 1)


def _student(probability: float, freedom: float) -> float:
    """The quantile, by the Cornish-Fisher expansion. SciPy would take longer to import than a whole `onward try`."""
    z = NormalDist().inv_cdf(probability)
    terms = (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))
