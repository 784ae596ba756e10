"""Where the records of apps' threads are kept: in the process, or in a file that only a thread's holder can read."""

import hashlib
import json
import os
import sqlite3
import threading
import time
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from onward.errors import UsageError
from onward.formats.sqlite import connect
from onward.memory.thread import Opening
from onward.progress import Muted, Progress

KEPT_DAYS = 30
_DAY = 86_400
_MOST_IN_PROCESS = 2000
_KEYS_AT_ONCE = 50
_NONCE_BYTES = 12
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS records (thread BLOB, key BLOB, written REAL, value BLOB, PRIMARY KEY (thread, key));
"""


class ThreadStore(Protocol):
    """JSON records by thread and key."""

    def get(self, thread: str, keys: Sequence[str]) -> dict[str, dict[str, Any]]:
        """Those of the records that exist."""

    def put(self, thread: str, key: str, value: dict[str, Any]) -> None: ...

    def delete(self, thread: str) -> None: ...


def latest_opening(
    store: ThreadStore, thread: str, keys: Iterable[str], carried: Mapping[str, Opening] | None = None
) -> Opening | None:
    """The one under the first of `keys` that has one, in the store or `carried` by the thread's own messages."""
    keys, carried = iter(keys), carried or {}
    while batch := list(islice(keys, _KEYS_AT_ONCE)):
        if found := {key: carried[key] for key in batch if key in carried} | store.get(thread, batch):
            return Opening.model_validate(found[min(found, key=batch.index)])
    return None


class ProcessStore:
    """The records that were used last."""

    def __init__(self) -> None:
        self._records: OrderedDict[tuple[str, str], dict[str, Any]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, thread: str, keys: Sequence[str]) -> dict[str, dict[str, Any]]:
        with self._lock:
            found = {key: self._records[thread, key] for key in keys if (thread, key) in self._records}
            for key in found:
                self._records.move_to_end((thread, key))
            return found

    def put(self, thread: str, key: str, value: dict[str, Any]) -> None:
        with self._lock:
            self._records[thread, key] = value
            if len(self._records) > _MOST_IN_PROCESS:
                self._records.popitem(last=False)

    def delete(self, thread: str) -> None:
        with self._lock:
            self._records = OrderedDict(each for each in self._records.items() if each[0][0] != thread)


class EncryptedStore:
    """Each record is encrypted with its own thread and key, and the file holds only hashes of those.

    They derive from the API key and the history, so only a caller who has both can read what was made of them.
    Masking secrets instead would change replies whose thinking is signed. A thread expires after `KEPT_DAYS` unused.
    """

    def __init__(self, path: Path, progress: Progress) -> None:
        self._lock, self._swept = threading.Lock(), 0.0
        self._unwritten, self._progress, self._path = ProcessStore(), Muted(progress), path
        if path.is_dir():
            raise UsageError(f"Cannot use {path}: it is a folder. Name a file.")
        try:
            self._db = connect(path)
            self._db.executescript(_SCHEMA)
            self._sweep()
        except (OSError, sqlite3.Error) as error:
            raise UsageError(f"Cannot use {path}: {error}. Check its folder, or move it aside.") from None

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def get(self, thread: str, keys: Sequence[str]) -> dict[str, dict[str, Any]]:
        named = {_hashed("row", thread, key): key for key in keys}
        sql = f"SELECT key, value FROM records WHERE thread = ? AND key IN ({', '.join('?' * len(named))})"
        with self._lock:
            rows = self._db.execute(sql, [_hashed("thread", thread), *named]).fetchall()
        found = {}
        for row, value in rows:
            with suppress(InvalidTag):  # A damaged record is as good as none.
                packed = _cipher(thread, named[row]).decrypt(value[:_NONCE_BYTES], value[_NONCE_BYTES:], None)
                found[named[row]] = json.loads(zlib.decompress(packed))
        return found | self._unwritten.get(thread, keys)

    def put(self, thread: str, key: str, value: dict[str, Any]) -> None:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = nonce + _cipher(thread, key).encrypt(nonce, zlib.compress(json.dumps(value).encode(), 1), None)
        row = _hashed("thread", thread), _hashed("row", thread, key), time.time(), sealed
        try:
            with self._lock, self._db:
                self._db.execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)", row)
            self._sweep()
        except sqlite3.OperationalError as error:  # A reply that has been paid for matters more.
            self._unwritten.put(thread, key, value)
            self._progress.warn(f"Cannot write {self._path}: {error}. New summaries will not outlast this process.")

    def delete(self, thread: str) -> None:
        self._unwritten.delete(thread)
        with self._lock, self._db:
            self._db.execute("DELETE FROM records WHERE thread = ?", [_hashed("thread", thread)])

    def _sweep(self) -> None:
        if (now := time.time()) > self._swept + _DAY:
            self._swept = now
            stale = "SELECT thread FROM records GROUP BY thread HAVING max(written) < ?"
            with self._lock, self._db:
                self._db.execute(f"DELETE FROM records WHERE thread IN ({stale})", [now - KEPT_DAYS * _DAY])


def _hashed(*parts: str) -> bytes:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).digest()


def _cipher(thread: str, key: str) -> AESGCM:
    return AESGCM(_hashed("cipher", thread, key))
