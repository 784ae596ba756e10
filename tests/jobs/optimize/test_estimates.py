"""How a proposer asks for more pairs or builds on earlier experiments, and how estimates are shown."""

import json
from dataclasses import replace

import pytest

from onward import Study
from onward.journal.records import Estimate, Experiment
from onward.testing import ScriptedModel, call
from onward.ui import plots
from tests.projects import SETTINGS, cli, edit, optimize, solver, verdicts, write

SUM = {"run": "echo cost=$(( $(cat a) + $(cat b) ))", "check": None, "edit": ["a", "b"], "sandbox": False}
NOISY = SUM | {"run": "echo cost=$(( $(cat a) + $(cat b) + RANDOM % 200 ))"}


@pytest.fixture
def sums(tmp_path):
    return write(tmp_path / "sums", {"a": "1000\n", "b": "2000\n"})


def test_the_model_builds_on_an_experiment_that_lost(sums):
    both = call("run_experiment", hypothesis="both", builds_on=[1], edits=[{"path": "b", "content": "10\n"}])
    model = ScriptedModel([edit("a", "1000", "1001"), both])
    report = optimize(sums, model, experiments=2, **SUM)
    assert (verdicts(report), report.experiments[1].value) == (["discarded", "kept"], 1011)
    assert "pairs" not in model.requests[0].tools[0].parameters["properties"]


def test_the_model_gets_the_pairs_that_it_asks_for_and_too_many_cost_no_experiment(sums):
    def asking(pairs):
        return call("run_experiment", hypothesis="more", pairs=pairs, edits=[{"path": "a", "content": "1900\n"}])

    model = ScriptedModel([asking(10**6), asking(13)])
    (experiment,) = optimize(sums, model, experiments=1, **NOISY).experiments
    assert experiment.estimate.pairs >= 13
    assert "inconclusive" in model.requests[0].messages[0].text


@pytest.mark.parametrize("local", [False, True])
def test_the_pool_is_measured_while_a_model_thinks_unless_it_thinks_on_this_machine(toy, monkeypatch, local):
    asked = []
    monkeypatch.setattr(Study, "measure_while_idle", lambda study: asked.append(len(model.requests)))
    model = ScriptedModel([solver(101), solver(102)])
    model.info = replace(model.info, local=local)
    optimize(toy, model, experiments=2, sandbox=False)
    assert asked == ([] if local else [0, 1])


def test_try_takes_pairs_and_earlier_experiments_and_says_when_the_files_lack_the_best_code(sums):
    Study.start(sums, **SETTINGS | NOISY | {"self_check": False}).close()
    write(sums, {"a": "1900\n"})
    worse = json.loads(cli("try", "-m", "worse", "--pairs", 13, "--json", cwd=sums).stdout)
    assert (worse["verdict"], worse["estimate"]["pairs"] >= 13) == ("discarded", True)
    write(sums, {"a": "1000\n", "b": "0\n"})
    done = cli("try", "-m", "both", "--builds-on", 1, cwd=sums)
    assert ("Experiment 2, kept" in done.stdout, "Your files may lack this change" in done.stdout) == (True, True)
    assert cli("restore", cwd=sums).returncode == 0
    assert (sums / "a").read_text() == "1900\n"


def test_the_chart_is_on_the_estimates_scale_whatever_the_final_measurement_read(sums):
    def judged(number, verdict, against, gain):
        estimate = Estimate(gain, gain - 2, gain + 2, 8, against)
        return Experiment(number, "idea", verdict, "", against - gain, estimate=estimate)

    experiments = [judged(1, "inconclusive", 100, 1), judged(2, "kept", 100, 5), judged(3, "kept", 95, 3)]
    report = replace(optimize(sums, [edit("a", "1000", "1001")], **SUM), baseline=50, experiments=experiments)
    chart = plots.metric(report)
    heights = [float(point.split(",")[1]) for point in dict(chart.paths)["best"].split("L")]
    assert heights == sorted(heights)
    assert next((each.kind, each.bar) for each in chart.dots.values()) == ("inconclusive", (chart.y(101), chart.y(97)))
    assert str(experiments[1].estimate) == "+5.0% ±2.0"


def test_against_a_clock_the_model_is_told_the_time_left_and_cannot_spend_it_on_pairs(sums):
    model = ScriptedModel([edit("a", "1000", "9000")])
    optimize(sums, model, experiments=1, max_time="1h", **NOISY)
    (request,) = model.requests
    assert "pairs" not in request.tools[0].parameters["properties"]
    assert "are left for experiments" in request.messages[-1].text
