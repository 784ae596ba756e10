"""Takes the snapshot of a project: its files as they are now, committed or not, without the ignored ones."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from onward import settings
from onward.errors import UsageError
from onward.workspace.git import PRIVATE, GitError, fields, git, repository_root
from onward.workspace.store import EXECUTABLE, PLAIN, SYMLINK, File, Store

LARGEST_FILE = 2 << 20
"""Anything larger is data. Like an ignored file, commands can use it and the store does not hold it."""
MOST_FILES = 200_000
DEPENDENCIES = {"node_modules", ".venv", ".tox", ".nox", ".pixi"}
CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}
_CREDENTIALS = re.compile(
    r"\.env(rc|\.(?!example|sample|template|dist).+)?|\.(netrc|pypirc|git-credentials|ssh|aws|gnupg|kube)"
)


def take(root: Path, store: Store) -> str:
    """Store the project at `root`, and return the id of its tree."""
    paths = sorted(set(_listed(root, store)))
    if len(paths) > MOST_FILES:
        raise UsageError(
            f"{root} has {len(paths):,} files, and the limit is {MOST_FILES:,}. Add its data folders to "
            ".gitignore; commands can still use them."
        )
    return store.write(_contents(root, paths))


def is_credential(path: Path) -> bool:
    return bool(_CREDENTIALS.fullmatch(path.name)) and not is_dependency(path)


def is_dependency(path: Path) -> bool:
    return path.name in DEPENDENCIES or any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def _listed(root: Path, store: Store) -> Iterator[str]:
    skipped = [f"--exclude={name}/" for name in DEPENDENCIES | CACHES]
    untracked = ["ls-files", "-z", "--others", "--exclude-standard", *skipped]
    if _is_versioned(root):
        listing = git(root, *untracked, "--cached")
    else:
        listing = git(root, f"--git-dir={store.folder}", "--work-tree=.", *untracked, env=PRIVATE)
    for path in fields(listing):
        inner = root / path
        if os.path.exists(inner / ".git") and not inner.is_symlink():  # A submodule, or a nested repository.
            yield from (f"{path.rstrip('/')}/{each}" for each in _listed(inner, store))
        else:
            yield path


def _is_versioned(root: Path) -> bool:
    """False also for a folder that its repository ignores, where git would list nothing."""
    if (top := repository_root(root)) in (None, root):
        return top is not None
    try:
        git(root, "check-ignore", "--quiet", ".")
    except GitError:
        return True
    return False


def _contents(root: Path, paths: list[str]) -> Iterator[tuple[str, File]]:
    wanted = {PurePosixPath(): True}
    home = settings.home()

    def is_wanted(folder: PurePosixPath) -> bool:
        if folder not in wanted:
            path = root / folder
            foreign = path == home or path.is_symlink() or is_credential(path) or is_dependency(path)
            wanted[folder] = not foreign and is_wanted(folder.parent)
        return wanted[folder]

    for name in paths:
        path = root / name
        if not is_wanted(PurePosixPath(name).parent) or is_credential(path):
            continue
        try:
            status = path.lstat()
            if stat.S_ISLNK(status.st_mode):
                yield name, File(SYMLINK, os.fsencode(os.readlink(path)))
            elif stat.S_ISREG(status.st_mode) and status.st_size <= LARGEST_FILE:
                yield name, File(EXECUTABLE if status.st_mode & stat.S_IXUSR else PLAIN, path.read_bytes())
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue  # Deleted but not yet committed, or closed to the user's commands as well.
