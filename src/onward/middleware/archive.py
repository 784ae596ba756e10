"""What a thread keeps outside its messages: how its conversations opened, and the messages that were evicted."""

import hashlib
import threading
from base64 import b64decode, b64encode
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage, messages_from_dict
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic_core import to_jsonable_python

from onward.errors import OnwardError
from onward.memory.recall import Recall
from onward.memory.stores import ThreadStore, latest_opening
from onward.memory.thread import Opening, ThreadStep, as_steps
from onward.middleware.content import to_entry
from onward.middleware.thread import GraphThread, Link, Marker
from onward.progress import Progress

_SERIALISER = JsonPlusSerializer()
_MOST_INDEXED_THREADS = 32


def name_of(thread_id: object) -> str:
    """A store's namespace cannot hold every id as it is."""
    return hashlib.sha256(str(thread_id).encode(errors="replace")).hexdigest()[:32]


@dataclass
class _Indexed:
    recall: Recall = field(default_factory=Recall)
    evicted: Link | None = None


class Archive:
    def __init__(self, store: ThreadStore, journal: ThreadStore) -> None:
        """`journal` may hold what a thread evicted before it had this store."""
        self._store, self._journal = store, journal
        self._indexed: OrderedDict[str, _Indexed] = OrderedDict()
        """The threads that have used `recall` lately, and are not using it now."""
        self._lock = threading.Lock()
        self._thread_locks = [threading.Lock() for _ in range(64)]

    def opening(self, name: str, keys: Sequence[str], carried: Mapping[str, Opening]) -> Opening | None:
        """The one under the last of `keys` that has one, in the store or `carried` by the thread."""
        return latest_opening(self._store, name, reversed(keys), carried)

    def opening_in_journal(self, name: str, keys: Sequence[str]) -> Opening | None:
        return latest_opening(self._journal, name, reversed(keys))

    def save(self, name: str, key: str, opening: Opening) -> None:
        self._store.put(name, key, opening.model_dump(mode="json"))

    def evict(
        self, name: str, thread: GraphThread, opening: Opening, state: Sequence[BaseMessage]
    ) -> list[BaseMessage]:
        """Store the steps that `opening` leaves out, and return the update that takes them out of `state`."""
        if thread.marker and thread.marker.opening == opening:
            return []
        if not all(each.id for each in state):  # The list is not under `add_messages`, so nothing can leave it.
            return []
        # Other middleware may have changed what the model is sent. What leaves the state is what must be kept.
        originals = {each.id: each for each in state if each.id}
        leaving = [each.source for step in thread.steps if step.number < opening.first for each in step.entries]
        told = ((each.source.id, number) for number in opening.told for each in thread.said.get(number, ()))
        staying = {message_id: number for message_id, number in told if message_id}
        *removed, place = [each.id for each in (*thread.before, *leaving) if each.id not in staying] or [None]
        if place is None or place not in originals:
            return []
        link = thread.marker.evicted if thread.marker else None
        if leaving:
            messages = [_dump(originals.get(each.id or "", each)) for each in leaving]
            value = {"parent": link and list(link), "first": thread.steps[0].number, "messages": messages}
            link = name, f"evicted-{thread.since(opening.first)[0].key}"
            self._store.put(*link, value)
        assert link
        marker = Marker(opening=opening, evicted=link, steps=staying).message(place)
        return [*(RemoveMessage(each) for each in removed if each and each in originals), marker]

    def history(self, thread: GraphThread) -> list[BaseMessage]:
        steps = [*self._evicted(thread, None)[0], *thread.steps]
        if steps[0].number > 1:
            raise OnwardError(_missing(steps[0].number))
        return [each.source for each in (*thread.system, *(each for step in steps for each in step.entries))]

    def recall(self, name: str, thread: GraphThread, query: str, step: int | None, start: int, tokens: int) -> str:
        with self._thread_lock(name):
            with self._lock:
                known = self._indexed.pop(name, None)
            indexed = self._caught_up(known or _Indexed(), thread)
            try:
                return indexed.recall.answer(query, step, start, tokens)
            finally:
                with self._lock:
                    self._indexed[name] = indexed
                    if len(self._indexed) > _MOST_INDEXED_THREADS:
                        self._indexed.popitem(last=False)[1].recall.close()

    def delete(self, name: str) -> None:
        with self._thread_lock(name):
            self._store.delete(name)
            self._journal.delete(name)
            with self._lock:
                if known := self._indexed.pop(name, None):
                    known.recall.close()

    def _thread_lock(self, name: str) -> threading.Lock:
        return self._thread_locks[hash(name) % len(self._thread_locks)]

    def _caught_up(self, known: _Indexed, thread: GraphThread) -> _Indexed:
        evicted, joins = self._evicted(thread, known.evicted)
        if not joins:  # Another branch of the thread, or records are missing.
            known.recall.close()
            known = _Indexed(Recall(first=(evicted or thread.steps)[0].number))
            if known.recall.first > 1:
                Progress().warn(_missing(known.recall.first))
        *live, current = thread.steps
        if not current.entries and live:  # The reply that asks is the last, and its results are still to come.
            current = live.pop()
        known.recall.follow([*evicted, *live, current.unanswered()])
        return _Indexed(known.recall, thread.marker.evicted if thread.marker else None)

    def _evicted(self, thread: GraphThread, since: Link | None) -> tuple[list[ThreadStep], bool]:
        """The evicted steps after the record `since`, and whether that is among this thread's. If not, all of them."""
        parts, link = [], thread.marker.evicted if thread.marker else None
        while link and link != since and (value := self._record(*link)):
            parts.append(as_steps((to_entry(_load(each)) for each in value["messages"]), value["first"])[:-1])
            link = (value["parent"][0], value["parent"][1]) if value["parent"] else None
        return [step for part in reversed(parts) for step in part], link == since

    def _record(self, name: str, key: str) -> dict[str, Any] | None:
        return (self._store.get(name, [key]) or self._journal.get(name, [key])).get(key)


def _missing(first: int) -> str:
    return (
        f"Steps 1 to {first - 1} of this thread were evicted, and are not in this machine's journal or in the store. "
        "Unless you deleted them, pass a `store=` that every replica shares and that outlives them."
    )


def _dump(message: BaseMessage) -> dict[str, Any]:
    """A tool's artifact can be anything, so it is kept as a checkpointer would keep it, or else as its `repr`."""
    fields = {name: value for name, value in message if name != "artifact" and (value or name == "content")}
    stored = {"type": message.type, "data": _jsonable(fields)}
    if (artifact := getattr(message, "artifact", None)) is not None:
        try:
            kind, data = _SERIALISER.dumps_typed(artifact)
        except (TypeError, ValueError):
            kind, data = _SERIALISER.dumps_typed(ascii(artifact))
        stored["artifact"] = [kind, b64encode(data).decode()]
    return stored


def _load(stored: dict[str, Any]) -> BaseMessage:
    data = {"tool_call_id": ""} if stored["type"] == "tool" else {}
    if "artifact" in stored:
        kind, encoded = stored["artifact"]
        data["artifact"] = _SERIALISER.loads_typed((kind, b64decode(encoded)))
    return messages_from_dict([{"type": stored["type"], "data": data | stored["data"]}])[0]


def _jsonable(value: Any) -> Any:
    """Pydantic alone would refuse text with a lone surrogate."""
    if isinstance(value, dict):
        return {str(key): _jsonable(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_jsonable, value))
    return value if isinstance(value, str) else to_jsonable_python(value, fallback=repr, bytes_mode="base64")
