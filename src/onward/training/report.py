"""What a training run has come to."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from onward.flows.statistics import Estimate, change
from onward.formats.figures import figure
from onward.journal.curves import Curve, Figures, Point
from onward.journal.records import Run
from onward.journal.results import Result
from onward.journal.runs import Journal

BASELINE, WARM_START, GRPO = "baseline", "warm start", "GRPO"


@dataclass(frozen=True, kw_only=True)
class Training(Result):
    role: str
    out: str
    curve: list[Point]
    """The steps."""
    evaluations: list[Point]
    _group: int

    @classmethod
    def of(cls, journal: Journal, run: Run) -> Self:
        points = Curve(journal.database, run.id).points()
        return cls(
            **cls._fields(journal, run),
            role=run.facts["role"],
            out=run.facts["plan"]["out"],
            curve=[each for each in points if not each.held_out],
            evaluations=[each for each in points if each.held_out],
            _group=run.facts["plan"].get("group", 0),
        )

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
    def change(self) -> Estimate | None:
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


def in_words(figures: Figures) -> str:
    return ", ".join(f"{name} {figure(value, 3)}" for name, value in figures.items())
