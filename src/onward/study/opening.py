"""How work on a project begins: its settings, its snapshot, and a sandbox around that."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from onward.config.layers import storable
from onward.config.optimize import MEASURED, UNWRITTEN, OptimizeSettings
from onward.config.project_file import Consent
from onward.config.settings import CodeSettings, user_path
from onward.errors import UsageError
from onward.formats.folders import walk
from onward.formats.templates import render
from onward.formats.text import read_text
from onward.journal.records import Run
from onward.journal.runs import Journal
from onward.progress import Muted, Progress
from onward.study.assumptions import OWN_SOURCE, load_settings
from onward.study.commands import words
from onward.study.evaluator_files import without_evaluator
from onward.study.facts import ProjectFacts, StudyFacts
from onward.study.foreign import recognise
from onward.study.metrics.metric import json_path
from onward.study.own_source import with_own_source
from onward.study.workers.create import check_equipment
from onward.workspace import snapshot
from onward.workspace.globs import Globs
from onward.workspace.project import Project
from onward.workspace.sandbox.isolation import NoSandbox
from onward.workspace.sandbox.sandbox import Sandbox
from onward.workspace.store import store_of
from onward.workspace.transaction import recover


def project_folder(path: str | os.PathLike[str]) -> Path:
    root = user_path(path).resolve()
    if not root.is_dir():
        hint = "Give the project's folder, and quote globs." if root.exists() else "Check the path."
        raise UsageError(f"{path} is not a folder. {hint}")
    return root


def folder_of(run: Run) -> Path:
    root = Path(run.path or "")
    if not root.is_dir():
        raise UsageError(f"{root} no longer exists, and the run needs it. Put it back.")
    return root


def text_or_file(text: str, root: Path) -> str:
    """`text` itself, or with @ in front, the file of that name."""
    if not text.startswith("@"):
        return text.strip()
    name = user_path(text[1:])
    return read_text(root / name if (root / name).exists() or not name.exists() else name).strip()


def take_snapshot(journal: Journal, run: Run, settings: CodeSettings, globs: Mapping[str, Iterable[str]]) -> Project:
    """Store the project, and see that each flag's globs match something in it."""
    recover(journal.home, Progress())  # A half-applied patch must not become the original.
    root, store = folder_of(run), store_of(journal, run.id)
    store.create()
    project = project_of(journal, run, snapshot.take(root, store), settings)
    paths = project.paths(project.original)
    for name, patterns in globs.items():
        for pattern in patterns:
            glob = Globs([pattern], root)
            if not pattern.startswith("!") and not any(path in glob for path in paths):
                raise UsageError(f"{name} {pattern!r} matches no file in {root}. {_glob_remedy(pattern, paths, root)}")
    for pattern in settings.hide:  # A typo here would leave those files in plain sight.
        glob = Globs([pattern], root)
        if not pattern.startswith("!") and not any(path in glob for path, _ in walk(root)):
            raise UsageError(f"--hide {pattern!r} matches no file in {root}. Correct it.")
    return project


def sandbox_for(journal: Journal, run_id: str, settings: CodeSettings, progress: Progress, *, timed: bool) -> Sandbox:
    """For a run that has its snapshot. If commands are `timed`, the original gets no head start from old builds."""
    if UNWRITTEN in settings.commands:
        raise UsageError(f"Run {run_id} has no harness yet. Go on with `onward resume {run_id}`.")
    run = journal.find(run_id)
    project = project_of(journal, run, ProjectFacts.of(run).original, settings)
    sandbox = open_sandbox(project, settings, journal.folder(run_id), run.started_at if timed else None, progress)
    journal.record(run_id, ProjectFacts(sandbox=sandbox.kind))
    return sandbox


def open_sandbox(
    project: Project, settings: CodeSettings, folder: Path, since: float | None, progress: Progress
) -> Sandbox:
    """Where none works, the user is shown the commands and asked."""
    try:
        return Sandbox(project, settings, folder, settings.commands, since)
    except NoSandbox as missing:
        commands = [*settings.commands, "whatever code the model writes"]
        missing.ask(progress, "\n".join(f"  {command}" for command in commands))
    return Sandbox(project, settings.model_copy(update={"sandbox": False}), folder, settings.commands, since)


def project_of(journal: Journal, run: Run, original: str, settings: CodeSettings) -> Project:
    root = folder_of(run)
    return Project(
        root, store_of(journal, run.id), original, Globs(settings.editable, root), Globs(settings.hide, root)
    )


def _glob_remedy(pattern: str, paths: list[str], root: Path) -> str:
    deeper = f"**/{pattern.rpartition('/')[2]}"
    if any(path in Globs([deeper], root) for path in paths):
        return f"Did you mean {deeper!r}?"
    if os.path.lexists(root / pattern):
        return "It is hidden, ignored by git, a link, or larger than 2 MiB; name an ordinary source file."
    return "Globs are relative to that folder, as in 'src/**/*.py'."


def study_settings(root: Path, given: dict[str, Any], consent: Consent, progress: Progress) -> OptimizeSettings:
    chosen = load_settings(root, given, consent, progress, compares_output=True)
    goal = text_or_file(chosen.goal, root)
    if chosen.goal.startswith("@") and Path(chosen.goal[1:]).name == recognise.AGENT_BRIEF:
        goal = render(__package__, "brief", brief=goal)
    if chosen.metric_file:
        json_path(chosen.metric)
    check_equipment(chosen)
    return chosen.model_copy(update={"goal": goal})


def snapshot_for_study(journal: Journal, run: Run, settings: OptimizeSettings, progress: Progress) -> OptimizeSettings:
    """Store the project. Returns the settings with the files that may change, and those that are hidden."""
    edit = () if settings.edit == OWN_SOURCE else settings.edit
    original = take_snapshot(journal, run, settings, {"--edit": edit, "--read": settings.read}).original
    if settings.run == UNWRITTEN:
        # Which files may change depends on the commands, but there must be some. The user's holdout is hidden
        # already, or the writer could make the benchmark from it.
        trial, _ = with_files_settled(journal, run, original, settings.model_copy(update={"build": "make"}), Muted())
        settings, open_evaluators = settings.model_copy(update={"hide": trial.hide}), tuple[str, ...]()
    else:
        settings, open_evaluators = with_files_settled(journal, run, original, settings, progress)
        if settings.test_harness:
            _require_a_sound_harness(journal, run, original, settings, progress)
    with journal.database.transaction():
        journal.set_settings(run.id, storable(settings))
        journal.record(run.id, StudyFacts(original=original, open_evaluators=open_evaluators))
    return settings


def with_files_settled(
    journal: Journal, run: Run, original: str, settings: OptimizeSettings, progress: Progress, closed: str = ""
) -> tuple[OptimizeSettings, tuple[str, ...]]:
    """Hides what only the holdout names, and leaves what judges a candidate and the folder `closed` out of --edit.

    Also returns the files that judge and stay editable even so.
    """
    is_assumed, project = settings.edit == OWN_SOURCE, project_of(journal, run, original, settings)
    named = words(settings.holdout) - words(settings.build, settings.run, settings.check)
    taken = Globs([*(() if is_assumed else settings.edit), *settings.read], project.root)
    own = sorted(path for path in named if project.entry(original, path) and path not in taken)
    if closed and closed in (settings.holdout or ""):  # It has a folder of its own, and shares the rest.
        own = []
    settings = settings.model_copy(update={"hide": tuple(dict.fromkeys([*settings.hide, *own]))})
    if is_assumed:
        settings = with_own_source(project_of(journal, run, original, settings), settings, progress)
    editable = Globs(settings.edit, project.root)
    if closed and any(path.startswith(f"{closed}/") and path in editable for path in project.snapshot):
        settings = settings.model_copy(update={"edit": (*settings.edit, f"!{closed}")})
    settings, open_evaluators = without_evaluator(project_of(journal, run, original, settings), settings, progress)
    if is_assumed and open_evaluators and settings.metric not in MEASURED and settings.run != UNWRITTEN:
        raise UsageError(
            f"{open_evaluators[0]} judges the code, so an edit to it could fake {settings.metric}, and there is no "
            f"other source to edit. If you accept that, give --edit {open_evaluators[0]}."
        )
    return settings, open_evaluators


def _require_a_sound_harness(
    journal: Journal, run: Run, original: str, settings: OptimizeSettings, progress: Progress
) -> None:
    from onward.study.harness.audit import audit  # Most studies do without it.

    if settings.param:
        raise UsageError("--test-harness plants faults in code, and --param tunes values. Choose one.")
    findings = audit(project_of(journal, run, original, settings), settings, journal.folder(run.id), progress)
    lines = [f"  {line}" for each in findings for line in str(each).split("\n")]
    if any(each.passed is False for each in findings):
        raise UsageError("\n".join(["The harness has failed its tests. Correct it, and start again.", *lines]))
    progress.note("\n".join(["The harness has passed its tests.", *lines]))
