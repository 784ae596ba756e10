"""A loopback server that speaks the providers' protocols, enforces their rules, and counts on the wire."""

import hashlib
import json
import threading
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


class Provider:
    """`script` is a list of moves, or a function from the request's body to one."""

    def __init__(self, script=(), key=None, models=None):
        self.script, self.key, self.models = script, key, models
        self.requests, self.sizes, self.keys, self.violations = [], [], [], []
        self.totals = Counter()
        self.counts, self._cached, self._previous = [], {}, {}
        self.clock = 0
        """Seconds, for the cache. It moves only when a script moves it."""
        self.window, self.tokenize = None, lambda text: len(text.encode()) // 4
        self.thinks = self.wants_markers = True
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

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
        calls = [each for each in parts if isinstance(each, ToolCall)]
        text = "".join(each for each in parts if isinstance(each, str))
        return text, [(f"id_{len(self.sizes)}_{n}", each) for n, each in enumerate(calls)]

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
        self.require("cache_control" not in json.dumps(body), "no markers of another provider")

        text, calls = self._move(body)
        # This cache needs no markers, and goes by blocks of the prompt.
        prompt = json.dumps([body.get("tools"), messages], ensure_ascii=False)
        blocks = [prompt[start : start + 512] for start in range(0, len(prompt), 512)]
        usage = self._count(blocks, dict.fromkeys(range(len(blocks)), 300), (text, calls))
        message = {"role": "assistant", "content": text or None, "reasoning_content": f"Thought {len(self.requests)}."}
        if calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": call.name, "arguments": _arguments(call)}}
                for id, call in calls
            ]
        return {
            "id": "completion",
            "object": "chat.completion",
            "created": 0,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
            "usage": {
                "prompt_tokens": usage["input"],
                "completion_tokens": usage["output"],
                "total_tokens": usage["input"] + usage["output"],
                "prompt_tokens_details": {"cached_tokens": usage["read"]},
            },
        }

    def responses(self, body):
        items = body["input"]
        for position, item in enumerate(items):
            if item.get("type") == "function_call":
                answers = [each.get("call_id") for each in items[position + 1 :]]
                self.require(item["call_id"] in answers, "each function call has an output")
                thought = items[position - 1].get("type") in ("reasoning", "function_call")
                self.require("id" not in item or thought, "a call with an item id follows its reasoning")
        text, calls = self._move(body)
        usage = self._count(items, dict.fromkeys(range(len(items)), 300), (text, calls))
        output = [{"type": "reasoning", "id": f"rs_{len(self.requests)}", "summary": []}]
        output += [
            {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": call.name, "arguments": _arguments(call)}
            for id, call in calls
        ]
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            output.append({"type": "message", "id": "msg", "role": "assistant", "content": content})
        return {
            "id": "resp",
            "object": "response",
            "created_at": 0,
            "status": "completed",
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
        pieces, awaited, seen = [[_unmarked(tool) for tool in tools]], [], set()
        lifetimes = {0: _lifetime(tools[-1])} if tools and "cache_control" in tools[-1] else {}
        for role, blocks in [("system", _blocks(body.get("system", []))), *turns]:
            results = [each.get("tool_use_id") for each in blocks if each["type"] == "tool_result"]
            self.require(results == awaited, "tool results match the calls just before them")
            self.require(all(each["type"] == "tool_result" for each in blocks[: len(results)]), "results come first")
            awaited = [each["id"] for each in blocks if each["type"] == "tool_use"]
            self.require(seen.isdisjoint(awaited) and len(set(awaited)) == len(awaited), "tool_use ids are unique")
            seen.update(awaited)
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
        content += [{"type": "tool_use", "id": id, "name": call.name, "input": call.arguments} for id, call in calls]
        return {
            "id": "msg",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": "tool_use" if calls else "end_turn",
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
            "done_reason": "stop",
            "prompt_eval_count": usage["input"],
            "eval_count": usage["output"],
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


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(lambda: {"object": "list", "data": []})

    def do_POST(self):
        provider = self.server.provider
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        routes = {
            "/v1/chat/completions": provider.chat_completions,
            "/v1/responses": provider.responses,
            "/v1/messages": provider.messages,
            "/api/chat": provider.ollama_chat,
            "/api/show": provider.ollama_show,
        }
        self._answer(lambda: routes[self.path.partition("?")[0]](body))

    def _answer(self, respond):
        provider = self.server.provider
        key = self.headers.get("x-api-key") or self.headers.get("Authorization", "").removeprefix("Bearer ")
        provider.keys.append(key)
        try:
            if provider.key and key != provider.key:
                raise Refusal(401, f"Incorrect API key provided: {key}")
            status, headers, body = 200, {}, respond()
        except Refusal as refusal:
            status, headers = refusal.status, refusal.headers
            error = refusal.message if self.path.startswith("/api") else {"type": "error", "message": refusal.message}
            body = {"type": "error", "error": error}
        data = json.dumps(body).encode()
        try:
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)
        except ConnectionError:
            pass  # The client was killed, or timed out.

    def log_message(self, *_):
        pass
