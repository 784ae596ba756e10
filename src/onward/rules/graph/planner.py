"""A small HTN planner: it breaks a task into calls, and searches for calls that would meet a precondition."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onward.errors import ToolError
from onward.rules.grammar.paths import last_key
from onward.rules.grammar.predicates import Called, Compare, Predicate, Seen, related, unmet_parts
from onward.rules.grammar.rules import Method, Sets
from onward.rules.grammar.terms import Argument, CallContext, EpisodeView, FactQuery, Field, Term, Value
from onward.rules.grammar.values import UNKNOWN, quoted
from onward.rules.graph.graph import Graph, Invocation
from onward.rules.graph.look_ups import calls_showing
from onward.rules.graph.state import StateSnapshot, names_a_thing

_DEEPEST = 6
MOST_STEPS = 8
_MOST_TRIES = 100


@dataclass(frozen=True)
class Frame:
    """A task that is under way. It is plain data, so that the task can go on in another process."""

    task: str
    arguments: dict[str, Any]
    method: str | None = None
    """The id of the one that was chosen."""
    taken: int = 0
    """How many of that method's steps."""


def next_step(graph: Graph, stack: Sequence[Frame], known: EpisodeView) -> tuple[Invocation, list[Frame]] | None:
    """A task's next call, and the stack after it. The calls before must have been made, as it may use their results."""
    frames = list(stack)
    while frames:
        frame = frames.pop()
        method = _method(graph, frame, known)
        if frame.taken == len(method.steps):
            continue
        step, arguments = method.steps[frame.taken], {}
        frames.append(replace(frame, method=method.id, taken=frame.taken + 1))
        scene = CallContext(frame.arguments, known, steps=frozenset(each.tool for each in method.steps[: frame.taken]))
        for name, term in step.arguments.items():
            values = term.values(scene)
            if any(value is UNKNOWN for value in values):
                raise ToolError(f"The step {step.tool} needs {term}, which is not known.")
            if values:
                arguments[name] = values[0] if len(values) == 1 else values
        if not graph.of(step.tool, Method):
            return Invocation(step.tool, arguments), frames
        if len(frames) == _DEEPEST:
            raise ToolError(f"The methods for {step.tool} nest more than {_DEEPEST} deep.")
        frames.append(Frame(step.tool, arguments))
    return None


def outline(graph: Graph, task: Invocation, known: EpisodeView) -> str:
    """A task's steps in words, for an agent that is to make them itself."""
    scene = CallContext(task.arguments, known)

    def given(term: Term) -> str:
        values = term.values(scene) if isinstance(term, Argument | Value) else []
        return json.dumps(values[0], ensure_ascii=False) if len(values) == 1 else f"<{term}>"

    return ", then ".join(
        f"{step.tool}({', '.join(f'{name}={given(term)}' for name, term in step.arguments.items())})"
        for step in _method(graph, Frame(task.tool, task.arguments), known).steps
    )


def _method(graph: Graph, frame: Frame, known: EpisodeView) -> Method:
    methods, scene = graph.of(frame.task, Method), CallContext(frame.arguments, known)
    if frame.method:
        fitting = (each for each in methods if each.id == frame.method)
    else:
        fitting = (each for each in methods if each.when is None or each.when.holds(scene))
    if (method := next(fitting, None)) is None:
        raise ToolError(f"No method applies. {' '.join(map(str, methods))}".strip())
    if missing := [name for name in method.parameters if name not in frame.arguments]:
        raise ToolError(f"{frame.task} needs the arguments {', '.join(missing)}.")
    return method


Usable = Callable[[Invocation, Predicate], bool]
"""Whether a plan may have a step, given the predicate that the step is to make true."""


def plan(graph: Graph, call: Invocation, known: StateSnapshot, usable: Usable = lambda *_: True) -> list[Invocation]:
    """The calls to make first, in order, so that no precondition of `call` is false. None if there is no such plan.

    It searches depth first, on the state as each step would leave it. From a step whose own preconditions cannot be
    met, or that undoes an earlier one, it goes back and tries another step or another order.
    """
    tries = iter(range(_MOST_TRIES))

    def solve(
        goal: Invocation, state: StateSnapshot, taken: list[Invocation], waiting: list[Invocation]
    ) -> Iterator[tuple[list[Invocation], StateSnapshot]]:
        scene = CallContext(goal.arguments, state)
        predicates = (each for rule in graph.blockers(goal.tool) for each in rule.predicates)
        ways = [list(_ways(graph, each, scene, state)) for each in predicates if each.holds(scene) is False]
        if not ways:
            yield taken, state
        if not all(ways) or len(taken) + len(waiting) > MOST_STEPS:
            return
        for step, purpose in (way for each in ways for way in each):
            if step in taken or step in waiting or not usable(step, purpose) or next(tries, None) is None:
                continue
            for before, ready in solve(step, state, taken, [*waiting, step]):
                read_only, effects = graph.operator(step.tool).read_only, graph.of(step.tool, Sets)
                after = ready.after(step.tool, step.arguments, None, read_only=read_only, effects=effects)
                yield from solve(goal, after, [*before, step], waiting)

    return next((steps for steps, _ in solve(call, known, [], [call])), [])


def spelt(steps: Sequence[Invocation]) -> str:
    def one(call: Invocation) -> str:
        given = (f"{name}={'...' if value is UNKNOWN else quoted(value)}" for name, value in call.arguments.items())
        return f"{call.tool}({', '.join(given)})"

    return ", then ".join(map(one, steps))


def _ways(
    graph: Graph, predicate: Predicate, scene: CallContext, known: StateSnapshot
) -> Iterator[tuple[Invocation, Predicate]]:
    """Each call that would make a false part of the predicate true, with that part."""
    for part, own in unmet_parts(predicate, scene):
        steps: list[Invocation] = []
        match part if part.holds(own) is False else None:
            case Called() as wanted:
                steps = [Invocation(wanted.called, wanted.wanted(own))]
            case Seen(via=str(tool), seen=path):
                others = {name: value for name, value in own.arguments.items() if name != path}
                steps = calls_showing(graph.operator(tool), FactQuery(None, {}, {}), "", others, known)
            case Compare() as comparison:
                steps = list(_effects_for(graph, comparison, own))
        yield from ((_completed(graph, step, own.arguments), part) for step in steps)


def _effects_for(graph: Graph, comparison: Compare, scene: CallContext) -> Iterator[Invocation]:
    """Calls whose effect gives the field a value that will do."""
    field, wanted = comparison.left, comparison.right.values(scene)
    if not isinstance(field, Field) or not isinstance(field.of, str) or len(wanted) != 1:
        return
    queries = field.queries(scene)
    things = (each for each in queries if related(field.answer(each, scene), comparison.must_be, wanted[0]) is False)
    thing = next(things).identity
    for effect in graph.rules:
        if not isinstance(effect, Sets) or effect.field != field.field or last_key(field.of) != effect.of:
            continue
        if isinstance(effect.to, Value) and related(effect.to.value, comparison.must_be, wanted[0]):
            yield Invocation(effect.tool, {effect.of: thing})
        if isinstance(effect.to, Argument) and comparison.must_be == "equal to":
            yield Invocation(effect.tool, {effect.of: thing, effect.to.argument: wanted[0]})


def _completed(graph: Graph, step: Invocation, waiting: dict[str, Any]) -> Invocation:
    """With the ids that the waiting call has too. Any other argument is the agent's to choose, and stays blank."""
    required = graph.operator(step.tool).required
    shared = {name: waiting.get(name, UNKNOWN) if names_a_thing(name) else UNKNOWN for name in required}
    return Invocation(step.tool, shared | step.arguments)
