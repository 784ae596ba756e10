"""A patch as files and numbered lines."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from onward.formats.text import clip

MOST_LINES = 3000
_LONGEST_LINE = 2000
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_KINDS = {"+": "added", "-": "removed", " ": "same"}


class Line(NamedTuple):
    kind: str
    text: str
    old: int | str = ""
    new: int | str = ""


@dataclass
class File:
    path: str
    lines: list[Line] = field(default_factory=list)

    def count(self, kind: str) -> int:
        return sum(each.kind == kind for each in self.lines)


def files_in(patch: str) -> list[File]:
    """Hunks are read by their lengths, since a changed line can look like a header."""
    files, lines, before = list[File](), patch.replace("\r\n", "\n").removesuffix("\n").split("\n"), ""
    old = new = old_end = new_end = 0
    for text in lines[:MOST_LINES]:
        if (old < old_end or new < new_end) and (kind := _KINDS.get(text[:1])):
            numbers = (old if kind != "added" else "", new if kind != "removed" else "")
            files[-1].lines.append(Line(kind, clip(text, _LONGEST_LINE), *numbers))
            old, new = old + (kind != "added"), new + (kind != "removed")
        elif text.startswith("--- "):
            before = text
        elif text.startswith("+++ "):
            name = (before if text == "+++ /dev/null" else text)[4:].strip('"\t')
            files.append(File(name[2:]))
        elif text.startswith("diff --git "):
            old = old_end = new = new_end = 0
        elif files and (hunk := _HUNK.match(text)):
            old, new = int(hunk[1]), int(hunk[3])
            old_end, new_end = old + int(hunk[2] or 1), new + int(hunk[4] or 1)
            files[-1].lines.append(Line("note", clip(text, _LONGEST_LINE)))
        elif text.startswith("GIT binary patch"):
            files.append(File("a binary file"))
    if len(lines) > MOST_LINES and files:
        files[-1].lines.append(Line("note", f"{len(lines) - MOST_LINES:,} more lines. `onward diff` has them all."))
    return files
