"""An index is derived data, so one that is damaged is thrown away and built again."""

import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def rebuilding(path: Path, work: Callable[[], T], close: Callable[[], None] = lambda: None) -> T:
    """`work` opens and fills the database at `path`. `close` ends a connection that a failure of it leaves open."""
    try:
        return work()
    except sqlite3.DatabaseError as error:
        if not error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise
    close()
    for damaged in path.parent.glob(f"{path.name}*"):
        damaged.unlink()
    return work()
