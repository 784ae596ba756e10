import json
import os
import pty
import re
import subprocess
import sys
import tomllib

import pytest

from onward import Agent
from onward.cli.output import masked
from onward.config.optimize import OptimizeSettings
from onward.config.project_file import load
from onward.formats.secrets import redact
from onward.testing import ScriptedModel
from tests.projects import SETTINGS, as_flags, cli, fingerprint, optimize, solver, write

HOSTILE = "[bold]\x1b]0;title\x07\x1b[2J\ud800"


def test_a_run_from_optimize_to_delete(toy, provider):
    provider.script = [solver(50, hypothesis=HOSTILE), solver(60)]
    before = fingerprint(toy)
    done = cli("optimize", toy, *as_flags(SETTINGS | provider.flags()), "--experiments", 2, "--json")
    report = json.loads(done.stdout)
    run = report["run"]

    assert (done.returncode, report["status"], report["baseline"], report["best"]) == (0, "finished", 100, 50)
    assert [(each["number"], each["verdict"], each["value"]) for each in report["experiments"]] == [
        (1, "kept", 50),
        (2, "discarded", 60),
    ]
    assert report["usage"]["input_tokens"] == provider.totals["input"]
    assert report["usage"]["cached_tokens"] == provider.totals["read"] > 0
    assert re.search(r"^1 +kept +50 +\+50\.0% +[\d,]+ +\$0\.\d+ +\[bold\]", done.stderr, re.MULTILINE)
    assert json.loads(cli("show", run[:4], "--json").stdout) == report
    assert [(each["run"], each["job"], each["status"]) for each in json.loads(cli("runs", "--json").stdout)] == [
        (run, "optimize", "finished")
    ]
    shown = cli("show", cwd=toy).stdout + cli("show", run, "--experiment", 1).stdout
    assert "cost: 100 → 50 (2.0× better)" in shown
    assert "\x1b" not in shown + done.stderr
    assert "-COST = 100\n+COST = 50\n" in cli("diff", run).stdout
    assert fingerprint(toy) == before

    assert "solver.py" in cli("apply", run).stdout
    assert "COST = 50" in (toy / "solver.py").read_text()
    assert cli("delete", run).returncode == 0
    assert "No runs yet" in cli("runs").stdout


@pytest.mark.slow
def test_a_terminal_gets_a_live_table_and_is_asked_for_consent(toy, provider):
    provider.script = [solver(50)]
    write(toy, {"onward.toml": "env = ['A=1']"})
    ours, theirs = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "onward",
        "optimize",
        toy,
        *as_flags(SETTINGS | provider.flags()),
        "--experiments=1",
    ]
    with subprocess.Popen(
        command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        os.write(ours, b"y\n")
        screen = b""
        try:
            while chunk := os.read(ours, 4096):
                screen += chunk
        except OSError:  # How Linux says that the other end has closed.
            os.close(ours)
    assert process.returncode == 0
    assert b"Allow it?" in screen
    assert re.search(rb"\x1b\[[\d;]+mkept", screen)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "nope"], "There is no run 'nope'"),
        (["apply"], "This folder has no run"),
        (["optimize", "--edit", "a.py", "b.py", "c.py"], "Quote globs"),
        (["init", "missing"], "is not a folder"),
        (["optimize", "--model-option", "x"], "takes KEY=VALUE"),
    ],
)
def test_wrong_usage_exits_with_2_and_one_line(toy, arguments, message):
    done = cli(*arguments, "--json", cwd=toy)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_a_conflict_exits_with_1(toy):
    report = optimize(toy, [solver(50)])
    write(toy, {"solver.py": "COST = 7\n"})
    assert cli("apply", report.run).returncode == 1


def test_an_agents_run_can_be_shown():
    result = Agent(ScriptedModel(["Hello."])).run("Greet.")
    assert json.loads(cli("show", result.run, "--json").stdout)["answer"] == "Hello."


def test_init_writes_a_file_whose_every_line_works_and_never_overwrites(toy):
    assert cli("init", cwd=toy).returncode == 0
    text = re.sub(r"^# (?=\w+ = |\[)", "", (toy / "onward.toml").read_text(), flags=re.MULTILINE)
    assert tomllib.loads(text)["models"]["lab"]
    write(toy, {"onward.toml": text})
    assert load(OptimizeSettings, "optimize", toy, {"model": "lab"}, bool).model == "openai:qwen3-coder"
    assert cli("init", cwd=toy).returncode == 2
    assert (toy / "onward.toml").read_text() == text


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "onward", "--help"], capture_output=True, text=True
    )
    assert "optimize" in done.stdout
    assert not re.search(r"\| +(lang\w+|pydantic|rich|sqlite3|jinja2)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("module", ["onward.librarian.librarian", "onward.servers.guard", "onward.rules.learn"])
def test_what_needs_no_model_does_not_wait_for_langgraph(module):
    code = f"import sys, {module}; sys.exit('langgraph' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_command_imports_no_other_command_and_nothing_that_draws():
    code = (
        "import sys; from onward.cli import app, display; app(['energy', 'show'], standalone_mode=False)\n"
        "display.Display().note('plain'); print(*sys.modules)"
    )
    loaded = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert "onward.cli.energy" in loaded
    assert not loaded & {"rich", "onward.cli.jobs", "onward.cli.flow", "onward.workspace.transaction"}


def test_a_tuned_parameter_is_masked_by_its_value_and_not_by_its_name(monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "Zq8vLm2xTr77kP")
    redact("pass=loop-unroll-x4 auth=hmac-sha256-v2")  # As the sampler's hypothesis is.
    key = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"
    params = {"pass": "loop-unroll-x4", "auth": "hmac-sha256-v2", "mode": key, "other": "Zq8vLm2xTr77kP"}
    shown = masked({"params": params, "experiments": [{"params": params}], "call": {"params": params}})
    for each in (shown["params"], shown["experiments"][0]["params"]):
        assert (each["pass"], each["auth"]) == ("loop-unroll-x4", "hmac-sha256-v2")
    assert key not in json.dumps(shown)
    assert "Zq8vLm2xTr77kP" not in json.dumps(shown)
    assert shown["call"]["params"]["pass"] != "loop-unroll-x4"
