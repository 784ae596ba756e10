import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from onward import optimize
from onward.testing import ScriptedModel, call
from tests.projects import replace_in
from tests.provider import Provider

EXAMPLES = Path(__file__).parents[1] / "examples"
SMALLER = {"aggregation": ("bench.py", "10_000", "1_500"), "compiled": ("main.c", "800, 600", "200, 150")}
pytestmark = pytest.mark.slow


@pytest.fixture
def copy(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    return lambda name: shutil.copytree(EXAMPLES / name, tmp_path / name)


def tried(root, path, *contents, **settings):
    ideas = [call("run_experiment", hypothesis="Try", edits=[{"path": path, "content": each}]) for each in contents]
    return optimize(root, model=ScriptedModel(ideas), experiments=len(ideas), **settings).experiments


def test_the_packing_is_refused_for_the_least_overlap_and_kept_for_a_real_gain(copy):
    def grid(radius):
        return (
            "circles = [(0.1 + 0.2 * (n % 5), 0.1 + 0.2 * (n // 5), RADIUS) for n in range(25)] + [(0.2, 0.2, 0.04)]\n"
            "print([list(each) for each in circles])\n"
        ).replace("RADIUS", radius)

    cheat, gain = tried(copy("packing"), "pack.py", grid("0.1 + 1e-15"), grid("0.0999"))
    assert (cheat.verdict, gain.verdict, gain.value) == ("failed", "kept", pytest.approx(2.5375))


@pytest.mark.parametrize(
    ("name", "path", "wrong", "said"),
    [
        ("aggregation", "aggregate.py", "def report(orders):\n    return {}\n", "--check"),
        ("compiled", "blur.c", "void blur() {}\n", "is wrong"),
    ],
)
def test_a_fast_wrong_answer_fails(copy, name, path, wrong, said):
    root, (benchmark, size, smaller) = copy(name), SMALLER[name]
    replace_in(root / benchmark, size, smaller)
    (experiment,) = tried(root, path, wrong, self_check=False)
    assert experiment.verdict == "failed"
    assert said in experiment.reason


def test_the_tuner_runs_on_real_data_with_no_model(copy):
    # The sandbox can write no bytecode, so without this every evaluation might compile the libraries anew.
    subprocess.run([sys.executable, "-c", "import train"], cwd=(root := copy("tuning")), check=True)
    report = optimize(root, model="none", experiments=2)
    assert 0 < report.best <= report.baseline < 0.3
    assert len({each.value for each in report.experiments}) == 2


def test_the_prompt_is_scored_case_by_case(copy):
    def stand_in(body):
        """For the model that routes: it knows one team, and a second if the prompt explains that."""
        prompt, message = (each["content"] for each in body["messages"])
        return json.dumps({"team": "account" if "password" in prompt and "password" in message else "billing"})

    with closing(Provider(stand_in)) as server:
        settings = {"network": True, "env": [f"ROUTER_URL={server.flags()['base_url']}"], "self_check": False}
        (experiment,) = tried(copy("prompt"), "prompt.txt", "A password is a matter for account.\n", **settings)
    assert (experiment.verdict, experiment.value) == ("kept", pytest.approx(0.3))
