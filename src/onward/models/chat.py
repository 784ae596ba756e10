"""Any LangChain chat model as an Onward model."""

from dataclasses import asdict, dataclass, field
from typing import Any

from langchain_core.language_models import BaseChatModel

from onward.journal.records import Reply
from onward.models.failures import explain
from onward.models.protocol import ModelInfo, Request
from onward.models.wire import CacheMarker, to_langchain, to_reply


@dataclass(frozen=True)
class ChatModel:
    chat: BaseChatModel
    info: ModelInfo
    provider: str
    marker: CacheMarker | None = None
    key_variable: str | None = None
    secrets: list[str] = field(default_factory=list, repr=False)

    def reply(self, request: Request) -> Reply:
        messages = to_langchain(request, self.marker)
        tools = [{"type": "function", "function": asdict(tool)} for tool in request.tools]
        try:
            # No tool_choice: several models reject a forced one.
            chat = self.chat.bind_tools(tools) if tools else self.chat
            answer = chat.invoke(messages, stop=list(request.stop) or None, **self._constraints(request))
        except Exception as error:
            raise explain(error, self.info.name, self.key_variable, self.secrets) from error
        return to_reply(answer, self.info.price)

    def _constraints(self, request: Request) -> dict[str, Any]:
        """The reply's schema and length, where the provider can enforce them. Prompts ask for them too."""
        if self.provider == "ollama":
            return {"format": request.reply_schema} if request.reply_schema else {}
        if self.provider != "compatible":
            return {}
        body = dict(getattr(self.chat, "extra_body", None) or {})
        if request.reply_schema:
            # As a keyword, response_format switches the client to a parser that raises on a cut-off reply.
            schema = {"name": "reply", "schema": request.reply_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.greedy and self.info.local:
            body["temperature"] = 0
        if request.max_tokens:
            body["max_tokens"] = request.max_tokens
        return {"extra_body": body} if body else {}
