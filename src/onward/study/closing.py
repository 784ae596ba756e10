"""The end of a study: each change's worth by ablation, then the patch, or the best part of it that holds up."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median

from onward.config.params import FILE_NAME, Param
from onward.formats.text import clip
from onward.journal.records import Experiment
from onward.study.facts import ONLY_VALUES, PART_KEY, Closing, LeftOut, StudyFacts, Worth
from onward.study.final_measurement import FinalMeasurement, Rejected, Stage
from onward.study.final_rule import Undecided
from onward.study.keep_rule import KeepRule, Patience, beats
from onward.study.measure import EvaluationFailed, Measurer
from onward.study.parts import Part, culprits, part_of
from onward.study.patch import PATCH_CHARS
from onward.study.plan import Plan
from onward.study.pool import ablate
from onward.study.series import Series, first_run, solo_run
from onward.study.state import StudyState, changes_in, members_of
from onward.study.tuning.values import point_of, with_point
from onward.workspace.merge import transplant
from onward.workspace.project import Project


def close(project: Project, plan: Plan, state: StudyState, measurer: Measurer) -> Closing:
    start, context = median(plan.baseline.values), measurer.context
    nothing = Closing(project.original, start, start, len(state.experiments))
    if not state.kept:
        return nothing
    facts = StudyFacts.of(context.journal.find(context.run.id))
    if facts.closing and facts.closing.left_out and facts.closing.tree == state.incumbent:
        return replace(facts.closing, after=nothing.after)

    # Labelled by the winner, so that a resumed run which finds nothing new does not get a second chance.
    label = f"closing {state.kept[-1].number}"
    tree, worths = _ablate(plan, state, measurer, label)
    dropped = {each.experiment for each in worths if each.dropped}
    part = Part([each for each in _changes(state) if each.number not in dropped], tree)
    try:
        part, result = _best_part(plan, state, measurer, label, part)
    except Rejected as rejected:
        is_open = isinstance(rejected.__cause__, Undecided)
        remedy = ". To measure on, resume with a higher --max-time or --max-cost" * is_open
        return replace(nothing, rejection=f"{rejected}{remedy}", is_open=is_open)
    gone = {each.experiment for each in result.left_out}
    result = replace(result, ablation=[each for each in worths if each.experiment not in gone])
    return _go_on_from(part, result, plan, state, measurer, label, facts) if gone else result


def _best_part(plan: Plan, state: StudyState, measurer: Measurer, label: str, whole: Part) -> tuple[Part, Closing]:
    """The whole if it passes, unless it has bad runs and does better without their cause."""
    measurer.worker.forget_builds()
    try:
        result = FinalMeasurement(plan, state, measurer, label, whole.tree).result()
    except Rejected as rejected:
        if found := _rest(plan, state, measurer, label, whole, rejected):
            return found
        raise
    if result.checks and result.checks.of_mean:
        unsteady = Rejected("some runs are far worse than the rest", FinalMeasurement.steadiness)
        found = _rest(plan, state, measurer, label, whole, unsteady)
        if found and beats(found[1].best * state.sign, result.best * state.sign):
            return found
    return whole, result


def _rest(
    plan: Plan, state: StudyState, measurer: Measurer, label: str, whole: Part, rejected: Rejected
) -> tuple[Part, Closing] | None:
    """The best part of what is left without the fault, if any passes."""
    if not rejected.stage or not (rest := _without_fault(plan, state, measurer, label, whole, rejected.stage)):
        return None
    try:
        part, result = _best_part(plan, state, measurer, label, rest)
    except Rejected:
        return None
    return part, replace(result, left_out=(*_left_out(plan, state, measurer, whole, rest, rejected), *result.left_out))


def _without_fault(
    plan: Plan, state: StudyState, measurer: Measurer, label: str, part: Part, stage: Stage
) -> Part | None:
    """The part without the changes that make it fail `stage`. `None` if nothing is left of it, or of the budget."""
    project, budget = measurer.project, measurer.context.budget
    seconds, dollars = plan.least_closing(state.evidence.noisy)

    def made_of(changes: Sequence[Experiment]) -> Part:
        return part_of(project, plan.settings.params, state, changes)

    def passes(changes: Sequence[Experiment]) -> bool:
        tree = made_of(changes).tree
        return tree == project.original or FinalMeasurement(plan, state, measurer, f"{label}/part", tree).passes(stage)

    def has_room(measurements: float = 1.5) -> bool:
        return measurements * seconds <= budget.seconds_left and measurements * dollars <= max(budget.dollars_left, 0)

    def worth(change: Experiment) -> float:
        before = state.experiments[change.parent - 1].value if change.parent else median(plan.baseline.values)
        return ((change.value or 0) - (before or 0)) * state.sign

    while len(part.changes) > 1:
        blamed = culprits(part.changes, passes, worth, has_room)
        part = made_of([each for each in part.changes if each not in blamed])
        if part.tree == project.original or not has_room(1):
            break
        if not has_room() or passes(part.changes):
            return part
    return None


def _left_out(
    plan: Plan, state: StudyState, measurer: Measurer, part: Part, rest: Part, rejected: Rejected
) -> list[LeftOut]:
    fault = "the patch failed the holdout" if rejected.by_holdout else f"the patch failed: {rejected}"
    found = []
    for position, change in enumerate(part.changes):
        if change not in rest.changes:
            earlier = [each for each in part.changes[:position] if each in rest.changes]
            applies = change in part_of(measurer.project, plan.settings.params, state, [*earlier, change]).changes
            reason = f"with it, {fault}" if applies else "it builds on a change that was left out"
            found.append(LeftOut(change.number, reason, rejected.by_holdout))
    return found


def _go_on_from(
    part: Part, result: Closing, plan: Plan, state: StudyState, measurer: Measurer, label: str, facts: StudyFacts
) -> Closing:
    """Makes the part the best code so far. Unless an earlier keep has its tree, it becomes an experiment of its own."""
    project, ledger, context = measurer.project, measurer.ledger, measurer.context
    gone = {each.experiment for each in result.left_out}
    leader = next((each for each in reversed(state.kept) if each.number not in gone), None)
    experiment = None
    if not leader or leader.tree != part.tree:
        numbers, number = tuple(each.number for each in part.changes), len(state.experiments) + 1
        printed = result.checks.printed_best if result.checks else None
        experiment = Experiment(
            number,
            f"The final patch without experiment {', '.join(map(str, sorted(gone)))}",
            "kept",
            "it passed the final measurement",
            value=result.best if printed is None else printed,
            tree=part.tree,
            targets=tuple(dict.fromkeys(target for each in part.changes for target in each.targets)),
            patch=clip(project.diff(project.original, part.tree), PATCH_CHARS),
            key=f"{PART_KEY}{number}",
            source="combination",
            params=point_of(project, plan.settings.params, part.tree),
            combines=numbers,
        )
        result = replace(result, after=number)
    with context.journal.database.transaction():
        if experiment:
            ledger.add_experiment(experiment)
            ledger.file_under(experiment.number, f"{label}/{part.tree[:12]}/pair ", part.tree)
        context.journal.record(context.run.id, StudyFacts(closing=result, left_out=facts.left_out + result.left_out))
    if experiment:
        state.absorb(experiment, ledger.evaluations(experiment.number))
    return result


def _ablate(plan: Plan, state: StudyState, measurer: Measurer, label: str) -> tuple[str, list[Worth]]:
    """The tree without the changes that are shown to be worthless, and the worth of each change."""
    tree, worths, changes = state.incumbent, list[Worth](), _changes(state)
    if len(changes) < 2:
        return tree, []
    rule = plan.rule(state)
    for change in sorted(changes, key=lambda each: each.verdict == "kept"):  # The unproven first, if time is short.
        worth, tree = _weigh(plan, state, measurer, rule, f"{label}/{tree[:12]} without {change.number}/", tree, change)
        worths.append(worth)
    return tree, sorted(worths, key=lambda each: each.experiment)


def _weigh(
    plan: Plan, state: StudyState, measurer: Measurer, rule: KeepRule, label: str, tree: str, change: Experiment
) -> tuple[Worth, str]:
    """What one change is worth in `tree`, and the tree to go on with."""
    project, settings, budget, evidence = measurer.project, plan.settings, measurer.context.budget, rule.evidence
    reduced = _without(project, settings.params, state, tree, change)
    if reduced is None or reduced in (tree, project.original):
        note = "all that remains" if reduced == project.original else "later changes touch its lines"
        return Worth(change.number, None, note=note), tree
    patience = Patience(1, 1, 1) if plan.provisional else plan.patience(budget, state, is_last=True)
    patience = patience.shared_by(len(_changes(state)))
    if not measurer.ledger.evaluation(f"{label}first") and plan.short_of(
        budget, evidence.noisy, 2 * patience.fewest + 2
    ):
        return Worth(change.number, None, note="no budget was left to measure it"), tree

    def worth(number: int) -> float | None:
        if number > 1 and plan.short_of(budget, evidence.noisy, 2) and not series.has_begun(number):
            return None
        return -evidence.scale.gain(*series.pair(number))

    measurer.context.progress.doing(f"Measuring the patch without experiment {change.number}")
    try:
        first = first_run(measurer, f"{label}first", reduced)
        series = Series(
            plan, measurer, label, (first, replace(solo_run(plan, state, measurer, state.incumbent), tree=tree))
        )
        was_proven = change.verdict == "kept"
        # Those that were kept together were each too small for --min-gain, or may have been.
        gains, dropped = ablate(
            rule if was_proven else replace(rule, min_gain=0), worth, patience, change.gains, was_proven
        )
        dropped &= not (plan.provisional and evidence.noisy)  # One noisy pair is too little evidence to remove it.
        if dropped and settings.check:
            measurer.require(measurer.check(f"{label}check", None, reduced))
    except EvaluationFailed:
        return Worth(change.number, None, note="the patch fails without it"), tree
    if dropped and _also_tunes(project, settings.params, state, change):
        return Worth(change.number, None, note=ONLY_VALUES), reduced
    amount = -evidence.in_units(-evidence.estimate(gains).gain)
    return Worth(change.number, amount + 0.0, dropped), reduced if dropped else tree


def _changes(state: StudyState) -> list[Experiment]:
    return [each for change in changes_in(state.experiments) for each in members_of(state.experiments, change)]


def _also_tunes(project: Project, params: Mapping[str, Param], state: StudyState, change: Experiment) -> bool:
    before = point_of(project, params, state.tree_of(change.parent))
    return bool(change.targets) and change.params != before


def _without(
    project: Project, params: Mapping[str, Param], state: StudyState, tree: str, change: Experiment
) -> str | None:
    """`tree` with one change undone, or `None` if it cannot be told from later ones."""
    if not change.targets:  # It stands for all the tuning.
        return with_point(project, params, tree, point_of(project, params, project.original))
    return transplant(project, tree, change.tree or "", state.tree_of(change.parent), {FILE_NAME}, interleave=True)
