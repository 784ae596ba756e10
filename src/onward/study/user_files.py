"""Between the user's folder and the study's trees. Only editable files pass, in either direction."""

import os
import re
from itertools import product
from pathlib import Path, PurePosixPath

from onward.config.params import FILE_NAME
from onward.config.settings import user_path
from onward.errors import UsageError
from onward.formats.text import one_line
from onward.study.harness.stored import FOLDER
from onward.workspace import listing, transaction
from onward.workspace.git import GitError, repository_root
from onward.workspace.matching import EditRefused
from onward.workspace.merge import Write, transplant
from onward.workspace.patch_text import patch_for
from onward.workspace.project import Project
from onward.workspace.snapshot import LARGEST_FILE
from onward.workspace.store import SYMLINK, File
from onward.workspace.testfiles import is_test

_CLOCK_SLACK_SECONDS = 2
_GIT_SECTION = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_LINE_WITH_LF = re.compile(rb"^([ +-].*)(?<!\r)\n(?!\\)", re.MULTILINE)


class UserFiles:
    """Reads candidates from a folder or a patch, and puts the best code back."""

    def __init__(self, project: Project, since: float) -> None:
        """`since` is when the snapshot was begun. A file that is older need not be read."""
        self._project, self._since = project, since

    def of_folder(self, folder: str | os.PathLike[str], best: str) -> tuple[str, list[str]]:
        """The tree with the folder's editable files, and the other files in which the folder differs."""
        if not (root := user_path(folder).resolve()).is_dir():
            raise UsageError(f"{folder} is not a folder. Give the project, or a copy of it.")
        (changes, large), project = self._changes_in(root), self._project
        tuning = {FILE_NAME: project.file(best, FILE_NAME)} if project.entry(best, FILE_NAME) else {}
        tree, ignored = self._taken(project.original, changes)
        if tuning and FILE_NAME not in project.editable:
            tree = project.with_files(tree, tuning)
        # A harness that Onward has written is in the snapshot, and has never been in the folder.
        return tree, sorted(path for path in ignored + large if changes.get(path) or not path.startswith(f"{FOLDER}/"))

    def of_patch(self, patch: str | bytes, best: str) -> tuple[str, list[str]]:
        """The same for a patch. One that `git diff` made from the top of the repository has longer paths."""
        project, data = self._project, patch.encode() if isinstance(patch, str) else patch
        folder = project.root.relative_to(repository_root(project.root) or project.root)
        depth = len(folder.parts) if f" b/{folder}/".encode() in data else 0
        if not re.search(rb"^(diff --git |@@ )", data, re.MULTILINE):
            raise UsageError("The patch holds no change. Give a unified diff, such as `git diff` prints.")
        bases, forms = [best, project.original], [data, self._with_own_line_endings(data, best, 1 + depth)]
        for base, form in dict.fromkeys(product(bases, forms)):
            try:
                tree = project.store.patched(base, form, strip=1 + depth)
            except GitError as error:
                problem = one_line(error.said, 200)
                continue
            changes = dict(project.store.load(project.store.changes(base, tree)))
            return self._taken(base, dict.fromkeys(project.store.removed(base, tree)) | changes)
        raise UsageError(f"The patch applies neither to the best code so far nor to the original ({problem}).")

    def of_change(self, before: str, after: str, best: str) -> tuple[str, list[str]]:
        """The same for the difference between two trees."""
        store = self._project.store
        if (
            tree := after if before == best else transplant(self._project, best, before, after, interleave=True)
        ) is None:
            raise EditRefused("The edits conflict with the code that they are to be added to.")
        return self._taken(best, dict.fromkeys(store.removed(best, tree)) | dict(store.load(store.changes(best, tree))))

    def restore(self, best: str, home: Path, saved: Path) -> list[str]:
        """Give the editable files the contents that they have in `best`. Returns those that changed.

        If they held anything else than the original, `saved` is first written: a patch that brings it back.
        """
        project = self._project
        changes, _ = self._changes_in(project.root)
        changed = (path for path, file in changes.items() if path in project.snapshot or not _is_link(file))
        paths = sorted(filter(self.is_editable, {*changed, *project.touched(best)}))
        now = transaction.read(project.root, paths)
        writes = [Write(path, now[path], file) for path in paths if (file := project.file(best, path)) != now[path]]
        if blocked := transaction.obstructed(project.root, writes):
            raise UsageError(f"Something else stands in the place of {', '.join(blocked)}. Move it away first.")
        if any(each.before != project.file(project.original, each.path) for each in writes):
            overwritten = project.with_files(best, {each.path: each.before for each in writes})
            with saved.open("xb") as stream:
                stream.write(patch_for(project.root, project.store, best, overwritten))
                stream.flush()
                os.fsync(stream.fileno())
        if writes:
            transaction.commit(project.root, writes, home)
        return [each.path for each in writes]

    def _with_own_line_endings(self, patch: bytes, tree: str, strip: int) -> bytes:
        """Where git converts line endings, `git diff` prints LF for a file that has CRLF."""
        sections = []
        for section in _GIT_SECTION.split(patch):
            header, mark, hunks = section.partition(b"\n@@ ")
            name = header.partition(b"\n--- ")[2].partition(b"\n")[0].rstrip(b"\t")
            if name.startswith(b'"'):
                name = name[1:-1].decode("unicode_escape", "replace").encode("latin-1", "replace")
            file = self._project.file(tree, os.fsdecode(name.split(b"/", strip)[-1]))
            has_crlf = file and b"\r\n" in file.data
            sections.append(header + mark + (_LINE_WITH_LF.sub(rb"\1\r\n", hunks) if has_crlf else hunks))
        return b"".join(sections)

    def _changes_in(self, root: Path) -> tuple[dict[str, File | None], list[str]]:
        """The changes since the snapshot, and the files written since then that are too large for a tree."""
        project = self._project
        found = listing.files(root, project.store.folder)
        # One that has since come to be ignored, or has grown large, is still the user's version of that file.
        suspects = {path for path in project.snapshot if path not in found}
        large, is_own = [], root == project.root
        for path, status in found.items():
            if path in project.snapshot:
                if not is_own or status.st_ctime >= self._since - _CLOCK_SLACK_SECONDS:
                    suspects.add(path)
            elif status.st_size <= LARGEST_FILE:
                suspects.add(path)
            elif status.st_ctime > self._since if is_own else not (project.root / path).exists():
                large.append(path)
        files = transaction.read(root, sorted(suspects))
        return {
            path: file for path, file in files.items() if (file and file.entry) != project.snapshot.get(path)
        }, large

    def _taken(self, base: str, changes: dict[str, File | None]) -> tuple[str, list[str]]:
        taken = {path: file for path, file in changes.items() if self.is_editable(path) and not _is_link(file)}
        removals_first = dict(sorted(taken.items(), key=lambda item: item[1] is not None))
        tree = self._project.with_files(base, removals_first) if taken else base
        return tree, sorted(changes.keys() - taken.keys())

    def is_editable(self, path: str) -> bool:
        """A new test would run beside the old ones and could rig them, so it takes its exact name in --edit."""
        project = self._project
        if path not in project.editable or path in project.hidden:
            return False
        if entry := project.snapshot.get(path):
            return entry.mode != SYMLINK
        return path in project.editable.patterns or not (is_test(path) or PurePosixPath(path).name == "conftest.py")


def _is_link(file: File | None) -> bool:
    return file is not None and file.mode == SYMLINK
