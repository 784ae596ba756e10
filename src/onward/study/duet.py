"""Chooses how the halves of a pair are run: in turn, or as a duet, at the same time on one core.

In a duet both halves meet the same interference, so their ratio varies far less (Bulej et al., arXiv 2001.05811).
That ratio is only true of code that keeps one core busy.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pairing:
    """How a study's pairs are run, and why."""

    duet: bool = False
    reason: str = ""
    noise: float | None = None
    """The standard deviation of a pair's log ratio, if it was measured."""

    def describe(self) -> list[str]:
        """A line for the user, unless there was nothing to choose."""
        way = "as duets, with both halves on one core at once" if self.duet else "in turn"
        return [f"Pairs run {way}: {self.reason}."] if self.reason else []
