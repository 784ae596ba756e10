import json
import random
import shlex
import sys
from contextlib import contextmanager
from datetime import datetime, timedelta

import pytest

from onward.agent.mcp import served_by
from onward.testing import ScriptedModel
from tests.projects import commit, write
from tests.rules.episodes import bad, episodes, limited, ok, operator, renamed, sentences

NOW = datetime(2031, 5, 1, 12)


def day(offset):
    return (NOW + timedelta(days=offset)).date().isoformat()


def order(n, status):
    return ok("get_order", {"order_id": f"O{status[0]}{n}", "status": status}, order_id=f"O{status[0]}{n}")


def priced(n, paid_for_wrapping):
    price, wrapped = 100 + 7 * n, 1 + n % 2
    due = price + 5 * wrapped
    arguments = {"sku": f"S{n}", "wrapped": wrapped, "amount": due if paid_for_wrapping else price}
    error = f"the total is {due}, but {price} was paid"
    return ok("buy", **arguments) if paid_for_wrapping else bad("buy", error, **arguments)


KINDS = {
    "In search, `q` is renamed to `query`.": renamed(),
    "In edit, `edits[].old` is renamed to `oldText`.": episodes(
        lambda n: [
            bad("edit", "oldText is required", edits=[{"old": f"a{n}"}]),
            ok("edit", edits=[{"oldText": f"a{n}"}]),
        ]
    ),
    "A call of find_files, which does not exist, goes to search_files.": episodes(
        lambda n: [bad("find_files", "unknown tool", pattern=f"*{n}"), ok("search_files", pattern=f"*{n}")]
    ),
    "In tag, `labels` is sent as an array.": episodes(
        lambda n: [bad("tag", "labels must be a list", labels=f'["a{n}"]'), ok("tag", labels=[f"a{n}"])]
    ),
    "In list_files, `path` is sent with no trailing slash.": episodes(
        lambda n: [bad("list_files", "bad path", path=f"d{n}/"), ok("list_files", path=f"d{n}")]
    ),
    "In paint, `colour` is sent in upper case.": episodes(
        lambda n: [bad("paint", "unknown colour", colour=f"red{n}"), ok("paint", colour=f"RED{n}")]
    ),
    'In get_page, `format` is "json" if it is left out.': episodes(
        lambda n: [bad("get_page", "format is required", url=f"u{n}"), ok("get_page", url=f"u{n}", format="json")]
    ),
    "To call order, `quantity` must be at most 10.": limited(),
    "To call invite, the length of `people` must be at most 3.": episodes(
        lambda n: [
            bad("invite", "at most 3 people", people=list("abcdefghij"[: 4 + n])),
            ok("invite", people=[f"p{n}"]),
        ]
    ),
    'To call file, `priority` must be one of ["low", "high"].': episodes(
        lambda n: [bad("file", "priority must be one of low, high", priority=f"p{n}"), ok("file", priority="low", n=n)]
    ),
    "To call deploy, build must have succeeded for the same `app`.": episodes(
        lambda n: [
            ok("build", app=f"other{n}"),
            bad("deploy", "build the app first", app=f"app{n}"),
            ok("build", app=f"app{n}"),
            ok("deploy", app=f"app{n}"),
        ]
    ),
    'To call cancel, the `status` of `order_id` must be other than "shipped".': episodes(
        lambda n: [
            order(n, "shipped"),
            bad("cancel", "a shipped order cannot be cancelled", order_id=f"Os{n}"),
            order(n, "open"),
            ok("cancel", order_id=f"Oo{n}"),
        ]
    ),
    "To call withdraw, `amount` must be at most the `balance` of `account_id`.": episodes(
        lambda n: [
            ok("get_account", {"balance": 100 + 90 * n}, account_id=f"A{n}"),
            bad("withdraw", "the amount exceeds the balance", account_id=f"A{n}", amount=120 + 90 * n),
            ok("withdraw", account_id=f"A{n}", amount=95 + 90 * n),
        ]
    ),
    "To call buy, `amount` must be at least the `price` of `sku` plus 5 times `wrapped`.": episodes(
        lambda n: [ok("get_item", {"price": 100 + 7 * n}, sku=f"S{n}"), priced(n, False), priced(n, True)]
    ),
    "To call reserve, `date` must be no earlier than the present.": episodes(
        lambda n: [
            bad("reserve", "the date is in the past", date=day(-1 - n)) | {"at": NOW.isoformat()},
            ok("reserve", date=day(1 + n)) | {"at": NOW.isoformat()},
        ]
    ),
    'A reply of query that starts with "Database error:" is an error.': episodes(
        lambda n: [ok("query", "Database error: no such table", sql=f"bad {n}"), ok("query", "[]", sql=f"good {n}")]
    ),
}


@pytest.mark.parametrize("sentence", KINDS)
def test_each_kind_of_rule_is_learned_with_no_model_and_no_schemas(book, sentence):
    book.learn(KINDS[sentence])
    assert sentences(book) == [sentence]
    trial = book.test(KINDS[sentence])
    assert (trial.errors, trial.blocked, trial.changed) == (6, 0, 0)
    assert trial.caught_by_rules == (0 if "is an error" in sentence else 6)
    assert book.learn(KINDS[sentence]).rules == []


def test_an_effect_is_learned_so_that_the_state_is_known_without_a_look(book):
    def ship(n):
        look = ok("get_order", {"order_id": f"Oo{n}", "status": "shipped"}, order_id=f"Oo{n}")
        return [order(n, "open"), ok("ship", order_id=f"Oo{n}"), look]

    cancelling = next(each for sentence, each in KINDS.items() if "cancel" in sentence)
    book.learn([*cancelling, *episodes(ship)])
    assert 'A call of ship sets the `status` of `order_id` to "shipped".' in sentences(book)
    assert book.test([{"calls": [ok("ship", order_id="O9"), bad("cancel", "no", order_id="O9")]}]).caught == 1


def test_a_name_that_is_wrong_for_two_tools_is_repaired_for_a_third(book):
    tools = [operator(name, repo_path="string") for name in ("status", "log", "show")] + [
        operator("cat", path="string")
    ]
    book.describe(tools)
    book.learn([*renamed("status", "path", "repo_path"), *renamed("log", "path", "repo_path")])
    episode = book.episode()
    assert episode.check("show", {"path": "."}).call.arguments == {"repo_path": "."}
    assert episode.check("cat", {"path": "."}).call.arguments == {"path": "."}


@pytest.mark.parametrize(
    "error", ["the request timed out", "HTTP 429", "rate limit: at most 10 a minute", "Service Unavailable", "timeout"]
)
def test_an_error_that_passes_never_becomes_a_rule(book, error):
    recorded = episodes(lambda n: [bad("order", error, quantity=11 + n)] * 2 + [ok("order", quantity=1 + n % 9)], 30)
    learned = book.learn(recorded)
    assert (learned.rules, learned.unsolved, book.test(recorded).caught) == ([], [], 0)


@pytest.mark.parametrize("seed", range(8))
def test_failures_that_come_at_random_teach_nothing(book, seed):
    chance = random.Random(seed)

    def make(n):
        arguments = {"size": chance.randint(1, 50), "kind": chance.choice("abc"), "ids": [n] * chance.randint(1, 4)}
        return [bad("make", "it broke", **arguments) if chance.random() < 0.3 else ok("make", **arguments)]

    learned = book.learn(episodes(make, 40))
    assert learned.rules == []
    assert [each.tool for each in learned.unsolved] == ["make"]


def test_failures_over_one_thing_are_one_observation(book):
    def make(n):
        listed = [{"id": f"R{n}", "floor": "second"}, {"id": "R13x", "floor": "first"}]
        return [ok("list_rooms", listed), bad("book", "R13x is closed", room_id="R13x"), ok("book", room_id=f"R{n}")]

    assert book.learn(episodes(make, 30)).rules == []


def test_one_error_is_believed_only_if_it_states_a_rule_that_many_successes_keep_to(book):
    def recorded(error, successes):
        return [*episodes(lambda n: [ok("order", quantity=n % 9, note=f"n{n}")], successes), {"calls": [error]}]

    stated = bad("order", "quantity must be at most 10", quantity=12, note="n")
    assert book.learn(recorded(stated, 10)).rules == []
    assert book.learn(recorded(bad("order", "quantity 12, but only 10 left", quantity=12, note="n"), 30)).rules == []
    assert list(map(str, book.learn(recorded(stated, 30)).rules)) == ["To call order, `quantity` must be at most 10."]


def proposing(*rules):
    return ScriptedModel(lambda request: json.dumps({"rules": list(rules)}))


def must(argument, relation, value):
    comparison = {"left": {"argument": argument}, "must_be": relation, "right": {"value": value}}
    return {"kind": "precondition", "tool": "ship", "require": comparison}


COUNTRIES = episodes(
    lambda n: [bad("ship", "E17", to=["KP", "XX"][n % 2], box=f"b{n}"), ok("ship", to="NL", box=f"b{n}")], 12
)


def test_a_model_is_asked_only_about_what_the_search_leaves_and_never_sees_the_canarys_cases(book):
    model = proposing(must("to", "none of", ["KP", "XX"]))
    book.learn([*COUNTRIES, *renamed()], model=model)
    assert 'To call ship, `to` must be none of ["KP", "XX"].' in sentences(book)
    (request,) = model.requests
    assert '"b11"' in request.messages[-1].text
    assert '"b10"' not in request.messages[-1].text


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (must("moon", "equal to", "full"), "made no difference"),
        ({"kind": "rename_argument", "tool": "ship", "old": "a", "new": "b"}, "made no difference"),
        (must("to", "equal to", "nowhere"), "wrong about 8 recorded"),
        (must("to", "one of", []), "No call of ship could meet it"),
        ({"kind": "precondition", "tool": "ship", "require": {"called": "ship"}}, "in a circle"),
        ({"kind": "precondition", "tool": "ship", "require": {"called": "dance"}}, "no known tool"),
    ],
)
def test_nonsense_and_rules_that_block_everything_are_rejected(book, rule, reason):
    (entry,) = book.learn(COUNTRIES, model=proposing(rule)).rules
    assert (entry.status, reason in entry.reason) == ("rejected", True)


def test_a_rule_that_no_good_call_has_passed_does_not_even_go_into_shadow(book):
    failures = [{"calls": each["calls"][:1]} for each in COUNTRIES]
    (entry,) = book.learn(failures, model=proposing(must("to", "equal to", "nowhere"))).rules
    assert entry.status == "rejected"


def test_a_thing_that_was_not_found_sets_no_prerequisite_and_no_spelling(book):
    def make(n):
        missing = bad("write", f"the directory d{n} does not exist", path=f"d{n}/a")
        in_other_case = [bad("drop", "not found", bucket=f"B{n}"), ok("drop", bucket=f"b{n}")]
        return [missing, ok("create_directory", path=f"d{n}"), ok("write", path=f"d{n}/a"), *in_other_case]

    assert book.learn(episodes(make)).rules == []


@pytest.mark.parametrize("reply", ["Build failed", "Failed to start", '{"status": "failed"}'])
def test_what_a_read_reports_is_not_its_own_error(book, reply):
    assert book.learn(episodes(lambda n: [ok("get_build", reply, name=f"{n}{k}") for k in "ab"])).rules == []


def test_a_rule_that_fits_its_own_cases_fails_the_canary(book):
    recorded = [*COUNTRIES, *episodes(lambda n: [ok("ship", to=["NL", "BE"][n], box="b")], 2)]
    (entry,) = book.learn(recorded, model=proposing(must("to", "equal to", "NL"))).rules
    assert (entry.status, entry.reason) == (
        "rejected",
        "It is wrong about 1 recorded call that it was not fitted to.",
    )


@pytest.mark.parametrize("reply", ["", "{", '{"rules": 3}', '{"rules": [{"kind": "python", "code": "import os"}]}'])
def test_a_reply_outside_the_schema_is_no_rule(book, reply):
    assert book.learn(COUNTRIES, model=ScriptedModel([reply] * 3)).rules == []


def test_an_mcp_server_can_be_the_sandbox(book, tmp_path):
    repo = str(commit(write(tmp_path / "repo", {"a.txt": "a"})))
    pair = [bad("git_status", "repo_path is required", path=repo), ok("git_status", repo_path=repo)]
    sandbox = served_by(shlex.join([sys.executable, "-m", "mcp_server_git"]))
    (entry,) = book.learn(episodes(lambda _: pair, 2), canary=sandbox).rules
    assert (entry.status, entry.stored.provenance["canary"]["sandboxed"]) == ("active", 1)


@pytest.mark.parametrize(("limit", "status"), [(10, "active"), (100, "rejected")])
def test_a_sandbox_has_the_last_word(book, limit, status):
    @contextmanager
    def sandbox():
        yield lambda tool, arguments: "Error: too many" if arguments["quantity"] > limit else "Done."

    first = book.learn(limited(), canary=sandbox).rules[0]
    assert (first.status, first.stored.provenance["canary"]["sandboxed"]) == (status, 2)
