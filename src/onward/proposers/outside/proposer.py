"""A coding agent as a proposer. Each of its turns is one experiment: the files as they stand when it stops."""

import re
from collections.abc import Mapping
from typing import Any

from onward.config.params import FILE_NAME
from onward.errors import BudgetReached, OnwardError, UsageError
from onward.formats.figures import duration
from onward.formats.templates import render
from onward.formats.text import clip, one_line
from onward.proposers.outside.driver import Driver, TurnResult
from onward.proposers.protocol import Exhausted
from onward.study import card
from onward.study.drafts import Candidate
from onward.study.study import Study
from onward.study.tuning.values import filled
from onward.workspace.merge import transplant

_MOST_IDLE_TURNS, _MOST_PROFILES, _MOST_REFUSALS = 3, 4, 10
_DIFFS, _HISTORY, _IGNORED = 40, 1000, 8


class AgentProposer:
    """It never leaves a turn to others, so it is asked last. It is also the driver's `Brief`."""

    def __init__(self, study: Study, driver: Driver) -> None:
        self._study, self._driver = study, driver
        self._seen = len(study.state.experiments)
        self._remarks: list[str] = []
        self._diffs: dict[int, str] = {}
        self._idle_turns = self._profiles = self._submitted = 0
        if answer := driver.unanswered:  # An idea that an interrupted run has paid for does not wait for a turn.
            self._deal_with(answer)

    def take_turn(self, study: Study) -> bool:
        if study.plan.alone:  # Its commands would disturb the other workers' timings.
            study.settle()
        if reason := self._reason_to_end():
            raise Exhausted(reason)
        try:
            self._deal_with(self._driver.ask(self, study.state.incumbent))
        except BudgetReached as reached:
            raise Exhausted(str(reached)) from None
        return True

    def prompt(self, is_opening: bool) -> str:
        study, settings, plan = self._study, self._study.settings, self._study.plan
        if plan.alone or settings.workers == 1:
            study.settle()
        study.refresh_profile()
        news = [each for each in study.state.experiments[self._seen :] if each.source != "sampler"]
        left = study.seconds_for_ideas()
        values: dict[str, Any] = {
            "card": study.card(),
            "results": [] if is_opening else [card.result(study.ledger, each) for each in news[-3:-1]],
            "remarks": self._remarks,
            "left": duration(max(left, 1)) if settings.max_time else "",
        }
        self._seen = len(study.state.experiments)
        if is_opening:
            for name in ("build", "run", "check"):
                command = getattr(settings, name)
                values[name] = command and self._driver.in_the_copy(filled(command, study.state.trials.point))
            values |= {"settings": settings, "compares": plan.compares, "noisy": study.state.evidence.noisy}
            values |= {"longest": duration(plan.longest_seconds), "profiled": bool(study.state.hot)}
        return render(__package__, "opening" if is_opening else "next", **values)

    def reference(self) -> Mapping[str, str]:
        study, state = self._study, self._study.state
        edits = [each for each in state.ideas if each.targets and each.tree][-_DIFFS:]
        self._diffs = {
            each.number: self._diffs.get(each.number) or study.project.diff(state.tree_of(each.parent), each.tree or "")
            for each in edits
        }
        files = {f"{number}.diff": diff for number, diff in self._diffs.items()}
        files["history.txt"] = "".join(f"{card.line(each, 300)}\n" for each in state.ideas[-_HISTORY:])
        return files | ({"profile.txt": study.profile(scale=3)} if state.hot else {})

    def limit_reached(self) -> str | None:
        return self._study.limit_reached()

    def idle(self) -> None:
        self._study.measure_while_idle()

    def _reason_to_end(self) -> str | None:
        study, settings, usage = self._study, self._study.settings, self._study.context.budget.usage
        if self._idle_turns >= _MOST_IDLE_TURNS:
            return "the agent stopped proposing experiments"
        if min(self._submitted, study.state.streak("refused")) >= _MOST_REFUSALS and settings.experiments is None:
            return f"the last {_MOST_REFUSALS} experiments were refused"
        is_metered = (settings.max_cost is not None and usage.cost_usd) or (
            settings.token_budget and usage.total_tokens
        )
        has_an_end = is_metered or settings.max_time or settings.max_steps or study.plan.most_experiments
        if self._submitted and not has_an_end:
            if settings.max_cost is not None and usage.total_tokens:
                return "the agent reports no cost, so that limit cannot hold; resume with --price or --max-time"
            return "the agent reports no usage, so that limit cannot hold; resume with --max-time or --experiments"
        return self.limit_reached()

    def _deal_with(self, answer: TurnResult) -> None:
        study, taken = self._study, answer.taken
        self._remarks, ignored = [], taken.ignored
        if not study.knows(answer.key):
            if study.limit_reached(paid=True):
                return  # It stays, for a run that is resumed with a higher limit.
            if candidate := self._candidate(answer):
                self._idle_turns = self._profiles = 0
                self._submitted += 1
                try:
                    ignored += tuple(study.submit(candidate, answer.key).ignored)
                except UsageError as error:  # Another worker's keep has overtaken it.
                    self._remarks.append(f"Your edits were not measured. {error}")
            else:
                self._without_an_experiment(answer)
        if ignored:
            names = one_line(", ".join(ignored[:_IGNORED]), 500)
            self._remarks.append(f"These are not editable, so your changes to them were left out and undone: {names}.")
        self._driver.dealt_with()

    def _candidate(self, answer: TurnResult) -> Candidate | None:
        """The earlier experiments that it builds on are merged here, since it may have applied them already."""
        study, state, project = self._study, self._study.state, self._study.project
        if answer.taken.problem:
            return None
        start, tree, numbers = state.incumbent, answer.taken.tree, list[int]()
        if answer.base != start:
            tree = transplant(project, start, answer.base, tree, {FILE_NAME}, interleave=True) or tree
        listed = re.match(r"(?i)(?:experiments?|and|[\s,#\d])*", answer.field("Builds on"))
        for number in dict.fromkeys(map(int, re.findall(r"\d{1,9}", listed[0] if listed else ""))):
            earlier = state.experiments[number - 1] if 0 < number <= len(state.experiments) else None
            if earlier and earlier.verdict == "kept":
                continue
            with_it = earlier and earlier.targets and earlier.tree and study.drafts.with_edits_of(start, earlier)
            if earlier and with_it and (merged := study.drafts.with_edits_of(tree, earlier)):
                start, tree, numbers = with_it, merged, [*numbers, number]
            else:
                self._remarks.append(f"Experiment {number} could not be merged in, so your files went without it.")
        params = dict(re.findall(r"([\w.-]+)\s*=\s*([^\s,`]+)", answer.field("Params"))) if study.settings.param else {}
        if tree == state.incumbent and not params:
            return None
        last_line = next((each for each in reversed(answer.text.splitlines()) if any(map(str.isalnum, each))), "")
        return Candidate(
            one_line(answer.field("Hypothesis") or last_line or "The agent's edits as they stood", 300),
            change=(start, tree) if tree != start else None,
            builds_on=numbers,
            params=params,
            notes=clip(answer.field("Notes", lines=True), 2000),
            source="model",
        )

    def _without_an_experiment(self, answer: TurnResult) -> None:
        if (focus := answer.field("Profile").strip("`")) and self._profiles < _MOST_PROFILES:
            self._profiles += 1
            self._remarks.append(self._study.profile(one_line(focus, 200)))
            return
        self._idle_turns += 1
        self._remarks.append(
            f"Your edits were undone. {answer.taken.problem}" if answer.taken.problem else render(__package__, "idle")
        )
        if self._idle_turns == _MOST_IDLE_TURNS - 1:  # One that has talked itself into stopping may see more afresh.
            self._driver.start_afresh()
        if self._idle_turns >= _MOST_IDLE_TURNS and not self._study.state.proposed:
            said = one_line(answer.taken.problem or answer.text[-300:], 300) or "nothing"
            raise OnwardError(f"No experiment was made: the agent changed no editable file. It said: {said}")
