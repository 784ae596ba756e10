"""Makes a recorded call in a fresh process, and notes what it does and how long it takes."""

from __future__ import annotations

import gc
import importlib
import json
import os
import pickle
import random
import re
import sys
import tracemalloc
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial, reduce
from io import BytesIO, IOBase
from itertools import islice
from operator import getitem
from os import pread
from time import perf_counter  # Taken before any editable code loads.
from types import CoroutineType, FrameType, FunctionType
from typing import Any, MutableMapping, NamedTuple

from _onward_calls import Call, JobFolder, Setting, load_file, loads, modules
from _onward_files import restore, written
from _onward_values import snapshot
from _onward_world import GlobalState

Results = MutableMapping[int, Any]
"""What the calls have returned, by their numbers."""

_MOST_ITEMS = 1_000_000
_MOST_PRINTED = 1 << 20
_SCHEDULER = "/proc/thread-self/schedstat"
_UNDISTURBED_SECONDS = 200e-6
_DURATION = re.compile(r"\b\d[\d.,]{0,20}(e-?\d+)? ?([mnuµ]?s|secs?|seconds?|it/s)\b")


class OwnClock:
    """Wall time, less what this thread has waited for a core, where Linux tells. A busy machine then adds little."""

    def __init__(self) -> None:
        self._file = os.open(_SCHEDULER, os.O_RDONLY) if os.access(_SCHEDULER, os.R_OK) else None

    def start(self) -> None:
        while True:
            self._waited, self._started = self._waiting(), perf_counter()
            if self._waiting() == self._waited:
                return

    def stop(self) -> float:
        while True:
            waited, ended = self._waiting(), perf_counter()
            if self._waiting() == waited:
                return max(ended - self._started - (waited - self._waited), 0)

    def _waiting(self) -> float:
        return int(pread(self._file, 100, 0).split()[1]) / 1e9 if self._file else 0


class Outcome(NamedTuple):
    seconds: float
    line: dict[str, Any]
    """For the host."""
    most_items: int | None
    touches_arguments: bool = False


class Runner:
    def __init__(self, job: JobFolder, setting: Setting, attributes: dict[str, list[str]] | None) -> None:
        """`attributes` are those that the original's objects have, by class. Without them, they are collected."""
        self.attributes = attributes or {}
        self.referenced: set[int] = set()
        """The calls whose results are needed later."""
        self.written = 0
        self.peak = 0
        """The most bytes that a call has needed, while tracemalloc is on."""
        self._job, self._setting = job, setting
        self._naming = {"seen" if attributes is None else "known": self.attributes}
        self._clock = OwnClock()
        self._deferred = 0.0
        self._is_reading = False
        self._lines = open(job.file("results"), "w", encoding="utf-8")  # noqa: SIM115
        self._printed = os.open(job.file("printed"), os.O_RDWR | os.O_CREAT | os.O_APPEND)
        os.dup2(self._printed, 1)
        warnings.simplefilter("ignore")
        restore(setting.files)
        os.environ.update(setting.variables)
        sys.argv[:] = setting.argv
        if setting.argv and os.path.isfile(setting.argv[0]) and not job.is_editable_file(setting.argv[0]):
            sys.modules["__main__"].__file__ = os.path.abspath(setting.argv[0])
        sys.path[:] = [*(os.path.normpath(os.path.join(job.root, each)) for each in setting.path), job.folder]
        for name in setting.libraries:
            with suppress(Exception):
                importlib.import_module(name)
        self.world = GlobalState(job)

    def load(self) -> float:
        """Imports the editable code, and returns the seconds that took. A call that needs a broken module raises."""
        gc.freeze()  # Or a collection of all that is loaded would land in one measurement or another.
        self._seed(0)
        self._clock.start()
        for name, file in self._setting.imports.items():
            with suppress(Exception, SystemExit):
                path = file and os.path.join(self._job.root, file)
                modules[name] = load_file(name, path) if path else importlib.import_module(name)
        return self._clock.stop()

    def write(self, line: dict[str, Any]) -> None:
        self.written += self._lines.write(json.dumps(line) + "\n")
        self._lines.flush()

    def inputs(self, call: Call, results: Results) -> tuple[Any, Any]:
        """The owner, and a fresh copy of the arguments."""

        def fill(index: int) -> Any:
            number, keys = call.references[index]
            return reduce(getitem, keys, results[number])

        return loads(call.owner, fill), loads(call.arguments, fill)

    def make(self, call: Call, results: Results, inputs: Any = None, compares: bool = True) -> Outcome:
        """With `compares`, its line is complete. What is not an error, such as a time limit, is passed on."""
        line: dict[str, Any] = {"case": call.case, "function": call.function, "is_neighbour": call.case != call.number}
        line["size"], most_items = len(call.arguments), call.most_items
        self._clock.start()
        try:
            owner, arguments = inputs or self.inputs(call, results)
            before = _pickled(arguments, self._job) if compares else None
            self._seed(call.number)
            self._take_printed()
            function, (args, kwargs) = _function(call, owner), arguments
            held = _restart_peak()
            self._clock.start()
            started = perf_counter()
            shown = result = function(*args, **kwargs)
            seconds = perf_counter() - started
            if type(result) is CoroutineType:
                shown = result = importlib.import_module("asyncio").run(result)
                seconds = perf_counter() - started
            elif isinstance(result, Iterator) and not isinstance(result, IOBase) and not self._is_used(call, result):
                items, most_items = _consume(result, most_items, started + self._job.fields["seconds"] / 4)
                shown, seconds = iter(items), perf_counter() - started
            seconds = seconds if seconds < _UNDISTURBED_SECONDS else self._clock.stop()
            self.peak = max(self.peak, tracemalloc.get_traced_memory()[1] - held)
        except (Exception, SystemExit) as error:
            line["raised"] = [each.__name__ for each in type(error).__mro__[:-2]]
            return Outcome(self._clock.stop(), line, most_items)

        if call.number in self.referenced:
            results[call.number] = result
        if result is not None and result is not owner and not self._is_opaque(call, result):
            self._deferred = 0
            line["result"] = self.tree(shown, consume=True)
            seconds += self._deferred
        if compares and (printed := self._take_printed()):
            line["printed"] = self.tree(_DURATION.sub("<time>", printed))
        if compares and (files := list(written([*args, *kwargs.values()], self._job, self._setting.files))):
            line["written"] = self.tree(files[0] if len(files) == 1 else files)
        touches = compares and _pickled(arguments, self._job) != before
        if touches:
            after, before = (self.arguments_tree(each) for each in (arguments, self.inputs(call, results)[1]))
            line.update({"changed": after} if after != before else {})
        return Outcome(seconds, line, most_items, touches)

    def arguments_tree(self, arguments: Any) -> Any:
        def shown(value: Any) -> Any:
            name = type(value).__qualname__
            return f"<{name}>" if name in self._setting.opaque else value

        args, kwargs = arguments
        return self.tree([*map(shown, args), *({name: shown(value)} for name, value in kwargs.items())])

    def tree(self, value: Any, consume: bool = False) -> Any:
        tracer = sys.gettrace()
        try:
            return snapshot(value, self._meets, consume=consume, **self._naming)
        finally:
            sys.settrace(tracer)

    def _meets(self, module: str) -> bool:
        """A snapshot asks whether a module is editable. If so, reading the value may do work that was put off."""
        is_editable = self._job.is_editable_module(module)
        if is_editable:
            sys.settrace(self._time_reading)
        return is_editable

    def _time_reading(self, frame: FrameType, *_: Any) -> Any:
        if self._is_reading or not self._job.is_editable_file(frame.f_globals.get("__file__")):
            return None

        def stop(_: FrameType, event: str, __: Any) -> Any:
            if event == "return":
                self._deferred += perf_counter() - started
                self._is_reading = False
            return stop

        self._is_reading, frame.f_trace_lines, started = True, False, perf_counter()
        return stop

    def _is_used(self, call: Call, result: Any) -> bool:
        """Whether it is an object of editable code that later calls go on with."""
        return (call.number in self.referenced or not call.attribute) and self._job.hides_state(type(result))

    def _is_opaque(self, call: Call, result: Any) -> bool:
        """Such an object is judged by what later calls get out of it. Its attributes are a candidate's to change."""
        is_constructed = not call.attribute and call.builds
        return self._is_used(call, result) and (is_constructed or type(result).__qualname__ in self._setting.opaque)

    def _seed(self, number: int) -> None:
        seed = (self._job.fields["seed"] + number) % 2**32
        random.seed(seed)
        for module, function in (("numpy.random", "seed"), ("torch", "manual_seed")):
            if module in sys.modules:
                getattr(sys.modules[module], function)(seed)

    def _take_printed(self) -> str:
        sys.stdout.flush()
        printed = pread(self._printed, _MOST_PRINTED, 0)
        if printed:
            os.ftruncate(self._printed, 0)
        return printed.decode(errors="replace")


def _restart_peak() -> int:
    if sys.version_info >= (3, 9):
        tracemalloc.reset_peak()
    return tracemalloc.get_traced_memory()[0]


def _function(call: Call, owner: Any) -> Any:
    if call.action == "call":
        return getattr(owner, call.attribute) if call.attribute else owner
    return partial(getattr if call.action == "get" else setattr, owner, call.attribute)


def _consume(iterator: Iterator[Any], most: int | None, deadline: float) -> tuple[list[Any], int]:
    """The items, and how many to ask for next time. Without `most`, the time decides."""
    if most is not None:
        return list(islice(iterator, most)), most
    items: list[Any] = []
    while not items or (len(items) < _MOST_ITEMS and perf_counter() < deadline):
        wanted = len(items) + len(items) // 2 + 1
        items += islice(iterator, wanted - len(items))
        if len(items) < wanted:
            return items, len(items) + 1
    return items, len(items)


class _Digester(pickle.Pickler):
    job: JobFolder

    def reducer_override(self, thing: Any) -> Any:
        is_code = isinstance(thing, (type, FunctionType, type(sys))) and thing is not int
        return (int, ()) if is_code or self.job.hides_state(type(thing)) else NotImplemented


def _pickled(arguments: Any, job: JobFolder) -> object:
    """Equal before and after a call that leaves its arguments alone, and far quicker than a snapshot."""
    stream = BytesIO()
    digester = _Digester(stream, protocol=4)
    digester.job = job
    with suppress(Exception):
        digester.dump(arguments)
        return stream.getvalue()
    return object()
