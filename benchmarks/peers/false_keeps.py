"""Candidates that change nothing, on a metric whose true value is 1, with 5% of Gaussian noise."""

from contextlib import closing
from statistics import fmean

from benchmarks.peers.arena import RIVALS, Task
from benchmarks.peers.script import Script
from tests.projects import PYTHON, write
from tests.provider import Provider

RUNS, CANDIDATES = 10, 30
FILES = {
    "work.py": "def work():\n    step = 0\n    return step\n",
    "bench.py": "import random\n\nimport work\n\nprint(f'METRIC seconds={random.gauss(1, 0.05)}')\n",
}


def change(number):
    return f"Rename the variable, try {number}", "work", f"def work():\n    step{number} = 0\n    return step{number}"


def one_run(arena, contender):
    """How often it named a new best, the seconds that it reports for the last, and its evaluations."""
    root = write(arena.folder(), FILES)
    with closing(Provider(Script(contender, "work.py", change, code=FILES["work.py"]))) as server:
        if contender != "Onward":
            result, evaluations = arena.rival(contender, Task(root, "work.py", "Make it faster."), server, CANDIDATES)
            return result["keeps"], 1 / result["score"], len(evaluations)
        settings = {"run": f"{PYTHON} bench.py", "metric": "seconds", "minimize": True, "edit": ["work.py"]}
        report = arena.onward(root, server, experiments=CANDIDATES, **settings)
        keeps = sum(each.verdict == "kept" or "kept at first" in each.reason for each in report.experiments)
        return keeps, report.best, report.evaluations


def measure(arena):
    runs = {name: [one_run(arena, name) for _ in range(RUNS)] for name in ["Onward", *RIVALS]}
    return {
        f"False keeps in {RUNS} runs of {CANDIDATES} useless candidates": {
            name: str(sum(keeps for keeps, _, _ in its)) for name, its in runs.items()
        },
        "Reported best against the true value, on average": {
            name: f"{fmean(best for _, best, _ in its) - 1:+.1%}" for name, its in runs.items()
        },
        "Evaluations in one of those runs": {name: f"{fmean(n for *_, n in its):.0f}" for name, its in runs.items()},
    }
