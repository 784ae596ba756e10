import asyncio
import json
import os
import socket
import subprocess
import threading
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated

import pytest
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ElicitResult
from pydantic import BaseModel, Field
from starlette.responses import Response
from typer.testing import CliRunner

from onward import Rulebook, UsageError
from onward.cli import app
from onward.servers.guard import Guard
from onward.servers.guard_http import HttpUpstream
from onward.servers.streamable_http import HttpEndpoint
from tests.projects import wait_until
from tests.rules.episodes import declare, operator
from tests.rules.test_grammar import must, requiring
from tests.servers.test_guard import GUARD, request

TOKEN = "quiet-otter-0815"
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
JSON, EVENTS = "application/json", "text/event-stream"


class Consent(BaseModel):
    sure: bool


class Shop:
    """The SDK's server on loopback. `replies` are given first, each to one request, in its place."""

    def __init__(self):
        self.requests, self.replies, self.waits = [], [], []
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/mcp"
        self.mcp = server = MCPServer("shop", log_level="CRITICAL")
        server.resource("shop://hours")(self.hours)
        server.prompt()(self.greeting)
        for tool in (self.search, self.wait, self.confirm):
            server.tool()(tool)
        self._app = server.streamable_http_app()
        config = uvicorn.Config(self._answer, log_level="critical", interface="asgi3", timeout_graceful_shutdown=0.1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],))
        self._thread.start()

    def hours(self) -> str:
        return "9 to 5"

    def greeting(self, name: str) -> str:
        return f"Greet {name}."

    async def search(
        self, query: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Query"})], ctx: Context
    ) -> str:
        await ctx.report_progress(1, 2)
        if query == "leak":
            raise ToolError(f"No shop for {TOKEN}.")
        return f"3 of {query}"

    async def wait(self) -> str:
        self.waits.append("began")
        try:
            await asyncio.Event().wait()
        finally:
            self.waits.append("cancelled")

    async def confirm(self, ctx: Context) -> str:
        await ctx.session.send_tool_list_changed()  # On the stream that belongs to no request.
        return (await ctx.elicit("Sure?", Consent)).action

    async def _answer(self, scope, receive, send):
        if scope["type"] == "http":
            self.requests.append((scope["method"], {key.decode(): value.decode() for key, value in scope["headers"]}))
        await (self.replies.pop(0) if self.replies and scope["type"] == "http" else self._app)(scope, receive, send)

    def sent(self, method):
        return [headers for each, headers in self.requests if each == method]

    def close(self):
        self._server.should_exit = True
        self._thread.join()


@pytest.fixture(scope="module")
def running():
    yield (server := Shop())
    server.close()


@pytest.fixture
def shop(running, monkeypatch):
    monkeypatch.setenv("SHOP", TOKEN)
    for each in (running.requests, running.replies, running.waits):
        each.clear()
    return running


async def until(condition):
    await asyncio.to_thread(wait_until, condition, 20)


@asynccontextmanager
async def connected(url, token_env=None):
    """A guard in this process. Yields a function that sends a request, and returns the response."""
    lines = asyncio.Queue()
    upstream = HttpUpstream(HttpEndpoint.of(url, token_env, [], allow_http=False), lambda line: guard.from_server(line))

    async def ask(method, **params):
        if method.startswith("notifications/"):
            return guard.from_client(json.dumps({"jsonrpc": "2.0", "method": method}).encode())
        guard.from_client(request(method, **params))
        while "id" not in json.loads(line := await asyncio.wait_for(lines.get(), 20)):
            ask.notices.append(json.loads(line))
        ask.line = line
        return json.loads(line)

    ask.notices = []
    with Rulebook("test") as book:
        soon = asyncio.get_running_loop().call_soon_threadsafe
        guard = Guard(book, partial(soon, upstream.send), partial(soon, lines.put_nowait))
        yield ask
        await upstream.close()


def ask_once(url, method="tools/call", token_env=None):
    async def session():
        async with connected(url, token_env) as ask:
            return await ask(method, name="search"), ask.line

    return asyncio.run(session())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_all_of_the_protocol_passes_and_a_call_is_repaired_and_the_token_is_not_stored(shop, tmp_path, home, mode):
    heard = []

    async def hear(*said):
        heard.append(said)
        return ElicitResult(action="accept", content={"sure": True})

    async def session():
        arguments = [*GUARD[1:], "--url", shop.url + "/", "--token-env", "SHOP"]  # The slash is redirected.
        unused_proxy = {"HTTP_PROXY": "http://127.0.0.1:1"}
        command = StdioServerParameters(command=GUARD[0], args=arguments, env=os.environ | unused_proxy)
        async with Client(command, mode=mode, elicitation_callback=hear, message_handler=hear) as client:
            assert len((await client.list_tools()).tools) == 3
            assert (await client.read_resource("shop://hours")).contents[0].text == "9 to 5"
            assert (await client.get_prompt("greeting", {"name": "Ada"})).messages[0].content.text == "Greet Ada."
            found = await client.call_tool("search", {"q": "thé"}, progress_callback=hear)
            assert (found.content[0].text, "renamed" in found.content[1].text) == ("3 of thé", True)
            assert (1, 2, None) in heard
            assert (await client.call_tool("search", {"query": "leak"})).is_error
            waiting = asyncio.create_task(client.call_tool("wait", {}))
            await until(lambda: shop.waits)
            waiting.cancel()
            await until(lambda: "cancelled" in shop.waits)
            if mode == "legacy":
                assert (await client.call_tool("confirm", {})).content[0].text == "accept"
                await until(lambda: "tools/list_changed" in str(heard))

    with Rulebook("test") as book:
        declare(book, tmp_path, {"kind": "rename_argument", "tool": "search", "old": "q", "new": "query"})
        asyncio.run(session())
        assert "No shop for [secret" in book.calls()[1].reply
    assert {headers["authorization"] for _, headers in shop.requests} == {f"Bearer {TOKEN}"}
    assert not any(TOKEN.encode() in path.read_bytes() for path in home.iterdir() if path.is_file())
    assert (bool(shop.sent("DELETE")), any("mcp-param-query" in each for each in shop.sent("POST"))) == (
        mode == "legacy",
        mode == "auto",
    )


@pytest.mark.parametrize(
    ("reply", "token_env", "said"),
    [
        (Response(status_code=401), None, "401 Unauthorized. Give a token with --token-env"),
        (Response(TOKEN, 401), "SHOP", "does not accept the Authorization header"),
        (Response("Not Found", 404), None, "Check the path in --url"),
        (Response("<html>Welcome</html>", media_type="text/html"), None, "200 OK, and not as an MCP server does"),
        (Response(status_code=202), None, "202 Accepted, and not as an MCP server does"),
        (Response(f"No room\x1b for {TOKEN}", 503), "SHOP", "503 Service Unavailable: No room"),
        (Response(": nothing\n\n", media_type=EVENTS), None, "no answer. The call may have been made."),
    ],
)
def test_a_call_that_gets_no_answer_gets_a_clear_error_and_teaches_nothing(shop, reply, token_env, said):
    shop.replies.append(reply)
    message = ask_once(f"{shop.url}?key=k", token_env=token_env)[0]["error"]["message"]
    assert said in message
    assert not any(each in message for each in (TOKEN, "\x1b", "key=k"))
    with Rulebook("test") as book:
        assert (book.calls(), len(shop.requests)) == ([], 1)


def test_a_server_that_is_down_is_named_and_the_exit_status_says_so():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        done = subprocess.run([*GUARD, "--url", url], input=request("initialize", **HELLO), capture_output=True)
    assert f"Cannot connect to {url}" in json.loads(done.stdout)["error"]["message"]
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)


def test_requests_that_are_piped_in_wait_for_the_handshake_and_are_answered_after_the_input_has_ended(shop):
    lines = [
        request("initialize", **HELLO).replace(b'"id": 7', b'"id": 1'),
        b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n\n',
        request("tools/call", name="search", arguments={"query": "tea"}),
    ]
    done = subprocess.run([*GUARD, "--url", shop.url], input=b"".join(lines), capture_output=True)
    assert (done.returncode, done.stderr, b"3 of tea" in done.stdout.splitlines()[1]) == (0, b"", True)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_nothing_follows_a_redirect_to_another_origin(shop, status):
    shop.replies.append(Response(status_code=status, headers={"location": shop.url.replace("127.0.0.1", "localhost")}))
    assert "redirects to http://localhost" in ask_once(shop.url, token_env="SHOP")[0]["error"]["message"]
    assert len(shop.requests) == 1


def test_a_reply_arrives_as_one_line_and_otherwise_as_it_was_and_a_rejection_gets_the_requests_id(shop):
    shop.replies.append(Response('{"id": 7,\r\n"result": {"é": 1.50e400}}\n', media_type=JSON))
    shop.replies.append(Response('{"jsonrpc": "2.0", "id": null, "error": {"code": -32600}}', 400, media_type=JSON))
    assert ask_once(shop.url, "ping")[1] == '{"id": 7,  "result": {"é": 1.50e400}}\n'.encode()
    assert ask_once(shop.url, "ping")[0] == {"jsonrpc": "2.0", "id": 7, "error": {"code": -32600}}


def test_a_stream_that_is_closed_early_is_taken_up_again_and_the_call_is_not_repeated(shop):
    shop.replies.append(Response("id: a\nretry: 0\ndata:\n\n", media_type=EVENTS))
    shop.replies.append(Response('id: b\ndata: {"id": 7,\ndata: "result": {}}\n\n', media_type=EVENTS))
    assert ask_once(shop.url)[0] == {"id": 7, "result": {}}
    assert [(method, headers.get("last-event-id")) for method, headers in shop.requests] == [
        ("POST", None),
        ("GET", "a"),
    ]


@pytest.mark.parametrize("lost", [Response(status_code=404), Response("Bad Request: No valid session ID", 400)])
def test_a_lost_session_is_opened_again_and_a_call_that_may_rely_on_the_old_one_is_not_made(shop, lost):
    async def session():
        async with connected(shop.url) as ask:
            await ask("initialize", **HELLO)
            await ask("notifications/initialized")
            replies = []
            for sessions, is_lost in ((1, True), (2, True), (3, False)):
                await until(lambda: len(shop.sent("GET")) == sessions)  # noqa: B023
                shop.replies += [lost] * is_lost
                replies.append(await ask("tools/call", name="search", arguments={"query": "tea"}))
            return replies

    first, second, third = asyncio.run(session())
    assert first["result"]["content"][0]["text"] == third["result"]["content"][0]["text"] == "3 of tea"
    assert "was not made: the server has restarted" in second["error"]["message"]
    assert len({each["mcp-session-id"] for each in shop.sent("GET")}) == 3


def test_the_agent_hears_of_a_lost_session_even_if_a_look_up_meets_it_first(shop, tmp_path):
    with Rulebook("test") as book:
        book.describe([operator("get_stock")])
        declare(book, tmp_path, requiring(must({"result": "get_stock"}, "at least", 1), "buy"), read_only=["get_*"])

    async def session():
        async with connected(shop.url) as ask:
            await ask("initialize", **HELLO)
            await ask("notifications/initialized")
            await ask("tools/call", name="search", arguments={"query": "tea"})
            await until(lambda: shop.sent("GET"))
            shop.replies.append(Response(status_code=404))
            return await ask("tools/call", name="buy")

    assert "was not made: the server has restarted" in str(asyncio.run(session()))


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "either the server's command"),
        (["--url", "http://localhost", "--", "cat"], "either the server's command"),
        (["--token-env", "SHOP", "--", "cat"], "are for --url"),
        (["--url", "localhost:80/mcp"], "a whole address"),
        (["--url", "http://localhost:99999"], "a whole address"),
        (["--url", f"http://ada:{TOKEN}@localhost"], "must not hold a login"),
        (["--url", "http://localhost", "--token-env", "NO_SUCH_TOKEN"], "NO_SUCH_TOKEN is not set"),
        (["--url", "http://localhost", "--token-env", TOKEN], "that variable is not set"),
        (["--url", "http://localhost", "--token-env", "BROKEN"], "has a line break"),
        (["--url", "http://localhost", "--header-env", f"X-Key: {TOKEN}"], "a header and a variable's name"),
        (["--url", "http://localhost", "--token-env", "SHOP", "--header-env", "authorization=SHOP"], "given twice"),
        (["--url", "http://shop.invalid", "--header-env", "X-Key=SHOP"], "unencrypted"),
    ],
)
def test_bad_flags_get_an_error_that_repeats_no_secret_and_nothing_is_made(monkeypatch, home, flags, said):
    monkeypatch.setenv("SHOP", TOKEN)
    monkeypatch.setenv("BROKEN", f"{TOKEN}\nHost: other")
    with pytest.raises(UsageError, match=said) as raised:
        CliRunner().invoke(app, ["guard", "--rulebook", "test", *flags], catch_exceptions=False)
    assert (TOKEN in str(raised.value), home.exists()) == (False, False)
