"""Serves the dashboard on loopback, under an address that cannot be guessed."""

import errno
import os
import secrets
import socket
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from onward.errors import UsageError
from onward.journal.runs import Journal
from onward.ui.routes import application

USUAL_PORT = 7683


@dataclass(frozen=True)
class Dashboard:
    url: str
    server: uvicorn.Server
    listener: socket.socket
    doorway: Path

    def open_in_browser(self) -> None:
        """By way of a private file, since other users can read a browser's command line."""
        self.doorway.touch(0o600)
        self.doorway.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={self.url}">')
        threading.Thread(target=webbrowser.open, args=(self.doorway.as_uri(),), daemon=True).start()

    def serve(self) -> None:
        self.server.run([self.listener])


@contextmanager
def opened(port: int | None) -> Iterator[Dashboard]:
    """With no port, the usual one, or any that is free."""
    key = secrets.token_urlsafe(16)
    with Journal() as journal, _listener(port) as listener:
        options = uvicorn.Config(
            application(journal, key), log_level="error", lifespan="off", ws="none", timeout_graceful_shutdown=1
        )
        url, doorway = f"http://127.0.0.1:{listener.getsockname()[1]}/{key}/", journal.home / f"ui-{os.getpid()}.html"
        try:
            yield Dashboard(url, uvicorn.Server(options), listener, doorway)
        finally:
            doorway.unlink(missing_ok=True)


def _listener(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listener(0)
        cause = "is in use" if error.errno == errno.EADDRINUSE else "cannot be opened"
        raise UsageError(f"Port {port} {cause}. Choose another with --port, or leave that out.") from None
