"""A study that Onward's own proposers drive from its baseline to its final measurement."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from onward.config.optimize import UNWRITTEN, OptimizeSettings
from onward.config.project_file import Consent
from onward.config.settings import AGENT_SETTINGS, USER
from onward.errors import UsageError
from onward.jobs.editing import EditingContext, open_editing
from onward.jobs.harness.set_up import set_up
from onward.journal.records import Run
from onward.journal.runs import Journal
from onward.memory.compaction import LEAST_BUDGET
from onward.models.protocol import ModelInfo
from onward.models.providers import Given, ModelLike, NoModel
from onward.models.tokens import text_tokens
from onward.progress import Progress
from onward.proposers.model.job import FIXED_TOKENS
from onward.proposers.model.proposer import open_model_proposer
from onward.proposers.outside.driver import open_driver, with_a_client
from onward.proposers.outside.proposer import AgentProposer
from onward.proposers.turns import free_proposers, take_turns
from onward.runs.lifecycle import JobRunner
from onward.study.harness.stored import HarnessFacts
from onward.study.opening import project_folder, snapshot_for_study, study_settings
from onward.study.report import Report
from onward.study.study import CHANGEABLE, Study, reopened
from onward.study.workers.create import create_pool
from onward.study.workers.timing_lock import TimingLock


def optimize(
    path: str | os.PathLike[str] = ".",
    *,
    model: "ModelLike | None" = None,
    trust: bool | Callable[[str], bool] = False,
    progress: Progress | None = None,
    **settings: Any,
) -> Report:
    """Improve a metric of the project at `path`, whose files stay as they are until `Report.apply`.

    `settings` are the flags of `onward optimize`, as in `run="python bench.py", metric="seconds", minimize=True,
    edit=["src"]`. `trust` consents to the risky settings of the project's onward.toml.

    With a `goal` and no `run`, the model first writes a benchmark and a check. `yes=True` agrees to them once they
    have passed their tests; without it, the run pauses there.
    """
    return OptimizeRunner.start(project_folder(path), model=model, trust=trust, progress=progress, **settings)


class OptimizeRunner(JobRunner[OptimizeSettings, Report]):
    name, settings_class, changeable = "optimize", OptimizeSettings, (*CHANGEABLE, *AGENT_SETTINGS, "yes")

    @classmethod
    def load(cls, root: Path, values: dict[str, Any], consent: Consent, progress: Progress) -> OptimizeSettings:
        return with_a_client(study_settings(root, values, consent, progress))

    @classmethod
    def resume(
        cls, journal: Journal, run: Run, changes: dict[str, Any], given: Given, consent: Consent, progress: Progress
    ) -> Report:
        """A study that the user drives gets its pending verdicts and stays open, unless it is now given a model."""
        if run.settings["model"] == USER and changes.keys().isdisjoint({"model", "agent"}):
            if "model" in given:
                run = replace(run, settings={**run.settings, "model": None})
            elif run.status != "finished" or changes or given:
                with Study.open(run.id, progress=progress, **changes) as study:
                    study.settle()
                return Report.of(journal, journal.find(run.id))
        return super().resume(journal, run, changes, given, consent, progress)

    def begin(self) -> None:
        self.progress.doing("Taking a snapshot")
        self.settings = snapshot_for_study(self.journal, self.run, self.settings, self.progress)

    def reopen(self, stopped: Run, changes: dict[str, Any]) -> None:
        self.settings = reopened(self.journal, self.run, self.settings, bool(changes), self.progress)

    def work(self) -> None:
        try:
            if self.settings.run == UNWRITTEN:
                set_up(self)
            (self._work_with_an_agent if self.settings.agent else self._work_with_a_model)()
        except BaseException as error:
            if HarnessFacts.of(self.run).harness_writer:  # It has been paid for, so the run must not be deleted.
                error.run = self.id  # type: ignore[attr-defined]
            raise

    def _work_with_a_model(self) -> None:
        settings = self.settings
        stand_ins: Given = {} if settings.has_model else {"model": NoModel(ModelInfo("no model"))}
        with (
            closing(TimingLock(self.id, settings.workers)) as lock,
            open_editing(self, timed=True, stand_ins=stand_ins, while_thinking=lock.hold) as context,
            create_pool(context.session, context.sandbox, settings, lock) as pool,
        ):
            needed = FIXED_TOKENS + text_tokens(" ".join([settings.goal, *settings.param])) + LEAST_BUDGET
            if needed > context.session.budget.ceiling and settings.has_model:
                raise UsageError(
                    f"A prompt needs at least {needed:,} tokens. Raise --context-tokens, or shorten the goal."
                )
            with Study(context.session, context.sandbox, pool, settings) as study:
                study.describe()
                study.finish(_experiment(study, context))

    def _work_with_an_agent(self) -> None:
        """It always works on the best code so far, so there are no branches."""
        self.settings = settings = self.settings.model_copy(update={"plateau": 0})
        with (
            closing(TimingLock(self.id, settings.workers)) as lock,
            open_driver(self, timed=True) as driver,
            create_pool(driver.context, driver.sandbox, settings, lock) as pool,
            Study(driver.context, driver.sandbox, pool, settings) as study,
        ):
            study.describe()
            reason = take_turns(study, [*free_proposers(), AgentProposer(study, driver)])
            driver.start_afresh()
            study.finish(reason)


def _experiment(study: Study, context: EditingContext) -> str:
    """Returns the reason why the experiments ended."""
    if not study.settings.has_model:
        return take_turns(study, free_proposers())
    with open_model_proposer(study, context.session, context.sandbox, context.finder) as model:
        return take_turns(study, [*free_proposers(), model])
