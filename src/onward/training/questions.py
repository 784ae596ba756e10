"""The questions that GRPO trains on, and those that it never sees."""

import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onward.errors import UsageError
from onward.flows.examples import Example, read_examples
from onward.flows.scorers import scorer_for
from onward.flows.search import without_repeats
from onward.training.plan import DirectorPlan, GrpoPlan, ResearcherPlan
from onward.workspace.sandbox.snippets import Ran


@dataclass(frozen=True)
class Questions:
    training: list[Example]
    held_out: list[Example]

    @property
    def all(self) -> list[Example]:
        return [*self.training, *self.held_out]


def read_questions(plan: GrpoPlan, rows: Iterable[Mapping[str, Any]] | None, scores_itself: bool) -> Questions:
    if plan.data is None and rows is None:
        raise UsageError("Missing --data. Give a file of questions with their answers, as JSON Lines or CSV.")
    kind = plan.kind if isinstance(plan, DirectorPlan) else "qa"
    examples = without_repeats(read_examples(plan.order(), kind, rows, scores_itself=scores_itself))
    if len(examples) < 2:
        raise UsageError("Training needs two different questions, so that one can be held out. Hundreds are better.")
    if isinstance(plan, ResearcherPlan) and not plan.docs and not any(each.question.context for each in examples):
        raise UsageError("There is nowhere to look. Add --docs FOLDER, or give the questions a `context` column.")
    if isinstance(plan, ResearcherPlan) and plan.docs and not Path(plan.docs).exists():
        raise UsageError(f"{plan.docs} does not exist. Give --docs a folder or a file of documents.")
    if not scores_itself:
        scorer_for(plan.scorer, examples, lambda _: Ran("", ""))  # A wrong one is refused before the policy loads.
    random.Random(plan.seed).shuffle(examples)
    size = plan.held_out_of(len(examples))
    return Questions(examples[size:], examples[:size])
