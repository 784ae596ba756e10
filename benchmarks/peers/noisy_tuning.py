"""Six parameters of a synthetic loss with 5% of noise, against Optuna's TPE at equal evaluations. No model runs.

The loss is a bowl whose least value is 1, at a place that the seed decides, so the truth of any result is known.
"""

import math
import random
from statistics import fmean

import onward
from benchmarks.peers.arena import with_error
from benchmarks.peers.tuning import by_tpe, tuning
from onward.config.params import parse
from tests.projects import write

SEEDS, EXPERIMENTS, NOISE = 12, 100, 0.05
MOST_TRIALS = 300
"""TPE spends further evaluations on averaging."""
WEIGHTS = [4, 2, 1, 1, 0.5, 0.1]
SPECS = [f"x{number}=0.0..1.0@0" for number in range(len(WEIGHTS))]
PARAMS = parse(SPECS)


def one_seed(arena, seed):
    draw = random.Random(seed)
    centres = [draw.uniform(0.2, 0.8) for _ in WEIGHTS]

    def true(values):
        return 1 + sum(weight * (x - centre) ** 2 for weight, x, centre in zip(WEIGHTS, values, centres, strict=True))

    def noisy(values):
        return true(values) * draw.gauss(1, NOISE)

    def outcome(point, reported):
        loss = true(point.get(name, 0) for name in PARAMS)
        return {"excess": loss - 1, "error": abs(reported / loss - 1)}

    root = write(arena.folder(), {"empty": ""})
    with tuning(noisy, PARAMS):
        settings = {"metric": "loss", "minimize": True, "param": SPECS, "experiments": EXPERIMENTS}
        report = onward.optimize(root, model="none", run="echo " + " ".join(f"${name}" for name in PARAMS), **settings)
    repeats = math.ceil(report.evaluations / MOST_TRIALS)
    trials = math.ceil(report.evaluations / repeats)
    study = by_tpe(lambda values: fmean(noisy(values) for _ in range(repeats)), PARAMS, seed, trials)
    return {
        "Onward": outcome(report.params, report.best),
        "Optuna": outcome(study.best_params, study.best_value),
        "evaluations": report.evaluations,
    }


def measure(arena):
    runs = [arena.once(f"seed {seed}", one_seed, seed) for seed in range(SEEDS)]
    titles = {"excess": "Noisy tuning: true loss above the least", "error": "Error of the reported loss"}
    rows = {
        title: {name: with_error([each[name][key] for each in runs], ".1%") for name in ("Onward", "Optuna")}
        for key, title in titles.items()
    }
    evaluations = with_error([each["evaluations"] for each in runs], ".0f")
    return rows | {f"Evaluations for {EXPERIMENTS} trials of Onward's": {"Onward": evaluations, "Optuna": evaluations}}
