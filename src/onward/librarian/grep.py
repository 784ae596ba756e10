"""Finds lines by a regular expression. It runs in a worker, since a pattern can take for ever."""

import re
from itertools import islice
from pathlib import Path

from onward.formats.text import split_lines
from onward.librarian.pointers import Pointer
from onward.librarian.tree import read


def matching_lines(search: tuple[Path, list[str], re.Pattern[str], int]) -> list[Pointer]:
    root, paths, pattern, limit = search
    found = (
        Pointer(path, number, number, text=line)
        for path in paths
        for number, line in enumerate(split_lines(read(root, path)), 1)
        if pattern.search(line.rstrip("\r\n"))
    )
    return list(islice(found, limit))
