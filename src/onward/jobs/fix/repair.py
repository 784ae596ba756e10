"""What a fix run has come to, read from the journal alone."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

from onward.formats.figures import count, duration
from onward.formats.text import clip, one_line
from onward.jobs.fix.evidence import ORIGINAL_TESTS, FixEvidence
from onward.journal.ledger import Ledger
from onward.journal.records import Evaluation, Experiment, Run
from onward.journal.runs import Journal
from onward.journal.transcript import Transcript
from onward.runs.results import Caution, Result
from onward.study import tampering
from onward.study.facts import ProjectFacts
from onward.study.patch import Patched

_LOG_LINES = 6


class FixFacts(ProjectFacts):
    """What a fix run must remember to resume."""

    opens_tests: bool = False
    """Whether the user gave --edit."""
    leads: list[tuple[str, int, int, str]] | None = None
    """Where the librarian expects the task's code: path, first line, last line, symbol."""
    draft: str | None = None
    """The tree with the model's edits so far."""
    edited_by: int | None = None
    """The call that made the draft."""
    told: int = 0
    """How many instructions the run had when it finished."""
    reopened_after: int = 0
    """How many experiments it had when it was last resumed after finishing."""
    steps_before: int = 0
    """And how many steps."""
    impossible: str | None = None
    """The model's reason, if it has said that the task cannot be done."""


@dataclass(frozen=True, kw_only=True)
class Repair(Patched):
    """The result of `fix`: whether the check passes, and the patch that makes it pass."""

    task: str
    failed_before: bool | None
    """Whether the check failed on the original. If not, its passing shows only that nothing broke."""
    steps: int
    last_words: str
    """What the model said, if it ended in prose."""
    original_tests: Evaluation | None
    """The check on the patch's code with the snapshot's tests, if the patch changes any of those."""
    evidence: FixEvidence
    impossible: str | None
    """The model's reason, if it has said that the task cannot be done."""

    @classmethod
    def of(cls, journal: Journal, run: Run) -> Self:
        ledger, last = Ledger(journal.database, run.id), Transcript(journal.database, run.id).last_step()
        baseline, experiments = ledger.evaluation("baseline"), ledger.experiments()
        kept = _latest_kept(experiments)
        is_said_already = run.settings.get("agent") and (kept or FixFacts.of(run).impossible)
        return cls(
            **cls._fields(journal, run),
            experiments=experiments,
            original_tests=ledger.evaluation(f"{kept.number}/{ORIGINAL_TESTS}") if kept else None,
            evidence=FixEvidence.of(ledger, kept.number) if kept else FixEvidence([], [], None),
            impossible=FixFacts.of(run).impossible,
            task=run.settings["task"],
            failed_before=bool(baseline.failure) if baseline else None,
            steps=last.number if last else 0,
            last_words=last.reply.text.strip() if last and not (last.reply.tool_calls or is_said_already) else "",
        )

    @classmethod
    def outcome(cls, journal: Journal, run: Run, known: Result | None) -> tuple[str, str]:
        fixed = _latest_kept(Ledger(journal.database, run.id).experiments())
        if not fixed and FixFacts.of(run).impossible:
            return "cannot be done", ""
        return "fixed" if fixed else "not fixed" if run.status == "finished" else "not fixed so far", ""

    @property
    def kept(self) -> Experiment | None:
        """The latest experiment that passed the check. Its candidate is the patch."""
        return _latest_kept(self.experiments)

    @property
    def fixed(self) -> bool:
        return self.kept is not None

    @property
    def files(self) -> list[str]:
        """Every path that the patch touches, and so both of a renamed file's."""
        return sorted({*self._store.changes(*self._trees), *self._store.removed(*self._trees)})

    @property
    def renamed(self) -> dict[str, str]:
        """New paths by old ones."""
        return self._store.renames(*self._trees)

    @property
    def deleted(self) -> list[str]:
        return sorted(self._store.removed(*self._trees) - self.renamed.keys())

    @property
    def changed_tests(self) -> list[str]:
        """The existing tests, and whatever else the check relies on, that the patch changes, renames or deletes."""
        return list(self.original_tests.details.changed_tests) if self.original_tests else []

    @property
    def original_tests_pass(self) -> bool | None:
        """Whether the patch's code passes the check with the tests as they were. `None` if it changes none."""
        return not self.original_tests.failure if self.original_tests else None

    def changes_in_words(self, *, of_tests: bool) -> list[str]:
        """One line for each of the changed tests, or for each of the other files."""
        renamed, tests = self.renamed, set(self.changed_tests)
        fates = dict.fromkeys(self.deleted, " (deleted)") | {old: f" -> {new}" for old, new in renamed.items()}
        paths = sorted(tests if of_tests else set(self.files) - tests - set(renamed.values()))
        return [path + fates.get(path, "") for path in paths]

    def as_json(self) -> dict[str, Any]:
        patch = self._pick("files", "renamed", "deleted", "changed_tests", "original_tests_pass")
        outcome = self._pick("task", "fixed", "impossible", "failed_before", "steps")
        return super().as_json() | outcome | patch | asdict(self.evidence)

    def lines(self) -> Iterator[str]:
        yield self._status_line()
        if self.tampering:
            yield Caution(tampering.warning(self.run, self.tampering))
        if self.kept:
            yield clip(self.kept.hypothesis.strip(), 2000)
            if code := self.changes_in_words(of_tests=False):
                yield f"Changes {one_line(', '.join(code), 600)}."
            yield from self._about_changed_tests()
            yield from self.evidence.sentences()
            if not (self.failed_before or self.evidence.shows_a_change):
                yield Caution("The check passed on the original too, so it does not show that the task is done.")
        else:
            yield f"Not fixed{'' if self.status == 'finished' else ' so far'}."
        if self.impossible:
            yield Caution(f"The model says that the task cannot be done: {clip(self.impossible, 2000)}")
        if self.last_words:
            yield f"The model's last words: {one_line(self.last_words, 600)}"
        yield from self._spending(f"{count(self.steps, 'step')}, {duration(self.seconds)}, ")
        if self.kept:
            yield f"See the patch with `onward diff {self.run}`, and take it with `onward apply {self.run}`."
        elif tried := [each.number for each in self.experiments if each.tree and each.verdict != "refused"]:
            yield f"See its last try with `onward show {self.run} --experiment {tried[-1]}`."
        yield from self._how_to_go_on(wants_more=not self.kept)

    def _about_changed_tests(self) -> Iterator[str]:
        if not (originals := self.original_tests):
            return
        yield Caution("It also changes existing tests. Review these:")
        yield from (f"  {one_line(line, 300)}" for line in self.changes_in_words(of_tests=True))
        if not originals.failure:
            yield "The original tests pass too."
            return
        yield Caution(f"The original tests do not pass: with them, the check {originals.failure}.")
        for line in [each for each in originals.log.splitlines() if any(map(str.isalnum, each))][-_LOG_LINES:]:
            yield f"  {one_line(line, 200)}"

    @property
    def _trees(self) -> tuple[str, str]:
        """Before the patch and after it."""
        return self._original or "", self._final_tree() or self._original or ""

    def _final_tree(self) -> str | None:
        return self.kept.tree if self.kept else None

    def _commit_message(self) -> str:
        """A run that was told more has passed several times, and the patch holds all of that work."""
        passes = (each for each in self.experiments if each.verdict == "kept" and each.key)
        said = "\n\n".join(each.hypothesis.replace("\0", "").strip() for each in passes).strip()
        return said or one_line(self.task.partition("\n")[0], 72)


def _latest_kept(experiments: list[Experiment]) -> Experiment | None:
    return next((each for each in reversed(experiments) if each.verdict == "kept"), None)
