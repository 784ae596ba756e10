"""Nothing that a rulebook does to a call gets past a person who approves calls."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from onward import Rulebook
from onward.middleware import MemoryMiddleware, RulesMiddleware
from onward.testing import call
from tests.agent.test_memory import page, pages
from tests.middleware.test_memory import ask, client, on
from tests.middleware.test_rules import calling, graph_of, replies
from tests.rules.episodes import TICKET_METHOD, declare
from tests.rules.test_arbitration import WITHIN_BALANCE
from tests.rules.test_grammar import requiring


class Desk:
    def __init__(self, provider, folder):
        self.provider, self.folder, self.saver, self.done = provider, folder, InMemorySaver(), []
        self.more = []

    def open_ticket(self, subject: str):
        """Open a ticket."""
        self.done.append(subject)
        return {"id": f"T-{len(self.done)}"}

    def assign(self, ticket_id: str):
        """Assign a ticket."""
        self.done.append(ticket_id)
        return "Assigned."

    def declare(self, *rules, **policy):
        with Rulebook("test") as book:
            return declare(book, self.folder, *rules, **policy)

    def invoke(self, given, other, order=1):
        """With a new agent each time, as after a restart."""
        with Rulebook("test") as book:
            tools, middleware = (
                [self.open_ticket, self.assign, page, *self.more],
                [other, RulesMiddleware(book)][::order],
            )
            agent = create_agent(client(self.provider), tools, middleware=middleware, checkpointer=self.saver)
            return agent.invoke(given, on("a"))


@pytest.fixture
def desk(provider, tmp_path):
    provider.script = [call("file_ticket", subject="Printer"), "Done."]
    desk = Desk(provider, tmp_path)
    desk.declare(TICKET_METHOD)
    return desk


def decided(state, mode, **decision):
    return Command(resume={"decisions": [decision]} if mode == "batched" else {state["__interrupt__"][0].id: decision})


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_step_waits_for_its_approval_and_the_steps_before_it_are_not_made_again(desk, order, mode, decision):
    person = HumanInTheLoopMiddleware({"assign": True}, interrupt_mode=mode)
    state = desk.invoke(ask(), person, order)
    assert (desk.done, "'ticket_id': 'T-1'" in str(state["__interrupt__"])) == (["Printer"], True)
    state = desk.invoke(decided(state, mode, type=decision), person, order)
    assert desk.done == (["Printer", "T-1"] if decision == "approve" else ["Printer"])
    assert [each.type for each in state["messages"]] == ["human", "ai", "tool", "ai"]
    assert ("stopped at step 2" in replies(state)[0]) == (decision == "reject")


@pytest.mark.parametrize(("mode", "order"), [("batched", 1), ("per_call", -1)])
def test_a_task_that_is_rejected_makes_no_step(desk, mode, order):
    person = HumanInTheLoopMiddleware({"file_ticket": True}, interrupt_mode=mode)
    desk.invoke(decided(desk.invoke(ask(), person, order), mode, type="reject"), person, order)
    assert desk.done == []


def test_a_task_ends_if_the_person_speaks_in_place_of_deciding(desk):
    person = HumanInTheLoopMiddleware({"assign": True})
    desk.invoke(ask(), person)
    state = desk.invoke(ask("Leave it."), person)
    assert (desk.done, "stopped at step 2" in replies(state)[0]) == (["Printer"], True)


def test_a_person_is_asked_about_the_arguments_as_they_will_be_sent(desk):
    desk.declare({"kind": "rename_argument", "tool": "assign", "old": "id", "new": "ticket_id"})
    desk.provider.script = [call("assign", id="VIP"), "Done."]
    when = {"allowed_decisions": ["approve"], "when": lambda asked: asked.tool_call["args"].get("ticket_id") == "VIP"}
    assert "__interrupt__" in desk.invoke(ask(), HumanInTheLoopMiddleware({"assign": when}))
    assert desk.done == []


@pytest.mark.parametrize("order", [1, -1])
def test_tasks_side_by_side_leave_a_whole_history_under_working_memory(desk, order):
    both = [call("file_ticket", subject="Printer"), call("file_ticket", subject="Lamp"), call("page", number=9)]
    desk.provider.script = [*(move for each in pages(5) for move in (each, both)), "Done."]
    memory = MemoryMiddleware(None, 2500, store="journal")
    state = desk.invoke(ask(), memory, order)
    history = memory.history(state)
    assert desk.done[:4] == ["Printer", "T-1", "Lamp", "T-3"]
    assert (len(desk.done), len(history), len(state["messages"]) < 20) == (20, 32, True)
    assert sum(each.text.endswith("Assigned.") for each in history) == 10
    assert not any(word in str(desk.provider.requests) for word in ("has begun", "onward_step"))


@pytest.mark.parametrize("consent", [None, "approve", "policy"])
def test_a_tool_node_hands_the_steps_back_until_the_method_is_approved(desk, consent):
    (method,) = desk.declare(
        TICKET_METHOD, permitted=[{"kind": "method"} if consent == "policy" else {"tool": "assign"}]
    )
    with Rulebook("test") as book:
        if consent == "approve":
            book.approve(method.id)
        graph = graph_of(RulesMiddleware(book).tool_node([desk.open_ticket, desk.assign]))
        (reply,) = replies(graph.invoke({"messages": [calling("file_ticket", subject="Printer")]}, on("a")))
    assert desk.done == (["Printer", "T-1"] if consent else [])
    assert consent or 'Call open_ticket(subject="Printer"), then assign(ticket_id=<the `id` that open_ticket' in reply


def test_a_tool_node_sends_no_misnamed_call_to_a_tool_that_changes_things(desk):
    desk.declare({"kind": "rename_tool", "tool": "openTicket", "to": "open_ticket"})
    with Rulebook("test") as book:
        graph = graph_of(RulesMiddleware(book).tool_node([desk.open_ticket]))
        (reply,) = replies(graph.invoke({"messages": [calling("openTicket", subject="Printer")]}, on("a")))
    assert (desk.done, reply.endswith("Call open_ticket.")) == ([], True)


def get_account(account_id: str):
    """Read an account."""
    return {"id": account_id, "balance": 100}


def withdraw(account_id: str, amount: int):
    """Take money out."""
    return "Paid out."


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("decision", "reply"), [("approve", "`account_id` is 100"), ("reject", "Paid out.")])
def test_a_look_up_waits_for_its_approval_and_then_leaves_the_conversation(desk, order, decision, reply):
    desk.declare(WITHIN_BALANCE, read_only=["get_*"])
    desk.provider.script, desk.more = [call("withdraw", account_id="A1", amount=500), "Done."], [get_account, withdraw]
    person = HumanInTheLoopMiddleware({"get_account": True})
    waiting = desk.invoke(ask(), person, order)
    assert "get_account" in str(waiting["__interrupt__"])
    state = desk.invoke(decided(waiting, "batched", type=decision), person, order)
    assert [message.type for message in state["messages"]] == ["human", "ai", "tool", "ai"]
    assert (reply in replies(state)[0], len(desk.provider.requests)) == (True, 2)


@pytest.mark.parametrize("order", [1, -1])
def test_the_agent_hears_of_a_step_that_the_planner_made_beside_working_memory(desk, order):
    desk.declare(requiring({"called": "assign", "same": {"account_id": "ticket_id"}}, "withdraw"), may_call=["assign"])
    desk.provider.script, desk.more = [call("withdraw", account_id="A1", amount=5), "Done."], [withdraw]
    (reply,) = replies(desk.invoke(ask(), MemoryMiddleware(None), order))
    assert reply.startswith('Paid out.\n[Rulebook: The rulebook first called assign(ticket_id="A1")')
    assert desk.done == ["A1"]


def test_a_tool_node_makes_a_read_only_look_up_itself(desk):
    desk.declare(WITHIN_BALANCE, read_only=["get_*"])
    with Rulebook("test") as book:
        graph = graph_of(RulesMiddleware(book).tool_node([get_account, withdraw]))
        state = graph.invoke({"messages": [calling("withdraw", account_id="A1", amount=500)]}, on("a"))
    assert ["`account_id` is 100" in reply for reply in replies(state)] == [True]


@pytest.mark.parametrize("policy", [{"read_only": ["get_*"]}, {"may_call": ["get_account"]}])
def test_in_a_tool_node_a_persons_answer_reaches_no_call_but_the_one_that_asked(desk, policy):
    def get_account(account_id: str):
        """Read an account."""
        desk.done.append(("get_account", interrupt("get_account")))
        return {"id": account_id, "balance": 100}

    def withdraw(account_id: str, amount: int):
        """Take money out."""
        desk.done.append(("withdraw", interrupt("withdraw")))

    looked = requiring({"called": "get_account", "same": {"account_id": "account_id"}}, "withdraw")
    desk.declare(WITHIN_BALANCE if "read_only" in policy else looked, **policy)
    with Rulebook("test") as book:
        graph = graph_of(RulesMiddleware(book).tool_node([get_account, withdraw]))
        state = graph.invoke({"messages": [calling("withdraw", account_id="A1", amount=5)]}, on("a"))
        while waiting := state.get("__interrupt__"):
            state = graph.invoke(Command(resume=waiting[0].value), on("a"))
    assert desk.done == [("withdraw", "withdraw")] * ("read_only" in policy)
    assert ("Call get_account yourself" in replies(state)[0]) == ("may_call" in policy)


@pytest.mark.parametrize("own", [[], [{"name": "assign", "args": {"ticket_id": "A1"}, "id": "2"}]])
def test_a_tool_node_makes_a_step_once_whether_or_not_the_agent_asks_for_it_at_the_same_time(desk, own):
    desk.declare(requiring({"called": "assign", "same": {"account_id": "ticket_id"}}, "withdraw"), may_call=["assign"])
    reply = AIMessage("", tool_calls=[*calling("withdraw", account_id="A1", amount=5).tool_calls, *own])
    with Rulebook("test") as book:
        graph = graph_of(RulesMiddleware(book).tool_node([desk.assign, withdraw]))
        graph.invoke({"messages": [reply]}, on("a") | {"max_concurrency": 1})
    assert desk.done == ["A1"]
