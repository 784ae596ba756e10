"""Works out, on trusted code, which recorded calls can be made again and which of their neighbours it accepts."""

from __future__ import annotations

import os
import pickle
import signal
import sys
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, islice, takewhile
from math import inf
from random import Random
from time import perf_counter
from typing import TYPE_CHECKING, Any

from _onward_calls import Call, JobFolder, ReplayPlan, Scenario, Setting, Slot, fields, groups, loads, pickler, rebuild
from _onward_files import writable_descriptors
from _onward_neighbours import edges, similar, smaller
from _onward_run import Outcome, OwnClock, Results, Runner

_MOST_WRITTEN = 16 << 20
_LARGEST_PLAN = 320 << 20
_MOST_NEIGHBOURS = 1500
_PATIENCE_SECONDS = 10
_MOST_MAKERS = 5
_SMALL_NUMBER = 100
_ROUNDS = 20
"""How often a call is asked for similar ones, which are partly random."""
_MEASURABLE_SECONDS = 0.005
_COLD_SECONDS = 30e-6
_FIRST_USE_SECONDS = 300e-6
_OVERHEAD_SECONDS = 150e-6
_EFFECTS = (
    *("os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.truncate", "os.chmod", "os.chown", "os.link", "os.symlink"),
    *(
        "os.system",
        "os.exec",
        "os.posix_spawn",
        "os.kill",
        "subprocess.",
        "shutil.",
        "socket.connect",
        "sqlite3.connect",
    ),
)

if TYPE_CHECKING:
    Varier = Callable[[Any, Random], Iterator[Any]]


class _Refused(BaseException):
    """A neighbour takes too long, or would act outside this process. No `except Exception` stops it."""


class Planner:
    """Writes the plan as it grows, so that a neighbour which ends the process costs only those after it."""

    def __init__(self, job: JobFolder, setting: Setting, attributes: dict[str, list[str]] | None = None) -> None:
        self._job = job
        self._dumps = pickler(job.load_cloudpickle())
        self._runner = Runner(job, setting, attributes)
        self._seconds = job.fields["seconds"]
        self._random = Random(job.fields["seed"])
        self._results: Results = {}
        self._groups: dict[int, list[Call]] = {}
        self._tried: set[int] = set()
        self._again: dict[tuple[int, ...], float] = {}
        self._cases = count(1_000_000)
        self._is_guarded = False
        self._clock, self._limit = OwnClock(), 0.0
        self._plan = open(job.file("plan"), "wb")  # noqa: SIM115
        pickle.dump(setting, self._plan)
        self._own_descriptors = writable_descriptors()
        self._runner.load()
        sys.addaudithook(self._guard)
        signal.signal(signal.SIGALRM, self._check_time)

    def prepare(self, recorded: Sequence[Call]) -> None:
        is_benchmark = self._job.fields["is_benchmark"]
        calls = self._repeat(recorded if is_benchmark else _affordable(recorded, self._seconds / 2))
        if len(calls) < len(recorded) / 2:
            whose = "benchmark" if is_benchmark else "check"
            self._runner.write({"skipped": f"most of the {whose}'s {len(recorded)} calls: only a sample is replayed"})
        if self._holds_a_connection():
            self._runner.write({"skipped": "nearby inputs, which could write to a file or connection that stays open"})
        self._groups = {call.number: group for group in groups(calls) for call in group}
        by_function = _by_function(call for call in calls if call.action == "call" and not call.raises)
        for each in by_function:
            self._random.shuffle(each)
            each.insert(0, each.pop(each.index(max(each, key=lambda call: call.seconds))))
        by_function.sort(key=lambda each: -sum(call.seconds for call in each))
        if is_benchmark:
            for each in by_function[:8]:
                self._warm_up(each[0])
            self._find_unseen(by_function)
        variers = (edges, smaller, similar)
        sources = [_in_turn(self._varied(call, how) for call in each[:20] for how in variers) for each in by_function]
        self._spend(_in_turn(sources), self._seconds / 3, self._add_near)

    def shrink(self, plan: ReplayPlan, case: int) -> None:
        """Each new scenario makes all the calls that lead up to the case, of which the largest is made smaller."""
        recorded = [call for each in plan.scenarios if each.kind == "recorded" for call in each.calls]
        calls = next(each.calls for each in plan.scenarios if any(call.case == case for call in each.calls))
        last = next(call for call in calls if call.case == case)
        merged = {call.number: call for call in (*recorded, *calls[: calls.index(last) + 1])}
        group = next(each for each in groups(list(merged.values())) if last in each)
        before = [call for call in group if call is not last and (call.number < last.number or len(calls) == 1)]
        needed = {number for call in group for number, _ in call.references}
        chain = [call._replace(case=-1) for call in before if call.builds or call.number in needed] + [last]
        self._runner.referenced = needed
        self._cases = count(max(call.case for each in plan.scenarios for call in each.calls) + 1_000_000)
        at = max(range(len(chain)), key=lambda index: len(chain[index].arguments))

        def add(calls: list[Call]) -> None:
            outcomes = self._try(calls, is_guarded=calls is not chain)
            if outcomes:
                shown = {each.function: self._input(each) for each in (calls[at], calls[-1])}
                tree = self._runner.tree(shown) if len(shown) > 1 else shown[last.function]
                if len(shown) > 1:
                    tree["items"] = [shown[name] for name in tree["keys"]]
                size = sum(len(call.arguments) for call in calls)
                self._keep("near", calls, outcomes, input=tree, size=size)

        add(chain)
        changed = ([*chain[:at], call, *chain[at + 1 :]] for call in self._neighbours(chain[at], smaller))
        numbered = ([*each[:-1], each[-1]._replace(case=next(self._cases))] for each in changed)
        self._spend(islice(numbered, 200), self._seconds, add)

    def _input(self, call: Call) -> Any:
        return self._runner.arguments_tree(loads(call.arguments, lambda _: "<object>"))

    def _repeat(self, recorded: Sequence[Call]) -> list[Call]:
        """The calls that end as they did in the recording. Others depend on something that was not recorded."""
        self._runner.referenced = {number for call in recorded for number, _ in call.references}
        calls, failed = [], set()
        made: set[int] = set()
        deadline, slow = perf_counter() + 3 * self._seconds, sum(call.seconds for call in recorded) / 200
        for call in recorded:
            # Past the deadline, only the calls that matter are made: the slow ones, and those that others rest on.
            matters = call.builds or call.seconds > slow or call.number in self._runner.referenced
            is_wanted = self._has_room() and (matters or perf_counter() < deadline)
            if not is_wanted or not made.issuperset(number for number, _ in call.references):
                continue
            if call.is_made_up and (self._holds_a_connection() or not self._try([call])):
                continue
            call = call._replace(case=call.number)
            outcome = self._make_in_time(call)
            if not outcome or ("raised" in outcome.line) != call.raises:
                failed.add(call.function)
                continue
            made.add(call.number)
            reuses = call.reuses_arguments and not outcome.touches_arguments
            calls.append(call._replace(seconds=outcome.seconds, most_items=outcome.most_items, reuses_arguments=reuses))
            self._runner.write(outcome.line)
        for function in sorted(failed):
            self._runner.write({"skipped": f"{function}: some calls end differently when they are made again"})
        self._keep("recorded", calls, [])
        return calls

    def _make_in_time(self, call: Call) -> Outcome | None:
        with suppress(_Refused):
            self._allow(_PATIENCE_SECONDS + 10 * call.seconds)
            outcome = self._runner.make(call, self._results)
            self._allow(0)
            return outcome
        return None

    def _warm_up(self, call: Call) -> None:
        """Looks for a far smaller call, on objects that are far smaller too."""
        needed = dict(call.references)
        makers = [each for each in self._groups[call.number] if each.number in needed]
        if len(makers) > _MOST_MAKERS or any(each.references for each in makers):
            return
        calls = [*makers, call]
        whole = sum(each.seconds for each in calls)
        options = [[*islice(self._neighbours(each, smaller, only_new=False), 3)] or [each] for each in calls]
        for rank in range(max(map(len, options))):
            small = [each[min(rank, len(each) - 1)] for each in options]
            outcomes = small != calls and self._try(small)
            if outcomes and sum(each.seconds for each in outcomes) < whole / 5 + _FIRST_USE_SECONDS:
                kind = "primed" if any(map(self._shares_data, small, calls)) else "warm"
                self._keep(kind, [each._replace(case=-1) for each in small], outcomes)
                return

    def _shares_data(self, one: Call, other: Call) -> bool:
        """Whether an argument that is more than a switch or a small number is the same in both."""
        ours, theirs = ([*args, *kwargs.values()] for args, kwargs in (loads(one.arguments), loads(other.arguments)))
        return any(
            self._dumps(mine, lambda _: None) == self._dumps(its, lambda _: None)
            for mine, its in zip(ours, theirs)
            if not (isinstance(mine, (type(None), float, Slot)) or (isinstance(mine, int) and mine < _SMALL_NUMBER))
        )

    def _find_unseen(self, by_function: list[list[Call]]) -> None:
        """Enough of them to time each function, and at least one for each that matters."""
        whole = sum(call.seconds for each in by_function for call in each)
        timed: dict[str, float] = defaultdict(float)

        def add(calls: list[Call]) -> None:
            outcomes = self._try(calls)
            if outcomes:
                varied = [(call, each) for call, each in zip(calls, outcomes) if call.case >= 0]
                is_alike = self._costs_alike(calls, sum(each.seconds for _, each in varied))
                self._keep("unseen" if is_alike else "near", calls, outcomes)
                for call, outcome in varied:
                    timed[call.function] += outcome.seconds * is_alike

        def alike(call: Call) -> Iterator[list[Call]]:
            return self._varied(call, similar)

        def wanted(calls: list[Call]) -> Iterator[list[Call]]:
            enough = max(sum(call.seconds for call in calls) / 2, _MEASURABLE_SECONDS)
            # On a large input, even a round that finds nothing is slow.
            rounds = takewhile(lambda number: not number or perf_counter() < started + self._seconds, range(_ROUNDS))
            for scenario in (each for _ in rounds for each in _in_turn(map(alike, calls))):
                if timed[calls[0].function] >= enough:
                    return
                yield scenario

        sources = [wanted(each) for each in by_function]
        started = perf_counter()
        for calls, source in zip(by_function, sources):
            if sum(call.seconds for call in calls) > whole / 20:
                for scenario in islice(source, 2):
                    if not timed[calls[0].function]:
                        add(scenario)
        self._spend(_in_turn(sources), self._seconds / 2 - (perf_counter() - started), add)

    def _costs_alike(self, calls: list[Call], seconds: float) -> bool:
        """As the calls that they stand in for. Those may have paid for a lazy import, so they get a second try."""
        numbers = tuple(call.number for call in calls if call.case >= 0)
        first = sum(call.seconds for call in calls if call.case >= 0)
        if first > 3 * seconds + _FIRST_USE_SECONDS and numbers not in self._again:
            recorded = {call.number: call for call in self._groups[numbers[0]]}
            outcomes = self._try([recorded[call.number] for call in calls], is_guarded=False) or []
            self._again[numbers] = sum(each.seconds for each in outcomes[-len(numbers) :])
        return (
            seconds < 3 * first + _COLD_SECONDS and self._again.get(numbers, first) < 3 * seconds + _FIRST_USE_SECONDS
        )

    def _spend(self, scenarios: Iterable[list[Call]], seconds: float, add: Callable[[list[Call]], None]) -> None:
        deadline, scenarios = perf_counter() + seconds, islice(scenarios, _MOST_NEIGHBOURS)
        while perf_counter() < deadline and self._has_room() and (each := next(scenarios, None)):
            add(each)

    def _has_room(self) -> bool:
        return self._runner.written < _MOST_WRITTEN and self._plan.tell() < _LARGEST_PLAN

    def _varied(self, call: Call, how: Varier) -> Iterator[list[Call]]:
        """A call that builds an object shows its effect only in the rest of its group, so that is made again too."""
        group = self._groups[call.number] if call.builds else [call]
        for neighbour in self._neighbours(call, how):
            calls = [neighbour if each is call else each for each in group]
            yield [each._replace(case=next(self._cases) if each.number >= call.number else -1) for each in calls]

    def _neighbours(self, call: Call, how: Varier, only_new: bool = True) -> Iterator[Call]:
        def reduce(thing: Any) -> Any:
            return (rebuild, (type(thing), fields(thing))) if self._job.hides_state(type(thing)) else None

        if self._holds_a_connection():
            return
        with suppress(Exception):
            arguments = loads(call.arguments)
            self._tried.add(hash((call.function, call.references, self._dumps(arguments, reduce))))
            for each in how(arguments, self._random):
                data = self._dumps(each, reduce)
                key = hash((call.function, call.references, data))
                if key not in self._tried or not only_new:
                    self._tried.add(key)
                    yield call._replace(arguments=data, most_items=None, repeats=1)

    def _add_near(self, calls: list[Call]) -> None:
        if outcomes := self._try(calls, longest=self._seconds / 2):
            self._keep("near", calls, outcomes)

    def _try(self, calls: list[Call], is_guarded: bool = True, longest: float = inf) -> list[Outcome] | None:
        """Nothing, if the calls are outside the domain of the trusted code."""
        limit = min(4 * sum(call.seconds + _OVERHEAD_SECONDS for call in calls) + self._seconds / 4, longest)
        results, outcomes = ChainMap({}, self._results), []
        try:
            try:
                self._is_guarded = is_guarded
                self._allow(limit * is_guarded)
                # Native code runs no handler, but this signal ends the process.
                signal.setitimer(signal.ITIMER_PROF, (2 + 2 * limit) * (os.cpu_count() or 1) * is_guarded)
                for call in calls:
                    outcomes.append(self._runner.make(call, results))
                    if "raised" in outcomes[-1].line and is_guarded and not call.raises:
                        return None
            finally:
                self._is_guarded = False
                self._allow(0)
                signal.setitimer(signal.ITIMER_PROF, 0)
        except _Refused:
            return None
        return outcomes

    def _allow(self, seconds: float) -> None:
        """Sets a time limit, or with 0 lifts it."""
        self._limit = seconds
        self._clock.start()
        signal.setitimer(signal.ITIMER_REAL, seconds)

    def _check_time(self, *_: Any) -> None:
        if not self._limit:
            return
        left = self._limit - self._clock.stop()
        if left <= 0:
            raise _Refused
        signal.setitimer(signal.ITIMER_REAL, left + 0.001)

    def _holds_a_connection(self) -> bool:
        """The guard sees only what a call opens."""
        return bool(writable_descriptors() - self._own_descriptors)

    def _guard(self, event: str, details: tuple[Any, ...]) -> None:
        """Without a sandbox, the neighbour of a path may be one of the user's files."""
        if self._is_guarded and (event.startswith(_EFFECTS) or (event == "open" and details[2] & os.O_ACCMODE)):
            is_cache = "__pycache__" in str(details[0])
            if not is_cache and details[0] != ":memory:" and not isinstance(details[0], int):
                raise _Refused

    def _keep(self, kind: str, calls: list[Call], outcomes: list[Outcome], **more: Any) -> None:
        calls = list(calls)
        for index, outcome in enumerate(outcomes):
            calls[index] = calls[index]._replace(most_items=outcome.most_items)
            if calls[index].case >= 0:
                self._runner.write({**outcome.line, **more})
        pickle.dump((Scenario(kind, calls), self._runner.attributes), self._plan)
        self._plan.flush()


def _by_function(calls: Iterable[Call]) -> list[list[Call]]:
    found = defaultdict(list)
    for call in calls:
        found[call.function].append(call)
    return list(found.values())


def _in_turn(sources: Iterable[Iterable[Any]]) -> Iterator[Any]:
    """One item of each source, and then the next of each."""
    active = list(map(iter, sources))
    while active:
        remaining = []
        for source in active:
            for item in islice(source, 1):
                remaining.append(source)
                yield item
        active = remaining


def _affordable(calls: Sequence[Call], seconds: float) -> list[Call]:
    """As many of a check's calls as fit the time, spread over its functions."""
    by_last = defaultdict(list)
    for group in groups(calls):
        by_last[group[-1].function].append(group)
    for each in by_last.values():
        Random(0).shuffle(each)
    chosen = []
    for group in _in_turn(by_last.values()):
        for call in group:
            cost = call.seconds + _OVERHEAD_SECONDS + len(call.arguments) * 5e-8
            if cost > seconds:
                break
            seconds -= cost
            chosen.append(call)
    return sorted(chosen)
