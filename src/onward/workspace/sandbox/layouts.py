"""The two ways to put a candidate's files in front of a command: as an overlay, or as a copy.

A layer is a folder of files that cover those of the layers below it.
"""

import marshal
import os
import shutil
import stat
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Protocol

from onward.formats.file_kinds import is_credential
from onward.formats.folders import is_folder, remove, signature, walk
from onward.workspace.git import repository_root
from onward.workspace.sandbox.outside import UntrackedFiles, is_input, is_within, parents_of

_OPAQUE = "user.overlay.opaque"
"""Marks a folder of an overlay that was removed and made again, and so hides all that lies below it."""


@dataclass(frozen=True)
class ProjectView:
    """A candidate's files, ready for a command."""

    root: Path
    """The path by which the user knows the project."""
    folder: Path
    """Where writes land: the top of an overlay, or a copy."""
    lower: Sequence[Path] = ()
    """Of an overlay. Later folders cover earlier ones."""
    lent: Sequence[Path] = ()
    """What a copy needs to read where it is."""
    hidden: Sequence[Path] = ()
    """What must stay closed in the user's folder, if that is in reach beside the copy."""


class Layout(Protocol):
    folder: Path

    def lay(self, layers: Sequence[Path], hidden: set[str]) -> ProjectView:
        """Start afresh from the snapshot and `layers`, without the paths in `hidden`."""

    def delete(self, layer: Path, paths: Iterable[str]) -> None:
        """Let `layer` remove these paths from the layers below it."""

    def is_disturbed(self) -> bool:
        """Whether a file that the user has made since `lay` may have shown."""

    def written(self) -> set[str]:
        """The files that were made, changed or deleted since `lay`."""

    def keep_all(self, layer: Path) -> None:
        """Make a layer of everything that was written."""

    def has_lost(self, path: str) -> bool:
        """Whether a file that was laid is gone, or has become something other than a plain file."""

    def make_folder(self, path: str) -> None:
        """Between two commands, in the place of any file or link that they have put there."""


class Overlay:
    """The user's folder is the lowest layer, so its ignored files are there at no cost."""

    def __init__(self, root: Path, base: Path, outside: UntrackedFiles, session: Path) -> None:
        self._root = root
        self._base = base
        self._outside = outside
        self._masks: dict[frozenset[str], Path] = {}
        self._created: frozenset[str] = frozenset()
        self.folder = session / "project"

    def lay(self, layers: Sequence[Path], hidden: set[str]) -> ProjectView:
        self._created = self._outside.created()
        at_start = [self._root, *self._mask(self._created), self._outside.frozen, self._base]
        return ProjectView(self._root, self.folder, lower=[*at_start, *layers, *self._mask(frozenset(hidden))])

    def delete(self, layer: Path, paths: Iterable[str]) -> None:
        paths = set(paths)
        for path in paths:
            # What the layer has in the place of a path, or of its folder, covers it already.
            parents = [layer / each for each in PurePosixPath(path).parents]
            is_covered = os.path.lexists(layer / path) or any(each.is_file() or each.is_symlink() for each in parents)
            if not is_covered and paths.isdisjoint(map(str, PurePosixPath(path).parents)):
                (layer / path).parent.mkdir(parents=True, exist_ok=True)
                os.mknod(layer / path, stat.S_IFCHR, 0)  # To an overlay, this device means "deleted".

    def is_disturbed(self) -> bool:
        return any(map(is_input, self._outside.created() - self._created))

    def written(self) -> set[str]:
        return {path for path, status in walk(self.folder, unlock=True) if not stat.S_ISDIR(status.st_mode)}

    def keep_all(self, layer: Path) -> None:
        self.folder.rename(layer)

    def has_lost(self, path: str) -> bool:
        place, shows_through = self.folder, True
        for part in path.split("/"):
            if not is_folder(place):
                return os.path.lexists(place)
            shows_through &= _OPAQUE not in os.listxattr(place)
            if not os.path.lexists(place := place / part):
                return not shows_through
        return not is_plain_file(self.folder, path)

    def make_folder(self, path: str) -> None:
        was_replaced = os.path.lexists(place := self.folder / path)
        remove(place)
        place.mkdir()
        if was_replaced:
            os.setxattr(place, _OPAQUE, b"y")

    def _mask(self, paths: frozenset[str]) -> list[Path]:
        if paths and paths not in self._masks:
            self._masks[paths] = self.folder.parent.with_name(f"mask-{len(self._masks)}")
            self.delete(self._masks[paths], paths)
        return [self._masks[paths]] if paths else []


class Replica:
    """One folder, put right before each command by copying only what differs.

    What is lent is not copied: it gets a place to be mounted at if `mounted`, and otherwise a link.
    """

    def __init__(self, folder: Path, mounted: bool) -> None:
        self.folder = folder
        self.mounted = mounted
        self._laid: dict[str, tuple[str, tuple[int, ...]]] = {}
        folder.mkdir(parents=True, exist_ok=True)

    def match(self, wanted: Mapping[str, str], lent: set[str]) -> None:
        """`wanted` has the source of each file and folder."""
        self.folder.chmod(0o755)
        intact, gone = {}, set[str]()
        for path, status in list(walk(self.folder, unlock=True)):
            if gone and is_within(path, gone):
                continue
            if self._laid.get(path) == (wanted.get(path), _signature(status)):
                intact[path] = self._laid[path]
                continue
            stays_a_folder = path in wanted and is_folder(wanted[path]) and (self.mounted or path not in lent)
            if not (stat.S_ISDIR(status.st_mode) and stays_a_folder):
                remove(self.folder / path)
                gone.update([path] if stat.S_ISDIR(status.st_mode) else [])
        self._laid = intact
        for path in sorted(wanted.keys() - self._laid.keys()):
            self._put(path, wanted[path], path in lent)

    def written(self) -> set[str]:
        present = dict(walk(self.folder, unlock=True))
        changed = {
            path
            for path, status in present.items()
            if not stat.S_ISDIR(status.st_mode) and self._laid.get(path, (None, None))[1] != _signature(status)
        }
        return changed | (self._laid.keys() - present.keys())

    def written_mb(self) -> float:
        written = self.written()
        return sum(status.st_blocks for path, status in walk(self.folder) if path in written) / 2048

    def keep_all(self, layer: Path) -> None:
        for path, status in walk(self.folder):
            if stat.S_ISDIR(status.st_mode) and path not in self._laid:
                (layer / path).mkdir(parents=True, exist_ok=True)
        keep(self.folder, self.written(), layer)

    def _put(self, path: str, source: str, lent: bool) -> None:
        target = self.folder / path
        if not os.path.lexists(source):
            return  # The user has deleted it.
        if any(os.path.islink(self.folder / each) for each in PurePosixPath(path).parents[:-1]):
            return  # A command has put a link in the place of its folder, and a copy would land where that leads.
        target.parent.mkdir(parents=True, exist_ok=True)
        if lent and not self.mounted:
            target.symlink_to(source)
        elif is_folder(source):
            target.mkdir(exist_ok=True)
        elif lent:
            target.touch()
        else:
            shutil.copy2(source, target, follow_symlinks=False)
        self._laid[path] = source, _signature(target.lstat())


class Copy(Replica):
    """Of the snapshot, the small ignored files and the outputs. Data and dependencies are lent."""

    def __init__(
        self,
        root: Path,
        base: Path,
        folder: Path,
        outside: UntrackedFiles,
        writable: Iterable[Path],
        *,
        mounted: bool,
        confined: bool,
    ) -> None:
        top, self._top = repository_root(root) or root, folder
        self._base, self._record = base, folder.with_suffix(".laid")
        super().__init__(folder / root.relative_to(top.parent), mounted)
        with suppress(FileNotFoundError, EOFError):
            self._laid = marshal.loads(self._record.read_bytes())
        self._root = root
        self._outside = outside
        self._writable = {path.relative_to(root).as_posix() for path in writable if root in path.parents}
        # Through a link and with no sandbox, git would write to the user's own repository.
        self.lent = {path for path in outside.lent if confined or PurePosixPath(path).name != ".git"}
        self._link_neighbours(top, with_history=confined)
        links = set() if mounted else self._open_workspaces()
        self._start = {path: f"{root}/{path}" for path in (*outside.large, *self.lent, *links)}
        self._start |= listing(outside.frozen) | listing(base)
        self.deleted: dict[Path, set[str]] = {}

    def lay(self, layers: Sequence[Path], hidden: set[str]) -> ProjectView:
        wanted = dict(self._start)
        for layer in layers:
            wanted = _without(wanted, self.deleted.get(layer, set())) | listing(layer)
        wanted = _without(wanted, hidden | self._writable) | {path: f"{self._root}/{path}" for path in self._writable}
        lent = {path for path in self.lent | self._writable if wanted.get(path) == f"{self._root}/{path}"}
        self.match(wanted, lent)
        in_place = [self._root / path for path in lent] if self.mounted else [self._root, self._top]
        closed = [self._root / path for path in hidden | self._outside.created()]
        return ProjectView(self._root, self.folder, lent=in_place, hidden=closed)

    def delete(self, layer: Path, paths: Iterable[str]) -> None:
        self.deleted[layer] = set(paths)

    def is_disturbed(self) -> bool:
        return False

    def has_lost(self, path: str) -> bool:
        return not is_plain_file(self.folder, path)

    def make_folder(self, path: str) -> None:
        remove(self.folder / path)
        (self.folder / path).mkdir()

    def remember(self) -> None:
        """So that the next process need not copy the snapshot again. It still notices a file that has changed."""
        unchanging = {path: laid for path, laid in self._laid.items() if laid[0].startswith(f"{self._base}/")}
        self._record.write_bytes(marshal.dumps(unchanging))

    def _open_workspaces(self) -> set[str]:
        """The links by which node_modules leads to the project's own packages, which must lead to the copy's."""
        root, links = self._root, set[str]()
        for folder in [each for each in self.lent if PurePosixPath(each).name == "node_modules"]:
            packages = [*(root / folder).glob("[!@]*"), *(root / folder).glob("@*/*")]
            targets = {each.relative_to(root).as_posix(): each.resolve() for each in packages}
            own = {path for path, to in targets.items() if to.is_relative_to(root) and "node_modules" not in to.parts}
            if own:
                self.lent = self.lent - {folder} | targets.keys() - own
                links |= own | parents_of(targets) - {"."}
        return links

    def _link_neighbours(self, top: Path, with_history: bool) -> None:
        """In a subfolder of a repository, `../lib` goes on working."""
        for folder in (self._root, *self._root.parents):
            if folder == top:
                break
            for entry in folder.parent.iterdir():
                if entry != folder and (with_history or (entry.name != ".git" and not is_credential(entry))):
                    with suppress(FileExistsError):
                        (self._top / entry.relative_to(top.parent)).symlink_to(entry)


def keep(folder: Path, paths: Iterable[str], layer: Path) -> None:
    """Move files from `folder` to a layer."""
    layer.mkdir(parents=True, exist_ok=True)
    for path in paths:
        source = folder / path
        if source.parent.resolve() == source.parent and (source.is_file() or source.is_symlink()):
            (layer / path).parent.mkdir(parents=True, exist_ok=True)
            source.rename(layer / path)


def is_plain_file(folder: Path, path: str) -> bool:
    """With no link on the way, which could lead out of the folder."""
    return os.path.realpath(folder / path) == str(folder / path) and os.path.isfile(folder / path)


def listing(layer: Path) -> dict[str, str]:
    return {path: f"{layer}/{path}" for path, _ in walk(layer)}


def _without(files: dict[str, str], paths: set[str]) -> dict[str, str]:
    inside = tuple(f"{path}/" for path in paths)
    return {path: source for path, source in files.items() if not f"{path}/".startswith(inside)} if paths else files


def _signature(status: os.stat_result) -> tuple[int, ...]:
    return () if stat.S_ISDIR(status.st_mode) else signature(status)
