import json
import sqlite3
from contextlib import closing

import pytest
import yaml
from langchain_core.messages import convert_to_messages
from typer.testing import CliRunner

import onward
from onward.cli import app
from onward.flows import files
from onward.journal.runs import Journal
from onward.testing import ScriptedModel, call
from tests.flows.models import executor
from tests.middleware.test_memory import build, on, recalled
from tests.projects import solver, verdicts
from tests.stored import FOLDER, HOMES, unpack
from tests.summaries import with_summaries


def each_of(paths):
    return pytest.mark.parametrize("path", list(paths), ids=lambda path: path.name)


def assert_within(old, new, place=()):
    """A later release may add keys."""
    if isinstance(old, dict):
        for key in old:
            assert_within(old[key], new[key], (*place, key))
    elif isinstance(old, list):
        for number, (before, after) in enumerate(zip(old, new, strict=True)):
            assert_within(before, after, (*place, number))
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old), place


def test_todays_formats_are_among_the_stored_ones():
    with Journal() as journal, onward.Rulebook("new") as book:
        today = {f"journal-{journal.database.value('PRAGMA user_version')}.tar.xz", f"flow-{files.FORMAT}.yaml"}
        today.add(f"rulebook-{yaml.safe_load(book.export())['format']}.yaml")
    assert today <= {path.name for path in FOLDER.iterdir()}


@each_of(HOMES)
def test_a_stored_home_says_what_it_said_when_it_was_written(path, tmp_path, home):
    for said in unpack(path, tmp_path)["outputs"]:
        printed = CliRunner().invoke(app, said["command"], catch_exceptions=False).stdout
        printed = printed.replace(str(tmp_path), "/tmp/stored")
        assert_within(said["output"], json.loads(printed) if "--json" in said["command"] else printed, said["command"])
    with closing(sqlite3.connect(home / "journal.sqlite")) as database:
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []


@each_of(HOMES)
def test_a_stored_run_goes_on_and_its_patch_applies(path, tmp_path):
    report = onward.resume(unpack(path, tmp_path)["runs"]["stopped"], model=ScriptedModel([solver(40)]))
    assert (verdicts(report), report.apply()) == (["kept", "kept"], ["solver.py"])
    assert "COST = 40" in (tmp_path / "toy/solver.py").read_text()


@each_of(HOMES)
def test_a_stored_thread_recalls_what_left_its_prompt(path, tmp_path, provider):
    thread = convert_to_messages(unpack(path, tmp_path)["thread"])
    assert "K23757" not in str(thread)
    provider.script = with_summaries([call("recall", query="key of vault3"), "Done."])
    state = build(provider)[0].invoke({"messages": [*thread, ("user", "What was the third key?")]}, on("kept"))
    assert "vault3 is K23757" in recalled(state["messages"])


@each_of(FOLDER.glob("rulebook-*.yaml"))
def test_a_stored_rule_file_comes_back_whole(path):
    with onward.Rulebook("stored") as book:
        book.import_file(path)
        assert_within(yaml.safe_load(path.read_text()) | {"format": 1}, yaml.safe_load(book.export()) | {"format": 1})


@each_of(FOLDER.glob("flow-*.yaml"))
def test_a_stored_flow_comes_back_whole_and_runs(path):
    flow = onward.Flow.load(path, executor(lambda prompt: "Verdict: correct" if "Verdict" in prompt else "Answer: 5"))
    assert_within(yaml.safe_load(path.read_text()) | {"format": 1}, yaml.safe_load(flow.yaml()) | {"format": 1})
    assert flow("What is 2 plus 3?") == "5"
