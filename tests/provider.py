"""A loopback server that speaks the providers' protocols, enforces their rules, and counts on the wire."""

import hashlib
import json
import threading
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from onward.journal.records import ToolCall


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
        self._cached = set()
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
        calls = [move] if isinstance(move, ToolCall) else move if isinstance(move, list) else []
        return ("" if calls else move), [(f"id_{len(self.requests)}_{n}", each) for n, each in enumerate(calls)]

    def _count(self, pieces, marked, reply):
        """A prefix is read from the cache only if an earlier request ended a marked piece there."""
        digest, tokens, read, written = hashlib.sha256(), 0, 0, 0
        for position, piece in enumerate(pieces):
            text = json.dumps(piece, sort_keys=True)
            digest.update(text.encode())
            tokens += len(text) // 4
            if digest.digest() in self._cached and position <= max(marked, default=-1):
                read = tokens
            if position in marked:
                self._cached.add(digest.digest())
                written = tokens
        usage = {"input": tokens, "read": read, "written": written - read, "output": len(repr(reply)) // 4 + 1}
        self.totals.update(usage)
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
            self.require(message["content"] or awaited, "content is not empty")
        self.require(not awaited and messages[-1]["role"] != "assistant", "the last turn is the user's")
        self.require("cache_control" not in json.dumps(body), "no markers of another provider")

        text, calls = self._move(body)
        # This cache needs no markers, and goes by blocks of the prompt.
        prompt = json.dumps([body.get("tools"), messages])
        blocks = [prompt[start : start + 512] for start in range(0, len(prompt), 512)]
        usage = self._count(blocks, range(len(blocks)), (text, calls))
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
        usage = self._count(items, range(len(items)), (text, calls))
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
        pieces, lifetimes, awaited, seen = [body.get("tools")], {}, [], set()
        for role, blocks in [("system", _blocks(body.get("system", []))), *turns]:
            results = [each.get("tool_use_id") for each in blocks if each["type"] == "tool_result"]
            self.require(results == awaited, "tool results match the calls just before them")
            self.require(all(each["type"] == "tool_result" for each in blocks[: len(results)]), "results come first")
            awaited = [each["id"] for each in blocks if each["type"] == "tool_use"]
            self.require(seen.isdisjoint(awaited), "tool_use ids are unique")
            seen.update(awaited)
            for block in blocks:
                self.require(block.get("text", "-").strip(), "text is not blank")
                if block["type"] == "thinking":
                    self.require(block["signature"] == _signed(pieces), "nothing before a thinking block changes")
                if "cache_control" in block:
                    lifetimes[len(pieces)] = block["cache_control"].get("ttl", "5m")
                pieces.append({"role": role} | {key: block[key] for key in block if key != "cache_control"})
        if turns[-1][1][0]["type"] == "tool_result":
            self.require(turns[-2][1][0]["type"] == "thinking", "a turn that goes on keeps its thinking")
        self.require(1 <= len(lifetimes) <= 4, "there are one to four cache markers")
        self.require(list(lifetimes.values()) == sorted(lifetimes.values()), "longer lifetimes come first")

        text, calls = self._move(body)
        usage = self._count(pieces, lifetimes, (text, calls))
        content = [{"type": "thinking", "thinking": "Let me think.", "signature": _signed(pieces)}]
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
        usage = self._count(body["messages"], (), (text, calls))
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
