"""The messages and tools of Chat Completions, the Responses API and Anthropic's Messages, as plain dicts.

What is not rewritten goes out as the very dict that came in, so fields and kinds that are unknown here pass through.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from onward.journal.records import ToolCall
from onward.memory.entries import THINKING, Block, Entry, as_blocks, unmarked
from onward.memory.recall import DESCRIPTION, PARAMETERS
from onward.memory.steps import RECALL
from onward.models.replies import read_arguments
from onward.models.tokens import json_tokens

Item = dict[str, Any]
_INSTRUCTING = ("system", "developer")


class MessageFormat(ABC):
    @abstractmethod
    def read(self, messages: Sequence[Item], start: int = 0) -> Iterator[tuple[int, Entry]]:
        """The entries from `start` on, each with the position of its first message."""

    @abstractmethod
    def write(self, entries: Sequence[Entry]) -> list[Item]: ...

    @abstractmethod
    def result(self, call_id: str, text: str) -> Item:
        """The message that answers a call."""

    @abstractmethod
    def _tool(self, name: str, description: str) -> Item: ...

    def entries(self, messages: Sequence[Item]) -> list[Entry]:
        return [entry for _, entry in self.read(messages)]

    def labels(self, reply: Entry) -> list[str]:
        """What a reply is known by, when a client sends it back in a shape of its own, but has not edited it."""
        calls = [[call.call_id, call.name, call.arguments] for call in reply.calls]
        texts = [block["text"] for block in reply.blocks if isinstance(block.get("text"), str)]
        return [json.dumps(calls or "".join("".join(texts).split()), sort_keys=True)]

    def recall_tool(self, name: str = RECALL) -> Item:
        return self._tool(name, DESCRIPTION if name == RECALL else f"{DESCRIPTION} Notes call this tool `{RECALL}`.")

    def fixed_tokens(self, tools: Sequence[Item], system: Any) -> int:
        return json_tokens(list(map(unmarked, tools))) + (Entry("system", as_blocks(system)).tokens if system else 0)


def tool_name(tool: Item) -> str | None:
    name = (tool.get("function") or tool.get("custom") or tool).get("name")
    return name if isinstance(name, str) else None


class ChatFormat(MessageFormat):
    def read(self, messages: Sequence[Item], start: int = 0) -> Iterator[tuple[int, Entry]]:
        for at, message in enumerate(messages[start:], start):
            role, blocks = message["role"], as_blocks(message.get("content"))
            if role == "assistant":
                calls = tuple(
                    _call(each.get("id"), each.get("function") or each.get("custom") or each)
                    for each in message.get("tool_calls") or ()
                )
                reasoning = [value for key, value in message.items() if value and "reasoning" in key]
                if message.get("function_call"):
                    calls = (_call("", message["function_call"]),)
                yield at, Entry(role, blocks, calls, reasoning=reasoning, source=message)
            elif role in ("tool", "function"):
                yield at, Entry("tool", blocks, call_id=message.get("tool_call_id"), source=message)
            else:
                yield at, Entry("system" if role in _INSTRUCTING else "user", blocks, source=message)

    def write(self, entries: Sequence[Entry]) -> list[Item]:
        return [self._rewritten(each) if each.rewritten else each.source for each in entries]

    def result(self, call_id: str, text: str) -> Item:
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def _tool(self, name: str, description: str) -> Item:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": PARAMETERS}}

    def _rewritten(self, entry: Entry) -> Item:
        source = entry.source or {"role": entry.role}
        content = entry.content if entry.blocks else None
        return {key: value for key, value in source.items() if "reasoning" not in key} | {"content": content}


class AnthropicFormat(MessageFormat):
    """The results of a step, and what the user says next, share one message."""

    def read(self, messages: Sequence[Item], start: int = 0) -> Iterator[tuple[int, Entry]]:
        for at, message in _in_whole_replies(messages, start):
            role, blocks = message["role"], as_blocks(message["content"])
            if role == "assistant":
                calls = tuple(_call(each["id"], each) for each in blocks if each.get("type") == "tool_use")
                yield at, Entry(role, blocks, calls, source=message)
                continue
            others = [each for each in blocks if each.get("type") != "tool_result"]
            for block in blocks:
                if block.get("type") == "tool_result":
                    content, source = as_blocks(block.get("content")), message | {"content": [block]}
                    yield at, Entry("tool", content, call_id=block["tool_use_id"], source=source)
            if others or not blocks:
                source = message if len(others) == len(blocks) else message | {"content": others}
                yield at, Entry("system" if role in _INSTRUCTING else "user", others, source=source)

    def write(self, entries: Sequence[Entry]) -> list[Item]:
        messages: list[Item] = []
        shared: list[Block] | None = None
        for entry in entries:
            message = self._rewritten(entry) if entry.rewritten else entry.source
            if shared is not None and message["role"] == "user":
                shared += as_blocks(message["content"])
            else:
                shared = list(message["content"]) if entry.role == "tool" else None
                messages.append(message if shared is None else message | {"content": shared})
        return messages

    def result(self, call_id: str, text: str) -> Item:
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]}

    def _tool(self, name: str, description: str) -> Item:
        return {"name": name, "description": description, "input_schema": PARAMETERS}

    def _rewritten(self, entry: Entry) -> Item:
        if entry.role == "tool":
            # As blocks, or the cache mark that the client moves would change its shape.
            return {**entry.source, "content": [entry.source["content"][0] | {"content": list(entry.blocks)}]}
        return {"role": entry.role, "content": entry.content}


class ResponsesFormat(MessageFormat):
    """A reply is a run of items, so each entry's source is a list."""

    _LASTING = ("additional_tools", "configuration_update", "compaction")
    _SAID = ("mcp_approval_response", "current_time_reminder", "reasoning_deadline", "compaction_trigger")
    _REBUILDABLE = ("message", "reasoning", "function_call", "custom_tool_call")
    _TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output", "local_shell_call_output")

    def read(self, messages: Sequence[Item], start: int = 0) -> Iterator[tuple[int, Entry]]:
        for is_reply, run in groupby(enumerate(messages[start:], start), lambda each: self._is_reply(each[1])):
            placed = list(run)
            if is_reply:
                yield placed[0][0], self._reply([item for _, item in placed])
            else:
                yield from ((at, self._input(item)) for at, item in placed)

    def write(self, entries: Sequence[Entry]) -> list[Item]:
        return [item for each in entries for item in (self._rewritten(each) if each.rewritten else each.source)]

    def result(self, call_id: str, text: str) -> Item:
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def labels(self, reply: Entry) -> list[str]:
        """Some clients send back only a reference to each stored item."""
        return [*super().labels(reply), *filter(None, [reply.source[-1].get("id")])]

    def _tool(self, name: str, description: str) -> Item:
        return {"type": "function", "name": name, "description": description, "parameters": PARAMETERS, "strict": False}

    def _is_reply(self, item: Item) -> bool:
        if "role" in item:
            return bool(item["role"] == "assistant")
        kind = item.get("type") or "item_reference"
        return not (kind in self._LASTING or kind in self._SAID or kind.endswith("_output"))

    def _reply(self, items: list[Item]) -> Entry:
        blocks: list[Block] = []
        calls = []
        for item in items:
            if "role" in item:
                blocks += as_blocks(item.get("content"))
            elif item.get("call_id") or item.get("type") == "mcp_approval_request":
                calls.append(_call(item.get("call_id") or item.get("id"), item))
            else:
                blocks.append(item)
        return Entry("assistant", blocks, tuple(calls), source=items)

    def _input(self, item: Item) -> Entry:
        kind = item.get("type") or "message"
        if kind == "message":
            role = item["role"]
            return Entry("system" if role in _INSTRUCTING else "user", as_blocks(item["content"]), source=[item])
        if kind.endswith("_output"):
            call_id = item.get("call_id") or item.get("id")
            return Entry("tool", as_blocks(item.get("output", item)), call_id=call_id, source=[item])
        shown = as_blocks(json.dumps(item, ensure_ascii=False))
        is_lasting = kind in self._LASTING
        return Entry("system" if is_lasting else "user", shown, source=[item], lasting=is_lasting)

    def _rewritten(self, entry: Entry) -> list[Item]:
        if entry.role == "assistant" and entry.source:
            return self._without_reasoning(entry.source)
        content = entry.content
        if isinstance(content, list):
            content = [each | {"type": "input_text"} if each.get("type") == "text" else each for each in content]
        if entry.role != "tool":
            return [{"role": entry.role, "content": content}]
        (item,) = entry.source
        if item["type"] in self._TEXT_OUTPUTS or isinstance(item.get("output"), str):
            return [item | {"output": content}]
        if item["type"] == "shell_call_output":
            return [item | {"output": [item["output"][-1] | {"stdout": entry.record.text, "stderr": ""}]}]
        return [item]  # A screenshot, or a kind that is unknown here, has no shorter form.

    def _without_reasoning(self, items: list[Item]) -> list[Item]:
        """An item's id ties it to the reasoning before it, and only some kinds can do without an id."""
        if any(item.get("type", "message" if "role" in item else None) not in self._REBUILDABLE for item in items):
            return items
        kept = []
        for item in items:
            bare = {key: value for key, value in item.items() if key not in ("id", "status")}
            if "role" in item:
                kept.append(bare | {"content": Entry("assistant", as_blocks(item["content"])).record.text})
            elif item["type"] not in THINKING:
                kept.append(bare)
        return kept


CHAT, ANTHROPIC, RESPONSES = ChatFormat(), AnthropicFormat(), ResponsesFormat()
FORMATS = {"chat": CHAT, "anthropic": ANTHROPIC, "responses": RESPONSES}


def detected(messages: Sequence[Item], tools: Sequence[Item]) -> MessageFormat:
    """Plain text is written alike in all three, so a history that gives no sign is taken for Chat Completions."""
    kinds = {block.get("type") for each in messages for block in as_blocks(each.get("content"))}
    if any("function" in each for each in tools) or any("tool_calls" in each for each in messages):
        return CHAT
    if any("input_schema" in each for each in tools) or kinds & {"tool_use", "tool_result", "thinking", "image"}:
        return ANTHROPIC
    if any("parameters" in each for each in tools) or any("type" in each for each in messages):
        return RESPONSES
    return RESPONSES if kinds & {"input_text", "input_image", "input_file"} else CHAT


def _in_whole_replies(messages: Sequence[Item], start: int) -> Iterator[tuple[int, Item]]:
    """Anthropic takes the model's messages in a row as one. Apart, a call could leave the prompt without its result."""
    for is_reply, run in groupby(enumerate(messages[start:], start), lambda each: each[1]["role"] == "assistant"):
        placed = list(run)
        if is_reply and len(placed) > 1:
            blocks = [block for _, message in placed for block in as_blocks(message["content"])]
            if any(each.get("type") == "tool_use" for each in blocks):
                placed = [(placed[0][0], {"role": "assistant", "content": blocks})]
        yield from placed


def _call(call_id: str | None, call: Item) -> ToolCall:
    given: object = next((call[key] for key in ("arguments", "input", "action", "operation") if key in call), {})
    name = str(call.get("name") or call.get("type") or "")
    return ToolCall(name, given if isinstance(given, dict) else read_arguments(given), call_id or "")
