"""What a model is shown: calls with all that was known before them, and then how its rules fared on those calls."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby, islice
from typing import Any

from onward.formats.json_in_prose import parsed
from onward.formats.templates import render
from onward.formats.text import one_line
from onward.rules.evidence.cases import Case
from onward.rules.evidence.localise import FailureCluster
from onward.rules.evidence.replay import ReplayTally
from onward.rules.grammar.paths import last_key, located, walk
from onward.rules.grammar.predicates import Compare
from onward.rules.grammar.rules import Blocker, Rule
from onward.rules.grammar.terms import Argument, FactQuery, Source, Value
from onward.rules.grammar.values import UNKNOWN, canonical
from onward.rules.graph.graph import Graph, holds
from onward.rules.graph.operators import ToolSpec
from onward.rules.graph.state import Record, names_a_thing

_MOST_KINDS, _MOST_THINGS, _MOST_TOOLS = 6, 12, 40


@dataclass(frozen=True)
class RuleFeedback:
    """How a model's rule fared."""

    rule: Rule
    status: str
    reason: str
    cases: list[Case]
    """Those that it was fitted to, after the look-ups that it asks for."""
    tally: ReplayTally
    counterexamples: list[Case] = field(default_factory=list)


class Briefing:
    """One conversation's texts. A call or a record is written out once, and named by its label after that.

    `detail`, from 3 down to 0, sets how many calls are shown, and how much of each.
    """

    def __init__(self, graph: Graph, detail: int) -> None:
        self._graph, self._detail = graph, detail
        self._chars = (300, 800, 2000, 4000)[detail]
        self._calls: dict[tuple[int, str, bool], str] = {}
        self._records: dict[str, str] = {}

    def opening(self, fits: Sequence[FailureCluster], cases: Sequence[Case]) -> str:
        tool, shown = fits[0].tool, max(self._detail, 1)
        operator, fits = self._graph.operator(tool), fits[: _MOST_KINDS if self._detail else 2]
        near = [name for fit in fits for case in fit.cases[-50:] for name in case.view.tools()]
        others = [self._graph.operator(name) for name in dict.fromkeys([*near, *self._graph.operators]) if name != tool]
        replies = {case.call.tool: case for case in cases if not case.failed and parsed(case.reply) not in ([], {}, "")}
        return render(
            __package__,
            "cluster",
            tool=tool,
            description=one_line(operator.description, self._chars // 4),
            schema=self._json(operator.parameters) if operator.parameters else None,
            others=[self._tool(each, replies.get(each.name)) for each in others[:_MOST_TOOLS]],
            rules=[str(rule) for rule in self._graph.rules if rule.tool == tool][:10],
            kinds=[(len(fit.failures), [self._call(case) for case in _varied(fit.failures, shown)]) for fit in fits],
            total=len(fits[0].successes),
            successes=[self._call(case) for case in _varied(fits[0].successes, shown + 1)],
        )

    def replayed(self, feedback: Sequence[RuleFeedback], problems: Sequence[str], tries: int) -> str:
        return render(__package__, "replay", rules=list(map(self._fate, feedback)), problems=problems, tries=tries)

    def _fate(self, each: RuleFeedback) -> dict[str, Any]:
        failures = [case for case in each.cases if case.failed]
        missed = [case for case in failures if case not in each.tally.helped]
        return {
            "sentence": one_line(str(each.rule), 160),
            "status": each.status,
            "reason": each.reason,
            "failures": len(failures),
            "successes": len(each.cases) - len(failures),
            "tally": each.tally,
            "is_blocker": isinstance(each.rule, Blocker),
            "cases": [self._judged(each.rule, case) for case in (*each.counterexamples, *_varied(missed, 2))],
        }

    def _judged(self, rule: Rule, case: Case) -> str:
        """The call, and the value that each part of the rule had on it."""
        if not isinstance(rule, Blocker):
            repaired = self._graph.plus(rule).repair(case.call)[0]
            return f"{self._call(case)}\n  the rule would send: {self._json(repaired.arguments)}"
        nodes = [node for each in rule.predicates for node in each.nodes()]
        sides = [side for node in nodes if isinstance(node, Compare) for side in (node.left, node.right)]
        terms = [*(node for node in nodes if isinstance(node, Source)), *sides]
        values = {
            one_line(str(term), 90): ", ".join(map(self._value, term.values(case.scene)[:8])) or "not given"
            for term in terms
            if not isinstance(term, Value | Argument)
        }
        verdict = {True: "passes it", False: "STOPS it", None: "cannot judge it"}[holds(rule, case.scene)]
        return "\n".join([self._call(case), f"  the rule {verdict}", *(f"  {k} = {v}" for k, v in values.items())])

    def _call(self, case: Case) -> str:
        if (key := (case.episode, case.call.key(), case.failed)) in self._calls:
            return f"Call {self._calls[key]}, as above"
        label = self._calls[key] = f"{'F' if case.failed else 'S'}{len(self._calls) + 1}"
        lines = [f"Call {label}: {self._json(case.call.arguments)}"]
        lines.append(f"  error: {self._json(case.error)}" if case.failed else "  it succeeded")
        if case.view.now:
            lines.append(f"  time: {datetime.fromtimestamp(case.view.now):%Y-%m-%dT%H:%M}")
        lines.append(f"  succeeded before it: {self._history(case)}")
        lines += [f"  {line}" for line in self._known(case)]
        if case.failed and (retry := case.retry):
            changed = {k: v for k, v in retry.call.arguments.items() if case.call.arguments.get(k, UNKNOWN) != v}
            changed |= dict.fromkeys(case.call.arguments.keys() - retry.call.arguments.keys(), "(left out)")
            between = "".join(f", after {each.call.tool}" for each in case.between)
            lines.append(f"  it then worked{between}, with these changes: {self._json(changed)}")
        return "\n".join(lines)

    def _history(self, case: Case) -> str:
        """A read that shares no value with the call is only named."""
        ours = {value for _, value in walk(case.call.arguments) if _is_short(value)}
        made = []
        for tool, arguments in case.view.history()[-5 * (self._detail + 1) :]:
            given = [each for each in arguments.values() if _is_short(each)]
            is_near = ours.intersection(given) or not self._graph.operator(tool).read_only
            made.append(f"{tool}({', '.join(map(str, given[:4]))})" if is_near else tool)
        return one_line(", ".join(each for each, _ in groupby(made)), self._chars) or "nothing"

    def _known(self, case: Case) -> Iterator[str]:
        """Of every thing that the call names, with those that the error names first. Then other replies."""
        arguments, used = case.call.arguments, set[str]()
        paths = dict.fromkeys(path for path, _ in islice(walk(arguments), 200))
        named = [(path, *each) for path in paths for each in located(arguments, path) if _is_short(each[0])]
        named.sort(key=lambda each: str(each[1]) not in case.error)
        things = [each for each in named if case.view.all_records(each[1]) or names_a_thing(last_key(each[0]))]
        for path, identity, beside in things[: _MOST_THINGS if self._detail else 2]:
            records = list(islice(case.view.records(FactQuery(identity, beside, {})), max(self._detail, 1)))
            used.update(record.tool for record in records)
            said = "; ".join(map(self._record, {canonical(each.fields): each for each in records}.values()))
            if not said and (older := case.view.all_records(identity)):
                said = f"nothing now. Before a change, or for other arguments: {self._record(older[0])}"
            yield f"known of {path} {self._json(identity)}: {said or 'nothing'}"
        for tool in [tool for tool in case.view.tools() if tool not in used][-self._detail :] if self._detail else ():
            if isinstance(reply := case.view.latest(tool, FactQuery(None, arguments, {})), dict):
                yield f"latest reply of {tool}: {self._once(self._json(_sample(reply)))}"

    def _record(self, record: Record) -> str:
        text = self._json(record.fields)
        around = (label for whole, label in self._records.items() if text in whole and not whole.endswith(text))
        return f"its entry in {label}" if (label := next(around, None)) else self._once(f"from {record.tool} {text}")

    def _once(self, text: str) -> str:
        if text in self._records:
            return self._records[text]
        self._records[text] = f"R{len(self._records) + 1}"
        return f"{self._records[text]} = {text}"

    def _tool(self, operator: ToolSpec, example: Case | None) -> str:
        names = ", ".join(name + "?" * (name not in operator.required) for name in operator.properties())
        line = one_line(f"{operator.name}({names})", 200)
        if operator.read_only and example and self._detail > 1 and isinstance(parsed(example.reply), dict | list):
            return f"{line} reads, for example {one_line(self._json(_sample(parsed(example.reply))), self._chars // 5)}"
        return f"{line} reads" if operator.read_only else line

    def _value(self, value: Any) -> str:
        return "unknown" if value is UNKNOWN else one_line(self._json(value), 200)

    def _json(self, value: Any) -> str:
        return one_line(json.dumps(value, ensure_ascii=False, separators=(",", ":")), self._chars)


def _is_short(value: Any) -> bool:
    return type(value) is int or (isinstance(value, str) and len(value) <= 60)


def _sample(value: Any) -> Any:
    """Its form, with the first item of each list."""
    if isinstance(value, dict):
        return {key: _sample(each) for key, each in islice(value.items(), 20)}
    return list(map(_sample, value[:1])) if isinstance(value, list) else value


def _varied(cases: Sequence[Case], most: int) -> list[Case]:
    """Each next one has the most that the others lack. Of equals, the latest."""

    def traits(case: Case) -> set[tuple[str, str]]:
        inside = islice(walk(case.call.arguments), 200)
        forms = ((path, len(each) if isinstance(each, list | dict) else each) for path, each in inside)
        own = {(path, canonical(each)) for path, each in forms if not isinstance(each, str) or each.isalpha()}
        return own | {("", case.error), ("", " ".join(sorted(case.view.tools())))}

    left, seen, chosen = {case: traits(case) for case in reversed(cases)}, set[tuple[str, str]](), list[Case]()
    while left and len(chosen) < most:
        chosen.append(max(left, key=lambda case: len(left[case] - seen)))
        seen |= left.pop(chosen[-1])
    return chosen
