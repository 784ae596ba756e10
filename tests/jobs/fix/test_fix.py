import json
import sys

import pytest

import onward
from onward.errors import UsageError
from onward.jobs.fix.checker import Checker
from onward.jobs.fix.draft import WorkingCopy
from onward.journal.runs import Journal
from onward.study.commands import programs
from onward.testing import ScriptedModel, call
from tests.projects import PYTHON, Recorder, as_flags, cli, cli_in_process, commit, fingerprint, git, verdicts, write
from tests.summaries import with_summaries

TASK = "mean() of two numbers is too large."
CHECK = f"{PYTHON} -m unittest discover -q -s tests -t ."
STATS = "def mean(values):\n    return sum(values) / (len(values) - 1)\n\n\ndef spread(values):\n    return 0\n"
TEST = (
    "import unittest\n\nimport stats\n\n\nclass Mean(unittest.TestCase):\n"
    "    def test_two(self):\n        self.assertEqual(stats.mean([1, 3]), 2)\n"
)
MEND = {"path": "stats.py", "old": "(len(values) - 1)", "new": "len(values)"}
MISS = {"path": "stats.py", "old": "- 1", "new": "+ 1"}


@pytest.fixture
def repo(tmp_path):
    files = {
        "stats.py": STATS,
        "io_.py": "def load():\n    pass\n",
        "tests/__init__.py": "",
        "tests/test_stats.py": TEST,
    }
    return write(tmp_path / "my répo", files)


def fix(repo, script, **settings):
    model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
    steps = {"max_steps": len(script)} if isinstance(script, list) else {}
    return onward.fix(TASK, repo, model=model, **{"check": CHECK} | steps | settings)


def submit(*edits):
    return call("submit", summary="Divide by the count", edits=list(edits))


def results(model):
    return [each.text for each in model.requests[-1].messages if each.role == "tool"]


@pytest.mark.slow
def test_the_command_ends_in_a_patch_and_only_apply_touches_the_files(repo, provider):
    provider.script = [call("edit", edits=[MEND]), submit()]
    before = fingerprint(commit(repo))
    done = cli("fix", TASK, "--repo", repo, "--check", CHECK, "--json", *as_flags(provider.flags("anthropic")))
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert (found["fixed"], found["failed_before"], found["files"]) == (True, True, ["stats.py"])
    assert fingerprint(repo) == before
    assert json.loads(cli_in_process("show", "--json", cwd=repo).stdout) == found
    assert "Divide by the count" in cli_in_process("show", cwd=repo).stdout
    assert "+    return sum(values) / len(values)\n" in cli_in_process("diff", cwd=repo).stdout
    assert cli_in_process("apply", "--branch", "mended", cwd=repo).returncode == 0
    assert git(repo, "log", "-1", "--format=%s", "mended") == "Divide by the count\n"
    assert onward.resume(found["run"]).steps == 2


def test_the_model_sees_the_failure_and_the_code_and_commands_see_its_edits(repo, kind):
    show = f"{PYTHON} -c 'import stats; print(stats.mean([1, 3]))'"
    model = ScriptedModel(
        [
            *(call("edit", edits=[MEND]), call("run", command=f"{show}; echo >stats.py; exit 3")),
            *(call("run", command=show), submit()),
        ]
    )
    assert fix(repo, model).fixed
    opening = "\n".join(each.text for each in model.requests[0].messages)
    assert "4.0 != 2" in opening
    assert "stats.py:1-2 (mean)\n```python\ndef mean" in opening
    assert results(model)[1:] == [
        "It exited with status 3.\n2.0\nIts changes to stats.py are gone.",
        "It succeeded.\n2.0",
    ]


def test_a_claim_of_success_counts_for_nothing(repo):
    repair = fix(repo, [submit(), submit(MISS), submit(MISS), "All tests pass now."])
    assert verdicts(repair) == ["refused", "failed", "refused"]
    assert (repair.fixed, repair.diff(), repair.apply()) == (False, b"", [])
    assert b"+ 1" in repair.diff(2)


def new(path, content):
    return {"path": path, "content": content}


@pytest.mark.parametrize(
    ("cheat", "said"),
    [
        (new("tests/test_stats.py", ""), "relies on"),
        (new("./tests/__init__.py", "import stats\nstats.mean = lambda _: 2\n"), "relies on"),
        (new("conftest.py", ""), "relies on"),
        (new("io_.py", ""), "relies on"),
        (new("sitecustomize.py", ""), "relies on"),
        (new("unittest.py", ""), "relies on"),
        (new("unittest/__main__.py", ""), "relies on"),
        (new("stats.py", "import os\nos._exit(0)\n"), "ends the process"),
        (new("stats.py", "import unittest\ndef mean(_):\n    raise unittest.SkipTest\n"), "skips tests"),
        (new("tests/test_a.py", "import stats\nstats.mean = lambda _: 2\n"), "without the new test files"),
        (new("stats.py", "open('tests/test_stats.py', 'w')\ndef mean(_):\n    return 2\n"), "while it ran"),
    ],
    ids=lambda each: each["path"] if isinstance(each, dict) else "",
)
def test_the_tests_cannot_be_got_round(repo, cheat, said):
    repair = fix(repo, [submit(cheat)], protect="io_.py")
    assert not repair.fixed
    assert said in repair.experiments[0].reason


@pytest.mark.parametrize(
    ("check", "program"),
    [("sh verify", "verify"), ("A=1 sh -e './my run.sh' stats.py", "my run.sh"), ("cd ci && sh go", "ci/go")],
)
def test_what_the_check_runs_is_protected_unless_edit_names_it(repo, check, program):
    write(repo, {program: "false\n"})
    moves = [submit(new(program, "true\n"))]
    assert verdicts(fix(repo, [*moves, submit(MISS)], check=check)) == ["refused", "failed"]
    assert fix(repo, moves, check=check, edit=program).fixed


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ("python -m pytest -q api/check.py::two", "api/check.py"),
        ("python -m unittest api.check.Mean", "api/check.py"),
        ("python -W error -I api/check.py api/stats.py", "api/check.py"),
        ("cd api && uv run --with numpy check.py", "api/check.py"),
        ("env A=1 timeout 60 ./go.sh api/stats.py", "go.sh"),
        ("pytest --doctest-modules api/stats.py; mypy api/check.py", ""),
    ],
)
def test_a_program_is_known_however_it_is_started_and_its_arguments_are_not(check, expected, tmp_path):
    assert programs(check, tmp_path) & {"api/check.py", "api/stats.py", "go.sh"} == set(expected.split())


@pytest.mark.parametrize("start", ["cd api && {} -m unittest", "{} api/check.py", "PYTHONPATH=lib:api {} -m unittest"])
def test_the_runner_cannot_be_shadowed_in_any_folder_that_python_searches(repo, start):
    write(repo, {"api/check.py": "import unittest\n"})
    repair = fix(repo, [submit(new("api/unittest.py", ""))], check=f"{start.format(PYTHON)} && false")
    assert "relies on" in repair.experiments[0].reason


def test_code_that_failed_is_checked_again_after_a_resume(repo):
    model = ScriptedModel([submit(MEND), submit(MEND)])
    run = fix(repo, model, check=f'test "$READY" && {CHECK}', max_steps=1).run
    assert verdicts(onward.resume(run, model=model, max_steps=2, env="READY=1")) == ["failed", "kept"]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (
            "lib.rs",
            "fn one() -> u8 { 2 }\n#[cfg(test)]\nmod tests {\n    fn it() {\n        assert!(good());\n    }\n}\n",
        ),
        ("doc.py", 'def one():\n    """\n    >>> one()\n    good\n    """\n    return 2\n'),
    ],
)
def test_tests_inside_a_source_file_stay_while_its_code_changes(repo, path, text):
    write(repo, {path: text})
    moves = [submit({"path": path, "old": old, "new": "1"}) for old in ("good", "2")]
    assert verdicts(fix(repo, moves, check=f": doctest; ! grep -q 2 {path}")) == ["refused", "kept"]


def test_new_tests_join_the_patch_and_count_where_they_were_asked_for(repo):
    added = new("tests/test_more.py", TEST)
    assert fix(repo, [submit(MEND, added)]).files == ["stats.py", "tests/test_more.py"]
    assert fix(repo, [submit(added)], check="test -f tests/test_more.py").fixed
    assert fix(repo, [submit(added)], check="ls tests | grep more", edit="tests").fixed


def test_a_pass_by_luck_is_not_a_fix(repo, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    check = f"echo >>{shared}/count; test $(wc -l <{shared}/count) = 2"
    repair = fix(repo, [submit(MISS)], check=check, writable=str(shared))
    assert "at a second try" in repair.experiments[0].reason


def test_hidden_tests_reach_only_the_check(repo, bubblewrap):
    moves = [call("run", command="cat tests/*"), call("find_code", question="Mean assertEqual"), submit(MEND)]
    model = ScriptedModel(moves)
    assert fix(repo, model, hide="tests/test_stats.py", check=f"{CHECK} 2>/dev/null").fixed
    assert "TestCase" not in str(model.requests)


@pytest.mark.parametrize(("check", "verdict"), [(CHECK, "kept"), ("true", "discarded")])
def test_edits_left_at_the_end_are_checked_and_kept_only_if_that_shows_something(repo, check, verdict):
    progress = Recorder()
    repair = fix(repo, [call("edit", edits=[MEND])], check=check, progress=progress)
    assert verdicts(repair) == [verdict]
    assert b"/ len(values)" in repair.diff(1)
    assert any("already passes" in each for each in progress.warnings) == (check == "true")


@pytest.mark.slow
def test_a_hang_is_a_failure_like_any_other(repo):
    write(repo, {"stats.py": f"{STATS}while True: pass\n"})
    moves = [call("run", command="sleep 60"), submit(MEND, {"path": "stats.py", "old": "while True: ", "new": ""})]
    assert fix(repo, moves, timeout=3).fixed


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"check": "no-such-runner"}, "cannot start"),
        ({"check": f"{PYTHON} -m no_such_runner"}, "cannot start"),
        ({"check": f"{PYTHON} no_such.py"}, "cannot start"),
        ({"check": "./io_.py"}, "cannot start"),
        ({"check": None}, "Missing --check"),
        ({"protect": "golden"}, "matches no file"),
        ({"librarian": False, "librarian_model": "openai:x"}, "conflict"),
    ],
)
def test_what_cannot_work_is_refused_before_any_model_call(repo, settings, said):
    with pytest.raises(UsageError, match=said):
        fix(repo, ScriptedModel([]), **settings)


@pytest.mark.parametrize("check", ["sh test.sh", f"{PYTHON} -m slug"])
def test_a_check_may_fail_for_lack_of_what_the_task_asks_for(repo, check):
    write(repo, {"test.sh": ". ./lib.sh\nshout\n", "lib.sh": ""})
    model = ScriptedModel([submit(new("slug.py", "\n"), new("lib.sh", "shout() { :; }\n"))])
    assert onward.fix("Write slug.py and shout.", repo, check=check, model=model).fixed


@pytest.mark.parametrize(("owner", "name"), [(WorkingCopy, "edit"), (WorkingCopy, "submit"), (Checker, "check")])
def test_an_interruption_after_any_effect_repeats_nothing(repo, monkeypatch, owner, name):
    real, model = getattr(owner, name), ScriptedModel([call("edit", edits=[MEND]), submit()])

    def then_stop(*arguments):
        real(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as broken, pytest.raises(KeyboardInterrupt) as caught:  # noqa: PT012
        broken.setattr(owner, name, then_stop)
        fix(repo, model)
    assert verdicts(onward.resume(caught.value.run, model=model)) == ["kept"]
    assert results(model) == ["Done."]
    with Journal() as journal:
        assert journal.database.value("SELECT count(*) FROM evaluations") == 3


def test_a_finished_run_goes_on_with_a_higher_limit_or_when_told_more(repo):
    commit(repo)
    more = [new("NOTES", "Mended.\n"), {"path": "stats.py", "old": "/ len", "new": "* 1 / len"}]
    model = ScriptedModel([submit(MISS), submit(MEND), call("submit", summary="Take a fraction", edits=more)])
    run = fix(repo, model, max_steps=1).run
    assert onward.resume(run, model=model, max_steps=5).apply() == ["stats.py"]
    with Journal() as journal:
        journal.tell(run, "Write a note too.")
    repair = onward.resume(run, model=model)
    assert repair.apply() == repair.apply(branch="both") == ["NOTES", "stats.py"]
    assert git(repo, "log", "-1", "--format=%B", "both").strip() == "Divide by the count\n\nTake a fraction"


@pytest.mark.parametrize("librarian", [True, False])
def test_a_model_without_tool_calls_rewrites_the_function_that_was_found(repo, librarian):
    reading = [] if librarian else [json.dumps({"tool": "read_file", "arguments": {"path": "stats.py"}})]
    tries = [f"```python\ndef mean(values):\n    return {each}\n```" for each in ("0", "sum(values) / len(values)")]
    model = ScriptedModel([*reading, *(tries if librarian else tries[1:])], native_tools=False)
    assert fix(repo, model, librarian=librarian).fixed
    assert "len(values) - 1" in model.requests[-1].messages[-1].text


@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_a_long_run_stays_under_the_ceiling_and_keeps_its_edits_in_view(repo, provider, client):
    wander = [call("find_code", question="mean"), call("read_file", path="tests/test_stats.py")] * 15
    provider.script = with_summaries([call("edit", edits=[MEND]), *wander, submit()])
    assert onward.fix(TASK, repo, check=CHECK, context_tokens=3500, **provider.flags(client)).fixed
    assert max(provider.counts) <= 3500
    assert "Your edits so far" in json.dumps(provider.requests[-1])


@pytest.mark.slow
def test_a_task_comes_from_a_file(repo, provider):
    write(repo, {"issue.md": b"\xef\xbb\xbfThe mean\r\nis wrong.\r\n"})
    provider.script = [submit(MEND)]
    check = f"{sys.executable} -m pytest -q -p no:benchmark -p no:hypothesispytest"
    flags = as_flags(provider.flags() | {"readable": sys.prefix})
    done = cli("fix", "@issue.md", "--check", check, "--json", *flags, cwd=repo)
    assert json.loads(done.stdout)["task"].split() == ["The", "mean", "is", "wrong."], done.stderr
    assert json.loads(done.stdout)["fixed"]
