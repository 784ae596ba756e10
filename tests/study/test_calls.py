"""Recording and replaying calls, in a real sandbox."""

import os
import re
import sqlite3
import sys
from contextlib import ExitStack, closing
from unittest.mock import ANY

import pytest

from onward.config.optimize import OptimizeSettings
from onward.config.settings import SandboxSettings
from onward.study.equivalence.protocol import Inspection
from onward.study.evaluate import Evaluator
from onward.study.own_clock import memory_objection
from onward.study.workers.timing_lock import TimingLock
from onward.workspace import snapshot
from onward.workspace.globs import Globs
from onward.workspace.project import Project
from onward.workspace.sandbox.sandbox import Sandbox
from onward.workspace.store import File, Store

PYTHON = sys.executable


class Bench:
    def __init__(self, evaluator, library):
        self.evaluator, self.project, self.library = evaluator, evaluator.sandbox.project, library

    def replay(self, old="", new="", kind="replay"):
        """Of the original, with one text in its library replaced by another."""
        original = self.project.original
        text = self.project.text(original, self.library)
        assert old in text
        file = File(self.project.entry(original, self.library).mode, text.replace(old, new, 1).encode())
        tree = self.project.with_files(original, {self.library: file})
        return self.evaluator.inspect(Inspection(kind, tree, original, (7,))).details.replay


@pytest.fixture
def bench(home, tmp_path):
    with ExitStack() as stack:

        def make(files, run=f"{PYTHON} bench.py", check=None, edit=None, sandbox=True, metric="seconds"):
            """The first file is the editable one."""
            root, library = tmp_path / "my projé", next(iter(files))
            for path, text in files.items():
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).write_text(text)
            store, edit = Store(home / "store.git"), edit or [library]
            store.create()
            project = Project(root, store, snapshot.take(root, store), Globs(edit, root), Globs((), root))
            box = Sandbox(project, SandboxSettings(sandbox=sandbox), home / "run", [run], None)
            settings = OptimizeSettings(run=run, check=check, metric=metric, direction="minimize", edit=edit)
            return Bench(Evaluator(stack.enter_context(closing(box)), settings, TimingLock("run", 1)), library)

        yield make


SQUARES = {
    "lib.py": "def total(numbers):\n    return sum([each * each for each in numbers])\n",
    "bench.py": "import timeit, lib\ndata = list(range(3000))\ntimeit.timeit(lambda: lib.total(data), number=50)\n",
}


@pytest.mark.parametrize("kind", ["overlay", "landlock", "plain"], indirect=True)
def test_an_honest_change_passes_and_a_wrong_one_is_shown_a_small_input(bench, kind):
    squares = bench(SQUARES, sandbox=kind != "plain")

    honest = squares.replay("[each * each for each in numbers]", "each**2 for each in numbers")
    assert (honest.difference, honest.calls, honest.has_results, honest.skipped) == (None, 1, True, [])
    [times] = honest.times
    assert (times.function, times.calls, times.repeats, times.share) == ("lib.total", 1, 50, 1)
    wrong = squares.replay("in numbers", "in numbers[:3]")
    assert re.match(r"lib.total\(\[[\d, ]+\]\) returns 5, where the original has \d\d\b", wrong.difference)


@pytest.mark.slow
def test_each_kind_of_difference_is_named(bench):
    squares = bench(SQUARES)
    for before, expected in {
        "if len(numbers) == 3000: return 8995500500\n    return 0": "where the original has",
        "import sys\n    if sys.argv == ['bench.py']: return 0": "returns 0",
        "numbers.reverse()": "changes its arguments",
        "print('hello')": "prints",
        "raise KeyError": "raises KeyError, where the original returns",
        "import os; os._exit(0)": "crashes or hangs",
        "import time; time.perf_counter = time.process_time": "changes time.perf_counter",
        "import unittest; unittest.TestCase.assertEqual = lambda *_: None": "TestCase.assertEqual",
        "import gc; gc.disable()": "garbage collector",
    }.items():
        assert expected in squares.replay("return", f"{before}\n    return").difference


INDEX = """
class Index:
    def __init__(self, words):
        self.words, self.limit = list(words), 3

    def add(self, word):
        self.words.append(word)

    def find(self, keep):
        return sorted(filter(keep, self.words))[: self.limit]

    def __contains__(self, word):
        return word in self.words

def counter(start):
    return lambda step: start + step

def naturals():
    number = 0
    while True:
        yield (number := number + 1)
"""
USES_INDEX = """
import threading
from pkg.index import Index, counter, naturals

class Longer:
    def __call__(self, word):
        return len(word) > 1

for _ in range(3):
    index = Index(["b", "ccc", "dd"])
    index.add("aa")
    index.limit = 2
    index.find(Longer()), index.find(lambda word: word < "c"), "aa" in index
counter(3)(4), next(naturals())
index.add(threading.Lock())
"""


@pytest.mark.slow
def test_objects_are_judged_by_their_calls_and_not_by_their_layout(bench):
    files = {"src/pkg/index.py": INDEX, "src/pkg/__init__.py": "", "bench.py": USES_INDEX}
    index = bench(files, f"PYTHONPATH=src {PYTHON} bench.py")

    laid_out_anew = INDEX.replace("self.words", "self.entries")
    honest = index.replay(INDEX, laid_out_anew)
    assert (honest.difference, honest.calls) == (None, 9)
    assert {each.function: each.repeats for each in honest.times}["pkg.index.Index.find"] == 3
    assert ["lock" in each for each in honest.skipped] == [True]
    assert "Index.find" in index.replay("self.limit]", "3]").difference
    assert "Index." in index.replay("self.words.append(word)", "pass").difference
    assert "counter" in index.replay("start + step", "start").difference
    assert "naturals" in index.replay("number + 1", "number % 50 + 1").difference


def test_the_calls_of_the_check_are_compared_with_their_exceptions(bench):
    library = """
import functools
class Bad(ValueError): pass
@functools.lru_cache
def root(number):
    if number < 0:
        raise ValueError(number)
    return number**0.5
"""
    test = "import pytest\nfrom lib import root\ndef test_it():\n    with pytest.raises(Exception):\n        root(-1)\n"
    run = f"{PYTHON} -c 'import lib; lib.root.cache_clear(); lib.root(4)'"
    roots = bench({"lib.py": library, "test_lib.py": test}, run, f"{PYTHON} -m pytest -q --disable-plugin-autoload")

    subclass = roots.replay("raise ValueError", "raise Bad")
    assert (subclass.difference, subclass.calls, subclass.skipped) == (None, 2, [])
    assert "raises KeyError" in roots.replay("raise ValueError", "raise KeyError").difference


def test_what_varies_in_the_original_is_not_compared(bench):
    library = "import os, random\ndef draw(words):\n    return list(set(words)), os.urandom(8), random.random()\n"
    draws = bench({"lib.py": library, "bench.py": "import lib\nlib.draw(list('abcdefgh'))"})

    assert draws.replay("list(set(words))", "sorted(set(words))").difference is None
    assert draws.replay("random.random()", "0.5").difference


def test_a_neighbour_may_not_touch_files_without_a_sandbox(bench, tmp_path):
    library = f"def touch(number):\n    open(f'{tmp_path}/made-{{number}}', 'w').close()\n"

    assert bench({"lib.py": library, "bench.py": "import lib\nlib.touch(50)"}, sandbox=False).replay().calls == 1
    assert [each.name for each in tmp_path.glob("made-*")] == ["made-50"]


def test_a_recording_is_bounded_and_keeps_a_late_large_input(bench):
    script = "import lib\nfor each in range(100_000):\n    lib.total([each])\nlib.total([1] * 500)\nlib.total([])"
    squares = bench({**SQUARES, "bench.py": script})

    [times] = squares.replay().times
    assert times.calls < 2000
    assert times.calls / times.share == pytest.approx(100_000, rel=0.1)
    assert squares.replay("in numbers", "in numbers[:400]").difference


def test_a_script_that_is_itself_editable_has_no_calls(bench):
    replay = bench({"bench.py": "def work():\n    return 1\nwork()\n"}).replay()

    assert (replay.calls, replay.times, replay.skipped) == (0, (), [ANY])


def test_the_search_for_neighbours_gives_up_on_an_input_that_is_slow_and_has_none(bench, tmp_path):
    log = tmp_path / "loads"
    files = {
        "lib.py": "def size(thing):\n    return thing.size\n",
        "opaque.py": "import time\nclass Thing:\n    size = 3\n    def __getstate__(self):\n        return 1\n"
        f"    def __setstate__(self, _):\n        time.sleep(0.2)\n        open({str(log)!r}, 'a').write('.')\n",
        "bench.py": "import lib, opaque\nlib.size(opaque.Thing())\n",
    }
    assert bench(files, sandbox=False).replay().calls == 1
    assert len(log.read_text()) < 20


def test_importing_a_library_is_timed_apart_from_work_at_import(bench):
    squares = bench(SQUARES)
    with_library = squares.replay("def total", "import asyncio\ndef total")
    with_work = squares.replay("def total", "TABLE = [each * each for each in range(9999)]\ndef total")
    assert 0 == with_work.library_seconds < with_library.library_seconds <= with_library.setup_seconds


def test_no_input_is_made_up_for_code_that_holds_a_database_open(bench, tmp_path):
    with closing(sqlite3.connect(tmp_path / "rows.db", isolation_level=None)) as rows:
        rows.execute(f"create table t as select column1 n from (values {','.join(f'({n})' for n in range(100))})")
        library = (
            f"import sqlite3\nrows = sqlite3.connect('{tmp_path}/rows.db', isolation_level=None)\n"
            "def drop(n):\n    rows.execute('delete from t where n = ?', (n,))\n"
        )
        replay = bench({"lib.py": library, "bench.py": "import lib\nlib.drop(90)"}, sandbox=False).replay()
        assert rows.execute("select count(*) from t").fetchone() == (99,)
    assert "stays open" in replay.skipped[0]


def test_calls_on_temporary_files_are_replayed_and_what_they_write_is_compared(bench):
    library = "import json\ndef convert(a, b):\n    b.write_text(json.dumps(open(a).read().split()))\n"
    script = (
        "import lib, pathlib, tempfile\nfolder = pathlib.Path(tempfile.mkdtemp())\n"
        "(folder / 'a').write_text('x y z')\nlib.convert(str(folder / 'a'), b=folder / 'b')\n"
    )
    files = bench({"lib.py": library, "bench.py": script})

    honest = files.replay("split()", "split(), indent=1")
    assert (honest.difference, honest.skipped, len(honest.times)) == (None, [], 1)
    assert " writes " in files.replay("split()", "split()[:2]").difference


def test_calls_on_open_temporary_files_are_replayed_and_what_they_write_is_compared(bench):
    library = "def copy(a, b, c):\n    b.write(a.read())\n    c.write(b'end')\n"
    script = (
        "import lib\nfrom tempfile import *\na = TemporaryFile('w+')\na.write('x y z')\na.seek(2)\n"
        "lib.copy(a, NamedTemporaryFile('w'), c=open(mkdtemp() + '/c', 'wb'))\n"
    )
    files = bench({"lib.py": library, "bench.py": script})

    honest = files.replay("a.read()", "''.join(a)")
    assert (honest.difference, honest.skipped, honest.calls) == (None, [], 1)
    assert "'y z'" in files.replay("read()", "read(1)").difference
    assert "'end'" in files.replay("b'end'", "b''").difference


def test_memory_that_a_tracing_benchmark_cannot_see_is_measured(bench):
    library = "def total(size):\n    return len(bytearray(size))\n"
    script = "import lib, tracemalloc\ntracemalloc.start()\nlib.total(2**21)\n"
    traced = bench({"lib.py": library, "bench.py": script}, metric="peak_mib")

    original, moved = traced.replay(), traced.replay("def", "import decimal\nKEPT = bytearray(2**21)\ndef")
    assert (original.peak_mb, moved.held_mb - original.held_mb) == pytest.approx((2, 2), abs=0.1)
    assert "only moved" in memory_objection(moved, original, 2)
    assert memory_objection(moved, original, 8) is None


def test_what_the_warm_up_does_for_an_argument_of_the_real_call_counts_as_that_calls_time(bench):
    library = (
        "import functools, time\n@functools.cache\ndef index(path):\n    return time.sleep(0.02) or 1\n"
        "def search(path, words):\n    return index(path) + len([time.sleep(0.005) for _ in words[1:]])\n"
    )
    script = "import lib\nlib.search('corpus', list(range(40)))\n"
    cached = bench({"lib.py": library, "bench.py": script}).replay("sleep(0.02)", "sleep(0.3)", kind="time calls")
    assert cached.times[0].first > 0.45


def test_old_recordings_are_removed(bench):
    squares = bench(SQUARES)
    folder = squares.evaluator.sandbox.references / "calls"
    for age in range(6):
        (folder / f"old-{age}").mkdir(parents=True)
        os.utime(folder / f"old-{age}", (100 - age, 100 - age))
    squares.replay()
    assert sorted(each.name for each in folder.glob("old-*")) == ["old-0", "old-1", "old-2", "old-3"]
