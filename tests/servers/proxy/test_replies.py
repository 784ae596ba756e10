"""Streams of other servers than OpenAI's, which the loopback provider does not make."""

from onward.servers.proxy.events import ServerEvent
from onward.servers.proxy.replies import ChatMerger, ResponsesMerger


def test_a_call_whose_name_comes_late_is_hidden_or_shown_whole():
    merger, shown = ChatMerger("recall", {}), []
    for index, name in enumerate(("recall", "page")):
        start = {"id": f"c{index}", "type": "function", "function": {"arguments": "{"}}
        for piece in (start, {"function": {"name": name}}, {"function": {"arguments": "}"}}):
            event = ServerEvent.of({"choices": [{"delta": {"tool_calls": [piece | {"index": index}]}}]})
            shown += merger.passed(event)[0].data["choices"][0]["delta"].get("tool_calls", ())
    assert shown == [
        {"index": 0, "id": "c1", "type": "function", "function": {"name": "page", "arguments": "{"}},
        {"index": 0, "function": {"arguments": "}"}},
    ]


def test_a_response_that_fails_shows_no_call_of_recall():
    merger, response = ResponsesMerger("recall", {}), {"output": [{"type": "function_call", "name": "recall"}]}
    assert merger.passed(ServerEvent.of({"type": "response.failed", "response": response})) == []
    assert [each.data["response"] for each in merger.ending(None)] == [{"output": []}]
