"""Finds metrics in what a command printed or wrote. `scoring` turns their text into values."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import jmespath
from jmespath.exceptions import JMESPathError

from onward.config.optimize import OptimizeSettings
from onward.errors import UsageError
from onward.formats.quantities import LONGEST, Quantity, QuantityError, ReferenceUnit, exactly, parse, scan
from onward.formats.secrets import redact
from onward.formats.text import decode, one_line, without_colour
from onward.formats.units import DOLLAR, known
from onward.journal.records import Command, Evaluation
from onward.study.cases import without_cases
from onward.study.metrics.output import Record, dicts, entries, error_signs, json_lines, rows, spelled, unit_beside

_MEASURED = {"wall_seconds": "s", "peak_mb": "MB"}
_MEASURED_UNLESS_PRINTED = {"cpu_seconds": "s", "instructions": ""}
_IS = r"[ \t]*[:=][ \t]*"
_PAIR = re.compile(rf"(?<![\w/.-])([A-Za-z_][\w/.-]{{0,60}}){_IS}")
_METRIC_LINE = re.compile(r"^METRIC ([^\s=]+)=", re.MULTILINE)
_TAIL = 100_000
_BEFORE_A_GROUP = 60
_A_DOLLAR = parse("$1")


class MetricError(Exception):
    """Completes the sentence "The command ..."."""


class MetricMissing(MetricError):
    pass


@dataclass(frozen=True)
class Reading:
    """One metric's text, as it was found."""

    text: str
    form: str
    """How it was printed. Each candidate must print it as the baseline did, so it cannot outshout the evaluator."""
    records: tuple[Record, ...] = ()
    """The objects that hold it."""


@dataclass(frozen=True)
class Readings:
    """All that an evaluation is scored from. The journal keeps it among the details."""

    readings: Sequence[Sequence[str]]
    """Each metric's name, text and form. Under a key such as `tokens`, the text could be masked."""
    mark: str | None = None
    errors: Sequence[Sequence[str]] = ()
    """Each kind of sign of an error, with a quotation."""
    beside: Sequence[str] = ()
    """The names of the other results."""
    is_mean: bool = False

    @classmethod
    def of(cls, evaluation: Evaluation | None) -> Self | None:
        found = evaluation and not evaluation.failure and evaluation.details.findings
        return cls(**found) if found else None

    @property
    def is_broken(self) -> bool:
        """Whether it has the text of an error. A number that is named `error` may be a result."""
        return any(":" in sign for sign, _ in self.errors)

    @property
    def is_zero(self) -> bool:
        return not any(self.quantity(self.readings[0][0]).numbers.values())

    @property
    def gave_up(self) -> bool:
        """Whether its score only stands for an error."""
        return self.is_broken and self.is_zero

    def added_to(self, evaluation: Evaluation) -> Evaluation:
        name, _, form = self.readings[0]
        unit = "" if form == "measured" else self.quantity(name).unit_name
        return replace(evaluation, details=replace(evaluation.details, form=form, unit=unit, findings=vars(self)))

    def quantity(self, name: str) -> Quantity:
        return parse(next(text for each, text, _ in self.readings if each == name))

    def form(self, name: str) -> str:
        return next(form for each, _, form in self.readings if each == name)

    def scale(self, name: str) -> ReferenceUnit:
        """Another value such as `3,4` may be a list, so it never proves that a point separates thousands."""
        quantity = self.quantity(name)
        return ReferenceUnit(
            quantity, quantity.mark or (self.mark if self.mark == "." or "," in quantity.text else None)
        )


def read(settings: OptimizeSettings, evaluation: Evaluation, output: str, file: bytes | None = None) -> Readings:
    plain = _plain(output)

    def reading_of(name: str) -> Reading:
        if name == settings.metric and settings.metric_file:
            return in_json_file(name, settings.metric_file, file)
        if name == settings.metric and settings.metric_regex:
            return matched(name, settings.metric_regex, output)
        if name in _MEASURED:
            return Reading(f"{exactly(evaluation.metrics[name])} {_MEASURED[name]}", "measured")
        if name in _MEASURED_UNLESS_PRINTED.keys() & evaluation.metrics and not printed_all(name, plain):
            return Reading(f"{exactly(evaluation.metrics[name])} {_MEASURED_UNLESS_PRINTED[name]}".strip(), "measured")
        return printed(name, plain)

    names = [settings.metric, *(each.name for each in settings.requirements if evaluation.command == "run")]
    readings = {name: reading_of(name) for name in names}
    own = readings[settings.metric]
    records = own.records or [each for each in json_lines(plain[-_TAIL:]) if settings.metric in each]
    beside = {*_METRIC_LINE.findall(plain[-_TAIL:]), *(key for each in records for key in each)}
    return Readings(
        [[name, each.text, each.form] for name, each in readings.items()],
        decimal_mark(plain),
        [list(each) for each in error_signs(plain, records, names).items()],
        sorted(beside)[:200],
        f"\n{settings.metric} is the mean of " in plain,
    )


def needs_count(settings: OptimizeSettings, command: Command, output: str) -> bool:
    """Whether `instructions` is asked for, and the command does not give that itself."""
    names = [each.name for each in settings.requirements if command == "run"]
    names += [] if settings.metric_file or settings.metric_regex else [settings.metric]
    return "instructions" in names and not printed_all("instructions", _plain(output))


def from_log(settings: OptimizeSettings, evaluation: Evaluation) -> Evaluation:
    """An evaluation that was stored without its findings gets them, if its log holds the metric."""
    if evaluation.value is not None and not evaluation.details.findings:
        with suppress(MetricError):
            found = read(settings, evaluation, evaluation.log)
            if found.form(settings.metric) == evaluation.details.form:
                return found.added_to(evaluation)
    return evaluation


def printed(name: str, output: str) -> Reading:
    if not (readings := printed_all(name, output)):
        names = redact(", ".join(printed_names(output)[:12]))
        raise MetricMissing(f"never printed {name}" + (f" (it printed: {names})" if names else ", nor any metric"))
    return _single(name, readings)


def printed_all(name: str, output: str) -> list[Reading]:
    """Every reading in the most deliberate form that there is, so that progress lines do not count."""
    starts: dict[str, list[int]] = {"METRIC": [], "plain": []}
    for match in re.finditer(re.escape(name) + _IS, output):
        before = output[max(match.start() - 1000, 0) : match.start()].rpartition("\n")[2]
        if not re.match(r"[\w/.-]", before[-1:]):
            starts["METRIC" if "METRIC " in before else "plain"].append(match.end())

    def after_name(form: str) -> list[Reading]:
        return [Reading(found.text, form) for start in starts[form] if (found := scan(output, start))]

    def within(form: str, records: Iterable[Record]) -> list[Reading]:
        if name.rpartition(".")[2] not in output:
            return []
        return [Reading(text, form, (each,)) for each in records for path, text in entries(each) if path == name]

    return (
        after_name("METRIC")
        or within("JSON", json_lines(output))
        or after_name("plain")
        or within("dict", dicts(output))
        or [Reading(text, "row") for key, text in rows(output) if key == name]
    )


def printed_names(output: str) -> list[str]:
    tail = output[-_TAIL:]
    found = [*rows(tail), *((name, each.text) for name, each in _pairs(tail))]
    found += [entry for record in (*json_lines(tail), *dicts(tail)) for entry in entries(record)]
    return list(dict.fromkeys(name for name, _ in found))


def decimal_mark(output: str) -> str | None:
    """The one that the printed values prove, if they agree."""
    marks = {each.mark for _, each in _pairs(output[-_TAIL // 10 :])} - {None}
    return marks.pop() if len(marks) == 1 else None


def cost(output: str) -> tuple[float, str | None]:
    """The dollars that a command says it has spent, and what is wrong if some of that cannot be read."""
    total, problem = 0.0, None
    plain = _plain(output) if "cost_usd" in output else ""
    mark = decimal_mark(plain)
    for reading in printed_all("cost_usd", plain):
        try:
            quantity = parse(reading.text)
            if quantity.is_ambiguous and "," in quantity.text and not mark:
                raise QuantityError("can be read in two ways")
            if not quantity.unit.kind or (re.search(r" [a-z]{2,}$", quantity.text) and not known(quantity.unit_name)):
                quantity = replace(quantity, unit=DOLLAR)  # The name gives the unit, and the word is prose.
            if 0 < max(quantity.numbers.values()) < math.inf:
                total += quantity.in_unit_of(_A_DOLLAR, mark if "," in quantity.text and mark else ".")
        except QuantityError as error:
            problem = f"printed cost_usd as {redact(reading.text)}, which {error}"
    return total, problem


def matched(name: str, pattern: str, output: str) -> Reading:
    """The whole quantity in which the first group of the user's regular expression begins."""
    matches = (match for match in re.finditer(pattern, output, re.MULTILINE) if match[1] is not None)
    splits_at_commas = "," in re.sub(r"\[(?:\\.|[^\]])*\]|\{\d*,\d*\}", "", pattern)
    return _single(name, (Reading(_around(match, splits_at_commas), "regex") for match in matches))


def in_json_file(path: str, file: str, data: bytes | None) -> Reading:
    if data is None:
        raise MetricMissing(f"did not write {file}")
    expression = json_path(path)
    try:
        decoded = decode(data)
        document = json.loads(decoded.text if decoded else "")
        value = jmespath.search(expression, _as_hyperfine_1(document))
        objects = list(_objects(document))
    except (ValueError, RecursionError) as error:
        raise MetricError(f"wrote a {file} that cannot be read ({one_line(redact(str(error)), 120)})") from None
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list) and value:
        raise MetricMissing(f"wrote {len(value)} values at {path} (pick one, or write sum({path}))")

    # The value is one object's, or else a function of those that have the path's last key.
    key = "".join(re.findall(r"[A-Za-z_][\w-]*", expression)[-1:])
    holders = [each for each in objects if key in each]
    holders = [each for each in holders if each[key] is value] or holders
    unit = "+".join(sorted({unit_beside(each, key) for each in holders} - {""}))
    if not (text := spelled(value, unit)):
        paths = [key for key, _ in entries(document, indexed=True)]
        likely = sorted(paths, key=lambda key: not key.endswith((".mean", ".median", ".min")))
        raise MetricMissing(f"wrote no number at {path} in {file} (it has: {redact(', '.join(likely[:8]))})")
    return _single(path, [Reading(text, "file", (*objects[:1], *holders[:1]))])


def json_path(path: str) -> str:
    """A JMESPath. `$.results.0.mean` is taken as `results[0].mean`."""
    expression = re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", path.removeprefix("$."))
    if re.fullmatch(r"([\w@/ .-]|\[\d+\])+", expression):  # A plain path, whose keys may need quoting.
        expression = re.sub(r"(?<![^.])[^.\[]+", lambda key: json.dumps(key[0]), expression)
    try:
        jmespath.compile(expression)
    except JMESPathError:
        raise UsageError(
            f"With --metric-file, --metric is a path into the file, and {path!r} is none. "
            "Write it like 'benchmarks[0].stats.median'."
        ) from None
    return expression


def _plain(output: str) -> str:
    """A case's name, such as `test_fit[loss=0.5]`, must not be read as a metric."""
    return without_cases(without_colour(output))


def _as_hyperfine_1(document: Any) -> Any:
    """Hyperfine 2 has moved its figures. They are put back, so that one path serves both versions."""
    results = document.get("results") if isinstance(document, dict) else None
    for result in results if isinstance(results, list) else ():
        with suppress(TypeError, KeyError):
            summary = result["summary"]
            result |= summary["time_wall_clock"] | result
            result |= {name: summary[f"time_{name}"]["mean"] for name in ("user", "system")} | result
    return document


def _objects(value: Any) -> Iterator[Record]:
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(inner)


def _pairs(output: str) -> Iterator[tuple[str, Quantity]]:
    return ((pair[1], found) for pair in _PAIR.finditer(output) if (found := scan(output, pair.end())))


def _around(match: re.Match[str], splits_at_commas: bool) -> str:
    """A pattern that was written for `58.2s` may capture either part of `1m12.4s`, and no unit."""
    output, (start, end) = match.string, match.span(1)
    before = without_colour(output[max(start - _BEFORE_A_GROUP, 0) : start]).rpartition("\n")[2]
    group, after = without_colour(match[1]).lstrip(), without_colour(output[end : end + LONGEST])
    if splits_at_commas:
        before, after = re.sub(r".*\d,$", "", before), re.sub(r"^,\d.*", "", after)
    if match.end() > end and re.match(r" \d", after):  # The pattern goes on to another column.
        after = ""
    before = re.sub(r".*(?<![\d:.,])\d+ $", "", before)
    line = before + group + after
    for first in re.finditer(r"(?<![\w.,])(?:[-−$]|\.?\d|PT|(?:np|numpy|datetime)\.|tensor\()", before):
        if (found := scan(line, first.start())) and first.start() + len(found.text) - len(found.tail) > len(before):
            return found.text
    return found.text if (found := scan(line, len(before))) else group[:LONGEST]


def _single(name: str, readings: Iterable[Reading]) -> Reading:
    first = None
    for reading in readings:
        if first and reading.text == first.text:
            continue
        try:
            quantity = parse(reading.text)
        except QuantityError as error:
            raise MetricError(f"printed {name} as {one_line(redact(reading.text), 40)!r}, which {error}") from None
        if odd := [each for each in quantity.numbers.values() if not math.isfinite(each)]:
            raise MetricError(f"gave {name} as {odd[0]}")
        if first and not _agree(parse(first.text), quantity):
            raise MetricError(redact(f"printed conflicting values of {name} ({first.text} and {reading.text})"))
        first = first or reading
    if first is None:
        raise MetricMissing("printed nothing that --metric-regex matches")
    return first


def _agree(first: Quantity, other: Quantity) -> bool:
    try:
        return ReferenceUnit(first).value(first) == ReferenceUnit(first).value(other)
    except QuantityError:
        return (first.numbers, first.multiplier) == (other.numbers, other.multiplier) and not (
            first.unit_name and other.unit_name and first.is_timed != other.is_timed
        )
