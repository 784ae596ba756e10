"""Fix with a coding agent: after each of its turns, the files as they stand meet the check."""

from collections.abc import Mapping

from onward.config.settings import FixSettings
from onward.errors import BudgetReached
from onward.formats.templates import render
from onward.formats.text import clip, one_line
from onward.jobs.fix.draft import LOG_CHARS, WorkingCopy
from onward.proposers.outside.driver import Driver, TurnResult

DEFAULT_TURNS = 10
_MOST_IDLE_TURNS = 3


class AgentRepair:
    """The driver's `Brief`. The agent's edits stay from turn to turn, and `git diff` shows them all."""

    def __init__(self, draft: WorkingCopy, settings: FixSettings, driver: Driver) -> None:
        self._draft, self._settings, self._driver = draft, settings, driver
        self._ignored, self._problem = "", ""

    def run(self) -> str:
        """Returns the reason why it ended."""
        draft, driver, idle_turns = self._draft, self._driver, 0
        while driver.unanswered or not (reason := draft.stop_reason()):
            if idle_turns == _MOST_IDLE_TURNS:
                return "the agent stopped changing the code"
            try:
                answer = driver.unanswered or driver.ask(self, draft.project.original, draft.tree)
            except BudgetReached as reached:
                return str(reached)
            idle_turns = idle_turns + 1 if answer.taken.problem or answer.taken.tree == draft.tree else 0
            self._deal_with(answer)
            driver.dealt_with()
        return reason

    def prompt(self, is_opening: bool) -> str:
        draft, baseline = self._draft, self._draft.checker.baseline()
        return render(
            __package__,
            "agent",
            is_opening=is_opening,
            settings=self._settings,
            check=self._driver.in_the_copy(self._settings.check),
            failure=baseline.failure,
            log=clip(baseline.log, LOG_CHARS, head=0.15),
            opens_tests=draft.protection.opens_tests,
            latest=draft.latest(),
            verdict=self._problem or "".join(map(draft.in_words, draft.experiments[-1:])),
            ignored=self._ignored,
        )

    def reference(self) -> Mapping[str, str]:
        return {}

    def limit_reached(self) -> str | None:
        return None

    def idle(self) -> None:
        pass

    def _deal_with(self, answer: TurnResult) -> None:
        taken = answer.taken
        self._ignored = one_line(", ".join(taken.ignored), 500)
        self._problem = taken.problem and f"The edits of your last turn were undone. {taken.problem}"
        if reason := answer.field("Give up", lines=True):
            self._draft.give_up(reason)
        elif not taken.problem:
            summary = answer.field("Summary", lines=True) or answer.text or "The edits as they stood at the end"
            self._draft.submit_tree(clip(summary, 2000), taken.tree, answer.key)
