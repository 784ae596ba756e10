"""A study's profiles. Each tree is profiled once, and the journal keeps the result for every later process."""

import hashlib
from collections.abc import Sequence

from onward.errors import UsageError
from onward.journal.ledger import Ledger
from onward.journal.records import Experiment, Profile, Run
from onward.study.facts import ProjectFacts
from onward.study.profile import HotSpot

_MOST_HOT_SPOTS = 12


def label_of(command: str | None, tree: str) -> str:
    """`command` is that of --profile."""
    by = f" by {hashlib.sha256(command.encode(errors='replace')).hexdigest()[:8]}" if command else ""
    return f"profile/{tree}{by}"


def recorded(ledger: Ledger, command: str | None, tree: str) -> Sequence[Profile]:
    """Empty if the tree has not been profiled."""
    evaluation = ledger.evaluation(label_of(command, tree))
    return evaluation.details.profiles if evaluation else ()


def is_usable(profiles: Sequence[Profile]) -> bool:
    return bool(profiles) and not any(each.problem for each in profiles)


def latest_edit(kept: Sequence[Experiment], original: str) -> str:
    """The tree that stands for the best code. A change of parameters alone is not worth another profile."""
    return next((each.tree for each in reversed(kept) if each.targets and each.tree), original)


def tree_of(run: Run, experiments: Sequence[Experiment], number: int | None) -> str:
    """The code of an experiment, of which 0 is the original, or else the best code."""
    if run.job != "optimize":
        raise UsageError(f"Run {run.id} is no study, as its job was {run.job}. Begin one with `onward start`.")
    if not (original := ProjectFacts.of(run).original):
        raise UsageError(f"Run {run.id} has no snapshot yet. Go on with `onward resume {run.id}`.")
    if number is None:
        return latest_edit([each for each in experiments if each.verdict == "kept"], original)
    if not 0 <= number <= len(experiments):
        raise UsageError(f"There is no experiment {number}; there are {len(experiments)} so far.")
    if not (tree := experiments[number - 1].tree if number else original):
        raise UsageError(f"Experiment {number} was refused, and has no code to profile.")
    return tree


def hot_spots(profiles: Sequence[Profile]) -> list[HotSpot]:
    """The functions inside one symbol count as that symbol, with the lines of the hottest."""
    spots: dict[tuple[str, str], HotSpot] = {}
    for each in (each for profile in profiles for each in profile.functions if each.symbol and each.own):
        spot = spots.get((each.path, each.symbol)) or HotSpot(each.path, each.symbol, 0, each.start, each.end)
        spots[each.path, each.symbol] = spot._replace(share=spot.share + each.own)
    return sorted(spots.values(), key=lambda each: -each.share)[:_MOST_HOT_SPOTS]
