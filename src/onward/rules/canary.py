"""Stage 5: tries a rule on recorded cases that it was not fitted to, and in a sandbox if the user names one."""

from dataclasses import dataclass

from onward.formats.figures import count
from onward.rules.evidence.cases import Case
from onward.rules.evidence.replay import ReplayTally, replay
from onward.rules.evidence.sandbox import ToolCopy
from onward.rules.grammar.rules import Blocker, RepairRule, Rule
from onward.rules.graph.graph import Graph, Invocation

MOST_CASES = 8


@dataclass(frozen=True)
class Canary:
    tally: ReplayTally
    sandboxed: int = 0
    failure: str | None = None


def canary(rule: Rule, held: list[Case], graph: Graph, sandbox: ToolCopy | None) -> Canary:
    """One failure rejects."""
    tally = replay(rule, held, graph)
    if tally.harmed:
        return Canary(
            tally, failure=f"It is wrong about {count(len(tally.harmed), 'recorded call')} that it was not fitted to."
        )
    if sandbox is None or not isinstance(rule, Blocker | RepairRule):
        return Canary(tally)
    cases = tally.helped[-MOST_CASES:]
    failure = next(filter(None, (_try(rule, case, graph, sandbox) for case in cases)), None)
    return Canary(tally, len(cases), failure)


def _try(rule: Blocker | RepairRule, case: Case, graph: Graph, sandbox: ToolCopy) -> str | None:
    def fails(call: Invocation) -> bool:
        return sandbox.answer(call, [Invocation(*each) for each in case.view.history()], graph)[1]

    if isinstance(rule, Blocker):
        return None if fails(case.call) else "In the sandbox, a call that it would block succeeded."
    repaired = graph.plus(rule).repair(case.call)[0]
    if graph.operator(repaired.tool).problems(repaired.arguments):  # It needs a further repair to get through.
        return None
    return "In the sandbox, a call that it repaired still failed." if fails(repaired) else None
