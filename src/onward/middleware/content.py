"""Translates between LangChain's messages and working memory's entries, and repairs what providers would refuse."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from onward.journal.records import Message, ToolCall
from onward.memory.entries import Entry, as_blocks, joined, plain
from onward.memory.thread import ThreadStep

_NO_RESULT = "This call has no result. It may or may not have taken effect."


def to_entry(message: BaseMessage) -> Entry:
    # Without its id, since a client that sends the whole chat each time gets new ones each time.
    asked = [(call["name"], call["args"]) for call in getattr(message, "tool_calls", ())]
    identity = json.dumps([message.type, message.content, asked], default=str).encode()
    known: dict[str, Any] = {"blocks": as_blocks(message.content), "source": message, "own_identity": identity}
    if isinstance(message, ToolMessage):
        return Entry("tool", call_id=message.tool_call_id, **known)
    if not isinstance(message, AIMessage):
        return Entry("system" if isinstance(message, SystemMessage) else "user", **known)
    calls = [ToolCall(each["name"], each["args"], each["id"] or "") for each in message.tool_calls]
    calls += [ToolCall(each["name"] or "", each["args"] or "", each["id"] or "") for each in message.invalid_tool_calls]
    reasoning = [value for key, value in message.additional_kwargs.items() if "reasoning" in key]
    return Entry("assistant", calls=tuple(calls), reasoning=reasoning, **known)


def record(message: BaseMessage) -> Message:
    return to_entry(message).record


def to_messages(entries: Sequence[Entry]) -> list[BaseMessage]:
    """Several messages of the user's in a row, or a late system message, become one message of the user's."""
    messages = [each.source for each in takewhile(lambda each: each.role == "system", entries)]
    for is_said, group in groupby(entries[len(messages) :], lambda each: each.is_said):
        run = list(group)
        is_alone = len(run) == 1 and isinstance(run[0].source, HumanMessage) and run[0].record.text.strip()
        messages += map(_to_message, [joined(*run)] if is_said and not is_alone else run)
    return messages


def repaired(step: ThreadStep, ids: set[str]) -> list[Entry]:
    """A reply with one result for each call. Real histories reuse ids, lose results, and keep stray ones."""
    reply, results, shown, calls = step.reply, list(step.results), list[Entry](), list[ToolCall]()
    assert reply
    for position, call in enumerate(reply.calls):
        at = next((at for at, each in enumerate(results) if each.call_id == call.call_id), None)
        result = to_entry(ToolMessage(_NO_RESULT, tool_call_id=call.call_id)) if at is None else results.pop(at)
        if not call.call_id or call.call_id in ids:
            call = replace(call, call_id=f"step_{step.number}_call_{position}")
            result = replace(result, call_id=call.call_id, rewritten=True)
        ids.add(call.call_id)
        calls.append(call)
        shown.append(result)
    is_sound = tuple(calls) == reply.calls and (calls or reply.record.text.strip())
    return [reply if is_sound else plain(replace(reply, calls=tuple(calls))), *shown]


def _to_message(entry: Entry) -> BaseMessage:
    source: BaseMessage = entry.source
    if not entry.rewritten:
        return source
    if entry.role == "tool":
        return source.model_copy(update={"content": entry.content, "tool_call_id": entry.call_id})
    if entry.is_said:
        content: Any = entry.content
        return HumanMessage(content)
    calls = [
        {
            "id": call.call_id,
            "name": call.name or "unnamed",
            "args": call.arguments if isinstance(call.arguments, dict) else {},
        }
        for call in entry.calls
    ]
    text = entry.record.text
    return AIMessage(text if text.strip() else "", tool_calls=calls, name=source.name if source else None)
