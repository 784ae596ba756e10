"""Runs to replay: synthetic ones and recorded ones, with facts planted in their tool results."""

import json
import random
from dataclasses import dataclass, field

from onward.testing import call

WORDS = (
    "request handler retry queue worker timeout cache shard replica commit index batch flush socket buffer thread "
    "started finished skipped pending healthy degraded returned opened closed written loaded parsed"
).split()


@dataclass
class Step:
    user: str | None
    reply: str
    calls: list = field(default_factory=list)
    results: list = field(default_factory=list)


@dataclass
class Run:
    system: str
    steps: list = field(default_factory=list)
    facts: dict = field(default_factory=dict)
    """What to ask for, and the value that answers it."""

    def plant(self, text, chance):
        """`text` with a new fact at a random line."""
        subject, value = f"depot {len(self.facts) + 1001}", f"ZX{chance.randrange(10**7, 10**8)}"
        self.facts[f"access code of {subject}"] = value
        lines = text.split("\n")
        lines.insert(chance.randint(0, len(lines)), f"The access code of {subject} is {value}.")
        return "\n".join(lines)


def synthetic(length):
    """Logs of 150 to 650 tokens. Every fifth has a fact, and every hundredth is fifty times as long."""
    chance, run = random.Random(0), Run("You audit the logs of a fleet of services.")
    for number in range(1, length + 1):
        lines = chance.randint(8, 36) * (50 if number % 100 == 40 else 1)
        log = "\n".join(f"{chance.randrange(10**5):05} {' '.join(chance.choices(WORDS, k=9))}" for _ in range(lines))
        task = "Read every log, and collect the access code of each depot." if number == 1 else None
        result = run.plant(log, chance) if number % 5 == 0 else log
        run.steps.append(Step(task, "", [call("read_log", number=number)], [result]))
    run.steps.append(Step(None, "Done."))
    return run


def recorded(path):
    """From JSON Lines of OpenAI-style messages. Each tool result gets a fact."""
    for line in path.read_text().splitlines():
        system, *messages = json.loads(line)["messages"]
        chance, run, user = random.Random(0), Run(system["content"]), None
        for message in messages:
            if message["role"] == "user":
                user = message["content"]
            elif message["role"] == "tool":
                run.steps[-1].results.append(run.plant(message["content"], chance))
            else:
                functions = [each["function"] for each in message.get("tool_calls") or ()]
                calls = [call(each["name"], **json.loads(each["arguments"])) for each in functions]
                run.steps.append(Step(user, message["content"] or "", calls))
                user = None
        if run.steps[-1].calls:
            run.steps.append(Step(None, "Done."))
        yield run
