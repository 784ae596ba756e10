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
    measured = [each for each in ideas if each.estimate and each.targets and each.source != POOL]
    small = [share_gained(each) < SMALL_GAIN for each in measured]
    in_a_row = len(list(takewhile(bool, reversed(small))))
    if not (found and in_a_row):
        return Outlook(found, None, False)
    return Outlook(found, found[(sum(small) - 1) % len(found)], in_a_row > max(len(found), 2))


def stages(functions: Sequence[ProfiledFunction]) -> list[ProfiledFunction]:
    """The finest cut through the call tree whose few large subtrees hold most of the whole.

    Where many functions call each other, as in a parser, there is none. Those then make one stage, and the large
    subtrees below them are the others.
    """
    whole = min(sum(each.own for each in functions), 1)
    recursive = _recursive(functions)
    for cut in _CUTS:
        found = _below({each.name for each in functions if cut * whole < each.total >= 2 * each.own}, functions)
        overlap = sum(each.name in recursive for each in found) > 1
        if len(found) > 1 and not overlap and sum(each.total for each in found) >= _COVERED * whole:
            return found
    cycle = [each for each in functions if each.name in recursive and each.symbol]
    together = [replace(each, total=sum(member.own for member in cycle)) for each in cycle[:1]]
    found = _below(recursive | {each.name for each in functions if whole / 2 < each.total >= 2 * each.own}, functions)
    found += [
        replace(each, name=f"{each.name} and its recursion") for each in together if each.total >= _SMALLEST_STAGE
    ]
    return sorted(found, key=lambda each: -each.total)[:_MOST_STAGES]


def _recursive(functions: Sequence[ProfiledFunction]) -> set[str]:
    """The functions that lead back to themselves."""
    callees = {each.name: {callee.name for callee in each.callees if callee.share} for each in functions}

    def reaches_itself(name: str) -> bool:
        reached, news = set[str](), callees[name]
        while news and name not in news:
            reached |= news
            news = {callee for each in news for callee in callees.get(each, ())} - reached
        return bool(news)

    return set(filter(reaches_itself, callees))


def _below(above: set[str], functions: Sequence[ProfiledFunction]) -> list[ProfiledFunction]:
    """The large subtrees that are left without the functions `above`."""
    inner = {each.name: each for each in functions}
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
