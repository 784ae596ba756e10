"""Replays whole episodes under a rulebook, and learns nothing from them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from onward.rules.evidence.cases import Trace, advance, failed
from onward.rules.evidence.sandbox import ToolCopy
from onward.rules.grammar.terms import CallContext
from onward.rules.graph.contents import Contents
from onward.rules.graph.graph import Invocation, holds
from onward.rules.graph.state import EpisodeState
from onward.rules.live.arbitration import TrackRecord, assess, step_before
from onward.rules.live.repeats import Repeats


@dataclass
class ReplayReport:
    """What the active rules would have done to recorded episodes, as `onward rules test` prints it."""

    errors: int = 0
    caught: int = 0
    """Errors whose call would have been repaired or blocked."""
    good: int = 0
    blocked: int = 0
    """Good calls that would have been blocked."""
    caught_by_rules: int = 0
    identical_repeats: int = 0
    """Those that no rule catches, but that had just failed."""
    other_repeats: int = 0
    """The same, for calls that differ only in items which the error did not name."""
    changed: int = 0
    """Good calls that would have been repaired."""
    look_ups: int = 0
    """Those that were made in the sandbox, to verify calls."""
    by_rule: dict[str, Counter[str]] = field(default_factory=dict)


def trial(traces: Iterable[Trace], contents: Contents, sandbox: ToolCopy | None = None) -> ReplayReport:
    """Each episode goes on as it really did, whatever would have been blocked."""
    result, graph, policy = ReplayReport(), contents.graph, contents.policy
    for trace in traces:
        state, repeats, made = EpisodeState(whole=not (trace and trace[0].number)), Repeats(sees_all=True), set[str]()
        for recorded in (each for each in trace if each.outcome != "blocked"):
            asked, bad = Invocation(recorded.tool, recorded.arguments), failed(recorded, graph, policy)
            call, repairs = graph.repair(asked)
            if sandbox and call.tool in contents.prepared_tools and not recorded.anonymous:
                result.look_ups += _verify(call, recorded.at, state, contents, sandbox)
            scene = CallContext(call.arguments, state.view(recorded.at))
            broken = [
                rule for rule in graph.blockers(call.tool) if not recorded.anonymous and holds(rule, scene) is False
            ]
            repeated = policy.block_repeats and repeats.refuse(asked, recorded.at) is not None
            for rule in (*repairs, *broken):
                result.by_rule.setdefault(rule.id, Counter())["errors" if bad else "good"] += 1
            if bad:
                by_rule = bool(broken) or (bool(repairs) and not graph.operator(call.tool).problems(call.arguments))
                result.errors += 1
                result.caught += by_rule or repeated
                result.caught_by_rules += by_rule
                result.identical_repeats += repeated and not by_rule and asked.key() in made
                result.other_repeats += repeated and not by_rule and asked.key() not in made
                made.add(asked.key())
                if not repeated:
                    repeats.failed(asked, recorded.reply, recorded.at, graph)
            else:
                result.good += 1
                result.blocked += bool(broken) or repeated
                result.changed += bool(repairs)
                repeats.succeeded(asked, graph)
                advance(state, recorded, graph)
    return result


def _verify(call: Invocation, at: float | None, state: EpisodeState, contents: Contents, sandbox: ToolCopy) -> int:
    """Make the look-ups that a rulebook with no record of live calls would, and say how many."""
    tried: list[Invocation] = []
    while True:
        known = state.view(at)
        step = step_before(contents, call, known, assess(contents, call, known, TrackRecord(), repaired=False), tried)
        if step is None or not contents.may_look_up(step.tool):
            return len(tried)
        tried.append(step)
        if (reply := sandbox.look_up(step, known, contents.graph)) is not None:
            state.add(step.tool, step.arguments, reply, read_only=True, at=at)
