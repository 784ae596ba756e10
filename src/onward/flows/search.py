"""Has the director make several designs, and ranks them on examples that it has not seen."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from onward.errors import UsageError
from onward.flows import rewards
from onward.flows.canvas import Canvas
from onward.flows.comparison import each_of
from onward.flows.diagram import in_brief
from onward.flows.director import Brief, direct, shown
from onward.flows.examples import Example
from onward.flows.executor import run
from onward.flows.nodes import Nodes
from onward.flows.scorers import Scorer
from onward.flows.settings import Order
from onward.flows.workshop import Workshop
from onward.settings import DEFAULT_CONTEXT_TOKENS

EXAMPLES = 30
_SHOWN, _FEWEST = 3, 5
_DESIGN_SHARE = 0.4
"""Of a budget. The rest is for a design that is under way, and for the comparison."""
_BY_VERDICT = {True: 1, None: 0.5, False: 0}


@dataclass(frozen=True)
class Split:
    shown: list[Example]
    choosing: list[Example]
    held_out: list[Example]


@dataclass(frozen=True)
class Candidate:
    nodes: Nodes
    score: float
    tokens: float
    reward: float

    def __str__(self) -> str:
        return f"{in_brief(self.nodes)}: score {self.score:.0%}, {self.tokens:,.0f} tokens a question"


def split(examples: Sequence[Example], order: Order) -> Split:
    """A question that is there twice is used once, or it could be on both sides."""
    if order.question:
        return Split(list(examples), list(examples), [])
    distinct = list({(each.question.text, each.question.context): each for each in examples}.values())
    if len(distinct) < _FEWEST:
        raise UsageError(f"A design needs {_FEWEST} different examples, and 60 are better. These are {len(distinct)}.")
    random.Random(order.seed).shuffle(distinct)
    first = min(_SHOWN, len(distinct) // 2)
    size = min(order.examples or EXAMPLES, (len(distinct) - first) // 2)
    return Split(
        distinct[:first], distinct[first : first + size], distinct[first + size :][: order.examples or EXAMPLES]
    )


def candidates(workshop: Workshop, order: Order, parts: Split, scorer: Scorer | None) -> Iterator[Candidate]:
    """With no scorer, the flow's own last check stands in for one."""
    session, found = workshop.session, list[Candidate]()
    begun = session.run.facts.get("designs_begun", 0)  # A resumed run goes through these again, from the cache.
    for attempt in range(order.designs):
        if attempt >= begun and found and session.budget.share_spent(workshop.steps) > _DESIGN_SHARE:
            return
        session.journal.add_facts(session.run.id, designs_begun=max(begun, attempt + 1))
        session.progress.doing(f"Directing design {attempt + 1}")
        canvas = _directed(
            workshop, attempt, Brief([each.question for each in parts.shown], _aim(order), list(map(str, found)))
        )
        if needs := canvas.needs():
            session.progress.note(f"Design {attempt + 1} ran out of turns without {needs[0].what}.")
            continue
        found.append(_measured(workshop, canvas.nodes, order, parts.choosing, scorer))
        session.progress.note(f"Design {attempt + 1}: {found[-1]}.")
        yield found[-1]


def _directed(workshop: Workshop, attempt: int, brief: Brief) -> Canvas:
    first, info = brief.questions[0], workshop.director.info
    canvas = Canvas(
        first.kind,
        has_tests=any(question.tests for question in brief.questions),
        preview=lambda nodes: shown(run(workshop.compile(nodes), first)),
    )
    ceiling = min(workshop.session.settings.context_tokens or DEFAULT_CONTEXT_TOKENS, info.window or 1 << 30)
    direct(partial(workshop.direct, attempt), canvas, brief, ceiling=ceiling, small=not info.native_tools)
    return canvas


def _measured(
    workshop: Workshop, nodes: Nodes, order: Order, examples: list[Example], scorer: Scorer | None
) -> Candidate:
    graph = workshop.compile(nodes)

    def measure(example: Example) -> tuple[float, int]:
        outcome = run(graph, example.question)
        return scorer(outcome.work.answer, example) if scorer else _BY_VERDICT[outcome.work.verdict], outcome.tokens

    score, tokens = map(fmean, zip(*each_of(workshop, "Trying the design", examples, measure), strict=True))
    is_published = order.reward == "flowsteer"
    reward = rewards.flowsteer(nodes, score) if is_published else rewards.cost_aware(score, tokens, order.token_weight)
    return Candidate(nodes, score, tokens, reward)


def _aim(order: Order) -> str:
    if order.reward == "flowsteer":
        return "Right answers count only with a checker, Format, six operators, and a parallel, conditional or loop."
    return (
        f"Aim for right answers at a low cost: 1,000 tokens a question cost {100 * order.token_weight:g} points of 100."
    )
