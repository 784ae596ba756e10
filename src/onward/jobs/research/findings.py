"""What a research run has found, as read back from the journal."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from onward.journal.records import Run, Status, Summary, Usage
from onward.journal.runs import Journal
from onward.journal.transcript import Transcript
from onward.memory.steps import Exchange
from onward.memory.summary import with_digest

_NOTES = 4000  # tokens


@dataclass(frozen=True)
class Citation:
    number: int
    """As in the answer's [1], [2]."""
    source: str
    title: str
    quote: str


@dataclass(frozen=True)
class Findings:
    run: str
    status: Status
    reason: str
    question: str
    answer: str | None
    citations: tuple[Citation, ...]
    """Those whose quotation code has found in its source."""
    unconfirmed: tuple[Citation, ...]
    gaps: tuple[str, ...]
    complete: bool
    """Whether the model answered because it was done, and not because the budget was."""
    notes: str
    """The latest summary, which is what there is to go on if there is no answer."""
    skipped: dict[str, str]
    """The documents that could not be read, or not wholly, each with the cause."""
    steps: int
    seconds: float
    usage: Usage
    roles: dict[str, Usage]
    """The same, by what the model was called as."""

    @classmethod
    def of(cls, journal: Journal, run: Run) -> Self:
        transcript, answer = Transcript(journal.database, run.id), run.facts.get("answer", {})
        conversation = transcript.conversation()
        summary = conversation.summary if conversation else Summary()
        if not answer:
            summary = with_digest(summary, [Exchange(*each) for each in transcript.exchanges(summary.through)], _NOTES)
        unanswered = [f"Not yet taken up: {text}" for text in transcript.instructions()[answer.get("told", 0) :]]
        return cls(
            run.id,
            run.status,
            run.reason,
            run.settings["question"],
            answer.get("text"),
            tuple(Citation(**each) for each in answer.get("citations", ())),
            tuple(Citation(**each) for each in answer.get("unconfirmed", ())),
            (*answer.get("gaps", ()), *unanswered),
            answer.get("complete", False) and not unanswered,
            summary.shown,
            run.facts.get("skipped", {}),
            transcript.steps_so_far(),
            run.seconds,
            transcript.usage(),
            transcript.usage_by_role(),
        )

    def as_json(self) -> dict[str, Any]:
        roles = {role: each.as_json() for role, each in self.roles.items()}
        return asdict(self) | {"usage": self.usage.as_json(), "roles": roles}
