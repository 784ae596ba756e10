"""The summary of the steps so far: written by a model, checked by code, and replaced by a digest if it is no good."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onward.errors import ContextOverflow, OnwardError
from onward.formats.templates import render
from onward.formats.text import one_line
from onward.journal.records import Message, Summary
from onward.memory.quotations import with_quotations
from onward.memory.steps import Exchange
from onward.models.protocol import Model, Request
from onward.models.tokens import fit, request_tokens, text_tokens
from onward.progress import Progress
from onward.search.query import terms

_CITATION = re.compile(r"(?:\bsteps? ?#?|\[)(\d{1,9})\b", re.IGNORECASE)
_EXCUSE = re.compile(
    r"\W*(error( generating|:)|traceback|sorry|as an ai|抱歉|对不起)"
    r"|.{0,60}\bI(['’]m| am)? (sorry|unable|can(no|['’])t)\b",
    re.IGNORECASE,
)
_HEADINGS = {"evidence", "gaps", "next", "steps", "step", "summary", "none"}
_LEAST_TERMS = 5
_LEAST_PIECE_TOKENS = 150


class NoSummary(OnwardError):
    """The summariser's reply cannot stand in for the steps."""


@dataclass(frozen=True)
class Summariser:
    """Works steps into a summary, and always ends with one that fits."""

    model: Model | None
    """With none, every summary is a digest."""
    progress: Progress
    fatal: tuple[type[Exception], ...] = ()
    """Failures that stop the caller. After any other, a digest stands in."""

    def update(self, summary: Summary, steps: Sequence[Exchange], task: str, tokens: int, ceiling: int) -> Summary:
        """`summary` with `steps` worked in, in at most `tokens`. No prompt to the model is larger than `ceiling`."""
        if self.model:
            self.progress.doing("Summarising")
            ceiling = min(ceiling, self.model.info.window or ceiling)
            try:
                try:
                    for better in self.rewrite(summary, steps, task, tokens, ceiling):
                        summary = better
                except ContextOverflow:
                    for better in self.rewrite(summary, steps, task, tokens, ceiling // 2):
                        summary = better
            except self.fatal:
                raise
            except Exception as error:  # The user may have written the model, and the run matters more.
                self.progress.warn(f"The summariser failed, so a list of the latest steps stands in. {error}")
        return with_digest(summary, steps, tokens)

    def rewrite(
        self, summary: Summary, steps: Sequence[Exchange], task: str, tokens: int, ceiling: int
    ) -> Iterator[Summary]:
        """Works the steps in piece by piece, so that a failure loses only the pieces from there on."""
        assert self.model
        task = fit(task, ceiling // 5)
        while pending := [each for each in steps if each.step > summary.through]:
            earlier = fit(summary.shown, ceiling // 3)
            left = ceiling - request_tokens(_request(task, earlier, [], tokens)) - 10
            if left < _LEAST_PIECE_TOKENS:
                raise NoSummary("It has no room for the steps. Raise the ceiling.")
            piece = _piece(pending, left)
            through = pending[len(piece) - 1].step
            text = self.model.reply(_request(task, earlier, piece, tokens)).message.text.strip()
            if not is_summary(text, "\n".join([earlier, *piece]), through):
                raise NoSummary(f"It replied {one_line(text[:400], 80)!r}.")
            summary = Summary(through, with_quotations(text, earlier, pending[: len(piece)], tokens))
            yield summary


def is_summary(text: str, material: str, through: int) -> bool:
    """Whether `text` is about `material`: it cites one of its steps, or is mostly made of its words."""
    own = {term for term in terms(text) if term not in _HEADINGS and not term.isdigit()}
    if len(own) < _LEAST_TERMS or _EXCUSE.match(text):
        return False
    shared = len(own.intersection(terms(material))) / len(own)
    return shared >= 0.5 or (shared > 0 and any(0 < int(step) <= through for step in _CITATION.findall(text)))


def with_digest(summary: Summary, steps: Sequence[Exchange], tokens: int) -> Summary:
    """What a model last wrote, and a line for as many of the steps since then as fit, the latest first."""
    steps = [each for each in steps if each.step > summary.through]
    lines = summary.digest.splitlines() + [each.digest() for each in steps]
    text = fit(summary.text, tokens * 2 // 3 if lines else tokens)
    kept: list[str] = []
    tokens -= text_tokens(text)
    while lines and (tokens := tokens - text_tokens(lines[-1]) - 1) >= 0:
        kept.append(lines.pop())
    return Summary(steps[-1].step if steps else summary.through, text, "\n".join(reversed(kept)))


def announced(summary: Summary) -> str:
    """The summary as a conversation opens with it."""
    return render(__package__, "summary", summary=summary)


def _piece(steps: Sequence[Exchange], tokens: int) -> list[str]:
    texts = [fit(steps[0].shown(), tokens)]
    tokens -= text_tokens(texts[0])
    for step in steps[1:]:
        if (tokens := tokens - text_tokens(text := step.shown()) - 2) < 0:
            break
        texts.append(text)
    return texts


def _request(task: str, earlier: str, steps: list[str], tokens: int) -> Request:
    # The length is asked for in words, and with a margin, since what is over it gets cut.
    words = max(tokens // 30 * 10, 20)
    prompt = render(__package__, "summarise", task=task, earlier=earlier, steps=steps, words=words)
    return Request((Message("user", prompt),), max_tokens=tokens, cache=False)
