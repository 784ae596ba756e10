"""A step as working memory sees it, and as text."""

import json
from dataclasses import dataclass

from onward.formats.text import one_line
from onward.journal.records import Message, ToolCall

RECALL = "recall"


@dataclass(frozen=True)
class Exchange:
    """What the user said before a reply, the reply, and its tool results."""

    step: int
    messages: tuple[Message, ...]
    recall_name: str = RECALL
    """Another, where the app has a tool of its own with the usual name."""

    def whole(self) -> str:
        """For `recall` to find. Its own calls are left out, or each search would find the searches before it."""
        return "\n".join(self._lines(whole=True))

    def shown(self) -> str:
        """As the model saw it, without its thinking."""
        return "\n".join([f"[step {self.step}]", *self._lines(whole=False)])

    def digest(self) -> str:
        """One short line. It needs no model, so it cannot fail."""
        parts = []
        for message in self.messages:
            if message.role != "assistant" or not message.tool_calls:
                lead = {"tool": "->", "user": "User:"}.get(message.role, "Agent:")
                parts.append(f"{lead} {one_line(message.text[:600], 140)}")
            parts += [one_line(_call(call)[:400], 110) for call in message.tool_calls]
        return one_line(f"[step {self.step}] {' '.join(parts)}", 400)

    def _lines(self, whole: bool) -> list[str]:
        lines, hidden = [], set()
        for message in self.messages:
            text = message.text if whole else message.shown
            if message.role == "tool" and message.call_id in hidden:
                continue
            if text.strip() or message.role == "tool":
                lines.append(f"{ {'tool': 'Result', 'assistant': 'Agent'}.get(message.role, 'User') }: {text}")
            hidden |= {call.call_id for call in message.tool_calls if whole and call.name == self.recall_name}
            shown = [call for call in message.tool_calls if not whole or call.name != self.recall_name]
            lines += [f"Call: {_call(call)}" for call in shown]
        return lines


def _call(call: ToolCall) -> str:
    """Text arguments stand as they are, since JSON's escapes would glue a line's first word to an n."""
    if isinstance(call.arguments, str):
        return f"{call.name}({call.arguments})"
    values = {
        key: f'"{value}"' if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        for key, value in call.arguments.items()
    }
    return f"{call.name}({', '.join(f'{key}={value}' for key, value in values.items())})"
