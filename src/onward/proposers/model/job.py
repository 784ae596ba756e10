"""The model's prompt, its tools and its stop rule."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from onward.agent.job import Job
from onward.agent.session import Session
from onward.agent.tools import Listed, Tool, function_tool
from onward.config.optimize import OptimizeSettings
from onward.errors import ToolError
from onward.formats.figures import duration
from onward.formats.templates import render
from onward.journal.records import ToolCall
from onward.librarian.finder import Finder
from onward.librarian.pointers import Pointer
from onward.librarian.reading import Reader
from onward.models.tokens import text_tokens
from onward.proposers.model.reference import reference
from onward.proposers.sampler import draw
from onward.study import card
from onward.study.drafts import Candidate
from onward.study.study import Study
from onward.workspace.edits import FORMS, Edit
from onward.workspace.project import Project

FIXED_TOKENS = 1500
"""About what the instructions, the tools and a task without a goal take of each prompt."""
NO_EXPERIMENTS = "the model stopped proposing experiments"
_UNDER_WAY = "It is being evaluated. A later card will have its verdict."
_MOST_IDLE_STEPS = 50
_MOST_REFUSALS = 25
_MOST_FOUND = 8
_CONSIDERED, _LEADS = 30, 5
_TINY_FILES, _TINY_BYTES = 20, 20_000


class ExperimentJob(Job):
    """A job for the agent loop, whose `run_experiment` tool submits to the study."""

    def __init__(self, study: Study, session: Session, finder: Finder | None) -> None:
        self._study, self._session, self._finder = study, session, finder
        self._state, self._settings = study.state, (settings := study.settings)
        most_read = (session.budget.ceiling - FIXED_TOKENS) // 5
        needs_no_search = not session.models.librarian and _is_tiny(study.project)
        self._reader = Reader(study.project, lambda: study.state.base, most_read, None if needs_no_search else finder)
        self._first_step = self._idle_since = session.transcript.steps_so_far()
        self.submitted = 0
        self.instructions = render(__package__, "instructions", edits=bool(settings.edit), params=bool(settings.param))
        longest = duration(study.plan.longest_seconds)
        self.task = render(__package__, "task", settings=settings, longest=longest, compares=study.plan.compares)
        self.correction = render(__package__, "correction")
        self.pause_seconds = study.plan.seconds + study.plan.other_seconds
        others = [function_tool(each, repeatable=True) for each in (*self._reader.tools(), self.history)]
        self.tools = [experiment_tool(settings, self.propose), *others]

    def propose(
        self,
        call: ToolCall,
        hypothesis: str,
        notes: str,
        edits: Sequence[Edit],
        values: Mapping[str, object],
        ranges: Mapping[str, str],
    ) -> str:
        study = self._study
        if not study.knows(call.key):  # Else it was cut short later.
            if reason := study.limit_reached(paid=True):
                raise ToolError(f"Not run: {reason}.")
            if ranges and not edits and not values:
                with suppress(KeyError, ValueError):  # The study says what is wrong with them.
                    values = draw(study, ranges) or {}
            study.submit(
                Candidate(hypothesis, edits, params=values, ranges=ranges, notes=notes, source="model"), call.key
            )
            self.submitted += 1
            self._idle_since = self._session.transcript.steps_so_far()
        study.wait_for_a_worker()
        experiment = study.state.by_key.get(call.key)
        return card.result(study.ledger, experiment) if experiment else _UNDER_WAY

    def history(self, query: str = "", number: int | None = None) -> str:
        """Search all earlier experiments by words, or get one by number with its diff and log."""
        experiments = self._state.experiments
        if number is not None:
            if not 1 <= number <= len(experiments):
                raise ToolError(f"There is no experiment {number}; there are {len(experiments)} so far.")
            return card.result(self._study.ledger, experiments[number - 1], scale=6, hypothesis=True)
        found = self._study.ledger.search(query, _MOST_FOUND) if query.strip() else experiments[-_MOST_FOUND:]
        return "\n".join(card.line(each, 200) for each in found) or "No experiment matches."

    def topic(self) -> str:
        return f"experiment {self._state.proposed + 1}"

    def reference(self, tokens: int) -> str:
        return reference(self._study, self._reader, self._session.transcript, self.leads, tokens)

    def card(self, tokens: int) -> str:
        for scale in (1, 0.6, 0.3, 0.1):
            if text_tokens(text := self._study.card(scale)) <= tokens:
                break
        return text

    def stop_reason(self) -> str | None:
        if reason := self._study.limit_reached():
            return reason
        steps = self._session.transcript.steps_so_far()
        if steps - self._idle_since >= _MOST_IDLE_STEPS:
            return NO_EXPERIMENTS
        refusals = self._state.streak("refused") if self._settings.experiments is None else 0
        if refusals >= _MOST_REFUSALS and steps > self._first_step:
            return f"the last {refusals} experiments were refused"
        return None

    def leads(self) -> list[Pointer]:
        """The editable code that the goal speaks of, where no profile says where to look."""
        goal = "\n".join([self._settings.goal, *self._session.transcript.instructions()]).strip()
        if not self._finder or not goal or self._state.hot:
            return []
        found = self._finder.suggest(self._state.base, goal, _CONSIDERED)
        return [each for each in found if each.path in self._study.project.editable][:_LEADS]


def _is_tiny(project: Project) -> bool:
    """A few reads then show all of the project, and `find_code` would only lengthen each prompt."""
    return len(project.snapshot) <= _TINY_FILES and project.store.size(project.original) <= _TINY_BYTES


Propose = Callable[[ToolCall, str, str, Sequence[Edit], Mapping[str, object], Mapping[str, str]], str]


def experiment_tool(settings: OptimizeSettings, propose: Propose) -> Tool:
    def editing(call: ToolCall, hypothesis: str, edits: Listed[Edit], notes: str = "") -> str:
        return propose(call, hypothesis, notes, list(edits), {}, {})

    def tuning(
        call: ToolCall,
        hypothesis: str,
        edits: Listed[Edit] | None = None,
        params: dict[str, Any] | None = None,
        ranges: dict[str, str] | None = None,
        notes: str = "",
    ) -> str:
        return propose(call, hypothesis, notes, list(edits or ()), params or {}, ranges or {})

    description = render(__package__, "tool", edits=settings.edit and FORMS, params=bool(settings.param))
    function = tuning if settings.param else editing
    tool = function_tool(function, repeatable=True, name="run_experiment", description=description)
    if not settings.edit:
        del tool.schema.parameters["properties"]["edits"]
    return tool
