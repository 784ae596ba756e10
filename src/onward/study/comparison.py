"""What pairs of measurements say about two revisions, and how that is shown.

A coin decides which side of a pair runs first, so noise and drift throw the differences as far up as down. Their
robust mean estimates the change. The data is looked at only a few times, and the looks share the error rate.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean, median
from typing import Any, Literal, NamedTuple

from onward.formats.figures import count, figure
from onward.formats.markup import code_span
from onward.formats.text import one_line
from onward.study.paired import MeanGain, Scale, disasters, varies

ComparisonVerdict = Literal["better", "worse", "same", "inconclusive"]
Pair = tuple[float, float]
"""The metric of BASE and of NEW, on one seed."""

FEWEST_PAIRS = 10
_FEWEST_FOR_AN_INTERVAL = 8
_NEGLIGIBLE = 0.02
"""Without --min-gain, a noisy metric is the same if any change is known to be below this share."""
_MOST_NAMED = 8


class Bounds(NamedTuple):
    """A gain in the metric's units, and its interval."""

    gain: float
    low: float
    high: float


@dataclass(frozen=True)
class PairedTest:
    """Decides when to stop measuring, and what the verdict is."""

    sign: int
    error_rate: float
    most_pairs: int
    by_ratio: bool = False
    """Whether the metric is a cost, which load multiplies."""

    @property
    def looks(self) -> list[int]:
        """After how many pairs a noisy metric may get its verdict."""
        return [self.most_pairs >> halvings for halvings in range((self.most_pairs // FEWEST_PAIRS).bit_length())]

    @property
    def level(self) -> float:
        """The error rate of each look, and of the test for an exact metric."""
        return self.error_rate / (len(self.looks) + 1)

    def is_exact(self, pairs: Sequence[Pair]) -> bool:
        """A coarse, noisy metric gives each side a constant of its own with a chance of at most 2 in 4 ** pairs."""
        return 2 * 0.25 ** len(pairs) <= self.level and not any(map(varies, zip(*pairs, strict=True)))

    def bounds(self, pairs: Sequence[Pair]) -> Bounds | None:
        """`None` if there are too few pairs."""
        level = median(base for base, _ in pairs) * self.sign
        if self.is_exact(pairs):
            return Bounds(*[self.gains(pairs)[0]] * 3)
        if len(pairs) < _FEWEST_FOR_AN_INTERVAL:
            return None
        scale = Scale(self.by_ratio and min(map(min, pairs)) * max(map(max, pairs)) > 0)
        found = MeanGain.of([scale.gain(new * self.sign, base * self.sign) for base, new in pairs])
        return Bounds(*(scale.moved(level, each) - level for each in (found.gain, *found.interval(self.level))))

    def gains(self, pairs: Sequence[Pair]) -> list[float]:
        return [(new - base) * self.sign if varies([base, new]) else 0.0 for base, new in pairs]

    def verdict(self, pairs: Sequence[Pair], min_gain: float) -> ComparisonVerdict:
        if bad := self.spoiling_runs(pairs, min_gain):
            return "worse" if 0.5**bad <= self.level else "inconclusive"
        return self._usual_verdict(pairs, min_gain)

    def spoiling_runs(self, pairs: Sequence[Pair], min_gain: float) -> int:
        """How many bad runs NEW has, if its plain mean belies the robust one. More pairs tell a spike from a habit."""
        gains = self.gains(pairs)
        least = {"better": min_gain, "same": -_margin(pairs, min_gain)}.get(self._usual_verdict(pairs, min_gain))
        bad = disasters(gains) if least is not None and fmean(gains) < least else 0
        return bad if bad > 1 or len(pairs) < self.most_pairs else 0

    def _usual_verdict(self, pairs: Sequence[Pair], min_gain: float) -> ComparisonVerdict:
        if (bounds := self.bounds(pairs)) is None:
            return "inconclusive"
        _, low, high = bounds
        if low > min_gain or high < -min_gain:
            return "better" if low > 0 else "worse"
        margin = _margin(pairs, min_gain)
        return "same" if -margin <= low and high <= margin else "inconclusive"

    def is_settled(self, pairs: Sequence[Pair], min_gain: float) -> bool:
        at_a_look = len(pairs) in self.looks and self.verdict(pairs, min_gain) != "inconclusive"
        return at_a_look or self.is_exact(pairs) or len(pairs) >= self.most_pairs


@dataclass(frozen=True)
class Revision:
    """One side of a comparison."""

    name: str
    commit: str | None
    """`None` for the working tree."""

    def __str__(self) -> str:
        if self.commit is None or self.commit.startswith(self.name):
            return self.name[:16]
        return f"{one_line(self.name, 80)} ({self.commit[:8]})"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """What `onward.compare` returns: how NEW does against BASE."""

    verdict: ComparisonVerdict
    reason: str
    metric: str
    unit: str
    direction: str
    base: Revision
    new: Revision
    baseline: float
    best: float
    """The median of NEW, whether or not it is the better side."""
    gain: dict[str, float] | None
    """`low` and `high` bound the gain, in the metric's units, with `confidence`. A loss is negative."""
    change: dict[str, float] | None
    """How the metric moved, as `percent`, with `low` and `high`. `None` without an interval, or from a base of 0."""
    pairs: int
    duets: int = 0
    """If the `pairs`, which ran in turn, left the result open, and these have given the figures above."""
    in_turn: dict[str, float] | None = None
    """Then the `change` that those pairs gave."""
    benchmark: dict[str, list[str]]
    """The benchmark files in which the sides differed, by where both got them from."""

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def text(self) -> str:
        lines = [
            f"{self.verdict.capitalize()}: {self.metric} {self._change()}. {self.reason}",
            f"  base  {figure(self.baseline)} {self.unit}".rstrip() + f"  {self.base}",
            f"  new   {figure(self.best)} {self.unit}".rstrip() + f"  {self.new}",
            *self._of_duets(),
        ]
        for source, paths in self.benchmark.items():
            lines.append(
                f"Both used these benchmark files from {source}: {_listed([one_line(p, 200) for p in paths])}."
            )
        return "\n".join(lines)

    def markdown(self) -> str:
        """For a pull request. Names stand in code spans outside the table, where no character of theirs is markup."""
        unit = f", in {code_span(self.unit)}" if self.unit else ""
        new = code_span(str(self.new)) if self.new.commit else self.new.name
        lines = [
            f"### Onward: {self.verdict}",
            "",
            f"{code_span(self.metric)}{unit}, of {new} against {code_span(str(self.base))}. "
            f"{'Lower' if self.direction == 'minimize' else 'Higher'} is better.",
            "",
            "| Base | New | Change | Pairs |",
            "|---:|---:|---|---:|",
            f"| {figure(self.baseline)} | {figure(self.best)} | {self._change()} | {self.duets or self.pairs} |",
            "",
            " ".join([self.reason, *self._of_duets()]),
        ]
        for source, paths in self.benchmark.items():
            lines += ["", f"Both used these benchmark files from {source}: {_listed([*map(code_span, paths)])}."]
        return "\n".join(lines)

    def _of_duets(self) -> list[str]:
        if not self.in_turn:
            return []
        middle, low, high = (_percent(self.in_turn[key]) for key in ("percent", "low", "high"))
        return [
            f"The change comes from {count(self.duets, 'duet')}, with both sides on one core. The base's value "
            f"comes from {count(self.pairs, 'pair')} run in turn, which were too noisy to decide: "
            f"{middle} ({low} to {high})."
        ]

    def _change(self) -> str:
        if self.gain is None:
            return f"{self.best - self.baseline:+.3g} (too few pairs for an interval)"
        if self.change:
            middle, low, high = (_percent(self.change[key]) for key in ("percent", "low", "high"))
        else:
            sign = -1 if self.direction == "minimize" else 1
            ends = sorted(self.gain[key] * sign + 0.0 for key in ("low", "high"))
            middle, low, high = (f"{each:+.3g}" for each in (self.best - self.baseline, *ends))
        if self.gain["confidence"] == 1:
            return f"{middle} (exact)"
        return f"{middle} ({100 * self.gain['confidence']:g}% interval: {low} to {high})"


def reason_for(verdict: ComparisonVerdict, test: PairedTest, pairs: Sequence[Pair], min_gain: float) -> str:
    gains, measured = test.gains(pairs), count(len(pairs), "pair")
    if bad := test.spoiling_runs(pairs, min_gain):
        remedy = " A higher --pairs would show whether that is its own doing." * (verdict == "inconclusive")
        return f"That is the usual change, but in {measured} it had {count(bad, 'run')} so bad as to undo it.{remedy}"
    if verdict == "same":
        if not any(gains):
            return f"The sides were equal in all {measured}."
        return f"Over {measured}, any change is within {'--min-gain' if min_gain else f'{_NEGLIGIBLE:.0%}'}."
    tally = (
        f"The new side won {sum(gain > 0 for gain in gains)} and lost {sum(gain < 0 for gain in gains)} of {measured}."
    )
    if verdict != "inconclusive":
        return tally
    limit = "--max-time" if len(pairs) < test.most_pairs else "--pairs"
    return f"{tally} A higher {limit} or a quieter machine would narrow the interval."


def _margin(pairs: Sequence[Pair], min_gain: float) -> float:
    return min_gain or _NEGLIGIBLE * abs(median(base for base, _ in pairs))


def _percent(value: float) -> str:
    return f"{value:+.1f}%" if abs(value) >= 0.1 or not value else f"{value:+.2g}%"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
