"""Where a large gain may still lie, once the ideas have become small.

After a few good ideas the profile is flat, and a proposer that reads it function by function only polishes. Seen from
the top of the call tree, the same time falls into a few stages, each of which can be rebuilt as a whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from onward.journal.records import Experiment, Profile, ProfiledFunction
from onward.study.facts import POOL

SMALL_GAIN = 0.05
_SMALLEST_STAGE, _MOST_STAGES, _COVERED = 0.08, 5, 0.75
_CUTS = (0.4, 0.55, 0.7, 0.85)
_REMEMBERED = 60


@dataclass(frozen=True)
class Outlook:
    """What the card advises."""

    stages: Sequence[ProfiledFunction]
    target: ProfiledFunction | None
    """The stage whose turn it is to be redesigned, if the last idea gained little."""
    is_exhausted: bool
    """Whether every stage has had its turn since the last large gain."""


def outlook(profiles: Sequence[Profile], ideas: Sequence[Experiment]) -> Outlook:
    found = max((stages(each.functions) for each in profiles), key=len, default=[])
    measured = [each for each in ideas[-_REMEMBERED:] if each.estimate and each.targets and each.source != POOL]
    small = [share_gained(each) < SMALL_GAIN for each in measured]
    in_a_row = len(list(takewhile(bool, reversed(small))))
    if not (found and in_a_row):
        return Outlook(found, None, False)
    return Outlook(found, found[(sum(small) - 1) % len(found)], in_a_row > max(len(found), 2))


def stages(functions: Sequence[ProfiledFunction]) -> list[ProfiledFunction]:
    """The finest cut through the call tree whose few large subtrees hold most of the whole.

    Where nearly all functions call each other, as in a parser, there is none, and the hottest functions stand in.
    """
    whole = min(sum(each.own for each in functions), 1)
    cuts = (_below(cut * whole, functions) for cut in _CUTS)
    covering = (each for each in cuts if len(each) > 1 and sum(stage.total for stage in each) >= _COVERED * whole)
    hottest = [replace(each, total=each.own) for each in functions if each.own >= _SMALLEST_STAGE and each.symbol]
    return next(covering, hottest[:_MOST_STAGES])


def _below(cut: float, functions: Sequence[ProfiledFunction]) -> list[ProfiledFunction]:
    """The largest subtrees that take no more than `cut`, or that have nothing large to be divided into."""
    inner = {each.name: each for each in functions}
    above = {each.name for each in functions if each.total > cut and each.own <= each.total / 2}
    while above:  # Two small entry points may lead into one large function.
        inner = {name: each for name, each in inner.items() if name not in above}
        above = {name for name, each in inner.items() if any(_leads(each, callee) for callee in above)}

    def is_at_the_top(function: ProfiledFunction) -> bool:
        within = sum(each.share for each in function.callers if each.name in inner and each.name != function.name)
        return function.total >= _SMALLEST_STAGE and bool(function.symbol) and within < function.total / 2

    return sorted(filter(is_at_the_top, inner.values()), key=lambda each: -each.total)[:_MOST_STAGES]


def _leads(function: ProfiledFunction, callee: str) -> bool:
    return any(each.name == callee and each.share > function.total / 2 for each in function.callees)


def share_gained(experiment: Experiment) -> float:
    estimate = experiment.estimate
    return estimate.gain / (abs(estimate.against) or 1) if estimate else 0
