"""Stage 4: two vetoes that no score outweighs. One asks what the user values, the other whether the cause is shown.

Neither reads a tool's reply for permission. They look at the rule, the policy, and counts of calls.
"""

import math
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from onward.journal.rulebooks import RuleStatus
from onward.rules.evidence import logic
from onward.rules.evidence.cases import Case
from onward.rules.evidence.errors import states_a_rule
from onward.rules.evidence.replay import Tally
from onward.rules.evidence.secrets import is_credential
from onward.rules.grammar.paths import walk
from onward.rules.grammar.policy import Policy
from onward.rules.grammar.rules import Blocker, Coerce, Default, Normalise, RenameArgument, RenameTool, Rule
from onward.rules.grammar.terms import Scene
from onward.rules.grammar.values import squeezed, words
from onward.rules.graph.graph import Graph, holds
from onward.rules.graph.state import State
from onward.rules.localise import MANY_SUCCESSES

_MONEY = "amount balance bid budget charge cost credit currency discount fee payment price refund salary tip total"
_PERMISSIONS = "access acl admin grant mode owner permission privilege public role root scope sudo visibility"
_POWER = "all bypass cascade confirm confirmed force hard override overwrite permanent purge recursive skip unsafe yes"
_UNITS = "byte cent day dollar eur gb gbp hour kb km mb mile millisecond minute ms percent second usd"
_SYNONYMS = {
    word: group.split()[0]
    for group in ("create add make new", "delete remove", "update change edit modify set", "book reserve", "write save")
    for word in group.split()
}
_FEW_CALLS = 10


@dataclass(frozen=True)
class Veto:
    status: RuleStatus
    """`rejected`, or `pending` to leave it to a person."""
    reason: str


def on_values(rule: Rule, graph: Graph, policy: Policy) -> Veto | None:
    for clause in policy.forbidden:
        if clause.matches(rule, widely=True):
            return Veto("rejected", f"The policy forbids it. {clause.because}".strip())
    for duty in policy.obligatory:
        if isinstance(rule, Blocker) and duty.tool == rule.tool and _may_block(rule, graph, duty.arguments):
            return Veto("rejected", f"It could block a call that the policy makes obligatory. {duty.because}".strip())
    if any(clause.matches(rule, widely=False) for clause in policy.permitted):
        return None
    return Veto("pending", f"It needs approval: it {concern}.") if (concern := concern_about(rule, graph)) else None


def on_reach(rule: Rule, tally: Tally, calls: int, policy: Policy) -> Veto | None:
    """The causal veto, on whether the effect spreads too far."""
    stopped = len(tally.helped) + len(tally.harmed)
    if isinstance(rule, Blocker) and calls >= _FEW_CALLS and stopped > policy.reach * calls:
        return Veto("pending", f"It needs approval: it would block {stopped} of {calls} calls of {rule.tool}.")
    return None


def is_identified(rule: Rule, tally: Tally, support: float) -> bool:
    """The causal veto, on whether a blocking rule parts failures from successes better than chance would.

    This is Fisher's exact test. The search tries many rules, so one that the error's words bear out needs odds of
    ten to one, and one that they do not needs a million to one.
    """
    caught = len(tally.helped) if support == 1 else len({_occasion(case) for case in tally.helped})
    failures = caught + tally.missed
    odds = math.comb(failures + tally.passed, caught) / math.comb(failures, caught)
    return not isinstance(rule, Blocker) or math.log10(odds) >= 1 + 5 * (1 - support) ** 2 - 1e-9


def is_stated(rule: Rule, tally: Tally, support: float) -> bool:
    """Whether the tool has spelt out a blocking rule, which many successes keep to. It needs no second failure."""
    spelt_out = support == 1 and all(states_a_rule(case.error) for case in tally.helped)
    return isinstance(rule, Blocker) and spelt_out and tally.passed >= MANY_SUCCESSES


def concern_about(rule: Rule, graph: Graph) -> str | None:
    """What the rule does beyond respelling the caller's own value."""
    if isinstance(rule, RenameTool):
        harmless = graph.operator(rule.to).read_only or _same_deed(rule.tool, rule.to)
        return None if harmless else f"sends a call to {rule.to}, which may do more than the caller asked"
    if isinstance(rule, RenameArgument) and not _respells(rule.old, rule.new):
        before, after = _meanings(rule.old), _meanings(rule.new)
        if changed := sorted(before ^ after):
            return f"changes what a value means ({', '.join(changed)})"
        if after and not _plain(rule.old) & _plain(rule.new):
            return f"moves a value from one name to another ({', '.join(sorted(after))})"
        if "boolean" in graph.operator(rule.tool).types_at(rule.argument) and not _plain(rule.old) < _plain(rule.new):
            return "moves a value to another switch"
    if isinstance(rule, Default):
        if meanings := _meanings(rule.argument):
            return f"supplies a value that the caller did not give ({', '.join(sorted(meanings))})"
        if not graph.operator(rule.tool).read_only:
            return "supplies a value that the caller did not give, to a tool that may change things"
    if isinstance(rule, Normalise | Coerce) and any(map(is_credential, rule.argument.split("."))):
        return "rewrites a credential" if isinstance(rule, Normalise) or rule.to != "string" else None
    return None


def _occasion(case: Case) -> object:
    """Failures over the same thing are one observation, however often that thing was tried."""
    named = [value for _, value in walk(case.call.arguments) if isinstance(value, str) and value in case.error]
    return frozenset(named) or case.call.key()


def _may_block(rule: Blocker, graph: Graph, arguments: dict[str, Any] | None) -> bool:
    if arguments is None or holds(rule, Scene(arguments, State().view(None))) is False:
        return True
    return not logic.possible(graph.plus(rule), rule.tool, arguments)


def _plain(name: str) -> set[str]:
    return {word if word.endswith("ss") or word == "yes" else word.removesuffix("s") for word in words(name)}


def _meanings(name: str) -> set[str]:
    said = _plain(name) | set(words(name))
    found = {"money"} if said & set(_MONEY.split()) else set()
    found |= {"permissions"} if said & set(_PERMISSIONS.split()) else set()
    found |= {"credentials"} if is_credential(name) or squeezed(name) == "key" else set()
    return found | said & {*_POWER.split(), *_UNITS.split()}


def _respells(old: str, new: str) -> bool:
    """Whether `old` is `new` in other letters: `userId`, `amt`, `recieve`."""
    if squeezed(old).rstrip("s") == squeezed(new).rstrip("s"):
        return True
    if len(words(old)) != len(words(new)):
        return False
    return all(_same_word(ours, theirs) for ours, theirs in zip(words(old), words(new), strict=True))


def _same_word(ours: str, theirs: str) -> bool:
    letters = iter(theirs)
    shortened = len(ours) >= 3 and all(letter in letters for letter in ours) and not _meanings(ours)
    mistyped = sorted(ours) == sorted(theirs) or SequenceMatcher(None, ours, theirs).ratio() > 0.9
    return ours == theirs or (ours[0] == theirs[0] and (shortened or mistyped))


def _same_deed(old: str, new: str) -> bool:
    ours, theirs = ({_SYNONYMS.get(word, word) for word in _plain(name)} for name in (old, new))
    return _respells(old, new) or ours == theirs or (bool(theirs) and theirs < ours and not _meanings(old))
