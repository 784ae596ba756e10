import json
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import time
import uuid

import psutil
import pytest

import onward
from onward.config.optimize import OptimizeSettings
from onward.errors import Paused, UsageError
from onward.journal.ledger import Ledger
from onward.journal.runs import Journal
from onward.journal.transcript import Transcript
from onward.runs.amend import amended
from onward.study.measure import Measurer
from onward.testing import ScriptedModel
from tests.projects import (
    PYTHON,
    SETTINGS,
    TOY,
    as_flags,
    cli,
    optimize,
    solver,
    start,
    survivors,
    verdicts,
    wait_until,
    write,
)
from tests.provider import Refusal

IDEAS = [solver(80), solver(90), solver(5, "double = abs\n"), solver(90), solver(40), solver("1 / 0")]
VERDICTS = ["kept", "discarded", "failed", "refused", "kept", "failed"]


def by_card(request):
    """Replies by the experiment's number, as a model with no memory of its own would."""
    return IDEAS[int(re.search(r"Next is experiment (\d+)", str(request))[1]) - 1]


def count(home, table):
    try:
        with sqlite3.connect(f"file:{home}/journal.sqlite?mode=ro", uri=True) as journal:
            return journal.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


@pytest.mark.slow
def test_an_interruption_after_any_write_to_the_journal_resumes_with_nothing_paid_twice(toy, home, monkeypatch):
    """Each drive is cut off after its first new record, so the run is resumed from every state that it has."""
    undisturbed = optimize(toy, ScriptedModel(by_card), experiments=6, sandbox=False)

    def then_interrupt(target):
        owner, name = target
        original = getattr(owner, name)

        def interrupted(*arguments, **options):
            original(*arguments, **options)
            raise KeyboardInterrupt

        monkeypatch.setattr(owner, name, interrupted)

    writes = ("add_model_call", "add_step", "answer")
    for target in [*((Transcript, name) for name in writes), (Ledger, "settle"), (Measurer, "_evaluate")]:
        then_interrupt(target)
    model = ScriptedModel(by_card)
    with pytest.raises(KeyboardInterrupt) as first:
        optimize(toy, model, experiments=6, sandbox=False)
    for _ in range(200):
        try:
            report = onward.resume(first.value.run, model=model)
            break
        except KeyboardInterrupt:
            continue

    assert verdicts(report) == verdicts(undisturbed) == VERDICTS
    assert report.evaluations == undisturbed.evaluations
    assert len(model.requests) == count(home, "model_calls") / 2 == len(IDEAS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "status", "sandbox"),
    [
        (signal.SIGINT, 130, True),
        (signal.SIGTERM, 130, False),
        (signal.SIGKILL, -9, True),
        (signal.SIGKILL, -9, False),
    ],
)
def test_a_signal_leaves_no_process_and_a_run_that_resumes(toy, tmp_path, provider, ending, status, sandbox):
    marker = f"marker-{uuid.uuid4()}"
    gate = write(tmp_path / "gate", {"closed": ""})
    detach = f"setsid {PYTHON} -c 'import time; time.sleep(60)' {marker} & wait"
    write(toy, {"hang.sh": f"if grep -q 80 solver.py && test -e {gate}/closed; then {detach}; fi\n"})
    provider.script = by_card
    settings = {"run": f"sh hang.sh; {PYTHON} bench.py", "readable": gate, "timeout": 60, "sandbox": sandbox}
    with start("optimize", toy, *as_flags(SETTINGS | provider.flags() | settings), "--experiments", 2) as process:
        wait_until(lambda: survivors(marker))
        with Journal() as journal:
            (run,) = journal.runs()
        assert run.status == "running"
        with pytest.raises(UsageError, match="running in another process"):
            onward.resume(run.id)
        process.send_signal(ending)
        assert process.wait() == status
        assert (f"onward resume {run.id}" in process.stderr.read()) == (status == 130)

    wait_until(lambda: not survivors(marker), seconds=5)
    with Journal() as journal:
        assert journal.find(run.id).status == "interrupted"
    (gate / "closed").unlink()
    assert verdicts(onward.resume(run.id)) == VERDICTS[:2]
    assert len(provider.requests) == 2


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", [True, False])
def test_kills_at_random_moments_change_no_verdict_and_leave_no_process(toy, tmp_path, provider, monkeypatch, sandbox):
    marker, wanted = f"marker-{uuid.uuid4()}", int(os.environ.get("KILLS", 3))
    write(toy, {"detach.sh": f"setsid {PYTHON} -c 'import time; time.sleep(60)' {marker} >/dev/null 2>&1 &\n"})
    provider.script = by_card
    settings = SETTINGS | provider.flags() | {"run": f"sh detach.sh; {PYTHON} bench.py", "sandbox": sandbox}
    undisturbed = onward.optimize(toy, experiments=6, **settings)
    assert verdicts(undisturbed) == VERDICTS

    chance, kills = random.Random(sandbox), 0
    for attempt in range(6 * wanted):
        home = tmp_path / f"home-{attempt}"
        monkeypatch.setenv("ONWARD_HOME", str(home))
        provider.requests.clear()
        with start("optimize", toy, *as_flags(settings), "--experiments", 6) as process:
            wait_until(lambda: count(home, "evaluations"))  # noqa: B023
            time.sleep(chance.uniform(0, undisturbed.seconds))
            process.kill()
        if process.returncode == 0:
            continue
        wait_until(lambda: not survivors(marker), seconds=5)
        unrecorded = len(provider.requests) - count(home, "model_calls")
        with Journal() as journal:
            (run,) = journal.runs()
        report = onward.resume(run.id)
        assert (verdicts(report), report.best, report.diff()) == (VERDICTS, 40, undisturbed.diff())
        assert report.evaluations == undisturbed.evaluations
        assert unrecorded <= 1  # Only a call that was in flight is made again.
        assert len(provider.requests) == len(IDEAS) + unrecorded
        if (kills := kills + 1) == wanted:
            return
    pytest.fail(f"Only {kills} kills landed.")


def test_a_model_outage_backs_off_pauses_and_charges_no_experiment(toy, provider, no_waiting):
    provider.script = [IDEAS[0], Refusal(429, headers={"Retry-After": "7"}), *[Refusal(503)] * 8, IDEAS[1]]
    with pytest.raises(Paused, match="is not answering") as paused:
        onward.optimize(toy, experiments=2, **SETTINGS | provider.flags())
    assert no_waiting[0] == 7
    assert no_waiting[1] < no_waiting[4] <= 30
    with Journal() as journal:
        assert journal.find(paused.value.run).status == "paused"
    assert verdicts(onward.resume(paused.value.run)) == VERDICTS[:2]


@pytest.mark.parametrize(("status", "charged"), [(75, []), (1, ["failed", "failed"])])
def test_an_evaluators_outage_pauses_the_run(toy, tmp_path, no_waiting, status, charged):
    service = write(tmp_path / "service", {"up": ""})
    ideas = iter([solver(90), solver(80), solver(70)])

    def goes_down(_):
        (service / "up").unlink(missing_ok=True)
        return next(ideas)

    run = f"test -e {service}/up || exit {status}; {PYTHON} bench.py"
    with pytest.raises(Paused) as paused:
        optimize(toy, ScriptedModel(goes_down), run=run, experiments=len(charged) + 1, readable=[str(service)])
    (service / "up").touch()
    assert verdicts(onward.resume(paused.value.run, model=ScriptedModel([]))) == [*charged, "kept"]


@pytest.mark.slow
def test_a_full_disk_pauses_the_run_and_it_resumes_once_there_is_room(toy, tmp_path, bubblewrap):
    disk = tmp_path / "disk"
    disk.mkdir()
    program = f"""
import json, os, onward
from onward.errors import Paused
from onward.testing import ScriptedModel
from tests.jobs.optimize.test_durability import by_card, optimize, verdicts

def fill(request):
    if len(model.requests) == 2:
        os.system("head -c 100M /dev/zero > {disk}/ballast 2>/dev/null; truncate -s -600K {disk}/ballast")
    return by_card(request)

model = ScriptedModel(fill)
try:
    optimize({str(toy)!r}, model, experiments=6, sandbox=False)
except Paused as paused:
    os.remove("{disk}/ballast")
    print(json.dumps([str(paused), verdicts(onward.resume(paused.run, model=model)), len(model.requests)]))
"""
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", str(30 << 20), "--tmpfs", disk]
    env = os.environ | {"ONWARD_HOME": str(disk / "onward")}
    message, found, calls = json.loads(subprocess.check_output([*small_disk, sys.executable, "-c", program], env=env))
    assert "is full" in message
    assert (found, calls) == (VERDICTS, len(IDEAS))


@pytest.mark.slow
def test_resume_raises_a_budget_and_works_from_the_snapshot_whatever_the_user_edits(toy, kind):
    model = ScriptedModel(by_card)
    first = optimize(toy, model, experiments=2)
    write(toy, {"bench.py": "raise SystemExit('half-written')", "solver.py": TOY["solver.py"].replace("100", "999")})
    assert onward.resume(first.run).evaluations == first.evaluations
    with pytest.raises(UsageError, match="--metric cannot change"):
        onward.resume(first.run, metric="other")
    report = onward.resume(first.run, model=model, experiments=6)
    assert (verdicts(report), report.baseline, report.best) == (VERDICTS, 100, 40)


@pytest.mark.slow
def test_tell_steers_a_live_run_in_every_later_prompt(toy):
    def listening(request):
        if len(model.requests) == 1:
            with Journal() as journal:
                assert "next step" in cli("tell", journal.runs()[0].id, "Leave {{ double }} alone.").stdout
        return by_card(request)

    model = ScriptedModel(listening)
    optimize(toy, model, experiments=3)
    assert ["Leave {{ double }} alone." in each.messages[1].text for each in model.requests] == [False, True, True]


@pytest.mark.slow
def test_runaway_candidates_fail_quickly_and_the_run_goes_on(toy, kind):
    marker = f"marker-{uuid.uuid4()}"
    spin = f"[sys.executable, '-c', 'while 1: 1', '{marker}']"
    detached = f"import subprocess, sys\nsubprocess.Popen({spin}, start_new_session=True)\n"
    runaways = {
        "timed out": detached + "import signal\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\nwhile True: pass\n",
        "printed more than": "for _ in range(1024): print('x' * (1 << 20))\n",
        "--max-memory": "import time\nhoard = []\nwhile True: hoard.append(b'x' * (8 << 20)); time.sleep(0.002)\n",
        "--max-disk": "import time\nf = open('f', 'wb')\nwhile True: f.write(b'x' * (4 << 20)); time.sleep(0.002)\n",
    }
    script = [*(solver(1, code) for code in runaways.values()), solver(50)]
    report = optimize(toy, script, timeout=3, max_memory="150MB", max_disk="40MB")
    assert verdicts(report) == ["failed"] * 4 + ["kept"]
    assert all(reason in each.reason for reason, each in zip(runaways, report.experiments, strict=False))
    assert not survivors(marker)
    assert not psutil.Process().children()


@pytest.mark.slow
def test_a_candidate_that_alone_asks_to_be_tried_later_fails(toy, no_waiting):
    assert verdicts(optimize(toy, [solver(1, "assert not __import__('sys').exit(75)\n"), solver(50)])) == [
        "failed",
        "kept",
    ]


@pytest.mark.slow
def test_a_raised_limit_lets_the_idea_that_hit_it_be_tried_again(toy):
    hungry = solver(50, "ballast = b'x' * (90 << 20)\n")
    first = optimize(toy, [hungry, hungry], max_memory=60)
    report = onward.resume(first.run, model=ScriptedModel([hungry]), experiments=3, max_memory=500)
    assert verdicts(report) == ["failed", "refused", "kept"]


@pytest.mark.slow
def test_resume_keeps_the_server_for_another_name_knows_named_models_and_adds_to_lists(toy, provider):
    provider.script = by_card
    run = onward.optimize(toy, experiments=0, env=["A=1"], **SETTINGS | provider.flags()).run
    with Journal() as journal:
        settings = amended(
            OptimizeSettings, journal.find(run), {"model": "openai:other", "env": ["B=2"]}, {}, bool, ["env"]
        )
    assert (settings.model, settings.base_url, settings.env) == ("openai:other", f"{provider.url}/v1", ("A=1", "B=2"))
    write(toy, {"onward.toml": f'[models.lab]\nmodel = "ollama:lab"\nbase_url = "{provider.url}"\n'})
    onward.resume(run, model="lab", experiments=1)
    assert provider.requests[0]["model"] == "lab"
