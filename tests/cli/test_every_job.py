"""What the commands that take a run do with a run of each job."""

import json

import pytest
from typer.testing import CliRunner

from onward.cli import app
from onward.journal.runs import Journal
from tests.projects import cli
from tests.stored import HOMES, unpack

SHARED = {"run", "job", "status", "reason", "seconds", "usage", "roles"}


@pytest.fixture
def runs(tmp_path):
    return unpack(HOMES[-1], tmp_path)["runs"]


def shown(run):
    return json.loads(CliRunner().invoke(app, ["show", run, "--json"], catch_exceptions=False).stdout)


def test_every_result_has_the_shared_keys(runs):
    assert all(shown(run).keys() >= SHARED for run in runs.values())


def test_a_run_that_was_killed_before_it_noted_anything_can_be_shown(runs):
    with Journal() as journal:
        journal.database.rows("UPDATE runs SET facts = '{}' WHERE job IN ('flow', 'train')")
    assert [shown(runs[job])["job"] for job in ("flow", "train")] == ["flow", "train"]


@pytest.mark.parametrize("job", ["flow", "train"])
def test_a_run_that_would_never_see_an_instruction_refuses_it(runs, job):
    done = cli("tell", runs[job], "Hurry.")
    assert (done.returncode, "takes no instructions" in done.stderr) == (2, True)
