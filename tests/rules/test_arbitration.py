"""What is done before a call: nothing, look-ups, or a plan."""

import json
from contextlib import contextmanager
from dataclasses import replace

import pytest

from onward.rules.grammar.policy import Policy
from onward.rules.graph.graph import Invocation
from onward.rules.live.tasks import drive
from tests.rules.episodes import bad, declare, episodes, ok, operator, sentences
from tests.rules.test_grammar import must, requiring
from tests.rules.test_learning import proposing

BALANCE = {"field": "balance", "of": "account_id", "via": "get_account"}
WITHIN_BALANCE = requiring(must({"argument": "amount"}, "at most", BALANCE), "withdraw")


class Tools:
    """Answers each call from `replies`, and keeps the calls that reached it."""

    def __init__(self, book, **replies):
        self.book, self.replies, self.calls = book, replies, []
        self.episode = book.episode(background=False)

    def send(self, call):
        self.calls.append(call.tool)
        reply = self.replies.get(call.tool, lambda **_: "Done.")(**call.arguments)
        return reply if isinstance(reply, str) else json.dumps(reply), None

    def attempt(self, tool, **arguments):
        return self.episode.attempt(Invocation(tool, arguments), self.send)[0]


def bank(book, hint=None):
    book.describe([replace(operator("get_account", id="string"), read_only_hint=hint)])
    return Tools(book, get_account=lambda id: {"id": id, "balance": 100})


@pytest.mark.parametrize(
    ("hint", "policy", "calls"),
    [
        (True, {}, ["get_account"]),
        (None, {"read_only": ["get_*"]}, ["get_account"]),
        (None, {}, ["withdraw"]),
        (False, {"may_call": ["other"]}, ["withdraw"]),
        (True, {"look_ups": False}, ["withdraw"]),
        (True, {"forbidden": [{"tool": "get_acc*"}]}, ["withdraw"]),
    ],
)
def test_only_a_tool_that_is_known_to_be_read_only_is_called_to_verify(book, tmp_path, hint, policy, calls):
    declare(book, tmp_path, WITHIN_BALANCE, **policy)
    tools = bank(book, hint)
    reply = tools.attempt("withdraw", account_id="A1", amount=500)
    assert (tools.calls, "`account_id` is 100" in reply) == (calls, calls == ["get_account"])


def test_where_nobody_can_be_asked_a_look_up_needs_a_tool_that_the_client_has_allowed_before(book, tmp_path):
    declare(book, tmp_path, WITHIN_BALANCE)
    tools = bank(book, hint=True)
    tools.episode = book.episode(background=False, past_approval=True)
    tools.attempt("withdraw", account_id="A1", amount=5)
    assert tools.calls == ["withdraw"]
    tools.attempt("get_account", id="A2")
    assert "`account_id` is 100" in tools.attempt("withdraw", account_id="A3", amount=500)


@pytest.mark.parametrize("reply", ["Error: no such account", "Nothing here."])
def test_a_look_up_that_shows_nothing_is_made_once_and_the_call_goes(book, tmp_path, reply):
    declare(book, tmp_path, WITHIN_BALANCE)
    tools = bank(book, True)
    tools.replies["get_account"] = lambda id: reply
    assert (tools.attempt("withdraw", account_id="A1", amount=5), tools.calls) == ("Done.", ["get_account", "withdraw"])


@pytest.mark.parametrize(
    ("known", "relation"),
    [
        ({"field": "password", "of": "user_id", "via": "get_user"}, "equal to"),
        ({"field": "api_tokens[].value", "of": "user_id", "via": "get_user"}, "one of"),
        ({"field": "login", "of": "user_id", "via": "get_user"}, "one of"),
        ({"result": "get_secret"}, "equal to"),
    ],
)
def test_a_refusal_tells_the_agent_no_credential_that_a_look_up_has_shown(book, tmp_path, known, relation):
    secret = "rosebud" * 15
    book.describe([operator("get_user", user_id="string"), operator("get_secret")])
    declare(book, tmp_path, requiring(must({"argument": "given"}, relation, known), "enter"), read_only=["get_*"])
    user = {"password": secret, "api_tokens": [{"value": secret}], "login": {"password": secret}}
    tools = Tools(book, get_user=lambda user_id: user, get_secret=lambda: json.dumps(secret))
    reply = tools.attempt("enter", user_id="U1", given="guess")
    assert (reply.startswith("This call was not made"), "rosebud" in reply + book.calls()[-1].reply) == (True, False)


def test_look_ups_follow_a_chain_and_try_another_guess_at_their_arguments(book, tmp_path):
    team = {"field": "team_id", "of": "project_id", "via": "get_project"}
    seats = {"field": "seats", "of": team, "via": ["get_team", "list_teams"]}
    declare(book, tmp_path, requiring(must(seats, "at least", 1), "join"), read_only=["get_*", "list_*"])
    book.describe([operator("get_project", project_id="string"), operator("list_teams", site="string")])
    book.describe([operator("get_team", team_id="string")])
    tools = Tools(
        book,
        get_project=lambda project_id: {"id": project_id, "team_id": "T1", "site": "Oslo"},
        list_teams=lambda site: [{"id": "T1", "seats": 0}] * (site == "Oslo"),
    )
    assert "is 0" in tools.attempt("join", project_id="P1", site="Rome")
    assert tools.calls == ["get_project", "get_team", "list_teams", "list_teams"]


def overdrawn(n):
    look = ok("get_account", {"balance": 100 + 90 * n}, account_id=f"A{n}")
    error = bad("withdraw", "the amount exceeds the balance", account_id=f"A{n}", amount=120 + 90 * n)
    return [look, error, ok("withdraw", account_id=f"A{n}", amount=95 + 90 * n)]


def test_the_fast_path_drops_the_look_up_while_calls_succeed_and_failures_bring_it_back(book):
    book.set_policy(Policy(read_only=("get_*",)))
    book.describe(
        [operator("get_account", account_id="string"), operator("withdraw", account_id="string", amount="integer")]
    )
    book.learn(episodes(overdrawn))
    tools = Tools(
        book,
        get_account=lambda account_id: {"balance": 100},
        withdraw=lambda account_id, amount: "Done." if amount <= 100 else "Error: the amount exceeds the balance",
    )

    def calls_for(n, amount):
        tools.calls = []
        tools.attempt("withdraw", account_id=f"B{n}", amount=amount)
        return tools.calls

    good, too_much = [calls_for(n, 5) for n in range(20)], [calls_for(n, 500) for n in range(20, 40)]
    assert (good[0], good[-1]) == (["get_account", "withdraw"], ["withdraw"])
    assert (too_much[0], too_much[-10:]) == (["withdraw"], [["get_account"]] * 10)


def test_a_rule_that_you_wrote_is_verified_however_well_calls_go(book, tmp_path):
    declare(book, tmp_path, WITHIN_BALANCE)
    tools = bank(book, True)
    for n in range(25):
        tools.attempt("withdraw", account_id=f"A{n}", amount=5)
    assert tools.calls == ["get_account", "withdraw"] * 25


def state(field, value):
    return must({"field": field, "of": "order_id"}, "equal to", value)


def sets(tool, field, value):
    return {"kind": "sets", "tool": tool, "field": field, "of": "order_id", "to": {"value": value}}


def shop(book, tmp_path, *rules, **policy):
    declare(book, tmp_path, *rules, **policy)
    tools = Tools(book, get_order=lambda order_id: {"paid": False, "packed": False, "credit": 0})
    tools.attempt("get_order", order_id="O1")
    tools.calls = []
    return tools


PAYING = (
    requiring(state("paid", True), "ship"),
    sets("pay_by_card", "paid", True),
    sets("pay_by_credit", "paid", True),
)


def test_steps_that_change_things_are_only_offered_until_the_policy_allows_them(book, tmp_path):
    tools = shop(book, tmp_path, *PAYING)
    assert "First call pay_by_" in tools.attempt("ship", order_id="O1")
    assert tools.calls == []
    book.set_policy(Policy(may_call=("pay_by_card",)))
    reply = tools.attempt("ship", order_id="O1")
    assert reply == 'Done.\n[Rulebook: The rulebook first called pay_by_card(order_id="O1"), which gave: Done.]'
    assert (tools.calls, book.calls()[-1].path) == (["pay_by_card", "ship"], "deliberate")


@pytest.mark.parametrize(("blocked", "other"), [("pay_by_card", "pay_by_credit"), ("pay_by_credit", "pay_by_card")])
def test_the_planner_goes_back_from_a_step_that_cannot_be_made_and_from_one_that_fails(book, tmp_path, blocked, other):
    impossible = requiring(must({"field": "credit", "of": "order_id"}, "at least", 1), blocked)
    tools = shop(book, tmp_path, *PAYING, impossible, may_call=["pay_*"])
    tools.attempt("ship", order_id="O1")
    assert tools.calls == [other, "ship"]
    tools = shop(book, tmp_path, *PAYING, may_call=["pay_*"])
    tools.replies[blocked] = lambda order_id: "Error: declined"
    tools.attempt("ship", order_id="O1")
    assert tools.calls[-2:] == [other, "ship"]


@pytest.mark.parametrize(("first", "second"), [("seal", "fill"), ("fill", "seal")])
def test_the_planner_finds_the_order_in_which_no_step_spoils_another(book, tmp_path, first, second):
    needs = [requiring({"called": tool, "same": {"box": "box"}}, "ship") for tool in (first, second)]
    tools = shop(book, tmp_path, *needs, requiring({"not_after": second, "of": "box"}, first))
    assert tools.attempt("ship", box="B").endswith(f'First call {first}(box="B"), then {second}(box="B").')


@pytest.mark.parametrize(
    ("rule", "arguments"),
    [
        ({"kind": "range", "tool": "ship", "argument": "kg", "at_most": 5}, {"kg": 9}),
        (requiring({"called": "sign"}, "ship"), {}),
        (requiring(must({"argument": "kg"}, "at most", {"result": "get_limit", "at": "kg"}), "ship"), {"kg": 9}),
    ],
)
def test_nothing_is_changed_for_a_call_that_would_still_be_refused(book, tmp_path, rule, arguments):
    book.describe([operator("sign", name="string"), operator("get_limit")])
    tools = shop(book, tmp_path, *PAYING, rule, may_call=["pay_*", "sign"], read_only=["get_*"])
    tools.replies["get_limit"] = lambda: {"kg": 5}
    assert tools.attempt("ship", order_id="O1", **arguments).startswith("This call was not made")
    assert set(tools.calls) <= {"get_limit"}


def test_the_planner_calls_no_tool_that_the_policy_forbids_to_all_rules(book, tmp_path):
    rule = requiring({"called": "refund"}, "close")
    tools = shop(book, tmp_path, rule, may_call=["*"], forbidden=[{"tool": "refund*"}])
    assert (tools.attempt("close").endswith("First call refund()."), tools.calls) == (True, [])


def test_a_read_that_a_rule_demands_is_left_to_the_agent_who_must_see_it(book, tmp_path):
    book.describe([operator("read", path="string")])
    tools = shop(book, tmp_path, requiring({"called": "read", "same": {"path": "path"}}, "edit"), read_only=["read"])
    assert (tools.attempt("edit", path="a").endswith('First call read(path="a").'), tools.calls) == (True, [])


def test_a_rule_about_what_was_never_looked_up_is_proved_and_tested_in_the_sandbox(book):
    @contextmanager
    def sandbox():
        def run(tool, arguments):
            balance = 100 + 90 * int(arguments["account_id"][1:])
            return {"balance": balance} if tool == "get_account" else "Error: E4" * (arguments["amount"] > balance)

        yield run

    recorded = episodes(lambda n: overdrawn(n)[1:])
    book.set_policy(Policy(read_only=("get_*",)))
    book.describe([operator("get_account", account_id="string")])
    (entry,) = book.learn(recorded, model=proposing(WITHIN_BALANCE)).rules
    assert (entry.status, "no reply before the failed calls shows the `balance`" in entry.reason) == ("rejected", True)
    (entry,) = book.learn(recorded, model=proposing(WITHIN_BALANCE), canary=sandbox).rules
    with_look_ups = book.test(recorded, canary=sandbox)
    assert (entry.status, book.test(recorded).caught) == ("active", 0)
    assert (with_look_ups.caught_by_rules, with_look_ups.blocked, with_look_ups.look_ups) == (6, 0, 6)


def filing(n):
    return [
        ok("open_ticket", {"id": f"T{n}"}, subject=f"s{n}"),
        ok("assign", ticket_id=f"T{n}", owner=f"o{n % 2}"),
        ok("comment", ticket_id=f"T{n}", text=f"s{n}"),
    ]


def test_a_sequence_that_keeps_succeeding_is_proposed_and_takes_a_second_approval_to_run_unasked(book):
    (entry,) = book.learn(episodes(filing)).rules
    assert (entry.status, entry.rule.parameters, book.tasks()) == (
        "pending",
        {"subject": "string", "owner": "string"},
        [],
    )
    task, sent = Invocation(entry.rule.tool, {"subject": "Printer", "owner": "me"}), []

    def perform():
        episode = book.episode(past_approval=True)
        return drive(
            episode.perform(task),
            lambda step: episode.attempt(step, lambda call: (sent.append(call) or '{"id": "T9"}', False)),
        )

    book.approve(entry.id)
    assert (perform()[0].startswith("Nothing has been done"), sent) == (True, [])
    book.approve(entry.id)
    assert perform()[1] is False
    assert sent[-1] == Invocation("comment", {"ticket_id": "T9", "text": "Printer"})
    assert book.learn(episodes(filing)).rules == []


@pytest.mark.parametrize(
    "recorded",
    [
        episodes(filing, 4),
        [
            *episodes(lambda n: filing(n)[:2]),
            *episodes(lambda n: [filing(n)[0], bad("assign", "no", ticket_id=f"T{n}")], 1),
        ],
        episodes(lambda n: [ok("pay", bill=f"b{n}"), ok("send", to=f"t{n}")]),
        episodes(lambda n: [ok("get_order", {"status": "open"}, order_id=f"O{n}"), ok("cancel", order_id=f"O{n}")]),
        episodes(
            lambda n: [
                ok("quote", [{"id": f"Q{n}"}, {"id": "Q"}], user=f"u{n}"),
                ok("buy", user=f"u{n}", offer=f"Q{n}"),
            ]
        ),
        episodes(lambda n: [ok("a", {"k" * 60: {"l" * 60: {"m" * 60: {"n" * 60: n}}}}, x=f"x{n}"), ok("b", y=n)]),
    ],
    ids=["rare", "failing", "unrelated", "judged in between", "chosen in between", "beyond the grammar"],
)
def test_a_sequence_that_is_no_routine_is_not_proposed(book, recorded):
    book.learn(recorded)
    assert sentences(book, "pending") == []
