"""The code that opens each conversation: all of it if it fits, or else the parts that matter most, hottest first."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import PurePosixPath

from onward.formats.templates import fenced
from onward.formats.text import split_lines
from onward.librarian.pointers import Pointer, merged
from onward.librarian.reading import excerpt
from onward.models.tokens import fit, text_tokens
from onward.proposers.model.diffs import patch_so_far
from onward.study.commands import words
from onward.study.study import Study
from onward.syntax.languages import language_name
from onward.syntax.symbols import named, symbols
from onward.workspace.globs import Globs

_MOST_FILES = 200
_LONGEST_NAMED = 3000
_FIRST_HOT, _WARM = 4, 0.02
_DETAILED_FILES, _NAMES = 3, 8
_FRAMING = 40
_GAP_LINES, _LONGEST_HOT, _HEAD_LINES = 8, 200, 100
_PATCH_SHARE, _PATCH_TOKENS = 0.15, 6000
_OUTLINE_SHARE, _OUTLINE_TOKENS = 0.15, 2500
_CONTEXT_SHARE = 0.15
_IMPORT, _MOST_IMPORTED = re.compile(r"^(?:(?:import|from|use|#include) |.*\brequire\().*", re.M), 12


def reference(study: Study, reads: Sequence[Pointer], leads: Callable[[], list[Pointer]], tokens: int) -> str:
    """`reads` are the ranges that the model has edited or read, in the order of their worth."""
    code = _Code(study)
    editable, context = code.editable(), code.context(max(_LONGEST_NAMED, tokens // 4))
    patch = patch_so_far(study, min(int(tokens * _PATCH_SHARE), _PATCH_TOKENS)) if editable else ""
    sections = _within(map(code.whole, editable), tokens, skip=False)
    if len(sections) == len(editable):
        # Beside a program that has been largely rewritten, its diff would only say the same again.
        size = sum(map(text_tokens, sections))
        patch = patch if text_tokens(patch) <= min(size // 2, tokens - size) else ""
        left = tokens - size - text_tokens(patch)
        reads = [each for each in reads if each.path not in editable]
    else:
        for_outline = min(int(tokens * _OUTLINE_SHARE), _OUTLINE_TOKENS)
        detailed = min(len(editable), _DETAILED_FILES) if study.state.hot or len(editable) <= _DETAILED_FILES else 0
        outlines = (code.outline(path, for_outline // 4 * (rank < detailed)) for rank, path in enumerate(editable))
        listing = _within(outlines, for_outline, skip=False)
        more = [f"and {len(editable) - len(listing)} more, which search_code lists"] * (len(listing) < len(editable))
        outline = "\n".join(["The editable files are too long to show whole. Use read_file:", *listing, *more])
        left = tokens - text_tokens(outline) - text_tokens(patch)
        for_context = sum(map(text_tokens, _within(map(code.whole, context), int(tokens * _CONTEXT_SHARE))))
        # Whole files come last, and are there for what the hot functions call and the tables that they use.
        hot = code.hot()
        others = [each for each in reads if each.path not in context]
        hot_files = [*dict.fromkeys(each.path for each in hot)]
        files = [code.all_of(path) for path in (*hot_files, *code.imported_by(hot_files, editable))]
        wanted = [*hot[:_FIRST_HOT], *others, *hot[_FIRST_HOT:], *leads()]
        wanted += [*map(code.head_of, dict.fromkeys(each.path for each in wanted)), *files]
        sections = [*code.excerpts(wanted, left - for_context - 100), outline]
        left -= sum(map(text_tokens, sections[:-1]))
        reads = [each for each in reads if each.path in context]
    shown = {path: code.whole(path) for path in context}
    fitting = _within(shown.values(), left - 100)
    left_out = [path for path in context if shown[path] not in fitting]
    unseen = [each for each in reads if each.path not in context or each.path in left_out]
    fitting += code.excerpts(unseen, left - 100 - sum(map(text_tokens, fitting)))
    if left_out:
        fitting.append(fit(f"Also worth reading: {', '.join(left_out)}", 100))
    return "\n\n".join(filter(None, [*sections, *fitting, patch]))


class _Code:
    """The files of the tree that the model works on."""

    def __init__(self, study: Study) -> None:
        self._project, self._tree, self._settings = study.project, study.state.base, study.settings
        self._hot = study.state.hot
        self._rank = {path: rank for rank, path in enumerate(dict.fromkeys(each.path for each in self._hot))}

    def editable(self) -> list[str]:
        return sorted(self._project.editable_paths(self._tree), key=self._place)

    def context(self, longest_named: int) -> list[str]:
        """The --read files, and those that the commands name, which would be the model's first reads."""
        project, settings = self._project, self._settings
        wanted = Globs(settings.read, project.root)
        paths = [path for path in project.paths(self._tree) if path in wanted] if wanted else []
        commands = sorted(words(settings.build, settings.run, settings.check))
        paths += [path for path in commands if 0 < len(self._text(path)) <= longest_named]
        return [path for path in dict.fromkeys(paths) if path not in project.editable][:_MOST_FILES]

    def hot(self) -> list[Pointer]:
        found = []
        for spot in (each for rank, each in enumerate(self._hot) if rank < _FIRST_HOT or each.share >= _WARM):
            # The profile may be of earlier code, so its lines serve only where the name does not.
            same = named(symbols(spot.path, self._text(spot.path)), spot.symbol)
            place = same[0] if len(same) == 1 and same[0].end - same[0].start < _LONGEST_HOT else spot
            found.append(Pointer(spot.path, max(place.start, 1), place.end))
        return found

    def imported_by(self, paths: Sequence[str], editable: Sequence[str]) -> list[str]:
        """The other editable files whose names stand in the import lines of these."""
        lines = (line for path in paths for line in _IMPORT.findall(self._text(path)))
        names = {name for line in lines for name in re.findall(r"[\w-]+", line)}
        return [path for path in editable if path not in paths and PurePosixPath(path).stem in names][:_MOST_IMPORTED]

    def all_of(self, path: str) -> Pointer:
        return Pointer(path, 1, len(split_lines(self._text(path))))

    def head_of(self, path: str) -> Pointer:
        """The imports and constants above its first function, which many edits need to add to."""
        first = next((each.start for each in symbols(path, self._text(path)) if each.kind != "value"), 1)
        return Pointer(path, 1, min(first - 1, _HEAD_LINES))

    def whole(self, path: str) -> str:
        return f"{path}{self._note(path)}:\n{fenced(self._text(path), language_name(path))}"

    def outline(self, path: str, tokens: int) -> str:
        """Its first few names or, with `tokens` to spend, its methods too."""
        text = self._text(path)
        names = dict.fromkeys(each.name for each in symbols(path, text) if tokens or "." not in each.name)
        short = (re.sub(r".*\.", ".", name) for name in names)
        listed = _within(short, tokens, skip=False) if tokens else islice(short, _NAMES)
        return f"{path} ({text.count(chr(10))} lines) {', '.join(listed)}".rstrip()

    def excerpts(self, wanted: Sequence[Pointer], tokens: int) -> list[str]:
        """As many as fit, by their order in `wanted`, with no line twice.

        They are shown in an order that does not depend on when they were read, so that the prompt stays cached.
        """
        lines = {path: split_lines(self._text(path)) for path in {each.path for each in wanted}}

        def cost(pointers: list[Pointer]) -> int:
            return sum(
                _FRAMING + text_tokens("".join(lines[each.path][each.start - 1 : each.end])) for each in pointers
            )

        chosen: list[Pointer] = []
        for pointer in (each for each in wanted if each.start <= min(each.end, len(lines[each.path]))):
            if cost(more := merged([*chosen, _bridged(pointer, chosen)])) <= tokens:
                chosen = more
        chosen.sort(key=lambda each: (self._place(each.path), each.start))
        return [excerpt(each, lines[each.path], self._note(each.path)) for each in chosen]

    def _place(self, path: str) -> tuple[int, str]:
        return self._rank.get(path, len(self._rank)), path

    def _note(self, path: str) -> str:
        return "" if path in self._project.editable else " (read-only)"

    def _text(self, path: str) -> str:
        return self._project.text(self._tree, path) or ""


def _bridged(pointer: Pointer, others: Iterable[Pointer]) -> Pointer:
    """Widened to meet the ranges nearby, since a few lines between two cost no more than a second heading."""
    near = [
        each
        for each in others
        if each.path == pointer.path
        and each.start - _GAP_LINES <= pointer.end
        and pointer.start - _GAP_LINES <= each.end
    ]
    spans = [pointer, *near]
    return replace(pointer, start=min(each.start for each in spans), end=max(each.end for each in spans))


def _within(sections: Iterable[str], tokens: int, skip: bool = True) -> list[str]:
    """The sections that fit. Without `skip`, only those before the first that does not."""
    chosen = []
    for section in sections:
        if len(section) < 10 * tokens and text_tokens(section) <= tokens:
            tokens -= text_tokens(section) + 1
            chosen.append(section)
        elif not skip:
            break
    return chosen
