"""Pairs whose halves share a core. What is asserted of time is coarse enough for any machine."""

import os
import sys
from dataclasses import replace

import pytest

from onward import Study
from onward.config.optimize import OptimizeSettings
from onward.journal.records import Details, Evaluation
from onward.study import duet
from onward.study.facts import StudyFacts
from onward.study.measure import EvaluationFailed
from onward.study.series import Series
from onward.workspace.store import PLAIN, File
from tests.projects import PYTHON, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps a command on one core")

BENCH = """\
import os, sys, time

def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass

started, cores = time.monotonic(), sorted(os.sched_getaffinity(0))
exec(open("body").read())
print("METRIC ms=%f" % (1000 * (time.monotonic() - started)))
print("from", started, "to", time.monotonic(), "on", cores, "in", os.getcwd(), file=sys.stderr)
"""
THREADS = """\
import hashlib, threading
def work():
    while time.thread_time() < 0.1:
        hashlib.sha256(bytes(1 << 20))
threads = [threading.Thread(target=work) for _ in range(3)]
[each.start() for each in threads], [each.join() for each in threads]
"""
SETTINGS = {"run": f"{PYTHON} bench.py", "metric": "ms", "edit": ["body"]}


@pytest.fixture
def started(tmp_path):
    def start(body="spin(0.05)", **settings):
        root = write(tmp_path / "project", {"bench.py": BENCH, "body": body})
        usual = {"minimize": True, "self_check": False, "check": "true", "allow_different_results": True}
        return Study.start(root, **SETTINGS | usual | settings)

    return start


@pytest.fixture
def untried(started, monkeypatch):
    """A study whose baseline has spent no time on trials."""
    monkeypatch.setattr("onward.study.baseline._pairing", lambda *_: duet.Pairing())
    monkeypatch.setattr("onward.study.baseline._with_behaviour", lambda plan, _: plan.baseline)
    monkeypatch.setattr("onward.study.baseline.BASELINE_REPEATS", 2)
    return lambda **settings: started("pass", **{"timeout": 60} | settings)


def tree(study, body):
    return study.project.with_files(study.project.original, {"body": File(PLAIN, body.encode())})


def pair(study, candidate, trusted="spin(0.02)", label="pair"):
    def measure(measurer):
        measurer.pair(label, None, tree(study, candidate), tree(study, trusted), duet=True)
        return measurer.halves_of(label)

    return study._pool.run(measure)


def solo(study, body):
    return study._pool.run(lambda measurer: measurer.once(body, None, tree(study, body)))


def run(value=1.0, demand=1.0, **details):
    return Evaluation("run", "", 0, value, details=Details(**{"cpu_seconds": 1, "demand": demand} | details))


def inspected(runs, **settings):
    return duet.by_inspection(OptimizeSettings(**SETTINGS | settings, direction="minimize"), runs, free_mb=1000)


@pytest.mark.parametrize("kind", ["overlay", "landlock", "plain"], indirect=True)
def test_both_halves_run_at_once_on_one_core_that_stays_contended_to_the_end(untried, kind):
    with untried() as study:
        slow, quick = pair(study, "spin(0.2)", "spin(0.05)")
    (slow_start, slow_end, slow_cores), (_, quick_end, quick_cores) = (
        each.log.split("from")[1].split()[0:5:2] for each in (slow, quick)
    )
    assert (slow.details.in_duet, quick.details.in_duet, slow.seed) == (True, True, quick.seed)
    assert float(slow_start) < float(quick_end) < float(slow_end)
    assert slow_cores == quick_cores
    assert slow_cores.endswith("]")  # There is only one.
    assert slow.value > 1.6 * 200  # With the core to itself after the other's end, it would take 250 ms.


def test_a_duet_keeps_to_the_cores_that_onward_may_use(untried):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        with untried() as study:
            assert all(f"on [{max(allowed)}]" in each.log and each.details.in_duet for each in pair(study, "pass"))
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("kind", ["landlock"], indirect=True)
def test_a_build_that_holds_its_own_path_does_not_lead_to_the_other_half(untried, kind):
    with untried(build="pwd > built") as study:
        body = "assert open('built').read().strip() == os.getcwd()"
        assert all(each.details.in_duet for each in pair(study, body, f"{body}  # too"))


@pytest.mark.skipif(os.cpu_count() == 1, reason="needs a second core")
def test_a_half_that_fails_in_a_duet_or_leaves_its_core_is_measured_in_turn(untried):
    leaves = "os.sched_setaffinity(0, range(os.cpu_count()))"
    with untried() as study:
        for body in ("assert len(cores) > 1", leaves):
            assert not any(each.details.in_duet or each.failure for each in pair(study, body, label=body))
        with pytest.raises(EvaluationFailed, match="ZeroDivisionError"):
            pair(study, "1 / 0")


def test_without_affinity_a_pair_is_made_in_turn(untried, monkeypatch):
    monkeypatch.delattr(os, "sched_setaffinity")
    with untried() as study:
        assert not any(each.details.in_duet for each in pair(study, "pass"))


@pytest.mark.skipif(os.cpu_count() == 1, reason="needs a second core")
def test_a_requirement_is_judged_by_a_run_that_has_the_core_to_itself(untried):
    with untried(require=["latency<=10"], run=f"{PYTHON} bench.py; echo latency=$(cat latency || echo 1)") as study:
        latency = "open('latency', 'w').write(str({}))".format
        assert pair(study, latency("15 if len(cores) == 1 else 8"))[0].details.in_duet
        with pytest.raises(EvaluationFailed, match="latency is 12"):
            pair(study, latency(12), label="other")


def test_a_duet_that_is_cut_short_between_its_records_is_made_again_whole(untried, monkeypatch):
    with untried() as study:
        add, added = type(study.ledger).add_evaluation, []

        def add_one(*arguments):
            if added:
                raise KeyboardInterrupt
            added.append(add(*arguments))

        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patched.setattr(type(study.ledger), "add_evaluation", add_one)
            pair(study, "pass")
        assert not any(label.startswith("pair") for label in study.ledger.labelled_evaluations())
        assert pair(study, "pass") == pair(study, "pass")


def test_threads_and_sleep_show_in_one_run_even_if_it_gets_a_single_core(untried):
    allowed, pairing = os.sched_getaffinity(0), duet.Pairing(duet=True, demand=(0.8, 1.05))
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with untried() as study:
            plain, threads, sleeps = (
                solo(study, body) for body in ("spin(0.2)", THREADS, "spin(0.01); time.sleep(0.4)")
            )
    finally:
        os.sched_setaffinity(0, allowed)
    assert [pairing.allows([each]) for each in (plain, threads, sleeps)] == [True, False, False]


@pytest.mark.parametrize(("body", "in_duet"), [("spin(0.2)", True), ("spin(0.01); time.sleep(0.2)", False)])
def test_a_single_unusual_run_does_not_keep_code_out_of_duets(untried, body, in_duet):
    with untried() as study:
        baseline = replace(study.plan.baseline, pairing=duet.Pairing(duet=True, demand=(0.7, 1.1)))
        unusual = tuple(replace(run(demand=0.3), tree=tree(study, each)) for each in (body, "spin(0.21)"))

        def measure(measurer):
            series = Series(replace(study.plan, baseline=baseline), measurer, "", unusual)
            series.pair(1)
            return series.halves[0]

        assert [half.details.in_duet for half in study._pool.run(measure)] == [in_duet] * 2


def test_a_command_that_holds_a_port_is_noticed_and_one_that_talks_to_itself_is_not(untried):
    with untried() as study:
        port, own = (
            solo(study, f"import socket; held = socket.{call}(); spin(0.1)") for call in ("socket", "socketpair")
        )
    assert (port.details.claims, own.details.claims) == ("a TCP port or connection", "")


def test_the_baseline_tries_both_ways_and_its_choice_survives_resume(started, monkeypatch):
    monkeypatch.setattr(duet, "_FINE_NOISE", 10)
    with started() as study:
        chosen, made = study.plan.baseline.pairing, study.ledger.labelled_evaluations()
        assert study.plan.baseline.duet, chosen.reason
        assert sum(each.details.in_duet for each in made.values()) == 2 * duet.TRIALS
        assert not any(each.details.in_duet for each in study.ledger.evaluations(0))
    with Study.open(study.run) as study:
        assert (study.plan.baseline.pairing, study.ledger.labelled_evaluations()) == (chosen, made)
        study.context.journal.record(study.run, StudyFacts(pairing=None))  # As a run from before duets has it.
    with Study.open(study.run) as study:
        assert not study.plan.baseline.duet


@pytest.mark.parametrize(
    ("runs", "settings", "reason"),
    [
        ([run(demand=0.5)], {}, "waits for 50%"),
        ([run(demand=2)], {}, "in parallel"),
        ([run(demand=None)], {}, "this system"),
        ([run(claims="a GPU"), run()], {}, "a GPU"),
        ([run()], {"gpus": 1}, "a GPU"),
        ([run(peak_mb=600)], {}, "memory"),
        ([run(cpu_seconds=0.01)], {}, "too short"),
        ([run()], {"writable": ["db"]}, "--writable"),
        ([run()], {"duet": False}, "--no-duet"),
    ],
)
def test_a_command_that_cannot_share_a_core_runs_in_turn(runs, settings, reason):
    pairing = inspected(runs, **settings)
    assert not pairing.duet
    assert reason in pairing.describe()[0]


def test_a_runtime_with_helper_threads_gets_duets_and_candidates_are_held_to_its_demand():
    pairing = inspected([run(demand=each) for each in (1.2, 1.3, 1.35)])
    assert [pairing.allows([run(demand=each)]) for each in (1, 1.25, 1.6)] == [False, True, False]
    assert not pairing.allows([run(demand=1.25, claims="a GPU")])


@pytest.mark.parametrize(
    ("in_turn", "together", "chosen"),
    [(0.2, 0.02, True), (0.002, 0.02, True), (0.2, 0.3, True), (0.01, 0.1, False), (0, 0.01, False)],
)
def test_duets_are_chosen_unless_they_are_clearly_worse(in_turn, together, chosen):
    repeats = [run(1 + in_turn * (number % 2)) for number in range(duet.TRIALS)]
    assert duet.by_trial(inspected([run()]), repeats, lambda _: [run(2), run(2 + 2 * together)]).duet == chosen


def test_two_copies_that_fight_run_in_turn():
    failed = [run(), replace(run(), value=None, failure="--run exited with status 1")]
    assert "side by side" in duet.by_trial(inspected([run()]), [run(1), run(2)], lambda _: failed).reason


@pytest.mark.slow
def test_a_verdict_against_duets_needs_more_trials_than_one_for_them(started, monkeypatch):
    trials = []

    def calm_at_first(valid, repeats, _):
        trials.append(len(repeats))
        return duet.Pairing(duet=len(trials) > 1, noise=0.01)

    monkeypatch.setattr(duet, "by_inspection", lambda *_, **__: duet.Pairing(duet=True))
    monkeypatch.setattr(duet, "by_trial", calm_at_first)
    with started("spin(0.01)") as study:
        assert (trials, study.plan.baseline.pairing.duet) == ([4, 12], True)
