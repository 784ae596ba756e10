"""The replayer for Python. `onward.study.equivalence.exchange` describes its job and what it writes."""

from __future__ import annotations

import builtins
import gc
import os
import pickle
import signal
import tracemalloc
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from _onward_calls import Call, JobFolder, ReplayPlan, Scenario, file_of, is_library
from _onward_run import OwnClock, Results, Runner

_PATIENCE_SECONDS = 30
_SHORT_SECONDS = 0.02
_REPETITIONS = 3
_FIRST_USE_SECONDS = 0.002


def main() -> None:
    job = JobFolder(os.environ.pop("ONWARD_REPLAY"))
    mode = job.fields["mode"]
    if mode in ("replay", "time"):
        return Playback(job, _read_plan(job), compares=mode == "replay").run()

    from _onward_plan import Planner

    if mode == "prepare":
        with open(job.file("input"), "rb") as stream:
            setting, calls = pickle.load(stream)
        return Planner(job, setting).prepare(calls)
    plan = _read_plan(job)
    return Planner(job, plan.setting, plan.attributes).shrink(plan, job.fields["case"])


class Playback:
    def __init__(self, job: JobFolder, plan: ReplayPlan, compares: bool) -> None:
        self._plan, self._compares, self._is_timed = plan, compares, job.fields["is_benchmark"]
        self._job, self._runner = job, Runner(job, plan.setting, plan.attributes)
        self._runner.referenced = {
            number for each in plan.scenarios for call in each.calls for number, _ in call.references
        }
        self._results: Results = {}
        self._reused: dict[int, Any] = {}

    def run(self) -> None:
        runner = self._runner
        is_traced = any(call.is_traced for each in self._plan.scenarios for call in each.calls)
        if is_traced and self._is_timed and not self._job.fields["is_about_speed"]:
            tracemalloc.start()
        with _library_imports(self._job) as imports:
            setup = runner.load() + sum(seconds for _, seconds in self._make_all("warm"))
            primed, set_up_too = self._prime(imports)
        first = self._make_all("recorded")
        repeated = self._repeat(first) if self._is_timed else {}
        memory = _memory(runner.peak, imports.bytes) if tracemalloc.is_tracing() else {}
        unseen = [(call, seconds) for call, seconds in self._make_all("unseen") if call.case >= 0]
        if self._compares:
            self._make_all("near")
            runner.write({"world": runner.world.changes()})
        times = _times(first, repeated, unseen, self._plan.setting.distinct, primed) if self._is_timed else ()
        runner.write(
            {"setup_seconds": setup + set_up_too, "library_seconds": imports.seconds, **memory, "times": list(times)}
        )

    def _prime(self, imports: _Imports) -> tuple[dict[str, float], float]:
        """By function, the seconds that a recorded call would otherwise have taken. The rest of them are set-up."""
        owed: dict[str, float] = defaultdict(float)
        whole = 0.0
        for scenario in (each for each in self._plan.scenarios if each.kind == "primed"):
            results = ChainMap({}, self._results)
            for call in scenario.calls:
                before, seconds = imports.seconds, self._make(call, results, compares=False)
                owed[call.function] += max(seconds - (imports.seconds - before) - _FIRST_USE_SECONDS, 0)
                whole += seconds
        return owed, whole - sum(owed.values())

    def _make_all(self, kind: str) -> list[tuple[Call, float]]:
        timed = []
        for scenario in (each for each in self._plan.scenarios if each.kind == kind):
            results = self._results if kind == "recorded" else ChainMap({}, self._results)
            timed += [(call, self._make(call, results, self._compares and call.case >= 0)) for call in scenario.calls]
        return timed

    def _make(self, call: Call, results: Results, compares: bool) -> float:
        signal.setitimer(signal.ITIMER_REAL, _PATIENCE_SECONDS + 20 * call.seconds)  # Its signal ends the process.
        inputs = None
        if call.reuses_arguments and call.case == call.number and not call.builds:
            inputs = self._same_inputs(call, results)
        outcome = self._runner.make(call, results, inputs, compares)
        if compares:
            self._runner.write(outcome.line)
        return outcome.seconds

    def _same_inputs(self, call: Call, results: Results) -> Any:
        """The benchmark passes the very same arguments again, which a cache could know by their id."""
        try:
            owner, arguments = self._runner.inputs(call, results)
        except Exception:
            return None  # `make` reports it.
        return owner, arguments if call.references[1:] else self._reused.setdefault(call.number, arguments)

    def _repeat(self, first: Sequence[tuple[Call, float]]) -> dict[int, float]:
        """The best times of the calls that the benchmark repeats."""
        calls = [call for call, _ in first if call.repeats > 1]
        is_short = sum(call.seconds for call in calls) < _SHORT_SECONDS and len(calls) < 100
        best: dict[int, float] = {}
        for _ in range(_REPETITIONS if is_short else 1):
            results = ChainMap({}, self._results)
            for call in calls:
                seconds = self._make(call, results, compares=False)
                best[call.number] = min(seconds, best.get(call.number, seconds))
        return best


class _Imports:
    """What editable code has spent on importing installed libraries."""

    seconds = 0.0
    bytes = 0


def _memory(peak: int, of_libraries: int) -> dict[str, float]:
    gc.collect()
    held = tracemalloc.get_traced_memory()[0] - of_libraries
    tracemalloc.stop()
    return {"held_mb": held / 2**20, "peak_mb": max(peak, 1) / 2**20}


@contextmanager
def _library_imports(job: JobFolder) -> Iterator[_Imports]:
    spent, clock, real = _Imports(), OwnClock(), builtins.__import__

    def timed(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if level or not job.is_editable_file((globals or {}).get("__file__")):
            return real(name, globals, locals, fromlist, level)
        held = tracemalloc.get_traced_memory()[0]
        clock.start()
        module = real(name, globals, locals, fromlist, level)
        if is_library(file_of(module) or ""):
            spent.seconds += clock.stop()
            spent.bytes += tracemalloc.get_traced_memory()[0] - held
        return module

    builtins.__import__ = timed
    try:
        yield spent
    finally:
        if builtins.__import__ is timed:
            builtins.__import__ = real


def _times(
    first: Sequence[tuple[Call, float]],
    repeated: dict[int, float],
    unseen: Sequence[tuple[Call, float]],
    distinct: dict[str, int],
    primed: dict[str, float],
) -> Iterator[dict[str, Any]]:
    """Each call has the seconds that trusted code took for it, or for the call that it is a neighbour of."""
    by_function = defaultdict(list)
    for call, seconds in first:
        by_function[call.function].append((call, seconds))
    for function, timed in by_function.items():
        calls = [call for call, _ in timed]
        new = [(call.seconds, seconds) for call, seconds in unseen if call.function == function]
        covered = sum(weight for weight, _ in new) / (sum(call.seconds for call in calls) or 1)
        share = len(calls) / distinct[function]
        yield {
            "function": function,
            "calls": len(calls),
            "first": sum(seconds for _, seconds in timed) + primed[function] * share,
            "repeated": sum(repeated.get(call.number, seconds) for call, seconds in timed),
            "unseen": sum(seconds for _, seconds in new) / covered if covered else None,
            "repeats": _usual_repeats(calls),
            "share": share,
        }


def _usual_repeats(calls: Sequence[Call]) -> int:
    """The lower quartile, by time. A workload's natural duplicates come with a long tail of calls made once."""
    left = sum(call.seconds for call in calls) / 4
    for call in sorted(calls, key=lambda call: call.repeats):
        left -= call.seconds
        if left <= 0:
            break
    return call.repeats


def _read_plan(job: JobFolder) -> ReplayPlan:
    """Its end may be missing."""
    scenarios: list[Scenario] = []
    attributes: dict[str, list[str]] = {}
    with open(job.file("input"), "rb") as stream:
        setting = pickle.load(stream)
        while True:
            try:
                scenario, attributes = pickle.load(stream)
            except (EOFError, pickle.UnpicklingError):
                return ReplayPlan(setting, scenarios, attributes)
            scenarios.append(scenario)


if __name__ == "__main__":
    main()
    os._exit(0)  # Editable code may have left threads and exit handlers.
