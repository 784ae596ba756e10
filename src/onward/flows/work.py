"""What an operator sees and passes on. Nothing here can hold a reference answer or a hidden test."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from onward.workspace.sandbox.snippets import Ran

Kind = Literal["math", "code", "qa", "text"]
SHORT_KINDS: tuple[Kind, ...] = ("math", "qa")


@dataclass(frozen=True)
class Question:
    text: str
    kind: Kind = "text"
    context: str = ""
    tests: str = ""
    """Python that operators may see and run."""


@dataclass(frozen=True)
class Work:
    """The work on a question so far."""

    answer: str = ""
    notes: tuple[str, ...] = ()
    """Plans and sub-problems."""
    candidates: tuple[str, ...] = ()
    """The answers of parallel branches, until they are merged."""
    verdict: bool | None = None
    """Of the latest check, if the answer has not changed since."""
    feedback: str = ""

    def answered(self, answer: str) -> "Work":
        return Work(answer, self.notes)

    def checked(self, passed: bool, feedback: str = "") -> "Work":
        return replace(self, verdict=passed, feedback=feedback)


@dataclass(frozen=True)
class Desk:
    """What an operator works with."""

    question: Question
    prompt: str
    """The director's words for this node."""
    ask: Callable[[str], str]
    """Puts a text to the executor model."""
    python: Callable[[str], Ran]
    """Runs a program in the sandbox."""
    tokens: int
    """The most that a text for `ask` may have. A longer one loses its middle."""
