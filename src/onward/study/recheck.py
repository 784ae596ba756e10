"""Checks a patch again, if what it would make of the project is not what the run measured."""

import math
from collections.abc import Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path

from onward.config.layers import Layer, combine
from onward.config.optimize import OptimizeSettings
from onward.config.settings import FixSettings
from onward.errors import OnwardError, Paused
from onward.formats.file_kinds import CACHES
from onward.formats.folders import remove, walk
from onward.journal.ledger import Ledger
from onward.journal.records import Command, Run
from onward.journal.runs import Journal
from onward.progress import Progress
from onward.study.commands import quoted_tail, run_on, words
from onward.study.evaluate import Evaluator
from onward.study.harness.stored import frozen_files
from onward.study.metrics.scoring import Scorer
from onward.study.runners import fails_only
from onward.study.workers.timing_lock import TimingLock
from onward.workspace import snapshot
from onward.workspace.apply import Destination
from onward.workspace.git import repository_root
from onward.workspace.globs import Globs
from onward.workspace.merge import FilePatch, Write
from onward.workspace.project import Project
from onward.workspace.sandbox.sandbox import Sandbox
from onward.workspace.store import Store, store_of
from onward.workspace.transaction import UNCHANGED

_MOST_CHECKS = 3
_LEAST_SECONDS, _SLOWDOWN = 300, 10
_LOG_LINES = 15
_KEEPS_CHANGING = f"The project keeps changing while it is checked{UNCHANGED}. Try again later, or add --no-check."


class Recheck:
    """Runs a finished run's commands on what `apply` is about to write."""

    def __init__(self, journal: Journal, run: Run, sandbox: bool | None, scratch: Path, progress: Progress) -> None:
        self._run, self._home, self._scratch, self._progress = run, journal.home, scratch, progress
        self._root = Path(run.path or "")
        self._ledger = Ledger(journal.database, run.id)
        stored = {key: value for key, value in run.settings.items() if key != "withheld"}
        layers = [Layer(stored, f"run {run.id}"), Layer({"sandbox": sandbox})]
        self._settings: FixSettings | OptimizeSettings = (
            combine(FixSettings, layers) if run.job == "fix" else combine(OptimizeSettings, layers)
        )
        self._store = Store(scratch / "store.git")
        self._harness = frozen_files(store_of(journal, run.id), run)

    def passing(self, destination: Destination, changes: Sequence[FilePatch], measured: str) -> list[Write]:
        """Writes whose result is the tree that was `measured`, or has passed the check.

        The user may go on editing during a check, so each is followed by another look at the project.
        """
        self._store.create()
        passed: list[str] = []
        while writes := destination.plan(changes):
            project = self._snapshot()
            files = destination.differences(project.snapshot, self._named()) | {w.path: w.after for w in writes}
            tree = project.with_files(project.original, dict(sorted(files.items(), key=lambda item: bool(item[1]))))
            if tree in passed or (tree == measured and not self._surroundings_have_changed(project)):
                break
            if len(passed) == _MOST_CHECKS:
                raise OnwardError(_KEEPS_CHANGING)
            if not passed:
                self._progress.note(f"This is not the project that the run measured. Checking {destination.subject}.")
            self._require_pass(project, tree, destination.subject)
            passed.append(tree)
        return writes

    def _snapshot(self) -> Project:
        root, settings = self._root, self._settings
        self._progress.doing("Comparing the project with the run's snapshot")
        original = snapshot.take(root, self._store)
        original = self._store.write(self._harness.items(), on_top_of=original) if self._harness else original
        return Project(root, self._store, original, Globs(settings.editable, root), Globs(settings.hide, root))

    def _named(self) -> set[str]:
        """The files that the commands name, without which they could not start."""
        named = {each.partition("::")[0].removeprefix(f"{self._root}/") for each in words(*self._settings.commands)}
        return named | {f"{each.replace('.', '/')}.py" for each in named} | self._harness.keys()

    def _surroundings_have_changed(self, project: Project) -> bool:
        """Whether data, an ignored file, a dependency or the rest of the repository is newer than the run.

        The snapshot lacks them, so only their times can tell, and of one that is gone only its folder's time.
        """
        top = repository_root(self._root) or self._root
        lead = "" if top == self._root else f"{self._root.relative_to(top)}/"
        known = {lead + path for path in project.snapshot}

        def is_input(name: str) -> bool:
            return name.rpartition("/")[2] not in (".git", *CACHES) and top / name != self._home

        found = chain([("", top.stat())], walk(top, within=is_input))
        return any(status.st_ctime > self._run.started_at and name not in known for name, status in found)

    def _require_pass(self, project: Project, tree: str, subject: str) -> None:
        from onward.study.opening import open_sandbox  # It is slow to import, and most patches need no check.

        settings, folder = self._settings, self._scratch / "check"
        self._progress.doing(f"Checking {subject}")
        remove(folder)
        try:
            with closing(open_sandbox(project, settings, folder, None, self._progress)) as sandbox:
                self._settings = settings.model_copy(update={"sandbox": sandbox.settings.sandbox})  # Asked once.
                if isinstance(settings, FixSettings):
                    checked = run_on(sandbox, tree, settings.check, settings.timeout, is_check=True)
                    failure = None if fails_only(checked, self._excused()) else checked.failure
                    failure, log = failure and f"--check {failure}", checked.log
                else:
                    failure, log = self._check_candidate(sandbox, settings, tree)
        except Paused:
            raise OnwardError(_KEEPS_CHANGING) from None
        if failure:
            tail = quoted_tail(log, _LOG_LINES)
            remedy = "Fix that and try again, or take the patch unchecked with --no-check."
            raise OnwardError("\n".join([f"On {subject}, {failure}{UNCHANGED}. {remedy}", *tail]))

    def _excused(self) -> Sequence[str]:
        """The tests that still failed when a run of `fix` accepted its patch."""
        kept = [each.number for each in self._ledger.experiments() if each.verdict == "kept"]
        checks = self._ledger.evaluations(kept[-1]) if kept else []
        return checks[0].details.tests_failed if checks else ()

    def _check_candidate(self, sandbox: Sandbox, settings: OptimizeSettings, tree: str) -> tuple[str | None, str]:
        """The run command comes first where the check may read what it writes, or is not all that must hold."""
        baseline, scorer = self._ledger.evaluations(0), Scorer.of(settings, self._ledger)
        runs = [each for each in baseline if each.command == "run"]
        commands: list[Command] = ["check"] if settings.check else []
        writes = settings.overwrites or any(each.details.writes for each in runs)
        if writes or settings.require or not settings.check:
            commands.insert(0, "run")
        longest = max(each.seconds + (each.details.build.seconds if each.details.build else 0) for each in baseline)
        timeout = settings.timeout or max(_LEAST_SECONDS, math.ceil(_SLOWDOWN * longest))
        evaluator = Evaluator(sandbox, settings.model_copy(update={"timeout": timeout}), TimingLock(self._run.id, 1))
        for command in commands:
            evaluation = evaluator.evaluate(tree, runs[0].seed, command)
            if command == "run" and not evaluation.failure:
                evaluation = scorer.scored(evaluation, is_original=False)
            if failure := evaluation.failure or (scorer.unmet(evaluation) if command == "run" else None):
                return failure, evaluation.log
        return None, ""
