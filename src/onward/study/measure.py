"""Evaluations that are made once. Each has a label, under which a resumed run finds it in the journal."""

import hashlib
import re
import uuid
from dataclasses import replace
from time import sleep
from typing import Protocol

from onward.config.optimize import OptimizeSettings
from onward.errors import Paused
from onward.formats.text import one_line
from onward.journal.ledger import Ledger
from onward.journal.records import Command, Evaluation
from onward.runs.context import RunContext
from onward.study.duet import is_sound
from onward.study.equivalence.protocol import Inspection
from onward.study.evaluate import TRY_LATER, BaselineProfile
from onward.study.metrics.metric import Readings
from onward.study.metrics.scoring import FIRST_RUN, Scorer
from onward.workspace.project import Project

_WAITS = (1, 2, 5, 15, 30, 60)
_TRIES = 3
_AN_ERROR = re.compile(r"(Error|Exception)(:|$)|\berror(\[\w+\])?:|^FAIL|panicked")


class EvaluationFailed(Exception):
    """A candidate's evaluation failed."""

    def __init__(self, evaluation: Evaluation) -> None:
        crashed = evaluation.details.status not in (0, None)
        lines = evaluation.log.split("\n")[::-1]
        telling = next((line for line in lines if _AN_ERROR.search(line)), lines[0])  # Warnings often come last.
        last_line = one_line(telling, 160) if crashed else ""
        super().__init__(f"{evaluation.failure}: {last_line}" if last_line else evaluation.failure)
        self.evaluation = evaluation


class Worker(Protocol):
    """An `Evaluator`, here or on a node."""

    baseline_profile: BaselineProfile | None
    is_cold: bool
    """Whether it lacks the caches that the baseline has filled."""

    def evaluate(self, tree: str, seed: int, command: Command, alone: bool = False) -> Evaluation: ...

    def duet(self, first: str, second: str, seed: int) -> list[Evaluation]: ...

    def inspect(self, inspection: Inspection) -> Evaluation: ...

    def seed_of_outputs(self, tree: str) -> int | None: ...

    def forget_builds(self) -> None: ...


def seed_for(run_id: str, label: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{run_id} {label}".encode()).digest()[:4]) >> 1


class Measurer:
    """`experiment` is 0 for the baseline. The evaluations of a proposal get theirs with its verdict."""

    def __init__(
        self,
        worker: Worker,
        baseline_profile: BaselineProfile | None,
        project: Project,
        settings: OptimizeSettings,
        context: RunContext,
    ) -> None:
        self.worker, self.project = worker, project
        worker.baseline_profile = baseline_profile
        self.ledger = Ledger(context.journal.database, context.run.id)
        self._settings = settings
        self.context = context
        self._original = project.original

    @property
    def scorer(self) -> Scorer:
        return Scorer.of(self._settings, self.ledger)

    def seed(self, label: str) -> int:
        return seed_for(self.context.run.id, label)

    def once(
        self,
        label: str,
        experiment: int | None,
        tree: str,
        command: Command = "run",
        seed: int | None = None,
        alone: bool = False,
    ) -> Evaluation:
        if recorded := self.ledger.evaluation(label):
            return recorded
        if self.worker.is_cold and self.worker.baseline_profile:
            self._warm_up()
        seed = self.seed(label) if seed is None else seed
        for wait in (*_WAITS, None):
            evaluation = self._evaluate(label, experiment, tree, command, seed, alone)
            if not _asks_to_wait(evaluation):
                return evaluation
            if wait is not None:
                self.context.progress.warn(f"The command asks to be tried later. Waiting {wait} s.")
                sleep(wait)
        if tree != self._original and not _asks_to_wait(self._probe(f"{label}/outage", command, seed)):
            return self._evaluate(label, experiment, tree, command, seed, alone, final=True)  # The fault is its own.
        raise Paused(f"The command keeps exiting with {TRY_LATER}, which means 'try again later'.")

    def patiently(
        self, label: str, experiment: int | None, tree: str, command: Command, seed: int | None, tries: int
    ) -> Evaluation:
        """A failure counts only if it recurs on the same seed. A logged error may be a hiccup, so it gets two."""
        evaluation = self.once(label, experiment, tree, command, seed)
        for attempt in range(1, max(tries, 2) if evaluation.details.reports_error else tries):
            if evaluation.failure and not (command == "holdout" and evaluation.details.metric_missing):
                evaluation = self.once(f"{label}/again {attempt}", experiment, tree, command, evaluation.seed)
        return evaluation

    def check(self, label: str, experiment: int | None, tree: str, tries: int = 1) -> Evaluation:
        """The check may read what the run writes, and then has its seed. If that is gone, the run is made again."""
        seed = None
        run_writes = self._settings.overwrites or any(
            each.command == "run" and each.details.writes for each in self.ledger.evaluations(0)
        )
        if run_writes and self.ledger.evaluation(label) is None:
            if self.worker.seed_of_outputs(tree) is None:
                self.ledger.set_aside(f"{label}/outputs")
                self.once(f"{label}/outputs", None, tree)
            seed = self.worker.seed_of_outputs(tree)
        return self.patiently(label, experiment, tree, "check", seed, tries)

    def inspect(self, label: str, experiment: int | None, inspection: Inspection) -> Evaluation:
        """It fails if the candidate's behaviour differs."""
        if recorded := self.ledger.evaluation(label):
            return recorded
        evaluation = self.worker.inspect(inspection)
        if (found := evaluation.details.outputs or evaluation.details.replay) and found.difference:
            evaluation = replace(evaluation, failure=found.difference)
        self._store(label, experiment, evaluation)
        return evaluation

    def require(self, evaluation: Evaluation) -> Evaluation:
        """Raise `EvaluationFailed` unless the evaluation succeeded within every --require."""
        if evaluation.failure:
            raise EvaluationFailed(evaluation)
        if evaluation.command == "run" and self._settings.require and (unmet := self.scorer.unmet(evaluation)):
            raise EvaluationFailed(replace(evaluation, failure=unmet))
        return evaluation

    def require_no_relapse(self, evaluation: Evaluation, rival: Evaluation) -> None:
        """An error that the original shares is no new sign, but its score must not beat code that works."""
        if self.scorer.repairs(rival, evaluation):
            raise EvaluationFailed(replace(evaluation, failure="--run gave 0 with an error, like the broken original"))

    def trusted(self, label: str, experiment: int | None, tree: str) -> float:
        """The metric of a tree that is known to work."""
        for attempt in range(_TRIES):
            evaluation = self.once(f"{label}/{attempt}", experiment, tree)
            if evaluation.value is not None:
                return evaluation.value
        raise self._outage(evaluation, [f"{label}/{attempt}" for attempt in range(_TRIES)])

    def pair(
        self,
        label: str,
        experiment: int | None,
        candidate: str,
        trusted: str,
        tries: int = 1,
        command: Command = "run",
        duet: bool = False,
    ) -> tuple[float, float]:
        """The metrics of two trees on one seed. A coin decides which goes first, so that drift cancels.

        Two that cannot be ordered are a tie. With `duet` they share a core, and run in turn only if that fails.
        """
        used = []
        for attempt in range(_TRIES):
            name = f"{label}/{attempt}"
            order = [("candidate", candidate), ("trusted", trusted)][:: 1 if self.seed(f"{name}/coin") % 2 else -1]
            used += [f"{name}/{half}" for half, _ in order]
            if duet and command == "run":
                self.duet(name, experiment, order)
            halves = self._halves(name, experiment, order, command)
            if not halves["trusted"].failure:
                ours = self.patiently(f"{name}/candidate", experiment, candidate, command, None, tries)
                values = value_of(ours), value_of(halves["trusted"])
                self.require(self._for_requirements(f"{name}/alone", experiment, ours, tries))
                self.require_no_relapse(ours, halves["trusted"])
                return (values[1], values[1]) if self.scorer.doubt(ours, halves["trusted"]) else values
        raise self._outage(halves["trusted"], used)

    def duet(self, name: str, experiment: int | None, halves: list[tuple[str, str]]) -> list[Evaluation]:
        """Runs two trees, each with the last part of its label, on one core. Both runs count, or else neither does.

        A failure is set aside, as it may come from sharing. No run is made if the pair has been begun in turn.
        """
        labels = [f"{name}/{half}" for half, _ in halves]
        if recorded := list(filter(None, map(self.ledger.evaluation, labels))):
            return recorded
        if self.worker.is_cold and self.worker.baseline_profile:
            self._warm_up()
        self.context.require_disk_space()
        scorer, runs = self.scorer, self.worker.duet(halves[0][1], halves[1][1], self.seed(name))
        runs = [scorer.scored(each, each.tree == self._original) for each in runs]
        with self.context.journal.database.transaction():
            for label, run in zip(labels, runs, strict=False):
                self._store(label, experiment, run, set_aside=not is_sound(runs))
        return runs

    def halves_of(self, pair: str) -> tuple[Evaluation, Evaluation]:
        """The candidate's run and the trusted one, of a pair that has been measured."""
        names = (f"{pair}/{attempt}" for attempt in range(_TRIES))
        name, theirs = next(
            (name, run) for name in names if (run := self.ledger.evaluation(f"{name}/trusted")) and not run.failure
        )
        tries = (self.ledger.evaluation(f"{name}/candidate{again}") for again in ("", "/again 1", "/again 2"))
        return next(each for each in tries if each and not each.failure), theirs

    def has_begun(self, pair: str) -> bool:
        return any(self.ledger.evaluation(f"{pair}/0/{half}") for half in ("candidate", "trusted"))

    def _for_requirements(self, label: str, experiment: int | None, run: Evaluation, tries: int) -> Evaluation:
        """On half a core a run may break a --require on time, so one that has the whole core is asked."""
        if run.details.in_duet and self._settings.require and self.scorer.unmet(run):
            return self.patiently(label, experiment, run.tree, "run", run.seed, tries)
        return run

    def _halves(
        self, name: str, experiment: int | None, order: list[tuple[str, str]], command: Command
    ) -> dict[str, Evaluation]:
        """If the worker was lost between them, both are made again, so that they meet one node."""
        while True:
            halves = {
                half: self.once(f"{name}/{half}", experiment, tree, command, self.seed(name)) for half, tree in order
            }
            if len({each.details.node for each in halves.values()}) == 1:
                return halves
            for half in halves:
                self.ledger.set_aside(f"{name}/{half}")

    def _probe(self, label: str, command: Command, seed: int) -> Evaluation:
        """A look at the original that is always taken anew."""
        self.ledger.set_aside(label)
        evaluation = self._evaluate(label, None, self._original, command, seed)
        self.ledger.set_aside(label)
        return evaluation

    def _warm_up(self) -> None:
        baseline_profile, self.worker.baseline_profile = self.worker.baseline_profile, None
        evaluation = self._probe(f"warm-up {uuid.uuid4().hex}", "run", self.seed("warm-up"))
        self.worker.baseline_profile = baseline_profile
        if evaluation.failure and not _asks_to_wait(evaluation):
            node = (evaluation.details.node or "")[:8]
            raise Paused(
                f"The original fails on node {node} ({EvaluationFailed(evaluation)}). Give that node what it needs."
            )

    def _outage(self, evaluation: Evaluation, labels: list[str]) -> Paused:
        for label in labels:
            self.ledger.set_aside(label)
        return Paused(
            f"Code that used to work now fails ({EvaluationFailed(evaluation)}), so something it needs is down."
        )

    def _evaluate(
        self,
        label: str,
        experiment: int | None,
        tree: str,
        command: Command,
        seed: int,
        alone: bool = False,
        final: bool = False,
    ) -> Evaluation:
        context = self.context
        context.require_disk_space()
        evaluation = self.scorer.scored(self.worker.evaluate(tree, seed, command, alone), tree == self._original)
        if label == FIRST_RUN and (found := Readings.of(evaluation)) and found.is_broken:
            context.progress.warn(f"The original's score may be that of broken code. It printed {found.errors[0][1]}")
        if "No space left on device" in evaluation.log and evaluation.failure:
            context.require_disk_space()  # A full disk is not the candidate's fault.
        self._store(label, experiment, evaluation, set_aside=_asks_to_wait(evaluation) and not final)
        return evaluation

    def _store(self, label: str, experiment: int | None, evaluation: Evaluation, set_aside: bool = False) -> None:
        with self.context.journal.database.transaction():
            self.ledger.add_evaluation(label, experiment, evaluation)
            if set_aside:
                self.ledger.set_aside(label)
            self.context.save_time()
            self.context.budget.other_cost += evaluation.cost_usd  # Here, one thread at a time.


def _asks_to_wait(evaluation: Evaluation) -> bool:
    return evaluation.details.status == TRY_LATER


def value_of(evaluation: Evaluation) -> float:
    if evaluation.value is None:
        raise EvaluationFailed(evaluation)
    return evaluation.value
