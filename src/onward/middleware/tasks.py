"""A rulebook's task inside `create_agent`, where each step is a tool call of its own.

So whatever approves, limits or retries the agent's calls meets the steps too. Where the task stands is kept in its
messages, which lets it wait for a person across processes. Once it is over, its report takes the steps' place.

The look-ups and steps that go before an ordinary call are made in the same way. The model's reply waits in their
metadata, and then takes their place.
"""

import hashlib
import secrets
from collections.abc import Collection, Sequence
from dataclasses import asdict
from itertools import takewhile
from typing import Any, TypeVar, cast

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
    message_to_dict,
    messages_from_dict,
)
from langchain_core.tools import BaseTool, StructuredTool

from onward.errors import ToolError
from onward.middleware.content import record
from onward.rules.graph.graph import Invocation
from onward.rules.graph.planner import Frame
from onward.rules.live.arbitration import StepTaken
from onward.rules.live.episode import Episode
from onward.rules.live.tasks import TaskRun

M = TypeVar("M", bound=BaseMessage)
_KEY = "onward_task"
_HELD, _TAKEN = "onward_held", "onward_steps_before"
_STEP = "onward_step_"


def starter(task: str) -> BaseTool:
    """Stands for the task in the tool node, so that other middleware can refuse or edit its call like any."""

    def start(**arguments: Any) -> tuple[str, dict[str, Any]]:
        return f"{task} has begun.", {_KEY: asdict(Frame(task, arguments))}

    schema = {"type": "object", "properties": {}}
    return StructuredTool(name=task, func=start, args_schema=schema, response_format="content_and_artifact")


def passed(result: ToolMessage) -> ToolMessage:
    """Only a step that was made and succeeded lets its task go on, and not one that was answered for."""
    if not _is_step(result):
        return result
    return result.model_copy(update={"response_metadata": result.response_metadata | {_KEY: "passed"}})


def under_way(messages: Sequence[BaseMessage]) -> list[ToolMessage]:
    """The results of the model's last reply that stand for tasks."""
    results = (each for each in _since_reply(messages) if isinstance(each, ToolMessage))
    return [each for each in results if isinstance(each.artifact, dict) and _KEY in each.artifact]


def advance(messages: Sequence[BaseMessage], episode: Episode) -> AIMessage | list[ToolMessage]:
    """The next step to make, or else every task's report."""
    tasks, tail, reports = under_way(messages), _since_reply(messages), []
    ids = [_STEP + hashlib.sha256(f"{each.id} {each.tool_call_id}".encode()).hexdigest()[:16] for each in tasks]
    results = {each.tool_call_id: each for each in tail if isinstance(each, ToolMessage)}
    asked = [each for each in tail if isinstance(each, AIMessage)]
    for place, (task, prefix) in enumerate(zip(tasks, ids, strict=True)):
        run, problem = TaskRun(Frame(**task.artifact[_KEY])), None
        try:
            for step in (each for each in asked if (each.id or "").startswith(prefix)):
                result, state = results.get(step.id or ""), step.response_metadata[_KEY]
                call, stack = Invocation(**state["call"]), [Frame(**frame) for frame in state["stack"]]
                reply = record(result).text if result else "It was not made."
                run.add(call, stack, reply, failed=not result or _KEY not in result.response_metadata)
            if following := episode.next_step(run):
                is_overtaken = any((each.id or "").startswith(tuple(ids[place + 1 :])) for each in asked)
                if is_overtaken or any(isinstance(each, HumanMessage) for each in tail):
                    raise run.stopped_at(len(run.lines) + 1)
                return _step(f"{prefix}_{len(run.lines)}", *following)
        except ToolError as error:
            problem = error
        report = {"content": run.report(problem), "status": "error" if problem else "success"}
        reports.append(task.model_copy(update=report | {"artifact": None}))
    return reports


def held_reply(messages: Sequence[BaseMessage]) -> AIMessage | None:
    """The model's reply that has waited for the latest step, with that step's outcome. A person's message ends it."""
    tail = list(takewhile(_is_step, reversed(messages)))
    step = next((each for each in tail if isinstance(each, AIMessage)), None)
    if step is None or _HELD not in step.response_metadata:
        return None
    held, result = step.response_metadata[_HELD], tail[0]
    reply = cast(AIMessage, messages_from_dict([held["reply"]])[0])
    said = record(result).text[:1000] if isinstance(result, ToolMessage) else "It was not made."
    taken = held | {"reply": said, "failed": _KEY not in result.response_metadata}
    earlier = reply.response_metadata.get(_TAKEN, [])
    return reply.model_copy(update={"response_metadata": reply.response_metadata | {_TAKEN: [*earlier, taken]}})


def step_before(reply: AIMessage, episode: Episode, offered: Collection[str]) -> AIMessage | None:
    """The next call that must go before one of the reply's, as a message that holds the reply."""
    own = [Invocation(call["name"], call["args"]) for call in reply.tool_calls]
    tried = [each.call for each in steps_taken(reply)]
    for call, asked in zip(reply.tool_calls, own, strict=True):
        step = episode.step_before(asked, tried)
        # A step that changes something is not made a second time for a reply that makes it itself.
        if step and step.tool in offered and step.tool not in {each.tool for each in own}:
            step_id = f"{_STEP}{secrets.token_hex(8)}"
            held = {"reply": message_to_dict(reply), "for": call["id"], "call": asdict(step)}
            asked_for = {"name": step.tool, "args": step.arguments, "id": step_id}
            return AIMessage("", id=step_id, tool_calls=[asked_for], response_metadata={_HELD: held})
    return None


def steps_taken(reply: BaseMessage, call_id: str | None = None) -> list[StepTaken]:
    """Those that went before the reply's calls, or before one of them."""
    listed = (each for each in reply.response_metadata.get(_TAKEN, ()) if call_id in (None, each["for"]))
    return [StepTaken(Invocation(**each["call"]), each["reply"], each["failed"]) for each in listed]


def without_steps(messages: Sequence[M]) -> list[M]:
    """Without the steps of tasks that are under way, which the model never asked for."""
    return [each for each in messages if not _is_step(each)]


def with_reports(messages: Sequence[Any], reports: list[ToolMessage]) -> list[Any]:
    by_id = {each.id: each for each in reports if each.id}
    return [by_id.get(each.id, each) for each in without_steps(messages)]


def removals(messages: Sequence[BaseMessage]) -> list[RemoveMessage]:
    return [RemoveMessage(each.id) for each in messages if _is_step(each) and each.id]


def _step(step_id: str, call: Invocation, stack: list[Frame]) -> AIMessage:
    state = {"call": asdict(call), "stack": list(map(asdict, stack))}
    asked = {"name": call.tool, "args": call.arguments, "id": step_id}
    return AIMessage("", id=step_id, tool_calls=[asked], response_metadata={_KEY: state})


def _is_step(message: BaseMessage) -> bool:
    return ((message.tool_call_id if isinstance(message, ToolMessage) else message.id) or "").startswith(_STEP)


def _since_reply(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    replies = (at for at in reversed(range(len(messages))) if isinstance(messages[at], AIMessage))
    return messages[next((at + 1 for at in replies if not _is_step(messages[at])), len(messages)) :]
