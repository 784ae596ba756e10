"""How a known change reads in pairs made in turn and in duets, under several harnesses and a bursty load.

The candidate does the same work as the original, only less or more of it, so the true change is known.
"""

import argparse
import math
import multiprocessing
import os
import random
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median, stdev
from unittest.mock import patch

from onward.config.optimize import OptimizeSettings
from onward.study.evaluate import Evaluator
from onward.study.metrics.scoring import Scorer
from onward.study.plan import Baseline, Plan
from onward.study.workers.timing_lock import TimingLock
from onward.workspace import snapshot
from onward.workspace.globs import Globs
from onward.workspace.project import Project
from onward.workspace.sandbox.sandbox import Sandbox
from onward.workspace.store import PLAIN, File, Store

FILES = {
    "size": "100",
    "work.py": """
import textwrap

SIZE = int(open("size").read())

def work(scale):
    for _ in range(SIZE * scale):
        textwrap.fill("Both halves of a pair meet the same load.", 20)
""",
    "best_of.py": """
import sys, timeit, work

rounds = int(sys.argv[1])
print("ms =", 1000 * min(timeit.repeat(lambda: work.work(150 // rounds), number=1, repeat=rounds)))
""",
    "test_work.py": "from work import work\n\ndef test_work(benchmark):\n    benchmark(work, 1)\n",
    "work.js": """
const size = Number(require("fs").readFileSync("size")), started = performance.now();
for (let number = 0; number < size * 1200; number++) JSON.parse(JSON.stringify({ number, text: `${number}` }));
console.log(`METRIC ms=${performance.now() - started}`);
""",
}
PYTHON = sys.executable
HARNESSES = {
    "whole process": {"run": f"{PYTHON} -S -c 'import work; work.work(150)'", "metric": "wall_seconds"},
    **{f"best of {n}": {"run": f"{PYTHON} -S best_of.py {n}", "metric": "ms"} for n in (3, 30, 150)},
    "node": {"run": "node work.js", "metric": "ms"},
    "pytest-benchmark": {
        "run": f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest -p pytest_benchmark.plugin "
        "--benchmark-max-time 0.3 --benchmark-json out.json",
        "metric_file": "out.json",
        "metric": "benchmarks[0].stats.median",
    },
}


def bursts(seed):
    chance = random.Random(seed)
    while True:
        time.sleep(chance.expovariate(1 / 0.4))
        until = time.monotonic() + chance.expovariate(1 / 0.4)
        while time.monotonic() < until:
            pass


@contextmanager
def load(processes):
    started = [multiprocessing.Process(target=bursts, args=(seed,), daemon=True) for seed in range(processes)]
    for each in started:
        each.start()
    try:
        yield
    finally:
        for each in started:
            each.kill()


@contextmanager
def evaluator_for(harness):
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, ONWARD_HOME=f"{scratch}/onward"):
        root, store = Path(scratch, "project"), Store(Path(scratch, "onward/store.git"))
        root.mkdir()
        for name, text in FILES.items():
            (root / name).write_text(text)
        store.create()
        project = Project(root, store, snapshot.take(root, store), Globs(["size"], root), Globs([], root))
        settings = OptimizeSettings(**harness, direction="minimize", edit=["size"])
        with closing(Sandbox(project, settings, Path(scratch, "onward"), settings.commands, None)) as sandbox:
            evaluator = Evaluator(sandbox, settings, TimingLock("duet", 1))
            first = Scorer(settings).scored(evaluator.evaluate(project.original, 0, "run"), is_original=True)
            assert not first.failure, first.log
            evaluator.baseline_profile = Plan(settings, Baseline([first], None, None), False, False).baseline_profile()
            yield evaluator


def log_ratios(evaluator, change, pairs):
    """In turn and in a duet, alternately, so that both ways meet the same load."""
    project, scorer = evaluator.sandbox.project, Scorer(evaluator.settings)
    size = round(int(FILES["size"]) * (1 + change / 100))
    candidate = project.with_files(project.original, {"size": File(PLAIN, b"%03d" % size)})
    ratios = {"in turn": [], "duet": []}
    for seed in range(pairs):
        trees = random.sample([candidate, project.original], 2)
        made = [evaluator.evaluate(tree, seed, "run") for tree in trees], evaluator.duet(*trees, seed)
        for way, runs in zip(ratios, made, strict=True):
            values = {each.tree: scorer.scored(each, is_original=True).value for each in runs}
            ratios[way].append(math.log(values[candidate] / values[project.original]))
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--harness", nargs="+", choices=HARNESSES, default=["whole process", "best of 3", "node"])
    parser.add_argument("--change", type=float, default=-3, help="of the candidate's work, in percent")
    parser.add_argument("--pairs", type=int, default=15)
    parser.add_argument("--load", type=int, default=os.cpu_count(), help="processes that are busy half of the time")
    asked = parser.parse_args()
    print("| Harness | Way | Median change | Spread of a pair | Pairs with the right sign |\n|---|---|--:|--:|--:|")
    with load(asked.load):
        for name in asked.harness:
            with evaluator_for(HARNESSES[name]) as evaluator:
                for way, ratios in log_ratios(evaluator, asked.change, asked.pairs).items():
                    right = f"{sum(each * asked.change > 0 for each in ratios)} of {len(ratios)}"
                    print(f"| {name} | {way} | {math.expm1(median(ratios)):+.1%} | {stdev(ratios):.1%} | {right} |")


if __name__ == "__main__":
    main()
