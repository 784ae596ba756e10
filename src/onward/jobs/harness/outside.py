"""A coding agent as the writer of a harness: after each of its turns, the harness as it stands is tested."""

from onward.errors import BudgetReached
from onward.formats.templates import render
from onward.formats.text import one_line
from onward.jobs.harness.draft import HarnessDraft
from onward.proposers.outside.driver import Assignment, Driver


class AgentWriter(Assignment):
    """Its files stay from turn to turn."""

    def __init__(self, draft: HarnessDraft, driver: Driver) -> None:
        self._draft, self._driver, self._problem = draft, driver, ""

    def run(self) -> str:
        """Returns the reason why it ended."""
        draft, driver, store = self._draft, self._driver, self._draft.project.store
        while not (reason := draft.stop_reason()):
            try:
                answer = driver.unanswered or driver.ask(self, draft.project.original, draft.tree)
            except BudgetReached as reached:
                return str(reached)
            self._problem, tree = answer.taken.problem, answer.taken.tree
            if why := answer.field("Give up", lines=True):
                draft.given_up = f"the agent gave up: {one_line(why, 1000)}"
            else:
                if not self._problem:
                    changed = dict(store.load(store.changes(draft.tree, tree)))
                    draft.change(dict.fromkeys(store.removed(draft.tree, tree)) | changed)
                draft.test()
            driver.dealt_with()
        return reason

    def prompt(self, is_opening: bool) -> str:
        draft = self._draft
        opening = f"{draft.instructions()}\n\n{draft.task()}" if draft.take_news() or is_opening else ""
        return render(__package__, "agent", opening=opening, latest=draft.latest, problem=self._problem)
