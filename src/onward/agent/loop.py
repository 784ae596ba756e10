"""The loop that every job runs on.

    reason -> tools -> check -> end
      ^------------------'

The graph's state is only a cursor. Everything else is in the journal, so a run can go on from any node.
"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from onward.agent.guarded import GuardedTools, for_job
from onward.agent.job import Job
from onward.agent.prompt import Prompter
from onward.agent.session import Session
from onward.agent.tools import function_tool
from onward.errors import BudgetReached, ContextOverflow, OnwardError, ToolError
from onward.formats.secrets import redact
from onward.journal.records import Message, Reply, ToolCall
from onward.memory.recall import DESCRIPTION, Recall
from onward.memory.steps import RECALL, Exchange
from onward.models.protocol import InvalidRequest, Refused, Request, ToolSchema
from onward.models.replies import as_declared
from onward.models.retries import masked
from onward.models.small import Scaffold, adapted
from onward.models.tokens import shortened, text_tokens

MOST_CORRECTIONS = 3
MOST_REFUSALS = 4
ANSWERED = "the model answered"
NO_TOOL_CALLS = "the model kept replying without a tool call"
_NO_TEXT = "the model kept sending empty replies"
_REFUSED = "the model refused"
"""How such a reason begins."""
STUCK = "the model kept repeating a call that fails"
_PAUSED = "the caller has what it waited for"
_EMPTY = "Your reply was empty. Go on with the task, or give your answer."
_ANOTHER_IDEA = "Your last reply was refused. Drop what you were about to try, and go on with a different idea."
_CUT_SHORT = "This call was interrupted, and may or may not have taken effect. Check before you repeat it."


class Cursor(TypedDict):
    stop: str | None


def _never() -> bool:
    return False


class AgentLoop:
    """Takes a job through steps of reasoning, tool calls and checks, until it is done or reaches a limit."""

    def __init__(
        self, job: Job, session: Session, rules: GuardedTools | None = None, scaffold: Scaffold | None = None
    ) -> None:
        self._job = job
        self._rules = rules
        self._session = session
        self._transcript = session.transcript
        scaffold = scaffold or Scaffold()
        metered = session.metered(session.models.main, session.role)  # Beneath the adapter, so it sees the real calls.
        self._model = adapted(metered, scaffold.also_offering(self._may_recall))
        self._recall = Recall()
        recall = function_tool(self.recall, repeatable=True, description=DESCRIPTION)
        tools = [*job.tools, recall] if job.tools else []
        self._tools = {tool.schema.name: tool for tool in tools}
        schemas = (*(tool.schema for tool in tools), *(rules.tasks if rules else ()))
        self._prompter = Prompter(job, schemas, session)
        self._closing: str | None = None
        if not self._can_go_on(schemas):
            self._prompter.reopen()
        self._until: Callable[[], bool] = _never
        self._graph = self._compiled()

    def _compiled(self) -> CompiledStateGraph[Cursor]:
        graph = StateGraph(Cursor)
        graph.add_node("reason", self.reason)
        graph.add_node("tools", self.tools)
        graph.add_node("check", self.check)
        graph.add_edge(START, "tools")  # A resumed run may have calls left, and a new one may be done already.
        graph.add_conditional_edges("reason", lambda state: END if state["stop"] else "tools")
        graph.add_edge("tools", "check")
        graph.add_conditional_edges("check", lambda state: END if state["stop"] else "reason")
        return graph.compile()

    def run(self) -> str:
        """The whole job, with its closing step. Returns the reason why it stopped."""
        budget = self._session.budget
        budget.reserving = self._job.closing is not None
        with closing(self):
            stop = self.advance()
            is_open = not self._job.stop_reason() and not stop.startswith(_REFUSED)
            if self._job.closing and is_open and budget.has_steps_after(self._steps - 1):
                self._closing = self._job.closing
                self.check(self.tools(self.reason(Cursor(stop=None))))
        return stop

    def advance(self, until: Callable[[], bool] = _never) -> str:
        """Take steps until something says stop, or `until` holds after one. It can be called again to go on."""
        self._until = until
        return str(self._graph.invoke(Cursor(stop=None), {"recursion_limit": sys.maxsize})["stop"])

    def close(self) -> None:
        self._recall.close()

    def reason(self, state: Cursor) -> Cursor:
        self._session.require_disk_space()
        refusals = 0
        while True:
            try:
                self._transcript.add_step(self._steps + 1, self._reply().message)
                return state
            except BudgetReached as reached:
                return Cursor(stop=str(reached))
            except Refused as refusal:
                refusals += 1
                # A task that ends in an answer has no other idea to move on to.
                if self._job.correction is None:
                    return Cursor(stop=f"{_REFUSED}: {str(refusal).rstrip('.')}")
                if refusals == MOST_REFUSALS:
                    return Cursor(stop=f"{_REFUSED} {refusals} times in a row: {str(refusal).rstrip('.')}")
                self._session.progress.warn(f"{refusal} Asking for a different idea.")
                self._prompter.reopen(_ANOTHER_IDEA)

    def tools(self, state: Cursor) -> Cursor:
        if step := self._transcript.last_step():
            for call in self._transcript.unanswered(step.reply):
                tokens = self._room_for(call, step.reply)
                try:
                    text, is_error = self._carry_out(replace(call, result_tokens=tokens)), False
                except ToolError as error:
                    text, is_error = f"Error: {error}", True
                result = Message("tool", redact(text), call_id=call.call_id, is_error=is_error)
                self._transcript.answer(call, shortened(result, step.number, tokens))
        return state

    def check(self, state: Cursor) -> Cursor:
        step = self._transcript.last_step()
        prose = step is not None and not step.reply.tool_calls
        correction = self._job.correction or (_EMPTY if step and _is_empty(step.reply) else None)
        stop = ANSWERED if prose and correction is None else None
        if step and not step.finished:
            with self._transcript.transaction():
                self._transcript.finish_step(step.number)
                self._session.save_time()
                if prose and correction:
                    self._transcript.append(Message("user", correction))
                    latest = [each.reply for each in self._transcript.last_steps(MOST_CORRECTIONS + 1)]
                    if sum(not each.tool_calls for each in latest) > MOST_CORRECTIONS:
                        stop = _NO_TEXT if all(map(_is_empty, latest)) else NO_TOOL_CALLS
        if self._rules:
            self._rules.learn()
            stop = stop or (STUCK if self._rules.stuck else None)
        spent = not self._session.budget.has_steps_after(self._steps)
        stop = stop or self._job.stop_reason() or ("--max-steps is reached" if spent else None)
        return Cursor(stop=stop or (_PAUSED if self._until() else None))

    def recall(self, call: ToolCall, query: str = "", step: int | None = None, start: int = 0) -> str:
        for exchange in self._transcript.exchanges(self._recall.last):
            self._recall.add(Exchange(*exchange))
        return self._recall.answer(query, step, start, call.result_tokens)

    @property
    def _steps(self) -> int:
        return self._transcript.steps_so_far()

    def _room_for(self, call: ToolCall, reply: Message) -> int:
        """An equal share of what the step's earlier results have left. A read leaves the rest only half of theirs."""
        room, calls = self._prompter.result_tokens(), reply.tool_calls
        results = list(filter(None, map(self._transcript.result, calls)))
        left = room - sum(text_tokens(each.shown) for each in results)
        later = len(calls) - len(results) - 1
        share = max(left // (later + 1), 1)
        return (
            max(left - later * (share // 2), 1) if call.name in self._tools and self._tools[call.name].pages else share
        )

    def _may_recall(self) -> ToolSchema | None:
        """The tool, once there is something to recall."""
        conversation = self._transcript.conversation()
        assert conversation
        shed = conversation.summary.shown or any(each.shown_chars is not None for each in conversation.messages)
        return self._tools[RECALL].schema if shed and not self._closing else None

    def _can_go_on(self, schemas: tuple[ToolSchema, ...]) -> bool:
        """With the conversation that an earlier process left. Thinking is signed together with the tools."""
        step = self._transcript.last_step()
        if step is None:
            return True
        shown = masked(Request((), schemas)).schemas() if self._model.info.native_tools else None
        return not _is_empty(step.reply) and self._transcript.tools_shown(step.reply) == json.loads(shown or "[]")

    def _reply(self) -> Reply:
        try:
            return self._ask()
        except ContextOverflow:
            pass  # The next prompt is tighter.
        except InvalidRequest as error:
            if not self._steps:
                raise
            # The options have served before, so the fault is in the conversation, and would be in each later prompt.
            self._session.progress.note(f"Opening a new conversation. {str(error).rpartition(' Check ')[0]}")
            self._prompter.reopen()
        return self._ask()

    def _ask(self) -> Reply:
        request = self._prompter.request(self._closing)
        if self._closing:  # Only now, so that a summary could not spend what was held back.
            self._session.budget.reserving = False
        self._session.progress.doing("Asking the model")
        try:
            return self._model.reply(request)
        except ContextOverflow:
            self._prompter.overflowed(request)
            raise

    def _carry_out(self, call: ToolCall) -> str:
        tool = self._tools.get(call.name)
        if isinstance(call.arguments, str):
            raise ToolError("The arguments are not a JSON object. If your reply was cut off, send a shorter one.")
        if tool:
            call = replace(call, arguments=as_declared(call.arguments, tool.schema.parameters))
        if self._transcript.was_started(call) and not (tool and tool.repeatable):
            raise ToolError(_CUT_SHORT)
        return self._rules.run(call, self._send) if self._rules and call.name != RECALL else self._send(call)

    def _send(self, call: ToolCall) -> str:
        if call.name not in self._tools:
            raise ToolError(f"There is no tool {call.name!r}. The tools are: {', '.join(self._tools)}.")
        self._transcript.start_call(call)
        return self._tools[call.name].run(call)


def _is_empty(reply: Message) -> bool:
    """Or only thinking."""
    return not reply.tool_calls and not reply.text.strip()


@contextmanager
def open_loop(job: Job, session: Session, scaffold: Scaffold | None = None) -> Iterator[AgentLoop]:
    """For one of Onward's own jobs, under its rulebook."""
    with for_job(session, job.tools) as rules, closing(AgentLoop(job, session, rules, scaffold)) as loop:
        yield loop


def run_job(job: Job, session: Session, scaffold: Scaffold | None = None) -> str:
    """From start to end. Returns the reason why it stopped."""
    with open_loop(job, session, scaffold) as loop:
        reason = loop.run()
    if session.run.parent_id is None:
        require_replies(reason)
    return reason


def require_replies(reason: str) -> None:
    """A run fails if the `reason` for its stop is that the model only refused, or said nothing."""
    if reason.startswith((_REFUSED, _NO_TEXT)):
        raise OnwardError(f"There is no result, since {reason}. Reword the task, or resume with another --model.")
