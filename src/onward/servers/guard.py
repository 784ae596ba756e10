"""A proxy that puts a rulebook between an MCP client and a server, and the way to a stdio server.

It works on the raw lines and not through an SDK, so that whatever it does not repair arrives byte for byte.
"""

import json
import logging
import os
import secrets
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import IO, Any

from onward.errors import ToolError, UsageError
from onward.formats.json_in_prose import parsed
from onward.rules.graph.graph import Invocation
from onward.rules.graph.operators import ToolSpec, operator_from, text_of
from onward.rules.live.arbitration import Decision
from onward.rules.live.tasks import drive
from onward.rules.rulebook import Rulebook

Message = dict[str, Any]
Send = Callable[[bytes], None]
_log = logging.getLogger("onward")
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
UNDELIVERED: Message = {"code": -32000, "data": {"source": "onward guard"}}
"""An error of the way to the server, which says nothing about the call and is not recorded."""
STATE_LOST = (
    "This call was not made: the server has restarted or ended the session, and the guard has opened a new one. "
    "Set up again whatever earlier calls left in that session, and repeat the call."
)
_NOTE_KEY = "rulebook_note"
_OWN = "onward-"
"""How the ids of the guard's own requests begin."""
_GRACE_SECONDS, _LOOK_UP_SECONDS, DRAIN_SECONDS = 2, 15, 30


class Guard:
    """Takes each line from either side, and passes it on, repairs it, or answers it."""

    def __init__(self, rulebook: Rulebook, to_server: Send, to_client: Send) -> None:
        self._rulebook, self._to_server, self._to_client = rulebook, to_server, to_client
        self._episode = rulebook.episode(sees_all=False, past_approval=True)
        self._awaited: dict[object, Callable[[Message], Message | None]] = {}
        """For a request's id, what to do with its response. It returns what to pass on."""
        self._cancelled: dict[object, threading.Event] = {}
        """For each request for which the guard is making calls of its own."""
        self._workers: list[threading.Thread] = []
        self._listed: list[ToolSpec] = []
        self._output_schemas: dict[str, Any] = {}
        """As the client has them."""
        self._unrecorded: deque[Callable[[], object]] = deque()
        self._recording = threading.Lock()

    def from_client(self, line: bytes) -> None:
        _relay(line, partial(self._request, line), self._to_server)

    def from_server(self, line: bytes) -> None:
        _relay(line, self._response, self._to_client)
        os.sched_yield()  # The client is often woken on this core, and should not wait for the recording.
        self.finish_recording()

    def finish_recording(self) -> None:
        """A reply is passed on first and recorded after, but before the next call is checked."""
        with self._recording:
            while self._unrecorded:
                self._unrecorded.popleft()()

    def finish_own_calls(self) -> None:
        """Once the client has sent its last line, a call that waits for a look-up must still reach the server."""
        deadline = time.monotonic() + DRAIN_SECONDS
        for worker in self._workers:
            worker.join(deadline - time.monotonic())

    def _request(self, line: bytes, request: Message) -> Message | None:
        method, key, params = request.get("method"), request.get("id"), as_object(request.get("params"))
        if method == "notifications/cancelled":
            self._awaited.pop(params.get("requestId"), None)
            self._cancelled.get(params.get("requestId"), threading.Event()).set()
        if not isinstance(key, str | int):
            return request
        if method == "tools/list":
            self._awaited[key] = partial(self._tools, not params.get("cursor"))
        tool, arguments = params.get("name"), params.get("arguments") or {}
        if method != "tools/call" or not isinstance(tool, str) or not isinstance(arguments, dict):
            return request
        was_alone = self._is_alone(key)
        self.finish_recording()
        asked = Invocation(tool, arguments)
        if self._episode.is_task(tool):
            work = partial(self._perform, request, asked)
        elif self._episode.step_before(asked):
            work = partial(_relay, line, partial(self._verify, asked, was_alone), self._to_server)
        else:
            return self._decided(self._episode.check(tool, arguments), request)
        self._cancelled[key] = threading.Event()
        self._workers = [*filter(threading.Thread.is_alive, self._workers), threading.Thread(target=work, daemon=True)]
        self._workers[-1].start()  # The client's other messages must not wait for it.
        return None

    def _is_alone(self, key: object) -> bool:
        """Whether no other request of the client's is under way."""
        return all(each == key or str(each).startswith(_OWN) for each in [*self._awaited, *self._cancelled])

    def _decided(self, decision: Decision, request: Message) -> Message | None:
        if decision.refusal:
            self._answer(request, decision.refusal, failed=True)
            return None
        self._awaited[request["id"]] = partial(self._result, decision)
        return request | {"params": request["params"] | _params(decision.call)} if decision.repairs else request

    def _response(self, response: Message) -> Message | None:
        handle = None if "method" in response else self._awaited.pop(response.get("id"), None)
        return handle(response) if handle else response

    def _tools(self, is_first: bool, response: Message) -> Message:
        result = as_object(response.get("result"))
        if not isinstance(tools := result.get("tools"), list):
            return response
        self._listed = [*([] if is_first else self._listed), *filter(None, map(operator_from, tools))]
        is_last = not result.get("nextCursor")
        self._rulebook.describe(self._listed, complete=is_last)
        tasks = self._rulebook.tasks() if is_last else []
        offered = [{"name": t.name, "description": t.description, "inputSchema": t.parameters} for t in tasks]
        shown = [*map(self._as_shown, tools), *offered]
        return response | {"result": result | {"tools": shown}} if shown != tools else response

    def _as_shown(self, tool: Any) -> Any:
        if not isinstance(name := as_object(tool).get("name"), str) or not isinstance(tool.get("outputSchema"), dict):
            return tool
        if self._rulebook.may_repair(name):
            tool = tool | {"outputSchema": allowing_note(tool["outputSchema"])}
        self._output_schemas[name] = tool["outputSchema"]
        return tool

    def _result(self, decision: Decision, response: Message) -> Message:
        if (outcome := _outcome(response)) is None:
            return response
        failed = outcome[1] or self._episode.is_error(decision.call.tool, outcome[0])
        self._unrecorded += [
            partial(self._episode.record, decision, outcome[0], failed=outcome[1]),
            self._episode.prepare,
        ]
        if not (note := decision.note(failed=failed)):
            return response
        if error := as_object(response.get("error")):
            return response | {"error": error | {"message": decision.noted(outcome[0], failed=True)}}
        schema = self._output_schemas.get(decision.call.tool)
        return response | {"result": with_note(response["result"], note, schema)}

    def _send_step(self, request: Message, call: Invocation, seconds: float | None = None) -> tuple[str, bool]:
        """A call of the guard's own, on behalf of `request`. Raises `ToolError` if it has no outcome."""
        if self._cancelled[request["id"]].is_set() or seconds == 0:
            raise ToolError("Cancelled.")
        meta = {key: each for key, each in as_object(request["params"].get("_meta")).items() if key != "progressToken"}
        key, responses = _OWN + secrets.token_hex(8), SimpleQueue[Message]()
        self._awaited[key] = responses.put
        params = _params(call) | ({"_meta": meta} if meta else {})
        self._to_server(as_line({"jsonrpc": "2.0", "id": key, "method": "tools/call", "params": params}))
        try:
            response = responses.get(timeout=seconds)
        except Empty:
            cancellation = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": key}}
            self._to_server(as_line(cancellation))
            raise ToolError("It took too long.") from None
        if (outcome := _outcome(response)) is None:
            undelivered = as_object(response.get("error")).get("message")
            raise ToolError(undelivered or "The server wants more input for this step. Call it by itself.")
        return outcome

    def _verify(self, asked: Invocation, was_alone: bool, request: Message) -> Message | None:
        """Make the look-ups that the rulebook wants first, and then treat the call as any other."""
        deadline = time.monotonic() + _LOOK_UP_SECONDS

        def send(step: Invocation) -> tuple[str, bool]:
            is_look_up = not self._rulebook.policy.lets_planner_call(step.tool)
            try:
                return self._send_step(request, step, max(deadline - time.monotonic(), 0) if is_look_up else None)
            except ToolError as error:
                if str(error) == STATE_LOST:  # That is said only once, and is for the agent to hear.
                    self._cancelled[request["id"]].set()
                    self._answer(request, STATE_LOST, failed=True)
                raise

        try:
            steps = self._episode.check_after_steps(asked, lambda: was_alone and self._is_alone(request["id"]))
            decision = drive(steps, send)
        finally:
            is_cancelled = self._cancelled.pop(request["id"]).is_set()
        return None if is_cancelled else self._decided(decision, request)

    def _perform(self, request: Message, task: Invocation) -> None:
        def attempt(step: Invocation) -> tuple[str, bool]:
            try:
                return self._episode.attempt(step, partial(self._send_step, request))
            except ToolError as error:  # The step has no outcome to record.
                return str(error), True

        try:
            text, failed = drive(self._episode.perform(task), attempt)
        except Exception as error:  # The client must not wait for ever.
            text, failed = f"{task.tool} could not be finished: {error}", True
        if not self._cancelled.pop(request["id"]).is_set():
            self._answer(request, text, failed=failed)

    def _answer(self, request: Message, text: str, *, failed: bool) -> None:
        result: Message = {"content": [_text(text)], "isError": failed}
        if VERSION_KEY in as_object(request["params"].get("_meta")):  # Protocols from 2026 on require it.
            result["resultType"] = "complete"
        self._to_client(as_line({"jsonrpc": "2.0", "id": request["id"], "result": result}))


def serve(rulebook: Rulebook, command: Sequence[str]) -> int:
    """Until the server ends, as it does when the client leaves. Returns its exit status."""
    try:
        server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    except OSError as error:
        raise UsageError(f"Cannot start {command[0]}: {error.strerror}. Check the command after --.") from None
    assert server.stdin
    assert server.stdout
    stdin, to_client = stdio()
    guard = Guard(rulebook, _sender(server.stdin), to_client)

    def client_left() -> None:
        assert server.stdin
        guard.finish_own_calls()
        with suppress(OSError):
            server.stdin.close()
        guard.finish_recording()
        rulebook.catch_up()

    _pump(stdin, guard.from_client, client_left)
    replies = _pump(server.stdout, guard.from_server, lambda: None)
    try:
        status = server.wait()
        replies.join(_GRACE_SECONDS)
        return status if status >= 0 else 128 - status
    finally:
        server.terminate()
        guard.finish_recording()
        with suppress(subprocess.TimeoutExpired):
            server.wait(_GRACE_SECONDS)
        server.kill()


def stdio() -> tuple[IO[bytes], Send]:
    """The client's lines, and the way to answer it."""
    sys.setswitchinterval(0.0002)  # Otherwise a call waits 5 ms at a time for the thread that learns.
    # Copies, because Python cannot exit while a thread is reading sys.stdin.
    return os.fdopen(os.dup(0), "rb"), _sender(os.fdopen(os.dup(1), "wb"))


def _relay(line: bytes, handle: Callable[[Message], Message | None], send: Send) -> None:
    message = parsed(line)
    try:
        if isinstance(message, dict) and (passed := handle(message)) is not message:
            line = b"" if passed is None else as_line(passed)
    except Exception as error:
        _log.warning("The guard could not follow a message, so it goes as it is: %r", error)
    if line:
        send(line)


def _pump(source: IO[bytes], take: Send, finish: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        for line in source:
            take(line)
        finish()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def _sender(stream: IO[bytes]) -> Send:
    lock = threading.Lock()

    def send(line: bytes) -> None:
        with lock, suppress(OSError, ValueError):  # The other side has gone, and the end follows from that.
            stream.write(line)
            stream.flush()

    return send


def _outcome(response: Message) -> tuple[str, bool] | None:
    """The reply and whether it is marked as an error. `None` if it asks for input, promises a result or is ours."""
    if error := as_object(response.get("error")):
        return None if error.get("data") == UNDELIVERED["data"] else (str(error.get("message")), True)
    result = as_object(response.get("result"))
    if result.get("resultType", "complete") != "complete" or not result.keys() & {"content", "structuredContent"}:
        return None
    return text_of(result), result.get("isError") is True


def _params(call: Invocation) -> Message:
    return {"name": call.tool, "arguments": call.arguments}


def as_object(value: Any) -> Message:
    return value if isinstance(value, dict) else {}


def _text(text: str) -> Message:
    return {"type": "text", "text": text}


def as_line(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


def allowing_note(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool's output schema, with the note as an optional property if it would otherwise be refused."""
    is_closed = any(schema.get(key, True) is not True for key in ("additionalProperties", "unevaluatedProperties"))
    listed = schema.get("properties", {})
    if not is_closed or not isinstance(listed, dict):
        return schema
    return schema | {"properties": {**listed, _NOTE_KEY: listed.get(_NOTE_KEY, {"type": "string"})}}


def with_note(result: dict[str, Any], note: str, schema: dict[str, Any] | None) -> dict[str, Any]:
    """Puts the note where the model will see it. Given `structuredContent`, many clients show only that.

    `schema` is the one that the client holds the structured content to.
    """
    blocks = result["content"] if isinstance(result.get("content"), list) else []
    result = result | {"content": [*blocks, _text(note)]}
    if not isinstance(data := result.get("structuredContent"), dict):
        return result
    output = ToolSpec("output", parameters=schema or {})
    fitting = (each for each in _placements(data, note, blocks) if output.violations(each) <= output.violations(data))
    return result | {"structuredContent": next(fitting, data)}


def _placements(data: dict[str, Any], note: str, blocks: list[Any]) -> Iterator[dict[str, Any]]:
    """Under a key of its own, or else after a field that is the reply's text over again."""
    if _NOTE_KEY not in data:
        yield {**data, _NOTE_KEY: note}
    texts = [block.get("text") for block in blocks if isinstance(block, dict)]
    for key, value in data.items():
        if isinstance(value, str) and value in texts:
            yield {**data, key: f"{value}\n{note}"}
