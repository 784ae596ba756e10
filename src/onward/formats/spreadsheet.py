"""Writes rows for a spreadsheet, in which text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from onward.formats.text import printable

_FORMULA = re.compile("""(^|[;,])(?=[\\s"\ufeff\u200b]*[=+\\-@＝＋－＠])""")
"""Also after a separator, since a spreadsheet may cut the line at another one than ours."""


def as_table(columns: Sequence[str], rows: Sequence[Mapping[str, object]], separator: str) -> str:
    """One line for each row. Numbers stay numbers, and what could begin a formula gets a ' in front."""
    stream = io.StringIO()
    lines = [columns, *([row.get(name) for name in columns] for row in rows)]
    csv.writer(stream, delimiter=separator, lineterminator="\n").writerows(map(_cell, line) for line in lines)
    return stream.getvalue()


def _cell(value: object) -> object:
    if not isinstance(value, str) or re.fullmatch(r"-[0-9]+(\.[0-9]+)?", value):
        return value
    return _FORMULA.sub(r"\1'", " ".join(printable(value).split()))
