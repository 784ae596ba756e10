"""Three-way merges of a candidate's files."""

import tempfile
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from onward.workspace.git import PRIVATE, GitError, git
from onward.workspace.project import Project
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


def transplant(project: Project, tree: str, before: str, after: str, ignored: Container[str] = ()) -> str | None:
    """`tree` with the change from `before` to `after`, or `None` if they conflict."""
    known = [project.changes(each) for each in (before, after)]
    paths = [
        path for path in {*known[0], *known[1]} if known[0].get(path) != known[1].get(path) and path not in ignored
    ]
    versions = [
        dict(project.store.load({path: entry for path in paths if (entry := project.entry(each, path))}))
        for each in (before, tree, after)
    ]
    files: dict[str, File | None] = {}
    for path in paths:
        base, ours, theirs = (version.get(path) for version in versions)
        if theirs is None and ours == base:
            files[path] = None
        elif (
            theirs is None
            or (merged := merge(base.data if base else None, ours.data if ours else None, theirs.data)) is None
        ):
            return None
        else:
            files[path] = File((ours or theirs).mode, merged)
    return project.with_files(tree, files)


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
