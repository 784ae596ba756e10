"""Turns any text into a valid FTS5 query, and cuts text into the passages that a query finds."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise, zip_longest

_MOST_CHARS = 2000
_MOST_TERMS = 64
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"  # Thai, Lao, kana, Han and Hangul
_UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")
_WORD = re.compile(rf"[{UNSPACED}]+|[^\W_{UNSPACED}]+")
COMMON = frozenset(
    "a an and are as at be by did do does for from had has have how in is it its of on or that the this to was were "
    "what when where which who whom whose why with".split()
)
_LONGEST = 800
_PAUSES = ("\n\n", "\n", ". ", "。", "; ", ", ", " ")
_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|Jr|No|vs))(?<!\bMrs)[.!?][\"”’)]*[ \t]+(?![a-z])|[\n。]\s*"
)  # Not after an initial or a title.
_LONGEST_SENTENCE = 500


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


def passages(text: str) -> Iterator[tuple[int, str]]:
    """Each with its offset. Together they are the whole text."""
    start = 0
    while start < len(text):
        end = start + _pause(text[start : start + _LONGEST + 1], _LONGEST)
        yield start, text[start:end]
        start = end


def sentences(text: str) -> list[tuple[int, int]]:
    """The start and the end of each sentence or line. Together they are the whole text."""
    return list(pairwise(dict.fromkeys([0, *(each.end() for each in _SENTENCE_END.finditer(text)), len(text)])))


def best_sentence(text: str, query: str) -> tuple[int, int] | None:
    """The start and the end of the first with the most of the query in it, unless that is too long to be one."""
    stems = _stems(query)
    start, end = max(sentences(text), key=lambda span: _matched(stems, text[span[0] : span[1]].lower()), default=(0, 0))
    return (start, end) if end - start <= _LONGEST_SENTENCE else None


def excerpt(text: str, query: str, chars: int) -> str:
    """At most `chars` characters with the most of the query in them: whole sentences, if the best one fits."""
    if len(text) <= chars:
        return text
    best = best_sentence(text, query)
    if not best or len(text[best[0] : best[1]].strip()) > chars:
        return _stretch(text, query, chars)
    spans, (start, end) = sentences(text), best
    # What is wanted usually follows the words asked for, but the sentence before may say whom they are about.
    later = [span for span in spans if span[0] >= end]
    earlier = [span for span in reversed(spans) if span[1] <= start]
    for first, last in filter(None, chain.from_iterable(zip_longest(later, earlier))):
        if (first == end or last == start) and max(end, last) - min(start, first) <= chars:
            start, end = min(start, first), max(end, last)
    return ("… " if start else "") + text[start:end].strip() + (" …" if end < len(text) else "")


def _stretch(text: str, query: str, chars: int) -> str:
    lowered, stems = text.lower(), _stems(query)
    starts = [start for start, _ in sentences(text)] + [max(lowered.find(stem) - chars // 4, 0) for stem in stems]

    def worth(at: int) -> int:
        """A match in the first half counts twice, since what is wanted usually follows the words asked for."""
        return sum(_matched(stems, lowered[at : at + length]) for length in (chars, chars // 2))

    start = max(starts, key=worth)
    end = start + chars
    return ("…" if start else "") + text[start:end].strip() + ("…" if end < len(text) else "")


def _stems(query: str) -> list[str]:
    return [term.replace(" ", "")[:6] for term in terms(query[:500])] or [query.strip().lower()]


def _matched(stems: list[str], lowered: str) -> int:
    return sum(len(stem) for stem in stems if stem in lowered)


def _pause(text: str, limit: int) -> int:
    if len(text) <= limit:
        return len(text)
    for pause in _PAUSES:
        if (at := text.rfind(pause, limit // 3, limit)) >= 0:
            return at + len(pause)
    return limit
