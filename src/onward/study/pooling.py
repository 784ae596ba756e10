"""When the pool's changes are measured further, and when they are submitted together."""

from collections.abc import Callable, Sequence

from onward.formats.text import one_line
from onward.journal.records import Experiment
from onward.runs.context import RunContext
from onward.study.drafts import Candidate, Drafts
from onward.study.facts import POOL
from onward.study.keep_rule import KeepRule, Patience
from onward.study.plan import Plan
from onward.study.pool import Pool, last_round
from onward.study.remeasuring import Remeasurement
from onward.study.schedule import Remeasuring, Schedule
from onward.study.state import StudyState

_MOST_HALVINGS = 3
_MOST_POINTS = 8
_PAUSE_SECONDS = 0.5
_QUICK_SECONDS = 3
"""An idea that arrives must wait for the pair under way, so only evaluations this quick fill idle time."""


class Pooling:
    """With costly evaluations it does nothing, since they leave no room for repeats."""

    def __init__(self, context: RunContext, plan: Plan, state: StudyState, drafts: Drafts, schedule: Schedule) -> None:
        self._context, self._plan, self._state, self._drafts, self._schedule = context, plan, state, drafts, schedule

    def ready(self) -> Candidate | None:
        """The changes that are worth trying together before the next idea, if any is new to that."""
        state = self._state
        if self._plan.provisional or len(state.pooled) < 2 or any(each.source == POOL for each in state.under_way):
            return None
        members = self._edits()
        pool = self._pool(members, self._plan.rule(state))
        ready = pool.ready(self._plan.patience(self._context.budget, state))
        is_new = set(ready) - state.combined
        candidate = self._together([members[number] for number in ready]) if is_new else None
        return candidate if candidate and set(candidate.builds_on) - state.combined else None

    def measure_while_idle(self) -> None:
        plan = self._plan
        if not (plan.provisional or plan.dollars) and plan.seconds <= _QUICK_SECONDS and (members := self._edits()):
            work = self._measuring(members, pairs=2**31, patience=plan.patience(self._context.budget, self._state))
            self._schedule.fill_idle_time(
                lambda stop, measurer: [] if stop.wait(_PAUSE_SECONDS) else work(stop, measurer)
            )

    def last_round(self, submit: Callable[[Candidate], Experiment | None]) -> None:
        """Before the run ends. `submit` returns the verdict, or `None` if the budget has no room."""
        if self._plan.provisional:
            return
        patience = self._plan.patience(self._context.budget, self._state, is_last=True)

        def likely(members: Callable[[], dict[int, Experiment]]) -> list[Experiment]:
            if before := members():
                joinable = [each.number for each in self._drafts.joinable(list(before.values()))]
                self._schedule.revise(self._measuring(before, last_round(len(before), patience), patience, joinable))
            after = members()
            return [after[number] for number in self._pool(after, self._plan.rule(self._state)).likely()]

        def attempt(group: Sequence[Experiment], halvings: int = 0) -> None:
            """If they fail or harm each other, each half gets a try."""
            result = (candidate := self._together(group)) and submit(candidate)
            is_lost = result and result.verdict not in ("kept", "inconclusive")
            if is_lost and len(group) > 1 and halvings < _MOST_HALVINGS:
                attempt(group[: len(group) // 2], halvings + 1)
                attempt(group[len(group) // 2 :], halvings + 1)

        if points := likely(self._points):
            best = max(points, key=lambda each: (each.value or 0) * self._state.sign)
            edits = [best.number] if best.targets else []
            submit(Candidate(_again(best), builds_on=edits, params=best.params, source=POOL))
        attempt(likely(self._edits))

    def _edits(self) -> dict[int, Experiment]:
        return {each.number: each for each in self._state.pooled.values() if not self._drafts.tunes(each)}

    def _points(self) -> dict[int, Experiment]:
        """Settings of the parameters do not add up, so only the best that met the present incumbent are of use."""
        state = self._state
        points = [each for each in state.pooled.values() if each.parent == state.leader and self._drafts.tunes(each)]
        points.sort(key=lambda each: -(each.value or 0) * state.sign)
        return {each.number: each for each in points[:_MOST_POINTS]}

    def _pool(self, members: dict[int, Experiment], rule: KeepRule) -> Pool:
        return Pool({number: each.gains for number, each in members.items()}, rule)

    def _together(self, group: Sequence[Experiment]) -> Candidate | None:
        """Of two that conflict, the earlier in `group` goes in."""
        if not (joined := self._drafts.joinable(group)):
            return None
        numbers = ", ".join(map(str, sorted(each.number for each in joined)))
        ideas = "; ".join(f"{each.number}. {one_line(each.hypothesis, 80)}" for each in joined)
        hypothesis = f"Experiments {numbers} together: {ideas}" if len(joined) > 1 else _again(joined[0])
        return Candidate(hypothesis, builds_on=[each.number for each in joined], source=POOL)

    def _measuring(
        self, members: dict[int, Experiment], pairs: int, patience: Patience, joinable: Sequence[int] = ()
    ) -> Remeasuring:
        state = self._state
        pool = self._pool(members, self._plan.rule(state))
        given = self._plan, state, self._drafts, members, pool, state.incumbent, pairs, patience.most, joinable
        return lambda stop, measurer: Remeasurement(*given, stop, measurer).run()


def _again(experiment: Experiment) -> str:
    return f"Experiment {experiment.number} again: {one_line(experiment.hypothesis, 200)}"
