"""Puts a streamed reply together again, into the body that the same call would have had without streaming.

LangChain's own assembly drops reasoning, refusals and signatures, and completes arguments that were cut off.
"""

import json
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Body = dict[str, Any]

_MOST_BYTES = 256 << 20
_SSE_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b"error:", b":")
DONE: Body = {"type": "done"}
_TEXTS = {"content", "text", "refusal", "arguments", "partial_json", "thinking", "summary", "delta"}
_TEXTS |= {"reasoning", "reasoning_content"}
"""The keys whose text comes in pieces."""


class BadReply(Exception):
    """What came with HTTP 200 is an error, or no reply at all."""

    def __init__(self, body: object) -> None:
        super().__init__(body)
        self.body = body


class CutOff(ConnectionError):
    def __init__(self) -> None:
        super().__init__("the reply broke off")


def events(chunks: Iterable[bytes], heard: Callable[[int], None]) -> Iterator[Body]:
    """The server-sent events, or the one plain body of a server that does not stream."""
    data: list[bytes] = []
    streamed = None
    for line in _lines(chunks, heard):
        if streamed is None and (line := line.removeprefix(BOM_UTF8)).strip():
            streamed = line.startswith(_SSE_FIELDS)
        if not streamed:
            data.append(line)
        elif line.startswith(b"error:"):
            raise BadReply(line[6:].decode(errors="replace"))
        elif line.startswith(b"data:") and (piece := line[5:].strip()):
            if piece == b"[DONE]":
                yield DONE
                return
            data.append(piece)
            try:
                event = json.loads(b"\n".join(data), strict=False)
            except ValueError:
                continue  # An event may go on in the next line.
            data = []
            heard(max(_written(_checked(event)), 1))
            yield event
        elif data and not line.strip():
            break
    text = b"\n".join(data).decode("utf-8-sig", errors="replace").strip()
    try:
        body = json.loads(text, strict=False)
    except ValueError:
        if streamed or text.startswith("{"):
            if text:
                raise CutOff from None
            return
        raise BadReply(text or "an empty body") from None
    yield _checked(body)


def _lines(chunks: Iterable[bytes], heard: Callable[[int], None]) -> Iterator[bytes]:
    """Split as bytes, since text would also be split at the Unicode line separators in a reply."""
    line, size = bytearray(), 0
    for chunk in chunks:
        heard(0)
        if (size := size + len(chunk)) > _MOST_BYTES:
            raise CutOff
        *ended, rest = chunk.split(b"\n")
        for piece in ended:
            yield bytes(line + piece)
            line.clear()
        line += rest
    yield bytes(line)


def _checked(event: object) -> Body:
    if not isinstance(event, dict) or event.get("error") or "error" in (event.get("type"), event.get("object")):
        raise BadReply(event)
    return event


def _written(value: object, key: str = "") -> int:
    if isinstance(value, dict):
        is_recap = str(value.get("type")).startswith("response.") and "delta" not in value
        return 0 if is_recap else sum(_written(each, name) for name, each in value.items())
    if isinstance(value, list):
        return sum(map(_written, value))
    return len(value) if key in _TEXTS and isinstance(value, str) else 0


class _Pieces:
    """An object that arrives as deltas. Its texts and lists grow, and anything else is replaced."""

    def __init__(self) -> None:
        self._values: Body = {}
        self._texts: dict[str, list[str]] = defaultdict(list)

    def add(self, delta: Body) -> None:
        for key, value in delta.items():
            if key == "arguments" and isinstance(value, dict):
                self._texts[key].append(json.dumps(value))
            elif isinstance(value, str) and key in _TEXTS:
                self._texts[key].append(value)
            elif isinstance(value, list):
                self._values.setdefault(key, []).extend(value)
            elif isinstance(value, dict):
                self._values.setdefault(key, _Pieces()).add(value)
            elif value not in (None, ""):
                self._values[key] = value

    def get(self, key: str) -> Any:
        return self._values.get(key)

    def whole(self) -> Body:
        whole: Body = {key: each.whole() if isinstance(each, _Pieces) else each for key, each in self._values.items()}
        for key, pieces in self._texts.items():
            text = "".join(pieces)
            if isinstance(whole.get(key), list):  # Mistral streams its thinking as blocks, and then plain text.
                whole[key] += [{"type": "text", "text": text}] if text else []
            else:
                whole.setdefault(key, text)
        return whole


def chat_completion(stream: Iterable[Body]) -> Body:
    head: Body = {}
    message, finish, done, began = _Pieces(), None, False, False
    calls: list[_Pieces] = []
    latest: dict[int | None, _Pieces] = {}
    for event in stream:
        done = event is DONE
        head |= {key: value for key, value in event.items() if value and not done}
        for choice in event.get("choices") or ():
            if choice.get("error"):
                raise BadReply(choice)
            if choice.get("index"):
                continue
            finish = choice.get("finish_reason") or finish
            # Some servers put a blank delta beside a whole message, and some the message so far beside each delta.
            if isinstance(choice.get("message"), dict) and ("delta" not in choice or (finish and not began)):
                return event
            began = True
            delta = dict(choice.get("delta") or {})
            for piece in delta.pop("tool_calls", None) or ():
                call = latest.get(piece.get("index"))
                if call is None or _begins_a_call(piece, call):
                    calls.append(call := _Pieces())
                    latest[piece.get("index")] = call
                call.add({key: value for key, value in piece.items() if key != "index"})
            message.add(delta)
    if not began:
        raise BadReply(head if head.keys() & {"message", "detail", "msg"} else "a reply with no choices")
    if not (finish or done):
        raise CutOff
    whole = message.whole() | {"tool_calls": [each.whole() for each in calls]}
    if "reasoning_details" in whole:
        whole["reasoning_details"] = _joined(whole["reasoning_details"])
    return head | {"choices": [{"message": whole, "finish_reason": finish}]}


def _begins_a_call(piece: Body, call: _Pieces) -> bool:
    """Gemini and others give several calls the same index, or none."""
    name, known = (piece.get("function") or {}).get("name"), call.get("function")
    if not name or not known or not known.get("name"):
        return False
    return piece["id"] != call.get("id") if piece.get("id") else "index" not in piece or name != known.get("name")


def _joined(details: list[Body]) -> list[Body]:
    """OpenRouter streams a block of reasoning as many, of which the last has the signature."""
    blocks: list[_Pieces] = []
    for detail in details:
        goes_on = blocks and all(blocks[-1].get(key) == detail.get(key) for key in ("type", "index"))
        if not goes_on or "data" in detail or blocks[-1].get("signature"):
            blocks.append(_Pieces())
        blocks[-1].add(detail)
    return [each.whole() for each in blocks]


def response(stream: Iterable[Body]) -> Body:
    """Of the Responses API, whose last event has all of it."""
    items = []
    for event in stream:
        kind = event.get("type")
        if kind == "response.output_item.done":
            items.append(event["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            whole = _checked(event["response"])
            return whole | {"output": whole.get("output") or items}
        elif kind is None:
            if "output" not in event:
                raise BadReply(event)
            return event
    raise CutOff


def anthropic_message(stream: Iterable[Body]) -> Body:
    """The arguments of each tool call stay text, under `partial_json`."""
    whole: Body = {}
    blocks: dict[int, _Pieces] = defaultdict(_Pieces)
    inputs: dict[int, Body] = {}
    for event in stream:
        match event.get("type"):
            case "message" | None:
                if not isinstance(event.get("content"), list):
                    raise BadReply(event)
                return event
            case "message_start":
                whole = event["message"]
            case "content_block_start":
                block = dict(event["content_block"])
                inputs[event["index"]] = {"input": block.pop("input")} if "input" in block else {}
                blocks[event["index"]].add(block)
            case "content_block_delta":
                blocks[event["index"]].add({key: value for key, value in event["delta"].items() if key != "type"})
            case "message_delta":
                counts = {key: value for key, value in (event.get("usage") or {}).items() if value}
                whole |= event["delta"] | {"usage": (whole.get("usage") or {}) | counts}
            case "message_stop":
                break
    if not whole.get("stop_reason"):
        raise CutOff
    return whole | {"content": [block.whole() | inputs.get(index, {}) for index, block in blocks.items()]}
