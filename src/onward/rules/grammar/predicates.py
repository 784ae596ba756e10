"""Predicates over a call and its episode. Each is true, false, or `None` for unknown, and only false blocks."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Tag, model_validator

from onward.rules.grammar.paths import EACH, rewritten, values_at
from onward.rules.grammar.terms import (
    Argument,
    CallContext,
    Clock,
    Expression,
    Name,
    Path,
    Term,
    aligned,
    by_key,
)
from onward.rules.grammar.values import UNKNOWN, equal, order

Relation = Literal[
    "equal to", "other than", "less than", "at most", "more than", "at least", "one of", "none of", "like", "unlike"
]
ORDERS: dict[Relation, tuple[int, ...]] = {
    "less than": (-1,),
    "at most": (-1, 0),
    "more than": (1,),
    "at least": (0, 1),
}
_IN_TIME = {"less than": "before", "at most": "no later than", "more than": "after", "at least": "no earlier than"}


def every(truths: Iterable[bool | None]) -> bool | None:
    found = set(truths)
    return False if False in found else None if None in found else True


def negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def related(left: Any, relation: Relation, right: Any) -> bool | None:
    if left is UNKNOWN or right is UNKNOWN:
        return None
    if relation in ORDERS:
        return None if (sign := order(left, right)) is None else sign in ORDERS[relation]
    if relation in ("equal to", "other than"):
        return equal(left, right) == (relation == "equal to")
    if relation in ("like", "unlike"):
        are_texts = isinstance(left, str) and isinstance(right, str)
        return fnmatchcase(left, right) == (relation == "like") if are_texts else None
    if not isinstance(right, list | dict):
        return None
    return any(equal(left, each) for each in right) == (relation == "one of")


class Compare(Expression):
    """It says nothing about a call that leaves out one of its arguments."""

    left: Term
    must_be: Relation
    right: Term

    def holds(self, scene: CallContext) -> bool | None:
        if not (lefts := self.left.values(scene)) or not (rights := self.right.values(scene)):
            return None
        if len(lefts) == len(rights) == 1:
            return related(lefts[0], self.must_be, rights[0])
        return every(related(left, self.must_be, right) for left, right in aligned(lefts, rights))

    def least_format(self) -> int:
        return 2 if self.must_be in ("like", "unlike") else 1

    def clause(self, verb: str = "must be") -> str:
        relation = _IN_TIME.get(self.must_be, self.must_be) if isinstance(self.right, Clock) else self.must_be
        return f"{self.left} {verb} {relation} {self.right}"


class Called(Expression):
    called: Name
    same: dict[Name, Name] = pydantic.Field(default={}, max_length=4)
    """Arguments of this call, each with the argument of the earlier one that must have had its value."""

    def holds(self, scene: CallContext) -> bool | None:
        if not self.same.keys() <= scene.arguments.keys():
            return None
        return scene.known.called(self.called, self.wanted(scene))

    def wanted(self, scene: CallContext) -> dict[str, Any]:
        return {theirs: scene.arguments[ours] for ours, theirs in self.same.items() if ours in scene.arguments}

    def reads(self) -> tuple[str, ...]:
        return tuple(self.same)

    def clause(self, verb: str = "must be") -> str:
        same = f" for the same {' and '.join(f'`{name}`' for name in self.same)}" if self.same else ""
        return f"{self.called} {'must have' if verb == 'must be' else 'has'} succeeded{same}"


class NotAfter(Expression):
    """The last call that changed the thing `of` was not one of this tool."""

    not_after: Name
    of: Path
    as_its: Path | None = None
    """The argument by which that call named the thing. A move does not do to its source what it does to its target."""

    def holds(self, scene: CallContext) -> bool | None:
        return not self.spoilers(scene) if Argument(argument=self.of).values(scene) else None

    def spoilers(self, scene: CallContext) -> list[dict[str, Any]]:
        """The arguments of the earlier calls that make it false."""
        found = []
        for thing in Argument(argument=self.of).values(scene):
            tool, arguments = scene.known.last_change(thing) or ("", {})
            in_role = self.as_its is None or any(equal(thing, each) for each in values_at(arguments, self.as_its))
            if tool == self.not_after and in_role:
                found.append(arguments)
        return found

    def reads(self) -> tuple[str, ...]:
        return (self.of,)

    def clause(self, verb: str = "must be") -> str:
        change = f"{self.not_after} with it as `{self.as_its}`" if self.as_its else self.not_after
        return f"the last change to `{self.of}` {'must not be' if verb == 'must be' else 'is not'} {change}"


class Seen(Expression):
    seen: Path
    via: Name | None = None
    """The tool that shows such values, for the planner."""

    def holds(self, scene: CallContext) -> bool | None:
        values = Argument(argument=self.seen).values(scene)
        return every(map(scene.known.seen, values)) if values else None

    def reads(self) -> tuple[str, ...]:
        return (self.seen,)

    def clause(self, verb: str = "must be") -> str:
        return f"`{self.seen}` {verb} a value from an earlier result"


class When(Expression):
    when: "Predicate"
    then: "Predicate"

    def holds(self, scene: CallContext) -> bool | None:
        applies = self.when.holds(scene)
        return True if applies is False else negated(every([applies, negated(self.then.holds(scene))]))

    def clause(self, verb: str = "must be") -> str:
        return f"when {self.when.clause('is')}, {self.then.clause(verb)}"


class AnyOf(Expression):
    any_of: "tuple[Predicate, ...]" = pydantic.Field(min_length=2, max_length=6)

    def holds(self, scene: CallContext) -> bool | None:
        return negated(every(negated(each.holds(scene)) for each in self.any_of))

    def clause(self, verb: str = "must be") -> str:
        return "either " + " or ".join(each.clause(verb) for each in self.any_of)


class AllOf(Expression):
    since_format = 2
    all_of: "tuple[Predicate, ...]" = pydantic.Field(min_length=2, max_length=6)

    def holds(self, scene: CallContext) -> bool | None:
        return every(each.holds(scene) for each in self.all_of)

    def clause(self, verb: str = "must be") -> str:
        return f"({' and '.join(each.clause(verb) for each in self.all_of)})"


class ForEach(Expression):
    """`require` is judged once for each item of a list, as if that were the list's only item."""

    since_format = 2
    for_each: Path
    require: "Predicate"

    def holds(self, scene: CallContext) -> bool | None:
        return every(map(self.require.holds, scenes)) if (scenes := self.scenes(scene)) else None

    def scenes(self, scene: CallContext) -> list[CallContext]:
        def alone(item: Any) -> CallContext:
            return CallContext(rewritten(scene.arguments, path, lambda _: [item]), scene.known)

        path = self.for_each.removesuffix(EACH)
        lists = values_at(scene.arguments, path)
        return list(map(alone, lists[0])) if len(lists) == 1 and isinstance(lists[0], list) else []

    def reads(self) -> tuple[str, ...]:
        return (self.for_each,)

    @model_validator(mode="after")
    def _meets_each_item_once(self) -> Self:
        items = self.for_each.removesuffix(EACH) + EACH
        if any(isinstance(node, ForEach) and not node.for_each.startswith(items) for node in self.require.nodes()):
            raise ValueError("A for_each within another must be about a list inside the outer one's items")
        return self

    def clause(self, verb: str = "must be") -> str:
        return f"for each of `{self.for_each}`, {self.require.clause(verb)}"


Predicate = Annotated[
    Annotated[Compare, Tag("must_be")]
    | Annotated[Called, Tag("called")]
    | Annotated[NotAfter, Tag("not_after")]
    | Annotated[Seen, Tag("seen")]
    | Annotated[When, Tag("when")]
    | Annotated[AnyOf, Tag("any_of")]
    | Annotated[AllOf, Tag("all_of")]
    | Annotated[ForEach, Tag("for_each")],
    by_key("must_be", "called", "not_after", "seen", "when", "any_of", "all_of", "for_each"),
]
for _form in (When, AnyOf, AllOf, ForEach):
    _form.model_rebuild()


def unmet_parts(predicate: Predicate, scene: CallContext) -> Iterator[tuple[Predicate, CallContext]]:
    """The simple predicates, false or unknown, that keep it from being true. Each comes with what it is judged on."""
    if predicate.holds(scene):
        return
    match predicate:
        case When():
            parts = [(predicate.when, scene), (predicate.then, scene)]
        case AnyOf(any_of=inner) | AllOf(all_of=inner):
            parts = [(each, scene) for each in inner]
        case ForEach():
            parts = [(predicate.require, each) for each in predicate.scenes(scene)]
        case _:
            yield predicate, scene
            return
    for part in parts:
        yield from unmet_parts(*part)
