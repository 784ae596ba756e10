"""`MemoryMiddleware`: working memory for a LangChain agent or a LangGraph graph."""

import asyncio
import functools
import inspect
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Literal, TypeVar, cast

from langchain.agents.middleware import AgentMiddleware, ExtendedModelResponse, ModelRequest, ModelResponse
from langchain.tools import ToolRuntime
from langchain_core.messages import BaseMessage, RemoveMessage, SystemMessage, convert_to_messages
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.config import ensure_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.constants import TAG_NOSTREAM
from langgraph.store.base import BaseStore
from langgraph.types import Command, StateSnapshot
from pydantic import BaseModel

from onward.config.settings import DEFAULT_CONTEXT_TOKENS, home
from onward.errors import ToolError, UsageError
from onward.journal.records import Reply
from onward.memory.compaction import Compactor
from onward.memory.entries import tokens
from onward.memory.recall import DESCRIPTION
from onward.memory.steps import RECALL
from onward.memory.stores import ProcessStore
from onward.memory.summarisers import BrieflyRetried, check_ceiling, open_summariser
from onward.memory.summary import Summariser
from onward.memory.thread import Opening, Thread
from onward.memory.view import PromptView
from onward.middleware import tasks
from onward.middleware.archive import Archive, name_of
from onward.middleware.content import repaired, to_entry, to_messages
from onward.middleware.stores import JournalStore, LangGraphStore
from onward.middleware.thread import GraphThread, openings_in, with_opening
from onward.models.failures import is_overflow
from onward.models.protocol import Model, ModelInfo, Request
from onward.models.providers import ModelLike
from onward.models.tokens import TokenCalibration, json_tokens
from onward.models.wire import to_reply
from onward.progress import Progress

T = TypeVar("T")
Node = TypeVar("Node", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Call:
    """A model call as the app means to make it."""

    messages: Sequence[BaseMessage]
    state: Sequence[BaseMessage]
    fixed: int
    window: int | None = None
    settled: bool = True
    """False while a rulebook's task is under way, whose messages are still to change."""


@dataclass(frozen=True)
class _Prompt:
    view: PromptView
    eviction: list[BaseMessage]
    unsaved: str | None = None
    """The key under which the reply is to carry the opening, where the state is its only lasting place."""

    @functools.cached_property
    def messages(self) -> list[BaseMessage]:
        return to_messages(self.view.entries)

    def carried_by(self, reply: BaseMessage) -> BaseMessage:
        return with_opening(reply, self.unsaved, self.view.opening) if self.unsaved else reply


class MemoryMiddleware(AgentMiddleware[Any, Any, Any]):
    """Keeps each prompt under `context_tokens`, and gives the agent `recall` for all that has left it.

    `model` writes the summaries: a LangChain chat model, or a name such as "anthropic:claude-haiku-4-5". With `None`,
    code lists the latest steps instead. `every` also summarises after so many steps. `store` is where old messages go
    from the graph's state: a LangGraph store, or "journal" for a file on this machine. Without one, or with
    `evict=False`, they stay where they are.
    """

    def __init__(
        self,
        model: "ModelLike | None",
        context_tokens: int = DEFAULT_CONTEXT_TOKENS,
        *,
        every: int | None = None,
        store: BaseStore | Literal["journal"] | None = None,
        evict: bool = True,
    ) -> None:
        check_ceiling(context_tokens)
        if every is not None and (not isinstance(every, int) or every < 1):
            raise UsageError(f"every cannot be {every!r}. Give a number of steps, or None.")
        if store not in (None, "journal") and not isinstance(store, BaseStore):
            raise UsageError(f'store must be a LangGraph store or "journal", not this {type(store).__name__}.')
        self._context_tokens, self._evict = context_tokens, evict and store is not None
        self._in_state = store is None
        # With these settings the first release kept a thread's summary in the journal, and no marker points to it.
        self._reads_journal = store is None and not evict
        self._fixed = 0
        held = ExitStack()
        weakref.finalize(self, held.close)
        opened = open_summariser(model, context_tokens, held)
        summariser = opened and BrieflyRetried(_Unstreamed(opened))
        self._compactor = Compactor(Summariser(summariser, Progress()), every)
        # Other settings make other openings, also for the very same messages.
        self._settings_key = name_of((context_tokens, every, summariser and summariser.info.name))[:8]
        journal = JournalStore(home(), held)
        records = LangGraphStore(store) if isinstance(store, BaseStore) else journal if store else ProcessStore()
        self._archive = Archive(records, journal)
        self.recall: BaseTool = self._recall_tool()
        """The tool. `create_agent` adds it by itself; a hand-built graph binds it and puts it in its ToolNode."""
        self.tools = [self.recall]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        return _extended(*self._send(_call_of(request), lambda shown: handler(request.override(messages=shown))))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        return _extended(*await self._asend(_call_of(request), lambda shown: handler(request.override(messages=shown))))

    def node(self, call_model: Node, *, tools: Sequence[Any] = (), system_prompt: str = "") -> Node:
        """Your node that calls the model, with the bounded prompt as its state's `messages`.

        `tools` and `system_prompt` are what it sends besides. They are only counted, to keep them under the ceiling.
        """
        if not inspect.isroutine(call_model):
            raise UsageError("node takes your function that calls the model, as in memory.node(call_model).")
        fixed = _fixed_tokens(SystemMessage(system_prompt), tools)

        def call_of(state: Any) -> _Call:
            return _Call(messages := _messages_of(state), messages, fixed)

        @functools.wraps(call_model)
        def node(state: Any, **more: Any) -> Any:
            output, prompt = self._send(call_of(state), lambda shown: call_model(_with_messages(state, shown), **more))
            return _node_output(output, prompt.messages, prompt.eviction, prompt.carried_by)

        @functools.wraps(call_model)
        async def async_node(state: Any, **more: Any) -> Any:
            output, prompt = await self._asend(
                call_of(state), lambda shown: call_model(_with_messages(state, shown), **more)
            )
            return _node_output(output, prompt.messages, prompt.eviction, prompt.carried_by)

        return cast(Node, async_node if inspect.iscoroutinefunction(call_model) else node)

    def history(self, state: Any) -> list[BaseMessage]:
        """Every message of a thread, with the evicted ones back in place. Takes its state or its messages."""
        return self._archive.history(GraphThread.read(_messages_of(state)))

    def delete(self, thread_id: object) -> None:
        """Delete what is kept for a thread, or with `None` for all calls that had no thread id."""
        if isinstance(thread_id, dict):
            raise UsageError('delete takes the thread\'s id. Pass config["configurable"]["thread_id"].')
        self._archive.delete(name_of(thread_id))

    async def adelete(self, thread_id: object) -> None:
        await asyncio.to_thread(self.delete, thread_id)

    def _send(self, call: _Call, send: Callable[[list[Any]], T]) -> tuple[T, _Prompt]:
        prompt = self._prompt(call)
        try:
            return send(list(prompt.messages)), prompt
        except Exception as error:
            prompt = self._tighter(call, prompt, error)
        return send(list(prompt.messages)), prompt

    async def _asend(self, call: _Call, send: Callable[[list[Any]], Awaitable[T]]) -> tuple[T, _Prompt]:
        prompt = await asyncio.to_thread(self._prompt, call)
        try:
            return await send(list(prompt.messages)), prompt
        except Exception as error:
            prompt = await asyncio.to_thread(self._tighter, call, prompt, error)
        return await send(list(prompt.messages)), prompt

    def _prompt(self, call: _Call) -> _Prompt:
        self._fixed = call.fixed
        ceiling = min(self._context_tokens, call.window or self._context_tokens)
        thread = GraphThread.read(call.messages)
        view = self._view(call, thread, ceiling)
        fitted = view.fitted(self._compactor, ceiling, _calibration(view))
        return self._with_eviction(call, thread, fitted, is_new=fitted is not view)

    def _tighter(self, call: _Call, prompt: _Prompt, error: Exception) -> _Prompt:
        if not is_overflow(error) or not (view := prompt.view.tighter(self._compactor)):
            raise error
        return self._with_eviction(call, GraphThread.read(call.messages), view, is_new=True)

    def _view(self, call: _Call, thread: GraphThread, ceiling: int) -> PromptView:
        """A stored opening is newer than the marker's if nothing was evicted, or the call after it failed."""
        name, keys = _thread_name(), self._keys(call, thread)
        stored = self._archive.opening(name, keys, openings_in(call.state))
        if stored is None and self._reads_journal:
            stored = self._archive.opening_in_journal(name, keys)
        opening = stored or (thread.marker.opening if thread.marker else Opening(ceiling=ceiling))
        return PromptView(thread, opening, call.fixed, repaired)

    def _keys(self, call: _Call, thread: Thread) -> list[str]:
        """From the state where it has the same steps, since other middleware may word each call differently."""
        state = GraphThread.read(call.state)
        steps = (state if state.current.number == thread.current.number else thread).steps
        return [f"opening-{self._settings_key}-{step.key}" for step in steps]

    def _with_eviction(self, call: _Call, thread: GraphThread, view: PromptView, *, is_new: bool) -> _Prompt:
        if is_new:
            self._archive.save(_thread_name(), self._keys(call, thread)[-1], view.opening)
        is_first = view.opening == Opening(ceiling=view.opening.ceiling)
        if self._in_state and not is_first and view.opening not in openings_in(call.state).values():
            return _Prompt(view, [], self._keys(call, thread)[-1])
        if not self._evict or not call.settled:
            return _Prompt(view, [])
        return _Prompt(view, self._archive.evict(_thread_name(), thread, view.opening, call.state))

    def _recall_tool(self) -> BaseTool:
        def recall(runtime: ToolRuntime[Any, Any], query: str = "", step: int | None = None, start: int = 0) -> str:
            messages = _messages_of(runtime.state)
            thread = GraphThread.read(messages)
            view = self._view(_Call(messages, messages, self._fixed), thread, self._context_tokens)
            asking = next((each.reply for each in reversed(thread.steps) if each.reply), None)
            room = view.result_tokens // max(len(asking.calls) if asking else 0, 1)
            try:
                return self._archive.recall(_thread_name(), thread, query, step, start, room)
            except ToolError as error:
                raise ToolException(str(error)) from None

        return StructuredTool.from_function(recall, name=RECALL, description=DESCRIPTION, handle_tool_error=True)


def _thread_name() -> str:
    return name_of(ensure_config().get("configurable", {}).get("thread_id"))


def _call_of(request: ModelRequest[Any]) -> _Call:
    if any(
        isinstance(each, BaseTool) and each.name == RECALL and each.description != DESCRIPTION for each in request.tools
    ):
        raise UsageError(f"MemoryMiddleware brings a tool named {RECALL}, for the agent's history. Rename yours.")
    answer = getattr(request.response_format, "schema_specs", None) or [
        getattr(request.response_format, "schema_spec", None)
    ]
    fixed = _fixed_tokens(request.system_message, [*request.tools, *(each.json_schema for each in answer if each)])
    window = (getattr(request.model, "profile", None) or {}).get("max_input_tokens")
    messages, state = tasks.without_steps(request.messages), tasks.without_steps(request.state["messages"])
    return _Call(messages, state, fixed, window, settled=not tasks.under_way(state))


def _fixed_tokens(system: BaseMessage | None, tools: Sequence[Any]) -> int:
    schemas = [each if isinstance(each, dict) else convert_to_openai_tool(each) for each in tools]
    return json_tokens(schemas) + (to_entry(system).tokens if system else 0)


def _calibration(view: PromptView) -> TokenCalibration:
    """From the provider's count in the latest reply, if that was a reply to this conversation."""
    if not view.answered or not view.answered.reply:
        return TokenCalibration()
    at = max(at for at, each in enumerate(view.entries) if each.role == "assistant")
    reply = to_reply(view.answered.reply.source, None)
    return TokenCalibration.of(view.fixed + tokens(*view.entries[:at]), reply.message, reply.usage)


def _extended(response: ModelResponse[Any], prompt: _Prompt) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
    response = replace(response, result=list(map(prompt.carried_by, response.result)))
    if not prompt.eviction:
        return response
    return ExtendedModelResponse(response, Command(update={"messages": prompt.eviction}))


def _messages_of(state: Any) -> list[BaseMessage]:
    state = state.values if isinstance(state, StateSnapshot) else state
    messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    if not isinstance(messages, list | tuple):
        raise UsageError("The graph's state has no list `messages`. Give it one, as MessagesState has.")
    if any(isinstance(each, RemoveMessage) for each in messages):
        raise UsageError("The graph's `messages` lack the reducer add_messages. Use it, or pass evict=False.")
    return convert_to_messages(messages)


def _with_messages(state: Any, messages: list[BaseMessage]) -> Any:
    if isinstance(state, BaseModel):
        return state.model_copy(update={"messages": messages})
    if is_dataclass(state) and not isinstance(state, type):
        return replace(state, messages=messages)
    return {**state, "messages": messages}


def _node_output(
    output: Any, shown: Sequence[BaseMessage], eviction: list[BaseMessage], mark: Callable[[Any], Any]
) -> Any:
    """Each message that the node has written goes through `mark`."""
    if isinstance(output, Command):
        return replace(output, update=_node_output(output.update, shown, eviction, mark))
    if not isinstance(output, Mapping) or "messages" not in output:
        return output  # The next step finds the stored opening, and evicts then.
    written = output["messages"] if isinstance(output["messages"], list) else [output["messages"]]
    # A node may return its input with the reply added, and the shortened messages must not replace the whole ones.
    given = set(map(id, shown))
    return {**output, "messages": [*eviction, *(mark(each) for each in written if id(each) not in given)]}


@dataclass(frozen=True)
class _Unstreamed:
    """Keeps the summary out of the stream that the app shows its user, but not out of its traces."""

    model: Model

    @property
    def info(self) -> ModelInfo:
        return self.model.info

    def reply(self, request: Request) -> Reply:
        call = RunnableLambda(self.model.reply, name="summarise")
        return call.invoke(request, {"tags": [TAG_NOSTREAM]})
