"""The model's work so far: its edits, and the experiments in which they met the check."""

from collections.abc import Sequence
from dataclasses import replace

from onward.config.settings import FixSettings
from onward.formats.figures import dollars
from onward.formats.secrets import redact
from onward.formats.text import clip, one_line
from onward.jobs.fix.checker import Checker
from onward.jobs.fix.evidence import FixEvidence
from onward.jobs.fix.repair import FixFacts
from onward.journal.records import Experiment
from onward.runs.context import RunContext
from onward.study.patch import PATCH_CHARS
from onward.study.protection import Protection
from onward.workspace.edits import Edit, Edited, EditRefused, apply_edits, targets
from onward.workspace.sandbox.sandbox import Sandbox

PASSES, IMPOSSIBLE = "the check passes", "the model says that the task cannot be done"
LOG_CHARS, _LATEST = 3000, 5


class WorkingCopy:
    """The tree that the model edits, which is stored in the journal after each change."""

    def __init__(self, sandbox: Sandbox, settings: FixSettings, context: RunContext) -> None:
        self.project, self._context, facts = sandbox.project, context, FixFacts.of(context.run)
        self.protection = Protection(self.project, settings, facts.opens_tests)
        self.checker = Checker(sandbox, settings, self.protection, context)
        self.experiments = self.checker.ledger.experiments()
        self._resumed_after = len(self.experiments)  # Those may have failed for a limit that is higher now.
        self.tree, self._edited_by = facts.draft or self.project.original, facts.edited_by
        self._done_before, self.impossible = facts.reopened_after, facts.impossible

    def edit(self, edits: Sequence[Edit], call_id: int | None) -> tuple[str, ...]:
        """Returns remarks on what the edits did."""
        if call_id == self._edited_by:  # It was cut short after it had taken effect.
            return ()
        edited = self._with(edits)
        self._move_to(edited.tree, call_id)
        return edited.remarks

    def submit(self, summary: str, edits: Sequence[Edit], call_id: int | None) -> Experiment:
        """Check the draft with `edits` on top. They stay only if it passes."""
        key = f"call {call_id}" if call_id else None
        if call_id and self.experiments and self.experiments[-1].key == key:
            return self.experiments[-1]
        number, places = len(self.experiments) + 1, targets(self.project, edits)
        experiment = self._judged(Experiment(number, summary, "refused", "", targets=places, key=key), edits)
        with self._context.transcript.transaction():
            self.checker.ledger.add_experiment(experiment)
            if experiment.verdict == "kept" and experiment.tree:
                self._move_to(experiment.tree, call_id)
        return self._reported(experiment)

    def submit_tree(self, summary: str, tree: str, key: str) -> Experiment:
        """Check what a coding agent has made of the files. It stays the draft whatever the verdict."""
        if self.experiments and self.experiments[-1].key == key:
            return self.experiments[-1]
        self._move_to(tree, None)
        places = tuple(sorted(self.project.touched(tree)))
        experiment = Experiment(len(self.experiments) + 1, summary, "refused", "", targets=places, key=key)
        objection = self.protection.objection(tree)
        experiment = replace(experiment, reason=objection) if objection else self._judged(experiment, ())
        self.checker.ledger.add_experiment(experiment)
        return self._reported(experiment)

    def give_up(self, reason: str) -> None:
        if not self.stop_reason():
            self.impossible = redact(reason.strip())
            self._context.record(FixFacts(impossible=self.impossible))

    def stop_reason(self) -> str | None:
        latest = self.experiments[self._done_before :][-1:]
        if not (latest and latest[0].verdict == "kept" and latest[0].tree == self.tree):
            return IMPOSSIBLE if self.impossible else None
        return latest[0].reason if FixEvidence.of(self.checker.ledger, latest[0].number).excused else PASSES

    def in_words(self, experiment: Experiment, consequence: str = "") -> str:
        """Its verdict, for the model. A failure comes with its `consequence` and its log."""
        if experiment.verdict != "failed":
            return f"{experiment.verdict.capitalize()}: {experiment.reason}"
        return f"{experiment.reason}.{consequence}\n{clip(self.checker.log(experiment.number), LOG_CHARS, head=0.15)}"

    def latest(self) -> list[str]:
        return [
            f"{each.number}. {each.verdict}: {one_line(each.hypothesis, 100)} ({one_line(each.reason, 100)})"
            for each in self.experiments[-_LATEST:]
        ]

    @property
    def is_unchecked(self) -> bool:
        return self.tree not in (self.project.original, *(each.tree for each in self.experiments))

    def _reported(self, experiment: Experiment) -> Experiment:
        self.experiments.append(experiment)
        usage = self._context.budget.usage
        self._context.progress.row(
            experiment=str(experiment.number),
            verdict=experiment.verdict,
            tokens=f"{usage.total_tokens:,}",
            cost=dollars(usage.cost_usd),
            hypothesis=experiment.hypothesis,
            reason=experiment.reason,
        )
        return experiment

    def _judged(self, experiment: Experiment, edits: Sequence[Edit]) -> Experiment:
        try:
            tree = self._with(edits).tree if edits else self.tree
        except EditRefused as error:
            return replace(experiment, reason=str(error))
        if tree == self.project.original:
            return replace(experiment, reason="Nothing has changed.")
        patch = clip(self.project.diff(self.project.original, tree), PATCH_CHARS)
        experiment = replace(experiment, tree=tree, patch=patch)
        failed = (each for each in self.experiments[self._resumed_after :] if each.verdict == "failed")
        if earlier := next((each for each in failed if each.tree == tree), None):
            return replace(experiment, reason=f"The same code failed as experiment {earlier.number}.")
        if failure := self.checker.check(experiment.number, tree).failure:
            return replace(experiment, verdict="failed", reason=f"--check {failure}")
        evidence = FixEvidence.of(self.checker.ledger, experiment.number)
        if experiment.key is None and not (self.checker.baseline().failure or evidence.shows_a_change):
            return replace(experiment, verdict="discarded", reason="the check passes, but it did on the original too")
        reason = "the check passes, but for unrelated tests" if evidence.excused else "the check passes"
        if originals := self.checker.with_original_tests(experiment.number, tree):
            reason += ", but not with the original tests" if originals.failure else ", with the original tests too"
        return replace(experiment, verdict="kept", reason=reason)

    def _with(self, edits: Sequence[Edit]) -> Edited:
        edited = apply_edits(self.project, self.tree, edits)
        if objection := self.protection.objection(edited.tree):
            raise EditRefused(objection)
        return edited

    def _move_to(self, tree: str, call_id: int | None) -> None:
        self._context.journal.record(self._context.run.id, FixFacts(draft=tree, edited_by=call_id))
        self.tree, self._edited_by = tree, call_id
