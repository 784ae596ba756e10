"""Evaluations that are made once. Each has a label, under which a resumed run finds it in the journal."""

import hashlib
from time import sleep

from onward.agent.session import Session
from onward.errors import Paused
from onward.formats.text import one_line
from onward.jobs.optimize.evaluate import TRY_LATER, Evaluator
from onward.journal.ledger import Ledger
from onward.journal.records import Command, Evaluation

_WAITS = (1, 2, 5, 15, 30, 60)
_TRIES = 3


class Failed(Exception):
    """A candidate's evaluation failed."""

    def __init__(self, evaluation: Evaluation) -> None:
        crashed = evaluation.details.get("status") not in (0, None)
        last_line = one_line(evaluation.log.rpartition("\n")[2], 160) if crashed else ""
        super().__init__(f"{evaluation.failure}: {last_line}" if last_line else evaluation.failure)
        self.evaluation = evaluation


class Measurer:
    def __init__(self, evaluator: Evaluator, session: Session) -> None:
        self.evaluator = evaluator
        self.ledger = Ledger(session.journal.database, session.run.id)
        self._session = session
        session.budget.other_cost = self.ledger.cost_usd()

    def seed(self, label: str) -> int:
        return int.from_bytes(hashlib.sha256(f"{self._session.run.id} {label}".encode()).digest()[:4]) >> 1

    def once(
        self, label: str, experiment: int | None, tree: str, command: Command = "run", seed: int | None = None
    ) -> Evaluation:
        if recorded := self.ledger.evaluation(label):
            return recorded
        seed = self.seed(label) if seed is None else seed
        for wait in (*_WAITS, None):
            evaluation = self._evaluate(label, experiment, tree, command, seed)
            if evaluation.details.get("status") != TRY_LATER:
                return evaluation
            if wait is not None:
                self._session.progress.warn(f"The command asks to be tried later. Waiting {wait} s.")
                sleep(wait)
        raise Paused(f"The command keeps exiting with {TRY_LATER}, which means 'try again later'.")

    def value(self, label: str, experiment: int | None, tree: str) -> float:
        """The metric of a candidate, or `Failed`."""
        return value_of(self.once(label, experiment, tree))

    def check(self, label: str, experiment: int | None, tree: str) -> Evaluation:
        """The check may read what the run writes. If that is gone, as after a resume, the run is made again."""
        run_writes = any(each.command == "run" and each.details.get("writes") for each in self.ledger.evaluations(0))
        if run_writes and self.ledger.evaluation(label) is None and not self.evaluator.has_outputs(tree):
            self.ledger.set_aside(f"{label}/outputs")
            self.once(f"{label}/outputs", None, tree)
        return self.once(label, experiment, tree, "check")

    def trusted(self, label: str, experiment: int | None, tree: str) -> float:
        """The metric of a tree that is known to work."""
        for attempt in range(_TRIES):
            evaluation = self.once(f"{label}/{attempt}", experiment, tree)
            if evaluation.value is not None:
                return evaluation.value
        raise self._outage(evaluation, [f"{label}/{attempt}" for attempt in range(_TRIES)])

    def pair(self, label: str, experiment: int | None, candidate: str, trusted: str) -> tuple[float, float]:
        """The metrics of two trees on one seed. A coin decides which goes first, so that drift cancels."""
        used = []
        for attempt in range(_TRIES):
            name = f"{label}/{attempt}"
            order = [candidate, trusted][:: 1 if self.seed(f"{name}/coin") % 2 else -1]
            used += [f"{name}/{tree[:12]}" for tree in order]
            halves = {tree: self.once(f"{name}/{tree[:12]}", experiment, tree, seed=self.seed(name)) for tree in order}
            if not halves[trusted].failure:
                return value_of(halves[candidate]), value_of(halves[trusted])
        raise self._outage(halves[trusted], used)

    def _outage(self, evaluation: Evaluation, labels: list[str]) -> Paused:
        for label in labels:
            self.ledger.set_aside(label)
        return Paused(f"Code that used to work now fails ({Failed(evaluation)}), so something it needs is down.")

    def _evaluate(self, label: str, experiment: int | None, tree: str, command: Command, seed: int) -> Evaluation:
        session = self._session
        session.require_disk_space()
        evaluation = self.evaluator.evaluate(tree, seed, command)
        if "No space left on device" in evaluation.log and evaluation.failure:
            session.require_disk_space()  # A full disk is not the candidate's fault.
        with session.transcript.transaction():
            self.ledger.add_evaluation(label, experiment, evaluation)
            if evaluation.details.get("status") == TRY_LATER:
                self.ledger.set_aside(label)
            session.save_time()
        session.budget.other_cost += evaluation.cost_usd
        return evaluation


def value_of(evaluation: Evaluation) -> float:
    if evaluation.value is None:
        raise Failed(evaluation)
    return evaluation.value
