"""Work that may outlast the tool call that began it. It runs in a thread, and later calls ask for its reply."""

import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

import anyio

from onward.errors import OnwardError, UsageError
from onward.formats.secrets import redact
from onward.progress import Progress

LONGEST_WAIT = 45
"""Seconds. Clients give up on a call after as little as 60."""
_GLANCE_SECONDS, _REPORT_SECONDS = 0.05, 2
_MOST_NOTES = 30
_POLL = "Call run_status, which waits for the result. Until then run no tests or builds, as they disturb the timing."
Status = Literal["working", "open", "finished", "error"]
Reporter = Callable[[str], Awaitable[None]]


@dataclass(frozen=True)
class StudyReply:
    """What a study's tool answers."""

    status: Status
    message: str
    run: str | None = None
    card: str = ""
    next: str = ""
    """What to do now."""
    facts: Mapping[str, object] = field(default_factory=dict)
    """What the same command gives with --json."""


class Task(Progress):
    """One call's work. As its `Progress`, it agrees to nothing, since no user is at hand."""

    def __init__(self, tool: str, arguments: object, work: Callable[["Task"], StudyReply], uses_files: bool) -> None:
        self.request = tool, arguments
        self.reply: StudyReply | None = None
        self.is_answered = False
        """Whether a call has returned `reply`."""
        self.run: str | None = None
        self.card = ""
        """The latest that the work has seen."""
        self.finished_here: set[str] = set()
        """The runs that this server has finished."""
        self.activity = "Opening the run"
        self.needs_files = uses_files
        self._work, self._notes, self._began = work, list[str](), time.monotonic()
        self._files, self._is_too_late = threading.Lock(), False

    def note(self, text: str) -> None:
        self._notes.append(text)

    def warn(self, text: str) -> None:
        self._notes.append(f"Warning: {text}")

    def doing(self, text: str) -> None:
        self.activity = text

    @contextmanager
    def using_files(self) -> Iterator[None]:
        """The project may be read or written only until the call returns, since the agent then goes on editing it."""
        with self._files:
            if self._is_too_late:
                raise UsageError(
                    f"{self.request[0]} was not carried out, as earlier work took too long. Call it again."
                )
            try:
                yield
            finally:
                self.needs_files = False

    def can_join(self, earlier: "Task") -> bool:
        """Whether a repeated call is to get the earlier one's reply. Once that is done, the files count as they are."""
        is_spent = earlier.reply is not None or (earlier._is_too_late and earlier.needs_files)
        return earlier.request == self.request and not (self.needs_files and is_spent)

    def carry_out(self) -> None:
        try:
            reply = self._work(self)
        except (OnwardError, OSError) as error:
            reply = StudyReply("error", str(error), self.run, self.card)
        except Exception as error:
            logging.getLogger("onward").exception("%s failed", self.request[0])
            reply = StudyReply("error", f"Onward failed: {error!r}. Try again.", self.run, self.card)
        notes = list(dict.fromkeys(self._notes))[-_MOST_NOTES:]
        self.reply = replace(reply, message="\n".join(filter(None, [*notes, reply.message])))

    def progress(self) -> str:
        return f"{self.request[0]} has been at work for {time.monotonic() - self._began:.0f} s. {self.activity}."

    def answer(self) -> StudyReply:
        """The reply, or else how far the work has come."""
        with self._files:
            self._is_too_late = True
        if reply := self.reply:
            self.is_answered = True
            return reply
        unread = " It has not used your files, and will have to be called again." * self.needs_files
        advice = _POLL + " Edit nothing either, as the snapshot may not be complete." * (self.run is None)
        return StudyReply("working", self.progress() + unread, self.run, self.card, advice)


class Tasks:
    """Carries out one task at a time, so that no two disturb each other's timings. Use it from one event loop."""

    def __init__(self) -> None:
        self._latest: Task | None = None

    @property
    def is_busy(self) -> bool:
        return self._latest is not None and self._latest.reply is None

    async def run(self, task: Task, wait: float, report: Reporter) -> StudyReply:
        """Its reply if that comes within `wait` seconds. A cancelled call leaves the work to go on."""
        began, unseen = time.monotonic(), list[str]()
        while (earlier := self._latest) and not earlier.is_answered:
            if task.can_join(earlier):
                reply = await self._await(earlier, began, wait, report)
                joined = "The same call was under way already, so this is its answer. Later edits have no part in it."
                return replace(reply, message=f"{joined}\n{reply.message}")
            reply = await self._await(earlier, began, wait, report)
            if reply.status == "working" or (reply.status == "error" and earlier.request != task.request):
                held_up = f"{task.request[0]} was not carried out, as {earlier.request[0]} came first."
                return replace(reply, status="error", message=f"{held_up}\n{reply.message}", facts={})
            if earlier.request != task.request:
                unseen.append(f"From your earlier call of {earlier.request[0]}:\n{reply.message}\n")
        for each in unseen:
            task.note(each)
        if earlier:
            task.run, task.card, task.finished_here = earlier.run, earlier.card, earlier.finished_here
        self._latest = task
        threading.Thread(target=task.carry_out, daemon=True).start()
        return await self._await(task, began, wait, report)

    async def poll(self, otherwise: Task, wait: float, report: Reporter) -> StudyReply:
        """The reply of the work under way. If there is none to give, `otherwise` is carried out."""
        if self._latest and not self._latest.is_answered:
            return await self._await(self._latest, time.monotonic(), wait, report)
        return await self.run(otherwise, wait, report)

    @staticmethod
    async def _await(task: Task, began: float, wait: float, report: Reporter) -> StudyReply:
        reported = time.monotonic()
        while not task.reply and (now := time.monotonic()) < began + (LONGEST_WAIT if task.needs_files else wait):
            if now > reported + _REPORT_SECONDS:
                reported = now
                await report(redact(task.progress()))
            await anyio.sleep(_GLANCE_SECONDS)
        return task.answer()
