import asyncio
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue

import pytest
from mcp import Client, StdioServerParameters

from onward import Rulebook
from onward.servers.guard import Guard
from tests.projects import cli, commit, survivors, wait_until, write
from tests.rules.episodes import TICKET_METHOD, declare, limited, renamed, sentences, taught
from tests.rules.test_arbitration import WITHIN_BALANCE, bank
from tests.rules.test_grammar import requiring

GUARD = [sys.executable, "-m", "onward", "guard", "--rulebook", "test"]


@contextmanager
def guarded(log, *flags):
    command = [*GUARD, *flags, "--", sys.executable, Path(__file__).with_name("echo.py"), log]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as guard:
        yield guard


def exchange(guard, line):
    guard.stdin.write(line)
    guard.stdin.flush()
    return guard.stdout.readline()


def request(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}).encode() + b"\n"


WITHDRAWAL = request("tools/call", name="withdraw", arguments={"account_id": "A1", "amount": 5})


def call(guard, tool, **arguments):
    return json.loads(exchange(guard, request("tools/call", name=tool, arguments=arguments)))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_name_that_was_corrected_twice_never_reaches_the_git_server_again(tmp_path, mode):
    repo = str(commit(write(tmp_path / "repo", {"a.txt": "a"})))
    server = [sys.executable, "-m", "mcp_server_git", "--repository", repo]

    async def session(command, *names):
        parameters = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
        async with Client(parameters, mode=mode) as client:
            offered = client.server_capabilities, (await client.list_tools()).tools
            return offered, [await client.call_tool("git_status", {name: repo}) for name in names]

    direct, _ = asyncio.run(session(server))
    offered, first = asyncio.run(session([*GUARD, "--", *server], *["path", "repo_path"] * 2))
    _, second = asyncio.run(session([*GUARD, "--", *server], "path", "nonsense", "nonsense", "nonsense"))
    assert offered == direct
    assert (first[0].is_error, second[0].is_error) == (True, False)
    assert "`path` is renamed to `repo_path`" in second[0].content[-1].text
    assert (second[-1].is_error, "was not made" in second[-1].content[0].text) == (True, True)
    assert survivors(repo) == []


def test_what_is_not_repaired_passes_byte_for_byte_both_ways(tmp_path):
    taught("test", renamed(), limited())
    lines = [
        b'{ "id":7, "method":"tools/call","params":{"name":"a","arguments":{"\\u00e9\xc3\xa9":1.50e400}}}\r\n',
        b'{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":[]}}\n',
        b'{"id": 7, "result": {"roots": []}}\n',
        b'[{"id": 1, "method": "ping"}]\n',
        b"not JSON \xff\n",
        request("tools/list"),
        request("tools/call", name="search", arguments={"query": "x" * 3_000_000}),
    ]
    echo = [sys.executable, Path(__file__).with_name("echo.py"), tmp_path / "direct"]
    expected = subprocess.run(echo, input=b"".join(lines), capture_output=True).stdout
    with guarded(tmp_path / "log") as guard:
        assert guard.communicate(b"".join(lines))[0] == expected
    assert ((tmp_path / "log").read_bytes(), guard.returncode) == (b"".join(lines), 0)


def test_a_blocked_call_is_answered_by_the_guard_and_in_shadow_mode_by_the_server(tmp_path):
    taught("test", limited())
    with guarded(tmp_path / "log") as guard:
        result = call(guard, "order", quantity=99)["result"]
    assert (result["isError"], "at most 10" in result["content"][0]["text"]) == (True, True)
    assert (tmp_path / "log").read_bytes() == b""
    with guarded(tmp_path / "log", "--shadow") as guard:
        assert "isError" not in call(guard, "order", quantity=99)["result"]


@pytest.mark.parametrize("leave", [lambda guard: None, subprocess.Popen.terminate])
def test_it_has_learned_when_the_client_has_left(tmp_path, leave):
    with guarded(tmp_path / "log") as guard:
        for text in "ab":
            assert call(guard, "search", q=text)["error"]["code"] == -32602
            call(guard, "search", query=text)
        leave(guard)
    with Rulebook("test") as book:
        assert sentences(book) == ["In search, `q` is renamed to `query`."]
    assert survivors(str(tmp_path / "log")) == []


def test_a_running_guard_offers_a_task_that_was_imported_meanwhile(tmp_path):
    with guarded(tmp_path / "log") as guard, Rulebook("test") as book:
        call(guard, "search", query="a")
        (method,) = declare(book, tmp_path, TICKET_METHOD)
        book.approve(method.id)
        tools = json.loads(exchange(guard, request("tools/list")))["result"]["tools"]
        done = call(guard, "file_ticket", subject="Printer")
    assert [tool["name"] for tool in tools] == ["search", "file_ticket"]
    assert (done["id"], 'assign(ticket_id="T-1")' in done["result"]["content"][0]["text"]) == (7, True)


def test_it_ends_with_the_server_and_says_if_that_cannot_start(tmp_path):
    with guarded(tmp_path / "log") as guard:
        assert (exchange(guard, request("exit")), guard.wait()) == (b"", 3)
    done = cli(*GUARD[3:], "--", "no-such-server")
    assert (done.returncode, done.stdout, "Cannot start no-such-server" in done.stderr) == (2, "", True)


def test_a_methods_steps_go_back_through_the_client_until_it_is_approved(tmp_path):
    with guarded(tmp_path / "log") as guard, Rulebook("test") as book:
        declare(book, tmp_path, TICKET_METHOD)
        result = call(guard, "file_ticket", subject="Printer")["result"]
    assert 'Call open_ticket(subject="Printer"), then assign(' in result["content"][0]["text"]
    assert (tmp_path / "log").read_bytes() == b""


@pytest.mark.parametrize(("amount", "is_cancelled"), [(500, False), (5, False), (5, True)])
def test_a_call_waits_for_its_look_up_and_other_messages_do_not(tmp_path, amount, is_cancelled):
    to_server, to_client, threads = SimpleQueue(), SimpleQueue(), set(threading.enumerate())
    asked = request("tools/call", name="withdraw", arguments={"account_id": "A1", "amount": amount}).replace(b" ", b"")
    other = json.dumps({"method": "notifications/cancelled", "params": {"requestId": 7 if is_cancelled else 8}})
    with Rulebook("test") as book:
        declare(book, tmp_path, WITHIN_BALANCE, read_only=["get_*"])
        bank(book, hint=True)
        guard = Guard(book, to_server.put, to_client.put)
        guard.from_client(asked)
        look_up = json.loads(to_server.get(timeout=60))
        assert look_up["params"] == {"name": "get_account", "arguments": {"id": "A1"}}
        guard.from_client(other.encode())
        assert to_server.get_nowait() == other.encode()
        account = {"structuredContent": {"id": "A1", "balance": 100}}
        guard.from_server(json.dumps({"id": look_up["id"], "result": account}).encode())
        wait_until(lambda: set(threading.enumerate()) <= threads)
    sent, answered = ([each.get() for _ in range(each.qsize())] for each in (to_server, to_client))
    assert sent == [asked] * (amount == 5 and not is_cancelled)
    assert [b"is 100" in each for each in answered] == [True] * (amount == 500)


def test_a_call_goes_unverified_if_its_look_up_gets_no_answer(tmp_path, monkeypatch):
    monkeypatch.setattr("onward.servers.guard._LOOK_UP_SECONDS", 1)
    to_server, to_client = SimpleQueue(), SimpleQueue()
    with Rulebook("test") as book:
        declare(book, tmp_path, WITHIN_BALANCE, read_only=["get_*"])
        bank(book, hint=True)
        guard = Guard(book, to_server.put, to_client.put)
        guard.from_client(WITHDRAWAL)
        look_up, cancellation, sent = (to_server.get(timeout=20) for _ in range(3))
        guard.from_server(json.dumps({"id": (key := json.loads(look_up)["id"]), "result": {"content": []}}).encode())
    assert (json.loads(cancellation)["params"], sent, to_client.empty()) == ({"requestId": key}, WITHDRAWAL, True)


def test_a_call_that_waits_for_its_look_up_is_still_made_after_the_input_has_ended(tmp_path):
    with Rulebook("test") as book:
        declare(book, tmp_path, WITHIN_BALANCE, read_only=["get_*"])
        bank(book, hint=True)
    with guarded(tmp_path / "log") as guard:
        assert b"amount" in guard.communicate(WITHDRAWAL)[0]


@pytest.mark.parametrize("is_paying", [False, True])
def test_the_planner_makes_no_step_beside_a_call_that_is_under_way(tmp_path, is_paying):
    to_server, to_client = SimpleQueue(), SimpleQueue()
    with Rulebook("test") as book:
        declare(book, tmp_path, requiring({"called": "pay"}, "ship"), may_call=["pay"])
        guard = Guard(book, to_server.put, to_client.put)
        if is_paying:
            guard.from_client(request("tools/call", name="pay").replace(b'"id": 7', b'"id": 6'))
        guard.from_client(request("tools/call", name="ship"))
        if is_paying:
            assert b"First call pay()" in to_client.get(timeout=60)
        paying = json.loads(to_server.get(timeout=60))
        guard.from_server(json.dumps({"id": paying["id"], "result": {"content": []}}).encode())
        guard.finish_own_calls()
    later = [json.loads(to_server.get())["params"]["name"] for _ in range(to_server.qsize())]
    assert (paying["params"]["name"], later) == ("pay", [] if is_paying else ["ship"])
