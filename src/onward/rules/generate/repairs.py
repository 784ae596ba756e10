"""Schema updates, from the difference between a failed call and the retry that worked, and from the schema."""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from typing import Any, get_args

from pydantic import ValidationError

from onward.formats.secrets import MASK
from onward.rules.evidence.cases import Case
from onward.rules.evidence.errors import is_not_found
from onward.rules.grammar.paths import EACH, is_plain, join, walk
from onward.rules.grammar.rules import (
    Coerce,
    Default,
    MoveArgument,
    Normalise,
    RenameArgument,
    RenameTool,
    RepairRule,
    Spelling,
    SplitArgument,
    respelt,
)
from onward.rules.grammar.values import JsonType, canonical, converted, equal, is_number, squeezed, type_of, words
from onward.rules.graph.graph import Graph
from onward.rules.graph.operators import ToolSpec
from onward.rules.graph.state import names_a_place


def repairs(case: Case, successes: list[Case], graph: Graph) -> Iterator[RepairRule]:
    call = graph.repair(case.call)[0]
    if (operator := graph.operators.get(call.tool)) is None:
        yield from _aliases(case, graph)
        return
    if case.retry:
        for repair in _differences(operator, "", call.arguments, case.retry.call.arguments):
            is_a_guess = isinstance(repair, Default) and not _is_always(repair, successes, operator)
            if not is_a_guess and not _may_name_another(repair, case, operator):
                yield repair
        yield from _reshapings(operator, call.arguments, case.retry.call.arguments)
    if not operator.guessed:
        yield from _against_schema(operator, call.arguments)


def _aliases(case: Case, graph: Graph) -> Iterator[RenameTool]:
    names = {squeezed(name): name for name in graph.operators}
    if stand_in := case.stand_in():
        yield RenameTool(tool=case.call.tool, to=stand_in.call.tool)
    elif len(close := get_close_matches(squeezed(case.call.tool), names, cutoff=0.9)) == 1:
        yield RenameTool(tool=case.call.tool, to=names[close[0]])


def _differences(operator: ToolSpec, path: str, failed: Any, worked: Any) -> Iterator[RepairRule]:
    tool = operator.name
    if isinstance(failed, dict) and isinstance(worked, dict):
        added = [key for key in worked if key not in failed and is_plain(key)]
        for key, value in failed.items():
            new = key if key in worked else _successor(key, value, {name: worked[name] for name in added})
            if new is not None and new != key:
                added.remove(new)
                yield RenameArgument(tool=tool, old=key, new=new, inside=path or None)
            if new is not None and is_plain(new):
                yield from _differences(operator, join(path, new), value, worked[new])
        if not path and failed.keys() <= worked.keys():
            yield from (Default(tool=tool, argument=key, value=worked[key]) for key in added)
    elif isinstance(failed, list) and isinstance(worked, list):
        for pair in list(zip(failed, worked, strict=False))[:5]:
            yield from _differences(operator, path + EACH, *pair)
    elif (to := type_of(worked)) and to != type_of(failed):
        if equal(converted(failed, to), worked):
            yield Coerce(tool=tool, argument=path, to=_widest(operator, path, to))
    elif isinstance(failed, str) and failed != worked:
        schema = operator.schema_at(path) or {}
        fitting = [to for to in get_args(Spelling) if respelt(failed, to, schema) == worked]
        yield from (Normalise(tool=tool, argument=path, to=to) for to in fitting[-1:])


def _reshapings(operator: ToolSpec, failed: dict[str, Any], worked: dict[str, Any]) -> Iterator[RepairRule]:
    """Values that the retry had at another depth, or as a list in place of a text."""
    before, after = _leaves(failed), _leaves(worked)
    for old, values in before.items():
        places = [new for new, theirs in after.items() if new not in before and theirs == values]
        if old not in after and len(places) == 1 and _keys(old) != _keys(places[0]):
            with suppress(ValidationError):
                yield MoveArgument(tool=operator.name, old=old, new=places[0])
        for rule in (SplitArgument(tool=operator.name, argument=old, separator=each) for each in ",; \n"):
            if len(values) == 1 < len(parts := after.get(old + EACH, [])) and rule.parts(values[0]) == parts:
                yield rule
                break


def _leaves(arguments: dict[str, Any]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for path, value in islice(walk(arguments), 200):
        if not isinstance(value, dict | list) and len(path) <= 150:
            found.setdefault(path, []).append(value)
    return found


def _keys(path: str) -> int:
    """How deep it lies in objects. At the same depth, a rename or a coercion will do."""
    return path.count(".")


def _successor(old: str, value: Any, added: dict[str, Any]) -> str | None:
    """The new argument that carries the old one's value, or else has nearly its name."""

    def same(other: Any) -> bool:
        as_other = converted(value, type_of(other) or "string")
        return squeezed(canonical(as_other)).rstrip('/"') == squeezed(canonical(other)).rstrip('/"')

    carriers = [name for name, other in added.items() if same(other)]
    # A text may have been reworded on the way, but another number under another name is in another unit.
    alike = _alike(old, carriers or [name for name in added if not is_number(value) or squeezed(name) == squeezed(old)])
    return alike or (carriers[0] if len(carriers) == 1 else None)


def _alike(old: str, names: list[str]) -> str | None:
    """The one name that is `old` spelt otherwise, or with a word more or less."""
    ours = set(words(old))
    spelt = [name for name in names if squeezed(name).rstrip("s") == squeezed(old).rstrip("s")]
    worded = [name for name in names if ours and (ours < set(words(name)) or ours > set(words(name)))]
    return next((found[0] for found in (spelt, worded) if len(found) == 1), None)


def _against_schema(operator: ToolSpec, arguments: dict[str, Any]) -> Iterator[RepairRule]:
    tool = operator.name
    for path, value in [("", arguments), *walk(arguments)]:
        schema, types = operator.schema_at(path) or {}, operator.types_at(path)
        if isinstance(value, dict):
            listed = operator.properties(path)
            for key in (key for key in value if key not in listed):
                new = _alike(key, [name for name in listed if name not in value])
                if new and (new in schema.get("required", ()) or squeezed(new) == squeezed(key)):
                    yield RenameArgument(tool=tool, old=key, new=new, inside=path or None)
        if path and len(types) == 1 and (to := types[0]) in get_args(JsonType) and to != type_of(value):
            yield Coerce.model_validate({"tool": tool, "argument": path, "to": to})
        if respelt(value, "as listed", schema) != value:
            yield Normalise(tool=tool, argument=path, to="as listed")


def _may_name_another(repair: RepairRule, case: Case, operator: ToolSpec) -> bool:
    """That `One` did not exist and `one` did says nothing about `Report` and `report`, which both may."""
    if not isinstance(repair, Normalise) or repair.to not in ("lower case", "upper case"):
        return False
    return names_a_place(repair.argument) or (is_not_found(case.error) and not operator.read_only)


def _widest(operator: ToolSpec, path: str, to: JsonType) -> JsonType:
    return "number" if to == "integer" and "number" in operator.types_at(path) else to


def _is_always(default: Default, successes: list[Case], operator: ToolSpec) -> bool:
    """Where callers choose among values, a default would be a guess at what they want."""
    listed = (operator.schema_at(default.argument) or {}).get("default")
    chosen = (case.call.arguments.get(default.argument) for case in successes)
    secret = MASK in canonical(default.value)
    return not secret and (equal(listed, default.value) or all(equal(each, default.value) for each in chosen))
