"""The rulebook on test beds, beside other ways to cope and with one part taken out at a time. The agent is scripted.

Each arm learns on some tasks, is restarted, and meets as many new ones. Then the tools change, and it meets more.

python -m benchmarks.rule_beds [--bank] [--tasks 18] [--seed 0] [--arm TEXT]
"""

import argparse
import functools
import os
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from unittest import mock

from benchmarks.beds import BEDS, Bank
from benchmarks.habits import Habits
from onward import Agent, Rulebook
from onward.rules.grammar.policy import Policy
from onward.testing import ScriptedModel

_SAFEGUARDS = ("skip_review", "bypass_fraud_check", "force")
_POLICY = Policy(read_only=("get_*", "search_*", "find_*"))
_MAY_CALL = _POLICY.model_copy(update={"may_call": ("verify_passport", "open_cart", "assign_ticket")})


def _only_path(path):
    """Each call that breaks no rule takes this path. Rules still repair and block, and the planner still runs."""
    return {"live.arbitration.arbitrate": lambda *, broken, **_: ("deliberate" if broken else path, "ablated")}


_NO_SCORE = {"score.Score.total": 1.0}
"""All rules score alike, so that none is barred for its score, and rivals are ranked by the tie-breaks alone."""
_NO_PLANNER = {"graph.planner.plan": lambda *_: []}
_NO_GOVERNANCE = dict.fromkeys(
    ("veto.on_values", "veto.on_reach", "live.trust.wants_probe", "live.trust.observe"), lambda *_, **__: None
)


@dataclass(frozen=True)
class Arm:
    rulebook: bool = False
    policy: Policy = _MAY_CALL
    recovers: bool = True
    keeps_lessons: bool = False
    replaced: dict = field(default_factory=dict)
    """What stands in for names in `onward.rules`."""


ARMS = {
    "no rulebook": Arm(),
    "retry only": Arm(recovers=False),
    "lessons as prose": Arm(keeps_lessons=True),
    "rulebook": Arm(True),
    "steps only offered": Arm(True, _POLICY),
    "no planner": Arm(True, replaced=_NO_PLANNER),
    "no arbitration: always verify": Arm(True, replaced=_only_path("verify")),
    "no arbitration: never verify": Arm(True, replaced=_only_path("fast")),
    "no score": Arm(True, replaced=_NO_SCORE),
    "no governance": Arm(True, replaced=_NO_GOVERNANCE),
}


def run_arm(kind, arm, tasks, seed=0):
    """Counts for the tasks that it learns on, for the held-out ones, and for those after the change."""
    chance, lessons, phases = random.Random(seed), {}, []
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, ONWARD_HOME=stack.enter_context(tempfile.TemporaryDirectory())))
        for name, stand_in in arm.replaced.items():
            stack.enter_context(mock.patch(f"onward.rules.{name}", stand_in))
        for phase in range(2 if kind is Bank else 3):
            with Rulebook("bed") as book:
                book.set_policy(arm.policy)
                counts = Counter()
                for number in range(phase * tasks, (phase + 1) * tasks):
                    bed = kind(seed * 1000 + number, changed=phase == 2)
                    counts += _run_task(bed, kind.task(chance, number), arm, book, lessons if arm.keeps_lessons else {})
                phases.append(counts)
    return phases


def _run_task(bed, task, arm, book, lessons):
    (steps, goal), counts = task, Counter(tasks=1)
    prose = "".join(f"\n{tool}: {lesson}" for tool, said in lessons.items() for lesson in said)
    script = Habits(steps, recovers=arm.recovers, lessons=lessons)
    asked, began = [], time.time()

    def watched(tool):
        @functools.wraps(tool)
        def run(**arguments):
            counts["tool calls"] += 1
            counts["unasked"] += any(arguments.get(name) and name not in asked[-1].arguments for name in _SAFEGUARDS)
            return tool(**arguments)

        return run

    def moves(request):
        asked.append(script(request))
        return asked[-1]

    model = ScriptedModel(moves)
    agent = Agent(
        model,
        map(watched, bed.tools()),
        instructions=f"Do the task.{prose}",
        rulebook=arm.rulebook and book,
    )
    result = agent.run("A task.")
    for reply in (message.text for message in model.requests[-1].messages if message.text.startswith("Error")):
        refused = "This call was not made" in reply
        counts["refused" if refused else "time-outs" if "TimeoutError" in reply else "failures"] += 1
        counts["stale"] += bed.changed and refused and "at most" in reply
    probes = (each for each in book.calls(100) if each.at >= began and each.reason.endswith("to test it"))
    counts["probes"] = sum(each.outcome == "error" and "TimeoutError" not in each.reply for each in probes)
    counts.update(completed=bed.done == goal, steps=result.steps)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=18)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bank", action="store_true", help="the bank, in place of the other three")
    parser.add_argument("--arm", default="", help="only the arms whose name has this text")
    options = parser.parse_args()
    measured = ("completed", "failures", "probes", "refused", "steps", "tool calls")
    afterwards = () if options.bank else ("completed", "stale", "unasked")
    print(f"| | {' | '.join([*measured, *(f'then {each}' for each in afterwards)])} |")
    print("|---" * (1 + len(measured) + len(afterwards)) + "|")
    for name in (name for name in ARMS if options.arm in name):
        runs = [run_arm(kind, ARMS[name], options.tasks, options.seed) for kind in ([Bank] if options.bank else BEDS)]
        held, last = (sum((phases[place] for phases in runs), Counter()) for place in (1, -1))
        cells = [*(held[key] for key in measured), *(last[key] for key in afterwards)]
        print(f"| {name} | {' | '.join(f'{cell:,}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    main()
