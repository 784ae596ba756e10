"""The sandbox of one run. It hands out rooms: disposable places in which a command meets a candidate."""

import copy
import itertools
import os
import re
import shlex
import shutil
import stat
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import psutil

from onward import settings as folders
from onward.formats.folders import megabytes, remove, signature, walk
from onward.formats.shell import substitute
from onward.formats.text import one_line
from onward.settings import SandboxSettings
from onward.workspace.project import Project
from onward.workspace.sandbox.bubblewrap import Bubblewrap, Mount
from onward.workspace.sandbox.environment import environment
from onward.workspace.sandbox.host import survey
from onward.workspace.sandbox.layouts import Copy, Layout, Overlay, keep
from onward.workspace.sandbox.outside import history_outside, survey_outside
from onward.workspace.sandbox.process import Caps, Outcome, execute
from onward.workspace.store import SYMLINK, write_file

Kind = Literal["overlay", "bind", "plain"]
STARTUP = Path(__file__).resolve().parents[1] / "startup"
SCRIPTS = STARTUP.with_name("scripts")
_PROBE = Caps(seconds=30, memory_mb=1024, disk_mb=1024)


class Sandbox:
    """Uses the best of three kinds that works here: bubblewrap with overlays, with a copy, or a plain copy."""

    kind: Kind
    layout: Layout
    bubblewrap: Bubblewrap | None

    def __init__(
        self, project: Project, settings: SandboxSettings, folder: Path, commands: Iterable[str], since: float | None
    ) -> None:
        self._settings = settings
        self.project = project
        self.scratch = folder / "scratch"
        self._warm = folder / "warm"
        self._bytecode = self._warm / "bytecode"
        self._bytecode.mkdir(parents=True, exist_ok=True)
        self._since = since
        self.why_plain = ""
        self.env = environment(settings, project.root)
        self._numbers = itertools.count()
        self._used_seconds: set[int] = set()
        self._host = survey(project.root, settings, self.env, commands, [folders.home(), *history_outside(project)])
        granted = [project.root / name for name in settings.readable]
        self.outside = survey_outside(project, granted, folders.home())
        self.stopping = threading.Event()
        """Once it is set, commands here and in every twin raise `Stopped`."""
        self._set_up()

    def twin(self, name: str) -> "Sandbox":
        """One that can run a command at the same time. It shares the caches, and is closed with this one."""
        twin = copy.copy(self)
        twin.scratch, twin.env, twin._used_seconds = self.scratch / name, dict(self.env), set()
        twin._set_up()
        return twin

    def close(self) -> None:
        remove(self.scratch)

    def widest_caps(self, seconds: float) -> Caps:
        """The user's own, or else what keeps the machine alive."""
        return Caps(
            seconds,
            self._settings.max_memory or psutil.virtual_memory().total * 0.85 / 2**20,
            self._settings.max_disk or shutil.disk_usage(self.scratch).free * 0.9 / 2**20,
        )

    def shows(self, path: Path) -> bool:
        """Whether a command can read this path of the host."""
        with self.room([]) as room:
            return (
                room.run(f"test -r {shlex.quote(str(path))} -a ! -c {shlex.quote(str(path))}", _PROBE).failure is None
            )

    def new_layer(self) -> Path:
        return self.scratch / f"layer-{next(self._numbers)}"

    def layer_of(self, tree: str) -> Path:
        """A layer with the files in which `tree` differs from the snapshot."""
        layer = self.new_layer()
        layer.mkdir()
        for path, file in self.project.store.load(self.project.changes(tree)):
            write_file(layer / path, file)
            self._make_fresh(layer / path, path, time.time())
        return layer

    @contextmanager
    def changed_to(self, tree: str) -> Iterator[Path]:
        """The same, for one use."""
        layer = self.layer_of(tree)
        try:
            yield layer
        finally:
            remove(layer)

    @contextmanager
    def room(self, layers: Sequence[Path], *, holdout: bool = False, warming: bool = False) -> Iterator["Room"]:
        """With `holdout`, hidden files are there. With `warming`, what is added to caches stays for the run."""
        folder = self.scratch / "room"
        (folder / "tmp").mkdir(parents=True)
        hidden = self.outside.secret | (set() if holdout else self.outside.held_out)
        try:
            yield Room(self, folder, self.layout.lay([self._base, self._bytecode, *layers], hidden), warming)
            if warming:  # Or each evaluation would compile the project again.
                written = self.layout.written() if self.layout.folder.exists() else ()
                keep(self.layout.folder, (path for path in written if "__pycache__/" in path), self._bytecode)
        finally:
            remove(folder)

    def build_on(self, layer: Path) -> None:
        """Note that later layers will lie on this one, so that their files get times of their own."""
        self._used_seconds |= {int(status.st_mtime) for _, status in walk(layer)}

    @contextmanager
    def watching(self) -> Iterator[set[str]]:
        """On exit, the set holds the files outside its room that a command in a plain copy has changed."""
        changed: set[str] = set()
        before = self._exposed()
        yield changed
        after = self._exposed()
        changed |= {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
        if any(path.startswith(str(self._base)) for path in changed):
            self._export_snapshot()

    def _set_up(self) -> None:
        remove(self.scratch)
        self._base = self.scratch / "base"
        self._export_snapshot()
        self._choose(self._settings.sandbox)

    def _exposed(self) -> dict[str, tuple[int, ...]]:
        if self.bubblewrap:
            return {}
        assert isinstance(self.layout, Copy)
        opened = tuple(f"{path}/" for path in self._host.writable)
        found = list(walk(self._base, f"{self._base}/"))
        for name in (*self.project.snapshot, *self.layout.lent):
            path = f"{self.project.root}/{name}"
            with suppress(OSError):
                found.append((path, os.lstat(path)))
            if name in self.layout.lent:
                found += walk(Path(path), f"{path}/")
        return {
            path: signature(status)
            for path, status in found
            if not (stat.S_ISDIR(status.st_mode) or path.endswith((".pyc", ".lock")) or f"{path}/".startswith(opened))
        }

    def _export_snapshot(self) -> None:
        """Untouched files keep their times, so that the user's bytecode and build products stay valid.

        Editable ones date from `since`, if that is given. The baseline then does all the work that a candidate will,
        and is not measured on a stale build.
        """
        remove(self._base)
        self._base.mkdir(parents=True)
        editable = set(self.project.editable_paths(self.project.original))
        for path, file in self.project.store.load(self.project.snapshot):
            write_file(self._base / path, file)
            source = self.project.root / path
            if file.mode == SYMLINK:
                continue
            if not _holds(source, file.data):
                self._make_fresh(self._base / path, path, time.time())
            elif self._since is not None and path in editable:
                self._make_fresh(self._base / path, path, max(self._since, source.stat().st_mtime))
            else:
                os.utime(self._base / path, ns=(source.stat().st_mtime_ns,) * 2)

    def _make_fresh(self, file: Path, path: str, moment: float) -> None:
        """Python trusts a .pyc whose source has the same size and the same whole second."""
        versions = [each for each in (self._base / path, self.project.root / path) if each != file]
        taken = {int(each.stat().st_mtime) for each in versions if os.path.exists(each)}
        while int(moment) in taken or int(moment) in self._used_seconds:
            moment = int(moment) + 1
        os.utime(file, (moment, moment))

    def _choose(self, wanted: bool) -> None:
        root, program = self.project.root, shutil.which("bwrap")
        self.why_plain = "bubblewrap is not installed" if wanted else "--no-sandbox was given"
        if wanted and program:
            self.kind, self.bubblewrap = "overlay", Bubblewrap(program, self._host, self._warm)
            self.layout = Overlay(root, self.scratch, self.scratch / "room")
            if self._works():
                return
            self.kind, self.bubblewrap = "bind", Bubblewrap(program, self._host, None)
            self.layout = Copy(root, self.scratch, self.outside, mounted=True)
            if self._works():
                return
            remove(self.scratch / "copy")
        self.kind, self.bubblewrap = "plain", None
        self.layout = Copy(root, self.scratch, self.outside, mounted=False)

    def _works(self) -> bool:
        """Tried with the real folders, since overlays depend on their file systems and mounts."""
        try:
            with self.room([]) as room:
                outcome = room.run("true", _PROBE)
        except PermissionError as error:
            self.why_plain = f"bubblewrap cannot be used: {error.strerror}"
            return False
        self.why_plain = f"bubblewrap does not work here: {one_line(outcome.stderr, 160)}"
        return outcome.failure is None


class Room:
    def __init__(self, sandbox: Sandbox, folder: Path, mounts: list[Mount], warming: bool) -> None:
        self._sandbox = sandbox
        self._folder = folder
        self._mounts = mounts
        self._warming = warming
        self._layout = sandbox.layout

    def run(self, command: str, caps: Caps, variables: Mapping[str, str] | None = None) -> Outcome:
        sandbox, root = self._sandbox, self._sandbox.project.root
        env = sandbox.env | dict(variables or {})
        prefix: list[str] = []
        if sandbox.bubblewrap:
            prefix = sandbox.bubblewrap.arguments(root, self._mounts, self._folder, self._warming, caps.memory_mb)
        else:
            # What names the user's folder must reach the copy instead, and no bytecode may land in a lent one.
            command = redirected(command, str(root), str(self._layout.folder))
            env |= {"TMPDIR": str(self._folder / "tmp"), "PYTHONDONTWRITEBYTECODE": "1", "ONWARD_ORIGINAL": str(root)}
            env["ONWARD_COPY"] = str(self._layout.folder)
        if env.keys() & {"ONWARD_COPY", "ONWARD_PROFILE"}:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), env.get("PYTHONPATH")]))
        folder = self._folder if prefix else self._layout.folder
        return execute(
            command,
            prefix=prefix,
            folder=folder,
            env=env,
            caps=caps,
            written_mb=self.written_mb,
            stopping=sandbox.stopping,
        )

    def written(self) -> set[str]:
        """The files of the project that commands have made, changed or deleted."""
        return self._layout.written()

    def written_mb(self) -> float:
        total = megabytes(self._folder)
        if isinstance(self._layout, Copy):
            files = (self._layout.folder / path for path in self.written())
            total += sum(file.stat().st_blocks for file in files if file.is_file()) / 2048
        return total

    def read(self, path: str, most_bytes: int) -> bytes | None:
        """A file that a command wrote, unless it is a link, which could lead out of the room."""
        file = self._layout.folder / path
        if path not in self.written() or file.resolve() != file or not file.is_file():
            return None
        with file.open("rb") as stream:
            return stream.read(most_bytes)

    def keep(self, paths: Iterable[str] | None = None) -> Path:
        """A layer with these of the written files, or with all of them."""
        layer = self._sandbox.new_layer()
        if paths is None:
            self._layout.keep_all(layer)
        else:
            keep(self._layout.folder, paths, layer)
        return layer


def _holds(path: Path, data: bytes) -> bool:
    return os.path.isfile(path) and path.stat().st_size == len(data) and path.read_bytes() == data


def redirected(command: str, original: str, other: str) -> str:
    """`command` with one folder in place of the other, quoted to suit the place where it stands."""
    return substitute(command, rf"(?<![\w./-]){re.escape(original)}(?![\w.-])", lambda _: other)
