"""Whether the failures that a blocking rule explains are traced to the arguments that it names.

A call that is simply made twice fails with all of its arguments repeated, so it shows nothing about any one of them.
"""

import re
from collections.abc import Iterator, Sequence

from onward.rules.evidence.cases import Case
from onward.rules.grammar.paths import last_key, steps, values_at, walk
from onward.rules.grammar.predicates import Called, Compare, NotAfter, Seen
from onward.rules.grammar.rules import Blocker
from onward.rules.grammar.terms import Arithmetic, CallContext, aligned
from onward.rules.grammar.values import canonical, order, words
from onward.rules.graph.graph import holds


def blames_another(rule: Blocker, failures: Sequence[Case]) -> bool:
    """Whether the rule is about the thing that one argument names, and most errors single out another."""
    things = {path for node in rule.nodes() if isinstance(node, NotAfter | Seen | Called) for path in node.reads()}
    elsewhere = sum(bool(blamed := _blamed(case)) and not blamed & set(rule.touched) for case in failures)
    return bool(things) and elsewhere * 2 > len(failures)


def confounder(rule: Blocker, failures: Sequence[Case], cases: Sequence[Case]) -> str | None:
    """Another cause that fits the calls just as well, under which the rule would block good ones."""
    if not failures:
        return None
    for node in rule.nodes():
        if isinstance(node, NotAfter) and (others := _repeated_with(node, failures)):
            return f"Each failure also repeated `{others[0]}`, so `{node.of}` alone may not be the cause."
        if isinstance(node, Called) and (unshown := _unshown(node, failures)):
            return f"No failure shows that the earlier call needs the same `{unshown}`."
    twin = next(_twins(rule, failures, cases), None)
    return twin and f"The same rule about `{twin[1]}` in place of `{twin[0]}` fits the calls as well."


def one_sided(rule: Blocker, failures: Sequence[Case]) -> str | None:
    """The bound that would do in place of an equality, which blocks good calls if its formula lacks a term."""
    equalities = (node for node in rule.nodes() if isinstance(node, Compare) and node.must_be == "equal to")
    for node in (each for each in equalities if any(isinstance(inner, Arithmetic) for inner in each.nodes())):
        values = (aligned(node.left.values(case.scene), node.right.values(case.scene)) for case in failures)
        if len(sides := {order(*pair) for pairs in values for pair in pairs} - {0, None}) == 1:
            return "at least" if sides == {-1} else "at most"
    return None


def _repeated_with(predicate: NotAfter, failures: Sequence[Case]) -> list[str]:
    """The other arguments whose value, in every failure, the earlier call had too."""

    def repeated(case: Case) -> set[str]:
        earlier = {canonical(value) for call in predicate.spoilers(case.scene) for _, value in walk(call)}
        leaves = ((path, value) for path, value in walk(case.call.arguments) if not isinstance(value, dict | list))
        return {path for path, value in leaves if canonical(value) in earlier} - {predicate.of}

    return sorted(set.intersection(*map(repeated, failures)))


def _unshown(predicate: Called, failures: Sequence[Case]) -> str | None:
    """An argument that no error names, and without which the earlier call would have been missing anyway."""
    for name in predicate.same:
        beside = [
            Called(called=predicate.called, same={other: other})
            for other in failures[-1].call.arguments
            if other not in predicate.same
            if any(other in earlier for _, earlier in failures[-1].view.state.calls.get(predicate.called, [])[:20])
        ]
        rivals = [Called(called=predicate.called), *beside]
        is_needed = all(any(rival.holds(case.scene) for case in failures) for rival in rivals)
        if not is_needed and not _is_blamed(name, failures):
            return name
    return None


def _twins(rule: Blocker, failures: Sequence[Case], cases: Sequence[Case]) -> Iterator[tuple[str, str]]:
    """Each argument of the rule, with another whose values would give the same verdicts."""
    given = failures[-1].call.arguments
    others = sorted(given.keys() - {steps(path)[0] for path in rule.touched})
    successes = [case for case in cases if not case.failed]

    def verdict(case: Case, ours: str, theirs: str) -> bool | None:
        arguments = case.call.arguments
        if theirs not in arguments:
            return None
        return holds(rule, CallContext(arguments | {ours: arguments[theirs]}, case.view))

    for ours in (path for path in rule.touched if path in given and not _is_blamed(path, failures)):
        for theirs in others:
            explains = all(verdict(case, ours, theirs) is False for case in failures)
            if explains and not any(verdict(case, ours, theirs) is False for case in successes):
                yield ours, theirs


def _is_blamed(path: str, failures: Sequence[Case]) -> bool:
    return sum(path in _blamed(case) for case in failures) * 2 > len(failures)


def _blamed(case: Case) -> set[str]:
    """The arguments that the error names, or whose text it quotes."""
    said, error = set(words(case.error)), case.error

    def is_named(path: str) -> bool:
        own = set(words(last_key(path))) - {"id", "name"}
        return bool(own) and own <= said

    def is_quoted(path: str) -> bool:
        texts = (each for each in values_at(case.call.arguments, path)[:20] if isinstance(each, str) and len(each) > 1)
        return any(text in error and re.search(rf"(?<!\w){re.escape(text)}(?![\w/])", error) for text in texts)

    return {path for path in {path for path, _ in walk(case.call.arguments)} if is_named(path) or is_quoted(path)}
