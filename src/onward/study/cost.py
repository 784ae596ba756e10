"""Whether the metric is a cost. Making a program cheaper must not change what it does, as improving a score may."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from onward.config.optimize import OptimizeSettings
from onward.formats.quantities import Quantity
from onward.formats.units import Unit, known
from onward.journal.records import Evaluation
from onward.study.metrics.metric import Readings
from onward.study.paired import varies

Resource = Literal["time", "cpu", "instructions", "memory", "size"]
"""`instructions` are those that Onward counts. A count that a program prints may be of anything, and is a `size`."""

_LEAST_WORSENING = 1.7
_CPU = {"cpu", "cputime", "user", "sys", "system"}
_TIME = {"time", "times", "runtime", "walltime", "wall", "timing", "elapsed", "duration", "latency", "took", "real"}
_MEMORY = {"memory", "mem", "rss", "maxrss", "heap", "peak"}
_SIZE = {"size", "alloc", "allocs", "allocations", "instructions", "instr", "cycles", "gas"}
_SPEED = {"throughput", "speed", "speedup", "ops", "bandwidth"}
_TIMED_IN_SECONDS = re.compile(r"stats\.|results\W.*(mean|median|min|max|user|system)")
"""The paths into the files of pytest-benchmark and hyperfine."""


@dataclass(frozen=True)
class Cost:
    resource: Resource
    is_rate: bool = False
    scale: float | None = None
    """How many seconds or megabytes one of the metric's units is, if that is known."""
    is_measured: bool = False
    """Whether Onward measures it for the whole command, so that there is no printed figure to doubt."""

    @property
    def is_time(self) -> bool:
        return self.resource in ("time", "cpu")

    @property
    def is_work(self) -> bool:
        """Whether a cache of the benchmark's repeats would lower it."""
        return self.is_time or self.resource == "instructions"

    def ratio(self, ours: float, theirs: float) -> float:
        """How many times as much the first value costs."""
        ours, theirs = (theirs, ours) if self.is_rate else (ours, theirs)
        return ours / theirs if theirs > 0 else 1

    def of_process(self, run: Evaluation) -> float:
        """The same resource, as Onward has measured it for the whole command."""
        details = run.details
        return {"time": details.seconds, "cpu": details.cpu_seconds}.get(self.resource, details.peak_mb)


_OF_THE_PROCESS = {
    "wall_seconds": Cost("time", scale=1, is_measured=True),
    "cpu_seconds": Cost("cpu", scale=1, is_measured=True),
    "instructions": Cost("instructions", is_measured=True),
    "peak_mb": Cost("memory", scale=1, is_measured=True),
}


def cost_of(settings: OptimizeSettings, runs: Sequence[Evaluation]) -> Cost | None:
    """From the metric's unit, or else its name. A time that the original only computes, as in a simulation, is none."""
    found = Readings.of(runs[0])
    if found and found.form(settings.metric) == "measured" and settings.direction == "minimize":
        return _OF_THE_PROCESS[settings.metric]
    quantity = found.quantity(settings.metric) if found else None
    cost = _declared(settings, quantity.unit if quantity and quantity.unit_name else None)
    return None if cost and cost.is_time and _is_simulated(cost, runs, quantity) else cost


def cost_by_throttling(settings: OptimizeSettings, values: Sequence[float], ratio: float | None) -> Cost | None:
    """Under any name, it is a time or a rate if it gets `ratio` times as large when the command is slowed down."""
    cost = Cost("time", is_rate=settings.direction == "maximize")
    worsening = cost.ratio(ratio or 1, 1)
    return cost if worsening > max(_LEAST_WORSENING, max(values) / min(values)) else None


def requires_a_result(settings: OptimizeSettings) -> bool:
    """A --require such as `accuracy>=0.9` is a check too. One on another cost is not: broken code meets it."""
    for each in settings.requirements:
        direction = "minimize" if each.comparison.startswith("<") else "maximize"
        as_metric = settings.model_copy(update={"metric": each.name, "direction": direction, "metric_file": None})
        if _declared(as_metric, each.limit.unit if each.limit.unit_name else None) is None:
            return True
    return False


def _declared(settings: OptimizeSettings, printed: Unit | None) -> Cost | None:
    words = [each.lower() for each in re.findall(r"[A-Z]?[a-zµ]+|[A-Z]+(?![a-z])", settings.metric)]
    unit = printed or _named_unit(words, bool(settings.metric_file and _TIMED_IN_SECONDS.search(settings.metric)))
    if settings.direction == "maximize":
        return Cost("time", is_rate=True) if unit.per == "second" or _SPEED.intersection(words) else None
    if unit.kind == "second" or (not unit.kind and (_TIME | _CPU).intersection(words[-2:])):
        return Cost("cpu" if _CPU.intersection(words) else "time", scale=float(unit.scale) if unit.kind else None)
    is_bytes = unit.kind in ("byte", "b") and unit.per != "byte"
    if _MEMORY.intersection(words):
        return Cost("memory", scale=float(unit.scale) / 2**20 if is_bytes else None)
    return Cost("size") if is_bytes or _SIZE.intersection([*words, unit.kind]) else None


def _named_unit(words: list[str], in_seconds: bool) -> Unit:
    """As in `parse_ms` or `rows_per_second`. Words such as `min` and `day` mean other things in names."""

    def first(part: list[str]) -> Unit:
        units = (known(word) for word in reversed(part) if len(word) > 1 or word == "s" if word != "min")
        return next((each for each in units if each and (each.kind != "second" or each.scale <= 1)), Unit())

    if "per" in words:
        return first(words[: words.index("per")]).over(first(words[words.index("per") + 1 :]))
    unit = first(words)
    if unit.kind in ("second", "byte", "b") or unit.per:
        return unit
    return Unit("second") if in_seconds else Unit()


def _is_simulated(cost: Cost, runs: Sequence[Evaluation], quantity: Quantity | None) -> bool:
    """It is longer than the command could have taken, or repeats itself to more digits than a clock would."""
    values = [each.value or 0 for each in runs]
    longest = max(each.seconds for each in runs) * (os.cpu_count() or 1)
    digits = len(re.sub(r"\D", "", quantity.text).strip("0")) if quantity else 0
    return median(values) * (cost.scale or 0) > longest or (not varies(values) and digits > 2)
