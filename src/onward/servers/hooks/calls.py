"""What a rulebook sees of a built-in tool's call, and how its repairs get back into that call.

It never sees a file's content, a command's output or a command's operands. A keyed hash stands for each such text, so
that a retry is still known by its values.
"""

import hmac
import re
import secrets
from collections.abc import Sequence
from typing import Any

from onward.formats.secrets import map_texts
from onward.formats.text import one_line
from onward.rules.grammar.rules import RenameTool, RepairRule
from onward.rules.graph.graph import Invocation
from onward.servers.hooks.protocols import HookEvent, Json
from onward.servers.hooks.shell import SimpleCommand, simple_commands

Outcome = tuple[str, bool]
"""The reply to record, and whether the call failed."""
_KEY = secrets.token_bytes(32)
_SHOWN_NAME = re.compile(r"(path|file|file_?name|dir|directory|glob|include|mode|type)$", re.IGNORECASE)
_SHOWN_VALUE = re.compile(r"\d{1,5}|true|false")
_HASH = re.compile(r"\[text \w{8}\]", re.IGNORECASE)
_MOST_CHARS = 300


class FileToolCall:
    """A call of any tool but the shell, which is one call for the rulebook."""

    def __init__(self, tool: str, arguments: Json) -> None:
        self._hidden: dict[str, str] = {}
        self.invocations = [Invocation(tool, map_texts(arguments, self._hide))]
        self.waits = [False]

    def rewritten(self, calls: Sequence[Invocation]) -> Json | None:
        """The client's arguments for the repaired calls. `None` if they cannot be written so."""

        def restore(text: str, _: str) -> str:
            return self._hidden[text] if _HASH.fullmatch(text) else text

        try:
            return map_texts(calls[0].arguments, restore) if calls[0].tool == self.invocations[0].tool else None
        except KeyError:  # A rule has changed or supplied a hash.
            return None

    def is_safe(self, repair: RepairRule) -> bool:
        return True

    def outcomes(self, output: str, failed: bool | None) -> list[Outcome]:
        """Of an error only the first line, since the others often quote the file."""
        for hashed, text in self._hidden.items() if failed else ():
            output = output.replace(text, hashed) if len(text) > 3 else output
        return [(one_line(output.strip().partition("\n")[0], _MOST_CHARS), True) if failed else ("", False)]

    def _hide(self, text: str, name: str) -> str:
        is_short = len(text) <= _MOST_CHARS and "\n" not in text and not _HASH.fullmatch(text)
        if (is_short and _SHOWN_NAME.search(name)) or _SHOWN_VALUE.fullmatch(text):
            return text
        self._hidden[hashed := _hashed(text)] = text
        return hashed


class ShellCall:
    """Each program in the line is a call of its own: `git push --force x` is one of the tool `$git`."""

    def __init__(self, arguments: Json) -> None:
        self._arguments, self._line = arguments, str(arguments.get("command", ""))
        self._commands = simple_commands(self._line)
        self.invocations = [_invocation(each) for each in self._commands]
        self.waits = [each.joiner not in ("", "|", "|&") for each in self._commands]
        """For each, whether it runs after another command, which may install the program that was missing."""

    def rewritten(self, calls: Sequence[Invocation]) -> Json | None:
        """Only the name of a program or of an option is ever replaced. The result must read as `calls`."""
        line = self._line
        for command, old, new in reversed(list(zip(self._commands, self.invocations, calls, strict=True))):
            gone, added = ([key for key in a.arguments if key not in b.arguments] for a, b in ((old, new), (new, old)))
            names = dict(zip(gone, added, strict=False))
            changes = [(each, names.get(each[0], each[0])) for each in command.options]
            for word, name in reversed([(command.program, new.tool.removeprefix("$")), *changes]):
                if not re.fullmatch(r"[\w./+-]+", name):  # A rule's text never becomes shell syntax.
                    return None
                line = line[: word.start()] + name + line[word.end() :]
        arguments = self._arguments | {"command": line}
        return arguments if ShellCall(arguments).invocations == list(calls) else None

    def is_safe(self, repair: RepairRule) -> bool:
        """Whether it keeps any line's meaning, as a version of the same program does.

        `grep` once did for `rg`, but reads the next pattern otherwise. An option that one subcommand lacks may be
        another's own, or that of a script.
        """
        to = repair.to if isinstance(repair, RenameTool) else ""
        return to.rstrip("0123456789.") == repair.tool and "/" not in to

    def outcomes(self, output: str, failed: bool | None) -> list[Outcome]:
        """For the commands that are known to have run. One fails only if it could not be run as written.

        Any other exit status, as of tests that fail, is news for the agent and no fault of the call.
        """
        ran: list[Outcome] = []
        complaints = [each.complaint(output) for each in self._commands]
        for place, (command, complaint) in enumerate(zip(self._commands, complaints, strict=True)):
            if complaint and (failed is not False or place + 1 < len(self._commands)):
                return [*ran, (complaint, True)]
            is_doubtful = command.joiner == "||" or (command.joiner == "&&" and failed is not False)
            if place and is_doubtful and not any(complaints[place:]):
                break
            ran.append(("", False))
        return ran


def seen(event: HookEvent) -> FileToolCall | ShellCall:
    return ShellCall(event.arguments) if event.is_shell else FileToolCall(event.tool, event.arguments)


def _invocation(command: SimpleCommand) -> Invocation:
    arguments: dict[str, Any] = {"subcommand": command.subcommand[0]} if command.subcommand else {}
    arguments |= {each[0]: True for each in command.options}
    arguments |= {"operands": _hashed("\0".join(command.operands))} if command.operands else {}
    return Invocation(f"${command.program[0]}", arguments)


def _hashed(text: str) -> str:
    return f"[text {hmac.digest(_KEY, text.encode(errors='replace'), 'sha256')[:4].hex()}]"
