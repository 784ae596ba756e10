"""Twins of a benchmark: the same one with a number changed, such as its count of rounds.

The text of a benchmark only suggests edits, in whatever language it is. What an edit does is found by running it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

COMMAND = ""
"""In place of a path, for an edit of --run itself."""

_LONGEST_LINE = 1000
_TYPE = r"(?:: ?[A-Za-z]\w*| u?int\d*)?"
_WHOLE = r"(?<!\w)(?<![^.]\.)(?P<number>[1-9][\d_]{0,17}(?:e\d)?)(?=[uUlL]*\b(?!\.\d))"
_NUMBER = re.compile(rf"(?:(?P<name>[A-Za-z_]\w*)[\"']?{_TYPE}[ \t:=<(]+)?{_WHOLE}")
_LOOP = re.compile(r"\b(for|while|range|times|seq)\b")
_UNTIL = r"\b(?:while|for)\b[^;<\n]*(?i:elapsed|now|clock|time|counter|since|took|spent)[^;<\n]*<=? ?"
"""What stands before a loop's limit in time."""
_ROUNDS = re.compile(r"(?i)^r$|(?<![a-z])(n|num)?(rounds?|reps?|repe[at]\w+|runs?|trials?|loops?|iters?|number|times)$")
_UP_TO = r"(?:\b(?:for|while)\b[^<\n]*<=? ?|\brange[( ](?:[01], ?)?|\.\.=?|\bseq (?:1 )?|\bfor ?\(?[\w ]+:?= ?)"
"""What stands before a loop's bound."""
_CALL = re.compile(r"\s*(?:\(void\) ?|(?:let )?_ = |\w+ [+^]= )?(?P<call>[\w.:]+\(.*?\));?\s*((//|#|/\*).*)?$")
_DEFINITION = re.compile(
    rf"(?:#\s*define\s+(?P<macro>\w+)\s|\b(?P<name>[A-Za-z_]\w*){_TYPE}\s*[-+*/:]*=(?!=))"
    r"\s*(?P<value>[^;#\n]*)"
)
_IMPORT = re.compile(r"\b(import|require|extern|use|using)\b")


@dataclass(frozen=True)
class Substitution:
    """It names its line by its text too, since a candidate may have moved it."""

    path: str
    row: int
    line: str
    span: tuple[int, int]
    new: str


@dataclass(frozen=True)
class RoundCount:
    """A number that may say how often the benchmark repeats itself."""

    value: int
    name: str
    """Of the constant, the option or the loop's variable."""
    to_one: Substitution
    is_a_bound: bool
    is_for_warming: bool

    @property
    def is_named(self) -> bool:
        """Whether its name says that it counts rounds."""
        return bool(_ROUNDS.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.name)))


@dataclass(frozen=True)
class Harness:
    """A benchmark tool that calibrates its rounds, and has a switch to make only one."""

    prints: str
    options: str
    """Those of the user's that would override the switch."""
    switch: Mapping[str, str]
    """Patterns in the command, and what replaces each."""

    def single_round(self, command: str) -> str:
        for pattern, new in {rf"\s--?(?:{self.options})[= ]\S+": "", **self.switch}.items():
            command = re.sub(pattern, new, command)
        return command


_HARNESSES = (
    Harness(
        r"^Benchmark\S*\s+\d+\s+[\d.]+ ns/op",
        r"(?:test\.)?(?:benchtime|count)",
        {r"\A": 'export GOFLAGS="$GOFLAGS -benchtime=1x -run=^$"; ', r"-test\.bench\b": r"-test.benchtime=1x \g<0>"},
    ),
    Harness(
        r"^Benchmark +Time +CPU +Iterations|\"real_time\"",
        "benchmark_(?:min_time|min_warmup_time|repetitions)",
        {r"\A": "export BENCHMARK_MIN_TIME=0; "},
    ),
    Harness(
        r"\btime: +\[[\d.]+ \S*s ",
        "(?!)",
        {r"(\bcargo bench\b[^;&|>]*?)(?: --(?= |$)|(?= *(?:\d?>|[;&|]|$)))": r"\1 -- --test"},
    ),
    Harness(r"^\d+ loops?, best of", "n|r|number|repeat", {r"-m ?timeit\b": r"\g<0> -n 1 -r 1"}),
)


def single_round_command(command: str, log: str) -> str | None:
    """The command with the switch of the tool that printed `log`: go test, Google Benchmark, criterion or timeit."""
    harness = next((each for each in _HARNESSES if re.search(each.prints, log, re.MULTILINE)), None)
    return harness.single_round(command) if harness else None


def counts(texts: Mapping[str, str], beside: Mapping[str, str]) -> list[RoundCount]:
    """The numbers that are named like a count of rounds, bound a loop, or are a plain argument. Likely ones first.

    A loop's bound may be defined in a file `beside` the benchmark.
    """
    bounds = {bound for text in texts.values() for bound in re.findall(rf"{_UP_TO}(?:\w+\.)*([A-Za-z_]\w*)", text)}
    found = []
    for number in (
        *_numbers(texts),
        *(each for each in _numbers(beside) if each.name in bounds and not each.is_a_bound),
    ):
        is_likely = number.is_named or number.is_a_bound or number.name in bounds or _is_a_plain_argument(number.to_one)
        if is_likely and number.value > 1 and not number.is_for_warming:
            found.append(number)
    return sorted(found, key=lambda each: (not each.is_named, each.value))


def without_warm_up(texts: Mapping[str, str]) -> list[Substitution]:
    """Drops the rounds that are called a warm-up, and each call that stands alone and is made again in a later loop."""
    edits = [replace(each.to_one, new="0") for each in _numbers(texts) if each.is_for_warming]
    for path, text in texts.items():
        lines = text.split("\n")
        for row, line in enumerate(lines):
            call = _CALL.match(line)
            if call and any(call["call"] in later for later in lines[row + 1 :]) and _comes_before_a_loop(lines, row):
                edits.append(Substitution(path, row, line, (0, len(line)), ""))
    return edits


def without_time_limit(texts: Mapping[str, str]) -> list[Substitution]:
    """Leaves no time to a loop that goes on until a limit is reached, so that it ends after one round."""
    names = "|".join(
        map(re.escape, {name for text in texts.values() for name in re.findall(rf"{_UNTIL}([A-Za-z_]\w*)", text)})
    )
    limit = re.compile(rf"(?:{_UNTIL}|\b(?:{names or '(?!)'}){_TYPE}[ :=]+)(\d[\d_]*(\.\d*)?(?:e-?\d+)?)")
    return [
        Substitution(path, row, line, found.span(1), "1e-9" if found[2] else "0")
        for path, text in texts.items()
        for row, line in enumerate(text.split("\n"))
        if (found := limit.search(line))
    ]


def constants(text: str) -> dict[str, list[str]]:
    """All that the text assigns to each name."""
    found = defaultdict(list)
    for each in _DEFINITION.finditer(text):
        found[each["macro"] or each["name"]].append(re.split(r" //\s\D| /\*", each["value"])[0].strip())
    return dict(found)


def pinned(texts: Mapping[str, str], name: str, value: int) -> list[Substitution]:
    """A number in place of each use of a constant that is defined elsewhere."""
    return [
        Substitution(path, row, line, use.span(), str(value))
        for path, text in texts.items()
        for row, line in enumerate(text.split("\n"))
        if not _IMPORT.search(line)
        for use in re.finditer(rf"(?<![\w\"'])(?:\w+(?:\.|::))*{name}\b(?![\"'(])", line)
    ]


def edited(text: str, edits: Iterable[Substitution]) -> str | None:
    """`None` if a line is no longer there."""
    old = text.split("\n")
    new = old.copy()
    for edit in sorted(set(edits), key=lambda each: each.span, reverse=True):
        is_in_place = old[edit.row : edit.row + 1] == [edit.line]
        if not is_in_place and old.count(edit.line) != 1:
            return None
        row = edit.row if is_in_place else old.index(edit.line)
        new[row] = new[row][: edit.span[0]] + edit.new + new[row][edit.span[1] :]
    return "\n".join(new)


def _numbers(texts: Mapping[str, str]) -> Iterator[RoundCount]:
    for path, text in texts.items():
        lines = text.split("\n")
        for row, line in enumerate(lines):
            is_code = not line.lstrip().startswith(("//", "# ", "/*", "*")) and len(line) < _LONGEST_LINE
            for number in _NUMBER.finditer(line) if is_code else ():
                before, after = line[: number.start("number")], line[number.end() :]
                is_a_bound = bool(re.search(rf"{_UP_TO}$", before)) or after.startswith(".times")
                name = (re.findall(r"\bfor (\w+) in", before) if is_a_bound else []) or [number["name"] or ""]
                about = "".join(lines[max(row - 1, 0) : row + 1]) if is_a_bound else name[-1]
                value, edit = (
                    int(float(number["number"].replace("_", ""))),
                    Substitution(path, row, line, number.span("number"), "1"),
                )
                yield RoundCount(value, name[-1], edit, is_a_bound, "warm" in about.lower())


def _is_a_plain_argument(edit: Substitution) -> bool:
    """As in `./bench 20`. The number of another option may be a port or a database, which must not be changed."""
    return edit.path == COMMAND and bool(re.search(r"(?<!\S)([^-\s]\S*|-n) +$", edit.line[: edit.span[0]]))


def _comes_before_a_loop(lines: list[str], row: int) -> bool:
    """In its own block, which ends where the text is indented less."""
    indent = lines[row][: len(lines[row]) - len(lines[row].lstrip())]
    for line in filter(str.strip, lines[row + 1 :]):
        if not line.startswith(indent) or _LOOP.search(line):
            return line.startswith(indent)
    return False
