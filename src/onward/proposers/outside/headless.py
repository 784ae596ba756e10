"""A conversation through a client's headless mode: the prompt goes to its stdin, and events come from its stdout."""

import json
import re
import shlex
import threading
from contextlib import suppress
from typing import Any, Protocol

from onward.formats.text import without_colour
from onward.journal.records import Usage
from onward.proposers.outside.launcher import ClientLauncher
from onward.proposers.outside.process import AgentProcess
from onward.proposers.outside.turn import TICK_SECONDS, Turn, Watch, since, tokens

_LONGEST_LINE = 16 << 20
_HELLO = '{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":1,"clientCapabilities":{}}}\n\n'
_ANSWERS_HELLO = re.compile(r'\s*\{(?=.*"jsonrpc")(?=.*"(result|error)")')


class SpeaksAcp(Exception):
    """The user's command has turned out to be an agent for the Agent Client Protocol."""


class HeadlessFormat(Protocol):
    """One client's headless mode."""

    stays: bool
    """Whether one process serves the whole conversation."""

    def command(self) -> str: ...

    def message(self, prompt: str) -> str: ...

    def read(self, line: str, turn: Turn) -> bool:
        """Whether this line of its output ends the turn."""


class HeadlessConversation:
    def __init__(self, launcher: ClientLauncher, dialect: HeadlessFormat) -> None:
        self._launcher, self._dialect = launcher, dialect
        self._process: AgentProcess | None = None
        self._turn, self._is_over, self._is_answered = Turn(), threading.Event(), False

    def ask(self, prompt: str, turn: Turn, watch: Watch) -> None:
        dialect = self._dialect
        self._turn, self._is_over, self._is_answered = turn, threading.Event(), False
        self._launcher.write_prompt(prompt)
        if (process := self._process) is None:
            process = self._process = AgentProcess(self._launcher, dialect.command())
            threading.Thread(target=self._listen, args=[process], daemon=True).start()
        process.thaw()
        threading.Thread(target=self._send, args=[process, dialect.message(prompt)], daemon=True).start()
        ticks_since_its_end = 0  # Where orphans cannot be ended, one may hold its output open.
        while not self._is_over.wait(TICK_SECONDS) and ticks_since_its_end < 8:
            ticks_since_its_end += process.has_ended
            if reason := watch(turn):
                turn.cut_short = reason
                self.close()
                return
        if self._is_answered and dialect.stays:
            process.freeze()
            return
        self._process, ending = None, process.ending()
        if isinstance(dialect, PlainFormat) and dialect.speaks_acp:
            raise SpeaksAcp
        if not turn.failure and (dialect.stays or process.status != 0):
            said = turn.text[-300:].strip() if isinstance(dialect, PlainFormat) else ""
            turn.failure = f"{ending}. {said}\n{process.errors[-500:]}"

    def close(self) -> None:
        if self._process:
            self._process.close()

    def _send(self, process: AgentProcess, message: str) -> None:
        with suppress(OSError, ValueError):  # Its end is reported by `ask`.
            process.stdin.write(message.encode(errors="replace"))
            process.stdin.flush()
        if not self._dialect.stays:
            with suppress(OSError):
                process.stdin.close()

    def _listen(self, process: AgentProcess) -> None:
        with process.stdout as stream:
            while line := stream.readline(_LONGEST_LINE):
                self._turn.traffic += len(line)
                with suppress(ValueError, LookupError, TypeError, AttributeError):  # No event that is known here.
                    if self._dialect.read(line.decode(errors="replace"), self._turn):
                        self._is_answered = True
                        self._is_over.set()
        with suppress(OSError):
            process.stdin.close()
        if self._process is process:
            self._is_over.set()


class PlainFormat:
    """The user's own command, which reads a prompt, edits, prints its answer and exits."""

    stays = False

    def __init__(self, command: str, *, probes: bool) -> None:
        """With `probes`, its input opens with the first request of ACP, to which only an ACP agent replies."""
        self._command, self._probes, self.speaks_acp = command, probes, False

    def command(self) -> str:
        return self._command

    def message(self, prompt: str) -> str:
        return f"{_HELLO * self._probes}{prompt}\n"

    def read(self, line: str, turn: Turn) -> bool:
        if self._probes and _ANSWERS_HELLO.match(line):
            self.speaks_acp = True
        elif line.startswith("USAGE "):
            figures = dict(re.findall(r"(\w+)=(\d+(?:\.\d+)?)", line))
            inputs, cached, outputs = (int(figures.get(f"{each}_tokens", 0)) for each in ("input", "cached", "output"))
            turn.usage += tokens(
                inputs, cached, 0, outputs, float(figures["cost_usd"]) if "cost_usd" in figures else None
            )
        else:
            turn.say(without_colour(line))
        return self.speaks_acp


class Claude:
    """`claude --print` with streaming input. Each result has the totals of the process so far."""

    stays = True

    def __init__(self, command: str) -> None:
        self._command, self._before = command, Usage()
        self._calls: dict[str, Usage] = {}

    def command(self) -> str:
        return self._command

    def message(self, prompt: str) -> str:
        return json.dumps({"type": "user", "message": {"role": "user", "content": prompt}}) + "\n"

    def read(self, line: str, turn: Turn) -> bool:
        match event := json.loads(line):
            case {"type": "assistant", "message": message}:
                self._read_message(message, turn, is_own=not event.get("parent_tool_use_id"))
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": moment}}:
                turn.resets_at = float(moment)
            case {"type": "result"}:
                names = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
                models = (event.get("modelUsage") or {}).values()
                uncached, read, written, output = (sum(each.get(name, 0) for each in models) for name in names)
                if (total := Usage(uncached, read, written, output, event.get("total_cost_usd"))).total_tokens:
                    turn.usage, self._before = since(total, self._before), total
                if event.get("is_error"):
                    turn.failure = f"said: {event.get('result') or event.get('errors') or event.get('subtype')}"
                self._calls = {}
                return True
        return False

    def _read_message(self, message: dict[str, Any], turn: Turn, is_own: bool) -> None:
        """Its tokens stand for the turn's until the result comes."""
        for block in message["content"]:
            if block["type"] == "tool_use":
                given = block["input"]
                turn.act(
                    f"{block['name']} {given.get('command') or given.get('file_path') or given.get('pattern', '')}"
                )
            elif block["type"] == "text" and is_own:
                turn.say(f"{block['text']}\n")
        names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
        uncached, read, written, output = (message["usage"].get(name) or 0 for name in names)
        usage = self._calls[message["id"]] = Usage(uncached, read, written, output)
        turn.usage = sum(self._calls.values(), Usage())
        if is_own and usage.total_tokens:
            turn.context_tokens, turn.model = usage.total_tokens, message["model"]


class Codex:
    """`codex exec --json`. Each turn is a process that resumes the thread, and reports that thread's totals."""

    stays = False

    def __init__(self, command: str) -> None:
        self._command, self._thread, self._before = command, "", Usage()

    def command(self) -> str:
        return f"{self._command} resume {shlex.quote(self._thread)} -" if self._thread else f"{self._command} -"

    def message(self, prompt: str) -> str:
        return prompt

    def read(self, line: str, turn: Turn) -> bool:
        match json.loads(line):
            case {"type": "thread.started", "thread_id": str(thread)}:
                self._thread = thread
            case {"type": "item.started", "item": {"command": str(command)}}:
                turn.act(command)
            case {"type": "item.completed", "item": {"type": "file_change", "changes": changes}}:
                turn.act(f"Edit {', '.join(each['path'] for each in changes)}")
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                turn.say(f"{text}\n")
            case {"type": "turn.completed", "usage": usage}:
                total = tokens(usage["input_tokens"], usage.get("cached_input_tokens", 0), 0, usage["output_tokens"])
                turn.usage, self._before = since(total, self._before), total
            case {"type": "turn.failed", "error": {"message": message}}:
                turn.failure = f"said: {message}"
        return False
