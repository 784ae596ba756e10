"""The provider behind the proxy: where a path leads, which headers go along, and its model as the summariser."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import parse_qsl

import anyio
import httpx2

from onward.config.settings import is_loopback
from onward.errors import UsageError
from onward.journal.records import Message, Reply
from onward.models.failures import explain
from onward.models.protocol import ModelInfo, NoReply, Request
from onward.models.streams import BadReply, CutOff, events
from onward.servers.proxy.apis import ProviderApi
from onward.servers.proxy.events import Body, encoded

Headers = list[tuple[bytes, bytes]]
_OF_ONE_CONNECTION = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
_OF_ONE_CONNECTION |= {b"proxy-authorization", b"proxy-connection", b"expect", b"host", b"content-length"}
_IDENTIFYING = re.compile(
    r"auth|api.?key|(subscription|virtual|access).key|^key$|(token|secret)$|organization|project|workspace", re.I
)
_SUMMARY_SECONDS = 300
_ROUTING = ("model", "stream", "provider", "inference_geo", "storage_routing", "user", "safety_identifier")
"""Fields that say where a request may go, and for whom. The summary is of the same data."""


def without(headers: Iterable[tuple[bytes, bytes]], *names: bytes) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in (*_OF_ONE_CONNECTION, *names)]


@dataclass(frozen=True)
class ClientRequest:
    method: str
    path: str
    query: str
    headers: Headers
    content: bytes

    @cached_property
    def credentials(self) -> list[tuple[str, str]]:
        """Cookies count only where there is no key, since those beside one come and go."""
        named = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in self.headers]
        keys = sorted(each for each in (*named, *parse_qsl(self.query)) if _IDENTIFYING.search(each[0]))
        return keys or [each for each in named if each[0] == "cookie"]

    def with_body(self, body: Body, *, is_first: bool) -> "ClientRequest":
        """Only the first call that is made for a request may have its idempotency key."""
        dropped = (b"content-encoding", b"accept-encoding", *([] if is_first else [b"idempotency-key"]))
        return replace(self, headers=without(self.headers, *dropped), content=encoded(body))


class UpstreamError(Exception):
    """The provider's answer was no success. `models/failures.py` reads it as it reads an SDK's error."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code}")
        self.response, self.body = response, response.text


class Upstream:
    def __init__(self, url: str) -> None:
        try:
            base = httpx2.URL(url)
        except httpx2.InvalidURL:
            base = httpx2.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise UsageError("--upstream is no URL. Give the provider's base URL, such as https://api.openai.com/v1.")
        if base.userinfo or any(_IDENTIFYING.search(name) for name in base.params):
            raise UsageError("--upstream has a key in it, which every local program could use. Let the agent send it.")
        self.shown = str(base.copy_with(query=None, fragment=None)).rstrip("/")
        self._query, self._has_path = base.query.decode(), bool(base.path.strip("/"))
        self._adds_version = False
        self.local_port = base.port if is_loopback(url) else None
        # No limit on a reply's time: the client has its own, and the call ends when the client leaves.
        self._client = httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=30),
            limits=httpx2.Limits(max_connections=None),
            trust_env=not is_loopback(url),
        )

    async def close(self) -> None:
        await self._client.aclose()

    def scope(self, request: ClientRequest) -> str:
        """Keeps one key's histories from another's. It is never stored, and neither is the key."""
        return hashlib.sha256(repr((self.shown, request.credentials)).encode()).hexdigest()

    async def send(self, request: ClientRequest) -> httpx2.Response:
        """The caller reads the response, and closes it."""
        response = await self._send(request, self._adds_version)
        if response.status_code != 404 or self._has_path or self._url(request, True) == response.url:
            return response
        # A bare host may be a base URL, as DeepSeek's is, or lack its /v1.
        raw = b"".join([chunk async for chunk in response.aiter_raw()])
        again = await self._send(request, True)
        self._adds_version |= again.is_success
        if again.status_code != 404 or b'"error"' not in raw:
            return again
        await closed(again)  # The first answer came from the API itself, and may name an unknown model.
        return httpx2.Response(404, headers=response.headers, stream=httpx2.ByteStream(raw), request=response.request)

    async def _send(self, request: ClientRequest, adds_version: bool) -> httpx2.Response:
        # Not by `build_request`, which would add the cookies that another key's replies have set.
        made = httpx2.Request(
            request.method,
            self._url(request, adds_version),
            headers=without(request.headers),
            content=request.content,
            extensions={"timeout": self._client.timeout.as_dict()},
        )
        return await self._client.send(made, stream=True)

    def _url(self, request: ClientRequest, adds_version: bool) -> str:
        """OpenAI's SDKs take a base URL with the version in it, and Anthropic's one without."""
        path, query = request.path, "&".join(filter(None, (self._query, request.query)))
        is_anthropic = path.startswith("/v1/messages") or b"anthropic-version" in dict(request.headers)
        if path.startswith("/v1/") and (self.shown.endswith("/v1") or not (is_anthropic or adds_version)):
            path = path.removeprefix("/v1")
        return f"{self.shown}{path}{'?' * bool(query)}{query}"


@dataclass(frozen=True)
class UpstreamModel:
    """Writes a summary through the API, and with the key, of the request that needs it. For a worker thread."""

    upstream: Upstream
    api: ProviderApi
    request: ClientRequest
    body: Mapping[str, object]
    name: str | None
    """With none, the request's own model."""

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(self.name or str(self.body.get("model")))

    def reply(self, request: Request) -> Reply:
        body = {key: self.body[key] for key in _ROUTING if key in self.body}
        body |= self.api.summary_options(request.max_tokens or 0) | ({"model": self.name} if self.name else {})
        body[self.api.history] = [{"role": "user", "content": request.messages[-1].text}]
        merger = self.api.merger(None, body)
        try:
            content = anyio.from_thread.run(self._post, body)
            written = merger.messages(merger.assembled(events([content], lambda _: None)))
        except (UpstreamError, httpx2.TransportError, TimeoutError, BadReply, CutOff) as error:
            secrets = [value.split()[-1] for _, value in self.request.credentials if value.strip()]
            raise explain(error, self.info.name, None, secrets) or NoReply(f"{self.info.name} failed.") from None
        return Reply(Message("assistant", "\n".join(each.record.text for each in self.api.form.entries(written))))

    async def _post(self, body: Body) -> bytes:
        with anyio.fail_after(_SUMMARY_SECONDS, shield=True):  # A client that has left will ask again.
            response = await self.upstream.send(self.request.with_body(body, is_first=False))
            await response.aread()
        if not response.is_success:
            raise UpstreamError(response)
        return response.content


async def closed(response: httpx2.Response) -> None:
    """Also when the client has left, so that the provider stops writing."""
    with anyio.CancelScope(shield=True), suppress(httpx2.TransportError):
        await response.aclose()
