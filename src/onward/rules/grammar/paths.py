"""Places in JSON values. In `items[].price`, `[]` stands for every element of a list."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import takewhile
from typing import Any, TypeVar, cast

T = TypeVar("T")
EACH = "[]"
PATH = r"^([^.\[\]\x00-\x1f]+|\[\])(\[\]|\.[^.\[\]\x00-\x1f]+)*$"
_STEP = re.compile(r"\[\]|[^.\[\]]+")
_PLAIN_KEY = re.compile(r"[^.\[\]{}\x00-\x1f]{1,64}")
_DEEPEST = 5
_NOTHING = object()


@lru_cache(maxsize=4096)
def steps(path: str) -> tuple[str, ...]:
    return tuple(_STEP.findall(path))


def join(parent: str, key: str) -> str:
    return f"{parent}.{key}" if parent else key


def last_key(path: str) -> str:
    return next((step for step in reversed(steps(path)) if step != EACH), "")


def is_plain(key: str) -> bool:
    """Whether a path can name the key."""
    return bool(_PLAIN_KEY.fullmatch(key))


def located(value: Any, path: str) -> list[tuple[Any, dict[str, Any]]]:
    """Each value at `path`, with the nearest object that holds it."""
    if type(value) is dict and len(way := steps(path)) == 1 and way[0] != EACH:  # Nearly every path.
        return [(value[path], value)] if path in value else []
    found: list[tuple[Any, dict[str, Any]]] = [(value, {})]
    for step in steps(path):
        if step == EACH:
            found = [(item, holder) for each, holder in found if isinstance(each, list) for item in each]
        else:
            found = [(each[step], each) for each, _ in found if isinstance(each, dict) and step in each]
    return found


def values_at(value: Any, path: str) -> list[Any]:
    return [found for found, _ in located(value, path)]


def rewritten(value: T, path: str, change: Callable[[Any], Any]) -> T:
    """With each value at `path` gone through `change`. What has to change is copied first."""

    def visit(inner: Any, rest: tuple[str, ...]) -> Any:
        if not rest:
            return change(inner)
        if rest[0] == EACH:
            return [visit(item, rest[1:]) for item in inner] if isinstance(inner, list) else inner
        if isinstance(inner, dict) and rest[0] in inner:
            changed = visit(inner[rest[0]], rest[1:])
            return inner if changed is inner[rest[0]] else inner | {rest[0]: changed}
        return inner

    return cast(T, visit(value, steps(path)))


def moved(value: T, old: str, new: str) -> T:
    """With what is at `old` at `new`. Where that would overwrite or lose anything, it stays as it is."""
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(steps(old), steps(new), strict=False))))
    source, target = steps(old)[shared:], steps(new)[shared:]

    def move(holder: Any) -> Any:
        if not source:
            return holder if isinstance(holder, dict | list) or holder is None else _put(_NOTHING, target, holder)
        try:
            taken, rest = _take(holder, source)
            return _put(rest, target, taken)
        except LookupError:
            return holder

    return rewritten(value, ".".join(steps(old)[:shared]), move)


def _take(holder: Any, way: tuple[str, ...]) -> tuple[Any, Any]:
    """The value, and what is left without it. An object that it leaves empty goes too."""
    if not way:
        return holder, _NOTHING
    if not isinstance(holder, dict):
        raise LookupError
    taken, inner = _take(holder[way[0]], way[1:])
    rest = {key: each for key, each in (holder | {way[0]: inner}).items() if each is not _NOTHING}
    return taken, rest or _NOTHING


def _put(holder: Any, way: tuple[str, ...], value: Any) -> Any:
    if holder is _NOTHING:
        inner = _put(_NOTHING, way[1:], value) if way else value
        return inner if not way else [inner] if way[0] == EACH else {way[0]: inner}
    if not way or way[0] == EACH or not isinstance(holder, dict):
        raise LookupError
    return holder | {way[0]: _put(holder.get(way[0], _NOTHING), way[1:], value)}


def walk(value: Any, path: str = "", depth: int = _DEEPEST) -> Iterator[tuple[str, Any]]:
    """Every value inside `value` with its path, parents first."""
    if isinstance(value, dict):
        inside = [(join(path, key), inner) for key, inner in value.items() if is_plain(key)]
    else:
        inside = [(path + EACH, item) for item in value] if isinstance(value, list) else []
    for place, inner in inside:
        yield place, inner
        if depth > 1:
            yield from walk(inner, place, depth - 1)
