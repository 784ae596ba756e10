"""Stops a call that has just failed from being made again while nothing has changed."""

from dataclasses import dataclass

from onward.rules.evidence.cases import shared_values
from onward.rules.evidence.errors import essence, is_final, is_passing
from onward.rules.graph.graph import Call, Graph

_SECONDS = 60
_MOST = 100


@dataclass
class _Failure:
    call: Call
    reply: str
    at: float | None
    malformed: bool
    times: int = 0
    refusals_left: int = 0


class Repeats:
    def __init__(self, *, sees_all: bool) -> None:
        self._sees_all = sees_all
        """False if the agent has other tools, with which it may have removed the cause."""
        self._failures: dict[str, _Failure] = {}
        self._made: set[int] = set()

    def refuse(self, call: Call, now: float | None) -> str | None:
        """The error that the call got before. Now and then one goes through, in case the world has changed."""
        failure = self._failures.get(call.key()) if self._failures else None
        if not failure or not failure.refusals_left or (now and failure.at and now - failure.at > _SECONDS):
            return None
        failure.refusals_left -= 1
        return failure.reply

    def failed(self, call: Call, reply: str, now: float | None, graph: Graph) -> None:
        operator, error = graph.operator(call.tool), essence(reply)
        malformed = operator.problems(call.arguments) > 0
        if is_passing(error, call.arguments) or (
            operator.read_only and not malformed
        ):  # It may be waiting for something.
            self._failures.pop(call.key(), None)
            return
        failure = self._failures.setdefault(call.key(), _Failure(call, reply, now, malformed))
        failure.reply, failure.at, failure.times = reply, now, failure.times + 1
        free_tries = (0 if self._sees_all else 1) if is_final(error) else 3
        failure.refusals_left = 2 ** min(failure.times - free_tries, 5) if failure.times > free_tries else 0
        if len(self._failures) > _MOST:
            del self._failures[next(iter(self._failures))]

    def succeeded(self, call: Call, graph: Graph) -> None:
        """A change may have removed any cause, and so may a first look at something that the call names."""
        self._failures.pop(call.key(), None)
        is_new = hash(call.key()) not in self._made
        if len(self._made) < 100 * _MOST:
            self._made.add(hash(call.key()))
        for key, failure in list(self._failures.items()):
            looked = is_new and shared_values(call, failure.call) >= 0.5
            if not failure.malformed and (looked or not graph.operator(call.tool).read_only):
                del self._failures[key]
