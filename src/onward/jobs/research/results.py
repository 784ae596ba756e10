"""Hits and passages as the model is shown them."""

import re

from onward.formats.text import one_line
from onward.memory.tokens import head, text_tokens
from onward.search.index import Hit, Index, Source
from onward.search.passages import excerpt

HEADING = re.compile(r"^\[(.+?)\]: ", re.MULTILINE)


def heading(source: str, title: str) -> str:
    return f"[{source}]: {title}"


def listed(hit: Hit, query: str, tokens: int) -> str:
    title = heading(hit.source, one_line(hit.title, 100))
    tokens = max(tokens - text_tokens(title) - 4, 15)
    text = " ".join(hit.text.split())
    return f"{title}\n  {excerpt(text, query, len(head(text, tokens)))}"


def best_passages(index: Index, source: Source, goal: str, tokens: int, repeats: int) -> str:
    """The best that fit, in the order of the text. Each repeat of the call goes on to the next best."""
    ranked = index.search(goal, 60 * (repeats + 1), source.name) or index.beginning(source.name, 60 * (repeats + 1))
    chosen: list[Hit] = []
    for _ in range(repeats + 1):
        chosen, left = [], tokens
        while ranked and ((left := left - text_tokens(ranked[0].text) - 3) >= 0 or not chosen):
            chosen.append(ranked.pop(0))
    if not chosen:
        return "No more passages match. Try another goal."
    text, end = "", 0
    for hit in sorted(chosen, key=lambda hit: hit.start):
        text += ("" if hit.start == end else "\n[…]\n") + excerpt(hit.text, goal, len(head(hit.text, tokens)))
        end = hit.start + len(hit.text)
    more = "Repeat the call for the next best." if ranked else "Another goal gives other passages."
    return f"{text.strip()}\n[Part of {source.length:,} characters. {more}]"
