"""The loop of `onward optimize`: whenever a worker is free, the first proposer that has a candidate submits it."""

from collections.abc import Sequence
from pkgutil import resolve_name

from onward.proposers.protocol import Exhausted, Proposer
from onward.study.study import Study

PROPOSERS = (
    "onward.proposers.combiner:Combiner",
    "onward.proposers.sampler:Sampler",
)
"""Those whose ideas cost nothing. Each run makes one of each, and asks them in this order, before any model."""


def free_proposers() -> list[Proposer]:
    return [resolve_name(name)() for name in PROPOSERS]


def take_turns(study: Study, proposers: Sequence[Proposer]) -> str:
    """Returns the reason why the experiments ended. Some may still be under way."""
    while True:
        study.wait_for_a_worker()
        if limit := study.limit_reached():
            return limit
        try:
            if not any(proposer.take_turn(study) for proposer in proposers):
                return "no proposer has a candidate"
        except Exhausted as reason:
            return str(reason)
