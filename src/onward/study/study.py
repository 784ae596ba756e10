"""A study's life: the baseline, then candidates and their verdicts, then the final measurement.

The built-in model, the sampler and the command line all go through `Study.submit`. None has another door.
"""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from types import TracebackType
from typing import Any, Self

from onward.config.layers import storable
from onward.config.optimize import OptimizeSettings
from onward.config.params import FILE_NAME, in_words
from onward.config.project_file import Consent, as_consent
from onward.config.settings import USER, SandboxSettings
from onward.errors import BudgetReached, UsageError
from onward.formats.figures import count
from onward.journal.ledger import Ledger
from onward.journal.records import Experiment, Profile, Run
from onward.journal.runs import Journal
from onward.progress import Progress
from onward.runs.amend import amended
from onward.runs.context import RunContext, running
from onward.study import card
from onward.study.baseline import measure_baseline
from onward.study.drafts import Candidate, Drafts
from onward.study.facts import POOL, ProjectFacts, StudyFacts
from onward.study.keep_rule import beats
from onward.study.opening import folder_of, project_folder, project_of, sandbox_for, snapshot_for_study, study_settings
from onward.study.pooling import Pooling
from onward.study.profile import profiles
from onward.study.profile import text as profile_text
from onward.study.report import Report, settled
from onward.study.schedule import Schedule
from onward.study.self_check import require_a_judge, self_check
from onward.study.state import StudyState
from onward.study.tampering import require_untouched
from onward.study.tuning.trials import Trials
from onward.study.tuning.values import start_of
from onward.study.user_files import UserFiles
from onward.study.workers.create import check_equipment, create_pool
from onward.study.workers.pool import WorkerPool
from onward.study.workers.timing_lock import TimingLock
from onward.workspace.sandbox.sandbox import Sandbox

CHANGEABLE = {*SandboxSettings.model_fields, "experiments", "target", "timeout", "self_check", "librarian_model"}
CHANGEABLE |= {"workers", "cluster", "gpus", "cpus", "alone", "allow_different_results", "allow_setup", "profile"}
"""The settings that may change in the course of a run, besides its limits and its models."""
_TO_PROFILE = 5
"""About so many evaluations' worth of time does a profile take."""


@dataclass(frozen=True)
class Submission:
    """What `Study.submit` returns at once."""

    key: str
    """For `Study.verdict`."""
    ignored: list[str]
    """The files that the candidate changes, and that count for nothing because they are not editable."""


@dataclass(frozen=True)
class Restored:
    """What `restore` did."""

    files: list[str]
    saved: Path | None
    """A patch that brings back what was overwritten, if that was anything but the original."""


class Study:
    """The judge of one optimisation. It measures what it is given against the best code so far, and keeps true gains.

    Get one from `Study.start` or `Study.open`, in a `with` block, and use it from one thread.
    """

    def __init__(self, context: RunContext, sandbox: Sandbox, pool: WorkerPool, settings: OptimizeSettings) -> None:
        """Measures the baseline, unless the journal has it, and takes up what was under way."""
        self.context, self.project, self.ledger, self.settings = context, sandbox.project, pool.ledger, settings
        self.run = context.run.id
        self._pool, self._held = pool, ExitStack()
        self._files = sandbox.project, sandbox.snapshot_folder
        self.plan = pool.run(partial(measure_baseline, sandbox, settings))
        pool.baseline_profile = self.plan.baseline_profile()
        run = context.journal.find(self.run)
        experiments, facts = settled(self.ledger, run), StudyFacts.of(run)
        if not experiments or settings.allow_different_results:
            require_a_judge(self.plan)
        if not facts.self_checked and not experiments:
            pool.run(partial(self_check, self.project, self.plan, context.progress))
            context.journal.record(self.run, StudyFacts(self_checked=True))

        trials = Trials.starting_at(settings.params, start_of(self.project, settings.params), self.plan.evidence.level)
        self.state = StudyState(
            self.project.original,
            self.plan.evidence,
            settings.sign,
            trials,
            settings.plateau,
            self.plan.baseline.runs[0].seed,
        )
        for experiment in experiments:
            self.state.absorb(experiment, self.ledger.evaluations(experiment.number))
        self.state.allow_retries(facts.limits_changed_after, facts.misread or ())
        self.drafts = Drafts(self.project, settings, self.state, UserFiles(self.project, context.run.started_at))
        self._schedule = Schedule(context, pool, self.plan, self.state, self.drafts)
        self._held.callback(self._schedule.close)
        self.pooling = Pooling(context, self.plan, self.state, self.drafts, self._schedule)
        self._schedule.resume()
        self._amended_after = facts.limits_changed_after
        self._profiled, self._refreshed = set[str](), ""
        self._is_closed = self._is_finished = False

    @classmethod
    def start(
        cls,
        path: str | os.PathLike[str] = ".",
        *,
        trust: bool | Consent = False,
        progress: Progress | None = None,
        **settings: Any,
    ) -> "Study":
        """Take a snapshot of the project at `path`, and measure it. `settings` are the flags of `onward start`."""
        root, progress = project_folder(path), progress or Progress()
        # With no model to show it to, a branch would only change what the next edits apply to.
        chosen = study_settings(root, settings | {"model": USER, "plateau": 0}, as_consent(trust), progress)
        with ExitStack() as held:
            journal = held.enter_context(Journal())
            run = held.enter_context(journal.start("optimize", storable(chosen), root))
            progress.doing("Taking a snapshot")
            chosen = snapshot_for_study(journal, run, chosen, progress)
            study = held.enter_context(_left_open(journal, run.id, chosen, progress))
            progress.note(f"Run {run.id}.")
            study.describe()
            study._held = held.pop_all()
            return study

    @classmethod
    def open(cls, run: str, *, progress: Progress | None = None, **settings: Any) -> "Study":
        """Go on with a study, in any process. `settings` may change its limits and its sandbox."""
        with ExitStack() as held:
            journal, progress = held.enter_context(Journal()), progress or Progress()
            found = _a_study(journal.find(run))
            held.enter_context(journal.claim(found.id))
            chosen = amended(
                OptimizeSettings, found, settings, StudyFacts.of(found).from_python, as_consent(False), CHANGEABLE
            )
            chosen = reopened(journal, found, chosen, bool(settings), progress)
            study = held.enter_context(_left_open(journal, found.id, chosen, progress))
            study._held = held.pop_all()
            return study

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if isinstance(error, UsageError):  # The caller's mistake leaves the study as it was.
            self.close()
        else:
            self._is_closed = True
            self._held.__exit__(kind, error, trace)

    def close(self) -> None:
        """Let go of the study. What is still being judged goes on when it is next opened."""
        self._is_closed = True
        self._held.close()

    def _require_open(self, to_judge: bool = False) -> None:
        if self._is_closed or (to_judge and self._is_finished):
            state = "is closed" if self._is_closed else "has finished"
            raise UsageError(f"This study {state}. Go on with `Study.open({self.run!r})`.")

    @property
    def baseline(self) -> float:
        return median(self.plan.baseline.values)

    @property
    def best(self) -> float:
        return self.state.best

    def submit(self, candidate: Candidate, key: str | None = None) -> Submission:
        """Queue a candidate, and return without waiting. One whose `key` is known already is not judged again.

        By default the key stands for the hypothesis and the resulting code, under the settings as they are. Once that
        has come out inconclusive, submitting it again measures it further.
        """
        self._require_open(to_judge=True)
        self._schedule.stop_filling()
        self._schedule.collect(lambda: True)
        if key is not None and self.knows(key):
            return Submission(key, [])
        draft, ignored = self.drafts.of(candidate)
        key = self._key_for(draft, candidate) if key is None else key
        if not self.knows(key):
            if candidate.source != POOL and (limit := self.limit_reached(paid=True)):
                raise UsageError(f"Not run: {limit}.")
            self._schedule.submit(replace(draft, key=key), candidate.pairs)
        return Submission(key, ignored)

    def _key_for(self, draft: Experiment, candidate: Candidate) -> str:
        is_repeatable = candidate.source == "user" and draft.tree
        identity = (
            f"{draft.tree} {draft.hypothesis} {self._amended_after}" if is_repeatable else f"{self.state.proposed}"
        )
        while True:
            key = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16]
            earlier = self.state.by_key.get(key)
            is_open = earlier and (earlier.verdict == "inconclusive" or not draft.reason)
            if not is_open:
                return key
            identity = key

    def knows(self, key: str) -> bool:
        return key in self.state.by_key or any(each.key == key for each in self.state.under_way)

    def verdict(self, key: str, *, wait: bool = True) -> Experiment | None:
        """The experiment with its verdict. Without `wait`, it is `None` while the candidate is being judged."""
        self._require_open()
        if not self.knows(key):
            raise UsageError(f"Nothing was submitted with the key {key!r}.")
        self._schedule.collect(lambda: not wait or key in self.state.by_key)
        return self.state.by_key.get(key)

    def wait_for_a_worker(self) -> None:
        self._schedule.make_room()

    def measure_while_idle(self) -> None:
        """Measure the inconclusive changes further, in the background, until the next `submit` or `finish`."""
        self._require_open(to_judge=True)
        self.pooling.measure_while_idle()

    def stop_measuring(self) -> None:
        """End what `measure_while_idle` has begun, once the pair that is under way is complete."""
        self._schedule.stop_filling()

    def card(self, scale: float = 1) -> str:
        """A digest of the study whose size does not depend on its length."""
        self._require_open()
        found = profiles.recorded(self.ledger, self.settings.profile, self._profiled_tree)
        return card.card(self.plan, self.state, self.ledger, scale, found)

    def describe(self) -> None:
        """Tell the user the baseline, and what can be found."""
        progress, params = self.context.progress, self.settings.params
        if start := start_of(self.project, params):
            is_declared = start == {name: each.start for name, each in params.items()}
            progress.note(f"The baseline has {in_words(start)}{'' if is_declared else f', from {FILE_NAME}'}.")
        for line in self.plan.describe(
            self.context.budget.seconds_left, self.plan.patience(self.context.budget, self.state)
        ):
            progress.note(line)

    def profile(self, focus: str = "", *, tree: str | None = None, scale: float = 1) -> str:
        """Where the command spends its time, as text for a model or a person. Each tree is profiled only once.

        `focus` is a function, a file, or `file:function`. `tree` is by default the code that edits apply to. A
        smaller `scale` shortens the text. If there is no profile, the text says why.
        """
        return profile_text.in_full(self.profiles(tree), focus, scale)

    def profiles(self, tree: str | None = None) -> Sequence[Profile]:
        """The same as records: one for each language in which editable code runs."""
        self._require_open()
        tree = tree or self._profiled_tree
        found = profiles.recorded(self.ledger, self.settings.profile, tree)
        if not profiles.is_usable(found) and tree not in self._profiled:  # What was missing may be installed by now.
            found = self._make_profile(tree)
        if tree == self._profiled_tree:
            self.state.hot = profiles.hot_spots(found)
        return found

    def refresh_profile(self) -> None:
        """Bring the card's profile and `state.hot` up to date. It runs a command only after an edit was kept."""
        tree, budget = self._profiled_tree, self.context.budget
        if tree == self._refreshed:
            return
        found = profiles.recorded(self.ledger, self.settings.profile, tree)
        if not found and self.plan.profiled and not self.plan.short_of(budget, self.state.evidence.noisy, _TO_PROFILE):
            found = self._make_profile(tree)
        self._refreshed, self.state.hot = tree, profiles.hot_spots(found) if found else self.state.hot

    @property
    def _profiled_tree(self) -> str:
        state = self.state
        return state.base if state.branch else profiles.latest_edit(state.kept, state.original)

    def _make_profile(self, tree: str) -> Sequence[Profile]:
        if self.plan.dollars and not self.settings.profile:
            return [
                Profile(problem="Each run of the benchmark costs money. To profile it even so, pass --profile CMD.")
            ]
        label = profiles.label_of(self.settings.profile, tree)
        self._schedule.stop_filling()
        self.context.progress.doing("Profiling")
        self.ledger.set_aside(label)
        self._pool.run(lambda measurer: measurer.once(label, None, tree, "profile"))
        self._profiled.add(tree)
        return profiles.recorded(self.ledger, self.settings.profile, tree)  # As the journal has masked it.

    def limit_reached(self, *, paid: bool = False) -> str | None:
        """Why there can be no further experiment. An idea that is `paid` for needs room only for one evaluation."""
        plan, state, settings, budget = self.plan, self.state, self.settings, self.context.budget
        if settings.target is not None and not beats(settings.target * settings.sign, state.evidence.level):
            return "--target is reached" if state.kept else "the original already meets --target"
        if plan.most_experiments is not None and state.counted >= plan.most_experiments:
            return f"the limit of {count(plan.most_experiments, 'experiment')} is reached"
        noisy, edits = state.evidence.noisy, sum(bool(each.targets) for each in state.kept)
        reserve = 0 if paid else budget.call_seconds
        if not paid and settings.experiments is None:  # Else the patience leaves what room there is.
            reserve += plan.ablation_seconds(edits, noisy) + plan.last_round_seconds(
                state, plan.patience(budget, state)
            )
        evaluations = 1 if paid else plan.idea_evaluations(state)
        limit = plan.short_of(budget, noisy, evaluations, reserve, len(state.pending))
        return limit and f"{limit} leaves no room for another experiment"

    def seconds_for_ideas(self) -> float:
        """What --max-time leaves beside the final measurement."""
        return self.context.budget.seconds_left - self.plan.closing_seconds(self.state.evidence.noisy)

    def restore(self) -> Restored:
        """Put the best code so far into the project's editable files."""
        self._require_open()
        self._schedule.collect(lambda: True)
        return restore(self.context.journal, self.context.journal.find(self.run))

    def settle(self) -> None:
        """Wait for every verdict."""
        self._require_open(to_judge=True)
        self._schedule.finish()

    def finish(self, reason: str = "the user ended it") -> Report:
        """Wait for every verdict, try pooled changes together, drop worthless ones, and measure the patch."""
        from onward.study.closing import close  # `onward try` is quicker without it.

        self.settle()
        journal, state = self.context.journal, self.state
        require_untouched(journal, self.run, self._files)
        closed = StudyFacts.of(journal.find(self.run)).closing
        if not (closed and closed.after == len(state.experiments)):
            self.pooling.last_round(self._try_pooled)
        outcome = self._pool.run(partial(close, self.project, self.plan, state))
        require_untouched(journal, self.run, self._files)
        rejections = StudyFacts.of(journal.find(self.run)).rejections + (outcome,) * bool(outcome.rejection)
        rules = tuple(map(str, state.trials.regions))
        with journal.database.transaction():
            journal.record(self.run, StudyFacts(closing=outcome, rejections=rejections, rules=rules))
            self.context.save_time()
            self.context.finish(reason)
        self._is_finished = True
        return Report.of(journal, journal.find(self.run))

    def _try_pooled(self, candidate: Candidate) -> Experiment | None:
        plan = self.plan
        if plan.short_of(self.context.budget, True, plan.keep_evaluations(self.state.evidence), -plan.spare_seconds()):
            return None
        return self.verdict(self.submit(candidate).key)


def reopened(
    journal: Journal, run: Run, chosen: OptimizeSettings, is_changed: bool, progress: Progress
) -> OptimizeSettings:
    """Prepares a claimed run to go on with these settings. It gets its snapshot if a kill came before that."""
    require_untouched(journal, run.id)
    folder_of(run)
    check_equipment(chosen)
    if not ProjectFacts.of(journal.find(run.id)).original:
        chosen = snapshot_for_study(journal, run, chosen, progress)
    if is_changed:
        done = len(Ledger(journal.database, run.id).experiments())
        journal.record(run.id, StudyFacts(limits_changed_after=done))
        rejections = StudyFacts.of(journal.find(run.id)).rejections
        if rejections and rejections[-1].is_open and rejections[-1].after == done:
            journal.record(run.id, StudyFacts(rejections=rejections[:-1], closing=None))
    return chosen


def restore(journal: Journal, run: Run) -> Restored:
    """The same as `Study.restore`, with no sandbox to set up."""
    report = Report.of(journal, _a_study(run))
    if not ProjectFacts.of(run).original:
        return Restored([], None)
    stored = {key: value for key, value in run.settings.items() if key != "withheld"}
    project = project_of(journal, run, ProjectFacts.of(run).original, OptimizeSettings.model_validate(stored))
    saved = journal.folder(run.id) / f"overwritten-{time.time_ns() // 10**6}.patch"
    files = UserFiles(project, run.started_at).restore(report.tree or project.original, journal.home, saved)
    return Restored(files, saved if saved.exists() else None)


def _a_study(run: Run) -> Run:
    if run.job != "optimize":
        raise UsageError(f"Run {run.id} is no study, as its job was {run.job}. Begin one with `onward start`.")
    return run


@contextmanager
def _left_open(journal: Journal, run_id: str, settings: OptimizeSettings, progress: Progress) -> Iterator[Study]:
    """A study that no job drives. Unless it is finished, it waits for its next candidate afterwards."""
    before = journal.find(run_id)
    with ExitStack() as held:
        sandbox = sandbox_for(journal, run_id, settings, progress, timed=True)
        held.callback(lambda: sandbox.close(keep_snapshot=journal.find(run_id).status == "open"))
        settings = settings.model_copy(update={"sandbox": sandbox.settings.sandbox})
        context = held.enter_context(running(journal, run_id, settings, progress))
        journal.set_settings(run_id, storable(settings))
        lock = held.enter_context(closing(TimingLock(run_id, settings.workers)))
        pool = held.enter_context(create_pool(context, sandbox, settings, lock))
        try:
            study = Study(context, sandbox, pool, settings)
        except BudgetReached as reached:
            raise UsageError(f"{reached}. Raise it.") from None
        with study._held:
            proposed = study.state.proposed
            yield study
        if before.status == "finished" and study.state.proposed == proposed:
            context.finish(before.reason)
        elif journal.find(run_id).status == "running":
            journal.set_status(run_id, "open", "it waits for `onward try` or `onward finish`")
