"""The process behind the hooks. It holds each session's episode, and learns between calls.

Loading a rulebook takes many times as long as a hook may, so the first hook starts this, and it ends when it is idle.
"""

import hashlib
import json
import logging
import os
import re
import signal
import socket
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from onward.formats.secrets import redact
from onward.journal.rulebooks import rulebook_names
from onward.journal.runs import Journal
from onward.rules.grammar.policy import Policy
from onward.rules.rulebook import Rulebook
from onward.servers.hooks.protocols import PROTOCOLS, HookEvent
from onward.servers.hooks.relay import PAUSE, SOCKET
from onward.servers.hooks.session import HookSession

_log = logging.getLogger("onward")
_IDLE_SECONDS, _STUCK_SECONDS = 600, 60
_MOST_SESSIONS = 32
_FIRST_POLICY = Policy.model_validate({"forbidden": [{"kind": "method", "because": "A hook cannot offer a task."}]})


class HookServer:
    """Answers the events of all of a user's clients, one at a time."""

    def __init__(self) -> None:
        self._journal = Journal()
        self._rulebooks: dict[tuple[str, bool], Rulebook] = {}
        self._sessions: dict[tuple[str, ...], HookSession] = {}
        """The one that was last heard from comes last."""

    def answer(self, arguments: list[str], event: bytes) -> bytes:
        """`arguments` are the client's name and the hook's options. It is empty if there is nothing to say."""
        try:
            protocol = PROTOCOLS[arguments[0]]
            if (read := protocol.read(json.loads(event))) is None:
                return b""
            said = protocol.write(read, self._session(arguments, read).handle(read, can_repair=protocol.can_repair))
            return json.dumps(said).encode() if said else b""
        except Exception as error:
            _log.warning("%s", redact(f"An event of {arguments[0]} was passed over: {error!r}")[:500])
            return b""

    def close(self) -> None:
        for rulebook in self._rulebooks.values():
            rulebook.close()
        self._journal.database.close()

    def _session(self, arguments: list[str], event: HookEvent) -> HookSession:
        """It keeps the rulebook that it began with, wherever the agent goes."""
        names = rulebook_names(self._journal.database)
        self._sessions = {key: each for key, each in self._sessions.items() if each.rulebook.name in names}
        key = (*arguments, event.session)
        if (session := self._sessions.pop(key, None)) is None:
            self._sessions = dict(list(self._sessions.items())[1 - _MOST_SESSIONS :])
            in_use = [each.rulebook for each in self._sessions.values()]
            for unused in [named for named, each in self._rulebooks.items() if each not in in_use]:
                self._rulebooks.pop(unused).close()
            options = dict(each.partition("=")[::2] for each in arguments[1:])
            name, shadow = options.get("--rulebook") or project_rulebook(Path(event.folder)), "--shadow" in options
            if (name, shadow) not in self._rulebooks:
                self._rulebooks[name, shadow] = opened = Rulebook(name, shadow=shadow)
                if name not in names:
                    opened.set_policy(_FIRST_POLICY)
            session = HookSession(self._rulebooks[name, shadow], f"{arguments[0]}-{event.session}")
        self._sessions[key] = session
        return session


def project_rulebook(folder: Path) -> str:
    """Which programs and options exist differs from project to project, so each has a rulebook of its own."""
    root = next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), folder)
    label = re.sub(r"[^\w.-]+", "-", root.name)[:40]
    return f"hooks-{label}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:6]}"


def serve(listener: socket.socket, server: HookServer) -> None:
    """Until its socket is gone from the current folder, which is also how `onward install` ends it."""
    own, last_event = _socket_file(), time.monotonic()
    listener.settimeout(1)
    while True:
        try:
            connection = listener.accept()[0]
        except TimeoutError:
            if own is None or _socket_file() != own:
                return
            if time.monotonic() - last_event > _IDLE_SECONDS:
                os.unlink(SOCKET)  # A hook that has just connected is still answered.
            continue
        signal.alarm(_STUCK_SECONDS)  # That ends this process, and a later hook starts another.
        with connection, connection.makefile("rb") as stream, suppress(OSError):
            connection.settimeout(2)
            arguments = stream.readline().decode().removesuffix("\n").split("\0")
            connection.sendall(server.answer(arguments, stream.read()) + b"\n")
        signal.alarm(0)
        last_event = time.monotonic()


def _socket_file() -> int | None:
    with suppress(OSError):
        return os.stat(SOCKET).st_ino
    return None


if __name__ == "__main__":
    sys.setswitchinterval(0.0002)  # Otherwise a hook waits 5 ms at a time for the thread that learns.
    with closing(HookServer()) as hooks, socket.socket(fileno=0) as inherited:
        Path(PAUSE).unlink(missing_ok=True)  # A hook may have given up while this was loading.
        serve(inherited, hooks)
