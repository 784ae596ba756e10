"""Follows what becomes of the calls that a rule had a say in, and moves the rule when they speak clearly."""

from onward.journal.rulebooks import RuleStore, StatusChange, StoredRule
from onward.rules.evidence.errors import (
    are_alike,
    denies_tool,
    is_about_form,
    is_passing,
    signature,
    stems,
    tells_of_absence,
)
from onward.rules.grammar.paths import last_key
from onward.rules.grammar.policy import Policy
from onward.rules.grammar.rules import MoveArgument, Normalise, RenameArgument, RenameTool, RepairRule
from onward.rules.graph.contents import DOUBT, Contents, RuleEntry, trust
from onward.rules.graph.graph import Invocation
from onward.rules.live.arbitration import Decision

LEAST_TRUST = 0.5
_PROOF = "11"
_INSISTENCE = 3
_UNTESTED_SECONDS = 7 * 86_400


def wants_probe(rule: StoredRule, policy: Policy, tries: int, now: float) -> bool:
    """A blocking rule hides the evidence against it, so some calls go through. They risk only the tool's own error."""
    if not policy.probe_every:
        return False
    doubted = rule.outcomes.endswith("0") or tries % _INSISTENCE == 0
    return doubted or rule.blocks + 1 >= policy.probe_every or now - rule.tested_at > _UNTESTED_SECONDS


def outcomes(decision: Decision, error: str | None, contents: Contents) -> dict[str, bool]:
    """For each rule that the call has tested, whether it held. An error with another cause tests none."""
    if error is None:
        return {rule.id: False for rule in decision.watched} | {repair.id: True for repair in decision.repairs}
    if is_passing(error, decision.call.arguments):
        return {}
    foreseen = (rule for rule in decision.watched if _was_learned_from(contents.entries[rule.id], error, decision.call))
    return {rule.id: True for rule in foreseen} | {
        repair.id: False for repair in decision.repairs if _blames(error, repair)
    }


def _was_learned_from(entry: RuleEntry, error: str, call: Invocation) -> bool:
    """The stored error still has its own call's values in it, so it need only hold most of this one's words."""
    known, ours = entry.stored.provenance.get("error"), signature(error, call.arguments)
    return not known or are_alike(ours, ours & stems(known))


def _blames(error: str, repair: RepairRule) -> bool:
    """Whether a repaired call may have failed because of the repair."""
    if isinstance(repair, RenameTool):
        return denies_tool(error, repair.to)
    if isinstance(repair, Normalise) and repair.to != "as listed" and tells_of_absence(error):
        return True
    paths = [repair.old, repair.new] if isinstance(repair, RenameArgument | MoveArgument) else [repair.argument]
    names = list(map(last_key, paths))
    return is_about_form(error) and any(stems(name) <= stems(error) and name in error for name in names)


def observe(store: RuleStore, rule_id: str, *, held: bool) -> None:
    with store.database.transaction():
        rule = store.add_outcome(rule_id, held)
        if rule is None or rule.status not in ("active", "shadow"):
            return
        if rule.status == "shadow" and rule.actor == "user":  # It is there to be watched, until they decide.
            return
        if trust(rule.outcomes) < LEAST_TRUST:
            against = f"{rule.outcomes.count('0')} of its last {len(rule.outcomes)} calls"
            reason = f"Its trust fell to {trust(rule.outcomes):.2f}: it was wrong about {against}."
            store.change([StatusChange(rule_id, "rolled back", reason)], "onward")
        elif rule.status == "shadow" and rule.outcomes.endswith(_PROOF) and "0" not in rule.outcomes:
            if rule.provenance.get(DOUBT):
                return
            store.change([StatusChange(rule_id, "active", "Calls that it expected to fail did fail.")], "onward")
