"""The prompt for the next step: a bounded view of the journal, which within a conversation only grows."""

import re
from collections.abc import Sequence
from dataclasses import replace

from onward.agent.job import Job
from onward.agent.session import Session
from onward.config.settings import DEFAULT_CONTEXT_TOKENS
from onward.errors import BudgetReached, Paused, UsageError
from onward.formats.secrets import redact
from onward.formats.templates import render
from onward.journal.records import Conversation, Message, Summary
from onward.memory.compaction import (
    END_OF_TURN,
    GO_ON,
    LEAST_BUDGET,
    Compactor,
    History,
    StepSize,
    TokenBudget,
    least_ceiling,
)
from onward.memory.steps import Exchange
from onward.memory.summary import Summariser, announced
from onward.models.protocol import Request, ToolSchema
from onward.models.small import actions
from onward.models.tokens import TokenCalibration, after_overflow, fit, message_tokens, request_tokens

_REFERENCE, _CARD = 0.35, 0.22
_MASKED = re.compile(r"\[secret \w+\]")
_ON_PLACEHOLDERS = "Secrets are masked. Copy a placeholder exactly, and its value is put back."


class Prompter:
    """Makes a job's requests from its transcript, under the compaction policy."""

    def __init__(self, job: Job, tools: tuple[ToolSchema, ...], session: Session) -> None:
        self._job = job
        self._tools = tools
        native = session.models.main.info.native_tools or not tools
        self._tool_tokens = request_tokens(Request((), tools) if native else Request((actions(tools),)))
        self._transcript = session.transcript
        self._model = session.models.main.info.name
        self._role = session.role
        self._ceiling = session.budget.ceiling
        # An outage of the main model would pause the next call anyway, and a summary is worth waiting for.
        waits = session.waits_for_summaries or session.models.summariser is session.models.main
        fatal = (BudgetReached, Paused) if waits else (BudgetReached,)
        summariser = Summariser(session.summariser(), session.progress, fatal)
        # A default ceiling that is larger than the usual one suits only the main model.
        is_main = session.models.summariser is session.models.main
        self._summary_ceiling = self._ceiling if is_main else session.settings.context_tokens or DEFAULT_CONTEXT_TOKENS
        self._compactor = Compactor(summariser, session.settings.summary_every)
        self._calibration, self._calibrated_at = TokenCalibration(), 0
        left = self._transcript.conversation()  # An earlier process may have known fewer secrets.
        self._reopens = bool(left and any(each.masked() is not each for each in left.messages))
        self._fresh_start = ""

    def request(self, closing: str | None = None) -> Request:
        """`closing` is a last message, which goes out even if the budget allows no summary."""
        extra = [Message("user", closing)] if closing else []
        conversation = self._transcript.conversation()
        self._calibrate(conversation)
        if not conversation or not self._goes_on(conversation, extra):
            continued = conversation and conversation.topic.partition("\n")[0] == self._job.topic()
            conversation = self._open(conversation if continued else None, sum(map(message_tokens, extra)))
        if extra and conversation.messages[-1] != extra[0]:
            conversation = replace(conversation, messages=(*conversation.messages, self._transcript.append(extra[0])))
        return Request(
            conversation.messages, self._tools, stable=conversation.stable, pause_seconds=self._job.pause_seconds
        )

    def result_tokens(self) -> int:
        """How much of a prompt the tool results of one step may take together."""
        self._calibrate(self._transcript.conversation())
        return self._budget().results()

    def overflowed(self, request: Request) -> None:
        least = least_ceiling(self._tokens(self._fixed()))
        self._ceiling = max(after_overflow(self._tokens(request.messages)), least)
        self._calibration, self._reopens = TokenCalibration(), True

    def reopen(self, fresh_start: str = "") -> None:
        """The next request opens a new conversation. With `fresh_start`, it says that and carries no step over."""
        self._reopens, self._fresh_start = True, fresh_start

    def _budget(self) -> TokenBudget:
        fixed = self._tokens(self._fixed())
        if self._ceiling < (least := least_ceiling(fixed)):
            raise UsageError(
                f"The instructions, task and tools take about {least - LEAST_BUDGET:,} of the {self._ceiling:,} tokens "
                "that a prompt may have. Shorten the task, or raise --context-tokens if the model's window allows."
            )
        return TokenBudget.under(self._calibration.ceiling(self._ceiling), fixed)

    def _goes_on(self, conversation: Conversation, extra: list[Message]) -> bool:
        if conversation.topic != self._topic() or self._reopens:
            return False
        if not extra and self._job.closing and conversation.has(self._job.closing):  # The budget has been raised.
            return False
        if len(conversation.messages) == conversation.opening and not extra:
            return self._tokens(conversation.messages) <= self._ceiling
        tokens = self._tokens([*conversation.messages, *extra])
        due = not extra and self._is_due(conversation)
        return not self._compactor.is_full(tokens, self._ceiling, self._calibration, due=due)

    def _is_due(self, conversation: Conversation) -> bool:
        return self._compactor.is_due(conversation.summary, self._transcript.steps_so_far())

    def _topic(self) -> str:
        # Thinking is bound to its model, and what the user adds belongs beside the task.
        return f"{self._job.topic()}\n{self._model}\n{len(self._transcript.instructions())}"

    def _task(self) -> str:
        return redact(render(__package__, "task", task=self._job.task, told=self._transcript.instructions()))

    def _fixed(self) -> list[Message]:
        return [Message("system", self._job.instructions), Message("user", self._task())]

    def _open(self, full: Conversation | None, closing_tokens: int) -> Conversation:
        topic, budget, messages = self._topic(), self._budget(), self._fixed()
        if reference := self._job.reference(budget.share(_REFERENCE)):
            messages.append(Message("user", fit(redact(reference), budget.share(_REFERENCE))))
        stable = len(messages)
        card = fit(redact(self._job.card(budget.share(_CARD))), budget.share(_CARD))
        if full and (news := self._transcript.instructions()[_told_in(full) :]):
            # It stands beside the task too, but there it seems older than the steps that follow.
            card += f"\n\nThe user has just added: {fit(redact(news[-1]), budget.share(0.1))}"
        card, summary = f"{card}\n\n{self._fresh_start}".strip(), Summary(self._transcript.steps_so_far())
        if full:
            taken = sum(message_tokens(each) for each in (*messages[2:], Message("user", card)))
            rest = TokenBudget(budget.tokens - taken - closing_tokens)
            carried, summary = self._compacted(full, rest, closing=bool(closing_tokens))
            if summary.shown or len(carried) < summary.through:
                messages.append(Message("user", announced(summary)))
            if carried:
                messages += [*(each for step in carried for each in step), Message("assistant", END_OF_TURN)]
            card = card or GO_ON
        if any(_MASKED.search(text) for text in (card, *(each.masked().text for each in messages[1:]))):
            card = f"{_ON_PLACEHOLDERS}\n\n{card}".strip()
        if card:
            messages.append(Message("user", card))
        self._reopens, self._fresh_start = False, ""
        return self._transcript.open_conversation(topic, messages, stable, summary)

    def _compacted(self, full: Conversation, budget: TokenBudget, closing: bool) -> tuple[list[list[Message]], Summary]:
        """The latest replies with their tool results and without thinking, and the summary to put before them."""
        steps: list[list[Message]] = []
        for message in () if self._fresh_start else full.messages:
            if message.tool_calls:
                steps.append([replace(message, native=None)])
            elif message.role == "tool":
                steps[-1].append(message.masked())
        sizes = [StepSize(len(step), sum(map(message_tokens, step))) for step in steps]
        since = [Exchange(*each) for each in self._transcript.exchanges(full.summary.through)]
        history = History(self._task(), full.summary, since, sizes)
        ceiling = min(self._calibration.ceiling(self._ceiling), self._summary_ceiling)
        carried, summary = self._compactor.compact(history, budget, ceiling, due=self._is_due(full), closing=closing)
        return steps[len(steps) - carried :], summary

    def _calibrate(self, conversation: Conversation | None) -> None:
        """From the journal, so that a resumed run makes the same prompts."""
        step = self._transcript.last_step()
        if conversation and step and step.number != self._calibrated_at:
            ids = [each.id for each in conversation.messages]
            if step.reply.id in ids[conversation.opening :]:
                estimated = self._tokens(conversation.messages[: ids.index(step.reply.id)])
                self._calibration = TokenCalibration.of(
                    estimated, step.reply, self._transcript.usage_of(step.number, self._role)
                )
                self._calibrated_at = step.number

    def _tokens(self, messages: Sequence[Message]) -> int:
        return self._tool_tokens + sum(map(message_tokens, messages))


def _told_in(conversation: Conversation) -> int:
    """How many of the user's additions it opened with."""
    return int(conversation.topic.rpartition("\n")[2])
