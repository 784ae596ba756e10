"""What the results of `optimize` and `fix` have in common: experiments, and a patch to read or to take."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onward.errors import UsageError
from onward.formats.text import one_line
from onward.journal.records import Experiment, Run
from onward.journal.results import Result
from onward.journal.runs import Journal
from onward.workspace import apply
from onward.workspace.git import repository_root
from onward.workspace.merge import changes
from onward.workspace.store import Store

PATCH_CHARS = 4000
"""Of an experiment's change, the journal keeps this much. The store has all of it."""


def store_of(journal: Journal, run_id: str) -> Store:
    return Store(journal.folder(run_id) / "store.git")


@dataclass(frozen=True, kw_only=True)
class Patched(Result, ABC):
    path: Path
    experiments: list[Experiment]
    _store: Store
    _original: str | None

    @classmethod
    def _fields(cls, journal: Journal, run: Run) -> dict[str, Any]:
        own = {
            "path": Path(run.path or ""),
            "_store": store_of(journal, run.id),
            "_original": run.facts.get("original"),
        }
        return super()._fields(journal, run) | own

    def as_json(self) -> dict[str, Any]:
        experiments = [each.as_json() for each in self.experiments]
        return super().as_json() | {"path": str(self.path), "experiments": experiments}

    def experiment(self, number: int) -> Experiment:
        if not 1 <= number <= len(self.experiments):
            raise UsageError(f"Run {self.run} has no experiment {number}. See `onward show {self.run}`.")
        return self.experiments[number - 1]

    def diff(self, experiment: int | None = None) -> bytes:
        """The patch, with paths relative to the project. With `experiment`, that candidate against the original."""
        tree = self._tree(experiment)
        patch = self._store.diff(self._original, tree) if self._original and tree else b""
        if self.path.is_dir() and repository_root(self.path) not in (None, self.path):
            # In a subfolder, `git apply` silently skips files whose header is git's own.
            return re.sub(rb"(?m)^diff --git .*\n(?:(?:new file mode|index) .*\n)+(?=--- )", b"", patch)
        return patch

    def change(self, experiment: int) -> bytes:
        """What one experiment did to its parent."""
        chosen = self.experiment(experiment)
        before = self.experiment(chosen.parent).tree if chosen.parent else self._original
        return self._store.diff(before, chosen.tree) if before and chosen.tree else b""

    def apply(self, branch: str | None = None, experiment: int | None = None) -> list[str]:
        """Write the patch to the project, or commit it to a new branch. Returns the files that changed."""
        tree = self._tree(experiment)
        if not self._original or not tree:
            return []
        if not self.path.is_dir():
            raise UsageError(f"{self.path} no longer exists. Use `onward diff {self.run}` and `patch -p1`.")
        changed = changes(self._store, self._original, tree)
        if branch is None:
            kept = [each.tree for each in self.experiments if each.verdict == "kept" and each.tree]
            earlier = (change for each in kept for change in changes(self._store, self._original, each))
            return apply.to_working_tree(self.path, changed, earlier)
        message = self._commit_message() if experiment is None else one_line(self.experiment(experiment).hypothesis, 72)
        return apply.to_branch(self.path, changed, branch, f"{message.rstrip()}\n")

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
