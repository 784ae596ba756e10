"""The work that a call must not wait for: writing it to the journal, and learning from it."""

import logging
import sqlite3
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from onward.journal.rulebooks import Outcome, RecordedCall, RuleStore
from onward.journal.runs import Journal
from onward.rules.evidence import errors
from onward.rules.graph.contents import Contents
from onward.rules.graph.graph import Invocation
from onward.rules.live.arbitration import SIMILAR_CALLS, TrackRecord

_log = logging.getLogger("onward")
_WAIT_MS, _LAST_WAIT_MS = 20, 5000
_MOST_WAITING = 5000
_TIDY_EVERY = 500


class Recorder:
    """The call path's own connection. It never waits long, and what cannot be written now is written later."""

    def __init__(self, name: str, home: Path) -> None:
        self.store = RuleStore(Journal(home).database, name)
        self.store.database.rows(f"PRAGMA busy_timeout = {_WAIT_MS}")
        self._lock = threading.RLock()
        self._waiting: deque[Callable[[], object]] = deque(maxlen=_MOST_WAITING)
        self._contents = Contents.read(self.store)
        self._recorded = 0
        self._outcomes: dict[int, deque[Outcome]] = defaultdict(lambda: deque(maxlen=SIMILAR_CALLS))
        for call in self.store.latest_calls(200):
            self._count(call)

    def contents(self) -> Contents:
        """With whatever another thread or process has changed. If the journal cannot be read, as it last was."""
        with suppress(sqlite3.Error):
            if self.store.revision() != self._contents.revision:
                self._contents = Contents.read(self.store)
        return self._contents

    def track_record(self, call: Invocation) -> TrackRecord:
        outcomes = self._outcomes.get(_kind(call.tool, call.arguments), deque())
        return TrackRecord(len(outcomes), len(outcomes) - outcomes.count("ok"))

    def has_failed(self, call: Invocation) -> bool:
        """Whether the tool itself has lately refused a similar call."""
        return "error" in self._outcomes.get(_kind(call.tool, call.arguments), ())

    def add(self, episode: str, run_id: str | None, call: RecordedCall) -> None:
        self._count(call)
        self.write(lambda: self.store.add_call(episode, run_id, call))
        self._recorded += 1
        if self._recorded % _TIDY_EVERY == 0:
            self.write(self.store.forget_old_calls)

    def write(self, change: Callable[[], object]) -> None:
        self._waiting.append(change)
        self.flush()

    def flush(self) -> None:
        with self._lock:
            while self._waiting:
                try:
                    self._waiting[0]()
                except sqlite3.OperationalError:  # Busy, or the disk is full.
                    return
                except Exception as error:
                    _log.warning("The rulebook %s could not record a call: %s", self.store.name, error)
                self._waiting.popleft()

    def close(self) -> None:
        self.store.database.rows(f"PRAGMA busy_timeout = {_LAST_WAIT_MS}")
        if self._recorded:
            self.write(self.store.forget_old_calls)
        self.store.database.close()

    def _count(self, call: RecordedCall) -> None:
        is_passing = call.outcome == "error" and errors.is_passing(errors.essence(call.reply), call.arguments)
        if call.outcome != "repeat" and not is_passing:  # No look-up would have foreseen a time-out.
            if len(self._outcomes) > _MOST_WAITING:
                self._outcomes.clear()
            self._outcomes[_kind(call.tool, call.arguments)].append(call.outcome)


def _kind(tool: str, arguments: dict[str, object]) -> int:
    return hash((tool, frozenset(arguments)))


_SETTLE_SECONDS = 0.05
_FREE_SECONDS = 0.25
"""A pass that is quicker than this earns no pause."""
_REST = 9


class LearningScheduler:
    """Learns soon after an error, off the call path, and never for more than a tenth of the time."""

    def __init__(self, learn: Callable[[], object]) -> None:
        self._learn = learn
        self._due = False
        self._not_before = 0.0
        self._closing = threading.Event()
        self._state, self._at_work = threading.Lock(), threading.Lock()
        self._thread: threading.Thread | None = None

    def mark(self) -> None:
        """There is something to learn from, at the next `catch_up`."""
        self._due = True

    def wake(self) -> None:
        """There is something to learn from, in the background."""
        with self._state:
            self._due = True
            if self._thread is None and not self._closing.is_set():
                self._thread = threading.Thread(target=self._work, name="onward-rules", daemon=True)
                self._thread.start()

    def catch_up(self, *, rested: bool = False) -> None:
        """`rested`: only if the last pass is long enough ago."""
        with self._at_work:
            if not self._due or (rested and time.monotonic() < self._not_before):
                return
            self._due, began = False, time.thread_time()
            try:
                self._learn()
            except Exception as error:
                _log.warning("The rulebook could not learn, and keeps the rules that it has: %r", error)
            self._not_before = time.monotonic() + _REST * (time.thread_time() - began - _FREE_SECONDS)

    def close(self) -> None:
        self._closing.set()
        self.catch_up()

    def _work(self) -> None:
        while not self._closing.wait(max(self._not_before - time.monotonic(), _SETTLE_SECONDS)):
            self.catch_up()
            with self._state:
                if not self._due:
                    self._thread = None
                    return
