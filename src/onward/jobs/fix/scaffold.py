"""Fix for a small model: it reads until some code has been seen, and then rewrites one function at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence

from onward.agent.rewriting import edits_for, functions, longest_piece, source
from onward.agent.session import Session
from onward.formats.templates import render
from onward.formats.text import one_line
from onward.jobs.fix.draft import WorkingCopy
from onward.jobs.fix.job import FixJob
from onward.journal.records import ToolCall
from onward.journal.transcript import Transcript
from onward.librarian.pointers import Pointer
from onward.models.protocol import ToolSchema
from onward.models.small import Rewrite, Scaffold
from onward.syntax.languages import language_name
from onward.syntax.symbols import Symbol
from onward.workspace.edits import relative
from onward.workspace.project import Project

_READS, _TASK_CHARS = 4, 600
_NEXT_PLACE = 0.2
"""What a place is worth beside the one before it."""


def scaffold(job: FixJob, session: Session, task: str) -> Scaffold:
    project, transcript = job.draft.project, session.transcript

    def seen() -> list[Pointer]:
        return [*_places_read(project, transcript), *job.leads()]

    def rewrite() -> Rewrite | None:
        editable = [each for each in seen() if each.path in project.editable]
        places = [each for each in editable if not job.draft.protection.is_part_of_the_check(each.path)]
        told = " ".join([*transcript.instructions()[-1:], task])
        return _next_rewrite(job.draft, places, told, session.budget.ceiling)

    def choices() -> tuple[ToolSchema, ...]:
        """A small model would give up by accident."""
        return tuple(each.schema for each in (job.tools if seen() else job.reading) if each.schema.name != "give_up")

    return Scaffold(choices, rewrite)


def _next_rewrite(draft: WorkingCopy, places: Sequence[Pointer], task: str, ceiling: int) -> Rewrite | None:
    """A function at the likeliest of the places, discounted by the tries that it has had."""
    tries = Counter(target for each in draft.experiments for target in each.targets)
    pieces = [
        (_NEXT_PLACE**rank / (1 + tries[f"{place.path}:{symbol.name}"]), place.path, text, symbol)
        for rank, place in enumerate(places)
        for text, symbol in _functions_at(draft, place)
        if len(source(text, symbol)) <= longest_piece(ceiling)
    ]
    if not pieces:
        return None
    _, path, text, symbol = max(pieces, key=lambda piece: piece[0])

    def as_call(new: str) -> ToolCall:
        return ToolCall("submit", {"summary": f"Mend {symbol.name}", "edits": edits_for(path, text, symbol, new)})

    instruction = render(__package__, "rewrite", task=one_line(task, _TASK_CHARS))
    return Rewrite(instruction, source(text, symbol), language_name(path), as_call)


def _places_read(project: Project, transcript: Transcript) -> list[Pointer]:
    """The files that the model has lately read, newest first, with the function if it named one."""
    calls = transcript.recent_calls("read_file", _READS)
    read = [each.arguments for each in calls if (result := transcript.result(each)) and not result.is_error]
    return [
        Pointer(relative(project, each["path"]), 1, 1 << 30, each.get("symbol") or "")
        for each in read
        if isinstance(each, dict)
    ]


def _functions_at(draft: WorkingCopy, place: Pointer) -> Iterator[tuple[str, Symbol]]:
    """All of the file's if the place is outside any, as a comment on them is."""
    text = draft.project.text(draft.tree, place.path) or ""
    every = functions(place.path, text)
    within = [each for each in every if each.start <= place.end and place.start <= each.end]
    named = [each for each in within if f".{each.name}".endswith(f".{place.symbol}")]
    return ((text, each) for each in named or within or every)
