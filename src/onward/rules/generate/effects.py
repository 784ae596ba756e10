"""Effect refinements: which replies are errors, and what a call does to the fields that preconditions ask about."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from onward.rules.evidence.cases import Case
from onward.rules.evidence.errors import failure_opening
from onward.rules.grammar.paths import EACH, last_key
from onward.rules.grammar.rules import ErrorReply, Precondition, Sets
from onward.rules.grammar.terms import Argument, Field, Term, Value
from onward.rules.grammar.values import UNKNOWN, equal
from onward.rules.graph.graph import Graph


def error_replies(case: Case, *, read_only: bool) -> Iterator[ErrorReply]:
    """A read may well report that something else has failed, such as a build."""
    opening = failure_opening(case.reply)
    if opening and (not read_only or re.search(r"error\"?\s*:|exception|false", opening, re.IGNORECASE)):
        yield ErrorReply(tool=case.call.tool, starts_with=opening)


def effects(cases: Iterable[Case], graph: Graph) -> dict[Sets, tuple[Case, list[Case]]]:
    """Each effect that a call seems to have had, with that call and the other successes of its tool."""
    asked = {
        (node.field, last_key(node.of))
        for rule in graph.rules
        if isinstance(rule, Precondition)
        for node in rule.nodes()
        if isinstance(node, Field) and EACH not in node.field and "{" not in node.field
    }
    writes: dict[str, list[Case]] = defaultdict(list)
    found: dict[Sets, Case] = {}
    for case in cases if asked else ():
        if not case.failed and not graph.operator(case.call.tool).read_only:
            writes[case.call.tool].append(case)
            found |= {effect: case for field, of in sorted(asked) if (effect := _change(case, field, of))}
    return {rule: (case, [each for each in writes[rule.tool] if each is not case]) for rule, case in found.items()}


def _change(case: Case, field: str, of: str) -> Sets | None:
    identity = case.call.arguments.get(of)
    before, after = case.view.field(identity, field, {}), case.view.field_afterwards(identity, field)
    if before is UNKNOWN or not isinstance(after, str | bool) or equal(before, after):
        return None
    given: list[Term] = [Argument(argument=name) for name, value in case.call.arguments.items() if equal(value, after)]
    return Sets(tool=case.call.tool, field=field, of=of, to=next(iter(given), Value(value=after)))
