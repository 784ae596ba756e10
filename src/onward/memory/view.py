"""The prompt for an app's thread: a pure function of its messages and of how its conversation opened.

`Memory`, the proxy and the middleware all get their prompts here, and differ in where they keep the openings.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from onward.errors import UsageError
from onward.memory.compaction import (
    END_OF_TURN,
    GO_ON,
    MOST_CARRIED,
    Compactor,
    History,
    StepSize,
    TokenBudget,
    least_ceiling,
    task_limit,
)
from onward.memory.entries import Entry, as_blocks, joined, plain, said, tokens, within
from onward.memory.steps import Exchange
from onward.memory.summary import announced
from onward.memory.thread import Opening, Thread, ThreadStep
from onward.models.tokens import FRAME, TokenCalibration, after_overflow

_LEAST_TASK_TOKENS = 100
Repair = Callable[[ThreadStep, set[str]], list[Entry]]
"""A step's reply and its results, as a provider is to get them. The set has the ids of the calls shown so far."""


@dataclass(frozen=True)
class PromptView:
    """Renders what the compaction policy has decided."""

    thread: Thread
    opening: Opening
    fixed: int
    """The tokens of the tool schemas, and of a system prompt that is sent beside the messages."""
    repair: Repair | None = None
    """Without one, calls and results go out as the app has sent them."""

    def fitted(self, compactor: Compactor, ceiling: int, calibration: TokenCalibration) -> "PromptView":
        """This view, or a new conversation if this one is full."""
        if ceiling < self._least_ceiling:
            raise UsageError(
                f"The system prompt and the tools need a ceiling of {self._least_ceiling:,}. Raise context_tokens."
            )
        ceiling = min(ceiling, self.opening.cap or ceiling)
        due = compactor.is_due(self.opening.summary, self.thread.current.number - 1)
        if not compactor.is_full(self.tokens, ceiling, calibration, due=due):
            return self
        return self._reopened(compactor, max(calibration.ceiling(ceiling), self._least_ceiling), self.opening.cap, due)

    def tighter(self, compactor: Compactor) -> "PromptView | None":
        """After the provider has refused this prompt as too long. `None` if no smaller one is possible."""
        cap = after_overflow(min(self.tokens, self.opening.ceiling))
        return None if cap < self._least_ceiling else self._reopened(compactor, cap, cap, due=False)

    def without_thinking(self) -> "PromptView | None":
        """After the provider has refused the thinking in this prompt. `None` if it has none."""
        if self.answered is None:
            return None
        return self._with(after=self.thread.current.number - 1)

    @cached_property
    def entries(self) -> list[Entry]:
        opening, shown, ids = self.opening, list[Entry](), set[str]()
        for step in self.thread.since(opening.first):
            words = self._said(step.number) if step.said else []
            if shown and step.number == opening.after + 1 and shown[-1].role == "tool":
                shown.append(Entry("assistant", as_blocks(END_OF_TURN), rewritten=True))
                words = words or [said(GO_ON)]
            shown += [*words, *self._replied(step, ids)]
        if lead := self._lead():
            lead += [shown.pop(0)] if shown and shown[0].role == "user" else []
            shown.insert(0, joined(*lead))
        return [*self.thread.system, *self._lasting(opening.first - 1), *shown, *self.thread.prefill]

    @cached_property
    def tokens(self) -> int:
        return self.fixed + tokens(*self.entries)

    @property
    def is_whole(self) -> bool:
        """Whether it shows all of the thread, so that there is nothing to recall."""
        return self.opening.first == 1 and not any(each.rewritten for each in self.entries)

    @property
    def answered(self) -> ThreadStep | None:
        """The latest step, if its reply was one to this conversation."""
        steps = self.thread.steps
        return steps[-2] if len(steps) > 1 and steps[-2].number > self.opening.after else None

    @cached_property
    def result_tokens(self) -> int:
        """For the results of one step together."""
        return self.opening.result_tokens or self._budget.results()

    @cached_property
    def _standing(self) -> int:
        return self.fixed + tokens(*self.thread.system, *self._lasting(self.opening.after))

    @property
    def _least_ceiling(self) -> int:
        return least_ceiling(self._standing + _LEAST_TASK_TOKENS)

    @cached_property
    def _budget(self) -> TokenBudget:
        return TokenBudget.under(self.opening.ceiling, self._standing + tokens(*self._task))

    @cached_property
    def _task(self) -> list[Entry]:
        """The user's first words, whole unless they would leave too little to work with."""
        number, words = next(iter(self.thread.said.items()), (0, []))
        return _cut(words, number, task_limit(tokens(*words), self.opening.ceiling, self._standing))

    def _said(self, number: int) -> list[Entry]:
        if number == next(iter(self.thread.said), None):
            return self._task
        words, most = self.thread.said.get(number, []), self._budget.said
        return _cut(words, number, None if tokens(*words) <= most else most)

    def _lasting(self, through: int) -> list[Entry]:
        return [
            each for number, words in self.thread.said.items() if number <= through for each in words if each.lasting
        ]

    def _reopened(self, compactor: Compactor, ceiling: int, cap: int | None, due: bool) -> "PromptView":
        """The same thread, in a new conversation under `ceiling`."""
        *made, current = self.thread.steps
        new = replace(self, opening=Opening(ceiling=ceiling, cap=cap, after=current.number - 1))
        told, taken = new._budget.told({number: tokens(*new._said(number)) + FRAME for number in self.thread.said})
        new = new._with(result_tokens=new._budget.results(taken))
        # The words that await a reply stay out of the summary, so that it still holds if the app changes them.
        task = [each.record.text for number in told if number < current.number for each in new._said(number)]
        history = History(
            task="\n\n".join(task),
            summary=self.opening.summary,
            steps=[self._exchange(step) for step in made if step.number > self.opening.summary.through],
            sizes=[new._size(step, is_told=step.number in told) for step in made[-MOST_CARRIED:]],
            taken=taken,
        )
        carried, summary = compactor.compact(history, new._budget, ceiling, due=due)
        first = current.number - carried
        return new._with(first=first, told=tuple(number for number in told if number < first), summary=summary)

    def _with(self, **changes: object) -> "PromptView":
        return replace(self, opening=self.opening.model_copy(update=changes))

    def _exchange(self, step: ThreadStep) -> Exchange:
        """As the model saw it."""
        shown = [*self._said(step.number), *self._replied(step, set())]
        return Exchange(step.number, tuple(each.record for each in shown))

    def _size(self, step: ThreadStep, *, is_told: bool) -> StepSize:
        words, replied = self._said(step.number), self._replied(step, set())
        return StepSize(len(words) + len(replied), tokens(*replied, *([] if is_told else words)) + FRAME)

    def _lead(self) -> list[Entry]:
        lead: list[Entry] = []
        for number in self.opening.told:
            words = [each for each in self._said(number) if not each.lasting]
            lead += [said(f"The user added, at step {number}:"), *words] if lead and words else words
        return [*lead, said(announced(self.opening.summary))] if self.opening.first > 1 else lead

    def _replied(self, step: ThreadStep, ids: set[str]) -> list[Entry]:
        if step.reply is None:
            return []
        is_carried = step.number <= self.opening.after
        if self.repair:
            reply, *results = self.repair(step, ids)
            return self._rendered(step, reply, results, is_carried)
        if (key := (is_carried, self.result_tokens)) not in step.rendered:
            order = {call.call_id: at for at, call in enumerate(step.reply.calls)}  # Those of `recall` came first.
            results = sorted(step.results, key=lambda each: order.get(each.call_id or "", len(order)))
            step.rendered[key] = self._rendered(step, step.reply, results, is_carried)
        return step.rendered[key]

    def _rendered(self, step: ThreadStep, reply: Entry, results: list[Entry], is_carried: bool) -> list[Entry]:
        shown = [plain(reply) if is_carried else reply]
        text_tokens, left = self.result_tokens // max(len(results), 1), self.result_tokens * 2
        for result in results:
            shown.append(within(result, step.number, text_tokens, left))
            left -= shown[-1].tokens
        return shown


def _cut(words: list[Entry], step: int, most: int | None) -> list[Entry]:
    if most is None or not (others := [each for each in words if not each.lasting]):
        return words
    return [*(each for each in words if each.lasting), within(joined(*others), step, most - FRAME, most)]
