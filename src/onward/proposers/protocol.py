"""What a proposer is."""

from typing import Protocol

from onward.study.study import Study


class Exhausted(Exception):
    """Nobody has anything left to try, so the run ends. The message says why."""


class Proposer(Protocol):
    """A client of a study. It keeps nothing that a resumed run would miss."""

    def take_turn(self, study: Study) -> bool:
        """A worker is free: give it a candidate with `study.submit`, or return `False` to leave the turn to others."""
