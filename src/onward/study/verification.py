"""What a gain in a cost must pass beside the user's check: the same behaviour, and Onward's own clock.

The user's check is often thin, but Onward has the original program to compare with.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

from onward.config.params import FILE_NAME
from onward.journal.records import Evaluation, OutputComparison, Replay
from onward.study import own_clock
from onward.study.baseline import PAID_CALLS
from onward.study.cost import Cost
from onward.study.equivalence.protocol import Inspection
from onward.study.measure import EvaluationFailed, Measurer
from onward.study.own_clock import Claim, Finding, PairedRuns
from onward.study.plan import Plan
from onward.study.single_round import Twins
from onward.study.tuning.values import point_of, with_point

_TIMINGS = 5
_FEW_TIMINGS = 2


@dataclass(frozen=True)
class Verification:
    """What a candidate has passed. It is empty if the metric is no cost, or if only parameters have changed."""

    outputs: OutputComparison | None = None
    replay: Replay | None = None
    is_timed: bool = False
    """Whether Onward's own clock has timed the calls."""
    first_call: Literal["", "single round", "unchecked"] = ""
    """Where it has not, what stands in for that."""
    setup_seconds: float = 0
    """How much longer the code takes to load and get ready."""
    first_call_ratio: float | None = None
    """Its cost over its rival's, if the gain is real but the benchmark's repeats or inputs overstate it."""


def verify(
    plan: Plan, measurer: Measurer, label: str, tree: str, rival: str, pairs: Sequence[PairedRuns], final: bool = False
) -> Verification:
    """Raises `EvaluationFailed` unless `tree` behaves as the original does, and its gain over `rival` holds.

    A `final` verification records the calls anew, on a seed that no candidate has met.
    """
    project, settings, cost = measurer.project, plan.settings, plan.cost
    if cost is None or project.touched(tree) <= {FILE_NAME}:
        return Verification()
    point = point_of(project, settings.params, tree)  # The user has allowed each value, whatever it does to results.
    original, trusted = (with_point(project, settings.params, each, point) for each in (project.original, rival))
    if trusted == tree:
        return Verification()
    measurer.context.progress.doing("Comparing its behaviour with the original's")
    seed = measurer.seed(f"{label}/replay") if final else plan.baseline.runs[0].seed
    outputs = None
    if plan.compares:
        seeds = tuple(ours.seed for ours, _ in reversed(pairs))
        compared = measurer.inspect(f"{label}/outputs", None, Inspection("outputs", tree, trusted, seeds))
        outputs = measurer.require(compared).details.outputs
    inspection = Inspection("replay" if plan.compares else "time calls", tree, original, (seed,))
    replay = PAID_CALLS
    if not plan.dollars:
        replay = measurer.require(measurer.inspect(f"{label}/replay", None, inspection)).details.replay or Replay()
    untimed = plan.baseline.replay.skipped if plan.baseline.replay and not replay.times else ()
    found = Verification(outputs, replay if plan.compares else Replay(skipped=untimed))

    def require(objection: str | None) -> None:
        if objection:
            raise EvaluationFailed(Evaluation("time calls", tree, seed, failure=objection))

    alone = [(own_clock.as_if_alone(cost, ours), own_clock.as_if_alone(cost, theirs)) for ours, theirs in pairs]
    claim, finding = _claim(plan, cost, alone, is_tuned=trusted != rival), Finding()
    if cost.is_work and replay.times:
        finding, setup = _time_calls(plan, measurer, label, inspection, trusted, replay, claim)
        found = replace(found, is_timed=True, setup_seconds=setup)
    elif replay.peak_mb and not cost.is_measured:
        theirs = _rivals_calls(plan, measurer, label, inspection, trusted)
        whole = median(run.value or 0 for _, run in pairs) * cost.scale if cost.scale else theirs.peak_mb
        finding = Finding(own_clock.memory_objection(replay, theirs, claim.saved * whole))
    require(finding.objection)
    if not plan.calibrates:
        require(own_clock.process_objection(cost, alone, claim.allowed_seconds + finding.free_seconds))

    twins, is_affordable = Twins(plan, measurer, cost), not plan.dollars and (final or not plan.provisional)
    if plan.compares and is_affordable:
        require(twins.eased_task(tree))
    if cost.is_work and not found.is_timed:
        found = replace(found, first_call="unchecked")
        if is_affordable and claim.is_large and trusted == rival:  # Twins are built anew, which a small gain is spared.
            measurer.context.progress.doing("Timing a single round of the benchmark")
            if of_a_round := twins.judge_first_round(label, tree, rival, pairs, claim):
                require(of_a_round.objection)
                found, finding = replace(found, first_call="single round"), of_a_round
    return replace(found, first_call_ratio=finding.true_ratio)


def _claim(plan: Plan, cost: Cost, pairs: Sequence[PairedRuns], is_tuned: bool) -> Claim:
    saved = own_clock.claimed_share(cost, pairs, plan.baseline.values)
    is_confirmed = is_tuned or (not plan.calibrates and own_clock.process_confirms(cost, pairs))
    return Claim(saved, is_confirmed, plan.calibrates, plan.settings.allow_setup or 0)


def _time_calls(
    plan: Plan, measurer: Measurer, label: str, inspection: Inspection, rival: str, replay: Replay, claim: Claim
) -> tuple[Finding, float]:
    """One timing of each side clears a candidate. To find anything against it takes several, as they are noisy."""
    ours, theirs = [replay], [_rivals_calls(plan, measurer, label, inspection, rival)]
    while True:
        new, old = own_clock.fastest(ours), own_clock.fastest(theirs)
        finding = own_clock.judge_calls(new, old, claim)
        needed = _TIMINGS if finding.objection and not plan.provisional else _FEW_TIMINGS
        if len(ours) >= needed or not (finding.objection or finding.true_ratio):
            return finding, new.setup_seconds - old.setup_seconds
        measurer.context.progress.doing("Timing its calls in a fresh process")
        theirs.append(_timed(measurer, f"{label}/rival's calls {len(theirs)}", inspection, rival))
        ours.append(_timed(measurer, f"{label}/calls {len(ours)}", inspection, inspection.tree))


def _rivals_calls(plan: Plan, measurer: Measurer, label: str, inspection: Inspection, rival: str) -> Replay:
    is_known = rival == measurer.project.original and inspection.seeds[0] == plan.baseline.runs[0].seed
    return (is_known and plan.baseline.replay) or _timed(measurer, f"{label}/rival's calls", inspection, rival)


def _timed(measurer: Measurer, label: str, inspection: Inspection, tree: str) -> Replay:
    return measurer.inspect(label, None, replace(inspection, kind="time calls", tree=tree)).details.replay or Replay()
