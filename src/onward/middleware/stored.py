"""Messages as JSON, and back."""

from base64 import b64decode, b64encode
from typing import Any

from langchain_core.messages import BaseMessage, messages_from_dict
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic_core import to_jsonable_python

_SERIALISER = JsonPlusSerializer()


def dump(message: BaseMessage) -> dict[str, Any]:
    """A tool's artifact can be anything, so it is kept as a checkpointer would keep it, or else as its `repr`."""
    fields = {name: value for name, value in message if name != "artifact" and (value or name == "content")}
    stored = {"type": message.type, "data": _jsonable(fields)}
    if (artifact := getattr(message, "artifact", None)) is not None:
        try:
            kind, data = _SERIALISER.dumps_typed(artifact)
        except (TypeError, ValueError):
            kind, data = _SERIALISER.dumps_typed(ascii(artifact))
        stored["artifact"] = [kind, b64encode(data).decode()]
    return stored


def load(stored: dict[str, Any]) -> BaseMessage:
    data = {"tool_call_id": ""} if stored["type"] == "tool" else {}
    if "artifact" in stored:
        kind, encoded = stored["artifact"]
        data["artifact"] = _SERIALISER.loads_typed((kind, b64decode(encoded)))
    return messages_from_dict([{"type": stored["type"], "data": data | stored["data"]}])[0]


def _jsonable(value: Any) -> Any:
    """Pydantic alone would refuse text with a lone surrogate."""
    if isinstance(value, dict):
        return {str(key): _jsonable(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_jsonable, value))
    return value if isinstance(value, str) else to_jsonable_python(value, fallback=repr, bytes_mode="base64")
