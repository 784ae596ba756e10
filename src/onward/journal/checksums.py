"""Tells whether the rows behind a run's result were written by anything but Onward.

A run's checksum is the sum of a hash of each of those rows. Temporary triggers keep it up to date, within the
statement that writes a row. They exist only on Onward's own connections, so any other write leaves it wrong, and
it stays wrong whatever Onward writes afterwards. There is no key, since whoever can write the journal could read it.
"""

import hashlib
import sqlite3
from collections.abc import Iterator

_BYTES = 5
"""Of each hash. Millions of them still sum to a 64-bit integer."""
_COVERED = {
    "runs": "id job path settings facts",
    "experiments": "run_id number parent hypothesis targets tree verdict value reason tested source params combines "
    "gains estimate",
    "proposals": "run_id number content",
    "evaluations": "run_id experiment label command tree seed value failure metrics details set_aside",
}
"""Each table's columns, of which the first names the run. A migration that changes their values has to sum anew."""


def keep_up_to_date(connection: sqlite3.Connection) -> None:
    connection.create_function("row_hash", -1, _of_row, deterministic=True)
    # Without the pragma, a row that INSERT OR REPLACE removes fires no trigger.
    connection.executescript(f"PRAGMA recursive_triggers = ON; {';'.join(_triggers())}")


def add_to_all(connection: sqlite3.Connection) -> None:
    """For a journal from before there were checksums, whose runs are taken as they are."""
    for (run_id,) in connection.execute("SELECT id FROM runs").fetchall():
        connection.execute("INSERT INTO checksums VALUES (?, ?)", (run_id, _of_run(connection, run_id)))


def holds(connection: sqlite3.Connection, run_id: str) -> bool:
    stored = connection.execute("SELECT value FROM checksums WHERE run_id = ?", (run_id,)).fetchone()
    return stored is not None and stored[0] == _of_run(connection, run_id)


def _of_run(connection: sqlite3.Connection, run_id: str) -> int:
    total = 0
    for table, names in _COVERED.items():
        run, *_ = columns = names.split()
        rows = connection.execute(f"SELECT {', '.join(columns)} FROM {table} WHERE {run} = ?", (run_id,))
        total += sum(_of_row(table, *row) for row in rows)
    return total


def _of_row(*values: object) -> int:
    """SQLite may give a whole number as either type, and a zero with either sign."""
    text = ascii([each + 0.0 if isinstance(each, int | float) else each for each in values])
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:_BYTES])


def _triggers() -> Iterator[str]:
    for table, names in _COVERED.items():
        run, *_ = columns = names.split()
        old, new = (
            f"UPDATE checksums SET value = value {sign} row_hash('{table}', {row}.{f', {row}.'.join(columns)}) "
            f"WHERE run_id = {row}.{run};"
            for sign, row in (("-", "old"), ("+", "new"))
        )
        first = "INSERT INTO checksums VALUES (new.id, 0);" * (table == "runs")
        for event, body in (("INSERT", first + new), (f"UPDATE OF {', '.join(columns)}", old + new), ("DELETE", old)):
            yield f"CREATE TEMP TRIGGER sum_{table}_{event.split()[0]} AFTER {event} ON main.{table} BEGIN {body} END"
