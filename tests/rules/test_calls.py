import json
import sqlite3
import threading

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from onward import Rulebook
from onward.rules.grammar.values import canonical
from tests.rules.episodes import declare, limited, operator, renamed, send, sentences
from tests.rules.test_learning import KINDS

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.just("2031-01-01"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["old", "id", "a.b"]), inner),
    max_leaves=6,
)


def failing(error):
    return lambda **_: f"Error: {error}"


def first_call(tool, same=None):
    return {"called": tool, "same": same or {}}


def test_a_repaired_call_says_so_and_the_journal_has_each_path_with_its_reason(book, tmp_path):
    balance = {"field": "balance", "of": "account", "via": "get_account"}
    declare(
        book,
        tmp_path,
        {"kind": "rename_argument", "tool": "search", "old": "q", "new": "query"},
        {
            "kind": "precondition",
            "tool": "pay",
            "require": {"left": balance, "must_be": "at least", "right": {"value": 1}},
        },
    )
    book.describe([operator("get_account", account="string"), operator("pay", account="string")])
    episode = book.episode()
    assert send(episode, "search", lambda query: "Found.", query="a") == "Found."
    assert send(episode, "search", lambda query: "Found.", q="a").endswith(
        "repaired. In search, `q` is renamed to `query`.]"
    )
    assert send(episode, "pay", failing("declined"), account="A").endswith('call get_account(account="A").]')
    assert [(call.path, call.reason) for call in book.calls()] == [
        ("fast", "its uncertainty is 0%, and its chance of failing 0%"),
        ("verify", "a rule repairs it"),
        ("verify", "a rule that you wrote cannot be judged from what is known"),
    ]


def test_a_blocked_call_says_why_and_the_planner_says_what_to_do_first(book, tmp_path):
    paid = {"left": {"field": "state", "of": "order"}, "must_be": "equal to", "right": {"value": "paid"}}
    declare(
        book,
        tmp_path,
        {"kind": "precondition", "tool": "ship", "require": paid},
        {"kind": "sets", "tool": "pay", "field": "state", "of": "order", "to": {"value": "paid"}},
        {"kind": "precondition", "tool": "pay", "require": first_call("log_in")},
    )
    episode = book.episode()
    send(episode, "get_order", lambda order: '{"state": "new"}', order="O1")
    book.describe([operator("log_in", user="string")])
    assert episode.check("ship", {"order": "O1"}).refusal == (
        'This call was not made. To call ship, the `state` of `order` must be equal to "paid". '
        'Here the `state` of `order` is "new". First call log_in(user=...), then pay(order="O1").'
    )
    send(episode, "log_in", lambda: "Hello.")
    send(episode, "pay", lambda order: "Paid.", order="O1")
    assert episode.check("ship", {"order": "O1"}).refusal is None


def test_an_episode_goes_on_after_a_restart_and_what_it_cannot_know_blocks_nothing(book, tmp_path):
    declare(book, tmp_path, {"kind": "precondition", "tool": "pay", "require": first_call("log_in")})
    send(book.episode("chat"), "log_in", lambda: "Hello.")
    with Rulebook("test") as again:
        assert again.episode("chat").check("pay", {}).refusal is None
        assert again.episode("other").check("pay", {}).refusal
        assert again.episode("begun elsewhere", whole=False).check("pay", {}).refusal is None


def test_calls_that_were_forgotten_or_masked_are_unknown_and_not_missing(book, tmp_path, monkeypatch):
    declare(
        book, tmp_path, {"kind": "precondition", "tool": "pay", "require": first_call("log_in", {"token": "token"})}
    )
    monkeypatch.setattr("onward.journal.rulebooks.MOST_CALLS", 2)
    with Rulebook("test") as first:
        for key, tool in [("trimmed", "log_in"), ("trimmed", "look"), ("masked", "log_in")]:
            send(first.episode(key), tool, lambda **_: "Hello.", **({"token": "abcdef"} if tool == "log_in" else {}))
    assert [book.episode(key).check("pay", {"token": "abcdef"}).refusal for key in ("trimmed", "masked")] == [None] * 2


def test_a_call_that_has_just_failed_is_not_made_again_until_something_changes(book):
    episode, full = book.episode(background=False), failing("seat 12A is not available")
    assert send(episode, "book", full, seats=["12A", "12B"], cabin="a").startswith("Error")
    send(episode, "get_seats", lambda cabin: "Some.", cabin="a")
    for seats in (["12A", "12B"], ["12A", "13C"]):
        assert "seat 12A is not available" in episode.check("book", {"seats": seats, "cabin": "a"}).refusal
    assert episode.check("book", {"seats": ["12B"], "cabin": "a"}).refusal is None
    assert episode.check("book", {"seats": ["12A"], "cabin": "b"}).refusal is None
    send(episode, "release", lambda: "Released.")
    assert episode.check("book", {"seats": ["12A", "12B"], "cabin": "a"}).refusal is None


@pytest.mark.parametrize(
    ("tool", "error"), [("book", "timed out"), ("book", "429 Too Many Requests"), ("get_job", "job not found")]
)
def test_waiting_and_retrying_are_never_stopped(book, tool, error):
    episode = book.episode()
    assert {send(episode, tool, failing(error), job=1) for _ in range(12)} == {f"Error: {error}"}


def test_an_error_about_the_whole_list_blames_no_item(book):
    episode = book.episode(background=False)
    send(episode, "merge", failing("cannot merge rec-1 alone"), ids=["rec-1"])
    assert episode.check("merge", {"ids": ["rec-1", "rec-2"]}).refusal is None


def test_a_look_that_the_error_asked_for_frees_the_call(book):
    episode = book.episode(background=False)
    send(episode, "edit", failing("the file must be read first"), path="a.txt")
    send(episode, "read", lambda path: "Text.", path="a.txt")
    assert episode.check("edit", {"path": "a.txt"}).refusal is None


def test_secrets_reach_the_tool_and_never_the_journal(home, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "from-the-environment")
    secrets = ["hunter2-pass", "ghp_" + "x" * 30, "from-the-environment", "url-login", "issued-token-1", "nested-key"]
    secrets += ["bWU6aHVudGVy", "after-a-flag"]
    arguments = {"password": secrets[0], "note": f"{secrets[1]} {secrets[2]}", "url": f"https://me:{secrets[3]}@a.test"}
    with Rulebook("test") as book:
        episode = book.episode()
        arguments["command"] = f"curl -H 'Authorization: Basic {secrets[6]}' --password {secrets[7]}"
        send(episode, "log_in", lambda: f'{{"access_token": "{secrets[4]}"}}')
        for _ in range(3):
            reply = send(
                episode,
                "call",
                lambda **given: f"Error: {given}",
                s=secrets[4],
                **arguments,
                h={"X-Api-Key": secrets[5]},
            )
            assert all(secret in reply for secret in secrets)
    stored = b"".join(path.read_bytes() for path in home.glob("journal.sqlite*"))
    assert b"log_in" in stored
    assert [secret for secret in secrets if secret.encode() in stored] == []


@pytest.mark.parametrize(
    ("tool", "data"),
    [
        *(
            ("act", {name: "sw0rdfish"})
            for name in "secrets api_keys DB_PASS PGPASSWORD STRIPE_KEY accesstoken".split()
        ),
        ("act", {"credentials": {"value": "sw0rdfish"}}),
        ("act", {"headers": [{"name": "X-Api-Key", "value": "sw0rdfish"}]}),
        ("act", {"note": "use sw0rdfish", "password": "sw0rdfish"}),
        ("act", {"text": "A=1\nDB_PASS=sw0rdfish"}),
        ("act", {"sql": "ALTER USER a PASSWORD 'sw0rdfish'"}),
        ("get_secret", None),
    ],
)
def test_a_secret_is_known_by_its_name_in_arguments_and_in_replies(book, tool, data):
    send(book.episode(), tool, lambda **_: "Done.", **data or {})
    send(book.episode(), tool, lambda: json.dumps(data) if data else "sw0rdfish")
    assert (len(book.calls()), "sw0rdfish" in str(book.calls())) == (2, False)


@pytest.mark.parametrize(
    "broken", ["learn.Learning.run", "graph.graph.Graph.repair", "live.recorder.Recorder.add", "live.trust.observe"]
)
def test_a_failure_inside_the_rulebook_never_breaks_a_call(book, monkeypatch, caplog, broken):
    book.learn(renamed())
    monkeypatch.setattr(f"onward.rules.{broken}", lambda *_, **__: 1 / 0)
    episode = book.episode()
    assert send(episode, "search", lambda **_: "Found.", q="a").startswith("Found.")
    assert send(episode, "order", failing("no"), quantity=1) == "Error: no"
    book.catch_up()
    assert "division by zero" in caplog.text


def test_calls_go_on_while_the_journal_is_locked_and_are_recorded_later(book, home):
    book.learn(renamed())
    episode, other = book.episode(), sqlite3.connect(home / "journal.sqlite", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    assert send(episode, "search", lambda query: "Found.", q="a").startswith("Found.")
    other.close()
    assert [call.arguments for call in book.calls()] == [{"query": "a"}]


def test_threads_and_rulebooks_of_one_name_learn_one_rule_together(book):
    def work(number):
        with Rulebook("test") as own:
            for n in range(3):
                episode = own.episode()
                send(
                    episode,
                    "search",
                    lambda **given: "Error: unexpected q" if "q" in given else "Hit.",
                    q=f"{number}{n}",
                )
                send(episode, "search", lambda query: "Hit.", query=f"{number}{n}")

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert sentences(book) == ["In search, `q` is renamed to `query`."]
    assert (book.version, len(book.calls(100))) == (1, 24)


def test_any_arguments_are_judged_without_a_fault_and_the_callers_own_stay_as_they_were(book, caplog):
    book.learn([*limited(), *(episode for recorded in KINDS.values() for episode in recorded)])
    names = {entry.rule.tool: {path.partition("[")[0] for path in entry.rule.touched} | {"q"} for entry in book.rules()}
    episode = book.episode(background=False)

    @settings(max_examples=200, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(sorted(names)), st.data(), JSON, st.booleans())
    def judge(tool, data, reply, failed):
        arguments = data.draw(st.dictionaries(st.sampled_from(sorted(names[tool])), JSON))
        before = canonical(arguments)
        decision = episode.check(tool, arguments)
        episode.record(decision, canonical(reply), failed=failed)
        assert canonical(arguments) == before

    judge()
    book.learn()
    assert caplog.text == ""
