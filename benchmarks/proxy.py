"""Unchanged agents on the official SDKs make hundreds of steps through `onward proxy`, which is killed halfway.

The provider is a scripted loopback server that enforces each API's rules. So this shows the plumbing, and says nothing
of a real model's summaries, or of whether it would think of calling `recall`.

python -m benchmarks.proxy [--steps 500] [--context-tokens 32000] [--node-modules FOLDER] [--only NAME ...]

The JavaScript agent needs a folder in which `npm install openai` has put its package.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections import deque
from contextlib import closing
from pathlib import Path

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


class Trial:
    def __init__(self, run):
        self.run, self.last = run, len(run.steps) - 1
        self.logs = ["Nothing new.", *(step.results[0] for step in run.steps[:-1])]
        self.provider = Provider(self.script)
        self.provider.requests = deque(maxlen=1)
        self.proxy, self.body, self.moves = None, None, self.play()
        self.summaries, self.recalled, self.resumed = 0, 0, False

    def script(self, body):
        self.body = body
        if body.get("tools"):
            return next(self.moves)
        self.summaries += 1
        return faithful((body.get("messages") or body["input"])[-1]["content"])

    def play(self):
        for number, step in enumerate(self.run.steps[:-1], 1):
            if number == self.last // 2:  # With a call under way, which the SDK then makes again.
                before, paid = self.body, self.summaries
                self.proxy.kill_and_restart()
                yield Refusal(500)
                self.resumed = self.body == before and self.summaries == paid
            yield step.calls
        for number, (question, value) in enumerate(self.run.facts.items(), 1):
            yield [call("recall", query=question), *[call("read_log", number=0)] * (number % 5 == 0)]
            prompt = json.dumps(self.body.get("messages") or self.body["input"])
            self.recalled += value in prompt[prompt.rindex('"recall"') :]
        yield "Done."

    def in_python(self, kind, stream):
        agent = kind(self.proxy.url, "key", stream, {"read_log": lambda number: self.logs[number]}, self.run.system)
        agent.client = agent.client.with_options(max_retries=10)  # Enough to outlast the restart.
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
        ServerProcess(["onward", "proxy", *options], folder) as trial.proxy,
    ):
        answer = trial.in_python(kind, stream) if kind else trial.in_javascript(arguments.node_modules)
    assert answer == "Done."
    totals = trial.provider.totals
    cells = [
        f"{max(trial.provider.counts):,}",
        f"{trial.recalled} of {len(trial.run.facts)}",
        str(len(trial.provider.violations)),
        f"{totals['read'] / totals['input']:.0%}",
        "yes" if trial.resumed else "no",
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
    print(f"| Agent | {header} |\n{'|---' * 6}|")
    for each in given.only:
        if each != "javascript" or given.node_modules:
            print(row(each, given), flush=True)
