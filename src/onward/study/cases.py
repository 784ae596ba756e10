"""Results by case: reading `CASE name=value` lines, and matching the two runs of each pair case by case."""

import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import StatisticsError, correlation, linear_regression

from onward.formats.quantities import scan
from onward.formats.secrets import redact
from onward.formats.text import one_line, without_colour
from onward.journal.records import Evaluation

Cases = Mapping[str, float]

MOST_CASES = 2000
_LONGEST_NAME = 200
_LINE = re.compile(r"(?<![^\r\n])[ \t]*CASE[ \t]+(\S[^\r\n]{0,10000})=([^\r\n=]*)")
_OUTCOMES = dict.fromkeys(("pass", "passed", "ok", "true", "yes"), 1.0)
_OUTCOMES |= dict.fromkeys(("fail", "failed", "error", "false", "no"), 0.0)

_DAMPING = 0.9
_SURPRISE = 3.0
_CLEAR, _DOUBTFUL = 2.5, 1.7
"""Standard errors from which flaky cases count in full: their sum in any event, and what opposes the clear cases."""
_FIT = 0.99
_NAMED = 4


def read_cases(output: str) -> dict[str, float] | None:
    """A pass is 1, a failure 0, and a number is in its base unit, such as seconds. `None` if there are no cases.

    A case is left out if it has no result that can be read, or two that differ.
    """
    texts: dict[str, set[str]] = {}
    for line in _LINE.finditer(without_colour(output)):
        if len(texts) < MOST_CASES or line[1].strip() in texts:
            texts.setdefault(line[1].strip(), set()).add(line[2].strip())
    marks = {found.mark for each in texts.values() for found in map(scan, each) if found} - {None}
    results = {name: {_result(text, "," if marks == {","} else ".") for text in each} for name, each in texts.items()}
    only = {name: each.pop() for name, each in results.items() if len(each) == 1}
    return {_shown(name): result for name, result in only.items() if result is not None} or None


def without_cases(output: str) -> str:
    """For reading the metric, which a name such as `test_fit[loss=0.5]` would otherwise seem to give."""
    return _LINE.sub("", output)


def _result(text: str, mark: str) -> float | None:
    if (word := re.match(r"[A-Za-z]+\b", text)) and word[0].lower() in _OUTCOMES:
        return _OUTCOMES[word[0].lower()]
    if not (quantity := scan(text)) or not quantity.numbers:
        return None
    number = quantity.numbers[quantity.mark or mark] * float(quantity.unit.times(quantity.multiplier).size(1000))
    return number if abs(number) < 1e100 else None  # Its square must be finite too.


def _shown(name: str) -> str:
    """Names that are cut short stay distinct."""
    masked = redact(name)
    shown = one_line(masked, _LONGEST_NAME)
    return f"{shown}{zlib.crc32(masked.encode(errors='replace')):08x}" if shown.endswith("…") else shown


@dataclass(frozen=True)
class _Tally:
    """The count, mean and squared deviations of some numbers."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, numbers: Iterable[float]) -> "_Tally":
        tally = cls()
        for number in numbers:
            tally = tally.plus(number)
        return tally

    def plus(self, number: float) -> "_Tally":
        mean = self.mean + (number - self.mean) / (self.count + 1)
        return _Tally(self.count + 1, mean, self.squares + (number - self.mean) * (number - mean))


@dataclass(frozen=True)
class _Evidence:
    """What the baseline's runs and the pairs' differences show of one case, or of a sum of cases."""

    baseline: _Tally = _Tally()
    differences: _Tally = _Tally()

    @property
    def freedom(self) -> int:
        return max(self.baseline.count - 1, 0) + max(self.differences.count - 1, 0)

    @property
    def varies(self) -> bool:
        return self.baseline.squares + self.differences.squares > 0

    @property
    def t(self) -> float:
        """The mean difference, in standard errors."""
        if not (self.differences.mean and self.freedom):
            return 0.0
        variance = (2 * self.baseline.squares + self.differences.squares) / self.freedom
        return abs(self.differences.mean) * math.sqrt(self.differences.count / variance) if variance else math.inf

    def has_moved(self, among: int) -> bool:
        """Whether its difference would be a surprise even as the largest of so many. Student's tail, roughly."""
        return bool(self.t) and self.freedom / 2 * math.log1p(self.t**2 / self.freedom) > _SURPRISE + math.log(among)

    def opposes(self, move: float) -> bool:
        return self.differences.mean * move < 0 and self.t > _DOUBTFUL


@dataclass(frozen=True)
class _Formula:
    """How the metric follows from the cases: a multiple of their sum or their mean, plus a constant."""

    slope: float
    is_mean: bool

    @classmethod
    def of(cls, runs: Sequence[tuple[float, Cases]]) -> "_Formula | None":
        values = [value for value, _ in runs]
        for is_mean in (False, True):
            totals = [math.fsum(cases.values()) / (len(cases) if is_mean else 1) for _, cases in runs]
            try:
                if len(runs) > 3 and abs(correlation(totals, values)) > _FIT:
                    return cls(linear_regression(totals, values).slope, is_mean)
            except StatisticsError:  # One of the two is constant.
                continue
        return None

    def share(self, cases: Cases, names: Iterable[str]) -> float:
        """What some of a run's cases add to its metric."""
        return self.slope * math.fsum(cases[name] for name in names) / (len(cases) if self.is_mean else 1)


class CaseMatcher:
    """Matches the pairs of one series, such as an experiment's. Give it the same pairs again, and it answers alike.

    Once some case has clearly moved, the flaky cases count for little, for as long as they look like noise.
    Their weight never depends on which side of the present pair is which. So swapping the sides swaps the two values,
    and a useless change gains as often and as much as it loses.
    """

    def __init__(self, baseline: Iterable[Evaluation]) -> None:
        self._runs = [
            (each.value, each.details.cases) for each in baseline if each.value is not None and each.details.cases
        ]
        self._baseline = [cases for _, cases in self._runs]
        self._pairs: list[Cases] = []
        self._cases = {
            name: _Evidence(_Tally.of(cases[name] for cases in self._baseline if name in cases))
            for name in set[str]().union(*self._baseline)
        }

    def match(self, ours: Evaluation, theirs: Evaluation) -> tuple[float, float]:
        """The values to use for the next pair, in the metric's unit. Their sum is that of the true values."""
        assert ours.value is not None
        assert theirs.value is not None
        one, other = ours.details.cases, theirs.details.cases
        if not (one and other):
            return ours.value, theirs.value
        self._runs += [(ours.value, one), (theirs.value, other)]
        differences = {name: one[name] - other[name] for name in one if name in other}
        noise = 0.0
        if (damped := differences.keys() & self._damped(differences)) and (formula := _Formula.of(self._runs)):
            noise = _DAMPING * (formula.share(one, damped) - formula.share(other, damped))
        self._pairs.append(differences)
        for name, difference in differences.items():
            known = self._cases.get(name, _Evidence())
            self._cases[name] = _Evidence(known.baseline, known.differences.plus(difference))
        return ours.value - noise / 2, theirs.value + noise / 2

    def sentence(self, sign: float) -> str:
        """How `ours` has differed so far. `sign` is 1 if a higher metric is better, or else -1. Empty without cases."""
        if not self._pairs:
            return ""
        formula = _Formula.of(self._runs)
        is_outcome = all(result in (0, 1) for _, cases in self._runs for result in cases.values())
        up, down = ("better", "worse") if formula or is_outcome else ("higher", "lower")
        way = formula.slope * sign if formula else 1
        changes = {name: way * self._cases[name].differences.mean for name in self._moved()}
        largest = sorted(changes, key=lambda name: (-abs(changes[name]), name))
        groups = {
            up: [name for name in largest if changes[name] > 0],
            down: [name for name in largest if changes[name] < 0],
            "flaky, with no clear change": sorted(
                name for name in self._flaky() if self._cases[name].differences.squares
            ),
        }
        parts = [f"{len(names)} {label} ({_some(names)})" for label, names in groups.items() if names]
        return f"Cases: {'; '.join(parts) or 'no clear change'}."

    def _moved(self) -> list[str]:
        return [name for name, each in self._cases.items() if each.has_moved(len(self._cases))]

    def _flaky(self) -> list[str]:
        return [name for name, each in self._cases.items() if each.varies and not each.has_moved(len(self._cases))]

    def _damped(self, differences: Cases) -> set[str]:
        """The flaky cases that look like noise, both alone and summed. None, unless another case has clearly moved."""
        flaky = set(self._flaky())
        if not self._pairs:
            steady = (name for name, each in self._cases.items() if each.freedom and not each.varies)
            return flaky if any(map(differences.get, steady)) else set()

        def summed(runs: Iterable[Cases]) -> _Tally:  # Cases that share a machine do not vary independently.
            return _Tally.of(math.fsum(cases.get(name, 0) for name in flaky) for cases in runs)

        move = math.fsum(self._cases[name].differences.mean for name in self._moved())
        together = _Evidence(summed(self._baseline), summed(self._pairs))
        if not move or together.t > _CLEAR or together.opposes(move):
            return set()
        return {name for name in flaky if not self._cases[name].opposes(move)}


def _some(names: Sequence[str]) -> str:
    return ", ".join([*(f"`{one_line(name, 80)}`" for name in names[:_NAMED]), *(["…"] * (len(names) > _NAMED))])
