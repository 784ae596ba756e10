"""`RulesMiddleware`: a rulebook for a LangChain agent, or for a LangGraph `ToolNode`."""

import logging
import threading
import weakref
from collections.abc import Awaitable, Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, cast

from langchain.agents.middleware import AgentMiddleware, ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from onward.errors import ToolError, UsageError
from onward.middleware import content, tasks
from onward.middleware.archive import name_of
from onward.rules.graph.graph import Invocation
from onward.rules.graph.operators import ToolSpec, operator_from
from onward.rules.live.arbitration import Decision
from onward.rules.live.episode import Episode
from onward.rules.live.tasks import adrive, drive
from onward.rules.rulebook import Rulebook

Result = ToolMessage | Command[Any]
Response = ModelResponse[Any] | ExtendedModelResponse[Any]
Steps = Generator[ToolCallRequest, Result, Result]
_log = logging.getLogger("onward")
_MOST_KEPT = 256
_SCRATCHPAD = "__pregel_scratchpad"


class RulesMiddleware(AgentMiddleware[Any, Any, Any]):
    """Repairs or stops tool calls that are known to fail, and learns from them. Takes a `Rulebook` or a name."""

    def __init__(self, rulebook: Rulebook | str) -> None:
        self.rulebook = rulebook if isinstance(rulebook, Rulebook) else Rulebook(rulebook)
        weakref.finalize(self, self.rulebook.catch_up if self.rulebook is rulebook else self.rulebook.close)
        self._lock = threading.Lock()
        self._episodes: dict[str, tuple[Episode, object]] = {}
        """Each with the id of its latest message from a person."""
        self._as_asked: dict[str | None, tuple[Invocation, Invocation]] = {}
        """For a repaired call's id, the call as the model made it and as it was repaired."""
        self._described: dict[str, BaseTool] = {}

    def tool_node(self, tools: Sequence[BaseTool | Callable[..., Any]], **options: Any) -> ToolNode:
        """`ToolNode(tools, **options)` under the rulebook, for a graph that you build yourself."""
        if isinstance(tools, ToolNode):
            raise UsageError("tool_node takes what ToolNode takes. Write rules.tool_node(tools) in its place.")
        return ToolNode(
            tools,
            wrap_tool_call=lambda request, handler: drive(self._steps(request, own_graph=True), handler),
            awrap_tool_call=lambda request, handler: adrive(self._steps(request, own_graph=True), handler),
            **options,
        )

    def tasks(self) -> list[dict[str, Any]]:
        """The rulebook's tasks, to bind beside your tools. `create_agent` gets them by itself."""
        described = (
            {"name": task.name, "description": task.description, "parameters": task.parameters}
            for task in self.rulebook.tasks()
        )
        return [{"type": "function", "function": each} for each in described]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> Response:
        return drive(self._turn(request), handler)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> Response:
        return await adrive(self._turn(request), handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]) -> Result:
        return drive(self._steps(request, own_graph=False), handler)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        return await adrive(self._steps(request, own_graph=False), handler)

    def _turn(self, request: ModelRequest[Any]) -> Generator[ModelRequest[Any], ModelResponse[Any], Response]:
        """While a task is under way, its next step takes the place of the model's reply."""
        self._describe([tool for tool in request.tools if isinstance(tool, BaseTool)])
        if offered := self.tasks():
            request = request.override(tools=[*request.tools, *offered])
        messages = _messages(request.state)
        if held := tasks.held_reply(messages):
            return self._verified(request, ModelResponse([held]), messages)
        if not tasks.under_way(messages):
            asking = request.override(messages=tasks.without_steps(request.messages))
            return self._verified(request, self._repaired(request, (yield asking)), messages)
        outcome = tasks.advance(messages, self._episode(messages, ensure_config(), None, own_graph=False))
        if isinstance(outcome, AIMessage):
            return self._repaired(request, ModelResponse([outcome]))
        response = yield request.override(messages=tasks.with_reports(request.messages, outcome))
        update = {"messages": [*tasks.removals(messages), *outcome]}
        return ExtendedModelResponse(self._repaired(request, response), Command(update=update))

    def _verified(
        self, request: ModelRequest[Any], response: ModelResponse[Any], messages: list[BaseMessage]
    ) -> Response:
        """A look-up is a tool call of its own too, so that whatever asks a person about calls asks about it."""
        reply, step = response.result[-1], None
        if len(response.result) == 1 and isinstance(reply, AIMessage) and reply.tool_calls:
            offered = {tool.name for tool in request.tools if isinstance(tool, BaseTool) and not tool.return_direct}
            with suppress(Exception):  # The check of the call meets it again, and says so.
                step = tasks.step_before(
                    reply, self._episode(messages, ensure_config(), None, own_graph=False), offered
                )
        response = replace(response, result=[step]) if step else response
        removals = tasks.removals(messages)
        return ExtendedModelResponse(response, Command(update={"messages": removals})) if removals else response

    def _repaired(self, request: ModelRequest[Any], response: ModelResponse[Any]) -> ModelResponse[Any]:
        """Calls are repaired here, so that whatever asks a person about them sees what will be sent."""
        offered = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
        for message in response.result:
            for call in message.tool_calls if isinstance(message, AIMessage) else ():
                asked = Invocation(call["name"], call["args"])
                with suppress(Exception):  # The check of the call meets it again, and says so.
                    sent = self.rulebook.repaired(asked)
                    if sent is not asked and sent.tool in offered and asked.tool not in offered - {sent.tool}:
                        self._keep(self._as_asked, call["id"], (asked, sent))
                        call["name"], call["args"] = sent.tool, sent.arguments
        return response

    def _steps(self, request: ToolCallRequest, *, own_graph: bool) -> Steps:
        """`own_graph`: the app has built it, so these calls are all that the middleware sees of it."""
        call = Invocation(request.tool_call["name"], request.tool_call["args"])
        try:
            self._describe([*request.runtime.tools, *filter(None, [request.tool])])
            messages = _messages(request.state)
            episode = self._episode(messages, request.runtime.config, request.tool_call["id"], own_graph=own_graph)
        except Exception as error:
            _log.warning("The rulebook could not check a call of %s, so it goes as it is: %r", call.tool, error)
            return (yield request)
        if request.tool is None and episode.is_task(call.tool):
            if own_graph:
                return (yield from _perform(episode, request))
            return (yield replace(request, tool=tasks.starter(call.tool)))
        asked, sent = self._as_asked.pop(request.tool_call["id"], (call, call))
        asked = asked if sent == call else call  # A person may have edited it since.
        reply = next((each for each in reversed(messages) if isinstance(each, AIMessage)), AIMessage(""))
        if own_graph:
            steps = episode.check_after_steps(asked, lambda: len(reply.tool_calls) <= 1)
            decision = yield from _taking(steps, request)
        else:
            decision = episode.check(asked.tool, asked.arguments, tasks.steps_taken(reply, request.tool_call["id"]))
        if decision.call.tool != call.tool and not own_graph:
            decision = Decision(call)
        result, failed = yield from _attempt(episode, decision, request)
        return tasks.passed(result) if isinstance(result, ToolMessage) and not failed else result

    def _episode(
        self, messages: list[BaseMessage], config: RunnableConfig, call_id: str | None, *, own_graph: bool
    ) -> Episode:
        """A thread is one episode. Without a thread id, the first message stands for it."""
        thread = config.get("configurable", {}).get("thread_id")
        first = (messages[0].id or id(messages[0])) if messages else call_id
        key = name_of(("thread", thread) if thread is not None else ("message", first))
        spoke = next((each.id or id(each) for each in reversed(messages) if isinstance(each, HumanMessage)), None)
        with self._lock:
            if key in self._episodes:
                episode, heard = self._episodes.pop(key)
            else:
                whole = bool(messages) and not any(isinstance(each, ToolMessage) for each in messages)
                episode, heard = self.rulebook.episode(key, whole=whole, past_approval=own_graph), spoke
            self._keep(self._episodes, key, (episode, spoke))
        if heard != spoke:
            episode.forget_failures()
        return episode

    def _describe(self, tools: list[BaseTool]) -> None:
        if new := {tool.name: tool for tool in tools if self._described.get(tool.name) is not tool}:
            self.rulebook.describe(map(_operator, new.values()))
            self._described |= new

    @staticmethod
    def _keep(latest: dict[Any, Any], key: object, value: object) -> None:
        latest[key] = value
        if len(latest) > _MOST_KEPT:
            latest.pop(next(iter(latest)), None)


def _with_call(request: ToolCallRequest, call: Invocation) -> ToolCallRequest:
    named = (tool for tool in (request.tool, *request.runtime.tools) if tool and tool.name == call.tool)
    other = request.tool_call | {"name": call.tool, "args": call.arguments}
    return replace(request, tool_call=other, tool=next(named, None))


def _taking(
    steps: Generator[Invocation, tuple[str, bool | None], Decision], request: ToolCallRequest
) -> Generator[ToolCallRequest, Result, Decision]:
    """The look-ups and the planner's steps, as calls within the request's own."""
    try:
        step = next(steps)
        while True:
            try:
                with _without_answers(request.runtime.config):
                    outcome = _outcome((yield _with_call(request, step)))
            except GraphBubbleUp:
                step = steps.throw(ToolError(f"Nothing, since it needs a person's answer. Call {step.tool} yourself."))
                continue
            except Exception as error:  # The agent did not make this call, and must not be ended by it.
                outcome = f"{type(error).__name__}: {error}", True
            step = steps.send(outcome)
    except StopIteration as done:
        return cast(Decision, done.value)


@contextmanager
def _without_answers(config: RunnableConfig) -> Iterator[None]:
    """Meanwhile `interrupt` always raises, and is not counted.

    LangGraph hands out a person's answers in the order of a node's interrupts. When the node runs again, a step that
    was made is left out, so the agent's own call would get the approval that was given for that step.
    """
    usual = config.get("configurable", {})
    if pad := usual.get(_SCRATCHPAD):
        empty = replace(pad, resume=[], interrupt_counter=lambda: 0, get_null_resume=lambda _: None)
        config["configurable"] = usual | {_SCRATCHPAD: empty}
    try:
        yield
    finally:
        config["configurable"] = usual


def _attempt(
    episode: Episode, decision: Decision, request: ToolCallRequest
) -> Generator[ToolCallRequest, Result, tuple[Result, bool]]:
    """The result, and whether it is an error."""
    if decision.refusal:
        return _reply(request, f"Error: {decision.refusal}", failed=True), True
    call = decision.call
    if (call.tool, call.arguments) != (request.tool_call["name"], request.tool_call["args"]) or decision.repairs:
        request = _with_call(request, call)
    try:
        result = yield request
    except GraphBubbleUp:  # An interrupt, which is no outcome.
        raise
    except Exception as error:
        episode.record(decision, f"{type(error).__name__}: {error}", failed=True)
        raise
    text, said_failed = _outcome(result)
    failed = episode.record(decision, text, failed=said_failed)
    if not isinstance(result, ToolMessage) or not (note := decision.note(failed=failed)):
        return result, failed
    said = result.content
    noted = decision.noted(said, failed=failed) if isinstance(said, str) else [*said, {"type": "text", "text": note}]
    return result.model_copy(update={"content": noted}), failed


def _perform(episode: Episode, request: ToolCallRequest) -> Steps:
    task = episode.perform(Invocation(request.tool_call["name"], request.tool_call["args"]))
    try:
        step = next(task)
        while True:
            result, failed = yield from _attempt(episode, episode.check(step.tool, step.arguments), request)
            if not isinstance(result, ToolMessage):
                return result  # It steers the graph, so the task cannot go on past it.
            step = task.send((_outcome(result)[0], failed))
    except StopIteration as done:
        return _reply(request, done.value[0], failed=done.value[1])


def _outcome(result: object) -> tuple[str, bool | None]:
    """A function that returns a text has no flag for errors. MCP adapters have, and return blocks."""
    messages = [result] if isinstance(result, ToolMessage) else _messages(getattr(result, "update", None))
    reply = next((each for each in messages if isinstance(each, ToolMessage)), None)
    if reply is None:
        return "", False
    return content.record(reply).text, reply.status == "error" or (None if isinstance(reply.content, str) else False)


def _reply(request: ToolCallRequest, text: str, *, failed: bool) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error" if failed else "success")


def _messages(state: Any) -> list[BaseMessage]:
    listed = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    return [each for each in listed if isinstance(each, BaseMessage)] if isinstance(listed, list) else []


def _operator(tool: BaseTool) -> ToolSpec:
    """MCP adapters put a tool's annotations in its metadata."""
    described = convert_to_openai_tool(tool)["function"] | {"annotations": tool.metadata or {}}
    return operator_from(described) or ToolSpec(tool.name)
