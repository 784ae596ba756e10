"""Recorded runs to summarise, from the journal or a file of chats, and how much of their evidence a summary keeps."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage, convert_to_messages

from onward.errors import UsageError
from onward.formats.table import read_objects
from onward.formats.text import one_line
from onward.journal.curves import Figures
from onward.journal.runs import Journal
from onward.journal.transcript import Transcript
from onward.memory.steps import Exchange
from onward.memory.summary import is_summary
from onward.memory.thread import as_steps
from onward.middleware.content import record, to_entry
from onward.search.query import terms
from onward.training.plan import SummariserPlan

ANY_STEP = 10**9


@dataclass(frozen=True)
class Pair:
    """The summariser's prompt, and a teacher's reply."""

    prompt: str
    summary: str


@dataclass(frozen=True)
class RecordedRun:
    task: str
    steps: list[Exchange]
    pairs: list[Pair] = field(default_factory=list)
    """The summaries that it already holds."""


def read_recordings(journal: Journal, plan: SummariserPlan, teacher: str | None) -> list[RecordedRun]:
    """With nothing named, the runs that hold summaries. Once a `teacher` is named, only its own count."""
    found = list(_chats(Path(plan.data))) if plan.data else []
    runs = [journal.find(each) for each in plan.runs] or ([] if plan.data else journal.runs())
    for run_id in dict.fromkeys(each.id for each in runs if each.job != "train"):
        transcript = Transcript(journal.database, run_id)
        calls = transcript.plain_calls("summarizer")
        pairs = [
            Pair(*said) for model, *said in calls if teacher in (None, model) and is_summary(said[1], said[0], ANY_STEP)
        ]
        if calls or plan.runs:
            found.append(RecordedRun(transcript.task(), [Exchange(*each) for each in transcript.exchanges(0)], pairs))
    found = list({repr(each): each for each in found if each.steps}.values())
    if len(found) < 2:
        raise UsageError(
            f"Distilling needs two recorded runs, so that one can be held out, and has {len(found)}. "
            "Copies, and chats without a reply, do not count. "
            "Name runs with --from-run, or a file of chats with --data."
        )
    return found


def _chats(path: Path) -> Iterator[RecordedRun]:
    for line, row in read_objects(path):
        try:
            messages = [each for each in _messages(row) if not isinstance(each, SystemMessage)]
        except (ValueError, TypeError, KeyError, AttributeError, NotImplementedError) as error:
            cause = one_line(str(error).partition("\n")[0], 120).rstrip(".")
            raise UsageError(f"{path}, line {line}: {cause}. Give `messages` as OpenAI's API takes them.") from None
        steps = [each.exchange() for each in as_steps(map(to_entry, messages[1:])) if each.entries]
        yield RecordedRun(record(messages[0]).text if messages else "", steps)


def _messages(row: dict[str, Any]) -> list[BaseMessage]:
    if not isinstance(messages := row.get("messages"), list):
        raise ValueError("it has no list of messages")
    return convert_to_messages(messages)


def evidence(pair: Pair, summary: str) -> Figures:
    """Evidence is the words that the teacher took from the steps, and that the task does not give away."""
    task, _, rest = pair.prompt.partition("</task>")
    material, _, instruction = rest.rpartition("</steps>")
    wanted = set(terms(pair.summary)) & set(terms(material)) - set(terms(task + instruction))
    accepted = is_summary(summary, material, ANY_STEP)
    kept = {"evidence": accepted * len(wanted.intersection(terms(summary))) / len(wanted)} if wanted else {}
    return kept | {"accepted": float(accepted)}
