"""The files that calls work on: temporary ones, which a replay needs again, and open ones, which it must spare."""

from __future__ import annotations

import fcntl
import io
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from _onward_calls import JobFolder, Unrecordable

_COPIES = "temporary"
_MOST_BYTES = 64 << 20
_MOST_COMPARED = 8 << 20


class TemporaryFiles:
    """A command's temporary files end with it, so a recording has copies, and its calls name those."""

    def __init__(self, job: JobFolder, copies: dict[str, bytes | None]) -> None:
        self._job, self._copies, self._bytes = job, copies, 0
        self._source = Path(os.environ.get("TMPDIR", "/tmp")).resolve()
        self._target = Path(os.path.relpath(job.file(_COPIES)))
        self._seen: set[Path] = set()

    def redirect(self, argument: Any, place: str) -> Any:
        """`place` tells a call's arguments apart."""
        if issubclass(type(argument), io.IOBase) or type(argument).__name__ == "_TemporaryFileWrapper":
            return self._open_copy(argument, place) or argument
        text = str(argument) if type(argument) is str or isinstance(argument, Path) else ""
        if not (text.startswith("/") and os.path.isdir(os.path.dirname(text)) and self._is_temporary(text)):
            return argument
        path = Path(os.path.realpath(text))
        if path not in self._seen:
            self._copies[str(self._moved(path.parent))] = None
            for each in (path, *path.rglob("*")):
                self._copy(each)
        return type(argument)(self._moved(path))

    def _open_copy(self, stream: Any, place: str) -> _OpenFile | None:
        """A temporary file may have no name, so its contents travel with the call."""
        with suppress(OSError, ValueError, AttributeError):  # It is in memory, or a pipe.
            status, name = os.fstat(stream.fileno()), stream.name
            is_plain = hasattr(getattr(stream, "buffer", stream), "raw")  # Unlike one that compresses.
            if is_plain and stat.S_ISREG(status.st_mode) and (not status.st_nlink or self._is_temporary(str(name))):
                if status.st_size > _MOST_BYTES:
                    raise Unrecordable("its temporary files are too large")
                stream.flush()
                size = os.fstat(stream.fileno()).st_size
                data = os.pread(stream.fileno(), size, 0) if stream.readable() else _read_anew(stream)
                text = {key: getattr(stream, key) for key in ("encoding", "errors") if hasattr(stream, key)}
                mode = ("r+" if stream.writable() else "r") + ("" if text else "b")
                return _OpenFile((f"{self._target}-{place}", data, stream.tell(), mode, text))
        return None

    def _is_temporary(self, name: str) -> bool:
        path = Path(os.path.realpath(name))
        return self._source in path.parents and os.path.isabs(self._job.relative(str(path)))

    def _copy(self, path: Path) -> None:
        """As it is when a call first meets it. Later changes are the work of calls, which are made again."""
        if path.is_dir():
            self._copies[str(self._moved(path))] = None
        elif path not in self._seen and path.is_file():
            self._bytes += path.stat().st_size
            if self._bytes > _MOST_BYTES:
                raise Unrecordable("its temporary files are too large")
            self._copies[str(self._moved(path))] = path.read_bytes()
        self._seen.add(path)

    def _moved(self, path: Path) -> Path:
        return self._target / path.relative_to(self._source)


class _OpenFile:
    def __init__(self, fields: tuple[Any, ...]) -> None:
        self._fields = fields

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened, self._fields


def _read_anew(stream: Any) -> bytes:
    return Path(stream.name if isinstance(stream.name, str) else f"/dev/fd/{stream.fileno()}").read_bytes()


def _opened(name: str, data: bytes, position: int, mode: str, text: dict[str, Any]) -> Any:
    Path(name).write_bytes(data)
    stream = open(name, mode, **text)  # noqa: SIM115
    stream.seek(position)
    return stream


def restore(copies: dict[str, bytes | None]) -> None:
    """`None` stands for a folder."""
    for name, data in copies.items():
        os.makedirs(name if data is None else os.path.dirname(name), exist_ok=True)
        if data is not None:
            Path(name).write_bytes(data)


def written(arguments: Iterable[Any], job: JobFolder, copies: dict[str, bytes | None]) -> Iterator[Any]:
    """The contents of the temporary text files among the arguments, unless they are as recorded."""
    for each in arguments:
        with suppress(OSError, ValueError):
            is_open = issubclass(type(each), (io.TextIOWrapper, io.BufferedRandom)) and hasattr(each, "name")
            if is_open and not each.closed:
                each.flush()
            name = str(each.name if is_open else each if copies and isinstance(each, (str, Path)) else "")
            if f"{os.path.basename(job.folder)}/{_COPIES}" in name and os.path.getsize(name) < _MOST_COMPARED:
                data = Path(name).read_bytes()
                if data != copies.get(name):
                    yield _contents(data.decode())


def _contents(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    with suppress(ValueError):
        return [json.loads(line) for line in text.splitlines()]
    return text.splitlines()


def writable_descriptors() -> set[int]:
    """Of files, pipes and sockets. Native code, such as a database's client, writes to them with no audit event."""
    found = set()
    for number in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            is_lasting = stat.S_IFMT(os.fstat(number).st_mode) in (stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK)
            if is_lasting and fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE:
                found.add(number)
    return found
