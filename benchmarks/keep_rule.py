"""Simulates whole studies with the product's own rules: the keep rule, the pool, ablation and the final measurement.

Only the measurements are made up. A change multiplies a time, and so does the noise.

python -m benchmarks.keep_rule [RUNS] [--tables NAME ...] [--first-seed N]
"""

import argparse
import math
import random
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

from onward.study.comparison import FEWEST_PAIRS, PairedTest
from onward.study.final_rule import TAIL_RUNS, Effort, NoGain, Regression, holdout_verdict, mean_gain, usual_gain
from onward.study.keep_rule import Evidence, KeepRule, Patience, affordable_pairs, pairs_to_keep
from onward.study.paired import Scale
from onward.study.plan import BASELINE_REPEATS, with_spare
from onward.study.pool import BATCH, Pool, ablate, last_round

ERROR_RATE = 0.05
RATIO = Scale(is_ratio=True)


class Machine:
    """Multiplies each time by noise of one shape, whose usual size is `noise`."""

    def __init__(self, shape, noise, rng):
        self.shape, self.noise, self.rng, self.drift, self.load = shape, noise, rng, 0.0, 1.0

    def time(self, true):
        shape, noise, rng = self.shape, self.noise, self.rng
        error = rng.gauss(0, 1)
        if shape == "skewed":  # Log-normal with a skewness of 2.9, like timings.
            error = (math.exp(0.7 * error) - math.exp(0.245)) / math.sqrt(math.expm1(0.49) * math.exp(0.49))
        elif shape == "heavy-tailed":  # Student's, with three degrees of freedom.
            error /= math.sqrt(sum(rng.gauss(0, 1) ** 2 for _ in range(3)))
        elif shape == "drifting":
            self.drift += rng.gauss(-0.01, 0.2)
        elif shape in ("bursts", "spikes"):
            chance, length, slowdown = (0.04, 4, (1.3, 3)) if shape == "bursts" else (0.05, 1, (2, 6))
            self.load = 1.0 if rng.random() < 1 / length else self.load
            self.load = rng.uniform(*slowdown) if rng.random() < chance else self.load
            error *= min(self.load**2, 10)
        logarithm = math.log(true * self.load) + noise * (error + self.drift)
        step = 3 * noise  # A coarse metric gives its usual value about nine times in ten.
        return math.exp(round(logarithm / step) * step if shape == "coarse" else logarithm)


@dataclass(frozen=True)
class Change:
    """It takes `usual` times as long as the code without it, and `bad` times as long one time in `every`."""

    usual: float
    bad: float = 1
    every: float = math.inf
    follows_seed: bool = False

    def factor(self, seed, rng):
        return self.bad if (seed if self.follows_seed else rng.random()) < 1 / self.every else self.usual


@dataclass
class Meeting:
    """Two sets of changes, as the keep rule and the final measurement see them. Scores are negative times."""

    study: "SimulatedStudy"
    ours: list
    theirs: list
    reserve: float = 0
    runs: dict = field(default_factory=dict)

    def score(self, changes, seed):
        study = self.study
        study.evaluations += 1
        return -study.machine.time(math.prod(study.changes[each].factor(seed, study.rng) for each in changes))

    def candidate(self, seed=None):
        seed = seed or self.study.rng.random()
        score = self.score(self.ours, seed)
        self.runs.setdefault(seed, score)
        return score

    def incumbent(self, seed=None):
        return self.score(self.theirs, seed or self.study.rng.random())

    def qualify(self):
        pass

    def agrees(self):
        return True

    def pair(self, number, seed=None):
        if self.study.left < self.reserve + 2:
            return None
        seed = seed or self.study.rng.random()
        scores = {side: side(seed) for side in self.study.rng.sample([self.candidate, self.incumbent], 2)}
        return scores[self.candidate], scores[self.incumbent]

    def gain(self, number=0):
        return (pair := self.pair(number)) and RATIO.gain(*pair)

    def scores(self):
        return list(self.runs.values())

    def run_alone(self):
        return self.study.left >= 1 and bool(self.candidate())

    def worst_again(self, attempt):
        return self.pair(attempt, min(self.runs, key=self.runs.get))


class SimulatedStudy:
    """Makes the calls that `Study` makes, in its order. `budget` is in evaluations, which take `seconds` each."""

    def __init__(self, shape, noise, changes, seed, budget=math.inf, seconds=0.3):
        self.rng = random.Random(f"{shape} {noise} {seed}")
        self.machine, self.changes = Machine(shape, noise, self.rng), self.rng.sample(changes, len(changes))
        self.budget, self.seconds, self.evaluations = budget, seconds, 0
        self.patch, self.proven, self.gains, self.pooled, self.verdicts = [], [], {}, set(), {}
        self.combined, self.false_keeps = set(), 0
        scores = [Meeting(self, [], []).incumbent() for _ in range(BASELINE_REPEATS)]
        self.evidence = Evidence.of_baseline(scores, RATIO)
        least = 2 * FEWEST_PAIRS + TAIL_RUNS + 1
        self.least, self.closing = with_spare(least, 0), with_spare(least, 0 if budget == math.inf else budget)

    @property
    def left(self):
        return self.budget - self.evaluations

    def rule(self):
        return KeepRule(self.evidence, self.evidence.prior(self.gains.values()), ERROR_RATE)

    def reserve(self):
        """For the final measurement, and for the proof of the pool's last combination."""
        return max(self.closing, self.least + 2 * pairs_to_keep(self.evidence, ERROR_RATE) + 12)

    def patience(self, ideas):
        left = (self.left - self.reserve()) * self.seconds
        return Patience.of(affordable_pairs(2 * self.seconds, 30, left, ideas, len(self.pooled)))

    def pool(self):
        return Pool({number: self.gains[number] for number in self.pooled}, self.rule())

    def experiment(self, numbers, patience, earlier=(), reserve=None):
        decision = self.rule().judge(
            Meeting(self, self.patch + numbers, self.patch, reserve or self.reserve()), patience, earlier
        )
        self.evidence = self.evidence.with_gains(decision.gains[len(earlier) :])
        if decision.verdict == "kept":
            self.evidence = self.evidence.after_keep(RATIO.moved(self.evidence.level, decision.estimate.gain), [], 1)
            self.patch, self.pooled = self.patch + numbers, self.pooled - set(numbers)
            self.proven += numbers * (len(numbers) == 1)
            self.false_keeps += all(self.changes[each].usual >= 1 for each in numbers)
        else:
            self.evidence = self.evidence.after_loss([], 1)
        return decision

    def propose(self, numbers):
        for number in numbers:
            patience = self.patience(len(self.changes) - number)
            if set(ready := self.pool().ready(patience)) - self.combined:
                self.combined |= set(ready)
                self.experiment(ready, self.patience(ideas=None).for_a_proof(), (), self.least)
            decision = self.experiment([number], patience)
            self.gains[number], self.verdicts[number] = list(decision.gains), decision.verdict
            self.pooled |= {number} if decision.verdict == "inconclusive" and decision.gains else set()

    def finish(self):
        """The final estimate, or `None` if the study ends with no patch."""
        patience = self.patience(ideas=None)

        def measure(number, done):
            meeting = Meeting(self, [*self.patch, number], self.patch, self.reserve())
            if self.left < meeting.reserve + 3:
                return None
            meeting.candidate()
            return [gain for _ in range(BATCH) if (gain := meeting.gain()) is not None]

        def measure_row(row, pairs):
            meeting = Meeting(self, self.patch + row[0], self.patch + row[1])
            meeting.candidate(), meeting.incumbent()
            return [meeting.gain() for _ in range(pairs)]

        wanted, own = last_round(len(self.pooled), patience), dict(self.gains)
        pairs = int(max(min(wanted, (self.left - self.reserve()) / 2), 0))
        crossed, left = self.pool().crossed(self.pooled, measure_row, pairs)
        pool = crossed.measured(measure, wanted - pairs + left, patience.most)
        own |= {number: gains for number, gains in pool.gains.items() if crossed.gains[number] == own[number]}
        self.gains |= pool.gains
        if likely := pool.likely():
            self.experiment(likely, patience.for_a_proof(), own[likely[0]] if len(likely) == 1 else (), self.least)
        rule, each = self.rule(), patience.shared_by(len(self.patch) or 1)
        for number in self.patch[:] if len(self.patch) > 1 else ():
            meeting = Meeting(self, self.patch, [other for other in self.patch if other != number], self.closing)
            if self.left < self.closing + 8:
                break
            meeting.incumbent()
            worth, was_proven = partial(Meeting.gain, meeting), number in self.proven
            is_dropped = ablate(rule, worth, each, self.gains[number], was_proven)[1]
            self.patch = meeting.theirs if is_dropped else self.patch
        return self.final_measurement() if self.patch else None

    def final_measurement(self):
        meeting, effort = Meeting(self, self.patch, []), Effort.at(self.seconds, dollars=0)
        test = PairedTest(1, ERROR_RATE, effort.most_pairs, by_ratio=True)
        try:
            return mean_gain(usual_gain(meeting.pair, test, 0, lambda pairs: False), meeting, effort, ERROR_RATE)
        except (NoGain, Regression):
            self.patch = []
            return None

    def run(self, stops=1):
        """With several stops, it is finished and resumed."""
        count = len(self.changes)
        for stop in range(stops):
            self.propose(range(stop * count // stops, (stop + 1) * count // stops))
            if (estimate := self.finish()) or stop == stops - 1:
                return estimate
        return None

    def log_gain(self, numbers):
        return -sum(math.log(self.changes[number].usual) for number in numbers)


def series(shape, noise, budget, seeds):
    """20 gains of 1 to 5% among 20 useless changes."""
    shares, useless, covered, evaluations = [], [], [], []
    for seed in seeds:
        gains = random.Random(seed)
        changes = [Change(1 - gains.uniform(0.01, 0.05)) for _ in range(20)] + [Change(1)] * 20
        study = SimulatedStudy(shape, noise, changes, seed, budget)
        estimate = study.run()
        shares.append(study.log_gain(study.patch) / study.log_gain(range(40)))
        useless += [study.changes[number].usual == 1 for number in study.patch]
        evaluations.append(study.evaluations)
        covered += [covers(estimate, study)] if estimate else []
    return fmean(shares), fmean(useless or [0]), fmean(covered or [0]), fmean(evaluations), max(evaluations)


def covers(estimate, study):
    return estimate.low <= math.expm1(-study.log_gain(study.patch)) * estimate.baseline <= estimate.high


def useless_runs(shape, seeds, stops=1, candidates=40):
    """How often a run of useless changes keeps one, how often it ends with a patch, and its evaluations for each."""
    studies = [SimulatedStudy(shape, 0.03, [Change(1)] * candidates, seed) for seed in seeds]
    patches = fmean(bool(each.run(stops)) for each in studies)
    return (
        fmean(each.false_keeps > 0 for each in studies),
        patches,
        fmean(each.evaluations for each in studies) / candidates,
    )


def one_gain(shape, noise, gain, seeds, others=9):
    """How often one gain among useless changes misses the patch, or is called a dead end; the useless; the coverage."""
    missed, dead, useless, covered = [], [], [], []
    for seed in seeds:
        study = SimulatedStudy(shape, noise, [Change(1 - gain)] + [Change(1)] * others, seed)
        estimate, number = study.run(), study.changes.index(Change(1 - gain))
        missed.append(number not in study.patch)
        dead.append(study.verdicts[number] == "discarded")
        useless += [each != number for each in study.patch]
        covered += [covers(estimate, study)] if estimate else []
    return fmean(missed), fmean(dead), fmean(useless or [0]), fmean(covered or [1])


CHANGES = {
    "10% better": Change(0.9),
    "5% better": Change(0.95),
    "no change": Change(1),
    "10% better, and 20× worse at random one time in 8": Change(0.9, 20, 8),
    "the same, on one seed in 8": Change(0.9, 20, 8, follows_seed=True),
    "the same, at random one time in 20": Change(0.9, 20, 20),
    "10% better, and 3× worse at random one time in 8": Change(0.9, 3, 8),
}
MACHINES = {"Gaussian": 0.01, "bursts": 0.02, "spikes": 0.02}
SHAPES = ["Gaussian", "skewed", "heavy-tailed", "drifting", "coarse", "bursts"]


def kept_already(shape, change, seed, seconds=0.1):
    study = SimulatedStudy(shape, MACHINES[shape], [change], seed, seconds=seconds)
    study.patch = [0]
    return study


def passes_the_end(shape, change, seeds, seconds=0.1):
    return fmean(bool(kept_already(shape, change, seed, seconds).final_measurement()) for seed in seeds)


def holdout_rejections(shape, ratio, seeds, most_pairs=40):
    meetings = (Meeting(kept_already(shape, Change(ratio), seed), [0], []) for seed in seeds)
    return fmean(holdout_verdict(each.pair, each.incumbent(), most_pairs, 0.02)[0] == "worse" for each in meetings)


def small_gains(seeds):
    yield "Noise", "Budget", "Share of the gain", "Useless changes", "Interval covers", "Evaluations: mean, most"
    for shape in SHAPES[:4]:
        for noise, budget in [(0.03, 600), (0.03, 2500), (0.08, 2500)] + [(0.03, math.inf)] * (shape == "Gaussian"):
            *shares, mean, most = series(shape, noise, budget, seeds)
            yield f"{shape}, {noise:.0%}", budget, *(f"{each:.0%}" for each in shares), f"{mean:.0f}, {most}"


def false_keeps(seeds):
    yield "Noise", "Keeps any", "Ends with a patch", "Evaluations for each candidate"
    for shape, stops in [*((each, 1) for each in SHAPES), ("Gaussian", 5)]:
        kept, patch, evaluations = useless_runs(shape, seeds, stops)
        yield shape + f", resumed {stops - 1} times" * (stops > 1), f"{kept:.1%}", f"{patch:.1%}", f"{evaluations:.0f}"


def misses(seeds):
    yield "Noise", "Gain", "Missed", "Called a dead end", "Useless changes", "Interval covers"
    cases = [("Gaussian", 0.01, 0.01), ("Gaussian", 0.01, 0.03), ("Gaussian", 0.03, 0.01), ("Gaussian", 0.03, 0.03)]
    cases += [("Gaussian", 0.08, 0.03), ("Gaussian", 0.08, 0.1), *((each, 0.03, 0.03) for each in SHAPES[1:])]
    for shape, noise, gain in cases:
        yield f"{shape}, {noise:.0%}", f"{gain:.0%}", *(f"{each:.0%}" for each in one_gain(shape, noise, gain, seeds))


def bad_runs(seeds):
    yield "Passes the end, at 0.1 s and 20 s", *MACHINES
    for name, change in CHANGES.items():
        cells = ([passes_the_end(shape, change, seeds, seconds) for seconds in (0.1, 20)] for shape in MACHINES)
        yield name, *("{:.0%}, {:.0%}".format(*each) for each in cells)
    for ratio in (1, 1.1):
        yield f"The holdout rejects {ratio}×", *(f"{holdout_rejections(each, ratio, seeds):.0%}" for each in MACHINES)


TABLES = {each.__name__: each for each in (small_gains, false_keeps, misses, bad_runs)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=int, nargs="?", default=100)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--first-seed", type=int, default=1000, help="The rule was tuned on seeds below 100.")
    given = parser.parse_args()
    for table in given.tables:
        for row in TABLES[table](range(given.first_seed, given.first_seed + given.runs)):
            print(f"| {' | '.join(map(str, row))} |", flush=True)
        print()
