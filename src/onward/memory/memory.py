"""`Memory`: working memory for any agent that keeps its history as a list of plain messages."""

import asyncio
import copy
import functools
import inspect
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from pydantic import BaseModel

from onward.config.settings import DEFAULT_CONTEXT_TOKENS, user_path
from onward.errors import UsageError
from onward.memory.compaction import Compactor
from onward.memory.conversations import PENDING, Conversations
from onward.memory.formats import FORMATS, Item, MessageFormat, detected, tool_name
from onward.memory.histories import reading
from onward.memory.recall import read_recall_arguments
from onward.memory.steps import RECALL
from onward.memory.stores import EncryptedStore, ProcessStore, ThreadStore
from onward.memory.summarisers import BrieflyRetried, check_ceiling, open_summariser
from onward.memory.summary import Summariser
from onward.memory.view import PromptView
from onward.progress import Progress

if TYPE_CHECKING:
    from onward.models.providers import ModelLike

Client = TypeVar("Client")
Api = Literal["chat", "responses", "anthropic"]
_METHODS: dict[str, tuple[Api, str, str]] = {
    "chat.completions": ("chat", "messages", ""),
    "responses": ("responses", "input", "instructions"),
    "messages": ("anthropic", "messages", "system"),
    "beta.messages": ("anthropic", "messages", "system"),
}
"""Where an SDK's client has a `create`: its API, and its arguments for the history and the system prompt."""
_prepared: "ContextVar[Mapping[Memory, PromptView]]" = ContextVar("prepared")
"""The latest prompt that each `Memory` has made in this thread or task."""


class Memory:
    """Keeps each prompt under `context_tokens`, and answers the tool `recall` for all that has left it.

    `model` writes the summaries: a name such as "anthropic:claude-haiku-4-5", a function from a prompt to its reply, or
    a LangChain chat model. With `None`, code lists the latest steps instead. `store` is a file in which summaries
    outlast the process. `api` is needed only where neither the tools nor the messages show which is in use.
    """

    def __init__(
        self,
        model: "ModelLike | Callable[[str], str | None] | None",
        context_tokens: int = DEFAULT_CONTEXT_TOKENS,
        *,
        store: str | os.PathLike[str] | None = None,
        api: Api | None = None,
    ) -> None:
        check_ceiling(context_tokens)
        if api is not None and api not in FORMATS:
            raise UsageError(f"api cannot be {api!r}. Choose from {', '.join(FORMATS)}.")
        if not isinstance(store, str | os.PathLike | None):
            raise UsageError(f"store must be the path of a file, not this {type(store).__name__}.")
        held = ExitStack()
        weakref.finalize(self, held.close)
        summariser = open_summariser(model, context_tokens, held)
        self._compactor = Compactor(Summariser(summariser and BrieflyRetried(summariser), Progress()))
        records: ThreadStore = ProcessStore()
        if store is not None:
            records = held.enter_context(closing(EncryptedStore(user_path(os.fspath(store)), Progress())))
        name = summariser.info.name if summariser else ""
        self._conversations = held.enter_context(closing(Conversations(records, context_tokens, name)))
        self._api, self._lock = api, threading.Lock()
        self._latest: PromptView | None = None
        self._is_shared = False
        """Whether a history has ever been other than the one before it, continued."""

    def prepare(self, messages: Iterable[Any], tools: Iterable[Any] | None = (), *, system: Any = None) -> list[Any]:
        """What to send in place of `messages`, which it leaves as they are.

        `tools` and a `system` prompt that you send beside the messages are only counted, to stay under the ceiling.
        """
        return self._note(*self._view(messages, tools, system, self._api))

    async def aprepare(
        self, messages: Iterable[Any], tools: Iterable[Any] | None = (), *, system: Any = None
    ) -> list[Any]:
        return self._note(*await asyncio.to_thread(self._view, messages, tools, system, self._api))

    def with_recall(self, tools: Iterable[Any] = ()) -> list[Any]:
        """Your tool definitions, and that of `recall` in the same format."""
        given = _plain_list(tools, "tools")
        if RECALL in map(tool_name, given):
            raise UsageError(f"Memory brings a tool named {RECALL}, for the agent's history. Rename yours.")
        return [*given, copy.deepcopy((FORMATS[self._api] if self._api else detected([], given)).recall_tool())]

    def recall(self, query: str = "", step: int | None = None, start: int = 0) -> str:
        """Search your earlier steps, with what was cut from their results. Or give a step alone, to read it whole.

        Args:
            query: Words to search for.
            step: The step to read, or to search within.
            start: The character of that step from which to read.
        """
        with self._lock:
            view = _prepared.get({}).get(self) or (None if self._is_shared else self._latest)
        if view is None:
            return PENDING if self._is_shared else "There are no earlier steps."
        if isinstance(asked := read_recall_arguments({"query": query, "step": step, "start": start}), str):
            return asked
        answer = self._conversations.recall(view.thread, *asked, view.result_tokens)
        self._conversations.note_answer(view.thread, answer)
        return answer

    def wrap(self, client: Client) -> Client:
        """Has an OpenAI or Anthropic client prepare each call's messages, for frameworks that take a client."""
        found = [(functools.reduce(_member, path.split("."), client), each) for path, each in _METHODS.items()]
        if not (resources := [(resource, each) for resource, each in found if hasattr(resource, "create")]):
            raise UsageError(f"wrap takes a client of OpenAI's or Anthropic's SDK, not this {type(client).__name__}.")
        if (owner := _member(client, "_onward_memory")) is self:
            return client
        if owner:  # Both would see each history, and every later one would add a layer.
            raise UsageError("This client is wrapped by another Memory. Share that Memory, or make a new client.")
        vars(client)["_onward_memory"] = self
        for resource, (api, history, system) in resources:
            for name in ("create", "parse", *["stream"] * (api == "anthropic")):  # OpenAI's `stream` calls `create`.
                if method := getattr(resource, name, None):
                    setattr(resource, name, self._preparing(method, api, history, system))
        make_copy = _member(client, "copy")  # Frameworks copy a client to change its time-out or its retries.
        for name in ("copy", "with_options"):
            setattr(client, name, lambda **options: self.wrap(make_copy(**options)))
        return client

    def _preparing(self, method: Callable[..., Any], api: Api, history: str, system: str) -> Callable[..., Any]:
        def view(options: dict[str, Any]) -> tuple[MessageFormat, PromptView] | None:
            if options.get("previous_response_id") or options.get("conversation"):
                raise UsageError("The provider holds this history. Send all of it with each call, or use onward proxy.")
            if isinstance(messages := options.get(history) or "", str):
                return None
            return self._view(messages, options.get("tools") or (), options.get(system) or None, api)

        def changed(options: dict[str, Any], viewed: tuple[MessageFormat, PromptView] | None) -> dict[str, Any]:
            return options | {history: self._note(*viewed)} if viewed else options

        @functools.wraps(method)
        def call(**options: Any) -> Any:
            return method(**changed(options, view(options)))

        @functools.wraps(method)
        async def async_call(**options: Any) -> Any:
            return await method(**changed(options, await asyncio.to_thread(view, options)))

        return async_call if inspect.iscoroutinefunction(inspect.unwrap(method)) else call

    def _view(
        self, messages: Iterable[Any], tools: Iterable[Any] | None, system: Any, api: Api | None
    ) -> tuple[MessageFormat, PromptView]:
        history, schemas = _plain_list(messages, "messages"), _plain_list(tools or (), "tools")
        with reading():
            form = FORMATS[api] if api else detected(history, schemas)
            if RECALL not in map(tool_name, schemas):
                schemas.append(form.recall_tool())
            thread = self._conversations.histories.read(form, history)
            thread = self._conversations.with_own_answers(thread)
            view = self._conversations.view(thread, form.fixed_tokens(schemas, _plain(system)), self._compactor)
        self._conversations.keep(view)
        return form, view

    def _note(self, form: MessageFormat, view: PromptView) -> list[Any]:
        """Runs in the caller's own context. The caller gets copies, to which it may add cache marks."""
        with self._lock:
            if last := self._latest and self._latest.thread.current:
                steps = view.thread.since(last.number)  # The same history twice may be two users who begin alike.
                self._is_shared |= len(steps) < 2 or steps[0].key != last.key
            self._latest = view
        _prepared.set(weakref.WeakKeyDictionary({**_prepared.get({}), self: view}))
        return list(map(_plain, form.write(view.entries)))


def _member(thing: object, name: str) -> Any:
    return getattr(thing, name, None)


def _plain_list(values: Iterable[Any], name: str) -> list[Item]:
    plain = None if isinstance(values, str | Mapping) or not isinstance(values, Iterable) else list(map(_plain, values))
    if plain is None or not all(isinstance(each, dict) for each in plain):
        raise UsageError(f"{name} must be a list of dicts, as the provider's SDK takes it.")
    return plain


def _plain(value: Any) -> Any:
    """A copy, in which an SDK's own objects are the dicts that it would send for them."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, BaseModel):
        return value.model_dump(
            mode="json", by_alias=True, exclude_unset=True, exclude=getattr(value, "__api_exclude__", None)
        )
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
