"""The XGBoost example against Optuna's TPE, which gets as many evaluations as Onward made in all.

Each seed splits the data anew. The scripted model takes its turns and leaves each choice to the sampler, so it adds
tokens and no knowledge.
"""

import json
import runpy
import tomllib
from contextlib import closing
from functools import cache, partial
from statistics import fmean, stdev

import httpx2
import optuna
from scipy import stats

from benchmarks.peers.arena import EXAMPLES, in_process, tokens
from onward.config.params import Categorical, parse
from onward.study.tuning.values import point_of
from onward.testing import call
from tests.provider import Provider

SEEDS, EXPERIMENTS = 40, 60
SPECS = tomllib.loads((EXAMPLES / "tuning/onward.toml").read_text())["optimize"]["param"]
PARAMS = parse(SPECS)
SCORE = runpy.run_path(EXAMPLES / "tuning/train.py")["score"]
START = {name: each.start for name, each in PARAMS.items()}


@cache
def score(values, split, holdout=False):
    """It has no noise, so a repeat is counted and not computed."""
    return SCORE(dict(zip(PARAMS, values, strict=True)), holdout, split)


def tuning(loss, params):
    point = cache(lambda project, tree: point_of(project, params, tree))
    return in_process(lambda *code: loss(tuple(point(*code)[name] for name in params)))


def by_onward(arena, split):
    turn = call(
        "run_experiment",
        hypothesis="The trials do not yet show where the best rate lies, so keep its range wide",
        ranges={"eta": str(PARAMS["eta"].domain)},
        notes="Shallow trees with few columns look best so far. Narrow depth and columns if that holds.",
    )
    with tuning(partial(score, split=split), PARAMS), closing(Provider(lambda _: turn)) as server:
        return arena.onward(arena.copy("tuning"), server, holdout=None, experiments=EXPERIMENTS), server.totals


def by_tpe(loss, params, seed, evaluations):
    def suggested(trial, name, domain):
        if isinstance(domain, Categorical):
            return trial.suggest_categorical(name, domain.values)
        return (trial.suggest_int if domain.whole else trial.suggest_float)(
            name, domain.low, domain.high, log=domain.log
        )

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.enqueue_trial({name: each.start for name, each in params.items()})
    study.optimize(
        lambda trial: loss(tuple(suggested(trial, name, each.domain) for name, each in params.items())),
        evaluations,
    )
    return study


def stateless_totals(experiments):
    """A loop in which the model proposes the same trials, and sees each earlier one once, as a row of a table."""
    lines = [f"Minimize log_loss. Reply with the next values as JSON. The ranges: {' '.join(SPECS)}"]
    lines.append(" ".join([*PARAMS, "log_loss"]))
    with closing(Provider([json.dumps(each.params) for each in experiments])) as server, httpx2.Client() as client:
        for each in experiments:
            body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "\n".join(lines)}]}
            client.post(f"{server.flags()['base_url']}/chat/completions", json=body).raise_for_status()
            lines.append(" ".join([*map(str, each.params.values()), f"{each.value or 0:.5g}"]))
    return server.totals


def one_split(arena, split):
    """The held-out losses, the evaluations that each had, and the tokens."""
    report, totals = by_onward(arena, split)
    theirs = by_tpe(partial(score, split=split), PARAMS, split, report.evaluations).best_params
    points = {"ours": report.params or START, "theirs": theirs, "start": START}
    return {
        **{name: score(tuple(point[each] for each in PARAMS), split, holdout=True) for name, point in points.items()},
        "evaluations": report.evaluations,
        "tokens": tokens(totals),
        "stateless": tokens(stateless_totals(report.experiments)),
    }


def measure(arena):
    runs = [arena.once(f"split {split}", one_split, split) for split in range(SEEDS)]
    mean = {name: fmean(each[name] for each in runs) for name in runs[0]}
    gaps = [each["ours"] - each["theirs"] for each in runs]
    margin = stats.t.ppf(0.975, SEEDS - 1) * stdev(gaps) / SEEDS**0.5
    return {
        f"Held-out log loss from {mean['start']:.4f}, after {mean['evaluations']:.0f} evaluations": {
            "Onward": f"{mean['ours']:.4f}",
            "Optuna": f"{mean['theirs']:.4f}",
        },
        f"Onward's less Optuna's, with its 95% interval over {SEEDS} seeds": {
            "Onward": f"{fmean(gaps):+.4f} ± {margin:.4f}"
        },
        "Tokens for one of those runs": {
            "Onward": f"{mean['tokens'] / 1000:.1f}k",
            "Stateless loop": f"{mean['stateless'] / 1000:.0f}k ({mean['stateless'] / mean['tokens']:.1f}×)",
        },
    }
