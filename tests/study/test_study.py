"""A study that the user drives, from Python and from the command line."""

import json
import subprocess
import sys

import pytest

import onward
from onward import Candidate, Study
from onward.errors import UsageError
from onward.formats import secrets
from onward.testing import ScriptedModel
from tests.projects import SETTINGS, TOY, as_flags, cli, commit, fingerprint, git, solver, wait_until, write
from tests.projects import start as start_cli

QUICK = SETTINGS | {"self_check": False}
WAITS = "import os, time\nopen('{0}/reached', 'w').close()\nwhile not os.path.exists('{0}/go'): time.sleep(0.01)\n"


def costing(cost, extra=""):
    return TOY["solver.py"].replace("100", str(cost)) + extra


def editing(cost, extra=""):
    return Candidate(f"cost {cost}", edits=[{"path": "solver.py", "content": costing(cost, extra)}])


def judged(study, candidate):
    return study.verdict(study.submit(candidate).key)


def as_json(*arguments, **options):
    done = cli(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_study_that_has_finished_or_is_closed_says_how_to_go_on(toy):
    with Study.start(toy, **SETTINGS, self_check=False) as study:
        study.finish()
        with pytest.raises(UsageError, match=r"has finished\. Go on with `Study\.open"):
            study.submit(Candidate("nothing", folder=toy))
    with pytest.raises(UsageError, match="is closed"):
        study.card()


def test_edits_a_patch_and_a_folder_are_judged_alike_and_the_project_stays_untouched(toy, tmp_path):
    before = fingerprint(commit(toy))
    copy = write(tmp_path / "copy", TOY | {"solver.py": costing(30)})
    patch = "--- a/solver.py\n+++ b/solver.py\n@@ -1,2 +1,2 @@\n-COST = {}\n+COST = {}\n \n"
    candidates = [
        editing(60),
        Candidate("against the best", patch=patch.format(60, 50)),
        Candidate("against the original", patch=patch.format(100, 40)),
        Candidate("a copy", folder=copy),
        editing(35),
        editing(1, "double = abs\n"),
    ]
    with Study.start(toy, **QUICK) as study:
        assert [judged(study, each).verdict for each in candidates] == ["kept"] * 4 + ["discarded", "failed"]
        assert "100 at the start, 30 now" in study.card()
        with pytest.raises(UsageError, match="applies neither"):
            study.submit(Candidate("stale", patch=patch.format(7, 6)))
        report = study.finish()
    assert (report.status, report.baseline, report.best, fingerprint(toy)) == ("finished", 100, 30, before)


def test_submit_does_not_wait_and_a_key_is_judged_once(toy, tmp_path):
    gate = write(tmp_path / "gate", {"empty": ""})
    with Study.start(toy, **QUICK, writable=[str(gate)], max_slowdown=1e6, timeout=60) as study:
        study.submit(editing(50, WAITS.format(gate)), key="a")
        study.submit(editing(40), key="b")
        assert (study.submit(editing(1), key="a").key, study.verdict("a", wait=False)) == ("a", None)
        (gate / "go").touch()
        assert (study.verdict("b").value, study.verdict("a").value, study.best) == (40, 50, 40)
    with Study.open(study.run) as again:
        assert again.verdict(again.submit(editing(1), key="b").key).value == 40
        assert len(again.finish().experiments) == 2
    Study.open(study.run).close()
    assert onward.resume(study.run).status == "finished"


def test_only_editable_files_count_and_the_others_are_named(toy):
    write(toy, {"pkg/gone.py": "", "pkg/test_old.py": ""})
    with Study.start(toy, **QUICK | {"edit": ["**/*.py"]}) as study:
        rigged = {"bench.py": "print('METRIC cost=0')", "check.py": "", "conftest.py": "", "pkg/test_new.py": ""}
        write(toy, rigged | {"solver.py": costing(50, "double = abs\n"), "notes.txt": "", "pkg/new.py": ""})
        for name in ("gone", "test_old"):
            (toy / f"pkg/{name}.py").unlink()
        submission = study.submit(Candidate("all at once", folder=toy))
        assert submission.ignored == sorted([*rigged, "notes.txt", "pkg/test_old.py"])
        experiment = study.verdict(submission.key)
    assert (experiment.verdict, experiment.targets) == ("failed", ("pkg/gone.py", "pkg/new.py", "solver.py"))


@pytest.mark.parametrize("place", [".", "sub"])
def test_restore_puts_the_best_code_back_and_saves_what_it_overwrites(tmp_path, place):
    root = write(tmp_path / "top" / place, TOY | {"pkg/old.py": "old\n"})
    commit(tmp_path / "top")
    with Study.start(root, **QUICK | {"edit": ["solver.py", "pkg"]}) as study:
        write(root, {"solver.py": costing(50)})
        assert judged(study, Candidate("its diff", patch=git(root, "diff"))).verdict == "kept"
        work = {"solver.py": costing(70).encode() + b"# \xff\r\n", "pkg/new.py": b"new\n", "notes.txt": b"mine"}
        (write(root, work) / "pkg/old.py").unlink()
        restored = study.restore()
        assert study.restore().files == []
    assert restored.files == ["pkg/new.py", "pkg/old.py", "solver.py"]
    assert ((root / "solver.py").read_text(), (root / "pkg/new.py").exists()) == (costing(50), False)
    git(root, "apply", "--whitespace=nowarn", restored.saved)
    assert ({name: (root / name).read_bytes() for name in work}, (root / "pkg/old.py").exists()) == (work, False)


def test_a_new_link_or_large_file_is_named_as_ignored_and_restore_leaves_it(toy):
    write(toy, {"pkg/old.py": "", "pkg/old.bin": bytes(3 << 20)})
    with Study.start(toy, **QUICK | {"edit": ["solver.py", "pkg"]}) as study:
        write(toy, {"pkg/table.bin": bytes(3 << 20)})
        (toy / "pkg/link.py").symlink_to("../solver.py")
        assert study.submit(Candidate("a table", folder=toy)).ignored == ["pkg/link.py", "pkg/table.bin"]
        assert study.restore().files == []


def test_what_git_diff_prints_applies_to_files_whose_line_endings_git_converts(toy):
    def files(cost):
        return {"solver.py": costing(cost).replace("\n", "\r\n").encode(), "é b.py": b"a\r\n%d" % cost}

    git(write(toy, files(100) | {"lf.py": "a\n", ".gitattributes": "* text=auto\n"}), "init", "-q")
    with Study.start(commit(toy), **QUICK | {"edit": ["solver.py", "é b.py", "lf.py"]}) as study:
        write(toy, files(50) | {"lf.py": "b\n"})
        assert judged(study, Candidate("its diff", patch=git(toy, "diff"))).verdict == "kept"
        assert study.restore().files == []


def test_restore_first_judges_what_was_left_under_way(toy, tmp_path):
    gate = write(tmp_path / "gate", {"empty": ""})
    with Study.start(toy, **QUICK | {"edit": ["*.py"]}, writable=[str(gate)], max_slowdown=1e6, timeout=60) as study:
        study.submit(editing(50, WAITS.format(gate)))
    (gate / "go").touch()
    write(toy, {"new.py": ""})
    assert "Restored new.py (removed), solver.py." in cli("restore", cwd=toy).stdout
    assert "COST = 50" in (toy / "solver.py").read_text()


def test_a_change_in_the_wrong_form_is_refused_with_the_right_one(toy):
    with Study.start(toy, **QUICK) as study:
        with pytest.raises(UsageError, match="holds no change"):
            study.submit(Candidate("empty", patch=""))
        with pytest.raises(UsageError, match="is a list"):
            study.submit(Candidate("bare", edits=editing(50).edits[0]))
    done = cli("try", "-m", "a folder", "--patch", ".", cwd=toy)
    assert (done.returncode, "is not a file" in done.stderr) == (2, True)


def test_try_says_when_it_opens_a_finished_run_again(toy):
    with Study.start(toy, **QUICK) as study:
        study.finish()
    write(toy, {"solver.py": costing(50, "")})
    assert "had finished, and is open again" in cli("try", "-m", "halve it", cwd=toy).stderr


def test_a_limit_ends_the_experiments_and_a_model_can_take_over(toy):
    with Study.start(toy, **QUICK, experiments=1) as study:
        judged(study, editing(50))
        with pytest.raises(UsageError, match="the limit of 1 experiment"):
            study.submit(editing(40))
    assert onward.resume(study.run).status == "open"
    assert onward.resume(study.run, model=ScriptedModel([solver(30)]), experiments=2).best == 30


def test_the_command_line_drives_a_study_through_a_kill(toy, tmp_path):
    gate = write(tmp_path / "gate", {"empty": ""})
    flags = as_flags(QUICK | {"writable": [str(gate)], "max_slowdown": 1e6, "timeout": 60})
    started = as_json("start", *flags, cwd=toy)
    assert (started["baseline"], "100 at the start" in started["card"]) == (100, True)

    write(toy, {"solver.py": costing(50, WAITS.format(gate)), "check.py": ""})
    with start_cli("try", "-m", "halve it", cwd=toy) as killed:
        wait_until((gate / "reached").exists)
        killed.kill()
    (gate / "go").touch()
    done = cli("try", "-m", "halve it", "--json", cwd=toy)
    tried = json.loads(done.stdout)
    assert (tried["number"], tried["verdict"], "50 now" in tried["card"]) == (1, "kept", True)
    assert "Ignored, as they are not editable: check.py." in done.stderr
    assert [each["status"] for each in as_json("runs")] == ["open"]

    write(toy, TOY)
    assert as_json("restore", cwd=toy)["files"] == ["solver.py"]
    report = as_json("finish", cwd=toy)
    assert (report["status"], report["best"], len(report["experiments"])) == ("finished", 50, 1)
    assert report == as_json("show", started["run"]) | {"seconds": report["seconds"]}


@pytest.mark.slow
def test_python_drives_a_study_through_kills_and_neither_way_imports_a_model(toy, tmp_path):
    gate = write(tmp_path / "gate", {"empty": ""})
    settings = QUICK | {"writable": [str(gate)], "max_slowdown": 1e6, "timeout": 60}

    def python(code):
        edits = editing(50, WAITS.format(gate)).edits
        lead = f"import os, sys, time\nfrom onward import Candidate, Study\nedits = {edits}\n"
        return subprocess.run([sys.executable, "-c", lead + code], capture_output=True, text=True, cwd=toy)

    run = python(f"print(Study.start(**{settings}).run, flush=True); os.kill(os.getpid(), 9)").stdout.strip()
    submit = f"study = Study.open({run!r}); study.submit(Candidate('halve it', edits), key='k')\n"
    dying = python(f"{submit}while not os.path.exists('{gate}/reached'): time.sleep(0.01)\nos.kill(os.getpid(), 9)")
    assert dying.returncode == -9, dying.stderr
    (gate / "go").touch()
    commands = [["start", *as_flags(QUICK)], ["try", "-m", "x"], ["restore"], ["finish"]]
    done = python(
        f"{submit}report = study.finish(); study.close()\nfrom onward.cli import app\n"
        f"for words in {commands}: app(words, standalone_mode=False)\n"
        "loaded = [name for name in sys.modules if name.startswith(('onward.models', 'lang', 'openai', 'anthropic'))]\n"
        "print(report.best, len(report.experiments), loaded)"
    )
    assert done.stdout.endswith("50.0 1 []\n"), done.stderr


def test_a_reopened_study_starts_from_the_snapshot_and_still_knows_its_secrets(toy, kind, home, monkeypatch):
    write(toy, {"data.txt": "1", "settings.py": "API_KEY = 'q8Zr2LmX9vTb41KdWc7y'\n"})
    with Study.start(toy, **QUICK) as study:
        assert judged(study, editing(1, "open('data.txt', 'w').write('2')\n")).verdict == "failed"
    monkeypatch.setattr(secrets, "_memory", secrets._Memory())  # As in a new process.
    write(toy, {"data.txt": "3"})
    with Study.open(study.run) as study:
        reads = "COST += int(open('data.txt').read())\nimport settings\nprint(settings.API_KEY)\n"
        assert judged(study, editing(50, reads)).value == 51
        assert ("q8Zr2LmX" in study.card(), "[secret " in study.card()) == (False, True)
        study.finish()
    assert not (home / "runs" / study.run / "scratch").exists()


SUMMING = {
    "solver.py": "def total():\n    return 1234567, 100\n",
    "bench.py": "import solver\nprint('result: %d\\ninstructions: %d' % solver.total())\n",
}


def test_a_cost_with_no_check_and_no_result_to_compare_does_not_start(toy):
    write(toy, SUMMING | {"bench.py": "import solver\nprint('instructions:', 100)\n"})
    with pytest.raises(UsageError, match="there is no --check, and the benchmark shows no result"):
        Study.start(toy, **SETTINGS | {"metric": "instructions", "check": None})


def test_a_different_result_fails_until_the_user_allows_it(toy):
    candidate = Candidate("another answer", edits=[{"path": "solver.py", "old": "67, 100", "new": "68, 50"}])
    settings = SETTINGS | {"metric": "instructions", "check": "true", "self_check": False}
    with Study.start(write(toy, SUMMING), **settings) as study:
        assert "1234568" in study.verdict(study.submit(candidate).key).reason
    with Study.open(study.run, allow_different_results=True) as study:
        assert study.verdict(study.submit(candidate).key).verdict == "kept"
