"""What varies between the original's own runs, and the first difference from a candidate that it does not explain."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Literal

from onward.formats.secrets import redact
from onward.formats.text import printable
from onward.study.equivalence.lines import (
    Line,
    PrintedValue,
    are_close,
    are_in_proportion,
    are_rounded_apart,
    echoes,
    parse,
    tokens,
    words,
)
from onward.study.equivalence.transcript import STDERR, STDOUT

_MOST_LINES, _MOST_CHARS, _AT_EACH_END = 1000, 100_000, 30
_QUOTED_CHARS = 160
_SETTING = re.compile(
    r"\b(n|size|seed|runs?|rounds?|reps?|repeats?|iter\w*|loops?|trials?|warmup|threads|workers|best of|version|python"
    r"|node|case|step|epoch)$"
)
_REPEATS = r"[ /]*\d* ?(runs|rounds|reps|repeats|repetitions|iterations|loops|trials|times|threads|workers)\b"
_VERDICT = re.compile(r"\b(true|false)\b|\b(result|answer|output|checksum|digest|hash)\w*\W*[:=]\s*\S", re.IGNORECASE)
_WORDS_OF_A_TEXT = 40

Finding = Literal[
    "column", "cell", "steady", "word", "shuffled", "occasional", "regular", "erratic", "unordered", "all"
]
Mark = tuple[str | int, ...]
Numbered = list[tuple[int, str]]


@dataclass(frozen=True)
class Output:
    """The lines of one run, by stream or file."""

    sources: Mapping[str, Sequence[str]]
    metric: float = 0
    metric_names: frozenset[str] = frozenset()
    metric_is_exact: bool = False
    """A noisy one may be in proportion to a result by chance."""


@dataclass(frozen=True)
class Variation:
    """Findings about one stream or file. They name lines by their shape, and so hold on other seeds.

    - `column`, `cell`: a value varies in all lines of a shape, or in the line at one position.
    - `steady`: a value that is named like a timing does not vary, so it is a result.
    - `word`, `shuffled`: a word of a line varies, or the order of its words.
    - `occasional`: the number of lines of a shape varies.
    - `erratic`: new shapes appear in each run, so that only the `regular` ones are compared.
    - `unordered`, `all`: the order of the lines varies, or more than any of the above explains.
    """

    marks: frozenset[Mark] = frozenset()

    def has(self, finding: Finding, *place: str | int) -> bool:
        return (finding, *place) in self.marks

    def plus(self, marks: Iterator[Mark] | frozenset[Mark]) -> "Variation":
        return Variation(self.marks.union(marks))

    def results(self, line: Line, length: int) -> list[int]:
        """Which of its values are compared. A position counts from either end of the `length` lines."""
        return [
            index
            for index, value in enumerate(line.values)
            if (value.kind == "result" or (value.kind == "timing" and self.has("steady", line.shape, index)))
            and not self.has("column", line.shape, index)
            and not any(self.has("cell", line.shape, index, at) for at in (line.number, line.number - length))
        ]


@dataclass(frozen=True)
class OutputPair:
    """One stream or file in two runs on the same seed. The first is of trusted code."""

    source: str
    first: Output
    second: Output
    variation: Variation

    def learn(self) -> Variation:
        """With both runs of trusted code. Each step sees the lines as the steps before it have left them."""
        pair = self
        if self._texts[0] != self._texts[1]:
            for step in (OutputPair._bulk_order, OutputPair._wording, OutputPair._shapes):
                pair = replace(pair, variation=pair.variation.plus(step(pair)))
        pair = replace(pair, variation=pair.variation.plus(pair._values()))
        return pair.variation.plus(frozenset({("all",)} if pair.difference() else ()))

    def difference(self) -> str | None:
        if self._texts[0] == self._texts[1] or self.variation.has("all"):
            return None
        expected, found = self._lines()
        if self.variation.has("unordered") or self.source == STDERR:
            expected, found = self._unmatched(expected, found)
        if self.source == STDERR:  # More lines there are diagnostics.
            shapes = {line.shape for line in expected}
            found = sorted(found, key=lambda line: line.shape not in shapes)[: len(expected)]
        for at, (one, other) in enumerate(zip_longest(expected, found)):
            if not (one and other and self._agree(one, other, expected[max(at - 3, 0) : at + 4])):
                return _described(self.source, one, other)
        return None

    def summary(self, seed: int) -> tuple[int, bool]:
        """How many lines of the first run hold more than timings, and whether any of them looks like a result."""
        lines = [] if self.variation.has("all") else self._lines()[0]
        compared = [(line, self._results(line)) for line in lines]
        compared = [(line, values) for line, values in compared if values or (line.text.strip() and not line.values)]
        unsampled = max(sum(map(bool, self._texts[0])) - len(self._numbered()[0]), 0)
        has_figures = any(_is_telling(value, line, seed) for line, values in compared for value in values)
        texts = [line.text for line, _ in compared if not line.values]
        is_text = sum(len(words(text).split()) for text in texts) >= _WORDS_OF_A_TEXT or len(set(texts)) >= 10
        is_file = self.source not in (STDOUT, STDERR) and not self.source.endswith((".json", ".csv", ".log"))
        count = len(compared) + unsampled if compared else 0
        return count, has_figures or is_text or any(map(_VERDICT.search, texts)) or (is_file and bool(texts))

    def results(self, seed: int) -> list[str]:
        """The figures and hashes of the first run that are no timings or settings."""
        lines = [] if self.variation.has("all") else self._lines()[0]
        return [value.text for line in lines for value in self._results(line) if _is_telling(value, line, seed)]

    @property
    def _texts(self) -> tuple[Sequence[str], Sequence[str]]:
        return self.first.sources.get(self.source, ()), self.second.sources.get(self.source, ())

    def _numbered(self) -> tuple[Numbered, Numbered]:
        is_stream = self.source in (STDOUT, STDERR)
        first, second = (
            [(number, text) for number, text in enumerate(texts, 1) if text.strip() or not is_stream]
            for texts in self._texts
        )
        if self.variation.has("unordered"):
            first, second = (sorted(each, key=lambda line: line[1]) for each in (first, second))
        return _thinned(first, second)

    def _lines(self) -> tuple[list[Line], list[Line]]:
        has = self.variation.has
        first, second = (
            [
                line
                for line in (self._parsed(*each) for each in numbered)
                if not has("occasional", line.shape) and (has("regular", line.shape) or not has("erratic"))
            ]
            for numbered in self._numbered()
        )
        return first, second

    def _parsed(self, number: int, text: str) -> Line:
        has, parts = self.variation.has, tokens(text)
        if parts and has("shuffled", parts[0]):
            text = " ".join([parts[0], *sorted(parts[1:])])
        also = {at for at in range(len(parts)) if has("word", len(parts), at, parts[0]) or has("word", len(parts), at)}
        return parse(number, text, self.first.metric_names, also)

    def _results(self, line: Line) -> list[PrintedValue]:
        values = (line.values[index] for index in self.variation.results(line, len(self._texts[0]) + 1))
        return [value for value in values if not echoes(value, self.first.metric)]

    def _unmatched(self, expected: list[Line], found: list[Line]) -> tuple[list[Line], list[Line]]:
        """The lines that the other run lacks, in an order that brings like ones together."""

        def key(line: Line) -> tuple[str, ...]:
            return line.shape, *(line.values[index].text for index in self.variation.results(line, 0))

        first, second = Counter(map(key, expected)), Counter(map(key, found))
        ones, others = ({key(line): line for line in lines} for lines in (expected, found))
        return (
            [ones[each] for each in sorted((first - second).elements())],
            [others[each] for each in sorted((second - first).elements())],
        )

    def _agree(self, one: Line, other: Line, around: list[Line]) -> bool:
        if one.shape != other.shape:
            return False
        if one.values == other.values and one.text != other.text and "np." not in one.text + other.text:
            # Only the spacing differs. In a table, it follows the width of the timings.
            return any(len(self._results(line)) < len(line.values) and "  " in line.text for line in around)
        pairs = [(one.values[at], other.values[at]) for at in self.variation.results(one, len(self._texts[0]) + 1)]
        return all(are_close(*pair) or are_rounded_apart(*pair) or self._follow_metric(*pair) for pair in pairs)

    def _follow_metric(self, one: PrintedValue, other: PrintedValue) -> bool:
        """Whether two figures only restate their runs' metrics, as a ratio of compression restates a size."""
        ours, theirs = self.first.metric, self.second.metric
        if echoes(one, ours) and echoes(other, theirs):
            return True
        has_moved = self.first.metric_is_exact and ours != theirs and ours * theirs > 0
        return has_moved and are_in_proportion(one, other, ours / theirs)

    def _bulk_order(self) -> Iterator[Mark]:
        """Of a long output only a sample is parsed, so it has to be sorted first."""
        first, second = self._texts
        if len(first) == len(second) > 2 * _AT_EACH_END:
            moved = sum(one != other for one, other in zip(first, second, strict=True))
            if moved > 2 * (Counter(first) - Counter(second)).total():
                yield ("unordered",)

    def _wording(self) -> Iterator[Mark]:
        first, second = self._lines()
        shared = {line.shape for line in first} & {line.shape for line in second}
        for one, other in zip(first, second, strict=False):
            ones, others = tokens(one.text), tokens(other.text)
            if ones != others and ones[:1] == others[:1] and sorted(ones) == sorted(others):
                yield "shuffled", ones[0]
            elif len(ones) == len(others) and shared.isdisjoint((one.shape, other.shape)):
                head = ones[:1] if ones[:1] == others[:1] else []
                for at in range(len(ones)):
                    if ones[at] != others[at]:
                        yield "word", len(ones), at, *head

    def _shapes(self) -> Iterator[Mark]:
        first, second = ([line.shape for line in lines] for lines in self._lines())
        ones, others = Counter(first), Counter(second)
        regular = {shape for shape in ones if ones[shape] == others[shape]}
        yield from (("occasional", shape) for shape in {*ones, *others} - regular)
        if ones.keys() - others.keys() and others.keys() - ones.keys():
            yield ("erratic",)
            yield from (("regular", shape) for shape in regular)
        if [shape for shape in first if shape in regular] != [shape for shape in second if shape in regular]:
            yield ("unordered",)

    def _values(self) -> Iterator[Mark]:
        first, second = map(_columns, self._lines())
        is_moved = self.variation.has("unordered")
        varied = {}
        for column, cells in first.items():
            pairs = list(zip(cells, second[column], strict=False))
            numbers = [number for (number, one), (_, other) in pairs if not are_close(one, other)]
            is_precise = any(one.is_precise and one == other for (_, one), (_, other) in pairs)
            if not numbers:
                yield from [("steady", *column)] if is_precise and cells[0][1].kind == "timing" else []
            elif Counter(value for _, value in cells) == Counter(value for _, value in second[column]):
                is_moved = is_moved or cells[0][1].kind == "result"
            else:  # Bare figures have one shape, whether they are results or timings.
                varied[column] = numbers if len(cells) > 1 and (is_precise or len(numbers) == 1) else []
        if is_moved:
            yield ("unordered",)
        for column, numbers in varied.items():
            if is_moved or not numbers:
                yield "column", *column
            else:
                yield from (("cell", *column, at) for n in numbers for at in (n, n - len(self._texts[0]) - 1))


def _columns(lines: list[Line]) -> dict[tuple[str, int], list[tuple[int, PrintedValue]]]:
    columns = defaultdict(list)
    for line in lines:
        for index, value in enumerate(line.values):
            columns[line.shape, index].append((line.number, value))
    return columns


def _thinned(first: Numbered, second: Numbered) -> tuple[Numbered, Numbered]:
    """Of long outputs, the ends and an even sample of the lines that differ."""
    width = 1 + sum(len(text) for _, text in first) // (len(first) + 1)
    most = max(min(_MOST_LINES, _MOST_CHARS // width), 2 * _AT_EACH_END)
    if max(len(first), len(second)) <= most:
        return first, second
    if len(first) == len(second):
        differing = [at for at in range(len(first)) if first[at][1] != second[at][1]]
        ends = (at % len(first) for at in range(-_AT_EACH_END, _AT_EACH_END))
        kept = sorted({*differing[:: len(differing) // most + 1], *ends})
        return [first[at] for at in kept], [second[at] for at in kept]
    return _surplus(first, second, most), _surplus(second, first, most)


def _surplus(lines: Numbered, others: Numbered, most: int) -> Numbered:
    unmatched = Counter(text for _, text in others)
    surplus = []
    for number, text in lines:
        unmatched[text] -= 1
        if unmatched[text] < 0:
            surplus.append((number, text))
    return surplus[: most + (len(lines) > len(others))]  # The longer output stays the longer.


def _is_telling(value: PrintedValue, line: Line, seed: int) -> bool:
    """Whether a figure is more than a setting, such as the size of the input or the number of rounds."""
    is_round = re.fullmatch(r"\d\d?(,?0){2,}", value.text)
    counts_repeats = len(value.text) < 10 and re.search(re.escape(value.text) + _REPEATS, line.text)
    is_setting = _SETTING.search(value.label) and not value.is_precise
    return not (is_round or counts_repeats or is_setting or value.text == str(seed))


def _described(source: str, one: Line | None, other: Line | None) -> str:
    line = one or other
    assert line
    unit = "entry" if source.endswith((".json", ".npy", ".npz")) else "line"
    expected, found = (printable(redact(each.text)) if each else "" for each in (one, other))
    same = next((at for at, pair in enumerate(zip_longest(expected, found)) if pair[0] != pair[1]), 0)
    start = max(same - _QUOTED_CHARS // 2, 0) if max(len(expected), len(found)) > _QUOTED_CHARS else 0

    def quoted(text: str) -> str:
        return repr("…" * bool(start) + text[start:][:_QUOTED_CHARS] + "…" * (len(text) > start + _QUOTED_CHARS))

    return (
        f"{printable(redact(source))} differs at {unit} {line.number}: the original gives "
        f"{quoted(expected) if one else 'nothing'}, and the candidate gives {quoted(found) if other else 'nothing'}"
    )
