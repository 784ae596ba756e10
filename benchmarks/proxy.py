"""Unchanged agents on the official SDKs make hundreds of steps through `onward proxy`, which is killed halfway.

The provider is a scripted loopback server that enforces each API's rules. So this shows the plumbing, and says nothing
of a real model's summaries, or of whether it would think of calling `recall`.

python -m benchmarks.proxy [--steps 500] [--context-tokens 32000] [--node-modules FOLDER] [--only NAME ...]

The JavaScript agent needs a folder in which `npm install openai` has put its package.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections import deque
from contextlib import closing
from pathlib import Path

import httpx2

from benchmarks.proxies import ServerProcess
from benchmarks.recorded_runs import synthetic
from onward.testing import call
from tests.provider import Provider, Refusal
from tests.sdk_agents import AnthropicAgent, ChainedAgent, ChatAgent
from tests.summaries import faithful

AGENTS = {
    "chat": ("OpenAI's SDK, Chat Completions", ChatAgent, False),
    "anthropic": ("Anthropic's SDK, streamed, with thinking", AnthropicAgent, True),
    "chained": ("OpenAI's SDK, `previous_response_id`", ChainedAgent, False),
    "javascript": ("OpenAI's JavaScript SDK, Responses, streamed", None, True),
}
TIMED_STEPS = 30


class TimedProvider(Provider):
    """Notes how long its checks and counting take, which is no part of the way there and back."""

    seconds = 0.0

    def __init__(self, script):
        super().__init__(script)
        self.requests = deque(maxlen=1)
        for name in ("chat_completions", "responses", "messages"):
            setattr(self, name, self._timed(getattr(self, name)))

    def _timed(self, answer):
        def timed(body):
            began = time.perf_counter()
            reply = answer(body)
            self.seconds = time.perf_counter() - began
            return reply

        return timed


class Trial:
    def __init__(self, run):
        self.run, self.last = run, len(run.steps) - 1
        self.logs = ["Nothing new.", *(step.results[0] for step in run.steps[:-1])]
        self.provider, self.control = TimedProvider(self.script), TimedProvider(lambda _: call("read_log", number=0))
        self.proxy, self.body, self.moves = None, None, self.play()
        self.step = self.summaries = self.recalled = self.request_bytes = 0
        self.resumed, self.added = False, []

    def script(self, body):
        self.body = body
        if body.get("tools"):
            return next(self.moves)
        self.summaries += 1
        return faithful((body.get("messages") or body["input"])[-1]["content"])

    def play(self):
        for step in self.run.steps[:-1]:
            self.step += 1
            if self.step == self.last // 2:  # With a call under way, which the SDK then makes again.
                before, paid = self.body, self.summaries
                self.proxy.kill_and_restart()
                yield Refusal(500)
                self.resumed = self.body == before and self.summaries == paid
            yield step.calls
        self.step += 1
        for number, (question, value) in enumerate(self.run.facts.items(), 1):
            yield [call("recall", query=question), *[call("read_log", number=0)] * (number % 5 == 0)]
            prompt = json.dumps(self.body.get("messages") or self.body["input"])
            self.recalled += value in prompt[prompt.rindex('"recall"') :]
        yield "Done."

    def hooks(self):
        """From a request's first byte to its reply's last, less the same for the bounded prompt sent directly."""
        direct, started = httpx2.Client(), {}

        def sending(request):
            started.update(at=time.perf_counter(), summaries=self.summaries)

        def answered(response):
            response.read()
            through = time.perf_counter() - started["at"] - self.provider.seconds
            if self.last - TIMED_STEPS < self.step <= self.last and self.summaries == started["summaries"]:
                content, began = json.dumps(self.body).encode(), time.perf_counter()
                direct.post(self.control.url + response.url.path, content=content).raise_for_status()
                self.added.append(1000 * (through - (time.perf_counter() - began - self.control.seconds)))
                self.request_bytes = len(response.request.content)

        return {"request": [sending], "response": [answered]}

    def in_python(self, kind, stream):
        agent = kind(self.proxy.url, "key", stream, {"read_log": lambda number: self.logs[number]}, self.run.system)
        agent.client = agent.client.with_options(
            max_retries=10, http_client=httpx2.Client(event_hooks=self.hooks(), timeout=600)
        )
        return agent.say(self.run.steps[0].user)

    def in_javascript(self, modules):
        given = json.dumps({"system": self.run.system, "task": self.run.steps[0].user, "logs": self.logs})
        environment = {"OPENAI_BASE_URL": f"{self.proxy.url}/v1", "OPENAI_API_KEY": "key", "NODE_PATH": str(modules)}
        command, environment["PATH"] = ["node", Path(__file__).with_name("proxy_agent.cjs")], os.environ["PATH"]
        return subprocess.check_output(command, input=given, env=environment, text=True).strip()


def row(name, arguments):
    (title, kind, stream), trial = AGENTS[name], Trial(synthetic(arguments.steps))
    options = ["--upstream", f"{trial.provider.url}/v1", "--context-tokens", str(arguments.context_tokens)]
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(trial.provider),
        closing(trial.control),
        ServerProcess(["onward", "proxy", *options], folder) as trial.proxy,
    ):
        answer = trial.in_python(kind, stream) if kind else trial.in_javascript(arguments.node_modules)
    assert answer == "Done."
    totals, added = trial.provider.totals, trial.added
    cells = [
        f"{max(trial.provider.counts):,}",
        f"{trial.recalled} of {len(trial.run.facts)}",
        str(len(trial.provider.violations)),
        f"{totals['read'] / totals['input']:.0%}",
        "yes" if trial.resumed else "no",
        f"{trial.request_bytes / 1000:,.0f} kB" if added else "-",
        f"{statistics.median(added):.1f} ms ({statistics.quantiles(added, n=10)[-1]:.1f})" if added else "-",
    ]
    return f"| {title} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--context-tokens", type=int, default=32_000)
    parser.add_argument("--node-modules", type=Path)
    parser.add_argument("--only", nargs="*", choices=AGENTS, default=list(AGENTS), metavar="NAME")
    given = parser.parse_args()
    header = "Peak prompt | Facts recalled | Refused requests | Read from cache | Same prompt after the kill"
    print(f"| Agent | {header} | Last request | Added: median (90th percentile) |\n{'|---' * 8}|")
    for each in given.only:
        if each != "javascript" or given.node_modules:
            print(row(each, given), flush=True)
