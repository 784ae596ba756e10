"""Estimates token counts without a tokenizer, erring on the high side."""

import json
import re
from functools import lru_cache

from onward.formats.text import clip
from onward.journal.records import Message
from onward.models.protocol import Request

_PIECE = re.compile(r" ?[A-Za-z]{1,8}|\d{1,2}|[ \t]{2,8}|\n|\S")
_FRAME = 12  # The role and the delimiters around a message or a call.


@lru_cache(maxsize=512)
def text_tokens(text: str) -> int:
    """Prose and code go by their length; numbers, symbols and other scripts cost more than that."""
    return max(len(text.encode(errors="replace")) // 3, len(_PIECE.findall(text))) + 1


def message_tokens(message: Message) -> int:
    calls = sum(_FRAME + text_tokens(json.dumps([c.name, c.call_id, c.arguments])) for c in message.tool_calls)
    thinking = text_tokens(json.dumps(message.native)) if message.native else 0
    return _FRAME + text_tokens(message.shown) + calls + thinking


def request_tokens(request: Request) -> int:
    return text_tokens(request.schemas() or "") + sum(map(message_tokens, request.messages))


def chars_within(text: str, tokens: int) -> int | None:
    """A limit for `clip` that brings `text` within `tokens`, or `None` if it fits as it is."""
    limit = min(len(text), max(tokens, 0) * 3)
    while limit and (needed := text_tokens(clip(text, limit))) > tokens:
        limit = min(limit - 1, limit * max(tokens, 0) // needed)
    return None if limit == len(text) else limit


def fit(text: str, tokens: int) -> str:
    limit = chars_within(text, tokens)
    return text if limit is None else clip(text, limit)
