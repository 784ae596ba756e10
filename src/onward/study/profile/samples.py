"""What a profiled command reports, which is not trusted, and which of its samples are the measured work."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt, model_validator

WAITING = "(waiting)"
_LEAST_MEASURED, _ENOUGH_SAMPLES = 0.02, 8


class StackFrame(NamedTuple):
    path: str
    """Relative if it is in the project. Empty for a builtin, and a binary's own where there is no debug information."""
    name: str
    first: int
    """The function's first line. This and the next are 0 where they are unknown."""
    line: int

    @property
    def function(self) -> "StackFrame":
        return self._replace(line=0)


class CallEdge(NamedTuple):
    callee: StackFrame
    caller: StackFrame | None
    """`None` for the sum over all callers."""
    calls: int
    seconds: float


When = Literal["", "before", "timed", "after"]
"""Against the first and the last time that the benchmark read a clock. Empty if it read none."""


@dataclass(frozen=True)
class Stack:
    program: str
    process: int
    frames: tuple[StackFrame, ...]
    """Innermost first."""
    when: When
    weight: float
    """Seconds, instructions or bytes, for one run."""
    samples: int

    @property
    def is_waiting(self) -> bool:
        return bool(self.frames) and self.frames[0].name == WAITING

    @property
    def is_loading(self) -> bool:
        return any(
            each.path.startswith("<frozen importlib") or (each.name == "require" and each.path.startswith("node:"))
            for each in self.frames
        )


class Recording(BaseModel):
    """One run under `_onward_profiler.py`. Stacks and calls name their programs and frames by position."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    tool: Literal["", "python", "node", "perf", "callgrind", "massif"] = ""
    problem: str = ""
    """Why the command was not started."""
    status: int = 0
    is_cut: bool = False
    seconds: NonNegativeFloat = 0
    log: str = ""
    peak: NonNegativeFloat = 0
    foreground: NonNegativeFloat = 0
    background: NonNegativeFloat = 0
    """The CPU seconds of Node's main thread, and of the threads on which V8 compiles and collects garbage."""
    programs: list[str] = []
    frames: list[StackFrame] = []
    stacks: list[tuple[NonNegativeInt, list[NonNegativeInt], When, NonNegativeFloat, NonNegativeInt]] = []
    calls: list[tuple[NonNegativeInt, NonNegativeInt | None, NonNegativeInt, float]] = []

    @model_validator(mode="after")
    def _positions_exist(self) -> Self:
        named = [max(each[1], default=-1) for each in self.stacks] + [max(a, b or 0) for a, b, _, _ in self.calls]
        if max(named, default=-1) >= len(self.frames) or any(each[0] >= len(self.programs) for each in self.stacks):
            raise ValueError("it names a frame or a program that it lacks")
        return self

    @property
    def has_failed(self) -> bool:
        return bool(self.problem or (self.status and not self.is_cut))

    def counted(self) -> list[CallEdge]:
        frames = self.frames
        return [CallEdge(frames[a], None if b is None else frames[b], *figures) for a, b, *figures in self.calls]  # type: ignore[arg-type]


def stacks_of(runs: Sequence[Recording]) -> list[Stack]:
    """A run that was cut short never came to its last reading of the clock."""
    return [
        Stack(
            run.programs[process],
            number << 20 | process,
            tuple(run.frames[each] for each in frames),
            "timed" if run.is_cut and when == "after" else when,
            weight / len(runs),
            samples,
        )
        for number, run in enumerate(runs)
        for process, frames, when, weight, samples in run.stacks
    ]


def total(stacks: Iterable[Stack]) -> float:
    return sum(each.weight for each in stacks)


@dataclass(frozen=True)
class PhaseSplit:
    """The samples that the metric measures, and the others."""

    measured: list[Stack]
    left_out: list[Stack]
    by: Literal["", "clock", "imports"] = ""


def split(stacks: Sequence[Stack], is_editable: Callable[[Stack], bool], is_whole: bool) -> PhaseSplit:
    """With `is_whole` the metric measures the whole command. A rule that would leave no editable code is wrong here.

    A process that runs no editable code, such as npm or make, only starts the benchmark.
    """
    if is_whole:
        return PhaseSplit(list(stacks), [])
    editable = list(filter(is_editable, stacks))
    working = {each.process for each in editable}
    rules: dict[Literal["clock", "imports", ""], Callable[[Stack], bool]] = {
        "clock": lambda stack: stack.when == "timed",
        "imports": lambda stack: not stack.is_loading,
        "": lambda _: True,
    }

    def is_enough(left: Sequence[Stack]) -> bool:
        """Beside a long set-up, such as a compilation, the timed work is a tiny share."""
        return total(left) >= total(editable) * _LEAST_MEASURED or sum(each.samples for each in left) >= _ENOUGH_SAMPLES

    by, rule = next((by, rule) for by, rule in rules.items() if is_enough([*filter(rule, editable)]))
    sides: tuple[list[Stack], list[Stack]] = [], []
    for each in stacks:
        sides[not (each.process in working and rule(each))].append(each)
    return PhaseSplit(*sides, by if by == "clock" or any(each.is_loading for each in sides[1]) else "")
