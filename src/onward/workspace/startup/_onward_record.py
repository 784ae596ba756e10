"""Keeps a bounded recording of a process's calls into editable code, and writes it at exit."""

from __future__ import annotations

import atexit
import hashlib
import itertools
import json
import math
import os
import pickle
import re
import sys
import tracemalloc
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from random import Random
from time import perf_counter
from types import ModuleType
from typing import Any

from _onward_calls import (
    Call,
    JobFolder,
    Setting,
    Unrecordable,
    fields,
    file_of,
    groups,
    is_closure,
    is_library,
    pickler,
    rebuild,
    slot,
)
from _onward_files import TemporaryFiles

_DENSE_CALLS = 1000
"""How many calls of a function are all looked at. Later ones are sampled, ever more thinly."""
_DENSE_METHOD_CALLS = 4000
"""More, since an object is in its true state only if no call is missed."""
_DENSE_CALL_SECONDS = 150e-6
_DENSE_BYTES = 8 << 20
_MOST_CALLS = 20_000
_MOST_BYTES = 128 << 20
_MOST_SECONDS = 3
_MOST_OBJECTS = 200_000
_MOST_PARTS = 2000
_HARNESS = re.compile(r"test|bench|conftest|.*_(test|bench)")
_PER_PROCESS = re.compile(r"ONWARD_|PYTHON|XDG_|JAVA_|NODE_|TMPDIR|PWD|OLDPWD|.*(HOME|CACHE)")
_IMMUTABLE = {str, bytes, int, float, bool, type(None)}
_SIZED = {str, bytes, list, tuple, dict, set}
_PASSING_SECONDS = 1e-6


class _Repetition(Exception):
    """The call concerns an object that only repeats an earlier one."""


class _TooLarge(Exception):
    pass


class CallSampler:
    """Chooses which calls of one function are looked at."""

    def __init__(self) -> None:
        self.seen = self.missed = self.bytes = 0
        self.seconds = 0.0
        self._last = self._next = self._longest = 0

    def passes_over(self, args: tuple[Any, ...]) -> bool:
        """A much longer input never is. This runs at every call, so it must be quick."""
        self.seen += 1
        if self.seen >= self._next:
            return False
        for each in args:  # noqa: SIM110
            if type(each) in _SIZED and len(each) > 2 * self._longest:
                return False
        return True

    def weigh(self, args: tuple[Any, ...], dense: int) -> int:
        """For how many calls this one stands."""
        is_dear = self.seconds > dense * _DENSE_CALL_SECONDS or self.bytes > _DENSE_BYTES
        weight, self._last = self.seen - self._last, self.seen
        self._next = self.seen + (self.seen // 2 if is_dear else 0 if self.seen <= dense else self.seen // 20)
        self._longest = max([self._longest, *(len(each) for each in args if type(each) in _SIZED)])
        return weight


class CallRecorder:
    def __init__(self, job: JobFolder) -> None:
        self.names: dict[int, tuple[Any, ...]] = {}
        """How to pickle the functions and classes that were handed out, by their id."""
        self._job = job
        self._setting = Setting([], _libraries(job), {}, set(), {}, _variables(job), sys.argv[:], {})
        self._temporary = TemporaryFiles(job, self._setting.files)
        self._cloudpickle = job.load_cloudpickle()
        self._dumps = pickler(self._cloudpickle)
        self._calls: list[Call] = []
        self._earlier: dict[tuple[Any, ...], tuple[int, list[int]]] = {}
        self._objects: dict[int, tuple[Callable[[], Any], tuple[int, tuple[Any, ...]] | None]] = {}
        self._deferred: dict[int, tuple[Callable[[], Any], Any]] = {}
        self._pickles: dict[bytes, bytes] = {}
        self.samplers: dict[str, CallSampler] = defaultdict(CallSampler)
        self._skipped: dict[str, str] = {}
        self._bytes = self._import_depth = self._modules_seen = 0
        self._seconds = 0.0
        self._folder = os.getcwd()
        self._inherited = 0
        self._next_save = math.inf
        os.register_at_fork(after_in_child=self._forked)
        atexit.register(self.save)

    @contextmanager
    def importing(self, module: ModuleType, by_path: bool) -> Iterator[None]:
        if not self._import_depth:
            self._setting.imports[module.__name__] = self._job.relative(module.__file__ or "") if by_path else None
        self._setting.path.extend(each for each in map(self._job.relative, sys.path) if each not in self._setting.path)
        self._import_depth += 1
        try:
            yield
        finally:
            self._import_depth -= 1

    def call(self, label: str, action: str, owner: Any, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        """Makes the call. Whatever goes wrong with recording it, the caller does not notice."""
        sampler, is_method = self.samplers[label], not issubclass(type(owner), (type, ModuleType))
        weight = sampler.weigh(args, _DENSE_METHOD_CALLS if is_method else _DENSE_CALLS)
        if len(self._calls) >= _MOST_CALLS or self._seconds > _MOST_SECONDS:
            sampler.missed += weight
            return function(*args, **kwargs)

        began, call, result, raises = perf_counter(), None, None, True
        try:
            call = self._describe(label, action, owner, name, (args, kwargs))
        except _Repetition:
            pass
        except _TooLarge:
            sampler.missed += weight
            if sampler.bytes < _MOST_BYTES / 4 and label not in self._skipped:
                self._skipped[label] = "its largest arguments, of which only a part fits a recording"
                self._add_smaller(label, action, owner, name, (args, kwargs))
        except Exception as error:
            sampler.missed += weight
            if action == "call":
                self._skipped.setdefault(label, str(error) or type(error).__name__)
        started = perf_counter()
        try:
            result, raises = function(*args, **kwargs), False
            return result
        finally:
            ended = perf_counter()
            if call:
                if is_method and action == "call" and not name.startswith("__"):
                    self._setting.opaque.add(type(owner).__qualname__)
                with suppress(Exception):
                    self._add(
                        call._replace(seconds=ended - started, raises=raises), result, weight, list(map(id, args))
                    )
            overhead = perf_counter() - ended + started - began
            sampler.seconds += overhead
            self._seconds += overhead

    def defer(self, result: Any, label: str, owner: Any, name: str, args: Any, kwargs: Any) -> None:
        """Notes how an object was made in a call that was passed over, in case a recorded call needs it."""
        is_plain = issubclass(type(owner), (type, ModuleType)) and _IMMUTABLE.issuperset(map(type, args)) and not kwargs
        if is_plain and len(self._deferred) < _MOST_OBJECTS:
            self._deferred[id(result)] = _reference_to(result), (label, "call", owner, name, (args, kwargs))

    def alias(self, wrapper: Any, result: Any) -> Any:
        if id(result) in self._objects:
            self._know(wrapper, self._objects[id(result)][1])
        return wrapper

    def save(self) -> None:
        calls = _without_repeats([each for each in groups(self._calls) if each[-1].number >= self._inherited])
        if not calls and not self._skipped:
            return
        for label, count in Counter(call.function for call in calls).items():
            self._setting.distinct[label] = count + self.samplers[label].missed
        name = self._job.file(f"python-{os.getpid()}")
        header = {
            "language": "python",
            "program": self._job.relative(sys.executable),
            "folder": self._job.relative(self._folder),
            "calls": len(calls),
            "overhead": self._seconds + _PASSING_SECONDS * sum(each.seen for each in self.samplers.values()),
            "skipped": [f"{label}: {reason}" for label, reason in self._skipped.items()],
        }
        for suffix, data in (
            ("recording", pickle.dumps((self._setting, calls))),
            ("json", json.dumps(header).encode()),
        ):
            with suppress(OSError):
                with open(f"{name}.part", "wb") as stream:
                    stream.write(data)
                os.replace(f"{name}.part", f"{name}.{suffix}")

    def _describe(self, label: str, action: str, owner: Any, name: str, arguments: Any) -> Call:
        self._carry_harness()
        if not self._calls:  # A test runner sets some only once a test runs.
            self._setting.variables.update(_variables(self._job))
        if self._job.hides_state(type(owner)) and not self._is_known(owner) and not self._catch_up(owner):
            kind = type(owner)
            made = self._describe(f"{kind.__module__}.{kind.__qualname__}", "call", kind, "", ((), fields(owner)))
            self._add(made, owner, 1, [])
        references: dict[tuple[int, tuple[Any, ...]], int] = {}

        def reduce(thing: Any) -> Any:
            if self._is_known(thing) or self._catch_up(thing):
                reference = self._objects[id(thing)][1]
                if reference is None:
                    raise _Repetition
                return slot, (references.setdefault(reference, len(references)),)
            if id(thing) in self.names:
                return self.names[id(thing)]
            if is_closure(thing) and self._job.is_editable(thing):
                raise Unrecordable("it takes a function that editable code has made")
            return (rebuild, (type(thing), fields(thing))) if self._job.hides_state(type(thing)) else None

        (args, kwargs), redirect = arguments, self._temporary.redirect
        args = tuple(redirect(each, f"{label}-{at}") for at, each in enumerate(args))
        arguments = args, {key: redirect(each, f"{label}-{key}") for key, each in kwargs.items()}
        pickles = [self._interned(label, self._dumps(each, reduce)) for each in (owner, arguments)]
        return Call(
            0, label, action, name, pickles[0], pickles[1], tuple(references), is_traced=tracemalloc.is_tracing()
        )

    def _add_smaller(self, label: str, action: str, owner: Any, name: str, arguments: Any) -> None:
        """Records the largest of the smaller inputs that fits."""
        sys.path.append(os.path.dirname(__file__))
        with suppress(Exception):
            from _onward_neighbours import smaller

            for each in reversed(list(smaller(arguments, Random(0)))):
                with suppress(_TooLarge):
                    call = self._describe(label, action, owner, name, each)
                    self._calls.append(call._replace(number=len(self._calls), is_made_up=True))
                    break
        sys.path.pop()

    def _catch_up(self, thing: Any) -> bool:
        """Records the call that made an object, if that was deferred."""
        if id(thing) in self._deferred and self._deferred[id(thing)][0]() is thing:
            call = self._deferred.pop(id(thing))[1]
            self.samplers[call[0]].missed -= self.samplers[call[0]].missed > 0
            number = len(self._calls)
            self._calls.append(self._describe(*call)._replace(number=number, builds=True))
            self._know(thing, (number, ()))
        return self._is_known(thing)

    def _interned(self, label: str, data: bytes) -> bytes:
        if data not in self._pickles:
            if self._bytes + len(data) > _MOST_BYTES:
                raise _TooLarge
            self._bytes += len(data)
            self.samplers[label].bytes += len(data)
        return self._pickles.setdefault(data, data)

    def _add(self, call: Call, result: Any, weight: int, identities: list[int]) -> None:
        is_object = self._is_object(result) and not self._is_known(result)
        makes = is_object and call.action == "call" and not call.references
        says_nothing = result is None or self._is_known(result)
        changes = call.action == "set" or (call.action == "call" and bool(call.references) and says_nothing)
        key = (*call[1:7], self._fingerprint(result) if call.references and not changes else None)
        number, earlier_identities = self._earlier.get(key, (None, None))
        # Two objects that start alike may go on differently, so they are told apart for as long as there is room.
        has_room = len(self._calls) < _DENSE_CALLS or not self._job.fields["is_benchmark"]
        if number is None or changes or (makes and has_room):
            number = len(self._calls)
            self._calls.append(call._replace(number=number, builds=makes or changes))
            self._earlier.setdefault(key, (number, identities))
            self.samplers[call.function].missed += weight - 1
        else:
            first = self._calls[number]
            reuses = identities == earlier_identities
            self._calls[number] = first._replace(
                repeats=first.repeats + weight, reuses_arguments=reuses, is_traced=first.is_traced or call.is_traced
            )
            if makes:
                return self._know(result, None)
        for keys, part in itertools.islice(self._parts(result, ()), _MOST_PARTS):
            if not self._is_known(part):
                self._know(part, (number, keys))
        if len(self._calls) >= self._next_save:
            self._next_save = 2 * len(self._calls) - self._inherited
            self.save()
        return None

    def _forked(self) -> None:
        """A pool's worker runs no exit handlers, so it saves as it goes."""
        self._inherited, self._next_save = len(self._calls), 0
        self._skipped.clear()

    def _parts(self, value: Any, keys: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
        """The objects in a result, with the keys that lead to each. A long container is judged by its first items."""
        if self._is_object(value):
            yield keys, value
        elif len(keys) < 3 and isinstance(value, (list, tuple, dict)):
            found = False
            for index, (key, item) in enumerate(value.items() if isinstance(value, dict) else enumerate(value)):
                if index > 5 and not found:
                    break
                for part in self._parts(item, (*keys, key)) if type(key) in (int, str) else ():
                    found = True
                    yield part

    def _is_object(self, thing: Any) -> bool:
        return self._job.hides_state(type(thing)) or (is_closure(thing) and self._job.is_editable(thing))

    def _is_known(self, thing: Any) -> bool:
        return id(thing) in self._objects and self._objects[id(thing)][0]() is thing

    def _know(self, thing: Any, reference: tuple[int, tuple[Any, ...]] | None) -> None:
        if type(thing).__weakrefoffset__ or len(self._objects) < _MOST_OBJECTS:
            self._objects[id(thing)] = _reference_to(thing), reference

    def _fingerprint(self, result: Any) -> bytes | None:
        """A method that answers the same call differently, as `pop` does, is not being repeated."""
        with suppress(Exception):
            return hashlib.sha256(self._dumps(result, lambda it: self._is_object(it) and (slot, (0,)))).digest()
        return None

    def _carry_harness(self) -> None:
        """To import a benchmark or a test would be to run it, so their functions and classes travel whole."""
        if len(sys.modules) != self._modules_seen:
            self._modules_seen = len(sys.modules)
            for name, module in list(sys.modules.items()):
                file = file_of(module) if _HARNESS.match(name.rpartition(".")[2]) else None
                if file and not is_library(file) and not self._job.is_editable_file(file):
                    self._cloudpickle.register_pickle_by_value(module)


def _reference_to(thing: Any) -> Callable[[], Any]:
    return weakref.ref(thing) if type(thing).__weakrefoffset__ else lambda: thing


def _libraries(job: JobFolder) -> list[str]:
    """The loaded modules of the packages that the project's own code uses. A test runner is too slow to load."""
    loaded = {name: module for name, module in list(sys.modules.items()) if isinstance(name, str)}
    own = {
        name for name, module in loaded.items() if name == "__main__" or not is_library(file_of(module) or "<frozen")
    }
    used = set()
    for value in [each for name in own for each in vars(loaded[name]).values()]:
        with suppress(Exception):
            used.add((value.__name__ if isinstance(value, ModuleType) else value.__module__).partition(".")[0])
    used -= {"pytest", "_pytest", *(name.partition(".")[0] for name in own)}
    return [name for name in loaded if name.partition(".")[0] in used and not name.endswith("__main__")]


def _variables(job: JobFolder) -> dict[str, str]:
    names = os.environ.keys() - set(job.fields["inherited"])
    return {
        name: os.environ[name] for name in names if not _PER_PROCESS.match(name) and job.root not in os.environ[name]
    }


def _without_repeats(found: list[list[Call]]) -> list[Call]:
    """A benchmark that builds the same object again and again repeats a whole group of calls."""
    distinct: dict[tuple[Any, ...], list[list[Call]]] = {}
    for group in found:
        places = {call.number: place for place, call in enumerate(group)}
        key = tuple((*call[1:6], *((places[number], keys) for number, keys in call.references)) for call in group)
        distinct.setdefault(key, []).append(group)
    kept = []
    for copies in distinct.values():
        # Of the later copies, only the call that makes the object was counted.
        factor = sum(group[0].repeats for group in copies) / len(copies) if copies[0][0].builds else 1
        for same in zip(*copies):
            repeats = sum(call.repeats for call in same) * (1 if same[0] is copies[0][0] else factor)
            kept.append(same[0]._replace(repeats=round(repeats)))
    return sorted(kept)
