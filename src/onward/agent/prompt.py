"""The prompt for the next step: a bounded view of the journal, which within a conversation only grows."""

from dataclasses import replace

from onward.agent.job import Job
from onward.errors import UsageError
from onward.formats.templates import render
from onward.journal.records import Conversation, Message
from onward.journal.transcript import Transcript
from onward.memory.carry import digest, recent_exchanges
from onward.memory.tokens import fit, message_tokens, request_tokens
from onward.models.protocol import Request

# Shares of the room that the instructions, the task and the tool schemas leave under the ceiling.
_REFERENCE, _CARD, _DIGEST, _CARRIED, _RESULTS = 0.35, 0.22, 0.08, 0.33, 0.25
LEAST_ROOM = 300
_FRAMING = 90  # For the messages of an opening, and the words that join them.


class Prompter:
    def __init__(self, job: Job, transcript: Transcript, ceiling: int, model: str) -> None:
        self.ceiling = ceiling
        self._job = job
        self._transcript = transcript
        self._model = model

    def request(self) -> Request:
        conversation = self._transcript.conversation()
        # Thinking is bound to its model, and what the user adds belongs beside the task.
        topic = f"{self._job.topic()}\n{self._model}\n{len(self._transcript.instructions())}"
        if conversation and conversation.topic == topic:
            request = self._request(conversation)
            if request_tokens(request) <= self.ceiling:
                return request
        continued = conversation and conversation.topic.partition("\n")[0] == self._job.topic()
        return self._request(self._open(topic, conversation if continued else None))

    def room(self) -> int:
        fixed = request_tokens(self._bare(self._fixed())) + _FRAMING
        if self.ceiling - fixed < LEAST_ROOM:
            raise UsageError(
                f"The instructions, task and tools take about {fixed:,} of the {self.ceiling:,} tokens that a "
                "prompt may have. Raise --context-tokens, or shorten the task."
            )
        return self.ceiling - fixed

    def result_tokens(self) -> int:
        """How much of a prompt the tool results of one step may take together."""
        return int(self.room() * _RESULTS)

    def _fixed(self) -> list[Message]:
        task = render(__package__, "task", task=self._job.task, told=self._transcript.instructions())
        return [Message("system", self._job.instructions), Message("user", task)]

    def _open(self, topic: str, full: Conversation | None) -> Conversation:
        room = self.room()
        messages = self._fixed()
        if reference := self._job.reference(int(room * _REFERENCE)):
            messages.append(Message("user", fit(reference, int(room * _REFERENCE))))
        stable = len(messages)
        card = fit(self._job.card(int(room * _CARD)), int(room * _CARD))
        earlier = ""
        if full:
            carried = recent_exchanges(full.messages, int(room * _CARRIED))
            unused = int(room * _REFERENCE) - sum(map(message_tokens, messages[2:]))
            earlier = digest(self._transcript, carried, int(room * _DIGEST) + max(unused, 0) // 4)
            if carried:
                # This ends the old turn. A provider may refuse to go on with one whose thinking is gone.
                messages += [*carried, Message("assistant", "Noted.")]
        if card or full:
            messages.append(Message("user", render(__package__, "status", digest=earlier, card=card)))
        return self._transcript.open_conversation(topic, messages, stable)

    def _bare(self, messages: list[Message] | tuple[Message, ...]) -> Request:
        return Request(tuple(messages), tuple(tool.schema for tool in self._job.tools))

    def _request(self, conversation: Conversation) -> Request:
        return replace(
            self._bare(conversation.messages),
            stable=conversation.stable,
            pause_seconds=self._job.pause_seconds,
            rewrite=self._job.rewrite,
        )
