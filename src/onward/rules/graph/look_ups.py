"""Finds the read-only calls that would show what a precondition needs to know."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice, zip_longest
from typing import Any

from onward.rules.grammar.paths import last_key, walk
from onward.rules.grammar.predicates import unmet_parts
from onward.rules.grammar.rules import Blocker
from onward.rules.grammar.terms import AllReplies, CallContext, FactQuery, Field, ReplyOf
from onward.rules.grammar.values import UNKNOWN, words
from onward.rules.graph.graph import Graph, Invocation
from onward.rules.graph.operators import ToolSpec
from onward.rules.graph.state import StateSnapshot

_GUESSES = 3
_MOST_THINGS = 20


def look_ups(graph: Graph, rule: Blocker, call: Invocation, known: StateSnapshot) -> Iterator[Invocation]:
    """Likeliest first. Ask again after making one: it may have shown the value, or an argument for the next."""
    scene = CallContext(call.arguments, known)
    for part, own in (each for predicate in rule.predicates for each in unmet_parts(predicate, scene)):
        for node in part.nodes():
            guesses = [
                calls_showing(graph.operator(tool), query, subject, own.arguments, known)
                for tool, query, subject in islice(_wanted(node, own, known), _MOST_THINGS)
                if graph.operator(tool).read_only
            ]
            for step in filter(None, chain(*zip_longest(*guesses))):  # Every first guess before any second one.
                if known.latest(step.tool, FactQuery(None, {}, step.arguments)) is UNKNOWN:
                    yield step


def _wanted(node: object, scene: CallContext, known: StateSnapshot) -> Iterator[tuple[str, FactQuery, str]]:
    """The tool to ask, the question, and what the call names its subject."""
    if isinstance(node, AllReplies) and not known.replies_of(node.replies_of):
        yield node.replies_of, FactQuery(None, scene.arguments, {}), ""
    if not isinstance(node, Field | ReplyOf):
        return
    for query in node.queries(scene):
        if not query.is_complete or node.answer(query, scene) is not UNKNOWN:
            continue
        if isinstance(node, ReplyOf):
            yield node.result, query, ""
        elif not any(record.tool in node.readers for record in known.records(query)):
            path = node.of.field if isinstance(node.of, Field) else node.of
            yield from ((tool, query, last_key(path) if isinstance(path, str) else "") for tool in node.readers)


def calls_showing(
    operator: ToolSpec, query: FactQuery, subject: str, arguments: Mapping[str, Any], known: StateSnapshot
) -> list[Invocation]:
    """Calls of the tool that may answer the query. An argument for which nothing suggests a value is blank."""
    optional = [name for name in operator.properties() if name in query.where or name == subject]
    names = list(dict.fromkeys([*operator.required, *optional]))
    alike = (name for name in names if set(words(name)) <= {*words(subject), "id", "key", "name"})
    own = subject if subject in names else next((name for name in alike if name not in query.beside), None)
    certain = {**query.beside, **({own: query.identity} if own and query.identity is not None else {}), **query.where}
    named = (value for _, value in islice(walk(dict(arguments)), 50))
    sources = [
        *({**record.asked, **record.fields} for record in known.all_records(query.identity)),
        arguments,
        *(record.fields for value in named for record in known.all_records(value)[:_GUESSES]),
    ]
    guesses = [
        {name: each[name] for name in names if isinstance(each.get(name), str | int | float)} for each in sources
    ]
    usual = {name: next((each[name] for each in guesses if name in each), UNKNOWN) for name in names}
    # The values of one source belong together, such as the two ends of a route.
    rows = ({name: certain.get(name, each.get(name, usual[name])) for name in names} for each in guesses)
    calls = (Invocation(operator.name, row) for row in rows)
    return list({call.key(): call for call in calls}.values())[:_GUESSES]
