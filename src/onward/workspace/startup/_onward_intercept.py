"""Shows a `CallRecorder` the calls that cross from other code into editable code.

Editable code must stay as fast, and recurse as deep, as it does alone. So a module keeps its own functions, and only
outsiders are handed wrappers. A method's wrapper steps aside when editable code reaches it, until that call ends.
"""

from __future__ import annotations

import enum
import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import FrameType, ModuleType
from typing import Any

from _onward_calls import JobFolder, file_of, is_closure, is_library, modules, named
from _onward_record import CallRecorder

_MOST_LIFTS = 5000
# What these return is a matter of layout, or they run on an object that is only half there.
_UNWATCHED = {
    f"__{name}__"
    for name in "new del hash repr sizeof dir getattr getattribute setattr delattr get set delete set_name reduce "
    "reduce_ex getstate setstate init_subclass class_getitem subclasshook post_init annotate annotate_func".split()
}


def install(folder: str) -> None:
    interceptor = Interceptor(JobFolder(folder))
    execute = SourceFileLoader.exec_module

    def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
        if module.__name__ == "__main__" or not interceptor.job.is_editable_file(file_of(module)):
            return execute(loader, module)
        by_path = sys._getframe(1).f_globals["__name__"] not in ("importlib._bootstrap", "_frozen_importlib")
        with interceptor.recorder.importing(module, by_path):
            execute(loader, module)
        return interceptor.watch_module(module)

    SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign,assignment]


class Interceptor:
    def __init__(self, job: JobFolder) -> None:
        self.job = job
        self._is_inside = False
        self._lifted: list[Callable[[], None]] = []
        self._wrappers: dict[tuple[str, str, int], Any] = {}

    @functools.cached_property
    def recorder(self) -> CallRecorder:
        return CallRecorder(self.job)

    def watch_module(self, module: ModuleType) -> None:
        interceptor = self

        class Watched(type(module)):  # type: ignore[misc]
            def __getattribute__(self, name: str) -> Any:
                value = super().__getattribute__(name)
                is_ours = name.startswith("__") or interceptor._is_internal(sys._getframe(1))
                return value if is_ours else interceptor._export(module, name, value)

            def __setattr__(self, name: str, value: Any) -> None:
                assign, caller = super().__setattr__, sys._getframe(1)
                if name.startswith("__") or callable(value) or not interceptor._is_users(caller):
                    assign(name, value)
                    return
                label = f"{module.__name__}.{name}"
                interceptor._cross(label, "set", module, name, functools.partial(assign, name), (value,), {})

        modules[module.__name__] = module
        for kind in list(vars(module).values()):
            is_class = issubclass(type(kind), type) and not issubclass(kind, (enum.Enum, BaseException, type))
            if is_class and kind.__module__ == module.__name__:
                with suppress(TypeError, AttributeError):  # A metaclass may forbid it.
                    self._watch_class(kind)
        module.__class__ = Watched

    def _is_internal(self, caller: FrameType) -> bool:
        return self._is_inside or self.job.is_editable_file(caller.f_globals.get("__file__"))

    def _is_users(self, caller: FrameType) -> bool:
        """Libraries look at attributes that are no part of a program's behaviour."""
        return not self._is_internal(caller) and not is_library(caller.f_code.co_filename)

    def _export(self, module: ModuleType, name: str, value: Any) -> Any:
        """What an outsider gets for a module's attribute."""
        key = module.__name__, name, id(value)
        if key in self._wrappers:
            return self._wrappers[key]
        kind, label = type(value), f"{module.__name__}.{name}"
        if issubclass(kind, type):
            if self.job.is_editable(value):
                self.recorder.names.setdefault(id(value), (named, key[:2]))
        elif self.job.hides_state(kind):
            return self._cross(label, "get", module, name, lambda: value, (), {})
        elif id(value) not in self.recorder.names and _is_function(value):
            wrapper = self._wrappers[key] = self._wrap(label, module, name, value)
            self.recorder.names[id(wrapper)] = named, key[:2]
            return wrapper
        return value

    def _wrap(self, label: str, owner: Any, name: str, function: Any) -> Any:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._is_internal(sys._getframe(1)):
                return function(*args, **kwargs)
            return self._cross(label, "call", owner, name, function, args, kwargs)

        return _disguised(wrapper, function)

    def _watch_class(self, kind: type) -> None:
        for name, member in list(vars(kind).items()):
            if name in _UNWATCHED:
                continue
            if isinstance(member, (staticmethod, classmethod)) or (_is_function(member) and hasattr(member, "__get__")):
                self._watch_method(kind, name, member)
        self._watch_attributes(kind, "__getattribute__", "get")
        self._watch_attributes(kind, "__setattr__", "set")

    def _watch_method(self, kind: type, name: str, member: Any) -> None:
        label, function = f"{kind.__module__}.{kind.__qualname__}.{name}", getattr(member, "__func__", member)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._is_internal(sys._getframe(1)) or not (args or isinstance(member, staticmethod)):
                lift()
                return function(*args, **kwargs)
            if isinstance(member, staticmethod):
                return self._cross(label, "call", kind, name, function, args, kwargs)
            owner, method = args[0], functools.partial(function, args[0])
            if name != "__init__":
                return self._cross(label, "call", owner, name, method, args[1:], kwargs)
            if type(owner).__init__ is not wrapper:  # The arguments of a subclass's constructor are not these.
                return function(*args, **kwargs)

            def construct(*args: Any, **kwargs: Any) -> Any:
                method(*args, **kwargs)
                return owner

            self._cross(label.rpartition(".")[0], "call", type(owner), "", construct, args[1:], kwargs)
            return None

        bind = type(member) if isinstance(member, (staticmethod, classmethod)) else lambda it: it
        lift = self._replace(kind, name, bind(_disguised(wrapper, function)))

    def _watch_attributes(self, kind: type, hook: str, action: str) -> None:
        own = vars(kind).get(hook)

        def wrapper(owner: Any, name: str, *value: Any) -> Any:
            access = functools.partial(own, owner) if own else getattr(super(kind, owner), hook)
            is_method = action == "get" and callable(getattr(type(owner), name, None))
            if is_method or name.startswith("_") or not self._is_users(sys._getframe(1)):
                lift()
                return access(name, *value)
            label = f"{kind.__module__}.{kind.__qualname__}.{name}"
            return self._cross(label, action, owner, name, functools.partial(access, name), value, {})

        lift = self._replace(kind, hook, wrapper)

    def _replace(self, kind: type, name: str, wrapper: Any) -> Callable[[], None]:
        """Returns a function that takes the wrapper away for the rest of a call, and in the end for good."""
        original, lifts = vars(kind).get(name), 0

        def lift() -> None:
            nonlocal lifts
            if self._is_inside and vars(kind).get(name) is wrapper:
                delattr(kind, name) if original is None else setattr(kind, name, original)
                lifts += 1
                if lifts < _MOST_LIFTS:
                    self._lifted.append(lambda: setattr(kind, name, wrapper))

        setattr(kind, name, wrapper)
        return lift

    def _cross(self, label: str, action: str, owner: Any, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        self._is_inside = True
        try:
            if self.recorder.samplers[label].passes_over(args):
                result = function(*args, **kwargs)
                if action == "call" and self.job.hides_state(type(result)):
                    self.recorder.defer(result, label, owner, name, args, kwargs)
                return result
            result = self.recorder.call(label, action, owner, name, function, args, kwargs)
            if is_closure(result) and self.job.is_editable(result):
                return self.recorder.alias(self._wrap(f"{label}()", result, "", result), result)
            return result
        finally:
            self._is_inside = False
            while self._lifted:
                self._lifted.pop()()


def _is_function(value: Any) -> bool:
    """Caches, JIT compilers and other decorators return objects of their own."""
    if isinstance(value, type) or not callable(value):
        return False
    return inspect.isroutine(value) or isinstance(value, functools.partial) or "__wrapped__" in dir(value)


def _disguised(wrapper: Any, function: Any) -> Any:
    for name in dir(function):
        if not name.startswith("_"):  # Such as cache_clear.
            with suppress(Exception):
                setattr(wrapper, name, getattr(function, name))
    return functools.wraps(function)(wrapper)
