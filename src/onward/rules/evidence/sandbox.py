"""A throwaway copy of the tools, on which calls can be made that a recording lacks."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace
from typing import Any

from onward.rules.evidence.cases import Case
from onward.rules.evidence.errors import essence, is_error, reads_as_error
from onward.rules.evidence.redaction import Redactor
from onward.rules.grammar.policy import Policy
from onward.rules.grammar.rules import Blocker, ErrorReply
from onward.rules.graph.graph import Graph, Invocation
from onward.rules.graph.look_ups import look_ups
from onward.rules.graph.planner import MOST_STEPS
from onward.rules.graph.state import MOST_REPLY_CHARS, StateSnapshot

CanarySandbox = Callable[[], AbstractContextManager[Callable[[str, dict[str, Any]], object]]]
"""Opens a fresh copy of the tools, in which nothing matters. A call that fails raises, or replies with an error."""
_MOST_INFORMED = 60


class Success(str):
    """The reply of a sandbox that has a flag for errors, and did not set it."""


class ToolCopy:
    """Answers what a call would have got at some point of a recorded episode. Each answer is fetched once."""

    def __init__(self, sandbox: CanarySandbox, policy: Policy) -> None:
        self._sandbox, self._policy = sandbox, policy
        self._answers: dict[tuple[str, ...], tuple[str, bool]] = {}

    def answer(self, call: Invocation, earlier: Sequence[Invocation], graph: Graph) -> tuple[str, bool]:
        """The reply after the `earlier` calls, and whether it is an error."""
        key = tuple(each.key() for each in (*earlier, call))
        if key not in self._answers:
            with self._sandbox() as run:
                self._answers[key] = [self._outcome(run, each, graph) for each in (*earlier, call)][-1]
        return self._answers[key]

    def look_up(self, call: Invocation, known: StateSnapshot, graph: Graph) -> str | None:
        """The reply, unless it is an error."""
        changes = [Invocation(*each) for each in known.history() if not graph.operator(each[0]).read_only]
        reply, failed = self.answer(call, changes, graph)
        return None if failed else reply

    def informed(self, rule: Blocker, cases: Sequence[Case], graph: Graph) -> list[Case]:
        """The cases as they would be had the rule's look-ups been made before each."""
        chosen = sorted((case for case in cases[::-1] if not case.anonymous), key=lambda case: not case.failed)
        better = {case: self._informed(rule, case, graph) for case in chosen[:_MOST_INFORMED]}
        return [better.get(case, case) for case in cases]

    def _informed(self, rule: Blocker, case: Case, graph: Graph) -> Case:
        view, tried = case.view, list[Invocation]()
        while len(tried) < MOST_STEPS and case.call.tool == rule.tool:
            steps = (each for each in look_ups(graph, rule, case.call, view) if not each.has_blanks)
            if (step := next((each for each in steps if each not in tried), None)) is None:
                break
            tried.append(step)
            if (reply := self.look_up(step, view, graph)) is not None:
                view = view.after(step.tool, step.arguments, reply, read_only=True)
        return case if view is case.view else replace(case, view=view)

    def _outcome(
        self, run: Callable[[str, dict[str, Any]], object], call: Invocation, graph: Graph
    ) -> tuple[str, bool]:
        try:
            reply = run(call.tool, deepcopy(call.arguments))
        except Exception as error:
            return essence(f"{type(error).__name__}: {error}"), True
        text = json.dumps(reply, default=str) if isinstance(reply, dict | list) else str(reply)
        worded = not isinstance(reply, Success) and reads_as_error(text)
        failed = worded or is_error(text, self._policy, graph.of(call.tool, ErrorReply))
        return Redactor().reply(call.tool, text[:MOST_REPLY_CHARS], failed=failed), failed
