import json
import sqlite3
import tarfile
from contextlib import closing

import pytest
import yaml
from langchain_core.messages import convert_to_messages
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore
from typer.testing import CliRunner

import onward
from onward.cli import app
from onward.flows import files
from onward.journal.runs import Journal
from onward.memory.thread import Opening
from onward.testing import ScriptedModel, call
from tests.flows.models import executor
from tests.middleware.test_memory import RECALL, ask, build, on, prompts, recalled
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
    today.add(f"middleware-{Opening(ceiling=1).format}.tar.xz")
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


@each_of(FOLDER.glob("middleware-*.tar.xz"))
@pytest.mark.parametrize("way", ["default", "unevicted", "store", "store-unevicted"])
def test_a_stored_thread_goes_on_with_its_summary_and_loses_no_message(path, way, tmp_path, provider):
    with tarfile.open(path) as packed:
        packed.extractall(tmp_path, filter="data")
    said = json.loads((tmp_path / "said.json").read_text())[way]
    assert len(said["summaries"]) >= 2
    provider.script = with_summaries(RECALL)
    with (
        SqliteSaver.from_conn_string(str(tmp_path / "checkpoints")) as saver,
        SqliteStore.from_conn_string(str(tmp_path / "store")) as store,
    ):
        options = {"store": store if "store" in way else None, "evict": "unevicted" not in way}
        agent, memory = build(provider, checkpointer=saver, **options)
        state = agent.invoke(ask("What was the third key?"), on(way))
        assert [each.text for each in memory.history(state)][:-4] == said["history"]

    assert provider.requests[0].get("tools"), "The summary was paid for again."
    assert json.dumps(said["summaries"][-1])[1:-1] in prompts(provider)[0]
    assert "K23757" not in prompts(provider)[0]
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
