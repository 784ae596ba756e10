"""The globs of --edit, --read and --hide."""

import re
from collections.abc import Iterable
from pathlib import Path

from pathspec import PathSpec

from onward.errors import UsageError


class Globs:
    """Relative to the project, as in a shell: `*` stays within a folder and `**` crosses them.

    A folder stands for everything in it, `{a,b}` for either, and a leading `!` takes files out again.
    """

    def __init__(self, patterns: Iterable[str], root: Path) -> None:
        self.patterns = tuple(patterns)
        lines = [_anchored(each, root) for pattern in self.patterns for each in _alternatives(pattern)]
        try:
            self._spec = PathSpec.from_lines("gitignore", lines)
        except (ValueError, re.error):
            raise UsageError(f"Cannot read the globs {list(self.patterns)}. Write them like 'src/**/*.py'.") from None

    def __contains__(self, path: object) -> bool:
        # A file can have a name that reads as a glob, such as pages/[id].js.
        return path in self.patterns or self._spec.match_file(str(path))

    def __bool__(self) -> bool:
        return bool(self.patterns)


def _alternatives(pattern: str) -> list[str]:
    braces = re.search(r"\{([^{}]*,[^{}]*)\}", pattern)
    if braces is None or pattern.count("{") > 4:
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end() :]
    return [each for choice in braces[1].split(",") for each in _alternatives(before + choice + after)]


def _anchored(pattern: str, root: Path) -> str:
    negation = "!" if pattern.startswith("!") else ""
    path = Path(pattern.removeprefix("!"))
    if path.is_absolute() and path.is_relative_to(root):
        path = path.relative_to(root)
    return f"{negation}/{path.as_posix() if path.parts else '**'}"
