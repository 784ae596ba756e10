"""Profiles of real commands. The metrics are constants, so that no test waits for a verdict on a noisy time."""

import json
import os
import sys
from pathlib import Path

import pytest

from onward import Candidate, Study
from onward.errors import UsageError
from onward.study.profile import run as profiling
from onward.study.profile.places import short_name
from onward.study.profile.samples import Stack, split
from onward.study.profile.text import CARD_CHARS
from tests.projects import cli, fingerprint, write

PYTHON = Path(sys.executable).resolve()
LIBRARY = """\
import json


def has(items, item):
    return item in items


def dump(rows):
    return json.dumps(rows)


def prepare():
    return sum(each * each for each in range(300_000))


def search(items):
    for _ in range(100): dump(items)
    return [has(items, each) for each in items]


SECONDS = 0.125
"""
BENCH = """\
import time

import library

library.prepare()
time.perf_counter()
library.search(list(range(3000)))
time.perf_counter()
print(f"METRIC seconds={library.SECONDS}")
"""
SCRIPT = """\
function slow(items) {
  let found = 0;
  for (let each = 0; each < items.length; each++) for (const other of items) found += (each ^ other) & 1;
  return found;
}
exports.search = function (items) {
  return slow(items) + slow(items) + slow(items);
};
"""
NODE_BENCH = 'require("./library.js").search([...Array(2500).keys()]);\nconsole.log("METRIC seconds=0.125");\n'
NATIVE = {
    "words.c": "#include <stdlib.h>\n#include <string.h>\n"
    "__attribute__((noinline)) int seen(char **words, int count, const char *word) {\n"
    "    for (int at = 0; at < count; at++)\n"
    "        if (strcmp(words[at], word) == 0) return 1;\n"
    "    return 0;\n}\n"
    "int distinct(char (*all)[8], int count) {\n"
    "    char **words = malloc(8000000);\n"
    "    int found = 0;\n"
    "    for (int at = 0; at < count; at++)\n"
    "        if (!seen(words, found, all[at])) words[found++] = all[at];\n"
    "    return found;\n}\n",
    "bench.c": "#include <stdio.h>\nint distinct(char (*)[8], int);\nchar all[2000][8];\n"
    'int main() { for (int at = 0; at < 2000; at++) sprintf(all[at], "%d", at);\n'
    '  printf("%d words\\nMETRIC seconds=0.125\\nMETRIC heap_mb=8\\n", distinct(all, 2000)); }\n',
    "Makefile": "CFLAGS = -O2\nbench: bench.o words.o\n\t$(CC) -s -o $@ $^\n",
}


@pytest.fixture
def project(tmp_path):
    return write(tmp_path / "my projé", {"library.py": LIBRARY, "bench.py": BENCH, "check.py": "print('fine')\n"})


def started(root, **settings):
    usual = {"run": f"{PYTHON} bench.py", "edit": ["library.*"], "metric": "seconds", "check": "echo fine"}
    return Study.start(root, minimize=True, self_check=False, **usual | settings)


def native(tmp_path, **settings):
    root = write(tmp_path / "my projé", NATIVE)
    return started(root, **{"run": "./bench", "build": "make", "edit": ["words.c"]} | settings)


def profiled(study):
    (profile,) = study.profiles()
    assert not profile.problem
    return {each.name: each for each in profile.functions}


def runs_of_the_profiler(study):
    return study.context.journal.database.value("SELECT count(*) FROM evaluations WHERE command = 'profile'")


def without(monkeypatch, tmp_path, *programs):
    """A PATH that has every other program."""
    folder = tmp_path / "-".join(programs)
    folder.mkdir()
    for each in (each for part in os.environ["PATH"].split(":") for each in Path(part).glob("*")):
        if each.name not in programs and not (folder / each.name).is_symlink():
            (folder / each.name).symlink_to(each)
    monkeypatch.setenv("PATH", str(folder))


def test_python_gets_hot_lines_callers_and_counts_and_its_set_up_is_left_out(project, kind):
    before = fingerprint(project)
    with started(project, run=f"cd '{project}' && PYTHONPATH=. {PYTHON} bench.py") as study:
        functions, text = profiled(study), study.profile()
        has, dump = functions["has"], functions["dump"]
        # Their order varies, and a sample that Python notices after a short function has returned goes to its caller.
        assert {each.symbol for each in study.state.hot} - {"search"} == {"has", "dump"}
        assert (has.calls, has.lines[0].source) == (3000, "return item in items")
        assert (has.callers[0].name, has.callers[0].calls) == ("search", 3000)
        assert (dump.lines[0].into, dump.own == dump.total > 0) == ("json.dumps", True)
        assert (functions["prepare"].total, "in prepare" in text.partition("Left out as start-up")[2]) == (0, True)
        assert functions["search"].total > 0.9 > functions["search"].own
        focused = study.profile("library.py:dump")
        assert ("line 9: return json.dumps(rows)" in focused, "line 5" in focused) == (True, False)
        assert "No sampled function or file is called 'absent'" in study.profile("absent")
        assert runs_of_the_profiler(study) == 1
    assert fingerprint(project) == before


def test_threads_and_a_pools_workers_are_profiled_under_a_script_that_sets_its_own_path(project):
    bench = (
        "import concurrent.futures, multiprocessing, library\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool: pool.apply(library.search, [list(range(3000))])\n"
        "with concurrent.futures.ThreadPoolExecutor(1) as pool: pool.submit(library.prepare).result()\n"
        "print('METRIC seconds=0.125')\n"
    )
    write(project, {"bench.py": bench, "bench.sh": "PYTHONPATH=. python3 bench.py\n"})
    with started(project, run="sh bench.sh", env=[f"PATH={PYTHON.parent}:/usr/bin:/bin"]) as study:
        functions = profiled(study)
    assert min(functions["has"].own, functions["prepare"].own) > 0.02


def test_the_card_opens_with_the_profile_and_only_a_kept_edit_makes_another(project):
    def card_after(*arguments):
        done = cli(*arguments, "--json", cwd=project)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["card"]

    flags = ["--run", f"{PYTHON} bench.py", "--metric", "seconds", "--minimize", "--edit", "library.py"]
    first = card_after("start", *flags, "--check", "echo fine", "--no-self-check").partition("\n\n")[0]
    assert (first.startswith("Profile."), "has (library.py:4)" in first, len(first) <= CARD_CHARS) == (True,) * 3
    write(project, {"library.py": LIBRARY.replace("0.125", "0.175")})
    assert card_after("try", "-m", "worse").startswith(first)
    write(project, {"library.py": "\n" + LIBRARY.replace("0.125", "0.115")})
    assert "has (library.py:5)" in card_after("try", "-m", "better")

    shown = json.loads(cli("profile", "--experiment", "0", "--focus", "has", "--json", cwd=project).stdout)
    assert "has (library.py:4)" in shown["text"]
    assert {each["name"]: each["calls"] for each in shown["profiles"][0]["functions"]}["has"] == 3000
    with Study.open(shown["run"]) as study:
        assert runs_of_the_profiler(study) == 2
        assert "has (library.py:5)" in cli("profile", cwd=project).stdout  # Although this process holds the run.
    write(project, {"library.py": LIBRARY.replace("return item in items", "raise KeyError('gone')")})
    broken = cli("profile", "--current", cwd=project)
    assert (broken.returncode, "KeyError: 'gone'" in broken.stdout) == (1, True)
    assert "There is no experiment 9" in cli("profile", "--experiment", "9", cwd=project).stderr


@pytest.mark.parametrize(
    ("files", "run"),
    [
        ({"library.py": LIBRARY, "bench.py": "import library\nwhile 1: library.search([0])\n"}, f"{PYTHON} bench.py"),
        (
            {"library.js": SCRIPT, "bench.js": 'for (;;) require("./library.js").search([...Array(900)]);'},
            "node bench.js",
        ),
    ],
)
def test_a_benchmark_that_does_not_end_is_profiled_for_a_while(tmp_path, monkeypatch, files, run):
    for name in ("_SAMPLING_SECONDS", "_COUNTING_SECONDS"):
        monkeypatch.setattr(profiling, name, 1)
    endless = f'if [ "$ONWARD_PROFILER" ]; then {run}; fi; echo METRIC seconds=0.125'
    with started(write(tmp_path / "project", files), run=endless) as study:
        assert ("Only the first" in study.profile(), profiled(study)["search"].total > 0.3) == (True, True)


def test_javascript_is_profiled_through_a_script_that_sets_its_own_options(tmp_path, monkeypatch):
    monkeypatch.setattr(profiling, "_MUCH_BACKGROUND", 0)
    files = {"library.js": SCRIPT, "bench.js": NODE_BENCH, "bench.sh": "NODE_OPTIONS=--no-warnings node bench.js\n"}
    with started(write(tmp_path / "my projé", files), run="sh bench.sh") as study:
        slow = profiled(study)["slow"]
        assert (study.state.hot[0][:2], slow.calls, slow.lines[0].number) == (("library.js", "slow"), 3, 3)
        assert slow.callers[0].name == "search"
        assert "of the CPU time, on other threads" in study.card()


def test_compiled_javascript_is_traced_to_its_source_by_its_map(tmp_path):
    mappings = ";".join(["AAEA", *["AACA"] * SCRIPT.count("\n")])  # Each line lies two further down in the source.
    files = {
        "src/library.ts": f"type Items = number[];\n\n{SCRIPT}",
        "library.js": f"{SCRIPT}//# sourceMappingURL=library.js.map\n",
        "library.js.map": json.dumps({"version": 3, "sources": ["src/library.ts"], "names": [], "mappings": mappings}),
        "bench.js": NODE_BENCH,
    }
    with started(write(tmp_path / "project", files), run="node bench.js", edit=["src/*.ts"]) as study:
        slow = profiled(study)["slow"]
    assert (slow.path, slow.start, slow.calls, slow.lines[0].number) == ("src/library.ts", 3, 3, 5)


@pytest.mark.parametrize("missing", ["nothing", "perf"])
def test_a_stripped_program_gets_lines_and_counts_from_a_build_of_its_own(tmp_path, monkeypatch, missing):
    without(monkeypatch, tmp_path, missing)
    with native(tmp_path) as study:
        seen = profiled(study)["seen"]
        assert (seen.own > 0.5, seen.lines[0].number, seen.callers[0].name) == (True, 5, "distinct")
        assert "strcmp" in seen.callees[0].name
        assert missing != "perf" or (seen.calls, "by callgrind" in study.profile()) == (2000, True)


def test_without_debug_information_functions_are_matched_by_name(tmp_path, monkeypatch):
    without(monkeypatch, tmp_path, "perf")
    with native(tmp_path, build="COMPILER_PATH= cc -O2 bench.c words.c -o bench") as study:
        seen = profiled(study)["seen"]
        assert (seen.own > 0.5, seen.lines, "take debug information" in study.profile()) == (True, [], True)


def test_a_missing_profiler_is_named_and_is_used_once_it_is_installed(tmp_path, monkeypatch):
    with monkeypatch.context() as lacking:
        without(lacking, tmp_path, "perf", "valgrind")
        with native(tmp_path) as study:
            study.refresh_profile()
            assert "Install linux-perf or valgrind" in study.card().partition("\n")[0]
    with Study.open(study.run) as study:
        study.refresh_profile()
        assert runs_of_the_profiler(study) == 1
        assert "seen (words.c:3)" in study.profile()


def test_a_memory_metric_gets_a_profile_of_memory_and_not_of_time(project, tmp_path):
    library = LIBRARY + "\n\ndef load():\n    return [bytes(1000) for _ in range(5000)]\n"
    bench = "import library, time\nkept = library.load()\ntime.sleep(0.2)\n"  # Memory is looked at now and then.
    bench += "library.search(list(range(900)))\nprint('METRIC heap_mb=5')\n"
    with started(write(project, {"library.py": library, "bench.py": bench}), metric="heap_mb") as study:
        study.refresh_profile()
        assert (study.state.hot[0].symbol, study.card().startswith("Profile. Memory held")) == ("load", True)
    with native(tmp_path / "c", metric="heap_mb") as study:
        assert profiled(study)["distinct"].lines[0].source == "char **words = malloc(8000000);"


def test_the_output_of_a_users_profiler_is_bounded_and_masked_and_names_the_hot_code(project):
    secret = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
    command = f"echo '80% dump'; echo '15% has'; echo token ghp_\"{secret[4:]}\"; seq 100000"
    with started(project, profile=command, metric="seconds") as study:
        study.refresh_profile()
        text, card = study.profile(), study.card()
        assert ("80% dump" in text, secret in text + card, len(text) < 7000) == (True, False, True)
        assert card.index("80% dump") < card.index("at the start") < CARD_CHARS + 100
        assert [each.symbol for each in study.state.hot] == ["dump", "has"]
    with Study.open(study.run, profile="echo no such tool >&2; exit 3") as study:
        assert study.profile() == "No profile. --profile exited with status 3.\n  | no such tool"
    with Study.open(study.run, profile="") as study:
        assert "has (library.py:4)" in study.profile()


def test_a_profiler_in_the_projects_file_needs_consent_outside_the_sandbox(project):
    write(project, {"onward.toml": 'sandbox = false\nprofile = "echo mine"\n'})
    with pytest.raises(UsageError, match='profile = "echo mine"'):
        started(project)


def test_a_profile_never_runs_beside_a_timed_evaluation(project, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    run = f"mkdir {shared}/busy || touch {shared}/overlap; {PYTHON} -c 'import library'; sleep 0.1; rmdir {shared}/busy"
    run += "; echo METRIC seconds=$(tail -c 6 library.py)"
    with started(project, run=run, workers=2, writable=[str(shared)]) as study:
        key = study.submit(Candidate("better", edits=[{"path": "library.py", "old": "0.125", "new": "0.115"}])).key
        study.profile()
        assert (study.verdict(key).verdict, runs_of_the_profiler(study), os.listdir(shared)) == ("kept", 1, [])


def test_a_score_is_profiled_only_on_demand_and_another_tree_leaves_the_hot_spots_alone(project):
    write(project, {"bench.py": BENCH.replace("seconds=", "loss=")})
    with started(project, metric="loss", workers=2) as study:
        study.refresh_profile()
        assert (runs_of_the_profiler(study), "Profile" in study.card()) == (0, False)
        edit = {"path": "library.py", "old": "return item in items", "new": "return sum(map(abs, items[:900])) > item"}
        text = study.profile(tree=study.drafts.of(Candidate("", edits=[edit]))[0].tree)
        assert ("The metric may not depend on this time" in text, study.state.hot) == (True, [])
        assert "return sum(map(abs, items[:900])) > item" in text


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"run": f"{PYTHON} -S bench.py"}, "loads sitecustomize"),
        ({"edit": ["check.py"]}, "No sample fell in editable Python. They were in library.py"),
        ({"edit": ["Main.java"]}, "--profile CMD takes any other profiler's output"),
        ({"run": f"{PYTHON} bench.py; echo METRIC cost_usd=0.01"}, "costs money"),
    ],
)
def test_where_there_is_no_profile_the_text_says_why(project, settings, reason):
    with started(write(project, {"Main.java": "class Main {}\n"}), **settings) as study:
        assert reason in study.profile()


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("<json::value::JsonValue as core::ops::drop::Drop>::drop", "json.value.JsonValue.drop"),
        ("json::parser::Parser<T>::parse::{{closure}}", "json.parser.Parser.parse"),
        ("std::vector<int, std::allocator<int> >::push_back(int const&)", "std.vector.push_back"),
        ("void (anonymous namespace)::sort<int>(int*)", "sort"),
        ("main.(*Tree).Insert", "main.Tree.Insert"),
        ("alloc::vec::Vec$LT$T$C$A$GT$::push::h0123456789abcdef", "alloc.vec.Vec.push"),
        ("_$LT$json..Key$u20$as$u20$core..Drop$GT$::drop::h0123456789abcdef", "json.Key.drop"),
        ("std::map<K, std::less<K> >::operator[](K const&)", "std.map.operator[]"),
        ("bool std::operator< <char>(std::string const&)", "std.operator<"),
        ("cfree@GLIBC_2.2.5", "cfree"),
    ],
)
def test_native_symbols_are_shown_as_their_sources_name_them(symbol, name):
    assert short_name(symbol) == name


def test_the_timed_work_is_told_from_a_set_up_that_takes_a_hundred_times_as_long():
    def stack(when, samples):
        return Stack("python", 1, (), when, samples, samples)

    found = split([stack("before", 2000), timed := stack("timed", 20)], lambda _: True, is_whole=False)
    assert (found.measured, found.by) == ([timed], "clock")


def test_a_call_into_c_that_sets_off_collections_is_not_taken_for_them(project):
    library = "import ast\n\ndef search(_):\n    for _ in range(30): ast.parse('x = [a.b(c)]\\n' * 300)\n"
    with started(write(project, {"library.py": f"{library}prepare, SECONDS = int, 1\n"})) as study:
        assert profiled(study)["search"].lines[0].into == "ast.parse"


def test_memory_that_is_held_to_the_end_is_seen_however_short_the_run(project):
    files = {
        "library.py": "def hold():\n    return bytes(10**7)\n",
        "bench.py": "import os, sys, library\nprint('METRIC heap_mb=10', flush=True)\n"
        "sys.setswitchinterval(100)\nheld = library.hold()\nos._exit(0)\n",
    }
    with started(write(project, files), metric="heap_mb") as study:
        assert profiled(study)["hold"].own > 0.9
