"""What a run has come to, read from the journal alone, so it serves finished and unfinished runs alike."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from onward.errors import UsageError
from onward.formats.figures import figure
from onward.formats.text import one_line
from onward.journal.ledger import Ledger
from onward.journal.records import Experiment, Run, Status, Usage
from onward.journal.runs import Journal
from onward.journal.transcript import Transcript
from onward.workspace import apply
from onward.workspace.git import repository_root
from onward.workspace.merge import changes
from onward.workspace.store import Store


def store_of(journal: Journal, run_id: str) -> Store:
    return Store(journal.folder(run_id) / "store.git")


def settled(ledger: Ledger, run: Run) -> list[Experiment]:
    """The experiments, with the keeps of each patch that failed its final measurement taken back."""
    experiments = ledger.experiments()
    for closing in run.facts.get("rejections", ()):
        why = f"kept at first, but the final patch failed: {closing['rejection']}"
        for position, each in enumerate(experiments[: closing["after"]]):
            if each.verdict == "kept":
                experiments[position] = replace(each, verdict="discarded", reason=why)
    return experiments


@dataclass(frozen=True)
class Report:
    run: str
    status: Status
    reason: str
    path: Path
    metric: str
    direction: str
    baseline: float | None
    best: float | None
    evaluations: int
    experiments: list[Experiment]
    usage: Usage
    """Of the model. `evaluation_cost_usd` is what the commands reported on top of it."""
    evaluation_cost_usd: float
    seconds: float
    provisional: bool
    """Whether keeps waited for the end to be confirmed."""
    closing: dict[str, Any]
    """The fields of `Closing`, once the run has finished."""
    _store: Store
    _original: str | None

    @classmethod
    def of(cls, journal: Journal, run: Run) -> "Report":
        ledger = Ledger(journal.database, run.id)
        experiments = settled(ledger, run)
        closing = run.facts.get("closing") or {}
        if any(each.verdict == "kept" for each in experiments[closing.get("after", 0) :]):
            closing = {}  # The run was resumed, and has gone beyond it.
        first = [each.value for each in ledger.evaluations(0) if each.command == "run" and each.value is not None]
        baseline = median(first) if first else None
        latest = next((each.value for each in reversed(experiments) if each.verdict == "kept"), baseline)
        return cls(
            run=run.id,
            status=run.status,
            reason=run.reason,
            path=Path(run.path or ""),
            metric=run.settings["metric"],
            direction=run.settings["direction"],
            baseline=closing.get("baseline", baseline),
            best=closing.get("best", latest),
            evaluations=ledger.count_evaluations(),
            experiments=experiments,
            usage=Transcript(journal.database, run.id).usage(),
            evaluation_cost_usd=ledger.cost_usd(),
            seconds=run.seconds,
            provisional=bool(run.facts.get("provisional")),
            closing=closing,
            _store=store_of(journal, run.id),
            _original=run.facts.get("original"),
        )

    @property
    def kept(self) -> list[Experiment]:
        """The experiments that make up the patch."""
        dropped = {each["experiment"] for each in self.closing.get("ablation", ()) if each["dropped"]}
        return [each for each in self.experiments if each.verdict == "kept" and each.number not in dropped]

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

    def apply(self, branch: str | None = None, experiment: int | None = None) -> list[str]:
        """Write the patch to the project, or commit it to a new branch. Returns the files that changed."""
        tree = self._tree(experiment)
        if not self._original or not tree:
            return []
        if not self.path.is_dir():
            raise UsageError(f"{self.path} no longer exists. Use `onward diff {self.run}` and `patch -p1`.")
        changed = changes(self._store, self._original, tree)
        if branch is None:
            return apply.to_working_tree(self.path, changed)
        return apply.to_branch(self.path, changed, branch, self._commit_message(experiment))

    def as_json(self) -> dict[str, Any]:
        shown = ("number", "verdict", "value", "reason", "hypothesis", "parent")
        return {
            **{
                key: getattr(self, key)
                for key in ("run", "status", "reason", "metric", "direction", "baseline", "best")
            },
            "job": "optimize",
            "path": str(self.path),
            **{key: self.closing.get(key) for key in ("gain", "holdout", "ablation", "rejection")},
            "provisional": self.provisional,
            "evaluations": self.evaluations,
            "experiments": [{key: getattr(each, key) for key in shown} for each in self.experiments],
            "usage": self.usage.as_json() | {"evaluation_cost_usd": self.evaluation_cost_usd},
            "seconds": self.seconds,
        }

    def _tree(self, experiment: int | None) -> str | None:
        if experiment is None:
            return self.closing.get("tree", self.kept[-1].tree) if self.kept else None
        if (tree := self.experiment(experiment).tree) is None:
            raise UsageError(f"The edits of experiment {experiment} did not apply, so it has no patch.")
        return tree

    def _commit_message(self, experiment: int | None) -> str:
        if experiment is not None:
            return one_line(self.experiment(experiment).hypothesis, 72) + "\n"
        ideas = "".join(f"- {one_line(each.hypothesis, 200)}\n" for each in self.kept)
        return f"Improve {self.metric} from {figure(self.baseline)} to {figure(self.best)}\n\n{ideas}"
