"""MCP's streamable HTTP on the wire: one message out, the messages that come back, and what a failure means.

The SDK's transport is not used, since it rewrites each message and reports a 401 as "an error response".
"""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import httpx2

from onward.config.settings import is_loopback
from onward.errors import UsageError
from onward.formats.json_in_prose import parsed
from onward.formats.secrets import learn, learn_variables, redact
from onward.formats.text import one_line
from onward.servers.guard import Send, as_line, as_object

SESSION = "mcp-session-id"
_MOST_BYTES = 64 << 20
_MOST_REDIRECTS = _MOST_RECONNECTS = 3
_CONNECT_SECONDS = 10
_NO_METHOD = -32601
_ABOUT_SESSION = re.compile(rb"session|not initialized", re.IGNORECASE)
"""A server that has lost a session should answer 404. Many answer 400, with these words."""


@dataclass(frozen=True)
class HttpEndpoint:
    url: httpx2.URL
    headers: Mapping[str, str]

    @classmethod
    def of(cls, url: str, token_env: str | None, header_env: Sequence[str], *, allow_http: bool) -> "HttpEndpoint":
        """The headers' values come from variables, and are masked from now on. No error repeats one."""
        try:
            address = httpx2.URL(url)
        except httpx2.InvalidURL:
            address = httpx2.URL()
        if address.scheme not in ("http", "https") or not address.host or not 0 <= (address.port or 0) < 1 << 16:
            raise UsageError("--url takes a whole address, such as https://example.com/mcp.")
        if address.userinfo:
            raise UsageError("--url must not hold a login. Give it with --header-env Authorization=VARIABLE.")
        headers = {"Authorization": f"Bearer {_variable('--token-env', token_env)}"} if token_env is not None else {}
        for pair in header_env:
            name, _, variable = pair.partition("=")
            if not variable or not re.fullmatch(r"[\w-]+", name, re.ASCII):
                raise UsageError("--header-env takes a header and a variable's name, as in X-Api-Key=MY_KEY.")
            if name.lower() in map(str.lower, headers):
                raise UsageError(f"The header {name} is given twice.")
            headers[name] = _variable("--header-env", variable)
        if headers and address.scheme == "http" and not (allow_http or is_loopback(url)):
            raise UsageError(f"The headers would go to {address.host} unencrypted. Use https, or pass --allow-http.")
        learn(value.split()[-1] for value in headers.values())
        learn_variables(address.params.multi_items())
        return cls(address, headers)

    def __str__(self) -> str:
        """Without the path and the query, where some services put a key."""
        return f"{self.url.scheme}://{self.url.netloc.decode()}"


def _variable(flag: str, name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        named = name if re.fullmatch(r"[A-Z]+\d?(_[A-Z\d]+)*", name) else "that variable"  # It may be the secret.
        raise UsageError(f"{flag} takes a variable's name, and {named} is not set. Have your client pass it on.")
    if not (value.isascii() and value.isprintable()):
        raise UsageError(f"The value of {name} cannot be a header: it has a line break or a character beyond ASCII.")
    return value


class DeliveryError(Exception):
    """The server's answer cannot be had. The message says why, for the client."""


class SessionLost(DeliveryError):
    """The server has done nothing with the message, as it does not know the session."""


@dataclass
class _StreamPosition:
    """Where an event stream can be taken up again, and how soon."""

    last_id: str = ""
    pause: float = 1


class HttpTransport:
    """Its methods raise `DeliveryError`."""

    def __init__(self, endpoint: HttpEndpoint) -> None:
        self._endpoint = endpoint
        self._http = httpx2.AsyncClient(
            headers=endpoint.headers,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),  # How long a call may take is the client's affair.
            limits=httpx2.Limits(max_connections=None),
            mounts={f"all://{endpoint.url.netloc.decode()}": None} if is_loopback(str(endpoint)) else None,  # No proxy.
        )
        self.was_reached = False

    async def close(self, session: dict[str, str]) -> None:
        with suppress(DeliveryError):
            if SESSION in session:
                async with self._request("DELETE", session):
                    pass
        await self._http.aclose()

    async def listen(self, session: dict[str, str], take: Send) -> None:
        """For what the server sends of its own accord, if it offers that. Only `SessionLost` ends it otherwise."""
        position, was_open = _StreamPosition(), False
        while True:
            try:
                async with self._request("GET", session | _resuming(position)) as response:
                    if _is_stream(response):
                        was_open, position.pause = True, 1
                        await self._read_events(response, position, None, take)
                    elif not was_open or response.status_code == httpx2.codes.METHOD_NOT_ALLOWED:
                        return
                    else:
                        self._read_whole(response, await _body(response), set(), take)
            except SessionLost:
                raise
            except DeliveryError:
                position.pause = min(2 * position.pause, 30)
            await asyncio.sleep(position.pause)

    async def post(self, line: bytes, headers: dict[str, str], awaited: set[object], take: Send) -> httpx2.Headers:
        """Until each `awaited` request has its response, which takes it out of that set."""
        position = _StreamPosition()
        try:
            async with self._request("POST", headers, line) as response:
                if not _is_stream(response):
                    self._read_whole(response, await _body(response), awaited, take)
                elif awaited:
                    await self._read_events(response, position, awaited, take)
        except DeliveryError:
            if not position.last_id:
                raise
        session = {SESSION: response.headers[SESSION]} if SESSION in response.headers else {}
        fruitless = 0
        while awaited and position.last_id and fruitless < _MOST_RECONNECTS:
            before = position.last_id
            await asyncio.sleep(position.pause)
            with suppress(DeliveryError):
                async with self._request("GET", headers | session | _resuming(position)) as resumed:
                    if resumed.is_success:
                        await self._read_events(resumed, position, awaited, take)
            fruitless = 0 if position.last_id != before else fruitless + 1
        if awaited:
            raise DeliveryError(f"{self._endpoint} ended its reply with no answer. The call may have been made.")
        return response.headers

    def _read_whole(self, response: httpx2.Response, body: bytes, awaited: set[object], take: Send) -> None:
        if _is_session_lost(response, body):
            raise SessionLost(f"{self._endpoint} does not know the session that it has opened.")
        answer = parsed(body)
        is_rejection = response.status_code in (200, 400, 404) and "jsonrpc" in as_object(answer)
        if is_rejection and len(awaited) == 1 and "error" in answer and not _response_ids(answer) & awaited:
            body = as_line(answer | {"id": next(iter(awaited))})  # It was turned away before its id was read.
        elif not (response.is_success or is_rejection) or (awaited and not _response_ids(answer) & awaited):
            raise DeliveryError(_refusal(self._endpoint, response, body))
        if awaited:
            self._take(body, awaited, take)

    async def _read_events(
        self, response: httpx2.Response, position: _StreamPosition, awaited: set[object] | None, take: Send
    ) -> None:
        async for event in httpx2.EventSource(response, _MOST_BYTES):
            position.last_id = event.id or position.last_id
            position.pause = position.pause if event.retry is None else min(max(event.retry / 1000, 0.05), 60)
            if event.event == "message" and event.data.strip():
                self._take(event.data.encode(), set() if awaited is None else awaited, take)
            if awaited is not None and not awaited:
                return

    def _take(self, data: bytes, awaited: set[object], take: Send) -> None:
        """In JSON a line break can only be white space, and on stdio it would end the message."""
        self.was_reached = True
        awaited -= _response_ids(parsed(data))
        take(data.strip().replace(b"\r", b" ").replace(b"\n", b" ") + b"\n")

    @asynccontextmanager
    async def _request(
        self, method: str, headers: dict[str, str], body: bytes | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """It follows a redirect only within the server's origin, since the headers and the call are for that alone."""
        usual = {"accept": "application/json, text/event-stream"}
        usual |= {"content-type": "application/json"} if body else {}
        request = self._http.build_request(method, self._endpoint.url, headers=usual | headers, content=body)
        try:
            response = await self._http.send(request, stream=True)
            for _ in range(_MOST_REDIRECTS):
                moved = response.next_request
                if not moved or (moved.method, _origin(moved.url)) != (method, _origin(request.url)):
                    break
                await response.aclose()
                response = await self._http.send(moved, stream=True)
            try:
                yield response
            finally:
                await response.aclose()
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise DeliveryError(
                f"Cannot connect to {self._endpoint}: {_cause(error)}. Check that it is running, and check --url."
            ) from None
        except httpx2.HTTPError as error:
            raise DeliveryError(
                f"The reply from {self._endpoint} broke off: {_cause(error)}. The call may have been made."
            ) from None


def request_ids(sent: object) -> set[object]:
    return _ids(sent, of_requests=True)


def _response_ids(sent: object) -> set[object]:
    return _ids(sent, of_requests=False)


def _ids(sent: object, *, of_requests: bool) -> set[object]:
    messages = map(as_object, sent if isinstance(sent, list) else [sent])
    return {
        each["id"] for each in messages if isinstance(each.get("id"), str | int) and ("method" in each) == of_requests
    }


def _resuming(position: _StreamPosition) -> dict[str, str]:
    return {"last-event-id": position.last_id} if position.last_id else {}


def _is_stream(response: httpx2.Response) -> bool:
    return response.is_success and response.headers.get("content-type", "").lower().startswith("text/event-stream")


def _origin(url: httpx2.URL) -> tuple[object, ...]:
    return url.scheme, url.userinfo, url.host, url.port


async def _body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > _MOST_BYTES:
            raise DeliveryError(f"The server's reply is over {_MOST_BYTES >> 20} MiB. The call may have been made.")
    return bytes(body)


def _is_session_lost(response: httpx2.Response, body: bytes) -> bool:
    """The server's answer to the request itself is never that, as a tool may speak of sessions of its own."""
    if SESSION not in response.request.headers or response.status_code not in (400, 404):
        return False
    answer = as_object(parsed(body))
    if _response_ids(answer) & request_ids(parsed(response.request.content)):
        return response.status_code == 404 and as_object(answer.get("error")).get("code") != _NO_METHOD
    return response.status_code == 404 or bool(_ABOUT_SESSION.search(body))


def _refusal(endpoint: HttpEndpoint, response: httpx2.Response, body: bytes) -> str:
    status = response.status_code
    answered = f"{endpoint} answered {status} {httpx2.codes.get_reason_phrase(status)}".strip()
    if response.next_request:
        target = response.next_request.url.copy_with(userinfo=b"", query=None, fragment=None)
        return f"{endpoint} redirects to {target}, which the guard does not follow. If that is right, give it as --url."
    if status in (401, 403) and endpoint.headers:
        return f"{answered}: it does not accept the {' and '.join(endpoint.headers)} header. Check the token."
    if status == 401:
        return f"{answered}. Give a token with --token-env or --header-env. The guard cannot log in through a browser."
    if status in (404, 405) or response.is_success:
        return (
            f"{answered}, and not as an MCP server does. Check the path in --url, which often ends in /mcp. "
            "The older HTTP+SSE transport, at /sse, is not supported."
        )
    is_page = "html" in response.headers.get("content-type", "")
    said = "" if is_page else one_line(redact(body[:4000].decode(errors="replace")), 300)
    return f"{answered}: {said}" if said else f"{answered}."


def _cause(error: httpx2.HTTPError) -> str:
    return one_line(str(error), 200).rstrip(".") or type(error).__name__
