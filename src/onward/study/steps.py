"""Cuts a measured patch into steps that can each be a commit. The last step's tree is always the patch itself."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

from onward.config.params import FILE_NAME
from onward.journal.records import Experiment
from onward.workspace.merge import transplant
from onward.workspace.project import Project


@dataclass(frozen=True)
class TreeChange:
    """What one experiment did to the code."""

    number: int
    before: str
    after: str
    is_priced: bool
    """Whether the patch was measured without it, which shows that the others do not need it."""


@dataclass(frozen=True)
class PlannedCommit:
    """The experiments that share a commit, and the tree with them and with all earlier steps."""

    numbers: tuple[int, ...]
    tree: str
    tunes: bool = False
    """Whether it sets the values of the parameters."""

    def then(self, later: "PlannedCommit") -> "PlannedCommit":
        return PlannedCommit((*self.numbers, *later.numbers), later.tree, self.tunes or later.tunes)


def edit_of(experiments: Sequence[Experiment], change: Experiment, original: str, is_priced: bool) -> TreeChange:
    before = experiments[change.parent - 1].tree if change.parent else original
    return TreeChange(change.number, before or original, change.tree or original, is_priced)


def steps_of(
    project: Project, final: str, edits: Sequence[TreeChange], tuners: Sequence[int] | None
) -> list[PlannedCommit]:
    """`edits` are oldest first. `tuners` gave only values, and are `None` if the run has no parameters.

    The values come last and together, since the ablation prices them so.
    """
    code = final
    if tuners is not None:
        code = project.with_files(final, {FILE_NAME: project.file(project.original, FILE_NAME)})
    steps = _Cutter(project, () if tuners is None else (FILE_NAME,)).steps(edits, code)
    return [*steps, PlannedCommit(tuple(tuners or ()), final, tunes=True)] if code != final else steps


class _Cutter:
    def __init__(self, project: Project, ignored: Collection[str]) -> None:
        self._project, self._ignored = project, ignored
        self._moved = cache(self._transplant)
        self._paths = cache(self._differing)

    def steps(self, edits: Sequence[TreeChange], code: str) -> list[PlannedCommit]:
        groups = self._groups(edits)
        steps: list[PlannedCommit] = []
        tree = self._project.original
        for group in groups:
            if (longer := self._with(tree, group)) is None:
                break
            steps.append(PlannedCommit(tuple(each.number for each in group), tree := longer))
        if len(steps) == len(groups) and tree == code:
            return steps
        # What cannot be replayed shares the last commit with every change from the first that has touched its files.
        stray = self._paths(tree, code)
        touching = (at for at, group in enumerate(groups) if any(stray & self._paths(e.before, e.after) for e in group))
        start = min(next(touching, 0), len(steps))
        return [*steps[:start], PlannedCommit(tuple(each.number for each in chain(*groups[start:])), code)]

    def _groups(self, edits: Sequence[TreeChange]) -> list[list[TreeChange]]:
        """An edit goes with those that rewrite its lines, and with any in between that they may need."""
        leaders = list(range(len(edits)))
        for at, edit in enumerate(edits):
            if not edit.is_priced and (last := self._rewriter(edits, at)):
                joined = {leaders[n] for n in range(at, last + 1) if n == last or not edits[n].is_priced}
                leaders = [min(joined) if each in joined else each for each in leaders]
        return [
            [edit for edit, its in zip(edits, leaders, strict=True) if its == leader] for leader in sorted({*leaders})
        ]

    def _rewriter(self, edits: Sequence[TreeChange], at: int) -> int | None:
        """The place of the first later edit after which this one can no longer be undone."""
        edit = edits[at]
        for later in range(at + 1, len(edits)):
            if self._paths(edit.before, edit.after) & self._paths(edits[later].before, edits[later].after):
                tree = self._with(self._project.original, edits[: later + 1])
                if tree is None or self._moved(tree, edit.after, edit.before) in (None, tree):
                    return later
        return None

    def _with(self, tree: str, edits: Sequence[TreeChange]) -> str | None:
        for edit in edits:
            if (longer := self._moved(tree, edit.before, edit.after)) is None:
                return None
            tree = longer
        return tree

    def _transplant(self, tree: str, before: str, after: str) -> str | None:
        return transplant(self._project, tree, before, after, self._ignored, interleave=True)

    def _differing(self, old: str, new: str) -> set[str]:
        store = self._project.store
        return {*store.changes(old, new), *store.removed(old, new)}.difference(self._ignored)
