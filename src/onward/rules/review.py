"""What people do to a rulebook: bring in a file, set the policy, approve. Their rules meet the gates too."""

from collections.abc import Sequence

from onward.errors import UsageError
from onward.formats.figures import count
from onward.journal.rulebooks import RuleStore, StatusChange
from onward.rules import veto
from onward.rules.commit import entering, hold_to_policy
from onward.rules.evidence.cases import Case, cases_of
from onward.rules.evidence.replay import replay
from onward.rules.files import RulebookFile
from onward.rules.grammar.policy import Policy
from onward.rules.grammar.rules import Blocker, Method, RenameArgument, RenameTool, Rule
from onward.rules.graph.contents import APPROVED, DECLARED, IN_USE, Contents, RuleEntry
from onward.rules.graph.graph import Graph
from onward.rules.score import inconsistency


def import_rules(store: RuleStore, file: RulebookFile, source: str) -> list[RuleEntry]:
    """Make the rulebook what the file says, as one version, and return the file's rules."""
    contents = Contents.read(store)
    policy, listed = file.policy or contents.policy, {rule.id: (rule, standing) for rule, standing in file.rules}
    cases = cases_of(store.episodes(), contents.graph, policy)
    gone = [entry for entry in contents.having(*IN_USE) if entry.id not in listed]
    changes = [StatusChange(entry.id, "rolled back", f"It is not in {source}.") for entry in gone]
    graph = Graph(contents.operators)
    for rule, standing in listed.values():
        known = contents.entries.get(rule.id)
        approved = known is not None and known.status == "active"
        objection = _objection(rule, graph, policy, () if approved else cases)
        if objection is None or (objection.status == "pending" and approved):
            objection = veto.Veto(standing.status, f"It came from {source}.")
        provenance = {"origin": "file" if standing.learned_from else DECLARED, "error": standing.learned_from}
        if known and known.learned == bool(standing.learned_from):
            provenance = known.stored.provenance
        changes.append(entering(rule, objection.status, objection.reason, provenance, contents.operators))
        graph = graph.plus(rule) if objection.status == "active" else graph
    with store.database.transaction():
        store.set_policy(policy.model_dump(mode="json", exclude_defaults=True))
        store.change(changes, "user")
        for change in changes[len(gone) :]:
            store.set_provenance(change.id, change.provenance or {})
    entries = Contents.read(store).entries
    return [entries[rule_id] for rule_id in listed]


def set_policy(store: RuleStore, policy: Policy) -> None:
    """Set the policy, and throw out the rules that it forbids."""
    with store.database.transaction():
        store.set_policy(policy.model_dump(mode="json", exclude_defaults=True))
        hold_to_policy(store)


def approve(store: RuleStore, entry: RuleEntry) -> None:
    with store.database.transaction():
        contents = Contents.read(store)
        objection = _objection(entry.rule, contents.graph, contents.policy, ())
        if objection and objection.status == "rejected":
            raise UsageError(f"Rule {entry.id} cannot be approved. {objection.reason}")
        # These are active without approval, but then make no call that a client would have asked about, and
        # change no shell command.
        again = isinstance(entry.rule, Method | RenameTool | RenameArgument) and entry.reason != APPROVED
        is_proposal = isinstance(entry.rule, Method) and entry.learned and entry.status != "active"
        reason = "It was accepted. To run its steps unasked takes a second approval." if is_proposal else APPROVED
        store.change([StatusChange(entry.id, "active", reason)], "user", again=again)


def _objection(rule: Rule, graph: Graph, policy: Policy, cases: Sequence[Case]) -> veto.Veto | None:
    if contradiction := inconsistency(rule, graph):
        return veto.Veto("rejected", contradiction)
    objection = veto.on_values(rule, graph, policy)
    if objection and objection.status == "rejected":
        return objection
    if harmed := len(replay(rule, cases, graph).harmed):
        deed = "have blocked" if isinstance(rule, Blocker) else "have been wrong about"
        return veto.Veto(
            "pending", f"It needs approval: it would {deed} {count(harmed, 'recorded call')} that succeeded."
        )
    return objection
