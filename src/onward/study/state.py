"""The typed state of a study: a fold over its experiments, and the tree that they form."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace

from onward.journal.records import Evaluation, Experiment, Proposal
from onward.study.facts import PART_KEY, POOL
from onward.study.keep_rule import Evidence, beats
from onward.study.paired import varies
from onward.study.patch import PATCH_CHARS
from onward.study.profile import HotSpot
from onward.study.tuning.trials import Trials

_AT_A_LIMIT = re.compile(r"\(--(timeout|max-memory|max-disk)\)$|^the budget ended|--allow-(setup|different-results)")
_TAKEN_BACK = re.compile(r"left out at the end|kept at first")


@dataclass
class StudyState:
    """What follows from a study's experiments so far: the best code, the noise, and any branch."""

    original: str
    evidence: Evidence
    sign: int
    trials: Trials
    plateau: int
    """So many ideas in a row that gain nothing. With 0, there is none."""
    first_seed: int = 0
    """Every candidate's first run has it, so that those runs can be compared."""
    experiments: list[Experiment] = field(default_factory=list)
    pending: dict[int, Proposal] = field(default_factory=dict)
    """Those that have no verdict yet."""
    ideas: list[Experiment] = field(default_factory=list)
    """The experiments that are not the sampler's."""
    kept: list[Experiment] = field(default_factory=list)
    pooled: dict[str, Experiment] = field(default_factory=dict)
    """The inconclusive experiments, by what they change."""
    verdicts: Counter[str] = field(default_factory=Counter)
    by_tree: dict[str, Experiment] = field(default_factory=dict)
    by_key: dict[str | None, Experiment] = field(default_factory=dict)
    misses: Counter[str] = field(default_factory=Counter)
    """For each file and symbol, the experiments on it since the last that was kept."""
    stalled: int = 0
    """Edits since the last gain, or since the last branch began or ended."""
    branch: Experiment | None = None
    """The candidate that the model builds on for now, in place of the incumbent."""
    plateaus: int = 0
    """How many have been met since the last gain."""
    branched: set[int] = field(default_factory=set)
    combined: set[int] = field(default_factory=set)
    pool_tries: int = 0
    notes: str = ""
    hot: list[HotSpot] = field(default_factory=list)

    @property
    def best(self) -> float:
        return self.evidence.level * self.sign

    @property
    def leader(self) -> int | None:
        """The number of the experiment that gave the incumbent."""
        return self.kept[-1].number if self.kept else None

    @property
    def incumbent(self) -> str:
        """The tree of the best candidate so far."""
        return self.tree_of(self.leader)

    @property
    def base(self) -> str:
        """The tree that the model sees and edits."""
        return self.tree_of(self.branch.number) if self.branch else self.incumbent

    @property
    def proposed(self) -> int:
        return len(self.experiments) + len(self.pending)

    @property
    def counted(self) -> int:
        """Toward --experiments. What the pool or the final measurement has put together is no new idea."""
        parts = sum(map(is_part, self.kept))
        return self.proposed - self.pool_tries - sum(each.source == POOL for each in self.under_way) - parts

    @property
    def under_way(self) -> list[Experiment]:
        return [each.draft for each in self.pending.values()]

    def tree_of(self, number: int | None) -> str:
        return (number and self.experiments[number - 1].tree) or self.original

    def absorb(self, experiment: Experiment, evaluations: Sequence[Evaluation]) -> None:
        kept, before = experiment.verdict == "kept", self.evidence
        self.evidence = self._evidence_after(experiment, [each for each in evaluations if each.value is not None])
        score = None if experiment.value is None else experiment.value * self.sign
        self.trials.absorb(experiment, score, self.evidence.level - before.level)
        self.experiments.append(experiment)
        self._pool(experiment)
        self.verdicts[experiment.verdict] += 1
        self.pool_tries += experiment.source == POOL
        self.notes = experiment.notes or self.notes
        self.combined.update(experiment.combines)
        if experiment.source != "sampler":
            self.ideas.append(experiment)
        self.by_key[experiment.key] = experiment
        if experiment.tree and experiment.verdict != "refused":
            self.by_tree[experiment.tree] = experiment
        for target in experiment.targets:
            self.misses[target] = 0 if kept else self.misses[target] + 1
        if kept:
            self.kept.append(experiment)
        if experiment.targets and experiment.verdict != "refused" and (kept or experiment.source != POOL):
            self._steer(experiment)
        wrong = {each.tree for each in evaluations if each.command == "check" and each.failure}
        while self.branch and self.branch.tree in wrong:
            self.branch_anew()

    def revise(self, experiment: Experiment) -> None:
        """A pooled change has been measured further."""
        old = self.experiments[experiment.number - 1]
        self.evidence = self.evidence.with_gains(experiment.gains[len(old.gains) :])
        self.experiments[old.number - 1] = self.by_key[old.key] = experiment
        self.ideas = [experiment if each is old else each for each in self.ideas]
        self.verdicts += Counter([experiment.verdict])
        self.verdicts -= Counter([old.verdict])
        if old.tree and self.by_tree.get(old.tree) is old:
            self.by_tree[old.tree] = experiment
        self._pool(experiment)

    def is_settled(self, earlier: Experiment, wants_more: bool) -> bool:
        """Whether the same code would fare no better a second time. One reading of a noisy metric settles nothing."""
        is_unsure = earlier.verdict == "discarded" and (wants_more or (self.evidence.noisy and len(earlier.gains) < 2))
        return earlier.verdict != "inconclusive" and (not is_unsure or bool(_TAKEN_BACK.match(earlier.reason)))

    def branch_anew(self) -> None:
        """From the best starting point that has not been tried."""
        self.branch = branch_point(self.experiments, self.leader, self.sign, self.branched)
        self.branched |= {self.branch.number} if self.branch else set()

    def allow_retries(self, through: int, misread: Sequence[int]) -> None:
        """The `misread` may be tried again, and so may those up to `through` that ran into a limit since changed."""
        limited = {each.number for each in self.experiments[:through] if _AT_A_LIMIT.search(each.reason)}
        limited.update(misread)
        self.by_tree = {tree: each for tree, each in self.by_tree.items() if each.number not in limited}
        self.trials.forget(limited)

    def streak(self, verdict: str) -> int:
        """How many of the latest experiments in a row have this verdict."""
        others = (position for position, each in enumerate(reversed(self.experiments)) if each.verdict != verdict)
        return next(others, len(self.experiments))

    def _evidence_after(self, experiment: Experiment, runs: Sequence[Evaluation]) -> Evidence:
        evidence, tested = self.evidence, experiment.tested
        ours = [(each.value or 0) * self.sign for each in runs if each.tree == experiment.tree]
        theirs = [each for each in runs if each.tree == self.incumbent]
        scores = [(each.value or 0) * self.sign for each in theirs]
        evidence = replace(evidence, noisy=evidence.noisy or varies(ours) or varies([*evidence.scores, *scores]))
        earlier = self.by_tree.get(experiment.tree or "")
        known = len(earlier.gains) if earlier and experiment.gains[:1] == earlier.gains[:1] else 0
        evidence = evidence.with_gains(experiment.gains[known:])
        if experiment.verdict == "kept":
            return evidence.after_keep((experiment.value or 0) * self.sign, ours[:1], tested)
        comparable = [score for each, score in zip(theirs, scores, strict=True) if each.seed == self.first_seed]
        return evidence.after_loss(comparable, tested) if runs or tested else evidence

    def _pool(self, experiment: Experiment) -> None:
        """The latest verdict on a change is the one that counts. What a keep has taken up leaves the pool."""
        if experiment.verdict == "kept":
            self.pooled = {key: each for key, each in self.pooled.items() if each.number not in experiment.combines}
        if experiment.verdict == "refused" or (len(experiment.combines) > 1 and experiment.source == POOL):
            return
        self.pooled.pop(_change(experiment), None)
        if experiment.verdict == "inconclusive" and experiment.gains and experiment.source != "branch":
            self.pooled[_change(experiment)] = experiment

    def _steer(self, edit: Experiment) -> None:
        """A plateau opens a branch. That lasts while it gains, and has half the patience."""
        if edit.verdict == "kept":
            self.branch, self.stalled, self.plateaus = None, 0, 0
        elif not self.branch and _leans_to_a_gain(edit):
            self.stalled = 0
        elif not self.branch:
            self.stalled += 1
            if self.stalled == self.plateau:
                self.branch_anew()
                self.stalled, self.plateaus = 0, self.plateaus + 1
        elif edit.source == "branch":  # The others were under way before it opened.
            self.stalled += 1
            if edit.promising and beats((edit.value or 0) * self.sign, (self.branch.value or 0) * self.sign):
                self.branch, self.stalled = edit, 0
            elif 2 * self.stalled >= self.plateau:
                self.branched.add(self.branch.number)
                self.branch, self.stalled = None, 0


_LEAST_DISTANCE = 6
"""In lines removed and added. What is nearer than this, the model can reach in one experiment."""


def line_to(experiments: Sequence[Experiment], last: int | None) -> list[Experiment]:
    """Oldest first. `None` is the original."""
    line = []
    while last is not None:
        line.append(experiments[last - 1])
        last = line[-1].parent
    return line[::-1]


def changes_in(experiments: Sequence[Experiment]) -> list[Experiment]:
    """What the incumbent is made of: its line, without the values of parameters that later ones replaced."""
    line = line_to(experiments, next((each.number for each in reversed(experiments) if each.verdict == "kept"), None))
    tuned = [each for each in line if not each.targets]
    return [each for each in line if each.targets or each is tuned[-1]]


def branch_point(
    experiments: Sequence[Experiment], incumbent: int | None, sign: int, used: Container[int]
) -> Experiment | None:
    """The best candidate that worked, is really different from the incumbent, and has not been built on in vain."""
    distances: dict[int | None, int] = {}
    distance = 0
    for each in reversed(line_to(experiments, incumbent)):
        distances[each.number], distance = distance, distance + _size(each)
    distances[None] = distance
    for each in experiments:
        distances.setdefault(each.number, distances[each.parent] + _size(each))
    different = [
        each
        for each in experiments
        if each.targets and each.verdict != "failed" and each.value is not None
        if distances[each.number] >= _LEAST_DISTANCE and each.number not in used and not _TAKEN_BACK.match(each.reason)
    ]
    return max(different, key=lambda each: (each.value or 0) * sign, default=None)


def is_part(experiment: Experiment) -> bool:
    return (experiment.key or "").startswith(PART_KEY)


def members_of(experiments: Sequence[Experiment], change: Experiment) -> list[Experiment]:
    """The ideas that Onward has put together in it, or else itself."""
    is_assembled = (change.source in (POOL, "combination") and len(change.combines) > 1) or is_part(change)
    return [experiments[number - 1] for number in change.combines] if is_assembled else [change]


def _leans_to_a_gain(edit: Experiment) -> bool:
    """By more than its standard error. While ideas come out so, they are no plateau."""
    found = edit.estimate
    return edit.verdict == "inconclusive" and found is not None and found.gain > (found.high - found.low) / 4


def _size(experiment: Experiment) -> int:
    return len(_changed_lines(experiment)) if experiment.targets else 0


def _change(experiment: Experiment) -> str:
    """The same for one edit to two incumbents. The patch is an excerpt, so a long one stands for its tree."""
    if len(experiment.patch) >= PATCH_CHARS * 0.9 or not experiment.targets:
        return experiment.tree or ""
    return "\n".join(line for line in experiment.patch.split("\n") if line.startswith(("+", "-", " ")))


def _changed_lines(experiment: Experiment) -> list[str]:
    lines = experiment.patch.split("\n")
    return [line for line in lines if line.startswith(("+", "-")) and not line.startswith(("+++ ", "--- "))]
