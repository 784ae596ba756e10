"""From a candidate as it is submitted to a draft: an experiment that has its tree, but no verdict yet."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from onward.config.optimize import OptimizeSettings
from onward.config.params import FILE_NAME, Point
from onward.errors import UsageError
from onward.formats.text import clip
from onward.journal.records import Experiment
from onward.study.facts import POOL
from onward.study.patch import PATCH_CHARS
from onward.study.refusals import refusal
from onward.study.state import StudyState
from onward.study.tuning.values import point_of, with_point
from onward.study.user_files import UserFiles
from onward.workspace.edits import Edit, EditRefused, apply_edits, targets
from onward.workspace.merge import transplant
from onward.workspace.project import Project

MOST_ASKED_PAIRS = 200


@dataclass(frozen=True)
class Candidate:
    """A change to be judged. Give one of `edits`, `patch`, `folder` and `change`, or only `builds_on` or `params`."""

    hypothesis: str
    edits: Sequence[Edit | Mapping[str, object]] = ()
    """Made to the best code so far."""
    patch: str | bytes | None = None
    """A unified diff against the best code so far, or else against the original."""
    folder: str | os.PathLike[str] | None = None
    """The project, or a copy of it, whose editable files are taken as they stand."""
    builds_on: Sequence[int] = ()
    """Earlier experiments, whose edits are added to the best code so far before its own."""
    pairs: int = 0
    """The fewest new pairs to measure, unless a gain is proven sooner."""
    params: Mapping[str, object] = field(default_factory=dict)
    ranges: Mapping[str, str] = field(default_factory=dict)
    """Where the sampler is to search from now on."""
    notes: str = ""
    """Shown on the card until a later candidate has others."""
    source: str = "user"
    change: tuple[str, str] | None = None
    """Two trees of the study's store, whose difference is made to the best code so far."""


class Drafts:
    """A draft that has a reason already is refused, and is never evaluated."""

    def __init__(self, project: Project, settings: OptimizeSettings, state: StudyState, files: UserFiles) -> None:
        self._project, self._settings, self._state, self.files = project, settings, state, files

    def of(self, candidate: Candidate) -> tuple[Experiment, list[str]]:
        """The draft, and the files that the candidate changes in vain, since they are not editable."""
        state = self._state
        if (
            sum([bool(candidate.edits), candidate.patch is not None, bool(candidate.folder), bool(candidate.change)])
            > 1
        ):
            raise UsageError("A candidate has one of edits, patch and folder. Submit the others apart.")
        if not isinstance(candidate.pairs, int) or not 0 <= candidate.pairs <= MOST_ASKED_PAIRS:
            raise UsageError(f"Ask for at most {MOST_ASKED_PAIRS} pairs, not {candidate.pairs!r}.")
        branch = state.branch if (candidate.edits or candidate.change) and not candidate.builds_on else None
        parent, source = (branch.number, "branch") if branch else (state.leader, candidate.source)
        draft = Experiment(0, candidate.hypothesis, "refused", "", parent=parent, notes=candidate.notes, source=source)
        tree, ignored = state.tree_of(parent), list[str]()
        try:
            draft = replace(draft, targets=targets(self._project, edits := _as_edits(candidate.edits)))
            point, ranges = self._tuning(candidate, tree)
            draft = replace(draft, ranges=ranges)
            if candidate.folder:  # It has whole files, so the earlier edits go on top.
                draft, tree, ignored = self._taken(draft, *self.files.of_folder(candidate.folder, tree), tree)
            if candidate.builds_on:
                draft, tree = self._built_on(draft, candidate.builds_on, tree)
            if candidate.patch is not None:
                draft, tree, ignored = self._taken(draft, *self.files.of_patch(candidate.patch, tree), tree)
            elif candidate.change:
                draft, tree, ignored = self._taken(draft, *self.files.of_change(*candidate.change, tree), tree)
            elif edits or not (self._settings.params or candidate.folder or candidate.builds_on):
                tree = apply_edits(self._project, tree, edits).tree
            elif not (candidate.folder or candidate.builds_on or source in ("sampler", POOL)) and (
                region := state.trials.region_of(point)
            ):
                raise EditRefused(f"All {region.failures} experiments with {region} have failed.")
        except EditRefused as error:
            return replace(draft, reason=str(error)), ignored
        return self._completed(draft, tree, point, bool(candidate.pairs)), ignored

    def rebased(self, draft: Experiment) -> Experiment:
        """The same change to the present incumbent. If the two conflict, it competes as it is."""
        state = self._state
        if (tree := self.with_edits_of(state.incumbent, draft)) is None:
            return draft
        old = point_of(self._project, self._settings.params, state.tree_of(draft.parent))
        own = {name: value for name, value in draft.params.items() if value != old[name] or draft.source == "sampler"}
        return self._completed(replace(draft, parent=state.leader), tree, {**state.trials.point, **own})

    def with_edits_of(self, tree: str, experiment: Experiment) -> str | None:
        """`None` if they conflict."""
        if not experiment.targets or not experiment.tree:
            return tree
        before = self._state.tree_of(experiment.parent)
        return transplant(self._project, tree, before, experiment.tree, {FILE_NAME}, interleave=True)

    def tunes(self, experiment: Experiment) -> bool:
        """Whether it changes a parameter, with edits or without."""
        return experiment.params != point_of(
            self._project, self._settings.params, self._state.tree_of(experiment.parent)
        )

    def joinable(self, group: Sequence[Experiment]) -> list[Experiment]:
        """Those that add something to the incumbent, and conflict neither with it nor with an earlier one."""
        tree, joined = self._state.incumbent, list[Experiment]()
        for each in group:
            if (merged := self.with_edits_of(tree, each)) and merged != tree:
                tree, joined = merged, [*joined, each]
        return joined

    def _taken(
        self, draft: Experiment, tree: str, ignored: list[str], before: str
    ) -> tuple[Experiment, str, list[str]]:
        changed = {*self._project.store.changes(before, tree), *self._project.store.removed(before, tree)}
        return replace(draft, targets=tuple(sorted({*draft.targets, *changed} - {FILE_NAME}))), tree, ignored

    def _built_on(self, draft: Experiment, numbers: Sequence[int], tree: str) -> tuple[Experiment, str]:
        experiments, numbers = self._state.experiments, tuple(dict.fromkeys(numbers))
        for number in numbers:
            if not isinstance(number, int) or not 1 <= number <= len(experiments):
                raise EditRefused(
                    f"There is no experiment {number!r} to build on; there are {len(experiments)} so far."
                )
            if not experiments[number - 1].targets or not experiments[number - 1].tree:
                raise EditRefused(f"Experiment {number} has no edits to build on.")
            if (merged := self.with_edits_of(tree, experiments[number - 1])) is None:
                raise EditRefused(f"Experiment {number} conflicts with the rest.")
            tree = merged
        places = [target for number in numbers for target in experiments[number - 1].targets]
        return replace(draft, targets=tuple(dict.fromkeys([*places, *draft.targets])), combines=numbers), tree

    def _tuning(self, candidate: Candidate, tree: str) -> tuple[Point, dict[str, str]]:
        params, values, ranges = self._settings.params, candidate.params, candidate.ranges
        point, narrowed = dict(point_of(self._project, params, tree)), dict[str, str]()
        for name in (*values, *ranges):
            if name not in params:
                raise EditRefused(f"There is no parameter {name[:64]}. They are: {', '.join(params)}.")
            try:
                point |= {name: params[name].domain.read(values[name])} if name in values else {}
                narrowed |= {name: str(params[name].domain.narrowed(ranges[name]))} if name in ranges else {}
            except ValueError as error:
                raise EditRefused(f"{name}: {error}.") from None
        return point, narrowed

    def _completed(self, draft: Experiment, tree: str, point: Point, wants_more: bool = False) -> Experiment:
        project, settings, before = self._project, self._settings, self._state.tree_of(draft.parent)
        edited = project.diff(before, tree) if tree != before else ""
        final = with_point(project, settings.params, tree, point)
        diff = edited if final == tree else project.diff(before, final)
        draft = replace(draft, tree=final, patch=clip(diff, PATCH_CHARS), params=point)
        reason = refusal(project, self._state, settings, draft, edited, final != tree, wants_more)
        return replace(draft, reason=reason or "")


def _as_edits(edits: Sequence[Edit | Mapping[str, object]]) -> list[Edit]:
    if isinstance(edits, Edit | Mapping | str):
        raise UsageError("`edits` is a list. Put a single edit in brackets.")
    try:
        return [Edit.model_validate(each) for each in edits]
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"An edit cannot be read: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
