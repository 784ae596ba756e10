"""Recognises a history of plain messages by its prefix, and puts back the replies that its sender never saw whole.

The proxy answers `recall` itself. The client gets one reply, while the model has had several turns, and a *splice*
records them. Replaying them in later prompts keeps the provider's cache and signed thinking valid.
"""

import hashlib
import re
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any, NamedTuple

from onward.errors import UsageError
from onward.memory.entries import Entry, as_blocks
from onward.memory.formats import Item, MessageFormat
from onward.memory.stores import ThreadStore
from onward.memory.thread import StepReader, Thread, ThreadStep, first_step

_MOST_HISTORIES = 64
_MOST_BYTES = 256 << 20
_RANDOM = re.compile(r"[A-Za-z0-9]{8}")


class Unreadable(UsageError):
    """The messages are not in their API's format."""


@contextmanager
def reading() -> Iterator[None]:
    """Messages are read without a schema, so that what is unknown passes. A wrong shape then shows as one of these."""
    try:
        yield
    except (KeyError, IndexError, TypeError, AttributeError, RecursionError) as error:
        cause = f"one has no {error}" if isinstance(error, KeyError) else str(error)
        raise Unreadable(f"The messages are not as the provider's API takes them: {cause}.") from None


def thread_name(thread: Thread) -> str:
    """For the store. All forks of a conversation share it, and the keys of their steps keep them apart."""
    return thread.steps[0].key


class _Origin(NamedTuple):
    """All that decides how messages are read into steps."""

    form: MessageFormat
    scope: str
    system_key: str
    """Empty unless a splice is bound to the system prompt."""


@dataclass(frozen=True, eq=False)
class _Seen:
    """A history as it was last sent, without the system prompt, which may have the date in it."""

    origin: _Origin
    messages: Sequence[Item]
    steps: Sequence[ThreadStep]
    replies: list[tuple[int, int]]
    """The position of each reply among the messages, and its step."""
    size: int

    def shared_replies(self, messages: Sequence[Item]) -> int:
        """How many of its replies begin within the prefix that it has in common with `messages`."""
        pairs = enumerate(zip(self.messages, messages, strict=False))
        common = next((at for at, (old, new) in pairs if old != new), min(len(self.messages), len(messages)))
        return bisect_left(self.replies, (common, 0))


class Histories:
    """Reads only what a history has gained since it was last sent, so step 500 takes little longer than step 5."""

    def __init__(self, store: ThreadStore) -> None:
        self._store, self._lock = store, threading.Lock()
        self._seen: list[_Seen] = []
        """The latest first."""

    def read(
        self, form: MessageFormat, messages: Sequence[Item], scope: str = "", instructions: Any = None, size: int = 0
    ) -> Thread:
        """Histories under another `scope` share nothing with it. It keeps `messages`, which take about `size` bytes."""
        with reading():
            system = [entry for _, entry in takewhile(lambda each: each[1].role == "system", form.read(messages))]
            key = _system_key(scope, system, instructions)
            origin = _Origin(form, scope, key if self._store.get(key, ["bound"]) else "")
            seen, prefill = self._read(origin, messages[len(system) :], size)
        return Thread(system, seen.steps, prefill=prefill)

    def splice(
        self,
        form: MessageFormat,
        thread: Thread,
        scope: str,
        instructions: Any,
        shown: Sequence[Item],
        true: Sequence[Item],
    ) -> None:
        """The client has been `shown` a reply to `thread`, in place of the `true` messages."""
        if entries := form.entries(shown):
            origin = _Origin(form, scope, _system_key(scope, thread.system, instructions))
            for key in _splice_keys(origin, thread.current, entries[0]):
                if origin.system_key in key:
                    self._store.put(origin.system_key, "bound", {})
                self._store.put(thread_name(thread), key, {"replaces": len(entries), "messages": list(true)})

    def _read(self, origin: _Origin, messages: Sequence[Item], size: int) -> tuple[_Seen, list[Entry]]:
        form, (known, shared) = origin.form, self._closest(origin, messages)
        reader, replies, start = StepReader([], first_step(seed=origin.scope)), [], 0
        if known:
            *replies, (start, number) = known.replies[:shared]
            reader = StepReader(known.steps[: number - 1], known.steps[number - 1])
            messages = [*known.messages[:start], *messages[start:]]  # The steps refer to the old copies.
        placed = list(results_first(form.read(messages, start)))
        is_prefilled = placed and placed[-1][1].role == "assistant" and not placed[-1][1].calls
        prefill = [placed.pop()[1]] if is_prefilled else []
        name, rest = known and known.steps[0].key, iter(placed)
        for at, entry in rest:
            if entry.role == "tool" and not replies:
                raise Unreadable("The messages have a tool's result before any call.")
            if entry.role != "assistant":
                reader.add([entry])
                continue
            step = reader.current
            name = name or step.key
            replies.append((at, step.number))
            if splice := next(iter(self._store.get(name, _splice_keys(origin, step, entry)).values()), None):
                reader.add(form.entries(splice["messages"]))
                list(islice(rest, splice["replaces"] - 1))
            else:
                reader.add([entry])
        seen = _Seen(origin, messages, reader.steps(), replies, size)
        self._remember(seen, known if known and shared == len(known.replies) else None)
        return seen, prefill

    def _closest(self, origin: _Origin, messages: Sequence[Item]) -> tuple[_Seen | None, int]:
        closest, most = None, 0
        for each in self._seen:
            if each.origin == origin and len(each.replies) > most and (shared := each.shared_replies(messages)) > most:
                closest, most = each, shared
        return closest, most

    def _remember(self, seen: _Seen, outgrown: _Seen | None) -> None:
        if seen.replies:
            with self._lock:
                kept = [seen, *(each for each in self._seen if each is not outgrown)][:_MOST_HISTORIES]
                while len(kept) > 1 and sum(each.size for each in kept) > _MOST_BYTES:
                    kept.pop()
                self._seen = kept


def _system_key(scope: str, system: Sequence[Entry], instructions: Any) -> str:
    entries = (*system, Entry("system", as_blocks(instructions)))
    return hashlib.sha256(b"".join([scope.encode(), *(each.identity for each in entries)])).hexdigest()


def _splice_keys(origin: _Origin, step: ThreadStep, reply: Entry) -> list[str]:
    """A random id tells a reply from all others, even if the client has since reworded what came before it.

    Another user of the same key may well get the same words, or an id such as `call_0`. The hidden turns can quote
    all that the model was shown, so such a reply is bound to that, with the system prompt.
    """
    is_unique = any(_RANDOM.search(str(call.call_id).replace(f"functions.{call.name}", "")) for call in reply.calls)
    before = step.start_key if is_unique else f"{step.key}-{origin.system_key}"
    return [f"splice-{before}-{label}" for label in origin.form.labels(reply)]


def results_first(placed: Iterable[tuple[int, Entry]]) -> Iterator[tuple[int, Entry]]:
    """The Responses API lets the user speak between a call and its result, which must stay in the call's step."""
    waiting: list[tuple[int, Entry]] = []
    for at, entry in placed:
        if entry.is_said:
            waiting.append((at, entry))
            continue
        if entry.role == "assistant":
            yield from waiting
            waiting = []
        yield at, entry
    yield from waiting
