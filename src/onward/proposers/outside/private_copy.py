"""The folder in which the agent works: a candidate with its secrets masked, beside the project's dependencies."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from onward.formats.file_kinds import CACHES, DEPENDENCIES
from onward.formats.folders import remove
from onward.formats.secrets import UnknownPlaceholder, redact, restore
from onward.formats.text import decode
from onward.proposers.outside.clients import PROJECT_SETTINGS
from onward.workspace.git import PRIVATE, fields, git
from onward.workspace.sandbox.layouts import Copy, ProjectView
from onward.workspace.sandbox.outside import is_within
from onward.workspace.sandbox.sandbox import Sandbox
from onward.workspace.snapshot import LARGEST_FILE
from onward.workspace.store import PLAIN, SYMLINK, File, Store, TreeEntry, write_file

REFERENCE = ".onward"
"""A folder in the copy, with what the agent may want to look up."""
_AS_THEY_ARE = "* -text -eol -ident -filter -working-tree-encoding\n"
_AUTHOR = ("-c", "user.name=Onward", "-c", "user.email=onward@localhost")


@dataclass(frozen=True)
class Taken:
    """What the agent has done to the files."""

    tree: str
    ignored: tuple[str, ...] = ()
    """The files whose changes count for nothing."""
    problem: str = ""
    """Why no edit could be taken."""


class PrivateCopy:
    """Git does the work, with a store of masked trees that only Onward can write to.

    The copy has a repository too, for the agent's `git diff`. It is made anew for each turn, and Onward never runs git
    in one that the agent has had, whose configuration could name programs.
    """

    def __init__(
        self, sandbox: Sandbox, folder: Path, withheld: Sequence[Path], *, mounted: bool, confined: bool
    ) -> None:
        self._project = project = sandbox.project
        self._outside = outside = sandbox.outside
        self._masked = Store(folder / "masked.git")
        self._layout = Copy(
            project.root, folder / "nothing", folder / "copy", outside, (), mounted=mounted, confined=confined
        )
        self.folder = self._layout.folder
        self.path = project.root if mounted else self.folder
        """Where the agent finds it. At the project's own path, an editable install imports the agent's edits."""
        self.with_secrets: set[str] = set()
        histories = {each for each in outside.entries if PurePosixPath(each).name == ".git"}
        self._left_out = outside.secret | outside.held_out | histories | PROJECT_SETTINGS | {REFERENCE}
        self._left_out |= {
            each.relative_to(project.root).as_posix() for each in withheld if project.root in each.parents
        }
        self._withheld = withheld
        self._original: str | None = None
        self._commit: tuple[str, str] | None = None
        for lock in (self._masked.folder / "index.lock", self._masked.folder / "refs/heads/scratch.lock"):
            remove(lock)  # A kill may have left it.

    @property
    def exists(self) -> bool:
        return (self._masked.folder / "index").exists()

    def lay(self) -> ProjectView:
        """Start afresh. Build products then last until the next call."""
        self._masked.create()
        write_file(self._masked.folder / "info/attributes", File(PLAIN, _AS_THEY_ARE.encode()))
        self._original = None
        self._masked_tree(self._project.original)
        view = self._layout.lay([], self._left_out)
        unmasked = [self._project.root / each for each in self.with_secrets]
        hidden = [*view.hidden, *self._withheld, *unmasked, *(each.with_name("__pycache__") for each in unmasked)]
        return ProjectView(view.root, view.folder, lent=[*view.lent, self._masked.folder / "objects"], hidden=hidden)

    def show(self, base: str, draft: str, reference: Mapping[str, str]) -> None:
        """The files become those of `draft`, and `git diff` shows how they differ from `base`."""
        before, after = self._as_it_stands()[0] if self.exists else None, self._masked_tree(draft)
        self._git("read-tree", "--reset", "-u", after)
        for path in self._masked.changes(before, after) if before else ():
            # Python trusts a .pyc whose source has the same size and the same whole second.
            remove((self.folder / path).with_name("__pycache__"))
        self._make_repository(self._masked_tree(base))
        remove(self.folder / REFERENCE)
        for name, text in reference.items():
            write_file(self.folder / REFERENCE / name, File(PLAIN, text.encode(errors="replace")))

    def take(self, base: str) -> Taken:
        """`base` with the editable files as they stand in the copy. Links and new binary files are never taken."""
        project, masked, shown = self._project, self._masked, self._masked_tree(base)
        now, ignored = self._as_it_stands()
        files: dict[str, File | None] = {}
        for path, file in [
            *dict.fromkeys(masked.removed(shown, now)).items(),
            *masked.load(masked.changes(shown, now)),
        ]:
            is_link = (file and file.mode == SYMLINK) or project.snapshot.get(path, _PLAIN).mode == SYMLINK
            is_built = file and not project.entry(base, path) and not decode(file.data)
            if path not in project.editable or path in project.hidden or is_link or is_built:
                ignored += [] if is_built else [path]
                continue
            try:
                files[path] = file and self._unmasked(file, base, path)
            except UnknownPlaceholder as error:
                return Taken(base, problem=str(error))
        return Taken(project.with_files(base, files) if files else base, tuple(sorted(ignored)))

    def _as_it_stands(self) -> tuple[str, list[str]]:
        """The copy as a masked tree, and the files that are too large for one."""
        skipped = [f"--exclude={name}" for name in DEPENDENCIES | CACHES]
        changed = fields(self._git("ls-files", "-z", "--modified"))
        new = fields(self._git("ls-files", "-z", "--others", "--exclude-standard", *skipped))
        not_the_agents = {*self._outside.entries, *self._left_out}
        changed += [each for each in new if not each.endswith("/") and not is_within(each, not_the_agents)]
        sizes = {path: _size(self.folder, path) for path in changed}
        for option, paths in (
            ("--force-remove", [path for path, size in sizes.items() if size is None]),
            ("--replace", [path for path, size in sizes.items() if size is not None and size <= LARGEST_FILE]),
        ):
            if paths:
                self._git("update-index", "--add", option, "-z", "--stdin", stdin=os.fsencode("\0".join(paths)))
        large = [path for path, size in sizes.items() if (size or 0) > LARGEST_FILE]
        return self._git("write-tree").decode().strip(), large

    def _masked_tree(self, tree: str) -> str:
        project = self._project
        if self._original is None:
            self._original = self._masked.write(self._masked_files(project.snapshot))
        if tree == project.original:
            return self._original
        files = [*dict.fromkeys(project.removed(tree)).items(), *self._masked_files(project.changes(tree))]
        return self._masked.write(files, on_top_of=self._original)

    def _masked_files(self, entries: Mapping[str, TreeEntry]) -> Iterator[tuple[str, File]]:
        wanted = {path: entry for path, entry in entries.items() if not is_within(path, self._left_out)}
        for path, file in self._project.store.load(wanted):
            decoded = None if file.mode == SYMLINK else decode(file.data)
            if decoded and (text := redact(decoded.text, path=path)) != decoded.text:
                self.with_secrets.add(path)
                file = File(file.mode, decoded.encode(text))
            yield path, file

    def _unmasked(self, file: File, base: str, path: str) -> File:
        if not (written := decode(file.data)):
            return file
        source = self._project.decoded(base, path)
        text = restore(written.text, path, source.text if source else "")
        return file if text == written.text else File(file.mode, written.encode(text))

    def _make_repository(self, tree: str) -> None:
        if not self._commit or self._commit[0] != tree:
            self._commit = tree, self._git(*_AUTHOR, "commit-tree", "-m", "The code so far", tree).decode().strip()
        remove(repository := self.folder / ".git")
        git(self.folder, "init", "--quiet", "--template=", env=PRIVATE)
        for name, text in {
            "objects/info/alternates": f"{self._masked.folder}/objects\n",
            "info/attributes": _AS_THEY_ARE,
            "info/exclude": "\n".join([*(f"/{each}" for each in (REFERENCE, *self._outside.entries)), *CACHES]),
        }.items():
            write_file(repository / name, File(PLAIN, os.fsencode(text)))
        git(self.folder, *_AUTHOR, "reset", "--quiet", self._commit[1], env=PRIVATE)

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return git(
            self.folder, f"--git-dir={self._masked.folder}", "--work-tree=.", *arguments, stdin=stdin, env=PRIVATE
        )


_PLAIN = TreeEntry(PLAIN, "")


def _size(folder: Path, path: str) -> int | None:
    """`None` unless it is a file or a link that no other link leads to."""
    file = folder / path
    is_in_place = os.path.realpath(file.parent) == str(file.parent)
    return file.lstat().st_size if is_in_place and (file.is_symlink() or os.path.isfile(file)) else None
