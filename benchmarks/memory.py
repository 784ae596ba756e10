"""Working memory beside its rivals, all through the real Anthropic client and one loopback server that counts.

The agent and the summariser are scripted. So tokens, cost, disk and what `recall` reaches are real, while the task and
the facts in the prompt show only what each design lets a faithful summariser keep.

python -m benchmarks.memory [--steps 100 1000] [--recorded trajectories.jsonl] [--only NAME ...]

The rows for deepagents and headroom need `pip install deepagents 'headroom-ai[proxy]'`, and are left out without them.
"""

import argparse
import json
import logging
import os
import re
import tempfile
import time
from collections import Counter, deque
from contextlib import closing, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    SummarizationMiddleware,
    wrap_model_call,
)
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks.flat_cost import database_bytes
from benchmarks.proxies import ServerProcess
from benchmarks.recorded_runs import recorded, synthetic
from onward import Agent
from onward.middleware import MemoryMiddleware
from onward.testing import call
from tests.provider import Provider

MODEL = "claude-sonnet-4-6"
DOLLARS_A_MILLION = {"uncached": 3, "read": 0.3, "written": 3.75, "output": 15}
STEP_SECONDS, PAUSE_SECONDS, STEPS_BETWEEN_PAUSES = 10, 360, 50  # A pause outlasts the cache.


def copying(prompt, ceiling, task):
    """Keeps the latest facts that it is shown, in a tenth of the ceiling, and the task's opening if it is asked to."""
    facts = list(dict.fromkeys(re.findall(r"The access code of depot \d+ is ZX\d+\.", prompt)))
    intent = [task] if "SESSION INTENT" in prompt and letters(task) in letters(prompt) else []
    return "\n".join([*intent, "Evidence:", *facts[-(ceiling // 10 // 12) :], "Gaps: other depots", "Next: read on"])


def useless(prompt, ceiling, task):
    return "Summary unavailable."


def letters(text):
    """The same however the text was escaped on its way."""
    return re.sub(r"\\+[nrt]|&\w+;|[^A-Za-z]", "", text)


@wrap_model_call
def hide_in_tens(request, handler):
    """Hides all but the last 3 to 12 results. Moving the edge ten at a time keeps the cache, unlike LangChain's."""
    results = [each.id for each in request.messages if each.type == "tool"]
    hidden = set(results[: max(len(results) - 3, 0) // 10 * 10])
    shown = [
        each.model_copy(update={"content": "[cleared]"}) if each.id in hidden else each for each in request.messages
    ]
    return handler(request.override(messages=shown))


def summarising(model, ceiling, **options):
    return [SummarizationMiddleware(model, trigger=("tokens", ceiling * 9 // 10), **options)]


def deep(model, ceiling):
    """As `create_deep_agent` sets it up for a window of this size, without the tools that are not about memory."""
    from deepagents import FilesystemMiddleware
    from deepagents.backends import StateBackend
    from deepagents.middleware.summarization import create_summarization_middleware

    model.max_tokens = ceiling // 10  # It takes the reply's share off the window.
    model.profile = {**model.profile, "max_input_tokens": ceiling + model.max_tokens}
    files = FilesystemMiddleware(
        backend=(backend := StateBackend()), tools=["read_file", "grep"], tool_token_limit_before_evict=ceiling // 4
    )
    return [files, create_summarization_middleware(model, backend)]


def headroom(mode):
    """Without its cache of replies, which would answer one run with another's."""
    options = ["--mode", mode, "--no-cache", "--no-rate-limit", "--no-telemetry"]
    return lambda url, ceiling: ["headroom.cli", "proxy", "--anthropic-api-url", url, *options]


PROXIES = {
    "headroom, cache mode": headroom("cache"),
    "headroom, token mode": headroom("token"),
    "onward proxy": lambda url, ceiling: ["onward", "proxy", "--upstream", url, "--context-tokens", str(ceiling)],
}
"""Each stands in front of the agent of "Full history"."""
SEARCHES = {
    "recall": lambda question: call("recall", query=question),
    "grep": lambda question: call("grep", pattern=question, output_mode="content"),
}
CONTENDERS = {
    "Full history": lambda model, ceiling: [],
    "Hiding results, LangChain's": lambda model, ceiling: [
        ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=ceiling * 9 // 10)])
    ],
    "Hiding results, in tens": lambda model, ceiling: [hide_in_tens],
    "Summarization, default": summarising,
    "Summarization, configured": lambda model, ceiling: summarising(
        model, ceiling, keep=("tokens", ceiling // 5), trim_tokens_to_summarize=None
    ),
    "deepagents": deep,
    **dict.fromkeys(PROXIES, lambda model, ceiling: []),
    "MemoryMiddleware": lambda model, ceiling: [MemoryMiddleware(model, ceiling, store="journal")],
    "MemoryMiddleware, no store": lambda model, ceiling: [MemoryMiddleware(model, ceiling)],
    "MemoryMiddleware, useless summariser": lambda model, ceiling: [MemoryMiddleware(model, ceiling, store="journal")],
    "Agent": None,
    "Agent, useless summariser": None,
}


class Replay:
    """Plays a run's replies and results. Afterwards it asks the contender's own search, if any, for each fact."""

    def __init__(self, run, name, ceiling, folder):
        self.run, self.ceiling, self.folder = run, ceiling, folder
        self.task = run.steps[0].user.strip()[:200].strip()
        self.is_proxied = name in PROXIES
        self.summarise = useless if "useless" in name else copying
        self.results = deque(result for step in run.steps for result in step.results)
        self.figures, self.times, self.recalled, self.body = Counter(), [], set(), None
        self.provider = Provider(self.script)
        self.provider.thinks, self.provider.requests = False, deque(maxlen=1)
        self.moves = self.play()

    def script(self, body):
        self.body = body
        return (
            next(self.moves)
            if body.get("tools")
            else self.summarise(json.dumps(body["messages"], ensure_ascii=False), self.ceiling, self.task)
        )

    def play(self):
        task = json.dumps(self.task)[1:-1]
        for number, step in enumerate(self.run.steps, 1):
            self.times.append(time.perf_counter())
            prompt = json.dumps(self.body["messages"])
            self.figures.update(prompts=1, with_task=task in prompt)
            self.provider.clock += STEP_SECONDS if number % STEPS_BETWEEN_PAUSES else PAUSE_SECONDS
            if step is self.run.steps[-1]:
                yield from self.finish(prompt)
            yield [step.reply, *step.calls]

    def finish(self, prompt):
        shown = {value for value in self.run.facts.values() if value in prompt}
        disk = sum(map(database_bytes, self.folder.rglob("*.sqlite")))
        self.figures.update(self.provider.totals, facts=len(self.run.facts), in_prompt=len(shown), disk=disk)
        self.peak = max(self.provider.counts)
        search = next((SEARCHES[tool["name"]] for tool in self.body["tools"] if tool["name"] in SEARCHES), None)
        for number, (question, value) in enumerate(self.run.facts.items() if search else (), 1):
            yield search(question)
            blocks = [block for each in self.body["messages"] for block in each["content"] if isinstance(block, dict)]
            if value in json.dumps([block for block in blocks if block["type"] == "tool_result"][-1]):
                self.recalled.add(value)
            if self.is_proxied and number % 5 == 0:  # The proxy allows only so many searches in a row.
                self.results.append("Nothing new.")
                yield call(self.tools()[0].name)
        if any(tool["name"] == "headroom_retrieve" for tool in self.body["tools"]):
            self.recalled = set(self.run.facts.values())  # It has no search, but any original can be had by its hash.
        self.figures.update(reachable=len(self.recalled | shown))

    def tools(self):
        names = sorted({each.name for step in self.run.steps for each in step.calls})
        schema = {"type": "object", "properties": {}}
        return [StructuredTool(name=name, description=name, args_schema=schema, func=self.result) for name in names]

    def result(self, **_):
        return self.results.popleft()


@contextmanager
def proxy_for(name, ceiling):
    """A function that puts the contender's proxy, if it has one, before a provider. One process serves all runs."""
    if name not in PROXIES:
        yield lambda provider: provider.url
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Provider()) as upstream,
        ServerProcess(PROXIES[name](upstream.url, ceiling), folder) as proxy,
    ):

        def before(provider):
            upstream.hand_over_to(provider)
            return proxy.url

        yield before
        # Without tiktoken's vocabulary headroom passes everything through, which would be no fair figure.
        failures = [line for line in proxy.log.read_text().splitlines() if "Optimization failed" in line]
        assert not failures, failures[0]


def replay(run, name, ceiling, url_of):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ONWARD_HOME"] = f"{folder}/onward"
        played = Replay(run, name, ceiling, Path(folder))
        with closing(played.provider), SqliteSaver.from_conn_string(f"{folder}/checkpoints.sqlite") as on_disk:
            url, saver = url_of(played.provider), InMemorySaver() if name in PROXIES else on_disk
            if CONTENDERS[name] is None:
                flags = played.provider.flags("anthropic") | {"max_cost": 1000}
                Agent(tools=played.tools(), instructions=run.system, context_tokens=ceiling, **flags).run(
                    run.steps[0].user
                )
            else:
                model = ChatAnthropic(model=MODEL, base_url=url, api_key="none", timeout=60)
                middleware = [*CONTENDERS[name](model, ceiling), AnthropicPromptCachingMiddleware()]
                options = {"middleware": middleware, "checkpointer": saver}
                if name == "deepagents":  # Its own state keeps its checkpoints small.
                    options["state_schema"] = import_module("deepagents").DeepAgentState
                agent = create_agent(model, played.tools(), system_prompt=run.system, **options)
                for user in filter(None, (step.user for step in run.steps)):
                    agent.invoke({"messages": [("user", user)]}, {"configurable": {"thread_id": "run"}})
    assert not played.provider.violations
    return played


def row(name, plays):
    total = sum((each.figures for each in plays), Counter())
    total["uncached"] = total["input"] - total["read"] - total["written"]
    cost = sum(total[kind] * price for kind, price in DOLLARS_A_MILLION.items()) / 1e6
    cells = [
        f"{max(each.peak for each in plays):,}",
        f"{(total['input'] + total['output']) / 1e6:.2f} M",
        f"${cost:.2f}",
        f"{total['unchanged'] / total['input']:.0%}",
        f"{total['with_task']} of {total['prompts']}",
        str(total["in_prompt"]),
        f"{total['reachable']} of {total['facts']}",
        "-" if name in PROXIES else f"{total['disk'] / 1e6:,.1f} MB",
        f"{slowdown(plays[0].times):.2f}×" if len(plays[0].times) > 1000 else "-",
    ]
    return f"| {name} | {' | '.join(cells)} |"


def slowdown(times):
    """The mean time of steps 901 to 1,000 over that of steps 51 to 150, with their summaries."""
    return (times[1000] - times[900]) / (times[150] - times[50])


def table(title, runs, ceiling, names):
    print(f"\n{title}, with a ceiling of {ceiling:,}\n")
    header = "Peak prompt | Tokens | Cost | Unchanged prefix | With the task | Facts in the prompt | Reachable | Disk"
    print(f"| | {header} | Time per step |\n{'|---' * 10}|")
    for name in names:
        if (package := name.partition(",")[0]) in ("deepagents", "headroom") and not find_spec(package):
            continue
        if CONTENDERS[name] or all(not step.user for run in runs for step in run.steps[1:]):  # An Agent has one turn.
            with proxy_for(name, ceiling) as url_of:
                plays = [replay(run, name, ceiling, url_of) for run in runs]
            print(row(name, plays), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--recorded", type=Path)
    parser.add_argument("--only", nargs="*", choices=CONTENDERS, default=list(CONTENDERS), metavar="NAME")
    arguments = parser.parse_args()
    logging.getLogger("onward").setLevel(logging.ERROR)
    if arguments.recorded:
        table("Recorded runs", list(recorded(arguments.recorded)), 5000, arguments.only)
    for length in arguments.steps:
        table(f"{length:,} synthetic steps", [synthetic(length)], 12_000, arguments.only)
