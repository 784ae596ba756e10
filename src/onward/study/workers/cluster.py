"""Workers on a Ray cluster. Each is an actor, and one that dies is replaced wherever there is room."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any, cast

import ray
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from ray.exceptions import RayError, RayTaskError

from onward.config.optimize import OptimizeSettings
from onward.config.settings import ROLES, ModelSettings
from onward.errors import OnwardError, Paused
from onward.formats.figures import count, duration
from onward.formats.text import one_line
from onward.journal.records import Command, Evaluation
from onward.runs.context import RunContext
from onward.study.equivalence.protocol import Inspection
from onward.study.evaluate import BaselineProfile
from onward.study.workers.envelope import Envelope
from onward.study.workers.node import RemoteWorker, WorkerSpec
from onward.study.workers.pool import WorkerLost
from onward.study.workers.transfer import batches
from onward.workspace.sandbox.environment import passed_on
from onward.workspace.sandbox.process import Stopped
from onward.workspace.sandbox.sandbox import Sandbox

_POLL_SECONDS, _WARN_SECONDS, _PATIENCE_SECONDS, _LEAVING_SECONDS = 0.1, 20, 900, 10
_MOST_FALSE_STARTS = 4
_REPLY_KEY = X25519PrivateKey.generate()


class _Actor(RemoteWorker):
    def start(self) -> tuple[str, bytes]:
        return self.arrive(ray.get_runtime_context().get_node_id())


class Remote:
    """Stands for the evaluator of one actor."""

    def __init__(self, order: WorkerSpec, settings: OptimizeSettings, number: int, sandbox: Sandbox) -> None:
        options = {"num_cpus": settings.cpus, "num_gpus": settings.gpus, "scheduling_strategy": "SPREAD"}
        self.actor: Any = cast(Any, ray.remote(_Actor)).options(**options).remote(order, number)
        self.number, self.arrival, self.name = number, self.actor.start.remote(), "a node"
        self.baseline_profile: BaselineProfile | None = None
        self.is_cold, self.is_open, self.is_busy = True, False, False
        self._sandbox, self._trees = sandbox, {order.original}
        self._settings, self._key = settings, b""

    def prepare(self) -> None:
        if self.is_open:
            self._get(self.actor.ping.remote())
            return
        self.name, self._key = self._get(self.arrival)
        missing, with_data = self._get(self.actor.wants.remote())
        for batch in batches(self._sandbox, with_data) if missing else ():
            self._get(self.actor.receive.remote(Envelope.sealed(batch, self._key)))
        self._get(self.actor.open.remote(Envelope.sealed(self._settings, self._key)))
        self.is_open = True

    def evaluate(self, tree: str, seed: int, command: Command, alone: bool = False) -> Evaluation:
        self.is_cold = False
        return cast(Evaluation, self._call("evaluate", self._sent(tree), seed, command, alone))

    def duet(self, first: str, second: str, seed: int) -> list[Evaluation]:
        return cast(list[Evaluation], self._call("duet", self._sent(first), self._sent(second), seed))

    def inspect(self, inspection: Inspection) -> Evaluation:
        self._sent(inspection.tree)
        self._sent(inspection.trusted)
        return cast(Evaluation, self._call("inspect", inspection))

    def seed_of_outputs(self, tree: str) -> int | None:
        return cast(int | None, self._call("seed_of_outputs", self._sent(tree)))

    def forget_builds(self) -> None:
        self._call("forget_builds")

    def _sent(self, tree: str) -> str:
        if tree not in self._trees:
            project = self._sandbox.project
            changes = dict.fromkeys(project.removed(tree)) | dict(project.store.load(project.changes(tree)))
            self._get(self.actor.learn.remote(Envelope.sealed(changes, self._key)))
            self._trees.add(tree)
        return tree

    def _call(self, method: str, *arguments: object) -> Any:
        question = Envelope.sealed((self.baseline_profile, method, arguments), self._key)
        return self._get(self.actor.call.remote(question)).opened(_REPLY_KEY)

    def _get(self, answer: Any) -> Any:
        self.is_busy = True
        while not ray.wait([answer], timeout=_POLL_SECONDS)[0]:
            if self._sandbox.stopping.is_set():
                raise Stopped
        self.is_busy = False
        try:
            return ray.get(answer)
        except RayTaskError as error:
            if isinstance(error.cause, OnwardError | OSError):
                kind = type(error.cause) if isinstance(error.cause, OnwardError) else Paused
                raise kind(f"On {self.name}: {error.cause}") from None
            raise
        except RayError as error:
            raise WorkerLost(f"A worker on {self.name} has died.") from error


class ClusterPool:
    def __init__(
        self, sandbox: Sandbox, settings: OptimizeSettings, context: RunContext, variables: dict[str, str]
    ) -> None:
        project, run = sandbox.project, context.run
        own = settings.model_dump(exclude={*ModelSettings.model_fields, *ROLES, "goal"})
        own["env"] = [f"{name}={value}" for name, value in passed_on(settings).items()]
        self._settings = OptimizeSettings(**own)
        self._order = WorkerSpec(
            run.id,
            version("onward"),
            project.root,
            project.root.stat().st_ino,
            project.original,
            run.started_at,
            variables,
            _REPLY_KEY.public_key().public_bytes_raw(),
        )
        self._sandbox, self._progress = sandbox, context.progress
        self._workers = [Remote(self._order, self._settings, number, sandbox) for number in range(settings.workers)]
        self._leased: set[int] = set()
        self._warned: set[str] = set()
        self._lock = threading.Lock()

    @contextmanager
    def lease(self) -> Iterator[Remote]:
        worker = self._prepared()
        try:
            yield worker
        except WorkerLost:
            self._replace(worker)
            raise
        finally:
            self._leased.discard(worker.number)

    def stop(self) -> None:
        self._sandbox.stopping.set()

    def close(self) -> None:
        """A busy one is only killed. What it leaves on its node, the next run there removes."""
        with suppress(RayError):
            idle = [each for each in self._workers if each.is_open and not each.is_busy]
            if leaving := [each.actor.leave.remote() for each in idle]:
                ray.wait(leaving, num_returns=len(leaving), timeout=_LEAVING_SECONDS)
            for worker in self._workers:
                ray.kill(worker.actor)

    def _prepared(self) -> Remote:
        """One that died while it was idle has cost no work, so it is replaced without a word."""
        false_starts = 0
        while True:
            worker = self._arrived()
            try:
                worker.prepare()
                return worker
            except WorkerLost as lost:
                self._replace(worker)
                self._leased.discard(worker.number)
                if (false_starts := false_starts + (not worker.is_open)) == _MOST_FALSE_STARTS:
                    cause = one_line(str(lost.__cause__).strip().rpartition("\n")[2], 200)
                    raise Paused(f"Workers die as they start ({cause}). Install Onward on every node.") from None

    def _arrived(self) -> Remote:
        since, settings = time.monotonic(), self._settings
        wanted = f"{count(settings.cpus, 'CPU')} and {count(settings.gpus, 'GPU')}"
        while not self._sandbox.stopping.is_set():
            with self._lock:
                for worker in sorted(self._workers, key=lambda each: not each.is_open):
                    if worker.number not in self._leased and ray.wait([worker.arrival], timeout=0)[0]:
                        self._leased.add(worker.number)
                        return worker
            if time.monotonic() - since > _WARN_SECONDS:
                self._warn_once(f"The cluster has no room for some workers, which each ask for {wanted}.")
            if time.monotonic() - since > _PATIENCE_SECONDS and not self._leased:
                raise Paused(f"No node has had {wanted} free for {duration(_PATIENCE_SECONDS)}.")
            time.sleep(_POLL_SECONDS / 2)
        raise Stopped

    def _replace(self, worker: Remote) -> None:
        ray.kill(worker.actor)  # It may only be out of reach, and would go on holding its GPUs.
        self._workers[worker.number] = Remote(self._order, self._settings, worker.number, self._sandbox)

    def _warn_once(self, text: str) -> None:
        with self._lock:
            if text not in self._warned:
                self._warned.add(text)
                self._progress.warn(text)
