"""The two ways to put a candidate's files in front of a command: as an overlay, or as a copy.

A layer is a folder of files that cover those of the layers below it.
"""

import os
import shutil
import stat
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Protocol

from onward.formats.folders import remove, signature, walk
from onward.workspace.git import repository_root
from onward.workspace.listing import CACHES, is_credential, is_dependency
from onward.workspace.sandbox.bubblewrap import Mount, bind, overlay, read_only
from onward.workspace.sandbox.outside import OUTPUT_FOLDERS, Outside, looks_like_output

_LARGEST_COPIED = 1 << 20
_MOST_COPIED = 32 << 20
_MOST_ENTRIES = 1000


class Layout(Protocol):
    folder: Path
    """Where a command's writes to the project land."""

    def lay(self, layers: Sequence[Path], hidden: set[str]) -> list[Mount]:
        """Start afresh from `layers`, of which the first is the snapshot, without the paths in `hidden`."""

    def written(self) -> set[str]:
        """The files that were made, changed or deleted since `lay`."""

    def keep_all(self, layer: Path) -> None:
        """Make a layer of everything that was written."""


class Overlay:
    """The user's folder is the lowest layer, so its ignored files are there at no cost."""

    def __init__(self, root: Path, scratch: Path, room: Path) -> None:
        self._root = root
        self._scratch = scratch
        self._masks: dict[frozenset[str], Path] = {}
        self.folder = room / "project"

    def lay(self, layers: Sequence[Path], hidden: set[str]) -> list[Mount]:
        lower = [self._root, *layers, self._mask(frozenset(hidden))]
        return [overlay(lower, self.folder, self.folder.with_suffix(".work"), self._root)]

    def written(self) -> set[str]:
        return {path for path, status in walk(self.folder, unlock=True) if not stat.S_ISDIR(status.st_mode)}

    def keep_all(self, layer: Path) -> None:
        self.folder.rename(layer)

    def _mask(self, hidden: frozenset[str]) -> Path:
        if hidden not in self._masks:
            self._masks[hidden] = mask = self._scratch / f"mask-{len(self._masks)}"
            for path in hidden:
                if hidden.isdisjoint(map(str, PurePosixPath(path).parents)):
                    (mask / path).parent.mkdir(parents=True, exist_ok=True)
                    os.mknod(mask / path, stat.S_IFCHR, 0)  # To an overlay, this device means "deleted".
        return self._masks[hidden]


class Copy:
    """One folder, put right before each command by copying only what differs.

    Ignored files are copied too if they are small or look like outputs. Data and dependencies are lent: as
    read-only mounts if `mounted`, and otherwise as links.
    """

    def __init__(self, root: Path, scratch: Path, outside: Outside, mounted: bool) -> None:
        self._root = root
        self._mounted = mounted
        top = repository_root(root) or root
        self.folder = scratch / "copy" / root.relative_to(top.parent)
        self.folder.mkdir(parents=True)
        self._link_neighbours(top, scratch / "copy")
        self._copied, self.lent = _sort_out(root, outside, mounted)
        self._laid: dict[str, tuple[Path, tuple[int, ...]]] = {}
        self._snapshot: dict[str, Path] = {}

    def lay(self, layers: Sequence[Path], hidden: set[str]) -> list[Mount]:
        self._snapshot = self._snapshot or _listing(layers[0])
        wanted = {path: self._root / path for path in (*self._copied, *self.lent)}
        for listing in (self._snapshot, *map(_listing, layers[1:])):
            wanted |= listing
        if hidden:
            wanted = {path: source for path, source in wanted.items() if not _is_within(path, hidden)}

        intact = set()
        for path, status in list(walk(self.folder, unlock=True)):
            if self._laid.get(path) == (wanted.get(path), _signature(status)):
                intact.add(path)
            elif not (stat.S_ISDIR(status.st_mode) and path in wanted and wanted[path].is_dir()):
                remove(self.folder / path)
        self._laid = {path: self._laid[path] for path in intact}
        for path in sorted(wanted.keys() - intact):
            self._put(path, wanted[path])
        mounts = [read_only(self._root / path) for path in self.lent if path in wanted]
        return [bind(self.folder, self._root), *mounts]

    def written(self) -> set[str]:
        present = dict(walk(self.folder, unlock=True))
        changed = {
            path
            for path, status in present.items()
            if not stat.S_ISDIR(status.st_mode) and self._laid.get(path, (None, None))[1] != _signature(status)
        }
        return changed | (self._laid.keys() - present.keys())

    def keep_all(self, layer: Path) -> None:
        for path, status in walk(self.folder):
            if stat.S_ISDIR(status.st_mode) and path not in self._laid:
                (layer / path).mkdir(parents=True, exist_ok=True)
        keep(self.folder, self.written(), layer)

    def _put(self, path: str, source: Path) -> None:
        target = self.folder / path
        lent = path in self.lent and source == self._root / path
        if not os.path.lexists(source):
            return  # The user has deleted an ignored file.
        target.parent.mkdir(parents=True, exist_ok=True)
        if lent and not self._mounted:
            remove(target)
            target.symlink_to(source)
        elif source.is_dir() and not source.is_symlink():
            target.mkdir(exist_ok=True)
        elif lent:
            target.touch()  # A place to mount it.
        else:
            remove(target)
            shutil.copy2(source, target, follow_symlinks=False)
        self._laid[path] = source, _signature(target.lstat())

    def _link_neighbours(self, top: Path, copy: Path) -> None:
        """In a subfolder of a repository, `../lib` goes on working."""
        for folder in (self._root, *self._root.parents):
            if folder == top:
                break
            for entry in folder.parent.iterdir():
                if entry != folder and entry.name != ".git" and not is_credential(entry):
                    (copy / entry.relative_to(top.parent)).symlink_to(entry)


def keep(folder: Path, paths: Iterable[str], layer: Path) -> None:
    """Move files from `folder` to a new layer."""
    layer.mkdir(exist_ok=True)
    for path in paths:
        source = folder / path
        if source.parent.resolve() == source.parent and (source.is_file() or source.is_symlink()):
            (layer / path).parent.mkdir(parents=True, exist_ok=True)
            source.rename(layer / path)


def _signature(status: os.stat_result) -> tuple[int, ...]:
    return () if stat.S_ISDIR(status.st_mode) else signature(status)


def _listing(layer: Path) -> dict[str, Path]:
    return {path: layer / path for path, _ in walk(layer)}


def _is_within(path: str, folders: set[str]) -> bool:
    return path in folders or not folders.isdisjoint(map(str, PurePosixPath(path).parents))


def _sort_out(root: Path, outside: Outside, mounted: bool) -> tuple[list[str], set[str]]:
    """Which ignored files to copy, and which to lend."""
    copied, lent, room = [], set(), _MOST_COPIED
    pending = list(outside.entries)
    must_open = {str(p) for path in outside.held_out | outside.secret for p in PurePosixPath(path).parents}
    for path in pending:
        source = root / path
        status = source.lstat()
        if source.name in CACHES or path in outside.secret:
            continue
        if source.name == ".git":
            if mounted and path not in must_open:  # Through a link, git would write to the user's own.
                lent.add(path)
        elif stat.S_ISDIR(status.st_mode):
            crowded = is_dependency(source) or any(islice(walk(source), _MOST_ENTRIES, None))
            if path in must_open or not crowded:
                copied.append(path)
                pending += [f"{path}/{name}" for name in os.listdir(source)]
            elif source.name not in OUTPUT_FOLDERS:  # Those are made anew, so as not to write to the user's.
                lent.add(path)
        elif stat.S_ISLNK(status.st_mode):
            copied.append(path)
        elif stat.S_ISREG(status.st_mode):
            if status.st_size <= min(room, _LARGEST_COPIED) or looks_like_output(path) or status.st_mode & stat.S_IXUSR:
                room -= min(status.st_size, _LARGEST_COPIED)
                copied.append(path)
            else:
                lent.add(path)
    return copied, lent
