"""What a full conversation hands on to the next: its latest exchanges, and a digest of the steps before."""

import json
from collections.abc import Sequence
from dataclasses import replace

from onward.formats.text import one_line
from onward.journal.records import Message
from onward.journal.transcript import Transcript
from onward.memory.tokens import message_tokens, text_tokens

MOST_MESSAGES = 20
_MOST_DIGESTED = 60


def recent_exchanges(messages: Sequence[Message], tokens: int) -> list[Message]:
    """The latest replies with their tool results, without thinking. It cuts only between whole exchanges."""
    exchanges: list[list[Message]] = []
    for message in messages:
        if message.tool_calls:
            exchanges.append([replace(message, native=None)])
        elif message.role == "tool":
            exchanges[-1].append(message)
    carried: list[Message] = []
    for exchange in reversed(exchanges):
        tokens -= sum(map(message_tokens, exchange))
        if tokens < 0 or (carried and len(carried) + len(exchange) > MOST_MESSAGES):
            break
        carried[:0] = exchange
    return carried


def digest(transcript: Transcript, carried: Sequence[Message], tokens: int) -> str:
    """A line for each of the latest calls that have left the prompt. It needs no model, so it cannot fail."""
    still_shown = {message.id for message in carried}
    lines: list[str] = []
    for step in reversed(transcript.last_steps(_MOST_DIGESTED)):
        if step.reply.id in still_shown:
            continue
        for call in reversed(step.reply.tool_calls):
            result = transcript.result(call)
            arguments = one_line(json.dumps(call.arguments, ensure_ascii=False)[:400], 100)
            line = f"{step.number}. {call.name} {arguments} -> {one_line(result.text[:600] if result else '', 140)}"
            tokens -= text_tokens(line)
            if tokens < 0:
                return "\n".join(reversed(lines))
            lines.append(line)
    return "\n".join(reversed(lines))
