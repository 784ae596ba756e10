"""Cuts text into passages where a reader would pause, and finds the part of one that a query is about."""

import re
from collections.abc import Iterator

from onward.search.query import terms

_LONGEST = 800
_PAUSES = ("\n\n", "\n", ". ", "。", "; ", ", ", " ")
_SENTENCE_START = re.compile(r"(?<=[.!?] )|(?<=[\n。])")


def passages(text: str) -> Iterator[tuple[int, str]]:
    """Each with its offset. Together they are the whole text."""
    start = 0
    while start < len(text):
        end = start + _pause(text[start : start + _LONGEST + 1], _LONGEST)
        yield start, text[start:end]
        start = end


def excerpt(text: str, query: str, chars: int) -> str:
    """The stretch of about `chars` characters with the most of the query in it, from a sentence's start if it can."""
    if len(text) <= chars:
        return text
    lowered = text.lower()
    stems = [term.replace(" ", "")[:6] for term in terms(query[:500])] or [query.strip().lower()]
    starts = [0, *(each.start() for each in _SENTENCE_START.finditer(text))]
    starts += [max(lowered.find(stem) - chars // 4, 0) for stem in stems]

    def worth(at: int) -> int:
        """A match in the first half counts twice, since what is wanted usually follows the words asked for."""
        return sum(len(stem) for stem in stems for length in (chars, chars // 2) if stem in lowered[at : at + length])

    start = max(starts, key=worth)
    end = start + chars
    return ("…" if start else "") + text[start:end].strip() + ("…" if end < len(text) else "")


def _pause(text: str, limit: int) -> int:
    if len(text) <= limit:
        return len(text)
    for pause in _PAUSES:
        if (at := text.rfind(pause, limit // 3, limit)) >= 0:
            return at + len(pause)
    return limit
