"""One turn of a conversation with an agent, whatever the protocol, and what a failed one means."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from onward.journal.records import Usage

TICK_SECONDS = 0.25
MOST_TEXT = 40_000
_MOST_ACTIONS = 200
_LIMIT = re.compile(
    r"(?i)(rate|usage|session|weekly|daily|\d-hour)[ _-]?limit|hit your.{,20} limit|too many requests|overloaded"
    r"|quota (exceeded|will reset)|resource.exhausted|exhausted your|(?<![\w.:/-])(?<!line )[45]29\b"
)
_LOGIN = re.compile(
    r"(?i)authentication[ _](required|failed|error)|not (logged|signed) in|/login|please (log|sign) ?in|unauthori[sz]ed"
    r"|(invalid|missing|incorrect|no) (x-)?api[ _-]?key|api[ _-]?key (is )?(missing|not valid)"
    r"|(?<![\w.:/-])(?<!line )401\b"
)
_KILLED = re.compile(r"was |exited with status 137\b")
_WAIT = re.compile(r"(?i)(?:again|retry|resets?) (?:in|after) ((?:\d+(?:\.\d+)? ?[dhms][a-z]*[ ,]*)+)")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


@dataclass
class Turn:
    """It is filled in while the agent works."""

    text: str = ""
    actions: list[str] = field(default_factory=list)
    """The titles of its latest tool calls."""
    usage: Usage = field(default_factory=Usage)
    model: str = ""
    context_tokens: int = 0
    """How large the conversation has grown, if the agent says."""
    traffic: int = 0
    """The bytes of its text and its tools' results, by which to guess at that size."""
    failure: str = ""
    resets_at: float | None = None
    """When the limit that it has met is lifted."""
    cut_short: str = ""
    """Why Onward has ended it."""

    def say(self, text: str) -> None:
        self.text = (self.text + text)[-MOST_TEXT:]

    def act(self, title: str) -> None:
        self.actions = [*self.actions[-_MOST_ACTIONS:], title]
        self.say("" if self.text.endswith("\n") or not self.text else "\n")

    @property
    def cause(self) -> Literal["limit", "login", "crash"]:
        if _KILLED.match(self.failure):  # Its last words then say nothing of the cause.
            return "crash"
        if self.resets_at or _LIMIT.search(self.failure):
            return "limit"
        return "login" if _LOGIN.search(self.failure) else "crash"

    @property
    def seconds_to_wait(self) -> float | None:
        if self.resets_at and self.resets_at > time.time():
            return self.resets_at - time.time()
        if not (found := _WAIT.search(self.failure)):
            return None
        terms = re.findall(r"([\d.]+) ?(ms|milli|[dhms])", found[1].lower())
        return sum(float(number) * _SECONDS.get(unit, 0.001) for number, unit in terms)


Watch = Callable[[Turn], str | None]
"""Is called every tick while the agent works, and returns any reason to end the turn."""


class AgentConversation(Protocol):
    """After a turn that has failed or was cut short, it can only be closed."""

    def ask(self, prompt: str, turn: Turn, watch: Watch) -> None:
        """Carry out a turn. On return, no process of the agent's is running."""

    def close(self) -> None: ...


def tokens(inputs: int, cached: int, written: int, outputs: int, cost: float | None = None) -> Usage:
    """`inputs` includes those that were read from the cache, or written to it."""
    return Usage(max(inputs - cached - written, 0), cached, written, outputs, cost)


def since(total: Usage, before: Usage) -> Usage:
    """For the agents that report running totals."""
    names = ("uncached_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
    uncached, read, written, output = (max(getattr(total, name) - getattr(before, name), 0) for name in names)
    cost = None if total.cost_usd is None else max(total.cost_usd - (before.cost_usd or 0), 0)
    return Usage(uncached, read, written, output, cost)
