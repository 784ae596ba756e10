"""Charges samples to editable functions and their lines. Time in a builtin or a library goes to its caller."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from onward.formats.text import one_line
from onward.journal.records import ProfiledCall, ProfiledFunction, ProfiledLine
from onward.study.profile.places import LONGEST_SYMBOL, Function, Places, library_name
from onward.study.profile.samples import CallEdge, Stack, total

_MOST_FUNCTIONS, _MOST_LINES, _MOST_CALLS = 150, 20, 10
_LEAST_SHARE = 0.001


class SampleTally(defaultdict[str, float]):
    def __init__(self) -> None:
        super().__init__(float)

    def largest(self, most: int) -> list[tuple[str, float]]:
        return sorted(self.items(), key=lambda each: -each[1])[:most]


@dataclass
class _Line:
    own: float = 0
    total: float = 0
    into: SampleTally = field(default_factory=SampleTally)


@dataclass
class _Account:
    own: float = 0
    total: float = 0
    calls: int | None = None
    lines: dict[int, _Line] = field(default_factory=lambda: defaultdict(_Line))
    callers: SampleTally = field(default_factory=SampleTally)
    callees: SampleTally = field(default_factory=SampleTally)
    calls_from: Counter[str] = field(default_factory=Counter)
    calls_to: Counter[str] = field(default_factory=Counter)
    seconds_to: SampleTally = field(default_factory=SampleTally)


class Attribution:
    def __init__(self, places: Places, stacks: Sequence[Stack], calls: Iterable[CallEdge] = ()) -> None:
        self._places, self._whole = places, total(stacks) or 1
        self._accounts: dict[Function, _Account] = defaultdict(_Account)
        self._elsewhere: dict[str, SampleTally] = defaultdict(SampleTally)
        self.libraries = SampleTally()
        """The shares of the innermost functions that editable code has called, directly or not."""
        self.samples = 0
        for stack in stacks:
            self._charge(stack)
        for call in calls:
            self._count(call)

    @property
    def editable_share(self) -> float:
        return sum(each.own for each in self._accounts.values())

    @property
    def elsewhere(self) -> SampleTally:
        """The shares that no editable code has caused, by file or program, with the callee that takes most."""
        shares = SampleTally()
        for where, callees in self._elsewhere.items():
            (callee, most), whole = callees.largest(1)[0], sum(callees.values())
            shares[f"{where} (in {callee})" if callee and most > whole / 2 else where] = whole
        return shares

    def functions(self) -> list[ProfiledFunction]:
        """By their own share. A function that only calls hot ones is among them, and so is one that is called often."""
        accounts = self._accounts
        chosen = sorted(accounts, key=lambda each: (-accounts[each].total, -(accounts[each].calls or 0)))
        ranked = sorted(chosen[:_MOST_FUNCTIONS], key=lambda each: -accounts[each].own)
        return [self._record(each, accounts[each]) for each in ranked]

    def _charge(self, stack: Stack) -> None:
        share, frames = stack.weight / self._whole, list(self._places.expanded(stack.frames))
        places = [self._places.of(each) for each in frames]
        editable = [(at, each) for at, each in enumerate(places) if each and each.function.is_editable]
        if not editable:
            at, place = next(((at, each) for at, each in enumerate(places) if each), (0, None))
            pseudo = (each.name for each in frames[:1] if not each.path and each.name.startswith("("))
            where = one_line(place.function.path if place else next(pseudo, stack.program), 60)
            self._elsewhere[where][library_name(frames[at - 1]) if at else ""] += share
            return
        self.samples += stack.samples
        if editable[0][0]:
            self.libraries[library_name(frames[0])] += share
        seen: set[object] = set()
        for at, place in editable:
            account, inner = self._accounts[place.function], places[at - 1] if at else None
            callee = "" if not at else _name(inner.function) if inner else library_name(frames[at - 1])
            if inner and inner.function == place.function and not inner.is_whole:
                continue  # A comprehension has stood for it.
            if (place.function, place.line) not in seen:
                account.lines[place.line].total += share
                account.lines[place.line].into[callee] += share
            if at == editable[0][0]:
                account.own += share
                account.lines[place.line].own += share
            if place.function not in seen:  # In a recursion, only the innermost call counts.
                outer = (each.function for each in places[at + 1 :] if each and each.function != place.function)
                account.total += share
                account.callers[next(map(_name, outer), "")] += share
                account.callees[callee] += share
            seen.update((place.function, (place.function, place.line)))

    def _count(self, call: CallEdge) -> None:
        callee, caller = self._places.of(call.callee), call.caller and self._places.of(call.caller)
        if (callee and not callee.is_whole) or call.callee.name.startswith("_dl_"):  # The linker's, at a first call.
            return
        if callee and callee.function.is_editable and call.calls:
            account = self._accounts[callee.function]
            if call.caller is None:
                account.calls = (account.calls or 0) + call.calls
            elif caller:
                account.calls_from[_name(caller.function)] += call.calls
        if caller and caller.function.is_editable:
            name, account = _name(callee.function) if callee else library_name(call.callee), self._accounts[caller[0]]
            account.calls_to[name] += call.calls
            account.seconds_to[name] += call.seconds

    def _record(self, function: Function, account: _Account) -> ProfiledFunction:
        def line(number: int, each: _Line) -> ProfiledLine:
            into, share = each.into.largest(1)[0]
            source = self._places.source(function.path, number)
            return ProfiledLine(
                number, round(each.own, 4), round(each.total, 4), source, into * (share > each.total / 2)
            )

        def edges(shares: SampleTally, counts: Counter[str], seconds: SampleTally) -> list[ProfiledCall]:
            """Python's builtins are counted and never sampled. They rank by the time that cProfile gives them."""
            names = sorted(
                {*shares, *counts} - {""}, key=lambda name: (-shares[name], -seconds[name], -counts[name], name)
            )
            return [ProfiledCall(name, round(shares[name], 4), counts[name]) for name in names[:_MOST_CALLS]]

        hot = [(number, each) for number, each in account.lines.items() if number and each.total >= _LEAST_SHARE]
        hot = sorted(hot, key=lambda each: -each[1].own - each[1].total)[:_MOST_LINES]
        symbol = function.symbol
        start, end = (symbol.start, symbol.end) if symbol else (0, 0)
        if not symbol or (function.name != symbol.name and end - start > LONGEST_SYMBOL):
            start, end = function.line, max([function.line + 20, *(number + 10 for number, _ in hot)])
        return ProfiledFunction(
            function.path,
            function.name,
            symbol.name if symbol else "",
            start,
            end,
            round(account.own, 4),
            round(account.total, 4),
            account.calls,
            [line(*each) for each in hot],
            edges(account.callers, account.calls_from, SampleTally()),
            edges(account.callees, account.calls_to, account.seconds_to),
        )


def _name(function: Function) -> str:
    is_clear = function.is_editable and not function.name.startswith(("(", "<"))
    return function.name if is_clear else f"{function.path}:{function.name}"
