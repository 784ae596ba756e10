import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from onward.errors import UsageError
from onward.formats.markup import code_block, commit_line, commit_subject
from onward.study.steps import TreeChange, steps_of
from onward.study.story import of_worth
from onward.testing import call
from onward.workspace.globs import Globs
from onward.workspace.project import Project
from onward.workspace.store import PLAIN, File, Store
from tests.projects import cli, commit, git, optimize, solver, write

TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "F6g7H8"
SUM = """cat parts/* | awk '{ n += $1 } END { print "cost:", n }'"""
PARTS = {"parts/a": "100\n", "parts/b": "60\n", "parts/c": "30\n", "parts/d": "10\n"}


def change(idea, path, content, **more):
    edit = {"content": f"{content}\n"} if content is not None else {"delete": True}
    return call("run_experiment", hypothesis=idea, edits=[{"path": f"parts/{path}", **edit}], **more)


def study(root, script, **settings):
    return optimize(root, script, **{"run": SUM, "check": "true", "edit": ["parts"], "sandbox": False} | settings)


def log(root, branch):
    """Oldest first: each commit's message and files."""
    commits = git(root, "rev-list", "--reverse", f"HEAD..{branch}").split()
    show = ("show", "--relative", "--name-only", "--format=")
    return [(git(root, "log", "-1", "--format=%B", each), git(root, *show, each).split()) for each in commits]


def repeated(text, root):
    command = re.search(r"(?s)\n(`{3,})sh\n(.*?)\n\1\n", text)[2]
    script = f'onward() {{ {shlex.quote(sys.executable)} -m onward "$@" --json; }}; {command}'
    done = subprocess.run(["sh", "-c", script], cwd=root, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return [json.loads(done.stdout)[key] for key in ("verdict", "baseline", "best")]


def test_each_change_is_a_commit_with_its_worth_and_the_pull_request_repeats_in_a_clone(tmp_path):
    root = commit(write(tmp_path / "p", PARTS))
    odd = f"fixup! Fixes #12, @ann `x`\n\nSigned-off-by: Bob [skip ci] {TOKEN}"
    script = [change("First a", "a", 80), change(odd, "b", None), change("Then a", "a", 50), change("Less c", "c", 10)]
    report = study(root, script, env=["NOTE=it's $(touch pwned) ```"], max_memory="3GB", timeout=50)
    assert "  Experiment 4, Less c: worth 22.2%." in report.lines()

    done = json.loads(cli("apply", "--branch", "perf/x", "--split", "--json", cwd=root).stdout)
    (shared, second, third) = commits = log(root, "perf/x")
    assert [files for _, files in commits] == [["parts/a"], ["parts/b"], ["parts/c"]]
    assert re.search(r"(?s)share a commit.*1, First a: later changes.*3, Then a: worth 30\.0%", shared[0])
    assert second[0].startswith('"fixup! Fixes # 12, @ ann `x` Signed-off-by: Bob (skip ci)')
    assert third[0].startswith("Less c\n\nExperiment 4, Less c: worth 22.2%.\n\nIn all, cost: 200 → 70")
    report.apply("whole")
    assert (len(log(root, "whole")), git(root, "diff", "whole", "perf/x"), git(root, "status", "-s")) == (1, "", "")

    text = report.pull_request("perf/x").read_text()
    assert done["pull_request"] == str(report.pull_request("perf/x"))
    assert "a gain of 65.0%, with no noise" in text
    assert "- Experiment 2, `` fixup! Fixes #12, @ann `x` Signed-off-by" in text
    assert "differ from this branch" not in text
    assert TOKEN[:12] not in text + git(root, "log", "--all")
    git(tmp_path, "clone", "-q", "p", "clone")
    assert repeated(text, tmp_path / "clone") == ["better", 200, 70]
    assert not list(tmp_path.rglob("pwned"))

    git(root, "merge", "-q", "perf/x~2")
    git(write(root, {"parts/d": "9\n"}), "commit", "-qam", "Mine")
    report.apply("rest", split=True, check=False)
    assert [files for _, files in log(root, "rest")] == [["parts/b"], ["parts/c"]]
    assert "differ from this branch" in report.pull_request("rest").read_text()


def test_values_come_last_a_dropped_change_has_no_commit_and_both_repeat_in_a_subfolder(tmp_path):
    root = commit(write(tmp_path / "top", {f"sub/{path}": text for path, text in PARTS.items()})) / "sub"
    bench = """(cat parts/[ab]; echo $n; [ -e parts/d ] && cat parts/c) | awk '{ s += $1 } END { print "cost:", s }'"""
    script = [change("Less c", "c", 20), change("Less a", "a", 50), change("No d", "d", None)]
    report = study(write(root, {"bench.sh": bench}), script, run="sh bench.sh", param=["n=1..2@2"], experiments=5)
    assert [each["dropped"] for each in report.ablation] == [True, False, False, False]

    report.apply("tuned", split=True)
    commits = log(root, "tuned")
    assert [files for _, files in commits] == [["parts/a"], ["parts/d"], ["onward-params.json"]]
    assert re.match(r"Set the parameters\n\n.* of the parameters: worth 0\.9%\.\nWith n=1\.", commits[-1][0])
    text = report.pull_request("tuned").read_text()
    assert "It needs `bench.sh`, which the branch does not hold." in text
    assert repeated(text, root.parent) == ["better", 192, 111]


def test_only_a_measured_patch_is_split_or_gets_a_pull_request(toy):
    report = optimize(commit(toy), [solver(50)], sandbox=False, env=[f"API_TOKEN={TOKEN}"], check=f"true {TOKEN}")
    for arguments, problem in (({}, "needs --branch"), ({"branch": "b", "experiment": 1}, "final patch")):
        with pytest.raises(UsageError, match=problem):
            report.apply(split=True, **arguments)
    report.apply("b", split=True, check=False)
    assert "cost 50: the whole gain." in log(toy, "b")[0][0]
    text = report.pull_request("b").read_text()
    assert (TOKEN[:12] in text, "is masked" in text, "--env API_TOKEN" in text) == (False, True, True)
    git(toy, "branch", "-D", "b")
    report.apply("b", 1, check=False)
    assert report.pull_request("b") is None


def test_edits_of_one_parent_are_steps_and_what_cannot_be_replayed_shares_the_last(tmp_path):
    store = Store(tmp_path / "store.git")
    store.create()

    def tree(text):
        return store.write((name, File(PLAIN, os.fsencode(each))) for name, each in zip("abc", text, strict=True))

    project = Project(tmp_path, store, tree("000"), Globs(["**"], tmp_path), Globs([], tmp_path))
    edits = [TreeChange(n, tree("000"), tree(text), is_priced=True) for n, text in enumerate(["100", "010", "001"], 1)]
    for final, expected in (
        ("111", [((1,), "100"), ((2,), "110"), ((3,), "111")]),
        ("121", [((1,), "100"), ((2, 3), "121")]),
    ):
        steps = steps_of(project, tree(final), edits, None)
        assert [(each.numbers, each.tree) for each in steps] == [(numbers, tree(text)) for numbers, text in expected]


@pytest.mark.parametrize(
    ("gain", "level", "direction", "worth"),
    [
        (9, 1, "minimize", "90.0%"),
        (10, 30, "maximize", "50.0%"),
        (-1, 101, "minimize", "-1.0%"),
        (5, 5, "maximize", "5 in the metric's units"),
    ],
)
def test_a_worth_is_a_share_of_the_metric_without_the_change(gain, level, direction, worth):
    assert of_worth(gain, level, direction) == f"worth {worth}"


def test_text_cannot_leave_its_block_or_give_orders_in_a_commit():
    assert code_block("a\n```\n# b", "sh") == "````sh\na\n```\n# b\n````"
    assert commit_subject("# no\ncomment") == '"# no comment"'
    assert commit_line("closes o/r#3 or GH-4, a@b.c") == "closes o/r# 3 or GH- 4, a@b.c"
