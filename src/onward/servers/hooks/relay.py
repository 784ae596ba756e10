"""The hook itself: `python -I -S relay.py HOME CLIENT [OPTION...]` passes an event to the daemon and prints the answer.

A client waits for it twice in each tool call, so it imports nothing of Onward, and only what Python has built in.
Whatever goes wrong, it prints nothing, and the call goes as it is.
"""

import _socket  # `socket` would double the time that this takes.
import os
import sys
import time

FOLDER = "hooks"
SOCKET = f"{os.uname().nodename[:60]}.socket"
"""Machines may share a home folder. The path is relative to the folder, since a socket's may have only 100 bytes."""
PAUSE = "paused"
"""While this file is new, the daemon has just failed, and no call waits for it again."""
MOST_BYTES = 32 << 20
_WAIT_SECONDS, _PAUSE_SECONDS = 4, 60


def relay(home: str, arguments: list[str], event: bytes) -> bytes:
    os.umask(0o077)
    os.makedirs(os.path.join(home, FOLDER), exist_ok=True)
    os.chdir(os.path.join(home, FOLDER))
    if os.path.exists(PAUSE) and abs(time.time() - os.path.getmtime(PAUSE)) < _PAUSE_SECONDS:
        return b""
    answer = b""
    try:
        connection = _connect() or _start_daemon(home)
        connection.sendall("\0".join(arguments).encode() + b"\n" + event)
        connection.shutdown(_socket.SHUT_WR)
        while chunk := connection.recv(1 << 16):
            answer += chunk
    finally:
        if not answer.endswith(b"\n"):
            answer = b""
            open(PAUSE, "w").close()
    return answer.strip()


def _connect() -> _socket.socket | None:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.settimeout(_WAIT_SECONDS)
    try:
        connection.connect(SOCKET)
    except (FileNotFoundError, ConnectionRefusedError):
        return None
    return connection


def _start_daemon(home: str) -> _socket.socket:
    """It is handed a socket that already listens, so events queue up while it loads."""
    import fcntl
    import subprocess

    with open("log", "ab") as log, open("lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if connection := _connect():  # Another hook was quicker.
            return connection
        if os.path.lexists(SOCKET):
            os.unlink(SOCKET)
        listener = _socket.socket(_socket.AF_UNIX)
        listener.bind(SOCKET)
        listener.listen(128)
        connection = _connect()
        log.truncate(0)
        # With -E, since the client may have been started with a project's own PYTHONPATH.
        command = [sys.executable, "-E", "-P", "-m", "onward.servers.hooks.daemon"]
        environment = os.environ | {"ONWARD_HOME": home}
        subprocess.Popen(
            command, stdin=listener.fileno(), stdout=log, stderr=log, env=environment, start_new_session=True
        )
        listener.close()
    assert connection
    return connection


if __name__ == "__main__":
    try:
        given = sys.stdin.buffer.read()
        # Under `--agent`, the client works on a masked copy, and cannot reach the journal.
        if len(given) <= MOST_BYTES and "ONWARD_AGENT_RUN" not in os.environ:
            sys.stdout.buffer.write(relay(sys.argv[1], sys.argv[2:], given))
            sys.stdout.buffer.flush()
    finally:
        os._exit(0)
