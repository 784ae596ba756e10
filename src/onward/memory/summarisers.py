"""The model that writes an app's summaries, from whatever the app has named."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from onward.config.settings import LEAST_CONTEXT_TOKENS, NO_MODEL, ModelSettings
from onward.errors import UsageError
from onward.journal.records import Message, Reply
from onward.models.protocol import Model, ModelInfo, Request
from onward.models.providers import open_model
from onward.models.retries import retry
from onward.progress import Progress

_RETRIES = 2
_MOST_SECONDS_OF_WAITING = 5


def check_ceiling(context_tokens: object, name: str = "context_tokens") -> None:
    if not isinstance(context_tokens, int) or context_tokens < LEAST_CONTEXT_TOKENS:
        raise UsageError(f"{name} cannot be {context_tokens!r}. Give {LEAST_CONTEXT_TOKENS} or more.")


def open_summariser(model: Any, context_tokens: int, held: ExitStack) -> Model | None:
    """From a name, a chat model, or a function from the prompt to the summary. It stays open as long as `held`."""
    if model is None or model == NO_MODEL:
        return None
    if model == "":  # As from a variable that is not set. It would download the embedded model.
        raise UsageError("The model's name is empty. Give one such as 'openai:gpt-4o-mini', or None for no summariser.")
    if inspect.iscoroutinefunction(model):
        raise UsageError("The function that summarises cannot be async. It runs in a thread, so use a sync client.")
    if callable(model) and not isinstance(model, type) and not hasattr(model, "invoke"):
        return _FunctionModel(model)
    name, given = (model, None) if isinstance(model, str) else (None, model)
    return held.enter_context(open_model(ModelSettings(model=name), context_tokens, Progress(), given))


@dataclass(frozen=True)
class BrieflyRetried:
    """Gives up soon, since someone is waiting for the agent's answer, and a digest will do."""

    model: Model

    @property
    def info(self) -> ModelInfo:
        return replace(self.model.info, retries=_RETRIES)

    def reply(self, request: Request) -> Reply:
        return retry(_Described(self.model, self.info), request, Progress(), longest_wait=_MOST_SECONDS_OF_WAITING)


@dataclass(frozen=True)
class _Described:
    model: Model
    info: ModelInfo

    def reply(self, request: Request) -> Reply:
        return self.model.reply(request)


@dataclass(frozen=True)
class _FunctionModel:
    function: Callable[[str], str | None]
    info = ModelInfo("function")

    def reply(self, request: Request) -> Reply:
        if not isinstance(text := self.function(request.messages[-1].text) or "", str):
            raise UsageError(f"The function returned a {type(text).__name__}. Return the reply's text.")
        return Reply(Message("assistant", text))
