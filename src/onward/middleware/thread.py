"""A graph's list of messages, read as a thread.

All that working memory needs travels in that list, so it works with any checkpointer, and with none. Once steps
have been evicted, the list is: the user's messages that stay, a marker with the summary, and the live steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from pydantic import BaseModel, TypeAdapter, ValidationError

from onward.errors import UsageError
from onward.memory.entries import Entry
from onward.memory.summary import announced
from onward.memory.thread import Opening, Thread, as_steps
from onward.middleware.content import to_entry

_MARKED_BY = "onward_memory"
_OPENINGS = TypeAdapter(dict[str, Opening])
Link = tuple[str, str]
"""Where a record is: its thread and its key. It names the thread so that a copied thread keeps its history."""


class Marker(BaseModel, frozen=True):
    opening: Opening
    evicted: Link
    steps: dict[str, int]
    """The step of each message that stayed in front of the marker, by its id."""

    def message(self, message_id: str) -> HumanMessage:
        data = {_MARKED_BY: self.model_dump(mode="json")}
        return HumanMessage(announced(self.opening.summary), id=message_id, additional_kwargs=data)


@dataclass(frozen=True, eq=False)
class GraphThread(Thread):
    before: Sequence[BaseMessage] = ()
    """What stayed in front of the marker, and the marker's own message."""
    marker: Marker | None = None

    @classmethod
    def read(cls, messages: Sequence[BaseMessage]) -> Self:
        system = list(map(to_entry, takewhile(lambda each: isinstance(each, SystemMessage), messages)))
        markers = ((at, _marker(messages[at])) for at in reversed(range(len(messages))))
        end, marker = next(((at + 1, marker) for at, marker in markers if marker), (len(system), None))
        live, before = map(to_entry, messages[end:]), messages[len(system) : end]
        if marker is None:
            return cls(system, as_steps(live))
        steps = as_steps(live, marker.opening.first, seed=marker.evicted[1])
        return cls(system, steps, _stayed(before, marker.steps), before=before, marker=marker)


def with_opening(reply: BaseMessage, key: str, opening: Opening) -> BaseMessage:
    """In a reply's metadata, which checkpointers keep and no provider is sent."""
    if not isinstance(reply, AIMessage):
        return reply
    carried = {_MARKED_BY: {key: opening.model_dump(mode="json")}}
    return reply.model_copy(update={"response_metadata": reply.response_metadata | carried})


def openings_in(messages: Sequence[BaseMessage]) -> dict[str, Opening]:
    """The latest that a reply carries, under its key."""
    carried: object = next(filter(None, (each.response_metadata.get(_MARKED_BY) for each in reversed(messages))), {})
    try:
        return _OPENINGS.validate_python(carried)
    except ValidationError:  # The messages are all here, so a new one can be made.
        return {}


def _stayed(before: Sequence[BaseMessage], steps: dict[str, int]) -> dict[int, list[Entry]]:
    entries = [to_entry(each) for each in before if _MARKED_BY not in each.additional_kwargs]
    entries = [each for each in entries if each.is_said]
    # A parent graph keeps what its subgraph has evicted, and a client may give every message a new id.
    known = [(each, steps[each.source.id]) for each in entries if each.source.id in steps]
    said: dict[int, list[Entry]] = {}
    for entry, step in known or zip(entries, sorted(steps.values()), strict=False):
        said.setdefault(step, []).append(entry)
    return dict(sorted(said.items()))


def _marker(message: BaseMessage) -> Marker | None:
    if _MARKED_BY not in message.additional_kwargs:
        return None
    try:
        return Marker.model_validate(message.additional_kwargs[_MARKED_BY])
    except ValidationError:
        raise UsageError(
            "This thread's summary message was written by a newer Onward, or has been altered. Upgrade Onward."
        ) from None
