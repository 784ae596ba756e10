"""What a reviewer reads of a finished study: a commit for each change, and the text of a pull request."""

import glob
import html
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from onward.config.optimize import OptimizeSettings
from onward.config.params import FILE_NAME, in_words
from onward.errors import OnwardError
from onward.formats.figures import count, figure
from onward.formats.markup import code_block, code_span, commit_line, commit_subject
from onward.formats.secrets import MASK, redact
from onward.formats.text import decode, printable
from onward.study import story
from onward.study.commands import words
from onward.study.facts import ONLY_VALUES
from onward.study.harness.stored import FOLDER, files_in, is_held_out
from onward.study.steps import PlannedCommit, edit_of, steps_of
from onward.syntax.languages import language_name
from onward.workspace.branch import Branch, Commit
from onward.workspace.globs import Globs
from onward.workspace.merge import Write, changes
from onward.workspace.project import Project
from onward.workspace.store import File

if TYPE_CHECKING:
    from onward.study.report import Report

_REPEATED = (
    *("run", "metric", "metric_regex", "metric_file", "build", "check", "param", "min_gain", "error_rate", "timeout"),
    *("duet", "self_check", "sandbox", "network", "readable", "writable", "env", "max_memory", "max_disk"),
)
"""The settings of a study that `onward compare` takes too."""
_MOST_FILES, _LARGEST_SHOWN = 20, 20_000


@dataclass(frozen=True)
class Review:
    """A confirmed patch on its way to a branch, where it makes the `writes`."""

    report: "Report"
    settings: Mapping[str, Any]
    project: Project
    final: str
    branch: Branch
    writes: Sequence[Write]

    def commits(self) -> list[Commit]:
        """A step that conflicts with HEAD joins the next. One that HEAD already has makes no commit."""
        made: list[tuple[PlannedCommit, Sequence[Write]]] = []
        waiting: PlannedCommit | None = None
        project, steps = self.project, self._steps()
        for position, each in enumerate(steps, 1):
            step, waiting, writes = waiting.then(each) if waiting else each, None, self.writes
            if position < len(steps):
                try:
                    writes = self.branch.plan(changes(project.store, project.original, step.tree, (), ()))
                except OnwardError:
                    waiting = step
                    continue
            if writes != (made[-1][1] if made else []):
                made.append((step, writes))
        return [Commit(self._message(step), writes) for step, writes in made]

    def pull_request(self, tip: str) -> str:
        report = self.report
        ratio = story.improvement(report.baseline or 0, report.best or 0, report.direction)
        title = f"Improve {code_span(report.metric)} from {figure(report.baseline)} to {figure(report.best)}"
        blocks = [
            f"## {title}{ratio and f' ({ratio})'}",
            " ".join(self._gain()),
            *self._caveats(),
            "### Changes",
            _bullets(self._changes()),
            self._files(),
            "### What was checked",
            _bullets(self._checked()) or "Nothing but the metric.",
            "### Side effects",
            _bullets(self._side_effects()) or "Onward saw nothing else move in the benchmark's runs.",
            "### Repeat the measurement",
            *self._repeat(tip),
        ]
        return "\n\n".join(blocks) + "\n"

    def _steps(self) -> list[PlannedCommit]:
        report, project = self.report, self.project
        worths = {each.experiment: each for each in report.closing.ablation} if report.closing else {}
        priced = {number for number, each in worths.items() if each.gain is not None}
        idle = {number for number, each in worths.items() if each.note == ONLY_VALUES}
        tuners = [each.number for each in report.kept if not each.targets or each.number in idle]
        edits = [
            edit_of(report.experiments, each, project.original, each.number in priced)
            for each in report.kept
            if each.number not in tuners
        ]
        return steps_of(project, self.final, edits, tuners if self.settings.get("param") else None)

    def _message(self, step: PlannedCommit) -> str:
        report, worths = self.report, self._worths()
        edits = [each for each in map(report.experiment, step.numbers) if each.targets]
        is_tuning = step.tunes and not edits
        subject = commit_subject(edits[-1].hypothesis) if edits else "Set the parameters"
        lines = [f"Experiment {n}, {commit_line(self._idea(n))}: {commit_line(worths[n])}." for n in step.numbers]
        if len(step.numbers) > 1 and not is_tuning:
            lines.insert(0, "These changes cannot be told apart, so they share a commit.")
        if step.tunes:
            lines.append(f"With {commit_line(in_words(report.params), 1000)}.")
        whole = " ".join([f"In all, {commit_line(report.headline(), 400)}.", *self._gain()])
        return "\n\n".join([subject, *filter(None, ["\n".join(lines)]), whole]) + "\n"

    def _idea(self, number: int) -> str:
        change = self.report.experiment(number)
        return change.hypothesis if change.targets else "the values of the parameters"

    def _worths(self) -> dict[int, str]:
        """A patch of one change has no ablation."""
        alone = "the whole gain" if len(self.report.kept) == 1 else "not measured apart"
        return {each.number: alone for each in self.report.kept} | {n: worth for n, _, worth in self.report.worths()}

    def _gain(self) -> Iterator[str]:
        report = self.report
        yield f"{'Lower' if report.direction == 'minimize' else 'Higher'} is better."
        if report.gain:
            yield story.of_gain(report.gain, report.gain_percent, report.checks)
        if report.checks and report.checks.in_turn:
            yield story.of_ordinary_pairs(report.checks, report.checks.in_turn)

    def _named(self) -> set[str]:
        """The words of the commands, among which are the files that they need."""
        return words(*map(self.settings.get, ("build", "run", "check"))) | self._harness().keys()

    def _harness(self) -> dict[str, File]:
        return files_in(self.project.store, self.project.original)

    def _caveats(self) -> Iterator[str]:
        if not self.branch.holds(self.project.store.entries(self.final), self.writes, self._named()):
            yield "These figures were measured on files that differ from this branch's. Repeat the measurement below."
        for path in self.report.open_evaluators:
            yield f"{code_span(path)} is both program and evaluator. Read the patch for changes to how it measures."

    def _changes(self) -> Iterator[str]:
        worths = self._worths()
        for each in self.report.kept:
            idea = code_span(each.hypothesis) if each.targets else self._idea(each.number)
            yield f"Experiment {each.number}, {idea}: {worths[each.number]}."
        if params := self.report.params:
            yield f"With {code_span(in_words(params), 1000)}."

    def _files(self) -> str:
        paths = [code_span(each.path) for each in self.writes]
        more = f" and {len(paths) - _MOST_FILES} more" * (len(paths) > _MOST_FILES)
        return f"In {count(len(paths), 'file')}: {', '.join(paths[:_MOST_FILES])}{more}."

    def _checked(self) -> Iterator[str]:
        report = self.report
        if checks := report.checks:
            yield from story.of_checks(replace(checks, not_compared=()))
            if checks.check:
                yield f"The check is {code_span(self.settings['check'], 400)}."
            if checks.not_compared:
                yield f"Not compared: {code_span(story.of_skipped(checks.not_compared), 400)}."
        if limits := self.settings.get("require"):
            yield f"It meets {', '.join(map(code_span, limits))}."
        if report.holdout:
            yield story.of_holdout(report.holdout, report.checks, report.direction)
        if any(each.by_holdout for each in report.left_out):
            yield "The holdout was used to choose this part of the patch, so it is no longer an independent test."

    def _side_effects(self) -> Iterator[str]:
        for each in self.report.moved:
            unit = each.unit and f" {code_span(each.unit)}"
            yield f"{code_span(each.what)}: {figure(each.baseline, 3)} → {figure(each.best, 3)}{unit}"

    def _repeat(self, tip: str) -> Iterator[str]:
        """By the commits' ids, which mean the same in every clone."""
        own = [*self.report.open_evaluators, *[FILE_NAME] * bool(self.settings.get("param"))]
        programs = [each.path for each in self.writes if each.path in own]
        arguments = ["onward", "compare", self.branch.head[:12], tip[:12], *compare_flags(self.settings, programs)]
        hidden = Globs(self.settings.get("hide", ()), self.project.root)
        harness = {path: file for path, file in self._harness().items() if not (is_held_out(path) or path in hidden)}
        arguments += ["--benchmark", FOLDER] if harness else []  # No command names a compiled benchmark's source.
        enter = f"cd {shlex.quote(f'./{self.branch.below}')} && " if self.branch.below != "." else ""
        command = enter + shlex.join(arguments)
        yield code_block(command, "sh")
        if MASK in command or redact(printable(command)) != command:
            yield "A secret or a control character in this command is masked. Put it back before you run it."
        named = self._named() - self._harness().keys() - {each.path for each in self.writes}
        if absent := self.branch.untracked(sorted(named)):
            yield f"It needs {', '.join(map(code_span, absent))}, which the branch does not hold."
        if lacking := [path for path, file in harness.items() if not self.branch.has(path, file)]:
            yield "First put these files of the benchmark into your working tree. The branch does not hold them."
            for path in lacking[:_MOST_FILES]:
                data, block = harness[path].data, "It is not shown, as it is large or is no text."
                if len(data) <= _LARGEST_SHOWN and (decoded := decode(data)):
                    block = code_block(redact(printable(decoded.text)).rstrip(), language_name(path))
                yield f"<details><summary>{html.escape(path)}</summary>\n\n{block}\n\n</details>"


def compare_flags(settings: Mapping[str, Any], programs: Sequence[str]) -> list[str]:
    """The flags with which `onward compare` measures as the study did. Each side keeps its own `programs`."""
    flags = [f"--{settings['direction']}"]
    for name in _REPEATED:
        value, flag = settings.get(name), name.replace("_", "-")
        if value is None or value == OptimizeSettings.model_fields[name].default:
            continue
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
            continue
        for each in value if isinstance(value, list) else [value]:
            flags += [f"--{flag}", redact(each) if isinstance(each, str) else str(each).removesuffix(".0")]
    return [*flags, *(word for path in programs for word in ("--benchmark", f"!{glob.escape(path)}"))]


def _bullets(lines: Iterator[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
