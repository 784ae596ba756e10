"""`RulesMiddleware`: a rulebook for a LangChain agent, or for a LangGraph `ToolNode`."""

import asyncio
import logging
import threading
import weakref
from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from onward.errors import UsageError
from onward.middleware import content
from onward.middleware.archive import name_of
from onward.rules.graph.graph import Call
from onward.rules.graph.operators import Operator, operator_from
from onward.rules.live.arbitration import Decision
from onward.rules.live.episode import Episode
from onward.rules.live.steps import adrive, drive
from onward.rules.rulebook import Rulebook

Result = ToolMessage | Command[Any]
Steps = Generator[ToolCallRequest, Result, Result]
_log = logging.getLogger("onward")
_MOST_KEPT = 256


class RulesMiddleware(AgentMiddleware[Any, Any, Any]):
    """Mends or stops tool calls that are known to fail, and learns from those that do. Takes a `Rulebook` or a name."""

    def __init__(self, rulebook: Rulebook | str) -> None:
        self.rulebook = rulebook if isinstance(rulebook, Rulebook) else Rulebook(rulebook)
        weakref.finalize(self, self.rulebook.catch_up if self.rulebook is rulebook else self.rulebook.close)
        self._lock = threading.Lock()
        self._episodes: dict[str, tuple[Episode, object]] = {}
        """Each with the id of its latest message from a person."""
        self._misnamed: dict[str | None, str] = {}
        """For a call's id, the name that the model gave it."""
        self._described: dict[str, BaseTool] = {}

    def tool_node(self, tools: Sequence[BaseTool | Callable[..., Any]], **options: Any) -> ToolNode:
        """`ToolNode(tools, **options)` under the rulebook, for a graph that you build yourself."""
        if isinstance(tools, ToolNode):
            raise UsageError("tool_node takes what ToolNode takes. Write rules.tool_node(tools) in its place.")
        return ToolNode(
            tools,
            wrap_tool_call=lambda request, handler: drive(self._steps(request, redirects=True), handler),
            awrap_tool_call=lambda request, handler: adrive(self._steps(request, redirects=True), handler),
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
    ) -> ModelResponse[Any]:
        return self._renamed(request, handler(self._with_tasks(request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        response = await handler(await asyncio.to_thread(self._with_tasks, request))
        return await asyncio.to_thread(self._renamed, request, response)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]) -> Result:
        return drive(self._steps(request, redirects=False), handler)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        return await adrive(self._steps(request, redirects=False), handler)

    def _with_tasks(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        self._describe([tool for tool in request.tools if isinstance(tool, BaseTool)])
        return request.override(tools=[*request.tools, *tasks]) if (tasks := self.tasks()) else request

    def _renamed(self, request: ModelRequest[Any], response: ModelResponse[Any]) -> ModelResponse[Any]:
        """A tool's name is mended here, so that a person who must approve that tool is asked."""
        offered = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
        for message in response.result:
            for call in message.tool_calls if isinstance(message, AIMessage) else ():
                if call["name"] not in offered and (real := self.rulebook.real_name(call["name"])) in offered:
                    self._keep(self._misnamed, call["id"], call["name"])
                    call["name"] = real
        return response

    def _steps(self, request: ToolCallRequest, *, redirects: bool) -> Steps:
        """`redirects`: a call may go to another tool than it names."""
        call = request.tool_call
        try:
            self._describe([*request.runtime.tools, *filter(None, [request.tool])])
            episode = self._episode(request)
        except Exception as error:
            _log.warning("The rulebook could not check a call of %s, so it goes as it is: %r", call["name"], error)
            return (yield request)
        if request.tool is None and episode.is_task(call["name"]):
            return (yield from _perform(episode, request))
        decision = episode.check(self._misnamed.pop(call["id"], call["name"]), call["args"])
        if decision.call.tool != call["name"] and not redirects:
            decision = Decision(Call(call["name"], call["args"]))
        return (yield from _attempt(episode, decision, request))

    def _episode(self, request: ToolCallRequest) -> Episode:
        """A thread is one episode. Without a thread id, the first message stands for it."""
        messages = _messages(request.state)
        thread = request.runtime.config.get("configurable", {}).get("thread_id")
        first = (messages[0].id or id(messages[0])) if messages else request.tool_call["id"]
        key = name_of(("thread", thread) if thread is not None else ("message", first))
        spoke = next((each.id or id(each) for each in reversed(messages) if isinstance(each, HumanMessage)), None)
        with self._lock:
            if key in self._episodes:
                episode, heard = self._episodes.pop(key)
            else:
                whole = bool(messages) and not any(isinstance(each, ToolMessage) for each in messages)
                episode, heard = self.rulebook.episode(key, whole=whole), spoke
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


def _attempt(episode: Episode, decision: Decision, request: ToolCallRequest) -> Steps:
    if decision.refusal:
        return _reply(request, f"Error: {decision.refusal}", failed=True)
    call = decision.call
    if (call.tool, call.arguments) != (request.tool_call["name"], request.tool_call["args"]) or decision.mends:
        named = (tool for tool in (request.tool, *request.runtime.tools) if tool and tool.name == call.tool)
        mended = request.tool_call | {"name": call.tool, "args": call.arguments}
        request = replace(request, tool_call=mended, tool=next(named, None))
    try:
        result = yield request
    except GraphBubbleUp:  # An interrupt, which is no outcome.
        raise
    except Exception as error:
        episode.record(decision, f"{type(error).__name__}: {error}", failed=True)
        raise
    text, failed = _outcome(result)
    failed = episode.record(decision, text, failed=failed)
    if not isinstance(result, ToolMessage) or not (note := decision.note(failed=failed)):
        return result
    said = result.content
    noted = decision.noted(said, failed=failed) if isinstance(said, str) else [*said, {"type": "text", "text": note}]
    return result.model_copy(update={"content": noted})


def _perform(episode: Episode, request: ToolCallRequest) -> Steps:
    task = episode.perform(Call(request.tool_call["name"], request.tool_call["args"]))
    try:
        step = next(task)
        while True:
            result = yield from _attempt(episode, episode.check(step.tool, step.arguments), request)
            if not isinstance(result, ToolMessage):
                return result  # It steers the graph, so the task cannot go on past it.
            text, failed = _outcome(result)
            step = task.send((text, failed or episode.is_error(step.tool, text)))
    except StopIteration as done:
        return _reply(request, done.value[0], failed=done.value[1])


def _outcome(result: object) -> tuple[str, bool]:
    messages = [result] if isinstance(result, ToolMessage) else _messages(getattr(result, "update", None))
    reply = next((each for each in messages if isinstance(each, ToolMessage)), None)
    return (content.record(reply).text, reply.status == "error") if reply else ("", False)


def _reply(request: ToolCallRequest, text: str, *, failed: bool) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error" if failed else "success")


def _messages(state: Any) -> list[BaseMessage]:
    listed = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    return [each for each in listed if isinstance(each, BaseMessage)] if isinstance(listed, list) else []


def _operator(tool: BaseTool) -> Operator:
    """MCP adapters put a tool's annotations in its metadata."""
    described = convert_to_openai_tool(tool)["function"] | {"annotations": tool.metadata or {}}
    return operator_from(described) or Operator(tool.name)
