"""The policy: what the user allows rules to do, whatever their score."""

import re
from fnmatch import fnmatchcase
from typing import Literal

import pydantic
from pydantic import JsonValue, field_validator

from onward.errors import UsageError
from onward.formats.text import compile_pattern
from onward.rules.grammar.paths import last_key
from onward.rules.grammar.rules import ANY_TOOL, Method, MoveArgument, RenameArgument, RenameTool, Rule
from onward.rules.grammar.terms import Expression, Name

Kind = Literal[
    "precondition",
    "range",
    "sets",
    "error_reply",
    "rename_tool",
    "rename_argument",
    "move_argument",
    "split",
    "coerce",
    "normalise",
    "default",
    "method",
]


class Clause(Expression):
    """Matches the rules that meet all of its parts. `tool` and `argument` are globs."""

    kind: Kind | None = None
    tool: Name = "*"
    argument: Name | None = None
    because: str = ""

    def least_format(self) -> int:
        return 2 if self.kind in ("move_argument", "split") else 1

    def matches(self, rule: Rule, *, widely: bool) -> bool:
        """`widely`: a rule for every tool matches a clause about one, and a method one about any of its steps."""
        tools = [rule.tool, rule.to] if isinstance(rule, RenameTool) else [rule.tool]
        names = [name for path in rule.touched for name in (path, last_key(path))]
        if isinstance(rule, RenameArgument | MoveArgument):
            names += [rule.old, last_key(rule.old)]
        if isinstance(rule, Method) and widely:
            tools += [step.tool for step in rule.steps]
            names += [name for step in rule.steps for name in step.arguments]
        return (
            self.kind in (None, rule.kind)
            and ((widely and rule.tool == ANY_TOOL) or any(fnmatchcase(tool, self.tool) for tool in tools))
            and (self.argument is None or any(fnmatchcase(name, self.argument) for name in names))
        )


class Obligation(Expression):
    """A call that must stay possible. With no arguments, every call of the tool."""

    tool: Name
    arguments: dict[str, JsonValue] | None = None
    because: str = ""


class Policy(Expression):
    """A user's limits on a rulebook: which rules are forbidden, which need no approval, and which must exist."""

    forbidden: tuple[Clause, ...] = ()
    permitted: tuple[Clause, ...] = ()
    """Rules that need no approval."""
    obligatory: tuple[Obligation, ...] = ()
    error_pattern: str | None = None
    """A regular expression for further replies that are errors."""
    reach: float = pydantic.Field(default=0.9, gt=0, le=1)
    """The share of a tool's recorded calls that a new rule may block without approval."""
    probe_every: int = pydantic.Field(default=20, ge=0)
    """One in this many calls that a learned rule would block goes through, to see if the rule still holds."""
    block_repeats: bool = True
    """Whether a call is refused when it has just failed and nothing has changed."""
    read_only: tuple[Name, ...] = ()
    """Globs for tools that change nothing, beside those that say so themselves."""
    look_ups: bool = True
    """Whether such tools may be called to verify a call."""
    may_call: tuple[Name, ...] = ()
    """Globs for tools that the planner may call by itself, to meet another call's precondition."""

    def least_format(self) -> int:
        return 2 if self.read_only or self.may_call or not self.look_ups else 1

    def forbids_blocking(self) -> bool:
        return {Clause(kind="precondition"), Clause(kind="range")} <= set(self.forbidden)

    def marks_read_only(self, tool: str) -> bool:
        return any(fnmatchcase(tool, each) for each in self.read_only)

    def lets_look_up(self, tool: str) -> bool:
        return self.look_ups and not self._bars(tool)

    def lets_planner_call(self, tool: str) -> bool:
        return any(fnmatchcase(tool, each) for each in self.may_call) and not self._bars(tool)

    def _bars(self, tool: str) -> bool:
        """Whether it forbids all rules to touch the tool."""
        return any(fnmatchcase(tool, each.tool) for each in self.forbidden if not (each.kind or each.argument))

    def with_error_pattern(self, pattern: str) -> "Policy":
        try:
            return Policy.model_validate(dict(self) | {"error_pattern": pattern})
        except pydantic.ValidationError as error:
            problem = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise UsageError(f"{pattern!r} cannot be the error pattern. {problem}.") from None

    @field_validator("error_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and compile_pattern(pattern).search(""):
                raise ValueError("It matches an empty reply, so it would match too much")
        except re.error as error:
            raise ValueError(f"It is no regular expression: {error}") from None
        return pattern
