"""The librarian's speed on a repository, beside semble's lexical half, and on ten copies of it.

Each figure comes from a process of its own. The questions are DATA's bug reports about REPO, as in sympy/sympy.

python -m benchmarks.code_speed DATA CLONES REPO
"""

import json
import os
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from benchmarks.checkouts import issues
from benchmarks.code_search import Semble
from onward import Librarian


def measure(kind, tree, questions):
    index, started = kind(tree), time.perf_counter()
    index.prepare()
    cold, times = time.perf_counter() - started, []
    for question in questions[:1] + questions:
        started = time.perf_counter()
        index.ask(question)
        times.append(1000 * (time.perf_counter() - started))
    warm = f"{median(times[1:]):.0f} ms | {max(times[1:]):.0f} ms" if questions else "- | -"
    return f"{cold:.1f} s | {warm} | {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"


if __name__ == "__main__":
    data, clones, repo = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    questions = [
        row["problem_statement"] for row in map(json.loads, data.read_text().splitlines()) if row["repo"] == repo
    ]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ONWARD_HOME"] = os.environ["SEMBLE_CACHE_LOCATION"] = f"{folder}/home"
        *_, (_, tree) = issues(data, clones, Path(folder), [repo])
        for copy in range(10):
            shutil.copytree(tree, f"{folder}/tenfold/{copy}", symlinks=True)
        print("| | Cold index | Median question | Slowest | Peak memory |\n|---|---|---|---|---|")
        for title, *arguments in [
            ("semble", Semble, tree, []),
            ("Onward", Librarian, tree, questions),
            ("Onward, ten copies", Librarian, Path(folder, "tenfold"), questions),
        ]:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                print(f"| {title} | {pool.submit(measure, *arguments).result()} |", flush=True)
