"""Server-sent events, read so that those which need no change can be sent on byte for byte."""

import json
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from pydantic_core import from_json, to_json

Body = dict[str, Any]
_END = re.compile(rb"\r?\n\r?\n")


@dataclass(frozen=True)
class ServerEvent:
    data: Body
    """Empty for a comment, and for what is no JSON object, such as `[DONE]`."""
    raw: bytes

    @classmethod
    def of(cls, data: Body) -> Self:
        name = f"event: {kind}\n" if isinstance(kind := data.get("type"), str) and kind.isprintable() else ""
        return cls(data, f"{name}data: {json.dumps(data)}\n\n".encode())

    @classmethod
    def read(cls, raw: bytes) -> Self:
        data = b"\n".join(line[5:] for line in raw.splitlines() if line.startswith(b"data:"))
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(data, strict=False), dict):
                return cls(value, raw)
        return cls({}, raw)

    @property
    def kind(self) -> str:
        return str(self.data.get("type"))

    @property
    def is_done(self) -> bool:
        return self.raw.rstrip().endswith(b"[DONE]")

    def with_fields(self, **fields: Any) -> Self:
        return self if self.data | fields == self.data else self.of(self.data | fields)


async def read_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[ServerEvent]]:
    """Those that each chunk has completed."""
    pending = bytearray()
    async for chunk in chunks:
        searched, start, events = max(len(pending) - 3, 0), 0, []
        pending += chunk
        for end in [each.end() for each in _END.finditer(pending, searched)]:
            events.append(ServerEvent.read(bytes(pending[start:end])))
            start = end
        del pending[:start]
        yield events
    if pending.strip():
        yield [ServerEvent.read(bytes(pending))]


def decoded(content: bytes) -> Any:
    """Pydantic is three times as fast, but refuses half a surrogate pair, which a JavaScript agent's `slice` makes."""
    try:
        return from_json(content, cache_strings="keys")
    except ValueError:
        return json.loads(content)


def encoded(body: Body) -> bytes:
    try:
        return to_json(body)
    except ValueError:
        return json.dumps(body).encode()


def error_body(message: str, kind: str = "api_error") -> Body:
    """In a shape that the SDKs of all three APIs raise, as a body and as an event."""
    message = f"onward proxy: {message}"
    return {"type": "error", "code": kind, "message": message, "error": {"type": kind, "message": message}}
