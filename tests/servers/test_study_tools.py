import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from functools import wraps

from mcp import Client, StdioServerParameters
from mcp.server import MCPServer

from onward import Study
from onward.config.project_file import _require_consent
from onward.journal.runs import Journal
from onward.servers import tasks
from onward.servers.study_tools import add_study_tools
from tests.projects import SETTINGS, TOY, cli, survivors, wait_until, write

# A candidate with a cost of 77 goes on only once the test has opened the gate.
GATED = "import time\nwhile solver.COST == 77 and not os.path.exists({!r}):\n    time.sleep(0.01)\n"


def in_a_loop(test):
    return wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


class Agent:
    def __init__(self, client, root):
        self.client, self.root = client, root

    async def __call__(self, tool, progress=None, **arguments):
        """The structured reply, all of whose texts the plain one must have too."""
        result = await self.client.call_tool(tool, arguments, progress_callback=progress)
        reply = result.structured_content or {"status": "error", "message": result.content[0].text}
        assert all(reply.get(key, "") in result.content[0].text for key in ("message", "card", "next"))
        assert result.is_error == (reply["status"] == "error")
        return reply

    def edit(self, cost):
        write(self.root, {"solver.py": TOY["solver.py"].replace("100", str(cost))})


@asynccontextmanager
async def on_stdio(root, *flags, **variables):
    command = ["-P", "-m", "onward", "mcp", *flags]
    server = StdioServerParameters(command=sys.executable, args=command, env=os.environ | variables, cwd=root)
    async with Client(server) as client:
        yield Agent(client, root)


@asynccontextmanager
async def in_process(root):
    add_study_tools(server := MCPServer("onward"), root, tasks.Tasks())
    async with Client(server) as client:
        yield Agent(client, root)


def gated_run(toy, tmp_path):
    (gate := tmp_path / "gate").mkdir()
    write(toy, {"bench.py": TOY["bench.py"] + GATED.format(str(gate / "open"))})
    with Study.start(toy, **SETTINGS, writable=[str(gate)], timeout=100, max_slowdown=1e6, self_check=False):
        return gate / "open"


@in_a_loop
async def test_an_agent_takes_a_run_from_start_to_finish_and_the_command_line_can_take_a_turn(toy):
    async with on_stdio(toy) as agent:
        assert "Begin one with start_run" in (await agent("try_experiment", message="early"))["message"]
        for opening in ({"sandbox": False}, {"network": True}, {"env": ["HOME"]}, {"readable": ["/"]}, {"trust": True}):
            assert "Only the user can open the sandbox" in (await agent("start_run", **SETTINGS, **opening))["message"]
        started = await agent("start_run", **SETTINGS | {"edit": "solver.py"})
        assert (started["status"], started["baseline"]) == ("open", 100)

        agent.edit(80)
        write(toy, {"bench.py": "print('METRIC cost=1')\n"})
        kept = await agent("try_experiment", message="cost 80")
        assert (kept["number"], kept["verdict"], kept["value"]) == (1, "kept", 80)
        assert "not editable: bench.py" in kept["message"]
        assert (await agent("try_experiment", message="cost 80"))["number"] == 1

        agent.edit(60)
        assert json.loads(cli("try", "-m", "cost 60", "--json", cwd=toy).stdout)["number"] == 2
        agent.edit(90)
        lost = await agent("try_experiment", message="cost 90")
        assert (lost["verdict"], "restore_best" in lost["next"]) == ("discarded", True)
        assert (await agent("profile", current=True))["status"] == "open"
        agent.edit("1 / 0")
        assert "Traceback" in (await agent("try_experiment", message="broken"))["card"]
        replies = [await agent(tool) for tool in ("restore_best", "run_status", "profile")]
        assert ["Traceback" in each["card"] for each in replies] == [False, True, False]
        assert "COST = 60" in (toy / "solver.py").read_text()
        assert "+COST = 90" in (await agent("run_status", experiment=3))["message"]

        replies += [await agent("run_status", experiment=9), finished := await agent("finish_run")]
        assert all("100 at the start, 60 now" in each["card"] for each in replies)
        assert (finished["status"], finished["baseline"], finished["best"]) == ("finished", 100, 60)
        assert (await agent("run_status"))["message"].startswith("cost: 100 → 60")
        assert (await agent("restore_best"))["status"] == "finished"


@in_a_loop
async def test_slow_work_is_polled_and_no_later_edit_retry_or_cancellation_alters_it(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "_REPORT_SECONDS", 0)
    gate, reports = gated_run(toy, tmp_path), []

    async def progress(done, total, message):
        reports.append(message)

    async with in_process(toy) as agent:
        agent.edit(77)
        first = await agent("try_experiment", message="slow", wait=0)
        agent.edit(1)
        assert (first["status"], "Being evaluated:\nslow" in first["card"]) == ("working", True)
        assert "under way already" in (await agent("try_experiment", message="slow", wait=0))["message"]
        assert "restore_best was not carried out" in (await agent("restore_best", wait=0))["message"]

        polling = asyncio.create_task(agent("run_status", progress))
        while not reports:
            await asyncio.sleep(0.01)
        polling.cancel()
        gate.touch()
        assert reports[0].startswith("try_experiment has been at work")
        reply = await agent("run_status")
        assert (reply["number"], reply["verdict"], reply["value"]) == (1, "kept", 77)
        assert "COST = 1\n" in (toy / "solver.py").read_text()


@in_a_loop
async def test_a_server_that_is_closed_at_work_leaves_no_process_and_the_next_takes_the_work_up(
    toy, tmp_path, monkeypatch
):
    gate = gated_run(toy, tmp_path)
    async with on_stdio(toy) as agent:
        agent.edit(77)
        assert (await agent("try_experiment", message="slow", wait=0))["status"] == "working"
        wait_until(lambda: survivors(str(tmp_path)))
    wait_until(lambda: not survivors(str(tmp_path)))

    async with in_process(toy) as agent:
        agent.edit(1)
        with monkeypatch.context() as patch:
            patch.setattr(tasks, "LONGEST_WAIT", 0.1)
            assert "will have to be called again" in (await agent("restore_best", wait=0))["message"]
        gate.touch()
        assert "restore_best was not carried out" in (await agent("run_status"))["message"]
        assert "COST = 1\n" in (toy / "solver.py").read_text()
        assert "1. kept at 77: slow" in (await agent("run_status"))["card"]


@in_a_loop
async def test_writing_onward_toml_opens_nothing_even_on_a_server_that_was_started_with_trust(toy, home):
    async with on_stdio(toy, "--trust") as agent:
        for opening in ("network = true", 'readable = ["/"]', 'env = ["HOME"]', f'writable = ["{toy.parent}"]'):
            write(toy, {"onward.toml": opening})
            assert "ask the user to run `onward start`" in (await agent("start_run", **SETTINGS))["message"]
        write(toy, {"onward.toml": f'sandbox = false\nrun = "{SETTINGS["run"]}"'})
        reply = await agent("start_run", metric="cost", minimize=True, edit=["solver.py"])
        assert "sets sandbox = false" in reply["message"]
    assert not (home / "consent").exists()


@in_a_loop
async def test_the_users_consent_to_no_sandbox_does_not_cover_the_agents_own_commands(toy):
    _require_consent(write(toy, {"onward.toml": "sandbox = false"}) / "onward.toml", {"sandbox": False}, lambda _: True)
    async with in_process(toy) as agent:
        run = (await agent("start_run", **SETTINGS))["run"]
    with Journal() as journal:
        assert journal.find(run).facts["sandbox"] != "plain"


@in_a_loop
async def test_a_run_that_finished_earlier_takes_no_file_back_unless_it_is_named(toy):
    with Study.start(toy, **SETTINGS, self_check=False) as study:
        study.finish()
    async with in_process(toy) as agent:
        agent.edit(70)
        for tool in ("run_status", "finish_run"):
            assert "call start_run" in (await agent(tool))["next"]
        assert (await agent("restore_best"))["status"] == "error"
        assert "COST = 70" in (toy / "solver.py").read_text()
        assert "Restored solver.py" in (await agent("restore_best", run_id=study.run))["message"]


@in_a_loop
async def test_above_several_projects_a_run_must_be_named(toy, tmp_path):
    for root in (toy, write(tmp_path / "second", TOY)):
        Study.start(root, **SETTINGS, self_check=False).close()
    async with in_process(tmp_path) as agent:
        assert "Give run_id" in (await agent("restore_best"))["message"]


@in_a_loop
async def test_the_tools_stay_in_the_servers_folder(toy, tmp_path, monkeypatch):
    with Journal() as journal:
        foreign = journal.create("optimize", {"model": "user"}, tmp_path / "other").id
    async with in_process(toy) as agent:
        assert "works only in" in (await agent("start_run", **SETTINGS, path=".."))["message"]
        assert "is no study of" in (await agent("finish_run", run_id=foreign))["message"]
        monkeypatch.setenv("HOME", str(toy))
        assert "whole home folder" in (await agent("start_run", **SETTINGS))["message"]


@in_a_loop
async def test_an_agent_that_onward_drives_gets_only_code_search(toy):
    async with on_stdio(toy, ONWARD_AGENT_RUN="1234") as agent:
        assert len((await agent.client.list_tools()).tools) == 3
