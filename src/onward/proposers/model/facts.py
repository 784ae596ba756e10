"""What the journal keeps for the model beside its transcript. Each part has a fixed size."""

from dataclasses import dataclass

from onward.journal.facts import Facts


@dataclass(frozen=True)
class ScratchEdits:
    """The state of the scratch copy's editable files, as trees of the study's store."""

    experiment: int
    base: str
    tree: str
    call: int | None = None
    before_call: str = ""
    """The tree that the latest call found, from which it starts again if it was cut short."""


@dataclass(frozen=True)
class Read:
    """A range of lines that the model has read, and the tree in which they had these numbers."""

    tree: str
    path: str
    start: int
    end: int


class ModelFacts(Facts):
    scratch: ScratchEdits | None = None
    reads: tuple[Read, ...] = ()
    learned: tuple[str, ...] = ()
    """These two have the latest first."""
