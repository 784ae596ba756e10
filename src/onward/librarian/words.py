"""The terms of code and of questions about it. `parseHeader`, `parse_header` and "parsing headers" all meet."""

import re
from functools import lru_cache
from itertools import pairwise

from onward.search.query import COMMON, UNSPACED

IDENTIFIER = re.compile(r"[^\W\d]\w{1,79}")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
_UNSPACED = re.compile(f"[{UNSPACED}]+")
_ENDING = re.compile(r"(?<=...)(ications?|ations?|ions?|ing|ers?|ors?|ies|ied|e[sd]?|y|(?<![su])s)$")


@lru_cache(maxsize=1 << 17)
def terms_of(identifier: str) -> tuple[str, ...]:
    """The stem of each of its words and, if there are several, the whole."""
    if not identifier.isascii() and _UNSPACED.search(identifier):
        pairs = ["".join(pair) for run in _UNSPACED.findall(identifier) for pair in pairwise(run)]
        return (*pairs, *(term for rest in _UNSPACED.split(identifier) for term in terms_of(rest)))
    parts = [part.lower() for part in _PART.findall(identifier)]
    stems = tuple(_stem(part) for part in parts if len(part) > 1 and part not in COMMON)
    joined = whole(identifier)
    return stems if parts == [joined] or not joined else (*stems, joined)


def terms(text: str) -> list[str]:
    return [term for identifier in IDENTIFIER.findall(text) for term in terms_of(identifier)]


def whole(identifier: str) -> str:
    return identifier.lower().replace("_", "")


def _stem(word: str) -> str:
    stem = _ENDING.sub("", word)
    return stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] else stem
