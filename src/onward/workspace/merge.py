"""Three-way merges of a candidate's files. `None` stands for a file that is absent."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Container
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path

from onward.workspace.git import PRIVATE, GitError, git
from onward.workspace.project import Project
from onward.workspace.store import SYMLINK, File, Store, TreeEntry


class Conflict(Exception):
    """Both sides have changed the same lines, or one has removed what the other has changed."""


@dataclass(frozen=True)
class FilePatch:
    """What a run's patch does to one path, and what the run's earlier patches did to it."""

    path: str
    before: File | None
    after: File | None
    offered: tuple[File | None, ...] = ()
    """Versions that the user may have taken, by `git apply` for example."""
    written: tuple[File | None, ...] = ()
    """Versions that `apply` has written."""


@dataclass(frozen=True)
class Write:
    """A file as it is now, and as it is to be."""

    path: str
    before: File | None
    after: File | None


def changes(
    store: Store, original: str, tree: str, offered: Collection[str], written: Collection[str]
) -> list[FilePatch]:
    """One for each path that any of the trees touches."""
    versions: dict[tuple[str, str], dict[TreeEntry | None, None]] = defaultdict(dict)
    for kind, trees in (("after", [tree]), ("offered", offered), ("written", written)):
        for each in trees:
            for path, entry in (dict.fromkeys(store.removed(original, each)) | store.changes(original, each)).items():
                versions[path, kind][entry] = None
    paths, snapshot = sorted({path for path, _ in versions}), store.entries(original)
    entries = {*(entry for each in versions.values() for entry in each), *map(snapshot.get, paths)}
    blobs = dict(store.load({entry.blob: entry for entry in entries if entry}))

    def file(entry: TreeEntry | None) -> File | None:
        return File(entry.mode, blobs[entry.blob].data) if entry else None

    return [
        FilePatch(
            path,
            file(snapshot.get(path)),
            file(next(iter(versions[path, "after"]), snapshot.get(path))),
            tuple(map(file, versions[path, "offered"])),
            tuple(map(file, versions[path, "written"])),
        )
        for path in paths
    ]


def patched(change: FilePatch, current: File | None) -> File | None:
    """The user's file with the patch, with their own edits, and without what only an earlier patch did."""
    before, after = change.before, change.after
    if current in (before, *change.offered, *change.written):
        return after
    bases = [each for each in change.offered if each and current and _holds(current, before, each)]
    bases += [each for each in change.written if each and current and _delta(before, each) & _delta(before, current)]
    if not bases:
        return merge_files(before, current, after)
    base = min(bases, key=lambda each: _delta(each, current).total())
    with suppress(Conflict):
        if _holds(moved_on := merge_files(base, current, after), before, after):
            return moved_on
    # The user has taken a part of the earlier patch back, which is no edit of their own.
    return merge_files(before, merge_files(base, current, before), after)


def merge_files(base: File | None, ours: File | None, theirs: File | None) -> File | None:
    """`ours` with the change from `base` to `theirs`."""
    if theirs in (base, ours):
        return ours
    if ours == base or (theirs is None and ours and base and ours.data == base.data):
        return theirs
    if ours is None or theirs is None or SYMLINK in (ours.mode, theirs.mode):
        raise Conflict
    if (data := merge(base.data if base else None, ours.data, theirs.data)) is None:
        raise Conflict
    return File(theirs.mode if base and ours.mode == base.mode else ours.mode, data)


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


def _holds(file: File | None, before: File | None, after: File | None) -> bool:
    """Whether the whole change from `before` to `after` is in `file`."""
    try:
        return merge_files(before, file, after) == file
    except Conflict:  # To git, an edit next to the change is a conflict too.
        return bool(wanted := _delta(before, after)) and wanted <= _delta(before, file)


def _delta(old: File | None, new: File | None) -> Counter[tuple[str, bytes]]:
    """The lines that are removed and added, in no order."""
    had, has = (Counter(each.data.splitlines() if each else ()) for each in (old, new))
    return Counter(
        {(sign, line): n for sign, lines in (("-", had - has), ("+", has - had)) for line, n in lines.items()}
    )


def transplant(
    project: Project, tree: str, before: str, after: str, ignored: Container[str] = (), *, interleave: bool = False
) -> str | None:
    """`tree` with the change from `before` to `after`, or `None` if they conflict.

    To git, changes to neighbouring lines conflict. A result that will be measured and checked may `interleave` them.
    """
    store = project.store
    our_moves, their_moves = store.renames(before, tree), store.renames(before, after)
    changed = {*store.changes(before, after), *store.removed(before, after)} - set(their_moves.values())
    files: dict[str, File | None] = {}
    for path in sorted(each for each in changed if each not in ignored):
        our_path, their_path = our_moves.get(path, path), their_moves.get(path, path)
        base, ours, theirs = (project.file(*at) for at in ((before, path), (tree, our_path), (after, their_path)))
        if theirs is None:
            if ours not in (base, None) or our_path != path:
                return None
            files.setdefault(path, None)
            continue
        target = our_path if their_path == path else their_path
        is_taken = files.get(target) or (target != our_path and project.entry(tree, target))
        merged = merge(base.data if base else None, ours.data if ours else None, theirs.data)
        if merged is None and interleave and base and ours:
            merged = _interleaved(base.data, ours.data, theirs.data)
        if merged is None or is_taken or our_path not in (path, target):
            return None
        files.setdefault(our_path, None)
        files[target] = File((ours if ours and base and base.mode == theirs.mode else theirs).mode, merged)
    result = project.with_files(tree, files)
    # Where one side has a file and the other a folder, git lets the newcomer displace the other.
    return result if store.removed(tree, result) <= files.keys() else None


def _interleaved(base: bytes, *sides: bytes) -> bytes | None:
    lines, hunks = base.splitlines(keepends=True), set[tuple[int, int, bytes]]()
    for side in (each.splitlines(keepends=True) for each in sides):
        for kind, start, end, low, high in SequenceMatcher(None, lines, side).get_opcodes():
            if kind == "replace" and end - start == high - low:  # Line by line, so that one of them can be undone.
                hunks |= {(start + n, start + n + 1, side[low + n]) for n in range(end - start)}
            elif kind != "equal":
                hunks.add((start, end, b"".join(side[low:high])))
    if any(end > start for (_, end, _), (start, _, _) in pairwise(sorted(hunks))):
        return None
    for start, end, new in sorted(hunks, reverse=True):
        lines[start:end] = [new]
    return b"".join(lines)
