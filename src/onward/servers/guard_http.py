"""The guard in front of a streamable HTTP server. It keeps the client's session open, and answers every request."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from anyio.from_thread import start_blocking_portal

from onward.formats.json_in_prose import parsed
from onward.formats.secrets import redact
from onward.rules.rulebook import Rulebook
from onward.servers.guard import (
    DRAIN_SECONDS,
    STATE_LOST,
    UNDELIVERED,
    VERSION_KEY,
    Guard,
    Message,
    Send,
    as_line,
    as_object,
    stdio,
)
from onward.servers.streamable_http import (
    SESSION,
    DeliveryError,
    HttpEndpoint,
    HttpTransport,
    SessionLost,
    request_ids,
)

_log = logging.getLogger("onward")
_HANDSHAKE_SECONDS, _CLOSE_SECONDS = 60, 1
_RESTORED = ("resources/subscribe", "logging/setLevel")


class HttpUpstream:
    """Posts each of the client's lines, and hands `deliver` each message that comes back. Every request is answered."""

    def __init__(self, endpoint: HttpEndpoint, deliver: Send) -> None:
        self._endpoint, self._deliver, self._transport = endpoint, deliver, HttpTransport(endpoint)
        self._turn = asyncio.Lock()
        """Held for a handshake or a notification, which later messages must not overtake."""
        self._session: dict[str, str] = {}
        """The headers that the handshake has settled. Protocols from 2026 on have neither."""
        self._opening: Message = {}
        self._standing: dict[object, Message] = {}
        """The requests that a new session must be sent again."""
        self._used: dict[str, str] | None = None
        """The session of the last tool call, which may have left something there that later calls rely on."""
        self._lost_state = False
        self._schemas: dict[object, Any] = {}
        self._tasks: dict[asyncio.Task[None], set[object]] = {}
        """Each message that is under way, with the requests in it that still lack a response."""
        self._listener: asyncio.Task[None] | None = None
        self._last_problem = ""

    @property
    def was_never_reached(self) -> bool:
        return bool(self._last_problem) and not self._transport.was_reached

    def send(self, line: bytes) -> None:
        """It does not wait."""
        if line.strip():
            sent = parsed(line)
            awaited = request_ids(sent)
            task = self._start(self._forward(line, as_object(sent), awaited), awaited)
            task.set_name(as_object(sent).get("method"))

    async def drain(self) -> None:
        """Wait for the answers that are still due, as a stdio server would give them after its input has ended."""
        due = [each for each in self._tasks if each is not self._listener and each.get_name() != "subscriptions/listen"]
        if due:
            await asyncio.wait(due, timeout=DRAIN_SECONDS)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._transport.close(self._session), _CLOSE_SECONDS)

    def _start(self, work: Coroutine[None, None, None], awaited: set[object]) -> asyncio.Task[None]:
        self._tasks[task := asyncio.create_task(work)] = awaited
        task.add_done_callback(self._tasks.pop)
        return task

    async def _forward(self, line: bytes, message: Message, awaited: set[object]) -> None:
        try:
            await self._dispatch(line, message, awaited)
        except Exception as error:
            problem = redact(str(error) if isinstance(error, DeliveryError) else f"The guard failed: {error!r}")
            if problem != self._last_problem:
                _log.warning("%s", problem)
            self._last_problem = problem
            for each in awaited:
                self._deliver(as_line({"jsonrpc": "2.0", "id": each, "error": UNDELIVERED | {"message": problem}}))

    async def _dispatch(self, line: bytes, message: Message, awaited: set[object]) -> None:
        method, params = message.get("method"), as_object(message.get("params"))
        if method == "initialize":
            async with self._in_turn():
                self._deliver(await self._initialize(message, line))
        elif awaited:
            await self._ask(line, message, awaited)
        elif method:
            async with self._in_turn():
                await self._notify(line, method, params)
        else:  # A response, for which the server may be waiting in the middle of anything.
            await self._transport.post(line, self._session, set(), self._deliver)

    @asynccontextmanager
    async def _in_turn(self) -> AsyncIterator[None]:
        try:
            async with self._turn, asyncio.timeout(_HANDSHAKE_SECONDS):
                yield
        except TimeoutError:
            raise DeliveryError(f"{self._endpoint} did not answer within {_HANDSHAKE_SECONDS} s.") from None

    async def _initialize(self, request: Message, line: bytes) -> bytes:
        """Returns the server's response."""
        lines: list[bytes] = []
        headers = await self._transport.post(line, {}, request_ids(request), lines.append)
        for earlier in lines[:-1]:
            self._deliver(earlier)
        if version := as_object(as_object(parsed(lines[-1])).get("result")).get("protocolVersion"):
            session = {SESSION: headers[SESSION]} if SESSION in headers else {}
            self._opening, self._session = request, session | {"mcp-protocol-version": str(version)}
        return lines[-1]

    async def _notify(self, line: bytes, method: str, params: Message) -> None:
        for task, awaited in self._tasks.items() if method == "notifications/cancelled" else ():
            if list(awaited) == [params.get("requestId")]:
                task.cancel()  # From 2026 on, closing the request is the only signal.
        if self._session:
            await self._transport.post(line, self._session, set(), self._deliver)
        if self._session and method == "notifications/initialized":
            if self._listener:
                self._listener.cancel()
            self._listener = self._start(self._listen(self._session), set())

    async def _ask(self, line: bytes, request: Message, awaited: set[object]) -> None:
        method, params = request.get("method"), as_object(request.get("params"))

        def deliver(reply: bytes) -> None:
            if method == "tools/list":
                tools = as_object(as_object(parsed(reply)).get("result")).get("tools")
                for tool in map(as_object, tools if isinstance(tools, list) else ()):
                    self._schemas[str(tool.get("name"))] = tool.get("inputSchema")
            self._deliver(reply)

        was_used = False
        for is_last_try in (False, True):
            async with self._turn:
                session = self._session
            if method == "tools/call" and (self._lost_state or was_used):
                self._lost_state = False
                raise DeliveryError(STATE_LOST)
            try:
                await self._transport.post(line, self._routing(request) or session, awaited, deliver)
                break
            except SessionLost:
                if is_last_try:
                    raise
                was_used = self._used is session
                await asyncio.shield(self._renew(session))  # The request may be cancelled in mid-handshake.
        if method == "tools/call":
            self._used = session
        elif method in _RESTORED:
            self._standing[params.get("uri")] = request
        elif method == "resources/unsubscribe":
            self._standing.pop(params.get("uri"), None)

    def _routing(self, request: Message) -> dict[str, str]:
        """Protocols from 2026 on repeat parts of each request in its headers."""
        method, params = str(request.get("method")), as_object(request.get("params"))
        if not (version := as_object(params.get("_meta")).get(VERSION_KEY)):
            return {}
        from mcp.shared import inbound  # It takes most of a second, which older clients are spared.

        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: str(version), inbound.MCP_METHOD_HEADER: method}
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method, "")), str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            if method == "tools/call" and not inbound.find_invalid_x_mcp_header(schema := self._schemas.get(name)):
                mirrored = inbound.x_mcp_header_map(schema)
                headers |= inbound.mcp_param_headers(mirrored, as_object(params.get("arguments")))
        return headers

    async def _renew(self, lost: dict[str, str]) -> None:
        """Make the client's handshake again, unless another request has done so meanwhile."""
        async with self._in_turn():
            if self._session is not lost:
                return
            request = self._opening | {"id": f"onward-{secrets.token_hex(8)}"}
            response = as_object(parsed(await self._initialize(request, as_line(request))))
            if self._session is lost:
                raise DeliveryError(f"{self._endpoint} has ended the session, and refuses a new one: {response}")
            self._lost_state |= self._used is lost
            started = {"jsonrpc": "2.0", "method": "notifications/initialized"}
            await self._notify(as_line(started), started["method"], {})
            for each in self._standing.values():
                await self._transport.post(as_line(each), self._session, request_ids(each), lambda _: None)
        for kind, offered in as_object(response["result"].get("capabilities")).items():
            if as_object(offered).get("listChanged"):  # It may have come back as another version.
                self._deliver(as_line({"jsonrpc": "2.0", "method": f"notifications/{kind}/list_changed"}))

    async def _listen(self, session: dict[str, str]) -> None:
        try:
            await self._transport.listen(session, self._deliver)
        except SessionLost:
            self._listener = None  # A new session would cancel it.
            with suppress(DeliveryError):  # The next request meets it again, and says so.
                await self._renew(session)


def serve(rulebook: Rulebook, endpoint: HttpEndpoint) -> int:
    """Until the client leaves. Returns 1 if the server could never be reached."""
    from_client, to_client = stdio()
    upstream = HttpUpstream(endpoint, lambda line: guard.from_server(line))
    with start_blocking_portal() as portal:
        guard = Guard(rulebook, partial(portal.call, upstream.send), to_client)
        try:
            for line in from_client:
                guard.from_client(line)
            guard.finish_own_calls()
            portal.call(upstream.drain)
        finally:
            portal.call(upstream.close)
            guard.finish_recording()
    return int(upstream.was_never_reached)
