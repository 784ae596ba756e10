"""What a thread keeps outside its messages: how its conversations opened, and the messages that were evicted."""

import base64
import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage, messages_from_dict
from pydantic import BaseModel

from onward.memory.recall import Recall
from onward.middleware.shelves import Shelf
from onward.middleware.thread import Link, Marker, Opening, Step, Thread, as_steps

_KEYS_AT_ONCE = 50
_MOST_INDEXED_THREADS = 16


def name_of(thread_id: object) -> str:
    """A store's namespace cannot hold every id as it is."""
    return hashlib.sha256(str(thread_id).encode(errors="replace")).hexdigest()[:32]


@dataclass
class _Indexed:
    recall: Recall = field(default_factory=Recall)
    evicted: Link | None = None
    keys: dict[int, str] = field(default_factory=dict)
    """Of the live steps that it holds."""


class Archive:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._indexed: OrderedDict[str, _Indexed] = OrderedDict()
        self._lock = threading.Lock()

    def opening(self, name: str, thread: Thread) -> Opening | None:
        """The latest for these messages. It is newer than the marker's if nothing was evicted, or the call failed."""
        keys = [f"opening-{key}" for key in reversed(thread.keys.values())]
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            if found := self._shelf.get(name, keys[start : start + _KEYS_AT_ONCE]):
                return Opening.model_validate(found[min(found, key=keys.index)])
        return thread.marker.opening if thread.marker else None

    def save(self, name: str, thread: Thread, opening: Opening) -> None:
        self._shelf.put(name, f"opening-{thread.keys[opening.after + 1]}", opening.model_dump(mode="json"))

    def evict(self, name: str, thread: Thread, opening: Opening, state: Sequence[BaseMessage]) -> list[BaseMessage]:
        """Store the steps that `opening` leaves out, and return the update that takes them out of `state`."""
        if thread.marker and thread.marker.opening == opening:
            return []
        # Other middleware may have changed what the model is sent. What leaves the state is what must be kept.
        originals = {each.id: each for each in state if each.id}
        leaving = [each for step in thread.steps if step.number < opening.first for each in step.messages]
        staying = {each.id: number for number in opening.told for each in thread.said[number] if each.id}
        *removed, place = [each.id for each in (*thread.before, *leaving) if each.id not in staying] or [None]
        if place is None or place not in originals:
            return []
        link = thread.marker.evicted if thread.marker else None
        if leaving:
            stored = [_as_json(originals.get(each.id or "", each)) for each in leaving]
            value = {"parent": link, "first": thread.steps[0].number, "messages": stored}
            link = name, f"evicted-{thread.keys[opening.first]}"
            self._shelf.put(*link, json.loads(json.dumps(value, default=_jsonable)))
        assert link
        marker = Marker(opening=opening, evicted=link, steps=staying).message(place)
        return [*(RemoveMessage(each) for each in removed if each and each in originals), marker]

    def history(self, thread: Thread) -> list[BaseMessage]:
        evicted, _ = self._evicted(thread, None)
        steps = [*evicted, *thread.steps]
        lost = (each for number, said in thread.said.items() if number < steps[0].number for each in said)
        return [*thread.system, *lost, *(each for step in steps for each in step.messages)]

    def recall(self, name: str, thread: Thread, query: str, step: int | None, start: int, tokens: int) -> str:
        with self._lock:
            return self._caught_up(name, thread).answer(query, step, start, tokens)

    def delete(self, name: str) -> None:
        with self._lock:
            self._shelf.delete(name)
            while self._indexed:  # A copy of the thread may have indexed its steps too.
                self._indexed.popitem()[1].recall.close()

    def _caught_up(self, name: str, thread: Thread) -> Recall:
        known = self._indexed.pop(name, None) or _Indexed()
        evicted, joins = self._evicted(thread, known.evicted)
        if not joins:  # Another branch of the thread.
            known.recall.close()
            known = _Indexed()
        *live, current = thread.steps
        if not current.messages and live:  # The reply that asks is the last, and its results are still to come.
            current = live.pop()
        keys = {step.number: thread.keys[step.number + 1] for step in live}
        same = [number for number, key in keys.items() if known.keys.get(number) == key]
        known.recall.forget_after(evicted[0].number - 1 if evicted else max(same, default=thread.steps[0].number - 1))
        for step in (*evicted, *live, Step(current.number, current.said)):
            if step.number > known.recall.last and step.messages:
                known.recall.add(step.exchange())
        self._indexed[name] = _Indexed(known.recall, thread.marker.evicted if thread.marker else None, keys)
        if len(self._indexed) > _MOST_INDEXED_THREADS:
            self._indexed.popitem(last=False)[1].recall.close()
        return known.recall

    def _evicted(self, thread: Thread, since: Link | None) -> tuple[list[Step], bool]:
        """The evicted steps after the record `since`, and whether that is among this thread's. If not, all of them."""
        parts, link = [], thread.marker.evicted if thread.marker else None
        while link and link != since and (value := self._shelf.get(link[0], [link[1]]).get(link[1])):
            parts.append(as_steps(messages_from_dict(value["messages"]), value["first"])[:-1])
            link = (value["parent"][0], value["parent"][1]) if value["parent"] else None
        return [step for part in reversed(parts) for step in part], link == since


def _as_json(message: BaseMessage) -> dict[str, Any]:
    return {"type": message.type, "data": message.model_dump(exclude_defaults=True)}


def _jsonable(value: object) -> object:
    """For a tool's artifact, which can be anything."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    return base64.b64encode(value).decode() if isinstance(value, bytes) else repr(value)
