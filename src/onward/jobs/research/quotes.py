"""Decides whether a quotation is in a text."""

import re
import unicodedata

LEAST_CHARS = 12
"""A shorter quotation, such as a name or a year alone, would be found in a source that says something else."""
_TYPOGRAPHY = str.maketrans('"‘’‚“”„«»‐‑‒–—−', "'" * 9 + "-" * 6, "\u00ad\u200b\ufeff*`")
_BROKEN_WORD = re.compile(r"(?<=[^\W\d])-\s*(?=[^\W\d])")
_NEEDLESS_SPACE = re.compile(r" (?![a-z0-9])|(?<![a-z0-9]) ")
_INSIDE_A_WORD = re.compile(r"[a-z0-9]{2}|\d[.,]\d")


def is_too_short(quote: str) -> bool:
    return len(_trimmed(quote).encode(errors="replace")) < LEAST_CHARS


def is_quoted(quote: str, text: str) -> bool:
    """Word for word, whatever the case, the line breaks and the typography. It may not begin or end inside a word."""
    quote, text = _trimmed(quote), _plain(text)
    start = text.find(quote) if quote else -1
    while start >= 0:
        if not _splits_a_word(text, start) and not _splits_a_word(text, start + len(quote)):
            return True
        start = text.find(quote, start + 1)
    return False


def _splits_a_word(text: str, at: int) -> bool:
    around = (_INSIDE_A_WORD.match(text, start) for start in (at - 2, at - 1) if start >= 0)
    return any(found and found.end() > at for found in around)


def _trimmed(quote: str) -> str:
    return _plain(quote).strip("\"'.,;:。 ")


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).casefold()
    return _NEEDLESS_SPACE.sub("", " ".join(_BROKEN_WORD.sub("", text).split()))
