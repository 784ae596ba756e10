"""Twenty gains of 1 to 5% among twenty useless changes, on a simulated machine. The model is scripted.

Onward goes first. Each rival then gets the same forty ideas and as many evaluations, which it spends on averaging.
A program's cost is the product of its changes' factors, so the true gain of any result is known.
"""

import math
import random
import re
import socketserver
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import optuna

from benchmarks.peers.arena import RIVALS, Task, in_process, with_error
from benchmarks.peers.script import Script
from tests.projects import cli, write
from tests.provider import Provider

SEEDS, GAINS, CHANGES = 4, 20, 40
WORK = "\n\n".join(f"def step{number}():\n    return None\n" for number in range(CHANGES))
BENCH = """import socket
with socket.create_connection(("127.0.0.1", {port})) as server:
    server.sendall(open("work.py", "rb").read().replace(b"\\n", b" ") + b"\\n")
    print(server.recv(100).decode())
"""
CALLS = {"Stateless loop": 1 + CHANGES, "OpenEvolve": 1 + CHANGES, "GEPA": 1 + 2.7 * CHANGES, "Optuna": 200}
"""Of the evaluator. GEPA measures the parent anew for each idea, and a winner twice."""
GREEDY = {"database": {"num_islands": 1, "archive_size": 1, "exploration_ratio": 0, "exploitation_ratio": 1}}
"""By default OpenEvolve often builds on a weak program, and so loses most of a series in which each idea comes once."""
DRIFT_MEMORY = 0.99
FIGURES = {
    "share": ("share of the true gain", ".0%"),
    "error": ("error of the reported result", ".1%"),
    "others": ("changes in the result that gain nothing", ".1f"),
    "evaluations": ("evaluations", ".0f"),
}


@dataclass(frozen=True)
class Conditions:
    noise: float
    drift: float = 0
    """The standard deviation of the machine's speed, which wanders over about a hundred evaluations."""


CONDITIONS = {
    "3% noise": Conditions(0.03),
    "8% noise": Conditions(0.08),
    "3% noise, 5% drift": Conditions(0.03, drift=0.05),
}
PLAIN = ["3% noise", "8% noise"]


class Machine:
    """Measures the programs of one series."""

    def __init__(self, conditions, seed):
        self._conditions, self._draw = conditions, random.Random(seed)
        signs = [-1] * GAINS + [0] * (CHANGES - GAINS)
        self._factors = self._draw.sample([1 + sign * self._draw.uniform(0.01, 0.05) for sign in signs], CHANGES)
        self._slowness, self.evaluations = self._draw.gauss(0, conditions.drift), 0

    def once(self, taken):
        self.evaluations += 1
        step = self._conditions.drift * math.sqrt(1 - DRIFT_MEMORY**2)
        self._slowness = self._draw.gauss(DRIFT_MEMORY * self._slowness, step)
        return self._cost(taken) * math.exp(self._slowness) * self._draw.gauss(1, self._conditions.noise)

    def averaged(self, taken, repeats, alternating):
        """`alternating` spends every other run on the original, which cancels drift."""
        if alternating:
            return fmean(self.once(taken) / self.once([]) for _ in range(math.ceil(repeats / 2)))
        return fmean(self.once(taken) for _ in range(repeats))

    def outcome(self, taken, reported):
        """`reported` is the result's cost over the original's, as the contender gives it."""
        return {
            "share": math.log(self._cost(taken)) / sum(math.log(each) for each in self._factors if each < 1),
            "error": abs(1 - reported / self._cost(taken)),
            "others": sum(self._factors[number] >= 1 for number in taken),
            "evaluations": self.evaluations,
        }

    def _cost(self, taken):
        return math.prod(self._factors[number] for number in taken)


@contextmanager
def served(answer):
    """A loopback port that answers one line with another."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(f"{answer(self.rfile.readline().decode())}\n".encode())

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def scripted(contender):
    def change(proposal):
        name = f"step{(number := proposal - 1)}"
        return f"Rewrite {name}", name, f"def {name}():\n    return {number}"

    return closing(Provider(Script(contender, "work.py", change, code=WORK)))


def taken_in(code):
    """Or in a patch."""
    return [int(number) for number in re.findall(r"return (\d+)", code)]


def by_onward(arena, conditions, seed):
    machine, root = Machine(conditions, seed), write(arena.folder(), {"work.py": WORK})
    settings = {"run": "true", "metric": "cost", "minimize": True, "edit": ["work.py"], "plateau": 0}
    taken = cache(lambda project, tree: taken_in(project.text(tree, "work.py")))
    with in_process(lambda *code: machine.once(taken(*code))), scripted("Onward") as server:
        report = arena.onward(root, server, experiments=CHANGES, **settings)
    assert server.script.proposals == CHANGES
    return machine.outcome(taken_in(cli("diff", report.run).stdout), report.best / report.baseline)


def by_rival(arena, name, conditions, seed, evaluations=None, alternating=False):
    """Without `evaluations`, it runs as it comes: with its defaults, and no averaging."""
    machine, repeats = Machine(conditions, seed), math.ceil((evaluations or 1) / CALLS[name])

    def cost(taken):
        return machine.averaged(taken, repeats, alternating)

    if name == "Optuna":
        taken, best, first = by_optuna(cost, seed)
    else:
        with served(lambda code: f"METRIC cost={cost(taken_in(code))}") as port, scripted(name) as server:
            root = write(arena.folder(), {"work.py": WORK, "bench.py": BENCH.format(port=port)})
            options = {"diffs": True, "config": GREEDY if evaluations else {}}
            result, made = arena.rival(name, Task(root, "work.py", "Lower the cost."), server, CHANGES, **options)
        winner = next(each for each in made if math.isclose(each["combined_score"], result["score"], rel_tol=1e-12))
        taken, best, first = taken_in(winner["code"]), winner["cost"], made[0]["cost"]
    return machine.outcome(taken, best if alternating else best / first)


def by_optuna(cost, seed):
    """It has all the changes from the start, each as a switch."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.enqueue_trial({str(number): 0 for number in range(CHANGES)})
    study.optimize(
        lambda trial: cost([each for each in range(CHANGES) if trial.suggest_categorical(str(each), (0, 1))]),
        CALLS["Optuna"],
    )
    return (
        [int(number) for number, is_on in study.best_params.items() if is_on],
        study.best_value,
        study.trials[0].value,
    )


def one_series(arena, title, seed):
    """For each way of using the rivals, each contender's outcome."""
    conditions = CONDITIONS[title]

    def rivals(names, *use):
        return {
            name: arena.once(f"{name} {title} {seed} {use}", by_rival, name, conditions, seed, *use) for name in names
        }

    ours = arena.once(f"Onward {title} {seed}", by_onward, conditions, seed)
    ways = {title: {"Onward": ours} | rivals(CALLS, ours["evaluations"])}
    if conditions.drift:
        ways[f"{title}, alternating with the original"] = rivals(CALLS, ours["evaluations"], True)
    if title in PLAIN:
        ways[f"{title}, as they come"] = rivals(RIVALS)
    return ways


def measure(arena):
    rows = {}
    for title in CONDITIONS:
        runs = [one_series(arena, title, seed) for seed in range(SEEDS)]
        for way, contenders in runs[0].items():
            for key, (figure, form) in FIGURES.items():
                cells = {name: with_error([each[way][name][key] for each in runs], form) for name in contenders}
                rows[f"{way}: {figure}"] = cells
    return rows
