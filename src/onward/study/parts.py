"""When a patch fails its final measurement: which of its changes are to blame, and the tree of the rest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from onward.config.params import FILE_NAME, Param
from onward.journal.records import Experiment
from onward.study.state import StudyState
from onward.study.tuning.values import point_of, with_point
from onward.workspace.merge import transplant
from onward.workspace.project import Project


@dataclass(frozen=True)
class Part:
    """Some of a patch's changes, oldest first, and the tree that they make."""

    changes: Sequence[Experiment]
    tree: str


def part_of(project: Project, params: Mapping[str, Param], state: StudyState, changes: Sequence[Experiment]) -> Part:
    """A change that rewrites the lines of a missing one is missing too."""
    tree, point, made = project.original, dict(point_of(project, params, project.original)), []
    for change in changes:
        before, after = state.tree_of(change.parent), change.tree or ""
        if change.targets:
            edited = transplant(project, tree, before, after, {FILE_NAME}, interleave=True)
            if edited is None:
                continue
            tree = edited
        # A change without edits stands for all the tuning.
        old = point_of(project, params, before) if change.targets else {}
        point |= {name: value for name, value in change.params.items() if old.get(name) != value}
        made.append(change)
    return Part(made, with_point(project, params, tree, point))


def culprits(
    changes: Sequence[Experiment],
    passes: Callable[[Sequence[Experiment]], bool],
    worth: Callable[[Experiment], float],
    has_room: Callable[[], bool],
) -> Sequence[Experiment]:
    """By bisection, the first change with which they fail. If the budget ends, all that are not known to be good.

    Where that change fails only together with a lesser one, the lesser one is blamed.
    """
    good, bad = 0, len(changes)
    while bad - good > 1:
        if not has_room():
            return changes[good:]
        middle = (good + bad) // 2
        good, bad = (middle, bad) if passes(changes[:middle]) else (good, middle)
    last = changes[good]
    lesser = sorted((each for each in changes[:good] if worth(each) < worth(last)), key=worth)
    if lesser and has_room() and passes([each for each in changes[:bad] if each not in lesser]):
        for suspect in lesser:
            if has_room() and passes([each for each in changes[:bad] if each is not suspect]):
                return [suspect]
    return [last]
