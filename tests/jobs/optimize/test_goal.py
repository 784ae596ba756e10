"""From a goal to a study, through a harness that a scripted model writes."""

import json
import shlex
import shutil
import sys
import tomllib

import pytest

import onward
from onward.errors import Paused, UsageError
from onward.journal.runs import Journal
from onward.testing import ScriptedModel, call
from tests.harnesses import BENCH, FASTER, HARNESS, HOLDOUT_WORD, PROJECT, SOURCE, brief_audits  # noqa: F401
from tests.projects import PYTHON, Recorder, cli, commit, edit, fingerprint, git, write

GOAL = "make counting faster"


def writes(files):
    return [*(call("write_file", path=path, text=text) for path, text in files.items()), call("test_harness")]


def shown(request):
    return "\n".join(json.dumps([each.text, [one.arguments for one in each.tool_calls]]) for each in request.messages)


@pytest.fixture
def project(tmp_path):
    return commit(write(tmp_path / "my projé", PROJECT))


@pytest.mark.slow
def test_a_goal_leads_through_a_tested_harness_and_consent_to_a_patch_without_it(project, bubblewrap):
    before, unseeded = fingerprint(project), BENCH.replace('int(os.environ["ONWARD_SEED"])', "7")
    mend = f"cat > onward_bench/bench.py <<'END'\n{BENCH}END\nmkdir onward_bench/build; echo x > onward_bench/build/x"
    writer = ScriptedModel(
        [writes(HARNESS | {"onward_bench/bench.py": unseeded}), [call("shell", command=mend), call("test_harness")]]
    )
    with pytest.raises(Paused, match=r"waits for your consent.*--yes") as paused:
        onward.optimize(project, goal=GOAL, model=writer, progress=(progress := Recorder()), duet=False)
    assert "FAILED   seeded" in writer.requests[1].messages[-1].text
    assert BENCH in "\n".join(progress.notes)
    assert "passed   slowdown" in progress.notes[-1]
    with pytest.raises(UsageError, match="has no harness yet"):
        onward.Study.open(run := paused.value.run)

    pry = [
        call("shell", command=f"grep -r {HOLDOUT_WORD[:5]} . ; cat onward_bench/holdout/*"),
        call("read_file", path="onward_bench/holdout/run.py"),
        call("search_code", pattern=HOLDOUT_WORD[:5]),
        call("recall", query="holdout measure"),
    ]
    faster = call("run_experiment", hypothesis="count once", edits=[{"path": "src/words.py", "content": FASTER}])
    proposer = ScriptedModel([pry, faster])
    report = onward.resume(run, model=proposer, yes=True, experiments=1)

    assert HOLDOUT_WORD not in shown(proposer.requests[-1])
    assert [each.verdict for each in report.experiments] == ["kept"]
    assert report.checks.holdout == "better"
    assert report.usage.total_tokens > report.roles["harness"].total_tokens > 0
    assert b"onward_bench" not in report.diff()
    assert fingerprint(project) == before

    write(project, {"notes.txt": "So that the patch must be checked again, with the harness's own test."})
    assert report.apply("faster", progress=(progress := Recorder())) == ["src/words.py"]
    text = report.pull_request("faster").read_text()
    assert BENCH in text
    assert "--benchmark onward_bench" in text
    assert HOLDOUT_WORD not in text
    assert "differ from this branch's" not in text
    assert "onward_bench" not in git(project, "ls-tree", "-r", "faster")
    assert report.apply(progress=progress) == ["src/words.py"]
    assert any("Checking your files" in each for each in progress.notes)
    assert not (project / "onward_bench").exists()

    write(project, {"onward_bench/bench.py": "mine"})
    refused = cli("harness", "--save", cwd=project)
    assert (refused.returncode, (project / "onward.toml").exists()) == (2, False)
    (project / "onward_bench/bench.py").unlink()
    saved = json.loads(cli("harness", "--save", "--json", cwd=project).stdout)["saved"]
    assert sorted(saved) == sorted([*HARNESS, "onward.toml"])
    assert "onward_bench/holdout" in tomllib.loads((project / "onward.toml").read_text())["optimize"]["hide"]


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        (None, "There is no onward_bench/harness.toml"),
        ("about = ", "not valid TOML"),
        ('about = "x"\nrun = "true"\nsandbox = false', "sandbox: Extra inputs"),
        ('about = "x"\nrun = "true"\nholdout = "true"', "must be a command that runs a file in onward_bench/holdout/"),
    ],
)
def test_a_writer_hears_what_is_wrong_with_its_commands_and_may_give_up(project, spec, complaint):
    outside = call("write_file", path="onward_bench/../src/words.py", text="")
    files = {"onward_bench/harness.toml": spec} if spec else {}
    writer = ScriptedModel([[outside, *writes(files)], call("give_up", reason="Install numpy.")])
    with pytest.raises(Paused, match="the model gave up: Install numpy"):
        onward.optimize(project, goal=GOAL, model=writer, check="true", yes=True)
    assert complaint in writer.requests[1].messages[-1].text
    assert "Error: Write text" in shown(writer.requests[1])


def test_the_writer_is_held_to_the_runs_budget_and_goes_on_with_its_files_and_the_users_advice(project, home):
    settings = {"goal": GOAL, "check": "true", "edit": ["src"]}
    first = ScriptedModel(lambda _: call("write_file", path="onward_bench/bench.py", text="# A first draft"))
    with pytest.raises(Paused, match="--token-budget is spent") as paused:
        onward.optimize(project, model=first, token_budget=3000, **settings)
    assert "The user's check, `true`, always runs" in shown(first.requests[0])

    assert cli("tell", paused.value.run, "Use long texts.").returncode == 0
    second = ScriptedModel([[call("shell", command="cat onward_bench/bench.py")], call("give_up", reason="No.")])
    with pytest.raises(Paused, match="gave up"):
        onward.resume(paused.value.run, model=second, token_budget=100_000)
    assert "The user has added: Use long texts." in shown(second.requests[0])
    assert second.requests[1].messages[-1].text.startswith("# A first draft")


def test_the_writer_sees_a_saved_harness_but_not_the_users_holdout(project, bubblewrap):
    own = {"cases.txt": "aardvark", "onward.toml": 'hide = ["onward_bench/harness.toml", "onward_bench/holdout"]'}
    write(project, HARNESS | own | {"onward_bench/harness.toml": "about = "})
    look = call("shell", command="cat cases.txt onward_bench/holdout/*")
    writer = ScriptedModel([[look, call("test_harness")], call("give_up", reason="No.")])
    with pytest.raises(Paused):
        onward.optimize(project, goal=GOAL, model=writer, check="true", holdout="wc cases.txt")
    assert "aardvark" not in shown(writer.requests[1])
    assert HOLDOUT_WORD in shown(writer.requests[1])
    assert "not valid TOML" in shown(writer.requests[1])


PACKER = """def pack(text):
    wide = text + " " * 40
    wide = wide + " " * 9
    if len(text) > 5:
        return wide
    return wide * 2
"""
SIZED = f"""#!/bin/sh
exec {PYTHON} -c '
import os, words
packed = words.pack("text of " + os.environ["ONWARD_SEED"].zfill(10))
print("METRIC size_bytes=%d" % len(packed))
print("checksum:", packed.strip()[:15].encode().hex())'
"""


@pytest.mark.slow
def test_a_size_goal_hears_advice_given_meanwhile_and_its_harness_outlasts_an_error(tmp_path, monkeypatch):
    project = write(tmp_path / "without git", {"words.py": PACKER})
    spec = 'about = "x"\nrun = "onward_bench/run"\nmetric = "size_bytes"\nholdout = "onward_bench/holdout/run"'
    files = {"onward_bench/run": SIZED, "onward_bench/holdout/run": SIZED, "onward_bench/harness.toml": spec}

    def writer(request):
        if "Use long texts." in shown(request):
            return call("test_harness")
        with Journal() as journal:
            journal.tell(journal.runs()[0].id, "Use long texts.")
        return writes(files)[:-1]

    def refuse(*_, **__):
        raise UsageError("The model's server has gone.")

    with monkeypatch.context() as patch:
        patch.setattr("onward.jobs.optimize.open_editing", refuse)
        with pytest.raises(UsageError, match="has gone") as stopped:
            onward.optimize(project, goal="smaller output", model=ScriptedModel(writer), yes=True, max_steps=2)
    smaller = edit("words.py", "* 40", "* 4")
    report = onward.resume(stopped.value.run, model=ScriptedModel([smaller]), experiments=1)
    assert report.baseline - report.best == 36


def test_a_missing_dependency_is_named_with_its_remedy_before_the_model_is_asked(project, home):
    requires = '[project]\nname = "words"\n[project.optional-dependencies]\ntest = ["absent"]\n'
    write(project, {"src/words.py": f"import absent\n{SOURCE}", "pyproject.toml": requires})
    with pytest.raises(UsageError, match=r"finds no absent.*no network.*pip install -e '\.\[test\]'"):
        onward.optimize(project, goal=GOAL, model=ScriptedModel([]))
    assert not list((home / "runs").iterdir())


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_a_tool_that_only_the_npm_script_needs_is_left_to_the_writer(tmp_path):
    package = {"scripts": {"test": "absent lint && node --test"}, "devDependencies": {"a": "1"}}
    files = {"package.json": json.dumps(package), "index.js": "", "node_modules/a/index.js": ""}
    writer = ScriptedModel([call("give_up", reason="No.")])
    with pytest.raises(Paused):
        onward.optimize(write(tmp_path / "project", files), goal=GOAL, model=writer)
    assert "not found" in shown(writer.requests[0])


def test_tests_that_fail_already_are_left_out_of_the_check_unless_it_is_the_users(project):
    write(project, {"tests/test_old.py": "def test_old():\n    assert 0\n"})
    launcher = f'#!/bin/sh\nPYTEST_DISABLE_PLUGIN_AUTOLOAD=1 exec {shlex.quote(sys.executable)} "$@"\n'
    (write(project, {".venv/bin/python": launcher}) / ".venv/bin/python").chmod(0o755)
    writer = ScriptedModel([call("give_up", reason="No.")])
    with pytest.raises(Paused):
        onward.optimize(project, goal=GOAL, model=writer, readable=[sys.prefix])
    check = "PYTHONPATH=src .venv/bin/python -m pytest -q --deselect=tests/test_old.py::test_old"
    assert f"A good check is `{check}`" in shown(writer.requests[0])

    with pytest.raises(UsageError, match="--check exited with status 1"):
        onward.optimize(project, goal=GOAL, model=ScriptedModel([]), check=f"{PYTHON} -c 'assert 0'")


@pytest.mark.parametrize(
    "settings", [{"goal": " "}, {"goal": GOAL, "model": "none"}, {"goal": GOAL, "param": ["a=1..3"]}]
)
def test_without_a_goal_or_a_writer_the_command_is_still_required(project, settings):
    with pytest.raises(UsageError, match="Missing --run"):
        onward.optimize(project, **settings)
