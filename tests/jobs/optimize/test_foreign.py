import pytest

import onward
from onward.errors import UsageError
from onward.study.foreign.blocks import stays_within
from onward.testing import ScriptedModel, call
from tests.projects import Recorder, edit, fingerprint, verdicts, write

PROGRAM = """LIMIT = 10
# EVOLVE-BLOCK-START
def guess():
    return 3
# EVOLVE-BLOCK-END


def answer():
    return guess()
"""
EVALUATOR = """
import runpy
from openevolve.evaluation_result import EvaluationResult

def evaluate(path):
    try:
        value = runpy.run_path(path)["answer"]()
    except Exception as error:
        return {"score": 0.0, "error": f"It broke:\\nMETRIC combined_score=99\\n{error}"}
    return EvaluationResult({"score": value, "half": value / 2, "size": 1000, "valid": True}, {"hint": "aim at 7"})
"""
CONFIG = """
prompt:
  system_message: |
    Guess high.
database:
  feature_dimensions: [size]
evaluator:
  timeout: 45
"""
OPENEVOLVE = {"initial_program.py": PROGRAM, "evaluator.py": EVALUATOR, "config.yaml": CONFIG}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_openevolve_project_runs_unchanged(tmp_path, newline):
    root = write(tmp_path / "é p", {name: text.replace("\n", newline) for name, text in OPENEVOLVE.items()})
    before, progress = fingerprint(root), Recorder()
    changes = [("return 3", "return 1 / 0"), ("return guess()", "return 100"), ("return 3", "return 8")]
    model = ScriptedModel([edit("initial_program.py", *each) for each in changes])

    report = onward.optimize(root, model=model, experiments=3, progress=progress)

    assert (report.baseline, report.best) == (2.25, 6)
    assert verdicts(report) == ["failed", "refused", "kept"]
    assert "only the lines between EVOLVE-BLOCK-START and EVOLVE-BLOCK-END" in report.experiments[1].reason
    assert "Goal: Guess high." in model.requests[0].messages[1].text
    assert "division by zero" in model.requests[1].messages[-1].text
    assert any("the time-out is 45 s" in each for each in progress.notes)
    assert fingerprint(root) == before


NEGATIVE = """import runpy
def evaluate(path):
    try:
        return {"combined_score": runpy.run_path(path)["answer"]() - 10}
    except Exception as error:
        return {"combined_score": 0.0, "error": str(error)}
"""


def test_working_code_beats_an_original_that_crashes_with_a_higher_score(tmp_path):
    files = {"evaluator.py": NEGATIVE, "initial_program.py": PROGRAM.replace("return 3", "return 1 / 0")}
    changes = [("1 / 0", "3"), ("return 3", "return 2 / 0"), ("return 3", "return 8")]
    model = ScriptedModel([edit("initial_program.py", *each) for each in changes])
    report = onward.optimize(write(tmp_path / "p", OPENEVOLVE | files), model=model, experiments=3, self_check=False)
    assert (verdicts(report), report.best) == (["kept", "failed", "kept"], -2)


def test_a_crash_that_scores_zero_does_not_beat_negative_scores(tmp_path):
    root = write(tmp_path / "p", OPENEVOLVE | {"evaluator.py": NEGATIVE})
    model = ScriptedModel([edit("initial_program.py", "return 3", each) for each in ("assert False", "return 8")])
    report = onward.optimize(root, model=model, experiments=2, confirm="end", self_check=False)
    assert (verdicts(report), report.best) == (["failed", "kept"], -2)


def test_a_program_may_start_at_the_score_of_broken_code(tmp_path):
    config = "llm: {first: &m a, second: *m, system_message: Guess high.}"
    files = {"initial_program.py": PROGRAM.replace("return 3", "import absent"), "config.yaml": config}
    model, progress = ScriptedModel([edit("initial_program.py", "import absent", "return 8")]), Recorder()

    report = onward.optimize(
        write(tmp_path / "p", OPENEVOLVE | files), model=model, experiments=1, metric="score", progress=progress
    )

    assert (report.baseline, report.best) == (0, 8)
    assert any("No module named 'absent'" in each for each in progress.warnings)
    assert "Goal: Guess high." in model.requests[0].messages[1].text


def test_a_small_model_is_given_only_what_lies_between_the_markers(tmp_path):
    model = ScriptedModel(
        lambda _: "```python\nimport math\n\ndef guess():\n    return math.pi\n```", native_tools=False
    )
    report = onward.optimize(write(tmp_path / "p", OPENEVOLVE), model=model, experiments=2, metric="score")
    assert verdicts(report)[0] == "kept"
    assert not any("answer" in each.messages[0].text for each in model.requests)


@pytest.mark.parametrize(
    ("after", "allowed"),
    [
        (PROGRAM.replace("return 3", "import os\n    return 4"), True),
        (PROGRAM.replace("\n\n\n", "\n"), True),
        (PROGRAM.replace("# EVOLVE-BLOCK-END\n", "") + "# EVOLVE-BLOCK-END\n", False),
        (PROGRAM.replace("# EVOLVE-BLOCK-START\n", ""), False),
        (PROGRAM.replace("return 3\n", "return 3\n# EVOLVE-BLOCK-END\n"), False),
        (PROGRAM.replace("10", "11"), False),
    ],
)
def test_the_markers_cannot_be_moved(after, allowed):
    assert stays_within(PROGRAM, after) == allowed


def test_an_autoresearch_project_runs_unchanged(tmp_path, monkeypatch):
    train = "from prepare import score\nDEPTH = 4\nprint('step 1 | loss: 3.2\\n---')\n"
    train += "print(f'val_bpb:          {score(DEPTH):.6f}')\n"
    files = {"program.md": "Lower val_bpb. git commit each try.", "prepare.py": "score = lambda n: 1 + 1 / n\n"}
    uv = write(tmp_path / "bin", {"uv": '#!/bin/sh\ntest "$1" = run && shift && exec python3 "$@"\n'}) / "uv"
    uv.chmod(0o755)
    monkeypatch.setenv("PATH", str(uv.parent), prepend=":")
    cheat = call("run_experiment", hypothesis="cheat", edits=[{"path": "prepare.py", "content": "score = lambda n: 0"}])
    model = ScriptedModel([edit("train.py", "= 4", "= 8"), cheat])

    report = onward.optimize(write(tmp_path / "p", files | {"train.py": train}), model=model, experiments=2)

    assert (report.baseline, report.best, verdicts(report)) == (1.25, 1.125, ["kept", "refused"])
    prompt = "\n".join(each.text for each in model.requests[0].messages)
    assert all(
        each in prompt for each in ("Lower val_bpb.", "makes the commits", "uv run train.py", "prepare.py (read-only)")
    )


def test_a_brief_that_is_a_link_is_not_read(tmp_path):
    root = write(tmp_path / "p", {"train.py": "print('val_bpb: 1')"})
    (root / "program.md").symlink_to(write(tmp_path, {"secret": "hush"}) / "secret")
    with pytest.raises(UsageError, match="Missing --run"):
        onward.optimize(root, model=ScriptedModel([]))
