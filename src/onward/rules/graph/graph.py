"""Operators with the rules that patch them, indexed so that a call meets only its own."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from onward.rules.grammar.paths import join, steps
from onward.rules.grammar.predicates import every
from onward.rules.grammar.rules import (
    ANY_TOOL,
    ArgumentRepair,
    Blocker,
    Coerce,
    Default,
    Method,
    MoveArgument,
    Normalise,
    Precondition,
    RangeRule,
    RenameArgument,
    RenameTool,
    RepairRule,
    Rule,
    SplitArgument,
)
from onward.rules.grammar.terms import CallContext, Source
from onward.rules.grammar.values import UNKNOWN, canonical
from onward.rules.graph.operators import Schema, ToolSpec

R = TypeVar("R")


@dataclass(frozen=True)
class Invocation:
    """A tool's name and arguments: all of a call that rules look at."""

    tool: str
    arguments: dict[str, Any]

    def key(self) -> str:
        return canonical([self.tool, self.arguments])

    @property
    def has_blanks(self) -> bool:
        return UNKNOWN in self.arguments.values()


class Graph:
    """Tools with the rules about them, to ask what would repair or block a call."""

    def __init__(self, operators: Mapping[str, ToolSpec], rules: Iterable[Rule] = ()) -> None:
        self.operators = operators
        self.rules = sorted(rules, key=_rank)
        self._index: dict[tuple[str, type], list[Any]] = defaultdict(list)
        for rule in self.rules:
            self._index[rule.tool, type(rule)].append(rule)
        self._repairs = lru_cache(maxsize=1024)(self._sorted_repairs)

    def plus(self, *rules: Rule) -> "Graph":
        return Graph(self.operators, [*self.rules, *rules])

    def operator(self, tool: str) -> ToolSpec:
        return self.operators.get(tool) or ToolSpec(tool)

    def of(self, tool: str, kind: type[R]) -> list[R]:
        return [*self._index.get((tool, kind), ()), *self._index.get((ANY_TOOL, kind), ())]

    def blockers(self, tool: str) -> list[Blocker]:
        return [*self.of(tool, RangeRule), *self.of(tool, Precondition)]

    def real_name(self, tool: str) -> str:
        aliases = () if tool in self.operators else self.of(tool, RenameTool)
        return aliases[0].to if aliases else tool

    def may_repair(self, tool: str) -> bool:
        return bool(self._repairs(tool))

    def repair(self, call: Invocation) -> tuple[Invocation, tuple[RepairRule, ...]]:
        """The call as it should be sent, and the rules that changed it."""
        tool, arguments = self.real_name(call.tool), call.arguments
        used: list[RepairRule] = [*self.of(call.tool, RenameTool)[:1]] if tool != call.tool else []
        for needed, rule, schema in self._repairs(tool):
            if (needed is None or needed in arguments) and not _identical(
                repaired := rule.repair(arguments, schema), arguments
            ):
                arguments = repaired
                used.append(rule)
        return (Invocation(tool, arguments) if used else call), tuple(used)

    def _sorted_repairs(self, tool: str) -> list[tuple[str | None, ArgumentRepair, Schema]]:
        """Each with the argument without which it does nothing, and that argument's schema."""
        operator = self.operator(tool)
        repairs: list[ArgumentRepair] = [
            *(rule for rule in self.of(tool, RenameArgument) if rule.tool != ANY_TOOL or suits(rule, operator)),
            *self.of(tool, MoveArgument),
            *self.of(tool, SplitArgument),
            *self.of(tool, Coerce),
        ]
        # Outer before inner: a list that came as a string has no names to repair until it is a list.
        repairs.sort(key=lambda rule: len(steps(rule.argument)))
        repairs += [*self.of(tool, Normalise), *self.of(tool, Default)]
        return [(_needed(rule), rule, operator.schema_at(rule.argument) or {}) for rule in repairs]


def _needed(rule: ArgumentRepair) -> str | None:
    if isinstance(rule, RenameArgument) and not rule.inside:
        return rule.old
    if isinstance(rule, MoveArgument):
        return steps(rule.old)[0]
    return None if isinstance(rule, Default) else steps(rule.argument)[0]


def unknown_terms(rule: Blocker, scene: CallContext) -> list[Source]:
    """What it takes from the episode or the clock, and cannot have."""
    return [node for node in rule.nodes() if isinstance(node, Source) and UNKNOWN in node.values(scene)]


def holds(rule: Blocker, scene: CallContext) -> bool | None:
    first, *others = rule.predicates
    return every(each.holds(scene) for each in rule.predicates) if others else first.holds(scene)


def suits(rule: RenameArgument, operator: ToolSpec) -> bool:
    """Whether the tool is known to have the new name and not the old one."""
    listed = operator.properties(rule.inside or "")
    return rule.new in listed and rule.old not in listed


def misfit(rule: Rule, operators: Mapping[str, ToolSpec]) -> str | None:
    """Why the tools, as far as their schemas are known, leave no room for the rule."""
    if isinstance(rule, RenameTool | Method):
        return f"a tool named {rule.tool} exists" if rule.tool in operators else None
    operator = operators.get(rule.tool)
    if operator is None or not operator.digest:
        return None
    for path in rule.touched:
        if operator.schema_at(path) is None:
            return f"{rule.tool} has no argument `{path}`"
    if isinstance(rule, RenameArgument) and rule.old in operator.properties(rule.inside or ""):
        return f"{rule.tool} has an argument `{join(rule.inside or '', rule.old)}` of its own"
    if isinstance(rule, MoveArgument) and _is_own(rule, operator):
        return f"{rule.tool} takes a value at `{rule.old}` itself"
    if isinstance(rule, SplitArgument) and "string" in operator.types_at(rule.argument):
        return f"`{rule.argument}` is of type string"
    if isinstance(rule, Coerce) and (types := operator.types_at(rule.argument)) and rule.to not in types:
        return None if (rule.to, types) == ("integer", ["number"]) else f"`{rule.argument}` is of type {types[0]}"
    return None


def _is_own(rule: MoveArgument, operator: ToolSpec) -> bool:
    """Whether the schema has a place for what the rule would move. A value that is wrapped stays at its own."""
    if steps(rule.new)[: len(steps(rule.old))] == steps(rule.old):
        return bool(set(operator.types_at(rule.old)) - {"object", "array"})
    return bool(operator.schema_at(rule.old))


def _identical(left: Any, right: Any) -> bool:
    """Unlike `==`, it tells 1 from 1.0 and `true`. What a repair left alone is the same object, and costs nothing."""
    if left is right:
        return True
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_identical(value, right[key]) for key, value in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_identical, left, right))
    return type(left) is type(right) and bool(left == right)


def _rank(rule: Rule) -> tuple[bool, str]:
    """The same rules act in the same order, however they came. A method with a condition is tried first."""
    return isinstance(rule, Method) and rule.when is None, rule.id
