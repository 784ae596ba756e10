"""A chart's geometry, from which a template draws SVG. Its size does not grow with the data."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import ClassVar, NamedTuple

from onward.formats.figures import compact

XY = tuple[float, float]
_CELL = 4
_LETTER, _LINE = 6.4, 14


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float
    end: float
    log: bool = False

    def __call__(self, value: float) -> float:
        """What lies outside goes to the edge."""
        low, span = self._warped
        inside = self.low if value < self.low else self.high if value > self.high else value
        share = (self._warp(inside) - low) / span if span else 0.5
        return round(10 * (self.start + share * (self.end - self.start))) / 10

    def _warp(self, value: float) -> float:
        return math.log(value) if self.log else value / 2  # Or a span may overflow.

    @cached_property
    def _warped(self) -> tuple[float, float]:
        return self._warp(self.low), self._warp(self.high) - self._warp(self.low)

    def ticks(self, about: int, whole: bool = False) -> list[tuple[float, str]]:
        if self.log:
            first, last = math.floor(math.log10(self.low)), math.floor(math.log10(self.high))
            leads, stride = (1, 2, 5) if last - first < 3 else (1,), (last - first) // 8 + 1
            values = [lead * 10.0**power for power in range(first, last + 1, stride) for lead in leads]
        else:
            rough = max(self.high / about - self.low / about, whole) or abs(self.high) or 1
            step = next(
                each for lead in (1, 2, 5, 10) if (each := lead * 10.0 ** math.floor(math.log10(rough))) >= rough
            )
            values = [number * step for number in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        values = [each for each in values if self.low <= each <= self.high]
        digits = next((each for each in range(3, 12) if len({compact(one, each) for one in values}) == len(values)), 12)
        return [(self(each), compact(each, digits)) for each in values]


class Dot(NamedTuple):
    x: float
    y: float
    kind: str
    tip: str
    number: int
    bar: XY | None
    """The two ends of its interval."""


class Label(NamedTuple):
    x: float
    y: float
    text: str
    anchor: str


@dataclass
class Chart:
    WIDTH: ClassVar[int] = 1000
    LEFT: ClassVar[int] = 64
    RIGHT: ClassVar[int] = 984
    TOP: ClassVar[int] = 14

    title: str
    unit: str
    """Of the horizontal axis."""
    x: Axis
    y: Axis
    legend: dict[str, str] = field(default_factory=dict)
    paths: list[tuple[str, str]] = field(default_factory=list)
    dots: dict[tuple[float, float, str], Dot] = field(default_factory=dict)
    labels: list[Label] = field(default_factory=list)
    _taken: list[tuple[float, float, float]] = field(default_factory=list)

    @classmethod
    def around(
        cls, title: str, unit: str, xs: XY, ys: Sequence[float], height: int = 300, may_be_log: bool = False
    ) -> "Chart":
        low, high = min(ys), max(ys)
        if log := may_be_log and low > 0 and high / low > 20:
            padded = low / (factor := (high / low) ** (1 / 9)), high * factor
        else:
            margin = (high / 9 - low / 9) or abs(high) / 10 or 1
            padded = max(low - margin, 0) if low >= 0 else low - margin, high + margin
        low, high = padded if all(map(math.isfinite, padded)) and (padded[0] or not log) else (low, high)
        return cls(title, unit, Axis(*xs, cls.LEFT + 10, cls.RIGHT - 10), Axis(low, high, height - 40, cls.TOP, log))

    def line(self, kind: str, points: Iterable[XY]) -> None:
        """Of the points in one column of pixels, the first, the last and the extremes are drawn."""
        kept = list[XY]()
        for _, column in groupby(((self.x(x), self.y(y)) for x, y in points), lambda each: round(each[0])):
            first, *rest = column
            kept += [first, *sorted(rest, key=lambda each: each[1])[:: len(rest) - 1 or 1], *rest[-1:]]
        self.paths.append((kind, _path(kept)))

    def dot(
        self, kind: str, x: float, y: float | None, tip: Callable[[], str], number: int = 0, interval: XY | None = None
    ) -> None:
        """One with no value stands on the axis. Of those that would cover each other, the first is drawn."""
        left, top = self.x(x), self.y.start if y is None else self.y(y)
        kind += " beyond" * (y is not None and not self.y.low <= y <= self.y.high)
        if (cell := (left // _CELL, top // _CELL, kind)) not in self.dots:
            bar = interval and (self.y(interval[0]), self.y(interval[1]))
            self.dots[cell] = Dot(left, top, kind, tip(), number, bar)

    def label(self, x: float, y: float, text: str, upward: bool) -> bool:
        """Whether there was room for it."""
        left, width = self.x(x), _LETTER * len(text)
        fits = left + 8 + width < self.RIGHT
        start = left + 8 if fits else left - 8 - width

        def hides(top: float) -> int:
            return sum(
                start <= each.x <= start + width and top - _LINE < each.y < top + 6 for each in self.dots.values()
            )

        for top in sorted((self.y(y) + offset for offset in ((-10, 20) if upward else (20, -10))), key=hides):
            clashes = (
                abs(top - at) < _LINE and start < end and begin < start + width for begin, end, at in self._taken
            )
            if _LINE <= top <= self.y.start - 5 and not any(clashes):
                self._taken.append((start, start + width, top))
                self.labels.append(Label(left + 8 if fits else left - 8, top, text, "start" if fits else "end"))
                return True
        return False


def _path(points: Iterable[XY]) -> str:
    return "M" + "L".join(f"{x},{y}" for (x, y), _ in groupby(points))
