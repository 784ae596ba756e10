"""Chooses how the halves of a pair are run: in turn, or as a duet, at the same time on one core.

In a duet both halves meet the same interference, so their ratio varies far less (Bulej et al., arXiv 2001.05811).
That ratio is only true of code that keeps one core busy. Whether code does shows in its demand: how many of its
threads are running or ready to, on average. Unlike CPU time over wall time, that is the same on a busy machine.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev

from onward.config.optimize import OptimizeSettings
from onward.journal.records import Evaluation

TRIALS = 4
"""How many duets the baseline tries, and how many runs in turn."""
_LEAST_DEMAND, _MOST_DEMAND = 0.8, 1.5  # A runtime's collector and compiler add up to a third of a thread.
_DEMAND_SLACK = 0.04
_LEAST_CPU_SECONDS = 0.05  # A dozen of the scheduler's time slices.
_FINE_NOISE, _CLEARLY = 0.03, 3


@dataclass(frozen=True)
class Pairing:
    """How a study's pairs are run, and why."""

    duet: bool = False
    reason: str = ""
    noise: float | None = None
    """The standard deviation of a pair's log ratio, if it was measured."""
    demand: tuple[float, float] = (0, 0)
    """The least and the most of the original's."""

    def allows(self, solo_runs: Sequence[Evaluation]) -> bool:
        """In a duet, code with more threads than its rival would lose their use, and code that waits would gain."""
        if not self.duet or not solo_runs or any(each.details.claims for each in solo_runs):
            return False
        demands, (low, high) = [each.details.demand or 0 for each in solo_runs], self.demand
        least, most = min(demands), max(demands)
        are_usual = low - _DEMAND_SLACK <= least and most <= high + _DEMAND_SLACK
        are_alike = len(demands) > 1 and most - least <= high - low + _DEMAND_SLACK  # As after a keep that moved it.
        return are_usual or (are_alike and least >= _LEAST_DEMAND and most <= _MOST_DEMAND)

    def describe(self) -> list[str]:
        """A line for the user, unless there was nothing to choose."""
        way = "as duets, with both halves on one core at once" if self.duet else "in turn"
        return [f"Pairs run {way}: {self.reason}."] if self.reason else []


def by_inspection(settings: OptimizeSettings, solo_runs: Sequence[Evaluation], free_mb: float) -> Pairing:
    """Whether duets would be valid for a timed command, as far as its ordinary runs tell."""
    details, demand = [each.details for each in solo_runs], typical(solo_runs).details.demand or 0
    claims = "a GPU" if settings.gpus else max(each.claims for each in details)
    obstacles = {
        "you passed --no-duet": not settings.duet,
        "this system cannot keep a command on one core": any(each.demand is None for each in details),
        f"the command uses {claims}": claims,
        "two copies of the command could write to the same --writable file": settings.writable,
        "two copies of the command would not fit in memory": 2 * max(each.peak_mb for each in details) > free_mb,
        f"the command waits for {1 - demand:.0%} of its time": demand < _LEAST_DEMAND,
        f"the command works in parallel, with {demand:.1f} threads on average": demand > _MOST_DEMAND,
        "the command is too short to share a core": median(each.cpu_seconds for each in details) < _LEAST_CPU_SECONDS,
    }
    if reason := next((reason for reason, holds in obstacles.items() if holds), None):
        return Pairing(reason=reason)
    demands = [each.demand or 0 for each in details]
    return Pairing(duet=True, demand=(min(demands), max(demands)))


def by_trial(valid: Pairing, repeats: Sequence[Evaluation], duet: Callable[[int], Sequence[Evaluation]]) -> Pairing:
    """Duets, unless they are clearly worse: a machine that is quiet now may be busy later.

    `repeats` are runs of the original on one seed, and `duet` runs it against itself as often.
    """
    if min(each.value or 0 for each in repeats) <= 0:
        return Pairing(reason="the original does not give a positive value in every run")
    if not (in_turn := math.sqrt(2) * stdev(math.log(each.value or 0) for each in repeats)):
        return Pairing(reason="on one seed the metric repeats exactly")
    ratios = []
    for number in range(len(repeats)):
        if not is_sound(runs := duet(number)):
            return Pairing(reason="two copies of the command do not work side by side", noise=in_turn)
        ratios.append(math.log((runs[0].value or 1) / (runs[1].value or 1)))
    together = math.sqrt(fmean(each**2 for each in ratios))
    if together > max(_FINE_NOISE, _CLEARLY * in_turn):
        return Pairing(
            reason=f"a pair varies by {in_turn:.1%} that way, and by {together:.1%} on one core", noise=in_turn
        )
    reason = f"a pair varies by {together:.1%} that way, and by {in_turn:.1%} in turn"
    return Pairing(True, reason, together, valid.demand)


def is_sound(duet: Sequence[Evaluation]) -> bool:
    """Whether both halves have run, kept to their core, and given values that have a ratio."""
    return bool(duet) and all((each.value or 0) > 0 and not each.details.claims for each in duet)


def typical(solo_runs: Sequence[Evaluation]) -> Evaluation:
    """The one with the median demand."""
    return sorted(solo_runs, key=lambda each: each.details.demand or 0)[len(solo_runs) // 2]
