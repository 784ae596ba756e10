"""What `onward install --hooks` puts into a client's settings, and how it finds that again."""

import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from onward.config.settings import home
from onward.servers.hooks import relay
from onward.servers.hooks.protocols import PROTOCOLS

_SECONDS = 10
MARK = "onward/servers/hooks/relay.py"


def entries(client: str, options: Sequence[str]) -> dict[str, dict[str, Any]]:
    """For each event, the item to add to its list."""
    protocol, command = PROTOCOLS[client], shlex.join(_command(client, options))
    # Exit status 2 blocks the call, and Python exits so if Onward has been removed. In Gemini CLI, 127 blocks it too.
    hook = {"type": "command", "command": f"{command} || true", "timeout": _SECONDS}
    hook |= {"name": "onward", "timeout": _SECONDS * 1000} if client == "gemini" else {}
    item = {"matcher": protocol.matcher} | (hook if client == "cursor" else {"hooks": [hook]})
    found = dict.fromkeys((protocol.before, *protocol.after), item)
    if client == "cursor":  # It knows only "allow" and "deny". Exit status 1 leaves the call to its own rules.
        found[protocol.before] = item | {"command": f"{command} | grep ."}
    return found | ({protocol.prompt: {"hooks": [hook]}} if protocol.prompt else {})


def plugin(options: Sequence[str]) -> bytes:
    """OpenCode's hooks are functions in a file of their own."""
    text = Path(__file__).with_name("opencode.js").read_text()
    text = text.replace("MATCHER", json.dumps(PROTOCOLS["opencode"].matcher))
    return text.replace("COMMAND", json.dumps(_command("opencode", options))).encode()


def ours(items: Any) -> Iterator[tuple[tuple[str | int, ...], dict[str, Any]]]:
    """Each of Onward's hooks in an event's list, on whichever Python, with its path there."""
    for place, item in enumerate(items if isinstance(items, list) else ()):
        if isinstance(item, dict) and MARK in str(item.get("command")):
            yield (place,), item
        elif isinstance(item, dict):
            yield from (((place, "hooks", *path), hook) for path, hook in ours(item.get("hooks")))


def stop_daemon() -> None:
    """It ends within a second of losing its socket. The next hook starts the version that is installed now."""
    for name in (relay.SOCKET, relay.PAUSE):
        (home() / relay.FOLDER / name).unlink(missing_ok=True)


def _command(client: str, options: Sequence[str]) -> list[str]:
    """It names the journal's folder, since clients pass on different variables."""
    return [sys.executable, "-I", "-S", relay.__file__, str(home()), client, *options]
