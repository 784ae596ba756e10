"""Translates between Onward's records and LangChain's messages."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage, merge_message_runs

from onward.journal.records import Message, Reply, ToolCall, Usage
from onward.models.prices import Price
from onward.models.protocol import Request

CacheMarker = Callable[[float], dict[str, Any]]
"""The keys that mark a content block as the end of a prefix that must stay cached for so many seconds."""

_MOST_STABLE_MARKERS = 3  # Providers allow four, and one goes on the last message.
_PLAIN_BLOCKS = {"text", "tool_use", "tool_call", "function_call"}


def to_langchain(request: Request, marker: CacheMarker | None) -> list[BaseMessage]:
    if marker is None or not request.cache:
        # Many chat templates insist that the roles alternate.
        plain = [_convert(message, None) for message in request.messages]
        merged: list[BaseMessage] = merge_message_runs(plain, chunk_separator="\n\n")
        return merged
    lifetimes = {len(request.messages) - 1: 0.0}
    lifetimes |= dict.fromkeys(range(request.stable)[-_MOST_STABLE_MARKERS:], request.pause_seconds)
    return [
        _convert(message, marker(lifetimes[position]) if position in lifetimes else {})
        for position, message in enumerate(request.messages)
    ]


def _convert(message: Message, marks: dict[str, Any] | None) -> BaseMessage:
    text = message.shown if message.shown.strip() else "(empty)"  # Anthropic refuses blank content.
    # Marked or not, a message keeps one shape, so that the prefix is the same from call to call.
    content: Any = text if marks is None else [{"type": "text", "text": text, **marks}]
    if message.role == "system":
        return SystemMessage(content)
    if message.role == "user":
        return HumanMessage(content)
    if message.role == "tool":
        status = "error" if message.is_error else "success"
        return ToolMessage(content, tool_call_id=message.call_id, status=status)
    calls = [
        {"id": call.call_id, "name": call.name, "args": call.arguments if isinstance(call.arguments, dict) else {}}
        for call in message.tool_calls
    ]
    fields = {"content": "" if calls and not message.text.strip() else text, **(message.native or {})}
    return AIMessage(tool_calls=calls, **fields)


def to_reply(answer: AIMessage, price: Price | None) -> Reply:
    calls = [ToolCall(call["name"], call["args"], call["id"] or "") for call in answer.tool_calls]
    calls += [
        ToolCall(call["name"] or "unnamed", call["args"] or "", call["id"] or "") for call in answer.invalid_tool_calls
    ]
    metadata = answer.response_metadata
    endings = {metadata.get(key) for key in ("finish_reason", "stop_reason", "done_reason", "status")}
    return Reply(
        Message("assistant", str(answer.text), tuple(calls), native=_native(answer)),
        _usage(answer, price),
        truncated=bool(endings & {"length", "max_tokens", "MAX_TOKENS", "incomplete"}),
    )


def _native(answer: AIMessage) -> dict[str, Any] | None:
    """What cannot be rebuilt from the text and the calls: thinking, and the signatures on it."""
    native: dict[str, Any] = {}
    blocks = [block for block in answer.content if isinstance(block, dict)]
    if any(block.get("type") not in _PLAIN_BLOCKS for block in blocks):
        native["content"] = answer.content
    extras = {
        key: value
        for key, value in answer.additional_kwargs.items()
        if value and ("reasoning" in key or "signature" in key)
    }
    if extras:
        native["additional_kwargs"] = extras
    if native:
        native["response_metadata"] = {"model_provider": answer.response_metadata.get("model_provider")}
    return native or None


def _usage(answer: AIMessage, price: Price | None) -> Usage:
    counts: dict[str, Any] = dict(answer.usage_metadata or {})
    details = counts.get("input_token_details") or {}

    def total(ending: str) -> int:  # OpenAI puts its service tier in front of these keys.
        return sum(count or 0 for key, count in details.items() if key.endswith(ending))

    read = total("cache_read")
    written = max(total("cache_creation"), total("_input_tokens"))  # Anthropic splits writes by lifetime.
    uncached = max(counts.get("input_tokens", 0) - read - written, 0)
    usage = Usage(uncached, read, written, counts.get("output_tokens", 0))
    if price is None:
        return usage
    tier = answer.response_metadata.get("service_tier")
    return replace(usage, cost_usd=price(usage, total("1h_input_tokens"), tier))
