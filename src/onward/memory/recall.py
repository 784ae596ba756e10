"""`recall`: search over every step of a run, and any step word for word."""

from collections.abc import Sequence

from pydantic import BaseModel, ValidationError

from onward.errors import ToolError
from onward.memory.steps import RECALL, Exchange
from onward.memory.thread import ThreadStep
from onward.models.tokens import head, text_tokens
from onward.search.index import Hit, Index
from onward.search.query import best_sentence, excerpt

DESCRIPTION = (
    "Search your earlier steps, with what was cut from their results. "
    "Or give a step alone, to read it whole from the character `start` on."
)
PARAMETERS = {
    "type": "object",
    "properties": {"query": {"type": "string"}, "step": {"type": "integer"}, "start": {"type": "integer"}},
}
_MOST_HITS = 8
_MOST_TOKENS = 4000
_HIT_CHARS = 600
_AROUND = 150  # A fact may lie across the end of a passage.
_FOOTER = 30


class _RecallArguments(BaseModel, coerce_numbers_to_str=True):
    query: str | None = None
    step: int | None = None
    start: int | None = None


def read_recall_arguments(given: object) -> tuple[str, int | None, int] | str:
    """The query, the step and the start that a model has written, or else what to tell it."""
    try:
        read = _RecallArguments.model_validate(given)
    except ValidationError:
        return "Give a JSON object with a text `query`, or a whole number `step`."
    return read.query or "", read.step or None, read.start or 0  # Some models fill in every argument, with 0 for none.


class Recall:
    """An index of a run's steps, which answers the tool `recall`.

    The caller adds the steps when the model asks, so a run that never recalls pays nothing for it.
    """

    def __init__(self, first: int = 1) -> None:
        """The steps before `first` are lost."""
        self.first = first
        self._index = Index()
        self.last = 0
        """The latest step that it holds."""
        self._keys: dict[int, str] = {}

    def close(self) -> None:
        self._index.close()

    def add(self, exchange: Exchange) -> None:
        name = str(exchange.step)
        self._index.put(name, [(name, "", exchange.whole())])
        self.last = exchange.step

    def is_behind(self, steps: Sequence[ThreadStep]) -> bool:
        """Whether `steps`, from the first on, continue the history that it has followed."""
        known = min(self.last - 1, len(steps))  # Its last step may have had no reply yet.
        return known > 0 and self._keys.get(known) == steps[known - 1].end_key

    def follow(self, steps: Sequence[ThreadStep], recall_name: str = RECALL) -> None:
        """Have it end with `steps`. What it holds of another branch of the history is forgotten."""
        new = [step for step in steps if self._keys.get(step.number) != step.end_key]
        kept = new[0].number - 1 if new else steps[-1].number
        for later in range(kept + 1, self.last + 1):
            self._index.remove(str(later))
            self._keys.pop(later, None)
        self.last = min(self.last, kept)
        for step in steps:
            if step.number > kept and step.entries:
                self.add(step.exchange(recall_name))
                self._keys[step.number] = step.end_key

    def answer(self, query: str, step: int | None, start: int, tokens: int) -> str:
        if self.first > 1 and (step is None or step < self.first):
            lost = f"Steps 1 to {self.first - 1} are no longer stored."
            return lost if step else f"{lost}\n{self._answer(query, step, start, tokens - text_tokens(lost))}"
        return self._answer(query, step, start, tokens)

    def _answer(self, query: str, step: int | None, start: int, tokens: int) -> str:
        tokens = min(tokens, _MOST_TOKENS) - _FOOTER
        if not self.last:
            return "There are no earlier steps."
        if step is not None and not 1 <= step <= self.last:
            raise ToolError(f"There is no earlier step {step}. They go from 1 to {self.last}.")
        if query.strip() and (hits := self._index.search(query, _MOST_HITS, None if step is None else str(step))):
            return self._found(query, hits, tokens)
        if step is None:
            return f"Nothing in steps {self.first} to {self.last} matches. Try other words, or read a step."
        return self._page(step, max(start, 0), tokens)

    def _found(self, query: str, hits: list[Hit], tokens: int) -> str:
        """Where room is short, fewer passages, each with its best sentence whole."""
        entries: list[str] = []
        for hit in hits:
            start = max(hit.start - _AROUND, 0)
            text = self._index.read(hit.source, start, hit.start + len(hit.text) + _AROUND)
            label = f"[step {hit.source}{f', start {start}' if start else ''}]"
            begins, ends = best_sentence(text, query) or (0, _HIT_CHARS)
            # Only the best passage is shown at any price.
            chars, least = _HIT_CHARS, ends - begins if entries else 40
            while text_tokens(entry := f"{label} {excerpt(text, query, chars)}") > tokens and chars > least:
                chars = max(chars * 2 // 3, ends - begins if chars > ends - begins else 0)
            if entries and text_tokens(entry) > tokens:
                break
            tokens -= text_tokens(entry) + 2
            entries.append(entry)
        return "\n\n".join(entries)

    def _page(self, step: int, start: int, tokens: int) -> str:
        source = self._index.source(str(step))
        if not source or not source.length:
            return f"Step {step} has nothing to recall."
        if start >= source.length:
            raise ToolError(f"Step {step} has only {source.length} characters.")
        text = head(self._index.read(source.name, start, start + 3 * max(tokens, 1)), tokens)
        end = start + len(text)
        return text + (f"\n[Goes on at start={end}, of {source.length}.]" if end < source.length else "")
