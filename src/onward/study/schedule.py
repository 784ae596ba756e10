"""Hands proposals to the workers, and takes their verdicts into the journal and the state, one at a time."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from threading import Event

from onward.formats.figures import dollars, figure
from onward.journal.records import Experiment, Proposal
from onward.runs.context import RunContext
from onward.study.drafts import Drafts
from onward.study.experiment import conduct
from onward.study.facts import POOL
from onward.study.keep_rule import Patience
from onward.study.measure import Measurer
from onward.study.plan import Plan
from onward.study.state import StudyState
from onward.study.workers.pool import KeepsDying, WorkerPool

Remeasuring = Callable[[Event, Measurer], list[Experiment]]
"""Measures earlier experiments further, until the event is set, and returns their new records."""


class Schedule:
    """Only the thread that calls it changes the state. The evaluations run in the workers' threads."""

    def __init__(self, context: RunContext, pool: WorkerPool, plan: Plan, state: StudyState, drafts: Drafts) -> None:
        self._context, self._pool, self._plan, self._state, self._drafts = context, pool, plan, state, drafts
        self._workers = plan.settings.workers
        self._threads = ThreadPoolExecutor(self._workers, "worker")
        self._running: dict[Future[Experiment], Proposal] = {}
        self._checking: int | None = None
        self._filling: Future[list[Experiment]] | None = None
        self._stop_filling = Event()

    def close(self) -> None:
        """What is still under way stays in the journal, for a resumed run."""
        self._stop_filling.set()
        if self._running or self._filling:
            self._pool.stop()
        self._threads.shutdown(cancel_futures=True)

    def resume(self) -> None:
        proposals = self._pool.ledger.proposals()
        self._state.pending |= {each.number: each for each in proposals}
        for proposal in proposals:
            self._start(proposal)

    def submit(self, draft: Experiment, pairs: int) -> None:
        draft = draft if draft.reason else replace(draft, gains=self._earlier_gains(draft))
        proposal = Proposal(self._state.proposed + 1, draft, self._state.incumbent, self._next_test(), pairs=pairs)
        if draft.reason:
            self._settle(proposal, draft)
        else:
            self._start(proposal)

    def make_room(self) -> None:
        """Wait until a worker is free."""
        self.collect(lambda: len(self._running) < self._workers)

    def finish(self) -> None:
        self.stop_filling()
        self.collect(lambda: False)

    def fill_idle_time(self, work: Remeasuring) -> None:
        """Gives `work` to a free worker, until `stop_filling`."""
        if not self._filling and len(self._running) < self._workers:
            self._stop_filling = Event()
            self._filling = self._threads.submit(self._pool.run, partial(work, self._stop_filling))

    def stop_filling(self) -> None:
        """Waits for the pair that is under way."""
        self._stop_filling.set()
        filling, self._filling = self._filling, None
        self._take_revisions(filling.result() if filling else [])

    def revise(self, work: Remeasuring) -> None:
        self._take_revisions(self._pool.run(partial(work, Event())))

    def _take_revisions(self, experiments: list[Experiment]) -> None:
        pooled = {each.number for each in self._state.pooled.values()}  # Another worker may have taken one up.
        for experiment in (each for each in experiments if each.number in pooled):
            self._pool.ledger.revise(experiment)
            self._state.revise(experiment)

    def _earlier_gains(self, draft: Experiment) -> tuple[float, ...]:
        """Earlier pairs of the same two trees count toward a proof, if they had their share of the error rate."""
        earlier = self._state.by_tree.get(draft.tree or "")
        if not earlier or earlier.source == "branch" or not earlier.parent == draft.parent == self._state.leader:
            return ()
        own = earlier.gains[: earlier.estimate.own_pairs if earlier.estimate else None]
        return own if earlier.tested or self._plan.provisional else ()

    def _next_test(self) -> int:
        """Any proposal under way may yet lose its test, so a new one takes the level that it would have then."""
        return self._state.evidence.lost_tests + sum(each.tested + 1 for each in self._state.under_way)

    def _start(self, proposal: Proposal) -> None:
        state = self._state
        if proposal.rival == state.incumbent:
            proposal = replace(proposal, scores=state.evidence.scores, level=state.evidence.level)
        self._pool.ledger.put_proposal(proposal)
        state.pending[proposal.number] = proposal
        level = state.evidence.level if proposal.level is None else proposal.level
        evidence = replace(state.evidence, level=level, scores=tuple(proposal.scores), lost_tests=proposal.test)
        if self._checking in state.pending and self._checking != proposal.number:
            evidence = replace(evidence, idle=0)  # One fresh look at the incumbent serves all.
        elif evidence.is_stale:
            self._checking = proposal.number

        rule, patience = self._plan.rule(state, evidence), self._patience(proposal)

        def work() -> Experiment:
            try:
                return self._pool.run(partial(conduct, self._plan, state, proposal, rule, patience))
            except KeepsDying as error:
                return replace(proposal.draft, verdict="failed", reason=error.cause, tested=proposal.draft.tested + 1)

        self._running[self._threads.submit(work)] = proposal

    def _patience(self, proposal: Proposal) -> Patience:
        draft = proposal.draft
        patience = self._plan.patience(self._context.budget, self._state, is_last=draft.source == POOL)
        if draft.source == POOL:
            return patience.for_a_proof()
        return patience.at_least(proposal.pairs or (patience.usual if draft.gains and draft.source != "sampler" else 0))

    def collect(self, is_enough: Callable[[], bool]) -> None:
        """Take in the verdicts that are ready, and wait for more until there are enough."""
        while self._running:
            done = wait(self._running, 0 if is_enough() else None, FIRST_COMPLETED).done
            if not done:
                return
            for future in self._best_first(done):
                result, proposal = future.result(), self._running.pop(future)
                if result.verdict == "kept" and proposal.rival != self._state.incumbent:
                    self._confirm_again(proposal, result)
                else:
                    self._settle(proposal, result)

    def _best_first(self, done: set[Future[Experiment]]) -> list[Future[Experiment]]:
        """So that a lesser win does not outdate a greater. An error comes last, when the verdicts are safe."""

        def rank(future: Future[Experiment]) -> tuple[bool, float]:
            failed = future.exception() is not None
            return failed, 0 if failed else -(future.result().value or 0) * self._state.sign

        return sorted(done, key=rank)

    def _confirm_again(self, proposal: Proposal, result: Experiment) -> None:
        state = self._state
        del state.pending[proposal.number]
        draft = replace(proposal.draft, tested=result.tested)
        moved = self._drafts.rebased(draft) if state.tree_of(draft.parent) == proposal.rival else draft
        if moved.reason:
            reason = f"overtaken by experiment {state.leader}. {moved.reason}"
            self._settle(proposal, replace(result, verdict="discarded", reason=reason))
            return
        test, is_new = self._next_test() + draft.tested, proposal.rebased or moved.tree != draft.tree
        self._start(
            replace(
                proposal,
                draft=replace(moved, gains=()),
                rival=state.incumbent,
                test=test,
                repeated=True,
                rebased=is_new,
            )
        )

    def _settle(self, proposal: Proposal, result: Experiment) -> None:
        ledger, state, budget = self._pool.ledger, self._state, self._context.budget
        experiment = replace(result, number=len(state.experiments) + 1)
        ledger.settle(proposal.number, experiment)
        state.pending.pop(proposal.number, None)
        had_branch = state.branch is not None
        state.absorb(experiment, ledger.evaluations(experiment.number))
        cost = (budget.usage.cost_usd or 0) + budget.other_cost if budget.other_cost else budget.usage.cost_usd
        self._context.progress.row(
            experiment=str(experiment.number),
            verdict=experiment.verdict,
            metric=figure(experiment.value),
            gain=str(experiment.estimate or "-"),
            tokens=f"{budget.usage.total_tokens:,}",
            cost=dollars(cost),
            hypothesis=experiment.hypothesis,
            reason=experiment.reason,
        )
        while not had_branch and state.branch and not self._passes_check(state.branch, experiment.number):
            state.branch_anew()

    def _passes_check(self, start: Experiment, opener: int) -> bool:
        """A loser was never checked. The check is filed under `opener`, where a resumed run's state finds it."""
        if start.verdict == "kept" or not self._plan.settings.check:
            return True
        self._context.progress.doing(f"Checking experiment {start.number}, to branch from it")
        label, tree = f"branch {start.number}/check", start.tree or ""
        return not self._pool.run(lambda measurer: measurer.check(label, opener, tree)).failure
