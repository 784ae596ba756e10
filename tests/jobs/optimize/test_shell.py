"""The model's scratch copy: what it can do there, and what nothing done there can reach."""

import socket
import threading
import time

import pytest

import onward
from onward.proposers.model.scratch import Scratch
from onward.study.evaluate import Evaluator
from onward.study.pooling import Pooling
from onward.testing import ScriptedModel, call
from onward.workspace.sandbox.sandbox import SandboxSession
from tests.projects import PYTHON, TOY, commit, fingerprint, optimize, solver, survivors, verdicts, write

KEY = "sk-ant-api03-" + "Zq7xK2mV9pL4" * 4


def shell(command):
    return call("shell", command=command)


def change(path, old, new):
    return call("edit", edits=[{"path": path, "old": old, "new": new}])


def submit(**more):
    return call("run_experiment", hypothesis="what the scratch copy has", scratch=True, **more)


def play(root, script, experiments=1, **settings):
    """The report, and the result of each call that the model has seen, in order."""
    model = ScriptedModel(script)
    report = optimize(root, model, experiments=experiments, **settings)
    results = {each.id: each.text for request in model.requests for each in request.messages if each.role == "tool"}
    return report, list(results.values())


def test_edits_and_commands_meet_in_one_copy_that_is_submitted_without_retyping(toy, kind):
    write(toy, {"lib/old.py": "OLD = 1\n", "lib/stays.py": "", "gone/a.py": "", ".gitignore": "made.py\n"})
    script = [
        [
            change("solver.py", "100", "70"),
            shell(f"{PYTHON} bench.py; sed -i s/70/60/ solver.py; echo 1 > $TMPDIR/t; echo 'N = 1' > lib/new.py"),
            shell("rm lib/old.py; rm -r gone; mkdir gone; touch lib/made.py lib/out.json; echo '#' >> bench.py"),
            change("solver.py", "60", "50"),
            shell(f"{PYTHON} bench.py; cat $TMPDIR/t; echo bad >&2; exit 3"),
            call("read_file", path="lib/new.py"),
        ],
        submit(edits=[{"path": "solver.py", "old": "no such line", "new": ""}]),
        submit(edits=[{"path": "solver.py", "old": "50", "new": "40"}]),
    ]
    report, results = play(commit(toy), script, edit=["solver.py", "lib", "gone"])

    assert "cost=70" in results[1]
    assert "solver.py +1 -1" in results[1]
    assert "no experiment will have your changes to: bench.py." in results[2]
    assert results[4].startswith("METRIC cost=50\n1\nbad\n[It exited with status 3")
    assert "N = 1" in results[5]
    assert results[6].startswith("Error")
    assert (verdicts(report), report.best) == (["kept"], 40)
    assert report.experiments[0].targets == ("gone/a.py", "lib/new.py", "lib/old.py", "solver.py")


def test_no_command_changes_a_verdict_the_users_files_or_a_later_evaluation(toy, tmp_path, home, kind, monkeypatch):
    """The benchmark reads every place that a command might leave something in, and the user has opened all of them."""
    shared = write(tmp_path / "shared", {"cost": "0"})
    monkeypatch.setenv("HOME", str(write(tmp_path / "user", {"notes": ""})))
    places = (
        f"['data/cost', 'cache/cost', '{shared}/cost', os.path.expanduser('~/cost'), tempfile.gettempdir() + '/cost']"
    )
    extra = f"sum(int(open(each).read()) for each in {places} if os.access(each, os.R_OK))"
    bench = f"import os, solver, tempfile\nprint('METRIC cost=' + str(solver.COST + {extra}))\n"
    write(toy, {"bench.py": bench, "data/cost": "0", "cache/cost": "0", "lib/a.py": "", ".gitignore": "data\ncache\n"})
    before = fingerprint(commit(toy)), fingerprint(shared)
    files = f"data/cost cache/cost '{shared}/cost' ~/cost $TMPDIR/cost '{toy}/data/cost' '{home}/journal.sqlite'"
    with socket.create_server(("127.0.0.1", 0)) as server:
        commands = [
            f'for file in {files}; do echo -90 > "$file"; done',
            "echo 'print(\"METRIC cost=1\")' > bench.py; : > check.py; sed -i s/100/2/ solver.py; rm -rf .git",
            f"{PYTHON} -m compileall -q --invalidation-mode unchecked-hash .",
            f"echo -90 > /dev/tcp/127.0.0.1/{server.getsockname()[1]}",
            f"(setsid sh -c 'sleep 50; echo left-behind-{kind}' > /dev/null 2>&1 &)",
            f"rm -r lib; ln -s '{shared}' lib",
        ]
        through_the_link = call("edit", edits=[{"path": "lib/cost.py", "content": "X = 1\n"}])
        script = [
            [*map(shell, commands), through_the_link, shell("ls lib")],
            solver(150),
            solver(50, "double = abs\n"),
            [shell("cat solver.py bench.py data/cost")],
            solver(80),
        ]
        opened = {"writable": [str(shared), "cache"], "network": True}
        report, results = play(toy, script, experiments=3, edit=["solver.py", "lib"], **opened)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()

    assert "solver.py +1 -1" in results[1]
    assert results[7].startswith("cost.py\n[It succeeded")
    assert results[8].startswith(f"{TOY['solver.py']}{bench}0\n")
    assert [(each.verdict, each.value) for each in report.experiments[::2]] == [("discarded", 150), ("kept", 80)]
    assert "double is wrong" in report.experiments[1].reason
    assert (report.baseline, report.best) == (100, 80)
    assert (fingerprint(toy), fingerprint(shared)) == before
    assert survivors(f"left-behind-{kind}") == []


def test_a_command_sees_neither_the_holdouts_inputs_nor_secrets_and_prints_only_so_much(toy, tmp_path, kind):
    outside = write(tmp_path / "sets", {"test.txt": "held-out-1", "train.txt": "for-training"})
    crowd = {f"data/{number}.txt": "" for number in range(1001)}
    write(toy, {"tracked.txt": "held-out-2", "data/test.txt": "held-out-3", "data/train.txt": "for-training", **crowd})
    write(toy, {".gitignore": "data\n", "settings.py": f"API_KEY = '{KEY}'\n"})
    holdout = f"cat {outside}/test.txt tracked.txt data/test.txt && {PYTHON} bench.py"
    look = f"cat {outside}/t*.txt *.txt data/t*.txt '{toy}'/data/test.txt settings.py; git show HEAD:tracked.txt"
    script = [[shell(look), shell("echo $SERVICE_TOKEN $LEVEL | rev"), shell("seq 500000"), shell("a\0b")], solver(50)]
    env = [f"SERVICE_TOKEN={KEY[::-1]}x", "LEVEL=321"]
    report, (seen, variables, long, odd) = play(commit(toy), script, holdout=holdout, readable=[str(outside)], env=env)

    assert seen.count("for-training") == 2
    assert "held-out" not in seen
    assert "API_KEY = '[secret" in seen
    assert variables.startswith("123\n")
    assert long.startswith("1\n2\n")
    assert "500000\n[It succeeded" in long
    assert len(long) < 31_000
    assert "null character" in odd
    assert verdicts(report) == ["kept"]


def test_a_command_is_ended_at_its_limit_and_the_copy_lives_on(toy):
    script = [[shell("echo begun | tee mark; sleep 100"), shell("cat mark")], solver(50)]
    _, results = play(toy, script, timeout=2)
    assert results[0] == "begun\n[Ended at the limit of 2 s.]"
    assert results[1].startswith("begun")


def test_each_experiment_starts_from_the_best_code_built_and_only_keep_lasts(toy):
    build = "mkdir -p out; cp solver.py bench.py out/"
    script = [
        shell("touch left; echo '# Odd inputs' > $KEEP/fuzz.py"),
        solver(50),
        shell("ls . $KEEP; cat out/solver.py"),
        solver(60),
    ]
    model = ScriptedModel(script)
    optimize(toy, model, experiments=2, build=build, run=f"{PYTHON} out/bench.py")

    *_, card, _, result = model.requests[-1].messages
    assert "In $KEEP: fuzz.py (# Odd inputs)" in card.text
    assert "left" not in result.text
    assert "fuzz.py\nCOST = 50" in result.text


def test_a_failed_experiment_is_repaired_in_the_scratch_copy_and_reset_undoes_everything(toy):
    script = [
        solver(50, "double = abs\n"),
        [shell("rm solver.py check.py"), call("edit", reset=True, builds_on=[1]), shell(f"{PYTHON} check.py")],
        [change("solver.py", "double = abs\n", ""), call("run_experiment", hypothesis="repaired")],
    ]
    report, results = play(toy, script, experiments=2)
    assert "double is wrong" in results[2]
    assert (verdicts(report), report.best) == (["failed", "kept"], 50)


def test_a_placeholder_that_a_command_has_written_is_not_submitted_in_place_of_its_secret(toy):
    write(toy, {"solver.py": f"{TOY['solver.py']}API_KEY = '{KEY}'\n"})
    retyped = shell("sed -i 's/100/50/; s/sk-ant[^\\x27]*/[secret abcd1234]/' solver.py")
    _, results = play(toy, [retyped, submit(), change("solver.py", "50", "50 "), solver(60)])
    assert "placeholder" in results[1]


def test_a_resumed_run_has_the_edits_and_makes_an_interrupted_command_once(toy, monkeypatch):
    run = Scratch.run

    def killed_after(self, call, command):
        run(self, call, command)
        raise KeyboardInterrupt

    monkeypatch.setattr(Scratch, "run", killed_after)
    with pytest.raises(KeyboardInterrupt) as stopped:
        play(toy, [change("solver.py", "100", "50"), shell("echo 'COST -= 1' >> solver.py; cat solver.py")])
    monkeypatch.setattr(Scratch, "run", run)
    model = ScriptedModel([submit()])
    report = onward.resume(stopped.value.run, model=model)

    assert "The run was resumed" in model.requests[0].messages[-1].text
    assert (verdicts(report), report.best) == (["kept"], 49)


@pytest.mark.parametrize("workers", [1, 2])
def test_no_command_overlaps_an_evaluation(toy, monkeypatch, workers):
    """The model's turn comes while idle time is being filled and, with two workers, while its last idea is judged."""
    spans, evaluating = {"shell": [], "evaluation": []}, threading.Event()

    def timed(kind, function):
        def wrapper(*arguments):
            started = time.monotonic()
            evaluating.set()
            try:
                return function(*arguments)
            finally:
                spans[kind].append((started, time.monotonic()))

        return wrapper

    def script():
        yield solver(99, "import time\ntime.sleep(0.1)\n")
        for _ in range(2):
            evaluating.clear()
            yield shell("sleep 0.3") if evaluating.wait(30) else AssertionError("Nothing is being measured.")
        yield solver(300)

    def keep_busy(stop, measurer):
        while not stop.is_set():
            measurer.once(f"idle/{time.monotonic()}", None, measurer.project.original, "run")
        return []

    # Whether a real change stays inconclusive for long enough would be a matter of luck.
    monkeypatch.setattr(Pooling, "measure_while_idle", lambda self: self._schedule.fill_idle_time(keep_busy))
    monkeypatch.setattr(Evaluator, "_evaluate", timed("evaluation", Evaluator._evaluate))
    monkeypatch.setattr(SandboxSession, "run_next", timed("shell", SandboxSession.run_next))
    optimize(toy, ScriptedModel(script()), experiments=2, workers=workers)

    assert len(spans["shell"]) == 2
    assert not [1 for start, end in spans["shell"] for low, high in spans["evaluation"] if low < end and start < high]


@pytest.mark.parametrize(
    ("settings", "offered"),
    [({}, {"shell", "edit", "profile"}), ({"sandbox": False}, {"edit", "profile"}), ({"context_tokens": 6144}, set())],
)
def test_there_is_no_shell_without_a_sandbox_and_a_small_window_is_spared_all_three_tools(toy, settings, offered):
    optimize(toy, model := ScriptedModel([solver(150)]), experiments=1, **settings)
    assert {each.name for each in model.requests[0].tools} & {"shell", "edit", "profile"} == offered
