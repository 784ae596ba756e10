"""Finds what each kept change is still worth in the final patch, and drops those that no longer matter."""

from dataclasses import dataclass
from statistics import median

from onward.jobs.optimize.experiment import Lab
from onward.jobs.optimize.keep_rule import beats
from onward.jobs.optimize.measure import Failed
from onward.journal.records import Experiment
from onward.workspace.merge import merge
from onward.workspace.project import Project
from onward.workspace.store import File


@dataclass(frozen=True)
class Worth:
    experiment: int
    gain: float | None
    """How much worse the metric is without this change. `None` if that could not be measured."""
    dropped: bool = False
    note: str = ""


def ablate(lab: Lab, label: str) -> tuple[str, list[Worth]]:
    """The tree without the changes that no longer matter, and the worth of each change."""
    state, plan, settings = lab.state, lab.plan, lab.plan.settings
    tree, worths = state.incumbent, []
    if len(state.kept) < 2:
        return tree, []
    pairs = plan.ablation_pairs(state.evidence.noisy)
    can_tell = pairs > 1 or not state.evidence.noisy  # One noisy pair gives a rough worth, and no grounds to drop.
    befores = [lab.project.original, *(each.tree for each in state.kept[:-1])]
    for experiment, before in zip(state.kept, befores, strict=True):
        name = f"{label}/{tree[:12]} without {experiment.number}"
        reduced = _without(lab.project, tree, experiment, before or "")
        if reduced is None or reduced in (tree, lab.project.original):
            note = "all that remains" if reduced == lab.project.original else "later changes rewrite or build on it"
            worths.append(Worth(experiment.number, None, note=note))
            continue
        if lab.short_of(2 * pairs + 1) and not lab.measurer.has_begun(f"{name}/1"):
            worths.append(Worth(experiment.number, None, note="no budget was left to measure it"))
            continue
        lab.session.progress.doing(f"Measuring the patch without experiment {experiment.number}")
        try:
            values = [lab.measurer.pair(f"{name}/{n + 1}", None, reduced, tree) for n in range(pairs)]
            scores = [(without * state.sign, whole * state.sign) for without, whole in values]
            gain = median(whole - without for without, whole in scores)
            # A change that earned its place gets the benefit of the doubt.
            margin = settings.min_gain_at(state.evidence.level)
            wins = sum(beats(whole, without, margin) for without, whole in scores)
            dropped = can_tell and wins <= pairs * 0.6 and gain <= margin + state.evidence.noise / 2
            if dropped and settings.check:
                lab.measurer.require(lab.measurer.check(f"{name}/check", None, reduced))
        except Failed:
            worths.append(Worth(experiment.number, None, note="the patch fails without it"))
            continue
        worths.append(Worth(experiment.number, gain, dropped))
        tree = reduced if dropped else tree
    return tree, worths


def _without(project: Project, tree: str, experiment: Experiment, before: str) -> str | None:
    """`tree` with one experiment's edits undone, or `None` if they cannot be told from later ones."""
    store, after = project.store, experiment.tree or ""
    paths = store.changes(before, after)
    versions = [
        dict(store.load({path: entry for path in paths if (entry := project.entry(each, path))}))
        for each in (after, tree, before)
    ]
    files: dict[str, File | None] = {}
    for path in paths:
        base, ours, theirs = (version.get(path) for version in versions)
        if base is None or ours is None or (theirs is None and ours != base):
            return None
        merged = merge(base.data, ours.data, theirs.data) if theirs else None
        if theirs and merged is None:
            return None
        files[path] = None if merged is None else File(ours.mode, merged)
    return project.with_files(tree, files)
