"""Turns a view of the host into bubblewrap's arguments."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onward.workspace.sandbox.host import TEMPORARY, Host

_SMALL_TMPFS = ("--size", str(1 << 20), "--tmpfs")
Mount = tuple[Path, Sequence[str | Path]]
"""Where something appears, and the arguments that put it there."""


def overlay(lower: Sequence[Path], upper: Path, work: Path, at: Path) -> Mount:
    """Later folders in `lower` cover earlier ones, and writes go to `upper`."""
    for folder in (*lower, upper, work):
        folder.mkdir(parents=True, exist_ok=True)
    sources = [part for folder in lower for part in ("--overlay-src", folder)]
    return at, [*sources, "--overlay", upper, work, at]


def bind(source: Path, at: Path) -> Mount:
    return at, ["--bind", source, at]


def read_only(path: Path) -> Mount:
    return path, ["--ro-bind-try", path, path]


@dataclass(frozen=True)
class Bubblewrap:
    program: str
    host: Host
    warm: Path | None
    """What the baseline added to the home folder and its caches. `None` where overlays do not work."""

    def arguments(self, root: Path, project: list[Mount], room: Path, warming: bool, memory_mb: float) -> list[str]:
        """The command prefix for a room, whose writes land under `room`."""
        host = self.host
        ordered = [*map(_cover, host.emptied), *(bind(room / "tmp", each) for each in TEMPORARY if each.is_dir())]
        if host.home:
            ordered.append(self._disposable(host.home, [], room, warming))
        ordered += map(read_only, host.readable)
        for cache in host.caches:
            ordered += self._cache(cache, room, warming)
        ordered += [_cover(path) for path in host.covered if os.path.exists(path)]
        ordered += [*map(read_only, host.granted), *project, *(bind(path, path) for path in host.writable)]
        ordered.sort(key=lambda mount: len(mount[0].parts))  # Parents first; at the same place the last wins.

        arguments: list[str | Path] = [self.program, "--unshare-all", *(["--share-net"] if host.network else [])]
        arguments += ["--die-with-parent", "--as-pid-1", "--cap-drop", "ALL"]
        arguments += ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
        arguments += [part for device in host.devices for part in ("--dev-bind", device, device)]
        arguments += ["--size", str(int(memory_mb) << 20), "--tmpfs", "/dev/shm", "--remount-ro", "/dev"]
        arguments += [part for _, mount in ordered for part in mount]
        return [str(part) for part in (*arguments, "--chdir", root, "--")]

    def _cache(self, cache: Path, room: Path, warming: bool) -> list[Mount]:
        if self.warm and not room.is_relative_to(cache):  # An overlay cannot write into its own source.
            return [self._disposable(cache, [cache], room, warming)]
        contents = [entry for entry in cache.iterdir() if self.host.locking.isdisjoint((cache, entry))]
        return [self._disposable(cache, [], room, warming), *map(read_only, contents)]

    def _disposable(self, at: Path, lower: list[Path], room: Path, warming: bool) -> Mount:
        name = hashlib.sha256(os.fsencode(at)).hexdigest()[:12]
        if self.warm is None:
            (room / name).mkdir(exist_ok=True)
            return bind(room / name, at)
        work = room / f"{name}.work"
        if warming:
            return overlay(lower or [room / "empty"], self.warm / name, work, at)
        return overlay([*lower, self.warm / name], room / name, work, at)


def _cover(path: Path) -> Mount:
    return path, [*_SMALL_TMPFS, path] if path.is_dir() else ["--ro-bind", os.devnull, path]
