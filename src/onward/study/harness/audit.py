"""Tests a harness on the unchanged project, with the study's own evaluator and its own comparison of outputs.

The cheap tests come first, and a failure among them spares the rest.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import chain, islice, zip_longest
from pathlib import Path
from statistics import median

from onward.config.optimize import OptimizeSettings
from onward.formats.figures import count, duration, figure
from onward.formats.folders import remove
from onward.journal.records import Command, Evaluation, OutputComparison, ProfiledFunction
from onward.progress import Progress
from onward.study.commands import quoted_tail
from onward.study.cost import Cost, cost_of
from onward.study.equivalence.protocol import Inspection
from onward.study.evaluate import Evaluator
from onward.study.harness.discovery import missing_in
from onward.study.harness.planting import Bug, SourceFile
from onward.study.harness.stored import FOLDER, AuditResult
from onward.study.metrics.metric import Readings
from onward.study.metrics.scoring import Scorer
from onward.study.plan import Baseline, Plan
from onward.study.workers.timing_lock import TimingLock
from onward.syntax.symbols import symbols
from onward.workspace.project import Project
from onward.workspace.sandbox import diagnosis
from onward.workspace.sandbox.sandbox import Sandbox
from onward.workspace.store import File

_SEED, _OTHER_SEED = 1_736_291, 2_859_407
_LEAST_TIMED, _LONGEST_RUN, _LONGEST_REUSED_RUN, _TIMEOUT = 0.03, 10, 30, 300
_FEWEST_RUNS, _MOST_RUNS, _STEADY = 3, 8, 0.15
_LEAST_SHARE = 0.5
_NOTICED, _SPIN_TRIES, _SPIN_STEP, _USUAL_CALLS = 1.5, 4, 25, 10_000
_WASTE_BYTES = 128 << 20
_ENOUGH_BUGS, _MOST_BUGS, _MOST_PLANTED, _PLANTING_SECONDS = 5, 12, 40, 40
_NONSENSE = b")]} broken on purpose {[(\n"
_ANOTHER_COPY = "Does it use an installed copy, or one that `build` does not make anew?"


def audit(
    project: Project,
    settings: OptimizeSettings,
    folder: Path,
    progress: Progress,
    tests: int = 0,
    longest_check: float = math.inf,
) -> tuple[AuditResult, ...]:
    """`folder` is the run's, whose compilers' caches stay warm. `tests` is how many the project is known to have."""
    settings = settings.model_copy(update={"timeout": settings.timeout or _TIMEOUT})
    findings: list[AuditResult] = []
    forget(folder)  # A kill may have left the last test's snapshot.
    try:
        with closing(Sandbox(project, settings, folder, settings.commands, time.time())) as sandbox:
            trial = _Audit(sandbox, settings, progress)
            for stage in (
                trial.works(tests, longest_check),
                trial.quick_tests(),
                trial.profile(),
                trial.planted_faults(),
            ):
                findings += stage
                if any(each.passed is False for each in findings):
                    break
    finally:
        forget(folder)
    return tuple(findings)


def forget(folder: Path) -> None:
    """What a sandbox has noted there holds for one snapshot only."""
    for name in ("inventory.json", "references", "warm/bytecode", "scratch"):
        remove(folder / name)


class _Audit:
    """Each stage is a generator, so nothing of it runs unless the earlier ones have passed."""

    def __init__(self, sandbox: Sandbox, settings: OptimizeSettings, progress: Progress) -> None:
        self._sandbox, self._settings, self._progress = sandbox, settings, progress
        self._project, self._original = sandbox.project, sandbox.project.original
        self._evaluator, self._scorer = Evaluator(sandbox, settings, TimingLock("audit", 1)), Scorer(settings)
        self._editable = self._project.editable_paths(self._original)
        self._source = cache(self._parse)
        self._runs: list[Evaluation] = []
        self._check: Evaluation | None = None
        self._cost: Cost | None = None
        self._outputs = OutputComparison()
        self._hot: Sequence[ProfiledFunction] = ()
        own = {path for path in self._project.snapshot if not path.startswith(f"{FOLDER}/")}
        is_written = FOLDER in settings.run or "ONWARD_SEED" in settings.run
        self._is_reused = not (is_written or self._project.grep(self._original, "ONWARD_SEED", 1, own))
        """Whether the benchmark is one that the project had. Its inputs are then taken as they are."""

    def works(self, tests: int, longest_check: float) -> Iterator[AuditResult]:
        settings = self._settings
        self._progress.doing("Testing the harness: does it run?")
        first = self._evaluate(self._original)
        if first.failure:
            yield self._failed("works", first)
            return
        self._runs, self._scorer = [first], Scorer(settings, Readings.of(first))
        if unmet := self._scorer.unmet(first):
            yield AuditResult("works", False, f"The unchanged project breaks --require: {unmet}.")
        self._check = check = self._evaluate(self._original, "check") if settings.check else None
        if check and check.failure:
            yield self._failed("works", check)
        elif check and check.seconds > longest_check:
            yield AuditResult("short", False, f"The check takes {duration(check.seconds)}. Run fewer tests.")
        elif tests and not (check and check.details.tests_passed):
            text = f"The check runs none of the project's {tests} tests. Include those that concern the goal."
            yield AuditResult("works", False, text)
        else:
            passed = check and check.details.tests_passed
            checked = f"passes {count(passed, 'test')}" if passed else "passes"
            checked = f"the check {checked} in {duration(check.seconds)}" if check else "there is no check"
            yield AuditResult("works", True, f"{settings.metric} is {figure(first.value, 3)}, and {checked}.")

    def quick_tests(self) -> Iterator[AuditResult]:
        self._progress.doing("Testing the harness: is it short and steady?")
        longest = _LONGEST_REUSED_RUN if self._is_reused else _LONGEST_RUN
        while len(self._runs) < (2 if self._runs[-1].seconds > longest else _FEWEST_RUNS) or (
            self._spread() > _STEADY and len(self._runs) < _MOST_RUNS and self._seconds <= longest
        ):
            if (run := self._evaluate(self._original)).failure:
                yield self._failed("steady", run, "It worked before. ")
                return
            self._runs.append(run)
        self._cost = cost_of(self._settings, self._runs)
        yield (short := self._short(longest))
        if not short.passed:
            return
        text = f"The closest of {len(self._runs)} runs differ by {self._spread():.1%}."
        is_steady = self._spread() <= _STEADY
        yield AuditResult("steady", is_steady, text + " Do a fixed amount of work, with no waiting." * (not is_steady))
        holdout = self._evaluate(self._original, "holdout") if self._settings.holdout else None
        yield from [self._holdout(holdout)] if holdout else []
        self._hold_to_the_original()
        yield self._seeded()
        yield from self._notices_broken_code()

    def profile(self) -> Iterator[AuditResult]:
        self._progress.doing("Testing the harness: where does it spend its time?")
        profiles = self._evaluator.evaluate(self._original, _SEED, "profile").details.profiles
        self._hot = sorted((each for one in profiles for each in one.functions), key=lambda each: -each.own)
        share = max((sum(each.own for each in one.functions) for one in profiles), default=0)
        problem, cost = " ".join(each.problem for each in profiles).strip(), self._cost
        if not cost or cost.resource == "size" or self._settings.profile:
            return
        if not self._hot:
            yield AuditResult("on target", False if "fell in editable" in problem else None, problem)
            return
        hottest = ", ".join(f"{each.name} {each.own:.0%}" for each in self._hot[:3])
        text = f"{share:.0%} of the {cost.resource} is the editable code's ({hottest})."
        if share < _LEAST_SHARE:
            text += f" It must be {_LEAST_SHARE:.0%}. {' '.join(profiles[0].notes[:1])}"
        yield AuditResult("on target", share >= _LEAST_SHARE, text)

    def planted_faults(self) -> Iterator[AuditResult]:
        self._hot = [each for each in self._hot if SourceFile.supports(each.path) and each.start]
        if self._cost and self._cost.resource != "size":
            self._progress.doing("Testing the harness: does it notice a planted slowdown?")
            yield self._waste() if self._cost.resource == "memory" else self._slowdown(self._cost)
        yield self._bugs()

    @property
    def _seconds(self) -> float:
        return min(each.seconds for each in self._runs)

    @property
    def _value(self) -> float:
        return median(each.value or 0 for each in self._runs)

    def _spread(self) -> float:
        """Of the three closest values. The rest may be the machine's fault, which a study's pairs deal with."""
        values = sorted(each.value or 0 for each in self._runs)
        spans = (high - low for low, high in zip(values, values[2:], strict=False))
        return min(spans, default=0) / (abs(self._value) or 1)

    def _short(self, longest: float) -> AuditResult:
        cost, text = self._cost, f"A run takes {duration(self._seconds)}."
        if self._seconds > longest:
            return AuditResult("short", False, f"{text} Aim at half a second; the limit is {longest} s.")
        if cost and cost.is_time and cost.scale and not self._is_reused and self._value * cost.scale < _LEAST_TIMED:
            timed = f"Only {figure(self._value * cost.scale, 2)} s are timed"
            return AuditResult("short", False, f"{timed}, which leaves no room for a gain. Aim at half a second.")
        return AuditResult("short", True, text)

    def _holdout(self, holdout: Evaluation) -> AuditResult:
        command, is_written = self._settings.holdout or "", FOLDER in (self._settings.holdout or "")
        if holdout.failure and (is_written or not holdout.details.metric_missing):
            return self._failed("holdout", holdout)
        if not is_written:
            return AuditResult("holdout", True, f"It takes {duration(holdout.seconds)}.")
        if holdout.seconds > _LONGEST_REUSED_RUN:
            return AuditResult("holdout", False, f"It takes {duration(holdout.seconds)}. Make it as short as the run.")
        with self._evaluator.session(self._original) as session:
            variables = {"ONWARD_SEED": str(_SEED)}
            if not self._evaluator.launch(session, "run", self._original, variables, instead=command).failure:
                return AuditResult("holdout", False, "It works without its hidden files, so its inputs are no secret.")
        return AuditResult(
            "holdout", True, f"It gives {figure(holdout.value, 3)}, on inputs that no proposer can read."
        )

    def _hold_to_the_original(self) -> None:
        """From here on, nothing is added to the caches, and a planted fault that hangs is soon ended."""
        usual = Plan(self._settings, Baseline(self._runs, self._check, None), False, False).baseline_profile()
        longest = {"run": 6 * self._seconds + 2, "check": 3 * (self._check.seconds if self._check else 0) + 5}
        caps = {name: replace(each, seconds=longest.get(name, each.seconds)) for name, each in usual.caps.items()}
        self._evaluator.baseline_profile = replace(usual, caps=caps, compares=True, cost=self._cost)
        inspection = Inspection("outputs", self._original, self._original, (_SEED,))
        self._outputs = self._evaluator.inspect(inspection).details.outputs or OutputComparison()

    def _seeded(self) -> AuditResult:
        other = self._evaluate(self._original, seed=_OTHER_SEED)
        if other.failure:
            return self._failed("seeded", other, f"With ONWARD_SEED={_OTHER_SEED}. ")
        differs = self._evaluator.contrast((self._original, _SEED), (self._original, _OTHER_SEED))
        if differs and self._outputs.has_results:
            return AuditResult("seeded", True, "One seed gives the same results again, and another gives others.")
        if self._is_reused:
            return AuditResult("seeded", None, "This benchmark has fixed inputs.")
        logs = (self._runs[0].log, self._runs[1].log, other.log)
        titles = ("One seed printed:", "The same seed again:", "Another seed:")
        shown = (line for title, log in zip(titles, logs, strict=True) for line in (title, *quoted_tail(log, 4)))
        text = "It must print a checksum of its results that is the same for one ONWARD_SEED, and differs for another."
        return AuditResult("seeded", False, "\n".join([text, *shown]))

    def _notices_broken_code(self) -> Iterator[AuditResult]:
        broken = self._with(dict.fromkeys(self._editable, _NONSENSE))
        run, is_timed = self._evaluate(broken), self._cost and self._cost.resource != "size"
        if not run.failure and (is_timed or run.value == self._value) and not self._prints_otherwise(run):
            yield AuditResult(
                "on target", False, f"The benchmark works with every editable file broken. {_ANOTHER_COPY}"
            )
        if self._check and not self._evaluate(broken, "check").failure:
            yield AuditResult(
                "planted bugs", False, f"The check passes with every editable file broken. {_ANOTHER_COPY}"
            )

    def _slowdown(self, cost: Cost) -> AuditResult:
        """A function spins at each call, for about as long in all as a run takes."""
        usual, unnoticed = median(each.details.cpu_seconds for each in self._runs), ""
        for function in self._hot[:3]:
            source = self._source(function.path)
            rounds = 1.5e9 * usual / source.statements.nanoseconds / (function.calls or _USUAL_CALLS)
            for _ in range(_SPIN_TRIES):
                planted = source.with_spin(function.start, function.end, max(int(rounds), 1))
                run = planted and self._evaluate(self._with({function.path: planted}))
                if not run or (run.failure and (run.details.status is not None or _is_unbuilt(run))):
                    break
                if not run.failure and (ratio := cost.ratio(run.value or 0, self._value)) >= _NOTICED:
                    return AuditResult("slowdown", True, f"One planted in {function.name} shows, as {ratio:.1f}×.")
                if not run.failure and run.details.cpu_seconds > 2 * usual:
                    unnoticed = unnoticed or function.name
                    break
                rounds = rounds / _SPIN_STEP if run.failure else max(rounds, 1) * (4 if function.calls else _SPIN_STEP)
        if unnoticed:
            text = f"With {unnoticed} slowed down, the command took twice as long, but {self._settings.metric} stayed."
            return AuditResult("slowdown", False, f"{text} Time the calls into the project, and make few others.")
        if self._hot and all(map(self._is_never_run, self._hot[:3])):  # A profile takes a copy for its source.
            return AuditResult(
                "slowdown", False, f"The benchmark ignores edits to {self._hot[0].path}. {_ANOTHER_COPY}"
            )
        return AuditResult("slowdown", None, "None could be planted.")

    def _is_never_run(self, function: ProfiledFunction) -> bool:
        source = self._source(function.path)
        return self._passes_over(function.path, source.with_trap_at_entry(function.start, function.end))

    def _passes_over(self, path: str, trapped: bytes | None) -> bool:
        run = trapped and self._evaluate(self._with({path: trapped}))
        return bool(run and not run.failure and not self._is_unlike_the_original(run))

    def _waste(self) -> AuditResult:
        size = max(_WASTE_BYTES, int(self._runs[0].details.peak_mb) << 20)
        text, passed = "None could be planted.", None
        for function in self._hot[:3]:
            planted = self._source(function.path).with_waste(function.start, function.end, size)
            if planted and not (run := self._evaluate(self._with({function.path: planted}))).failure:
                held = f"With {size >> 20} MB more held by {function.name}"
                if (ratio := (run.value or 0) / (self._value or 1)) >= _NOTICED:
                    return AuditResult("wasted memory", True, f"{held}, it is {ratio:.1f}× as large.")
                text, passed = f"{held}, {self._settings.metric} hardly moved. Use the metric peak_mb.", False
        return AuditResult("wasted memory", passed, text)

    def _bugs(self) -> AuditResult:
        """Only the silent ones tell: any harness catches a crash. Some survivors may change no result at all."""
        fates, survivors, began = Counter[str](), list[Bug](), time.monotonic()
        for number, (bug, is_reached) in enumerate(islice(self._to_plant(), _MOST_PLANTED), 1):
            self._progress.doing(f"Testing the harness: does it catch planted bugs? ({number})")
            fates[fate := self._fate(bug, is_reached)] += 1
            survivors += [bug] * (fate == "survived")
            silent, spent = fates["caught"] + len(survivors), (time.monotonic() - began) / _PLANTING_SECONDS
            is_good = fates["caught"] >= max(len(survivors), 1)
            is_clear = not fates["caught"] and len(survivors) >= _ENOUGH_BUGS
            if (is_good and (silent >= _ENOUGH_BUGS or spent > 1)) or is_clear or silent >= _MOST_BUGS or spent > 2:
                break
        caught = fates["caught"]
        if not caught + len(survivors) + fates["crashed"]:
            return AuditResult("planted bugs", None, "None could be planted in code that the benchmark runs.")
        passed = len(survivors) <= caught if caught or len(survivors) > 1 else None  # Else too few to tell.
        parts = [f"It caught {caught} of {count(caught + len(survivors), 'silent bug')}."]
        parts += [f"{fates[each]} more {each}." for each in ("crashed", "did not compile", "never ran") if fates[each]]
        if passed is False:
            parts.append("Let the checksum cover all of every result, or add tests of these lines to the check.")
        missed = (f"Not caught{', and perhaps harmless' * (passed is not False)}: {each}" for each in survivors)
        return AuditResult("planted bugs", passed, "\n".join([" ".join(parts), *missed]))

    def _to_plant(self) -> Iterator[tuple[Bug, bool]]:
        """From each hot function in turn, and whether the profile has seen that line run. Such lines come first."""
        places = [(each.path, each.start, each.end, {line.number for line in each.lines}) for each in self._hot[:12]]
        if not places:
            texts = ((path, self._project.text(self._original, path) or "") for path in self._editable[:20])
            found = ((path, each) for path, text in texts if SourceFile.supports(path) for each in symbols(path, text))
            places = [(path, each.start, each.end, set()) for path, each in found if each.is_function]
        queues = [
            sorted(((bug, bug.line in ran) for bug in self._source(path).bugs(start, end)), key=lambda each: -each[1])
            for path, start, end, ran in places
        ]
        in_turn = dict(filter(None, chain.from_iterable(zip_longest(*queues))))
        one_a_line = {(bug.path, bug.line): bug for bug in in_turn}
        return ((bug, in_turn[bug]) for bug in dict.fromkeys([*one_a_line.values(), *in_turn]))

    def _fate(self, bug: Bug, is_reached: bool) -> str:
        source = self._source(bug.path)
        tree = self._with({bug.path: source.with_bug(bug)})
        if (run := self._evaluate(tree)).failure:
            return "did not compile" if _is_unbuilt(run) else "crashed"
        if self._is_unlike_the_original(run):
            return "caught"
        if not is_reached and self._passes_over(bug.path, source.with_trap(bug)):
            return "never ran"
        return "caught" if self._check and self._evaluate(tree, "check").failure else "survived"

    def _is_unlike_the_original(self, run: Evaluation) -> bool:
        """A study compares outputs only if its metric is a cost. A score or a size that gets worse tells too."""
        is_worse = ((run.value or 0) - self._value) * self._settings.sign < -self._spread() * abs(self._value)
        if self._cost is None or (self._cost.resource == "size" and is_worse):
            return is_worse
        return not self._settings.allow_different_results and self._prints_otherwise(run)

    def _prints_otherwise(self, run: Evaluation) -> bool:
        return bool(self._evaluator.contrast((self._original, _SEED), (run.tree, _SEED)))

    def _evaluate(self, tree: str, command: Command = "run", seed: int = _SEED) -> Evaluation:
        evaluation = self._evaluator.evaluate(tree, seed, command)
        is_scored = command != "check" and not evaluation.failure
        return self._scorer.scored(evaluation, tree == self._original) if is_scored else evaluation

    def _with(self, contents: dict[str, bytes]) -> str:
        files = {path: File(self._project.snapshot[path].mode, data) for path, data in contents.items()}
        return self._project.with_files(self._original, files)

    def _parse(self, path: str) -> SourceFile:
        file = self._project.file(self._original, path)
        assert file
        return SourceFile(path, file.data)

    def _failed(self, test: str, evaluation: Evaluation, lead: str = "") -> AuditResult:
        remedy = diagnosis.remedy(evaluation.log, self._sandbox, " ".join(self._settings.commands), guess=False)
        missing = missing_in(evaluation.log)
        remedy = f"It finds no {', '.join(missing[:5])}, and there is no network." if missing else remedy
        text = f"{lead}On the unchanged project, {evaluation.failure}. {remedy or ''}".strip()
        return AuditResult(test, False, "\n".join([text, *quoted_tail(evaluation.log, 25)]))


def _is_unbuilt(run: Evaluation) -> bool:
    return (run.failure or "").startswith("--build")
