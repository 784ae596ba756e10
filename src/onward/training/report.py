"""What a training run has come to."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import groupby
from statistics import fmean
from typing import Any, Self

from pydantic import SerializeAsAny, ValidationInfo, field_validator

from onward.errors import UsageError
from onward.flows.statistics import ScoreEstimate, change
from onward.formats.figures import count, duration, figure
from onward.journal.curves import Curve, Figures, Point
from onward.journal.facts import Facts
from onward.journal.records import Run
from onward.journal.runs import Journal
from onward.runs.results import Result, ResultTable
from onward.training.plan import DirectorPlan, GrpoPlan, ResearcherPlan, SummariserPlan, TrainingConfig

BASELINE, WARM_START, GRPO = "baseline", "warm start", "GRPO"
PLANS: dict[str, type[TrainingConfig]] = {
    "director": DirectorPlan,
    "researcher": ResearcherPlan,
    "summarizer": SummariserPlan,
}
_FLAGS = {"director": "--director", "researcher": "--model", "summarizer": "--summary-model"}
_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 50


class TrainingFacts(Facts):
    """What a training run trains, how, and where it writes."""

    role: str = "model"
    plan: SerializeAsAny[TrainingConfig] | None = None
    processes: int = 1
    took_outputs_at: float | None = None
    """When it last resumed."""

    @field_validator("plan", mode="before")
    @classmethod
    def _of_its_role(cls, plan: Any, known: ValidationInfo) -> Any:
        """It is not checked again, as the files that it names may be gone."""
        return PLANS[known.data["role"]].model_construct(**plan) if isinstance(plan, dict) else plan


def plan_of(run: Run) -> TrainingConfig:
    if (plan := TrainingFacts.of(run).plan) is None:
        raise UsageError(f"Run {run.id} was stopped before it began. Start a new one.")
    return plan


@dataclass(frozen=True, kw_only=True)
class Training(Result):
    """The result of `train`: the curve, and how the adapter does on held-out examples."""

    role: str
    out: str
    curve: list[Point]
    """The steps."""
    evaluations: list[Point]
    _group: int

    @classmethod
    def of(cls, journal: Journal, run: Run) -> Self:
        points, plan = Curve(journal.database, run.id).points(), plan_of(run)
        return cls(
            **cls._fields(journal, run),
            role=TrainingFacts.of(run).role,
            out=plan.out,
            curve=[each for each in points if not each.held_out],
            evaluations=[each for each in points if each.held_out],
            _group=plan.group if isinstance(plan, GrpoPlan) else 0,
        )

    @classmethod
    def has_begun(cls, run: Run) -> bool:
        return TrainingFacts.of(run).plan is not None

    @classmethod
    def subject(cls, run: Run) -> str:
        return f"Train a {TrainingFacts.of(run).role}"

    @classmethod
    def outcome(cls, journal: Journal, run: Run, known: Result | None) -> tuple[str, str]:
        if not (means := [each.means for each in Curve(journal.database, run.id).points() if each.held_out]):
            return super().outcome(journal, run, known)
        name = next(iter(means[0]), "")
        return f"{name} {' → '.join(figure(each.get(name), 3) for each in means[:: len(means) - 1 or 1])}", ""

    @property
    def measure(self) -> str:
        """The figure that the training is about."""
        return "loss" if self.role == "summarizer" else "reward"

    @property
    def before(self) -> Figures:
        """The means on the held-out examples."""
        return self.evaluations[0].means if self.evaluations else {}

    @property
    def after(self) -> Figures:
        """Empty until the latest weights have been evaluated."""
        is_latest = self.evaluations and self.evaluations[-1].step >= len(self.curve)
        return self.evaluations[-1].means if is_latest else {}

    @property
    def start(self) -> Point | None:
        """The evaluation before the last phase, which a gain is measured from."""
        earlier = [each for each in self.evaluations if each.phase != self.evaluations[-1].phase]
        return earlier[-1] if earlier and self.after else None

    @property
    def change(self) -> ScoreEstimate | None:
        """In `measure`, over the last phase, example by example."""
        if self.start is None or len(self.start.figures) < 2:
            return None
        return change(*([each[self.measure] for each in point.figures] for point in (self.start, self.evaluations[-1])))

    @property
    def conclusion(self) -> str:
        if self._all_tied():
            return "In every group the rollouts had the same reward, so GRPO learned nothing. Try a stronger --policy."
        if (change := self.change) is None:
            return ""
        doubt = " That may be chance." if change.low <= 0 <= change.high else ""
        interval = f"95% interval {change.low:+.3f} to {change.high:+.3f}"
        return f"{self.evaluations[-1].phase} changed the {self.measure} by {change.value:+.3f} ({interval}).{doubt}"

    def _all_tied(self) -> bool:
        rewards = [each["reward"] for point in self.curve if point.phase == GRPO for each in point.figures]
        return bool(rewards) and all(each == rewards[at - at % self._group] for at, each in enumerate(rewards))

    def as_json(self) -> dict[str, Any]:
        warm = next((each.means for each in reversed(self.evaluations) if each.phase == WARM_START), {})
        names = dict.fromkeys([self.measure, *self.before])
        stages = {"before": self.before, **({"warm": warm} if warm else {}), "after": self.after}
        return {
            **super().as_json(),
            **self._pick("role", "out", "conclusion"),
            **{f"{name}_{stage}": means.get(name) for name in names for stage, means in stages.items()},
            "change": self.change and asdict(self.change),
            "held_out": len(self.evaluations[0].figures) if self.evaluations else 0,
            "curve": [{"step": each.step, "phase": each.phase} | each.means for each in self.curve],
        }

    def lines(self) -> Iterator[str | ResultTable]:
        yield self._status_line()
        for phase, points in groupby(self.curve, lambda each: each.phase):
            if means := [each.means for each in points if each.figures]:
                name = next(iter(means[0]))
                values = [each[name] for each in means]
                first, last = figure(values[0], 3), figure(values[-1], 3)
                yield f"{phase}, {count(len(values), 'step')}: {name} {first} {_bars(values)} {last}"
        if self.evaluations:
            yield f"\nOn {count(len(self.evaluations[0].figures), 'held-out example')}:"
            rows = [
                [f"step {each.step}, {each.phase}" if each.step else each.phase]
                + [figure(each.means.get(name), 3) for name in self.before]
                for each in self.evaluations
            ]
            yield ResultTable(["", *self.before], rows)
            yield self.conclusion and f"\n{self.conclusion}"
        if os.path.exists(os.path.join(self.out, "adapter_config.json")):
            yield f"Use the adapter with {_FLAGS[self.role]} local:{self.out}"
        yield from self._spending(f"The run took {duration(self.seconds)} and ")
        yield from self._how_to_go_on(wants_more=True)


def _bars(values: list[float]) -> str:
    width = -(-len(values) // _MOST_BARS)
    means = [fmean(values[start : start + width]) for start in range(0, len(values), width)]
    low, span = min(means), max(means) - min(means) or 1
    return "".join(_BARS[round((each - low) / span * (len(_BARS) - 1))] for each in means)


def in_words(figures: Figures) -> str:
    return ", ".join(f"{name} {figure(value, 3)}" for name, value in figures.items())
