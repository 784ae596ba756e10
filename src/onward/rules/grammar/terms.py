"""Terms: the values that a rule can speak of. A path with `[]` gives a term several values."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, ClassVar, Protocol

import pydantic
from pydantic import BaseModel, ConfigDict, Discriminator, JsonValue, StringConstraints, Tag

from onward.rules.grammar.paths import EACH, PATH, located, values_at
from onward.rules.grammar.values import UNKNOWN, as_number, days_between, is_number, quoted

Name = Annotated[str, StringConstraints(max_length=128, pattern=r"^[^\x00-\x1f\x7f-\x9f]+$")]
Path = Annotated[str, StringConstraints(max_length=200, pattern=PATH)]
_SLOT = re.compile(r"\{([^{}]+)\}")
_MOST_LINKS = 1000


@dataclass(frozen=True)
class FactQuery:
    """One value that a term wants from earlier replies."""

    identity: Any
    """What names the thing that it is about, if it is about one."""
    beside: Mapping[str, Any]
    """The arguments next to that name. A reply to a call that had other values for them does not count."""
    where: Mapping[str, Any]
    """Further keys, which the record or the call that got it must have."""

    @property
    def is_complete(self) -> bool:
        return all(value is not UNKNOWN for value in (self.identity, *self.where.values()))


class EpisodeView(Protocol):
    """What an episode had shown before a call."""

    @property
    def now(self) -> float | None: ...

    @property
    def whole(self) -> bool: ...

    def field(self, query: FactQuery, path: str) -> Any: ...

    def latest(self, tool: str, query: FactQuery) -> Any: ...

    def replies_of(self, tool: str) -> list[Any]: ...

    def calls_of(self, tool: str) -> list[dict[str, Any]]: ...

    def called(self, tool: str, arguments: Mapping[str, Any]) -> bool | None: ...

    def seen(self, value: Any) -> bool | None: ...

    def last_change(self, identity: Any) -> tuple[str, dict[str, Any]] | None: ...


@dataclass(frozen=True)
class CallContext:
    """What a rule is evaluated on: a call's arguments, and what its episode had shown."""

    arguments: dict[str, Any]
    known: EpisodeView
    looked_up: dict[tuple[str, str], list[Any]] = field(default_factory=dict, compare=False)
    """The search asks thousands of times for the same few fields."""
    steps: frozenset[str] = frozenset()
    """The tools that a task has called so far. Their replies hold until it ends, whatever its later steps change."""


class Expression(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    since_format: ClassVar[int] = 1

    def nodes(self) -> Iterator["Expression"]:
        """This node and all below it."""
        yield self
        for _, value in self:
            inside = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else [value]
            for each in inside:
                if isinstance(each, Expression):
                    yield from each.nodes()

    def reads(self) -> tuple[str, ...]:
        """The call's arguments that this node itself names."""
        return ()

    def least_format(self) -> int:
        """The oldest format of rule files that can hold this node itself."""
        return self.since_format


def by_key(*keys: str) -> Discriminator:
    """Tells the members of a union apart by the key that only each has."""

    def key_of(value: Any) -> str | None:
        present = (
            type(value).model_fields if isinstance(value, Expression) else value if isinstance(value, dict) else ()
        )
        return next((key for key in keys if key in present), None)

    message = f"It must be a mapping with one of the keys {', '.join(keys)}"
    return Discriminator(key_of, custom_error_type="unknown_form", custom_error_message=message)


class Argument(Expression):
    argument: Path

    def values(self, scene: CallContext) -> list[Any]:
        return [value for value, _ in located(scene.arguments, self.argument) if value is not None]

    def reads(self) -> tuple[str, ...]:
        return (self.argument,)

    def __str__(self) -> str:
        return f"`{self.argument}`"


class Value(Expression):
    value: JsonValue

    def values(self, scene: CallContext) -> list[Any]:
        return [self.value]

    def __str__(self) -> str:
        return quoted(self.value)


class Field(Expression):
    """What earlier results said of the thing that `of` names. In `field`, `{size}` is that argument's value."""

    field: Path
    of: "PathOrTerm"
    where: "Keys | None" = None
    via: Name | Annotated[tuple[Name, ...], pydantic.Field(min_length=1, max_length=4)] | None = None
    """The tool that shows it, for a look-up, or several to try in turn."""

    @property
    def readers(self) -> tuple[str, ...]:
        return (self.via,) if isinstance(self.via, str) else self.via or ()

    def values(self, scene: CallContext) -> list[Any]:
        if not isinstance(self.of, str) or self.where:
            return [self.answer(query, scene) for query in self.queries(scene)]
        if (key := (self.field, self.of)) not in scene.looked_up:
            scene.looked_up[key] = [self.answer(query, scene) for query in self.queries(scene)]
        return scene.looked_up[key]

    def queries(self, scene: CallContext) -> list[FactQuery]:
        if isinstance(self.of, str):
            return _queries(located(scene.arguments, self.of), self.where, scene)
        return _queries([(each, {}) for each in _links(self.of, scene)], self.where, scene)

    def answer(self, query: FactQuery, scene: CallContext) -> Any:
        path = _filled(self.field, {**scene.arguments, **query.beside})
        return scene.known.field(query, path) if query.is_complete else UNKNOWN

    def reads(self) -> tuple[str, ...]:
        return (self.of,) if isinstance(self.of, str) else ()

    def least_format(self) -> int:
        return 1 if isinstance(self.of, str) and not self.where and not isinstance(self.via, tuple) else 2

    def __str__(self) -> str:
        return f"the `{self.field}` of {_named(self.of)}{_narrowing(self.where)}"


class ReplyOf(Expression):
    """A tool's latest reply, or the part of it that is `at` a path. With `where`, the latest to such a call."""

    result: Name
    at: Path | None = None
    where: "Keys | None" = None

    def values(self, scene: CallContext) -> list[Any]:
        return [self.answer(query, scene) for query in self.queries(scene)]

    def queries(self, scene: CallContext) -> list[FactQuery]:
        return _queries([(None, scene.arguments)], self.where, scene)

    def answer(self, query: FactQuery, scene: CallContext) -> Any:
        if self.result in scene.steps and not self.where:
            reply = next(reversed(scene.known.replies_of(self.result)), UNKNOWN)
        else:
            reply = scene.known.latest(self.result, query) if query.is_complete else UNKNOWN
        found = values_at(reply, _filled(self.at or "", scene.arguments))
        return UNKNOWN if not found else found if EACH in (self.at or "") else found[0]

    def least_format(self) -> int:
        return 2 if self.where or _SLOT.search(self.at or "") else 1

    def __str__(self) -> str:
        part = f"the `{self.at}` that" if self.at else "what"
        return f"{part} {self.result} last gave{_narrowing(self.where)}"


def _queries(things: list[tuple[Any, dict[str, Any]]], where: "Keys | None", scene: CallContext) -> list[FactQuery]:
    if not where:
        return [FactQuery(identity, beside, {}) for identity, beside in things]
    rows = aligned(things, *(_links(term, scene) for term in where.values()))
    unknown = FactQuery(UNKNOWN, {}, {})
    return [
        unknown if thing is UNKNOWN else FactQuery(thing[0], thing[1], dict(zip(where, keys, strict=True)))
        for thing, *keys in rows
    ]


def _links(term: "Term", scene: CallContext) -> list[Any]:
    """Values that name records. Each record may name many more, so a chain of them would grow without bound."""
    return found if len(found := flat(term.values(scene))) <= _MOST_LINKS else [UNKNOWN]


def _filled(path: str, arguments: Mapping[str, Any]) -> str:
    return _SLOT.sub(lambda slot: str(arguments.get(slot[1])), path) if "{" in path else path


def _named(subject: "str | Term") -> str:
    return f"`{subject}`" if isinstance(subject, str) else str(subject)


def _narrowing(where: "Keys | None") -> str:
    return f" (where {' and '.join(f'`{key}` is {term}' for key, term in where.items())})" if where else ""


class AllReplies(Expression):
    """One list of what is `at` a path in every reply of a tool, however old."""

    since_format = 2
    replies_of: Name
    at: Path

    def values(self, scene: CallContext) -> list[Any]:
        replies = scene.known.replies_of(self.replies_of)
        is_known = replies and scene.known.whole and all(isinstance(each, dict | list) for each in replies)
        return [[value for each in replies for value in values_at(each, self.at)] if is_known else UNKNOWN]

    def __str__(self) -> str:
        return f"all the `{self.at}` that {self.replies_of} has given"


class AllCalls(Expression):
    """One list of the values of an argument in every earlier call of a tool that succeeded."""

    since_format = 2
    calls_of: Name
    at: Path

    def values(self, scene: CallContext) -> list[Any]:
        calls = scene.known.calls_of(self.calls_of)
        return [[value for each in calls for value in values_at(each, self.at)] if scene.known.whole else UNKNOWN]

    def __str__(self) -> str:
        return f"all the `{self.at}` that {self.calls_of} has taken"


class Clock(Expression):
    days_from_now: float = pydantic.Field(ge=-15_000, le=15_000)

    def values(self, scene: CallContext) -> list[Any]:
        if scene.known.now is None:
            return [UNKNOWN]
        return [datetime.fromtimestamp(int(scene.known.now + self.days_from_now * 86_400)).astimezone().isoformat()]

    def __str__(self) -> str:
        days = self.days_from_now
        return f"{abs(days):g} days {'from now' if days > 0 else 'ago'}" if days else "the present"


class Count(Expression):
    count: "PathOrTerm"

    def values(self, scene: CallContext) -> list[Any]:
        if isinstance(self.count, str):
            return [len(each) for each in values_at(scene.arguments, self.count) if isinstance(each, list | str)]
        return [len(each) if isinstance(each, list | str | dict) else UNKNOWN for each in self.count.values(scene)]

    def reads(self) -> tuple[str, ...]:
        return (self.count,) if isinstance(self.count, str) else ()

    def least_format(self) -> int:
        return 1 if isinstance(self.count, str) else 2

    def __str__(self) -> str:
        return f"the length of {_named(self.count)}"


class Sum(Expression):
    sum: "Term"

    def values(self, scene: CallContext) -> list[Any]:
        given = self.sum.values(scene)
        return [_computed(sum, flat(given))] if given else []

    def __str__(self) -> str:
        return f"the sum of {_bracketed(self.sum, Plus, Minus)}"


class Plus(Expression):
    plus: "Operands"

    def values(self, scene: CallContext) -> list[Any]:
        return [_computed(sum, row) for row in _rows(self.plus, scene)]

    def least_format(self) -> int:
        return 1 if len(self.plus) == 2 else 2

    def __str__(self) -> str:
        return " plus ".join(map(str, self.plus))


class Minus(Expression):
    """Of two numbers, or in days, of two times."""

    since_format = 2
    minus: "tuple[Term, Term]"

    def values(self, scene: CallContext) -> list[Any]:
        return [
            _computed(lambda pair: pair[0] - pair[1], row) if (days := days_between(*row)) is None else days
            for row in _rows(self.minus, scene)
        ]

    def __str__(self) -> str:
        return f"{self.minus[0]} minus {_bracketed(self.minus[1], Plus, Minus)}"


class Product(Expression):
    product: "Operands"

    def values(self, scene: CallContext) -> list[Any]:
        return [_computed(math.prod, row) for row in _rows(self.product, scene)]

    def least_format(self) -> int:
        return 1 if len(self.product) == 2 else 2

    def __str__(self) -> str:
        return " times ".join(_bracketed(each, Plus, Minus) for each in self.product)


class Quotient(Expression):
    since_format = 2
    divide: "tuple[Term, Term]"

    def values(self, scene: CallContext) -> list[Any]:
        return [_computed(lambda pair: pair[0] / pair[1], row) for row in _rows(self.divide, scene)]

    def __str__(self) -> str:
        return " divided by ".join(_bracketed(each, Plus, Minus, Product, Quotient) for each in self.divide)


class Maximum(Expression):
    since_format = 2
    max: "tuple[Term, ...]" = pydantic.Field(min_length=1, max_length=6)

    def values(self, scene: CallContext) -> list[Any]:
        return _extreme(max, self.max, scene)

    def __str__(self) -> str:
        return f"the greatest of ({', '.join(map(str, self.max))})"


class Minimum(Expression):
    since_format = 2
    min: "tuple[Term, ...]" = pydantic.Field(min_length=1, max_length=6)

    def values(self, scene: CallContext) -> list[Any]:
        return _extreme(min, self.min, scene)

    def __str__(self) -> str:
        return f"the least of ({', '.join(map(str, self.min))})"


def _extreme(choose: Callable[[list[float]], float], terms: "Sequence[Term]", scene: CallContext) -> list[Any]:
    given = [flat(term.values(scene)) for term in terms]
    return [_computed(choose, flat(given))] if all(given) else []


def _computed(compute: Callable[[list[float]], float], given: Sequence[Any]) -> Any:
    numbers = [number for each in given if (number := as_number(each)) is not None]
    try:
        return result if len(numbers) == len(given) and is_number(result := compute(numbers)) else UNKNOWN
    except ArithmeticError:
        return UNKNOWN


def _rows(terms: "Sequence[Term]", scene: CallContext) -> list[tuple[Any, ...]]:
    return aligned(*(flat(term.values(scene)) for term in terms))


def _bracketed(term: "Term", *looser: type) -> str:
    return f"({term})" if isinstance(term, looser) else str(term)


def flat(values: list[Any]) -> list[Any]:
    """With the items of each list in its place."""
    return [item for each in values for item in (each if isinstance(each, list) else [each])]


def aligned(*columns: list[Any]) -> list[tuple[Any, ...]]:
    """Element with element, and a single value with each of several. Lists of unlike lengths give an unknown row."""
    if not all(columns):
        return []
    rows = max(map(len, columns))
    if any(len(each) not in (1, rows) for each in columns):
        return [(UNKNOWN,) * len(columns)]
    return list(zip(*(each * rows if len(each) == 1 else each for each in columns), strict=True))


Arithmetic = Sum | Plus | Minus | Product | Quotient
Source = Field | ReplyOf | AllReplies | AllCalls | Clock
"""The terms whose values come from outside the call."""
Term = Annotated[
    Annotated[Argument, Tag("argument")]
    | Annotated[Value, Tag("value")]
    | Annotated[Field, Tag("field")]
    | Annotated[ReplyOf, Tag("result")]
    | Annotated[AllReplies, Tag("replies_of")]
    | Annotated[AllCalls, Tag("calls_of")]
    | Annotated[Clock, Tag("days_from_now")]
    | Annotated[Count, Tag("count")]
    | Annotated[Sum, Tag("sum")]
    | Annotated[Plus, Tag("plus")]
    | Annotated[Minus, Tag("minus")]
    | Annotated[Product, Tag("product")]
    | Annotated[Quotient, Tag("divide")]
    | Annotated[Maximum, Tag("max")]
    | Annotated[Minimum, Tag("min")],
    by_key(
        *"argument value field result replies_of calls_of days_from_now".split(),
        *"count sum plus minus product divide max min".split(),
    ),
]
PathOrTerm = Annotated[
    Annotated[Path, Tag("path")] | Annotated[Term, Tag("term")],
    Discriminator(lambda value: "path" if isinstance(value, str) else "term"),
]
Keys = Annotated[dict[Name, Term], pydantic.Field(min_length=1, max_length=6)]
Operands = Annotated[tuple[Term, ...], pydantic.Field(min_length=2, max_length=6)]
for _form in (Field, ReplyOf, Count, Sum, Plus, Minus, Product, Quotient, Maximum, Minimum):
    _form.model_rebuild()
