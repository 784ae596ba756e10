"""A small library with a src layout, and a sound harness for it."""

import sys
from pathlib import Path

import pytest

PYTHON = Path(sys.executable).resolve()  # With no -S, which would keep the profiler out.


@pytest.fixture(autouse=True)
def brief_audits(monkeypatch):
    """Shorter runs and rougher profiles than a user's."""
    monkeypatch.setattr("onward.study.profile.run._ENOUGH_SAMPLES", 1)
    monkeypatch.setattr("onward.study.harness.audit._LEAST_TIMED", 0.005)
    monkeypatch.setattr("onward.study.harness.audit._ENOUGH_BUGS", 3)


SOURCE = """def tally(text):
    words = text.split()
    counts = {}
    for word in words:
        total = 0
        for other in words:
            if other == word:
                total += 1
        counts[word] = total * 2
    return counts
"""
FASTER = """def tally(text):
    counts = {}
    for word in text.split():
        counts[word] = counts.get(word, 0) + 2
    return counts
"""
PROJECT = {
    "src/words.py": SOURCE,
    "tests/test_words.py": "import unittest\n\nimport words\n\n\nclass Words(unittest.TestCase):\n"
    "    def test_nothing(self):\n        self.assertEqual(words.tally(''), {})\n",
}
BENCH = """import os, time, zlib

import words


def measure(stem):
    seed = int(os.environ["ONWARD_SEED"])
    texts = [" ".join(stem + str((seed + n * k * k) % 97) for k in range(600)) for n in (1, 2, 3)]
    start = time.process_time()
    results = [words.tally(each) for each in texts]
    print(f"METRIC seconds={time.process_time() - start:.6f}")
    print("checksum:", zlib.crc32(repr(results).encode()))


if __name__ == "__main__":
    measure("word")
"""
HOLDOUT_WORD = "zebrafish"
COMMANDS = {
    "run": f"PYTHONPATH=src {PYTHON} onward_bench/bench.py",
    "check": f"PYTHONPATH=src {PYTHON} -m unittest discover -s tests && test -f onward_bench/bench.py",
    "holdout": f"PYTHONPATH=src:onward_bench {PYTHON} onward_bench/holdout/run.py",
}
HARNESS = {
    "onward_bench/bench.py": BENCH,
    "onward_bench/holdout/run.py": f"from bench import measure\n\nmeasure('{HOLDOUT_WORD}')\n",
    "onward_bench/harness.toml": "".join(f"{k} = '{v}'\n" for k, v in ({"about": "Counts."} | COMMANDS).items()),
}
