"""From what the user named to a model that is ready to be called."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from onward.errors import UsageError
from onward.models.prices import flat_price
from onward.models.protocol import Model
from onward.progress import Progress
from onward.settings import ModelSettings

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

EMBEDDED = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
ModelLike: TypeAlias = "str | Model | BaseChatModel"


@contextmanager
def open_model(
    settings: ModelSettings, context_tokens: int, progress: Progress, given: "Model | BaseChatModel | None" = None
) -> Iterator[Model]:
    """The model that `settings` name, unless the caller has `given` one. A local one stops on exit."""
    if isinstance(given, Model):
        yield given
        return
    from onward.models import hosted

    with ExitStack() as stack:
        if given is not None:
            model = hosted.wrap(given)
        else:
            provider, name = _split(settings, progress)
            if provider == "local":
                from onward.models.embedded.server import serve

                model = stack.enter_context(serve(name, settings, context_tokens, progress))
            else:
                model = hosted.connect(provider, name, settings, context_tokens)
        info = model.info
        if settings.tool_calls != "auto":
            info = replace(info, native_tools=settings.tool_calls == "native")
        if settings.price:
            info = replace(info, price=flat_price(*settings.price))
        yield replace(model, info=info)


def _split(settings: ModelSettings, progress: Progress) -> tuple[str, str]:
    provider, _, name = (settings.model or EMBEDDED).partition(":")
    if not name:
        raise UsageError(
            f"The model {provider!r} is not of the form PROVIDER:NAME, nor named in onward.toml. "
            "Write it like openai:gpt-5.6, anthropic:claude-sonnet-5-5 or ollama:qwen3."
        )
    if provider == "local" and settings.base_url:
        raise UsageError("--base-url needs the name of the model that is served there. Add --model openai:NAME.")
    if settings.model is None:
        progress.note(
            "Using the small embedded model. For real work choose a stronger one, "
            "such as --model anthropic:claude-sonnet-5-5."
        )
    return provider, name
