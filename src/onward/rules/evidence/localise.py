"""Stage 1: groups failures into clusters, and looks for the call that is responsible for each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from onward.rules.evidence.cases import Case, distinct
from onward.rules.evidence.errors import are_alike, failure_opening, signature, states_a_rule
from onward.rules.grammar.paths import walk

RECURRING = 2
MANY_SUCCESSES = 20
"""An error that states a rule need not recur, if so many successes show that callers keep to it."""
_MOST_KINDS = 50
_MOST_FAILURES, _MOST_SUCCESSES = 30, 300


@dataclass(frozen=True)
class FailureCluster:
    """One tool's failures of one kind, and its successes."""

    tool: str
    failures: list[Case]
    successes: list[Case]
    missing: tuple[str, ...] = ()
    """Tools whose call came between a failure and its success."""
    spoilers: tuple[str, ...] = ()
    """Tools that had just changed something that the failed calls name."""
    failure_rate: float = 0.5
    """The share of the tool's calls that failed, in this way or any other that lasts."""

    @property
    def error(self) -> str:
        return self.failures[-1].error or self.failures[-1].reply

    @property
    def recurs(self) -> bool:
        return len(self.failures) >= RECURRING

    @property
    def cases(self) -> list[Case]:
        return [*self.failures, *self.successes]

    def split(self) -> "tuple[FailureCluster, FailureCluster]":
        """The cases to fit rules to, and the third that is held back for the canary."""

        def part(held: bool) -> FailureCluster:
            failures, successes = (
                [case for place, case in enumerate(cases) if (place % 3 == 1) == held]
                for cases in (self.failures, self.successes)
            )
            return replace(self, failures=failures, successes=successes)

        return part(False), part(True)

    def around(self, failure: Case) -> "tuple[FailureCluster, FailureCluster]":
        """One failure and its retry, which are enough to fit a repair to, and all the other cases."""
        retries = [case for case in self.successes if case is failure.retry]
        failures, successes = (
            [c for c in cases if c not in (failure, *retries)] for cases in (self.failures, self.successes)
        )
        fitted = replace(self, failures=[failure], successes=retries)
        return fitted, replace(self, failures=failures, successes=successes)

    def lately(self) -> "FailureCluster | None":
        """Without the successes from before it began, since the tool may have changed. `None` if there are none."""
        began = self.failures[0].view.now
        recent = [case for case in self.successes if began is None or (case.view.now or 0) >= began]
        return replace(self, successes=recent) if len(recent) < len(self.successes) else None


def localise(cases: Iterable[Case], settled: Callable[[Case], bool]) -> list[FailureCluster]:
    """Most frequent first. Failures that pass by themselves, or that a known rule has `settled`, are left out."""
    failures: dict[str, list[Case]] = defaultdict(list)
    successes: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        (failures if case.failed else successes)[case.call.tool].append(case)
    clusters = []
    for tool, failed in failures.items():
        lasting_failures = sum(not case.passing for case in failed)
        for alike in _grouped(failed):
            lasting = [case for case in alike if not case.passing]
            if len(lasting) < len(alike) * 2 / 3:  # The rest were only not tried again.
                continue
            open_ = [case for case in lasting if not settled(case)]
            # An agent that repeats one call shows that the error recurs, though not what is behind it.
            chosen = distinct(open_) if len(distinct(open_)) >= RECURRING else open_[:RECURRING]
            stated = len(successes[tool]) >= MANY_SUCCESSES and any(states_a_rule(case.error) for case in chosen)
            if len(chosen) >= RECURRING or stated:
                cluster = _cluster(tool, chosen[-_MOST_FAILURES:], distinct(successes[tool])[-_MOST_SUCCESSES:])
                rate = lasting_failures / (lasting_failures + len(successes[tool]))
                clusters.append(replace(cluster, failure_rate=rate))
    return sorted(clusters, key=lambda cluster: -len(cluster.failures))


def disguised(cases: Iterable[Case]) -> list[FailureCluster]:
    """Clusters whose replies were not marked as errors."""
    suspects, others = defaultdict(list), defaultdict(list)
    for case in (case for case in cases if not case.failed):  # With repeats, which show that a reply is wanted.
        if opening := failure_opening(case.reply):
            suspects[case.call.tool, opening].append(case)
        else:
            others[case.call.tool].append(case)
    return [
        FailureCluster(tool, found[-_MOST_FAILURES:], distinct(others[tool])[-_MOST_SUCCESSES:])
        for (tool, _), found in suspects.items()
        if len(found) >= RECURRING
    ]


def _grouped(failures: list[Case]) -> list[list[Case]]:
    clusters: dict[frozenset[str], list[Case]] = {}
    for case in reversed(failures):
        ours = signature(case.error, case.call.arguments)
        theirs = next((each for each in clusters if are_alike(ours, each)), ours)
        if theirs in clusters or len(clusters) < _MOST_KINDS:
            clusters.setdefault(theirs, []).append(case)
    return [cluster[::-1] for cluster in clusters.values()]


def _cluster(tool: str, failures: list[Case], successes: list[Case]) -> FailureCluster:
    def usual(found: Callable[[Case], Iterable[str]]) -> tuple[str, ...]:
        counts = Counter(name for case in failures for name in sorted(found(case)))
        return tuple(name for name, count in counts.most_common(3) if count * 2 >= len(failures))

    missing = usual(lambda case: {each.call.tool for each in case.between} - {tool})
    spoilers = usual(
        lambda case: {last[0] for _, value in walk(case.call.arguments) if (last := case.view.last_change(value))}
    )
    return FailureCluster(tool, failures, successes, missing, spoilers)
