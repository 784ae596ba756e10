"""One model call of a client's: bound its prompt, send it, answer `recall`, and give the client one reply."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import anyio
import httpx2

from onward.errors import OnwardError
from onward.journal.records import ToolCall
from onward.memory.compaction import Compactor
from onward.memory.conversations import Conversations
from onward.memory.entries import tokens
from onward.memory.formats import RESPONSES, Item, tool_name
from onward.memory.histories import Unreadable, reading
from onward.memory.recall import read_recall_arguments
from onward.memory.steps import RECALL
from onward.memory.summarisers import BrieflyRetried
from onward.memory.summary import Summariser
from onward.memory.thread import Thread
from onward.memory.view import PromptView
from onward.models.failures import ProviderError, is_overflow
from onward.models.streams import BadReply, CutOff
from onward.models.tokens import TokenCalibration, message_tokens
from onward.progress import Progress
from onward.servers.proxy.apis import ProviderApi
from onward.servers.proxy.chains import ResponseChains
from onward.servers.proxy.client import ClientReply, decoded_headers
from onward.servers.proxy.events import Body, ServerEvent, decoded, encoded, read_events
from onward.servers.proxy.replies import input_tokens, output_tokens
from onward.servers.proxy.upstream import ClientRequest, Upstream, UpstreamError, UpstreamModel, closed

T = TypeVar("T")
MOST_RECALLS = 8
"""Rounds of one reply in which `recall` is answered. The model then has three more to go on without it."""
_NO_MORE = "You have used recall too often in a row. Go on without it for this step."
_RETRIES, _MOST_SECONDS_OF_WAITING = 2, 20
_NO_TOOLS = re.compile(r"tool|function", re.I)
_STALE_THINKING = re.compile(r"signature|thinking.{0,30}block|encrypted.content|item .{0,120}reasoning", re.I)


class CallFailed(OnwardError):
    """The provider's reply cannot be given to the client."""


@dataclass(frozen=True)
class ProxyContext:
    """What all calls share."""

    upstream: Upstream
    conversations: Conversations
    chains: ResponseChains
    summary_model: str | None
    """A name at the provider. With none, each request's own model."""
    summarises: bool
    progress: Progress
    threads: anyio.CapacityLimiter

    async def in_thread(self, work: Callable[[], T]) -> T:
        """The work goes on if the client leaves, so a summary that has been paid for is stored."""
        return await anyio.to_thread.run_sync(work, limiter=self.threads)


class ProxiedCall:
    def __init__(self, context: ProxyContext, api: ProviderApi, request: ClientRequest) -> None:
        """Raises `Unreadable` for a request that only the provider can make sense of, or name the fault in."""
        self._context, self._api, self._request = context, api, request
        self._conversations, self._scope = context.conversations, context.upstream.scope(request)
        self._body = body = _parsed(request)
        with reading():
            self._tools = list(body.get("tools") or ())
            self._recall = RECALL if RECALL not in map(tool_name, self._tools) else f"onward_{RECALL}"
            answer = [each for each in map(body.get, ("response_format", "text", "output_config")) if each]
            counted = [*self._tools, *(body.get("functions") or ()), *answer, api.form.recall_tool(self._recall)]
            self._instructions = body.get(api.system)
            self._fixed = api.form.fixed_tokens(counted, self._instructions)
        # These replies cannot be continued by another round, so their prompts are bounded with no `recall`.
        self._may_recall = not (body.get("n") not in (None, 1) or body.get("background") or body.get("functions"))
        self._merger = api.merger(self._recall if self._may_recall else None, body)
        model = UpstreamModel(context.upstream, api, request, body, context.summary_model)
        self._compactor = Compactor(Summariser(BrieflyRetried(model) if context.summarises else None, context.progress))
        self._sent = 0

    async def run(self, client: ClientReply) -> None:
        """Raises `UpstreamError` with an answer of the provider's that the client should get as it is."""
        view = await self._context.in_thread(lambda: self._view(self._thread()))
        asked, hidden = view.thread, list[Item]()
        while True:
            view, response = await self._accepted(view, client)
            try:
                is_stream = response.headers.get("content-type", "").startswith("text/event-stream")
                reply = await (self._streamed(response, client) if is_stream else self._whole(response))
            finally:
                await closed(response)
            if client.has_begun and not is_stream:
                raise CallFailed("The provider stopped streaming in the middle of a reply.")
            if reply is None:
                await self._pass_on(response, client)
                return
            true, goes_on = await self._context.in_thread(partial(self._round, view, reply))
            hidden += true
            if not goes_on:
                break
            await client.events(self._merger.next_round())
            view = await self._context.in_thread(partial(self._continued, view.thread, true))
        merged = self._merger.merged()
        await self._context.in_thread(lambda: self._record(asked, hidden, view.thread, true, merged))
        if is_stream:
            await client.events(self._merger.ending(merged), is_last=True)
        else:
            await client.whole(response, response.content if merged == reply else encoded(merged))

    def _thread(self) -> Thread:
        given = self._body.get(self._api.history)
        messages = [{"role": "user", "content": given}] if isinstance(given, str) and self._is_responses else given
        if not isinstance(messages, list) or self._body.get("conversation"):
            raise Unreadable("Its history is not in the request.")
        if not (previous := self._body.get("previous_response_id")):
            size = len(self._request.content)
            return self._conversations.histories.read(self._api.form, messages, self._scope, self._instructions, size)
        if not (thread := self._context.chains.continued(self._scope, str(previous), messages)):
            raise Unreadable("Its previous response did not come through this proxy with this key.")
        return thread

    def _view(self, thread: Thread) -> PromptView:
        with reading():
            return self._conversations.view(thread, self._fixed, self._compactor)

    def _continued(self, thread: Thread, messages: list[Item]) -> PromptView:
        return self._view(thread.continued(self._api.form.entries(messages)))

    async def _accepted(self, view: PromptView, client: ClientReply) -> tuple[PromptView, httpx2.Response]:
        """A response that has begun well, and the prompt that it is to. Each remedy for a refusal is tried once."""
        tried: list[str] = []
        while True:
            # A chat with no tools stays one for as long as it can, since not every model takes tools.
            offers = self._may_recall and "no tools" not in tried and bool(self._tools or not view.is_whole)
            response = await self._send(view, offers)
            if response.is_success:
                return view, response
            await response.aread()
            error = UpstreamError(response)
            failure, again = ProviderError.of(error), None
            is_invalid = response.status_code in (400, 422)
            if "overflow" not in tried and is_overflow(error):
                tried.append("overflow")
                again = await self._context.in_thread(partial(view.tighter, self._compactor))
            elif is_invalid and "thinking" not in tried and _STALE_THINKING.search(failure.said):
                tried.append("thinking")
                again = view.without_thinking()
            elif is_invalid and offers and not self._tools and _NO_TOOLS.search(failure.said):
                tried.append("no tools")
                again = view
            elif client.has_begun and tried.count("wait") < _RETRIES and _may_pass(response, failure):
                tried.append("wait")  # An SDK tries again after such a status, but not once its stream has begun.
                await anyio.sleep(1 if failure.wait is None else failure.wait)
                again = view
            if again is None:
                raise error
            view = again

    async def _send(self, view: PromptView, offers_recall: bool) -> httpx2.Response:
        body = {key: value for key, value in self._body.items() if key != "previous_response_id"}
        with reading():
            body[self._api.history] = self._api.form.write(view.entries)
        if offers_recall:
            body["tools"] = [*self._tools, self._api.form.recall_tool(self._recall)]
        self._sent += 1
        return await self._context.upstream.send(self._request.with_body(body, is_first=self._sent == 1))

    async def _whole(self, response: httpx2.Response) -> Body | None:
        await response.aread()
        with suppress(ValueError, RecursionError):
            return self._readable(lambda: decoded(response.content))
        return None

    async def _streamed(self, response: httpx2.Response, client: ClientReply) -> Body | None:
        if not client.has_begun:
            await client.begin(response.status_code, decoded_headers(response))
        seen: list[Body] = []
        async for events in read_events(response.aiter_bytes()):
            seen += [each.data for each in events if each.data]
            await client.events(passed for each in events for passed in self._passed(each))
        return self._readable(lambda: self._merger.assembled(seen))

    def _passed(self, event: ServerEvent) -> list[ServerEvent]:
        with suppress(Unreadable), reading():
            return self._merger.passed(event)
        return [event]

    def _readable(self, read: Callable[[], Body]) -> Body | None:
        """`None` for an error that came as a success, or a reply that broke off. The client's SDK will name it."""
        with suppress(Unreadable, BadReply, CutOff), reading():
            self._api.form.entries(self._merger.messages(reply := read()))
            return reply
        return None

    async def _pass_on(self, response: httpx2.Response, client: ClientReply) -> None:
        if client.has_begun:
            await client.events(self._merger.ending(None), is_last=True)
        else:
            await client.whole(response, response.content)

    def _round(self, view: PromptView, reply: Body) -> tuple[list[Item], bool]:
        """The reply's messages with the results of `recall`, and whether the model waits for nothing else."""
        form, messages = self._api.form, self._merger.messages(reply)
        self._merger.rounds.append(reply)
        entries = form.entries(messages)
        thinks = any(each.tokens > message_tokens(each.record) for each in entries)
        unseen = max(output_tokens(reply) - tokens(*entries), 0) if thinks else 0
        self._conversations.keep(view, TokenCalibration(view.tokens, input_tokens(reply), unseen))
        answered = {each.call_id for each in entries}  # By tools that the provider runs.
        calls = [call for each in entries for call in each.calls if call.call_id not in answered]
        recalls = [call for call in calls if call.name == self._merger.recall]
        goes_on = bool(recalls) and len(recalls) == len(calls) and not self._merger.is_cut_off(reply)
        if goes_on and len(self._merger.rounds) >= MOST_RECALLS + 3:
            raise CallFailed(f"The model has called only {self._recall}, {MOST_RECALLS + 3} times in a row.")
        results = [form.result(call.call_id, self._answer(view, call, len(calls))) for call in recalls]
        return [*messages, *results], goes_on

    def _answer(self, view: PromptView, call: ToolCall, calls: int) -> str:
        if len(self._merger.rounds) > MOST_RECALLS:
            return _NO_MORE
        if isinstance(asked := read_recall_arguments(call.arguments), str):
            return asked
        return self._conversations.recall(view.thread, *asked, view.result_tokens // calls, self._recall)

    def _record(self, asked: Thread, hidden: list[Item], last: Thread, true: list[Item], merged: Body) -> None:
        """Before the client has the reply's end, since its next request may follow at once."""
        if len(hidden) > len(self._merger.messages(self._merger.rounds[-1])):
            shown = self._merger.messages(merged)
            self._conversations.histories.splice(self._api.form, asked, self._scope, self._instructions, shown, hidden)
        if self._is_responses and self._body.get("store") is not False and not self._body.get("background"):
            self._context.chains.save(self._scope, str(merged.get("id")), last, true)

    @property
    def _is_responses(self) -> bool:
        return self._api.form is RESPONSES


def _parsed(request: ClientRequest) -> Body:
    try:
        content = request.content
        if encoding := dict(request.headers).get(b"content-encoding"):
            content = httpx2.Response(200, headers=[(b"content-encoding", encoding)], content=content).content
        if isinstance(body := decoded(content), dict):
            return body
    except (ValueError, RecursionError, httpx2.DecodingError):
        pass
    raise Unreadable("Its body is no JSON object.")


def _may_pass(response: httpx2.Response, failure: ProviderError) -> bool:
    return (response.status_code == 429 or response.is_server_error) and (failure.wait or 0) <= _MOST_SECONDS_OF_WAITING
