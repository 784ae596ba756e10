"""Makes one reply of several, without their calls of `recall`: whole, or event by event as they stream.

A *round* is one call to the provider. While the model calls only `recall`, the proxy answers and starts another.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import reduce
from typing import Any

from onward.memory.formats import Item
from onward.models import streams
from onward.models.replies import read_arguments
from onward.servers.proxy.events import Body, ServerEvent


class ReplyMerger(ABC):
    """For one request of the client's. With no call of `recall`, each event stays as it came."""

    def __init__(self, recall: str | None, request: Body) -> None:
        self.recall, self.request = recall, request
        self.rounds: list[Body] = []
        """The provider's whole replies so far."""
        self._held: list[ServerEvent] = []
        self._places: dict[Any, int | None] = {}
        """Where the client sees each part of this round, or `None` if it does not."""
        self._shown = 0

    @abstractmethod
    def assembled(self, events: Iterable[Body]) -> Body:
        """The body that a stream stands for."""

    @abstractmethod
    def messages(self, reply: Body) -> list[Item]:
        """What a client appends to its history for `reply`."""

    @abstractmethod
    def is_cut_off(self, reply: Body) -> bool: ...

    @abstractmethod
    def merged(self) -> Body:
        """The reply that the client gets. Its usage is that of all rounds, as the provider bills it."""

    @abstractmethod
    def passed(self, event: ServerEvent) -> list[ServerEvent]:
        """What the client gets for `event` now. The events that end a round are held."""

    @abstractmethod
    def _closing(self, event: ServerEvent, merged: Body) -> ServerEvent: ...

    def next_round(self) -> list[ServerEvent]:
        """What the client still has to get of the round that has ended."""
        self._held, self._places = [], {}
        return []

    def ending(self, merged: Body | None) -> list[ServerEvent]:
        """The events that were held. Without a `merged` reply, they stay as they are."""
        return [each if merged is None else self._closing(each, merged) for each in self._held]

    def _place(self, index: object, *, is_hidden: bool) -> None:
        self._places[index] = None if is_hidden else self._shown
        self._shown += not is_hidden

    def _hold(self, event: ServerEvent) -> list[ServerEvent]:
        self._held.append(event)
        return []

    def _is_recall(self, call: Item, kind: str | None = None) -> bool:
        return self.recall is not None and call.get("name") == self.recall and kind in (None, call.get("type"))

    def _usage(self) -> Body:
        usage = reduce(_summed, (each.get("usage") for each in self.rounds))
        return {"usage": usage} if usage else {}


class ChatMerger(ReplyMerger):
    _TEXTS = ("content", "reasoning", "reasoning_content")

    def __init__(self, recall: str | None, request: Body) -> None:
        super().__init__(recall, request)
        self._needs_gap = False
        self._ids: dict[int | None, str | None] = {}
        self._unnamed: dict[int | None, Body] = {}
        """The start of each call whose name is still to come."""

    def assembled(self, events: Iterable[Body]) -> Body:
        is_done = any(each.is_done for each in self._held)  # Some servers give no reason for finishing.
        return streams.chat_completion([*events, *[streams.DONE] * is_done])

    def messages(self, reply: Body) -> list[Item]:
        given = {key: value for key, value in reply["choices"][0]["message"].items() if value}
        return [{"role": "assistant", "content": None} | given]

    def is_cut_off(self, reply: Body) -> bool:
        return reply["choices"][0].get("finish_reason") in ("length", "content_filter")

    def merged(self) -> Body:
        last, *others = self.rounds[-1]["choices"]
        message = {key: value for key, value in last["message"].items() if key != "tool_calls" or not value}
        for key in self._TEXTS:
            texts = [text for each in self.rounds if (text := each["choices"][0]["message"].get(key))]
            if texts and all(isinstance(text, str) for text in texts):
                message[key] = "\n\n".join(texts)
        calls = last["message"].get("tool_calls") or ()
        if calls := [each for each in calls if not self._is_recall(each.get("function") or {})]:
            message["tool_calls"] = calls
        return self.rounds[0] | {"choices": [last | {"message": message}, *others]} | self._usage()

    def passed(self, event: ServerEvent) -> list[ServerEvent]:
        if self.recall is None:
            return [event]
        choice = next(iter(event.data.get("choices") or ()), None)
        if self.rounds and "id" in event.data and "id" in self.rounds[0]:
            event = event.with_fields(id=self.rounds[0]["id"])
        if choice and choice.get("delta"):
            event = event.with_fields(choices=[choice | {"delta": self._delta(choice["delta"])}])
        is_last = choice.get("finish_reason") if choice else event.data.get("usage")
        return self._hold(event) if self._held or is_last or event.is_done else [event]

    def next_round(self) -> list[ServerEvent]:
        """Some servers put the last words into the chunk that ends the reply."""
        rest = [
            each.with_fields(choices=[choice | {"finish_reason": None}], usage=None)
            for each in self._held
            for choice in each.data.get("choices") or ()
            if choice.get("delta")
        ]
        self._needs_gap = any(each["choices"][0]["message"].get("content") for each in self.rounds)
        return [*super().next_round(), *rest]

    def _closing(self, event: ServerEvent, merged: Body) -> ServerEvent:
        return event.with_fields(usage=merged["usage"]) if event.data.get("usage") else event

    def _delta(self, given: Body) -> Body:
        delta = {key: value for key, value in given.items() if key != "role" or not self.rounds}
        if self._needs_gap and delta.get("content") and isinstance(delta["content"], str):
            delta["content"], self._needs_gap = f"\n\n{delta['content']}", False
        pieces = []
        for piece in given.get("tool_calls") or ():
            piece = _continued(self._unnamed.pop(index := piece.get("index"), {}), piece)
            function = piece.get("function") or {}
            if index not in self._places and piece.get("type") in (None, "function") and not function.get("name"):
                self._unnamed[index] = piece
                continue
            # Gemini gives several calls the same index, or none.
            if index not in self._places or (function.get("name") and self._is_another(piece)):
                self._place(index, is_hidden=self._is_recall(function))
                self._ids[index] = piece.get("id")
            if (place := self._places[index]) is not None:
                pieces.append(piece if index is None else piece | {"index": place})
        if given.get("tool_calls") and not pieces:
            del delta["tool_calls"]
        return delta | {"tool_calls": pieces} if pieces else delta

    def _is_another(self, piece: Body) -> bool:
        index = piece.get("index")
        return index is None or piece.get("id") not in (None, "", self._ids[index])


class AnthropicMerger(ReplyMerger):
    def assembled(self, events: Iterable[Body]) -> Body:
        whole = streams.anthropic_message(map(_citations_as_list, events))
        for block in whole["content"]:
            if written := block.pop("partial_json", None):
                block["input"] = arguments if isinstance(arguments := read_arguments(written), dict) else {}
        return whole

    def messages(self, reply: Body) -> list[Item]:
        return [{"role": "assistant", "content": [{**block} for block in reply["content"]]}]

    def is_cut_off(self, reply: Body) -> bool:
        return reply.get("stop_reason") != "tool_use"

    def merged(self) -> Body:
        blocks = [block for each in self.rounds for block in each["content"] if not self._is_recall(block, "tool_use")]
        return self.rounds[-1] | {"id": self.rounds[0].get("id"), "content": blocks} | self._usage()

    def passed(self, event: ServerEvent) -> list[ServerEvent]:
        if event.kind == "message_start":
            return [] if self.rounds else [event]
        if event.kind in ("message_delta", "message_stop"):
            return self._hold(event)
        index = event.data.get("index")
        if event.kind == "content_block_start":
            self._place(index, is_hidden=self._is_recall(event.data["content_block"], "tool_use"))
        if index not in self._places:
            return [event]
        return [] if self._places[index] is None else [event.with_fields(index=self._places[index])]

    def _closing(self, event: ServerEvent, merged: Body) -> ServerEvent:
        return event.with_fields(usage=merged["usage"]) if len(self.rounds) > 1 and "usage" in event.data else event


class ResponsesMerger(ReplyMerger):
    _ENDINGS = ("response.completed", "response.incomplete", "response.failed")

    def __init__(self, recall: str | None, request: Body) -> None:
        super().__init__(recall, request)
        self._sent = 0

    def assembled(self, events: Iterable[Body]) -> Body:
        return streams.response(events)

    def messages(self, reply: Body) -> list[Item]:
        return list(reply["output"])

    def is_cut_off(self, reply: Body) -> bool:
        return reply.get("status") not in (None, "completed")

    def merged(self) -> Body:
        items = [item for each in self.rounds for item in each["output"] if not self._is_recall(item, "function_call")]
        return self._as_asked(self.rounds[-1]) | {"output": items} | self._usage()

    def passed(self, event: ServerEvent) -> list[ServerEvent]:
        if isinstance(response := event.data.get("response"), dict):
            event = event.with_fields(response=self._as_asked(response))
            if event.kind in self._ENDINGS:
                return self._hold(event)
            if self.rounds:
                return []
        index = event.data.get("output_index")
        if index not in self._places and isinstance(item := event.data.get("item"), dict):
            self._place(index, is_hidden=self._is_recall(item, "function_call"))
        if index in self._places:
            if self._places[index] is None:
                return []
            event = event.with_fields(output_index=self._places[index])
        return [self._numbered(event)]

    def _closing(self, event: ServerEvent, merged: Body) -> ServerEvent:
        return self._numbered(event.with_fields(response=merged))

    def _numbered(self, event: ServerEvent) -> ServerEvent:
        if "sequence_number" not in event.data:
            return event
        self._sent += 1
        return event.with_fields(sequence_number=self._sent - 1)

    def _as_asked(self, response: Body) -> Body:
        """A response repeats its request, which the proxy has changed."""
        own = {"id": self.rounds[0].get("id")} if self.rounds else {}
        if response.get("tools"):
            own["tools"] = [each for each in response["tools"] if not self._is_recall(each, "function")]
        if response.get("output"):
            own["output"] = [each for each in response["output"] if not self._is_recall(each, "function_call")]
        if previous := self.request.get("previous_response_id"):
            own["previous_response_id"] = previous
        return response | own


def input_tokens(reply: Body) -> int:
    """With the cached ones, which Anthropic counts apart."""
    usage = reply.get("usage") or {}
    apart = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return int(usage.get("prompt_tokens") or sum(usage.get(key) or 0 for key in apart))


def output_tokens(reply: Body) -> int:
    usage = reply.get("usage") or {}
    return int(usage.get("completion_tokens") or usage.get("output_tokens") or 0)


def _continued(start: Body, piece: Body) -> Body:
    """Two pieces of a streamed call as one."""
    if not start:
        return piece
    first, second = (each.get("function") or {} for each in (start, piece))
    arguments = "".join(each.get("arguments") or "" for each in (first, second))
    return (
        piece | {key: value for key, value in start.items() if value} | {"function": second | {"arguments": arguments}}
    )


def _summed(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _summed(first.get(key), second.get(key)) for key in first | second}
    if type(first) in (int, float, list) and type(second) in (int, float, list):
        return first + second if isinstance(first, list) == isinstance(second, list) else second
    return first if second is None else second


def _citations_as_list(event: Body) -> Body:
    citation = event["delta"].get("citation") if event.get("type") == "content_block_delta" else None
    return event | {"delta": {"citations": [citation]}} if citation else event
