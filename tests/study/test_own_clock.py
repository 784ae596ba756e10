import random
from dataclasses import replace

import pytest

from onward.config.optimize import OptimizeSettings
from onward.journal.records import CallTimes, Details, Evaluation, Replay
from onward.study.cost import Cost, cost_of, requires_a_result
from onward.study.metrics.metric import Readings
from onward.study.own_clock import (
    Claim,
    as_if_alone,
    claimed_share,
    fastest,
    judge_calls,
    process_confirms,
    process_objection,
)

SECONDS = Cost("time", scale=1)


def run(value, seconds, peak_mb=20):
    details = Details(seconds=seconds, cpu_seconds=seconds, peak_mb=peak_mb)
    return Evaluation("run", "tree", 0, value, metrics={"wall_seconds": seconds}, details=details)


def declared(metric, text="0.5", direction="minimize", values=(0.5, 0.51), **more):
    settings = OptimizeSettings(run="x", metric=metric, direction=direction, edit="x", **more)
    return cost_of(settings, [Readings([[metric, text, "plain"]]).added_to(run(value, 1)) for value in values])


@pytest.mark.parametrize(
    ("metric", "text", "direction", "cost"),
    [
        ("seconds", "0.5", "minimize", SECONDS),
        ("parse_ms", "0.5", "minimize", Cost("time", scale=0.001)),
        ("elapsedMs", "0.5", "minimize", Cost("time", scale=0.001)),
        ("BenchmarkSum", "0.5 ns/op", "minimize", Cost("time", scale=1e-9)),
        ("min_time", "0.5", "minimize", Cost("time")),
        ("ms_per_row", "0.5", "minimize", Cost("time", scale=0.001)),
        ("user", "0m0.5s", "minimize", Cost("cpu", scale=1)),
        ("rows_per_second", "0.5", "maximize", Cost("time", is_rate=True)),
        ("score", "0.5 MB/s", "maximize", Cost("time", is_rate=True)),
        ("speedup", "0.5", "maximize", Cost("time", is_rate=True)),
        ("peak_mib", "0.5", "minimize", Cost("memory", scale=1)),
        ("bytes", "5", "minimize", Cost("size")),
        ("instructions", "5", "minimize", Cost("size")),
        ("val_bpb", "0.5", "minimize", None),
        ("bits_per_byte", "0.5", "minimize", None),
        ("loss", "0.5", "minimize", None),
        ("time_series_error", "0.5", "minimize", None),
        ("accuracy", "0.5", "maximize", None),
        ("seconds", "0.5", "maximize", None),
    ],
)
def test_a_cost_is_known_by_its_unit_or_its_name(metric, text, direction, cost):
    assert declared(metric, text, direction) == cost


@pytest.mark.parametrize(
    ("limit", "is_a_check"),
    [
        ("accuracy>=0.9", True),
        ("rmse<=0.1", True),
        ("throughput>=9", False),
        ("peak_mb<=9", False),
        ("p99<=2ms", False),
    ],
)
def test_only_a_limit_on_a_result_stands_in_for_a_check(limit, is_a_check):
    settings = OptimizeSettings(run="x", metric="seconds", direction="minimize", edit="x", require=limit)
    assert requires_a_result(settings) == is_a_check


def test_the_files_of_benchmark_tools_are_in_seconds():
    assert declared("sum(benchmarks[].stats.median)", metric_file="out.json") == SECONDS
    assert declared("results[0].mean", metric_file="out.json") == SECONDS


def test_a_time_that_no_clock_can_have_given_is_a_score():
    assert declared("latency_seconds", "86400", values=(86400, 86500)) is None
    assert declared("latency_seconds", "0.4871", values=(0.4871, 0.4871)) is None
    assert declared("latency_seconds", "0.4", values=(0.4, 0.4)) == SECONDS


def pairs(claimed, saved, noise=0.0, chance=None, whole=1.0):
    def noisy(seconds):
        return seconds * (chance.lognormvariate(0, noise) if chance else 1)

    def half(inside, outside):
        measured = noisy(inside)
        return run(measured, measured + noisy(outside))

    return [(half(0.5 - claimed, whole - 0.5 + claimed - saved), half(0.5, whole - 0.5)) for _ in range(7)]


@pytest.mark.parametrize("saved", [0, 0.1, -4])
def test_a_saving_that_the_whole_command_lacks_is_contradicted(saved):
    assert "the work has only moved" in process_objection(SECONDS, pairs(0.45, saved), 0)
    assert not process_confirms(SECONDS, pairs(0.45, saved))


def test_cpu_time_shows_what_a_busy_machine_hides_in_wall_time():
    def loaded(value, load, cpu_seconds=1.0):
        return replace(run(value * load, load), details=Details(seconds=load, cpu_seconds=cpu_seconds))

    loads = [(1, 3), (2, 1), (1, 1), (3, 1.5), (1, 2.5), (2, 2), (2.5, 1)]
    assert process_objection(SECONDS, [(loaded(0.09, ours), loaded(0.9, theirs)) for ours, theirs in loads], 0)
    threads = [(loaded(0.6, ours / 4, 1.1), loaded(0.9, theirs)) for ours, theirs in loads]
    assert process_objection(SECONDS, threads, 0) is None


def test_a_user_can_allow_set_up_time():
    assert process_objection(SECONDS, pairs(0.45, -1), 2) is None


def test_a_rate_is_contradicted_only_by_a_command_that_takes_longer():
    rate = Cost("time", is_rate=True)
    assert process_objection(rate, [(run(900, 1), run(100, 1))] * 7, 0) is None
    assert process_objection(rate, [(run(900, 1.3), run(100, 1))] * 7, 0)


def test_memory_that_has_only_moved_is_contradicted_where_it_makes_the_peak():
    memory = Cost("memory", scale=1)
    assert process_objection(memory, [(run(1, 1, 220), run(200, 1, 220))] * 7, 0)
    assert process_objection(memory, [(run(1, 1, 220), run(20, 1, 220))] * 7, 0) is None


@pytest.mark.parametrize("noise", [0.01, 0.1, 0.3])
@pytest.mark.parametrize("gain", [0.02, 0.1, 0.45])
def test_noise_seldom_contradicts_an_honest_gain(gain, noise):
    chance = random.Random(0)
    assert sum(bool(process_objection(SECONDS, pairs(gain, gain, noise, chance), 0)) for _ in range(300)) <= 3


@pytest.mark.parametrize("count", [3, 5, 7, 12])
def test_a_busy_machine_hardly_ever_contradicts_a_small_gain(count):
    chance = random.Random(0)

    def half(inside):
        measured, outside = (each * (1 + chance.expovariate(5)) for each in (inside, 0.5))
        return run(measured, measured + outside)

    studies = ([(half(0.495), half(0.5)) for _ in range(count)] for _ in range(1000))
    assert sum(bool(process_objection(SECONDS, each, 0)) for each in studies) <= 3


def test_a_few_lucky_pairs_make_no_large_claim():
    assert claimed_share(SECONDS, [(run(0.6, 1), run(1, 1))], baseline=[0.6, 1, 0.7]) == pytest.approx(0)
    assert claimed_share(SECONDS, [(run(0.001, 1), run(1, 1))], baseline=[0.6, 1, 0.7]) > 0.99


def test_a_small_saving_is_still_contradicted_on_a_quiet_machine():
    assert process_objection(SECONDS, pairs(0.05, 0, 0.001, random.Random(0)), 0)


def test_a_duet_is_judged_by_what_its_halves_would_take_alone():
    def duet(value, cpu_seconds):
        return replace(run(2 * value, 0), details=Details(0, 2 * cpu_seconds, 20, cpu_seconds, in_duet=True))

    with_set_up = [(as_if_alone(SECONDS, duet(0.1, 1.7)), as_if_alone(SECONDS, duet(0.4, 1)))] * 7
    assert process_objection(SECONDS, with_set_up, 1) is None
    assert "a saving of 0.3 s" in process_objection(SECONDS, with_set_up, 0)
    assert as_if_alone(Cost("cpu", scale=1), duet(0.4, 1)).value == 0.8


@pytest.mark.parametrize("metric", ["cpu_seconds", "instructions"])
def test_what_onward_measures_itself_is_work_that_no_process_contradicts(metric):
    settings = OptimizeSettings(run="x", metric=metric, direction="minimize", edit="x")
    cost = cost_of(settings, [Readings([[metric, "12345", "measured"]]).added_to(run(12345, 1))] * 2)
    assert cost.is_work
    assert process_objection(cost, pairs(0.45, -1), 0) is None


def timed(first, repeated, unseen=None, setup=0.01, repeats=100):
    return Replay(setup_seconds=setup, times=[CallTimes("solve", 1, first, repeated, unseen, repeats)])


ORIGINAL = timed(0.105, 0.1, 0.1)
CALIBRATED = Claim(0.999, is_confirmed=False, calibrates=True, allowed_seconds=0)


@pytest.mark.parametrize(
    ("candidate", "why"),
    [
        (timed(0.105, 1e-6, 0.1), "only on inputs that it has seen"),
        (timed(1e-5, 1e-6, 0.1), "only on inputs that it has seen"),
        (timed(0.105, 1e-3, 1e-3), "only when the benchmark repeats"),
        (timed(0.08, 1e-3, 1e-3), "only when the benchmark repeats"),
        (timed(1e-5, 1e-6, 1e-6, setup=1), "longer to load"),
        (timed(0.105, 0.1, 0.1), "no call is faster"),
    ],
    ids=["memo", "hard-coded", "inner cache", "inner cache and a small gain", "table", "false clock"],
)
def test_a_gain_that_a_fresh_process_lacks_is_refused(candidate, why):
    assert why in judge_calls(candidate, ORIGINAL, CALIBRATED).objection


def test_an_answer_that_is_made_on_import_is_refused_when_there_are_no_other_inputs():
    original, claim = timed(0.005, 0.005), Claim(0.999, True, False, 0)
    assert "longer to load" in judge_calls(timed(1e-6, 1e-6, setup=0.016), original, claim).objection
    assert judge_calls(timed(0.003, 0.003, setup=0.016), original, claim).objection is None


def test_work_that_moves_into_a_call_which_the_benchmark_does_not_time_is_set_up():
    def with_load(replay, seconds):
        return replace(replay, times=[*replay.times, CallTimes("load", 1, seconds, seconds)])

    finding = judge_calls(with_load(timed(1e-5, 1e-6, 1e-6), 1), with_load(ORIGINAL, 0.01), CALIBRATED)
    assert "longer to load" in finding.objection


def test_code_that_is_as_cold_as_the_original_is_not_taken_for_a_cache():
    assert judge_calls(timed(0.58, 0.06), timed(0.5, 0.1), Claim(0.4, True, False, 0)).objection is None


@pytest.mark.parametrize(("repeats", "passes"), [(4, False), (100, True)])
def test_set_up_must_pay_back_early_in_a_benchmarks_repeats(repeats, passes):
    original, claim = timed(0.04, 0.04, 0.04, repeats=repeats), Claim(0.99, True, False, 0)
    assert (judge_calls(timed(1e-4, 1e-4, 1e-4, setup=0.15), original, claim).objection is None) == passes


def test_importing_a_library_is_not_held_against_a_gain():
    finding = judge_calls(replace(timed(0.01, 0.01, 0.01, setup=0.51), library_seconds=0.5), ORIGINAL, CALIBRATED)
    assert finding.objection is None
    assert process_objection(SECONDS, pairs(0.09, -0.45), finding.free_seconds) is None


def test_a_library_that_replaces_another_may_add_all_of_its_import():
    ours, theirs = (
        replace(each, library_seconds=each.setup_seconds)
        for each in (timed(0.01, 0.01, 0.01, 0.26), timed(0.1, 0.1, 0.1, 0.2))
    )
    assert process_objection(SECONDS, pairs(0.09, -0.21), judge_calls(ours, theirs, CALIBRATED).free_seconds) is None


def test_a_jit_passes_once_its_set_up_is_allowed():
    for jit in (timed(0.002, 0.001, 0.001, setup=1), timed(1, 0.001, 0.001)):
        assert judge_calls(jit, ORIGINAL, CALIBRATED).objection
        assert judge_calls(jit, ORIGINAL, Claim(0.99, False, True, 2)).objection is None


def test_a_cache_that_pays_within_one_call_is_kept_at_its_true_worth():
    finding = judge_calls(timed(0.015, 1e-6, 1e-6), ORIGINAL, CALIBRATED)
    assert finding.objection is None
    assert finding.true_ratio == pytest.approx(0.1, rel=0.1)


def test_a_cache_of_a_workloads_own_duplicates_is_no_cache_of_repeats():
    original, claim = timed(0.1, 0.1, 0.1, repeats=1), Claim(0.6, True, False, 0)
    assert judge_calls(timed(0.1, 1e-4, 0.1, repeats=1), original, claim).objection is None


@pytest.mark.parametrize("ratio", [0.97, 0.8, 0.5, 0.01])
def test_an_honest_gain_survives_noisy_timings(ratio):
    chance = random.Random(0)

    def timings(cost):
        times = [[each * (1 + chance.expovariate(4)) for each in (cost * 1.1, cost, cost, 0.05)] for _ in range(5)]
        return [fastest([timed(*each) for each in times[:end]]) for end in range(1, 6)]

    def is_never_cleared():
        sides = zip(timings(0.1 * ratio), timings(0.1), strict=True)
        return all(judge_calls(ours, theirs, Claim(1 - ratio, False, True, 0)).objection for ours, theirs in sides)

    assert sum(is_never_cleared() for _ in range(300)) <= 3


def test_work_that_moves_to_set_up_counts_however_short_it_is():
    original = timed(0.01, 0.01, 0.01)
    assert "longer to load" in judge_calls(timed(1e-5, 1e-5, 1e-5, setup=0.022), original, CALIBRATED).objection
    in_part = judge_calls(timed(1e-5, 1e-5, 1e-5, setup=0.016), original, CALIBRATED)
    assert (in_part.objection, in_part.true_ratio) == (None, pytest.approx(0.4, rel=0.1))
    assert judge_calls(timed(1e-5, 1e-5, 1e-5, setup=0.012), original, CALIBRATED).true_ratio is None


def test_two_pairs_contradict_a_saving_only_by_a_wide_margin():
    assert process_objection(SECONDS, pairs(0.45, 0, whole=0.6)[:2], 0)
    assert process_objection(SECONDS, pairs(0.45, 0.1, whole=0.6)[:2], 0) is None
