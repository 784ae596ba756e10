"""Real studies of a score whose workload follows the seed, and whose noise is a function of the seed and the code."""

import random
import zlib
from dataclasses import replace
from itertools import count
from statistics import fmean, stdev

import pytest

from onward import Candidate, Study
from onward.journal.records import Details
from onward.study import factorial
from onward.study.comparison import Bounds, PairedTest
from onward.study.evaluate import Evaluator
from onward.study.final_measurement import FinalMeasurement
from onward.study.final_rule import Effort
from onward.study.keep_rule import Patience
from onward.study.plan import Plan
from onward.study.pool import Pool
from tests.projects import PYTHON, commit, git, wait_until, write

BENCH = """import os, zlib
import knobs
values, seed = [getattr(knobs, f"K{number}") for number in range(6)], int(os.environ["ONWARD_SEED"])
print(f"METRIC score={1000 + seed % 7 + sum(values) + zlib.crc32(f'{values} {seed}'.encode()) % 400 / 100}")
"""
FILES = {
    "bench.py": BENCH,
    "knobs.py": "".join(f"K{number} = 0\n" for number in range(6)),
    "check.py": "import knobs\nassert not (knobs.K4 and knobs.K5), 'they clash'\n",
}


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Its patience is short, as when evaluations are slow, and its seeds are the same in every test."""
    monkeypatch.setattr(Plan, "patience", lambda *_, **__: Patience(4, 8))
    monkeypatch.setattr("onward.study.keep_rule.pairs_to_keep", lambda *_: 0)  # No proof is worth more than that.
    monkeypatch.setattr("onward.study.measure.seed_for", lambda run, label: zlib.crc32(label.encode()) >> 1)
    monkeypatch.setattr(Effort, "at", lambda *_: Effort(10, 10))
    commands = {"run": f"{PYTHON} bench.py", "check": f"{PYTHON} check.py", "self_check": False}
    root = write(tmp_path / "knobs", FILES)
    with Study.start(root, metric="score", maximize=True, edit="knobs.py", experiments=5, **commands) as study:
        yield study


def turn(study, number, value, **more):
    edits = [{"path": "knobs.py", "old": f"K{number} = 0", "new": f"K{number} = {value}"}]
    return judged(study, Candidate(f"K{number} is {value}", edits, **more))


def judged(study, candidate):
    return study.verdict(study.submit(candidate).key)


def test_inconclusive_changes_to_neighbouring_lines_are_kept_together_before_the_end(study):
    tried = [turn(study, number, value) for number, value in enumerate([3, -9, 3, 3])]
    assert [each.verdict for each in tried] == ["inconclusive", "discarded", "inconclusive", "inconclusive"]
    assert all(each.estimate.pairs >= 3 and "95% interval" in each.reason for each in tried)
    report = study.finish()
    assert {each.number for each in report.kept} == {1, 3, 4}
    assert report.gain["low"] < 9 < report.gain["high"]
    assert (report.experiments[-1].source, study.state.counted) == ("pool", 4)

    commit(report.path)
    report.apply("pooled", split=True, check=False)
    subjects = git(report.path, "log", "--format=%s", "HEAD..pooled").splitlines()
    assert sorted(subjects) == ["K0 is 3", "K2 is 3", "K3 is 3"]
    assert git(report.path, "show", "pooled:knobs.py").count("= 3") == 3
    assert "95% interval" in report.pull_request("pooled").read_text()
    assert report.experiments[-1].value > report.experiments[-1].estimate.against == study.baseline


@pytest.mark.parametrize("changes", [3, 4, 11])
def test_shared_pairs_tell_each_change_apart_from_the_others_as_precisely_as_its_own_would(changes):
    rng, worths = random.Random(changes), {number: number % 3 - 0.5 for number in range(changes)}
    design = factorial.rows(list(worths))
    differences = [sum(map(worths.get, ours)) - sum(map(worths.get, theirs)) for ours, theirs in design]
    shares = factorial.apportioned(design, [[rng.gauss(each, 0.1) for _ in range(20)] for each in differences], fmean)
    assert {number: fmean(each) for number, each in shares.items()} == pytest.approx(worths, abs=0.04)
    assert [stdev(each) for each in shares.values()] == pytest.approx([0.1] * changes, rel=0.25)


def test_doubtful_changes_share_their_last_pairs_which_count_toward_no_proof(study, monkeypatch):
    monkeypatch.setattr("onward.study.pooling.last_round", lambda *_: 12)
    monkeypatch.setattr("onward.study.pool._SETTLED", 1.1)
    monkeypatch.setattr(Pool, "likely", lambda _: [])
    tried = [turn(study, number, 1) for number in range(3)]
    evaluations = study.ledger.count_evaluations()
    study.pooling.last_round(submit=None)
    assert study.ledger.count_evaluations() - evaluations == 24
    assert [(each.estimate.pairs, each.estimate.own_pairs) for each in study.state.experiments] == [
        (len(each.gains) + 8, len(each.gains)) for each in tried
    ]
    again, shared = turn(study, 0, 1), study.state.experiments[0].gains[len(tried[0].gains) :]
    assert again.gains[: len(tried[0].gains)] == tried[0].gains
    assert not set(shared) & set(again.gains)


@pytest.mark.slow
def test_changes_that_fail_together_are_tried_apart(study):
    assert {turn(study, number, 6).verdict for number in (4, 5)} == {"inconclusive"}
    report = study.finish()
    assert len(report.kept) == 1
    assert "they clash" in report.experiments[2].reason


def test_an_inconclusive_change_is_measured_further_when_it_comes_again_and_a_discarded_one_only_on_request(study):
    first, again = turn(study, 0, 0.5), turn(study, 0, 0.5)
    assert again.gains[: len(first.gains)] == first.gains != again.gains
    assert list(study.state.pooled.values()) == [again]
    assert turn(study, 1, -9).verdict == "discarded"
    assert judged(study, Candidate("Surely", builds_on=[3])).verdict == "refused"
    assert judged(study, Candidate("Surely", builds_on=[3], pairs=5)).estimate.pairs == 8


def test_idle_time_goes_to_the_pool_and_what_it_finds_outlasts_the_process(study, monkeypatch):
    monkeypatch.setattr("onward.study.pooling._PAUSE_SECONDS", 0)
    first = turn(study, 0, 0.7)
    evaluations = study.ledger.count_evaluations()
    study.measure_while_idle()
    wait_until(lambda: study.ledger.count_evaluations() > evaluations + 2)
    study.settle()
    study.close()
    with Study.open(study.run) as reopened:
        (later,) = reopened.state.pooled.values()
        assert later.estimate.pairs > first.estimate.pairs
        assert reopened.ledger.search(f"{later.estimate.pairs} pairs", 5) == [later]


def test_building_on_an_experiment_that_does_not_exist_is_refused(study):
    for numbers in ([0], [7], ["1"]):
        assert "There is no experiment" in judged(study, Candidate("On", builds_on=numbers)).reason


def test_a_hiccup_of_the_benchmark_in_one_pair_does_not_fail_a_change(study, monkeypatch):
    evaluate, runs = Evaluator.evaluate, count()

    def hiccup(self, tree, *rest):
        evaluation = evaluate(self, tree, *rest)
        is_hit = tree != study.project.original and next(runs) == 2
        return replace(evaluation, failure="--run exited with status 1", details=Details(1)) if is_hit else evaluation

    monkeypatch.setattr(Evaluator, "evaluate", hiccup)
    assert turn(study, 0, -9).verdict == "discarded"
    assert next(runs) == 5


def test_the_same_line_added_in_two_places_is_two_changes(study):
    for number in (0, 5):
        edit = {"path": "knobs.py", "old": f"K{number} = 0\n", "new": f"K{number} = 0\nK0 += 0.1\n"}
        assert judged(study, Candidate("Add a line", [edit])).verdict == "inconclusive"
    assert len(study.state.pooled) == 2


def test_an_edit_that_comes_with_a_value_is_tried_again_with_it(study, monkeypatch):
    monkeypatch.setattr(Pool, "likely", lambda pool: list(pool.gains))
    monkeypatch.setattr("onward.study.pooling.last_round", lambda *_: 0)
    settings = {"run": f"{PYTHON} bench.py", "metric": "score", "maximize": True, "edit": "knobs.py"}
    with Study.start(study.project.root, param=["size=1..9@1"], self_check=False, **settings) as tuned:
        first, again = turn(tuned, 0, 0.5, params={"size": 2}), []
        tuned.pooling.last_round(again.append)
        assert [tuned.drafts.of(each)[0].tree for each in again] == [first.tree]


def test_keeps_that_the_budget_left_unconfirmed_come_back_with_a_higher_limit(study, monkeypatch):
    monkeypatch.setattr(Plan, "patience", lambda *_, **__: Patience(20, 44))
    assert turn(study, 0, 9).verdict == "kept"
    with monkeypatch.context() as short:
        short.setattr(Effort, "at", lambda *_: Effort(20, 10))
        short.setattr(FinalMeasurement, "_has_room", lambda *_: False)
        short.setattr(PairedTest, "bounds", lambda *_: Bounds(9, -1, 19))
        report = study.finish()
    assert (report.kept, report.gain) == ([], None)
    assert "resume with a higher --max-time" in report.rejection
    study.close()
    with Study.open(study.run, max_time="1h") as resumed:
        assert [each.number for each in resumed.finish().kept] == [1]


@pytest.mark.parametrize("confirm", ["each", "end"])
def test_an_exact_tie_names_its_cases_and_gets_the_pairs_that_are_asked_for(tmp_path, confirm):
    bench = ". ./lib.sh; echo CASE a=$a; echo CASE b=$b; echo METRIC passed=$((a + b))"
    root = write(tmp_path / "cases", {"bench.sh": bench, "lib.sh": "a=1 b=0"})
    settings = {"metric": "passed", "maximize": True, "edit": "lib.sh", "self_check": False, "confirm": confirm}
    with Study.start(root, run="sh bench.sh", **settings) as study:
        tie = judged(study, Candidate("Swap", [{"path": "lib.sh", "old": "a=1 b=0", "new": "a=0 b=1"}]))
        assert (tie.verdict, tie.reason) == ("discarded", "no change. Cases: 1 better (`b`); 1 worse (`a`).")
        assert len(judged(study, Candidate("Look again", builds_on=[1], pairs=4)).gains) >= 4
