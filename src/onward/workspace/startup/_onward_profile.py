"""Profiles the Python process that it is loaded into, for `_onward_profiler.py`: its time, its calls or its memory.

A thread of ours writes the report as it grows, since a pool's workers are killed and so is a long benchmark.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import dis
import gc
import marshal
import os
import sys
import time
from time import monotonic, process_time, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

_LEAST_INTERVAL, _LEAST_PAUSE = 0.0002, 0.001
_DEEPEST, _MOST_SLOWDOWN = 200, 8
_TRACED_FRAMES = 12
_CLOCKS = ("perf_counter", "monotonic", "process_time", "thread_time", "time")
_ENDINGS = ("RETURN_VALUE", "RETURN_CONST", "RAISE", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE")
_PASSING = ("RESUME", "NOP", "NOT_TAKEN", "EXTENDED_ARG", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE")
_TIDYING = ("END_FOR", "POP_ITER", "POP_TOP")
_HARNESSES = ("timeit.py", "<timeit-src>", "/pytest_benchmark/", "/pyperf/")


class _Report:
    """Frames are numbered as they are met. Each `write` appends what is new."""

    def __init__(self, folder: str) -> None:
        self._path = f"{folder}/{os.getpid()}-{time.monotonic_ns()}.marshal"
        self._numbers: dict[tuple[str, str, int, int], int] = {}
        self._written = 0
        self.busy = _thread.allocate_lock()

    def frame(self, path: str, name: str, first: int = 0, line: int = 0) -> int:
        return self._numbers.setdefault((path, name, first, line), len(self._numbers))

    def function(self, code: CodeType, line: int = 0) -> int:
        path = code.co_filename if code.co_filename.startswith("<") else os.path.abspath(code.co_filename)
        return self.frame(path, getattr(code, "co_qualname", code.co_name), code.co_firstlineno, line)

    def write(self, **parts: Any) -> None:
        frames, self._written = list(self._numbers)[self._written :], len(self._numbers)
        program = os.path.basename(getattr(sys, "argv", [""])[0]) or "python"
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.write(descriptor, marshal.dumps({"program": program, "frames": frames, **parts}, 2))
        os.close(descriptor)


class _Clock:
    """Stands for a function of `time`, and notes when the benchmark first and last read it."""

    window: list[float] = []  # noqa: RUF012 (all clocks share it)

    def __init__(self, name: str, is_harness: Callable[[str], bool]) -> None:
        self._read, self._is_harness = getattr(time, name), is_harness
        self.__name__, self.__qualname__, self.__module__ = name, name, "time"

    def __call__(self) -> Any:
        caller = sys._getframe().f_back
        if caller and self._is_harness(caller.f_code.co_filename):
            self.window[1:] = [monotonic()] * (1 if self.window else 2)
        return self._read()

    def __reduce__(self) -> str:
        return self.__name__


def _watch_clocks(folder: str) -> None:
    with open(f"{folder}/harness", encoding="utf-8", errors="surrogateescape") as file:
        files, known = set(file.read().split("\0")), {}

    def is_harness(path: str) -> bool:
        if path not in known:
            known[path] = os.path.abspath(path) in files or any(each in path for each in _HARNESSES)
        return known[path]

    for name in (*_CLOCKS, *(f"{each}_ns" for each in _CLOCKS)):
        if hasattr(time, name):
            setattr(time, name, _Clock(name, is_harness))


def _collecting(phase: str, info: object) -> None:
    """A sample that falls due while garbage is collected is taken here."""


def _plain_python_seconds() -> float:
    seen: dict[int, int] = {}

    def step(number: int) -> int:
        if isinstance(number, int):
            seen[number & 7] = number
        return number

    def once() -> float:
        started = process_time()
        for number in range(1000):
            step(number)
        return process_time() - started

    return min(once(), once(), once())


def _look_for_signals_at_every_line() -> float:
    """Python does so only after calls and at the ends of loops, so `return x in items` would be charged to its caller.

    The C function that looks for them serves as the tracer. Returns how much slower plain Python then runs.
    """
    try:
        from ctypes import pythonapi

        if sys.version_info >= (3, 10) and sys.implementation.name == "cpython":
            before = _plain_python_seconds()
            pythonapi.PyEval_SetTrace(pythonapi.PyErr_CheckSignals, None)
            return min(max(_plain_python_seconds() / before, 1), _MOST_SLOWDOWN) if before else 1
    except (ImportError, AttributeError):
        pass
    return 1


def _alarm() -> Callable[[float], object]:
    """Sends this process SIGURG once, after so many seconds. Nobody else uses that, and by default it does nothing.

    The timers of CPU time are too coarse, and `signal.alarm` is the program's. Only Linux has another.
    """
    try:
        import ctypes

        library, timer = ctypes.PyDLL("librt.so.1"), ctypes.c_void_p()
        event = (ctypes.c_int * 16)(*[0] * (ctypes.sizeof(timer) // 4), _signal.SIGURG)
        if library.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0:
            setting = ctypes.c_long * 4
            return lambda seconds: library.timer_settime(timer, 0, setting(0, 0, 0, int(min(seconds, 0.9) * 1e9)), None)
    except (ImportError, OSError, AttributeError):
        pass
    return lambda seconds: None


class _Time:
    """Samples each thread's stack, weighted by the CPU time that the thread has had since its last sample.

    A signal samples the main thread often, even on a single core. `look` sees the others, and a main thread that waits
    or is in a long call.
    """

    def __init__(self, report: _Report) -> None:
        self._report, self._main = report, _thread.get_ident()
        self._main_task = getattr(_thread, "get_native_id", os.getpid)()
        self._samples: list[tuple[float, float, tuple[int, ...]]] = []
        self._places: dict[tuple[int, int], int] = {}
        self._tops: dict[tuple[int, int], list[int]] = {}
        self._flows: dict[int, _Flow] = {}
        self._codes: list[CodeType] = []  # So that their ids are not used again.
        self._ring = _alarm()
        self._slowdown = _look_for_signals_at_every_line()
        self._used = {self._main: self._cpu(self._main) or 0.0}
        self._last = self._signalled = monotonic()
        self._idle, self._taken = 0, [0, 0]
        _signal.signal(_signal.SIGURG, self._interrupted)
        _signal.siginterrupt(_signal.SIGURG, False)
        self._arm()

    def _arm(self) -> None:
        """The samples grow sparser as they add up. The timed work has a count of its own."""
        self._is_armed, self._signalled = True, monotonic()
        self._taken[bool(_Clock.window)] += 1
        self._interval = _LEAST_INTERVAL * (1 + self._taken[bool(_Clock.window)] / 1500)
        self._ring(self._interval)

    def _interrupted(self, _: int, frame: FrameType | None) -> None:
        """A thread that hardly runs is left in peace, until `look` finds it at work again."""
        self._is_armed = False
        if frame and self._report.busy.acquire(False):
            try:
                seconds = self._sample(self._main, frame)
                self._used[self._main] = self._cpu(self._main) or 0
            except RecursionError:
                return
            finally:
                self._report.busy.release()
            self._idle = 0 if seconds > _LEAST_INTERVAL / 2 else self._idle + 1
            self._last = self._last if self._idle else monotonic()
            if self._idle < 3:
                self._arm()

    def look(self) -> None:
        frames, last, now = sys._current_frames(), self._last, monotonic()
        del frames[_thread.get_ident()]
        if self._is_armed and now < self._signalled + 4 * self._interval:
            frames.pop(self._main, None)
        else:
            self._last = now
        ran = {thread: self._sample(thread, frame) for thread, frame in frames.items()}
        if ran.get(self._main, 0) > _LEAST_INTERVAL / 2 and not self._is_armed:
            self._arm()
        if sum(ran.values()) < _LEAST_INTERVAL and self._main in frames:
            stack = self._stack(frames[self._main])
            if self._is_blocked():
                self._samples.append((now, now - last, (self._report.frame("", "(waiting)"), *stack)))

    def _sample(self, thread: int, frame: FrameType) -> float:
        if (used := self._cpu(thread)) is None:
            return 0
        seconds, self._used[thread] = used - self._used.get(thread, 0), used
        if seconds > 0:
            # The tracer does not slow a call into C. A signal that meets a long one is late, or at a collection.
            is_collecting = frame.f_code is _collecting.__code__
            traced = min(seconds, 2 * self._interval) if thread == self._main and not is_collecting else 0
            if is_collecting and frame.f_locals.get("phase") == "start":  # The time was the allocating call's.
                frame = frame.f_back or frame
            self._samples.append((monotonic(), seconds - traced + traced / self._slowdown, self._stack(frame)))
        return max(seconds, 0)

    def save(self) -> None:
        samples, self._samples = self._samples, []
        self._report.write(samples=samples, window=list(_Clock.window))

    def _cpu(self, thread: int) -> float | None:
        if sys.platform != "linux":
            return time.clock_gettime(time.CLOCK_PROCESS_CPUTIME_ID) if thread == self._main else None
        known = getattr(sys.modules.get("threading"), "_active", {}).get(thread)
        task = self._main_task if thread == self._main else getattr(known, "native_id", None)
        try:  # The clock of a kernel task. `pthread_getcpuclockid` may crash for a thread that has just ended.
            return time.clock_gettime(~task << 3 | 6) if task else None
        except OSError:
            return None

    def _is_blocked(self) -> bool:
        """And not merely queued for a core."""
        try:
            with open(f"/proc/self/task/{self._main_task}/stat", "rb", 0) as stat:
                return stat.read().rpartition(b") ")[2][:1] in (b"S", b"D")
        except OSError:
            return False

    def _stack(self, top: FrameType) -> tuple[int, ...]:
        code, offset, line = top.f_code, top.f_lasti, top.f_lineno
        stack: list[int] = []
        frame = top.f_back
        while frame and len(stack) < _DEEPEST:
            place = id(frame.f_code), frame.f_lasti
            if place not in self._places:
                self._codes.append(frame.f_code)
                self._places[place] = self._report.function(frame.f_code, frame.f_lineno or 0)
            stack.append(self._places[place])
            frame = frame.f_back
        if (id(code), offset) not in self._tops:
            self._codes.append(code)
            self._tops[id(code), offset] = self._top(code, offset, line or 0)
        tops = self._tops[id(code), offset]
        return (tops[len(self._samples) % len(tops)], *stack) if tops else tuple(stack)

    def _top(self, code: CodeType, offset: int, line: int) -> list[int]:
        """The frames in which the time may have been spent. At a function's entry, that was in its caller."""
        operation = dis.opname[code.co_code[max(offset, 0)]]
        if code is _collecting.__code__:
            return [self._report.frame("", "(garbage collection)")]
        if code.co_filename == __file__ or offset < 0 or (operation == "RESUME" and not code.co_code[offset + 1] & 3):
            return []
        if "CALL" in operation or sys.version_info < (3, 10):  # Until then, Python looked for signals at every step.
            return [self._report.function(code, line)]
        if id(code) not in self._flows:
            self._flows[id(code)] = _Flow(code)
        return [self._report.function(code, each) for each in self._flows[id(code)].lines_before(offset) or [line]]


class _Flow:
    """A sample is taken once an instruction is over, often at the start of the next line. This tells which it was."""

    def __init__(self, code: CodeType) -> None:
        self._lines = {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
        self._before: dict[int, list[dis.Instruction]] = {}
        steps = list(dis.get_instructions(code))
        for step, following in zip(steps, steps[1:]):
            if not step.opname.startswith(_ENDINGS):
                self._before.setdefault(following.offset, []).append(step)
        for step in steps:
            if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
                # From Python 3.12, a loop that ends skips the instructions that tidy up after it.
                skipped = (each for each in steps if each.offset >= step.argval) if step.opname == "FOR_ITER" else ()
                target = next((each.offset for each in skipped if each.opname not in _TIDYING), step.argval)
                self._before.setdefault(target, []).append(step)

    def lines_before(self, offset: int, depth: int = 0) -> list[int]:
        """Where branches join, the one that has just made a call is unlikely: it was sampled there."""
        steps = self._before.get(offset, []) if depth < 4 else []
        likely = [each for each in steps if not self._is_quick(each)] or steps
        found: set[int] = set()
        for each in likely:
            line = None if each.opname.startswith(_PASSING) else self._lines.get(each.offset)
            found.update([line] if line else self.lines_before(each.offset, depth + 1))
        return sorted(found)

    def _is_quick(self, step: dis.Instruction) -> bool:
        follows_a_call = any("CALL" in each.opname for each in self._before.get(step.offset, ()))
        is_at_a_loop = step.opname in ("GET_ITER", "END_FOR", "POP_ITER") or step.opname.startswith("JUMP_BACKWARD")
        return is_at_a_loop or (follows_a_call and step.opname.startswith(("POP_TOP", "STORE_")))


class _Calls:
    """Counts calls with the engine of cProfile."""

    def __init__(self, report: _Report) -> None:
        import threading

        self._report = report
        self._profilers: list[Any] = []
        self._began = monotonic(), time.process_time()
        if sys.version_info < (3, 12):  # From then on, one profiler sees every thread.
            threading.setprofile(self._enable)
        self._enable()

    def _enable(self, *_: object) -> None:
        from _lsprof import Profiler

        self._profilers.append(Profiler())
        self._profilers[-1].enable()

    def look(self) -> None:
        pass

    def save(self) -> None:
        on_a_core = min((time.process_time() - self._began[1]) / (monotonic() - self._began[0]), 1)
        calls: list[tuple[int, int | None, int, float]] = []
        for entry in (each for profiler in self._profilers for each in profiler.getstats()):
            function = self._function(entry.code)
            calls.append((function, None, entry.callcount, entry.inlinetime * on_a_core))
            calls += [
                (self._function(each.code), function, each.callcount, each.totaltime * on_a_core)
                for each in entry.calls or ()
            ]
        self._report.write(calls=calls)

    def stop(self) -> None:
        self._profilers[0].disable()

    def _function(self, code: CodeType | str) -> int:
        if not isinstance(code, str):
            return self._report.function(code)
        quoted = code.split("'")  # As in <method 'match' of 're.Pattern' objects>, or <built-in method builtins.len>.
        name = f"{quoted[3]}.{quoted[1]}" if len(quoted) == 5 else code.strip("<>").rpartition(" ")[2]
        return self._report.frame("", name.replace("builtins.", ""))


class _Memory:
    """Keeps what tracemalloc has traced at its highest."""

    def __init__(self, report: _Report) -> None:
        import _tracemalloc

        self._report, self._tracer, self._start = report, _tracemalloc, _tracemalloc.start
        self._held: dict[Any, int] | None = None
        self._most = self._peak = 0
        self._start(_TRACED_FRAMES)
        _tracemalloc.start = self._start_anew

    def _start_anew(self, frames: int = 1) -> None:
        """A benchmark that traces memory itself counts only what is allocated from here on."""
        self._start(max(frames, _TRACED_FRAMES))
        self._tracer.clear_traces()
        self._most = self._peak = 0

    def look(self) -> None:
        sys.setswitchinterval(0.0001)
        now, peak = self._tracer.get_traced_memory()
        if now > self._most * 1.1 + 2**16:
            sys.setswitchinterval(1)
            held: dict[Any, int] = {}
            for trace in self._tracer._get_traces():
                held[trace[2]] = held.get(trace[2], 0) + trace[1]
            self._most, self._held = now, held
            sys.setswitchinterval(0.0001)
        self._peak = max(self._peak, peak)

    def save(self) -> None:
        def frame(path: str, line: int) -> int:
            return self._report.frame(path if path.startswith("<") else os.path.abspath(path), "", 0, line)

        self.look()  # On a busy machine, a short run may end before our thread has had a turn.
        held, self._held = self._held, None
        stacks = [
            (0, size, [frame(*place) for place in trace])
            for trace, size in (held or {}).items()
            if all(path != __file__ for path, _ in trace)
        ]
        self._report.write(peak=self._peak, **({"held": stacks} if held else {}))


def install(folder: str, mode: str) -> None:
    current: list[tuple[_Time | _Calls | _Memory, _thread.LockType]] = []
    kinds: dict[str, type[_Time | _Calls | _Memory]] = {"time": _Time, "calls": _Calls, "memory": _Memory}

    def begin() -> None:
        if current and isinstance(current[0][0], _Calls):  # After a fork, the parent's counts are the parent's.
            current[0][0].stop()
        report = _Report(folder)
        current[:] = [(kinds[mode](report), report.busy)]
        start_thread(watch, current[0])

    def watch(profiler: _Time | _Calls | _Memory, busy: _thread.LockType) -> None:
        began = due = monotonic()
        while True:
            sleep(max(_LEAST_PAUSE, (monotonic() - began) / 2000))
            with busy:
                profiler.look()
                if monotonic() > due:
                    before = time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID)
                    profiler.save()
                    due = monotonic() + max(0.01, 20 * (time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID) - before))

    def end() -> None:
        if current:
            profiler, busy = current.pop()
            busy.acquire(timeout=1)  # For good. This very thread holds it if a signal's handler is leaving.
            profiler.save()

    def leave(status: int) -> None:
        end()
        exit_at_once(status)

    start_thread, exit_at_once = _thread.start_new_thread, os._exit
    os._exit = leave  # type: ignore[assignment]
    if mode == "time":
        _watch_clocks(folder)
        gc.callbacks.append(_collecting)
        sys.setswitchinterval(_LEAST_PAUSE)
    atexit.register(end)
    os.register_at_fork(after_in_child=begin)
    begin()
