"""What the user asks of an optimize run."""

import math
import operator
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from onward.config.params import FILE_NAME, Param, parse
from onward.config.settings import NO_MODEL, USER, CodeSettings, Seconds, Text, Texts
from onward.formats.quantities import Quantity, scan
from onward.formats.text import compile_pattern

MEASURED = ("wall_seconds", "cpu_seconds", "instructions", "peak_mb")
"""The metrics that Onward takes itself. Each is a cost."""
UNWRITTEN, UNCHOSEN_METRIC = "(a benchmark that is yet to be written)", "(the goal's metric)"
"""They stand for --run and --metric in a study that has only a goal, until its harness is frozen."""
_TUNING_SLOWDOWN = 10
_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq, "<": operator.lt, ">": operator.gt}
_TIMING = re.compile(
    r"(?<![a-z])(sec(ond)?s?|(run|wall)?time|elapsed|duration|latency|[mnu]s|ops|throughput|speed)(?![a-z])"
)


@dataclass(frozen=True)
class Requirement:
    """A limit on a secondary metric, such as `peak_mb<=500`."""

    name: str
    comparison: str
    limit: Quantity
    """With no unit, it is in the one that the baseline printed."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*([^<>=\s]+)\s*(<=|>=|==|<|>)\s*(\S.*?)\.?", text.strip())
        limit = match and scan(match[3])
        if not (match and limit and limit.text == match[3] and limit.numbers) or "." in limit.tail:
            raise ValueError("write it like 'peak_mb<=500' or 'latency<=200ms'")
        if (limit.is_ambiguous and "," in limit.text) or not all(map(math.isfinite, limit.numbers.values())):
            raise ValueError(f"write {limit.text} as a finite number with no comma")
        return cls(match[1], match[2], replace(limit, numbers={".": limit.numbers[limit.mark or "."]}))

    def is_met(self, value: float, limit: float) -> bool:
        return bool(_COMPARISONS[self.comparison](value, limit))

    def __str__(self) -> str:
        return f"{self.name}{self.comparison}{self.limit.text}"


class OptimizeSettings(CodeSettings):
    """What a study measures, what it may edit, and when it stops."""

    run: Text
    metric: Text
    direction: Literal["minimize", "maximize"]
    edit: Texts
    param: Texts = ()
    metric_regex: Text | None = None
    metric_file: Text | None = None
    """A JSON file that the command writes. `metric` is then a JMESPath into it."""
    goal: str = ""
    read: Texts = ()
    build: Text | None = None
    check: Text | None = None
    holdout: Text | None = None
    profile: Text | None = None
    """A command whose output is the profile, in place of Onward's own profilers."""
    overwrites: Texts = ()
    """Files that commands may overwrite although the baseline did not, such as a best result so far."""
    require: Texts = ()
    experiments: int | None = Field(None, ge=0)
    target: float | None = None
    min_gain: Annotated[str, BeforeValidator(str)] = "0"
    """In the metric's units, or with `%` as a share of the incumbent's value."""
    error_rate: float = Field(0.05, ge=1e-6, le=0.5)
    confirm: Literal["auto", "each", "end"] = "auto"
    max_slowdown: float = Field(1.5, ge=1)
    allow_different_results: bool = False
    """Leaves it to the check alone to say what is correct."""
    allow_setup: Seconds | None = None
    """So much longer may a candidate take to get ready, as for a JIT."""
    self_check: bool = True
    test_harness: bool = False
    """Whether the user's commands get the tests that a harness of Onward's own always gets."""
    yes: bool = False
    """Consent to whatever harness Onward has written, once it has passed its tests."""
    plateau: int = Field(10, ge=0)
    workers: int = Field(1, ge=1, le=256)
    alone: bool | None = None
    """Whether an evaluation has its machine to itself. By default, if the metric is a time."""
    duet: bool = True
    """Whether the halves of a pair may run at the same time, if the baseline finds that this works."""
    gpus: int = Field(0, ge=0, le=64)
    cpus: int = Field(1, ge=1, le=1024)
    """Both are for each worker."""
    cluster: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _defaults_for_tuning(cls, values: Any) -> Any:
        """Parameters such as a number of trees are meant to change the time."""
        return {"edit": (), "max_slowdown": _TUNING_SLOWDOWN} | values if values.get("param") else values

    @field_validator("profile", mode="before")
    @classmethod
    def _empty_is_none(cls, command: object) -> object:
        """So that a study can go back to Onward's own profilers."""
        return command or None

    @field_validator("param")
    @classmethod
    def _parse_params(cls, specs: tuple[str, ...]) -> tuple[str, ...]:
        parse(specs)
        return specs

    @field_validator("cluster")
    @classmethod
    def _parse_address(cls, address: str | None) -> str | None:
        found = re.fullmatch(
            r"|local|auto|(?:ray://)?(?:[\w-]+(?:\.[\w-]+)*|\[[\da-f:]+\]):(\d{1,5})", address or "local"
        )
        if not found or int(found[1] or 0) >= 1 << 16:
            raise ValueError("write it like head.example.com:6379, or auto, or local")
        return address

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not self.changes_code and not self.param:
            raise ValueError("With --model none, only parameters can change. Declare one with --param.")
        if not self.edit and not self.param:
            raise ValueError("Nothing may change. Give --edit or --param.")
        return self

    @field_validator("require")
    @classmethod
    def _parse_requirements(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        for text in texts:
            Requirement.parse(text)
        return texts

    @field_validator("min_gain")
    @classmethod
    def _parse_min_gain(cls, text: str) -> str:
        try:
            if 0 <= float(text.removesuffix("%")) < math.inf:
                return text
        except ValueError:
            pass
        raise ValueError("write it like 0.01, in the metric's units, or like 2%")

    @field_validator("metric_regex")
    @classmethod
    def _compile_regex(cls, pattern: str | None) -> str | None:
        try:
            if pattern is None or compile_pattern(pattern).groups:
                return pattern
        except re.error as error:
            raise ValueError(f"it is no regular expression ({error})") from None
        raise ValueError(r"put a group around the number, as in 'took (\S+) s'")

    @field_validator("metric_file")
    @classmethod
    def _inside_project(cls, name: str | None) -> str | None:
        if name and (name.startswith("/") or ".." in PurePosixPath(name).parts):
            raise ValueError("name it relative to the project; it is written to a private copy, not to your folder")
        return name and PurePosixPath(name).as_posix()

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.metric_regex and self.metric_file:
            raise ValueError("--metric-regex and --metric-file conflict. Choose one.")
        return self

    @cached_property
    def params(self) -> dict[str, Param]:
        return parse(self.param)

    @property
    def has_model(self) -> bool:
        return self.model not in (NO_MODEL, USER)

    @property
    def changes_code(self) -> bool:
        return self.model != NO_MODEL

    @property
    def editable(self) -> tuple[str, ...]:
        return (*self.edit, f"!{FILE_NAME}") if self.param else self.edit

    @property
    def commands(self) -> list[str]:
        return list(filter(None, (self.build, self.run, self.check, self.holdout, self.profile)))

    @property
    def sign(self) -> int:
        """A value times this is a score, for which higher is better."""
        return 1 if self.direction == "maximize" else -1

    @property
    def requirements(self) -> list[Requirement]:
        return [Requirement.parse(text) for text in self.require]

    @property
    def is_about_speed(self) -> bool:
        benchmark_tool = self.metric_file and re.search(r"stats\.|results\W.*(mean|median|min)", self.metric)
        asked = re.search(r"faster|speed", self.goal, re.I)
        return bool(benchmark_tool or asked or _TIMING.search(self.metric.lower()))

    def min_gain_at(self, value: float) -> float:
        number = float(self.min_gain.removesuffix("%"))
        return abs(value) * number / 100 if self.min_gain.endswith("%") else number
