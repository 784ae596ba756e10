"""Listens on loopback, and gives each request to a `ProxiedCall`, or passes it through as it is."""

import errno
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import unquote

import anyio
import httpx2
import uvicorn
from starlette.types import Receive, Scope, Send

from onward.config.settings import NO_MODEL, home
from onward.errors import UsageError
from onward.formats.folders import private_folder
from onward.memory.conversations import Conversations
from onward.memory.histories import Unreadable
from onward.memory.stores import EncryptedStore
from onward.memory.summarisers import check_ceiling
from onward.models.failures import ProviderError
from onward.progress import Progress
from onward.servers.proxy.apis import api_at
from onward.servers.proxy.call import CallFailed, ProxiedCall, ProxyContext
from onward.servers.proxy.chains import ResponseChains
from onward.servers.proxy.client import ClientReply, refusal
from onward.servers.proxy.upstream import ClientRequest, Upstream, UpstreamError, closed, without

STORE = "proxy.sqlite"
MOST_BYTES = 512 << 20
_MOST_THREADS = 512  # Each conversation that waits for its summary holds one.
_IDLE_SECONDS = 3600  # Longer than clients keep a connection, so that it never closes under a request.


class ProxyApp:
    """An ASGI application. A framework would parse what has to stay as it is."""

    def __init__(self, context: ProxyContext) -> None:
        self._context, self._warned = context, set[str]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client = ClientReply(send)
        if refused := refusal(scope):
            await client.error(*refused)
            return
        chunks, size = [], 0
        announced = int(dict(scope["headers"]).get(b"content-length", 0))
        while max(size, announced) <= MOST_BYTES:
            if (message := await receive())["type"] == "http.disconnect":
                return
            chunks.append(message["body"])
            size += len(chunks[-1])
            if not message.get("more_body"):
                break
        else:
            await client.error(413, f"The request is larger than {MOST_BYTES >> 20} MiB.")
            return
        path, query = scope["raw_path"].decode("latin-1"), scope["query_string"].decode("latin-1")
        request = ClientRequest(scope["method"], path, query, scope["headers"], b"".join(chunks))
        async with anyio.create_task_group() as tasks:

            async def end_when_the_client_leaves() -> None:
                await receive()
                tasks.cancel_scope.cancel()

            tasks.start_soon(end_when_the_client_leaves)
            await self._answer(request, client)
            tasks.cancel_scope.cancel()

    async def _answer(self, request: ClientRequest, client: ClientReply) -> None:
        context = self._context
        try:
            if request.method == "POST" and (api := api_at(request.path)):
                try:
                    return await ProxiedCall(context, api, request).run(client)
                except Unreadable as error:
                    if client.has_begun:
                        raise
                    self._warn_once(f"A request goes through as it is, with no ceiling. {error}")
            elif request.method == "DELETE" and "/responses/" in request.path:
                context.chains.delete(context.upstream.scope(request), unquote(request.path.rpartition("/")[2]))
            await self._pass_through(request, client)
        except UpstreamError as error:
            if client.has_begun:
                await client.error(502, f"The provider answered {error}: {ProviderError.of(error).said}")
            else:
                await client.whole(error.response, error.response.content)
        except (httpx2.RequestError, httpx2.InvalidURL) as error:
            cause = f"{context.upstream.shown} is not answering ({type(error).__name__})."
            await client.error(502, cause, may_pass=True)
        except CallFailed as error:
            await client.error(502, str(error))
        except UsageError as error:
            await client.error(400, str(error).replace("context_tokens", "--context-tokens"))

    async def _pass_through(self, request: ClientRequest, client: ClientReply) -> None:
        response = await self._context.upstream.send(request)
        try:
            length = [each for each in response.headers.raw if each[0].lower() == b"content-length"]
            await client.begin(response.status_code, [*without(response.headers.raw), *length])
            with suppress(httpx2.TransportError):  # The server then breaks the connection too, which tells the client.
                async for chunk in response.aiter_raw():
                    await client.write(chunk)
                await client.write(b"", is_last=True)
        finally:
            await closed(response)

    def _warn_once(self, text: str) -> None:
        if text not in self._warned and len(self._warned) < 100:
            self._warned.add(text)
            self._context.progress.warn(text)


@dataclass(frozen=True)
class Proxy:
    url: str
    upstream: Upstream
    server: uvicorn.Server
    listener: socket.socket

    def serve(self) -> None:
        async def until_stopped() -> None:
            try:
                await self.server.serve([self.listener])
            finally:
                await self.upstream.close()

        anyio.run(until_stopped)


@contextmanager
def opened(url: str, port: int, context_tokens: int, summary_model: str | None, progress: Progress) -> Iterator[Proxy]:
    check_ceiling(context_tokens, "--context-tokens")
    upstream = Upstream(url)
    if not home().is_dir():
        private_folder(home())
    with (
        _listener(port) as listener,
        closing(EncryptedStore(home() / STORE, progress)) as store,
        closing(Conversations(store, context_tokens, summary_model or "")) as conversations,
    ):
        if listener.getsockname()[1] == upstream.local_port:
            raise UsageError("--upstream is this proxy's own address. Give the provider's, or another --port.")
        context = ProxyContext(
            upstream,
            conversations,
            ResponseChains(store),
            summary_model,
            summary_model != NO_MODEL,
            progress,
            anyio.CapacityLimiter(_MOST_THREADS),
        )
        options = uvicorn.Config(
            ProxyApp(context),
            interface="asgi3",
            log_level="error",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=1,
        )
        yield Proxy(f"http://127.0.0.1:{listener.getsockname()[1]}", upstream, uvicorn.Server(options), listener)


def _listener(port: int) -> socket.socket:
    if not 0 <= port < 1 << 16:
        raise UsageError("--port goes from 1 to 65535, or is 0 for any that is free.")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else "cannot be opened"
        raise UsageError(f"Port {port} {cause}. Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or a reply's body waits 40 ms behind its headers.
    return listener
