"""Runs commands on a candidate, each on a fresh copy, and records every check once."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from onward.config.settings import FixSettings
from onward.errors import UsageError
from onward.formats.text import one_line
from onward.jobs.fix.evidence import (
    AGAIN,
    CHECK,
    NEW_AFTER,
    NEW_BEFORE,
    ORIGINAL_TESTS,
    FixEvidence,
    NewTests,
    passes_due,
)
from onward.jobs.fix.relevance import Relevance
from onward.journal.ledger import Ledger
from onward.journal.records import Evaluation
from onward.runs.context import RunContext
from onward.study.commands import run_on
from onward.study.imports import CODE
from onward.study.protection import Protection
from onward.study.runners import ends_with_its_tests, fails_only, shortfall, with_more_tests
from onward.workspace.sandbox.diagnosis import remedy
from onward.workspace.sandbox.sandbox import Sandbox

_MISSING = re.compile(
    r"([^\s:]+): (?:(?:command )?not found|Permission denied|No such file|cannot execute|bad interpreter)"
    r"|python[\d.]*: (?:No module named (\w+)|can't open file '([^']+))|cannot open (\S+):"
)
_LEAST_SECONDS = 10
_CORRECT_IT = "Correct it, or activate the project's environment."


class Checker:
    """Says whether the check's pass on a candidate can be believed."""

    def __init__(self, sandbox: Sandbox, settings: FixSettings, protection: Protection, context: RunContext) -> None:
        self._sandbox = sandbox
        self._settings = settings
        self._protection = protection
        self._context = context
        self.ledger = Ledger(context.journal.database, context.run.id)

    def baseline(self) -> Evaluation:
        """The check on the original."""
        return self._once("baseline", 0, self._sandbox.project.original)

    def diagnose(self) -> str | None:
        """How the sandbox may be why the baseline fails. A failure that no edit would mend is refused."""
        first, settings = self.baseline(), self._settings
        if not first.failure:
            return None
        advice = remedy(first.log, self._sandbox, settings.check, guess=False)
        path = re.search(r"--(?:readable|writable) (.+) if ", advice or "")
        if self._cannot_start(first):
            said = one_line(first.log.rpartition("\n")[2], 200)
            problem = f"--check cannot start ({said}). {advice or _CORRECT_IT}"
        elif path and PurePosixPath(path[1].strip("'")).name not in settings.task:  # Else using it may be the bug.
            problem = f"On the original, --check {first.failure}. {advice} If that use is the bug, name it in the task."
        else:
            return advice
        self.ledger.set_aside("baseline")
        raise UsageError(problem)

    def check(self, number: int, tree: str) -> Evaluation:
        """A pass is repeated, so that a flaky test does not count as mended, and without the tests that are new."""
        for name in (NEW_BEFORE, NEW_AFTER, ORIGINAL_TESTS):  # Before a kill, another tree may have had this number.
            self.ledger.set_aside(f"{number}/{name}")
        changes_tests = bool(self._protection.changed_tests(tree))
        known = self.baseline().details.tests_failed
        first = self._believed(self._once(f"{number}/{CHECK}", number, tree), known, counting=not changes_tests)
        if first.failure:
            return first
        # Changed tests may need the new ones, or have become them. The original tests then get a check of their own.
        bare = tree if changes_tests else self._protection.without_new_tests(tree)
        known = known if bare == tree else first.details.tests_failed
        second = self._believed(self._once(f"{number}/{AGAIN}", number, bare), known, counting=not changes_tests)
        if second.failure:
            when = "at a second try" if bare == tree else "without the new test files"
            return replace(second, failure=f"passed, but {when} it {second.failure}")
        self._try_new_tests(number, tree, first)
        return replace(second, failure=self._inexcusable(FixEvidence.of(self.ledger, number), tree, first.log))

    def with_original_tests(self, number: int, tree: str) -> Evaluation | None:
        """The check on the code of `tree` and the tests of the snapshot, if `tree` changes any of those."""
        if not (changed := self._protection.changed_tests(tree)):
            return None
        self._context.progress.doing("Running the original tests")
        if restored := self._protection.with_original_tests(tree):
            excused = FixEvidence.of(self.ledger, number).excused
            found = self._believed(self.run(self._settings.check, restored, is_check=True), excused)
        else:
            found = Evaluation("check", tree, seed=0, failure="could not run: the source files that held them are gone")
        return self._record(
            f"{number}/{ORIGINAL_TESTS}", number, replace(found, details=replace(found.details, changed_tests=changed))
        )

    def log(self, number: int) -> str:
        """Of an experiment's last check."""
        last = self.ledger.evaluation(f"{number}/{AGAIN}") or self.ledger.evaluation(f"{number}/{CHECK}")
        return last.log if last else ""

    def run(self, command: str, tree: str, *, is_check: bool = False) -> Evaluation:
        project = self._sandbox.project
        seconds = min(self._settings.timeout, max(self._context.budget.seconds_left, _LEAST_SECONDS))
        # Only the user's command on the user's code may leave something in the caches, and only with nothing hidden.
        warming = is_check and tree == project.original and not project.hidden
        return run_on(self._sandbox, tree, command, seconds, is_check=is_check, warming=warming)

    def _try_new_tests(self, number: int, tree: str, checked: Evaluation) -> None:
        """Run the patch's tests on the original code. If the check passes over them, its runner is given them."""
        project, check = self._sandbox.project, self._settings.check
        if not (tests := self._protection.added_tests(tree)):
            return
        self._context.progress.doing("Running the new tests on the original")
        unmended = project.with_files(project.original, tests)
        before = self.run(check, unmended, is_check=True)
        shows_nothing = NewTests.of(self.baseline(), before, checked).fail_before is None
        if shows_nothing and all(path in project.snapshot for path in tests):  # It has only changed old ones.
            return
        if shows_nothing and (wider := with_more_tests(check, [path for path in tests if CODE.search(path)])):
            before = self.run(wider, unmended, is_check=True)
            self._record(f"{number}/{NEW_AFTER}", number, self.run(wider, tree, is_check=True))
        details = replace(before.details, changed_tests=sorted(tests))
        self._record(f"{number}/{NEW_BEFORE}", number, replace(before, details=details))

    def _inexcusable(self, evidence: FixEvidence, tree: str, log: str) -> str | None:
        """Why the tests that fail as they did before keep the task from being done."""
        if not evidence.excused:
            return None
        if not evidence.shows_a_change:
            return "fails as before, and no test shows a change. If none of them is the task's, add a test that is"
        task = "\n".join([self._settings.task, *self._context.transcript.instructions()])
        mended = [*evidence.mended, *(evidence.new_tests.failed if evidence.new_tests else ())]
        relevance = Relevance(self._sandbox.project, tree, task, log, mended)
        for test in evidence.excused:
            if why := relevance.of(test):
                return f"still fails {one_line(test, 200)}, which is part of the task, since {why}"
        return None

    def _cannot_start(self, first: Evaluation) -> bool:
        """A program that the check itself names is missing, and the task does not speak of a file of that name."""
        match, settings = _MISSING.search(first.log[-500:]), self._settings
        if not match or not (first.details.status in (126, 127) or match.lastindex != 1):
            return False
        name = re.escape(PurePosixPath(match[match.lastindex or 1]).stem)
        return bool(re.search(rf"\b{name}\b", settings.check)) and not re.search(rf"\b{name}\.\w", settings.task)

    def _once(self, label: str, number: int, tree: str) -> Evaluation:
        if (known := self.ledger.evaluation(label)) and known.tree == tree:
            return known
        self._context.progress.doing("Running the check")
        return self._record(label, number, self.run(self._settings.check, tree, is_check=True))

    def _record(self, label: str, number: int, evaluation: Evaluation) -> Evaluation:
        self.ledger.set_aside(label)
        self.ledger.add_evaluation(label, number, evaluation)
        return evaluation

    def _believed(self, evaluation: Evaluation, known: Sequence[str], *, counting: bool = True) -> Evaluation:
        """It passes if only the `known` tests fail, and without `counting` even if fewer tests pass."""
        before, after = self.baseline().details, evaluation.details
        is_as_before = fails_only(evaluation, known) and ends_with_its_tests(self._settings.check)
        if evaluation.failure and not is_as_before:
            return evaluation
        for path in after.overwritten:
            if self._protection.is_part_of_the_check(path) and path not in before.overwritten:
                rule = "which is allowed only if --edit names that file"
                return replace(evaluation, failure=f"changed {one_line(path, 120)} while it ran, {rule}")
        return replace(evaluation, failure=shortfall(after.tests_passed, passes_due(before, after) if counting else 0))
