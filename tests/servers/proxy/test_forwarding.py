import gzip
import json
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import openai
import pytest

from onward.errors import UsageError
from onward.progress import Progress
from onward.servers.proxy.server import opened
from tests.provider import Raw, Refusal
from tests.sdk_agents import AnthropicAgent, ChatAgent, page
from tests.servers.proxy.running import ASK, CEILING, HI, SDK_ERRORS, TASK, pages, running
from tests.summaries import with_summaries


def test_a_short_chat_without_tools_is_sent_and_streamed_as_it_is(provider, url):
    request = HI | {"stream": True, "seed": 2**70, "of_next_year": {"a": [1.5, None, "\ud83d"]}}
    request["messages"] = [HI["messages"][0] | {"name": "ann", "new": 1}]
    provider.script, provider._count = ["Hello.", "Hello."], lambda *_: {"input": 1, "output": 1, "read": 0}
    direct, proxied = (
        httpx2.post(f"{to}/v1/chat/completions", content=json.dumps(request)) for to in (provider.url, url)
    )
    assert provider.requests == [request, request]
    assert proxied.text == direct.text.replace(" 1.", " 2.")


def test_a_long_chat_without_tools_gets_recall_unless_its_model_takes_no_tools(provider, url):
    chat = [{"role": role, "content": page(n)} for n in range(8) for role in ("user", "assistant")] + HI["messages"]
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
    provider.script = with_summaries([ASK, "Found."])
    assert client.chat.completions.create(model="gpt-4o", messages=chat).choices[0].message.content == "Found."
    provider.script = lambda body: Refusal(400, "tiny does not support tools") if "tools" in body else "Plain."
    assert client.chat.completions.create(model="tiny", messages=chat).choices[0].message.content == "Plain."


def test_an_error_that_comes_as_a_success_passes_through(provider, url):
    for body in ({"error": {"message": "No credit"}}, "<html>A gateway</html>", [1]):
        provider.script = [Raw(body)]
        reply = httpx2.post(f"{url}/v1/chat/completions", json=HI)
        assert (reply.status_code, reply.text) == (200, body if isinstance(body, str) else json.dumps(body))


def test_a_reply_whose_content_is_no_blocks_passes_through(provider, url):
    provider.wants_markers = False
    for body in ({"type": "message", "content": each} for each in (None, "Text.", [1])):
        provider.script = [Raw(body)]
        assert httpx2.post(f"{url}/v1/messages", json=HI | {"max_tokens": 9}).json() == body


class Echo(BaseHTTPRequestHandler):
    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode("latin-1")
        if self.path.endswith("/missing"):
            self.send_response(404)
            self.end_headers()
            self.wfile.write(b"Not found" if self.path.startswith("/v1") else b'{"error": "No such model"}')
            return
        seen = {"method": self.command, "path": self.path, "headers": dict(self.headers), "body": sent}
        body = gzip.compress(json.dumps(seen).encode())
        self.send_response(404 if self.path.startswith("/models") else 418)
        for name, value in {"Content-Encoding": "gzip", "Set-Cookie": "id=1", "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = answer  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def echo():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_what_the_proxy_does_not_know_passes_through_both_ways(echo):
    unknown = [
        ("GET", "/v1/files/a%2Fb?limit=2&x=%20", b""),
        ("DELETE", "/v1/responses/resp_1", b""),
        ("POST", "/v1/audio/transcriptions", b"\xff\x00"),
        ("POST", "/v1/messages/count_tokens", b"{}"),
        ("POST", "/v1/responses", b'{"conversation": "conv_1", "input": "Hi."}'),
        *(("POST", "/v1/chat/completions", each) for each in (b"{", b"[]", b'{"messages": [{}]}', b'{"tools": [1]}')),
        ("POST", "/v1/messages", b'{"messages": [{"role": "user", "content": [{"type": []}]}]}'),
    ]
    with running(f"{echo}/v1") as url:
        for method, path, body in unknown:
            reply = httpx2.request(method, url + path, content=body, headers={"x-new": "1"})
            seen = reply.json()
            assert (seen["method"], seen["path"], seen["body"]) == (method, path, body.decode("latin-1"))
            assert (reply.status_code, reply.headers["set-cookie"], seen["headers"]["x-new"]) == (418, "id=1", "1")
            assert "cookie" not in map(str.lower, seen["headers"])
        packed = gzip.compress(json.dumps(HI).encode())
        seen = httpx2.post(f"{url}/v1/chat/completions", content=packed, headers={"content-encoding": "gzip"}).json()
        assert json.loads(seen["body"]) == HI


@pytest.mark.parametrize(
    ("base", "path", "reached"),
    [
        ("/v1/", "/v1/chat/completions", "/v1/chat/completions"),
        ("/v1beta/openai", "/v1/chat/completions", "/v1beta/openai/chat/completions"),
        ("/openai/v1?api-version=1", "/v1/responses?a=b", "/openai/v1/responses?api-version=1&a=b"),
        ("", "/v1/chat/completions", "/chat/completions"),
        ("", "/v1/models", "/v1/models"),
        ("/anthropic", "/v1/messages?beta=true", "/anthropic/v1/messages?beta=true"),
    ],
)
def test_the_upstream_is_a_base_url_as_an_sdk_takes_it(echo, base, path, reached):
    with running(echo + base) as url:
        assert httpx2.post(url + path, json=HI).json()["path"] == reached


def test_a_bare_hosts_own_404_is_not_hidden_by_the_try_with_a_version(echo):
    with running(echo) as url:
        reply = httpx2.post(f"{url}/v1/missing")
    assert (reply.status_code, reply.json()) == (404, {"error": "No such model"})


def test_web_pages_and_oversized_requests_never_reach_the_provider(provider, url):
    for headers in (
        {"Origin": "https://example.org"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example.org"},
        {"Host": "localhost.example.org:80"},
    ):
        for method in ("POST", "OPTIONS", "GET"):
            assert httpx2.request(method, f"{url}/v1/chat/completions", json=HI, headers=headers).status_code == 403
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as client:
        client.sendall(b"POST /v1/files HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999999999\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 413")
    assert provider.keys == []


@pytest.mark.slow
def test_the_command_prints_its_addresses_and_stops_cleanly_during_a_summary(provider):
    def interrupt(_):
        process.send_signal(signal.SIGINT)
        process.wait()
        return "Too late."

    command = [sys.executable, "-m", "onward", "proxy", "--upstream", provider.url, "--port=0", "--context-tokens=2000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        addresses = dict(process.stdout.readline().strip().split("=") for _ in range(2))
        provider.script, agent = (
            with_summaries(pages(1, 20), interrupt),
            AnthropicAgent(addresses["ANTHROPIC_BASE_URL"]),
        )
        with pytest.raises(SDK_ERRORS):
            agent.say(TASK)
        assert (process.wait(), process.stderr.read().splitlines()[1:]) == (130, ["Interrupted."])


def test_what_cannot_work_is_named(provider, url):
    with pytest.raises(openai.BadRequestError, match="Raise --context-tokens"):
        ChatAgent(url, system="word " * 4000).say(TASK)
    taken = int(url.rpartition(":")[2])
    for upstream, port, ceiling, said in (
        ("api.example.org/v1", 0, CEILING, "is no URL"),
        (provider.url.replace("//", "//ann:secret@"), 0, CEILING, "has a key in it"),
        (provider.url, taken, CEILING, "is in use"),
        (provider.url, 0, 10, "--context-tokens cannot be 10"),
    ):
        with pytest.raises(UsageError, match=said), opened(upstream, port, ceiling, None, Progress()):
            pass
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with (
            running(f"http://127.0.0.1:{deaf.getsockname()[1]}/v1") as url,
            pytest.raises(openai.InternalServerError, match="is not answering"),
        ):
            ChatAgent(url).say(TASK)
