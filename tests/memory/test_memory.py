import asyncio
import copy
import json
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import anthropic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from onward import Memory, UsageError
from onward.testing import call
from tests.provider import Provider
from tests.sdk_agents import MARK, TOOLS, ChainedAgent, page, step
from tests.summaries import ANY, faithful, with_summaries

TASK = {"role": "user", "content": "Read every page."}
PICTURES = {
    "chat": {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    "responses": {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
    "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
}
DOCS = (Path(__file__).parents[2] / "docs/memory.md").read_text()
EXAMPLES = [code for code in re.findall(r"```py\n(.*?)```", DOCS, re.DOTALL) if "read_page" in code]
each_api = pytest.mark.parametrize("api", TOOLS)


def run(api, first, last):
    return [each for number in range(first, last + 1) for each in step(api, number, page(number))]


def counting(asked):
    return lambda prompt: asked.append(prompt) or faithful(prompt)


@pytest.mark.slow
@pytest.mark.parametrize("code", EXAMPLES, ids=["openai", "anthropic", "pydantic-ai", "openai-agents"])
def test_the_documented_agents_stay_under_the_ceiling_and_recall(code, provider, monkeypatch, capsys):
    def read_page(number: int) -> str:
        return page(number)

    def moves():
        yield from (call("read_page", number=number) for number in range(1, 21))
        assert "K23757" not in json.dumps(provider.requests[-1])
        yield call("recall", query="key of vault3", step=None, start=0)
        yield re.search(r"vault3 is (K\d+)", json.dumps(provider.requests[-1]))[1]

    provider.script = with_summaries(moves())
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    for name, path in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
        monkeypatch.setenv(f"{name}_BASE_URL", provider.url + path)
        monkeypatch.setenv(f"{name}_API_KEY", "none")
    with ThreadPoolExecutor() as pool:  # The frameworks leave an event loop set in their thread.
        pool.submit(exec, code, {"read_page": read_page}).result()
    assert capsys.readouterr().out == "K23757\n"
    assert max(provider.counts) <= 8000
    assert "Evidence: the pages were read" in json.dumps(provider.requests[-1])


@each_api
def test_a_short_history_goes_out_as_it_came(api):
    history = [{"role": "system", "content": "Be brief."}, TASK | {"name": "ann"}, *step(api, 1, "a", "b")]
    history += [{"role": "assistant", "content": [{"type": "of_next_year", "x": 1}]}, TASK, TASK]
    history += [{"role": "system", "content": "It is late."}, TASK, {"role": "assistant", "content": "The best is ("}]
    assert Memory(None).prepare(history, TOOLS[api]) == history


@each_api
def test_between_summaries_a_prompt_only_grows_and_the_apps_list_is_its_own(api):
    asked, history, prompts = [], [TASK], []
    memory = Memory(counting(asked), 4000)
    for number in range(1, 31):
        history += step(api, number, page(number, 600))
        before = copy.deepcopy(history)
        prompts.append(copy.deepcopy(prompt := memory.prepare(history, TOOLS[api])))
        prompt[-1]["changed"] = True
        assert history == before
    assert 2 <= sum(now[: len(last)] != last for last, now in pairwise(prompts)) == len(asked) <= 5
    assert "K23757" in memory.recall("key of vault3")

    history[1:] = [*step(api, 1, "Rewritten."), *run(api, 2, 2)]
    memory.prepare(history, TOOLS[api])
    assert re.findall(r"vault\d+|Rewritten", memory.recall("vault1 vault3 rewritten")) == ["Rewritten"]


def test_a_store_spares_the_next_process_its_summaries(tmp_path, home):
    history, asked = [TASK, *run("chat", 1, 20)], []
    first = Memory(counting(asked), 4000, store=tmp_path / "memory").prepare(history, TOOLS["chat"])
    paid = len(asked)
    assert Memory(counting(asked), 4000, store=tmp_path / "memory").prepare(history, TOOLS["chat"]) == first
    assert (len(asked), home.exists()) == (paid, False)


def test_conversations_that_share_a_memory_never_recall_each_other():
    memory = Memory(None, 4000)

    async def chat(first):
        await memory.aprepare([{"role": "user", "content": f"From {first}."}, *run("chat", first, first + 9)])
        await asyncio.sleep(0.05)
        return re.findall(r"vault\d+", memory.recall("vault1 vault101"))

    async def both():
        return await asyncio.gather(chat(1), chat(101))

    assert asyncio.run(both()) == [["vault1"], ["vault101"]]

    def as_a_framework_would(first):
        """Its tools run in other threads than its calls to the model. Both users have begun with the same words."""
        history, function = (
            [TASK, *run("chat", first, first + 9)],
            {"name": "recall", "arguments": '{"query": "vault1 vault101"}'},
        )
        memory.prepare(history)
        yield
        with ThreadPoolExecutor() as pool:
            result = pool.submit(memory.recall, "vault1 vault101").result()
        history.append({"role": "assistant", "tool_calls": [{"id": "r", "type": "function", "function": function}]})
        prompt = memory.prepare([*history, {"role": "tool", "tool_call_id": "r", "content": result}])
        yield [re.findall(r"vault\d+", each["content"]) for each in prompt if each.get("tool_call_id") == "r"]

    memory = Memory(None, 4000)
    assert list(zip(as_a_framework_would(1), as_a_framework_would(101), strict=True))[1] == (
        [["vault1"]],
        [["vault101"]],
    )


def test_a_cache_mark_survives_on_what_is_cut_or_joined():
    task = {"role": "user", "content": [{"type": "text", "text": "Read."} | MARK]}
    history = [
        task,
        *run("anthropic", 1, 9),
        *step("anthropic", 10, [{"type": "text", "text": page(1, 90_000)} | MARK]),
    ]
    lead, *rest = Memory(None, 4000).prepare(history, TOOLS["anthropic"])
    assert "Your notes" in lead["content"][0]["text"]
    assert [json.dumps(each).count("cache_control") for each in (lead, rest)] == [1, 1]


def test_the_responses_apis_other_items_keep_their_meaning():
    added = {"type": "additional_tools", "role": "developer", "tools": TOOLS["responses"]}
    output = [{"stdout": page(77, 90_000), "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
    shell = [
        {"type": "reasoning", "id": "rs", "summary": []},
        {"type": "shell_call", "id": "sh", "call_id": "s", "action": {"commands": ["cat log"]}},
        {"role": "user", "content": "And hurry."},
        {"type": "shell_call_output", "call_id": "s", "output": output},
    ]
    memory = Memory(None, 4000)
    prompt = memory.prepare([TASK, *run("responses", 1, 2), added, *run("responses", 3, 12), *shell])
    assert (prompt[0], prompt[-5:-3], prompt[-1]) == (added, shell[:2], shell[2])
    assert "characters left out" in prompt[-3]["output"][0]["stdout"]
    assert "K609763" in memory.recall("key of vault77")


def test_a_wrapped_client_prepares_streams_and_names_what_it_cannot_bound(provider):
    provider.script, provider.thinks, provider.wants_markers = ["Read."], False, False
    client = Memory(None, 4000).wrap(anthropic.Anthropic(base_url=provider.url, api_key="none"))
    history = [TASK, *run("anthropic", 1, 20)]
    with client.with_options(timeout=60).messages.stream(
        model="claude-sonnet-4-6", max_tokens=9, messages=history
    ) as stream:
        assert (stream.get_final_text(), provider.counts[0] <= 4000) == ("Read.", True)
    provider.script, agent = ["Hello."], ChainedAgent(provider.url)
    Memory(None).wrap(agent.client)
    agent.say("Hi.")
    with pytest.raises(UsageError, match="use onward proxy"):
        agent.say("Again.")


@pytest.mark.parametrize(
    ("use", "said"),
    [
        (lambda: Memory(None, 10), "500 or more"),
        (lambda: Memory(""), "name is empty"),
        (lambda: Memory(None, api="gemini"), "Choose from"),
        (lambda: Memory(None, store="."), "Cannot use"),
        (lambda: Memory(None).prepare("Hi."), "list of dicts"),
        (lambda: Memory(None).prepare([("user", "Hi.")]), "list of dicts"),
        (lambda: Memory(None).prepare([{"content": "Hi."}]), "one has no 'role'"),
        (lambda: Memory(None, 1000).prepare([TASK], system="word " * 900), "Raise context_tokens"),
        (lambda: Memory(None).with_recall([{"name": "recall", "input_schema": {}}]), "Rename yours"),
        (lambda: Memory(None).wrap(object()), "takes a client"),
    ],
)
def test_a_wrong_argument_is_named(use, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=said):
        use()


@pytest.fixture(scope="module")
def strict():
    """Its methods check a request against each API's rules, with no HTTP."""
    server = Provider(lambda _: "Fine.")
    server.thinks = server.wants_markers = False
    yield server
    server.close()


texts = st.builds(str.__mul__, st.sampled_from(["word ", "7,", "漢字"]), st.sampled_from([1, 3, 80, 600, 9000]))
contents = st.tuples(texts, st.booleans())
turns = st.tuples(st.lists(contents, max_size=3), texts, contents)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(
    api=st.sampled_from(sorted(TOOLS)),
    task=contents,
    drawn=st.lists(turns, max_size=8),
    ceiling=st.integers(1000, 8000),
    behaviour=st.sampled_from(sorted(set(ANY) - {"refusal"})),
)
def test_any_history_and_summariser_make_valid_requests_that_fit(strict, api, task, drawn, ceiling, behaviour):
    def content(text, has_picture):
        return (
            [{"type": "input_text" if api == "responses" else "text", "text": text}, PICTURES[api]]
            if has_picture
            else text
        )

    memory, history = Memory(ANY[behaviour], ceiling), [{"role": "user", "content": content(*task)}]
    tools = memory.with_recall(TOOLS[api])
    check = {"chat": strict.chat_completions, "responses": strict.responses, "anthropic": strict.messages}[api]
    for number, (results, reply, words) in enumerate(drawn):
        chat = [{"role": "assistant", "content": reply}, {"role": "user", "content": content(*words)}]
        history += step(api, number, *(content(*each) for each in results)) if results else chat
        check(
            {
                "model": "m",
                "tools": tools,
                "input" if api == "responses" else "messages": memory.prepare(history, tools),
            }
        )
        assert strict.counts[-1] <= ceiling


def test_any_callable_can_write_the_summaries():
    class Summariser:
        __call__ = staticmethod(faithful)

    assert "Evidence" in Memory(Summariser(), 2000).prepare([TASK, *run("chat", 1, 5)])[0]["content"]


def elsewhere(function, *arguments):
    with ThreadPoolExecutor() as pool:
        return pool.submit(function, *arguments).result()


def test_a_user_who_has_only_begun_alike_does_not_recall_one_who_is_further_on():
    memory = Memory(None, 4000)
    for history in ([TASK], [TASK], [TASK, *run("chat", 1, 1)]):
        memory.prepare(history)
    assert "K7919" not in elsewhere(memory.recall, "vault1")


def test_an_answer_from_the_conversation_that_came_between_never_reaches_the_model():
    memory, history = Memory(None, 4000), [TASK, *run("chat", 1, 1)]
    memory.prepare(history)
    memory.prepare([TASK, *run("chat", 2, 2)])
    function = {"name": "recall", "arguments": '{"query": "vault1 vault2"}'}
    history.append({"role": "assistant", "tool_calls": [{"id": "r", "type": "function", "function": function}]})
    history.append({"role": "tool", "tool_call_id": "r", "content": memory.recall("vault1 vault2")})
    for later in ([], run("chat", 3, 3)):
        assert re.findall(r"vault\d", memory.prepare(history + later)[4]["content"]) == ["vault1"]


def test_memories_in_one_thread_each_recall_their_own_latest_history():
    first, second = Memory(None), Memory(None)
    for memory, number in ((first, 1), (first, 2), (second, 3)):
        memory.prepare([TASK, *run("chat", number, number)])
    assert re.findall(r"vault\d", first.recall("vault1 vault2 vault3")) == ["vault2"]


def test_a_client_is_wrapped_by_one_memory_only():
    memory, client = Memory(None), anthropic.Anthropic(api_key="none")
    create = memory.wrap(client).messages.create
    assert memory.wrap(client).messages.create is create
    with pytest.raises(UsageError, match="another Memory"):
        Memory(None).wrap(client)


def test_calls_in_messages_of_their_own_leave_the_prompt_with_their_results():
    history, memory = [TASK], Memory(None, 2500)
    for number in range(1, 9):
        asked, answered = step("anthropic", number, page(number, 900), "Short.")
        first, second = asked["content"]
        history += [asked | {"content": [first | {"input": {"text": page(0, 900)}}]}, asked | {"content": [second]}]
        history.append(answered)
        prompt = json.dumps(memory.prepare(history, TOOLS["anthropic"]))
        assert re.findall(r'"id": "(\w+)', prompt) == re.findall(r'"tool_use_id": "(\w+)', prompt)
