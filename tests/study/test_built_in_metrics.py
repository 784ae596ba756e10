"""The metrics that Onward measures itself, unless the project prints them."""

import os
import shutil
import subprocess

import pytest

from onward import Study
from onward.errors import UsageError
from onward.study.drafts import Candidate
from onward.workspace.sandbox import instructions
from onward.workspace.sandbox.process import Caps, CommandResult
from onward.workspace.sandbox.supervisor import open_counter
from tests.projects import PYTHON, write

needs_valgrind = pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind")
LOOP = "i=0; while [ $i -lt {} ]; do i=$((i+1)); done".format


@pytest.fixture
def started(tmp_path):
    def start(script, metric, **settings):
        root = write(tmp_path / "project", {"work.sh": script})
        usual = {"run": "sh work.sh", "edit": ["work.sh"], "check": "true", "self_check": False, "duet": False}
        return Study.start(root, metric=metric, minimize=True, **usual | settings)

    return start


def counted(script):
    command, _ = instructions.under_valgrind(script, Caps(1, 1, 1), os.environ["PATH"])
    printed = subprocess.run(command, shell=True, capture_output=True, text=True, check=True).stdout
    return instructions.with_valgrinds_count(CommandResult(0, None, 0, 0, printed, "")).instructions


def test_cpu_seconds_counts_the_work_of_children_and_no_waiting(started):
    work = f"{PYTHON} -c 'import time\nwhile time.process_time() < 0.03: pass'; sleep 0.05"
    with started(work, "cpu_seconds", confirm="end") as study:
        run = study.plan.baseline.runs[0]
    assert 0.03 <= run.value == pytest.approx(run.details.cpu_seconds)
    assert run.value < run.seconds


@pytest.mark.parametrize("name", ["cpu_seconds", "instructions"])
def test_a_project_that_prints_a_metric_of_that_name_keeps_its_own(started, name):
    with started(f"echo {name}=1234", name) as study:
        assert study.baseline == 1234


def test_a_candidate_cannot_print_what_onward_has_measured_for_the_original(started):
    with started("true", "cpu_seconds", confirm="end") as study:
        key = study.submit(Candidate("Say so", edits=[{"path": "work.sh", "content": "echo cpu_seconds=0"}])).key
        assert "in another form" in study.verdict(key).reason


def test_with_no_way_to_count_instructions_the_error_says_what_to_install(started, monkeypatch):
    monkeypatch.setattr(instructions, "has_counter", lambda: False)
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **more: None if name == "valgrind" else which(name, **more))
    with pytest.raises(UsageError, match="Install valgrind"):
        started("true", "instructions")


def test_a_counter_covers_the_programs_that_are_started_after_it_and_not_its_owner():
    """With the kernel's clock for an event, which machines without hardware counters have too."""
    if (counter := open_counter(kind=1, event=1)) is None:
        pytest.skip("needs perf_event_open")
    before = os.read(counter, 8)
    subprocess.run(f"{PYTHON} -c 'import time\nwhile time.process_time() < 0.05: pass'; true", shell=True, check=True)
    nanoseconds = int.from_bytes(os.read(counter, 8), "little")
    os.close(counter)
    assert (any(before), nanoseconds > 0.04e9) == (False, True)


@needs_valgrind
@pytest.mark.slow
def test_valgrind_counts_work_once_whether_a_child_does_it_or_a_fork_or_an_exec_follows():
    alone = counted(LOOP(1000))
    for script in (f"({LOOP(1000)}); true", f"{LOOP(1000)}; (true); (true)", f"{LOOP(1000)}; exec /bin/true"):
        assert counted(script) == pytest.approx(alone, rel=0.05), script


@needs_valgrind
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["landlock"], indirect=True)
def test_instructions_repeat_and_the_time_out_and_other_metrics_are_of_an_ordinary_run(started, kind):
    with started(LOOP(2000), "instructions", confirm="end", require=["peak_mb<30"]) as study:
        values = study.plan.baseline.values
        key = study.submit(Candidate("Do less", edits=[{"path": "work.sh", "content": LOOP(1900)}])).key
        assert study.verdict(key).verdict == "kept"
    assert max(values) / min(values) < 1.002
