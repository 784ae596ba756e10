"""What Onward finds in a project, the faults that it plants, and the harnesses that it turns down."""

import json
import shutil
import subprocess
import tomllib

import pytest

import onward
from onward.cli.initial_file import initial_file
from onward.errors import UsageError
from onward.study.harness.planting import SourceFile
from onward.syntax.languages import language_of, parse
from tests.harnesses import BENCH, COMMANDS, HARNESS, PROJECT, SOURCE, brief_audits  # noqa: F401
from tests.projects import PYTHON, write

LAYOUTS = {
    "pytest": (
        {"src/a/__init__.py": "", "tests/test_a.py": "def test_a(benchmark): pass", ".venv/bin/python": ""},
        {"check": "PYTHONPATH=src .venv/bin/python -m pytest -q", "edit": ["src/**/*.py"]},
        ["(pytest-benchmark)", '# metric_file = "out.json"', "Missing: pytest seems not to be installed"],
    ),
    "unittest and asv": (
        {"a.py": "", "tests/__init__.py": "", "tests/test_a.py": "import unittest", ".venv/bin/python": ""}
        | {"asv.conf.json": "{}", "benchmarks/a.py": "def time_a(): pass"},
        {"check": ".venv/bin/python -m unittest discover -s tests -t .", "edit": ["*.py"]},
        ["benchmarks/a.py (asv)"],
    ),
    "npm": (
        {
            "package.json": "\ufeff"
            + json.dumps({"scripts": {"test": "jest", "build": "tsc", "bench\n": "x"}, "devDependencies": {"a": "1"}}),
            "yarn.lock": "",
            "src/a.ts": "",
        },
        {"check": "CI=1 npm test", "build": "npm run build", "edit": ["src/**/*.ts"]},
        ["(an npm script)", "Run `yarn install`"],
    ),
    "a broken package.json": ({"package.json": "[", "a.js": ""}, {"edit": ["*.js"]}, ["Missing: tests"]),
    "cargo": (
        {"Cargo.toml": "", "src/lib.rs": "", "benches/b.rs": 'c.bench_function("sum", f);'},
        {"check": "cargo test --offline", "edit": ["src/**/*.rs"]},
        ['# run = "cargo bench --offline --bench b sum"'],
    ),
    "go": (
        {"go.mod": "", "p/a.go": "", "p/a_test.go": "func BenchmarkSum(b *testing.B) {}", "tools/setup.py": ""},
        {"check": "go test ./...", "edit": ["p/**/*.go", "!p/a_test.go"]},
        ["-bench '^BenchmarkSum$' -benchmem ./p", '# metric = "BenchmarkSum"'],
    ),
    "make": (
        {"Makefile": "all:\r\ncheck: all\r\n", "a.c": ""},
        {"check": "make check", "build": "make", "edit": ["*.c"]},
        ["Missing: a benchmark"],
    ),
    "cmake": (
        {"CMakeLists.txt": "enable_testing()", "a.cpp": ""},
        {
            "check": "ctest --test-dir build/onward --output-on-failure",
            "build": "cmake -S . -B build/onward -DCMAKE_BUILD_TYPE=Release && cmake --build build/onward",
            "edit": ["*.cpp"],
        },
        [],
    ),
}


@pytest.mark.parametrize(("files", "settings", "comments"), LAYOUTS.values(), ids=LAYOUTS)
def test_init_writes_what_it_finds_and_comments_on_the_rest(tmp_path, files, settings, comments):
    text, _, _ = initial_file(write(tmp_path / "project", files))
    assert tomllib.loads(text)["optimize"] == settings
    assert [each for each in comments if each not in text] == []


PROGRAMS = {
    "a.py": (
        "def f(a):\n    if a[0] < 3:\n        a.append(a[0] + 1)\n    return a\nprint(f([1]))\n",
        f"{PYTHON} a.py",
    ),
    "a.js": (
        "function f(a) {\n  if (a[0] < 3)\n    { a.push(a[0] + 1); }\n  return a; }\nconsole.log(f([1]));\n",
        "node a.js",
    ),
    "a.ts": (
        "const f = (a: number[]) => {\n  if (a[0] < 3)\n    { a.push(a[0] + 1); }\n  return a; };\n",
        None,
    ),
    "a.c": (
        "int f(int *a) { int n = 0;\n  if (a[0] < 3)\n    { a[1] = a[0] + 1; }\n  return a[1] ? a[1] : n; }\n"
        'int printf(const char *, ...);\nint main(void) { int a[2] = {1, 7}; printf("%d", f(a)); return 0; }\n',
        "cc -Werror=declaration-after-statement a.c -o a && ./a",
    ),
    "a.rs": (
        "fn f(mut a: Vec<i32>) -> Vec<i32> {\n  if a[0] < 3\n    { a.push(a[0] + 1); }\n  a }\n"
        'fn main() { println!("{:?}", f(vec![1])); }\n',
        "rustc a.rs && ./a",
    ),
    "a.go": (
        "package main; func f(a []int) []int {\n  if a[0] < 3 {\n    a[1] = a[0] + 1 }\n  return a }\n"
        "func main() { println(f([]int{1, 7})[1]) }\n",
        "go run a.go",
    ),
}


@pytest.mark.parametrize(
    "path", [pytest.param(each, marks=[pytest.mark.slow] * (each in ("a.rs", "a.go"))) for each in PROGRAMS]
)
def test_planted_bugs_change_the_result_a_trap_crashes_and_a_slowdown_changes_nothing(tmp_path, path):
    text, command = PROGRAMS[path]
    source = SourceFile(path, text.encode())
    bugs = source.bugs(2, 3)
    harmless = [source.with_spin(1, 4, 1000), source.with_waste(1, 4, 1000)]
    planted = [*map(source.with_bug, bugs), source.with_trap(bugs[0]), *harmless]
    assert len(set(planted)) >= 6
    assert not any(parse(language_of(path), each).root_node.has_error for each in planted)
    if not (command and shutil.which(command.split()[0])):
        return

    def result(data):
        done = subprocess.run(command, shell=True, cwd=write(tmp_path, {path: data}), capture_output=True)
        return None if done.returncode else done.stdout + done.stderr * path.endswith(".go")

    original = result(text)
    assert original
    assert [result(each) for each in harmless] == [original] * 2
    assert result(source.with_trap(bugs[0])) is None
    assert {None, original}.isdisjoint(result(source.with_bug(each)) for each in bugs)


WASTEFUL = "    for _ in range(5_000_000): pass\n    results = ["
FAULTS = {
    "short: Only": BENCH.replace("range(600)", "range(9)"),
    "holdout: It works without.*FAILED   seeded": BENCH.replace("zlib.crc32(repr(results).encode())", "seed"),
    "on target": BENCH.replace("    results = [", WASTEFUL),
    "slowdown": BENCH.replace("time.process_time() - start", "0.01 + (time.process_time() - start) / 100"),
    "planted bugs: It caught 0": BENCH.replace("repr(results)", "repr(texts)"),
}


@pytest.mark.parametrize(("test", "bench"), FAULTS.items(), ids=["short", "seed", "target", "slowdown", "bugs"])
def test_an_unsound_harness_fails_the_test_that_it_should(tmp_path, home, test, bench):
    root = write(tmp_path / "project", PROJECT | HARNESS | {"onward_bench/bench.py": bench})
    settings = {"run": COMMANDS["run"], "metric": "seconds", "minimize": True}
    settings |= {"holdout": COMMANDS["run"]} if "holdout" in test else {}
    settings |= {"check": COMMANDS["check"]} if "bugs" in test else {}
    with pytest.raises(UsageError, match=f"(?s)FAILED   {test}"):
        onward.Study.start(root, test_harness=True, **settings)
    assert not list((home / "runs").iterdir())


@pytest.mark.parametrize(
    ("build", "test"),
    [
        pytest.param(None, "on target: The benchmark works", id="with no build"),
        pytest.param(f"{PYTHON} src/words/*.py", "slowdown: .* ignores edits", id="built", marks=pytest.mark.slow),
    ],
)
def test_a_benchmark_that_runs_a_stale_copy_fails_although_the_check_tests_the_source(tmp_path, build, test):
    copies = {f"{each}/words/__init__.py": SOURCE for each in ("src", "site-packages")}
    root = write(tmp_path / "project", PROJECT | HARNESS | copies)
    (root / "src/words.py").unlink()
    (root / ".gitignore").write_text("site-packages")
    settings = {"run": COMMANDS["run"].replace("=src", "=site-packages"), "check": COMMANDS["check"], "build": build}
    with pytest.raises(UsageError, match=f"FAILED   {test}"):
        onward.Study.start(root, test_harness=True, metric="seconds", minimize=True, edit=["src"], **settings)


def test_a_harness_for_memory_must_notice_wasted_memory(tmp_path):
    source = "kept = []\n\n\ndef tally(text):\n    kept.append(text * 2000)\n    return len(kept[-1]) + 1\n"
    printed = BENCH.replace("seconds={time.process_time() - start:.6f}", "memory_mb={len(words.kept[0]) / 1e6}")
    root = write(tmp_path / "project", {"src/words.py": source, "onward_bench/bench.py": printed})
    with pytest.raises(UsageError, match="FAILED   wasted memory"):
        onward.Study.start(root, run=COMMANDS["run"], metric="memory_mb", minimize=True, test_harness=True)
