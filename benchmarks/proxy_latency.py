"""What `onward proxy` adds to a call at step 500 that needs no summary. Linux only.

Each of the last steps is sent through the proxy, and directly to a loopback provider that answers at once.
Elapsed time means something only on an idle machine. The CPU time of the three programs holds on a busy one too.

python -m benchmarks.proxy_latency [--steps 500] [--context-tokens 32000]
"""

import argparse
import json
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection

import numpy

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


def milliseconds(connection, path, body, proxy):
    """Elapsed and of CPU, from the request's first byte to the reply's last."""
    proxy_clock = ~proxy.process.pid << 3 | 2  # As clock_getcpuclockid makes it, which Python lacks.

    def now():
        return numpy.array([time.perf_counter(), time.process_time() + time.clock_gettime(proxy_clock)])

    content, began = json.dumps(body).encode(), now()
    connection.request("POST", path, content)
    (response := connection.getresponse()).read()
    assert response.status == 200
    taken = 1000 * (now() - began)
    time.sleep(0.05)  # What the proxy does after its reply must not be charged to the direct call.
    return taken


def row(title, logs, ceiling):
    api, method, path, field, stream = CALLS[title]
    history, times = [{"role": "user", "content": "Read every log."}], []
    with closing(Provider(lambda _: call("page", number=1))) as provider, tempfile.TemporaryDirectory() as folder:
        reply = getattr(provider, method)({"model": "m", field: history})
        setattr(provider, method, lambda _: reply)
        options = ["--upstream", f"{provider.url}/v1", "--context-tokens", str(ceiling), "--summary-model", "none"]
        with ServerProcess(["onward", "proxy", *options], folder) as proxy:
            through, direct = (HTTPConnection(each.url.removeprefix("http://")) for each in (proxy, provider))
            for number, log in enumerate(logs):
                history += step(api, number, log)
                if number >= len(logs) - TIMED_STEPS - 1:  # The first of these is new to the proxy, and is not timed.
                    body = {"model": "m", "stream": stream, "tools": TOOLS[api], field: history}
                    times.append([milliseconds(each, path, body, proxy) for each in (through, direct)])
    (elapsed, cpu), (elapsed_directly, cpu_directly) = numpy.median(times[1:], axis=0)
    cells = [f"{each:.1f} ms" for each in (cpu, cpu_directly, cpu - cpu_directly, elapsed - elapsed_directly)]
    return f"| {title} | {len(json.dumps(body)) / 1e6:.1f} MB | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--context-tokens", type=int, default=32_000)
    given = parser.parse_args()
    results = [each.results[0] for each in synthetic(given.steps).steps[:-1]]
    print(f"| | Request | CPU through the proxy | CPU directly | CPU added | Elapsed added |\n{'|---' * 6}|")
    for name in CALLS:
        print(row(name, results, given.context_tokens), flush=True)
