"""What a run has come to, read from the journal alone, so it serves finished and unfinished runs alike."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from onward.config.params import FILE_NAME, Point, in_words
from onward.formats.figures import count, dollars, duration, figure
from onward.formats.markup import commit_line
from onward.formats.text import one_line
from onward.journal.ledger import Ledger
from onward.journal.records import Experiment, Run
from onward.journal.runs import Journal
from onward.runs.results import Result
from onward.study import story, tampering
from onward.study.facts import Checks, Closing, Gain, Holdout, LeftOut, Move, StudyFacts
from onward.study.patch import Patched
from onward.study.state import changes_in, line_to, members_of
from onward.study.story import improvement
from onward.workspace.branch import Branch
from onward.workspace.globs import Globs
from onward.workspace.merge import Write
from onward.workspace.project import Project

if TYPE_CHECKING:
    from onward.study.review import Review


def settled(ledger: Ledger, run: Run) -> list[Experiment]:
    """The experiments, without the keeps that rested on a misreading, or that failed a final measurement."""
    experiments, facts = ledger.experiments(), StudyFacts.of(run)
    for number in facts.misread or ():
        why = "judged on a value that was misread, so it may be tried again"
        experiments[number - 1] = replace(
            experiments[number - 1], verdict="discarded", reason=why, value=None, promising=False
        )
    for closing in facts.rejections:
        # Proposers read the reason, so it never quotes the holdout.
        fault = " the holdout" if "holdout" in (closing.rejection or "") else f": {closing.rejection}"
        why = f"kept at first, but the final patch failed{fault}"
        for position, each in enumerate(experiments[: closing.after]):
            if each.verdict == "kept":
                experiments[position] = replace(each, verdict="discarded", reason=why)
    for left in facts.left_out:
        why = f"left out at the end: {left.reason}"
        experiments[left.experiment - 1] = replace(
            experiments[left.experiment - 1], verdict="discarded", reason=why, promising=False
        )
    return experiments


@dataclass(frozen=True, kw_only=True)
class Report(Patched):
    """The result of a study: the metric before and after, every experiment, and the patch."""

    metric: str
    direction: str
    baseline: float | None
    best: float | None
    evaluations: int
    evaluation_cost_usd: float
    """What the commands reported, on top of the models' `usage`."""
    provisional: bool
    """Whether keeps waited for the end to be confirmed."""
    closing: Closing | None
    """Once the run has finished."""
    gain: Gain | None
    holdout: Holdout | None
    ablation: list[dict[str, Any]] | None
    rejection: str | None
    ruled_out: list[str]
    """The regions of the parameters in which everything failed."""
    left_out: list[LeftOut]
    """The kept changes that a final measurement found against."""
    open_evaluators: list[str]
    """The files that are both program and evaluator."""

    @classmethod
    def of(cls, journal: Journal, run: Run) -> "Report":
        ledger = Ledger(journal.database, run.id)
        experiments = settled(ledger, run)
        closing = (facts := StudyFacts.of(run)).closing
        if closing and any(each.verdict == "kept" for each in experiments[closing.after :]):
            closing = None  # The run was resumed, and has gone beyond it.
        first = [each.value for each in ledger.evaluations(0) if each.command == "run" and each.value is not None]
        baseline = median(first) if first else None
        latest = next((each.value for each in reversed(experiments) if each.verdict == "kept"), baseline)
        if (common := cls._fields(journal, run))["tampering"]:
            closing = baseline = latest = None
        return cls(
            **common,
            metric=run.settings["metric"],
            direction=run.settings["direction"],
            baseline=closing.baseline if closing else baseline,
            best=closing.best if closing else latest,
            evaluations=ledger.count_evaluations(),
            experiments=experiments,
            evaluation_cost_usd=ledger.cost_usd(),
            provisional=bool(facts.provisional),
            closing=closing,
            gain=closing.gain if closing else None,
            holdout=closing.holdout if closing else None,
            ablation=[asdict(each) for each in closing.ablation] if closing else None,
            rejection=closing.rejection if closing else None,
            ruled_out=list(facts.rules),
            left_out=list(facts.left_out),
            open_evaluators=list(facts.open_evaluators),
        )

    @classmethod
    def subject(cls, run: Run) -> str:
        return f"{run.settings['direction'].capitalize()} {run.settings['metric']} in {Path(run.path or '').name}"

    @classmethod
    def outcome(cls, journal: Journal, run: Run, known: Result | None) -> tuple[str, str]:
        if known.tampering if isinstance(known, Report) else tampering.in_journal(journal, run):
            return "void, as it was tampered with", ""
        unsure = ""
        baseline: float | None
        best: float | None
        if run.status == "finished" and (closing := StudyFacts.of(run).closing):
            baseline, best = closing.baseline, closing.best
        else:
            report = known if isinstance(known, Report) else cls.of(journal, run)
            baseline, best, unsure = report.baseline, report.best, ", provisionally" * report.provisional
        if baseline is None or best is None:
            return "", ""
        if best == baseline:
            return f"stays at {figure(baseline)}", ""
        return f"{figure(baseline)} → {figure(best)}{unsure}", improvement(baseline, best, run.settings["direction"])

    @property
    def kept(self) -> list[Experiment]:
        """The experiments that make up the patch."""
        dropped = {each["experiment"] for each in self.ablation or () if each["dropped"]}
        changes = (each for each in changes_in(self.experiments) if each.number not in dropped)
        return [each for change in changes for each in self._members(change) if each.number not in dropped]

    @property
    def checks(self) -> Checks | None:
        """What the final patch has passed."""
        return self.closing.checks if self.closing else None

    @property
    def moved(self) -> list[Move]:
        """What the patch has changed beside the metric."""
        return list(self.closing.moved) if self.closing else []

    @property
    def gain_percent(self) -> dict[str, float] | None:
        """The gain as `percent` of the baseline, with `low`, `high` and `confidence`."""
        if not (self.gain and self.baseline and self.best is not None) or self.gain["high"] < 0:
            return None
        most = 100 if self.direction == "minimize" and self.best >= 0 else math.inf
        gains = {"percent": abs(self.best - self.baseline), "low": self.gain["low"], "high": self.gain["high"]}
        shares = {key: min(100 * gain / abs(self.baseline), most) for key, gain in gains.items()}
        return shares | {"confidence": self.gain["confidence"]}

    @property
    def params(self) -> Point:
        """The value of each --param with the patch. Empty if the patch leaves them as they were."""
        if not (tree := self._final_tree()) or not self._original:
            return {}
        changed = self._store.changes(self._original, tree)
        return json.loads(dict(self._store.load(changed))[FILE_NAME].data) if FILE_NAME in changed else {}

    def as_json(self) -> dict[str, Any]:
        return {
            **super().as_json(),
            **self._pick("metric", "direction", "baseline", "best", "provisional", "params", "ruled_out"),
            **self._pick("evaluations", "evaluation_cost_usd", "gain", "holdout", "ablation", "rejection"),
            **self._pick("gain_percent", "open_evaluators"),
            "checks": self.checks and asdict(self.checks),
            "moved": [asdict(each) for each in self.moved],
            "left_out": [asdict(each) for each in self.left_out],
        }

    @property
    def tree(self) -> str | None:
        """Of the best code so far, unless that is the original."""
        return self._final_tree()

    def lines(self) -> Iterator[str]:
        yield self._status_line()
        yield from filter(None, (*self.setbacks(), self.headline()))
        yield from (f"  {line}" for line in self.support())
        yield from (f"  Experiment {number}, {idea}: {worth}." for number, idea, worth in self.worths())
        verdicts = Counter(each.verdict for each in self.experiments)
        tally = f" ({', '.join(f'{n} {verdict}' for verdict, n in verdicts.items())})" if verdicts else ""
        counts = f"{count(len(self.experiments), 'experiment')}{tally}, {count(self.evaluations, 'evaluation')}"
        spent = f", and {dollars(self.evaluation_cost_usd)} in evaluations" if self.evaluation_cost_usd else ""
        yield from self._spending(f"{counts}, {duration(self.seconds)}, ", spent)
        if self.tampering:
            return
        if self.kept:
            yield f"See the patch with `onward diff {self.run}`, and take it with `onward apply {self.run}`."
        yield from self._how_to_go_on(wants_more=False)

    def headline(self) -> str:
        if self.baseline is None or self.best is None:
            return ""
        if not self.kept:
            return f"No gain found{'' if self.closing else ' so far'}: {self.metric} stays at {figure(self.baseline)}."
        unsure = "" if self.closing else " so far" + (", provisionally" if self.provisional else "")
        ratio = improvement(self.baseline, self.best, self.direction)
        return f"{self.metric}: {figure(self.baseline)} → {figure(self.best)}{ratio and f' ({ratio})'}{unsure}"

    def setbacks(self) -> Iterator[str]:
        if self.tampering:
            yield tampering.warning(self.run, self.tampering)
        if rejection := self.rejection:
            remain = "Its candidates remain, for `onward diff --experiment N`."
            yield f"The final patch did not hold up: {rejection}. {remain}"
        for left in self.left_out:
            idea = one_line(self.experiment(left.experiment).hypothesis, 60)
            yield f"Left out experiment {left.experiment}, {idea}: {one_line(left.reason, 300).rstrip('.')}."
        if self.kept and any(each.by_holdout for each in self.left_out):
            yield "The holdout was used to choose this part of the patch, so it is no longer an independent test."
        for path in self.open_evaluators if self.kept else ():
            yield f"{path} is both program and evaluator. Read the patch for changes to how it measures."
        for rule in self.ruled_out:
            yield f"Ruled out, as it kept failing: {rule}."

    def support(self) -> Iterator[str]:
        """What stands behind the headline."""
        if params := self.params:
            yield f"With {in_words(params)}"
        if self.gain:
            yield story.of_gain(self.gain, self.gain_percent, self.checks)
        if self.checks and self.checks.in_turn:
            yield story.of_ordinary_pairs(self.checks, self.checks.in_turn)
        if self.checks:
            yield from story.of_checks(self.checks)
        if self.holdout:
            yield story.of_holdout(self.holdout, self.checks, self.direction)
        if self.moved:
            yield story.of_moves(self.moved)

    def worths(self) -> Iterator[tuple[int, str, str]]:
        """Each change of the ablation: its experiment, its idea, and what it is worth."""
        # The ablation measured on the experiments' scale, which the final measurement may have left.
        level = next((each.value for each in reversed(self.experiments) if each.verdict == "kept"), None)
        doubt = ", which a cache may overstate" if self.checks and self.checks.printed_best is not None else ""
        for worth in self.closing.ablation if self.closing else ():
            change = self.experiment(worth.experiment)
            idea = one_line(change.hypothesis, 60) if change.targets else "the values of the parameters"
            kept = worth.note or story.of_worth(worth.gain or 0, level, self.direction) + doubt
            yield change.number, idea, "dropped, as it no longer matters" if worth.dropped else kept

    def _members(self, change: Experiment) -> list[Experiment]:
        return members_of(self.experiments, change)

    def _final_tree(self) -> str | None:
        return (self.closing or changes_in(self.experiments)[-1]).tree if self.kept else None

    def _doubt(self, experiment: int | None) -> str | None:
        if doubt := super()._doubt(experiment):
            return doubt
        if not self.closing:
            command = "finish" if self.status == "open" else "resume"
            remedy = "Wait for it" if self.status == "running" else f"Finish it with `onward {command} {self.run}`"
            return f"Run {self.run} has not finished, so this patch has had no final measurement. {remedy}."
        line = {number for each in line_to(self.experiments, experiment) for number in (each.number, *each.combines)}
        if left := next((each for each in self.left_out if each.experiment in line), None):
            return f"Experiment {experiment} includes experiment {left.experiment}, which was left out at the end."
        if self.provisional and self._tree(experiment) != self._final_tree():
            return f"Experiment {experiment} was kept provisionally, and only the final patch was confirmed."
        return None

    def _review(self, run: Run, branch: Branch, writes: Sequence[Write], trees: tuple[str, str]) -> "Review":
        from onward.study.review import Review  # `show` does without it.

        project = Project(self.path, self._store, trees[0], Globs(["**"], self.path), Globs([], self.path))
        return Review(self, run.settings, project, trees[1], branch, writes)

    def _is_measured(self) -> bool:
        return self.closing is not None

    def _commit_message(self) -> str:
        ideas = "".join(f"- {commit_line(each.hypothesis)}\n" for each in self.kept)
        return f"Improve {commit_line(self.metric)} from {figure(self.baseline)} to {figure(self.best)}\n\n{ideas}"
