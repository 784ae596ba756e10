"""The sandbox of one run. It hands out sessions: disposable places in which a command meets a candidate."""

import copy
import hashlib
import itertools
import os
import re
import shutil
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import AnyStr

import psutil

from onward.config import settings as folders
from onward.config.settings import SandboxSettings
from onward.formats.file_kinds import CACHES
from onward.formats.folders import is_folder, megabytes, remove, signature, walk
from onward.formats.secrets import is_secret
from onward.formats.shell import substitute
from onward.workspace.project import Project
from onward.workspace.sandbox import instructions
from onward.workspace.sandbox.environment import environment
from onward.workspace.sandbox.host import survey
from onward.workspace.sandbox.isolation import Isolation, Kind, NoSandbox, choose
from onward.workspace.sandbox.layouts import Copy, Layout, Overlay, ProjectView, is_plain_file, keep
from onward.workspace.sandbox.outside import UntrackedFiles, is_within, parents_of, private_history
from onward.workspace.sandbox.process import Caps, CommandResult
from onward.workspace.store import SYMLINK, File, write_file

STARTUP = Path(__file__).resolve().parents[1] / "startup"
SCRIPTS = STARTUP.with_name("scripts")
_LASTING = "snapshot"
_OPENINGS = {"network", "readable", "writable"}


class Sandbox:
    """Uses the best kind that works here. If none does, it raises `NoSandbox`, unless the settings want none."""

    isolation: Isolation
    layout: Layout
    own: Path | None = None
    """Of a `sealed` one, the folder whose contents last."""

    def __init__(
        self, project: Project, settings: SandboxSettings, folder: Path, commands: Iterable[str], since: float | None
    ) -> None:
        self.settings = settings
        self.project = project
        self.scratch = folder / "scratch"
        self.references = folder / "references"
        """What is known of the original's behaviour. It outlasts this sandbox, and no command can read it."""
        self._warm = folder / "warm"
        self._bytecode = self._warm / "bytecode"
        self._bytecode.mkdir(parents=True, exist_ok=True)
        self._since = since
        self.env = environment(settings, project.root)
        self._numbers = itertools.count()
        self._used_seconds: set[int] = set()
        private = [folders.home(), folder.resolve(), *private_history(project)]
        self.host = survey(project.root, settings, self.env, list(commands), private)
        named = [project.root / folders.user_path(name) for name in settings.readable]
        self.outside = UntrackedFiles(
            project, folder, [*map(Path, map(os.path.normpath, named)), *self.host.writable], private
        )
        self._withheld: set[str] = set()
        self.stopping = threading.Event()
        """Once it is set, commands here and in every twin raise `Stopped`."""
        self._set_up()

    @property
    def kind(self) -> Kind:
        return self.isolation.kind

    @property
    def snapshot_folder(self) -> Path:
        """The snapshot's files, on which every candidate is laid. Nothing may write there."""
        return self._base

    def twin(self, name: str) -> "Sandbox":
        """One that can run a command at the same time. It shares the caches, and is closed with this one."""
        twin = copy.copy(self)
        twin.scratch, twin.env, twin._used_seconds = self.scratch / name, dict(self.env), set()
        twin._set_up()
        return twin

    def partner(self) -> "Sandbox":
        """A twin that shares the snapshot too, so that this one's layers and bytecode are valid there."""
        partner = copy.copy(self)
        partner.scratch = self.scratch / "partner"
        (partner.scratch / _LASTING).mkdir(parents=True, exist_ok=True)
        partner._choose_kind()
        if isinstance(self.layout, Copy) and isinstance(partner.layout, Copy):
            partner.layout.deleted = self.layout.deleted
        return partner

    def sealed(self, own: Path, withheld: Iterable[Path], *, devices: bool) -> "Sandbox":
        """A twin for commands that a model writes, none of which may have an effect on an evaluation.

        Whatever the user has opened for their own commands, it has no network and no secret variables, and its
        only lasting writes are to the folder `own`. It cannot see the `withheld` paths.
        """
        assert self.kind != "plain"
        twin, root, withheld = copy.copy(self), self.project.root, list(withheld)
        twin.scratch, twin.own, twin._used_seconds = self.scratch / "sealed", own, set()
        twin.settings = self.settings.model_copy(update={"network": False})
        variables = environment(twin.settings, root).items()
        twin.env = {name: value for name, value in variables if not is_secret(name, value)}
        twin._withheld = {path.relative_to(root).as_posix() for path in withheld if root in path.parents}
        twin._withheld |= {path for path in self.outside.lent if (root / path).is_socket()}
        host = self.host.sealed(own, [path for path in withheld if root not in path.parents])
        # A copy leaves out a file, but not one within a folder that it mounts whole.
        within_lent = [root / each for each in twin._withheld - self.outside.lent if is_within(each, self.outside.lent)]
        twin.host = replace(
            host,
            covered=[*host.covered, *(within_lent if self.kind == "bind" else ())],
            granted=[path for path in host.granted if not path.is_relative_to(root)],
            devices=host.devices if devices else [],
        )
        own.mkdir(exist_ok=True)
        remove(twin.scratch)
        (twin.scratch / _LASTING).mkdir(parents=True)
        twin._choose_kind()
        return twin

    def close(self, *, keep_snapshot: bool = False) -> None:
        """With `keep_snapshot`, its files stay laid out, so that the run's next sandbox opens quickly."""
        if keep_snapshot and isinstance(self.layout, Copy):
            self.layout.remember()
        self._clear(keep_snapshot)

    def widest_caps(self, seconds: float) -> Caps:
        """The user's own, or else what keeps the machine alive."""
        return Caps(
            seconds,
            self.settings.max_memory or psutil.virtual_memory().total * 0.85 / 2**20,
            self.settings.max_disk or shutil.disk_usage(self.scratch).free * 0.9 / 2**20,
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
        self.layout.delete(layer, self._removed(tree))
        if tree != self.project.original:
            self.outside.settle()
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
    def session(
        self, layers: Sequence[Path], *, holdout: bool = False, warming: bool = False
    ) -> Iterator["SandboxSession"]:
        """With `holdout`, hidden files are there. With `warming`, what is added to caches stays for the run."""
        folder = self.scratch / "session"
        hidden = self.outside.secret | self._withheld | (set() if holdout else self.outside.held_out)
        try:
            yield SandboxSession(self, folder, partial(self.layout.lay, [self._bytecode, *layers], hidden), warming)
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

    def _clear(self, keep_snapshot: bool) -> None:
        if keep_snapshot and self.settings.sandbox and (self.scratch / _LASTING / "complete").exists():
            for entry in self.scratch.iterdir():
                if entry.name != _LASTING:
                    remove(entry)
        else:
            remove(self.scratch / _LASTING / "complete")
            remove(self.scratch)

    def _set_up(self) -> None:
        self._clear(keep_snapshot=True)
        self._base = self.scratch / _LASTING / "base"
        if not self._base.parent.exists():
            self._export_snapshot()
        self._choose_kind()

    def _choose_kind(self) -> None:
        lasting, root = self.scratch / _LASTING, self.project.root
        self.layout = Overlay(root, self._base, self.outside, self.scratch / "session")
        try:
            wanted = self.settings.sandbox
            self.isolation = (
                choose(self.host, self.scratch, self._warm, self._problem) if wanted else Isolation("plain")
            )
        except NoSandbox:
            self.close()
            raise
        if self.kind != "overlay":
            folder, mounted, confined = lasting / f"copy-{self.kind}", self.isolation.mounts, self.kind != "plain"
            self.layout = Copy(
                root, self._base, folder, self.outside, self.host.writable, mounted=mounted, confined=confined
            )

    def _problem(self, isolation: Isolation) -> str | None:
        """An overlay is tried with all of its layers. For a copy that would prove nothing, and take long."""
        record = self.scratch / _LASTING / "probed"
        circumstances = (
            f"{psutil.boot_time():.0f} {shutil.which('bwrap')} {self.settings.model_dump_json(include=_OPENINGS)}"
        )
        passed = f"{isolation.kind} {hashlib.sha256(circumstances.encode(errors='replace')).hexdigest()}"
        if isolation.kind != "bind" and record.exists() and record.read_text() == passed:  # Bind has two variants.
            return None  # An open study's earlier command has tried it.
        folder = self.scratch / "session"
        (folder / "empty").mkdir(parents=True)
        try:
            is_overlay = isolation.kind == "overlay"
            view = (
                self.layout.lay([], self.outside.secret)
                if is_overlay
                else ProjectView(self.project.root, folder / "empty")
            )
            problem = isolation.problem(view, folder, self.env)
        finally:
            remove(folder)
        if problem is None:
            record.write_text(passed)
        return problem

    def _removed(self, tree: str) -> set[str]:
        """With the folders that are left empty, or else Python would import each as a namespace package."""
        removed = self.project.removed(tree)
        if not removed:
            return set()
        others = [each for each in self.outside.entries if PurePosixPath(each).name not in CACHES]
        left = {*self.project.snapshot, *self.project.changes(tree), *others} - removed
        return {*removed, *parents_of(removed) - parents_of(left)}

    def _exposed(self) -> dict[str, tuple[int, ...]]:
        if self.kind != "plain":
            return {}
        assert isinstance(self.layout, Copy)
        opened = tuple(f"{path}/" for path in self.host.writable)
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
        if self.settings.sandbox:  # Or a command that was cut short may have changed these files.
            self._base.with_name("complete").touch()

    def _make_fresh(self, file: Path, path: str, moment: float) -> None:
        """Python trusts a .pyc whose source has the same size and the same whole second."""
        versions = [each for each in (self._base / path, self.project.root / path) if each != file]
        taken = {int(each.stat().st_mtime) for each in versions if os.path.exists(each)}
        while int(moment) in taken or int(moment) in self._used_seconds:
            moment = int(moment) + 1
        os.utime(file, (moment, moment))


class SandboxSession:
    """A disposable place in which one command meets one candidate."""

    def __init__(self, sandbox: Sandbox, folder: Path, lay: Callable[[], ProjectView], warming: bool) -> None:
        self._sandbox = sandbox
        self._folder = folder
        self._lay = lay
        self._view = lay()
        self._warming = warming
        self._layout = sandbox.layout

    def run(self, command: str, caps: Caps, variables: Mapping[str, str] | None = None) -> CommandResult:
        """Raises `Paused` if the user has changed data that the command may read."""
        sandbox = self._sandbox
        sandbox.outside.require_unchanged()
        outcome = self._run(command, caps, variables or {})
        if self._layout.is_disturbed():
            remove(self._folder)
            self._view = self._lay()
            outcome = self._run(command, caps, variables or {})
        if sandbox.kind != "plain":  # There the command may have made the change, which `watching` reports.
            sandbox.outside.require_unchanged()
        return outcome

    def run_next(self, command: str, caps: Caps, variables: Mapping[str, str]) -> CommandResult:
        """One of a series of commands, each of which finds what the earlier ones have written."""
        if isinstance(self._layout, Overlay):  # Either way, what the user has made meanwhile stays hidden.
            self._view = self._lay()
        else:
            created = (self._view.root / path for path in self._sandbox.outside.created())
            self._view = replace(self._view, hidden=list({*self._view.hidden, *created}))
        outcome = self._run(command, caps, variables)
        self._layout.folder.chmod(0o755)  # The command may have closed it.
        return outcome

    def put(self, files: Mapping[str, File | None]) -> None:
        """Write or remove files between two commands. Whatever a command has put in their way gives way."""
        folder = self._layout.folder
        folder.mkdir(parents=True, exist_ok=True)
        self.written()  # It opens the folders that a command has closed.
        for path, file in sorted(files.items(), key=lambda item: item[1] is not None):
            for parent in reversed(PurePosixPath(path).parents[:-1]):
                if not is_folder(folder / parent):
                    self._layout.make_folder(str(parent))
            remove(folder / path)
            if file:
                write_file(folder / path, file)
                self._sandbox._make_fresh(folder / path, path, time.time())
            elif isinstance(self._layout, Overlay):
                self._layout.delete(folder, [path])

    def lost(self, paths: Iterable[str]) -> set[str]:
        """Those of the project's files that commands have removed, or have replaced with a link or a folder."""
        return set(filter(self._layout.has_lost, paths))

    def _run(self, command: str, caps: Caps, variables: Mapping[str, str]) -> CommandResult:
        sandbox, root, copied = self._sandbox, str(self._sandbox.project.root), str(self._layout.folder)
        env = sandbox.env | dict(variables)
        if not sandbox.isolation.mounts:  # What names the user's folder must reach the copy instead.
            command = redirected(command, root, copied)
            inside = re.compile(rf"(?<![^:]){re.escape(root)}(?![^/:])")
            env |= {name: inside.sub(lambda _: copied, value) for name, value in env.items() if name != "HOME"}
            env |= {"ONWARD_ORIGINAL": root, "ONWARD_COPY": copied}
        if sandbox.kind == "plain":
            env["PYTHONDONTWRITEBYTECODE"] = "1"  # It would land in the folders that are lent.
        if env.keys() & {"ONWARD_COPY", "ONWARD_RECORD"}:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), env.get("PYTHONPATH")]))
        if "ONWARD_RECORD" in env:  # A command that sets its own path would leave the recorder out.
            command = substitute(command, r"(?<=\bPYTHONPATH=)", lambda _: f"{STARTUP}{os.pathsep}")
        is_emulated = "ONWARD_COUNT" in env and not instructions.has_counter()
        if is_emulated:
            del env["ONWARD_COUNT"]
            command, caps = instructions.under_valgrind(command, caps, env["PATH"])
        outcome = sandbox.isolation.run(
            command,
            self._view,
            self._folder,
            env,
            caps,
            written_mb=self.written_mb,
            warming=self._warming,
            stopping=sandbox.stopping,
        )
        return instructions.with_valgrinds_count(outcome) if is_emulated else outcome

    @property
    def folder(self) -> Path:
        """Where the files that commands write to the project land."""
        return self._layout.folder

    def placed(self, output: AnyStr) -> AnyStr:
        """Without the paths of this session's own copy and temporary folder, so that it equals another session's."""
        for own, usual in ((self.folder, self._sandbox.project.root), (self._sandbox.scratch, Path("/tmp"))):
            if isinstance(output, bytes):
                output = output.replace(bytes(own), bytes(usual))
            else:
                output = output.replace(str(own), str(usual))
        return output

    def written(self) -> set[str]:
        """The files of the project that commands have made, changed or deleted."""
        return self._layout.written()

    def written_mb(self) -> float:
        total = megabytes(self._folder)
        if home := self._sandbox.isolation.home:
            total += home.written_mb()
        if isinstance(self._layout, Copy):
            total += self._layout.written_mb()
        if own := self._sandbox.own:
            total += megabytes(own)
        return total

    def read(self, path: str, most_bytes: int) -> bytes | None:
        """A file that a command wrote, unless it is a link, which could lead out of the session."""
        return self.read_all([path], most_bytes).get(path)

    def read_all(self, paths: Iterable[str], most_bytes: int) -> dict[str, bytes]:
        folder, found = self._layout.folder, {}
        for path in self.written().intersection(paths):
            if is_plain_file(folder, path):
                with suppress(PermissionError), (folder / path).open("rb") as stream:
                    found[path] = stream.read(most_bytes)
        return found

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
