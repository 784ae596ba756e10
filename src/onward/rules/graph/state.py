"""What an episode's calls have shown: records of things, values, and the calls themselves.

The state only grows, and every fact has its position, so that a replay can look at it as of any call.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any, TypeVar

from onward.formats.json_in_prose import parsed
from onward.rules.grammar.paths import values_at, walk
from onward.rules.grammar.rules import Sets
from onward.rules.grammar.terms import CallContext, FactQuery
from onward.rules.grammar.values import UNKNOWN, equal, words

T = TypeVar("T")
MOST_REPLY_CHARS = 100_000
FRESH_SECONDS = 3600
_ID_KEY = re.compile(r"(^|[_-])(id|number|code|sku|key|ref|uuid|slug|username)$|[a-z](Id|ID|Number|Code)$")
_PLACES = frozenset("dir directory file filename files folder path paths uri url".split())
_TOKEN = re.compile(r"[\w@#./:-]*\w")


@dataclass(frozen=True)
class Record:
    """What one reply said of one thing."""

    position: int
    tool: str
    at: float | None
    fields: dict[str, Any]
    asked: Mapping[str, Any]
    """The question that it answers. A flight's seats on one date say nothing about another date."""
    assumed: bool = False
    """Whether it comes from a rule about effects, and not from the reply."""

    def answers(self, query: FactQuery) -> bool:
        if not all(equal(query.beside[name], value) for name, value in self.asked.items() if name in query.beside):
            return False
        return all(
            any(equal(each, value) for each in values_at(self.fields, key) or values_at(dict(self.asked), key))
            for key, value in query.where.items()
        )


class EpisodeState:
    def __init__(self, *, whole: bool = True) -> None:
        self.whole = whole
        """False if calls are missing, so that what it lacks is unknown and not false."""
        self.tools: list[str] = []
        """The tool of each call, by position."""
        self.records: dict[str, list[Record]] = defaultdict(list)
        self.replies: dict[str, list[Record]] = defaultdict(list)
        self.calls: dict[str, list[tuple[int, dict[str, Any]]]] = defaultdict(list)
        self.changes: dict[str, list[int]] = defaultdict(list)
        """For each thing, the calls that may have changed it. The key "" has those that may have changed anything."""
        self._values: dict[str, tuple[int, str]] = {}
        self._unindexed: list[tuple[int, str, list[Any]]] = []
        self.cut_at: int | None = None

    def add(
        self,
        tool: str,
        arguments: dict[str, Any],
        reply: str | None,
        *,
        read_only: bool,
        at: float | None = None,
        effects: Iterable[Sets] = (),
    ) -> None:
        """Take in a call that succeeded. With no `reply`, the planner only supposes that it has."""
        position, scene = len(self.tools), CallContext(arguments, self.view(at))
        set_fields = [(effect, effect.to.values(scene)) for effect in effects]
        self.tools.append(tool)
        self.calls[tool].append((position, arguments))
        if not read_only:
            for key in {"", *filter(None, (_key(value) for _, value in walk(arguments)))}:
                self.changes[key].append(position)
        for effect, values in set_fields:
            if (named := _key(arguments.get(effect.of))) and len(values) == 1:
                self.records[named].append(Record(position, tool, at, _nested(effect.field, values[0]), {}, True))
        if (reply is None or len(reply) >= MOST_REPLY_CHARS) and self.cut_at is None:
            self.cut_at = position
        if reply is None:
            return
        result = parsed(reply := reply[:MOST_REPLY_CHARS])
        asked = {name: value for name, value in arguments.items() if _key(value)}
        question = asked if read_only else {}
        self.replies[tool].append(Record(position, tool, at, {"": result}, question))
        for key, fields in _things(result, asked):
            own = {name: fields.get(name, value) for name, value in question.items()}
            self.records[key].append(Record(position, tool, at, fields, own))
        self._unindexed.append((position, reply, [result, arguments]))

    def first_shown(self, value: Any) -> tuple[int, str] | None:
        """The position and the tool. Few rules ask, so values are indexed only when one does."""
        for position, reply, data in self._unindexed:
            shown = [_key(inner) for each in data for _, inner in walk(each)]
            for key in filter(None, [*shown, *_TOKEN.findall(reply)]):
                self._values.setdefault(key, (position, self.tools[position]))
        self._unindexed = []
        return self._values.get(_key(value))

    def until(self, position: int) -> "EpisodeState":
        """A copy without the calls from `position` on, to which others can be added."""

        def before(lists: dict[str, list[T]], place: Callable[[T], int]) -> dict[str, list[T]]:
            kept = ((key, each[: bisect_left(each, position, key=place)]) for key, each in lists.items())
            return defaultdict(list, {key: each for key, each in kept if each})

        copy = EpisodeState(whole=self.whole)
        copy.tools, copy.changes = self.tools[:position], before(self.changes, int)
        copy.records, copy.replies = before(self.records, _position), before(self.replies, _position)
        copy.calls = before(self.calls, lambda each: each[0])
        copy._values = {key: each for key, each in self._values.items() if each[0] < position}
        copy._unindexed = [each for each in self._unindexed if each[0] < position]
        copy.cut_at = self.cut_at if self.cut_at is not None and self.cut_at < position else None
        return copy

    def view(self, now: float | None) -> "StateSnapshot":
        return StateSnapshot(self, len(self.tools), now)


@dataclass(frozen=True)
class StateSnapshot:
    """The state as it was before one call."""

    state: EpisodeState
    position: int
    now: float | None

    @property
    def whole(self) -> bool:
        return self.state.whole

    def records(self, query: FactQuery) -> Iterator[Record]:
        """What is still believed about a thing, newest first."""
        key = _key(query.identity)
        return self._current(self.state.records.get(key, []), key, query) if key else iter(())

    def all_records(self, identity: Any) -> list[Record]:
        """All that was ever said of a thing, newest first. It may have changed since."""
        return self._before(self.state.records.get(_key(identity), []))[::-1]

    def field(self, query: FactQuery, path: str) -> Any:
        for record in self.records(query):
            if found := values_at(record.fields, path):
                return found if "[]" in path else found[0]
        return UNKNOWN

    def latest(self, tool: str, query: FactQuery) -> Any:
        return next((each.fields[""] for each in self._current(self.state.replies.get(tool, []), "", query)), UNKNOWN)

    def replies_of(self, tool: str) -> list[Any]:
        return [each.fields[""] for each in self._before(self.state.replies.get(tool, []))]

    def calls_of(self, tool: str) -> list[dict[str, Any]]:
        return [arguments for position, arguments in self.state.calls.get(tool, []) if position < self.position]

    def after(
        self, tool: str, arguments: dict[str, Any], reply: str | None, *, read_only: bool, effects: Iterable[Sets] = ()
    ) -> "StateSnapshot":
        """As it would be had this call been made too."""
        state = self.state.until(self.position)
        state.add(tool, arguments, reply, read_only=read_only, at=self.now, effects=effects)
        return state.view(self.now)

    def called(self, tool: str, arguments: Mapping[str, Any]) -> bool | None:
        for position, earlier in reversed(self.state.calls.get(tool, [])):
            if position < self.position and all(equal(earlier.get(name), each) for name, each in arguments.items()):
                return True
        return False if self.state.whole else None

    def seen(self, value: Any) -> bool | None:
        if self.shown_by(value):
            return True
        cut = self.state.cut_at is not None and self.state.cut_at < self.position
        return False if self.state.whole and not cut and _key(value) else None

    def shown_by(self, value: Any) -> str | None:
        position, tool = self.state.first_shown(value) or (self.position, "")
        return tool if position < self.position else None

    def tools(self) -> list[str]:
        """Those that have succeeded."""
        return [tool for tool, calls in self.state.calls.items() if calls[0][0] < self.position]

    def history(self) -> list[tuple[str, dict[str, Any]]]:
        """The calls that have succeeded, in order."""
        made = {at: (tool, arguments) for tool, calls in self.state.calls.items() for at, arguments in calls}
        return [made[position] for position in range(self.position)]

    def last_change(self, identity: Any) -> tuple[str, dict[str, Any]] | None:
        """The call that last may have changed a thing."""
        changed = self._changed(_key(identity)) if _key(identity) else -1
        if changed < 0:
            return None
        calls = self.state.calls[tool := self.state.tools[changed]]
        return tool, calls[bisect_left(calls, changed, key=lambda each: each[0])][1]

    def field_afterwards(self, identity: Any, path: str) -> Any:
        """What was next shown of a field once this view's call had been made, if nothing else changed it first."""
        key = _key(identity)
        changes, records = self.state.changes.get(key, []), self.state.records.get(key, [])
        end = next(iter(changes[bisect_left(changes, self.position + 1) :][:1]), len(self.state.tools))
        start = bisect_left(records, self.position, key=_position)
        for record in records[start : bisect_left(records, end, key=_position)]:
            if not record.assumed and (found := values_at(record.fields, path)):
                return found[0]
        return UNKNOWN

    def _changed(self, key: str) -> int:
        changes = self.state.changes.get(key, [])
        return changes[before - 1] if (before := bisect_left(changes, self.position)) else -1

    def _before(self, records: list[Record]) -> list[Record]:
        return records[: bisect_left(records, self.position, key=_position)]

    def _current(self, records: list[Record], key: str, query: FactQuery) -> Iterator[Record]:
        changed = self._changed(key)
        for record in reversed(self._before(records)):
            if record.position < changed or (self.now and record.at and self.now - record.at > FRESH_SECONDS):
                return
            if record.answers(query):
                yield record


def _position(record: Record) -> int:
    return record.position


@lru_cache(maxsize=4096)
def names_a_thing(key: str) -> bool:
    return bool(_ID_KEY.search(key))


def names_a_place(key: str) -> bool:
    """Such as a file, whose letter case is its own, and whose content may read like anything."""
    return bool(_PLACES.intersection(words(key)))


def _key(value: Any) -> str:
    """The text by which a value can name a thing, or ""."""
    return str(value) if type(value) is int or (isinstance(value, str) and len(value) <= 200) else ""


def _things(result: Any, asked: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects in a reply, each under the value that names it."""
    if isinstance(result, dict):
        named = [value for name, value in asked.items() if names_a_thing(name) or len(asked) == 1]
        own = _identity(result)
        # A reply that has a name of its own, such as a receipt, is not about the things that the call named.
        for key in [own] if own and (len(named) != 1 or own == _key(named[0])) else [own, *map(_key, named[:1])]:
            if key:
                yield key, result
    stack: list[tuple[Any, int]] = [(result, 0)]
    while stack:
        value, depth = stack.pop()
        inside = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        for place, inner in islice(inside, 1000):
            if isinstance(inner, dict):
                listed_under = place if isinstance(place, str) and any(map(str.isdigit, place)) else ""
                if key := listed_under or _identity(inner):
                    yield key, inner
            if depth < 5 and isinstance(inner, dict | list):
                stack.append((inner, depth + 1))


def _identity(thing: dict[str, Any]) -> str:
    for name in chain(["id"], filter(names_a_thing, thing), ["name"]):
        if key := _key(thing.get(name)):
            return key
    return ""


def _nested(path: str, value: Any) -> dict[str, Any]:
    first, _, rest = path.partition(".")
    return {first: _nested(rest, value) if rest else value}
