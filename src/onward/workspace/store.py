"""A run's private git store, in which every candidate is an immutable tree."""

import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from onward.journal.runs import Journal
from onward.workspace.git import PRIVATE, GitError, fields, finish, git, start

PLAIN, EXECUTABLE, SYMLINK = "100644", "100755", "120000"
_GREP_SECONDS = 30


@dataclass(frozen=True)
class TreeEntry:
    """A file's mode, and the id of its contents."""

    mode: str
    blob: str


@dataclass(frozen=True)
class File:
    """A file's mode and contents."""

    mode: str
    data: bytes

    @property
    def entry(self) -> TreeEntry:
        """What it would be in a tree."""
        return TreeEntry(self.mode, hashlib.sha1(b"blob %d\0%b" % (len(self.data), self.data)).hexdigest())


class Store:
    """The bare git repository that holds a run's snapshot and candidates."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def create(self) -> None:
        """Start empty."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.git("init", "--quiet", "--bare", "--template=")

    def git(self, *arguments: str | Path, stdin: bytes = b"") -> bytes:
        return git(self.folder, "--git-dir=.", *arguments, stdin=stdin, env=PRIVATE)

    def write(self, files: Iterable[tuple[str, File | None]], on_top_of: str | None = None) -> str:
        """Store `files` byte for byte, and return the id of their tree. `None` removes a file."""
        with start(self.folder, "--git-dir=.", "fast-import", "--quiet", "--force", env=PRIVATE) as process:
            assert process.stdin
            with suppress(BrokenPipeError):  # `finish` reports why git ended.
                process.stdin.write(b"commit refs/heads/scratch\ncommitter onward <> 0 +0000\ndata 0\n")
                if on_top_of:
                    process.stdin.write(f'M 040000 {on_top_of} ""\n'.encode())
                for path, file in files:
                    if file is None:
                        process.stdin.write(b"D %b\n" % _quoted(path))
                        continue
                    header = b"M %b inline %b\ndata %d\n" % (file.mode.encode(), _quoted(path), len(file.data))
                    process.stdin.write(header + file.data + b"\n")
            # Resetting the branch leaves no ref to lock, so a kill cannot leave the store unusable.
            return finish(process, b'ls ""\n\nreset refs/heads/scratch\n').split()[2].decode()

    def patched(self, tree: str, patch: bytes, strip: int) -> str:
        """`tree` with a unified diff applied, whose paths lose `strip` leading folders."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            run = partial(git, self.folder, "--git-dir=.", env=PRIVATE | {"GIT_INDEX_FILE": f"{folder}/index"})
            run("read-tree", tree)
            run("apply", "--cached", "--whitespace=nowarn", f"-p{strip}", stdin=patch)
            return run("write-tree").decode().strip()

    def entries(self, tree: str) -> dict[str, TreeEntry]:
        rows = (row.split("\t", 1) for row in fields(self.git("ls-tree", "-r", "-z", tree)))
        return {path: TreeEntry(about[:6], about.split()[2]) for about, path in rows}

    def size(self, tree: str) -> int:
        """The bytes in all its files."""
        return sum(int(row.split(None, 4)[3]) for row in fields(self.git("ls-tree", "-r", "-z", "-l", tree)))

    def changes(self, old: str, new: str) -> dict[str, TreeEntry]:
        """The files that `new` has added or changed."""
        rows = self._differences(old, new, "--no-renames", "--diff-filter=d")
        return {
            path: TreeEntry(about.split()[1], about.split()[3])
            for about, path in zip(rows[::2], rows[1::2], strict=True)
        }

    def removed(self, old: str, new: str) -> frozenset[str]:
        """The paths of `old` that `new` lacks, as it does the former path of a renamed file."""
        return frozenset(self._differences(old, new, "--no-renames", "--diff-filter=D", "--name-only"))

    def renames(self, old: str, new: str) -> dict[str, str]:
        """The new path of each file that has moved, as git tells by its content."""
        rows = self._differences(old, new, "-M", "--diff-filter=R")
        return dict(zip(rows[1::3], rows[2::3], strict=True))

    def _differences(self, old: str, new: str, *options: str) -> list[str]:
        return [] if old == new else fields(self.git("diff-tree", "-r", "-z", *options, old, new))

    def load(self, entries: Mapping[str, TreeEntry]) -> Iterator[tuple[str, File]]:
        """The contents of `entries`, one file in memory at a time."""
        if not entries:
            return
        with start(self.folder, "--git-dir=.", "cat-file", "--batch", env=PRIVATE) as process:
            assert process.stdin
            assert process.stdout
            for path, entry in entries.items():
                process.stdin.write(f"{entry.blob}\n".encode())
                process.stdin.flush()
                size = int(process.stdout.readline().split()[2])
                yield path, File(entry.mode, process.stdout.read(size + 1)[:-1])

    def grep(self, tree: str, pattern: str) -> Generator[tuple[str, int, str]]:
        """Matching lines as they are found. The search ends when the caller has enough, or after a while."""
        with start(self.folder, "--git-dir=.", "grep", "-nIzE", "-e", pattern, tree, env=PRIVATE) as process:
            assert process.stdout
            assert process.stderr
            timer = threading.Timer(_GREP_SECONDS, process.kill)
            timer.start()
            try:
                for line in process.stdout:
                    if len(row := line.removeprefix(f"{tree}:".encode()).split(b"\0", 2)) == 3:
                        yield os.fsdecode(row[0]), int(row[1]), row[2][:1000].decode(errors="replace")
                if process.wait() not in (0, 1):
                    raise GitError(process.returncode, process.stderr.read().decode(errors="replace") or "too slow")
            finally:
                timer.cancel()
                process.kill()

    @contextmanager
    def packed(self, tree: str) -> Iterator[IO[bytes]]:
        """All of a tree as a stream, for `git index-pack` in another store."""
        with start(self.folder, "--git-dir=.", "pack-objects", "--revs", "--stdout", "-q", env=PRIVATE) as process:
            assert process.stdin
            assert process.stdout
            process.stdin.write(f"{tree}\n".encode())
            process.stdin.close()
            yield process.stdout

    def diff(self, old: str, new: str, *, renames: bool = False, deleted_lines: bool = True) -> bytes:
        """Without `renames`, a moved file is deleted and added. Without `deleted_lines`, it is only for reading."""
        options = ["-M" if renames else "--no-renames", *([] if deleted_lines else ["--irreversible-delete"])]
        return self.git("-c", "core.quotePath=false", "diff-tree", "-p", "--binary", *options, old, new)


def write_file(path: Path, file: File) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if file.mode == SYMLINK:
        path.symlink_to(os.fsdecode(file.data))
    else:
        path.write_bytes(file.data)
        path.chmod(int(file.mode[-3:], 8))


def _quoted(path: str) -> bytes:
    escaped = os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
    return b'"' + escaped + b'"'


def store_of(journal: Journal, run_id: str) -> Store:
    return Store(journal.folder(run_id) / "store.git")
