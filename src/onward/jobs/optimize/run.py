"""A run from start to end: snapshot, baseline, self-check, experiments, closing measurement."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from onward.agent.loop import NO_TOOL_CALLS, Loop
from onward.agent.session import Session, drive
from onward.errors import BudgetReached, OnwardError, UsageError
from onward.formats.configuration import storable
from onward.formats.folders import walk
from onward.formats.text import read_text
from onward.jobs import project_file
from onward.jobs.amend import amended
from onward.jobs.optimize.baseline import measure_baseline
from onward.jobs.optimize.closing import close
from onward.jobs.optimize.evaluate import Evaluator
from onward.jobs.optimize.experiment import Lab
from onward.jobs.optimize.job import FIXED_TOKENS, NO_EXPERIMENTS, OptimizeJob
from onward.jobs.optimize.measure import Measurer
from onward.jobs.optimize.metric import json_path
from onward.jobs.optimize.report import Report, settled, store_of
from onward.jobs.optimize.self_check import self_check
from onward.jobs.optimize.settings import OptimizeSettings, words
from onward.jobs.optimize.state import State
from onward.jobs.project_file import Consent
from onward.journal.ledger import Ledger
from onward.journal.records import Run
from onward.journal.runs import Journal
from onward.memory.room import LEAST_ROOM
from onward.memory.tokens import text_tokens
from onward.models.providers import Given, ModelLike, open_models, separate
from onward.progress import Progress
from onward.settings import SandboxSettings
from onward.workspace import snapshot
from onward.workspace.globs import Globs
from onward.workspace.project import Project
from onward.workspace.sandbox.rooms import Sandbox
from onward.workspace.store import Store

_CHANGEABLE = {*SandboxSettings.model_fields, "experiments", "target", "timeout", "self_check"}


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
    """
    root = Path(path).expanduser().resolve()
    if not root.is_dir():
        hint = "Give the project's folder, and quote globs." if root.exists() else "Check the path."
        raise UsageError(f"{path} is not a folder. {hint}")
    settings, given = separate(settings | {"model": model})
    chosen = project_file.load(OptimizeSettings, "optimize", root, settings, project_file.as_consent(trust))
    chosen = chosen.model_copy(update={"goal": _goal(chosen.goal, root)})
    if chosen.metric_file:
        json_path(chosen.metric)

    with Journal() as journal, journal.start("optimize", storable(chosen), root) as run:
        (progress or Progress()).doing("Taking a snapshot")
        chosen = _snapshot(journal, run.id, root, chosen)
        journal.add_facts(run.id, from_python=list(given))
        return _drive(journal, run.id, chosen, given, progress or Progress())


def resume(
    journal: Journal, run: Run, changes: dict[str, Any], given: Given, consent: Consent, progress: Progress
) -> Report:
    if run.status == "finished" and not changes and not given:
        return Report.of(journal, run)
    root = Path(run.path or "")
    if not root.is_dir():
        raise UsageError(f"{root} no longer exists, and the run needs it. Put it back.")
    chosen = amended(OptimizeSettings, run, changes, given, consent, _CHANGEABLE)
    with journal.claim(run.id):
        if "original" not in journal.find(run.id).facts:
            chosen = _snapshot(journal, run.id, root, chosen)
        if changes:
            done = len(Ledger(journal.database, run.id).experiments())
            journal.add_facts(run.id, limits_changed_after=done, from_python=list(given))
        return _drive(journal, run.id, chosen, given, progress)


def _drive(journal: Journal, run_id: str, settings: OptimizeSettings, given: Given, progress: Progress) -> Report:
    run = journal.find(run_id)
    project = _project(Path(run.path or ""), store_of(journal, run_id), run.facts["original"], settings)
    commands = filter(None, (settings.build, settings.run, settings.check, settings.holdout))
    with (
        closing(Sandbox(project, settings, journal.folder(run_id), commands, run.started_at)) as sandbox,
        open_models(settings, progress, given) as models,
        drive(journal, run_id, settings, models, progress) as session,
    ):
        journal.set_settings(run_id, storable(settings))
        journal.add_facts(run_id, sandbox=sandbox.kind)
        if sandbox.kind == "plain":
            progress.warn(
                f"No sandbox, because {sandbox.why_plain}. Commands run in a plain copy without your keys, but "
                "can reach your files and the network" + (", and the holdout's files." if settings.holdout else ".")
            )
        _work(session, sandbox, settings)
    return Report.of(journal, journal.find(run_id))


def _work(session: Session, sandbox: Sandbox, settings: OptimizeSettings) -> None:
    if (needed := FIXED_TOKENS + text_tokens(settings.goal) + LEAST_ROOM) > session.budget.ceiling:
        raise UsageError(f"A prompt needs at least {needed:,} tokens. Raise --context-tokens, or shorten the goal.")
    measurer = Measurer(Evaluator(sandbox, settings), session)
    try:
        plan = measure_baseline(measurer, settings, session)
    except BudgetReached as reached:
        session.finish(str(reached))
        return
    measurer.evaluator.norms = plan.norms()
    if not session.transcript.steps_so_far():
        self_check(measurer, plan, session.progress)
    for line in plan.describe(session.budget.seconds_left):
        session.progress.note(line)

    state = State(sandbox.project.original, plan.evidence, settings.sign)
    for experiment in settled(measurer.ledger, session.run):
        state.absorb(experiment, measurer.ledger.evaluations(experiment.number))
    state.allow_retries(session.run.facts.get("limits_changed_after", 0))
    lab = Lab(sandbox.project, measurer, plan, state, session)
    job = OptimizeJob(lab)
    job.profile()
    reason = Loop(job, session).run()
    if reason in (NO_TOOL_CALLS, NO_EXPERIMENTS) and not state.experiments:
        raise OnwardError(f"No experiment was made: {reason}. Try --tool-calls prompted, or a stronger model.")

    outcome = asdict(close(lab)) | {"after": len(state.experiments)}
    rejections = [*session.run.facts.get("rejections", ()), *([outcome] if outcome["rejection"] else ())]
    with session.transcript.transaction():
        session.journal.add_facts(session.run.id, closing=outcome, rejections=rejections)
        session.finish(reason)


def _goal(goal: str, root: Path) -> str:
    if not goal.startswith("@"):
        return goal.strip()
    name = Path(goal[1:]).expanduser()
    return read_text(root / name if (root / name).exists() or not name.exists() else name).strip()


def _project(root: Path, store: Store, original: str, settings: OptimizeSettings) -> Project:
    return Project(root, store, original, Globs(settings.edit, root), Globs(settings.hide, root))


def _snapshot(journal: Journal, run_id: str, root: Path, settings: OptimizeSettings) -> OptimizeSettings:
    """Store the project. Returns the settings with the files that only the holdout names hidden too."""
    store = store_of(journal, run_id)
    store.create()
    original = snapshot.take(root, store)
    paths = _project(root, store, original, settings).paths(original)
    for name, patterns in (("--edit", settings.edit), ("--read", settings.read)):
        for pattern in patterns:
            glob = Globs([pattern], root)
            if not pattern.startswith("!") and not any(path in glob for path in paths):
                raise UsageError(f"{name} {pattern!r} matches no file in {root}. {_glob_remedy(pattern, paths, root)}")

    for pattern in settings.hide:  # A typo here would leave the holdout in plain sight.
        glob = Globs([pattern], root)
        if not pattern.startswith("!") and not any(path in glob for path, _ in walk(root)):
            raise UsageError(f"--hide {pattern!r} matches no file in {root}. Correct it.")

    named = words(settings.holdout) - words(settings.build, settings.run, settings.check)
    taken = Globs([*settings.edit, *settings.read], root)
    own = sorted(path for path in named if path in paths and path not in taken)
    settings = settings.model_copy(update={"hide": (*settings.hide, *own)})
    with journal.database.transaction():
        journal.set_settings(run_id, storable(settings))
        journal.add_facts(run_id, original=original)
    return settings


def _glob_remedy(pattern: str, paths: list[str], root: Path) -> str:
    deeper = f"**/{pattern.rpartition('/')[2]}"
    if any(path in Globs([deeper], root) for path in paths):
        return f"Did you mean {deeper!r}?"
    if os.path.lexists(root / pattern):
        return "It is hidden, ignored by git, a link, or larger than 2 MiB; name an ordinary source file."
    return "Globs are relative to that folder, as in 'src/**/*.py'."
