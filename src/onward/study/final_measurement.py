"""Everything that one tree must pass to be a study's result, measured afresh beside the original."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import median
from typing import TypeVar

from onward.formats.figures import count, figure
from onward.journal.records import Command, Evaluation, OutputComparison, Replay
from onward.study import duet, moves
from onward.study.baseline import holdout_result
from onward.study.cases import CaseMatcher
from onward.study.comparison import FEWEST_PAIRS, PairedTest
from onward.study.equivalence.protocol import Inspection
from onward.study.facts import Checks, Closing, Gain, Holdout
from onward.study.final_rule import (
    HOLDOUT_PAIRS,
    Effort,
    GainEstimate,
    NoGain,
    Regression,
    frugal_gain,
    holdout_verdict,
    mean_gain,
)
from onward.study.keep_rule import Pair, pairs_to_confirm
from onward.study.measure import EvaluationFailed, Measurer, value_of
from onward.study.paired import varies
from onward.study.plan import Plan
from onward.study.second_opinion import FinalDecision, decide
from onward.study.state import StudyState
from onward.study.tuning.values import point_of, with_point
from onward.study.verification import Verification, verify

_TRIES = 3  # A night's work must not be lost to a hiccup, of which many runs will meet one.
_HANGS, _CRASHES = 2, 4  # So many are no hiccups, if the original has none.
_ERROR_RATE = 0.05
_NEGLIGIBLE_TIME = 0.02
_COSTLY_HOLDOUT_SECONDS = 30
_DRAWS_ON_CHANCE = re.compile(r"^\+.*(random|rand\b|seed|shuffle|uuid|getpid)", re.I | re.M)

T = TypeVar("T")
Stage = Callable[["FinalMeasurement"], object]


class Rejected(Exception):
    """A tree has failed its final measurement. `stage` tells whether another tree has the same fault."""

    def __init__(self, reason: str, stage: Stage | None, by_holdout: bool = False) -> None:
        super().__init__(reason)
        self.stage, self.by_holdout = stage, by_holdout


@dataclass
class FinalMeasurement:
    """Each stage is made once, and raises `EvaluationFailed`, `NoGain` or `Regression` if the tree fails it."""

    plan: Plan
    state: StudyState
    measurer: Measurer
    label: str
    tree: str
    _alone: int = 0

    def result(self) -> Closing:
        """Raises `Rejected`. The holdout goes first, so that the budget for the rest is left for a part."""
        holdout, checks = self._passing(FinalMeasurement.holdout, by_holdout=True)
        self._passing(FinalMeasurement.usual_gain)
        check = self._passing(FinalMeasurement.check)
        verified = self._passing(FinalMeasurement.verification)
        estimate = self._passing(FinalMeasurement.mean_gain)

        baseline, best = estimate.baseline * self.state.sign + 0.0, estimate.best * self.state.sign + 0.0
        gain: Gain = {"low": estimate.low, "high": estimate.high, "confidence": estimate.confidence}
        if ratio := verified.first_call_ratio:
            checks, best = replace(checks, printed_best=best), baseline * ratio**-self.state.sign
            gain = {"low": abs(best - baseline), "high": abs(best - baseline), "confidence": 0.0}
        outputs, replay = verified.outputs or OutputComparison(), verified.replay or Replay()
        if (decision := self._decision).ordinary and not (estimate.of_mean or ratio):
            shares = (100 * each / abs(baseline) for each in decision.ordinary)
            in_turn = dict(zip(("percent", "low", "high"), shares, strict=True)) if baseline else None
            checks = replace(checks, decided_by=decision.by, duets=decision.duets, in_turn=in_turn)
        checks = replace(
            checks,
            pairs=len(estimate.pairs),
            runs=len(self._runs) * self._may_have_a_tail(),
            of_mean=estimate.of_mean,
            check=bool(check),
            tests_passed=check.details.tests_passed if check else None,
            output_lines=outputs.lines,
            output_files=outputs.files,
            calls=replay.calls,
            neighbours=replay.neighbours,
            not_compared=(*outputs.skipped, *replay.skipped),
            different_results_allowed=bool(self.plan.cost) and not self.plan.compares,
            own_clock=verified.is_timed,
            first_call=verified.first_call,
        )
        moved = (
            *moves.of_the_process(self._halves(estimate), self.plan.settings.metric, self.plan.calibrates),
            *moves.of_start_up(self.plan.baseline.replay, verified.setup_seconds),
            *moves.of_the_worst_run(estimate, self.scores(), self.state.sign),
        )
        return Closing(
            self.tree, baseline, best, len(self.state.experiments), gain, holdout, checks=checks, moved=moved
        )

    def passes(self, stage: Stage) -> bool:
        """A tree that gains nothing has none of the faults that are found in a gain."""
        try:
            stage(self)
        except (EvaluationFailed, Regression, NoGain) as failure:
            return isinstance(failure, NoGain)
        return True

    def holdout(self) -> tuple[Holdout | None, Checks]:
        plan, sign = self.plan, self.state.sign
        if (before := plan.baseline.holdout) is None:
            return None, Checks()
        if before.value is None:
            self._doing("Running the holdout on")
            after = self.measurer.patiently(self._name("holdout"), None, self.tree, "holdout", before.seed, _TRIES)
            self.measurer.require(holdout_result(after))
            return {"baseline": None, "best": after.value}, Checks(holdout="passed")
        most = min(Effort.at(before.seconds, before.cost_usd).most_pairs // 4, 4 * FEWEST_PAIRS)
        if plan.provisional or before.seconds > _COSTLY_HOLDOUT_SECONDS:
            most = pairs_to_confirm(_ERROR_RATE)
        negligible = _NEGLIGIBLE_TIME if plan.cost and plan.cost.resource != "size" else 0
        verdict, pairs = holdout_verdict(partial(self.pair, command="holdout"), before.value * sign, most, negligible)
        best, baseline = (median(side) * sign + 0.0 for side in zip(*pairs, strict=True))
        if verdict == "worse":
            measured = count(len(pairs), "pair")
            raise Regression(f"it makes the holdout worse, from {figure(baseline)} to {figure(best)} over {measured}")
        return {"baseline": baseline, "best": best}, Checks(holdout=verdict, holdout_pairs=len(pairs))

    def usual_gain(self) -> GainEstimate:
        return self._usual_gain

    def check(self) -> Evaluation | None:
        if not self.plan.settings.check:
            return None
        self._doing("Checking")
        return self.measurer.require(self.measurer.check(self._name("check"), None, self.tree, 2))

    def verification(self) -> Verification:
        name, halves = self._name("verification"), self._deciding_halves()
        return verify(self.plan, self.measurer, name, self.tree, self.state.original, halves, final=True)

    def mean_gain(self) -> GainEstimate:
        if not self._may_have_a_tail():
            return self._usual_gain
        is_rate = bool(self.plan.cost and self.plan.cost.is_rate)
        effort = self._effort
        if self._decision.duets:  # On a machine that is so busy, more pairs in turn would tell little.
            effort = replace(effort, most_pairs=2 * FEWEST_PAIRS)
        estimate = mean_gain(self._usual_gain, self, effort, self._error_rate, is_rate)
        self._require_reliability()
        return estimate

    def steadiness(self) -> None:
        if self.mean_gain().of_mean:
            raise Regression

    def on_seed(self, command: Command, seed: int) -> None:
        """The one evaluation that another tree has failed. On a new seed, a rare fault would go unseen."""
        measurer, name = self.measurer, self._name(f"{command} on seed {seed}")
        if command in ("outputs", "replay"):
            project, params = measurer.project, self.plan.settings.params
            original = with_point(project, params, project.original, point_of(project, params, self.tree))
            measurer.require(measurer.inspect(name, None, Inspection(command, self.tree, original, (seed,))))
            return
        if command == "check" and not measurer.ledger.evaluation(name):  # It may read what the run writes.
            measurer.ledger.set_aside(f"{name}/outputs")
            measurer.once(f"{name}/outputs", None, self.tree, seed=seed)
        measurer.require(measurer.patiently(name, None, self.tree, command, seed, _TRIES))

    def pair(self, number: int, command: Command = "run") -> Pair | None:
        name = self._name(f"{'holdout ' * (command == 'holdout')}pair {number}")
        is_reserved = number <= (HOLDOUT_PAIRS if command == "holdout" else self.plan.closing_pairs(noisy=True))
        if not (is_reserved or self.measurer.has_begun(name) or self._has_room(2, command)):
            return None
        self._doing("Measuring" if command == "run" else "Running the holdout on", f", pair {number}")
        ours, theirs = self.measurer.pair(name, None, self.tree, self.state.original, _TRIES, command)
        if command == "run":
            run = self.measurer.halves_of(name)[0]
            self._runs.setdefault(run.seed, value_of(run))
        return ours * self.state.sign, theirs * self.state.sign

    def _duet(self, number: int) -> Pair | None:
        """`None` also if the two cannot share a core."""
        name, trees = self._name(f"duet {number}"), (self.tree, self.state.original)
        if not (self._may_share_a_core and (self.measurer.has_begun(name) or self._has_room(2))):
            return None
        self._doing("Measuring", f", duet {number}")
        ours, theirs = self.measurer.pair(name, None, *trees, _TRIES, duet=True)
        is_duet = self.measurer.halves_of(name)[0].details.in_duet
        return (ours * self.state.sign, theirs * self.state.sign) if is_duet else None

    def _matched(self, matcher: CaseMatcher, number: int) -> Pair:
        ours, theirs = matcher.match(*self.measurer.halves_of(self._name(f"pair {number}")))
        return ours * self.state.sign, theirs * self.state.sign

    def scores(self) -> list[float]:
        return [value * self.state.sign for value in self._runs.values()]

    def run_alone(self) -> bool:
        if not self._has_room(1):
            return False
        self._doing("Looking for rare bad runs of", f", run {len(self._runs) + 1}")
        self._alone += 1
        name = self._name(f"alone {self._alone}")
        run = self.measurer.patiently(name, None, self.tree, "run", None, 2 * _TRIES)
        if run.failure and self.measurer.once(f"{name}/original", None, self.state.original, seed=run.seed).failure:
            self._runs[run.seed] = median(self._runs.values())  # The benchmark itself fails on this seed.
        else:
            self._runs[run.seed] = value_of(self.measurer.require(run))
        return True

    def worst_again(self, attempt: int) -> Pair | None:
        seed = min(self._runs, key=lambda each: self._runs[each] * self.state.sign)
        if not self._has_room(2):
            return None
        ours, theirs = (
            self.measurer.once(self._name(f"seed {seed}/{attempt}/{tree[:12]}"), None, tree, seed=seed).value
            for tree in (self.tree, self.state.original)
        )
        return None if ours is None or theirs is None else (ours * self.state.sign, theirs * self.state.sign)

    @property
    def _usual_gain(self) -> GainEstimate:
        return self._decision.estimate

    @cached_property
    def _decision(self) -> FinalDecision:
        plan, baseline = self.plan, self.plan.baseline
        min_gain = plan.settings.min_gain_at(median(baseline.values))
        if baseline.is_broken:
            pairs = [pair for number in (1, 2) if (pair := self.pair(number))]
            if all(ours < theirs == 0 for ours, theirs in pairs):  # It works, where the original gives 0 for an error.
                return FinalDecision(GainEstimate.of_median(pairs, min(pairs)[0], max(pairs)[0], 1.0))
        if plan.provisional:
            return FinalDecision(frugal_gain(self.pair, plan.settings.error_rate, min_gain, self._is_exact))
        test = PairedTest(1, self._error_rate, self._effort.most_pairs, self.state.evidence.scale.is_ratio)
        duets = self._duet if baseline.duet else None
        matched = partial(self._matched, CaseMatcher(baseline.runs)) if baseline.runs[0].details.cases else None
        return decide(self.pair, duets, matched, test, min_gain, self._is_exact)

    @cached_property
    def _may_share_a_core(self) -> bool:
        runs = ([each for each in self._runs_of(tree) if not each.failure] for tree in (self.tree, self.state.original))
        return self.plan.baseline.allows_duet(*map(duet.typical, runs))

    @cached_property
    def _runs(self) -> dict[int, float]:
        """The first value that this tree has given on each seed, in the whole study."""
        return {each.seed: each.value for each in reversed(self._runs_of(self.tree)) if each.value is not None}

    @property
    def _effort(self) -> Effort:
        return Effort.at(self._seconds, self.plan.dollars)

    @cached_property
    def _seconds(self) -> float:
        """For one evaluation. A patch that searches for a better score may take far longer than the original."""
        first = next((each.details.elapsed for each in self._runs_of(self.state.incumbent) if not each.failure), 0)
        return first if first > 2 * self.plan.seconds else self.plan.seconds

    @property
    def _error_rate(self) -> float:
        return min(self.plan.settings.error_rate, _ERROR_RATE)

    def _require_reliability(self) -> None:
        """A run that fails is made again, which must not hide a patch that hangs or crashes now and then."""
        original = self.state.original
        if not self._failures(self.tree) or self._failures(original):
            return
        while len(self._runs) < 2 * self._effort.tail_runs and self.run_alone():
            pass
        failures = self._failures(self.tree)
        if sum(each.details.status is None for each in failures) < _HANGS:
            if len(failures) < _CRASHES:
                return
            for number in range(len(self._runs_of(original)), len(self._runs)):
                if (
                    not self._has_room(1)
                    or self.measurer.once(self._name(f"original {number}"), None, original).failure
                ):
                    return
        how_often = f"in {len(failures)} of {len(self._runs)} runs, and never on the original"
        raise Regression(f"{how_often}, {EvaluationFailed(failures[0])}")

    def _runs_of(self, tree: str) -> list[Evaluation]:
        """Not those in duets, which had half a core."""
        evaluations = self.measurer.ledger.labelled_evaluations().values()
        return [
            each for each in evaluations if each.tree == tree and each.command == "run" and not each.details.in_duet
        ]

    def _failures(self, tree: str) -> list[Evaluation]:
        return [each for each in self._runs_of(tree) if each.failure]

    def _is_exact(self, pairs: Sequence[Pair]) -> bool:
        theirs = [*self.plan.baseline.values, *(score * self.state.sign for _, score in pairs)]
        return not (self.state.evidence.noisy or varies([ours for ours, _ in pairs]) or varies(theirs))

    def _may_have_a_tail(self) -> bool:
        """A value that always repeats is trusted to, unless it is a rounded time or the patch brings in chance."""
        plan, usual = self.plan, self._usual_gain
        if plan.provisional or usual.high < 0:
            return False
        patch = self.measurer.project.diff(self.state.original, self.tree)
        return usual.confidence < 1 or bool(plan.cost and plan.cost.is_time) or bool(_DRAWS_ON_CHANCE.search(patch))

    def _has_room(self, evaluations: int, command: Command = "run") -> bool:
        """Beside what the later stages need."""
        plan, budget = self.plan, self.measurer.context.budget
        seconds, dollars = plan.least_closing(self.state.evidence.noisy)
        if command == "holdout" and (holdout := plan.baseline.holdout):
            more = evaluations - 2 * HOLDOUT_PAIRS
            seconds, dollars = seconds + more * holdout.seconds, dollars + more * holdout.cost_usd
        else:
            seconds, dollars = (evaluations + 2) * self._seconds + plan.other_seconds, evaluations * plan.dollars
        return seconds <= budget.seconds_left and dollars <= max(budget.dollars_left, 0)

    def _passing(self, stage: Callable[["FinalMeasurement"], T], by_holdout: bool = False) -> T:
        try:
            return stage(self)
        except NoGain as failure:  # To try one part after another for a gain would find one by luck.
            raise Rejected(str(failure), None) from failure
        except Regression as failure:
            raise Rejected(str(failure), stage, by_holdout) from failure
        except EvaluationFailed as failure:
            test = self._test_for(failure.evaluation, stage)
            raise Rejected(f"on a fresh copy, {failure}", test, by_holdout) from failure

    def _test_for(self, failed: Evaluation, stage: Stage) -> Stage | None:
        """What tells whether another tree has the same fault. `None` if this one does not show it again."""
        holdout = self.plan.baseline.holdout
        if failed.command == "time calls" or (failed.command == "holdout" and holdout and holdout.value is None):
            return stage
        if failed.command != "outputs":
            return partial(FinalMeasurement.on_seed, command=failed.command, seed=failed.seed)
        latest = self._deciding_halves()[::-1][: 2 * FEWEST_PAIRS]  # Any of their outputs may have differed.
        tests = (partial(FinalMeasurement.on_seed, command="outputs", seed=ours.seed) for ours, _ in latest)
        return next((test for test in tests if not self.passes(test)), None)

    def _halves(self, estimate: GainEstimate) -> list[tuple[Evaluation, Evaluation]]:
        return [self.measurer.halves_of(self._name(f"pair {number + 1}")) for number in range(len(estimate.pairs))]

    def _deciding_halves(self) -> list[tuple[Evaluation, Evaluation]]:
        duets = [self.measurer.halves_of(self._name(f"duet {number + 1}")) for number in range(self._decision.duets)]
        return duets or self._halves(self._usual_gain)

    def _name(self, what: str) -> str:
        return f"{self.label}/{self.tree[:12]}/{what}"

    def _doing(self, verb: str, progress: str = "") -> None:
        self.measurer.context.progress.doing(f"{verb} the final patch{progress}")
