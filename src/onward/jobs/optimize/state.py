"""The typed state of a run: a fold over its experiments."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from onward.jobs.optimize.keep_rule import Evidence
from onward.jobs.optimize.profile import HotSpot
from onward.journal.records import Evaluation, Experiment

_AT_A_LIMIT = re.compile(r"\(--(timeout|max-memory|max-disk)\)$|^the budget ended")


@dataclass
class State:
    incumbent: str
    """The tree of the best candidate so far."""
    evidence: Evidence
    sign: int
    experiments: list[Experiment] = field(default_factory=list)
    kept: list[Experiment] = field(default_factory=list)
    verdicts: Counter[str] = field(default_factory=Counter)
    by_tree: dict[str, Experiment] = field(default_factory=dict)
    misses: Counter[str] = field(default_factory=Counter)
    """For each file and symbol, the experiments on it since the last that was kept."""
    notes: str = ""
    hot: list[HotSpot] = field(default_factory=list)

    @property
    def best(self) -> float:
        return self.evidence.level * self.sign

    def absorb(self, experiment: Experiment, evaluations: Sequence[Evaluation]) -> None:
        def scores(tree: str | None) -> list[float]:
            return [each.value * self.sign for each in evaluations if each.tree == tree and each.value is not None]

        kept = experiment.verdict == "kept"
        self.evidence = self.evidence.after(scores(self.incumbent), scores(experiment.tree), kept, experiment.tested)
        self.experiments.append(experiment)
        self.verdicts[experiment.verdict] += 1
        self.notes = experiment.notes or self.notes
        if experiment.tree and experiment.verdict != "refused":
            self.by_tree[experiment.tree] = experiment
        for target in experiment.targets:
            self.misses[target] = 0 if kept else self.misses[target] + 1
        if kept and experiment.tree:
            self.kept.append(experiment)
            self.incumbent = experiment.tree

    def allow_retries(self, through: int) -> None:
        """Limits have changed since these experiments, so one that ran into a limit may be tried again."""
        for tree, experiment in list(self.by_tree.items()):
            if experiment.number <= through and _AT_A_LIMIT.search(experiment.reason):
                del self.by_tree[tree]

    def streak(self, verdict: str) -> int:
        """How many of the latest experiments in a row have this verdict."""
        others = (position for position, each in enumerate(reversed(self.experiments)) if each.verdict != verdict)
        return next(others, len(self.experiments))
