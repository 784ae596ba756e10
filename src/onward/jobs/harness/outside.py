"""A coding agent as the writer of a harness: after each of its turns, the harness as it stands is tested."""

from onward.errors import BudgetReached
from onward.formats.templates import render
from onward.formats.text import one_line
from onward.jobs.harness.workbench import Workbench
from onward.proposers.outside.driver import Assignment, Driver


class AgentWriter(Assignment):
    """Its files stay from turn to turn."""

    def __init__(self, bench: Workbench, driver: Driver) -> None:
        self._bench, self._driver, self._problem = bench, driver, ""

    def run(self) -> str:
        """Returns the reason why it ended."""
        bench, driver, store = self._bench, self._driver, self._bench.project.store
        while not (reason := bench.stop_reason()):
            try:
                answer = driver.unanswered or driver.ask(self, bench.project.original, bench.draft)
            except BudgetReached as reached:
                return str(reached)
            self._problem, tree = answer.taken.problem, answer.taken.tree
            if why := answer.field("Give up", lines=True):
                bench.given_up = f"the agent gave up: {one_line(why, 1000)}"
            else:
                if not self._problem:
                    changed = dict(store.load(store.changes(bench.draft, tree)))
                    bench.change(dict.fromkeys(store.removed(bench.draft, tree)) | changed)
                bench.test()
            driver.dealt_with()
        return reason

    def prompt(self, is_opening: bool) -> str:
        bench = self._bench
        opening = f"{bench.instructions()}\n\n{bench.task()}" if bench.take_news() or is_opening else ""
        return render(__package__, "agent", opening=opening, latest=bench.latest, problem=self._problem)
