"""A rulebook as it stands at one moment."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from onward.journal.rulebooks import RuleStatus, RuleStore, StoredRule
from onward.rules.grammar.policy import Policy
from onward.rules.grammar.predicates import Seen
from onward.rules.grammar.rules import RULE, Method, Precondition, Rule
from onward.rules.grammar.terms import AllReplies, Field, ReplyOf
from onward.rules.graph.graph import Graph
from onward.rules.graph.operators import ToolSpec

IN_USE: tuple[RuleStatus, ...] = ("active", "shadow", "pending")
DECLARED = "declared"
APPROVED = "It was approved."
"""The stored reason by which an approval is known. It is part of the format, so it cannot be reworded."""
DOUBT = "doubt"
"""In a blocking rule's provenance: what keeps it in shadow until learning has found the missing evidence."""
FAILURE_RATE = "failure_rate"
"""In a learned rule's provenance: the share of its tool's calls that had failed."""


def trust(outcomes: str) -> float:
    """The mean of Beta(2, 1) after these outcomes."""
    return (2 + outcomes.count("1")) / (3 + len(outcomes))


@dataclass(frozen=True)
class RuleEntry:
    """A rule with its standing."""

    rule: Rule
    stored: StoredRule

    @property
    def id(self) -> str:
        return self.stored.id

    @property
    def status(self) -> RuleStatus:
        return self.stored.status

    @property
    def reason(self) -> str:
        return self.stored.reason

    @property
    def trust(self) -> float:
        return trust(self.stored.outcomes)

    @property
    def learned(self) -> bool:
        return bool(self.stored.provenance["origin"] != DECLARED)

    @property
    def failure_rate(self) -> float:
        return float(self.stored.provenance.get(FAILURE_RATE, 0.5))

    @property
    def awaits_evidence(self) -> bool:
        return self.status == "shadow" and self.stored.actor == "onward" and bool(self.stored.provenance.get(DOUBT))

    @property
    def evidence(self) -> dict[str, str]:
        """What speaks for it, in words."""
        known = self.stored.provenance
        facts = {"Trust": f"{self.trust:.2f}", "From": known["origin"], "Error": known.get("error")}
        facts["Earlier calls"] = ", ".join(known.get("earlier_calls", ()))
        for key in ("score", "fitted", "canary"):
            facts[key.capitalize()] = ", ".join(f"{name} {value}" for name, value in known.get(key, {}).items())
        return {label: text for label, text in facts.items() if text}

    def as_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "sentence": str(self.rule),
            "status": self.status,
            "reason": self.reason,
            "trust": round(self.trust, 2),
            "rule": self.stored.body,
            "provenance": self.stored.provenance,
        }

    def __str__(self) -> str:
        return str(self.rule)


@dataclass(frozen=True)
class Contents:
    """The policy, tools and rules at one revision, so that a check reads nothing from the journal."""

    revision: int | None
    policy: Policy
    operators: dict[str, ToolSpec]
    entries: dict[str, RuleEntry]

    @classmethod
    def read(cls, store: RuleStore) -> "Contents":
        return cls(
            store.revision(),  # First, so that a change that comes while the rest is read is not missed.
            Policy.model_validate(store.policy()),
            {row[0]: ToolSpec(*row) for row in store.operators()},
            {stored.id: RuleEntry(RULE.validate_python(stored.body), stored) for stored in store.rules()},
        )

    def having(self, *statuses: RuleStatus) -> list[RuleEntry]:
        return [entry for entry in self.entries.values() if entry.status in statuses]

    def is_approved(self, rule: Rule) -> bool:
        """Whether a person has, by `rules approve` or in the policy, let it act with nobody being asked."""
        stored = self.entries[rule.id].stored
        permitted = any(clause.matches(rule, widely=False) for clause in self.policy.permitted)
        return permitted or (stored.actor, stored.reason) == ("user", APPROVED)

    def unapproved_method(self, task: str) -> Method | None:
        """One by which the task could call a tool that is not marked as read-only."""
        tasks = [task]
        for method in (method for each in tasks for method in self.graph.of(each, Method)):
            for tool in (step.tool for step in method.steps):
                if self.graph.of(tool, Method):
                    tasks += [tool] * (tool not in tasks)
                elif not self.graph.operator(tool).read_only_hint and not self.is_approved(method):
                    return method
        return None

    def may_look_up(self, tool: str) -> bool:
        """Only on the tool's own word or the user's. A name such as `get_…` is no proof."""
        return bool(self.graph.operator(tool).read_only_hint) and self.policy.lets_look_up(tool)

    @cached_property
    def prepared_tools(self) -> frozenset[str]:
        """Those before whose calls the rulebook might make one of its own."""
        return frozenset(
            rule.tool
            for rule in self.graph.rules
            if isinstance(rule, Precondition)
            if self.policy.may_call or any(self.may_look_up(tool) for node in rule.nodes() for tool in _readers(node))
        )

    @cached_property
    def graph(self) -> Graph:
        return Graph(marked(self.operators, self.policy), [entry.rule for entry in self.having("active")])

    @cached_property
    def shadow(self) -> Graph:
        return Graph(self.graph.operators, [entry.rule for entry in self.having("shadow")])


def marked(operators: dict[str, ToolSpec], policy: Policy) -> dict[str, ToolSpec]:
    """With the user's word on which tools change nothing."""
    return {
        name: replace(each, read_only_hint=True) if policy.marks_read_only(name) else each
        for name, each in operators.items()
    }


def _readers(node: object) -> tuple[str, ...]:
    match node:
        case Seen(via=str(tool)) | ReplyOf(result=tool) | AllReplies(replies_of=tool):
            return (tool,)
    return node.readers if isinstance(node, Field) else ()
