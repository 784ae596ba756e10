"""The comparing step of action.yml, run as GitHub's runner would: in a shallow checkout, with its variables."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from onward.cli import github_action
from tests.projects import bubblewrap_for, commit, git, write

ACTION = yaml.safe_load((Path(__file__).parents[2] / "action.yml").read_text())
STEP = ACTION["runs"]["steps"][-1]
INPUTS = {"run": "sh bench.sh", "metric": "cost", "direction": "minimize"}


class Job:
    """A pull request adds 20 to a cost of 100. Since it began, main has added 50."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        bench = ". ./a.sh; . ./b.sh; echo cost=$((a + b))\n"
        self.origin = origin = commit(write(folder / "origin", {"a.sh": "a=100\n", "b.sh": "b=0\n", "bench.sh": bench}))
        git(origin, "branch", "-M", "main")
        git(origin, "checkout", "-qb", "change")
        commit(write(origin, {"a.sh": "a=120\n"}))
        git(origin, "checkout", "-q", "main")
        commit(write(origin, {"b.sh": "b=50\n"}))
        git(origin, "checkout", "-qb", "merged")
        git(origin, "merge", "-q", "--no-edit", "change")
        self.start, self.main, self.head = git(origin, "rev-parse", "main~1", "main", "change").split()

    def prepare(self, branch="merged", event="pull_request", **inputs):
        folder = self.folder
        git(folder, "clone", "-q", "--depth=1", "-b", branch, self.origin.as_uri(), "workspace")
        request = {"base": {"sha": self.start if branch == "merged" else self.main}, "head": {"sha": self.head}}
        write(folder, {"event": json.dumps({"pull_request": request, "before": self.start}), "summary": "", "out": ""})
        files = {"WORKSPACE": "workspace", "EVENT_PATH": "event", "STEP_SUMMARY": "summary", "OUTPUT": "out"}
        variables = {f"GITHUB_{name}": str(folder / file) for name, file in files.items()}
        values = {name: each.get("default", "") for name, each in ACTION["inputs"].items()} | INPUTS | inputs
        variables |= {name: values[re.search(r"inputs\.(\S+)", text)[1]] for name, text in STEP["env"].items()}
        for name, value in (variables | {"GITHUB_EVENT_NAME": event, "RUNNER_TEMP": str(folder)}).items():
            self.monkeypatch.setenv(name, value)
        return folder / "workspace"

    def summary(self):
        return (self.folder / "summary").read_text()

    def outputs(self):
        found = re.findall(r"(\w+)<<(\w+)\n(.*?)\n\2\n", (self.folder / "out").read_text(), re.DOTALL)
        return {name: value for name, _, value in found}


@pytest.fixture
def job(tmp_path, monkeypatch):
    return Job(tmp_path, monkeypatch)


def test_a_worse_pull_request_is_reported_without_bubblewrap_and_the_job_passes(job, tmp_path, monkeypatch):
    workspace = job.prepare()
    monkeypatch.setenv("PATH", f"{bubblewrap_for('landlock', tmp_path / 'bin')}:{os.environ['PATH']}")
    (tmp_path / "onward-venv").symlink_to(sys.prefix)
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", STEP["run"]], cwd=workspace, capture_output=True)
    assert done.returncode == 0, done
    outputs = job.outputs()
    assert outputs.keys() == ACTION["outputs"].keys()
    assert (outputs["verdict"], float(outputs["baseline"]), float(outputs["best"])) == ("worse", 150, 170)
    assert job.summary() == f"{outputs['markdown']}\n"
    assert job.summary().startswith("### Onward: worse")


def test_the_job_fails_if_asked_and_a_checked_out_branch_is_compared_with_where_it_began(job):
    job.prepare("change", **{"fail-if-worse": "true"})
    assert github_action.main() == 1
    assert (job.outputs()["verdict"], float(job.outputs()["percent"])) == ("worse", 20)


def test_a_command_that_fails_is_quoted_in_the_summary(job):
    job.prepare(run="echo '# no such input'; exit 3", base="main")
    assert github_action.main() == 2
    assert re.search(r"(?s)no verdict.*status 3.*\n {4}.*# no such input", job.summary())
    assert job.outputs() == {}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"base": "typo"}, "cannot be fetched"),
        ({"event": "schedule"}, "Give the input base"),
        ({"fail-if-worse": "ture"}, "should be true or false"),
        ({"args": "--env 'A"}, "Quote as in a shell"),
        ({"working-directory": "nowhere"}, "not in a git repository"),
    ],
)
def test_a_wrong_input_fails_the_job_with_its_remedy(job, inputs, message):
    job.prepare(**inputs)
    assert github_action.main() == 2
    assert message in job.summary()


def test_no_input_is_pasted_into_a_script():
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])
