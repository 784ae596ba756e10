import re
import signal
import sqlite3
import time
import uuid
from contextlib import closing
from dataclasses import replace
from itertools import combinations
from unittest.mock import patch

import pytest

import onward
from onward.errors import OnwardError, UsageError
from onward.study.keep_rule import Evidence, KeepRule
from onward.study.paired import Scale
from onward.testing import ScriptedModel, call
from tests.projects import PYTHON, SETTINGS, as_flags, optimize, solver, start, survivors, verdicts, wait_until, write

LOGGED = """
import os, sys, time
import solver
started = time.time()
for _ in range(3000):
    if not hasattr(solver, "UNTIL") or eval(solver.UNTIL):
        break
    time.sleep(0.01)
time.sleep(0.05)
with open(sys.argv[1], "a") as log:
    print(started, time.time(), os.environ["ONWARD_WORKER"], os.environ.get("CUDA_VISIBLE_DEVICES"), file=log)
print(f"METRIC cost={solver.COST + int(open('extra.txt').read())}")
print(f"METRIC seconds={solver.COST}")
"""


@pytest.fixture
def logged(toy, tmp_path):
    """Settings under which each evaluation notes when and where it ran. A solver's UNTIL holds it up."""
    write(toy, {"bench.py": LOGGED, "extra.txt": "50"})
    shared = write(tmp_path / "shared", {"log": ""})
    return {"run": f"{PYTHON} bench.py {shared}/log", "writable": [str(shared)], "timeout": 60, "max_slowdown": 1000}


def entries(tmp_path):
    return [line.split() for line in (tmp_path / "shared/log").read_text().splitlines()]


def overlap(spans):
    return any(max(one[0], other[0]) < min(one[1], other[1]) for one, other in combinations(spans, 2))


def until(condition):
    return f"UNTIL = {condition!r}\n"


def test_workers_evaluate_side_by_side_each_on_its_own_gpu(toy, tmp_path, logged, kind, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    meet = f"import os\nopen('{tmp_path}/shared/' + str(COST), 'w').close()\n"
    script = [solver(100 + n, meet + until(f"len(os.listdir('{tmp_path}/shared')) == 4")) for n in (1, 2, 3)]
    model = ScriptedModel(script)

    report = optimize(toy, model, experiments=3, workers=3, gpus=1, **logged)

    assert sorted(each.value for each in report.experiments) == [151, 152, 153]
    last = entries(tmp_path)[-3:]
    assert max(float(each[0]) for each in last) < min(float(each[1]) for each in last)
    assert sorted(each[2:] for each in last) == [["0", "4"], ["1", "5"], ["2", "6"]]
    assert "Being evaluated:\ncost 101\ncost 102" in model.requests[2].messages[-1].text
    with pytest.raises(UsageError, match="would need 4 GPUs, and 3 can be seen"):
        optimize(toy, workers=2, gpus=2)


def test_a_timed_metric_meets_neither_a_neighbour_nor_a_local_model(toy, tmp_path, logged):
    thoughts = []

    def think(_):
        started = time.time()
        time.sleep(0.1)
        thoughts.append((started, time.time()))
        return solver(100 + len(thoughts))

    model = ScriptedModel(think)
    model.info = replace(model.info, local=True)
    optimize(toy, model, experiments=6, workers=3, metric="seconds", **logged)

    assert not overlap([*thoughts, *((float(each[0]), float(each[1])) for each in entries(tmp_path))])


def slow_then(tmp_path, cost):
    """An idea whose first evaluation ends only when the model has been asked for the third time."""
    return solver(cost, until(f"os.path.exists('{tmp_path}/shared/go')"))


def after_the_second(tmp_path, *ideas):
    def script(request):
        number = int(re.search(r"Next is experiment (\d+)", str(request))[1])
        if number == 3:
            (tmp_path / "shared/go").touch()
        return (*ideas, solver(999))[number - 1]

    return ScriptedModel(script)


def test_a_win_over_an_outdated_incumbent_is_moved_onto_the_new_one_and_confirmed_again(toy, home, tmp_path, logged):
    other = call("run_experiment", hypothesis="less extra", edits=[{"path": "extra.txt", "content": "10"}])
    model = after_the_second(tmp_path, slow_then(tmp_path, 80), other)

    report = optimize(toy, model, experiments=3, workers=2, edit=["solver.py", "extra.txt"], **logged)

    first, second = report.kept
    assert (first.hypothesis, first.value, second.value, second.parent) == ("less extra", 110, 90, first.number)
    with closing(sqlite3.connect(home / "journal.sqlite")) as journal:
        sql = "SELECT value FROM evaluations WHERE experiment = ? AND label LIKE '%pair%'"
        assert sorted(value for (value,) in journal.execute(sql, [second.number])) == [90, 90, 110, 110]


def test_a_win_that_a_stop_caught_behind_a_greater_one_is_still_moved_onto_it(toy, tmp_path, logged):
    greater = call("run_experiment", hypothesis="no extra", edits=[{"path": "extra.txt", "content": "0"}])
    model = ScriptedModel([slow_then(tmp_path, 90), greater, OnwardError("Down.")])
    with pytest.raises(OnwardError) as stop:
        optimize(toy, model, experiments=3, workers=2, edit=["solver.py", "extra.txt"], **logged)
    (tmp_path / "shared/go").touch()

    assert onward.resume(stop.value.run, model=ScriptedModel([solver(999)])).best == 90


def test_a_value_that_is_moved_onto_a_new_incumbent_leaves_its_other_values(toy, tmp_path):
    shared = write(tmp_path / "shared", {"log": ""})
    wait = f"while [ $a = 1 ] && [ ! -e {shared}/go ]; do sleep 0.01; done"
    moves = [
        call("run_experiment", hypothesis=name, params={name: 1}, edits=[{"path": f"{name}.py", "content": ""}])
        for name in "ab"
    ]
    settings = {"run": f"{wait}; echo cost: $((a + b))", "param": ["a=1..9@9", "b=1..9@9"], "writable": [str(shared)]}
    settings |= {"edit": "*.py", "timeout": 60, "max_slowdown": 1000}

    with patch("onward.proposers.sampler._SAMPLED_BETWEEN_EDITS", 0):
        report = optimize(toy, after_the_second(tmp_path, *moves), experiments=3, workers=2, **settings)

    assert (report.params, len(report.kept)) == ({"a": 1, "b": 1}, 2)
    assert report.apply() == ["onward-params.json"]  # The edits did nothing.


def test_a_win_that_conflicts_with_a_better_one_loses_to_it(toy, tmp_path, logged):
    report = optimize(
        toy, after_the_second(tmp_path, slow_then(tmp_path, 80), solver(60)), experiments=3, workers=2, **logged
    )
    assert sorted(verdicts(report)) == ["discarded", "discarded", "kept"]
    assert report.best == 110


def test_tests_that_run_side_by_side_never_share_a_level(toy, monkeypatch):
    levels = []
    judge = KeepRule.judge

    def watched(rule, *rest):
        levels.append(rule.evidence.lost_tests)
        wait_until(lambda: len(levels) == 3)
        return judge(rule, *rest)

    monkeypatch.setattr(KeepRule, "judge", watched)
    optimize(toy, [solver(101), solver(102), solver(103)], workers=3)
    assert sorted(levels) == [0, 1, 2]
    assert Evidence.of_baseline([1, 2], Scale()).after_keep(3, [3], tested=3).lost_tests == 2


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_loses_no_experiment_under_way_and_leaves_no_process(toy, tmp_path, logged, provider, ending):
    marker = f"marker-{uuid.uuid4()}"
    provider.script = [slow_then(tmp_path, cost) for cost in (90, 70, 110)]
    settings = SETTINGS | provider.flags() | logged | {"run": f"{logged['run']} {marker}", "self_check": False}
    with start("optimize", toy, *as_flags(settings), "--experiments", 3, "--workers", 3) as process:

        def evaluations():
            return [each for each in survivors(marker) if each.info["cmdline"][2:3] == ["bench.py"]]

        wait_until(lambda: len(evaluations()) == 3)
        process.send_signal(ending)
        process.wait(20)
        run = re.search(r"Run (\w+),", process.stderr.read())[1]
    wait_until(lambda: not survivors(marker))
    (tmp_path / "shared/go").touch()

    report = onward.resume(run, workers=1 if ending == signal.SIGINT else 2)

    assert sorted(each.hypothesis for each in report.experiments) == ["cost 110", "cost 70", "cost 90"]
    assert report.best == 120
    assert len(provider.requests) == 3
