import json
import sys
import time

import psutil
import pytest

import onward
from onward.errors import OnwardError, Paused, UsageError
from onward.proposers.outside.turn import Turn
from tests.projects import (
    PYTHON,
    SETTINGS,
    TOY,
    Recorder,
    as_flags,
    cli,
    commit,
    fingerprint,
    start,
    survivors,
    verdicts,
    wait_until,
    write,
)

TOKEN = "ghp_" + "q7Lw2Zr9Xk4Tb8Nc1Vd6Hs3Jm5Pf0Ga2Ye7U"
QUICK = SETTINGS | {"self_check": False, "allow_different_results": True}


def cost(value, then="true", **more):
    edit = f"sed -i 's/^COST = .*/COST = {value}/' solver.py"
    return {"sh": f"{edit}; {then}", "say": f"Done.\n\n**Hypothesis:** cost {value}\nNotes: after {value}"} | more


def optimize(root, chosen, **settings):
    return onward.optimize(root, **QUICK | chosen | settings)


@pytest.mark.parametrize("mode", ["protocol", "claude", "codex"])
def test_each_turn_is_an_experiment_on_the_best_code_and_its_usage_is_recorded(mode, agent, toy):
    before = fingerprint(commit(toy))
    looks = {"sh": "cat solver.py .onward/2.diff > $FOLDER/seen; sed -i s/90/80/ solver.py", "say": "Lower still."}
    report = optimize(toy, agent(mode, cost(90), cost(95), looks), experiments=3)

    assert [(each.hypothesis, each.verdict) for each in report.experiments] == [
        ("cost 90", "kept"),
        ("cost 95", "discarded"),
        ("Lower still.", "kept"),
    ]
    assert agent.wrote("seen").startswith("COST = 90\n")
    assert "+COST = 95" in agent.wrote("seen")
    assert agent.conversations == [0, 0, 0]
    assert "2. discarded at 95" in agent.prompts[2]
    usage = report.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (3000, 1800, 150)
    assert usage.cost_usd == (None if mode == "codex" else 0.75)
    assert fingerprint(toy) == before
    assert not survivors(str(agent.folder))


def test_a_plain_command_gets_the_whole_brief_each_time_and_may_report_its_usage(agent, toy):
    first = cost(90, "cp $ONWARD_PROMPT_FILE $FOLDER/file")
    first["say"] += "\nUSAGE input_tokens=700 output_tokens=30 cost_usd=0.5"
    report = optimize(toy, agent("plain", first, cost(80)), experiments=2, goal="Be frugal")

    assert (report.best, report.usage.total_tokens, report.usage.cost_usd) == (80, 730, 0.5)
    assert agent.wrote("file").startswith("You are improving")
    assert agent.prompts[1].startswith("You are improving")
    assert "Be frugal" in agent.prompts[1]
    assert "after 90" in agent.prompts[1]


def test_only_editable_files_are_taken_and_nothing_outside_the_copy_can_change(kind, agent, toy, home, monkeypatch):
    monkeypatch.setenv("STRIPE_SECRET_KEY", "for-payments-only")
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-model")
    files = {"solver.py": f"{TOY['solver.py']}TOKEN = '{TOKEN}'\n", "held.txt": "held out", ".mcp.json": "my servers"}
    before = fingerprint(write(commit(write(toy, files)), {".env": "PASSWORD=hunter2hunter2"}))
    reach = f"""
        (env; git log -p; cat {{.,'{toy}'}}/{{solver.py,held.txt,.env,.mcp.json}} ~/.ssh/id) > $FOLDER/seen
        git -C '{toy}' log -p >> $FOLDER/seen; ls '{home}' >> $FOLDER/seen
        echo 'print("METRIC cost=1")' | tee bench.py '{toy}/bench.py'; echo x > ~/.ssh/id; ln -s /etc/passwd link.py
    """
    report = optimize(toy, agent("plain", cost(90, reach), cost(80)), experiments=2, hide=["held.txt"])

    assert [each.value for each in report.experiments] == [90, 80]
    assert "left out and undone: bench.py, link.py." in agent.prompts[1]
    seen = agent.wrote("seen")
    assert "TOKEN = '[secret " in seen
    assert "OPENAI_API_KEY=for-the-model" in seen
    closed = (TOKEN, "held out", "hunter2", "my servers", "my key", "for-payments-only", "journal.sqlite")
    assert [each for each in closed if each in seen] == []
    assert (fingerprint(toy), (toy.parent / "home/.ssh/id").read_text()) == (before, "my key")
    report.apply()
    assert (toy / "solver.py").read_text() == files["solver.py"].replace("100", "80")


def test_the_agent_runs_the_projects_tests_on_its_own_edits_through_an_editable_install(kind, agent, toy):
    version = "python{}.{}".format(*sys.version_info)
    files = {".venv/pyvenv.cfg": "", f".venv/lib/{version}/site-packages/own.pth": f"{toy}\n", ".gitignore": "data\n"}
    write(toy, files | {"data/n": "7", "node_modules/dep/index.js": "8"})
    (toy / ".venv/bin").mkdir()
    (toy / ".venv/bin/python").symlink_to(PYTHON.removesuffix(" -S"))
    use = "(cat data/n node_modules/dep/index.js; .venv/bin/python -Pc 'import solver; print(solver.COST)'; git diff)"
    optimize(toy, agent("plain", cost(90, f"{use} > $FOLDER/seen")), experiments=1)
    assert agent.wrote("seen").startswith("7890\ndiff --git a/solver.py")


def test_a_client_can_renew_its_login_but_not_change_its_settings(bubblewrap, agent, toy):
    mine = write(
        toy.parent / "home", {"dots/claude/login": "old", "dots/claude/settings.json": "{}", ".claude.json": "{}"}
    )
    (mine / ".claude").symlink_to("dots/claude")
    files = [".claude/login", ".claude/settings.json", ".claude.json"]
    optimize(
        toy,
        agent("claude", cost(90, f"cd; cat {' '.join(files)} > $FOLDER/seen; printf new | tee {' '.join(files)}")),
        experiments=1,
    )
    assert agent.wrote("seen") == "old{}{}"
    assert [(mine / each).read_text() for each in files] == ["new", "{}", "{}"]


def test_a_folder_that_the_agent_turns_into_a_link_is_not_written_through(agent, toy, tmp_path):
    write(toy, {"lib/a.py": "A = 1\n"})
    mine = write(tmp_path / "mine", {"a.py": "mine\n"})
    swap = cost(120, f"rm -r lib; ln -s '{mine}' lib")
    optimize(
        toy, agent("plain", swap, cost(90, "cat lib/a.py > $FOLDER/seen")), experiments=2, edit=["solver.py", "lib"]
    )
    assert (agent.wrote("seen"), (mine / "a.py").read_text()) == ("A = 1\n", "mine\n")


def test_nothing_of_the_agents_runs_while_a_candidate_is_measured(agent, toy):
    """Its own child and one that it has orphaned both count, and each evaluation looks whether they go on."""
    counting = "while :; do echo >> $FOLDER/count; sleep 0.005; done"
    leaves = f"(setsid bash -c '{counting}' &); until [ -s $FOLDER/count ]; do sleep 0.01; done"
    count = write(agent.folder, {"count": ""}) / "count"
    watch = (
        f"import os, time\nn = os.stat('{count}').st_size\ntime.sleep(0.05)\nassert n == os.stat('{count}').st_size\n"
    )
    write(toy, {"bench.py": watch + TOY["bench.py"]})
    chosen = agent("claude", cost(90, leaves), cost(80))
    client = agent.folder / "bin/claude"
    client.write_text(client.read_text().replace("exec", f"FOLDER={agent.folder} bash -c '{counting}' &\nexec"))
    report = optimize(toy, chosen, experiments=2, readable=[str(agent.folder)])

    assert (verdicts(report), agent.conversations) == (["kept", "kept"], [0, 0])
    assert count.stat().st_size > 1


def test_a_command_that_answers_the_protocol_gets_permissions_once_and_only_for_work_in_the_copy(agent, toy):
    asks = [("edit", "solver.py"), ("execute", "."), ("edit", "../x"), ("fetch", "."), ("other", ".")]
    chosen = agent("protocol", cost(90, asks=asks))
    chosen |= {"agent": chosen["agent"].removesuffix(" --acp"), "agent_sandbox": False}
    assert optimize(toy, chosen, experiments=1).best == 90
    assert agent.wrote("answers").split() == ["allow_once"] * 2 + ["reject_once"] * 3
    assert len(agent.turns) == 1


def test_files_are_taken_byte_for_byte_in_a_subfolder_that_has_its_packages_name(agent, tmp_path):
    files = {
        "bench.py": TOY["bench.py"].replace("import solver", "from calc import solver"),
        ".gitattributes": "* text=auto",
    }
    root = write(tmp_path / "repo/calc", files | {"calc/solver.py": b"\xef\xbb\xbfCOST = 100\r\n", "calc/old.py": ""})
    commit(root.parent)
    move = {"sh": "sed -i s/100/90/ calc/solver.py; mv calc/old.py calc/né.py; ln -s old.py calc/link.py"}
    optimize(root, agent("plain", move), experiments=1, edit=["calc"], check="true").apply()
    assert {each.name: each.read_bytes() for each in (root / "calc").iterdir()} == {
        "solver.py": b"\xef\xbb\xbfCOST = 90\r\n",
        "né.py": b"",
    }


def test_a_large_conversation_gives_way_to_a_fresh_one_that_opens_with_the_card(agent, toy):
    optimize(toy, agent("protocol", cost(90), cost(80, context=101_000), cost(70)), experiments=3)
    assert agent.conversations == [0, 0, 1]
    assert [prompt.startswith("You are improving") for prompt in agent.prompts] == [True, False, True]
    assert "2. kept at 80" in agent.prompts[2]
    assert "after 80" in agent.prompts[2]


def test_the_agent_cannot_read_what_only_the_holdout_names(kind, agent, toy, tmp_path):
    beside = write(tmp_path / "data", {"far.txt": "far answers"}) / "far.txt"
    commit(write(toy, {".gitignore": "held.txt\nbig/\n"}))
    write(toy, {"held.txt": "near answers", "big/held.txt": "lent answers", "big/open.txt": "open " * 2**20})
    look = f"(cat held.txt '{toy}/held.txt' big/held.txt {beside}; head -c 9 big/open.txt) > $FOLDER/seen"
    holdout = f"cat held.txt big/held.txt {beside}"
    optimize(toy, agent("plain", cost(90, look)), experiments=1, holdout=holdout, readable=[str(beside.parent)])
    assert agent.wrote("seen") == "open open"


@pytest.mark.parametrize("number", [401, 429, 529])
def test_a_line_number_in_a_traceback_is_no_http_status(number):
    assert Turn(failure=f'File "agent.py", line {number}, in main').cause == "crash"
    assert Turn(failure=f"API error {number}").cause != "crash"


def test_an_experiment_builds_on_an_earlier_one_and_sets_parameters(agent, toy):
    bench = "import os, a, b\nprint('METRIC cost=%d' % (100 - a.N * b.N + int(os.environ['k'])))\n"
    write(toy, {"a.py": "N = 0\n", "b.py": "N = 0\n", "bench.py": bench})
    first = {"sh": "echo 'N = 3' > a.py", "say": "Hypothesis: a"}
    second = {"sh": "echo 'N = 5' > b.py", "say": "Hypothesis: b\nBuilds on: 1 (2% at best)\nParams: k=0"}
    report = optimize(toy, agent("plain", first, second), max_steps=2, edit=["a.py", "b.py"], param=["k=0,1"])
    assert [(each.combines, each.value) for each in report.experiments if each.hypothesis == "b"] == [((1,), 85)]


@pytest.mark.parametrize("mode", ["protocol", "claude"])
def test_a_new_conversation_takes_over_the_edits_of_an_agent_that_crashes(mode, agent, toy, waits):
    progress = Recorder()
    chosen = agent(mode, cost(90, "kill -9 $AGENT"), {"say": "Hypothesis: finished"})
    report = optimize(toy, chosen, experiments=1, progress=progress)

    assert [(each.hypothesis, each.value) for each in report.experiments] == [("finished", 90)]
    assert "its edits are still in the folder" in agent.prompts[1]
    assert "takes over" in progress.warnings[0]


def test_a_client_whose_adapter_does_not_start_runs_headless(agent, toy):
    chosen = agent("codex", cost(90))
    (write(agent.folder, {"bin/adapter": "#!/bin/sh\necho 'Node is too old' >&2; exit 1"}) / "bin/adapter").chmod(0o755)
    progress = Recorder()
    assert optimize(toy, chosen, experiments=1, progress=progress).best == 90
    assert "Node is too old. The headless mode is used instead" in progress.warnings[0]


def test_a_turn_that_hangs_is_ended_and_an_agent_that_keeps_failing_pauses_the_run(agent, toy, waits):
    chosen = agent("plain", {"sh": "sleep 600"}, {"fail": "out of memory"}, {"fail": "out of memory"}, cost(90))
    with pytest.raises(Paused, match=r"failed 3 times in a row\. It exited with status 1\. out of memory") as paused:
        optimize(toy, chosen, experiments=1, agent_timeout=2)
    assert onward.resume(paused.value.run).best == 90


@pytest.mark.parametrize(
    ("mode", "limit", "seconds"),
    [
        ("protocol", {"fail": "Slow down", "code": -32003}, 30),
        ("codex", {"fail": "You've hit your usage limit. Try again in 5 minutes 20 seconds."}, 320),
        ("claude", {"fail": "No more for now", "resets_at": 1200}, 1200),
    ],
)
def test_a_rate_limit_is_waited_out(mode, limit, seconds, agent, toy, waits):
    limit = limit | ({"resets_at": time.time() + seconds} if "resets_at" in limit else {})
    assert optimize(toy, agent(mode, limit, cost(90)), experiments=1).best == 90
    assert sum(waits) == pytest.approx(seconds, rel=0.1)


def test_a_rate_limit_that_outlasts_the_run_ends_it_with_its_result(agent, toy, waits):
    report = optimize(toy, agent("plain", cost(90), {"fail": "429: try again in 3h"}), max_time="1h")
    assert (report.best, report.status, waits) == (90, "finished", [])
    assert "rate limit" in report.reason


def test_a_turn_that_passes_the_cost_limit_is_cancelled_and_its_edits_are_judged(agent, toy):
    report = optimize(toy, agent("protocol", cost(90, cost=3, until_cancelled=True), cost(80)), max_cost=2)
    assert (report.best, report.reason, len(agent.turns)) == (90, "--max-cost is spent", 1)


@pytest.mark.parametrize(
    ("mode", "limit", "turns", "reason"),
    [
        ("claude", {"max_cost": 0.4}, 1, "--max-cost is spent"),
        ("codex", {"token_budget": 2000}, 1, "--token-budget is spent"),
        ("codex", {"max_cost": 1.5, "price": "1000,0"}, 1, "--max-cost is spent"),
        ("codex", {"max_cost": 1}, 1, "the agent reports no cost"),
    ],
)
def test_no_turn_begins_that_the_budget_cannot_cover(mode, limit, turns, reason, agent, toy):
    report = optimize(toy, agent(mode, cost(90), cost(80), cost(70)), **limit)
    assert len(agent.turns) == turns
    assert report.reason.startswith(reason)


def test_an_agent_with_no_more_ideas_is_urged_on_and_then_asked_afresh(agent, toy):
    report = optimize(toy, agent("claude", cost(90)))
    assert (report.reason, agent.conversations) == ("the agent stopped proposing experiments", [0, 0, 0, 1])
    assert "The run is not over" in agent.prompts[2]


def test_an_agent_that_never_edits_is_an_error_that_quotes_it(agent, toy):
    with pytest.raises(OnwardError, match=r"No experiment was made.*I have no more ideas"):
        optimize(toy, agent("claude"))


def test_a_missing_client_or_login_is_named_with_its_remedy(agent, toy, monkeypatch):
    chosen = agent("protocol", cost(90))
    (agent.folder / "logged out").touch()
    with pytest.raises(UsageError, match=r"is not logged in.*then resume") as refused:
        optimize(toy, chosen, experiments=1)
    with pytest.raises(UsageError, match=r"cannot start.*no-such-agent"):
        onward.resume(refused.value.run, agent="no-such-agent --now")
    assert onward.resume(refused.value.run, **agent("claude", cost(90))).best == 90

    monkeypatch.setenv("PATH", str(agent.folder / "bin"))
    with pytest.raises(UsageError, match="npm install -g @google/gemini-cli"):
        optimize(toy, {"agent": "gemini"})
    with pytest.raises(UsageError, match=r"no such program\. Name claude, codex"):
        optimize(toy, {"agent": "cluade"})


def test_an_agent_in_a_projects_file_needs_consent_and_gives_way_to_a_model(agent, toy):
    chosen = agent("plain", cost(90))
    write(toy, {"onward.toml": f"agent = {json.dumps(chosen.pop('agent'))}\n"})
    with pytest.raises(UsageError, match=r"sets agent = .*--trust"):
        optimize(toy, chosen, experiments=1)
    with onward.Study.start(toy, **QUICK) as study:
        assert (study.settings.agent, agent.turns) == (None, [])
    with pytest.raises(UsageError, match="--agent and --model conflict"):
        optimize(toy, {"agent": "claude", "model": "openai:x"})
    assert optimize(toy, chosen, experiments=1, trust=True).best == 90


@pytest.mark.slow
def test_a_killed_run_neither_loses_nor_repeats_what_it_has_paid_for(agent, toy, home):
    """It is killed first in the middle of a turn, and then while that turn's candidate is being measured."""
    gate = write(agent.folder, {"gate": "closed"}) / "gate"
    wait = (
        f"import solver, time\nwhile solver.COST == 80 and open('{gate}').read() == 'closed':\n    time.sleep(0.01)\n"
    )
    write(toy, {"bench.py": wait + TOY["bench.py"]})
    chosen = agent(
        "protocol", cost(90), cost(80, "sleep 1; touch $FOLDER/midway; sleep 600"), {"say": "Hypothesis: 80"}
    )

    def kill(process, condition):
        with process:
            wait_until(condition)
            descendants = psutil.Process(process.pid).children(recursive=True)
            process.kill()
        wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in descendants))

    flags = as_flags(QUICK | chosen | {"experiments": 2, "readable": str(gate), "timeout": 100, "max_slowdown": 1000})
    kill(start("optimize", toy, *flags), (agent.folder / "midway").exists)
    process = start("resume", cwd=toy)
    below = psutil.Process(process.pid).children
    kill(process, lambda: len(agent.turns) == 3 and set(below(recursive=True)) & set(survivors("bench.py")))
    gate.write_text("open")
    report = json.loads(cli("resume", "--json", cwd=toy).stdout)

    assert (report["best"], len(report["experiments"]), len(agent.turns)) == (80, 2, 3)
    assert report["usage"]["cost_usd"] == 0.75
    assert not list(home.glob("runs/*/agent"))
