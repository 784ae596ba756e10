import shutil
import sqlite3
import subprocess
import zlib
from contextlib import closing

import pytest

from onward import Candidate, OnwardError, Report, Study
from onward.journal.runs import Journal
from tests.projects import SETTINGS, TOY, write


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A home with an open run that has one keep, and a copy of it from when the run had finished."""
    folder = tmp_path_factory.mktemp("tampering")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONWARD_HOME", str(folder / "finished"))
        with Study.start(write(folder / "toy", TOY), **SETTINGS, self_check=False) as study:
            study.verdict(study.submit(Candidate("cheaper", [{"path": "solver.py", "old": "100", "new": "80"}])).key)
        shutil.copytree(folder / "finished", folder / "open")
        with Study.open(study.run) as study:
            study.finish()
    return folder, study.run


def copied(made, state, home):
    shutil.copytree(made[0] / state, home)
    return made[1], home / "runs" / made[1]


def report_of(run):
    with Journal() as journal:
        return Report.of(journal, journal.find(run))


def finish(run):
    with Study.open(run) as study:
        return study.finish()


def behind_its_back(home, statement):
    with closing(sqlite3.connect(home / "journal.sqlite")) as journal, journal:
        assert journal.execute(statement).rowcount


def test_a_run_that_was_only_moved_to_another_home_is_trusted(made, home):
    report = finish(copied(made, "open", home)[0])
    assert (report.tampering, report.best) == (None, 80)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE experiments SET value = 1",
        "UPDATE evaluations SET value = 1000 WHERE experiment = 0",
        "DELETE FROM evaluations WHERE command = 'check'",
        "UPDATE runs SET settings = json_set(settings, '$.check', 'true')",
        "UPDATE runs SET facts = json_set(facts, '$.closing.best', 1)",
        "DELETE FROM checksums",
    ],
)
def test_a_changed_row_voids_the_result_whatever_onward_writes_afterwards(made, home, statement):
    run, _ = copied(made, "finished", home)
    behind_its_back(home, statement)
    with Journal() as journal:
        journal.set_settings(run, journal.find(run).settings)
        assert Report.outcome(journal, journal.find(run), None)[0].startswith("void")

    report = report_of(run)
    assert (report.best, report.gain, report.as_json()["best"]) == (None, None, None)
    assert "cannot be trusted" in list(report.lines())[1]
    assert b"+COST = 80" in report.diff()
    for refused in (report.apply, lambda: finish(run)):
        with pytest.raises(OnwardError, match="rows in the journal were changed"):
            refused()
    assert (made[0] / "toy/solver.py").read_text() == TOY["solver.py"]


@pytest.mark.parametrize("name", ["check.py", "sitecustomize.py"])
def test_a_changed_snapshot_voids_the_run_even_once_it_is_put_back(made, home, name):
    run, folder = copied(made, "open", home)
    write(folder / "scratch/snapshot/base", {name: "print('fine')\n"})
    with pytest.raises(OnwardError, match=f"{name} in its snapshot was changed"):
        finish(run)

    assert not (folder / "scratch").exists()  # The next command lays the true files out again.
    with pytest.raises(OnwardError, match=f"{name} in its snapshot was changed"):
        finish(run)


@pytest.mark.parametrize("how", ["overwritten", "replaced"])
def test_a_patch_that_was_swapped_in_the_store_is_not_applied(made, home, how):
    run, folder = copied(made, "finished", home)
    store, report = folder / "store.git", report_of(run)

    def git(*arguments, given=""):
        command = ["git", f"--git-dir={store}", *arguments]
        return subprocess.run(command, input=given, capture_output=True, text=True, check=True).stdout.strip()

    blob = git("rev-parse", f"{report.tree}:solver.py")
    if how == "replaced":
        git("replace", blob, git("hash-object", "-w", "--stdin", given="COST = 1\n"))
    else:
        (loose := store / "objects" / blob[:2] / blob[2:]).unlink()
        loose.write_bytes(zlib.compress(b"blob 9\0COST = 1\n"))
    with pytest.raises(OnwardError, match="its store"):
        report.apply()
