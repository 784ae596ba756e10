"""What `onward proxy` adds to a call at step 500 that needs no summary. It needs an idle core, and takes a few seconds.

Each of the last steps is sent through the proxy, and directly to a loopback provider that answers at once.

python -m benchmarks.proxy_latency [--steps 500] [--context-tokens 32000]
"""

import argparse
import json
import statistics
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection

from benchmarks.proxies import ServerProcess
from benchmarks.recorded_runs import synthetic
from onward.testing import call
from tests.provider import Provider
from tests.sdk_agents import TOOLS, step

CALLS = {
    "Chat Completions": ("chat", "chat_completions", "/v1/chat/completions", "messages", False),
    "Anthropic Messages, streamed": ("anthropic", "messages", "/v1/messages", "messages", True),
    "Responses, streamed": ("responses", "responses", "/v1/responses", "input", True),
}
TIMED_STEPS = 40


def milliseconds(connection, path, body):
    """From the request's first byte to the reply's last."""
    content, began = json.dumps(body).encode(), time.perf_counter()
    connection.request("POST", path, content)
    (response := connection.getresponse()).read()
    assert response.status == 200
    return 1000 * (time.perf_counter() - began)


def row(title, logs, ceiling):
    api, method, path, field, stream = CALLS[title]
    history, times, received = [{"role": "user", "content": "Read every log."}], [], []
    with closing(Provider(lambda _: call("page", number=1))) as provider, tempfile.TemporaryDirectory() as folder:
        reply = getattr(provider, method)({"model": "m", field: history})
        setattr(provider, method, lambda body: received.append(body) or reply)
        options = ["--upstream", f"{provider.url}/v1", "--context-tokens", str(ceiling), "--summary-model", "none"]
        with ServerProcess(["onward", "proxy", *options], folder) as proxy:
            through, direct = (HTTPConnection(each.url.removeprefix("http://")) for each in (proxy, provider))
            for number, log in enumerate(logs):
                history += step(api, number, log)
                if number >= len(logs) - TIMED_STEPS - 1:  # The first of these is new to the proxy, and is not timed.
                    body = {"model": "m", "stream": stream, "tools": TOOLS[api], field: history}
                    proxied, bounded = milliseconds(through, path, body), received[-1]
                    times.append([proxied, milliseconds(direct, path, body), milliseconds(direct, path, bounded)])
                    received.clear()
    proxied, whole, bounded = map(statistics.median, zip(*times[1:], strict=True))
    cells = [f"{each:.1f} ms" for each in (proxied, whole, proxied - whole, bounded)]
    return f"| {title} | {len(json.dumps(body)) / 1e6:.1f} MB | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--context-tokens", type=int, default=32_000)
    given = parser.parse_args()
    results = [each.results[0] for each in synthetic(given.steps).steps[:-1]]
    print(f"| | Request | Through the proxy | Directly | Added | The bounded prompt, directly |\n{'|---' * 6}|")
    for name in CALLS:
        print(row(name, results, given.context_tokens), flush=True)
