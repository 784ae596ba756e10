"""What a fix run has come to, read from the journal alone."""

from dataclasses import dataclass
from typing import Any, Self

from onward.formats.text import one_line
from onward.jobs.patch import Patched
from onward.journal.ledger import Ledger
from onward.journal.records import Experiment, Run
from onward.journal.runs import Journal
from onward.journal.transcript import Transcript


@dataclass(frozen=True, kw_only=True)
class Repair(Patched):
    task: str
    failed_before: bool | None
    """Whether the check failed on the original. If not, its passing shows only that nothing broke."""
    steps: int
    last_words: str
    """What the model said, if it ended in prose."""

    @classmethod
    def of(cls, journal: Journal, run: Run) -> Self:
        ledger, last = Ledger(journal.database, run.id), Transcript(journal.database, run.id).last_step()
        baseline = ledger.evaluation("baseline")
        return cls(
            **cls._fields(journal, run),
            experiments=ledger.experiments(),
            task=run.settings["task"],
            failed_before=bool(baseline.failure) if baseline else None,
            steps=last.number if last else 0,
            last_words=last.reply.text.strip() if last and not last.reply.tool_calls else "",
        )

    @property
    def kept(self) -> Experiment | None:
        """The latest experiment that passed the check. Its candidate is the patch."""
        return next((each for each in reversed(self.experiments) if each.verdict == "kept"), None)

    @property
    def fixed(self) -> bool:
        return self.kept is not None

    @property
    def files(self) -> list[str]:
        tree = self._final_tree()
        return list(self._store.changes(self._original, tree)) if self._original and tree else []

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | self._pick("task", "fixed", "failed_before", "files", "steps")

    def _final_tree(self) -> str | None:
        return self.kept.tree if self.kept else None

    def _commit_message(self) -> str:
        """A run that was told more has passed several times, and the patch holds all of that work."""
        passes = (each for each in self.experiments if each.verdict == "kept" and each.tool_call_id)
        said = "\n\n".join(each.hypothesis.replace("\0", "").strip() for each in passes).strip()
        return said or one_line(self.task.partition("\n")[0], 72)
