"""The client's end of one request: what it may be, and how the answer goes back."""

import json
from collections.abc import Iterable
from urllib.parse import urlsplit

import httpx2
from starlette.types import Scope, Send

from onward.servers.proxy.events import ServerEvent, error_body
from onward.servers.proxy.upstream import Headers, without

_LOCAL_NAMES = ("127.0.0.1", "localhost", "::1", "host.docker.internal")


def refusal(scope: Scope) -> tuple[int, str] | None:
    """A page in the user's browser can reach loopback, by its address or under a name that the page controls."""
    headers = dict(scope["headers"])
    try:
        host = urlsplit("//" + headers.get(b"host", b"").decode("latin-1")).hostname
    except ValueError:
        host = None
    if host not in _LOCAL_NAMES:
        return 403, "It answers only as 127.0.0.1 or localhost."
    if b"origin" in headers or headers.get(b"sec-fetch-site", b"none") != b"none":
        return 403, "It takes no requests from web pages."
    if not scope["raw_path"].startswith(b"/"):
        return 400, "It is no forward proxy. Make it the SDK's base URL."
    if headers.get(b"upgrade", b"").lower() == b"websocket":
        return 426, "It takes no WebSockets. Use HTTP."
    return None


class ClientReply:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.has_begun = False

    async def begin(self, status: int, headers: Headers) -> None:
        self.has_begun = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, data: bytes, *, is_last: bool = False) -> None:
        if data or is_last:
            await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})

    async def events(self, events: Iterable[ServerEvent], *, is_last: bool = False) -> None:
        await self.write(b"".join(each.raw for each in events), is_last=is_last)

    async def whole(self, response: httpx2.Response, content: bytes) -> None:
        """`content`, with the status and the headers of the provider's `response`."""
        await self._whole(response.status_code, decoded_headers(response), content)

    async def error(self, status: int, message: str, *, may_pass: bool = False) -> None:
        """Of the proxy's own. In a stream, it is the last event."""
        body = error_body(message, "api_error" if status >= 500 else "invalid_request_error")
        if self.has_begun:
            await self.events([ServerEvent.of(body)], is_last=True)
        else:
            headers = [(b"content-type", b"application/json"), (b"x-should-retry", json.dumps(may_pass).encode())]
            await self._whole(status, headers, json.dumps(body).encode())

    async def _whole(self, status: int, headers: Headers, content: bytes) -> None:
        await self.begin(status, [*headers, (b"content-length", b"%d" % len(content))])
        await self.write(content, is_last=True)


def decoded_headers(response: httpx2.Response) -> Headers:
    return without(response.headers.raw, b"content-encoding")
