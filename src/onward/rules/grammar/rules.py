"""The closed set of rules. Each is data, prints as one sentence, and is known by a hash of what it says."""

import hashlib
import json
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import JsonValue, StringConstraints, TypeAdapter, model_validator

from onward.rules.grammar.paths import EACH, join, moved, rewritten, steps
from onward.rules.grammar.predicates import Compare, Predicate
from onward.rules.grammar.terms import Argument, Expression, Name, Path, Term, Value
from onward.rules.grammar.values import JsonType, canonical, converted, quoted, squeezed

ANY_TOOL = "*"
_MOST_NODES = 200
Arguments = dict[str, Any]
Spelling = Literal["lower case", "upper case", "trimmed", "no trailing slash", "as listed"]


class BaseRule(Expression):
    """What every kind of rule has."""

    kind: str
    tool: Name

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(canonical(self.body()).encode()).hexdigest()[:8]

    @cached_property
    def touched(self) -> tuple[str, ...]:
        """Every argument that it names."""
        return tuple(dict.fromkeys(path for node in self.nodes() for path in node.reads()))

    def body(self) -> dict[str, Any]:
        return {"kind": self.kind} | self.model_dump(mode="json", exclude_defaults=True)

    @model_validator(mode="after")
    def _is_small(self) -> Self:
        if sum(1 for _ in self.nodes()) > _MOST_NODES:
            raise ValueError(f"A rule may have {_MOST_NODES} parts")
        if self.tool == ANY_TOOL and self.kind not in ("rename_argument", "error_reply"):
            raise ValueError(f"Only rename_argument and error_reply can be for the tool {ANY_TOOL}")
        return self

    @property
    def _where(self) -> str:
        return "any tool" if self.tool == ANY_TOOL else self.tool


class Precondition(BaseRule):
    kind: Literal["precondition"] = "precondition"
    require: Predicate

    @property
    def predicates(self) -> tuple[Predicate, ...]:
        return (self.require,)

    def __str__(self) -> str:
        return f"To call {self.tool}, {self.require.clause()}."


class OnArgument(BaseRule):
    argument: Path

    def reads(self) -> tuple[str, ...]:
        return (self.argument,)


class RangeRule(OnArgument):
    """A value outside it is refused. To move it inside would be to guess what the caller wants."""

    kind: Literal["range"] = "range"
    at_least: int | float | None = None
    at_most: int | float | None = None

    @cached_property
    def predicates(self) -> tuple[Predicate, ...]:
        left = Argument(argument=self.argument)
        low = Compare(left=left, must_be="at least", right=Value(value=self.at_least))
        high = Compare(left=left, must_be="at most", right=Value(value=self.at_most))
        return tuple(each for each, bound in ((low, self.at_least), (high, self.at_most)) if bound is not None)

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise ValueError("A range needs at_least or at_most")
        return self

    def __str__(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        said = " and ".join(f"{words} {bound}" for words, bound in bounds.items() if bound is not None)
        return f"To call {self.tool}, `{self.argument}` must be {said}."


class Sets(BaseRule):
    kind: Literal["sets"] = "sets"
    field: Path
    of: Name
    to: Term

    def reads(self) -> tuple[str, ...]:
        return (self.of,)

    def __str__(self) -> str:
        return f"A call of {self.tool} sets the `{self.field}` of `{self.of}` to {self.to}."


class ErrorReply(BaseRule):
    kind: Literal["error_reply"] = "error_reply"
    starts_with: Annotated[str, StringConstraints(strip_whitespace=True, min_length=2, max_length=80)]

    def matches(self, reply: str) -> bool:
        return "".join(reply[:400].split()).startswith("".join(self.starts_with.split()))

    def __str__(self) -> str:
        return f"A reply of {self._where} that starts with {quoted(self.starts_with)} is an error."


class RenameTool(BaseRule):
    kind: Literal["rename_tool"] = "rename_tool"
    to: Name

    def __str__(self) -> str:
        return f"A call of {self.tool}, which does not exist, goes to {self.to}."


class RenameArgument(BaseRule):
    kind: Literal["rename_argument"] = "rename_argument"
    old: Name
    new: Name
    inside: Path | None = None

    @property
    def argument(self) -> str:
        return join(self.inside or "", self.new)

    def reads(self) -> tuple[str, ...]:
        return (self.argument,)

    def repair(self, arguments: Arguments, schema: dict[str, Any]) -> Arguments:
        def rename(holder: Any) -> Any:
            if not isinstance(holder, dict) or self.old not in holder:
                return holder
            if self.new in holder and canonical(holder[self.new]) != canonical(holder[self.old]):
                return holder  # Either value may be the one that was meant.
            return {self.new if key == self.old else key: value for key, value in holder.items()}

        return rewritten(arguments, self.inside or "", rename)

    def __str__(self) -> str:
        return f"In {self._where}, `{join(self.inside or '', self.old)}` is renamed to `{self.new}`."


class MoveArgument(BaseRule):
    """Gives a value another place: `city` to `address.city`, or `ids[]` to `ids[].id`, or the other way."""

    since_format = 2
    kind: Literal["move_argument"] = "move_argument"
    old: Path
    new: Path

    @property
    def argument(self) -> str:
        return self.new

    def reads(self) -> tuple[str, ...]:
        return (self.new,)

    def repair(self, arguments: Arguments, schema: dict[str, Any]) -> Arguments:
        return moved(arguments, self.old, self.new)

    @model_validator(mode="after")
    def _keeps_items_in_their_list(self) -> Self:
        outer = self.old.rpartition(EACH)[0] + EACH if EACH in self.old else ""
        if self.old == self.new or not self.new.startswith(outer) or EACH in (steps(self.old)[0], steps(self.new)[0]):
            raise ValueError("old and new must be two places, and an item of a list must stay in that list")
        return self

    def __str__(self) -> str:
        return f"In {self.tool}, `{self.old}` is sent as `{self.new}`."


class SplitArgument(OnArgument):
    since_format = 2
    kind: Literal["split"] = "split"
    separator: Annotated[str, StringConstraints(min_length=1, max_length=4)]

    def repair(self, arguments: Arguments, schema: dict[str, Any]) -> Arguments:
        return rewritten(arguments, self.argument, self.parts)

    def parts(self, value: Any) -> Any:
        """A list that is written as JSON is left to `coerce`. It makes no empty list, which may mean "all"."""
        if not isinstance(value, str) or value.lstrip().startswith(("[", "{")):
            return value
        return [part.strip() for part in value.split(self.separator) if part.strip()] or value

    def __str__(self) -> str:
        return f"In {self.tool}, a text in `{self.argument}` is split at each {json.dumps(self.separator)}."


class Coerce(OnArgument):
    kind: Literal["coerce"] = "coerce"
    to: JsonType

    def repair(self, arguments: Arguments, schema: dict[str, Any]) -> Arguments:
        return rewritten(arguments, self.argument, lambda value: converted(value, self.to))

    def __str__(self) -> str:
        return f"In {self.tool}, `{self.argument}` is sent as {'an' if self.to[0] in 'aio' else 'a'} {self.to}."


class Normalise(OnArgument):
    kind: Literal["normalise"] = "normalise"
    to: Spelling

    def repair(self, arguments: Arguments, schema: dict[str, Any]) -> Arguments:
        return rewritten(arguments, self.argument, lambda value: respelt(value, self.to, schema))

    def __str__(self) -> str:
        how = {"no trailing slash": "with no trailing slash", "as listed": "as its schema spells it"}
        return f"In {self.tool}, `{self.argument}` is sent {how.get(self.to) or _manner(self.to)}."


def _manner(spelling: Spelling) -> str:
    return "without spaces around it" if spelling == "trimmed" else f"in {spelling}"


def respelt(value: Any, to: Spelling, schema: dict[str, Any]) -> Any:
    if not isinstance(value, str):
        return value
    if to == "as listed":
        alike = [each for each in schema.get("enum", ()) if isinstance(each, str) and squeezed(each) == squeezed(value)]
        return alike[0] if len(alike) == 1 else value
    if to == "no trailing slash":
        return value if value.endswith(":///") or not (bare := value.rstrip("/")) else bare
    return value.strip() if to == "trimmed" else value.lower() if to == "lower case" else value.upper()


class Default(BaseRule):
    kind: Literal["default"] = "default"
    argument: Name
    value: JsonValue

    def reads(self) -> tuple[str, ...]:
        return (self.argument,)

    def repair(self, arguments: Arguments, schema: dict[str, Any]) -> Arguments:
        return arguments if self.argument in arguments else arguments | {self.argument: self.value}

    def __str__(self) -> str:
        return f"In {self.tool}, `{self.argument}` is {quoted(self.value)} if it is left out."


class MethodStep(Expression):
    tool: Name
    arguments: dict[Name, Term] = pydantic.Field(default={})


class Method(BaseRule):
    """One way to do the task `tool`. A step may be a task too. Of several ways, the first that applies is taken."""

    kind: Literal["method"] = "method"
    tool: Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")]
    description: Annotated[str, StringConstraints(min_length=1, max_length=1000)]
    parameters: dict[Name, JsonType] = pydantic.Field(default={})
    when: Predicate | None = None
    steps: tuple[MethodStep, ...] = pydantic.Field(min_length=1, max_length=20)

    @model_validator(mode="after")
    def _declares_what_it_uses(self) -> Self:
        for path in self.touched:
            if path.replace("[", ".").partition(".")[0] not in self.parameters:
                raise ValueError(f"The argument {path} is not among the method's parameters")
        return self

    def __str__(self) -> str:
        when = f" when {self.when.clause('is')}" if self.when else ""
        return f"To do {self.tool}{when}, call {', then '.join(step.tool for step in self.steps)}."


Blocker = Precondition | RangeRule
ArgumentRepair = RenameArgument | MoveArgument | SplitArgument | Coerce | Normalise | Default
RepairRule = RenameTool | ArgumentRepair
Learnable = Annotated[Blocker | Sets | ErrorReply | RepairRule, pydantic.Field(discriminator="kind")]
Rule = Annotated[Blocker | Sets | ErrorReply | RepairRule | Method, pydantic.Field(discriminator="kind")]
RULE: TypeAdapter[Rule] = TypeAdapter(Rule)
