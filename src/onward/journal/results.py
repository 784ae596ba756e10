"""What the result of every run has, whatever its job."""

from dataclasses import dataclass
from typing import Any, Self

from onward.journal.records import Run, Status, Usage
from onward.journal.runs import Journal
from onward.journal.transcript import Transcript


@dataclass(frozen=True, kw_only=True)
class Result:
    run: str
    job: str
    status: Status
    reason: str
    seconds: float
    usage: Usage
    roles: dict[str, Usage]
    """The same, by what the model was called as."""

    @classmethod
    def _fields(cls, journal: Journal, run: Run) -> dict[str, Any]:
        roles = Transcript(journal.database, run.id).usage_by_role()
        own = {key: getattr(run, key) for key in ("job", "status", "reason", "seconds")}
        return own | {"run": run.id, "usage": sum(roles.values(), Usage()), "roles": roles}

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        roles = {role: each.as_json() for role, each in self.roles.items()}
        spent = {"usage": self.usage.as_json(), "roles": roles}
        return self._pick("run", "job", "status", "reason", "seconds") | spent

    def _pick(self, *keys: str) -> dict[str, Any]:
        return {key: getattr(self, key) for key in keys}


@dataclass(frozen=True, kw_only=True)
class Plain(Result):
    """Of a job that has no result of its own, or of a run that has only just begun."""

    steps: int
    answer: str | None

    @classmethod
    def of(cls, journal: Journal, run: Run) -> Self:
        last = Transcript(journal.database, run.id).last_step()
        answer = last.reply.text if last and not last.reply.tool_calls else None
        return cls(**cls._fields(journal, run), steps=last.number if last else 0, answer=answer)

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | self._pick("steps", "answer")
