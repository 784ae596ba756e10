"""Optimize as a job for the loop: its prompt, its tools and its stop rule."""

from collections.abc import Callable
from dataclasses import replace

from onward.agent.tools import Listed, function_tool
from onward.errors import ToolError
from onward.formats.figures import count, dollars, duration, figure
from onward.formats.templates import render
from onward.jobs.optimize import card
from onward.jobs.optimize.experiment import Lab, conduct
from onward.jobs.optimize.keep_rule import beats
from onward.jobs.optimize.profile import HotSpot
from onward.jobs.optimize.reference import reference
from onward.jobs.optimize.rewrite import next_rewrite
from onward.jobs.reading import Reader
from onward.journal.records import ToolCall
from onward.models.protocol import Rewrite
from onward.workspace.edits import Edit

FIXED_TOKENS = 1500
"""About what the instructions, the tools and a task without a goal take of each prompt."""
NO_EXPERIMENTS = "the model stopped proposing experiments"
_MOST_IDLE_STEPS = 50
_MOST_REFUSALS = 25
_MOST_FOUND = 8


class OptimizeJob:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._state = lab.state
        self._settings = lab.plan.settings
        self._reader = Reader(
            lab.project, lambda: lab.state.incumbent, (lab.session.budget.ceiling - FIXED_TOKENS) // 5, lab.finder
        )
        self._first_step = self._idle_since = lab.session.transcript.steps_so_far()
        self.instructions = render(__package__, "instructions")
        self.task = render(__package__, "task", settings=self._settings, longest=duration(lab.plan.longest_seconds))
        self.correction: str | None = render(__package__, "correction")
        self.closing: str | None = None
        self.pause_seconds = lab.plan.seconds + lab.plan.other_seconds
        functions: list[Callable[..., str]] = [self.run_experiment, *self._reader.tools(), self.history]
        self.tools = [function_tool(function, repeatable=True) for function in functions]

    def run_experiment(self, call: ToolCall, hypothesis: str, edits: Listed[Edit], notes: str = "") -> str:
        """Apply edits, all or none, and measure. An edit is {path, old, new} (replace text that occurs once),
        {path, symbol, new} (replace a whole function or class, such as Parser.parse) or {path, content} (write
        a file). hypothesis: the idea in one line. notes: replaces your notes on the card."""
        lab, state = self._lab, self._state
        if not state.experiments or state.experiments[-1].tool_call_id != call.id:  # Else it was cut short later.
            begun = lab.measurer.ledger.evaluation(f"{len(state.experiments) + 1}/first")
            if not begun and (reason := self._limit_reached(paid=True)):
                raise ToolError(f"Not run: {reason}.")
            experiment = replace(conduct(lab, hypothesis, list(edits)), notes=notes, tool_call_id=call.id)
            lab.measurer.ledger.add_experiment(experiment)
            state.absorb(experiment, lab.measurer.ledger.evaluations(experiment.number))
            self._idle_since = lab.session.transcript.steps_so_far()
            self._show_latest()
            if experiment.verdict == "kept":
                self.profile()
        return card.result(lab, state.experiments[-1])

    def history(self, query: str = "", number: int | None = None) -> str:
        """Search all earlier experiments by words, or get one by number with its diff and log."""
        experiments = self._state.experiments
        if number is not None:
            if not 1 <= number <= len(experiments):
                raise ToolError(f"There is no experiment {number}; there are {len(experiments)} so far.")
            return card.result(self._lab, experiments[number - 1], scale=6, hypothesis=True)
        found = self._lab.measurer.ledger.search(query, _MOST_FOUND) if query.strip() else experiments[-_MOST_FOUND:]
        return "\n".join(card.line(each, 200) for each in found) or "No experiment matches."

    def profile(self) -> None:
        """Find where the incumbent spends its time. Only Python can be sampled without a tool of the user's."""
        lab, tree = self._lab, self._state.incumbent
        if lab.plan.profiled and any(path.endswith(".py") for path in lab.project.editable_paths(tree)):
            lab.session.progress.doing("Profiling")
            details = lab.measurer.once(f"profile/{tree}", None, tree, "profile").details
            self._state.hot = [HotSpot(*each) for each in details.get("hot", ())]

    def topic(self) -> str:
        return f"experiment {len(self._state.experiments) + 1}"

    def reference(self, tokens: int) -> str:
        return reference(self._lab, self._reader, tokens)

    def card(self, tokens: int) -> str:
        return card.card(self._lab, tokens)

    def rewrite(self) -> Rewrite | None:
        return next_rewrite(self._lab)

    def choices(self) -> None:
        return None

    def stop_reason(self) -> str | None:
        if reason := self._limit_reached(paid=False):
            return reason
        if self._lab.session.transcript.steps_so_far() - self._idle_since >= _MOST_IDLE_STEPS:
            return NO_EXPERIMENTS
        refusals = self._state.streak("refused") if self._settings.experiments is None else 0
        if refusals >= _MOST_REFUSALS and self._lab.session.transcript.steps_so_far() > self._first_step:
            return f"the last {refusals} experiments were refused"
        return None

    def _limit_reached(self, paid: bool) -> str | None:
        """With `paid`, the idea has been paid for, so it is at least evaluated if the budget allows that much."""
        lab, state, settings = self._lab, self._state, self._settings
        if settings.target is not None and not beats(settings.target * settings.sign, state.evidence.level):
            return "--target is reached" if state.kept else "the original already meets --target"
        if lab.plan.most_experiments is not None and len(state.experiments) >= lab.plan.most_experiments:
            return f"the limit of {count(lab.plan.most_experiments, 'experiment')} is reached"
        if paid:
            limit = lab.short_of(1)
        else:
            reserve = lab.session.budget.call_seconds + lab.plan.ablation_seconds(len(state.kept), state.evidence.noisy)
            limit = lab.short_of(lab.plan.keep_evaluations(state.evidence), reserve)
        return limit and f"{limit} leaves no room for another experiment"

    def _show_latest(self) -> None:
        experiment, budget = self._state.experiments[-1], self._lab.session.budget
        cost = (budget.usage.cost_usd or 0) + budget.other_cost if budget.other_cost else budget.usage.cost_usd
        self._lab.session.progress.row(
            experiment=str(experiment.number),
            verdict=experiment.verdict,
            metric=figure(experiment.value),
            tokens=f"{budget.usage.total_tokens:,}",
            cost=dollars(cost),
            idea=experiment.hypothesis,
            reason=experiment.reason,
        )
