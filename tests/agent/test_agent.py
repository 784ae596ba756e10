import asyncio
import json
import sqlite3

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain_core.tools import tool
from pydantic import BaseModel

from onward import Agent
from onward.errors import ContextOverflow, UsageError
from onward.journal.records import ToolCall
from onward.memory.tokens import request_tokens
from onward.testing import ScriptedModel, call


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def page(number: int, size: int = 1500) -> str:
    """Read a page."""
    return f"page {number} " + "lorem ipsum " * (size // 12)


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


def test_a_long_run_stays_under_the_ceiling_and_a_conversation_only_grows(home):
    model = ScriptedModel([*(call("page", number=n) for n in range(120)), "Read."])
    assert Agent(model, [page], context_tokens=6000).run("Read every page.").answer == "Read."

    openings = 0
    for number, (before, request) in enumerate(zip(model.requests, model.requests[1:], strict=False)):
        assert request_tokens(request) <= 6000
        assert request.messages[1].text == "Read every page."
        assert any(each.text.startswith(f"page {number} ") for each in request.messages)
        if request.messages[: len(before.messages)] != before.messages:
            openings += 1
            assert f'page {{"number": {number - 4}}} -> page {number - 4}' in request.messages[-1].text
    assert 5 < openings < 30

    with sqlite3.connect(home / "journal.sqlite") as journal:
        texts = dict(journal.execute("SELECT id, text FROM messages"))
        shown = [json.loads(ids) for (ids,) in journal.execute("SELECT shown FROM model_calls ORDER BY id")]
    assert [[texts[id] for id in ids] for ids in shown] == [[m.text for m in each.messages] for each in model.requests]
    assert len([text for text in texts.values() if text.startswith(("page ", "Read every"))]) == 121


@settings(max_examples=6, suppress_health_check=list(HealthCheck))
@given(
    steps=st.lists(st.lists(st.integers(0, 40_000), min_size=1, max_size=6), max_size=12),
    filler=st.sampled_from(["word ", "7,", "漢字", "\ud800"]),
    ceiling=st.integers(1000, 5000),
    client=st.sampled_from(["openai", "anthropic"]),
)
def test_any_history_makes_requests_that_providers_accept(provider, steps, filler, ceiling, client):
    def dump(size: int, padding: str) -> str:
        return filler * size

    provider.script = [*([call("dump", size=n, padding="x" * (n % 3000)) for n in step] for step in steps), "End."]
    assert Agent(tools=[dump], context_tokens=ceiling, **provider.flags(client)).run("Dump.").answer == "End."


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(
    steps=st.lists(st.lists(st.integers(0, 40_000), min_size=1, max_size=25), max_size=8),
    filler=st.sampled_from(["word ", "7,", "漢字"]),
    ceiling=st.integers(700, 5000),
)
def test_any_history_fits_the_ceiling(steps, filler, ceiling):
    def dump(size: int) -> str:
        return filler * size

    model = ScriptedModel([*([call("dump", size=n) for n in step] for step in steps), "End."])
    Agent(model, [dump], context_tokens=ceiling).run("Dump.")
    assert max(map(request_tokens, model.requests)) <= ceiling


def test_a_providers_overflow_gets_one_tighter_try():
    model = ScriptedModel([*(call("page", number=n) for n in range(9)), ContextOverflow("too long"), "Read."])
    assert Agent(model, [page]).run("Read.").answer == "Read."
    assert request_tokens(model.requests[-1]) <= request_tokens(model.requests[-2]) * 2 / 3


@pytest.mark.parametrize("limit", [{"max_steps": 3}, {"token_budget": 1000}, {"max_time": 1e-9}])
def test_a_limit_ends_the_run_before_it_is_passed(limit):
    model = ScriptedModel(lambda _: call("add", a=1))
    result = Agent(model, [add], **limit).run("Count.")
    assert result.answer is None
    assert next(iter(limit)).replace("_", "-") in result.reason
    assert result.usage.total_tokens <= 1000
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
        ({"tools": ["add"]}, "is no tool"),
        ({"max_step": 1}, "Did you mean max_steps"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        Agent(ScriptedModel([]), **arguments)
