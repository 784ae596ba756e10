import random

import pytest

from benchmarks.keep_rule import CHANGES, MACHINES, Change, Meeting, holdout_rejections, kept_already, passes_the_end
from onward.study.comparison import PairedTest
from onward.study.final_rule import Effort, NoGain, Regression, holdout_verdict, mean_gain, usual_gain
from onward.study.paired import mean_interval
from onward.study.parts import culprits


def quiet(change, meeting=Meeting, seed=0):
    return meeting(kept_already("Gaussian", change, seed), [0], [])


def measured(study, is_rate=False):
    usual = usual_gain(study.pair, PairedTest(1, 0.05, 160, by_ratio=True), 0, lambda pairs: False)
    return mean_gain(usual, study, Effort.at(0.1, 0), 0.05, is_rate)


@pytest.mark.parametrize("machine", ["Gaussian", "bursts"])
@pytest.mark.parametrize("name", [name for name, change in CHANGES.items() if change.bad == 20])
def test_a_change_with_rare_disasters_loses(machine, name):
    assert passes_the_end(machine, CHANGES[name], range(10)) <= 0.1 * (CHANGES[name].every > 8)


@pytest.mark.parametrize("machine", MACHINES)
def test_a_small_gain_outlasts_the_machines_spikes_and_no_change_does_not(machine):
    assert passes_the_end(machine, Change(0.95), range(20)) == 1
    assert passes_the_end(machine, Change(1), range(20)) <= 0.05


def test_a_clear_gain_takes_ten_pairs_and_runs_alone_for_the_rest():
    study = quiet(Change(0.5))
    assert (len(measured(study).pairs), len(study.scores())) == (10, 100)


def test_a_gain_that_bad_runs_only_lessen_is_reported_by_its_mean():
    found = [measured(quiet(Change(0.1, 4.5, 8), seed=seed)) for seed in range(5)]
    assert all(each.of_mean and 0 < each.low < each.high < 0.9 for each in found)
    assert sum(each.low < 1 - (0.1 * 7 + 4.5) / 8 < each.high for each in found) >= 4


def test_a_rate_is_averaged_as_a_time():
    class Rate(Meeting):
        def pair(self, number, seed=None):
            return tuple(-1 / score for score in super().pair(number, seed))

        def scores(self):
            return [-1 / score for score in super().scores()]

    with pytest.raises(Regression):
        measured(quiet(Change(0.7, 20, 20), Rate), is_rate=True)


def test_an_interval_that_includes_zero_when_the_budget_ends_is_no_gain():
    pairs = [(2, 1)] * 7 + [(0, 1)] * 3
    with pytest.raises(NoGain, match="after 10 fresh pairs, which left the gain open"):
        usual_gain(dict(enumerate(pairs, 1)).get, PairedTest(1, 0.05, 40), 0, lambda pairs: False)


@pytest.mark.parametrize("machine", MACHINES)
def test_the_holdout_rejects_a_regression_and_not_noise(machine):
    assert [holdout_rejections(machine, ratio, range(20)) for ratio in (1, 1.5)] == [0, 1]


@pytest.mark.parametrize(("score", "expected"), [(2, ("better", 2)), (1, ("same", 2)), (0.99, ("worse", 3))])
def test_an_exact_holdout_is_frugal(score, expected):
    verdict, pairs = holdout_verdict(lambda number: (score, 1), 1, 40, 0)
    assert (verdict, len(pairs)) == expected


def test_the_interval_of_a_mean_covers_it_as_often_as_it_says():
    rng = random.Random(0)
    intervals = [mean_interval([rng.gauss(0, 1) for _ in range(10)], 0.05) for _ in range(2000)]
    assert sum(low < 0 < high for low, high in intervals) / 2000 == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(("fault", "blamed"), [({1}, 1), ({16}, 16), ({7}, 7), ({3, 9}, 3)])
def test_the_change_to_blame_is_found_in_few_trials_and_is_the_lesser_of_two(fault, blamed):
    trials = []

    def is_sound(changes):
        trials.append(changes)
        return not fault <= set(changes)

    assert culprits(range(1, 17), is_sound, float, lambda: True) == [blamed]
    assert len(trials) <= 8


def test_without_budget_only_what_is_known_to_pass_is_spared():
    room = iter([True, False])
    assert culprits([1, 2, 3, 4], lambda changes: 4 not in changes, float, lambda: next(room)) == [3, 4]


def test_the_interval_of_a_gain_does_not_widen_with_load_that_meets_both_halves():
    pairs = [(-0.1 * load, -1.0 * load) for load in (1, 3, 1.5, 1, 2, 1, 4, 1, 1.2, 2.5)]
    found = usual_gain(lambda number: pairs[number - 1], PairedTest(1, 0.05, 10, by_ratio=True), 0, lambda _: False)
    assert (found.low / -found.baseline, found.high / -found.baseline) == pytest.approx((0.9, 0.9))


@pytest.mark.parametrize("share", [0.4, 0.1, 0.01])
def test_a_large_gain_is_measured_until_its_ratio_is_exact(share):
    rng = random.Random(0)

    def pair(number):
        return -share * rng.lognormvariate(0, 0.06), -rng.lognormvariate(0, 0.06)

    found = usual_gain(pair, PairedTest(1, 0.05, 160, by_ratio=True), 0, lambda pairs: False)
    least, most = (found.baseline / (found.baseline + each) for each in (found.low, found.high))
    assert least < 1 / share < most < 1.11 * least
