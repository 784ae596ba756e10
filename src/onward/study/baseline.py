"""Measures the untouched project, and explains what to correct if its commands do not work."""

import re
from dataclasses import replace
from functools import partial

from onward.config.optimize import OptimizeSettings
from onward.errors import BudgetReached, UsageError
from onward.journal.records import Evaluation, Replay
from onward.study import duet
from onward.study.commands import quoted_tail
from onward.study.cost import cost_by_throttling, cost_of
from onward.study.duet import Pairing
from onward.study.equivalence.protocol import Inspection
from onward.study.facts import StudyFacts
from onward.study.measure import Measurer
from onward.study.metrics.metric import from_log
from onward.study.metrics.rereading import reread
from onward.study.paired import varies
from onward.study.plan import BASELINE_REPEATS, COSTLY_BASELINE_REPEATS, Baseline, Plan, is_costly, is_warm_up
from onward.workspace.sandbox import diagnosis
from onward.workspace.sandbox.process import free_mb
from onward.workspace.sandbox.sandbox import Sandbox

PAID_CALLS = Replay(skipped=["the calls, since making them again would cost money"])
_TRIAL_SHARE = 0.1


def measure_baseline(sandbox: Sandbox, settings: OptimizeSettings, measurer: Measurer) -> Plan:
    original, context = sandbox.project.original, measurer.context

    def required(label: str, evaluation: Evaluation) -> Evaluation:
        if evaluation.failure is None:
            return evaluation
        measurer.ledger.set_aside(label)  # So that `resume --network`, say, tries again.
        raise UsageError(_explain(evaluation, settings, sandbox))

    def run(repeat: int) -> Evaluation:
        if repeat and not measurer.ledger.evaluation(f"baseline/{repeat}"):
            if runs[-1].seconds > context.budget.seconds_left:
                raise BudgetReached("--max-time is too short even for the baseline")
            if runs[-1].cost_usd > max(context.budget.dollars_left, 0):
                raise BudgetReached("--max-cost is too small even for the baseline")
        context.progress.doing(f"Measuring the baseline ({repeat + 1})")
        return required(f"baseline/{repeat}", from_log(settings, measurer.once(f"baseline/{repeat}", 0, original)))

    runs: list[Evaluation] = []
    reread(measurer, settings, original)
    runs.append(run(0))
    check = holdout = None
    if settings.check:
        context.progress.doing("Checking the baseline")
        check = required("baseline/check", measurer.check("baseline/check", 0, original))
    if settings.holdout:
        context.progress.doing("Running the holdout on the baseline")
        holdout = required(
            "baseline/holdout", holdout_result(measurer.once("baseline/holdout", 0, original, "holdout"))
        )

    runs.append(run(1))
    provisional = StudyFacts.of(context.run).provisional
    if provisional is None:
        provisional = is_costly(settings, min(runs, key=lambda each: each.seconds), context.budget.max_cost)
        context.journal.record(context.run.id, StudyFacts(provisional=provisional))
    while len(runs) < (COSTLY_BASELINE_REPEATS if provisional else BASELINE_REPEATS):
        runs.append(run(len(runs)))
    warm_up = None
    if is_warm_up(runs, settings.sign):
        runs.append(run(len(runs)))
        warm_up = runs.pop(0)
    plan = Plan(settings, Baseline(runs, check, holdout, warm_up), provisional, context.budget.is_priced)
    if plan.baseline.is_broken:
        return plan
    measurer.worker.baseline_profile = plan.baseline_profile()
    if settings.changes_code and settings.edit:
        plan = replace(plan, baseline=_with_behaviour(plan, measurer))
    facts = StudyFacts.of(context.journal.find(context.run.id))
    if (pairing := facts.pairing) is None:
        has_begun = facts.self_checked or measurer.ledger.experiments()  # Then its pairs have been made in turn.
        pairing = Pairing() if has_begun else _pairing(plan, measurer)
        context.journal.record(context.run.id, StudyFacts(pairing=pairing))
    return replace(plan, baseline=replace(plan.baseline, pairing=pairing))


def _pairing(plan: Plan, measurer: Measurer) -> Pairing:
    """Tries both ways on the original, if the metric is a noisy time and evaluations are cheap."""
    settings, runs, original = plan.settings, plan.baseline.runs, measurer.project.original
    cost, seconds = plan.cost or cost_of(settings, runs), 3 * duet.TRIALS * plan.seconds
    is_cheap = not (plan.provisional or plan.dollars) and seconds < _TRIAL_SHARE * measurer.context.budget.seconds_left
    if not (cost and cost.is_time and varies(plan.baseline.values) and is_cheap):
        return Pairing()
    inspected = partial(duet.by_inspection, settings, free_mb=free_mb())
    if not (pairing := inspected(runs)).duet:
        return pairing
    measurer.context.progress.doing("Trying both ways to run a pair")
    seed, halves = runs[0].seed, [("first", original), ("second", original)]
    for trials in (duet.TRIALS, 3 * duet.TRIALS):  # A calm moment must not cost the whole run its duets.
        repeats = [measurer.once(f"baseline/in turn {each}", None, original, seed=seed) for each in range(trials)]
        if (pairing := inspected([*runs, *(each for each in repeats if not each.failure)])).duet:
            pairing = duet.by_trial(pairing, repeats, lambda each: measurer.duet(f"baseline/duet {each}", None, halves))
        if pairing.duet or pairing.noise is None:
            break
    return pairing


def _with_behaviour(plan: Plan, measurer: Measurer) -> Baseline:
    """If the metric is a cost, finds out what of the original's behaviour candidates can be compared with."""
    baseline, settings, original = plan.baseline, plan.settings, measurer.project.original
    cost, seeds = cost_of(settings, baseline.runs), tuple(each.seed for each in baseline.runs)
    may_be_a_time = plan.evidence.noisy and min(baseline.values) > 0 and not (plan.provisional or plan.dollars)
    if cost is None and not may_be_a_time:
        return baseline
    if (
        cost
        and cost.resource == "size"
        and StudyFacts.of(measurer.context.journal.find(measurer.context.run.id)).open_evaluators
    ):
        return baseline  # The user has let the program state its own size, which makes that a score.
    budget = measurer.context.budget
    if not measurer.ledger.evaluation("baseline/outputs") and plan.seconds > budget.seconds_left:
        raise BudgetReached("--max-time is too short even for the baseline")
    measurer.context.progress.doing("Recording what the original does")
    outputs = measurer.inspect("baseline/outputs", 0, Inspection("outputs", original, original, seeds)).details.outputs
    cost = cost or cost_by_throttling(settings, baseline.values, outputs.metric_ratio if outputs else None)
    if cost is None:
        return baseline
    if plan.dollars:
        return replace(baseline, cost=cost, outputs=outputs, replay=PAID_CALLS)
    replay = measurer.inspect("baseline/replay", 0, Inspection("replay", original, original, seeds[:1])).details.replay
    return replace(baseline, cost=cost, outputs=outputs, replay=replay)


def holdout_result(evaluation: Evaluation) -> Evaluation:
    """A holdout need not print the metric. It is then a test that passes or fails."""
    return replace(evaluation, failure=None) if evaluation.details.metric_missing else evaluation


def _explain(evaluation: Evaluation, settings: OptimizeSettings, sandbox: Sandbox) -> str:
    problem = f"On the unchanged project, {evaluation.failure}."
    if evaluation.details.metric_missing:
        named = settings.metric_file or settings.metric_regex or f"never printed {settings.metric}" not in problem
        remedy = (
            "Correct the one or the other."
            if named
            else f"Correct --metric, or print `METRIC {settings.metric}=VALUE`."
        )
        return f"{problem} {remedy}"
    if "outside its copy" in problem:
        return f"{problem} Unless that was you, your file was written to: move it away, or pass --writable for it."
    if "conflicting values" in problem:
        pattern = settings.metric_regex or rf"{re.escape(settings.metric)}\W+?([-\d][\d.e-]*)"
        last = rf"--metric-regex '(?s)\A.*{pattern}'"
        return f"{problem} Print the final one as `METRIC name=VALUE`, or take the last with {last}."
    if evaluation.details.status == 0 and "(--max-" not in problem:
        return f"{problem} Correct what it prints."
    remedy = (
        diagnosis.remedy(evaluation.log, sandbox, " ".join(settings.commands))
        or "Make it work in the project's folder first."
    )
    return "\n".join([f"{problem} {remedy}", *quoted_tail(evaluation.log)])
