"""Puts a model's or a user's text into Markdown and commit messages, masked, and so that nothing obeys it."""

import re

from onward.formats.secrets import redact
from onward.formats.text import one_line, printable

_SUBJECT_CHARS = 72
_REFERENCE = re.compile(r"(?i)#(?=\d)|\bGH-(?=\d)|/(?:issues|pull)/(?=\d)|(?<!\w)@(?=\w)")
"""With these, a forge closes an issue or notifies a person."""
_SKIP = re.compile(r"(?i)\[((?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]")


def code_span(text: str, limit: int = 200) -> str:
    text = one_line(redact(text), limit)
    fence = "`" * (1 + _most_backticks(text))
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def code_block(text: str, language: str) -> str:
    text = redact(printable(text))
    fence = "`" * max(3, 1 + _most_backticks(text))
    return f"{fence}{language}\n{text}\n{fence}"


def commit_line(text: str, limit: int = 200) -> str:
    """For the middle of a line, where it cannot be a trailer."""
    return one_line(_SKIP.sub(r"(\1)", _REFERENCE.sub(r"\g<0> ", one_line(redact(text), 2 * limit))), limit)


def commit_subject(text: str) -> str:
    """In quotes, if git could take its start for a comment, a patch or an order to squash."""
    line = commit_line(text, _SUBJECT_CHARS)
    is_plain = re.match(r"(?!(fixup|squash|amend)!|diff -|Index: )[\w`]", line)
    return line if is_plain else f'"{commit_line(text, _SUBJECT_CHARS - 2)}"'


def _most_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
