"""A loopback server that speaks the providers' protocols, enforces their rules, and counts on the wire."""

import hashlib
import json
import re
import struct
import threading
import zlib
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from onward.journal.records import ToolCall

LIFETIMES = {"5m": 300, "1h": 3600}
LOOKBACK = 20


@dataclass
class Refusal(Exception):
    """As a move in a script, an HTTP error."""

    status: int
    message: str = "refused"
    headers: dict = field(default_factory=dict)


@dataclass
class Raw(Exception):
    """As a move, exactly this body: text, or a value for JSON."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Declined:
    """As a move, the model's refusal. It comes with HTTP 200."""

    reason: str = "I cannot help with that."


@dataclass
class Ending:
    """In a move's list, the finish reason, in the provider's own word."""

    reason: str


@dataclass
class Fault:
    """In a move's list, what happens halfway through the stream.

    It "drips" for ever, "hangs", "breaks" in the middle of a chunk, "ends" as if it were whole, or has an "error".
    """

    kind: str


class Provider:
    """`script` is a list of moves, or a function from the request's body to one.

    A move is text, a tool call, one of the classes above, or a list of them. With "", the reply is only thinking.
    """

    def __init__(self, script=(), key=None, models=None):
        self.script, self.key, self.models = script, key, models
        self.requests, self.sizes, self.keys, self.violations = [], [], [], []
        self.totals = Counter()
        self.counts, self._cached, self._previous = [], {}, {}
        self.clock = 0
        """Seconds, for the cache. It moves only when a script moves it."""
        self.window, self.tokenize = None, lambda text: len(text.encode()) // 4
        self.listed = []
        """The entries in its list of models."""
        self.thinks = self.wants_markers = True
        self.streams = self.streams_usage = True
        self.reasoning = None
        """The field in which Chat Completions gives reasoning, and then insists on having it back."""
        self.paths, self.hung_up = [], threading.Event()
        self._thoughts, self._parts, self._closed = {}, threading.local(), threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def hand_over_to(self, other):
        """From now on, `other` answers at this address."""
        self._server.provider = other

    def flags(self, kind="openai"):
        model = {"openai": "openai:gpt-4o", "anthropic": "anthropic:claude-sonnet-4-6", "ollama": "ollama:qwen3"}[kind]
        return {"model": model, "base_url": self.url + ("/v1" if kind == "openai" else "")}

    def require(self, condition, rule):
        if not condition:
            self.violations.append(rule)
            raise Refusal(400, rule)

    def _move(self, body):
        if self.models is not None and body["model"] not in self.models:
            raise Refusal(404, f"The model {body['model']} does not exist")
        self.requests.append(body)
        self.sizes.append(len(json.dumps(body)))
        move = self.script(body) if callable(self.script) else self.script.pop(0)
        if isinstance(move, Exception):
            raise move
        parts = move if isinstance(move, list) else [move]
        self._parts.latest = parts
        calls = [each for each in parts if isinstance(each, ToolCall)]
        text = "".join(each for each in parts if isinstance(each, str))
        return text, [(f"id_{len(self.sizes)}_{n}", each) for n, each in enumerate(calls)]

    def _part(self, kind):
        return next((each for each in getattr(self._parts, "latest", ()) if isinstance(each, kind)), None)

    def _ending(self, usual):
        return getattr(self._part(Ending), "reason", usual)

    def _require_names(self, names):
        self.require(all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names), "tool names are plain")

    def _count(self, pieces, marked, reply):
        """A prefix is read from the cache if a request ended a marked piece there, not too long ago or too far back.

        `marked` has the lifetime in seconds for each position.
        """
        digest, tokens, ends = hashlib.sha256(), 0, []
        for piece in pieces:
            text = piece if isinstance(piece, str) else json.dumps(piece, sort_keys=True, ensure_ascii=False)
            digest.update(text.encode())
            tokens += self.tokenize(text)
            ends.append((digest.digest(), tokens))
        if self.window and tokens > self.window:
            raise Refusal(400, f"prompt is too long: {tokens} tokens > {self.window} maximum")
        near = {at: marked[mark] for mark in marked for at in range(max(mark - LOOKBACK, 0), mark + 1)}
        hit = max((at for at in near if self._cached.get(ends[at][0], -1) >= self.clock), default=None)
        for at in {*marked, hit} - {None}:
            self._cached[ends[at][0]] = self.clock + near[at]
        read = 0 if hit is None else ends[hit][1]
        written = ends[max(marked)][1] - read if marked else 0
        usage = {"input": tokens, "read": read, "written": written, "output": len(repr(reply)) // 4 + 1}
        self.totals.update(usage)
        self.counts.append(tokens)
        if pieces and pieces[0]:  # It has tools, so it is no summariser's.
            self.totals["unchanged"] += max((count for key, count in ends if key in self._previous), default=0)
            self._previous = dict(ends)
        return usage

    def chat_completions(self, body):
        messages, awaited = body["messages"], []
        self.require(all(each["role"] != "system" for each in messages[1:]), "a system message comes first")
        for previous, message in zip([None, *messages], messages, strict=False):
            if message["role"] == "tool":
                self.require(message["tool_call_id"] in awaited, "a tool message answers a call just before it")
                awaited.remove(message["tool_call_id"])
                continue
            self.require(not awaited, "each tool call is answered")
            self.require(not previous or previous["role"] != message["role"], "roles alternate")
            awaited = [each["id"] for each in message.get("tool_calls", ())]
            self.require(len(set(awaited)) == len(awaited), "the calls of one reply have distinct ids")
            self.require(message["content"] or awaited, "content is not empty")
        self.require(not awaited and messages[-1]["role"] != "assistant", "the last turn is the user's")
        is_claude = body["model"].startswith("anthropic/")
        self.require(is_claude or "cache_control" not in json.dumps(body), "no markers of another provider")
        names = [each["function"]["name"] for each in body.get("tools", ())]
        self._require_names(
            names + [call["function"]["name"] for each in messages for call in each.get("tool_calls", ())]
        )
        self.require(len(set(names)) == len(names), "tool names are distinct")
        if names and body["model"].startswith("gpt-5.6") and body.get("reasoning_effort") != "none":
            raise Refusal(
                400,
                f"Function tools with reasoning_effort are not supported for {body['model']} in /v1/chat/completions. "
                "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
            )
        turn = max(at for at, each in enumerate(messages) if each["role"] == "user")
        for message in messages[turn:] if self.reasoning else ():
            if calls := message.get("tool_calls"):
                holder = calls[0] if self.reasoning == "extra_content" else message
                self.require(holder.get(self.reasoning) == self._thoughts[calls[0]["id"]], "reasoning comes back")

        text, calls = self._move(body)
        # This cache needs no markers, and goes by blocks of the prompt.
        prompt = json.dumps([body.get("tools"), messages], ensure_ascii=False)
        blocks = [prompt[start : start + 512] for start in range(0, len(prompt), 512)]
        usage = self._count(blocks, dict.fromkeys(range(len(blocks)), 300), (text, calls))
        message = {"role": "assistant", "content": text or None}
        if calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": call.name, "arguments": _arguments(call)}}
                for id, call in calls
            ]
        thought = f"Thought {len(self.requests)}."
        thought = {
            "extra_content": {"google": {"thought_signature": _signed(thought)}},
            "reasoning_details": [
                {"type": "reasoning.text", "text": thought, "signature": _signed(thought), "index": 0},
                {"type": "reasoning.encrypted", "data": _signed([thought]), "index": 1},
            ],
        }.get(self.reasoning, thought)
        holder = message["tool_calls"][0] if calls and self.reasoning == "extra_content" else message
        holder[self.reasoning or "reasoning_content"] = thought
        self._thoughts |= {id: thought for id, _ in calls}
        if declined := self._part(Declined):
            message["refusal"] = declined.reason
        ending = self._ending("tool_calls" if calls else "stop")
        return {
            "id": "completion",
            "object": "chat.completion",
            "created": 0,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": {
                "prompt_tokens": usage["input"],
                "completion_tokens": usage["output"],
                "total_tokens": usage["input"] + usage["output"],
                "prompt_tokens_details": {"cached_tokens": usage["read"]},
            },
        }

    def responses(self, body):
        items = body["input"]
        self.require(not body.keys() & {"max_tokens", "response_format", "stream_options"}, "no options of another API")
        for position, item in enumerate(items):
            if item.get("type") == "function_call":
                answers = [each.get("call_id") for each in items[position + 1 :]]
                self.require(item["call_id"] in answers, "each function call has an output")
                thought = items[position - 1].get("type") in ("reasoning", "function_call")
                self.require("id" not in item or thought, "a call with an item id follows its reasoning")
            if item.get("type") == "reasoning":
                is_known = body.get("store", True) or item.get("encrypted_content") == _signed(item["id"])
                self.require(is_known, "reasoning that was not stored comes back whole")
                after = (items[position + 1 :] or [{}])[0]
                is_followed = after.get("type") == "function_call" or after.get("role") == "assistant"
                self.require(is_followed, "reasoning is followed by what it led to")
        self._require_names([each["name"] for each in (*body.get("tools", ()), *items) if "name" in each])
        text, calls = self._move(body)
        usage = self._count(items, dict.fromkeys(range(len(items)), 300), (text, calls))
        output = [{"type": "reasoning", "id": f"rs_{len(self.sizes)}", "summary": []}]
        if "reasoning.encrypted_content" in body.get("include", ()):
            output[0]["encrypted_content"] = _signed(output[0]["id"])
        output += [
            {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": call.name, "arguments": _arguments(call)}
            for id, call in calls
        ]
        if text or self._part(Declined):
            content = [{"type": "output_text", "text": text, "annotations": []}]
            content = content if text else [{"type": "refusal", "refusal": self._part(Declined).reason}]
            output.append({"type": "message", "id": f"msg_{len(self.sizes)}", "role": "assistant", "content": content})
        return {
            "id": f"resp_{len(self.sizes)}",
            "object": "response",
            "created_at": 0,
            "status": "incomplete" if self._part(Ending) else "completed",
            "incomplete_details": self._part(Ending) and {"reason": self._ending(None)},
            "model": body["model"],
            "output": output,
            "usage": {
                "input_tokens": usage["input"],
                "output_tokens": usage["output"],
                "total_tokens": usage["input"] + usage["output"],
                "input_tokens_details": {"cached_tokens": usage["read"]},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }

    def messages(self, body):
        turns = [(each["role"], _blocks(each["content"])) for each in body["messages"]]
        roles = [role for role, _ in turns]
        self.require(roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], "roles alternate from a user")
        self.require(body.get("tool_choice", {"type": "auto"})["type"] == "auto", "tool_choice is not forced")
        tools = body.get("tools", [])
        self._require_names([each["name"] for each in tools])
        pieces, awaited, seen = [[_unmarked(tool) for tool in tools]], [], set()
        lifetimes = {0: _lifetime(tools[-1])} if tools and "cache_control" in tools[-1] else {}
        for role, blocks in [("system", _blocks(body.get("system", []))), *turns]:
            results = [each.get("tool_use_id") for each in blocks if each["type"] == "tool_result"]
            self.require(results == awaited, "tool results match the calls just before them")
            self.require(all(each["type"] == "tool_result" for each in blocks[: len(results)]), "results come first")
            awaited = [each["id"] for each in blocks if each["type"] == "tool_use"]
            self.require(seen.isdisjoint(awaited) and len(set(awaited)) == len(awaited), "tool_use ids are unique")
            seen.update(awaited)
            self.require(not blocks or blocks[-1]["type"] != "thinking", "a turn does not end in thinking")
            for block in blocks:
                self.require(block.get("text", "-").strip(), "text is not blank")
                if block["type"] == "thinking":
                    self.require(block["signature"] == _signed(pieces), "nothing before a thinking block changes")
                if "cache_control" in block:
                    lifetimes[len(pieces)] = _lifetime(block)
                pieces.append({"role": role} | _unmarked(block))
        if "cache_control" in body:
            lifetimes[len(pieces) - 1] = _lifetime(body)
        if self.thinks and turns[-1][1][0]["type"] == "tool_result":
            self.require(turns[-2][1][0]["type"] == "thinking", "a turn that goes on keeps its thinking")
        self.require(len(lifetimes) <= 4, "there are at most four cache markers")
        self.require(lifetimes or not tools or not self.wants_markers, "a conversation is marked for the cache")
        self.require(
            list(lifetimes.values()) == sorted(lifetimes.values(), reverse=True), "longer lifetimes come first"
        )

        text, calls = self._move(body)
        usage = self._count(pieces, lifetimes, (text, calls))
        content = (
            [{"type": "thinking", "thinking": "Let me think.", "signature": _signed(pieces)}] if self.thinks else []
        )
        content += [{"type": "text", "text": text}] if text else []
        use = {"type": "tool_use", "caller": {"type": "direct"}}
        content += [use | {"id": id, "name": call.name, "input": call.arguments} for id, call in calls]
        return {
            "id": "msg",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": "refusal" if self._part(Declined) else self._ending("tool_use" if calls else "end_turn"),
            "usage": {
                "input_tokens": usage["input"] - usage["read"] - usage["written"],
                "cache_read_input_tokens": usage["read"],
                "cache_creation_input_tokens": usage["written"],
                "cache_creation": {"ephemeral_5m_input_tokens": usage["written"], "ephemeral_1h_input_tokens": 0},
                "output_tokens": usage["output"],
            },
        }

    def ollama_chat(self, body):
        text, calls = self._move(body)
        usage = self._count(body["messages"], {}, (text, calls))
        tool_calls = [{"function": {"name": call.name, "arguments": call.arguments}} for _, call in calls]
        return {
            "model": body["model"],
            "message": {"role": "assistant", "content": text, "tool_calls": tool_calls},
            "done": True,
            "done_reason": self._ending("stop"),
            "prompt_eval_count": usage["input"],
            "eval_count": usage["output"],
        }

    def converse(self, body):
        """Bedrock's, as a stream of events."""
        text, calls = self._move(body)
        usage = self._count(body["messages"], {}, (text, calls))
        events = [("messageStart", {"role": "assistant"})]
        events += [("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": each}}) for each in _halves(text)]
        for at, (id, call) in enumerate(calls, 1):
            start = {"toolUse": {"toolUseId": id, "name": call.name}}
            events.append(("contentBlockStart", {"contentBlockIndex": at, "start": start}))
            for piece in _halves(_arguments(call)):
                events.append(("contentBlockDelta", {"contentBlockIndex": at, "delta": {"toolUse": {"input": piece}}}))
        ending = "content_filtered" if self._part(Declined) else self._ending("tool_use" if calls else "end_turn")
        counts = {"inputTokens": usage["input"], "outputTokens": usage["output"]}
        counts["totalTokens"] = sum(counts.values())
        return [*events, ("messageStop", {"stopReason": ending}), ("metadata", {"usage": counts, "metrics": {}})]

    def generate_content(self, body):
        """Gemini's."""
        text, calls = self._move(body)
        usage = self._count(body["contents"], {}, (text, calls))
        parts = [{"text": text}] * bool(text)
        parts += [{"functionCall": {"id": id, "name": call.name, "args": call.arguments}} for id, call in calls]
        counts = {"promptTokenCount": usage["input"], "candidatesTokenCount": usage["output"]}
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
            "usageMetadata": counts | {"totalTokenCount": sum(counts.values())},
        }

    def ollama_show(self, body):
        if self.models is not None and body["model"] not in self.models:
            raise Refusal(404, f"model '{body['model']}' not found")
        return {"model_info": {}, "capabilities": ["completion"] + ["tools"] * (body["model"] != "tiny")}


def _arguments(call):
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _unmarked(block):
    return {key: block[key] for key in block if key != "cache_control"}


def _lifetime(marked):
    return LIFETIMES[marked["cache_control"].get("ttl", "5m")]


def _signed(pieces):
    return hashlib.sha256(json.dumps(pieces, sort_keys=True).encode()).hexdigest()


def _halves(text):
    return [each for each in (text[: len(text) // 2], text[len(text) // 2 :]) if each]


def _sse(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode(errors="backslashreplace")


def _chat_stream(whole, request, provider):
    (choice,) = whole["choices"]
    deltas = [{"role": "assistant"}]
    for key, value in reversed(choice["message"].items()):
        if key == "reasoning_details":
            thought, sealed = value
            deltas += [{key: [thought | {"text": each, "signature": None}]} for each in _halves(thought["text"])]
            deltas += [{key: [thought | {"text": ""}]}, {key: [sealed]}]
        elif key == "tool_calls" and provider.reasoning == "extra_content":  # Gemini: whole, and with no index.
            deltas += [{key: [call]} for call in value]
        elif key == "tool_calls":
            for index, call in enumerate(value):
                deltas.append({key: [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
                pieces = _halves(call["function"]["arguments"])
                deltas += [{key: [{"index": index, "function": {"arguments": each}}]} for each in pieces]
        elif key != "role" and value:
            deltas += [{key: each} for each in (_halves(value) if isinstance(value, str) else [value])]
    head = {key: whole[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    events = [head | {"choices": [{"index": 0, "delta": each, "finish_reason": None}]} for each in deltas]
    events.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    if provider.streams_usage and request.get("stream_options", {}).get("include_usage"):
        events.append(head | {"choices": [], "usage": whole["usage"]})
    return [*map(_sse, events), b"data: [DONE]\n\n"]


def _responses_stream(whole, request, provider):
    events = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}]
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"function_call": {"arguments": ""}, "message": {"content": []}}.get(item["type"], {})
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
        for piece in _halves(item.get("arguments", "")):
            events.append({"type": "response.function_call_arguments.delta", "delta": piece, **at})
        for part in item.get("content", ()):
            empty = part | {"text": ""} if "text" in part else part
            events.append({"type": "response.content_part.added", "content_index": 0, "part": empty, **at})
        for piece in _halves(item.get("content", [{}])[0].get("text", "")):
            events.append({"type": "response.output_text.delta", "delta": piece, "content_index": 0, **at})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    return list(map(_sse, [*events, {"type": f"response.{whole['status']}", "response": whole}]))


def _messages_stream(whole, request, provider):
    opening = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}, {"type": "ping"}]
    for index, block in enumerate(whole["content"]):
        if block["type"] == "tool_use":
            written = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
            empty, deltas = (
                {"input": {}},
                [{"type": "input_json_delta", "partial_json": each} for each in _halves(written)],
            )
        else:
            kind = block["type"]
            empty, deltas = {kind: ""}, [{"type": f"{kind}_delta", kind: each} for each in _halves(block[kind])]
        if "signature" in block:
            empty["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": each} for each in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    counts = {key: value for key, value in whole["usage"].items() if key != "cache_creation"}
    return list(
        map(_sse, [*events, {"type": "message_delta", "delta": ending, "usage": counts}, {"type": "message_stop"}])
    )


def _ollama_stream(whole, request, provider):
    pieces = [{"role": "assistant", "content": each} for each in _halves(whole["message"]["content"])]
    lines = [{"model": whole["model"], "message": each, "done": False} for each in pieces]
    return [
        f"{json.dumps(each)}\n".encode() for each in (*lines, whole | {"message": whole["message"] | {"content": ""}})
    ]


def _converse_stream(events, request, provider):
    frames = []
    for kind, event in events:
        fields = {b":message-type": b"event", b":event-type": kind.encode()}
        head = b"".join(struct.pack("B", len(k)) + k + struct.pack(">BH", 7, len(v)) + v for k, v in fields.items())
        payload = json.dumps(event).encode()
        frame = struct.pack(">II", len(head) + len(payload) + 16, len(head))
        frame += struct.pack(">I", zlib.crc32(frame)) + head + payload
        frames.append(frame + struct.pack(">I", zlib.crc32(frame)))
    return frames


_ROUTES = {
    "/chat/completions": ("chat_completions", _chat_stream, "text/event-stream"),
    "/v1/responses": ("responses", _responses_stream, "text/event-stream"),
    "/v1/messages": ("messages", _messages_stream, "text/event-stream"),
    "/converse-stream": ("converse", _converse_stream, "application/vnd.amazon.eventstream"),
    "/api/chat": ("ollama_chat", _ollama_stream, "application/x-ndjson"),
    "enerateContent": ("generate_content", lambda whole, *_: [_sse(whole)], "text/event-stream"),
    "/api/show": ("ollama_show", None, None),
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._answer(lambda: self._send(200, {"object": "list", "data": self.server.provider.listed}))

    def do_POST(self):
        provider, path = self.server.provider, self.path.partition("?")[0]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name, as_stream, kind = next(route for ending, route in _ROUTES.items() if path.endswith(ending))
        provider.paths.append(path)
        if name == "converse":
            body |= {"model": path.split("/")[2], "stream": True}
        if name == "generate_content":
            body |= {"model": path.rpartition("/")[2].partition(":")[0], "stream": ":stream" in path}

        def respond():
            whole = getattr(provider, name)(body)
            if body.get("stream") and provider.streams:
                self._stream(as_stream(whole, body, provider), kind, provider._part(Fault))
            else:
                self._send(200, whole)

        self._answer(respond)

    def _answer(self, respond):
        provider = self.server.provider
        key = self.headers.get("x-api-key") or self.headers.get("Authorization", "").removeprefix("Bearer ")
        provider.keys.append(key)
        try:
            try:
                if provider.key and key != provider.key:
                    raise Refusal(401, f"Incorrect API key provided: {key}")
                respond()
            except Refusal as refusal:
                is_ollama = self.path.startswith("/api")
                error = refusal.message if is_ollama else {"type": "error", "message": refusal.message}
                self._send(refusal.status, {"type": "error", "error": error}, refusal.headers)
            except Raw as raw:
                self._send(raw.status, raw.body, raw.headers)
        except ConnectionError:
            provider.hung_up.set()  # The client was killed, or timed out.

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in {"Connection": "close", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send(self, status, body, headers=None):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        kind = "text/html" if data.startswith(b"<") else "application/json"
        self._begin(status, {"Content-Type": kind, "Content-Length": len(data), **(headers or {})})
        self.wfile.write(data)

    def _stream(self, chunks, kind, fault):
        def write(data):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

        self._begin(200, {"Content-Type": kind, "Transfer-Encoding": "chunked"})
        sent = chunks[: (len(chunks) + 1) // 2] if fault else chunks
        write(b"".join(sent))
        closed = self.server.provider._closed
        match fault:
            case Fault("drips"):
                while not closed.wait(0.02):
                    write(b": still here\n\n" if kind == "text/event-stream" else sent[-1])
            case Fault("hangs"):
                closed.wait()
            case Fault("breaks"):
                self.wfile.write(b"ff\r\ndata: {")
                return
            case Fault("error"):
                error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
                write(_sse(error) if kind == "text/event-stream" else b'{"error": "Overloaded"}\n')
        write(b"")

    def log_message(self, *_):
        pass
