"""Puts text into a shell command so that it stays text, wherever in the command it stands."""

import re
import shlex
from collections.abc import Callable

_MARK = re.compile(r"""\\.?|\$\(|['"()`]""", re.DOTALL)


def substitute(command: str, pattern: str, text_for: Callable[[re.Match[str]], str]) -> str:
    """Like `re.sub`. Inside quotes, it closes them around the text."""

    def quoted(match: re.Match[str]) -> str:
        text = text_for(match)
        if (word := shlex.quote(text)) == text:
            return text
        quote = _open_quote(command[: match.start()])
        return f"{quote}{word}{quote}"

    return re.sub(pattern, quoted, command)


def _open_quote(start: str) -> str:
    """The kind of quote that is open after the start of a command, if any."""
    opened, position = [""], 0
    while found := _MARK.search(start, position):
        mark, inside, position = found[0], opened[-1], found.end()
        if inside == "'" and mark != "'":
            position = found.start() + 1  # Not even a backslash counts here.
        elif mark == {"(": ")"}.get(inside, inside):
            opened.pop()
        elif mark in ("$(", "`") or (mark in ("'", '"', "(") and inside != '"'):
            opened.append(mark[-1])
    return opened[-1] if opened[-1] in ("'", '"') else ""
