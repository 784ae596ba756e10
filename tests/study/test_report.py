"""What a study's report says beside the metric."""

from onward import Study
from onward.journal.records import Details, Evaluation, Replay
from onward.study import moves, story
from onward.study.facts import Checks, Move
from onward.study.final_rule import GainEstimate
from onward.study.verification import Verification
from tests.projects import SETTINGS, write
from tests.study.test_study import editing, judged


def test_the_report_gives_the_gain_of_a_first_call_with_what_checked_it(toy, monkeypatch):
    verified = Verification(is_timed=True, first_call_ratio=0.6)
    monkeypatch.setattr("onward.study.final_measurement.verify", lambda *_, **__: verified)
    write(toy, {"check.py": "import solver\nprint('3 passed in 0.01s')\n"})
    settings = SETTINGS | {"self_check": False, "edit": ["solver.py", "bench.py"], "holdout": SETTINGS["run"]}
    with Study.start(toy, **settings) as study:
        judged(study, editing(1))
        report = study.finish()
    told = "\n".join(report.lines())
    assert report.headline() == "cost: 100 → 60 (1.7× better)"
    assert report.gain_percent == {"percent": 40, "low": 40, "high": 40, "confidence": 0}
    assert "a gain of 40.0% on a first call with a new input, by Onward's own clock. The benchmark prints 1," in told
    assert "Checked by: --check (3 tests passed); Onward's own clock." in told
    assert "Holdout: 100 → 1, which the same cache may overstate." in told
    assert "bench.py is both program and evaluator" in told


def test_the_whole_command_is_told_beside_a_metric_that_the_benchmark_calls_seconds():
    halves = [tuple(Evaluation("run", "", 0, details=Details(seconds=each)) for each in (3, 1))] * 10
    assert list(moves.of_the_process(halves, "seconds", calibrates=False)) == [Move("whole command", 1, 3, "s")]
    assert not list(moves.of_the_process(halves, "wall_seconds", calibrates=False))


def test_a_start_up_is_told_once_it_is_half_as_long_again():
    original = Replay(setup_seconds=0.5)
    assert story.of_moves([*moves.of_start_up(original, 1)]) == "Also moved: start-up 0.5 → 1.5 s."
    assert not list(moves.of_start_up(original, 0.1))


def test_the_worst_run_is_told_of_a_time_and_of_a_rate():
    times = GainEstimate(-10, -5, 4, 6, 0.95, [(-5, -10)] * 10)
    assert list(moves.of_the_worst_run(times, [-5] * 97 + [-30] * 3, -1)) == [Move("worst run", 10, 30)]
    assert not list(moves.of_the_worst_run(times, [-5] * 97 + [-15] * 3, -1))
    rates = GainEstimate(10, 20, 8, 12, 0.95, [(20, 10)] * 10)
    assert list(moves.of_the_worst_run(rates, [20] * 97 + [3] * 3, 1)) == [Move("worst run", 10, 3)]


def test_a_confidence_is_never_rounded_up():
    for confidence, told in ((0.999, "99.9%"), (0.9375, "93.75%"), (0.95, "95%")):
        assert f"({told} interval" in story.of_gain({"low": 1, "high": 2, "confidence": confidence}, None, None)


def test_the_report_says_whether_a_first_call_was_checked():
    assert "a single round of the benchmark" in " ".join(story.of_checks(Checks(first_call="single round")))
    assert "not checked on a first call" in " ".join(story.of_checks(Checks(first_call="unchecked")))
    assert "first call" not in " ".join(story.of_checks(Checks(own_clock=True)))
