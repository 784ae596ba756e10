"""Experiments with twins of the benchmark, for what no recording of calls can show. They work in any language.

A twin that makes a single round has no repeats for a cache to answer. One in which a constant of the editable code is
lowered shows whether that constant is the size of the task. What the original's twins show is found once in a study.
"""

import hashlib
import math
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import PurePosixPath
from statistics import median

from onward.formats.quantities import QuantityError, parse
from onward.journal.records import Evaluation, TwinRun
from onward.study import own_clock, twins
from onward.study.cost import Cost
from onward.study.equivalence.protocol import Inspection
from onward.study.evaluator_files import Roles
from onward.study.imports import CODE
from onward.study.measure import Measurer
from onward.study.own_clock import Claim, Finding, PairedRuns, Round
from onward.study.plan import Plan
from onward.study.tuning.values import filled, point_of
from onward.study.twins import COMMAND, RoundCount, Substitution

_MOST_COUNTS, _MOST_CONSTANTS, _MOST_INCLUDED = 4, 3, 20
_FEW_TIMINGS, _MOST_TIMINGS, _CONSTANT_PAIRS = 2, 7, 5
_CLEARLY_LESS = 0.75
_ORIGINALS_TWINS = threading.Lock()
"""All workers share those runs, and a label can be stored only once."""


@dataclass(frozen=True)
class _Twin:
    edits: tuple[Substitution, ...] = ()
    command: str | None = None
    """With the switch of a tool that calibrates its rounds."""
    counts: tuple[int, ...] = ()
    """Of the loops that it runs only once."""


@dataclass
class Twins:
    plan: Plan
    measurer: Measurer
    cost: Cost

    def judge_first_round(
        self, label: str, tree: str, rival: str, pairs: Sequence[PairedRuns], claim: Claim
    ) -> Finding | None:
        """`None` if the benchmark has no such twin, or a single round is too short to show the saving."""
        if not (twin := self._single_round()):
            return None
        runs: dict[str, list[TwinRun]] = {tree: [], rival: []}
        while True:
            timing = len(runs[tree]) + 1
            for side, found in runs.items():
                if not (run := self._run(f"{label}/single round {timing}", side, twin)):
                    return None
                found.append(run)
            value, usual = self._usual_round(twin, [theirs for _, theirs in pairs], runs[rival])
            if not usual:
                return None
            ours, theirs = (
                own_clock.fastest_round([self._round(run, value, usual) for run in each]) for each in runs.values()
            )
            finding = own_clock.judge_round(ours, theirs, usual, math.prod(twin.counts), claim)
            is_plain = finding == Finding() and own_clock.shows_half(ours, theirs, usual, claim)
            if timing >= (_FEW_TIMINGS if is_plain else _MOST_TIMINGS if finding else 2 * _FEW_TIMINGS):
                return finding

    def eased_task(self, tree: str) -> str | None:
        """Objects to a changed constant that the benchmark reads, if the original's cost is in proportion to it."""
        project, changed = self.measurer.project, dict[str, int]()
        for path in filter(CODE.search, sorted(project.changes(tree))):
            old, new = (twins.constants(self._text(each, path)) for each in (project.original, tree))
            numbers = {
                name: re.match(r"\(?(\d{1,18})[uUlL]*\b(?!\.)", values[0].replace("_", ""))
                for name, values in old.items()
            }
            changed |= {name: int(each[1]) for name, each in numbers.items() if each and new.get(name) != old[name]}
        if not changed:
            return None
        closed = {path: text for path, text in self._texts.items() if path == COMMAND or path not in project.editable}
        read = [name for name, value in changed.items() if value > 1 and twins.pinned(closed, name, 1)]
        for name in read[:_MOST_CONSTANTS]:
            lowered = max(changed[name] // 8, 1)
            if self._ratio_of(_Twin(tuple(twins.pinned(closed, name, lowered)))) < math.sqrt(lowered / changed[name]):
                return f"it changes {name}, which sets how much work the benchmark asks for. That must stay as it is"
        return None

    def _ratio_of(self, twin: _Twin) -> float:
        """Its cost over the original's, in a few pairs. One in which the figure and CPU time both rise settles it."""
        ratios = []
        for attempt in range(_CONSTANT_PAIRS):
            run, usual = (self._on_the_original(each, attempt) for each in (twin, _Twin()))
            new, old = self._value(run), self._value(usual)
            if not (run and usual and new and old):
                return 1
            if self.cost.is_work and run.cpu_seconds > usual.cpu_seconds and self.cost.ratio(new, old) > 1:
                return 1
            ratios.append(self.cost.ratio(new, old))
        return median(ratios)

    def _single_round(self) -> _Twin | None:
        """Each count is tried by itself: with the outer loop gone, the inner one may take too little time to see."""
        plan, cold = self.plan, _Twin(tuple(twins.without_warm_up(self._texts)))
        command = twins.single_round_command(plan.settings.run, plan.baseline.runs[0].log)
        limits = () if command else tuple(twins.without_time_limit(self._texts))
        if command or limits:
            cpu_seconds = min(each.details.cpu_seconds for each in plan.baseline.runs)
            for twin in (_Twin(cold.edits + limits, command), _Twin(limits, command)):
                if (run := self._on_the_original(twin)) and (command or self._value(run)):
                    return twin if run.cpu_seconds < _CLEARLY_LESS * cpu_seconds else None
            return None
        counts = [] if plan.calibrates else twins.counts(self._texts, self._included())
        if counts and not self._value(self._on_the_original(cold)):
            cold = _Twin()
        found = cold
        for count in counts[:_MOST_COUNTS]:
            usual, run = (self._on_the_original(each) for each in (cold, _Twin((*cold.edits, count.to_one))))
            old, new = self._value(usual), self._value(run)
            if usual and run and old and new and is_a_count_of_rounds(count, usual, run, self.cost.ratio(new, old)):
                found = _Twin((*found.edits, count.to_one), None, (*found.counts, count.value))
        return found if found.counts else None

    def _usual_round(self, twin: _Twin, whole: Sequence[Evaluation], once: Sequence[TwinRun]) -> tuple[float, float]:
        """The metric for one of the rival's rounds, and its seconds, or 0 if nothing tells them.

        The benchmark's figure is a total over as few of its loops as fit a single round, which is never much quicker.
        """
        cost, best = self.cost, max if self.cost.is_rate else min
        spared = min(run.details.cpu_seconds for run in whole) - min(run.cpu_seconds for run in once)
        seconds = max(spared, 0) / (math.prod(twin.counts) - 1) if twin.counts else 0
        figures = [each for each in map(self._value, once) if each]
        if cost.is_measured:
            return 0, seconds
        alone = best(own_clock.as_if_alone(cost, run).value or 0 for run in whole)
        share = cost.ratio(best(figures), alone) if figures else 1
        totals = sorted(map(math.prod, product(*((1, count) for count in twin.counts))))
        summed = next((each for each in totals if each * share > _CLEARLY_LESS), totals[-1])
        value = best(run.value or 0 for run in whole) * (summed if cost.is_rate else 1 / summed)
        return value, max(value * (cost.scale or 0), seconds)

    def _round(self, run: TwinRun, usual_value: float, usual_seconds: float) -> Round:
        value = None if self.cost.is_measured else self._value(run)
        printed = None if value is None else usual_seconds * self.cost.ratio(value, usual_value)
        return Round(printed, run.seconds, run.cpu_seconds)

    def _value(self, run: TwinRun | None) -> float | None:
        if run and self.cost.is_measured:
            return run.seconds if self.cost.resource == "time" else run.cpu_seconds
        with suppress(QuantityError):
            return self.plan.scale.value(parse(run.figure)) if run and run.figure and self.plan.scale else None
        return None

    def _on_the_original(self, twin: _Twin, attempt: int = 0) -> TwinRun | None:
        name = hashlib.sha256(ascii((twin.edits, twin.command)).encode()).hexdigest()[:12]
        with _ORIGINALS_TWINS:
            return self._run(f"twins/{name}/{attempt}", self.measurer.project.original, twin)

    def _run(self, label: str, tree: str, twin: _Twin) -> TwinRun | None:
        """`None` if the twin fails, or `tree` has changed a line that it edits."""
        project, settings = self.measurer.project, self.plan.settings
        command = twins.edited(twin.command or settings.run, [each for each in twin.edits if each.path == COMMAND])
        files = {}
        for path in {each.path for each in twin.edits} - {COMMAND}:
            file, decoded = project.file(tree, path), project.decoded(tree, path)
            text = decoded and twins.edited(decoded.text, [each for each in twin.edits if each.path == path])
            if not (file and decoded and text):
                return None
            files[path] = replace(file, data=decoded.encode(text))
        if command is None:
            return None
        command, edited = filled(command, point_of(project, settings.params, tree)), project.with_files(tree, files)
        inspection = Inspection("twin", edited, edited, (self.plan.baseline.runs[0].seed,), command, bool(twin.command))
        return self.measurer.inspect(f"{label}/{tree[:12]}", None, inspection).details.twin

    @cached_property
    def _texts(self) -> dict[str, str]:
        project, settings = self.measurer.project, self.plan.settings
        paths = Roles.of(project.root, project.store, project.snapshot, settings).measuring
        paths = paths | {path for path, _, _ in project.grep(project.original, "^func Benchmark", _MOST_INCLUDED)}
        return {COMMAND: settings.run} | {path: self._text(project.original, path) for path in sorted(paths)}

    def _included(self) -> dict[str, str]:
        """The other code that the benchmark names, such as a header with its settings."""
        project, named = self.measurer.project, set(re.findall(r"\w+", " ".join(self._texts.values())))
        paths = (path for path in project.snapshot if CODE.search(path) and PurePosixPath(path).stem in named)
        closed = sorted(path for path in paths if path not in project.editable and path not in self._texts)
        return {path: self._text(project.original, path) for path in closed[:_MOST_INCLUDED]}

    def _text(self, tree: str, path: str) -> str:
        decoded = self.measurer.project.decoded(tree, path)
        return decoded.text if decoded else ""


def is_a_count_of_rounds(count: RoundCount, usual: TwinRun, once: TwinRun, ratio: float) -> bool:
    """With it at 1, the command ends sooner and has the same results, or its share of sums. The size of an input
    changes them, so where there are none, only a name can tell. `ratio` is what becomes of the metric's cost.
    """
    is_shorter = once.cpu_seconds < _CLEARLY_LESS * usual.cpu_seconds or once.seconds < usual.seconds / 3
    sums = [float(each) * count.value for each in once.results if re.fullmatch(r"-?\d+(\.\d+)?", each)]

    def stays(result: str) -> bool:
        with suppress(ValueError):
            return result in once.results or any(math.isclose(float(result), each, rel_tol=1e-5) for each in sums)
        return False

    is_told = count.is_named or any(len(each) > 2 for each in usual.results)
    return is_shorter and is_told and all(map(stays, usual.results)) and ratio * count.value > 1 / 3
