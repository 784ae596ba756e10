"""Reading results by case, and matching pairs by them."""

import random
from statistics import fmean

import pytest

from benchmarks.flaky_cases import BEFORE, SCENARIOS, changed, pairs_to_keep, run, series
from onward.journal.records import Details, Evaluation
from onward.study.cases import MOST_CASES, CaseMatcher, read_cases, without_cases
from onward.study.metrics.metric import printed


@pytest.mark.parametrize(
    ("line", "cases"),
    [
        ("CASE tests/test_a.py::test_sum[a=1-b c]=pass", {"tests/test_a.py::test_sum[a=1-b c]": 1}),
        ("  CASE What is 2 + 2? = FAILED (it said 5)\r", {"What is 2 + 2?": 0}),
        ("\x1b[32mCASE größe=True\x1b[0m", {"größe": 1}),
        ("40%|████\rCASE a=ok\rCASE b=no", {"a": 1, "b": 0}),
        ("CASE small=250 ms\nCASE large=1m2.5s", {"small": 0.25, "large": 62.5}),
        ("CASE a=np.float64(0.5)\nCASE b=-1e-3\nCASE c=2 KiB", {"a": 0.5, "b": -0.001, "c": 2048}),
        ("CASE a=1,250\nCASE b=0,5", {"a": 1.25, "b": 0.5}),
        ("CASE a=pass\nCASE a=1\nCASE b=pass\nCASE b=fail", {"a": 1}),
        ("CASE a=skipped\nCASE b=nan\nCASE c=1e999\nCASE d=\nCASE =1\nCASE e=1,25,0\nCASE f=nothing", None),
        ("METRIC a=1\nTEST CASE b=1\nCASES c=1", None),
    ],
)
def test_cases_are_read_as_programs_print_them(line, cases):
    assert read_cases(f"Starting\n{line}\nDone\n") == cases


def test_names_are_bounded_distinct_printable_and_masked():
    secret = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
    names = ["x" * 5000 + "1", "x" * 5000 + "2", "bell\a", f"login[{secret}]", *range(2 * MOST_CASES)]
    cases = read_cases("".join(f"CASE {name}=pass\n" for name in names))
    assert len(cases) == MOST_CASES
    assert all(len(name) < 250 and name.isprintable() and secret not in name for name in cases)


def test_a_case_is_never_taken_for_the_metric():
    output = "CASE loss=3\nCASE test_fit[loss=0.1]=pass\nCASE METRIC loss=2\nloss: 0.5\n"
    assert printed("loss", without_cases(output)).text == "0.5"


@pytest.mark.parametrize("how", [{}, {"load": 0.5}, {"sample": 20}, {"missing": 0.1}, {"metric": fmean}])
def test_swapping_the_sides_of_any_pair_swaps_its_values(how):
    draw = random.Random(0)
    baseline = [run(BEFORE, draw, seed, **how) for seed in range(5)]
    pairs = [(run(changed(1), draw, seed, **how), run(BEFORE, draw, seed, **how)) for seed in range(12)]
    damped = 0
    for count, (ours, theirs) in enumerate(pairs):
        one, other = CaseMatcher(baseline), CaseMatcher(baseline)
        for earlier in pairs[:count]:
            assert one.match(*earlier) == other.match(*earlier)
        values = one.match(ours, theirs)
        assert values == pytest.approx(other.match(theirs, ours)[::-1])
        assert sum(values) == pytest.approx(ours.value + theirs.value)
        damped += values != (ours.value, theirs.value)
    assert damped


def gains(scenario, **options):
    (after, how), draw = SCENARIOS[scenario], random.Random(0)
    return [series(after, draw, **how, **options)[0] for _ in range(20)]


@pytest.mark.parametrize(
    ("metric", "gain"),
    [(sum, 1), (lambda cases: round(100 * fmean(cases), 1), 100 / 30), (lambda cases: 30 - sum(cases), -1)],
)
def test_flaky_cases_do_not_hide_a_fixed_one_and_the_gain_is_the_metrics(metric, gain):
    found = [[each / gain for each in its] for its in gains("fixes a steady case", metric=metric)]
    assert sorted(map(pairs_to_keep, found))[10] <= 15
    assert fmean(map(fmean, found)) == pytest.approx(1, abs=0.2)


def test_harm_to_flaky_cases_outweighs_a_fixed_one():
    found = gains("fixes one, and always fails 6 flaky cases")
    assert all(fmean(its) < 0 and pairs_to_keep(its) > len(its) for its in found)


def test_values_stay_as_they_are_without_cases_or_if_the_metric_is_unrelated_to_them():
    draw = random.Random(0)
    matched, plain = series(changed(1), draw, metric=lambda _: draw.gauss(15, 2))
    assert matched == plain
    matcher = CaseMatcher([])
    assert matcher.match(Evaluation("run", "", 0, 2.0), run(BEFORE, draw, 0))[0] == 2
    assert matcher.sentence(1) == ""


@pytest.mark.parametrize(
    ("metric", "sign", "start"),
    [(sum, -1, "1 better (`parse`); 1 worse (`render`)"), (lambda _: 1, 1, "1 higher (`render`); 1 lower (`parse`)")],
)
def test_the_proposer_is_told_which_cases_moved_and_which_are_flaky(metric, sign, start):
    def timed(parse, render, fetch):
        cases = {"parse": parse, "render": render, "fetch": fetch, "exit": 2}
        return Evaluation("run", "", 0, metric(cases.values()), details=Details(cases=cases))

    matcher = CaseMatcher(timed(5, 5, fetch) for fetch in (3, 9, 4))
    for ours, theirs in [(8, 3), (2, 7), (6, 5)]:
        matcher.match(timed(3, 6, ours), timed(5, 5, theirs))
    assert matcher.sentence(sign) == f"Cases: {start}; 1 flaky, with no clear change (`fetch`)."
