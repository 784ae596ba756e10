import math
import random
from itertools import product

import pytest

from benchmarks.keep_rule import RATIO, Change, Meeting, SimulatedStudy, one_gain, series, useless_runs
from onward.journal.records import Experiment
from onward.study.keep_rule import Evidence, KeepRule, Patience, exactly, level_of_test
from onward.study.paired import MeanGain, Scale, log_wealth
from onward.study.prior import Prior
from onward.study.verdicts import decided

PATIENT = Patience.of(100)


class Replayed:
    """Pairs whose gains are given, against a rival that scores 0."""

    def __init__(self, gains, first=0.0):
        self.gains, self.first, self.pairs = gains, first, 0

    def candidate(self):
        return self.first

    def qualify(self):
        pass

    def agrees(self):
        return True

    def pair(self, number):
        self.pairs = number
        return self.gains[(number - 1) % len(self.gains)], 0.0


def rule(baseline=(0, 1, -1, 0.5, -0.5), min_gain=0):
    evidence = Evidence.of_baseline(baseline, Scale())
    return KeepRule(evidence, Prior(evidence.noise), 0.05, min_gain)


@pytest.mark.parametrize("seed", range(5))
def test_every_bet_is_fair_whatever_the_sizes(seed):
    rng = random.Random(seed)
    sizes = [rng.choice([0, 1, rng.random(), rng.paretovariate(0.5)]) for _ in range(8)]
    wealths = [
        math.exp(log_wealth([sign * size for sign, size in zip(signs, sizes, strict=True)]))
        for signs in product((1, -1), repeat=8)
    ]
    assert sum(wealths) / 256 == pytest.approx(1)


def test_the_levels_of_any_number_of_tests_sum_to_less_than_the_error_rate():
    assert 0.049 < sum(level_of_test(0.05, lost) for lost in range(10_000)) < 0.05


def test_sizes_count_and_not_only_signs():
    assert rule().judge(Replayed([3, 3, -0.01]), PATIENT).verdict == "kept"
    assert rule().judge(Replayed([0.01, 0.01, -3]), PATIENT).verdict != "kept"


def test_ties_are_no_losses():
    decision = rule(baseline=(0, 1, 0, 0, 1)).judge(Replayed([0, 0, 1]), PATIENT)
    assert (decision.verdict, decision.estimate.gain) == ("kept", pytest.approx(1 / 3, abs=0.03))


def test_one_bad_reading_neither_discards_a_gain_nor_shows_in_its_estimate():
    decision = rule().judge(Replayed([-60, *[2, 2.2, 1.8] * 30], first=-60), PATIENT)
    assert decision.verdict == "kept"
    assert decision.estimate.gain == pytest.approx(2, abs=0.2)


def test_only_what_is_shown_to_be_no_gain_is_discarded():
    loser, unclear = Replayed([-5, -6, -4]), Replayed([1.2, -1, 0.2, -0.3])
    assert (rule().judge(loser, PATIENT).verdict, loser.pairs) == ("discarded", 3)
    assert rule().judge(unclear, PATIENT).verdict == "inconclusive"


def test_patience_is_in_proportion_to_what_a_pair_costs():
    trials = {affordable: Replayed([1.5, -0.9, 0.6, 0.1]) for affordable in (1, 6, 100)}
    for affordable, trial in trials.items():
        rule().judge(trial, Patience.of(affordable))
    assert trials[1].pairs < trials[6].pairs < trials[100].pairs


def test_a_gain_that_wins_every_pair_is_proven_however_dear_the_pairs():
    assert rule().judge(Replayed([9, 10, 11]), Patience.of(0.1)).verdict == "kept"


def test_a_gain_under_the_minimum_is_not_kept():
    assert rule(min_gain=3).judge(Replayed([2.5, 2.51, 2.49]), PATIENT).verdict == "discarded"


@pytest.mark.parametrize(("every", "verdict"), [(1000, "kept"), (8, "discarded")])
def test_one_spike_is_told_from_a_habit(every, verdict):
    class Spiky(Meeting):
        def pair(self, number):
            ours, theirs = super().pair(number)
            return ours * (20 if number % every == 4 else 1), theirs

    study = SimulatedStudy("Gaussian", 0.01, [Change(0.9)], 0)
    decision = study.rule().judge(Spiky(study, [0], []), PATIENT)
    assert (decision.verdict, decision.is_spoiled) == (verdict, verdict != "kept")


def test_the_same_reading_means_less_among_useless_changes_than_among_gains():
    def chance(others):
        return Prior.learned([MeanGain(gain, 0.1, 20, 20) for gain in others], 1).chance(MeanGain(0.5, 0.3, 10, 10))

    assert chance([0] * 30) < 0.5 < 0.9 < chance([0.6] * 30)


@pytest.mark.parametrize("scores", [(-2, -3), (3, 2), (0, -3), (5, 5)])
def test_a_ratio_is_the_same_either_way_round_and_leads_back_to_the_score(scores):
    ours, theirs = scores
    assert RATIO.gain(ours, theirs) == -RATIO.gain(theirs, ours) >= 0
    assert RATIO.moved(theirs, RATIO.gain(ours, theirs)) == pytest.approx(ours, abs=1e-6)


def test_small_gains_add_up_within_a_tight_budget():
    share, useless, _, _, most = series("Gaussian", 0.03, 600, range(8))
    assert (share > 0.7, useless < 0.3, most <= 600) == (True, True, True)


def test_one_small_gain_is_found_without_its_useless_neighbours():
    missed, dead, useless, _ = one_gain("Gaussian", 0.01, 0.03, range(10))
    assert (missed, dead, useless < 0.2) == (0, 0, True)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["skewed", "heavy-tailed", "drifting", "coarse"])
def test_useless_changes_rarely_end_as_a_patch_however_often_the_run_is_resumed(shape):
    kept, patch, _ = useless_runs(shape, range(20), stops=2, candidates=8)
    assert patch <= kept <= 0.05


@pytest.mark.parametrize(("level", "reason"), [(-1000, "2,500× better"), (1000, "100.0% better")])
def test_a_cost_that_has_all_but_vanished_is_told_as_a_ratio(level, reason):
    rule = KeepRule(evidence := Evidence.of_baseline([level] * 3, Scale(is_ratio=False)), evidence.prior([]), 0.05)
    found = decided(Experiment(1, "", "kept", ""), exactly("kept", [999.6]), rule, level, level // 1000)
    assert (found.reason, str(found.estimate)) == (reason, "+99.960%")
