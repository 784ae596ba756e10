"""The stages from a goal to a frozen harness: discovery, preflight, writing and testing, and the user's consent."""

import shutil
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from onward.agent.loop import AgentLoop
from onward.agent.session import drive
from onward.config.layers import storable
from onward.config.optimize import OptimizeSettings
from onward.errors import Paused, UsageError
from onward.formats.folders import remove
from onward.jobs.harness.draft import HarnessDraft, for_the_writer, is_ready, settings_with_harness
from onward.jobs.harness.job import HarnessJob
from onward.jobs.harness.outside import AgentWriter
from onward.jobs.harness.preflight import PreflightFacts, preflight
from onward.journal.facts import Facts
from onward.journal.transcript import Transcript
from onward.models.providers import open_models
from onward.proposers.outside.driver import Driver, client_info
from onward.runs.context import RunContext, running
from onward.runs.lifecycle import JobRunner
from onward.study.facts import ProjectFacts, StudyFacts
from onward.study.harness.audit import forget
from onward.study.harness.discovery import discover
from onward.study.harness.stored import HarnessFacts, described, files_in, harness_of
from onward.study.opening import open_sandbox, project_of
from onward.workspace.sandbox.sandbox import Sandbox
from onward.workspace.store import store_of

C = TypeVar("C", bound=RunContext)
Runner = JobRunner[OptimizeSettings, Any]
_MOST_STEPS, _LINES_SHOWN = 40, 80


def set_up(runner: Runner) -> None:
    """Gives the run its commands, and a snapshot that holds the harness. After a kill, it goes on from where it was."""
    if runner.settings.agent and "model" in runner.given:
        raise UsageError("`agent` and `model` conflict. Choose one.")
    if not is_ready(runner.journal, runner.id):
        _write(runner)
    _require_consent(runner)
    journal, tree = runner.journal, harness_of(runner.run).tree
    runner.settings, open_evaluators = settings_with_harness(journal, runner.id, tree, runner.settings, runner.progress)
    forget(journal.folder(runner.id))
    with journal.database.transaction():
        journal.set_settings(runner.id, storable(runner.settings))
        runner.record(StudyFacts(original=tree, open_evaluators=open_evaluators))
        runner.record(HarnessFacts(harness_frozen=True))
    runner.progress.note(f"The harness is frozen. `onward harness {runner.id} --save` adds it to the project.")


def _write(runner: Runner) -> None:
    journal, progress, folder = runner.journal, runner.progress, runner.journal.folder(runner.id)
    writing = for_the_writer(runner.settings)
    project = project_of(journal, runner.run, ProjectFacts.of(runner.run).original, writing)
    toolchains = discover(project)
    main = toolchains[0] if toolchains else None
    programs = [each for toolchain in toolchains for each in (toolchain.build, toolchain.check, toolchain.program)]
    writing = writing.model_copy(update={"run": "; ".join(filter(None, programs)) or "true"})
    remove(folder / "writer")
    forget(folder)
    with ExitStack() as held:
        held.callback(remove, folder / "writer")
        sandbox = held.enter_context(closing(open_sandbox(project, writing, folder / "writer", None, progress)))
        runner.settings = runner.settings.model_copy(update={"sandbox": sandbox.settings.sandbox})
        built: list[Path] = []
        if (tried := PreflightFacts.of(runner.run).preflight) is None:
            tried, built = preflight(sandbox, main, runner.settings, progress)
            runner.record(PreflightFacts(preflight=tried))
            with suppress(OSError):  # Only a compiler's cache.
                shutil.copytree(folder / "writer/warm", folder / "warm", symlinks=True, dirs_exist_ok=True)
            forget(folder)
        draft = HarnessDraft(journal, runner.id, project, runner.settings, (toolchains, tried), progress)
        if runner.settings.agent:
            reason = _by_an_agent(runner, draft, sandbox, held)
        else:
            reason = _by_the_model(runner, draft, HarnessJob(draft, sandbox, built, held, progress), held)
        journal.set_status(HarnessFacts.of(runner.run).harness_writer, "finished", reason)
        if not is_ready(journal, runner.id):
            seen = f"`onward harness {runner.id}` shows the last try, and " if draft.latest else ""
            advice = f"{seen}`onward tell {runner.id} TEXT` gives the writer advice"
            raise Paused(f"There is no sound harness yet, as {reason.rstrip('.')}. {advice}.")


def _by_the_model(runner: Runner, draft: HarnessDraft, job: HarnessJob, held: ExitStack) -> str:
    models = held.enter_context(open_models(runner.settings, runner.progress, runner.given))
    session = held.enter_context(drive(runner.journal, runner.id, runner.settings, models, runner.progress))
    session = replace(_apart(runner, session), role="harness")
    last_step = session.transcript.steps_so_far() + _MOST_STEPS

    def has_had_enough() -> bool:
        runner.journal.set_seconds(runner.id, session.budget.seconds)
        return session.transcript.steps_so_far() >= last_step

    with closing(AgentLoop(job, session)) as loop:  # With no rulebook, which could learn of the holdout.
        reason = loop.advance(until=has_had_enough)
    return draft.stop_reason() or (f"the model has had {_MOST_STEPS} steps" if has_had_enough() else reason)


def _by_an_agent(runner: Runner, draft: HarnessDraft, sandbox: Sandbox, held: ExitStack) -> str:
    settings = runner.settings
    context = held.enter_context(running(runner.journal, runner.id, settings, runner.progress, [client_info(settings)]))
    runner.progress.note(f"Run {runner.id}, {context.budget.describe()}. Only reported usage counts.")
    with closing(Driver(_apart(runner, context), sandbox, settings)) as driver:
        if not driver.is_confined:
            runner.progress.warn("The agent has no sandbox: its commands can read and change all that you can.")
        return AgentWriter(draft, driver).run()


def _apart(runner: Runner, context: C) -> C:
    """The same budget, but a transcript of its own, so that no proposer can recall the holdout."""
    journal, writer = runner.journal, HarnessFacts.of(runner.run).harness_writer
    with journal.database.transaction():
        writer = writer or journal.create("harness", {}, parent_id=runner.id).id
        runner.record(HarnessFacts(harness_writer=writer))
        _store_settings(runner)
    runner.progress.note("With no --run, a benchmark, a holdout and a check are written first, and then tested.")
    return replace(context, run=journal.find(writer), transcript=Transcript(journal.database, writer))


def _store_settings(runner: Runner) -> None:
    runner.journal.set_settings(runner.id, storable(runner.settings))
    runner.record(Facts(from_python=tuple(runner.given)))


def _require_consent(runner: Runner) -> None:
    """The time that the user takes is not the run's."""
    harness, run = harness_of(runner.run), runner.id
    files = files_in(store_of(runner.journal, run), harness.tree)
    runner.progress.note("\n".join(["", *described(harness, files, _LINES_SHOWN), ""]))
    if runner.settings.yes or runner.progress.confirm("Every experiment will be judged by this harness."):
        return
    with running(runner.journal, run, runner.settings, runner.progress):
        _store_settings(runner)
        raise Paused(
            "The harness has passed its tests, and waits for your consent. To have it changed, first say how with "
            f"`onward tell {run} TEXT`. To agree with no prompt, add --yes to the next command."
        )
