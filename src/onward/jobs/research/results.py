"""Hits and passages as the model is shown them."""

import re
from collections.abc import Sequence
from itertools import accumulate

from onward.formats.documents.notation import table_header
from onward.formats.text import one_line
from onward.models.tokens import head, text_tokens
from onward.search.index import Hit, Index, Source
from onward.search.query import best_sentence, excerpt

HEADING = re.compile(r"^\[(.+?)\]: ", re.MULTILINE)
_LOOK_BACK = (2_000, 4_000_000)
_LONGEST_HEADER = 600
_HIT_TOKENS = 180
_AROUND_A_HIT = 6
_STRETCH_CHARS = 150
_BREAK = re.compile(r"\n\s*\n|\n(?=[|#*-])")


def heading(source: str, title: str) -> str:
    return f"[{source}]: {title}"


def listed(hits: Sequence[Hit], query: str, tokens: int, most: int, repeats: int) -> list[str]:
    """Up to `most` hits. Where room is short there are fewer, so that each shows a sentence that can be quoted.

    Each repeat of the call goes on after those that the one before has listed.
    """
    needs, page = [_least_tokens(hit, query) for hit in hits], range(0)
    for _ in range(repeats + 1):
        fitting = sum(total <= tokens for total in accumulate(needs[page.stop : page.stop + most]))
        page = range(page.stop, min(page.stop + max(fitting, 1), len(hits)))
    spare = (tokens - sum(needs[at] for at in page)) // max(len(page), 1)
    return [_shown(hits[at], query, max(min(needs[at] + spare, _HIT_TOKENS), needs[at] + min(spare, 0))) for at in page]


def _least_tokens(hit: Hit, query: str) -> int:
    text = _flat(hit)
    start, end = best_sentence(text, query) or (0, _STRETCH_CHARS)
    return text_tokens(_title(hit)) + text_tokens(text[start:end]) + _AROUND_A_HIT


def _shown(hit: Hit, query: str, tokens: int) -> str:
    text, tokens = _flat(hit), max(tokens - text_tokens(_title(hit)) - _AROUND_A_HIT, 15)
    start, end = best_sentence(text, query) or (0, 0)
    chars = max(len(head(text, tokens)), end - start if text_tokens(text[start:end]) <= tokens else 0)
    return f"{_title(hit)}\n  {' '.join(excerpt(text, query, chars).split())}"


def _title(hit: Hit) -> str:
    return heading(hit.source, one_line(hit.title, 100))


def _flat(hit: Hit) -> str:
    """A sentence may be wrapped over lines, while a blank line or a table's row ends one."""
    return "\n".join(" ".join(part.split()) for part in _BREAK.split(hit.text.strip()))


def best_passages(index: Index, source: Source, goal: str, tokens: int, repeats: int) -> str:
    """The best that fit, in the order of the text. Each repeat of the call goes on to the next best."""
    ranked = index.search(goal, 60 * (repeats + 1), source.name) or index.beginning(source.name, 60 * (repeats + 1))
    chosen: list[Hit] = []
    for _ in range(repeats + 1):
        chosen, left = [], tokens
        while ranked and (
            (left := left - text_tokens(_header(index, ranked[0]) + ranked[0].text) - 6) >= 0 or not chosen
        ):
            chosen.append(ranked.pop(0))
    if not chosen:
        return "No more passages match. Try another goal."
    text, end = "", 0
    for hit in sorted(chosen, key=lambda hit: hit.start):
        if hit.start != end:
            text += "\n[…]\n" + (f"{header}\n[…]\n" if (header := _header(index, hit)) else "")
        text += excerpt(hit.text, goal, len(head(hit.text, tokens)))
        end = hit.start + len(hit.text)
    more = "Repeat the call for the next best." if ranked else "Another goal gives other passages."
    return f"{text.strip()}\n[Part of {source.length:,} characters. {more}]"


def _header(index: Index, hit: Hit) -> str:
    """Rows from the middle of a table mean nothing without its first."""
    for reach in _LOOK_BACK:
        before = index.read(hit.source, max(hit.start - reach, 0), hit.start)
        header = table_header(before, hit.text)
        if not header or before.find(header) > before.find("\n") + 1:  # Else the table may begin further back.
            break
    return header[:_LONGEST_HEADER]
