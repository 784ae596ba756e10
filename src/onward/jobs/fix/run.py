"""A fix run from start to end: snapshot, the check on the original, edits, and the check on them."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from onward.agent.loop import run_job
from onward.config.project_file import Consent
from onward.config.settings import AGENT_SETTINGS, DEFAULT_FIX_STEPS, FixSettings, SandboxSettings
from onward.jobs.editing import open_editing
from onward.jobs.fix.draft import WorkingCopy
from onward.jobs.fix.job import FixJob
from onward.jobs.fix.outside import DEFAULT_TURNS, AgentRepair
from onward.jobs.fix.repair import FixFacts, Repair
from onward.jobs.fix.scaffold import scaffold
from onward.journal.records import Run
from onward.journal.runs import Journal
from onward.journal.transcript import Transcript
from onward.models.providers import ModelLike
from onward.progress import Progress
from onward.proposers.outside.driver import open_driver, with_a_client
from onward.runs.context import RunContext
from onward.runs.lifecycle import JobRunner
from onward.study.opening import folder_of, project_folder, take_snapshot
from onward.workspace.sandbox.sandbox import Sandbox
from onward.workspace.testfiles import is_test


def fix(
    task: str,
    repo: str | os.PathLike[str] = ".",
    *,
    model: "ModelLike | None" = None,
    trust: bool | Consent = False,
    progress: Progress | None = None,
    **settings: Any,
) -> Repair:
    """Carry out a task in the project at `repo`, whose files stay as they are until `Repair.apply`.

    `settings` are the flags of `onward fix`, as in `check="pytest -q"`. `trust` consents to the risky settings of the
    project's onward.toml.
    """
    return FixRunner.start(project_folder(repo), task=task, model=model, trust=trust, progress=progress, **settings)


class FixRunner(JobRunner[FixSettings, Repair]):
    name, settings_class = "fix", FixSettings
    changeable = (*SandboxSettings.model_fields, "timeout", "librarian_model", *AGENT_SETTINGS)

    @classmethod
    def load(cls, root: Path, values: dict[str, Any], consent: Consent, progress: Progress) -> FixSettings:
        return with_a_client(super().load(root, values, consent, progress))

    @classmethod
    def is_done(cls, journal: Journal, run: Run, is_changed: bool) -> bool:
        """A run that has passed the check goes on only if the user has told it more since."""
        is_told = len(Transcript(journal.database, run.id).instructions()) > FixFacts.of(run).told
        return not is_told and (Repair.of(journal, run).fixed or not is_changed)

    def begin(self) -> None:
        self.record(FixFacts(opens_tests="edit" in self.settings.model_fields_set))

    def reopen(self, stopped: Run, changes: dict[str, Any]) -> None:
        folder_of(stopped)
        if stopped.status == "finished":
            repair = Repair.of(self.journal, stopped)
            self.record(FixFacts(reopened_after=len(repair.experiments), steps_before=repair.steps, impossible=None))

    def work(self) -> None:
        settings, facts = self.settings, FixFacts.of(run := self.run)
        if not facts.original:
            self.progress.doing("Taking a snapshot")
            existing = [each for each in settings.edit if not _is_yet_to_come(each, folder_of(run), settings.task)]
            globs = {"--edit": existing or settings.edit, "--protect": settings.protect}
            self.record(FixFacts(original=take_snapshot(self.journal, run, settings, globs).original))
        if settings.agent:
            with open_driver(self, timed=False, default_steps=facts.steps_before + DEFAULT_TURNS) as driver:
                draft = _begun(driver.sandbox, settings, driver.context)
                _finish(driver.context, draft, AgentRepair(draft, settings, driver).run())
            return
        with open_editing(self, timed=False, default_steps=facts.steps_before + DEFAULT_FIX_STEPS) as place:
            job = FixJob(place, settings, _begun(place.sandbox, settings, place.session))
            reason = run_job(job, place.session, scaffold(job, place.session, settings.task))
            job.wind_up()
            _finish(place.session, job.draft, reason)


def _is_yet_to_come(glob: str, root: Path, task: str) -> bool:
    """Whether it is for a new file or folder, such as a rename's target. A typo would not be in the task too."""
    path = re.sub(r"/[^/]*[*?{].*", "", glob)
    name = PurePosixPath(path).stem
    return not os.path.lexists(root / path) and bool(re.fullmatch(r"[\w-]+", name)) and name in task


def _finish(context: RunContext, draft: WorkingCopy, reason: str) -> None:
    with context.transcript.transaction():
        context.record(FixFacts(told=len(context.transcript.instructions())))
        context.finish(draft.stop_reason() or reason)


def _begun(sandbox: Sandbox, settings: FixSettings, context: RunContext) -> WorkingCopy:
    """Runs the check on the original, and tells the user what follows from it."""
    draft, progress = WorkingCopy(sandbox, settings, context), context.progress
    failure, advice = draft.checker.baseline().failure, draft.checker.diagnose()
    protection, editable = draft.protection, sandbox.project.editable_paths(sandbox.project.original)
    if all(map(protection.covers, editable)):
        progress.warn("The check relies on every editable file, so the model can only add new ones. See --edit.")
    if failure:
        progress.note(f"On the original, the check {failure}. {advice or ''}".rstrip())
    else:
        progress.warn("The check already passes, so it can show that nothing breaks, but not that the task is done.")
    if not protection.opens_tests and any(map(is_test, editable)):
        progress.note("The existing tests cannot change. If the task needs that, cover them with --edit.")
    if programs := protection.programs:
        progress.note(f"The check runs {', '.join(programs)}, which the model may change only if --edit names it.")
    return draft
