"""What the study's MCP tools do. Each lets go of the study when it is done, so the command line can take a turn."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from onward.config.settings import USER, user_path
from onward.errors import UsageError
from onward.formats.figures import count, figure
from onward.journal.ledger import Ledger
from onward.journal.records import Run
from onward.journal.runs import Journal
from onward.servers.tasks import StudyReply, Task
from onward.study import card
from onward.study.drafts import Candidate
from onward.study.report import Report
from onward.study.study import Study

_COMMANDS = {"build", "run", "check", "holdout"}
_MOST_NAMED = 10
_WHOLE_PATCH = 6
"""The scale at which an experiment's result has all of the diff that the journal keeps."""
_GO_ON = "Make one change, and call try_experiment. When the card has no stage left to redesign, call finish_run."
_AFTER = {
    "kept": "Your files hold the best code now. Go on from there.",
    "inconclusive": "It may be a gain, and stays in play: finish_run measures such changes further and tries them "
    "together. Your files still hold it. Call restore_best, and go on to your next idea.",
    "discarded": "Your files still hold this change. Call restore_best before your next idea.",
    "failed": "Your files still hold this change. Mend it and try again, or call restore_best.",
    "refused": "Nothing was measured. Correct the change, or call restore_best.",
}
_KEPT_ELSEWHERE = "Your files may lack part of this change. Call restore_best to bring it in."
_FINISHED_EARLIER = "For a new task, call start_run. Only if you mean to go on with that run, give its run_id."
_AFTER_FINISH = "Call restore_best, since the final patch may differ from your files. Then tell the user this result."


def start(task: Task, root: Path, path: str, settings: dict[str, Any]) -> StudyReply:
    """It has no way to consent, so risky settings in onward.toml hold only if the user has agreed to them before."""
    task.run, task.card = None, ""
    folder = (root / user_path(path)).resolve()
    if not folder.is_relative_to(root):
        raise UsageError(f"This server works only in {root}. Give a folder in there, or start the client in {folder}.")
    if Path.home().resolve().is_relative_to(folder):
        raise UsageError(f"{folder} holds the whole home folder. Give the project's folder as `path`.")
    if settings.keys() & _COMMANDS and not os.environ.get("ONWARD_SANDBOX"):
        settings = settings | {"sandbox": True}  # Consent to onward.toml's commands running unconfined is for those.
    with Journal() as journal:
        if (earlier := _latest(journal, root)) and earlier.status == "open":
            task.note(f"Run {earlier.id} stays open. The new run takes the files as they are now for its baseline.")
    try:
        with Study.start(folder, progress=task, **settings) as study:
            task.run, task.card = study.run, _card(study)
            study.refresh_profile()
            return StudyReply("open", "", study.run, _card(study), _GO_ON, {"baseline": study.baseline})
    except UsageError as error:
        if not any(flag in str(error) for flag in ("-sandbox", "--trust", "--network", "able ", "--env")):
            raise
        remedy = "No tool call can open the sandbox or give consent. If that is needed, ask the user to run"
        raise UsageError(f"{error}\n{remedy} `onward start` with that flag, and go on with run_status.") from None


def try_(task: Task, root: Path, run_id: str, message: str, builds_on: Sequence[int], pairs: int) -> StudyReply:
    if not message.strip():
        raise UsageError("Say in `message` what you changed, as in 'cache the compiled pattern'.")
    with _opened(task, _to_change(task, root, run_id)) as study:
        leader = study.state.leader
        with task.using_files():
            submission = study.submit(Candidate(message, folder=study.project.root, builds_on=builds_on, pairs=pairs))
        task.card = _card(study)
        study.settle()
        experiment, task.card = study.verdict(submission.key), _card(study)
        assert experiment
        study.refresh_profile()
        value = "" if experiment.value is None else f" at {figure(experiment.value)}"
        lines = [f"Experiment {experiment.number}, {experiment.verdict}{value}: {experiment.reason}"]
        if ignored := submission.ignored:
            lines.append(f"Ignored, as they are not editable: {_named(ignored)}.")
        is_elsewhere = experiment.verdict == "kept" and (builds_on or experiment.parent != leader)
        advice = _KEPT_ELSEWHERE if is_elsewhere else _AFTER[experiment.verdict]
        if limit := study.limit_reached(paid=True):
            advice = f"Call finish_run, as {limit}."
        facts = {key: getattr(experiment, key) for key in ("number", "verdict", "reason", "value")}
        return StudyReply("open", "\n".join(lines), study.run, study.card(), advice, facts)


def status(task: Task, root: Path, run_id: str, experiment: int) -> StudyReply:
    run = _find(root, run_id)
    if run.status == "running" or run.settings["model"] != USER:  # It is another's to drive.
        with Journal() as journal:
            report = Report.of(journal, run)
        digest = "\n".join(filter(None, [report.headline(), *map(card.line, report.experiments[-_MOST_NAMED:])]))
        advice = "Another process is at work on it. Ask again later." if run.status == "running" else ""
        return StudyReply("working" if advice else "open", f"Run {run.id} is {run.status}.", run.id, digest, advice)
    with _opened(task, run) as study:
        study.settle()
        report = Report.of(study.context.journal, study.context.journal.find(run.id))
        if experiment:
            shown = card.result(study.ledger, report.experiment(experiment), _WHOLE_PATCH, hypothesis=True)
            return StudyReply("finished" if run.status == "finished" else "open", shown, run.id, _card(study))
        study.refresh_profile()
        if run.status == "finished":
            advice = _AFTER_FINISH if run.id in task.finished_here else _FINISHED_EARLIER
            return replace(_result(report, _card(study)), next=advice)
        settings = study.settings
        lines = [f"Run {run.id} in {run.path} is to {settings.direction} {settings.metric}."]
        lines += [f"{name}: {command}" for name in sorted(_COMMANDS) if (command := getattr(settings, name))]
        lines.append(f"edit: {', '.join(settings.edit)}")
        if run.status != "open":
            lines.append(
                "It had been interrupted. If that was during finish_run, call it again: it goes on from there."
            )
        advice = f"If your files may hold a change that was not kept, call restore_best. {_GO_ON}"
        return StudyReply("open", "\n".join(lines), run.id, study.card(), advice, {"baseline": study.baseline})


def profile(task: Task, root: Path, run_id: str, focus: str, current: bool) -> StudyReply:
    with _opened(task, _find(root, run_id)) as study:
        tree = None
        if current:
            with task.using_files():
                tree = study.drafts.of(Candidate("profile", folder=study.project.root))[0].tree
        study.settle()
        text = study.profile(focus, tree=tree)
        study.refresh_profile()
        return StudyReply("open", text, study.run, _card(study))


def restore(task: Task, root: Path, run_id: str) -> StudyReply:
    with _opened(task, run := _to_change(task, root, run_id)) as study:
        study.settle()
        with task.using_files():
            restored = study.restore()
        study.refresh_profile()
        message = f"Restored {_named(restored.files)}." if restored.files else "The files hold the best code already."
        if restored.saved:
            message += f" What they held is in {restored.saved}, which `git apply` takes."
        if is_over := run.status == "finished":
            message += f"\nThe final measurement: {Report.of(study.context.journal, run).headline()}"
        advice = "Read those files again before you edit them." if restored.files and not is_over else ""
        return StudyReply("finished" if is_over else "open", message, run.id, _card(study), advice)


def finish(task: Task, root: Path, run_id: str) -> StudyReply:
    with _opened(task, run := _find(root, run_id)) as study:
        was_open = run.status != "finished"
        reply = _result(study.finish("the agent ended it"), _card(study))
        task.finished_here |= {run.id} if was_open or run_id else set()
        return reply if run.id in task.finished_here else replace(reply, next=_FINISHED_EARLIER)


def _result(report: Report, digest: str) -> StudyReply:
    figures = report.as_json()
    facts = {key: figures[key] for key in ("baseline", "best", "gain", "gain_percent", "rejection")}
    lines = (line for line in report.lines() if "`onward apply" not in line and not line.startswith("Run "))
    return StudyReply("finished", "\n".join(lines), report.run, digest, _AFTER_FINISH, facts)


def _card(study: Study) -> str:
    """Without the latest experiment's diff and log, which the agent would otherwise pay for in every reply."""
    details = "".join(card.result(study.ledger, each) for each in study.state.ideas[-1:])
    return study.card().rstrip().removesuffix(details.rstrip())


@contextmanager
def _opened(task: Task, run: Run) -> Iterator[Study]:
    if task.run != run.id:
        task.run, task.card = run.id, ""
    with Study.open(run.id, progress=task) as study:
        task.card = _card(study)
        yield study


def _find(root: Path, run_id: str) -> Run:
    with Journal() as journal:
        run = journal.find(run_id) if run_id else _latest(journal, root)
        projects = {each.path for each in journal.runs() if _is_near(each, root) and each.status == "open"}
    if run and not run_id and (projects - {run.path} or Path.home().resolve().is_relative_to(root)):
        raise UsageError(f"{root} may hold several projects. Give run_id: the latest run is {run.id}, in {run.path}.")
    if run is None:
        raise UsageError(f"There is no run in {root} yet. Begin one with start_run.")
    if not _is_near(run, root):
        raise UsageError(f"Run {run.id} is no study of {root}. Leave run_id out for this project's latest.")
    return run


def _to_change(task: Task, root: Path, run_id: str) -> Run:
    """The project may have moved on since a run finished, and its files must not be taken back to it unasked."""
    run = _find(root, run_id)
    if not run_id and run.status == "finished" and run.id not in task.finished_here:
        raise UsageError(f"The latest run, {run.id}, has finished. {_FINISHED_EARLIER}")
    return run


def _latest(journal: Journal, root: Path) -> Run | None:
    """One whose start failed is passed over, unless it has experiments."""
    own = (each for each in journal.runs() if _is_near(each, root) and each.settings["model"] == USER)
    begun = (each for each in own if each.status != "failed" or Ledger(journal.database, each.id).experiments())
    return next(begun, None)


def _is_near(run: Run, root: Path) -> bool:
    path = Path(run.path or "")
    return run.job == "optimize" and (path.is_relative_to(root) or root.is_relative_to(path))


def _named(paths: Sequence[str]) -> str:
    more = len(paths) - _MOST_NAMED
    return ", ".join(paths[:_MOST_NAMED]) + (f" and {count(more, 'other')}" if more > 0 else "")
