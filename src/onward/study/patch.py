"""What the results of `optimize` and `fix` have in common: experiments, and a patch to read or to take."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from onward.errors import OnwardError, UsageError
from onward.formats.folders import naming_full_disk
from onward.formats.markup import commit_subject
from onward.formats.secrets import redact
from onward.formats.text import one_line
from onward.journal.records import Experiment, Run
from onward.journal.runs import Journal
from onward.progress import Progress
from onward.runs.results import Result
from onward.study import tampering
from onward.study.facts import ProjectFacts
from onward.workspace.apply import Destination, WorkingTree
from onward.workspace.branch import Branch, Commit
from onward.workspace.merge import Write, changes
from onward.workspace.patch_text import patch_for
from onward.workspace.store import Store, store_of
from onward.workspace.transaction import UNCHANGED, HalfWritten, recover, scratch

if TYPE_CHECKING:
    from onward.study.review import Review

PATCH_CHARS = 4000
"""Of an experiment's change, the journal keeps this much. The store has all of it."""


@dataclass(frozen=True, kw_only=True)
class Patched(Result, ABC):
    """The result of a job that makes a patch, with the ways to read and to apply it."""

    path: Path
    experiments: list[Experiment]
    tampering: str | None
    """What was changed behind Onward's back, if that has made the result void."""
    _home: Path
    _store: Store
    _original: str | None

    @classmethod
    def _fields(cls, journal: Journal, run: Run) -> dict[str, Any]:
        own = {
            "path": Path(run.path or ""),
            "tampering": tampering.in_journal(journal, run),
            "_home": journal.home,
            "_store": store_of(journal, run.id),
            "_original": ProjectFacts.of(run).original,
        }
        return super()._fields(journal, run) | own

    def as_json(self) -> dict[str, Any]:
        experiments = [each.as_json() for each in self.experiments]
        return super().as_json() | {"path": str(self.path), "experiments": experiments, "tampering": self.tampering}

    def experiment(self, number: int) -> Experiment:
        if not 1 <= number <= len(self.experiments):
            raise UsageError(f"Run {self.run} has no experiment {number}. See `onward show {self.run}`.")
        return self.experiments[number - 1]

    def diff(self, experiment: int | None = None) -> bytes:
        """The patch, with paths relative to the project. With `experiment`, that candidate against the original."""
        tree = self._tree(experiment)
        return patch_for(self.path, self._store, self._original, tree) if self._original and tree else b""

    def change(self, experiment: int) -> bytes:
        """What one experiment did to its parent."""
        chosen = self.experiment(experiment)
        before = self.experiment(chosen.parent).tree if chosen.parent else self._original
        return self._store.diff(before, chosen.tree, renames=True) if before and chosen.tree else b""

    def apply(
        self,
        branch: str | None = None,
        experiment: int | None = None,
        *,
        split: bool = False,
        force: bool = False,
        check: bool = True,
        sandbox: bool | None = None,
        progress: Progress | None = None,
    ) -> list[str]:
        """Write the patch to the project, or commit it to a new branch, all or none. Returns the files that changed.

        A result that is not what the run measured must pass the run's commands first, unless `check` is false.
        `sandbox` replaces the run's setting for that. `force` takes a patch that the run has not confirmed.
        `split` gives the branch a commit for each change, with its measured worth.
        """
        if split and branch is None:
            raise UsageError("--split makes commits, so it needs --branch NAME.")
        tree, progress = self._tree(experiment), progress or Progress()
        finding = (self.tampering or tampering.in_store(self._store)) if tree and (branch or not force) else None
        if finding and not force:
            raise OnwardError(tampering.warning(self.run, finding))
        if tree and not force and (doubt := self._doubt(experiment)):
            raise UsageError(f"{doubt} To take it all the same, add --force.")
        is_measured = experiment is None and not finding and self._is_measured()
        if split and tree and not is_measured:
            raise UsageError("--split is for the final patch of a finished optimize run. Leave it out.")
        with naming_full_disk(self._home, UNCHANGED), Journal(self._home) as journal:
            recover(journal.home, progress)
            run = journal.find(self.run)
            offered, written = _offered(journal, run), ProjectFacts.of(run).applied
            # With no patch left, there is still an earlier one to take out of the user's files.
            if not self._original or not (tree or (offered and branch is None)):
                return []
            if not self.path.is_dir():
                raise UsageError(f"{self.path} no longer exists. Use `onward diff {self.run}` and `patch -p1`.")
            tree = tree or self._original
            changed = changes(self._store, self._original, tree, offered, written)
            is_known_to_fail = experiment is not None and self.experiment(experiment).verdict == "failed"
            with scratch(journal.home) as folder:
                destination = self._destination(branch, experiment, folder)
                if check and not is_known_to_fail:
                    from onward.study.recheck import Recheck  # It is slow to import, and `show` does without it.

                    writes = Recheck(journal, run, sandbox, folder, progress).passing(destination, changed, tree)
                else:
                    writes = destination.plan(changed)
                if writes and isinstance(destination, Branch):
                    trees = self._original, tree
                    review = self._review(run, destination, writes, trees) if is_measured else None
                    self._commit(destination, writes, review, split)
                elif writes:
                    # Beforehand, as a killed write is completed later.
                    journal.record(run.id, ProjectFacts(applied=tuple(sorted({*written, tree}))))
                    try:
                        destination.write(writes)
                    except OnwardError as error:
                        if not isinstance(error, HalfWritten):
                            journal.record(run.id, ProjectFacts(applied=tuple(written)))
                        raise
        return [each.path for each in writes]

    def pull_request(self, branch: str) -> Path | None:
        """The Markdown file that `apply` wrote for that branch. Only a patch with a final measurement has one."""
        return file if (file := self._pull_request_file(branch)).is_file() else None

    def _pull_request_file(self, branch: str) -> Path:
        return self._store.folder.with_name(f"pull-request-{quote(branch, safe='', errors='replace')[-200:]}.md")

    def _commit(self, branch: Branch, writes: Sequence[Write], review: "Review | None", split: bool) -> None:
        """The branch comes last, so that a failure leaves none."""
        file = self._pull_request_file(branch.name)
        file.unlink(missing_ok=True)
        if review is None:
            branch.write(writes)
            return
        tip = branch.commit(review.commits() if split else [Commit(branch.message, writes)])
        file.write_text(review.pull_request(tip), encoding="utf-8")
        branch.create(tip)

    def _review(self, run: Run, branch: Branch, writes: Sequence[Write], trees: tuple[str, str]) -> "Review | None":
        """`trees` are the original and the patch."""
        return None

    def _is_measured(self) -> bool:
        """Whether the patch has had a final measurement."""
        return False

    def _destination(self, branch: str | None, experiment: int | None, folder: Path) -> Destination:
        if branch is None:
            return WorkingTree(self.path, self._home)
        message = (
            self._commit_message() if experiment is None else commit_subject(self.experiment(experiment).hypothesis)
        )
        return Branch(self.path, branch, f"{redact(message).rstrip()}\n", folder)

    def _doubt(self, experiment: int | None) -> str | None:
        """Why the final patch, or that experiment's, is not confirmed."""
        if experiment is not None and (taken := self.experiment(experiment)).verdict != "kept":
            return f"Experiment {experiment} was not kept ({taken.verdict}: {one_line(taken.reason, 200)})."
        return None

    def _tree(self, experiment: int | None) -> str | None:
        if experiment is None:
            return self._final_tree()
        if (tree := self.experiment(experiment).tree) is None:
            raise UsageError(f"The edits of experiment {experiment} did not apply, so it has no patch.")
        return tree

    @abstractmethod
    def _final_tree(self) -> str | None: ...

    @abstractmethod
    def _commit_message(self) -> str: ...


def _offered(journal: Journal, run: Run) -> set[str]:
    """Each tree that has at some time been the run's patch, even if it was rejected later."""
    rows = journal.database.rows(
        "SELECT tree FROM experiments WHERE run_id = ?1 AND verdict = 'kept' "
        "UNION SELECT tree FROM evaluations WHERE run_id = ?1 AND label LIKE 'closing %'",
        run.id,
    )
    return {row["tree"] for row in rows}
