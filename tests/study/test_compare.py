"""Two revisions of a repository, measured side by side."""

import json
import os
import py_compile
import random
from collections import Counter
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import onward
from onward.config.optimize import OptimizeSettings
from onward.errors import OnwardError, UsageError
from onward.study.comparison import PairedTest
from onward.study.evaluator_files import Roles
from onward.study.imports import CODE
from onward.study.sides import benchmark_files
from onward.workspace.revisions import store_revisions
from onward.workspace.store import PLAIN, Store, TreeEntry
from tests.projects import PYTHON, SETTINGS, TOY, as_flags, cli, commit, fingerprint, git, write

FLAGS = {key: SETTINGS[key] for key in ("run", "metric", "minimize")}
SHELL = {"solver.sh": "cost=100\n", "bench.sh": ". ./solver.sh; echo cost=$cost\n"}


def costing(cost):
    return {"solver.py": TOY["solver.py"].replace("100", str(cost))}


def history(root, *versions):
    for files in versions:
        for name in [name for name, content in files.items() if content is None]:
            (root / name).unlink()
        commit(write(root, {name: content for name, content in files.items() if content is not None}))
    return root


def compare(root, *revisions, **settings):
    return onward.compare(*revisions or ["HEAD~1", "HEAD"], path=root, **FLAGS | {"run": "sh bench.sh"} | settings)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "project"


def test_a_gain_shows_under_the_bases_benchmark_and_the_repository_stays_untouched(root, home, kind):
    history(root, TOY, costing(80) | {"bench.py": "print('METRIC cost=1')\n"})
    write(root, costing(999) | {"untracked.py": ""})
    before = fingerprint(root)
    result = compare(root, run=SETTINGS["run"], check=SETTINGS["check"])
    assert (result.verdict, result.baseline, result.best) == ("better", 100, 80)
    assert (result.gain, result.change["percent"]) == ({"low": 20, "high": 20, "confidence": 1}, -20)
    assert result.benchmark == {"the base": ["bench.py"]}
    assert fingerprint(root) == before
    assert not list(home.rglob("store.git"))


def test_the_command_fails_if_worse_and_imports_no_model(root):
    write(
        history(root, SHELL | {"onward.toml": 'run = "sh bench.sh"\nmodel = "openai:x"\n'}), {"solver.sh": "cost=150"}
    )
    flags = as_flags({"metric": "cost", "minimize": True, "fail_if_worse": True, "json": True, "markdown": True})
    done = cli("compare", "HEAD", *flags, cwd=root, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    shown = json.loads(done.stdout)
    assert (done.returncode, shown["verdict"], shown["baseline"], shown["best"]) == (1, "worse", 100, 150)
    assert shown["gain"]["high"] == -50
    assert "| 100 | 150 | +50.0% (exact) | 4 |" in shown["markdown"]
    assert "onward.study.sides" in done.stderr
    assert "langchain" not in done.stderr
    assert "onward.models" not in done.stderr


def test_an_editable_install_imports_each_side_and_never_the_users_bytecode(root, kind):
    bench = "import tool\nprint('cost =', tool.COST)\n"
    history(root, {"bench.py": bench, ".gitignore": "__pycache__", "src/tool/__init__.py": "COST = 5\n"})
    py_compile.compile(root / "src/tool/__init__.py")
    history(root, {"src/tool/__init__.py": "COST = 7\n"})
    result = compare(root, run=f"{PYTHON} bench.py", env=[f"PYTHONPATH={root / 'src'}"])
    assert (result.baseline, result.best) == (5, 7)


def test_a_package_that_is_installed_as_a_copy_is_refused(root, tmp_path):
    site = write(tmp_path / "site", {"tool.py": "COST = 5\n"})
    bench = "import tool\nprint('cost =', tool.COST)\n"
    history(root, {"bench.py": bench, "src/tool.py": "COST = 5\n"}, {"src/tool.py": "COST = 7\n"})
    with pytest.raises(UsageError, match="imports another copy"):
        compare(root, run=f"{PYTHON} bench.py", env=[f"PYTHONPATH={site}"], readable=[str(site)])


def test_each_side_is_built_from_its_own_files_and_a_stale_binary_is_refused(root):
    history(root, {"a.c": "1\n", "b.c": "2\n", ".gitignore": "tool\n"}, {"b.c": None, "c.c": "345\n"})
    write(root, {"tool": "#!/bin/sh\necho cost=9\n", "d.c": "untracked"}).joinpath("tool").chmod(0o755)
    build = "[ tool -nt a.c ] || printf '#!/bin/sh\\necho cost=%s\\n' $(cat *.c | wc -c) > tool"
    result = compare(root, run="./tool", build=build)
    assert (result.verdict, result.baseline, result.best) == ("worse", 4, 6)
    with pytest.raises(UsageError, match="nothing rebuilds tool"):
        compare(root, run="./tool")


def test_in_a_subfolder_a_change_beside_it_counts(root):
    bench = '. ../lib/cost.sh; echo "{\\"cost\\": $cost}" > out.json\n'
    history(root, {"app/bench.sh": bench, "lib/cost.sh": "cost=9\n"}, {"lib/cost.sh": "cost=3\n"})
    result = compare(root / "app", metric_file="out.json")
    assert (result.baseline, result.best) == (9, 3)


def test_a_file_may_become_a_folder_and_a_folder_a_file(root):
    history(root, {"bench.sh": "echo cost=$(cat a b a/x b/x 2>/dev/null)\n", "a": "1", "b/x": "2"})
    git(root, "rm", "-q", "a", "b/x")
    result = compare(write(root, {"a/x": "3", "b": "4"}), "HEAD")
    assert (result.baseline, result.best) == (12, 43)


def test_the_user_can_say_what_is_benchmark_and_whose(root):
    history(root, SHELL, {"solver.sh": "cost=50\n", "bench.sh": ". ./solver.sh; echo cost=$((cost * 3))\n"})
    choices = [{"benchmark_from": "new"}, {"benchmark": "!bench.sh"}, {"benchmark": ["*.sh"]}]
    results = [compare(root, **each) for each in choices]
    assert [(each.baseline, each.best) for each in results] == [(300, 150), (100, 150), (100, 100)]
    assert results[-1].verdict == "same"


def test_a_failing_side_is_named_with_its_output(root):
    history(root, SHELL, {"solver.sh": "echo no luck; exit 3\n"}, {"solver.sh": "cost=1\n"})
    with pytest.raises(OnwardError, match=r"(?s)On the new side, HEAD~1 .*--run .* 3.*no luck"):
        compare(root, "HEAD~2", "HEAD~1")
    with pytest.raises(UsageError, match="On the base, HEAD~1"):
        compare(root)
    with pytest.raises(OnwardError, match=r"On the new side, HEAD .*--check"):
        compare(root, "HEAD~2", "HEAD", check=". ./solver.sh; [ $cost = 100 ]")


def test_bad_input_gets_a_remedy(root, tmp_path):
    history(root, SHELL, {"solver.sh": "cost=1\n"})
    git(tmp_path, "clone", "-q", "--depth=1", root.as_uri(), "shallow")
    cases = [
        (root, ["nowhere"], {}, "'nowhere' is no commit"),
        (root, ["--all"], {}, "is no commit"),
        (root, ["HEAD", ""], {}, "is no commit"),
        (root, ["HEAD:solver.sh"], {}, "is no commit"),
        (root, ["HEAD~1..HEAD"], {}, "two ends"),
        (tmp_path / "shallow", ["HEAD~1"], {}, "fetch --unshallow"),
        (write(tmp_path / "plain", SHELL), ["HEAD"], {}, "not in a git repository"),
        (root, [], {"benchmark": "typo/*"}, "matches no file"),
        (root, [], {"benchmark_from": "old"}, "base or new"),
        (root, [], {"pairs": 0}, "--pairs"),
        (root, [], {"edit": "*"}, "not a setting"),
    ]
    for folder, revisions, settings, message in cases:
        with pytest.raises(UsageError, match=message):
            compare(folder, *revisions, **settings)


def test_revisions_have_their_own_large_files_submodules_and_line_endings(root, tmp_path):
    inner, large = history(tmp_path / "inner", {"lib": "old"}), b"\0" * (3 << 20)
    history(root, {"same": large, "grows": large, ".gitattributes": "text eol=crlf\n", "text": "a\n"})
    git(root, "submodule", "add", "-q", str(inner), "sub")
    commit(root)
    history(root / "sub", {"lib": "new"})
    history(root, {"grows": large + b"x", "added": large, "text": "b\n"})
    store = Store(tmp_path / "store.git")
    store.create()
    before = fingerprint(root)
    working, old = (dict(store.load(store.entries(tree))) for tree in store_revisions(root, store, ["HEAD~1"]))
    assert [old[path].data for path in ("sub/lib", "grows", "text")] == [b"old", large, b"a\r\n"]
    assert (working["sub/lib"].data, working.keys() - old.keys(), "same" in working) == (b"new", {"added"}, False)
    assert fingerprint(root) == before
    (root / "sub/.git").unlink()
    with pytest.raises(UsageError, match="submodule update"):
        store_revisions(root, store, ["HEAD~1", "HEAD"])


@pytest.mark.parametrize(
    ("run", "check", "files", "expected"),
    [
        ("python job.py", None, "job.py helper.py", ""),
        ("python job.py input.txt", None, "job.py input.txt", "input.txt"),
        ("python train.py --config model.yaml", None, "train.py model.yaml", ""),
        ("python bench.py", None, "bench.py README.md .gitignore", ""),
        ("wc -c < data.csv", None, "data.csv", ""),
        ("python run.py", None, "run.py lib.py data/a.txt data/load.py prompt.txt", "run.py data/a.txt"),
        ("python -m tool.measure", None, "tool/measure.py tool/core.py tool/eval.py", "tool/measure.py"),
        ("python bench.py", "mypy job.py score.py", "bench.py job.py score.py", "bench.py"),
        ("make time", "make test", "Makefile a.c benches/x.in tests/a.c", "benches/x.in tests/a.c"),
        ("go test -bench .", None, "a.go a_test.go workbench.go", "a_test.go"),
        ("python go.py", None, "lib.py +go.py +fast.py", "go.py"),
        ("python go.py", None, "lib.py ?go.py ?prompt.txt ?bench/a.py ?tests/b.py", "go.py prompt.txt bench/a.py"),
        ("python runner.py", None, "runner.py setup.py", ""),
        ("python job.py", None, "job.py ?bench/later.py", ""),
        ("python job.py", None, "job.py lib.py", ""),
        ("python bench.py", None, "bench.py lib.py gen.py", "bench.py gen.py"),
    ],
)
def test_the_benchmark_is_told_from_the_program(run, check, files, expected):
    """A file with + is only on the second side, and one with ? only in the working tree."""

    def having(marks):
        return {name.lstrip("+?"): TreeEntry(PLAIN, "") for name in files.split() if name[0] not in marks}

    settings = OptimizeSettings(run=run, check=check, metric="x", direction="minimize", edit="**")
    script = "import lib, gen, tool.core, score\nopen('prompt.txt'), glob('data/*')\nprint('x:', 1)"
    texts = {path: script if path.split("/")[-1][:-3] in run else "" for path in having("") if CODE.search(path)}
    roles = Roles(Path(), having(""), texts, settings)
    assert benchmark_files(roles, having("+?"), having("?"), having("")) == set(expected.split())


def verdicts(draw, trials=1000, min_gain=0):
    test, chance, found = PairedTest(-1, 0.05, 40), random.Random(1), Counter()
    for _ in range(trials):
        pairs = [draw(chance)]
        while not test.is_settled(pairs, min_gain):
            pairs.append(draw(chance))
        found[test.verdict(pairs, min_gain)] += 1 / trials
    return found


@pytest.mark.parametrize(
    "noise", [lambda r: r.gauss(100, 10), lambda r: r.paretovariate(1), lambda r: r.choice([1, 2])]
)
def test_equal_sides_are_seldom_told_apart_whatever_the_noise(noise):
    found = verdicts(lambda chance: (noise(chance), noise(chance)))
    assert found["better"] + found["worse"] <= 0.05


def test_noise_hides_neither_a_clear_change_nor_that_there_is_none():
    def shifted(change, noise, **more):
        return verdicts(lambda chance: (chance.gauss(100, noise), chance.gauss(100 + change, noise)), 100, **more)

    assert shifted(-5, 3)["better"] > 0.9
    assert shifted(5, 3)["worse"] > 0.9
    assert shifted(0, 1)["same"] > 0.9
    assert shifted(5, 1, min_gain=10)["same"] > 0.9
    assert shifted(3, 30)["inconclusive"] > 0.9


@pytest.mark.parametrize("usual", [90, 100])
def test_bad_runs_that_undo_the_usual_result_are_neither_better_nor_the_same(usual):
    found = verdicts(
        lambda chance: (chance.gauss(100, 1), chance.gauss(usual if chance.random() > 0.3 else 2000, 1)), 100
    )
    assert found["better"] + found["same"] < 0.1
    assert found["worse"] > 0.8


def test_a_fixed_case_is_named_among_flaky_ones(root):
    bench = """. ./solver.sh; total=$fixed; echo CASE fixed=$fixed
for n in $(od -An -N24 -tu1 /dev/urandom); do i=$((i + 1)); total=$((total + n % 2)); echo CASE flaky$i=$((n % 2)); done
echo METRIC passed=$total"""
    history(root, {"bench.sh": bench, "solver.sh": "fixed=0"}, {"solver.sh": "fixed=1"})
    result = onward.compare("HEAD~1", path=root, run="sh bench.sh", metric="passed", maximize=True)
    assert "better (`fixed`" in result.reason
    assert result.verdict != "worse"


def test_a_noisy_change_of_docs_is_the_same_and_names_stay_text_in_markdown(root):
    name = "bench/`<b>@you|[a](b)\n# x.txt"
    noisy = {"bench.sh": "echo cost=$(od -An -N2 -tu2 /dev/urandom)\n", "lib.sh": ""}
    history(root, noisy, {"README.md": "Hello", name: ""})
    git(root, "branch", "`<img>@me`")
    result = compare(root, "HEAD~1", "`<img>@me`", pairs=10, error_rate=0.004)
    assert result.verdict == "same" or result.gain["low"] * result.gain["high"] > 0  # As in 2 of 1,024 cases.
    tokens = [each for block in MarkdownIt().enable("table").parse(result.markdown()) for each in block.children or ()]
    assert {each.type for each in tokens} == {"text", "code_inline"}
    assert not any("@" in each.content for each in tokens if each.type == "text")
