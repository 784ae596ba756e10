"""Reads episodes that were recorded elsewhere: JSON Lines, each with OpenAI-style `messages` or with `calls`."""

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from onward.errors import UsageError
from onward.formats.json_in_prose import parsed
from onward.formats.jsonl import TYPED, Skipped, read_records
from onward.formats.nesting import TOO_DEEP, is_too_deep
from onward.formats.text import read_text
from onward.journal.rulebooks import RecordedCall
from onward.rules.evidence.errors import reads_as_error
from onward.rules.evidence.redaction import Redactor
from onward.rules.grammar.values import as_time, is_number
from onward.rules.graph.operators import ToolSpec, operator_from, text_of
from onward.rules.graph.state import MOST_REPLY_CHARS

MOST_FILE_BYTES = 256 << 20
_FLAGS = ("is_error", "isError")
_MCP_RESULT = {"content", "structuredContent", "isError", "resultType", "_meta"}
_FORM = 'Each line is one episode: {"messages": [...]} or {"calls": [{"tool", "args", "result" or "error"}]}.'


@dataclass
class TraceFile:
    traces: list[list[RecordedCall]] = field(default_factory=list)
    operators: dict[str, ToolSpec] = field(default_factory=dict)
    skipped: Skipped = field(default_factory=Skipped)


def read_episodes(source: Path | Iterable[Mapping[str, Any]]) -> TraceFile:
    recording = TraceFile()
    for number, episode in _numbered(source, recording.skipped):
        episode = {"messages": episode} if isinstance(episode, list) else episode
        if is_too_deep(episode):
            recording.skipped.add(TOO_DEEP, number)
            continue
        trace = _trace(episode, recording.skipped, number) if isinstance(episode, Mapping) else None
        if trace is None or not isinstance(episode, Mapping):
            recording.skipped.add("without a list of messages or calls", number)
            continue
        recording.traces.append(trace)
        listed = episode.get("tools")
        described = filter(None, map(operator_from, listed if isinstance(listed, list) else ()))
        recording.operators |= {operator.name: operator for operator in described}
    if not any(recording.traces):
        causes = "".join(f" ({clause})" for clause in recording.skipped.clauses()[:1])
        where = source if isinstance(source, Path) else "the episodes"
        raise UsageError(f"There are no tool calls in {where}{causes}. {_FORM}")
    return recording


def read_tools(path: Path) -> list[ToolSpec]:
    """A JSON list of tool schemas, as OpenAI, Anthropic or MCP write them."""
    listed = parsed(read_text(path))
    listed = listed.get("tools") if isinstance(listed, dict) else listed
    operators = list(map(operator_from, listed)) if isinstance(listed, list) else []
    if not operators or None in operators:
        raise UsageError(f'{path} is no JSON list of tools. Give each a "name" and its "parameters".')
    return list(filter(None, operators))


def _numbered(source: Path | Iterable[Mapping[str, Any]], skipped: Skipped) -> Iterator[tuple[int, object]]:
    if not isinstance(source, Path):
        yield from enumerate(source, 1)
        return
    try:
        if source.stat().st_size > MOST_FILE_BYTES:
            raise UsageError(f"{source} is larger than {MOST_FILE_BYTES >> 20} MiB. Use its latest episodes.")
        with source.open("rb") as stream:
            if not stream.seekable():
                raise UsageError(f"{source} is a pipe. Save it as a file first.")
            yield from read_records(stream, skipped, TYPED)
    except OSError as error:
        raise UsageError(f"Cannot read {source}: {error.strerror}. Check the path.") from None


def _trace(episode: Mapping[str, Any], skipped: Skipped, line: int) -> list[RecordedCall] | None:
    if isinstance(episode.get("calls"), list):
        calls = episode["calls"]
    elif isinstance(episode.get("messages"), list):
        calls = list(_calls_in(episode["messages"]))
    else:
        return None
    redactor, trace = Redactor(), []
    for call in calls:
        call = call if isinstance(call, dict) else {}
        tool, arguments = call.get("tool", call.get("name")), call.get("args", call.get("arguments")) or {}
        arguments = parsed(arguments) if isinstance(arguments, str) else arguments
        readable = isinstance(arguments, dict) and not is_too_deep(arguments)
        if not isinstance(tool, str) or not tool.isprintable() or not tool or not readable:
            skipped.add("partly unread, for a call with no tool's name or with broken arguments", line)
            continue
        text, failed = _outcome(call)
        arguments = redactor.arguments(arguments)
        text = redactor.reply(tool, text[:MOST_REPLY_CHARS], failed=failed)
        at = _seconds(call.get("at", episode.get("at")))
        trace.append(RecordedCall(tool, arguments, text, "error" if failed else "ok", at))
    return trace


def _outcome(call: dict[str, Any]) -> tuple[str, bool]:
    """A call's reply, and whether it failed. The reply's wording counts only if the file does not say."""
    error, reply = call.get("error"), call.get("result", "")
    flags = [error, *(call.get(key) for key in _FLAGS)]
    if error and error is not True:
        reply, flags = error, [True]
    elif isinstance(reply, dict) and isinstance(reply.get("content"), list) and reply.keys() <= _MCP_RESULT:
        flags.append(reply.get("isError") is True)
        reply = text_of(reply)
    text = reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False, default=str)
    said = [flag for flag in flags if isinstance(flag, bool)]
    return text, any(said) if said else reads_as_error(text)


def _calls_in(messages: list[Any]) -> Iterator[dict[str, Any]]:
    """Each call that was answered. Ids may be missing or used twice, so the oldest open call with the id is taken."""
    waiting: dict[str, deque[dict[str, Any]]] = defaultdict(deque)
    for message in (each for each in messages if isinstance(each, dict)):
        asked = message.get("tool_calls") or [message.get("function_call")]
        asked = [each for each in asked if isinstance(each, dict)] if isinstance(asked, list) else []
        if asked:
            waiting.clear()
        for call in asked:
            waiting[str(call.get("id"))].append(call["function"] if isinstance(call.get("function"), dict) else call)
        if message.get("role", message.get("type")) in ("tool", "function"):
            call_id = message.get("tool_call_id")
            queue = waiting.get(str(call_id)) or (next(filter(None, waiting.values()), None) if not call_id else None)
            if queue:
                # LangChain writes "success" for whatever a function returns, so that is not the tool's word.
                flags = {key: message.get(key) for key in _FLAGS} | {"error": message.get("status") == "error" or None}
                yield queue.popleft() | {"result": _text(message.get("content"))} | flags


def _text(content: Any) -> Any:
    if isinstance(content, list) and content and all(isinstance(each, dict) and "text" in each for each in content):
        return "\n".join(str(each["text"]) for each in content)
    return "" if content is None else content


def _seconds(at: Any) -> float | None:
    if isinstance(when := as_time(at), datetime):
        return when.timestamp()
    return at if is_number(at) and 1e8 < at < 1e10 else None
