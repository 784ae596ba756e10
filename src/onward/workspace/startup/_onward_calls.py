"""A call into editable code, in a form that means the same on the original and on a candidate.

A candidate may lay out its objects differently, so their state is never pickled. An object travels as a reference to
the call that returned it, and a function or class under its name.
"""

from __future__ import annotations

import enum
import functools
import importlib
import importlib.util
import io
import json
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

modules: dict[str, ModuleType] = {}
"""The editable modules. Those that were loaded by their path need not be in `sys.modules`."""
_slots: list[Callable[[int], Any]] = []


class Call(NamedTuple):
    number: int
    function: str
    action: str
    """Which of "call", "get" and "set" is done to the owner's attribute. Without one, the owner itself is called."""
    attribute: str
    owner: bytes
    arguments: bytes
    references: tuple[tuple[int, tuple[Any, ...]], ...]
    """For each slot in those two pickles: the number of a call, and the keys that lead into its result."""
    seconds: float = 0
    raises: bool = False
    builds: bool = False
    """Whether it makes or changes an object, so that its effect shows in later calls."""
    repeats: int = 1
    reuses_arguments: bool = False
    case: int = 0
    """A neighbour has the `number` of the call that it stands in for, and a case of its own. -1 is not compared."""
    most_items: int | None = None
    """How many to take, if it returns an iterator."""
    is_made_up: bool = False
    """Whether it stands in for a call that was too large to record."""
    is_traced: bool = False
    """Whether the command measures the memory that it allocates."""


class Setting(NamedTuple):
    """What a fresh process needs before it can make the calls."""

    path: list[str]
    libraries: list[str]
    """What the command had imported before any editable code."""
    imports: dict[str, str | None]
    """The editable modules that it imported, with the file of each that it loaded by path."""
    opaque: set[str]
    """The classes whose methods it calls. Their objects are judged by those calls, and not by their attributes."""
    distinct: dict[str, int]
    """About how many distinct calls it makes of each function. The recording may have fewer."""
    variables: dict[str, str]
    """Those that the command itself has set."""
    argv: list[str]
    """Code may behave differently when it sees that it is being benchmarked."""
    files: dict[str, bytes | None]
    """Copies of the temporary files and folders that the calls name."""


class Scenario(NamedTuple):
    """Calls that are made in order. Unless they are the recorded ones, the objects that they make are then dropped."""

    kind: str
    """One of "warm", "primed", "recorded", "unseen" and "near", which are replayed in that order.

    "primed" is a warm-up that has some of a recorded call's data, and so may fill a cache for that call.
    """
    calls: list[Call]


class ReplayPlan(NamedTuple):
    setting: Setting
    scenarios: list[Scenario]
    attributes: dict[str, list[str]]
    """The public attributes of the original's objects, by class."""


class Unrecordable(Exception):
    pass


class JobFolder:
    """The folder through which the host and this process talk."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.root = os.path.realpath(os.path.dirname(folder))
        with open(self.file("job.json"), encoding="utf-8") as stream:
            self.fields = json.load(stream)
        editable = {os.path.join(self.root, path) for path in self.fields["editable"]}
        self.is_editable_file = functools.lru_cache(None)(
            lambda file: bool(file) and os.path.realpath(file) in editable
        )
        self.hides_state: Callable[[type], bool] = functools.lru_cache(None)(self._hides_state)

    def file(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def relative(self, path: str) -> str:
        """To the root, if the path is inside it."""
        path = os.path.abspath(path)
        return os.path.relpath(path, self.root) if (path + os.sep).startswith(self.root + os.sep) else path

    def is_editable(self, thing: Any) -> bool:
        """Whether a class or function was defined in editable code."""
        name = getattr(thing, "__module__", None)
        return isinstance(name, str) and self.is_editable_module(name)

    def is_editable_module(self, name: str) -> bool:
        return self.is_editable_file(file_of(modules.get(name) or sys.modules.get(name)))

    def _hides_state(self, kind: type) -> bool:
        """Whether the layout of this class's objects is a candidate's to change."""
        is_value = issubclass(kind, (enum.Enum, tuple, BaseException, type))
        return not is_value and any(map(self.is_editable, kind.__mro__))

    def load_cloudpickle(self) -> Any:
        return load_file("_onward_cloudpickle", self.file("_onward_cloudpickle.py"))


class Slot:
    """Stands for an object while the arguments around it are varied or compared."""

    __slots__ = ("_index",)

    def __init__(self, index: int) -> None:
        self._index = index

    def __reduce__(self) -> tuple[Any, ...]:
        return slot, (self._index,)

    def __deepcopy__(self, _: Any) -> Slot:
        return self

    def __repr__(self) -> str:
        return f"<object {self._index}>"


def pickler(cloudpickle: Any) -> Callable[[Any, Callable[[Any], Any]], bytes]:
    """A `dumps` that also carries lambdas and local classes. It first offers each object to `reduce`."""

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: Any) -> Any:
            if isinstance(thing, ModuleType) and modules.get(thing.__name__) is thing:
                return named, (thing.__name__,)
            if isinstance(thing, (io.BufferedReader, io.TextIOWrapper)) and thing.mode in ("r", "rb"):
                file = os.path.relpath(thing.name)
                return reopen, (file, thing.mode, getattr(thing, "encoding", None), thing.tell())
            return self.reduce(thing) or super().reducer_override(thing)

    def dumps(value: Any, reduce: Callable[[Any], Any]) -> bytes:
        stream = io.BytesIO()
        writer = Pickler(stream, protocol=4)
        writer.reduce = reduce
        writer.dump(value)
        return stream.getvalue()

    return dumps


def loads(data: bytes, fill: Callable[[int], Any] = Slot) -> Any:
    _slots[:] = [fill]
    return pickle.loads(data)


def slot(index: int) -> Any:
    return _slots[0](index)


def named(module: str, *attributes: str) -> Any:
    return functools.reduce(getattr, attributes, modules.get(module) or importlib.import_module(module))


@functools.lru_cache(None)
def _parameters(kind: type) -> list[str]:
    return list(importlib.import_module("inspect").signature(kind).parameters)


def fields(thing: Any) -> dict[str, Any]:
    """The arguments that make an object again, if it holds just what its constructor takes."""
    with suppress(AttributeError, ValueError):
        found = {name: getattr(thing, name) for name in _parameters(thing.__class__)}
        if found.keys() >= {*getattr(thing, "__dict__", ()), *getattr(thing, "__slots__", ())}:
            return found
    raise Unrecordable("an argument is an object that no recorded call has made")


def rebuild(kind: type, arguments: dict[str, Any]) -> Any:
    return kind(**arguments)


def reopen(file: str, mode: str, encoding: str | None, position: int) -> Any:
    stream = open(file, mode, encoding=encoding)  # noqa: SIM115
    stream.seek(position)
    return stream


def load_file(name: str, file: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def file_of(module: Any) -> str | None:
    """Read without waking a lazy module."""
    file = object.__getattribute__(module, "__dict__").get("__file__") if issubclass(type(module), ModuleType) else None
    return file if isinstance(file, str) else None


@functools.lru_cache(None)
def is_library(file: str) -> bool:
    return file.startswith((os.path.dirname(os.__file__), "<frozen", os.path.dirname(__file__))) or "-packages" in file


def is_closure(thing: Any) -> bool:
    return type(thing) is FunctionType and "<" in thing.__qualname__


def groups(calls: Sequence[Call]) -> list[list[Call]]:
    """The calls that share objects, directly or not, each group in the order of the recording."""
    leaders = {call.number: call.number for call in calls}

    def leader(number: int) -> int:
        while leaders[number] != number:
            leaders[number] = leaders[leaders[number]]
            number = leaders[number]
        return number

    for call in calls:
        for number, _ in call.references:
            leaders[leader(call.number)] = leader(number)
    found: dict[int, list[Call]] = {}
    for call in calls:
        found.setdefault(leader(call.number), []).append(call)
    return list(found.values())
