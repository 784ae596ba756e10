import asyncio

import pytest
from langchain_core.tools import tool
from pydantic import BaseModel

from onward import Agent
from onward.errors import UsageError
from onward.journal.records import ToolCall
from onward.testing import ScriptedModel, call


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


class Point(BaseModel):
    title: str
    x: float


def test_functions_async_functions_and_langchain_tools_all_work():
    async def shift(point: Point) -> Point:
        await asyncio.sleep(0)
        return Point(title=point.title, x=point.x + 1)

    @tool
    def shout(text: str) -> str:
        """Shout."""
        return text.upper()

    calls = [call("add", a=2, b=3), call("shift", point={"title": "p", "x": 1}), call("shout", text="hi")]
    model = ScriptedModel([calls, "Done."])
    result = Agent(model, [add, shift, shout]).run("Try them.")

    assert (result.answer, result.steps) == ("Done.", 2)
    assert [each.text for each in model.requests[1].messages[-3:]] == ["5", '{"title": "p", "x": 2.0}', "HI"]
    assert model.requests[0].tools[1].parameters["properties"]["point"]["required"] == ["title", "x"]


@pytest.mark.parametrize(
    ("move", "told"),
    [
        (call("divide", a=1), "ZeroDivisionError"),
        (call("divide", a="one"), "a: Input should be a valid integer"),
        (call("divide", a=1, c=2), "c: Extra inputs"),
        (call("multiply"), "The tools are: divide"),
        (ToolCall("divide", '{"a": '), "not a JSON object"),
    ],
)
def test_a_failed_call_is_explained_to_the_model(move, told):
    def divide(a: int):
        return a / 0

    model = ScriptedModel([move, "Sorry."])
    assert Agent(model, [divide]).run("Go.").answer == "Sorry."
    assert model.requests[1].messages[-1].is_error
    assert told in model.requests[1].messages[-1].text


@pytest.mark.parametrize("limit", [{"max_steps": 3}, {"token_budget": 1500}, {"max_time": 1e-9}])
def test_a_limit_ends_the_run_before_it_is_passed(limit):
    model = ScriptedModel(lambda _: call("add", a=1))
    result = Agent(model, [add], **limit).run("Count.")
    assert result.answer is None
    assert next(iter(limit)).replace("_", "-") in result.reason
    assert result.usage.total_tokens <= 1500
    assert len(model.requests) == result.steps


def test_an_interrupted_call_is_not_made_again_nor_are_its_finished_siblings():
    sent = []

    def send(to: str) -> str:
        sent.append(to)
        if to == "b":
            raise KeyboardInterrupt
        return "sent"

    model = ScriptedModel([[call("send", to=name) for name in "abc"], "Done."])
    agent = Agent(model, [send])
    with pytest.raises(KeyboardInterrupt) as interruption:
        agent.run("Send three.")
    assert agent.resume(interruption.value.run).answer == "Done."
    assert sent == ["a", "b", "c"]
    assert "may or may not have taken effect" in model.requests[1].messages[-2].text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tools": [add, add]}, "Two tools"),
        ({"tools": [tool("recall")(add)]}, "Every agent has a tool named recall"),
        ({"tools": ["add"]}, "is no tool"),
        ({"max_step": 1}, "Did you mean max_steps"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        Agent(ScriptedModel([]), **arguments)
