"""Where pairs in turn are too noisy to decide, duets or results by case may."""

import math
import os
import random
from functools import cache

import pytest

import onward
from onward.study import duet, measure
from onward.study.comparison import PairedTest
from onward.study.final_rule import NoGain
from onward.study.second_opinion import decide
from tests.projects import SETTINGS, TOY, commit, optimize, solver, write

BUSY = """\
import os, random, solver
chance, is_duet = random.Random(os.environ["ONWARD_SEED"] + str(solver.COST)), len(os.sched_getaffinity(0)) == 1
load = 2 + chance.gauss(0, 0.005) if is_duet else chance.lognormvariate(0, 0.3)
print("ms:", solver.COST / 100 * load + 1e-6 * random.random())
"""


def pairs(chance, change, noise, level=100):
    """Of a time, as scores."""
    return cache(lambda _: (-level * (1 + change) * math.exp(chance.gauss(0, noise)), -level))


def decided(in_turn, duets=None, matched=None):
    try:
        return decide(in_turn, duets, matched, PairedTest(1, 0.05, 160, by_ratio=True), 0, lambda _: False)
    except NoGain:
        return None


@pytest.fixture
def busy(toy, monkeypatch):
    """A project whose time is noisy only while it has the machine's cores, and whose seeds are always the same."""
    if not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) == 1:
        pytest.skip("needs affinity, and a second core")
    for name, value in {"_LEAST_CPU_SECONDS": 0, "_LEAST_DEMAND": 0, "_MOST_DEMAND": 9, "_DEMAND_SLACK": 9}.items():
        monkeypatch.setattr(duet, name, value)
    monkeypatch.setattr(measure, "seed_for", lambda _, label: random.Random(label).getrandbits(31))
    monkeypatch.setattr(random, "SystemRandom", lambda: random.Random(0))
    return write(toy, {"bench.py": BUSY})


def test_duets_find_a_small_gain_soon_and_put_it_on_the_scale_of_ordinary_runs():
    chance = random.Random(0)
    found = [decided(pairs(chance, -0.03, 0.3), pairs(chance, -0.03, 0.015, level=200)) for _ in range(100)]
    by_duets = [each for each in found if each and each.by == "duets"]
    assert len(by_duets) >= 95
    assert sum(len(each.estimate.pairs) == 20 for each in by_duets) >= 95
    assert sum(each.estimate.low <= 3 <= each.estimate.high for each in by_duets) >= 92
    assert {(each.estimate.baseline, each.estimate.confidence) for each in by_duets} == {(-100, 0.95)}


def test_pairs_in_turn_that_decide_are_never_overruled():
    chance = random.Random(0)
    duets = pairs(chance, -0.5, 0.001)
    assert decided(pairs(chance, -0.03, 0.005), duets).by == ""
    assert decided(pairs(chance, 0.03, 0.005), duets) is None
    assert duets.cache_info().currsize == 0


def test_duets_that_the_pairs_in_turn_contradict_or_that_cannot_be_had_decide_nothing():
    chance = random.Random(0)
    assert decided(pairs(chance, 0, 0.05), pairs(chance, -0.3, 0.001)) is None
    assert len(decided(pairs(chance, -0.08, 0.2), lambda _: None).estimate.pairs) > 20


def test_results_by_case_decide_only_beside_a_raw_gain():
    def raw(gain):
        return lambda number: (-100 * math.exp(-gain + 0.5 * (-1) ** number), -100)

    matched = pairs(random.Random(0), -0.05, 0.01)
    assert decided(raw(0.03), matched=matched).by == "cases"
    assert decided(raw(-0.01), matched=matched) is None


def test_a_useless_patch_seldom_passes_although_it_has_several_chances():
    chance = random.Random(0)
    passed = [decided(*(pairs(chance, 0, noise) for noise in (0.2, 0.02, 0.05))) for _ in range(200)]
    assert sum(map(bool, passed)) <= 10


@pytest.mark.slow
def test_the_report_says_that_duets_have_decided_and_takes_no_size_from_them(busy, monkeypatch):
    monkeypatch.setattr("onward.study.final_rule._CHEAP_TAIL_RUNS", 20)
    report = optimize(busy, [solver(97)], metric="ms", allow_different_results=True)
    assert report.kept, list(report.lines())
    checks, told = report.as_json()["checks"], "\n".join(report.lines())
    assert (checks["decided_by"], checks["duets"]) == ("duets", 10)
    assert checks["in_turn"]["low"] < 0 < report.gain_percent["low"] < 3.3 > report.gain_percent["percent"] > 2.7
    assert 0.7 < report.best < report.baseline < 1.4
    assert "in 10 duets (both halves on one core): a gain of " in told
    assert "pairs run in turn, as you would run them, were too noisy to decide" in told
    assert "Also moved" not in told


def test_compare_asks_duets_and_says_so(busy):
    write(commit(busy), {"solver.py": TOY["solver.py"].replace("100", "103")})
    result = onward.compare("HEAD", path=busy, run=SETTINGS["run"], metric="ms", minimize=True, pairs=10)
    assert (result.verdict, result.pairs, result.duets, result.gain["confidence"]) == ("worse", 10, 10, 0.95)
    assert result.in_turn["low"] < 0 < 2.7 < result.change["percent"] < 3.3
    assert 0.7 < result.baseline < result.best < 1.4
    assert all("comes from 10 duets" in each for each in (result.text(), result.markdown()))
