"""The harness while it is being written: its files, which are a tree of the run's store, and their tests."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from onward.config.optimize import UNCHOSEN_METRIC, OptimizeSettings
from onward.errors import UsageError
from onward.formats.file_kinds import CACHES, DEPENDENCIES
from onward.formats.templates import render
from onward.formats.text import decode
from onward.jobs.harness.preflight import Preflight
from onward.journal.runs import Journal
from onward.journal.transcript import Transcript
from onward.progress import Muted, Progress
from onward.study.harness.audit import audit
from onward.study.harness.discovery import Toolchain
from onward.study.harness.stored import (
    FOLDER,
    HOLDOUT,
    SPEC,
    AuditResult,
    HarnessFacts,
    TestedHarness,
    commands_of,
    hidden_among,
    is_held_out,
)
from onward.study.opening import project_of, with_files_settled
from onward.workspace.project import Project
from onward.workspace.store import File

MOST_TESTS, _LONGEST_CHECK = 6, 120
LARGEST_FILE, _MOST_FILES = 200_000, 30
_NOT_ITS_OWN = {"build", "target", *CACHES, *DEPENDENCIES}


class HarnessSpec(BaseModel):
    """The file in which the writer names the commands."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    about: str
    run: str
    metric: str = ""
    maximize: bool = False
    metric_regex: str = ""
    metric_file: str = ""
    build: str = ""
    check: str = ""
    holdout: str = ""


class HarnessDraft:
    """What the model and a coding agent have in common as writers. All that it knows outlasts a kill."""

    def __init__(
        self,
        journal: Journal,
        run_id: str,
        project: Project,
        settings: OptimizeSettings,
        found: tuple[list[Toolchain], Preflight],
        progress: Progress,
    ) -> None:
        self._journal, self._run, self._progress = journal, run_id, progress
        self.project, self.settings, (self.toolchains, self._preflight) = project, settings, found
        self.given_up: str | None = None
        self._tests = 0

    @property
    def tree(self) -> str:
        return self._facts.harness_draft or self.project.original

    @property
    def latest(self) -> TestedHarness | None:
        return self._facts.harness

    def stop_reason(self) -> str | None:
        if (latest := self.latest) and latest.tree == self.tree and is_ready(self._journal, self._run):
            return "the harness has passed its tests"
        return self.given_up or (f"it failed its tests {MOST_TESTS} times" if self._tests >= MOST_TESTS else None)

    def instructions(self) -> str:
        languages = {each.name.partition(",")[0] for each in self.toolchains[:1]}
        return render(
            __package__,
            "instructions",
            folder=FOLDER,
            largest=LARGEST_FILE,
            settings=self.settings,
            languages=languages,
        )

    def take_news(self) -> bool:
        """Whether the user has told the run something new, which is part of the task from now on."""
        told = len(told_to(self._journal, self._run))
        if is_new := told > self._facts.harness_told:
            self._journal.record(self._run, HarnessFacts(harness_told=told))
        return is_new

    def task(self) -> str:
        return render(
            __package__,
            "task",
            settings=self.settings,
            metric=self.settings.metric != UNCHOSEN_METRIC and self.settings.metric,
            toolchains=self.toolchains,
            preflight=self._preflight,
            told=told_to(self._journal, self._run)[: self._facts.harness_told],
            saved=SPEC in self.project.snapshot and FOLDER,
        )

    def change(self, files: Mapping[str, File | None]) -> None:
        """Of these, only the harness's own text files count."""
        taken = {
            path: file
            for path, file in files.items()
            if is_its_own(path) and (file is None or (len(file.data) <= LARGEST_FILE and decode(file.data)))
        }
        if taken:
            removals_first = dict(sorted(taken.items(), key=lambda item: item[1] is not None))
            tree = self.project.with_files(self.tree, removals_first)
            self._journal.record(self._run, HarnessFacts(harness_draft=tree))

    def test(self) -> TestedHarness:
        journal, tree = self._journal, self.tree
        try:
            settings, _ = settings_with_harness(journal, self._run, tree, self.settings, Muted())
        except UsageError as error:
            tested = TestedHarness(tree, (AuditResult("complete", False, str(error)),))
        else:
            project = project_of(journal, journal.find(self._run), tree, settings)
            folder, longest = journal.folder(self._run), math.inf if self.settings.check else _LONGEST_CHECK
            findings = audit(project, settings, folder, self._progress, self._preflight.passed, longest)
            tested = TestedHarness(tree, findings, _spec(self.project, tree).about, commands_of(settings.model_dump()))
        self._tests += 1
        journal.record(self._run, HarnessFacts(harness=replace(tested, told=self._facts.harness_told)))
        for each in tested.findings:
            if each.passed is False:
                self._progress.note(f"The harness goes back to its writer. {each.text.splitlines()[0]}")
        return tested

    @property
    def _facts(self) -> HarnessFacts:
        return HarnessFacts.of(self._journal.find(self._run))


def is_its_own(path: str) -> bool:
    """Whether a file may be part of a harness. What is built in its folder is not."""
    top, *parts = path.split("/")
    is_plain = bool(parts) and path.isprintable() and not any(each in ("", "..") or each[0] == "." for each in parts)
    return top == FOLDER and is_plain and _NOT_ITS_OWN.isdisjoint(parts[:-1])


def for_the_writer(settings: OptimizeSettings) -> OptimizeSettings:
    """It edits only the harness, and sees all of one that was saved, which onward.toml hides from proposers."""
    hide = tuple(each for each in settings.hide if not is_held_out(each))
    return settings.model_copy(update={"edit": (FOLDER,), "hide": hide})


def told_to(journal: Journal, run_id: str) -> list[str]:
    return Transcript(journal.database, run_id).instructions()


def is_ready(journal: Journal, run_id: str) -> bool:
    """What the user has told the run since the last test sends the harness back to its writer."""
    harness = HarnessFacts.of(journal.find(run_id)).harness
    return bool(harness and harness.is_sound and harness.told == len(told_to(journal, run_id)))


def settings_with_harness(
    journal: Journal, run_id: str, tree: str, given: OptimizeSettings, progress: Progress
) -> tuple[OptimizeSettings, tuple[str, ...]]:
    """As `with_files_settled`, with the commands of the harness in `tree`. The user's own settings come first."""
    run = journal.find(run_id)
    project = project_of(journal, run, tree, for_the_writer(given))
    spec, own = _spec(project, tree), [path for path in project.snapshot if path.startswith(f"{FOLDER}/")]
    if len(own) > _MOST_FILES:
        raise UsageError(f"{FOLDER} has {len(own)} files. Keep at most {_MOST_FILES}, and generate the inputs.")
    if not given.holdout and not (HOLDOUT in spec.holdout and HOLDOUT in hidden_among(own)):
        raise UsageError(f"`holdout` in {SPEC} must be a command that runs a file in {HOLDOUT}/.")
    if HOLDOUT in " ".join((spec.run, spec.build, spec.check)):
        raise UsageError(f"Only the holdout command finds {HOLDOUT}. Take it out of the other commands.")
    values: dict[str, Any] = {
        "run": spec.run,
        "build": _both(given.build, spec.build),
        "check": _both(given.check, spec.check),
        "holdout": given.holdout or spec.holdout,
        "hide": (*for_the_writer(given).hide, *hidden_among(own)),
        **{name: getattr(spec, name) or None for name in ("metric_regex", "metric_file")},
    }
    if given.metric == UNCHOSEN_METRIC:
        values |= {"metric": spec.metric or "seconds", "direction": "maximize" if spec.maximize else "minimize"}
    try:
        settings = OptimizeSettings.model_validate(dict(given) | values)
    except ValidationError as error:
        raise UsageError(_explained(error)) from None
    return with_files_settled(journal, run, tree, settings, progress, closed=FOLDER)


def _spec(project: Project, tree: str) -> HarnessSpec:
    if (decoded := project.decoded(tree, SPEC)) is None:
        raise UsageError(f"There is no {SPEC}. Write it.")
    try:
        return HarnessSpec.model_validate(tomllib.loads(decoded.text))
    except ValidationError as error:
        raise UsageError(_explained(error)) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{SPEC} is not valid TOML: {error}.") from None


def _explained(error: ValidationError) -> str:
    problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
    return f"Correct {SPEC}. {'; '.join(problems)}."


def _both(given: str | None, added: str) -> str | None:
    """The user's command always runs, and runs first."""
    if not given or not added or added == given:
        return given or added or None
    return " && ".join(f"({each}\n)" if "#" in each else f"({each})" for each in (given, added))
