"""The user's commands: what their text tells, and how one is run in the sandbox."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from onward.config.optimize import OptimizeSettings
from onward.formats.file_kinds import is_dependency
from onward.formats.secrets import redact
from onward.formats.text import clip, one_line, without_colour
from onward.journal.records import Details, Evaluation
from onward.study.runners import past_failures, with_tests
from onward.workspace.project import Project
from onward.workspace.sandbox.process import Caps, CommandResult
from onward.workspace.sandbox.sandbox import Sandbox, SandboxSession

_LOG_CHARS = 16_000
_MASKED_CHARS = 80_000  # So much more that a secret which this cuts through is not in the log.

_WORD = r""""[^"]+"|'[^']+'|[^\s;&|<>()]+"""
_WRAPPER = r"\w+=\S*|env|time|timeout|nice|nohup|stdbuf|xvfb-run|-\S+|\d[\d.]*[smh]?"
_INTERPRETER = r"python[\d.]*|pypy3?|(?:ba|z)?sh|node|tsx|ruby|perl|php|run|exec"
_OPTION = r"(?:-[WXIor]|--require|--import|--with)\s+(?!\S+\.(?:py|sh)\b)\S+|-\S+"
_PROGRAM = re.compile(
    rf"""(?:(?:^|[;&|(\n])\s*(?:(?:{_WRAPPER})\s+)*|(?<![\w.-])(?:{_INTERPRETER})["']?\s+(?:(?:{_OPTION})\s+)*)"""
    rf"(?=({_WORD}))"
)
_GIVEN_TO_A_RUNNER = re.compile(r"(?<![\w.-])(?:py\.?test|unittest|jest|vitest|mocha|rspec|bats)\s([^;&|\n]*)")


def run_watched(
    sandbox: Sandbox, session: SandboxSession, command: str, caps: Caps, variables: Mapping[str, str] | None = None
) -> tuple[CommandResult, str | None]:
    """Its outcome, and a failure if it has written outside its copy of the project. Every job's commands run here."""
    with sandbox.watching() as outside:
        outcome = session.run(command, caps, variables)
    if outside:
        return outcome, f"changed {one_line(min(outside), 200)}, which is outside its copy of the project"
    return outcome, None


def run_on(
    sandbox: Sandbox, tree: str, command: str, seconds: float, *, is_check: bool, warming: bool = False
) -> Evaluation:
    """One command on a fresh copy of `tree`, with no build and no metric. Only a check sees the hidden files."""
    project, command = sandbox.project, past_failures(command) if is_check else command
    with sandbox.changed_to(tree) as layer, sandbox.session([layer], holdout=is_check, warming=warming) as session:
        outcome, escaped = run_watched(sandbox, session, command, sandbox.widest_caps(seconds))
        overwritten = sorted(session.written() & {*project.snapshot, *project.changes(tree)})
    details = Details(outcome.status, overwritten=overwritten)
    return Evaluation(
        "check",
        tree,
        seed=0,
        failure=escaped or outcome.failure,
        metrics={"wall_seconds": outcome.seconds, "peak_mb": outcome.peak_mb},
        details=with_tests(details, outcome) if is_check else details,
        log=log_of(outcome),
    )


def words(*commands: str | None) -> set[str]:
    """The words of shell commands, among which are the files that they name."""
    found = re.findall(r"""[^\s"'=;&|<>()]+""", " ".join(filter(None, commands)))
    return {word.removeprefix("./") for word in found}


def log_of(outcome: CommandResult) -> str:
    """Mostly the end of each stream, masked, and of a progress bar only its last state."""
    streams = (redact(without_colour(clip(text, _MASKED_CHARS))) for text in (outcome.stdout, outcome.stderr))
    log = "\n".join(clip(text, _LOG_CHARS // 2, head=0.25).strip() for text in streams)
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in log.split("\n")).strip()


def quoted_tail(log: str, lines: int = 6) -> list[str]:
    """The end of a log, set off for an error message."""
    return [f"  | {one_line(line, 200)}" for line in log.split("\n") if line.strip()][-lines:]


def programs(command: str, root: Path) -> set[str]:
    """What a command runs: each first word, what an interpreter is given, and what a test runner is given.

    Other files that it names may be the ones to mend.
    """
    # With doctests, a runner is given the very code to mend.
    given = "" if "doctest" in command else " ".join(_GIVEN_TO_A_RUNNER.findall(command))
    tests = [each.partition("::")[0] for each in re.findall(_WORD, given)]
    names = {each.strip("\"'").removeprefix(f"{root}/") for each in (*_PROGRAM.findall(command), *tests)}
    for module in (*re.findall(r"-m\s+([\w.]+)", command), *(tests if "unittest" in command else ())):
        parts = module.split(".")
        names |= {f"{'/'.join(parts[:end])}.py" for end in range(1, len(parts) + 1)}
    return {PurePosixPath(folder, name).as_posix() for name in names for folder in _working_folders(command)}


def import_folders(command: str, run: Iterable[str]) -> set[str]:
    """Where Python looks before it looks in its own library. Each is empty, or ends in a slash."""
    listed = [each for paths in re.findall(r"PYTHONPATH=(\S+)", command) for each in paths.strip("\"'").split(":")]
    folders = {PurePosixPath(start, each) for start in _working_folders(command) for each in (".", *listed)}
    folders |= {PurePosixPath(path).parent for path in run if path.endswith(".py")}
    return {f"{each}/".removeprefix("./") for each in folders}


def _working_folders(command: str) -> list[str]:
    return [".", *(each.strip("\"'") for each in re.findall(rf"\bcd\s+({_WORD})", command))]


def only_for_the_holdout(project: Project, settings: OptimizeSettings) -> list[Path]:
    """The data that only --holdout names, and that a read could not reach since it is outside the snapshot."""
    root, used = project.root, words(settings.build, settings.run, settings.check)
    visible = project.paths(project.original)
    needed = {Path(os.path.normpath(root / each)) for each in (*used, *visible)}
    needed |= {parent for path in needed for parent in path.parents}
    names = words(settings.holdout) - used - programs(settings.holdout or "", root) - {"/dev/null", "/tmp"}
    named = {Path(os.path.normpath(root / os.path.expanduser(name))) for name in names} - needed
    found = [path for path in named if os.path.exists(path) and not any(map(is_dependency, (path, *path.parents)))]
    # The history has those that git tracks, but that are too large for the snapshot.
    return [*found, *(path.resolve() for path in found), root / ".git"] if found else []
