"""What differs between the requests of the three APIs whose prompts the proxy keeps under the ceiling."""

from collections.abc import Callable
from dataclasses import dataclass

from onward.memory.formats import ANTHROPIC, CHAT, RESPONSES, MessageFormat
from onward.servers.proxy.events import Body
from onward.servers.proxy.replies import AnthropicMerger, ChatMerger, ReplyMerger, ResponsesMerger

_FOR_THINKING = 4000


@dataclass(frozen=True)
class ProviderApi:
    ending: str
    """Of its path."""
    form: MessageFormat
    merger: type[ReplyMerger]
    history: str
    """The field for the messages."""
    system: str
    """The field for a system prompt that is not among them."""
    summary_options: Callable[[int], Body]
    """For a summary of so many tokens. OpenAI's models disagree on the name of a limit, and need none."""


_APIS = (
    ProviderApi("/chat/completions", CHAT, ChatMerger, "messages", "", lambda _: {}),
    ProviderApi("/responses", RESPONSES, ResponsesMerger, "input", "instructions", lambda _: {"store": False}),
    ProviderApi(
        "/v1/messages", ANTHROPIC, AnthropicMerger, "messages", "system", lambda n: {"max_tokens": n + _FOR_THINKING}
    ),
)


def api_at(path: str) -> ProviderApi | None:
    return next((each for each in _APIS if path.rstrip("/").endswith(each.ending)), None)
