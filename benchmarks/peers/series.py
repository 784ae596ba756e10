"""Twenty gains of 1 to 5% among twenty useless changes, on a noisy metric. The model is scripted.

Onward goes first. Each rival then gets the same forty ideas and as many evaluations, which it spends on averaging.
The program is a product of factors, so the true gain of any result is known.
"""

import math
import random
import re
from contextlib import closing
from itertools import product
from statistics import fmean

import optuna

from benchmarks.peers.arena import RIVALS, Task, with_error
from benchmarks.peers.script import Script
from tests.projects import PYTHON, cli, write
from tests.provider import Provider

SEEDS, NOISES = 5, (0.03, 0.08)
GAINS = USELESS = 20
CHANGES = GAINS + USELESS
WORK = "\n\n".join(f"def step{number}():\n    return 1\n" for number in range(CHANGES))
BENCH = f"""import random

import work

cost = 1
for number in range({CHANGES}):
    cost *= getattr(work, f"step{{number}}")()
print("METRIC cost=%.6f" % (sum(cost * random.gauss(1, NOISE) for _ in range(REPEATS)) / REPEATS))
"""
CALLS = {"Stateless loop": 1 + CHANGES, "OpenEvolve": 1 + CHANGES, "GEPA": 1 + 2.6 * CHANGES}
"""Of the evaluator. GEPA measures the parent anew for each idea, and a winner twice."""
GREEDY = {"database": {"num_islands": 1, "archive_size": 1, "exploration_ratio": 0, "exploitation_ratio": 1}}
"""By default OpenEvolve often builds on a weak program, and so loses most of a series in which each idea comes once."""
TRIALS = 200
FIGURES = {
    "share": ("Share of the true gain", ".0%"),
    "error": ("Error of the reported result", ".1%"),
    "flattery": ("The same with its sign", "+.1%"),
    "useless": ("Useless changes in the result", ".1f"),
    "evaluations": ("Evaluations", ".0f"),
}


def factors(seed):
    draw = random.Random(seed)
    return draw.sample([1 - draw.uniform(0.01, 0.05) for _ in range(GAINS)] + [1.0] * USELESS, CHANGES)


def project(arena, noise, repeats):
    bench = BENCH.replace("NOISE", str(noise)).replace("REPEATS", str(repeats))
    return write(arena.folder(), {"work.py": WORK, "bench.py": bench})


def scripted(contender, series):
    def change(proposal):
        name = f"step{(number := proposal - 1)}"
        return f"Rewrite {name}", name, f"def {name}():\n    return 1 * {series[number]:.6f}  # change {number}"

    return closing(Provider(Script(contender, "work.py", change, code=WORK)))


def outcome(series, taken, reported, evaluations):
    """`reported` is the result's cost over the original's, as the contender gives it."""
    ratio = math.prod(series[number] for number in taken)
    return {
        "share": math.log(ratio) / math.log(math.prod(series)),
        "error": abs(1 - reported / ratio),
        "flattery": 1 - reported / ratio,
        "useless": sum(series[number] == 1 for number in taken),
        "evaluations": evaluations,
    }


def taken_in(code):
    """Or in a patch."""
    return [int(number) for number in re.findall(r"return 1 \* [\d.]+  # change (\d+)", code)]


def by_onward(arena, seed, noise):
    root, series = project(arena, noise, 1), factors(seed)
    settings = {"run": f"{PYTHON} bench.py", "metric": "cost", "minimize": True, "edit": ["work.py"], "sandbox": False}
    with scripted("Onward", series) as server:
        report = arena.onward(root, server, experiments=CHANGES, plateau=0, **settings)
    assert server.script.proposals == CHANGES
    return outcome(series, taken_in(cli("diff", report.run).stdout), report.best / report.baseline, report.evaluations)


def by_rival(arena, name, seed, noise, evaluations=None):
    """Without `evaluations`, it runs as it comes: with its defaults, and no averaging."""
    repeats, series = math.ceil((evaluations or 1) / CALLS[name]), factors(seed)
    task = Task(project(arena, noise, repeats), "work.py", "Lower the cost.")
    with scripted(name, series) as server:
        result, made = arena.rival(name, task, server, CHANGES, diffs=True, config=GREEDY if evaluations else {})
    best = next(each for each in made if math.isclose(each["combined_score"], result["score"], rel_tol=1e-12))
    return outcome(series, taken_in(best["code"]), best["cost"] / made[0]["cost"], len(made) * repeats)


def by_optuna(_, seed, noise, evaluations):
    """It has all the changes from the start, each as a switch."""
    repeats, series, draw = math.ceil(evaluations / TRIALS), factors(seed), random.Random()

    def cost(trial):
        true = math.prod(each for number, each in enumerate(series) if trial.suggest_categorical(str(number), (0, 1)))
        return fmean(true * draw.gauss(1, noise) for _ in range(repeats))

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.enqueue_trial({str(number): 0 for number in range(CHANGES)})
    study.optimize(cost, TRIALS)
    taken = [int(number) for number, is_on in study.best_params.items() if is_on]
    return outcome(series, taken, study.best_value / study.trials[0].value, TRIALS * repeats)


def at_equal_evaluations(arena, seed, noise):
    ours = arena.once(f"Onward {seed} {noise}", by_onward, seed, noise)
    equal = seed, noise, ours["evaluations"]
    return {
        "Onward": ours,
        **{name: arena.once(f"{name} {equal}", by_rival, name, *equal) for name in RIVALS},
        "Optuna": arena.once(f"Optuna {equal}", by_optuna, *equal),
    }


def as_they_come(arena, seed, noise):
    return {name: arena.once(f"{name} {seed} {noise}", by_rival, name, seed, noise) for name in RIVALS}


def measure(arena):
    rows = {}
    for way, noise in product((at_equal_evaluations, as_they_come), NOISES):
        runs = [way(arena, seed, noise) for seed in range(SEEDS)]
        for key, (title, form) in FIGURES.items():
            rows[f"{title}, at {noise:.0%} noise, {way.__name__.replace('_', ' ')}"] = {
                name: with_error([each[name][key] for each in runs], form) for name in runs[0]
            }
    return rows
