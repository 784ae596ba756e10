"""Runs the user's commands on a candidate. Each evaluation starts from the candidate's files and nothing else."""

import math
import os
import threading
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from onward.config.optimize import OptimizeSettings
from onward.formats.file_kinds import CACHES, DEPENDENCIES
from onward.formats.folders import remove
from onward.formats.text import one_line
from onward.journal.records import Command, Details, Evaluation, Profile
from onward.study.cases import read_cases
from onward.study.commands import log_of, quoted_tail, run_watched
from onward.study.cost import Cost
from onward.study.equivalence.protocol import Inspection
from onward.study.metrics import metric
from onward.study.runners import shortfall, with_tests
from onward.study.tuning.values import filled, point_of
from onward.study.workers.timing_lock import TimingLock
from onward.workspace.globs import Globs
from onward.workspace.sandbox.instructions import STEADY_HASHES
from onward.workspace.sandbox.outside import looks_like_output
from onward.workspace.sandbox.process import MOST_OUTPUT, Caps, CommandResult, SharedCore
from onward.workspace.sandbox.sandbox import SCRIPTS, Sandbox, SandboxSession

if TYPE_CHECKING:
    from onward.study.equivalence.calls import Replayer
    from onward.study.equivalence.outputs import OutputComparer

TRY_LATER = 75
_BUILDS_KEPT = 3
_DUET_SLOWDOWN = 3  # Half a core, on which a runtime's helper threads run too.
_KEEPING = threading.Lock()  # The halves of a duet end together, and may share a build.


@dataclass(frozen=True)
class BaselineProfile:
    """How the baseline behaved, which each candidate is held to. Keyed by command, and by "build"."""

    caps: Mapping[str, Caps]
    writes: Mapping[str, frozenset[str]]
    check_prints: bool
    check_gives_metric: bool
    tests_passed: int | None
    alone: bool
    """Whether the metric is measured with nothing else going on."""
    compares: bool
    """Whether a candidate's output will be compared with the original's."""
    seconds: float = 0
    cost: Cost | None = None
    """A usual run's length and what the metric measures, by which a profiler is chosen."""


@dataclass(frozen=True)
class Execution:
    outcome: CommandResult
    failure: str | None
    written: set[str]
    details: Details


@dataclass
class Build:
    layers: list[Path]
    execution: Execution | None = None
    outputs: list[Path] = field(default_factory=list)
    """What its latest run wrote, for a check that reads the result."""
    seed: int | None = None
    """Of that run."""


class Evaluator:
    """Builds candidates and runs the user's commands on them, in one sandbox."""

    is_cold = False

    def __init__(self, sandbox: Sandbox, settings: OptimizeSettings, lock: TimingLock) -> None:
        self.baseline_profile: BaselineProfile | None = None
        """`None` while the baseline is being measured."""
        self.sandbox = sandbox
        self.settings = settings
        self._project = sandbox.project
        self._lock = lock
        self._declared = Globs(settings.overwrites, sandbox.project.root)
        self._builds: dict[str, Build] = {}
        self._original: Build | None = None
        self._unreported_usd = 0.0

    def evaluate(self, tree: str, seed: int, command: Command, alone: bool = False) -> Evaluation:
        """It has the text of its metrics, and gets its value from a `Scorer`."""
        with self._lock.hold():
            build = self._build(tree)
        with self._lock.hold(alone or self._is_timed(command)):
            if command == "profile":
                return self._profile(build, tree, seed)
            return self._evaluate(build, tree, seed, command)

    def duet(self, first: str, second: str, seed: int, partner: "Evaluator | None" = None) -> list[Evaluation]:
        """Runs two trees at once on one core, the second in the `partner`'s sandbox. Empty if it cannot begin."""
        if not hasattr(os, "sched_setaffinity"):
            return []
        with self._lock.hold():
            # Where each sandbox has a path of its own, a build may hold that path, and so lead to the other half.
            shares_builds = partner is None and (self.sandbox.isolation.mounts or not self.settings.build)
            partner = partner or self._partner
            partner.baseline_profile = self.baseline_profile
            builds = self._build(first), (self if shares_builds else partner)._build(second)
        if any(each.execution and each.execution.failure for each in builds):
            return []

        def half(evaluator: Evaluator, build: Build, tree: str, core: SharedCore) -> Evaluation:
            with core.partner:  # Closing it ends the other half, if this one has not come to its own end.
                return evaluator._evaluate(build, tree, seed, "run", core)

        with self._lock.hold(self._is_timed("run")), ThreadPoolExecutor(1) as thread:
            ours, theirs = SharedCore.for_two()
            other = thread.submit(half, partner, builds[1], second, theirs)
            return [half(self, builds[0], first, ours), other.result()]

    def inspect(self, inspection: Inspection) -> Evaluation:
        """Its cost is that of the user's commands which it has had to run."""
        kind, tree, trusted, seeds = inspection.kind, inspection.tree, inspection.trusted, inspection.seeds
        with self._lock.hold():
            self._build(trusted)
            build = self._build(tree)
        if build.execution and build.execution.failure:
            return self._evaluate(build, tree, seeds[0], kind)
        started, self._unreported_usd = time.monotonic(), 0.0
        with self._lock.hold(kind != "outputs" and bool(self.baseline_profile and self.baseline_profile.alone)):
            if kind == "outputs":
                details = Details(outputs=self._outputs.compare(tree, trusted, seeds))
            elif kind == "twin":
                details = Details(twin=self._outputs.run_twin(inspection))
            else:
                replay = self._replayer.replay if kind == "replay" else self._replayer.time
                details = Details(replay=replay(tree, trusted, seeds[0]))
        details = replace(details, elapsed=time.monotonic() - started)
        return Evaluation(kind, tree, seeds[0], cost_usd=self._unreported_usd, details=details)

    def contrast(self, first: tuple[str, int], second: tuple[str, int]) -> str | None:
        """How the outputs of two runs differ, each given by its tree and its seed."""
        return self._outputs.contrast(first, second)

    def session(self, tree: str, *layers: Path, for_check: bool = False) -> AbstractContextManager[SandboxSession]:
        build = self._build(tree)
        return self.sandbox.session([*build.layers, *(build.outputs if for_check else ()), *layers])

    def built_files(self, tree: str) -> set[str]:
        builds = self._build(self._project.original), self._build(tree)
        return {path for each in builds if each.execution for path in each.execution.written}

    def launch(
        self,
        session: SandboxSession,
        name: str,
        tree: str,
        variables: Mapping[str, str],
        *,
        instead: str | None = None,
        slowdown: float = 1,
    ) -> CommandResult:
        caps = self._caps(name)
        caps = replace(caps, seconds=caps.seconds * slowdown)
        outcome, escaped = self._run(session, instead or self._command(name, tree), caps, variables)
        self._unreported_usd += metric.cost(f"{outcome.stdout}\n{outcome.stderr}")[0]
        return replace(outcome, failure=escaped or outcome.failure)

    def seed_of_outputs(self, tree: str) -> int | None:
        """The seed of the tree's last run, if what that wrote is still at hand."""
        with self._lock.hold():
            return self._build(tree).seed

    def forget_builds(self) -> None:
        for tree in list(self._builds):
            self._forget(tree)
        if "_partner" in vars(self):
            self._partner.forget_builds()

    @cached_property
    def _outputs(self) -> "OutputComparer":
        from onward.study.equivalence.outputs import OutputComparer  # Most tries lose before either is needed.

        return OutputComparer(self)

    @cached_property
    def _replayer(self) -> "Replayer":
        from onward.study.equivalence.calls import Replayer

        return Replayer(self)

    @cached_property
    def _partner(self) -> "Evaluator":
        """Runs the second half of a duet."""
        partner = Evaluator(self.sandbox.partner(), self.settings, self._lock)
        partner._outputs = self._outputs
        return partner

    def _is_timed(self, command: Command) -> bool:
        return bool(self.baseline_profile and self.baseline_profile.alone and command in ("run", "holdout"))

    def _evaluate(
        self, build: Build, tree: str, seed: int, command: Command, core: SharedCore | None = None
    ) -> Evaluation:
        started = time.monotonic()
        built = build.execution.details if build.execution else None
        if build.execution and build.execution.failure:
            self._forget(tree)  # It may work at another try.
            return self._evaluation(command, tree, seed, "build", build.execution, built)

        variables = {"ONWARD_SEED": str(seed)}
        if command == "run" and self.settings.duet:
            variables["ONWARD_OBSERVE"] = "1"
        layers = build.layers + (build.outputs if command == "check" else [])
        warming = (
            self.baseline_profile is None and command != "holdout"
        )  # What the holdout downloads is no less secret.
        with self.sandbox.session(layers, holdout=command == "holdout", warming=warming) as session:
            execution = self._execute(session, command, tree, variables, core)
            evaluation = self._evaluation(command, tree, seed, command, execution, built)
            file = session.read(self.settings.metric_file, MOST_OUTPUT) if self.settings.metric_file else None
            if command == "run":
                with _KEEPING:
                    self._keep(build, evaluation, session, execution)
        output = f"{execution.outcome.stdout}\n{execution.outcome.stderr}"
        if not evaluation.failure and command != "check" and metric.needs_count(self.settings, command, output):
            evaluation = self._counted(build, evaluation)
        if not evaluation.failure:
            measured = self._measured(evaluation, output, file)
            evaluation = self._as_check(evaluation, measured) if command == "check" else measured
        details = replace(evaluation.details, elapsed=time.monotonic() - started, in_duet=core is not None)
        return replace(evaluation, details=details)

    def _profile(self, build: Build, tree: str, seed: int) -> Evaluation:
        """It never fails: a profile that cannot be made says why."""
        from onward.study.profile.run import Profiler, Subject  # Most tries keep nothing, and need no new profile.

        settings, usual, started = self.settings, self.baseline_profile, time.monotonic()
        assert usual
        if build.execution and build.execution.failure:
            self._forget(tree)
            problem = "\n".join([f"--build {build.execution.failure}.", *quoted_tail(log_of(build.execution.outcome))])
            return Evaluation("profile", tree, seed, details=Details(profiles=[Profile(problem=problem)]))
        run, own = self._command("run", tree), settings.profile and self._command("profile", tree)
        compiles = self._command("build", tree) if settings.build else run if usual.writes["run"] else None
        subject = Subject(tree, build.layers, seed, run, compiles, own, usual.caps["run"], usual.seconds, usual.cost)
        profiler = Profiler(self.sandbox, subject)
        details = Details(profiles=profiler.profiles(), elapsed=time.monotonic() - started)
        return Evaluation("profile", tree, seed, cost_usd=profiler.cost_usd, details=details)

    def _keep(self, build: Build, run: Evaluation, session: SandboxSession, execution: Execution) -> None:
        """What later evaluations and inspections need of a run."""
        if not run.failure and (self.baseline_profile is None or self.baseline_profile.compares):
            self._outputs.remember(run.tree, run.seed, session, execution.outcome)
        if build.seed is None and run.tree != self._project.original:
            self._keep_bytecode(build, run.tree, session, execution.written)
        self._keep_outputs(build, session, execution.written)
        build.seed = run.seed

    def _counted(self, build: Build, evaluation: Evaluation) -> Evaluation:
        """In a run of its own, so that the count has no compiling in it, and all else is measured at full speed."""
        name, tree = evaluation.command, evaluation.tree
        steady = {name: value for name, value in STEADY_HASHES.items() if name not in self.sandbox.env}
        variables = steady | {"ONWARD_SEED": str(evaluation.seed), "ONWARD_COUNT": "1"}
        with self.sandbox.session(build.layers, holdout=name == "holdout") as session:
            outcome, escaped = self._run(session, self._command(name, tree), self._caps(name), variables)
        spent = metric.cost(f"{outcome.stdout}\n{outcome.stderr}")[0]
        evaluation = replace(evaluation, cost_usd=evaluation.cost_usd + spent)
        if outcome.instructions and not (escaped or outcome.failure):
            count = float(f"{outcome.instructions:.4g}")  # Any edit moves the later digits, even a comment.
            return replace(evaluation, metrics={**evaluation.metrics, "instructions": count})
        failure = f"--{name} {escaped or outcome.failure or 'gave no count'} while its instructions were counted"
        details = replace(evaluation.details, status=outcome.status)
        return replace(evaluation, failure=failure, details=details, log=log_of(outcome))

    def _build(self, tree: str) -> Build:
        """A candidate's build starts from the original's, so it redoes only what its edits require."""
        if self._original is None:
            self._original = self._built(self._project.original, [], warming=self.baseline_profile is None)
            for layer in self._original.layers:
                self.sandbox.build_on(layer)
        if tree == self._project.original:
            return self._original
        build = self._builds.pop(tree, None)
        self._builds[tree] = build or self._built(tree, [*self._original.layers, self.sandbox.layer_of(tree)])
        if len(self._builds) > _BUILDS_KEPT:
            self._forget(next(iter(self._builds)))
        return self._builds[tree]

    def _built(self, tree: str, layers: list[Path], warming: bool = False) -> Build:
        if self.settings.build is None:
            return Build(layers)
        with self.sandbox.session(layers, warming=warming) as session:
            execution = self._execute(session, "build", tree, {})
            return Build([*layers, session.keep()], execution)

    def _forget(self, tree: str) -> None:
        if (build := self._builds.pop(tree, None)) is None:
            self._original = None
            return
        for layer in {*build.layers, *build.outputs} - set(self._original.layers if self._original else ()):
            remove(layer)

    def _caps(self, name: str) -> Caps:
        return (
            self.baseline_profile.caps[name]
            if self.baseline_profile
            else self.sandbox.widest_caps(self.settings.timeout or math.inf)
        )

    def _command(self, name: str, tree: str) -> str:
        return filled(getattr(self.settings, name), point_of(self._project, self.settings.params, tree))

    def _run(
        self, session: SandboxSession, command: str, caps: Caps, variables: Mapping[str, str]
    ) -> tuple[CommandResult, str | None]:
        return run_watched(self.sandbox, session, command, caps, {**variables, "ONWARD_SCRIPTS": str(SCRIPTS)})

    def _execute(
        self, session: SandboxSession, name: str, tree: str, variables: dict[str, str], core: SharedCore | None = None
    ) -> Execution:
        caps = self._caps(name)
        caps = replace(caps, seconds=caps.seconds * _DUET_SLOWDOWN, core=core) if core else caps
        outcome, escaped = self._run(session, self._command(name, tree), caps, variables)
        written = session.written()
        touched = {path for path in written if not _is_cache(path)}
        printed = bool(outcome.stdout.strip() or outcome.stderr.strip())
        details = Details(outcome.status, outcome.seconds, outcome.peak_mb, outcome.cpu_seconds)
        details = replace(details, demand=outcome.demand, claims=outcome.claims)
        details = with_tests(details, outcome) if name == "check" else details
        failure = outcome.failure
        if escaped:
            failure = escaped
        elif self.baseline_profile is None:
            writes = sorted(set(map(self._kind, touched)))
            details = replace(details, writes=writes, disk_mb=session.written_mb(), printed=printed)
        elif tampered := self._tampered(touched, self.baseline_profile.writes[name]):
            failure = f"changed {one_line(tampered, 120)}, which it may not edit and --overwrites does not name"
        elif name == "check" and self.baseline_profile.check_prints and not printed and not failure:
            failure = "ended early: it printed nothing, unlike on the original"
        elif name == "check" and not failure:
            failure = shortfall(details.tests_passed, self.baseline_profile.tests_passed)
        return Execution(outcome, failure, written, details)

    def _kind(self, path: str) -> str:
        """A file of the snapshot stands for itself. Outputs are alike if their top folder and suffix are."""
        if path in self._project.snapshot:
            return path
        return f"{path.partition('/')[0] if '/' in path else '.'}/*{PurePosixPath(path).suffix}"

    def _tampered(self, touched: Iterable[str], usual: frozenset[str]) -> str | None:
        """An existing file, such as the evaluator or its data, of a kind that the baseline left alone."""
        for path in sorted(touched):
            exists = path in self._project.snapshot or os.path.isfile(self._project.root / path)
            output = path in self._declared or (path not in self._project.snapshot and looks_like_output(path))
            if exists and not output and self._kind(path) not in usual and path not in self._project.editable:
                return path
        return None

    def _keep_bytecode(self, build: Build, tree: str, session: SandboxSession, written: set[str]) -> None:
        """The original's modules are compiled once. A candidate's must be too, or its start would look slower."""
        sources = map(PurePosixPath, self._project.changes(tree))
        stems = tuple(str(each.parent / "__pycache__" / f"{each.stem}.") for each in sources if each.suffix == ".py")
        if compiled := [path for path in written if path.startswith(stems) and path.endswith(".pyc")]:
            build.layers.append(session.keep(compiled))

    def _keep_outputs(self, build: Build, session: SandboxSession, written: set[str]) -> None:
        """Only the kinds of file that the baseline writes reach the check, so a run cannot rig it."""
        outputs = [path for path in written if not _is_cache(path) and DEPENDENCIES.isdisjoint(path.split("/"))]
        if self.baseline_profile:
            outputs = [
                path
                for path in outputs
                if self._kind(path) in self.baseline_profile.writes["run"] or path in self._declared
            ]
        for layer in build.outputs:
            remove(layer)
        build.outputs = [session.keep(outputs)] if self.settings.check else []

    def _evaluation(
        self, command: Command, tree: str, seed: int, name: str, execution: Execution, built: Details | None
    ) -> Evaluation:
        outcome = execution.outcome
        cost, problem = metric.cost(f"{outcome.stdout}\n{outcome.stderr}")
        failure = execution.failure or problem
        return Evaluation(
            command,
            tree,
            seed,
            failure=failure and f"--{name} {failure}",
            metrics={"wall_seconds": outcome.seconds, "peak_mb": outcome.peak_mb, "cpu_seconds": outcome.cpu_seconds},
            cost_usd=cost,
            details=replace(execution.details, build=built),
            log=log_of(outcome),
        )

    def _as_check(self, evaluation: Evaluation, measured: Evaluation) -> Evaluation:
        """A candidate that prints a metric and exits with 0 on import would otherwise pass any check."""
        gives_metric = measured.failure is None
        if gives_metric and self.baseline_profile and not self.baseline_profile.check_gives_metric:
            return replace(evaluation, failure="--check printed the metric, which it does not on the original")
        return replace(evaluation, details=replace(evaluation.details, gives_metric=gives_metric))

    def _measured(self, evaluation: Evaluation, output: str, file: bytes | None) -> Evaluation:
        try:
            found = metric.read(self.settings, evaluation, output, file)
        except metric.MetricError as error:
            details = replace(evaluation.details, metric_missing=isinstance(error, metric.MetricMissing))
            return replace(evaluation, failure=f"--{evaluation.command} {error}", details=details)
        return found.added_to(replace(evaluation, details=replace(evaluation.details, cases=read_cases(output))))


def _is_cache(path: str) -> bool:
    return not CACHES.isdisjoint(path.split("/"))
