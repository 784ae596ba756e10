"""What the model has learned of the code, which carries over from one conversation to the next in a fixed size."""

import heapq
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, chain, groupby, islice
from pathlib import PurePosixPath

from onward.formats.secrets import redact
from onward.formats.text import one_line
from onward.journal.records import Experiment
from onward.librarian.freshness import FileChange, changes, moved
from onward.librarian.pointers import Pointer
from onward.librarian.tree import Version
from onward.models.tokens import text_tokens
from onward.proposers.model.facts import ModelFacts, Read
from onward.study.facts import POOL
from onward.study.study import Study
from onward.syntax.symbols import symbols

_MOST_READS, _FEWEST_PRINTED = 40, 8
_RECENT_IDEAS, _MOST_EDITED, _LONGEST_FUNCTION = 3, 8, 200
_FACT_CHARS, _LEARNED_TOKENS = 500, 2500


class Knowledge:
    """The ranges that the model has read or edited, and the facts that it has noted. In each, the oldest give way."""

    def __init__(self, study: Study) -> None:
        self._project, self._journal, self._run = study.project, study.context.journal, study.run
        self._state = study.state
        facts = ModelFacts.of(self._journal.find(self._run))
        self._reads, self._learned = facts.reads, facts.learned
        self._changes = lru_cache(maxsize=2 * _MOST_READS)(self._changes_between)

    def note_read(self, tree: str, pointer: Pointer) -> None:
        read = Read(tree, pointer.path, pointer.start, pointer.end)
        self._reads = tuple(dict.fromkeys([read, *self._reads]))[:_MOST_READS]
        self._journal.record(self._run, ModelFacts(reads=self._reads))

    def note_printed(self, tree: str, command: str, output: str) -> None:
        """A model reads with `cat` and `sed` too. It has read the stretches of the named files that the output has."""
        words, printed = set(re.findall(r"[\w-]+", command)), {line.rstrip() for line in output.split("\n")}
        named = (path for path in self._project.paths(tree) if PurePosixPath(path).stem in words)
        for path in islice(named, _MOST_READS):
            lines = enumerate((self._project.text(tree, path) or "").split("\n"), 1)
            for is_printed, run in groupby(lines, key=lambda each: each[1].rstrip() in printed):
                numbers = [number for number, line in run if line.strip()]
                if is_printed and len(numbers) >= _FEWEST_PRINTED:
                    self.note_read(tree, Pointer(path, numbers[0], numbers[-1]))

    def ranges(self, tree: str) -> list[Pointer]:
        """What the model has edited or read, where it is in `tree`. Its latest edits come first, and then its reads."""
        state = self._state
        own = [each for each in state.ideas[-_RECENT_IDEAS:] if each.tree and each.targets and each.source != POOL]
        latest, *earlier = [self._edited(each) for each in reversed(own)] or [[]]
        found = (
            moved(Pointer(each.path, each.start, each.end), self._changes(each.tree, tree))
            for each in chain(latest, self._reads, *earlier)
        )
        return list(filter(None, found))

    def learn(self, facts: Sequence[str]) -> None:
        if new := [one_line(redact(each), _FACT_CHARS) for each in facts if each.strip()]:
            self._learned = _first(dict.fromkeys([*reversed(new), *self._learned]), _LEARNED_TOKENS)
            self._journal.record(self._run, ModelFacts(learned=self._learned))

    def learned(self, tokens: int) -> tuple[str, ...]:
        """The latest that fit, in the order in which they were noted."""
        return _first(self._learned, tokens)[::-1]

    def _edited(self, experiment: Experiment) -> list[Read]:
        """The functions with its largest changes."""
        tree, found = experiment.tree or "", []
        made = self._changes(self._state.tree_of(experiment.parent), tree)
        for change in heapq.nlargest(_MOST_EDITED, made, key=lambda each: each.end - each.start):
            if change.kind in ("edited", "added"):
                defined = symbols(change.path, self._project.text(tree, change.path) or "")
                lines = [change.start, change.end]
                for each in defined:
                    is_around = each.is_function and each.start <= change.end and change.start <= each.end
                    lines += [each.start, each.end] if is_around and each.end - each.start < _LONGEST_FUNCTION else []
                found.append(Read(tree, change.path, max(min(lines), 1), max(lines)))
        return found

    def _changes_between(self, old: str, new: str) -> list[FileChange]:
        project = self._project
        paths = {*project.store.changes(old, new), *project.store.removed(old, new)}

        def versions(tree: str) -> dict[str, Version]:
            return {path: Version.of(text) for path in paths if (text := project.text(tree, path)) is not None}

        return changes(versions(old), versions(new))


def _first(texts: Iterable[str], tokens: int) -> tuple[str, ...]:
    texts = list(texts)
    totals = accumulate(map(text_tokens, texts))
    return tuple(text for text, total in zip(texts, totals, strict=True) if total <= tokens)
