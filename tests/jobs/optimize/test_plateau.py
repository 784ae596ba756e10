import onward
from onward.journal.records import Experiment
from onward.study.keep_rule import Evidence
from onward.study.paired import Scale
from onward.study.state import StudyState
from onward.study.tuning.trials import Trials
from onward.testing import ScriptedModel, call
from tests.projects import PYTHON, optimize, verdicts, write

PARTS = {
    "a.py": "A = 50\n",
    "b.py": "B = 50\n",
    "c.py": "C = 50\n",
    "bench.py": "from a import A\nfrom b import B\nfrom c import C\n\nprint(f'METRIC cost={A + B + C}')\n",
    "check.py": "import b\n\nassert not hasattr(b, 'WRONG')\n",
}
REDESIGN = "".join(f"step_{n} = {n}\n" for n in range(6))


def put(name, value, more=""):
    edits = [{"path": f"{name.lower()}.py", "content": f"{name} = {value}\n{more}"}]
    return call("run_experiment", hypothesis=f"{name} {value}", edits=edits)


def search(root, script, **settings):
    settings = {"edit": ["?.py"], "run": f"{PYTHON} bench.py", "plateau": 4, "sandbox": False} | settings
    return optimize(write(root, PARTS), script, **settings)


def test_a_plateau_opens_a_branch_whose_win_is_combined_with_the_best_code(tmp_path):
    stuck = [put("B", 60, REDESIGN), put("C", 51), put("C", 52), put("C", 53)]
    on_the_branch = [
        put("B", 1, "WRONG = 1\n"),
        call("run_experiment", hypothesis="tune", edits=[{"path": "b.py", "old": "B = 60", "new": "B = 55"}]),
    ]
    model = ScriptedModel([put("A", 40), *stuck, *on_the_branch, put("B", 5, REDESIGN)])

    report = search(tmp_path / "p", model, experiments=8)

    assert verdicts(report)[5:] == ["failed", "discarded", "kept"]
    assert [(each.source, each.parent) for each in report.experiments[5:]] == [
        ("branch", 2),
        ("branch", 2),
        ("branch", 7),
    ]
    shown = ["\n".join(message.text for message in each.messages) for each in model.requests]
    assert [("on a branch" in each, "step_5" in each.partition("cost:")[0]) for each in shown[4:6]] == [
        (False, False),
        (True, True),
    ]
    assert report.best == 95
    assert [each.number for each in report.kept] == [1, 2, 7, 8]


def test_a_branch_never_starts_from_code_that_fails_the_check(tmp_path):
    stuck = [put("B", 55, REDESIGN + "WRONG = 1\n"), put("B", 60, REDESIGN), put("C", 51), put("C", 52)]
    report = search(tmp_path / "p", [*stuck, put("C", 53)])
    report = onward.resume(report.run, model=ScriptedModel([put("C", 54)]), experiments=6)
    assert [(each.source, each.parent) for each in report.experiments[4:]] == [("branch", 2)] * 2


def test_a_branch_that_overtakes_the_best_code_gets_its_wins_too(tmp_path):
    stuck = [put("C", 50 + n) for n in range(1, 5)]
    script = [put("B", 60, REDESIGN), put("A", 40), *stuck, put("B", 5, REDESIGN)]

    report = search(tmp_path / "p", script, experiments=8)

    last = report.experiments[-1]
    assert (last.source, last.combines, last.verdict, last.parent) == ("combination", (2,), "kept", 7)
    assert report.best == 40 + 5 + 50


def test_near_misses_are_combined_on_a_plateau(tmp_path):
    script = [put("A", 47), put("B", 47), put("A", 48), put("C", 60)]

    report = search(tmp_path / "p", script, experiments=5, min_gain=5)

    assert verdicts(report) == ["discarded"] * 4 + ["kept"]
    assert report.experiments[-1].combines == (1, 2)
    assert report.best == 144


def test_a_barren_branch_is_left_and_a_resumed_run_knows_where_it_stands(tmp_path):
    script = [put("B", 60, REDESIGN), *(put("C", 50 + n) for n in range(1, 12))]
    report = search(tmp_path / "p", script[:5])

    report = onward.resume(report.run, model=ScriptedModel(script[5:]), experiments=12)

    assert [each.source for each in report.experiments] == ["model"] * 4 + ["branch"] * 2 + ["model"] * 4 + [
        "branch"
    ] * 2
    assert [each.parent for each in report.experiments if each.source == "branch"] == [1, 1, 5, 5]


def test_with_no_plateau_every_edit_changes_the_best_code(tmp_path):
    report = search(tmp_path / "p", [put("B", 60, REDESIGN), *(put("C", 50 + n) for n in range(1, 7))], plateau=0)
    assert {(each.source, each.parent) for each in report.experiments} == {("model", None)}


def test_a_useless_near_miss_does_not_ride_along_with_useful_ones(tmp_path):
    files = {"bench.py": PARTS["bench.py"].replace("A + B + C", "A + B + (C if A == 50 else 50)")}
    script = [put("A", 47), put("B", 47), put("C", 49), put("C", 60)]
    settings = {"edit": ["?.py"], "plateau": 4, "sandbox": False, "experiments": 5, "min_gain": 5}

    report = optimize(write(tmp_path / "p", PARTS | files), script, **settings)

    assert (report.experiments[-1].combines, report.best) == ((1, 2, 3), 144)
    assert sorted(report.apply()) == ["a.py", "b.py"]


def test_edits_that_were_under_way_do_not_use_up_the_patience_of_a_branch():
    state = StudyState(
        "original", Evidence.of_baseline([-150.0], Scale()), -1, Trials.starting_at({}, {}, -150), plateau=4
    )

    def absorb(value, **more):
        number = len(state.experiments) + 1
        own = {"value": value, "tree": str(number), "targets": ("a.py",), "patch": "+a\n" * 6}
        state.absorb(Experiment(number, "", "discarded", "", **own | more), [])
        return state.branch and state.branch.number

    assert [absorb(160 + n) for n in range(12)] == [None] * 3 + [1] * 9
    on_it = {"source": "branch", "parent": 1, "promising": True}
    assert [absorb(value, **on_it) for value in (158, 155, 157, 159)] == [13, 14, 14, None]
