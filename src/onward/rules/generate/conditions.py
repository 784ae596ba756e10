"""Preconditions, from a search over the grammar. Each is built to be false for a failure; the successes then judge."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice, permutations
from typing import Any

from onward.formats.secret_names import is_credential
from onward.rules.evidence.cases import Case
from onward.rules.evidence.errors import choices, numbers
from onward.rules.evidence.localise import FailureCluster
from onward.rules.grammar.paths import EACH, last_key, located, steps, walk
from onward.rules.grammar.predicates import ORDERS, Called, Compare, NotAfter, Predicate, Relation, Seen, When
from onward.rules.grammar.rules import Blocker, Precondition, RangeRule
from onward.rules.grammar.terms import (
    Argument,
    Clock,
    Count,
    FactQuery,
    Field,
    Plus,
    Product,
    ReplyOf,
    Sum,
    Term,
    Value,
)
from onward.rules.grammar.values import UNKNOWN, as_time, canonical, equal, is_number
from onward.rules.graph.graph import Graph
from onward.rules.graph.state import names_a_thing

_EXAMPLES = 6
_MOST_PATHS, _MOST_FIELDS, _MOST_PREDICATES = 24, 60, 3000
Readers = dict[tuple[str, str], Counter[str]]
"""For an argument and a key of the thing that it names, the read-only tools that have shown it."""


def conditions(cluster: FailureCluster, graph: Graph) -> Iterator[Blocker]:
    found: dict[str, Predicate] = {}
    readers = _readers(cluster, graph)
    for case in cluster.failures[-_EXAMPLES:]:
        search = _Search(cluster, case, graph, readers)
        for predicate in islice(search.predicates(), _MOST_PREDICATES):
            if predicate.holds(case.scene) is False:
                found.setdefault(predicate.model_dump_json(), predicate)
    for predicate in found.values():
        if not any(predicate.holds(case.scene) is False for case in cluster.successes):
            yield _as_rule(cluster.tool, predicate)
        elif isinstance(predicate, Called) or (isinstance(predicate, Compare) and isinstance(predicate.right, Value)):
            yield from (_as_rule(cluster.tool, each) for each in _narrowed(predicate, cluster))


def _readers(cluster: FailureCluster, graph: Graph) -> Readers:
    found: Readers = defaultdict(Counter)
    for case in (*cluster.failures[-_EXAMPLES:], *cluster.successes[-20:]):
        for path, identity in islice(walk(case.call.arguments), 50):
            for record in case.view.all_records(identity)[:5]:
                for key in islice(record.fields, _MOST_FIELDS) if graph.operator(record.tool).read_only else ():
                    found[path, key][record.tool] += 1
    return found


class _Search:
    def __init__(self, cluster: FailureCluster, case: Case, graph: Graph, readers: Readers) -> None:
        self._cluster, self._case, self._graph, self._readers = cluster, case, graph, readers
        self._arguments = _first_values(case.call.arguments)
        self._named = [path for path, value in self._arguments.items() if _may_name(path, value)]
        self._facts = dict(islice(self._earlier_facts(), _MOST_FIELDS))

    def predicates(self) -> Iterator[Predicate]:
        yield from self._orderings()
        yield from self._limits()
        yield from self._times()
        yield from self._states()
        yield from self._provenance()
        yield from self._balances()

    def _earlier_facts(self) -> Iterator[tuple[Field | ReplyOf, Any]]:
        """What earlier replies said of the things that the call names, and what calls with no arguments said."""
        scene, view = self._case.scene, self._case.view
        for path in self._named:
            for identity, beside in located(scene.arguments, path)[:3]:
                slots = {
                    value: f"{{{name}}}" for name, value in (scene.arguments | beside).items() if type(value) is str
                }
                for record in islice(view.records(FactQuery(identity, beside, {})), 3):
                    for field, value in _first_values(record.fields).items():
                        if not isinstance(value, dict | list) and not any(map(str.isdigit, field)):
                            general = ".".join(slots.get(key, key) for key in field.split("."))
                            via = tuple(tool for tool, _ in self._readers[path, steps(field)[0]].most_common(3))
                            yield Field(field=general, of=path, via=via[0] if len(via) == 1 else via or None), value
        for tool in view.tools():
            if self._graph.operator(tool).read_only and not self._graph.operator(tool).required:
                for field, value in _first_values(view.latest(tool, FactQuery(None, scene.arguments, {}))).items():
                    if not isinstance(value, dict | list):
                        yield ReplyOf(result=tool, at=field), value

    def _reader(self, tool: str) -> str | None:
        return tool if self._graph.operator(tool).read_only else None

    def _orderings(self) -> Iterator[Predicate]:
        """An earlier call that the successes had, or one that spoils the thing."""
        before = {tool for case in self._cluster.successes[-20:] for tool in case.view.tools()}
        for tool in sorted((before | set(self._cluster.missing)) - {self._cluster.tool}):
            yield Called(called=tool)
            for case in self._cluster.successes[-3:]:
                for _, earlier in case.view.state.calls.get(tool, [])[-20:]:
                    for ours in (path for path in self._named if len(steps(path)) == 1):
                        same = [name for name, value in earlier.items() if value == case.call.arguments.get(ours, ...)]
                        yield from (Called(called=tool, same={ours: theirs}) for theirs in same)
        for path in self._named:
            for thing, _ in located(self._case.call.arguments, path)[:3]:
                tool, earlier = self._case.view.last_change(thing) or ("", {})
                if tool in self._cluster.spoilers:
                    roles = [role for role, value in walk(earlier) if value == thing]
                    has_roles = len(_first_values(earlier)) > 1
                    yield from (NotAfter(not_after=tool, of=path, as_its=role if has_roles else None) for role in roles)

    def _amounts(self) -> list[Term]:
        terms: list[Term] = []
        for path, value in self._arguments.items():
            if is_number(value) and not names_a_thing(last_key(path)):
                terms += [Argument(argument=path), *([Sum(sum=Argument(argument=path))] if EACH in path else [])]
            elif isinstance(value, list):
                terms.append(Count(count=path))
        return terms

    def _limits(self) -> Iterator[Predicate]:
        """A bound that the error names, or else the loosest one that the failures allow."""
        texts = [Count(count=path) for path, value in self._arguments.items() if isinstance(value, str)]
        known: list[Term] = [term for term, value in self._facts.items() if is_number(value)]
        for term in (*self._amounts(), *texts, *known):
            own = _numbers(term, self._case)
            for bound in (each for each in numbers(self._case.error) if self._is_constant(each)):
                for relation in ("at most", "at least") if bound not in own else ("less than", "more than"):
                    yield _compare(term, relation, bound)
            failing = [_numbers(term, case) for case in self._cluster.failures]
            if term not in texts and all(failing):
                yield _compare(term, "less than", min(map(max, failing)))
                yield _compare(term, "more than", max(map(min, failing)))

    def _is_constant(self, number: float) -> bool:
        """A number that changes from error to error, such as a balance, is no limit of the tool's."""
        return all(number in numbers(case.error) for case in self._cluster.failures[-2:])

    def _times(self) -> Iterator[Predicate]:
        given: list[Term] = [Argument(argument=path) for path, value in self._arguments.items() if as_time(value)]
        known: list[Term] = [term for term, value in self._facts.items() if as_time(value)]
        spans = [each for each in numbers(self._case.error) if 0 < each < 4000 and self._is_constant(each)]
        unit = 1 / 24 if "hour" in self._case.error else 1
        for term in (*given, *known):
            for days in (0, *(sign * span * unit for span in spans for sign in (1, -1))):
                for relation in ("at least", "at most"):
                    yield Compare(left=term, must_be=relation, right=Clock(days_from_now=days))
        for left, right in permutations([*given, *known], 2):
            if left in given:
                yield from (Compare(left=left, must_be=relation, right=right) for relation in ORDERS)

    def _states(self) -> Iterator[Predicate]:
        """A value that the failure has, or one that the successes have in its place."""
        given = {Argument(argument=path): value for path, value in self._arguments.items()}
        for term, value in (*self._facts.items(), *given.items()):
            name = last_key(str(next(iter(term.model_dump(exclude={"result"}).values()))))
            if _is_a_state(value) and not names_a_thing(name) and not is_credential(name):
                if not isinstance(term, Argument) or self._is_named_in_errors(term):
                    yield _compare(term, "other than", value)
                good = [each for case in self._cluster.successes for each in term.values(case.scene)]
                if not isinstance(term, Argument) and len({canonical(v) for v in good if v is not UNKNOWN}) == 1:
                    yield _compare(term, "equal to", next(each for each in good if each is not UNKNOWN))
        for argument in (argument for argument, value in given.items() if isinstance(value, str)):
            listed = (self._graph.operator(self._cluster.tool).schema_at(argument.argument) or {}).get("enum")
            if allowed := listed if isinstance(listed, list) else choices(self._case.error):
                yield _compare(argument, "one of", allowed)
        for (first, one), (second, other) in permutations(given.items(), 2):
            if isinstance(one, str) and one == other and first.argument < second.argument:
                yield Compare(left=first, must_be="other than", right=second)

    def _is_named_in_errors(self, term: Argument) -> bool:
        """And is one of few. A path or a name that fails today may well exist tomorrow."""
        schema = self._graph.operator(self._cluster.tool).schema_at(term.argument) or {}
        few = isinstance(value := self._arguments[term.argument], bool) or value in (schema.get("enum") or ())
        return few and (last_key(term.argument) in self._case.error or str(value) in self._case.error)

    def _provenance(self) -> Iterator[Predicate]:
        """A value that was made up, or that belongs to another thing. Looking one up does no harm."""
        if self._graph.operator(self._cluster.tool).read_only:
            return
        for path in self._named:
            shown = (
                case.view.shown_by(value)
                for case in self._cluster.successes
                for value, _ in located(case.call.arguments, path)
            )
            yield Seen(seen=path, via=next(filter(None, map(self._reader, filter(None, shown))), None))
            for term in self._facts:
                if isinstance(term, Field) and term.of != path and last_key(term.field) == last_key(path):
                    relation: Relation = "one of" if EACH in term.field else "equal to"
                    yield Compare(left=Argument(argument=path), must_be=relation, right=term)

    def _balances(self) -> Iterator[Predicate]:
        """An amount of the call's against another, or against what earlier results allow."""
        amounts = self._amounts()
        known: list[Term] = [term for term, value in self._facts.items() if is_number(value)]
        totals: list[Term] = [Sum(sum=term) for term in known if isinstance(term, Field) and EACH in str(term.of)]
        for amount in amounts:
            others = [each for each in amounts if each not in amount.nodes() and amount not in each.nodes()]
            scaled = [Product(product=(each, times)) for each in (*known, *totals) for times in others]
            for bound in (*others, *known, *totals, *scaled):
                sides = [Compare(left=amount, must_be=each, right=bound) for each in ("at most", "at least")]
                yield from sides
                # Equality claims more than either side, so failures on both must call for it.
                if all(any(side.holds(case.scene) is False for case in self._cluster.failures) for side in sides):
                    yield Compare(left=amount, must_be="equal to", right=bound)
            for base in (*totals, *known, *scaled):
                for due in self._surcharged(amount, base, others):
                    if self._is_usually_paid(amount, due):
                        yield Compare(left=amount, must_be="at least", right=due)

    def _is_usually_paid(self, amount: Term, due: Term) -> bool:
        """Some fee fits any one failure. The right one also gives, to the cent, what several successes paid."""
        pairs = {(*_numbers(amount, case), *_numbers(due, case)) for case in self._cluster.successes}
        exact = [equal(*pair) for pair in pairs if len(pair) == 2]
        return sum(exact) >= max(2, len(exact) / 2)

    def _surcharged(self, amount: Term, base: Term, counts: list[Term]) -> Iterator[Term]:
        """What the error says is due, as `base` and a fee: once, or for each of something."""
        given, start = _numbers(amount, self._case), _numbers(base, self._case)
        if len(given) != 1 or len(start) != 1 or not 0 < start[0] <= given[0]:
            return
        for fee in (round(due - start[0], 2) for due in numbers(self._case.error) if given[0] < due < 2 * start[0]):
            yield Plus(plus=(base, Value(value=fee)))
            for count in counts:
                if len(times := _numbers(count, self._case)) == 1 and times[0] > 0 and not fee % times[0]:
                    yield Plus(plus=(base, Product(product=(Value(value=fee // times[0]), count))))


def _narrowed(predicate: Predicate, cluster: FailureCluster) -> Iterator[When]:
    """The predicate for only such calls as failed: those with one choice, or beyond an amount that the error names."""
    spared = [case for case in cluster.successes if predicate.holds(case.scene) is False]
    example, own = cluster.failures[-1], {path for node in predicate.nodes() for path in node.reads()}
    for path, value in _first_values(example.call.arguments).items():
        argument, guards = Argument(argument=path), []
        if is_number(value):
            guards = [
                _compare(argument, sign, each) for each in numbers(example.error) for sign in ("more than", "at least")
            ]
        elif _is_a_state(value) and not _may_name(path, value, strictly=True):
            guards = [_compare(argument, "equal to", value)]
        for guard in guards if path not in own else ():
            applies = all(guard.holds(case.scene) for case in cluster.failures)
            if applies and not any(guard.holds(case.scene) for case in spared):
                yield When(when=guard, then=predicate)
                break


def _as_rule(tool: str, predicate: Predicate) -> Blocker:
    match predicate:
        case Compare(left=Argument(argument=path), must_be="at most", right=Value(value=int() | float() as bound)):
            return RangeRule(tool=tool, argument=path, at_most=bound)
        case Compare(left=Argument(argument=path), must_be="at least", right=Value(value=int() | float() as bound)):
            return RangeRule(tool=tool, argument=path, at_least=bound)
    return Precondition(tool=tool, require=predicate)


def _compare(term: Term, relation: Any, value: Any) -> Compare:
    return Compare(left=term, must_be=relation, right=Value(value=value))


def _numbers(term: Term, case: Case) -> list[float]:
    return [value for value in term.values(case.scene) if is_number(value)]


def _first_values(value: Any) -> dict[str, Any]:
    """One value for each path."""
    found: dict[str, Any] = {}
    for path, inner in islice(walk(value), 2000):
        if len(found) < _MOST_PATHS and len(path) <= 150:
            found.setdefault(path, inner)
    return found


def _may_name(path: str, value: Any, *, strictly: bool = False) -> bool:
    if strictly or type(value) is int:
        return names_a_thing(last_key(path)) or is_credential(last_key(path))
    return isinstance(value, str) and 0 < len(value) <= 200 and not is_credential(last_key(path)) and not as_time(value)


def _is_a_state(value: Any) -> bool:
    """A word such as "shipped", and not an id, a date or a sentence."""
    return isinstance(value, bool) or (isinstance(value, str) and len(value) <= 30 and not any(map(str.isdigit, value)))
