"""Runs one contender on one project, against the counting server."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from unittest.mock import patch

import onward
from benchmarks.results import add, read
from onward.journal.records import Details, Evaluation
from onward.study.evaluate import Evaluator
from onward.study.metrics import metric
from tests.projects import write

EXAMPLES = Path(__file__).parents[2] / "examples"
RIVALS = ["Stateless loop", "OpenEvolve", "GEPA"]
PRICES = {"uncached": 3, "cached": 0.3, "output": 15}
"""In dollars for a million tokens."""


@dataclass(frozen=True)
class Task:
    """A folder with a program to improve. Its `bench.py` prints a metric to lower, and it may have a `check.py`."""

    root: Path
    program: str
    goal: str


@dataclass(frozen=True)
class Arena:
    python: str
    scratch: Path
    runs: Path
    """The file of this part's finished runs."""

    def once(self, name, work, *arguments, **options):
        """What `work` returns for this arena, unless it is known from before an interruption."""
        known = next((each for each in read(self.runs) if each["name"] == name), None)
        return (known or add(self.runs, {"name": name, "result": work(self, *arguments, **options)}))["result"]

    def copy(self, example):
        return Path(shutil.copytree(EXAMPLES / example, self.folder() / example))

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def onward(self, root, server, **settings):
        return onward.optimize(root, **server.flags() | {"token_budget": 10**9, "self_check": False} | settings)

    def rival(self, name, task, server, proposals, seconds=None, **options):
        """What it reports, unless its time ran out, and each evaluation that it made."""
        folder = self.folder()
        order = {"root": str(task.root), "program": task.program, "goal": task.goal, "proposals": proposals}
        write(folder, {"order.json": json.dumps(order | {"url": server.flags()["base_url"]} | options)})
        command = [self.python, "-P", Path(__file__).with_name("rivals.py"), name]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)
        try:
            with suppress(subprocess.TimeoutExpired):
                assert process.wait(seconds) == 0, (folder / "log").read_text()[-3000:]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return next(iter(read(folder / "result.jsonl")), None), read(folder / "evaluations.jsonl")


def in_process(measure):
    """While it is open, Onward gets `measure(project, tree)` in place of what its command would print.

    All else is the product's own. Starting a command takes ten times as long, and a noisy run makes thousands.
    """

    def evaluate(self, tree, seed, command, alone=False):
        evaluation = Evaluation(
            command, tree, seed, metrics={"wall_seconds": 0.1}, details=Details(0, 0.1, elapsed=0.1)
        )
        output = f"METRIC {self.settings.metric}={measure(self.sandbox.project, tree):.7f}"
        return metric.read(self.settings, evaluation, output).added_to(evaluation)

    return patch.object(Evaluator, "evaluate", evaluate)


def tokens(totals):
    return totals["input"] + totals["output"]


def dollars(totals):
    counts = {"uncached": totals["input"] - totals["read"], "cached": totals["read"], "output": totals["output"]}
    return sum(PRICES[kind] * count for kind, count in counts.items()) / 1e6


def with_error(values, form):
    """The mean and its standard error."""
    return f"{fmean(values):{form}} ± {stdev(values) / len(values) ** 0.5:{form.lstrip('+')}}"
