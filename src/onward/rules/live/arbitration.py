"""Chooses each call's path, and so what is done before the call.

| Path | Before the call |
|---|---|
| fast | nothing is looked up or planned, even if a precondition is unknown |
| verify | repairs, and the look-ups that would settle an unknown precondition |
| deliberate | those, and a search for calls that would meet a precondition that is false |
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from onward.formats.text import one_line
from onward.rules.grammar.predicates import Predicate, Seen
from onward.rules.grammar.rules import Blocker, RepairRule
from onward.rules.grammar.terms import CallContext
from onward.rules.graph import planner
from onward.rules.graph.contents import Contents
from onward.rules.graph.graph import Invocation, holds
from onward.rules.graph.look_ups import look_ups
from onward.rules.graph.state import StateSnapshot

Path = Literal["fast", "deliberate", "verify"]
MOST_UNCERTAINTY = 0.25
MOST_VIOLATION = 0.20
SIMILAR_CALLS = 20
_PRIOR_CALLS = 4


@dataclass(frozen=True)
class StepTaken:
    """A call that the rulebook made before the agent's own."""

    call: Invocation
    reply: str
    failed: bool

    def __str__(self) -> str:
        return f"The rulebook first called {planner.spelt([self.call])}, which gave: {one_line(self.reply, 400)}"


@dataclass(frozen=True)
class Decision:
    """What to do with a call: tell the agent the `refusal`, or else send `call`."""

    call: Invocation
    path: Path = "fast"
    reason: str = ""
    refusal: str | None = None
    repairs: tuple[RepairRule, ...] = ()
    broken: tuple[Blocker, ...] = ()
    """The rules that block it."""
    watched: tuple[Blocker | RepairRule, ...] = ()
    """Rules that expect it to fail, and that its outcome will test."""
    advice: str = ""
    """For the agent, should the call fail."""
    steps: tuple[StepTaken, ...] = ()
    """Those that were more than look-ups, of which the agent must hear."""

    def note(self, *, failed: bool) -> str:
        """What to add to the tool's reply."""
        repaired = f"This call was repaired. {' '.join(map(str, self.repairs))}" if self.repairs else ""
        said = " ".join(filter(None, [repaired, self.advice if failed else "", *map(str, self.steps)]))
        return f"[Rulebook: {said}]" if said else ""

    def noted(self, reply: str, *, failed: bool) -> str:
        return f"{reply}\n{note}" if (note := self.note(failed=failed)) else reply


@dataclass(frozen=True)
class TrackRecord:
    """Of a tool's latest calls with the same argument names. One that a rule refused counts as a failure."""

    calls: int = 0
    failures: int = 0


@dataclass(frozen=True)
class Assessment:
    path: Path
    reason: str
    broken: list[Blocker]
    unknown: list[Blocker]


def assess(
    contents: Contents, call: Invocation, known: StateSnapshot, record: TrackRecord, *, repaired: bool
) -> Assessment:
    rules, scene = contents.graph.blockers(call.tool), CallContext(call.arguments, known)
    truths = [holds(rule, scene) for rule in rules]
    broken, unknown = ([r for r, truth in zip(rules, truths, strict=True) if truth is kind] for kind in (False, None))
    entries = [contents.entries[rule.id] for rule in unknown]
    required = contents.graph.operator(call.tool).required
    share = (sum(name not in call.arguments for name in required) + len(unknown)) / max(len(required) + len(rules), 1)
    # What the rules were learned from stands in for calls that have yet to be made.
    prior = max((entry.failure_rate for entry in entries if entry.learned), default=0)
    path, reason = arbitrate(
        uncertainty=share * (1 - record.calls / SIMILAR_CALLS),
        violation=(record.failures + _PRIOR_CALLS * prior) / (record.calls + _PRIOR_CALLS),
        repaired=repaired,
        broken=bool(broken),
        declared=not all(entry.learned for entry in entries),
    )
    return Assessment(path, reason, broken, unknown)


def arbitrate(
    *, uncertainty: float, violation: float, repaired: bool, broken: bool, declared: bool
) -> tuple[Path, str]:
    """`declared`: a rule that a person wrote is unknown. The tool may never enforce it, so no record excuses it."""
    if broken:
        return "deliberate", "it breaks a rule"
    if repaired:
        return "verify", "a rule repairs it"
    if declared:
        return "verify", "a rule that you wrote cannot be judged from what is known"
    if violation > MOST_VIOLATION:
        return "verify", f"its chance of failing is {violation:.0%}"
    if uncertainty > MOST_UNCERTAINTY:
        return "deliberate", f"its uncertainty is {uncertainty:.0%}"
    return "fast", f"its uncertainty is {uncertainty:.0%}, and its chance of failing {violation:.0%}"


def step_before(
    contents: Contents, call: Invocation, known: StateSnapshot, assessed: Assessment, tried: Sequence[Invocation]
) -> Invocation | None:
    """The next call that the rulebook may make by itself. It plans around the steps that it has `tried`."""

    def is_allowed(step: Invocation, purpose: Predicate | None = None) -> bool:
        # A rule that asks for an earlier call may want the agent to read its reply, so that is no mere look-up.
        is_look_up = contents.may_look_up(step.tool) and (purpose is None or isinstance(purpose, Seen))
        is_permitted = purpose is not None and contents.policy.lets_planner_call(step.tool)
        return (is_look_up or is_permitted) and not step.has_blanks and step not in tried

    if assessed.path == "fast" or len(tried) >= planner.MOST_STEPS:
        return None
    steps = planner.plan(contents.graph, call, known, is_allowed) if assessed.broken else []
    if assessed.broken and not steps:
        return None
    # Look-ups come first, so that nothing is changed for a call that will then be refused.
    return next(chain(filter(is_allowed, missing_look_ups(contents, call, known, assessed)), steps), None)


def missing_look_ups(
    contents: Contents, call: Invocation, known: StateSnapshot, assessed: Assessment
) -> Iterator[Invocation]:
    for rule in assessed.unknown:
        yield from look_ups(contents.graph, rule, call, known)
