"""Holds what the benchmark prints and writes to what trusted code gives on the same seed, in any language."""

import json
import math
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath

from onward.formats.folders import private_folder
from onward.formats.quantities import Quantity, QuantityError, ReferenceUnit
from onward.formats.secrets import redact
from onward.formats.text import one_line
from onward.journal.records import Evaluation, OutputComparison, TwinRun
from onward.study.equivalence import transcript
from onward.study.equivalence.lines import words
from onward.study.equivalence.protocol import MANY_ANSWERS, Inspection, Launcher
from onward.study.equivalence.transcript import STDERR, STDOUT
from onward.study.equivalence.variation import Output, OutputPair, Variation
from onward.study.metrics import metric
from onward.workspace.sandbox.process import CommandResult
from onward.workspace.sandbox.sandbox import SandboxSession

_RUNS_KEPT, _BYTES_KEPT = 24, 128 << 20
_WORTH_STORING_SECONDS = 3
_THROTTLE, _LONGEST_THROTTLED = 3, 20
_MOST_RERUNS, _RERUN_SECONDS = 3, 3
_PIPE_CHARS = 32_000
_MOST_MARKS, _FILES_STUDIED, _MOST_RESULTS = 20_000, 20, 200
_SIZE = re.compile(r"\b(size|bytes|bits|[km]i?b|compress\w*|gzip\w*)\b")
_MEMORY = re.compile(r"\b(peak|mem|memory|rss|heap|alloc\w*)\b")


@dataclass(frozen=True)
class CapturedRun:
    outcome: CommandResult
    files: Mapping[str, bytes]
    throttled: bool = False

    @property
    def size(self) -> int:
        return len(self.outcome.stdout) + len(self.outcome.stderr) + sum(map(len, self.files.values()))

    def save(self, file: Path) -> None:
        _store(file, [vars(self.outcome), {path: data.decode("latin-1") for path, data in self.files.items()}])

    @classmethod
    def load(cls, file: Path) -> "CapturedRun | None":
        with suppress(OSError, ValueError):
            outcome, files = json.loads(file.read_bytes())
            return cls(CommandResult(**outcome), {path: text.encode("latin-1") for path, text in files.items()})
        return None


@dataclass(frozen=True)
class KnownVariation:
    """What runs of trusted code have shown."""

    variations: Mapping[str, Variation] = field(default_factory=dict)
    """By stream or file, without the digits in its name."""
    renamed: frozenset[str] = frozenset()
    """The kinds of file whose names vary."""
    measured: frozenset[str] = frozenset()
    """The kinds of file whose size is the metric."""
    calibrates: bool | None = None
    metric_ratio: float | None = None

    def pairs(self, first: Output, second: Output) -> list[OutputPair]:
        sources = {**first.sources, **second.sources}
        return [OutputPair(each, first, second, self.variations.get(_general(each), Variation())) for each in sources]

    def difference(self, expected: Output, found: Output) -> str | None:
        for pair in self.pairs(expected, found):
            name = one_line(redact(pair.source), 200)
            if pair.source not in found.sources and not pair.variation.has("all"):
                return f"the original writes {name}, and the candidate does not"
            if pair.source not in expected.sources and not pair.variation.has("all"):
                return f"the candidate writes {name}, and the original does not"
            if difference := pair.difference():
                return difference
        return None

    def save(self, file: Path) -> None:
        marks = {source: list(each.marks) for source, each in self.variations.items()}
        if sum(map(len, marks.values())) <= _MOST_MARKS or not file.exists():
            _store(file, [marks, list(self.renamed), list(self.measured), self.calibrates, self.metric_ratio])

    @classmethod
    def load(cls, file: Path) -> "KnownVariation | None":
        with suppress(OSError, ValueError):
            marks, renamed, measured, *findings = json.loads(file.read_bytes())
            variations = {source: Variation(frozenset(map(tuple, each))) for source, each in marks.items()}
            return cls(variations, frozenset(renamed), frozenset(measured), *findings)
        return None


class OutputComparer:
    """Recent runs stay in memory. A long one is also stored, for other workers and later processes."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._settings = launcher.settings
        self._file = launcher.sandbox.references / "outputs.json"
        self._stored = launcher.sandbox.references / "runs"
        self._runs: dict[tuple[str, int], CapturedRun] = {}

    def remember(self, tree: str, seed: int, session: SandboxSession, outcome: CommandResult) -> None:
        run = self._captured(session, outcome)
        if outcome.seconds >= _WORTH_STORING_SECONDS and not any(self._stored.glob(f"{tree}-*")):
            with suppress(OSError):
                run.save(self._stored / f"{tree}-{seed}")
                for old in sorted(self._stored.iterdir(), key=os.path.getmtime)[:-_RUNS_KEPT]:
                    old.unlink()
        self._runs.pop((tree, seed), None)
        self._runs[tree, seed] = run
        while len(self._runs) > _RUNS_KEPT or sum(run.size for run in self._runs.values()) > _BYTES_KEPT:
            del self._runs[next(iter(self._runs))]

    def compare(self, tree: str, trusted: str, seeds: tuple[int, ...]) -> OutputComparison:
        """If `tree` is `trusted`, it only finds out what can be compared."""
        held = [seed for seed in seeds if (tree, seed) in self._runs and (trusted, seed) in self._runs]
        seed = held[0] if held and tree == trusted else seeds[0]
        reference = self._recalled(trusted, seed)
        if reference.outcome.failure:
            return OutputComparison(skipped=[f"the output, since the original {reference.outcome.failure}"])
        known = KnownVariation.load(self._file) or self._first_knowledge(trusted, seed, reference)
        summary = self._summary(known, reference, seed)
        if tree == trusted:
            return summary

        runs = {seed: (reference, self._recalled(tree, seed))}
        runs |= {each: (self._runs[trusted, each], self._runs[tree, each]) for each in held}
        for each, (expected, found) in runs.items():
            if found.outcome.failure:
                return replace(summary, difference=f"--run {found.outcome.failure}, unlike on the original")
            known, difference = self._confirmed(known, trusted, each, expected, found)
            if difference:
                return replace(summary, difference=f"{difference}. {MANY_ANSWERS}")
        return summary

    def contrast(self, first: tuple[str, int], second: tuple[str, int]) -> str | None:
        """With no further runs to confirm it. A seed that is only printed back is no difference."""
        known = KnownVariation.load(self._file) or KnownVariation()
        expected, found = self._recalled(*first), self._recalled(*second)
        streams = (text.replace(str(second[1]), str(first[1])) for text in (found.outcome.stdout, found.outcome.stderr))
        found = replace(found, outcome=replace(found.outcome, stdout=next(streams), stderr=next(streams)))
        return known.difference(*self._outputs(known, expected, found))

    def run_twin(self, inspection: Inspection) -> TwinRun | None:
        """`None` if it fails."""
        tree, seed = inspection.tree, inspection.seeds[0]
        with self._launcher.session(tree) as session:
            variables = {"ONWARD_SEED": str(seed)}
            launch = partial(self._launcher.launch, session, "run", tree, variables, instead=inspection.command)
            run = self._captured(session, launch())
            timed = launch() if inspection.is_compiling and not run.outcome.failure else run.outcome
        if timed.failure:
            return None
        known, quantity = KnownVariation.load(self._file) or KnownVariation(), self._quantity(run)
        pairs = known.pairs(*self._outputs(known, run, run, _FILES_STUDIED))
        results = dict.fromkeys(one_line(redact(each), 80) for pair in pairs for each in pair.results(seed))
        figure = quantity.text if quantity else None
        return TwinRun(timed.seconds, timed.cpu_seconds, figure, list(results)[:_MOST_RESULTS])

    def _confirmed(
        self, known: KnownVariation, trusted: str, seed: int, expected: CapturedRun, found: CapturedRun
    ) -> tuple[KnownVariation, str | None]:
        """A difference stands once further runs of trusted code have failed to show the same variation."""
        is_dear = metric.cost(f"{expected.outcome.stdout}\n{expected.outcome.stderr}")[0] > 0
        reruns = 1 if is_dear or expected.outcome.seconds * _MOST_RERUNS > _RERUN_SECONDS else _MOST_RERUNS
        for attempt in range(reruns + 1):
            difference = known.difference(*self._outputs(known, expected, found))
            if not difference or attempt == reruns:
                break
            again = self._rerun(trusted, seed, expected) if attempt == 0 else self._run(trusted, seed)
            known = self._learned(known, expected, again)
        return known, difference

    def _first_knowledge(self, trusted: str, seed: int, reference: CapturedRun) -> KnownVariation:
        again = self._rerun(trusted, seed, reference)
        usual = [reference.outcome, *(run.outcome for (tree, _), run in self._runs.items() if tree == trusted)]
        is_tool = transcript.is_calibrating_tool(self._settings.run, reference.outcome.stdout)
        known = KnownVariation(measured=self._measured(reference), calibrates=is_tool or None)
        if again.throttled:
            known = replace(
                known,
                calibrates=is_tool or calibrates(usual, again.outcome),
                metric_ratio=self._metric_ratio(again, reference),
            )
        return self._learned(known, reference, again)

    def _learned(self, known: KnownVariation, first: CapturedRun, second: CapturedRun) -> KnownVariation:
        if second.outcome.failure:
            return known
        known = replace(known, renamed=known.renamed.union(map(_kind, first.files.keys() ^ second.files.keys())))
        outputs = self._outputs(known, first, second, _FILES_STUDIED)
        variations = dict(known.variations)
        for pair in known.pairs(*outputs):
            name = _general(pair.source)
            is_in_both = all(pair.source in output.sources for output in outputs)
            learned = pair.learn().marks if is_in_both else frozenset({("all",)})
            variations[name] = variations.get(name, Variation()).plus(learned)
        known = replace(known, variations=variations)
        known.save(self._file)
        return known

    def _summary(self, known: KnownVariation, run: CapturedRun, seed: int) -> OutputComparison:
        pairs = known.pairs(*self._outputs(known, run, run, _FILES_STUDIED))
        found = {pair.source: pair.summary(seed) for pair in pairs}
        skipped = [f"{path}, whose size is measured" for path in run.files if _general(path) in known.measured]
        for pair in pairs:
            if pair.variation.has("all") or pair.variation.has("erratic"):
                part = "" if pair.variation.has("all") else "part of "
                skipped.append(f"{part}{pair.source}, which varies between the original's own runs")
        files = sum(bool(lines) for source, (lines, _) in found.items() if source not in (STDOUT, STDERR))
        return OutputComparison(
            lines=found[STDOUT][0] + found[STDERR][0],
            files=files + max(len(run.files) - _FILES_STUDIED, 0),
            has_results=any(has_results for _, has_results in found.values()),
            skipped=[one_line(redact(each), 200) for each in skipped[:10]],
            calibrates=known.calibrates,
            metric_ratio=known.metric_ratio,
        )

    def _recalled(self, tree: str, seed: int) -> CapturedRun:
        stored = self._stored / f"{tree}-{seed}"
        if run := self._runs.get((tree, seed)) or CapturedRun.load(stored):
            with suppress(OSError):
                os.utime(stored)  # What is in use is the last to go.
            return run
        return self._run(tree, seed)

    def _rerun(self, trusted: str, seed: int, usual: CapturedRun) -> CapturedRun:
        """Throttled if it can be, so that every figure which derives from time varies, however coarse.

        Stopping a program while it waits at a full pipe cuts its write short, and not every program writes the rest.
        """
        outcome = usual.outcome
        if outcome.seconds < _LONGEST_THROTTLED and len(outcome.stdout) + len(outcome.stderr) < _PIPE_CHARS:
            share = min(max(outcome.cpu_seconds / outcome.seconds, 0.4), 1)  # On a busy machine it had less already.
            throttled = self._run(trusted, seed, _THROTTLE / share)
            if not throttled.outcome.failure:
                return replace(throttled, throttled=True)
        return self._run(trusted, seed)

    def _run(self, tree: str, seed: int, throttle: float = 1) -> CapturedRun:
        variables = {"ONWARD_SEED": str(seed)} | ({"ONWARD_THROTTLE": str(throttle)} if throttle > 1 else {})
        with self._launcher.session(tree) as session:
            outcome = self._launcher.launch(session, "run", tree, variables, slowdown=throttle**2)
            return self._captured(session, outcome)

    def _captured(self, session: SandboxSession, outcome: CommandResult) -> CapturedRun:
        project = self._launcher.sandbox.project
        editable = project.editable_paths(project.original)
        files = transcript.read_results(session.folder, session.written(), editable)
        outcome = replace(outcome, stdout=session.placed(outcome.stdout), stderr=session.placed(outcome.stderr))
        return CapturedRun(outcome, {path: session.placed(data) for path, data in files.items()})

    def _outputs(
        self, known: KnownVariation, first: CapturedRun, second: CapturedRun, most_alike: int = 0
    ) -> tuple[Output, Output]:
        """Files that are the same in both need not be parsed, beyond `most_alike`."""
        alike = [path for path, data in first.files.items() if second.files.get(path) == data]
        left_out = set(alike[most_alike:])
        return self._output(known, first, left_out), self._output(known, second, left_out)

    def _output(self, known: KnownVariation, run: CapturedRun, left_out: set[str]) -> Output:
        settings = self._settings
        sources = {
            stream: transcript.printed_lines(stream, text, bool(known.calibrates))
            for stream, text in ((STDOUT, run.outcome.stdout), (STDERR, run.outcome.stderr))
        }
        for path, data in run.files.items():
            if path not in left_out and _general(path) not in known.measured:
                lines = transcript.file_lines(".json" if path == settings.metric_file else path, data)
                sources.setdefault(_kind(path) if _kind(path) in known.renamed else path, []).extend(lines)
        names = {settings.metric, "cost_usd", *(each.name for each in settings.requirements)}
        names |= {name.rpartition(".")[2] for name in names}
        is_exact = known.metric_ratio in (1, None) and not settings.is_about_speed
        return Output(sources, self._metric(run), frozenset(names - {""}), is_exact)

    def _quantity(self, run: CapturedRun) -> Quantity | None:
        outcome, settings = run.outcome, self._settings
        evaluation = Evaluation("run", "", 0, metrics={"wall_seconds": outcome.seconds, "peak_mb": outcome.peak_mb})
        file = run.files.get(settings.metric_file or "")
        with suppress(metric.MetricError):
            found = metric.read(settings, evaluation, f"{outcome.stdout}\n{outcome.stderr}", file)
            return found.quantity(settings.metric)
        return None

    def _metric(self, run: CapturedRun) -> float:
        quantity = self._quantity(run)
        return next(iter(quantity.numbers.values()), 0) if quantity else 0

    def _metric_ratio(self, run: CapturedRun, usual: CapturedRun) -> float | None:
        quantity, reference = self._quantity(run), self._quantity(usual)
        with suppress(QuantityError, ZeroDivisionError):
            if quantity and reference:
                return ReferenceUnit(reference).value(quantity) / ReferenceUnit(reference).value(reference)
        return None

    def _measured(self, run: CapturedRun) -> frozenset[str]:
        """If the metric is a size and no one file has it, then it may be that of any."""
        name, value = words(self._settings.metric), self._metric(run)
        if self._settings.is_about_speed or _MEMORY.search(name):
            return frozenset()
        sizes = {path: len(data) for path, data in run.files.items() if path != self._settings.metric_file}
        scales = (1, 1 / 8, 1e3, 2**10, 1e6, 2**20)
        exact = [path for path in sizes if any(math.isclose(sizes[path], value * by, rel_tol=1e-3) for by in scales)]
        is_size = _SIZE.search(name) or value == sum(sizes.values())
        return frozenset(map(_general, exact or (sizes if is_size else ())))


def calibrates(usual: Sequence[CommandResult], throttled: CommandResult) -> bool | None:
    """Held back, a benchmark with fixed work takes longer. One that fits its rounds to a time does less."""
    seconds, cpu = min(each.seconds for each in usual), min(each.cpu_seconds for each in usual)
    if throttled.seconds < 0.8 * seconds:
        return None
    if throttled.cpu_seconds < min(0.7 * cpu, cpu - 0.03):
        return True
    return False if throttled.seconds > 1.8 * seconds and throttled.cpu_seconds > 0.85 * cpu else None


def _store(file: Path, content: object) -> None:
    private_folder(file.parent)
    with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False) as draft:
        json.dump(content, draft)
    Path(draft.name).replace(file)


def _general(source: str) -> str:
    """A file's name may hold the seed."""
    return re.sub(r"\d+", "0", source)


def _kind(path: str) -> str:
    return f"{_general(path.partition('/')[0]) if '/' in path else '.'}/*{PurePosixPath(path).suffix}"
