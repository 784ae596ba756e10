"""Methods, from sequences of calls that succeed again and again with the same flow of values."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

from pydantic import ValidationError

from onward.formats.json_in_prose import parsed
from onward.formats.secrets import MASK
from onward.rules.evidence.cases import Case
from onward.rules.grammar.paths import EACH, walk
from onward.rules.grammar.rules import Method, MethodStep
from onward.rules.grammar.terms import Argument, ReplyOf, Term
from onward.rules.grammar.values import JsonType, canonical, type_of
from onward.rules.graph.graph import Graph

LEAST_EPISODES = 5
_LONGEST, _LATEST, _MOST_TRIED = 5, 20, 50
_MOST_FAILURES = 0.1
Calls = Sequence[Case]


@dataclass(frozen=True)
class Routine:
    method: Method
    successes: int
    failures: int


def routines(cases: Sequence[Case], graph: Graph) -> Iterator[Routine]:
    """Longest first. No part of one that was found is offered beside it."""
    runs: dict[tuple[str, ...], dict[int, Calls]] = defaultdict(dict)
    failures = Counter[tuple[str, ...]]()
    for episode, own in groupby((each for each in cases if not each.anonymous and not each.passing), _episode):
        calls = list(own)
        for run in (calls[at : at + size] for size in range(2, _LONGEST + 1) for at in range(len(calls) - size + 1)):
            tools = tuple(each.call.tool for each in run)
            if len(set(tools)) == len(tools) and not any(each.failed for each in run[:-1]):
                failures[tools] += run[-1].failed
                if not run[-1].failed:
                    runs[tools][episode] = run
    common = (tools for tools in runs if len(runs[tools]) >= max(LEAST_EPISODES, failures[tools] / _MOST_FAILURES))
    found: list[set[str]] = []
    for tools in sorted(common, key=lambda each: (-len(each), -len(runs[each])))[:_MOST_TRIED]:
        examples = list(runs[tools].values())[-_LATEST:]
        with suppress(ValidationError):  # A name that the grammar cannot hold, such as a shell command's.
            if not any(set(tools) <= each for each in found) and (method := _method(examples, graph)):
                found.append(set(tools))
                yield Routine(method, len(runs[tools]), failures[tools])


def _episode(case: Case) -> int:
    return case.episode


def _method(examples: list[Calls], graph: Graph) -> Method | None:
    """`None` unless the steps are tied together by their values, and the agent had nothing to decide between them."""
    parameters: dict[str, JsonType] = {}
    sources: dict[str, Term] = {}
    """For the values that a term has over the examples, that term."""
    shown: list[set[str]] = [set() for _ in examples]
    steps: list[MethodStep] = []
    for calls in zip(*examples, strict=True):
        tool, names = calls[0].call.tool, calls[0].call.arguments.keys()
        if any(each.call.arguments.keys() != names for each in calls):
            return None
        columns = {name: [each.call.arguments[name] for each in calls] for name in names}
        bound = {name: sources[key] for name, values in columns.items() if (key := _column(values)) in sources}
        if steps and not bound:
            return None
        for name in (name for name in names if name not in bound):
            kinds = {type_of(value) for value in columns[name]}
            is_chosen = sum(canonical(value) in seen for value, seen in zip(columns[name], shown, strict=True))
            if len(kinds) > 1 or (kind := kinds.pop()) is None or is_chosen * 2 > len(calls):
                return None
            parameter = f"{tool}_{name}" if name in parameters else name
            parameters[parameter] = kind
            sources[_column(columns[name])] = bound[name] = Argument(argument=parameter)
        steps.append(MethodStep(tool=tool, arguments={name: bound[name] for name in names}))
        replies = [list(islice(walk(parsed(each.reply)), 500)) for each in calls]
        for seen, reply in zip(shown, replies, strict=True):
            seen.update(canonical(value) for _, value in reply)
        values = list(map(dict, replies))
        for path in (path for path in values[0] if EACH not in path and all(path in each for each in values)):
            sources.setdefault(_column([each[path] for each in values]), ReplyOf(result=tool, at=path))
        sources.pop("", None)
    return _named(steps, parameters) if _is_worth_one_call(steps, graph) else None


def _column(values: list[Any]) -> str:
    """Values that never change tie nothing together, and neither do masked ones."""
    key = canonical(values)
    return key if len(set(map(canonical, values))) > 2 and MASK not in key else ""


def _is_worth_one_call(steps: list[MethodStep], graph: Graph) -> bool:
    """A read whose reply no step uses was made for the agent to judge by. A method would skip that judgement."""
    used = {term.result for step in steps for term in step.arguments.values() if isinstance(term, ReplyOf)}
    return all(step.tool in used or not graph.operator(step.tool).read_only for step in steps[:-1])


def _named(steps: list[MethodStep], parameters: dict[str, JsonType]) -> Method:
    tools = [step.tool for step in steps]
    name = "_then_".join(tools).replace(".", "_")
    return Method(
        tool=name if len(name) <= 64 else f"{name[:31]}__{name[-31:]}",
        description=f"Calls {', then '.join(tools)}, and stops at the first that fails.",
        parameters=parameters,
        steps=tuple(steps),
    )
