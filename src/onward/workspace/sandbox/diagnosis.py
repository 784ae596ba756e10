"""Reads the log of a command that failed on the user's own code, for signs that the sandbox was the cause."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from onward.workspace.sandbox.host import TEMPORARY
from onward.workspace.sandbox.outside import is_within
from onward.workspace.sandbox.sandbox import Sandbox
from onward.workspace.sandbox.toolchains import named_paths

_NO_NETWORK = re.compile(
    r"network is unreachable|name resolution|name or service not known|could not resolve|connection refused"
    r"|\bENOTFOUND|EAI_AGAIN|ECONNREFUSED|ENETUNREACH|dns error|failed to connect|couldn't connect",
    re.I,
)
_NO_TERMINAL = re.compile(r"out of pty devices|/dev/ptmx|failed to create pseudo-terminal")
_READ_ONLY = re.compile(r"read-only file system|EROFS", re.I)
_DENIED = re.compile(r"permission denied|EACCES|operation not permitted", re.I)
_NOT_THERE = re.compile(r"no such|not found|not exist|can(no|')t (find|open)|could not|unable to|missing|ENOENT", re.I)
_PATH = re.compile(r"""['"`‘]([^'"`‘’\n]{1,400})['"`’]|([^\s:'"`(),=]{1,400})""")
_MOST_LINES = 200


def remedy(log: str, sandbox: Sandbox, command: str = "", *, guess: bool = True) -> str | None:
    """The flag that would let the command through. Without `guess`, only where the log itself names the cause."""
    lines = log.split("\n")[::-1][:_MOST_LINES]
    for line in lines:
        for path in _paths(line, sandbox) if _NOT_THERE.search(line) or _DENIED.search(line) else ():
            if found := _to_show(path, sandbox):
                return found
            if _is_hidden(path.parent, sandbox) and path.parent.is_dir():  # So the file was to be made.
                return _no_writes(path.parent)
    if sandbox.kind == "plain":
        if "not a git repository" in log:
            return "With --no-sandbox, commands run in a copy that has no .git; make this one do without it."
    elif not sandbox.settings.network and _NO_NETWORK.search(log):
        return "The sandbox has no network; pass --network if the command needs it."
    elif sandbox.kind == "landlock" and _NO_TERMINAL.search(log):
        return "Landlock closes pseudo-terminals; pass --writable /dev/ptmx --writable /dev/pts to open one."
    elif found := _to_write(lines, sandbox):
        return found
    if not guess:
        return None

    words = re.findall(r"\b[A-Z][A-Z0-9_]{2,}\b", "\n".join(lines))
    if name := next((word for word in words if word in os.environ and word not in sandbox.env), None):
        return f"Commands do not get your variable {name}; pass --env {name} if this one needs it."
    root = sandbox.project.root
    links = [
        path for name in (*sandbox.outside.entries, *sandbox.project.snapshot) if (path := root / name).is_symlink()
    ]
    secrets = [root / name for name in sorted(sandbox.outside.secret) if name != ".git/config"]
    wanted = [path for path in secrets if path.is_file() and _may_be_read(path.name, sandbox, command)]
    suspects = [*named_paths(root, [command]), *links, *wanted]
    return next(filter(None, (_to_show(path, sandbox) for path in suspects)), None)


def _may_be_read(name: str, sandbox: Sandbox, command: str) -> bool:
    """Tools read files such as .env unasked. Any other must be named, or each failure would advise opening a secret."""
    if name.startswith(".") or name in command:
        return True
    found = sandbox.project.grep(sandbox.project.original, re.sub(r"\W", ".", name.partition(".")[0]), 5)
    return any(not path.endswith("ignore") for path, _, _ in found)


def _to_show(path: Path, sandbox: Sandbox) -> str | None:
    root = sandbox.project.root
    if not os.path.exists(path):
        return None
    if (path := path.resolve()).is_relative_to(root):
        name = path.relative_to(root).as_posix()
        hidden = next((each for each in sandbox.outside.secret if is_within(name, {each})), None)
    else:
        hidden = str(path) if _is_hidden(path, sandbox) else None
    return hidden and f"The sandbox hides {hidden}; pass --readable {shlex.quote(hidden)} if the command needs it."


def _is_hidden(path: Path, sandbox: Sandbox) -> bool:
    """Not so the folders that a command finds empty, and can write to."""
    if sandbox.kind == "plain" or path in (*sandbox.host.disposable, *TEMPORARY):
        return False
    return sandbox.host.access(path) == "none" and not sandbox.project.root.is_relative_to(path)


def _no_writes(folder: Path | str) -> str:
    return (
        f"The sandbox allows no lasting writes; pass --writable {shlex.quote(str(folder))} if the command needs them."
    )


def _to_write(lines: list[str], sandbox: Sandbox) -> str | None:
    """Without mounts, a forbidden write is told from the user's own lack of rights by trying the folder."""
    for line in lines:
        if not (_READ_ONLY.search(line) or (not sandbox.isolation.mounts and _DENIED.search(line))):
            continue
        if not sandbox.isolation.mounts and f"{sandbox.project.root}/" in line:
            return (
                "Without bubblewrap, commands run in a copy at another path, and this one writes to the project's own. "
                "Let it use relative paths, configure any build folder anew with --build, or install bubblewrap."
            )
        for path in [path for path in _paths(line, sandbox) if path.parent != sandbox.project.root][-1:]:
            folder = next(each for each in (path, *path.parents) if os.path.isdir(each))
            if os.access(folder, os.W_OK):
                return _no_writes(folder)
        if _READ_ONLY.search(line):
            return _no_writes("FOLDER")
    return None


def _paths(line: str, sandbox: Sandbox) -> Iterator[Path]:
    """Each word that could be a path, as the user would name it."""
    root, copy, home = sandbox.project.root, sandbox.layout.folder, sandbox.isolation.home
    for quoted, bare in _PATH.findall(line):
        if not re.search(r"[/.]\w", word := quoted or bare.rstrip(".")) or "\0" in word:
            continue
        path = Path(os.path.expanduser(word))
        path = home.original(path) if home else path
        yield Path(os.path.normpath(root / (path.relative_to(copy) if path.is_relative_to(copy) else path)))
