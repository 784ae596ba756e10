"""An app's history, read as steps, and the record of how its present conversation opened."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from pydantic import BaseModel

from onward.journal.records import Summary
from onward.memory.entries import Entry
from onward.memory.steps import RECALL, Exchange


class Opening(BaseModel, frozen=True):
    """How a conversation opened. With the messages, it decides every prompt of that conversation."""

    format: Literal[1] = 1
    ceiling: int
    """In estimated tokens."""
    cap: int | None = None
    """A lower ceiling than the app's, learned from an overflow."""
    after: int = 0
    """The last step before it."""
    first: int = 1
    """The first step that it shows."""
    told: tuple[int, ...] = ()
    """The steps before that one whose messages from the user it shows."""
    result_tokens: int | None = None
    summary: Summary = Summary()


@dataclass(frozen=True, eq=False)
class ThreadStep:
    """What the user said, the reply, and its tool results.

    Its keys are hashes of the whole history up to a point, so an edit or a fork finds records of its own.
    """

    number: int
    digest: "hashlib._Hash"
    """Of all earlier steps."""
    entries: list[Entry] = field(default_factory=list)
    rendered: dict[object, list[Entry]] = field(default_factory=dict)
    """Its reply and results as prompts have shown them, by all that this depends on."""

    @cached_property
    def said(self) -> list[Entry]:
        return [each for each in self.entries if each.is_said]

    @cached_property
    def reply(self) -> Entry | None:
        return next((each for each in self.entries if each.role == "assistant"), None)

    @cached_property
    def results(self) -> list[Entry]:
        return [each for each in self.entries[self._reply_at :] if each.role == "tool"]

    @cached_property
    def start_key(self) -> str:
        return self.digest.hexdigest()[:32]

    @cached_property
    def key(self) -> str:
        """For all that came before the reply."""
        return self._after(self.entries[: self._reply_at]).hexdigest()[:32]

    @cached_property
    def end_key(self) -> str:
        return self._end.hexdigest()[:32]

    def unanswered(self) -> "ThreadStep":
        """As it was before its reply."""
        return ThreadStep(self.number, self.digest, self.entries[: self._reply_at])

    def next(self) -> "ThreadStep":
        return ThreadStep(self.number + 1, self._end)

    def exchange(self, recall_name: str = RECALL) -> Exchange:
        return Exchange(self.number, tuple(each.record for each in self.entries), recall_name)

    @property
    def _reply_at(self) -> int:
        return next((at for at, each in enumerate(self.entries) if each.role == "assistant"), len(self.entries))

    @cached_property
    def _end(self) -> "hashlib._Hash":
        return self._after(self.entries)

    def _after(self, entries: Sequence[Entry]) -> "hashlib._Hash":
        digest = self.digest.copy()
        for entry in entries:
            digest.update(entry.identity)
        return digest


class StepReader:
    """Sorts entries into steps as they come. It leaves the steps that it was given as they are."""

    def __init__(self, done: Sequence[ThreadStep], current: ThreadStep) -> None:
        self._steps = [*done, current.unanswered()]
        self._replied = False

    @property
    def current(self) -> ThreadStep:
        """The step that a reply would now belong to."""
        if self._replied:
            self._steps.append(self._steps[-1].next())
            self._replied = False
        return self._steps[-1]

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            (self._steps[-1] if entry.role == "tool" else self.current).entries.append(entry)
            self._replied = self._replied or entry.role == "assistant"

    def steps(self) -> list[ThreadStep]:
        """The last is the one about to be made, so it has no reply, and often no entries."""
        current = self.current
        return [*self._steps[:-1], current]


def first_step(number: int = 1, seed: str = "") -> ThreadStep:
    return ThreadStep(number, hashlib.sha256(seed.encode()))


def as_steps(entries: Iterable[Entry], first: int = 1, seed: str = "") -> list[ThreadStep]:
    reader = StepReader([], first_step(first, seed))
    reader.add(entries)
    return reader.steps()


@dataclass(frozen=True, eq=False)
class Thread:
    """A history, up to the reply that is about to be asked for."""

    system: Sequence[Entry]
    steps: Sequence[ThreadStep]
    stayed: Mapping[int, list[Entry]] = field(default_factory=dict)
    """What the user said in steps that the app no longer holds."""
    prefill: Sequence[Entry] = ()
    """The start of the reply, which the model is to continue."""

    @property
    def current(self) -> ThreadStep:
        return self.steps[-1]

    @cached_property
    def said(self) -> dict[int, list[Entry]]:
        """The user's messages, by step and in order."""
        return {**self.stayed, **{step.number: step.said for step in self.steps if step.said}}

    def since(self, number: int) -> Sequence[ThreadStep]:
        return self.steps[max(number - self.steps[0].number, 0) :]

    def continued(self, entries: Iterable[Entry]) -> "Thread":
        reader = StepReader(self.steps[:-1], self.current)
        reader.add([*self.prefill, *entries])
        return Thread(self.system, reader.steps(), self.stayed)
