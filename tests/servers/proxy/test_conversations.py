import json
import re
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import pairwise

import anthropic
import httpx2
import openai
import pytest

from onward.formats.sqlite import connect
from onward.progress import Progress
from onward.servers.proxy.server import opened
from onward.testing import call
from tests.provider import Ending, Fault, Refusal
from tests.sdk_agents import AGENTS, AnthropicAgent, ChainedAgent, ChatAgent, page
from tests.servers.proxy.running import ASK, CEILING, HI, KEY, SDK_ERRORS, TASK, each_api, either_way, pages, running
from tests.summaries import faithful, with_summaries


def prompts(provider):
    return [each.get("messages") or each["input"] for each in provider.requests if each.get("tools")]


def summaries(provider):
    return [each for each in provider.requests if not each.get("tools")]


def unmarked(prompt):
    return json.dumps(prompt).replace(', "cache_control": {"type": "ephemeral"}', "")


def last_result(provider):
    """Of the latest call of `recall`."""
    return re.findall(r'"((?:\[step \d+[],]|Nothing in|There (?:is|are) no)[^"]*)"', json.dumps(prompts(provider)[-1]))[
        -1
    ]


@each_api
@either_way
def test_an_unchanged_agent_stays_under_the_ceiling_and_its_model_recalls_unseen(provider, url, api, stream):
    huge = call("page", number=51, size=100_000)
    beside = ["Both.", call("recall", query="key of vault51"), call("page", number=52), call("page", number=53)]
    seen = []

    def moves():
        yield from [*pages(1, 12), [call("page", number=50), huge], beside]
        seen.append(last_result(provider))
        yield from [*pages(13, 14), ["Let me look.", ASK]]
        seen.append(last_result(provider))
        yield from [call("recall", step=99), "Found."]

    provider.script = with_summaries(moves())
    agent = AGENTS[api](url, stream=stream)
    assert re.fullmatch(r"Let me look\.\s*Found\.", agent.say(TASK))
    assert "vault51 is K403869" in seen[0]
    assert "vault3 is K23757" in seen[1]
    assert CEILING * 0.7 < max(provider.counts) <= CEILING
    assert all(TASK in json.dumps(prompt) for prompt in prompts(provider))
    assert "Evidence: the pages were read" in json.dumps(prompts(provider)[-1])
    assert not any("recall" in reply.model_dump_json(warnings=False) for reply in agent.replies)


@each_api
@either_way
def test_hidden_turns_are_replayed_so_that_each_prompt_extends_the_last(provider, api, stream):
    moves = [*pages(1, 3), ASK, ASK, *pages(4, 4), [ASK, *pages(5, 5)], [*pages(6, 6), ASK], ["Hm.", ASK], "Done."]
    provider.script, provider.reasoning = [*moves, "Bye."], "reasoning_details"
    with running(f"{provider.url}/v1", 32_000) as url:
        agent = AGENTS[api](url, stream=stream)
        if api == "chat" and stream:
            provider.reasoning = "reasoning_content"  # The SDK's own assembly of the other drops its signature.
        agent.say(TASK)
        assert agent.say("Thanks.") == "Bye."
    assert len(prompts(provider)) == 11
    for before, now in pairwise(prompts(provider)):
        assert unmarked(now[: len(before)]) == unmarked(before) or (api, len(before)) == ("anthropic", 1)
    usage = agent.replies[3].usage.model_dump()
    billed = usage.get("prompt_tokens") or sum(
        each or 0 for name, each in usage.items() if name.endswith("input_tokens")
    )
    assert billed == sum(provider.counts[3:6])


def test_the_cache_is_read_between_summaries_while_the_client_moves_its_mark(provider):
    provider.script = with_summaries([*(call("page", number=n, size=300) for n in range(70)), "Done."])
    with running(provider.url, 8000) as url:
        AnthropicAgent(url).say(TASK)
    assert summaries(provider)
    assert provider.totals["read"] > 0.8 * provider.totals["input"]


@each_api
def test_a_restart_changes_no_prompt_and_pays_for_no_summary_again(provider, api, monkeypatch, tmp_path):
    sent = []
    for restarts in (False, True):
        monkeypatch.setenv("ONWARD_HOME", str(tmp_path / str(restarts)))
        provider.requests, provider.sizes = [], []
        provider.script = with_summaries([*pages(1, 9), ["Hm.", ASK], "Read.", *pages(10, 12), ASK, "Done."])
        with ExitStack() as stack:
            agent = AGENTS[api](url := stack.enter_context(running(f"{provider.url}/v1")))
            agent.say(TASK)
            if restarts:
                stack.close()
                stack.enter_context(running(f"{provider.url}/v1", port=int(url.rpartition(":")[2])))
            assert agent.say("Go on.") == "Done."
        sent.append(provider.requests)
    assert sent[0] == sent[1]
    assert "K23757" in last_result(provider)


def test_forks_and_edits_recall_only_their_own_branch(provider, url):
    agent = AnthropicAgent(url)

    def turn(history, moves):
        provider.script = with_summaries([*moves, call("recall", query="vault1 vault101 vault201"), "Done."])
        agent.history = list(history)
        agent.say(TASK)
        return sorted(re.findall(r"vault\d+", last_result(provider))), agent.history

    _, start = turn([], pages(1, 9))
    found, first = turn(start, pages(101, 109))
    assert found == ["vault1", "vault101"]
    assert turn(start, pages(201, 209))[0] == ["vault1", "vault201"]
    assert turn(first, [])[0] == ["vault1", "vault101"]
    edited = [*first[:2], {"role": "user", "content": [first[2]["content"][0] | {"content": "Gone."}]}, *first[3:]]
    assert turn(edited, [])[0] == ["vault101"]
    assert max(provider.counts) <= CEILING


@pytest.mark.parametrize("change", ["the date", "text added to the last message"])
def test_what_an_app_changes_with_each_call_costs_no_more_summaries(provider, url, change):
    provider.script = lambda body: page(1) if body.get("tools") else faithful(body["messages"][-1]["content"])
    agent = ChatAgent(url)
    for turn in range(25):
        agent.system = f"It is {turn} o'clock." if change == "the date" else agent.system
        agent.say(f"Question {turn}." + ("" if change == "the date" else " Retrieved for one call."))
        agent.history[-2] = {"role": "user", "content": f"Question {turn}."}
    assert 2 <= len(summaries(provider)) <= 6
    assert "Retrieved" not in json.dumps(summaries(provider))
    assert max(provider.counts) <= CEILING


def test_conversations_run_at_once_and_stay_apart(provider, url):
    def moves(first):
        return [*pages(first, first + 9), call("recall", query="vault3 vault103 vault203"), "Done."]

    scripts, latest = {first: with_summaries(moves(first)) for first in (1, 101, 201)}, {}

    def script(body):
        latest[first := int(re.search(r"From (\d+)", json.dumps(body))[1])] = body
        return scripts[first](body)

    provider.script = script
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda first: AnthropicAgent(url, stream=True).say(f"From {first}."), scripts)
    assert list(answers) == ["Done."] * 3
    for first, body in latest.items():
        assert re.findall(r"vault\d+ is", json.dumps(body["messages"][-1])) == [f"vault{first + 2} is"]


def test_another_key_gets_nothing_of_a_history_and_the_disk_holds_neither(provider, url, home):
    provider.script = with_summaries([*pages(1, 9), ["Hm.", ASK], "Read.", "Hello.", "Hello."])
    (ann := ChatAgent(url, KEY)).say(TASK)
    paid, bob = len(summaries(provider)), ChatAgent(url, "another")
    bob.history = list(ann.history)
    bob.say("Hi.")
    assert len(summaries(provider)) > paid
    assert set(provider.keys) == {KEY, "another"}
    (chained := ChainedAgent(url, KEY)).say("A private word.")
    provider.script = ["Hello."]
    (stranger := ChainedAgent(url, "another")).replies = chained.replies
    stranger.say("What was it?")
    assert provider.requests[-1]["previous_response_id"]
    assert "private" not in json.dumps(provider.requests[-1])

    files = [each for each in home.rglob("*") if each.is_file()]
    assert {each.stat().st_mode & 0o77 for each in files} == {0}
    assert not re.search(rb"sk-test|Evidence|lorem|private", b"".join(each.read_bytes() for each in files))
    with closing(sqlite3.connect(home / "proxy.sqlite")) as store:
        assert store.execute("SELECT count(*) FROM records").fetchone()[0] > 10


def test_a_conversation_expires_when_it_has_been_idle_for_a_month(provider, home):
    provider.script = ["Hello."]
    with running(f"{provider.url}/v1") as url:
        ChainedAgent(url).say(TASK)
    for days, is_kept in ((29, True), (2, False)):
        with closing(sqlite3.connect(home / "proxy.sqlite")) as store:
            with store:
                store.execute("UPDATE records SET written = written - ?", [days * 86_400])
            with opened(provider.url, 0, CEILING, None, Progress()):
                assert bool(store.execute("SELECT * FROM records").fetchall()) == is_kept


@each_api
def test_a_rate_limit_reaches_the_client_as_it_is_and_the_summary_is_paid_for_once(provider, url, api):
    script, failed = with_summaries([*pages(1, 9), "Read."]), []

    def fail_once(body):
        if body.get("tools") and "Your notes" in json.dumps(body) and not failed:
            failed.append(len(provider.requests))
            return Refusal(429, "Slow down", {"retry-after": "7", "x-request-id": "r1"})
        return script(body)

    provider.script, agent = fail_once, AGENTS[api](url, stream=True)
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError), match="Slow down") as raised:
        agent.say(TASK)
    assert (raised.value.response.headers["retry-after"], raised.value.response.headers["x-request-id"]) == ("7", "r1")
    assert agent.go_on() == "Read."
    assert provider.requests[failed[0]] == provider.requests[failed[0] - 1]


def test_a_failed_summary_stops_nothing_and_one_lost_to_an_outage_is_made_up(provider, url, no_waiting, caplog):
    provider.script = with_summaries([*pages(1, 12), ASK, "Read."], lambda _: Refusal(400, f"Bad key {KEY}"))
    assert ChatAgent(url, KEY).say(TASK) == "Read."
    assert ("K23757" in last_result(provider), max(provider.counts) <= CEILING) == (True, True)
    assert ("The summariser failed" in caplog.text, KEY in caplog.text) == (True, False)

    script, outage = with_summaries([*pages(1, 9), "Read."]), []

    def with_an_outage(body):
        if (outage or not body.get("tools")) and len(outage) < 4:  # Three tries at the summary, and the call.
            outage.append(body)
            return Refusal(503)
        return script(body)

    provider.script, agent = with_an_outage, ChatAgent(url)
    with pytest.raises(openai.InternalServerError):
        agent.say(TASK)
    assert (agent.go_on(), "Evidence" in json.dumps(prompts(provider)[-1])) == ("Read.", True)


@pytest.mark.parametrize(("name", "asked"), [("cheap", {"cheap"}), ("none", set())])
def test_another_model_or_none_can_write_the_summaries(provider, name, asked):
    provider.script = with_summaries([*pages(1, 9), "Read."])
    with running(f"{provider.url}/v1", summary_model=name) as url:
        ChatAgent(url).say(TASK)
    assert {each["model"] for each in summaries(provider)} == asked
    assert "Your notes" in json.dumps(prompts(provider)[-1])


def test_an_overflow_gets_one_tighter_try_and_is_remembered(provider):
    provider.window, provider.script = 5000, with_summaries([*pages(1, 25), "Read."])
    with running(provider.url, 50_000) as url:
        assert AnthropicAgent(url).say(TASK) == "Read."
    assert 1 <= len(provider.requests) - len(provider.counts) <= 2


def test_a_conversation_with_signed_thinking_can_move_behind_the_proxy(provider, url):
    provider.script = with_summaries([*pages(1, 3), "Read.", *pages(4, 4), ASK, "Done."])
    (direct := AnthropicAgent(provider.url)).say(TASK)
    (moved := AnthropicAgent(url)).history = direct.history
    assert moved.say("Go on.") == "Done."
    assert provider.violations.pop() == "nothing before a thinking block changes"


@each_api
def test_trouble_after_a_stream_has_begun_is_waited_out_or_raised(provider, url, api):
    provider.script = [ASK, Refusal(429, headers={"retry-after": "0"}), "Found.", ASK, Refusal(400, "Not so")]
    agent = AGENTS[api](url, stream=True)
    assert agent.say(TASK) == "Found."
    with pytest.raises(SDK_ERRORS, match="Not so"):
        agent.say("Again.")
    for fault, said in (("error", "Overloaded"), ("breaks", "is not answering")):
        provider.script = [["A long reply.", Fault(fault)]]
        with pytest.raises(SDK_ERRORS, match=said):
            agent.go_on()


@either_way
def test_a_model_that_only_recalls_is_told_to_go_on_and_then_stopped(provider, url, stream):
    provider.script = lambda body: "Fine." if "too often" in json.dumps(body) else ASK
    assert ChatAgent(url, stream=stream).say(TASK) == "Fine."
    provider.script, provider.requests = lambda _: ASK, []
    with pytest.raises(openai.APIError, match="called only recall"):
        ChatAgent(url, stream=stream).say(TASK)
    assert len(provider.requests) == 11


def test_a_reply_that_is_cut_off_in_a_recall_ends_as_cut_off(provider, url):
    provider.script, agent = [["So", call("recall", query="x"), Ending("max_tokens")]], AnthropicAgent(url, stream=True)
    assert (agent.say(TASK), agent.replies[0].stop_reason) == ("So", "max_tokens")


def test_calls_that_stream_without_an_index_are_parted_and_keep_their_signature(provider, url):
    provider.reasoning, provider.script = "extra_content", [[ASK, *pages(1, 2)], "Done."]
    request = HI | {"tools": [{"type": "function", "function": {"name": "page"}}], "stream": True}
    lines = httpx2.post(f"{url}/v1/chat/completions", json=request).text.split("\n\n")[:-2]
    calls = [each for line in lines for each in json.loads(line[6:])["choices"][0]["delta"].get("tool_calls", ())]
    assert [each["function"]["name"] for each in calls] == ["page", "page"]
    results = [{"role": "tool", "tool_call_id": each["id"], "content": "Read."} for each in calls]
    request["messages"] = [*HI["messages"], {"role": "assistant", "content": "", "tool_calls": calls}, *results]
    assert httpx2.post(f"{url}/v1/chat/completions", json=request).status_code == 200


def test_a_call_that_the_app_has_edited_is_not_replaced_by_the_models_own(provider, url):
    provider.script, agent = [[ASK, *pages(1, 1)], "Done."], ChatAgent(url)
    agent.history = list(HI["messages"])
    agent.step()
    agent.history[1].tool_calls[0].function.arguments = '{"number": 77}'
    agent.go_on()
    assert [each["function"]["arguments"] for each in prompts(provider)[-1][2]["tool_calls"]] == ['{"number": 77}']


def test_a_full_disk_loses_no_reply_and_no_summary(provider, home, monkeypatch, caplog):
    def tiny(path):
        (database := connect(path)).execute("PRAGMA max_page_count = 3")
        return database

    monkeypatch.setattr("onward.memory.stores.connect", tiny)
    provider.script = with_summaries([*pages(1, 20), ASK, "Read."])
    with running(provider.url) as url:
        assert AnthropicAgent(url).say(TASK) == "Read."
    assert (caplog.text.count("will not outlast"), len(summaries(provider)) <= 6) == (1, True)


def test_an_agents_own_tool_named_recall_stays_its_own(provider, url):
    provider.script = [call("recall", number=3), call("onward_recall", query="vault3"), "Done."]
    assert ChatAgent(url, functions={"recall": page}).say(TASK) == "Done."
    assert "K23757" in last_result(provider)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_ends_the_call_to_the_provider(provider, url, stream):
    asked, left = threading.Event(), threading.Event()

    def script(_):
        asked.set()
        left.wait()
        return ["A long reply.", Fault("drips")]

    provider.script, body = script, json.dumps(HI | {"stream": True}).encode()
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as client:
        head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
        client.sendall(head + body)
        asked.wait()
        if stream:
            left.set()
            assert client.recv(100).startswith(b"HTTP/1.1 200")
    left.set()
    assert provider.hung_up.wait(30)
