"""Takes the snapshot of a project: its files as they are now."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from onward.workspace import listing
from onward.workspace.store import EXECUTABLE, PLAIN, SYMLINK, File, Store

LARGEST_FILE = 2 << 20
"""Anything larger is data. Like an ignored file, commands can use it and the store does not hold it."""


def take(root: Path, store: Store) -> str:
    """Store the project at `root`, and return the id of its tree."""
    return store.write(_contents(root, listing.files(root, store.folder)))


def _contents(root: Path, files: dict[str, os.stat_result]) -> Iterator[tuple[str, File]]:
    for name, status in files.items():
        path = root / name
        try:
            if stat.S_ISLNK(status.st_mode):
                yield name, File(SYMLINK, os.fsencode(os.readlink(path)))
            elif stat.S_ISREG(status.st_mode) and status.st_size <= LARGEST_FILE:
                yield name, File(EXECUTABLE if status.st_mode & stat.S_IXUSR else PLAIN, path.read_bytes())
        except (FileNotFoundError, PermissionError):
            continue
