"""The journal's SQLite file: opening it, migrating it, and writing to it from several processes."""

import signal
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock

from onward.errors import OnwardError, UsageError
from onward.formats.folders import naming_full_disk
from onward.formats.sqlite import connect
from onward.formats.text import encodable
from onward.journal import checksums

MIGRATIONS = {int(path.name[:4]): path for path in sorted(Path(__file__).with_name("migrations").glob("*.sql"))}
"""By the format that each leads to. The first makes the whole schema."""
_FIRST_WITH_CHECKSUMS = 7


class Database:
    """The connection to the journal that all of its queries share, from any thread."""

    def __init__(self, path: Path, *, exclusive: bool = False) -> None:
        """An `exclusive` connection keeps other processes waiting, and needs no room on the disk to open."""
        self._lock = threading.RLock()
        try:
            with naming_full_disk(path.parent), ExitStack() as on_failure:
                self._connection = connect(path)
                on_failure.callback(self.close)
                self._connection.isolation_level = None
                self._connection.row_factory = sqlite3.Row
                if exclusive:
                    self.script("PRAGMA locking_mode = EXCLUSIVE")
                self._migrate(path)
                checksums.keep_up_to_date(self._connection)
                self.script("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")
                on_failure.pop_all()
        except (sqlite3.DatabaseError, OSError) as error:
            raise _cannot_open(path, error) from None

    def close(self) -> None:
        self._connection.close()

    def rows(self, sql: str, *values: Any) -> list[sqlite3.Row]:
        with self._lock:
            storable = [encodable(value) if isinstance(value, str) else value for value in values]
            try:
                return self._connection.execute(sql, storable).fetchall()
            except sqlite3.OperationalError as error:
                if "user-defined function" in str(error):  # Only Ctrl-C raises in there, and sqlite3 swallows it.
                    signal.raise_signal(signal.SIGINT)
                raise

    def is_intact(self, run_id: str) -> bool:
        """Whether nothing but Onward has written the rows behind the run's result."""
        with self._lock, nullcontext() if self._connection.in_transaction else self.snapshot():
            return checksums.holds(self._connection, run_id)

    def script(self, sql: str) -> None:
        with self._lock:
            self._connection.executescript(sql)

    def row(self, sql: str, *values: Any) -> sqlite3.Row | None:
        return next(iter(self.rows(sql, *values)), None)

    def value(self, sql: str, *values: Any) -> Any:
        row = self.row(sql, *values)
        return None if row is None else row[0]

    def insert(self, table: str, **columns: Any) -> int:
        """Add a row, and return its rowid."""
        places = ", ".join("?" * len(columns))
        with self._lock:
            self.rows(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({places})", *columns.values())
            return int(self.value("SELECT last_insert_rowid()"))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the writes inside, or none. One that is nested joins the outer one."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            with self._connection:
                # A deferred transaction fails at once, without waiting, if another run writes first.
                self._connection.execute("BEGIN IMMEDIATE")
                yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """The reads inside see one moment, whatever others write meanwhile."""
        with self._lock, self._connection:
            self._connection.execute("BEGIN")
            yield

    def _migrate(self, path: Path) -> None:
        oldest, newest = min(MIGRATIONS), max(MIGRATIONS)
        if self.value("PRAGMA user_version") == newest:
            return
        with FileLock(path.with_suffix(".lock"), mode=0o600):  # The switch to WAL does not wait for others.
            version = self.value("PRAGMA user_version")
            if version > newest:
                raise UsageError(
                    f"The journal {path} was written by a newer Onward (format {version}; this one reads up "
                    f"to {newest}). Upgrade Onward, or set ONWARD_HOME to another folder."
                )
            if 0 < version < oldest:
                raise UsageError(
                    f"The journal {path} is from before Onward's first release (format {version}; this one reads "
                    f"{oldest} to {newest}). Move it aside, or set ONWARD_HOME to another folder."
                )
            self.script("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
            for number in range(max(version + 1, oldest), newest + 1):
                script = MIGRATIONS[number].read_text()
                with self._connection:
                    self._connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number};")
                    if number == _FIRST_WITH_CHECKSUMS:
                        checksums.add_to_all(self._connection)


def _cannot_open(path: Path, error: sqlite3.DatabaseError | OSError) -> OnwardError:
    """Only a damaged journal is to be moved aside, since all runs go with it."""
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
        remedy = "Move it aside, or set ONWARD_HOME to another folder."
    elif name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        remedy = "Close the program that holds it, and try again."
    elif "no such module" in str(error):
        remedy = "This Python's SQLite lacks FTS5. Install Onward in another, such as one from `uv python install`."
    else:
        remedy = "See that you can write to it and to its folder, or set ONWARD_HOME to another."
    return OnwardError(f"Cannot open the journal {path}: {getattr(error, 'strerror', error)}. {remedy}")
