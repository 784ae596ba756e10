"""Experiments that need no model: independent wins, brought together in the incumbent."""

from collections.abc import Sequence

from onward.formats.text import one_line
from onward.journal.records import Experiment
from onward.study.drafts import Candidate
from onward.study.state import line_to
from onward.study.study import Study

_LOOKED_BACK = 40
_MOST_JOINED = 5


class Combiner:
    """The proposer for what has gained on another line, or has nearly gained."""

    def __init__(self) -> None:
        self._in_vain: set[tuple[str, tuple[int, ...]]] = set()

    def take_turn(self, study: Study) -> bool:
        if candidate := self._next(study):
            study.submit(candidate)
        return candidate is not None

    def _next(self, study: Study) -> Candidate | None:
        """A win on another line goes alone. Near misses go together, once a plateau shows that ideas are scarce."""
        state = study.state
        if pooled := study.pooling.ready():
            return pooled
        if not state.plateau:
            return None
        taken = {number for each in state.under_way for number in each.combines}
        loose = [
            each
            for each in state.ideas[-_LOOKED_BACK:]
            if each.targets and not each.combines and (each.promising or each.verdict == "kept")
            if each.number not in state.combined and each.number not in taken
        ]
        own = {each.number for each in line_to(state.experiments, state.leader)} if loose else set()
        loose = [each for each in loose if each.number not in own]
        wins = [each for each in loose if each.verdict == "kept" or each.source == "branch"]
        misses = sorted((each for each in loose if each not in wins), key=lambda each: -(each.value or 0) * state.sign)
        groups = [[each] for each in wins]
        if state.plateaus and not state.stalled and len(misses) > 1:
            groups.append(misses[:_MOST_JOINED])
        return next(filter(None, (self._joined(study, group) for group in groups)), None)

    def _joined(self, study: Study, group: Sequence[Experiment]) -> Candidate | None:
        state = study.state
        if (key := (state.incumbent, tuple(each.number for each in group))) in self._in_vain:
            return None
        self._in_vain.add(key)
        joined = study.drafts.joinable(group)
        if len(joined) < min(len(group), 2):
            return None
        ideas = "; ".join(f"{each.number}. {one_line(each.hypothesis, 80)}" for each in joined)
        numbers = [each.number for each in joined]
        candidate = Candidate(f"Combine the best code with {ideas}", builds_on=numbers, source="combination")
        return None if study.drafts.of(candidate)[0].reason else candidate
