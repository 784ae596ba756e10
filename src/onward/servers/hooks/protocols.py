"""Each client's hooks: its events, its built-in tools, and how it is answered.

No answer ever says "allow", which in some clients would skip the user's approval.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]


@dataclass(frozen=True)
class HookEvent:
    name: str
    """As the client calls it."""
    stage: Literal["before", "after", "prompt"]
    session: str
    folder: str
    turn: str
    """It changes when the user has spoken. It is empty if the event does not say."""
    tool: str = ""
    arguments: Json = field(default_factory=dict)
    is_shell: bool = False
    output: str = ""
    failed: bool | None = None
    """For a shell, whether its exit status was other than 0. `None` if the client does not say."""


@dataclass(frozen=True)
class HookAnswer:
    refusal: str | None = None
    arguments: Json | None = None
    """To be used in place of the call's own."""
    note: str = ""


@dataclass(frozen=True)
class HookProtocol:
    """Claude Code's, which Codex follows, as does the plugin for OpenCode."""

    shell: str
    tools: tuple[str, ...]
    """The built-in tools for files. Those of MCP servers are the guard's."""
    before: str = "PreToolUse"
    after: tuple[str, ...] = ("PostToolUse", "PostToolUseFailure")
    prompt: str | None = None
    """Only for a client whose other events do not tell one turn from the next."""
    can_repair: bool = True
    """Whether it takes new arguments without an "allow", and then asks the user about those as about any."""

    @property
    def matcher(self) -> str:
        return f"^({'|'.join((self.shell, *self.tools))})$"

    def read(self, event: Json) -> HookEvent | None:
        name, tool, arguments = event["hook_event_name"], event.get("tool_name"), event.get("tool_input")
        session, folder, turn = self._place(event)
        if name == self.prompt:
            return HookEvent(name, "prompt", session, folder, event["timestamp"])
        if name not in (self.before, *self.after) or tool not in (self.shell, *self.tools):
            return None
        if not isinstance(arguments, dict) or event.get("is_interrupt"):
            return None
        if name == self.before:
            return HookEvent(name, "before", session, folder, turn, tool, arguments, tool == self.shell)
        outcome = self._outcome(event)
        return outcome and HookEvent(
            name, "after", session, folder, turn, tool, arguments, tool == self.shell, *outcome
        )

    def write(self, event: HookEvent, answer: HookAnswer) -> Json:
        said = _given(updatedInput=answer.arguments, additionalContext=answer.note)
        if answer.refusal:
            said = {"permissionDecision": "deny", "permissionDecisionReason": answer.refusal}
        return said and {"hookSpecificOutput": {"hookEventName": event.name, **said}}

    def _place(self, event: Json) -> tuple[str, str, str]:
        """The session, the folder and the turn."""
        return str(event["session_id"]), event["cwd"], str(event.get("prompt_id") or event.get("turn_id") or "")

    def _outcome(self, event: Json) -> tuple[str, bool | None] | None:
        """The output and whether the call failed. `None` if it has not run to its end."""
        if event["hook_event_name"] != self.after[0]:
            return str(event["error"]), True
        if not isinstance(response := event.get("tool_response"), dict):  # Codex gives no exit status.
            return str(response), None
        if response.get("interrupted") or response.get("backgroundTaskId"):
            return None
        return f"{response.get('stdout', '')}\n{response.get('stderr', '')}", False


class GeminiProtocol(HookProtocol):
    def write(self, event: HookEvent, answer: HookAnswer) -> Json:
        if answer.refusal:
            return {"decision": "deny", "reason": answer.refusal}
        said = _given(tool_input=answer.arguments, additionalContext=answer.note)
        return said and {"hookSpecificOutput": {"hookEventName": event.name, **said}}

    def _outcome(self, event: Json) -> tuple[str, bool | None] | None:
        response = event["tool_response"]
        if error := response.get("error"):
            return str(error.get("message")), True
        if event["tool_name"] != self.shell:
            return "", False
        if not (found := re.search(r"^Output: (.*)", str(response.get("llmContent")), re.MULTILINE | re.DOTALL)):
            return None
        return found[1], "\nExit Code: " in found[1]


class CursorProtocol(HookProtocol):
    def write(self, event: HookEvent, answer: HookAnswer) -> Json:
        if answer.refusal:
            return {"permission": "deny", "user_message": answer.refusal, "agent_message": answer.refusal}
        return _given(additional_context=answer.note)

    def _place(self, event: Json) -> tuple[str, str, str]:
        folder = next(iter(event.get("workspace_roots") or ()), None) or event["cwd"]
        return str(event["conversation_id"]), folder, str(event.get("generation_id") or "")

    def _outcome(self, event: Json) -> tuple[str, bool | None] | None:
        if event["hook_event_name"] != self.after[0]:
            return (str(event["error_message"]), True) if event.get("failure_type") == "error" else None
        if event["tool_name"] != self.shell:
            return "", False
        result = json.loads(event["tool_output"])
        return "\n".join(each for each in result.values() if isinstance(each, str)), bool(result.get("exitCode"))


def _given(**members: object) -> Json:
    return {key: value for key, value in members.items() if value}


PROTOCOLS = {
    "claude": HookProtocol("Bash", ("Read", "Write", "Edit", "NotebookEdit", "Glob", "Grep")),
    "codex": HookProtocol("Bash", ("apply_patch",), after=("PostToolUse",), can_repair=False),
    "gemini": GeminiProtocol(
        "run_shell_command",
        ("read_file", "write_file", "replace", "list_directory", "glob", "grep_search"),
        before="BeforeTool",
        after=("AfterTool",),
        prompt="BeforeAgent",
    ),
    "opencode": HookProtocol("bash", ("read", "write", "edit", "apply_patch", "glob", "grep")),
    "cursor": CursorProtocol(
        "Shell",
        ("Read", "Write", "Grep", "Delete"),
        before="preToolUse",
        after=("postToolUse", "postToolUseFailure"),
        can_repair=False,
    ),
}
