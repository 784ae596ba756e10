"""Estimates token counts without a tokenizer, erring on the high side, and corrects them by the provider's."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Self

from onward.config.settings import DEFAULT_CONTEXT_TOKENS
from onward.formats.text import clip
from onward.journal.records import Message, Usage
from onward.models.protocol import ModelInfo, Request

# A small vocabulary spends two tokens on a Chinese character, so the empty match makes those count twice.
_PIECE = re.compile(r" ?[A-Za-z]{1,8}|\d{1,2}|[ \t]{2,8}|\n|(?=[\u0900-\U0010ffff])|\S")
FRAME = 12
"""For the role and the delimiters around a message or a call."""
_LONGEST_CACHED = 50_000
_MARGIN = 0.97
_LEAST_BELIEVABLE = 0.25  # Some servers count nothing, or only what they had not cached.
LARGEST_DEFAULT_CEILING = 128_000
"""Longer prompts get a model's worse attention, and some providers' higher price."""
_FULL_PROMPTS_IN_DOLLARS, _FULL_PROMPTS_IN_TOKENS = 15, 60
"""A budget must hold so many prompts at the ceiling. Cached tokens are cheap, but count in full as tokens."""


def text_tokens(text: str) -> int:
    """Prose and code go by their length; numbers, symbols and other scripts cost more than that."""
    return _cached(text) if len(text) <= _LONGEST_CACHED else _estimate(text)


def _estimate(text: str) -> int:
    return max(len(text.encode(errors="replace")) // 3, _PIECE.subn("", text)[1]) + 1


_cached = lru_cache(maxsize=2048)(_estimate)


def message_tokens(message: Message) -> int:
    calls = sum(FRAME + json_tokens([call.name, call.call_id, call.arguments]) for call in message.tool_calls)
    return FRAME + text_tokens(message.shown) + calls + (json_tokens(message.native) if message.native else 0)


def json_tokens(value: object) -> int:
    return text_tokens(json.dumps(value, ensure_ascii=False, default=str))


def request_tokens(request: Request) -> int:
    return text_tokens(request.schemas() or "") + sum(map(message_tokens, request.messages))


def chars_within(text: str, tokens: int, shorten: Callable[[int], str] | None = None) -> int | None:
    """A limit for `shorten`, by default `clip`, that brings `text` within `tokens`. `None` if it fits as it is."""
    shorten = shorten or partial(clip, text)
    limit = min(len(text), max(tokens, 0) * 3)
    while limit and (needed := text_tokens(shorten(limit))) > tokens:
        limit = min(limit - 1, limit * max(tokens, 0) // needed)
    return None if limit == len(text) else limit


def shortened(message: Message, step: int, tokens: int) -> Message:
    """`message`, of which a prompt shows only as much of the head and the tail as fits, and how to get the rest."""
    limit = chars_within(message.text, tokens, lambda limit: replace(message, step=step, shown_chars=limit).shown)
    return message if limit is None else replace(message, step=step, shown_chars=limit)


def fit(text: str, tokens: int) -> str:
    limit = chars_within(text, tokens)
    return text if limit is None else clip(text, limit)


def head(text: str, tokens: int) -> str:
    """As much of the start of `text` as fits, and at least a character."""
    limit = chars_within(text, tokens, lambda limit: text[:limit])
    return text if limit is None else text[: max(limit, 1)]


def ceiling_for_code(model: ModelInfo, max_cost: float | None, token_budget: int | None) -> int:
    """The default ceiling of a job that works on code: as much as the model is known to take, and the run can pay.

    A model that runs on this machine reads slowly, so it keeps the usual one. One with a price only sits behind a
    gateway here.
    """
    least = min(DEFAULT_CONTEXT_TOKENS, model.window or DEFAULT_CONTEXT_TOKENS)
    if model.window is None or (model.local and not model.price):
        return least
    limits = [LARGEST_DEFAULT_CEILING, model.window * 3 // 4]
    if token_budget is not None:
        limits.append(token_budget // _FULL_PROMPTS_IN_TOKENS)
    if max_cost is not None and model.price and (dollars := model.price(Usage(uncached_tokens=1000))):
        limits.append(1000 * int(max_cost / _FULL_PROMPTS_IN_DOLLARS / dollars))
    return max(min(limits), least)


def after_overflow(tokens: int) -> int:
    """The ceiling from now on, since the provider has refused a prompt of this size."""
    return tokens * 2 // 3


@dataclass(frozen=True)
class TokenCalibration:
    """The latest prompt, as it was estimated and as the provider counted it."""

    estimated: int = 0
    counted: int = 0
    unseen: int = 0
    """Thinking in the reply that the provider will count again, but did not show."""

    @classmethod
    def of(cls, estimated: int, reply: Message, usage: Usage) -> Self:
        unseen = max(usage.output_tokens - message_tokens(reply), 0) if reply.native else 0
        return cls(estimated, usage.input_tokens, unseen)

    def limit(self, ceiling: int) -> int:
        """The estimate up to which that prompt may grow. What was sent is known, so only the rest is a guess."""
        if self.counted <= self.estimated * _LEAST_BELIEVABLE or not self.estimated:
            return ceiling
        # A larger ratio than this comes from text that we do not see, and that does not grow.
        rate = min(max(self.counted / self.estimated, 1), 3)
        return int(self.estimated + (ceiling * _MARGIN - self.counted - self.unseen) / rate)

    def ceiling(self, ceiling: int) -> int:
        """The ceiling, in estimated tokens, for a new conversation. It moves in steps, so that openings recur."""
        if self.counted <= self.estimated or not self.estimated:
            return ceiling
        step = max(ceiling // 20, 1)
        return min(max(replace(self, unseen=0).limit(ceiling) // step, 1) * step, ceiling)
