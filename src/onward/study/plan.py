"""What the baseline implies for the run: how to confirm gains, the caps on candidates, and the time to reserve."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median

from onward.config.optimize import OptimizeSettings
from onward.config.settings import USER
from onward.formats.figures import count, duration, figure
from onward.formats.quantities import ReferenceUnit
from onward.journal.records import Details, Evaluation, OutputComparison, Replay
from onward.runs.budget import Budget
from onward.study.comparison import FEWEST_PAIRS
from onward.study.cost import Cost, cost_of
from onward.study.duet import Pairing
from onward.study.evaluate import BaselineProfile
from onward.study.final_rule import HOLDOUT_PAIRS, TAIL_RUNS
from onward.study.keep_rule import (
    EXACT_PAIRS,
    FEWEST_FOR_A_VERDICT,
    Evidence,
    KeepRule,
    Patience,
    affordable_pairs,
    pairs_to_confirm,
    pairs_to_keep,
    smallest_gains,
)
from onward.study.metrics.metric import Readings
from onward.study.paired import Scale, varies
from onward.study.pool import last_round
from onward.study.state import StudyState
from onward.study.story import of_skipped
from onward.workspace.sandbox.process import Caps

DEFAULT_EXPERIMENTS = 30
BASELINE_REPEATS = 5
COSTLY_BASELINE_REPEATS = 3
_VERIFYING_RUNS = 10  # Verifying the final patch takes about as long as so many.
_SPARE_SHARE = 0.1
_ABLATION_PAIRS = 4
_ABLATION_SHARE = 0.1
_COSTLY_SECONDS = 60
_ROOMY_EVALUATIONS = 150
_SLACK_SECONDS = 0.5
_CALIBRATION_SPREAD = 2.5  # timeit goes from 2 rounds to 5, so faster code can take so much longer.
_EVALUATIONS_TO_VERIFY = 3
_VERY_NOISY = 0.1
_LEAST_CAP_MB = 2048
_IDEA_SECONDS, _IDEA_DOLLARS = 30, 0.05
_IDEAS_FOR_A_PRIOR = 100
_SLIPS = 8
"""Evaluations for the pairs that a true gain loses on its way to a proof."""


@dataclass(frozen=True)
class Baseline:
    runs: list[Evaluation]
    check: Evaluation | None
    holdout: Evaluation | None
    warm_up: Evaluation | None = None
    """A first run that was unlike the others. It shows what the command does, but not its value or its time."""
    cost: Cost | None = None
    outputs: OutputComparison | None = None
    replay: Replay | None = None
    """These two say what can be compared, if the metric is a cost."""
    pairing: Pairing = field(default_factory=Pairing)

    @property
    def duet(self) -> bool:
        """Whether pairs may share a core. Only the ratio of a duet's two values means anything."""
        return self.pairing.duet

    @property
    def pair_noise(self) -> float | None:
        """The standard deviation of a pair's log ratio, in the chosen way, if it was measured."""
        return self.pairing.noise

    def allows_duet(self, *solo_runs: Evaluation) -> bool:
        """Whether the trees that made these runs, one each, may be halves of a duet."""
        return self.pairing.allows(solo_runs)

    @property
    def values(self) -> list[float]:
        return [each.value for each in self.runs if each.value is not None]

    @property
    def compared(self) -> list[str]:
        outputs, replay = self.outputs or OutputComparison(), self.replay or Replay()
        parts = [
            outputs.lines and f"{count(outputs.lines, 'line')} of output",
            outputs.files and count(outputs.files, "written file"),
            replay.calls and f"{count(replay.calls, 'recorded call')} with {count(replay.neighbours, 'nearby input')}",
        ]
        return [each for each in parts if each]

    @property
    def skipped(self) -> list[str]:
        return [why for each in (self.outputs, self.replay) if each for why in each.skipped]

    @property
    def has_results(self) -> bool:
        """Whether comparing with the original can tell right code from wrong."""
        return any(each and each.has_results for each in (self.outputs, self.replay))

    @property
    def is_broken(self) -> bool:
        """Whether every run gave 0 for an error, so that any code that works is better."""
        return all((found := Readings.of(each)) and found.gave_up for each in self.runs)


def is_warm_up(runs: list[Evaluation], sign: int) -> bool:
    """Whether the first run was far worse or far slower than the others, as when it filled a cache."""

    def stands_out(first: float, *others: float) -> bool:
        return first - max(others) > max(5 * (max(others) - min(others)), 0.1 * abs(median(others)))

    return stands_out(*(-sign * (each.value or 0) for each in runs)) or (
        runs[0].seconds > _SLACK_SECONDS and stands_out(*(each.seconds for each in runs))
    )


def with_spare(least: float, budget: float) -> float:
    """What is set aside for a final measurement that takes at least so long."""
    return 1.1 * least + min(3 * least, _SPARE_SHARE * budget)


def is_costly(settings: OptimizeSettings, run: Evaluation, max_cost: float | None) -> bool:
    """Whether confirming each gain at once would eat the budget."""
    if settings.confirm != "auto":
        return settings.confirm == "end"
    if max_cost is not None and run.cost_usd * _ROOMY_EVALUATIONS > max_cost:
        return True
    if settings.max_time:
        return run.details.elapsed * _ROOMY_EVALUATIONS > settings.max_time
    return run.details.elapsed >= _COSTLY_SECONDS


@dataclass(frozen=True)
class Plan:
    """How this study measures, which follows from its settings and its baseline."""

    settings: OptimizeSettings
    baseline: Baseline
    provisional: bool
    priced: bool
    """Whether the model's calls count toward --max-cost."""

    @property
    def most_experiments(self) -> int | None:
        """A run that was given a budget uses it up. One with none, or with one that nothing draws on, must end."""
        settings = self.settings
        dollars = settings.max_cost if self.priced or self.dollars else None
        budgets = [settings.experiments, settings.max_time, dollars]
        budgets += [settings.token_budget, settings.max_steps] if settings.has_model else []
        is_endless = settings.model != USER and all(each is None for each in budgets)
        return DEFAULT_EXPERIMENTS if is_endless else settings.experiments

    @cached_property
    def evidence(self) -> Evidence:
        baseline, values = self.baseline, self.baseline.values
        is_cost = baseline.cost or cost_of(self.settings, baseline.runs)
        scale = Scale(is_ratio=bool(is_cost) and varies(values) and min(values) > 0)
        pair_noise = baseline.pair_noise if scale.is_ratio else None
        return Evidence.of_baseline([value * self.settings.sign for value in values], scale, pair_noise)

    def rule(self, state: StudyState, evidence: Evidence | None = None) -> KeepRule:
        """As it stands now, or with the `evidence` of the moment when a proposal was made."""
        evidence, settings = evidence or state.evidence, self.settings
        prior = evidence.prior(each.gains for each in state.ideas[-_IDEAS_FOR_A_PRIOR:] if not each.combines)
        min_gain = evidence.scale.size(settings.min_gain_at(evidence.level), evidence.level)
        return KeepRule(evidence, prior, settings.error_rate, min_gain)

    def patience(self, budget: Budget, state: StudyState, *, is_last: bool = False) -> Patience:
        """Pairs are worth their while as long as they cost less than a new idea, in time and in money."""
        wanted, noisy, pooled = self.settings.experiments, state.evidence.noisy, len(state.pooled)
        ideas = None if is_last or wanted is None else max(wanted - state.counted + 1, 1)
        proof = self.proof_evaluations(state.evidence)
        seconds = budget.seconds_left - self.closing_seconds(noisy) - proof * self.seconds
        seconds = (seconds - (ideas or 0) * budget.call_seconds) * self.crowd
        dollars = budget.dollars_left - self.closing_dollars(noisy) - proof * self.dollars
        in_time = affordable_pairs(2 * self.seconds, max(_IDEA_SECONDS, budget.call_seconds), seconds, ideas, pooled)
        in_money = (
            affordable_pairs(2 * self.dollars, _IDEA_DOLLARS, dollars, ideas, pooled) if self.dollars else math.inf
        )
        return Patience.of(min(in_time, in_money))

    def idea_evaluations(self, state: StudyState) -> int:
        """The least that makes another idea worth having: room for its proof, or for its place in the pool's."""
        if self.provisional or not state.evidence.noisy:
            return self.keep_evaluations(state.evidence)
        return 1 + 2 * FEWEST_FOR_A_VERDICT + self.proof_evaluations(state.evidence)

    def proof_evaluations(self, evidence: Evidence) -> int:
        """What the proof of the pool's last combination needs, beside what is set aside for the end anyway."""
        spare = 0 if self.dollars else int(self.spare_seconds() / self.seconds)
        return 0 if self.provisional or not evidence.noisy else max(self.keep_evaluations(evidence) + _SLIPS - spare, 0)

    @property
    def seconds(self) -> float:
        """For one evaluation."""
        return float(median(each.details.elapsed for each in self.baseline.runs))

    @property
    def dollars(self) -> float:
        return fmean(each.cost_usd for each in self.baseline.runs)

    @property
    def longest_seconds(self) -> float:
        """A candidate that takes longer has bought its gain with time."""
        settings = self.settings
        slowdown = settings.max_slowdown * (_CALIBRATION_SPREAD if self.calibrates else 1)
        longest = max(each.seconds for each in self.baseline.runs) * slowdown + _SLACK_SECONDS
        return min(longest + (settings.allow_setup or 0), settings.timeout or math.inf)

    @property
    def cost(self) -> Cost | None:
        return self.baseline.cost

    @property
    def compares(self) -> bool:
        """Whether a candidate must behave as the original does."""
        return bool(self.cost) and not self.settings.allow_different_results

    @property
    def calibrates(self) -> bool:
        """Whether the benchmark fits its rounds to a time, so that its length says nothing about the code."""
        return bool(self.baseline.outputs and self.baseline.outputs.calibrates)

    @property
    def scale(self) -> ReferenceUnit | None:
        """How the baseline printed the metric, if it did."""
        found, name = Readings.of(self.baseline.warm_up or self.baseline.runs[0]), self.settings.metric
        return found.scale(name) if found and found.form(name) != "measured" else None

    @property
    def alone(self) -> bool:
        """Whether the metric is measured with nothing else going on."""
        is_timed = self.settings.is_about_speed or bool(self.scale and self.scale.first.is_timed)
        return is_timed if self.settings.alone is None else self.settings.alone

    @property
    def crowd(self) -> int:
        """How many evaluations may share a machine."""
        return 1 if self.alone else self.settings.workers

    @property
    def build_seconds(self) -> float:
        return self._habits().get("build", Details()).seconds

    @property
    def other_seconds(self) -> float:
        """For one build and one check."""
        return sum(details.seconds for name, details in self._habits().items() if name in ("build", "check"))

    @property
    def profiled(self) -> bool:
        """Whether the card has a profile. Where evaluations are dear, one is made only on demand."""
        is_a_cost = self.settings.is_about_speed or bool(self.cost and self.cost.resource != "size")
        is_cheap = not (self.provisional or self.dollars)
        return bool(self.settings.profile or (is_a_cost and is_cheap and self.settings.edit))

    def closing_pairs(self, noisy: bool) -> int:
        if not noisy:
            return EXACT_PAIRS
        return pairs_to_confirm(self.settings.error_rate) if self.provisional else FEWEST_PAIRS

    def least_closing(self, noisy: bool) -> tuple[float, float]:
        """The seconds and dollars of a final measurement in which everything is clear at once."""
        runs, check, holdout = 2 * self.closing_pairs(noisy) + 1, self.baseline.check, self.baseline.holdout
        seconds = (runs + _VERIFYING_RUNS * bool(self.cost) / (1 + self.provisional)) * self.seconds
        dollars = runs * self.dollars + (check.cost_usd if check else 0)
        if holdout:
            holdouts = 1 if holdout.value is None else 2 * HOLDOUT_PAIRS
            seconds, dollars = seconds + holdouts * holdout.seconds, dollars + holdouts * holdout.cost_usd
        return seconds + self.other_seconds, dollars

    def closing_seconds(self, noisy: bool) -> float:
        """With time to spare, for a test that is undecided or a patch of which only a part passes."""
        return with_spare(self._surely_closing(noisy), self.settings.max_time or 0)

    def spare_seconds(self) -> float:
        """That time to spare. The proof of the pool's last combination may use it, as that decides the patch."""
        return self.closing_seconds(noisy=True) - with_spare(self._surely_closing(noisy=True), 0)

    def _surely_closing(self, noisy: bool) -> float:
        return self.least_closing(noisy)[0] + self._closing_tail_runs(noisy) * self.seconds

    def _closing_tail_runs(self, noisy: bool) -> int:
        return TAIL_RUNS - FEWEST_PAIRS if noisy and not self.provisional else 0

    def ablation_seconds(self, kept: int, noisy: bool) -> float:
        """The time set aside for it. Ideas matter more, so it gets only a share of a night."""
        pairs = _ABLATION_PAIRS if noisy and not self.provisional else 1
        wanted = kept * ((2 * pairs + 1) * self.seconds + self.other_seconds) if kept > 1 else 0
        return min(wanted, _ABLATION_SHARE * (self.settings.max_time or 0))

    def last_round_seconds(self, state: StudyState, patience: Patience) -> float:
        """The time set aside for measuring the pool further, likewise."""
        wanted = 0 if self.provisional else 2 * last_round(len(state.pooled), patience) * self.seconds
        return min(wanted, _ABLATION_SHARE * (self.settings.max_time or 0))

    def closing_dollars(self, noisy: bool) -> float:
        return self.least_closing(noisy)[1] + self._closing_tail_runs(noisy) * self.dollars

    def short_of(
        self, budget: Budget, noisy: bool, evaluations: int, seconds: float = 0, beside: int = 0
    ) -> str | None:
        """The limit that would leave too little for the closing measurement after so many evaluations and seconds.

        `beside` counts the evaluations of other workers.
        """
        in_a_row = evaluations + beside * self.alone
        if seconds + in_a_row * self.seconds + self.closing_seconds(noisy) > budget.seconds_left:
            return "--max-time"
        cost = (evaluations + beside) * self.dollars + self.closing_dollars(noisy)
        return "--max-cost" if cost and cost > budget.dollars_left else None

    def keep_evaluations(self, evidence: Evidence) -> int:
        pairs = 0 if self.provisional else pairs_to_keep(evidence, self.settings.error_rate)
        return 1 + 2 * pairs + _EVALUATIONS_TO_VERIFY * bool(self.cost)

    def baseline_profile(self) -> BaselineProfile:
        settings, habits = self.settings, self._habits()
        default_seconds = {
            name: 3 * details.seconds + 30 + (settings.allow_setup or 0) for name, details in habits.items()
        }
        default_seconds["run"] = max(1.3 * self.longest_seconds, self.longest_seconds + 5)
        default_seconds["build"] = max(default_seconds.get("build", 0), 120)
        crowds = {name: self.crowd if name == "run" else settings.workers for name in habits}
        caps = {
            name: Caps(
                settings.timeout or math.ceil(default_seconds[name] * crowds[name]),
                settings.max_memory or max(_LEAST_CAP_MB, 4 * details.peak_mb),
                settings.max_disk or max(_LEAST_CAP_MB, 4 * details.disk_mb),
            )
            for name, details in habits.items()
        }
        writes = {name: frozenset(details.writes) for name, details in habits.items()}
        check = habits.get("check", Details())
        of_check = check.printed, check.gives_metric, check.tests_passed
        return BaselineProfile(caps, writes, *of_check, self.alone, self.compares, self.seconds, self.cost)

    def describe(self, seconds_left: float, patience: Patience) -> list[str]:
        settings, evidence = self.settings, self.evidence
        level, scale = median(self.baseline.values), self.scale
        value = f"{figure(level)} {scale.first.unit_name if scale else ''}".strip()
        spread = evidence.in_units(evidence.solo_noise / math.sqrt(2))
        noise = f"± {figure(spread, 2)}" if evidence.noisy else "with no noise"
        limits = [] if self.most_experiments is None else [f"up to {count(self.most_experiments, 'experiment')}"]
        if seconds_left < math.inf:
            each = self.seconds * (1 + 2 * patience.usual if evidence.noisy and not self.provisional else 1)
            ideas = (seconds_left - self.closing_seconds(evidence.noisy)) / (each + self.build_seconds)
            ideas *= self.crowd
            limits.append(f"time for {max(int(ideas), 0)} ideas if the model were instant")
        end = "`onward finish`" if settings.model == USER else "the budget ends"
        lines = [
            f"Baseline: {settings.metric} = {value} {noise}, at {duration(self.seconds)} an evaluation.",
            f"Plan: {', '.join(limits) or f'until {end}'}; {self._reach(patience)}.",
            *self.baseline.pairing.describe(),
            f"A keep may take {duration(self.longest_seconds)} (--max-slowdown), and the time-out is "
            f"{duration(self.baseline_profile().caps['run'].seconds)}.",
        ]
        if self.compares and (compared := self.baseline.compared):
            lines.append(f"A keep must behave as the original does, in {' and '.join(compared)}.")
        if self.compares and self.baseline.skipped:
            lines.append(f"Not compared: {of_skipped(self.baseline.skipped)}.")
        if scale and not scale.is_settled:
            lines.append(
                f"The comma in {scale.first.text} is counted as a separator of thousands. A result that would rank "
                "otherwise under a decimal comma fails, so it is better to print no comma."
            )
        if level and evidence.in_units(evidence.noise) > _VERY_NOISY * math.sqrt(2) * abs(level):
            lines.append("That is a lot of noise. A quieter machine or a longer measurement would find smaller gains.")
        if settings.workers > 1 and self.alone:
            lines.append(
                "The metric is measured with nothing else running on its machine, so there the workers overlap only "
                "builds, checks and model calls. If they cannot disturb each other, pass --no-alone."
            )
        if self.provisional:
            why = "You chose --confirm end" if settings.confirm == "end" else "Evaluations are costly for this budget"
            lines.append(
                f"{why}, so each experiment gets one evaluation and keeps are provisional. At the "
                f"end the whole patch must beat the original in {self.closing_pairs(evidence.noisy)} fresh pairs. "
                f"A useless patch passes at most {settings.error_rate:.0%} of the time; single keeps prove nothing."
            )
        return lines

    def stakes(self) -> tuple[str, str] | None:
        """What a keep takes at least, and the gain that it can prove, if the metric is a noisy cost."""
        evidence = self.evidence
        if self.provisional or not (evidence.noisy and evidence.scale.is_ratio):
            return None
        seconds = (self.keep_evaluations(evidence) + _VERIFYING_RUNS) * self.seconds + self.other_seconds
        patience = Patience.of(_IDEA_SECONDS / (2 * self.seconds))
        return duration(seconds), f"{smallest_gains(evidence, self.settings.error_rate, patience)[0]:.1%}"

    def _reach(self, patience: Patience) -> str:
        """What this run can find."""
        evidence = self.evidence

        def size(gain: float) -> str:
            amount = self.settings.min_gain_at(evidence.level) + evidence.in_units(gain)
            return f"{amount / abs(evidence.level):.1%}" if evidence.level else figure(amount, 2)

        if not evidence.noisy:
            least = f"gains from {size(0)}" if self.settings.min_gain_at(evidence.level) else "any gain"
            return f"{least} can be detected"
        if self.provisional:
            return f"gains from about {size(2 * evidence.solo_noise)} can be detected"
        alone, pooled = smallest_gains(evidence, self.settings.error_rate, patience)
        return f"a gain of about {size(alone)} can be detected alone, and several of {size(pooled)} together"

    def _habits(self) -> dict[str, Details]:
        """The most that each command took and all that it wrote, on the original."""
        runs = [each.details for each in (self.baseline.warm_up, *self.baseline.runs) if each]
        run = Details(
            seconds=max(each.seconds for each in runs),
            peak_mb=max(each.peak_mb for each in runs),
            disk_mb=max(each.disk_mb for each in runs),
            writes=[kind for each in runs for kind in each.writes],
        )
        others = {str(each.command): each.details for each in (self.baseline.check, self.baseline.holdout) if each}
        return {"run": run} | others | ({"build": runs[0].build} if runs[0].build else {})
