"""What a check runs, as far as its text tells. Other files that it names may be the ones to mend."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

_WORD = r""""[^"]+"|'[^']+'|[^\s;&|<>()]+"""
_WRAPPER = r"\w+=\S*|env|time|timeout|nice|nohup|stdbuf|xvfb-run|-\S+|\d[\d.]*[smh]?"
_INTERPRETER = r"python[\d.]*|pypy3?|(?:ba|z)?sh|node|tsx|ruby|perl|php|run|exec"
_OPTION = r"(?:-[WXIor]|--require|--import|--with)\s+(?!\S+\.(?:py|sh)\b)\S+|-\S+"
_PROGRAM = re.compile(
    rf"""(?:(?:^|[;&|(\n])\s*(?:(?:{_WRAPPER})\s+)*|(?<![\w.-])(?:{_INTERPRETER})["']?\s+(?:(?:{_OPTION})\s+)*)"""
    rf"(?=({_WORD}))"
)
_GIVEN_TO_A_RUNNER = re.compile(r"(?<![\w.-])(?:py\.?test|unittest|jest|vitest|mocha|rspec|bats)\s([^;&|\n]*)")


def programs(command: str, root: Path) -> set[str]:
    """The paths that it may mean by each first word, by what an interpreter runs, and by what a test runner gets."""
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
