"""Histories that a client of the Responses API names by `previous_response_id`, and does not send.

The provider would put all of such a history before the model. So the proxy keeps each step once, and sends the prompt.
"""

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace

from onward.memory.formats import RESPONSES, Item
from onward.memory.histories import reading, results_first, thread_name
from onward.memory.stores import ThreadStore
from onward.memory.thread import Thread, ThreadStep, as_steps

_MOST_IN_MEMORY = 64
_Answered = tuple[Thread, Sequence[Item]]
"""A thread, and the items that followed it: the reply, and the results of its calls of `recall`."""


class ResponseChains:
    def __init__(self, store: ThreadStore) -> None:
        self._store, self._lock = store, threading.Lock()
        self._latest: OrderedDict[tuple[str, str], _Answered] = OrderedDict()

    def continued(self, scope: str, response_id: str, items: Sequence[Item]) -> Thread | None:
        """`None` if that response did not come through this proxy with this key, or has expired."""
        with self._lock:
            answered = self._latest.pop((scope, response_id), None)
        if not (answered := answered or self._load(scope, response_id)):
            return None
        thread, reply = answered
        with reading():
            return thread.continued(entry for _, entry in results_first(RESPONSES.read([*reply, *items])))

    def save(self, scope: str, response_id: str, thread: Thread, reply: Sequence[Item]) -> None:
        name, unsaved, parent = thread_name(thread), [], None
        for step in reversed(thread.steps[:-1]):
            if self._store.get(name, [key := _step_key(step)]):
                parent = key
                break
            unsaved.append((key, step))
        for key, step in reversed(unsaved):  # The earliest first, so that a step that is stored has all before it.
            self._store.put(name, key, {"parent": parent, "items": RESPONSES.write(step.entries)})
            parent = key
        record = {
            "thread": name,
            "parent": parent,
            "system": RESPONSES.write(thread.system),
            "items": RESPONSES.write([*thread.current.entries, *thread.prefill]),
            "reply": list(reply),
        }
        self._store.put(f"{scope} {response_id}", "response", record)
        with self._lock:
            self._latest[scope, response_id] = thread, reply
            if len(self._latest) > _MOST_IN_MEMORY:
                self._latest.popitem(last=False)

    def delete(self, scope: str, response_id: str) -> None:
        """Its steps stay for the later responses that follow from them, and expire with the conversation."""
        self._store.delete(f"{scope} {response_id}")
        with self._lock:
            self._latest.pop((scope, response_id), None)

    def _load(self, scope: str, response_id: str) -> _Answered | None:
        if not (record := self._store.get(f"{scope} {response_id}", ["response"]).get("response")):
            return None
        parts = [record]
        while parent := parts[-1]["parent"]:
            if not (found := self._store.get(record["thread"], [parent])):
                return None
            parts += found.values()
        entries = (entry for part in reversed(parts) for entry in RESPONSES.entries(part["items"]))
        thread = Thread([], as_steps(entries, seed=scope))
        return replace(thread, system=RESPONSES.entries(record["system"])), record["reply"]


def _step_key(step: ThreadStep) -> str:
    """With the ids and the reasoning, in which another user's steps differ even where all their words are the same."""
    return f"step-{step.end_key}-{hashlib.sha256(json.dumps(RESPONSES.write(step.entries)).encode()).hexdigest()}"
