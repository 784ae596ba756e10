import sqlite3
import subprocess
import sys

import pytest

from onward import Rulebook
from onward.errors import OnwardError, UsageError
from onward.journal import database
from onward.journal.records import Message
from onward.journal.runs import Journal
from onward.journal.transcript import Transcript
from onward.testing import call
from tests.projects import optimize, solver, write

WRITER = """
from onward.journal.records import Message, Summary
from onward.journal.runs import Journal
from onward.journal.transcript import Transcript

with Journal() as journal:
    transcript = Transcript(journal.database, journal.create("agent", {}).id)
    transcript.open_conversation("", [], 0, Summary())
    for step in range(200):
        transcript.add_step(step, Message("assistant", str(step)))
    assert [each.text for each in transcript.conversation().messages] == [str(step) for step in range(200)]
"""


def test_several_processes_can_create_and_write_it_at_once():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER]) for _ in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    with Journal() as journal:
        assert journal.database.value("SELECT count(*) FROM steps") == 800
        assert journal.database.value("PRAGMA journal_mode") == "wal"


def test_a_file_from_a_newer_version_is_refused_and_left_alone(home):
    home.mkdir()
    with sqlite3.connect(home / "journal.sqlite") as file:
        file.execute("PRAGMA user_version = 999")
    before = (home / "journal.sqlite").read_bytes()
    with pytest.raises(UsageError, match=r"newer Onward.*Upgrade"):
        Journal()
    assert (home / "journal.sqlite").read_bytes() == before


def test_a_file_that_is_no_journal_is_named(home):
    write(home, {"journal.sqlite": "rubbish" * 100})
    with pytest.raises(OnwardError, match="Cannot open the journal"):
        Journal()


def test_a_migration_applies_whole_or_not_at_all_and_keeps_the_runs(tmp_path, monkeypatch):
    with Journal() as journal:
        run = journal.create("agent", {})
    later = tmp_path / "later.sql"
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, later])
    later.write_text("CREATE TABLE more (x); nonsense;")
    with pytest.raises(OnwardError):
        Journal()
    later.write_text("CREATE TABLE more (x);")
    with Journal() as journal:
        assert (journal.find(run.id[:5]).id, journal.database.rows("SELECT * FROM more")) == (run.id, [])


def test_a_journal_from_before_rulebooks_opens_whole(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(database, "MIGRATIONS", database.MIGRATIONS[:1])
        with Journal() as journal:
            run = journal.create("agent", {})
            Transcript(journal.database, run.id).save(Message("assistant", "", (call("look", at="this"),)))
    with Journal() as journal, Rulebook("new") as book:
        assert Transcript(journal.database, run.id).recent_calls("look", 1)[0].arguments == {"at": "this"}
        assert book.rules() == []


def test_delete_leaves_nothing_of_a_run_or_its_children(toy, home):
    report = optimize(toy, [solver(50)])
    with Journal() as journal:
        journal.create("agent", {}, parent_id=report.run)
        assert [run.id for run in journal.runs()] == [report.run]
        journal.delete(report.run)
        tables = journal.database.rows(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE '%_text%'"
        )
        filled = {name for (name,) in tables if journal.database.rows(f"SELECT * FROM {name}")}
        assert filled == {"rulebooks", "rule_events", "operators"}  # The job's policy and tools.
        assert journal.database.rows("SELECT rowid FROM experiments_text('cost')") == []
    assert list((home / "runs").iterdir()) == []
