"""Three-way merges of a candidate's files."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from onward.workspace.git import PRIVATE, GitError, git
from onward.workspace.store import File, Store


@dataclass(frozen=True)
class Change:
    path: str
    before: bytes | None
    """`None` for a new file."""
    after: File


def changes(store: Store, old: str, new: str) -> list[Change]:
    changed, existing = store.changes(old, new), store.entries(old)
    before = dict(store.load({path: existing[path] for path in changed if path in existing}))
    return [Change(path, before[path].data if path in before else None, file) for path, file in store.load(changed)]


def merge(base: bytes | None, ours: bytes | None, theirs: bytes) -> bytes | None:
    """`ours` with the change from `base` to `theirs`, or `None` if they conflict."""
    if ours in (base, theirs):
        return theirs
    if base is None or ours is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        versions = {"ours": ours, "base": base, "theirs": theirs}
        for name, data in versions.items():
            Path(folder, name).write_bytes(data)
        try:
            return git(Path(folder), "merge-file", "--stdout", *versions, env=PRIVATE)
        except GitError:
            return None
