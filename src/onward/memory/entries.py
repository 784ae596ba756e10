"""An app's message in no library's format: its text and size, and how it is shortened or joined to others."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from onward.journal.records import Message, ToolCall
from onward.models.tokens import FRAME, json_tokens, message_tokens, shortened

Block = dict[str, Any]

THINKING = {"thinking", "redacted_thinking", "reasoning", "reasoning_content"}
_CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
_PICTURE_TOKENS = 1600  # About the most that providers charge for one.
_PICTURES = {"image", "image_url", "input_image", "computer_screenshot", "image_generation_call"}
_MEDIA = {*_PICTURES, "audio", "input_audio", "video", "video_url", "media", "file", "input_file", "document"}
_CALLS = {"tool_use", "tool_call", "function_call", "invalid_tool_call"}
_TEXTS = {"text", "input_text", "output_text"}


@dataclass(frozen=True, eq=False)
class Entry:
    """One message of the user's, one whole reply, or one tool result, however an API groups them."""

    role: Literal["system", "user", "assistant", "tool"]
    blocks: Sequence[Block] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    reasoning: Sequence[object] = ()
    """Thinking that stands beside the content."""
    source: Any = None
    """What the app has given. It is sent on as it is, unless the entry is `rewritten`."""
    rewritten: bool = False
    lasting: bool = False
    """Whether it stays in force when its step has left the prompt, as a change of tools does."""
    own_identity: bytes | None = None

    @property
    def is_said(self) -> bool:
        return self.role in ("system", "user")

    @cached_property
    def record(self) -> Message:
        """The text and the calls. A picture or a file leaves its kind, and thinking leaves nothing."""
        text = "\n".join(filter(None, map(_as_text, self.blocks)))
        return Message("user" if self.is_said else self.role, text, self.calls, self.call_id)

    @cached_property
    def media(self) -> list[Block]:
        return [block for block in self.blocks if _is_media(block)]

    @cached_property
    def tokens(self) -> int:
        thinking = [*(block for block in self.blocks if block.get("type") in THINKING), *self.reasoning]
        unread = sum(map(_media_tokens, self.media)) + (json_tokens(thinking) if thinking else 0)
        return message_tokens(self.record) + unread

    @property
    def identity(self) -> bytes:
        """The same after a client has moved its cache marks, dropped thinking, or turned a string into blocks."""
        if self.own_identity is not None:
            return self.own_identity
        text, calls = self.record.text, [(call.name, call.arguments) for call in self.calls]
        rest = json.dumps([self.role, len(text), calls, list(map(unmarked, self.media))], sort_keys=True)
        return (rest + text).encode()

    @property
    def content(self) -> str | list[Block]:
        """A string if nothing is lost that way, since some servers take no blocks."""
        if len(self.blocks) == 1 and self.blocks[0].keys() == {"type", "text"}:
            return str(self.blocks[0]["text"])
        return list(self.blocks)


def as_blocks(content: Any) -> list[Block]:
    parts = content if isinstance(content, list) else [] if content is None else [content]
    return [part if isinstance(part, dict) else {"type": "text", "text": str(part)} for part in parts]


def said(text: str) -> Entry:
    return Entry("user", as_blocks(text), rewritten=True)


def tokens(*entries: Entry) -> int:
    return sum(each.tokens for each in entries)


def unmarked(block: Block) -> Block:
    return {key: value for key, value in block.items() if key not in _CACHE_MARKS}


def within(entry: Entry, step: int, text_tokens: int, all_tokens: int) -> Entry:
    """With its text cut to its head and tail, and without the pictures and files that go beyond `all_tokens`."""
    if entry.tokens <= min(text_tokens, all_tokens):
        return entry
    media, whole = entry.media, entry.record
    cut = shortened(whole, step, text_tokens)
    left, kept = all_tokens - message_tokens(cut), []
    for block in media:
        if (left := left - _media_tokens(block)) >= 0:
            kept.append(block)
    if cut.shown_chars is None and len(kept) == len(media):
        return entry
    if len(kept) < len(media):
        note = f"\n[{len(media) - len(kept)} of {len(media)} attachments did not fit.]"
        cut = shortened(replace(whole, text=whole.text + note), step, text_tokens)
    return replace(entry, blocks=_marked([*as_blocks(cut.shown), *kept], entry.blocks), rewritten=True)


def plain(reply: Entry) -> Entry:
    """A reply without its thinking, which is signed together with the messages before it."""
    blocks = [block for block in reply.blocks if block.get("type") not in THINKING]
    if not reply.calls and not reply.record.text.strip():
        return Entry("assistant", as_blocks("(empty)"), rewritten=True)
    return replace(reply, blocks=blocks, reasoning=(), rewritten=True)


def joined(*parts: Entry) -> Entry:
    """One message of the user's, since many chat templates insist that the roles alternate."""
    given = [block for part in parts for block in part.blocks]
    blocks = [block for block in given if block.get("type") not in _TEXTS or _as_text(block).strip()]
    if all(block.get("type") in _TEXTS for block in blocks):
        blocks = _marked(as_blocks("\n\n".join(map(_as_text, blocks)) or "(empty)"), given)
    return Entry("user", blocks, rewritten=True)


def _marked(blocks: list[Block], replaced: Sequence[Block]) -> list[Block]:
    """The last cache mark of the blocks that these replace goes to their end, so there are never more marks."""
    marks = {key: block[key] for block in replaced for key in _CACHE_MARKS if block.get(key)}
    return [*map(unmarked, blocks[:-1]), blocks[-1] | marks]


def _is_media(block: Block) -> bool:
    source = block.get("source")
    return block.get("type") in _MEDIA and not (isinstance(source, dict) and source.get("type") in ("text", "content"))


def _media_tokens(block: Block) -> int:
    """Only the provider knows what a file costs, and its count corrects this guess from the next step on."""
    size = 0 if block["type"] in _PICTURES else len(str(unmarked(block))) // 100
    return FRAME + max(size, _PICTURE_TOKENS)


def _as_text(block: Block) -> str:
    kind = block.get("type")
    if kind in THINKING or kind in _CALLS:
        return ""
    if isinstance(text := block.get("text"), str):
        return text
    if _is_media(block):
        return "[image]" if kind in _PICTURES else f"[{kind}]"
    return json.dumps(unmarked(block), ensure_ascii=False, default=str)
