"""`onward compare`: a study's evaluator and sandbox, for two revisions of a git repository."""

import math
import os
import random
import shlex
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, Literal

from onward.config.optimize import OptimizeSettings
from onward.config.params import FILE_NAME
from onward.config.project_file import Consent, as_consent
from onward.config.settings import USER, SandboxSettings, home, user_path
from onward.errors import OnwardError, UsageError
from onward.formats.folders import naming_full_disk
from onward.formats.text import one_line
from onward.journal.records import Command, Evaluation
from onward.progress import Progress
from onward.study import duet, sides
from onward.study.assumptions import load_settings
from onward.study.cases import CaseMatcher
from onward.study.commands import quoted_tail
from onward.study.comparison import FEWEST_PAIRS, Comparison, Pair, PairedTest, Revision, reason_for
from onward.study.cost import cost_of
from onward.study.evaluate import Build, Evaluator
from onward.study.measure import value_of
from onward.study.metrics.metric import Readings, json_path
from onward.study.metrics.scoring import Scorer
from onward.study.opening import open_sandbox, project_folder
from onward.study.second_opinion import overrules, pairs_before_duets
from onward.study.workers.timing_lock import TimingLock
from onward.workspace.git import repository_root
from onward.workspace.globs import Globs
from onward.workspace.project import Project
from onward.workspace.revisions import resolve, store_revisions
from onward.workspace.sandbox import diagnosis
from onward.workspace.sandbox.process import Caps, free_mb
from onward.workspace.sandbox.sandbox import Sandbox
from onward.workspace.store import PLAIN, File, Store
from onward.workspace.transaction import recover, scratch

_SETTINGS = {
    *("run", "metric", "minimize", "maximize", "direction", "check", "build", "metric_regex", "metric_file"),
    *("min_gain", "error_rate", "timeout", "max_time", "self_check", "duet", "param", *SandboxSettings.model_fields),
}
_MOST_PAIRS = 1000
_SLOWDOWN, _LEAST_TIMEOUT = 20, 120


def compare(
    base: str,
    new: str | None = None,
    *,
    path: str | os.PathLike[str] = ".",
    benchmark: str | Iterable[str] = (),
    benchmark_from: Literal["base", "new"] = "base",
    pairs: int = 40,
    trust: bool | Consent = False,
    progress: Progress | None = None,
    **settings: Any,
) -> Comparison:
    """Measure two git revisions side by side. Without `new`, the working tree is the second.

    The commands run in `path`, and the other arguments are the flags of `onward compare`.
    """
    folder, progress = project_folder(path), progress or Progress()
    if benchmark_from not in ("base", "new"):
        raise UsageError(f"--benchmark-from cannot be {benchmark_from!r}: it should be base or new.")
    if not isinstance(pairs, int) or not FEWEST_PAIRS <= pairs <= _MOST_PAIRS:
        raise UsageError(f"--pairs cannot be {pairs!r}: it should be from {FEWEST_PAIRS} to {_MOST_PAIRS}.")
    if (root := repository_root(folder)) is None:
        raise UsageError(f"{folder} is not in a git repository. Run this in the project whose revisions you mean.")
    old = Revision(base, resolve(root, base))
    later = Revision("the working tree", None) if new is None else Revision(new, resolve(root, new))
    chosen = _settings(folder, settings, as_consent(trust), progress)
    deadline = time.monotonic() + (chosen.max_time or math.inf)

    recover(home(), progress)  # A half-applied patch must not be measured.
    with naming_full_disk(home()), scratch(home()) as private, ExitStack() as held:
        progress.doing("Taking snapshots")
        store = Store(private / "store.git")
        store.create()
        working, *trees = store_revisions(root, store, [each.commit for each in (old, later) if each.commit])
        project = Project(root, store, working, Globs(["**"], root), Globs([], root))
        globs = [benchmark] if isinstance(benchmark, str) else list(benchmark)
        compared = trees[0], trees[1] if later.commit else working
        prepared = sides.prepare(project, folder, compared, chosen, globs, benchmark_from)

        if chosen.param and folder != root:
            prepared = _with_values_at_the_top(project, prepared, f"{folder.relative_to(root)}/{FILE_NAME}")
        chosen, since = _from_the_top(chosen, root, folder), time.time()

        def side(name: str, tree: str, like: "_Side | None" = None) -> _Side:
            usual = like.settings if like else chosen
            place = Path(tempfile.mkdtemp(dir=private))
            sandbox = held.enter_context(closing(open_sandbox(project, usual, place, since, progress)))
            return _Side(name, tree, sandbox, usual.model_copy(update={"sandbox": sandbox.settings.sandbox}))

        first = side(f"the base, {old}", prepared.base)
        second = side(f"the new side, {later}", prepared.new, first)
        scorer = _warm_up(first, second, prepared, progress)
        if chosen.self_check:
            progress.doing("Testing the set-up")
            _require_rebuild(first, second, prepared)
            _require_import(project, prepared, partial(side, "a broken copy", like=first))

        measured = _measure(first, second, scorer, pairs, deadline, progress)
    return _conclude(old, later, prepared, scorer, measured)


class _Side(Evaluator):
    """One revision in a sandbox of its own, so that the other's bytecode, build and caches never reach it."""

    def __init__(self, name: str, tree: str, sandbox: Sandbox, settings: OptimizeSettings) -> None:
        super().__init__(sandbox, settings, TimingLock("compare", workers=1))
        self.name, self.tree = name, tree
        self.first_run: Evaluation | None = None
        self.timeout = math.inf
        """It holds unless the user has set one."""

    def measure(self, seed: int, scorer: Scorer, command: Command = "run") -> Evaluation:
        """A failure counts only if it recurs on the same seed."""
        for _ in range(2):
            evaluation = scorer.scored(self.evaluate(self.tree, seed, command), is_original=False)
            if not evaluation.failure:
                return evaluation
        hint = "Correct --metric, or what the command prints." if evaluation.details.metric_missing else ""
        hint = hint or diagnosis.remedy(evaluation.log, self.sandbox, " ".join(self.settings.commands)) or ""
        raise _SideFailed(
            "\n".join([f"On {self.name}, {evaluation.failure}. {hint}".rstrip(), *quoted_tail(evaluation.log)])
        )

    def _caps(self, name: str) -> Caps:
        return self.sandbox.widest_caps(self.settings.timeout or (math.inf if name == "check" else self.timeout))

    def _build(self, tree: str) -> Build:
        """From its own sources. On top of the working tree's build, it would keep the products of deleted files."""
        self._original = self._original or self._built(tree, [self.sandbox.layer_of(tree)], warming=True)
        return self._original


class _SideFailed(OnwardError):
    """A command failed on one of the revisions."""


def _settings(folder: Path, given: Mapping[str, Any], consent: Consent, progress: Progress) -> OptimizeSettings:
    """Those of `optimize`, so that one onward.toml serves both."""
    if unknown := sorted(given.keys() - _SETTINGS):
        raise UsageError(f"{unknown[0]} is not a setting of compare. Remove it.")
    values = {**given, "model": USER, "edit": "**"}
    chosen = load_settings(folder, values, consent, progress, compares_output=False)
    if chosen.metric_file:
        json_path(chosen.metric)
    return chosen.model_copy(update={"require": (), "holdout": None, "hide": ()})


def _from_the_top(settings: OptimizeSettings, root: Path, folder: Path) -> OptimizeSettings:
    """The project is the whole repository, since a change beside `folder` may be what matters."""
    if folder == root:
        return settings
    below, update = folder.relative_to(root), dict[str, Any]()
    for name in ("build", "run", "check"):
        update[name] = (command := getattr(settings, name)) and f"cd {shlex.quote(f'./{below}')} || exit; {command}"
    for name in ("readable", "writable"):
        update[name] = tuple(str(folder / user_path(each)) for each in getattr(settings, name))
    return settings.model_copy(
        update=update | {"metric_file": settings.metric_file and f"{below}/{settings.metric_file}"}
    )


def _with_values_at_the_top(project: Project, prepared: sides.Sides, path: str) -> sides.Sides:
    """That is where an evaluation looks for the values of the parameters."""
    base, new = (
        project.with_files(tree, {FILE_NAME: project.file(tree, path)}) for tree in (prepared.base, prepared.new)
    )
    return replace(prepared, base=base, new=new)


def _warm_up(base: _Side, new: _Side, prepared: sides.Sides, progress: Progress) -> Scorer:
    """The first run of each side builds it and fills its caches, and so does not count."""
    seed, settings = random.SystemRandom().getrandbits(31), base.settings
    try:
        progress.doing(f"Warming up {base.name}")
        try:
            base.first_run = base.measure(seed, Scorer(settings))
        except _SideFailed as failure:  # More likely the user's flags than their change.
            raise UsageError(str(failure)) from None
        scorer = Scorer(settings, Readings.of(base.first_run), baseline=[base.first_run])
        progress.doing(f"Warming up {new.name}")
        new.timeout = _timeout_after(base.first_run)
        new.first_run = new.measure(seed, scorer)
        base.timeout = new.timeout = max(new.timeout, _timeout_after(new.first_run))
        if settings.check:
            progress.doing(f"Checking {new.name}")
            new.measure(seed, scorer, "check")
    except (UsageError, _SideFailed) as failure:
        for source, paths in prepared.benchmark.items():
            shared = f"Both sides had {one_line(', '.join(paths), 200)} from {source}"
            failure.args = (f"{failure}\n{shared}; --benchmark and --benchmark-from change that.",)
        raise
    return scorer


def _timeout_after(run: Evaluation) -> float:
    """A side that hangs must not hold up CI for hours."""
    seconds = max(run.seconds, run.details.build.seconds if run.details.build else 0)
    return max(_LEAST_TIMEOUT, math.ceil(_SLOWDOWN * seconds))


def _require_rebuild(base: _Side, new: _Side, prepared: sides.Sides) -> None:
    """With no build, both sides would run the binary that lies in the user's folder, and so be the same."""
    if base.settings.build or any(each.first_run and each.first_run.details.writes for each in (base, new)):
        return
    if stale := sides.stale_product(prepared, base.sandbox.project.root, base.sandbox.outside.entries):
        raise UsageError(
            f"{stale[0]} differs between the two, but nothing rebuilds {stale[1]}, which both would use as it is. "
            "Give --build, or pass --no-self-check."
        )


def _require_import(project: Project, prepared: sides.Sides, side_of: Callable[[str], _Side]) -> None:
    """A package that was installed as a copy is the same on both sides. Breaking the project's own shows that."""
    if not (modules := prepared.imported):
        return
    broken = project.with_files(prepared.new, dict.fromkeys(modules, File(PLAIN, b"raise SystemExit(1)\n")))
    if not side_of(broken).evaluate(broken, 0, "run").failure:
        raise UsageError(
            f"--run works even with {modules[0]} broken, so it imports another copy than this repository's. "
            "Install the project with `pip install -e .`, or pass --no-self-check."
        )


@dataclass(frozen=True)
class _Measured:
    test: PairedTest
    pairs: list[Pair]
    duets: list[Pair] = field(default_factory=list)
    """If they decide in place of the pairs in turn. The base's value in each is its median in turn."""
    cases: str = ""
    """To end the reason with, if the command prints results by case."""


def _measure(base: _Side, new: _Side, scorer: Scorer, most: int, deadline: float, progress: Progress) -> _Measured:
    settings, coin, pairs, duets = scorer.settings, random.SystemRandom(), list[Pair](), list[Pair]()
    runs = {each: [each.first_run] for each in (base, new) if each.first_run}
    cost = cost_of(settings, [*runs[base], *runs[new]])
    is_timed = bool(settings.duet and cost and cost.is_time and not runs[base][0].cost_usd)
    has_cases, matcher, matched = bool(runs[base][0].details.cases), CaseMatcher(runs[base]), list[Pair]()
    test = PairedTest(settings.sign, settings.error_rate / (1 + is_timed + has_cases), most, by_ratio=bool(cost))

    def values(before: Evaluation, after: Evaluation) -> Pair:
        if scorer.repairs(before, after):
            raise _SideFailed(f"On {new.name}, --run gave 0 with an error.")
        is_tie = scorer.doubt(after, before) or scorer.doubt(before, after)
        return value_of(before), value_of(before if is_tie else after)

    def in_turn(seed: int) -> Pair:
        for each in coin.sample([base, new], 2):
            runs[each].append(each.measure(seed, scorer))
        after, before = matcher.match(runs[new][-1], runs[base][-1])
        matched.append((before, after))
        return values(runs[base][-1], runs[new][-1])

    def together(seed: int) -> Pair | None:
        first, second = coin.sample([base, new], 2)
        halves = [scorer.scored(each, is_original=False) for each in first.duet(first.tree, second.tree, seed, second)]
        if not duet.is_sound(halves):
            return None
        before, after = values(*halves[:: 1 if first is base else -1])
        level = median(before for before, _ in pairs)
        return level, level * after / before

    def go_on(series: list[Pair], measure: Callable[[int], Pair | None], name: str, until: int) -> bool:
        """Returns whether it has come so far undecided, and with time left."""
        while len(series) < until:
            progress.doing(f"Measuring {name} {len(series) + 1} of at most {most}")
            started = time.monotonic()
            if (pair := measure(coin.getrandbits(31))) is None:
                break
            series.append(pair)
            min_gain = _min_gain(settings, series)
            is_decided = test.is_settled(series, min_gain) and test.verdict(series, min_gain) != "inconclusive"
            if is_decided or 2 * time.monotonic() - started > deadline:
                return False
        return True

    if go_on(pairs, in_turn, "pair", pairs_before_duets(test)):
        pairing = duet.by_inspection(settings, runs[base][1:], free_mb())
        if is_timed and pairing.allows([duet.typical(each[1:]) for each in runs.values()]):
            go_on(duets, together, "duet", most)
        if duets and overrules(test.bounds(duets), test.bounds(pairs)):
            return _Measured(test, pairs, duets)
        if time.monotonic() < deadline:
            go_on(pairs, in_turn, "pair", most)
    cases = f" {matcher.sentence(settings.sign)}".rstrip()
    bounds, is_open = test.bounds(pairs), test.verdict(pairs, _min_gain(settings, pairs)) == "inconclusive"
    steadier = test.bounds(matched) if has_cases and is_open else None
    if steadier and bounds and steadier.gain * bounds.gain > 0 and overrules(steadier, bounds):
        return _Measured(test, matched, cases=f" The pairs were matched by case.{cases}")
    return _Measured(test, pairs, cases=cases)


def _min_gain(settings: OptimizeSettings, pairs: Collection[Pair]) -> float:
    return settings.min_gain_at(median(base for base, _ in pairs))


def _change(test: PairedTest, pairs: list[Pair]) -> dict[str, float] | None:
    if not (bounds := test.bounds(pairs)) or not (level := abs(median(before for before, _ in pairs))):
        return None
    percent, *ends = (100 * each * test.sign / level + 0.0 for each in bounds)
    return {"percent": percent, "low": min(ends), "high": max(ends)}


def _conclude(base: Revision, new: Revision, prepared: sides.Sides, scorer: Scorer, measured: _Measured) -> Comparison:
    settings, test, pairs = scorer.settings, measured.test, measured.duets or measured.pairs
    verdict, gain = test.verdict(pairs, min_gain := _min_gain(settings, pairs)), None
    if bounds := test.bounds(pairs):
        confidence = 1.0 if test.is_exact(measured.pairs) else 1 - settings.error_rate
        gain = {"low": bounds.low, "high": bounds.high, "confidence": confidence}
    assert scorer.first
    is_printed = scorer.first.form(settings.metric) != "measured"
    result = Comparison(
        verdict=verdict,
        reason=reason_for(verdict, test, pairs, min_gain) + measured.cases,
        metric=settings.metric,
        unit=scorer.first.scale(settings.metric).first.unit_name if is_printed else "",
        direction=settings.direction,
        base=base,
        new=new,
        baseline=median(before for before, _ in pairs),
        best=median(after for _, after in pairs),
        gain=gain,
        change=_change(test, pairs),
        pairs=len(measured.pairs),
        duets=len(measured.duets),
        in_turn=_change(test, measured.pairs) if measured.duets else None,
        benchmark=prepared.benchmark,
    )
    if not prepared.changed:  # Then any difference is noise, however it looks.
        only = "Only benchmark files differ. If one is the program, take it out with `--benchmark '!FILE'`."
        return replace(result, verdict="same", reason=only if prepared.benchmark else "The sides have the same files.")
    if verdict == "inconclusive" and gain and gain["low"] <= 0 <= gain["high"] and prepared.differ_in_docs_only:
        return replace(result, verdict="same", reason="Only documentation differs, and the pairs show no change.")
    return result
