"""Evaluations that are made once. Each has a label, under which a resumed run finds it in the journal."""

import hashlib
import re
from dataclasses import replace
from time import sleep

from onward.agent.session import Session
from onward.errors import Paused
from onward.formats.figures import figure
from onward.formats.text import one_line
from onward.jobs.optimize.evaluate import TRY_LATER, Evaluator
from onward.journal.ledger import Ledger
from onward.journal.records import Command, Evaluation

_WAITS = (1, 2, 5, 15, 30, 60)
_TRIES = 3
_AN_ERROR = re.compile(r"(Error|Exception)(:|$)|\berror(\[\w+\])?:|^FAIL|panicked")


class Failed(Exception):
    """A candidate's evaluation failed."""

    def __init__(self, evaluation: Evaluation) -> None:
        crashed = evaluation.details.get("status") not in (0, None)
        lines = evaluation.log.split("\n")[::-1]
        telling = next((line for line in lines if _AN_ERROR.search(line)), lines[0])  # Warnings often come last.
        last_line = one_line(telling, 160) if crashed else ""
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
            if not _asks_to_wait(evaluation):
                return evaluation
            if wait is not None:
                self._session.progress.warn(f"The command asks to be tried later. Waiting {wait} s.")
                sleep(wait)
        original = self.evaluator.sandbox.project.original
        if tree != original:
            self.ledger.set_aside("outage")
            if not _asks_to_wait(self._evaluate("outage", None, original, command, seed)):
                return self._evaluate(label, experiment, tree, command, seed, final=True)  # The fault is its own.
        raise Paused(f"The command keeps exiting with {TRY_LATER}, which means 'try again later'.")

    def patiently(
        self, label: str, experiment: int | None, tree: str, command: Command, seed: int | None, tries: int
    ) -> Evaluation:
        """A failure counts only if it recurs on the same seed."""
        evaluation = self.once(label, experiment, tree, command, seed)
        for attempt in range(1, tries):
            if evaluation.failure and not (command == "holdout" and evaluation.details.get("metric_missing")):
                evaluation = self.once(f"{label}/again {attempt}", experiment, tree, command, evaluation.seed)
        return evaluation

    def check(self, label: str, experiment: int | None, tree: str, tries: int = 1) -> Evaluation:
        """The check may read what the run writes, and then has its seed. If that is gone, the run is made again."""
        seed = None
        run_writes = self.evaluator.settings.output or any(
            each.command == "run" and each.details.get("writes") for each in self.ledger.evaluations(0)
        )
        if run_writes and self.ledger.evaluation(label) is None:
            if self.evaluator.seed_of_outputs(tree) is None:
                self.ledger.set_aside(f"{label}/outputs")
                self.once(f"{label}/outputs", None, tree)
            seed = self.evaluator.seed_of_outputs(tree)
        return self.patiently(label, experiment, tree, "check", seed, tries)

    def require(self, evaluation: Evaluation) -> Evaluation:
        """Raise `Failed` unless the evaluation succeeded within every --require."""
        if evaluation.failure:
            raise Failed(evaluation)
        for requirement in self.evaluator.settings.requirements if evaluation.command == "run" else ():
            if not requirement.is_met(value := evaluation.metrics[requirement.name]):
                failure = f"{requirement.name} is {figure(value)}, against {requirement}"
                raise Failed(replace(evaluation, failure=failure))
        return evaluation

    def trusted(self, label: str, experiment: int | None, tree: str) -> float:
        """The metric of a tree that is known to work."""
        for attempt in range(_TRIES):
            evaluation = self.once(f"{label}/{attempt}", experiment, tree)
            if evaluation.value is not None:
                return evaluation.value
        raise self._outage(evaluation, [f"{label}/{attempt}" for attempt in range(_TRIES)])

    def pair(
        self, label: str, experiment: int | None, candidate: str, trusted: str, tries: int = 1
    ) -> tuple[float, float]:
        """The metrics of two trees on one seed. A coin decides which goes first, so that drift cancels."""
        used = []
        for attempt in range(_TRIES):
            name = f"{label}/{attempt}"
            order = [("candidate", candidate), ("trusted", trusted)][:: 1 if self.seed(f"{name}/coin") % 2 else -1]
            used += [f"{name}/{half}" for half, _ in order]
            halves = {half: self.once(f"{name}/{half}", experiment, tree, seed=self.seed(name)) for half, tree in order}
            if not halves["trusted"].failure:
                ours = self.patiently(f"{name}/candidate", experiment, candidate, "run", None, tries)
                return value_of(self.require(ours)), value_of(halves["trusted"])
        raise self._outage(halves["trusted"], used)

    def has_begun(self, pair: str) -> bool:
        return any(self.ledger.evaluation(f"{pair}/0/{half}") for half in ("candidate", "trusted"))

    def _outage(self, evaluation: Evaluation, labels: list[str]) -> Paused:
        for label in labels:
            self.ledger.set_aside(label)
        return Paused(f"Code that used to work now fails ({Failed(evaluation)}), so something it needs is down.")

    def _evaluate(
        self, label: str, experiment: int | None, tree: str, command: Command, seed: int, final: bool = False
    ) -> Evaluation:
        session = self._session
        session.require_disk_space()
        evaluation = self.evaluator.evaluate(tree, seed, command)
        if "No space left on device" in evaluation.log and evaluation.failure:
            session.require_disk_space()  # A full disk is not the candidate's fault.
        with session.transcript.transaction():
            self.ledger.add_evaluation(label, experiment, evaluation)
            if _asks_to_wait(evaluation) and not final:
                self.ledger.set_aside(label)
            session.save_time()
        session.budget.other_cost += evaluation.cost_usd
        return evaluation


def _asks_to_wait(evaluation: Evaluation) -> bool:
    return evaluation.details.get("status") == TRY_LATER


def value_of(evaluation: Evaluation) -> float:
    if evaluation.value is None:
        raise Failed(evaluation)
    return evaluation.value
