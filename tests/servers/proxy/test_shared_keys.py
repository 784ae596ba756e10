"""Users of one app share its key, often begin with the same words, and get the same replies."""

import json

import httpx2
import pytest

from onward.testing import call
from tests.provider import Raw
from tests.sdk_agents import AGENTS, TOOLS, ChainedAgent
from tests.servers.proxy.running import HI, pages, running


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_hidden_turns_stay_with_the_system_prompt_that_they_may_quote(provider, url, api):
    provider.script = [call("recall", query="account 4711"), "Hello.", "Hello.", *["Fine."] * 4]
    ann, bob = AGENTS[api](url, system="Ann has account 4711."), AGENTS[api](url, system="Bob has none.")
    provider.thinks = False
    for words in ("Hi.", "How are you?", "And now?"):
        ann.say(words)
        assert json.dumps(provider.requests[-1]).count("4711") > 1
        bob.say(words)
        assert "4711" not in json.dumps(provider.requests[-1])


@pytest.mark.parametrize(
    ("call_id", "is_random"), [("call_0", False), ("functions.calculator:0", False), ("call_Xq3vB81LmZ0p", True)]
)
def test_only_a_random_id_brings_back_hidden_turns_after_other_words(provider, url, call_id, is_random):
    def asking(name, id, arguments):
        return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}

    def send(words, *more):
        messages = [*HI["messages"], {"role": "assistant", "content": "Hello."}, {"role": "user", "content": words}]
        httpx2.post(f"{url}/v1/chat/completions", json=HI | {"messages": [*messages, *more], "tools": TOOLS["chat"]})
        return json.dumps(provider.requests[-1])

    own = asking("calculator", call_id, "{}")
    hidden = asking("recall", "r", '{"query": "account 4711"}')
    reply = {"role": "assistant", "content": None, "tool_calls": [own, hidden]}
    provider.script = [Raw({"choices": [{"message": reply, "finish_reason": "tool_calls"}]}), "Done.", "Done."]
    seen = [reply | {"tool_calls": [own]}, {"role": "tool", "tool_call_id": call_id, "content": "2"}]
    send("Mine is 4711.")
    assert "account 4711" in send("Mine is 4711.", *seen)
    assert ("4711" in send("I have none.", *seen)) == is_random


def test_a_stored_response_is_continued_with_its_own_reasoning_and_calls(provider):
    provider.script = [*pages(1, 1), "Read."] * 2 + ["Fine."]
    with running(f"{provider.url}/v1") as url:
        ChainedAgent(url).say("Hi.")
        (bob := ChainedAgent(url)).say("Hi.")
    before = provider.requests[-1]["input"]
    with running(f"{provider.url}/v1") as url:
        bob.client = bob.connect(url, "none")
        bob.say("Go on.")
    assert provider.requests[-1]["input"][: len(before)] == before


@pytest.mark.parametrize("header", ["cookie", "cf-access-token", "x-client-secret"])
def test_a_gateways_own_kind_of_key_keeps_histories_apart(provider, url, header):
    provider.script = ["Hello."] * 3
    first = httpx2.post(f"{url}/v1/responses", json={"model": "m", "input": "Private."}, headers={header: "ann"})
    again = {"model": "m", "input": "What?", "previous_response_id": first.json()["id"]}
    for user in ("bob", "ann"):
        provider.requests = []
        httpx2.post(f"{url}/v1/responses", json=again, headers={header: user})
        assert ("Private" in json.dumps(provider.requests)) == (user == "ann")
