"""The model's prompt, its tools and its stop rule."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field

from onward.agent.job import Job
from onward.agent.session import Session
from onward.agent.tools import Listed, function_tool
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
from onward.study.drafts import MOST_ASKED_PAIRS, Candidate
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
_NEEDS = {"edits": "edits", "builds_on": "edits", "params": "params", "ranges": "params", "pairs": "noisy"}
"""An argument of `run_experiment` is shown only in a study that has a use for it, since each prompt pays for it."""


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
        has = {"edits": settings.edit and FORMS, "params": bool(settings.param), "noisy": study.plan.evidence.noisy}
        self.instructions = render(__package__, "instructions", **has)
        longest = duration(study.plan.longest_seconds)
        self.task = render(__package__, "task", settings=settings, longest=longest, compares=study.plan.compares)
        self.correction = render(__package__, "correction")
        self.pause_seconds = study.plan.seconds + study.plan.other_seconds
        others = [function_tool(each, repeatable=True) for each in (*self._reader.tools(), self.history)]
        experiment = function_tool(self.run_experiment, repeatable=True, description=render(__package__, "tool", **has))
        for argument, needed in _NEEDS.items():
            if not has[needed]:
                del experiment.schema.parameters["properties"][argument]
        self.tools = [experiment, *others]

    def run_experiment(
        self,
        call: ToolCall,
        hypothesis: str,
        edits: Listed[Edit] | None = None,
        builds_on: list[int] | None = None,
        params: dict[str, Any] | None = None,
        ranges: dict[str, str] | None = None,
        pairs: Annotated[int, Field(ge=0, le=MOST_ASKED_PAIRS)] | None = None,
        notes: str = "",
    ) -> str:
        study = self._study
        if not study.knows(call.key):  # Else it was cut short later.
            if reason := study.limit_reached(paid=True):
                raise ToolError(f"Not run: {reason}.")
            if edits is None and not builds_on and not self._settings.param:
                raise ToolError("Wrong arguments for run_experiment. Give edits or builds_on.")
            if ranges and not (edits or builds_on or params):
                with suppress(KeyError, ValueError):  # The study says what is wrong with them.
                    params = draw(study, ranges)
            candidate = Candidate(
                hypothesis,
                edits or (),
                builds_on=builds_on or (),
                pairs=pairs or 0,
                params=params or {},
                ranges=ranges or {},
                notes=notes,
                source="model",
            )
            study.submit(candidate, call.key)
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
