"""Where a thread's openings and evicted messages are kept: in the place that the app has named, if any."""

import json
import os
import threading
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from langgraph.store.base import BaseStore, GetOp, Item, PutOp

from onward.journal.database import Database
from onward.journal.runs import Journal
from onward.journal.sealing import seal, unseal


@dataclass(frozen=True)
class LangGraphStore:
    store: BaseStore

    def get(self, thread: str, keys: Sequence[str]) -> dict[str, dict[str, Any]]:
        items = cast(list[Item | None], self.store.batch([GetOp(_namespace(thread), key) for key in keys]))
        return {item.key: item.value for item in items if item}

    def put(self, thread: str, key: str, value: dict[str, Any]) -> None:
        self.store.put(_namespace(thread), key, value, index=False)  # Or a store with embeddings would pay for them.

    def delete(self, thread: str) -> None:
        while items := self.store.search(_namespace(thread), limit=100):
            self.store.batch([PutOp(item.namespace, item.key, None) for item in items])


class JournalStore:
    """Only `put` makes a journal where there is none."""

    def __init__(self, home: Path, held: ExitStack) -> None:
        self._home, self._held, self._lock = home, held, threading.Lock()
        self._database: Database | None = None

    def get(self, thread: str, keys: Sequence[str]) -> dict[str, dict[str, Any]]:
        sql = f"SELECT key, value FROM thread_records WHERE thread = ? AND key IN ({', '.join('?' * len(keys))})"
        rows = self._opened().rows(sql, thread, *keys) if self._exists() else []
        return {key: unseal(self._opened(), json.loads(zlib.decompress(value))) for key, value in rows}

    def put(self, thread: str, key: str, value: dict[str, Any]) -> None:
        packed = zlib.compress(json.dumps(seal(self._opened(), value)).encode())
        self._opened().rows("INSERT OR REPLACE INTO thread_records VALUES (?, ?, ?)", thread, key, packed)

    def delete(self, thread: str) -> None:
        if self._exists():
            self._opened().rows("DELETE FROM thread_records WHERE thread = ?", thread)

    def _exists(self) -> bool:
        return os.path.exists(self._home / "journal.sqlite")

    def _opened(self) -> Database:
        with self._lock:
            self._database = self._database or self._held.enter_context(Journal(self._home)).database
            return self._database


def _namespace(thread: str) -> tuple[str, ...]:
    return "onward", "memory", thread
