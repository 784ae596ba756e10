import json
import time

import pytest

import onward
from onward.study.final_rule import Effort
from onward.testing import ScriptedModel
from tests.projects import PYTHON, Recorder, cli, edit, optimize, solver, verdicts, write

NOISY = "import os, random, solver\nprint('cost:', solver.COST + random.gauss(0, 1))\n"


def test_a_noisy_gain_is_confirmed_and_reported_with_an_interval(toy):
    report = optimize(write(toy, {"bench.py": NOISY}), [solver(50)])
    gain = report.gain
    assert report.experiments[0].estimate.gain == pytest.approx(50, abs=3)
    assert "95% interval" in report.experiments[0].reason
    assert 40 < gain["low"] < gain["high"] < 60
    assert gain["confidence"] >= 0.95
    assert 40 < report.gain_percent["low"] <= report.gain_percent["percent"] <= report.gain_percent["high"] < 60
    assert "(95% interval: " in (told := "\n".join(report.lines()))
    assert "Checked by: --check; 100 runs, for rare bad ones." in told
    assert "Also moved" not in told


@pytest.mark.slow
def test_a_change_that_is_far_worse_on_a_few_seeds_is_no_gain(toy):
    rarely = "import os\nCOST *= 20 if int(os.environ['ONWARD_SEED']) % 6 == 0 else 1\n"
    report = optimize(toy, [solver(90, rarely)])
    assert (report.kept, report.gain, report.diff()) == ([], None, b"")


def test_the_ablation_drops_what_no_longer_matters_and_prices_the_rest(toy):
    gap = "\n#\n#\n#\n"
    write(toy, {"solver.py": gap.join(["A = 100", "B = 100", "C = 10", "COST = min(A, B) + C\n"])})
    script = [
        edit("solver.py", "A = 100", "A = 80"),
        edit("solver.py", "B = 100", "B = 30"),
        edit("solver.py", "C = 10", "C = 6"),
    ]
    report = optimize(toy, script, check=None)

    assert verdicts(report) == ["kept"] * 3
    assert [(each["gain"], each["dropped"]) for each in report.ablation] == [
        (0, True),
        (70, False),
        (4, False),
    ]
    assert b"A = 80" not in report.diff()
    assert report.best == 36


def test_a_patch_that_fails_the_holdout_is_not_offered(toy):
    write(toy, {"holdout.py": "import solver\nassert solver.double(50) == 100\n"})
    report = optimize(toy, [solver(1, "double = lambda x: 2 * x % 7\n")], holdout=f"{PYTHON} holdout.py")
    assert (verdicts(report), report.best, report.diff()) == (["discarded"], 100, b"")
    assert "--holdout exited" in report.rejection
    assert b"% 7" in report.diff(experiment=1)


PARTS = {
    "solver.py": "A = 40\nB = 30\nC = 20\nD = 10\nCOST = A + B + C + D\n",
    "holdout.py": "import solver\nprint('xyzzy\\ncost:', solver.COST * (1 if solver.B > 25 else 10))\n",
}
HOLDOUT = {"holdout": f"{PYTHON} holdout.py", "check": None}


def test_one_keep_that_harms_the_holdout_is_left_out_and_everything_follows_the_rest(toy, tmp_path):
    script = [edit("solver.py", old, new) for old, new in [("40", "35"), ("30", "1"), ("20", "15")]]
    report = optimize(write(toy, PARTS), script, **HOLDOUT)
    assert (report.best, [each.number for each in report.kept]) == (90, [1, 3])
    assert verdicts(report) == ["kept", "discarded", "kept", "kept"]
    assert report.holdout == {"baseline": 100, "best": 90}
    shown = json.loads(cli("show", report.run, "--json").stdout)
    assert [(each["experiment"], each["by_holdout"]) for each in shown["left_out"]] == [(2, True)]
    cli("show", report.run, "--html", tmp_path / "run.html")
    for told in ("\n".join(report.lines()), (tmp_path / "run.html").read_text()):
        assert "The holdout was used to choose" in told
        assert "a gain of 10.0%" in told
    with pytest.raises(onward.UsageError, match="includes experiment 2"):
        report.apply(experiment=3)
    report.apply()
    assert (toy / "solver.py").read_text().startswith("A = 35\nB = 30\nC = 15\n")

    assert onward.resume(report.run).evaluations == report.evaluations
    model = ScriptedModel([edit("solver.py", "D = 10", "D = 5")])
    assert onward.resume(report.run, model=model, experiments=4).best == 85
    assert not any("xyzzy" in each.text for request in model.requests for each in request.messages)


def test_a_proposer_never_reads_what_a_failed_holdout_printed(toy):
    holdout = f"""{PYTHON} -c 'import solver; assert solver.COST > 1, "xy" + "zzy"'"""
    report = optimize(toy, [solver(1)], holdout=holdout)
    assert "xyzzy" in report.rejection
    assert report.experiments[0].reason == "kept at first, but the final patch failed the holdout"


def test_a_holdout_that_does_not_gain_is_said_so_and_so_is_what_else_moved(toy):
    hungry = solver(50, "BALLAST = b'x' * 10**8\n")
    report = optimize(toy, [hungry], holdout="echo cost: 7")
    assert (report.best, report.checks.holdout) == (50, "same")
    assert "Holdout: 7 → 7. That is no gain" in (told := "\n".join(report.lines()))
    assert "Also moved: peak memory" in told


def test_costly_evaluations_are_spent_one_an_idea_and_confirmed_at_the_end(toy):
    progress = Recorder()
    script = [solver(150), solver(50), solver(160), solver(170)]
    report = optimize(write(toy, {"bench.py": NOISY}), script, confirm="end", progress=progress)
    assert verdicts(report) == ["discarded", "kept", "discarded", "discarded"]
    assert report.evaluations == 3 + len(script) + 2 * 5
    assert any("keeps are provisional" in note and "5 fresh pairs" in note for note in progress.notes)


@pytest.mark.slow
def test_a_provisional_keep_that_was_luck_is_taken_back(toy, tmp_path):
    (tmp_path / "shared").mkdir()
    mark = str(tmp_path / "shared/used")
    lucky_once = f"import os\nCOST = 100 if os.path.exists({mark!r}) else 1\nopen({mark!r}, 'w').close()\n"
    report = optimize(toy, [solver(100, lucky_once)], confirm="end", writable=[str(tmp_path / "shared")])
    assert (verdicts(report), report.best, report.diff()) == (["discarded"], 100, b"")


@pytest.mark.slow
def test_max_time_makes_slow_evaluations_costly_and_leaves_time_for_the_last_measurement(toy):
    costs = iter(range(99, 0, -1))

    def slowly(_):
        time.sleep(0.1)
        return solver(next(costs))

    progress = Recorder()
    report = optimize(toy, ScriptedModel(slowly), run=f"sleep 0.1; {PYTHON} bench.py", max_time=12, progress=progress)
    assert report.provisional
    assert "--max-time" in report.reason
    assert report.gain["low"] == 100 - report.best > 0
    assert all(part in " ".join(progress.notes) for part in ("time for", "time-out", "can be detected"))


@pytest.mark.slow
def test_what_an_evaluator_spends_counts_toward_the_cap(toy):
    costs = iter(range(99, 0, -1))
    model = ScriptedModel(lambda _: solver(next(costs)))
    report = optimize(toy, model, run=f"echo cost_usd=0.25; {PYTHON} bench.py", max_cost=3)
    assert "--max-cost" in report.reason
    assert report.kept
    assert report.evaluation_cost_usd == 0.25 * report.evaluations <= 3


def counting(tmp_path, expression):
    """Code for a candidate, in which `n` counts its imports, and the flag that lets it count."""
    counter = write(tmp_path / "counter", {"n": ""})
    code = f"f = open('{counter}/n', 'a')\nf.write('x')\nn = f.tell()\nf.close()\n{expression}\n"
    return code, {"writable": [str(counter)], "check": None}


@pytest.mark.slow
def test_one_hiccup_in_the_final_measurement_does_not_lose_the_patch(toy, tmp_path):
    code, settings = counting(tmp_path, "assert n != 4")
    assert optimize(toy, [solver(50, code)], **settings).best == 50


@pytest.mark.slow
def test_a_patch_that_crashes_now_and_then_is_not_saved_by_another_try(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("onward.study.final_rule._CHEAP_TAIL_RUNS", 12)
    code, settings = counting(tmp_path, "import random\nassert n < 6 or n % 4")
    assert "and never on the original" in optimize(toy, [solver(50, code)], **settings).rejection


def test_a_requirement_holds_in_every_evaluation_of_a_keep(toy, tmp_path):
    code, settings = counting(tmp_path, "print('errors:', n - 1)")
    write(toy, {"solver.py": "COST = 100\nprint('errors: 0')\n"})
    assert verdicts(optimize(toy, [solver(50, code)], require=["errors<=1"], **settings)) == ["failed"]


@pytest.mark.slow
def test_a_cold_first_run_is_not_taken_for_noise(toy, tmp_path):
    code, settings = counting(tmp_path, "COST += 200 * (n == 1)")
    report = optimize(write(toy, {"solver.py": f"COST = 100\n{code}"}), [solver(90)], confirm="end", **settings)
    assert (verdicts(report), report.baseline) == (["kept"], 100)


@pytest.mark.slow
def test_a_rejected_patch_stays_rejected_and_a_resumed_run_starts_from_the_original(toy):
    first = optimize(toy, [solver(1, "BAD = 1\n")], holdout=f"{PYTHON} -c 'import solver; assert solver.COST > 1'")
    with pytest.raises(KeyError):
        onward.resume(first.run, model=ScriptedModel([KeyError()]), experiments=2)
    assert cli("diff", first.run).stdout == ""
    report = onward.resume(first.run, model=ScriptedModel([solver(50)]))
    assert (verdicts(report), report.best) == (["discarded", "kept"], 50)


def test_the_baseline_stops_at_the_cap(toy):
    report = optimize(toy, [solver(50)], run=f"echo cost_usd=2; {PYTHON} bench.py", max_cost=1)
    assert (report.status, report.evaluations, report.experiments) == ("finished", 1, [])


def test_a_cap_that_nothing_draws_on_does_not_make_a_run_endless(toy):
    progress = Recorder()
    optimize(toy, ScriptedModel([solver(1)]), max_cost=5, target=1, progress=progress)
    assert any("up to 30 experiments" in note for note in progress.notes)


def test_the_final_measurement_goes_by_the_time_of_a_patch_that_is_slower_than_the_original(toy, monkeypatch):
    seconds, at = [], Effort.at
    monkeypatch.setattr(Effort, "at", lambda *costs: seconds.append(costs[0]) or at(*costs))
    slow = edit("solver.py", "COST = 100", "import time\ntime.sleep(1)\nCOST = 50")
    assert optimize(toy, [slow], experiments=1, check=None, max_slowdown=100).best == 50
    assert min(seconds) >= 1
