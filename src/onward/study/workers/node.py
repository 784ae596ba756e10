"""A worker as it runs on a node of the cluster: the same evaluator and sandbox, on the node's copy of the project."""

import os
import socket
import uuid
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from filelock import FileLock, Timeout

from onward.config.optimize import OptimizeSettings
from onward.config.settings import home
from onward.errors import UsageError
from onward.formats.folders import private_folder, remove
from onward.journal.records import Evaluation
from onward.study.evaluate import BaselineProfile, Evaluator
from onward.study.workers.envelope import Envelope
from onward.study.workers.timing_lock import TimingLock
from onward.study.workers.transfer import PACK, PROJECT, Piece, unpack
from onward.workspace.globs import Globs
from onward.workspace.project import Project
from onward.workspace.sandbox.isolation import NoSandbox
from onward.workspace.sandbox.sandbox import Sandbox, redirected
from onward.workspace.store import File, Store


@dataclass(frozen=True)
class WorkerSpec:
    """What a node must know of the run. It travels in the clear, so it has no settings."""

    run: str
    version: str
    root: Path
    inode: int
    """By which the node knows the very same folder, if it has one at that path."""
    original: str
    since: float
    variables: dict[str, str]
    reply_key: bytes
    """The key to which its results are sealed."""


class RemoteWorker:
    """The workers on one node share one copy. The last to leave removes it, or else the next to come."""

    def __init__(self, order: WorkerSpec, number: int) -> None:
        self._order, self._number, self._held = order, number, ExitStack()
        self._key = X25519PrivateKey.generate()

    def arrive(self, node: str) -> tuple[str, bytes]:
        """Returns its name, and the key to which envelopes for it are sealed."""
        order = self._order
        if order.version != version("onward"):
            raise UsageError(f"{socket.gethostname()} has Onward {version('onward')}. Install {order.version} there.")
        os.environ.update(order.variables)
        self._node, self._folder = node, home() / "nodes" / f"{order.run}-{node[:12]}"
        self._own = self._folder / f"worker-{uuid.uuid4().hex[:8]}"
        self._shipping = FileLock(self._folder / "shipping", mode=0o600)
        self._store = Store(self._folder / "store.git")
        self._is_shared = os.path.isdir(order.root) and order.root.stat().st_ino == order.inode
        return f"{socket.gethostname()} ({node[:8]})", self._key.public_key().public_bytes_raw()

    def wants(self) -> tuple[bool, bool]:
        """The snapshot, and the data beside it. Until `open`, the node's other workers wait here."""
        private_folder(self._folder.parent)
        with _turn():
            _remove_abandoned()
            self._own.mkdir(parents=True)
            self._held.enter_context(FileLock(self._own / "in-use", mode=0o600))
        self._shipping.acquire()
        if missing := not (self._folder / "complete").exists():
            remove(self._folder / PACK)
            remove(self._folder / PROJECT)
        return missing, not self._is_shared

    def receive(self, batch: Envelope[list[Piece]]) -> None:
        unpack(batch.opened(self._key), self._folder)

    def open(self, sealed: Envelope[OptimizeSettings]) -> None:
        order, settings = self._order, sealed.opened(self._key)
        root = order.root if self._is_shared else self._folder / PROJECT
        if (pack := self._folder / PACK).exists():
            self._store.create()
            self._store.git("index-pack", "--stdin", stdin=pack.read_bytes())
            (self._folder / PROJECT).mkdir(exist_ok=True)
            pack.unlink()
            (self._folder / "complete").touch()
        self._shipping.release()

        commands = {name: getattr(settings, name) for name in ("build", "run", "check", "holdout")}
        settings = settings.model_copy(
            update={name: redirected(text, str(order.root), str(root)) for name, text in commands.items() if text}
        )
        project = Project(root, self._store, order.original, Globs(settings.editable, root), Globs(settings.hide, root))
        try:
            sandbox = Sandbox(project, settings, self._own, settings.commands, order.since)
        except NoSandbox as missing:  # Nobody is here to ask, and it would not survive pickling.
            raise UsageError(str(missing)) from None
        sandbox.env["ONWARD_WORKER"] = str(self._number)
        lock = TimingLock(order.run, settings.workers)
        self._held.callback(lock.close)
        self._evaluator = Evaluator(sandbox, settings, lock)

    def learn(self, changes: Envelope[dict[str, File | None]]) -> None:
        """A tree is named by its content, so it gets the name that it has in the run's own store."""
        self._store.write(changes.opened(self._key).items(), on_top_of=self._order.original)

    def call(self, question: Envelope[tuple[BaselineProfile | None, str, tuple[Any, ...]]]) -> Envelope[Any]:
        self._evaluator.baseline_profile, method, arguments = question.opened(self._key)
        result = getattr(self._evaluator, method)(*arguments)
        return Envelope.sealed(self._signed(result), self._order.reply_key)

    def _signed(self, result: object) -> object:
        if isinstance(result, Evaluation):
            return replace(result, details=replace(result.details, node=self._node))
        return list(map(self._signed, result)) if isinstance(result, list) else result

    def ping(self) -> None:
        pass

    def leave(self) -> None:
        self._held.close()
        with _turn():
            _remove_abandoned()


def _turn() -> FileLock:
    return FileLock(home() / "nodes" / "turn", mode=0o600)


def _remove_abandoned() -> None:
    for folder in filter(Path.is_dir, (home() / "nodes").iterdir()):
        with suppress(Timeout):
            for mark in folder.glob("worker-*/in-use"):
                with FileLock(mark, mode=0o600, blocking=False):
                    pass
            remove(folder)
