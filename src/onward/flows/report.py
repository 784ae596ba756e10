"""What a flow's run has come to."""

from dataclasses import asdict, dataclass, field
from typing import Any

from pydantic import TypeAdapter

from onward.flows.comparison import Arm
from onward.journal.records import Run, Status, Usage
from onward.journal.runs import Journal
from onward.journal.transcript import Transcript


@dataclass(frozen=True)
class Answer:
    id: str
    """The row's own, or else its line."""
    question: str
    answer: str
    tokens: int
    score: float | None = None


@dataclass
class Results:
    """The part that is stored with the run."""

    answers: list[Answer] = field(default_factory=list)
    questions: int = 0
    """How many there were to answer."""
    arms: list[Arm] = field(default_factory=list)
    better_buy: str | None = None
    verdict: str | None = None
    designs: list[str] = field(default_factory=list)
    yaml: str | None = None
    """Of the best design."""
    path: str | None = None


@dataclass(kw_only=True)
class FlowReport(Results):
    run: str
    task: str
    status: Status
    reason: str
    usage: Usage
    roles: dict[str, Usage]

    @classmethod
    def of(cls, journal: Journal, run: Run) -> "FlowReport":
        found = TypeAdapter(Results).validate_python(run.facts.get("results", {}))
        roles = Transcript(journal.database, run.id).usage_by_role()
        usage, task = sum(roles.values(), Usage()), run.facts["order"]["task"]
        return cls(**vars(found), run=run.id, task=task, status=run.status, reason=run.reason, usage=usage, roles=roles)

    def as_json(self) -> dict[str, Any]:
        roles = {role: each.as_json() for role, each in self.roles.items()}
        one = {"answer": self.answers[0].answer} if self.questions == len(self.answers) == 1 else {}
        return asdict(self) | one | {"usage": self.usage.as_json(), "roles": roles}
