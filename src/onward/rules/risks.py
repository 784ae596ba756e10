"""What a rule does beyond respelling the caller's own value. It goes by the English words in names."""

from difflib import SequenceMatcher

from onward.formats.secret_names import is_credential
from onward.rules.grammar.rules import (
    Coerce,
    Default,
    MoveArgument,
    Normalise,
    RenameArgument,
    RenameTool,
    Rule,
    SplitArgument,
)
from onward.rules.grammar.values import squeezed, words
from onward.rules.graph.graph import Graph
from onward.rules.graph.state import names_a_place

_MONEY = "amount balance bid budget charge cost credit currency discount fee payment price refund salary tip total"
_PERMISSIONS = (
    "access acl admin allow bcc editor grant mode owner permission privilege public role root scope sudo viewer "
    "visibility"
)
_POWER = "all bypass cascade confirm confirmed force hard override overwrite permanent purge recursive skip unsafe yes"
_UNITS = (
    "byte celsius cent cm day dollar eur fahrenheit gb gbp gram hour inch kb kg km lb litre mb meter metre mg mile "
    "millisecond minute ml mm month ms pence percent second usd week year"
)
_NEGATIONS = "delete deny disable dry except exclude ignore keep no not preview remove without"
_NEUTRAL = frozenset("code dir directory file folder id list name number path str string text the value".split())
_IDENTITIES = frozenset("account customer email employee id name org patient tenant user username".split())
_SIDES = (
    "from origin sender source src",
    "dest destination dst recipient target to",
    "after begin min minimum since start",
    "before end max maximum until",
    "current old previous",
    "new next",
    "input read",
    "output write",
)
_SYNONYMS = {
    word: group.split()[0]
    for group in ("create add make new", "delete remove", "update change edit modify set", "book reserve", "write save")
    for word in group.split()
}


def risk_of(rule: Rule, graph: Graph) -> str | None:
    if isinstance(rule, RenameTool):
        harmless = graph.operator(rule.to).read_only or _same_deed(rule.tool, rule.to)
        return None if harmless else f"sends a call to {rule.to}, which may do more than the caller asked"
    if isinstance(rule, RenameArgument) and not _respells(rule.old, rule.new):
        return _about_rename(rule, graph)
    if isinstance(rule, MoveArgument):
        return _about_move(rule, graph)
    if isinstance(rule, Default):
        if meanings := _meanings(rule.argument):
            return f"supplies a value that the caller did not give ({', '.join(sorted(meanings))})"
        if _plain(rule.argument) & _IDENTITIES:
            return "supplies an identity that the caller did not give"
        if not graph.operator(rule.tool).read_only:
            return "supplies a value that the caller did not give, to a tool that may change things"
    may_cut = isinstance(rule, SplitArgument) and (rule.separator == " " or names_a_place(rule.argument))
    if may_cut and not graph.operator(rule.tool).read_only:
        return "may cut one name in two, in a tool that may change things"
    if isinstance(rule, Normalise | Coerce | SplitArgument) and any(map(is_credential, rule.argument.split("."))):
        return "rewrites a credential" if not isinstance(rule, Coerce) or rule.to != "string" else None
    return None


def _about_move(rule: MoveArgument, graph: Graph) -> str | None:
    """Every name on the way counts: `amount` under `refund` is another amount."""
    if changed := sorted(_meanings(rule.old) ^ _meanings(rule.new)):
        return f"changes what a value means ({', '.join(changed)})"
    if _sides(_plain(rule.old)) != _sides(_plain(rule.new)):
        return "may change which side of an operation a value is on"
    return _about_rename(rule, graph)


def _about_rename(rule: RenameArgument | MoveArgument, graph: Graph) -> str | None:
    old, new = _plain(rule.old), _plain(rule.new)
    before, after = _meanings(rule.old), _meanings(rule.new)
    if changed := sorted(before ^ after):
        return f"changes what a value means ({', '.join(changed)})"
    if after and not (old ^ new) <= _NEUTRAL:
        return f"moves a value from one name to another ({', '.join(sorted(after))})"
    if _sides(old) and _sides(new) and _sides(old) != _sides(new) and not _is_a_span(old, new):
        return "may turn a value into its opposite"
    if old & new and old - new - _NEUTRAL and new - old - _NEUTRAL and not graph.operator(rule.tool).read_only:
        return "moves a value to what may be another of its kind, in a tool that may change things"
    if "boolean" in graph.operator(rule.tool).types_at(rule.argument) and not old < new:
        return "moves a value to another switch"
    return None


def _sides(said: set[str]) -> set[int]:
    return {place for place, side in enumerate(_SIDES) if said & set(side.split())}


def _is_a_span(old: set[str], new: set[str]) -> bool:
    """`from` is `start`, and `to` is `end`."""
    return _sides(old) | _sides(new) in ({0, 2}, {1, 3})


def _stems(name: str) -> list[str]:
    return [word if word.endswith("ss") or word == "yes" else word.removesuffix("s") for word in words(name)]


def _plain(name: str) -> set[str]:
    return set(_stems(name))


def _meanings(name: str) -> set[str]:
    said = _plain(name) | set(words(name))
    found = {"money"} if said & set(_MONEY.split()) else set()
    found |= {"permissions"} if said & set(_PERMISSIONS.split()) else set()
    found |= {"credentials"} if is_credential(name) or squeezed(name) == "key" else set()
    return found | said & {*_POWER.split(), *_UNITS.split(), *_NEGATIONS.split()}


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
    """`add_issue` and `issue_create` are `create_issue`. With more words, their order may be the meaning."""
    ours, theirs = ([_SYNONYMS.get(word, word) for word in _stems(name)] for name in (old, new))
    return _respells(old, new) or ours == theirs or (len(ours) == 2 and ours[::-1] == theirs)
