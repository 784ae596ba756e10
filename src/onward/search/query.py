"""Turns any text into a valid FTS5 query."""

import re
from itertools import pairwise

_MOST_CHARS = 2000
_MOST_TERMS = 64
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"  # Thai, Lao, kana, Han and Hangul
_UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")
_WORD = re.compile(rf"[{UNSPACED}]+|[^\W_{UNSPACED}]+")
COMMON = frozenset(
    "a an and are as at be by did do does for from had has have how in is it its of on or that the this to was were "
    "what when where which who whom whose why with".split()
)


def spaced(text: str) -> str:
    """`text` as it is indexed. FTS5 would take a whole Chinese sentence for one word."""
    return text if text.isascii() else _UNSPACED_RUN.sub(lambda run: f" {' '.join(run[0])} ", text)


def terms(text: str) -> list[str]:
    """The words of `text` that tell it from other text. In a script without spaces, each pair of characters is one."""
    found: list[str] = []
    for word in _WORD.findall(text.lower()):
        found += map(" ".join, pairwise(word)) if len(word) > 1 and _UNSPACED_RUN.match(word) else [word]
    return [term for term in dict.fromkeys(found) if term not in COMMON]


def match_any(text: str) -> str | None:
    """A query for any of the words in `text`, or `None` if it has none. Operators count as plain words."""
    text = text[:_MOST_CHARS].lower()
    single = (terms(text) or _WORD.findall(text))[:_MOST_TERMS]
    # Words that stand together in the query, as in "ERR-42" or a quoted line, count once more where they do so.
    together = [" ".join(_WORD.findall(spaced(chunk))) for chunk in (text, *text.split()[:_MOST_TERMS])]
    phrases = [phrase for phrase in together if 0 < phrase.count(" ") < _MOST_TERMS]
    return " OR ".join(f'"{phrase}"' for phrase in dict.fromkeys(single + phrases)) or None
