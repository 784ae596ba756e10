"""The model's prompt, its tools and its stop rule."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from onward.agent.job import Job
from onward.agent.session import Session
from onward.agent.tools import Listed, function_tool
from onward.errors import ToolError
from onward.formats.figures import count, duration
from onward.formats.templates import fenced, render
from onward.journal.records import ToolCall
from onward.librarian.finder import Finder
from onward.librarian.pointers import Pointer
from onward.librarian.reading import Reader
from onward.models.tokens import text_tokens
from onward.proposers.model.diffs import diff_of, near_misses
from onward.proposers.model.knowledge import Knowledge
from onward.proposers.model.reference import reference
from onward.proposers.model.scratch import Scratch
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
_LEAST_FOR_A_SCRATCH_COPY = 7000
"""With fewer tokens beside the goal, the tools that go with it would take too much of each prompt."""
_MOST_IDLE_STEPS, _REMINDER_STEPS = 50, 15
_LARGE_CARD_TOKENS, _LARGE_CARD = 12_000, 3
_PROFILE_TOKENS, _LARGE_PROFILE = 3000, 2
_MOST_DIFF_TOKENS = 8000
_MOST_REFUSALS = 25
_MOST_FOUND = 8
_CONSIDERED, _LEADS = 30, 5
_TINY_FILES, _TINY_BYTES = 20, 20_000
_NEEDS = {"edits": "edits", "builds_on": "edits", "params": "params", "ranges": "params", "pairs": "pairs"}
_NEEDS |= {"scratch": "scratch", "learned": "scratch"}
"""An argument of `run_experiment` is shown only in a study that has a use for it, since each prompt pays for it."""


class ExperimentJob(Job):
    """A job for the agent loop, whose `run_experiment` tool submits to the study."""

    def __init__(self, study: Study, session: Session, scratch: Scratch, finder: Finder | None) -> None:
        self._study, self._session, self._scratch, self._finder = study, session, scratch, finder
        self._state, self._settings = study.state, (settings := study.settings)
        self._knowledge = Knowledge(study)
        self._first_step = self._idle_since = session.transcript.steps_so_far()
        self.submitted = 0
        room = session.budget.ceiling - text_tokens(settings.goal)
        has_scratch = bool(settings.edit) and room >= _LEAST_FOR_A_SCRATCH_COPY
        has = {"edits": settings.edit and FORMS, "params": bool(settings.param), "noisy": study.plan.evidence.noisy}
        has |= {
            "scratch": has_scratch,
            "shell": has_scratch and scratch.has_shell,
            "provisional": study.plan.provisional,
            # Against a clock, a model spends half of its time on proving trifles, which the pool does as it thinks.
            "pairs": study.plan.evidence.noisy and not settings.max_time,
        }
        self.instructions = render(__package__, "instructions", **has)
        longest = duration(study.plan.longest_seconds)
        stakes = study.plan.stakes() if has_scratch else None
        known = {"compares": study.plan.compares, "duets": study.plan.baseline.duet}
        self.task = render(__package__, "task", settings=settings, longest=longest, stakes=stakes, **known)
        self.correction = render(__package__, "correction")
        self.pause_seconds = study.plan.seconds + study.plan.other_seconds

        experiment = function_tool(self.run_experiment, repeatable=True, description=render(__package__, "tool", **has))
        for argument, needed in _NEEDS.items():
            if not has[needed]:
                del experiment.schema.parameters["properties"][argument]
        needs_no_search = not session.models.librarian and _is_tiny(study.project)
        reader = Reader(study.project, lambda: scratch.edits.tree, None if needs_no_search else finder, self._note_read)
        others: list[Callable[..., str]] = [self.history, *([self.profile] if has_scratch else [])]
        self.tools = [experiment, *reader.tools(), *(function_tool(each, repeatable=True) for each in others)]
        if has["shell"]:
            about = render(__package__, "shell", limit=duration(scratch.seconds), builds=bool(settings.build), **known)
            self.tools.append(function_tool(self.shell, repeatable=True, description=about))
        if has_scratch:
            self.tools.append(function_tool(self.edit, repeatable=True))

    def run_experiment(
        self,
        call: ToolCall,
        hypothesis: str,
        edits: Listed[Edit] | None = None,
        scratch: bool | None = None,
        builds_on: list[int] | None = None,
        params: dict[str, Any] | None = None,
        ranges: dict[str, str] | None = None,
        pairs: Annotated[int, Field(ge=0, le=MOST_ASKED_PAIRS)] | None = None,
        notes: str = "",
        learned: Listed[str] | None = None,
    ) -> str:
        study = self._study
        if not study.knows(call.key):  # Else it was cut short later.
            if reason := study.limit_reached(paid=True):
                raise ToolError(f"Not run: {reason}.")
            if scratch is None and not (edits or builds_on or params or ranges):
                scratch = bool(self._scratch.status())  # It can have meant nothing else.
            if edits is None and not (scratch or builds_on or self._settings.param):
                raise ToolError("Wrong arguments for run_experiment. Give edits or builds_on.")
            if ranges and not (edits or scratch or builds_on or params):
                with suppress(KeyError, ValueError):  # The study says what is wrong with them.
                    params = dict(draw(study, ranges) or {})
            candidate = Candidate(
                hypothesis,
                () if scratch else edits or (),
                change=self._scratch.change(edits or (), builds_on or ()) if scratch else None,
                builds_on=builds_on or (),
                pairs=pairs or 0,
                params=params or {},
                ranges=ranges or {},
                notes=notes,
                source="model",
            )
            self._knowledge.learn(learned or ())
            self._scratch.close()
            study.submit(candidate, call.key)
            self.submitted += 1
            self._idle_since = self._session.transcript.steps_so_far()
        study.wait_for_a_worker()
        experiment = study.state.by_key.get(call.key)
        return card.result(study.ledger, experiment) if experiment else _UNDER_WAY

    def shell(self, call: ToolCall, command: str) -> str:
        output = self._scratch.run(call, command)
        self._knowledge.note_printed(self._scratch.edits.tree, command, output)
        return output + self._reminder()

    def edit(
        self, call: ToolCall, edits: Listed[Edit] | None = None, builds_on: list[int] | None = None, reset: bool = False
    ) -> str:
        """Edit the scratch copy, all or none, in the forms that run_experiment takes. builds_on: earlier experiments
        whose edits go in first. reset: first go back to the best code."""
        return self._scratch.edit(call, edits or (), builds_on or (), reset) + self._reminder()

    def profile(self, call: ToolCall, focus: str = "") -> str:
        """Where the benchmark spends its time, with the scratch copy's edits: functions, callers, counts and hot lines.
        focus: a function or a file, for more on it."""
        scale = min(call.result_tokens / _PROFILE_TOKENS, _LARGE_PROFILE)
        edits = self._scratch.edits
        return self._study.profile(focus, tree=edits.tree if edits.tree != edits.base else None, scale=scale)

    def history(self, query: str = "", number: int | None = None) -> str:
        """Search all earlier experiments by words, or get one by number with its diff and log."""
        experiments = self._state.experiments
        if number is not None:
            if not 1 <= number <= len(experiments):
                raise ToolError(f"There is no experiment {number}; there are {len(experiments)} so far.")
            experiment = experiments[number - 1]
            result = card.result(self._study.ledger, replace(experiment, patch=""), scale=6, hypothesis=True)
            return f"{result}\n{fenced(diff, 'diff')}" if (diff := diff_of(self._study, experiment)) else result
        found = self._study.ledger.search(query, _MOST_FOUND) if query.strip() else experiments[-_MOST_FOUND:]
        return "\n".join(card.line(each, 200) for each in found) or "No experiment matches."

    def topic(self) -> str:
        return f"experiment {self._state.proposed + 1}"

    def reference(self, tokens: int) -> str:
        return reference(self._study, self._knowledge.ranges(self._state.base), self.leads, tokens)

    def card(self, tokens: int) -> str:
        """The study's card, and then as much of what the model carries over as there is room for."""
        for scale in (_LARGE_CARD if tokens >= _LARGE_CARD_TOKENS else 1, 1, 0.6, 0.3, 0.1):
            if text_tokens(text := self._study.card(scale)) <= tokens:
                break
        left = tokens - text_tokens(text) - 50
        own = render(
            __package__,
            "carried",
            learned=self._knowledge.learned(left // 2),
            kept=self._scratch.kept_files(),
            scratch=self._scratch.status(),
            time_left=self._time_left(),
        )
        diffs = near_misses(self._study, min(left - text_tokens(own), _MOST_DIFF_TOKENS))
        return "\n\n".join(filter(None, [text, diffs, own]))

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

    def _time_left(self) -> str:
        seconds = self._study.seconds_for_ideas()
        return duration(max(seconds, 0)) if seconds < math.inf else ""

    def _note_read(self, pointer: Pointer) -> None:
        self._knowledge.note_read(self._scratch.edits.tree, pointer)

    def _reminder(self) -> str:
        left = _MOST_IDLE_STEPS - (self._session.transcript.steps_so_far() - self._idle_since)
        return f"\nRun an experiment within {count(left, 'step')}, or the run ends." if left <= _REMINDER_STEPS else ""


def _is_tiny(project: Project) -> bool:
    """A few reads then show all of the project, and `find_code` would only lengthen each prompt."""
    return len(project.snapshot) <= _TINY_FILES and project.store.size(project.original) <= _TINY_BYTES
