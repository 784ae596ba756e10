"""Asks Z3 whether rules can hold together: with each other, with a tool's schema, and with a given call."""

import operator
import threading
from collections.abc import Callable, Iterable
from datetime import date, datetime, time
from typing import Any

import z3

from onward.rules.grammar.paths import values_at
from onward.rules.grammar.predicates import AllOf, AnyOf, Called, Compare, Predicate, When
from onward.rules.grammar.rules import Blocker, Precondition
from onward.rules.grammar.terms import Argument, Clock, Count, Expression, Plus, Product, Term, Value
from onward.rules.grammar.values import as_number, as_time, canonical, is_number
from onward.rules.graph.graph import Graph

_MILLISECONDS = 2000
_TEXTS_FROM = 10**30
_LOCK = threading.Lock()  # Z3's default context serves one thread at a time.
_SIGNS: dict[str, Callable[[Any, Any], Any]] = {
    "equal to": operator.eq,
    "other than": operator.ne,
    "less than": operator.lt,
    "at most": operator.le,
    "more than": operator.gt,
    "at least": operator.ge,
}
_BOUNDS = {
    "minimum": "at least",
    "maximum": "at most",
    "exclusiveMinimum": "more than",
    "exclusiveMaximum": "less than",
}


def possible(graph: Graph, tool: str, arguments: dict[str, Any] | None = None) -> bool:
    """Whether any call of the tool, or one with these arguments, can meet its schema and all of its rules."""
    with _LOCK:
        words = _Translation()
        formulas = words.rules(graph.blockers(tool))
        for path, variable in list(words.arguments.items()):
            formulas += words.schema(variable, graph.operator(tool).schema_at(path) or {})
            formulas += [variable == words.constant(each) for each in values_at(arguments or {}, path)[:1]]
        return not _unsatisfiable([*formulas, *words.axioms])


def implied(graph: Graph, rule: Blocker) -> bool:
    """Whether every call that the rule blocks is blocked without it."""
    with _LOCK:
        words = _Translation()
        others = words.rules(each for each in graph.blockers(rule.tool) if each != rule)
        return _unsatisfiable([*others, z3.Not(z3.And(*words.rules([rule]))), *words.axioms])


def circular(graph: Graph) -> bool:
    """Whether calls that must come first can be put in no order."""
    with _LOCK:
        return _unsatisfiable(
            z3.Int(rule.require.called) < z3.Int(rule.tool)
            for rule in graph.rules
            if isinstance(rule, Precondition) and isinstance(rule.require, Called)
        )


def _unsatisfiable(formulas: Iterable[Any]) -> bool:
    solver = z3.Solver()
    solver.set(timeout=_MILLISECONDS)
    solver.add(*formulas)
    return bool(solver.check() == z3.unsat)


class _Translation:
    """Every term is a real number: a time is its seconds, and each text has a number to itself."""

    def __init__(self) -> None:
        self.arguments: dict[str, Any] = {}
        self.axioms: list[Any] = []
        self._texts: dict[str, int] = {}

    def rules(self, rules: Iterable[Blocker]) -> list[Any]:
        return [self.predicate(each) for rule in rules for each in rule.predicates]

    def predicate(self, predicate: Predicate) -> Any:
        match predicate:
            case When():
                return z3.Implies(self.predicate(predicate.when), self.predicate(predicate.then))
            case AnyOf():
                return z3.Or(*map(self.predicate, predicate.any_of))
            case AllOf():
                return z3.And(*map(self.predicate, predicate.all_of))
            case Compare(must_be=relation) if relation in _SIGNS:
                return _SIGNS[relation](self.term(predicate.left), self.term(predicate.right))
            case Compare(must_be="one of" | "none of", right=Value(value=list() as choices)):
                among = self._among(self.term(predicate.left), choices)
                return among if predicate.must_be == "one of" else z3.Not(among)
        return z3.Bool(_name(predicate))

    def term(self, term: Term) -> Any:
        match term:
            case Value():
                return self.constant(term.value)
            case Clock():
                return z3.Real("now") + term.days_from_now * 86_400
            case Product():
                return z3.Product(*map(self.term, term.product))
            case Plus():
                return z3.Sum(*map(self.term, term.plus))
            case Argument():
                return self.arguments.setdefault(term.argument, z3.Real(_name(term)))
            case Count():
                self.axioms.append(z3.Int(_name(term)) >= 0)
                return z3.ToReal(z3.Int(_name(term)))
        return z3.Real(_name(term))

    def constant(self, value: Any) -> Any:
        if (number := as_number(value)) is not None:
            return z3.RealVal(number)
        if isinstance(when := as_time(value), date) and when.year > 1970:
            return z3.RealVal((when if isinstance(when, datetime) else datetime.combine(when, time())).timestamp())
        return z3.RealVal(self._texts.setdefault(canonical(value), _TEXTS_FROM + len(self._texts)))

    def schema(self, variable: Any, schema: dict[str, Any]) -> list[Any]:
        formulas = [_SIGNS[sign](variable, schema[key]) for key, sign in _BOUNDS.items() if is_number(schema.get(key))]
        if schema.get("type") in ("integer", ["integer"]):
            formulas.append(z3.IsInt(variable))
        if isinstance(schema.get("enum"), list):
            formulas.append(self._among(variable, schema["enum"]))
        return formulas

    def _among(self, variable: Any, choices: Iterable[Any]) -> Any:
        return z3.Or(z3.BoolVal(False), *(variable == self.constant(choice) for choice in choices))


def _name(node: Expression) -> str:
    return canonical(node.model_dump(exclude={"via"}))
