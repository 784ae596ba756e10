"""Turns any text into a valid FTS5 query."""

import re

MAX_WORDS = 32


def match_any(text: str) -> str | None:
    """A query for any of the words in `text`, or `None` if it has none. Operators count as plain words."""
    words = list(dict.fromkeys(re.findall(r"\w+", text.lower())))[:MAX_WORDS]
    return " OR ".join(f'"{word}"' for word in words) or None
