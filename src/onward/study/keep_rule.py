"""Decides whether a candidate is really better, with a stated error rate over a whole run.

A candidate meets the incumbent in fresh pairs. It is kept once they prove a gain, and discarded once they show that
there is none. Until then it is measured for as long as that is cheaper than a new idea, and is left inconclusive.
Only the proof bounds false keeps. The noise and the prior decide when to stop, so an error in them can cost a gain
and cannot make a false keep.

Everything here is in scores, for which higher is better, and in gains on the study's `Scale`.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import count, pairwise, takewhile
from statistics import fmean, median
from typing import Literal, Protocol

from onward.study.paired import MeanGain, Scale, disasters, log_wealth, varies
from onward.study.prior import Prior

Pair = tuple[float, float]
"""The scores of a candidate and of its rival, on one seed."""

EXACT_PAIRS = 2
FEWEST_FOR_A_VERDICT = 3
_USUAL_PAIRS, _MOST_PAIRS = 20, 44
_PAIRS_FOR_A_TAIL, _HABIT = 30, 5
_NEGLIGIBLE, _LARGEST_UNIT = 0.005, 0.06  # Shares of the metric.
_IDEAS_SHARE = 0.55  # The rest is for the pool.
_FEWEST_STEPS, _REMEMBERED = 6, 150
_STALE_AFTER = 6
_STEP_PER_SD = 2 / math.sqrt(math.pi)
_STRIKING, _SCREEN = 3, 0.4
_PROVISIONAL = 0.7  # These three are in standard deviations of one pair.
_SPREAD = 10  # The larger, the more of the error rate is saved for late tests.


@dataclass(frozen=True)
class Evidence:
    """What the run knows before an experiment."""

    level: float
    """The incumbent's score: the baseline's, moved by each kept gain. Load and drift do not change it."""
    noisy: bool
    """Whether any tree has ever given two different scores."""
    scale: Scale
    solo_noise: float
    """The standard deviation of a gain between two unrelated runs of the original."""
    resolution: float
    """The least difference between those runs, as a gain. A smaller one may look like a tie."""
    scores: tuple[float, ...]
    """The incumbent's latest, on the seed that every candidate's first run has."""
    steps: tuple[float, ...] = ()
    """How much the latest gains differed from the one before, within each experiment."""
    lost_tests: int = 0
    idle: int = 0
    """Candidates since `scores` last grew."""

    @classmethod
    def of_baseline(cls, scores: Sequence[float], scale: Scale, pair_noise: float | None = None) -> "Evidence":
        solo_noise = _deviation([abs(scale.gain(*pair)) for pair in pairwise(scores)]) * math.sqrt(2)
        gaps = filter(None, (abs(scale.gain(*pair)) for pair in pairwise(sorted(scores))))
        steps = (pair_noise * _STEP_PER_SD,) * _FEWEST_STEPS if pair_noise else ()
        return cls(median(scores), varies(scores), scale, solo_noise, min(gaps, default=0), (scores[0],), steps)

    @cached_property
    def noise(self) -> float:
        """The standard deviation of one pair's gain."""
        return _deviation(self.steps) if len(self.steps) >= _FEWEST_STEPS else self.solo_noise

    @property
    def negligible(self) -> float:
        """A gain this small counts as none. A score's worth is unknown, so there it goes by what could be found."""
        if self.scale.is_ratio:
            return _NEGLIGIBLE
        return min(max(self.noise, self.solo_noise) / 4, 2 * _NEGLIGIBLE * abs(self.level) or math.inf)

    @property
    def is_stale(self) -> bool:
        return self.noisy and (self.idle >= _STALE_AFTER or not self.scores)

    def prior(self, gains: Iterable[Sequence[float]]) -> Prior:
        """From the gains of earlier ideas. Gains do not grow with the machine's noise, so its unit has a ceiling."""
        ceiling = _LARGEST_UNIT * (1 if self.scale.is_ratio else abs(self.level))
        unit = max(min(self.noise, ceiling), self.noise / 3)
        return Prior.learned([self.estimate(each) for each in gains if each and self.noisy], unit)

    def in_units(self, gain: float) -> float:
        return self.scale.moved(self.level, gain) - self.level

    def estimate(self, gains: Sequence[float]) -> MeanGain:
        """Ties in a coarse metric hide a gain that would show now and then, so they leave some doubt."""
        if len(gains) == 1:
            return MeanGain.of(gains, max(self.noise, self.solo_noise))
        found = MeanGain.of(gains, self.noise or None)
        return replace(found, error=max(found.error, self.resolution / len(gains) * (0 in gains)))

    def with_gains(self, gains: Sequence[float]) -> "Evidence":
        steps = (abs(later - earlier) for earlier, later in pairwise(gains))
        return replace(self, steps=(*self.steps, *steps)[-_REMEMBERED:])

    def after_loss(self, incumbent: Sequence[float], tested: int) -> "Evidence":
        scores, idle = (*self.scores, *incumbent)[-3:], 0 if incumbent else self.idle + 1
        return replace(self, scores=scores, idle=idle, lost_tests=self.lost_tests + tested)

    def after_keep(self, level: float, first: Sequence[float], tested: int) -> "Evidence":
        """Its first score got it noticed, so that flatters. It must serve if there were no pairs."""
        scores = () if tested and self.noisy else tuple(first)
        return replace(self, level=level, scores=scores, idle=0, lost_tests=self.lost_tests + max(tested - 1, 0))


@dataclass(frozen=True)
class Patience:
    """How many pairs an experiment gets."""

    usual: int
    """While it is in doubt."""
    most: int
    """While a proof is in sight."""
    fewest: int = FEWEST_FOR_A_VERDICT

    @classmethod
    def of(cls, affordable: float) -> "Patience":
        """`affordable` pairs cost as much as a new idea."""
        usual = int(max(EXACT_PAIRS, min(affordable, _USUAL_PAIRS)))
        return cls(usual, int(min(2.2 * max(affordable, 1), _MOST_PAIRS)), min(usual, FEWEST_FOR_A_VERDICT))

    @property
    def doubt(self) -> float:
        """A chance that is nearer than this to 0 or 1 is settled. The cheaper the pairs, the less is left to chance."""
        return min(1 / self.usual, 0.2)

    def for_a_proof(self) -> "Patience":
        """At the end, what is not proven is lost."""
        return replace(self, usual=2 * self.usual, most=2 * self.most)

    def shared_by(self, changes: int) -> "Patience":
        """For each step of an ablation, which as a whole is worth a few ideas."""
        return replace(self, usual=max(min(self.usual, 3 * self.usual // changes), self.fewest))

    def at_least(self, pairs: int) -> "Patience":
        return Patience(*(max(each, pairs) for each in (self.usual, self.most, self.fewest)))


class Measurements(Protocol):
    """The measurements of one experiment. Each may raise, to end it as failed."""

    def candidate(self) -> float:
        """Its first run, which has the seed of `Evidence.scores`."""

    def incumbent(self) -> float:
        """A new run on that seed."""

    def qualify(self) -> None:
        """Everything but the metric that a keep needs, such as the check."""

    def pair(self, number: int) -> Pair | None:
        """On a fresh seed and in random order. `None` if the budget has no room."""

    def agrees(self) -> bool:
        """Whether nothing else about those pairs speaks against a keep."""


@dataclass(frozen=True)
class KeepDecision:
    """A verdict, and the gains that it rests on."""

    verdict: Literal["kept", "inconclusive", "discarded"]
    gains: Sequence[float]
    estimate: MeanGain
    is_spoiled: bool = False
    """Whether it wins most pairs, but loses a few by more than it gains in the rest."""


@dataclass(frozen=True)
class KeepRule:
    """The rule as it stands for one experiment."""

    evidence: Evidence
    prior: Prior
    error_rate: float
    min_gain: float = 0

    def judge(
        self, trial: Measurements, patience: Patience, earlier: Sequence[float] = (), asked: int = 0
    ) -> KeepDecision:
        """`earlier` are the gains of the same two trees, if they have met before.

        A metric that has never varied may still differ on other seeds, so the pairs that were `asked` for are made.
        """
        evidence, first = self.evidence, trial.candidate()
        glance = evidence.scale.gain(first, evidence.scores[-1] if evidence.scores else evidence.level)
        if not (evidence.noisy or asked) and glance <= self.min_gain:
            return exactly("discarded", [glance])
        if not evidence.noisy or glance > _STRIKING * evidence.solo_noise:
            trial.qualify()  # Broken code is often fast, and then need not be measured.

        pairs, gains = list[Pair](), [*earlier]
        while pair := trial.pair(len(pairs) + 1):
            pairs.append(pair)
            gains.append(evidence.scale.gain(*pair))
            ours, theirs = zip(*pairs, strict=True)
            if not (evidence.noisy or varies([first, *ours]) or varies([*evidence.scores, *theirs])):
                if len(pairs) >= (EXACT_PAIRS if glance > self.min_gain else asked):
                    return exactly("kept" if glance > self.min_gain else "discarded", gains)
            elif decision := self._decision(gains, len(pairs), patience):
                if decision.verdict != "kept" or trial.agrees():
                    return decision
                if len(pairs) >= patience.most:
                    break
        return KeepDecision("inconclusive", gains or [glance], evidence.estimate(gains or [glance]))

    def screen(self, trial: Measurements, patience: Patience) -> KeepDecision:
        """For ideas that cost nothing, such as a sampler's: only those whose first run looks good get pairs."""
        evidence, first = self.evidence, trial.candidate()
        if evidence.is_stale:
            evidence = evidence.after_loss([trial.incumbent()], tested=0)
        glance = evidence.scale.gain(first, median(evidence.scores))
        if not evidence.noisy or glance > self.min_gain + _SCREEN * evidence.noise:
            return self.judge(trial, patience)
        return self.unproven([glance])

    def judge_provisionally(self, trial: Measurements, earlier: Sequence[float] = (), asked: int = 0) -> KeepDecision:
        """One evaluation an idea, or one more pair for an old one. Only the closing test guarantees anything."""
        evidence, first = self.evidence, trial.candidate()
        made = takewhile(bool, map(trial.pair, range(1, 1 + (asked or bool(earlier)))))
        pairs = [*filter(None, made)] or [(first, median(evidence.scores or [trial.incumbent()]))]
        gains = [*earlier, *(evidence.scale.gain(*pair) for pair in pairs)]
        if fmean(gains) <= self.min_gain + _PROVISIONAL * evidence.solo_noise / math.sqrt(len(gains)):
            return self.unproven(gains) if evidence.noisy else exactly("discarded", gains)
        trial.qualify()
        return KeepDecision("kept", gains, evidence.estimate(gains))

    def unproven(self, gains: Sequence[float], negligible: float = 0) -> KeepDecision:
        """Discarded if even the top of its interval is negligible. A tiny gain that is taking shape is spared."""
        estimate, negligible = self.evidence.estimate(gains), max(negligible, self.evidence.negligible)
        high = estimate.interval()[1]
        is_none = high <= self.min_gain or (high <= negligible and estimate.gain <= estimate.error)
        wins_rarely_by_much = fmean(gains) > max(self.min_gain, negligible)
        return KeepDecision("discarded" if is_none and not wins_rarely_by_much else "inconclusive", gains, estimate)

    def _pairs_to_prove(self, gains: Sequence[float], estimate: MeanGain) -> float:
        """How many more pairs like these a proof would take."""
        if estimate.gain <= self.min_gain:
            return math.inf
        missing = -math.log(level_of_test(self.error_rate, self.evidence.lost_tests))
        missing = max(missing - log_wealth([gain - self.min_gain for gain in gains]), 0)
        if min(gains) >= self.min_gain:  # Each win doubles the wealth.
            return missing / math.log(2) / fmean(gain > self.min_gain for gain in gains)
        cautious = max(estimate.gain - estimate.error / 2 - self.min_gain, 0)
        effect = cautious / (estimate.error * math.sqrt(len(gains)) or 1e-12)
        return missing / (math.log(2) * -math.expm1(-0.6 * effect**2) or 1e-12)  # About how fast such bets grow.

    def _decision(self, gains: Sequence[float], fresh: int, patience: Patience) -> KeepDecision | None:
        decision = self.unproven(gains)
        estimate = decision.estimate
        if not (to_go := self._pairs_to_prove(gains, estimate)):
            spent = [self.evidence.scale.spent(gain) for gain in gains]
            bad = disasters(spent)
            if fmean(spent) <= 0 and bad < _HABIT and len(gains) < _PAIRS_FOR_A_TAIL * (1 + (bad > 1)):
                return None  # More pairs tell a spike of the machine's from a habit of its own.
            is_spoiled = fmean(spent) <= 0 and bad >= _HABIT
            return KeepDecision("discarded" if is_spoiled else "kept", gains, estimate, is_spoiled)
        if fresh < patience.fewest:
            return None
        if decision.verdict == "discarded":
            return decision
        chance = self.prior.chance(replace(estimate, gain=estimate.gain - self.min_gain))
        quickest = pairs_to_keep(self.evidence, self.error_rate)
        is_stark = to_go <= quickest and fresh < 2 * quickest  # Later ideas should build on it, whatever that costs.
        is_in_sight = is_stark or (chance > 0.5 and fresh + to_go <= patience.most)
        is_in_doubt = fresh < patience.usual and (min(chance, 1 - chance) > patience.doubt or not any(gains))
        return None if is_in_sight or is_in_doubt else decision


def affordable_pairs(pair_cost: float, idea_cost: float, left: float, ideas: int | None, pooled: int) -> float:
    """The pairs that cost as much as an idea, in seconds or dollars.

    The `ideas` to come must fit in what is `left`, beside the last round of the `pooled` ones.
    """
    return min(idea_cost, _IDEAS_SHARE * left / (ideas + pooled) if ideas else math.inf) / (pair_cost or 1e-9)


def level_of_test(error_rate: float, lost_tests: int) -> float:
    """The levels sum to `error_rate` over any number of tests. A test that ends in a keep passes its level on."""
    return error_rate * _SPREAD / ((lost_tests + _SPREAD) * (lost_tests + _SPREAD + 1))


def pairs_to_keep(evidence: Evidence, error_rate: float) -> int:
    """How many pairs a candidate needs if it wins them all."""
    return _straight_wins(level_of_test(error_rate, evidence.lost_tests)) if evidence.noisy else EXACT_PAIRS


def smallest_gains(evidence: Evidence, error_rate: float, patience: Patience) -> tuple[float, float]:
    """The gain that reaches the patch about nine times in ten on its own, and three times in four among others."""
    pairs = max(patience.most + patience.for_a_proof().most, pairs_to_keep(evidence, error_rate))
    to_prove = math.sqrt(-2 * math.log(level_of_test(error_rate, evidence.lost_tests))) + 1.5
    return evidence.noise * to_prove / math.sqrt(pairs), evidence.noise * 1.5 / math.sqrt(1.5 * patience.usual)


def pairs_to_confirm(error_rate: float) -> int:
    """How many pairs a useless patch wins in a row with a probability of at most `error_rate`."""
    return max(math.ceil(-math.log2(error_rate)), EXACT_PAIRS)


def beats(score: float, other: float, margin: float = 0) -> bool:
    return score - other > margin and varies([score, other])


def exactly(verdict: Literal["kept", "discarded"], gains: Sequence[float]) -> KeepDecision:
    return KeepDecision(verdict, gains, MeanGain(gains[-1], 0, 0, len(gains)))


@lru_cache
def _straight_wins(level: float) -> int:
    return next(n for n in count(int(-math.log2(level))) if log_wealth([1] * n) >= -math.log(level))


def _deviation(steps: Sequence[float]) -> float:
    """From the sizes of successive differences, which drift barely moves. One spike must not hide every gain."""
    return min(fmean(steps), 2 * median(steps) or math.inf) / _STEP_PER_SD if steps else 0.0
