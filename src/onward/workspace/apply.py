"""The only code that writes to the user's project."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from onward.errors import OnwardError, UsageError
from onward.workspace.git import GitError, git, repository_root
from onward.workspace.merge import Change, merge


def to_working_tree(root: Path, changes: Sequence[Change], earlier: Iterable[Change] = ()) -> list[str]:
    """Merge the changes into the files as they are now, all or none. Returns the paths that changed.

    A file that is just as one of the run's `earlier` patches left it has no edits of the user's to merge.
    """
    current = {change.path: _read(root, change.path) for change in changes}
    ours = {each.path: each.after.data for each in earlier if current.get(each.path) == each.after.data}
    changes = [replace(each, before=ours.get(each.path, each.before)) for each in changes]
    merged = _merged(changes, current, "since the run began", "Undo those edits, or merge `onward diff` by hand.")
    with ExitStack() as undo:
        staged = {path: _stage(root / path, data, undo) for path, data in merged.items()}
        for path, temporary in staged.items():
            temporary.replace(root / path)
            undo.callback(_restore, root / path, current[path])
        undo.pop_all()
    return list(merged)


def to_branch(root: Path, changes: Sequence[Change], branch: str, message: str) -> list[str]:
    """Commit the changes on top of HEAD, as a new branch. The working tree and the index stay as they are."""
    top = repository_root(root)
    if top is None or not _succeeds(root, "rev-parse", "--verify", "HEAD"):
        raise UsageError(f"--branch needs a git repository with a commit, and {root} is none. Leave it out.")
    if branch.startswith("-") or not _succeeds(top, "check-ref-format", f"refs/heads/{branch}"):
        raise UsageError(f"{branch!r} is not a valid branch name. Choose another.")
    if _succeeds(top, "rev-parse", "--verify", f"refs/heads/{branch}"):
        raise UsageError(f"The branch {branch} already exists. Choose another name.")

    names = {change.path: (root / change.path).relative_to(top).as_posix() for change in changes}
    merged = _merged(
        changes,
        {path: _committed(top, name) for path, name in names.items()},
        "between HEAD and the run's snapshot",
        "Commit your own changes first, or apply without --branch.",
    )
    if not merged:
        return []
    modes = {change.path: change.after.mode for change in changes}
    with tempfile.TemporaryDirectory() as folder:
        env = {"GIT_INDEX_FILE": f"{folder}/index"} | _stand_in_identity(top)
        git(top, "read-tree", "HEAD", env=env)
        for path, data in merged.items():
            blob = git(top, "hash-object", "-w", "--stdin", f"--path={names[path]}", stdin=data).decode().strip()
            git(top, "update-index", "--add", "--cacheinfo", f"{modes[path]},{blob},{names[path]}", env=env)
        tree = git(top, "write-tree", env=env).decode().strip()
        commit = git(top, "commit-tree", tree, "-p", "HEAD", stdin=message.encode(), env=env).decode().strip()
    git(top, "branch", branch, commit)
    return list(merged)


def _merged(changes: Sequence[Change], current: dict[str, bytes | None], when: str, remedy: str) -> dict[str, bytes]:
    results = {each.path: merge(each.before, current[each.path], each.after.data) for each in changes}
    if conflicts := [path for path, data in results.items() if data is None]:
        raise OnwardError(
            f"The patch conflicts with what changed in {', '.join(conflicts)} {when}, so nothing was applied. " + remedy
        )
    return {path: data for path, data in results.items() if data is not None and data != current[path]}


def _read(root: Path, name: str) -> bytes | None:
    path = root / name
    if path.resolve() != root.resolve() / name or path.is_dir():
        raise OnwardError(f"{name} has become a link or a folder, so nothing was applied. Use `onward diff`.")
    return path.read_bytes() if path.exists() else None


def _stage(path: Path, data: bytes, undo: ExitStack) -> Path:
    for parent in reversed(path.parents):
        if not parent.exists():
            parent.mkdir()
            undo.callback(parent.rmdir)
    temporary = path.with_name(f".onward-{secrets.token_hex(4)}")
    undo.callback(temporary.unlink, missing_ok=True)
    temporary.write_bytes(data)
    if path.exists():
        shutil.copymode(path, temporary)
        old = path.stat()
        if os.geteuid() == 0:
            os.chown(temporary, old.st_uid, old.st_gid)
        if int(old.st_mtime) == int(temporary.stat().st_mtime):  # Python would go on using the old .pyc.
            os.utime(temporary, (old.st_atime, int(old.st_mtime) + 1))
    return temporary


def _restore(path: Path, data: bytes | None) -> None:
    if data is None:
        path.unlink()
    else:
        path.write_bytes(data)


def _committed(top: Path, name: str) -> bytes | None:
    """The file at HEAD as a checkout would write it, so that its line endings compare with the snapshot's."""
    try:
        return git(top, "cat-file", "--filters", f"HEAD:{name}")
    except GitError:
        return None


def _stand_in_identity(top: Path) -> dict[str, str]:
    if _succeeds(top, "var", "GIT_COMMITTER_IDENT") and _succeeds(top, "var", "GIT_AUTHOR_IDENT"):
        return {}
    stand_in = {"NAME": "Onward", "EMAIL": "onward@localhost"}
    return {f"GIT_{who}_{what}": value for who in ("AUTHOR", "COMMITTER") for what, value in stand_in.items()}


def _succeeds(folder: Path, *arguments: str) -> bool:
    try:
        git(folder, *arguments)
    except GitError:
        return False
    return True
