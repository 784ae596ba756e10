"""What matching pairs by case gains and costs, on simulated cases. No model and no command runs.

The test is a plain betting martingale at the 2% level, so that the matcher is measured apart from the keep rule.

python -m benchmarks.flaky_cases [--series N] [--seed N]
"""

import argparse
import math
import random
from statistics import fmean

from onward.journal.records import Details, Evaluation
from onward.study.cases import CaseMatcher

LEVEL = 0.02
BASELINE_RUNS = 5
PAIRS = 40
BEFORE = [0.0] + [1.0] * 9 + [0.5] * 20


def changed(fixes=0, flaky=()):
    return [float(fixes), *BEFORE[1:10], *flaky, *BEFORE[10 + len(flaky) :]]


def run(rates, draw, seed, *, load=0.0, sample=None, missing=0.0, metric=sum):
    """`load` is how often the coins of one run all fall alike, as when a provider is down."""
    numbers = random.Random(seed).sample(range(len(rates)), sample or len(rates))
    common = draw.random() if draw.random() < load else None
    cases = {
        f"case {each}": float((common or draw.random()) < rates[each]) for each in numbers if draw.random() >= missing
    }
    return Evaluation("run", "", seed, metric(cases.values()), details=Details(cases=cases))


def pairs_to_keep(gains):
    wealth = dict.fromkeys((0.3, 0.6, 0.9), 1.0)
    for count, gain in enumerate(gains, 1):
        usual = math.sqrt(fmean(each**2 for each in gains[:count])) or 1
        wealth = {bet: each * (1 + bet * max(min(gain / usual, 1), -1)) for bet, each in wealth.items()}
        if fmean(wealth.values()) >= 1 / LEVEL:
            return count
    return math.inf


def series(after, draw, **how):
    """The gains of each pair: matched by case, and plain."""
    seeds = [draw.getrandbits(32) for _ in range(BASELINE_RUNS + PAIRS)]
    matcher = CaseMatcher(run(BEFORE, draw, seed, **how) for seed in seeds[PAIRS:])
    pairs = [(run(after, draw, seed, **how), run(BEFORE, draw, seed, **how)) for seed in seeds[:PAIRS]]
    matched = [matcher.match(*pair) for pair in pairs]
    return [ours - theirs for ours, theirs in matched], [ours.value - theirs.value for ours, theirs in pairs]


SCENARIOS = {
    "nothing": (changed(), {}),
    "nothing; in half of the runs the flaky cases fall alike": (changed(), {"load": 0.5}),
    "nothing; 5% of the cases are missing": (changed(), {"missing": 0.05}),
    "fixes a steady case": (changed(1), {}),
    "the same; the flaky cases fall alike": (changed(1), {"load": 0.5}),
    "the same; each seed samples 20 cases": (changed(1), {"sample": 20}),
    "fixes one, and always fails 3 flaky cases": (changed(1, [0] * 3), {}),
    "fixes one, and always fails 6 flaky cases": (changed(1, [0] * 6), {}),
    "fixes one, and all flaky cases pass 40% of the time": (changed(1, [0.4] * 20), {}),
    "all flaky cases pass 60% of the time": (changed(0, [0.6] * 20), {}),
    "fixes one, and all flaky cases pass 60% of the time": (changed(1, [0.6] * 20), {}),
}


def main(count, seed):
    print(f"| The change | Kept within 12 pairs | Within {PAIRS} | Mean gain, in cases |\n|---|---|---|---|")
    for name, (after, how) in SCENARIOS.items():
        draw = random.Random(f"{seed} {name}")
        both = list(zip(*(series(after, draw, **how) for _ in range(count)), strict=True))
        needed = [[pairs_to_keep(gains) for gains in side] for side in both]
        cells = [[f"{fmean(each <= most for each in side):.0%}" for side in needed] for most in (12, PAIRS)]
        cells.append([f"{fmean(map(fmean, side)):+.2f}" for side in both])
        print(f"| {name} | {' | '.join(f'{matched} ({plain})' for matched, plain in cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=400, dest="count")
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
