"""Commits a patch on top of HEAD, to a new branch. The working tree and the index stay as they are."""

import os
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from onward.errors import OnwardError, UsageError
from onward.formats.file_kinds import is_dependency
from onward.formats.folders import naming_full_disk
from onward.workspace.apply import merged
from onward.workspace.git import fields, git, repository_root, succeeds
from onward.workspace.merge import FilePatch, Write
from onward.workspace.snapshot import LARGEST_FILE
from onward.workspace.store import File, TreeEntry
from onward.workspace.transaction import UNCHANGED, read

_SUBMODULE = "160000"


@dataclass(frozen=True)
class Commit:
    """A message, and all that differs from HEAD once it is made."""

    message: str
    writes: Sequence[Write]


class Branch:
    """A new branch of the user's repository, as the destination of a patch."""

    subject = "HEAD with the patch, and without what you have not committed"

    def __init__(self, root: Path, name: str, message: str, scratch: Path) -> None:
        top = repository_root(root)
        if top is None or not succeeds(root, "rev-parse", "--verify", "HEAD"):
            raise UsageError(f"--branch needs a git repository with a commit, and {root} is none. Leave it out.")
        if name.startswith("-") or name == "HEAD" or not succeeds(top, "check-ref-format", f"refs/heads/{name}"):
            raise UsageError(f"{name!r} is not a valid branch name. Choose another.")
        for other in os.fsdecode(git(top, "for-each-ref", "--format=%(refname:strip=2)", "refs/heads")).splitlines():
            if f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/"):
                raise UsageError(f"The branch {other} already exists. Choose another name.")
        self._root, self._top, self.name, self.message, self._scratch = root, top, name, message, scratch
        self.head = git(top, "rev-parse", "HEAD").decode().strip()
        self.below = root.relative_to(top).as_posix()
        self._env = {"GIT_INDEX_FILE": str(scratch / "index")}
        self._git("-c", "core.splitIndex=false", "read-tree", self.head)
        rows = [row.split("\t", 1) for row in fields(self._git("ls-tree", "-r", "-z", self.head))]
        self._modes = {path: about[:6] for about, path in rows}
        self._blobs = {path: about.split()[2] for about, path in rows}

    def plan(self, changes: Sequence[FilePatch]) -> list[Write]:
        for change in changes:
            if change.before != change.after and (inner := self._inner_repository(change.path)):
                kind = "submodule" if self._modes.get(inner) == _SUBMODULE else "nested repository"
                raise OnwardError(
                    f"{change.path} is in the {kind} {inner}, whose files a branch of {self._top} cannot hold"
                    f"{UNCHANGED}. Apply without --branch, and commit it there."
                )
        writes, conflicts = merged(changes, self._committed([each.path for each in changes]))
        if conflicts := conflicts or self._obstructed(writes):
            raise OnwardError(self._explain([each for each in changes if each.path in conflicts]))
        return writes

    def differences(self, snapshot: Collection[str], spared: Container[str]) -> dict[str, File | None]:
        """Untracked files are absent, unless they are `spared`. Submodules stay as they are checked out."""
        untracked = [
            path
            for path in snapshot
            if path not in self._modes and path not in spared and _SUBMODULE not in map(self._modes.get, _above(path))
        ]
        changed = fields(self._git("diff", "--name-only", "-z", "--relative", "--no-renames", "--ignore-submodules"))
        return dict.fromkeys(untracked) | self._committed(changed)

    def write(self, writes: Sequence[Write]) -> None:
        self.create(self.commit([Commit(self.message, writes)]))

    def commit(self, commits: Sequence[Commit]) -> str:
        """Returns the id of the last. No branch has them yet."""
        tip, identity = self.head, self._stand_in_identity()
        with naming_full_disk(self._top, UNCHANGED):
            for each in commits:
                message, tree = each.message.encode(errors="replace"), self._tree(each.writes)
                tip = git(self._top, "commit-tree", tree, "-p", tip, stdin=message, env=identity).decode().strip()
        return tip

    def create(self, tip: str) -> None:
        with naming_full_disk(self._top, UNCHANGED):
            git(self._top, "branch", self.name, tip)

    def has(self, path: str, file: File) -> bool:
        """Whether HEAD has that file with these contents."""
        return self._blobs.get(path) == file.entry.blob

    def holds(self, measured: Mapping[str, TreeEntry], writes: Sequence[Write], spared: Container[str]) -> bool:
        """Whether HEAD with the writes has just the `measured` files. It need not have those that are `spared`."""
        written = {each.path: each.after for each in writes}
        paths = (self._blobs.keys() | measured.keys()) - written.keys()
        unlike = [path for path in paths if path not in measured or measured[path].blob != self._blobs.get(path)]
        for path, file in (self._committed([path for path in unlike if path in measured]) | written).items():
            is_elsewhere = file is None and (path in spared or self._inner_repository(path))
            if not is_elsewhere and (file and file.entry) != measured.get(path):
                return False
        return all(self._is_never_measured(path) for path in unlike if path not in measured)

    def _is_never_measured(self, path: str) -> bool:
        """Whether a snapshot passes over it."""
        file = self._root / path
        is_data = file.is_file() and file.stat().st_size > LARGEST_FILE
        return is_data or self._modes[path] == _SUBMODULE or any(is_dependency(self._root / up) for up in _above(path))

    def untracked(self, paths: Sequence[str]) -> list[str]:
        """Those that are files of the project which git neither has at HEAD nor ignores."""
        others = set(fields(self._git("ls-files", "-z", "--others", "--exclude-standard")))
        return [path for path in paths if os.path.normpath(path) in others]

    def _tree(self, writes: Sequence[Write]) -> str:
        """HEAD's, with the writes."""
        rows = b""
        for each in sorted(writes, key=lambda each: each.after is not None):
            mode, blob = "0", "0" * len(self.head)
            if each.after:
                stored = self._git("hash-object", "-w", "--stdin", f"--path={each.path}", stdin=each.after.data)
                mode, blob = each.after.mode, stored.decode().strip()
            rows += os.fsencode(f"{mode} {blob}\t{(self._root / each.path).relative_to(self._top)}\0")
        git(self._top, "update-index", "-z", "--index-info", stdin=rows, env=self._env)
        tree = self._git("write-tree").decode().strip()
        self._git("-c", "core.splitIndex=false", "read-tree", self.head)
        return tree

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """With an index of its own, and paths relative to the project."""
        return git(self._root, *arguments, stdin=stdin, env=self._env)

    def _committed(self, paths: Sequence[str]) -> dict[str, File | None]:
        """The files at HEAD as a checkout would write them, so that their line endings compare with the snapshot's."""
        tracked = [path for path in paths if self._modes.get(path, _SUBMODULE) != _SUBMODULE]
        folder = self._scratch / "head"
        names = b"".join(os.fsencode(f"{path}\0") for path in tracked)
        self._git("checkout-index", "--force", f"--prefix={folder}/", "-z", "--stdin", stdin=names)
        files = read(folder / self._root.relative_to(self._top), tracked)
        found = {path: File(self._modes[path], file.data) for path, file in files.items() if file}
        return {path: found.get(path) for path in paths}

    def _inner_repository(self, path: str) -> str | None:
        folders = reversed(_above(path))
        return next(
            (each for each in folders if self._modes.get(each) == _SUBMODULE or (self._root / each / ".git").exists()),
            None,
        )

    def _obstructed(self, writes: Sequence[Write]) -> list[str]:
        """The new files for which git would silently drop a file or a folder of HEAD."""
        staying = self._modes.keys() - {each.path for each in writes if each.after is None}
        taken = staying | {folder for path in staying for folder in _above(path)}
        added = (each.path for each in writes if each.before is None)
        return [path for path in added if path in taken or not staying.isdisjoint(_above(path))]

    def _explain(self, conflicts: Sequence[FilePatch]) -> str:
        """The user's uncommitted work is to blame only if the patch does merge with it."""
        paths = [each.path for each in conflicts]
        files, committed = read(self._root, paths), self._committed(paths)
        still = merged(conflicts, files)[1]
        if moved := [path for path in paths if path in still or files[path] == committed[path]]:
            return (
                f"The patch conflicts with {', '.join(moved)} as committed at HEAD{UNCHANGED}. "
                "Check out the commit that the run began on, or merge `onward diff` by hand."
            )
        untracked = [path for path in paths if path not in self._modes]
        cause = (
            f"changes {', '.join(untracked)}, which git does not track"
            if untracked
            else f"builds on uncommitted changes in {', '.join(paths)}"
        )
        return f"The patch {cause}{UNCHANGED}. Commit your own changes first, or apply without --branch."

    def _stand_in_identity(self) -> dict[str, str]:
        if succeeds(self._top, "var", "GIT_COMMITTER_IDENT") and succeeds(self._top, "var", "GIT_AUTHOR_IDENT"):
            return {}
        stand_in = {"NAME": "Onward", "EMAIL": "onward@localhost"}
        return {f"GIT_{who}_{what}": value for who in ("AUTHOR", "COMMITTER") for what, value in stand_in.items()}


def _above(path: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(path).parents[:-1]]
