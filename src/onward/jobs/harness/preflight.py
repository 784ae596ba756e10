"""Runs the project's own build and tests once, before anything is paid for."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from onward.config.optimize import OptimizeSettings
from onward.errors import UsageError
from onward.formats.figures import count, duration
from onward.formats.text import one_line
from onward.journal.facts import Facts
from onward.progress import Progress
from onward.study.commands import log_of, quoted_tail, run_watched
from onward.study.harness.discovery import Toolchain, missing_in
from onward.study.runners import UNNAMED, past_failures, tally
from onward.workspace.sandbox import diagnosis
from onward.workspace.sandbox.sandbox import Sandbox

_BUILD_SECONDS, _TEST_SECONDS, _COMPILING_SECONDS = 300, 45, 120
_MOST_LEFT_OUT = 25


@dataclass(frozen=True)
class Preflight:
    """How the project's tests fare on the unchanged code."""

    report: str = "Onward has found no tests."
    check: str | None = None
    """The tests' command. For pytest, it leaves out those that fail."""
    passed: int = 0


class PreflightFacts(Facts):
    preflight: Preflight | None = None


def preflight(
    sandbox: Sandbox, toolchain: Toolchain | None, settings: OptimizeSettings, progress: Progress
) -> tuple[Preflight, list[Path]]:
    """Also returns a layer with what was built. Raises if the user must first install or correct something."""
    build = settings.build or (toolchain and toolchain.build)
    check = settings.check or (toolchain and toolchain.check)
    if not (command := check or build):
        return Preflight(), []
    seconds = _COMPILING_SECONDS if toolchain and toolchain.name in ("Rust", "Go") else _TEST_SECONDS
    progress.doing("Trying the project's own tests")
    with sandbox.session([], warming=True) as session:
        outcome = run_watched(sandbox, session, build, sandbox.widest_caps(_BUILD_SECONDS))[0] if build else None
        built = f"`{build}` takes {duration(outcome.seconds)}. " if outcome and check and not outcome.failure else ""
        if outcome and (outcome.failure or not check):
            command = build or command
        else:
            outcome = session.run_next(past_failures(command), sandbox.widest_caps(seconds), {"ONWARD_SEED": "1"})
        layers = [session.keep()] if toolchain and toolchain.name != "Python" else []
    output, log = f"{outcome.stdout}\n{outcome.stderr}", log_of(outcome)
    tests, missing = tally(output), missing_in(output) if outcome.failure else []
    passed = tests.passed or 0
    if not outcome.failure:
        counted = f" {count(passed, 'test')}" if passed else ""
        result = f"{built}`{command}` passes{counted} in {duration(outcome.seconds)}."
        progress.note(result)
        return Preflight(result, check or None, passed), layers

    remedy = _how_to_install(toolchain, missing)
    # Beside its tests, an npm script often starts linters and other package managers, which the writer can leave out.
    is_installed = toolchain and toolchain.name == "JavaScript" and not toolchain.lacks
    if missing and not (passed or is_installed):
        lead = f"`{command}` finds no {', '.join(missing[:5])}, and Onward's sandbox has no network."
        raise UsageError(
            "\n".join([f"{lead} {remedy} Then run Onward again, or give another --check.", *quoted_tail(log, 3)])
        )
    if command in (settings.check, settings.build) and outcome.status is not None:
        flag = "--check" if command == settings.check else "--build"
        remedy = remedy or diagnosis.remedy(log, sandbox, command) or "Correct it, or leave it to Onward."
        raise UsageError(
            "\n".join([f"On the unchanged project, {flag} {outcome.failure}. {remedy}", *quoted_tail(log)])
        )
    if outcome.status is None:
        result = f"`{command}` did not end within {duration(outcome.seconds)}."
        progress.note(result)
        return Preflight(f"{result} Choose the tests that concern the goal.", None, 0), layers
    failed = [name for name in tests.failed if name != UNNAMED]
    result = f"`{command}` {outcome.failure} on the unchanged project"
    result += f": {passed} passed, but not {one_line(', '.join(failed), 1000)}." if failed else "."
    progress.warn(f"{one_line(result, 400)} The check will leave out what fails. {remedy}".strip())
    without = _without(command, failed) if passed and not tests.cut_short else None
    advice = "" if without else "\n".join([" Leave out what fails already. Its log ends:", *quoted_tail(log, 25)])
    return Preflight(result + advice, without, passed), layers


def _how_to_install(toolchain: Toolchain | None, missing: list[str]) -> str:
    if not missing:
        return ""
    if toolchain and "not on PATH" in toolchain.lacks:
        return toolchain.lacks
    names = ", ".join(missing[:5])
    return f"To install {names}, run `{toolchain.install}`." if toolchain and toolchain.install else f"Install {names}."


def _without(check: str, failed: list[str]) -> str | None:
    """The same command without these tests, if its runner is pytest."""
    if "-m pytest" not in check or not 0 < len(failed) <= _MOST_LEFT_OUT:
        return None
    return " ".join([check, *(shlex.quote(f"--{'deselect' if '::' in each else 'ignore'}={each}") for each in failed)])
