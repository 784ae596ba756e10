"""Reads metrics from what a command printed or wrote."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from onward.errors import UsageError
from onward.formats.text import decode, one_line

_NUMBER = r"[-+]?(?:nan\b|inf(?:inity)?\b|(?:\d+(?:,\d+)*\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_VALUE = rf"[ \t]*[:=][ \t]*((?i:{_NUMBER}))(?:[ \t]?(ns|us|µs|ms|s)\b(?![ \t]*[:=]))?"
_JSON_LINE = re.compile(r"^[ \t]*(\{.{0,100000}\})[ \t\r]*$", re.MULTILINE)
_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_FORMS = ("METRIC", "JSON", "plain")  # The more deliberate ones first.


class MetricError(Exception):
    """Completes the sentence "The command ..."."""


class MetricMissing(MetricError):
    pass


@dataclass(frozen=True)
class Reading:
    value: float
    form: str
    """How it was printed. Each candidate must print it as the baseline did, so it cannot outshout the evaluator."""
    unit: str = ""

    def in_unit(self, unit: str) -> float:
        """Tools that print times pick the unit to suit the value."""
        return self.value * _SECONDS[self.unit] / _SECONDS[unit] if unit and self.unit not in ("", unit) else self.value


def printed(name: str, output: str) -> Reading:
    """`METRIC name=value`, a JSON object on a line, `name: value` or `name=value`."""
    readings = printed_all(name, output)
    if not readings:
        names = ", ".join(printed_names(output)[:12])
        raise MetricMissing(f"never printed {name}" + (f" (it printed: {names})" if names else ", nor any metric"))
    return _single(name, readings)


def printed_all(name: str, output: str) -> list[Reading]:
    """Every reading in the most deliberate form that there is, so that progress lines do not count."""
    found: list[tuple[str, Any, str | None]] = []
    for match in re.finditer(re.escape(name) + _VALUE, output):
        before = output[max(match.start() - 1000, 0) : match.start()].rpartition("\n")[2]
        if not re.search(r"[\w/.-]$", before[-1:]):
            found.append(("METRIC" if "METRIC " in before else "plain", match[1], match[2]))
    if name.rpartition(".")[2] in output:
        found += [("JSON", value, None) for key, value in _json_numbers(output) if key == name]
    best = min((form for form, _, _ in found), key=_FORMS.index, default=None)
    return [Reading(_number(value), form, unit or "") for form, value, unit in found if form == best]


def printed_names(output: str) -> list[str]:
    tail = output[-100_000:]
    plain = re.findall(rf"(?<![\w/.-])([A-Za-z_][\w/.-]{{0,60}})(?={_VALUE})", tail)
    return list(dict.fromkeys([*(match[0] for match in plain), *(key for key, _ in _json_numbers(tail))]))


def matched(name: str, pattern: str, output: str) -> Reading:
    """The first group of the user's regular expression."""
    texts = [match[1] for match in re.finditer(pattern, output, re.MULTILINE) if match[1] is not None]
    if not texts:
        raise MetricMissing("printed nothing that --metric-regex matches")
    return _single(name, [Reading(_number(text), "regex") for text in texts])


def in_json_file(path: str, file: str, data: bytes | None) -> Reading:
    if data is None:
        raise MetricMissing(f"did not write {file}")
    try:
        decoded = decode(data)
        document = json.loads(decoded.text if decoded else "")
        value = jmespath.search(json_path(path), document)
    except (ValueError, RecursionError) as error:
        raise MetricError(f"wrote a {file} that cannot be read ({one_line(str(error), 120)})") from None
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list) and value:
        raise MetricMissing(f"wrote {len(value)} values at {path} (pick one, or write sum({path}))")
    if isinstance(value, bool) or not isinstance(value, int | float):
        paths = [key for key, _ in _numbers(document, indexed=True)]
        likely = sorted(paths, key=lambda key: not key.endswith((".mean", ".median", ".min")))
        raise MetricMissing(f"wrote no number at {path} in {file} (it has: {', '.join(likely[:8])})")
    return _single(path, [Reading(_number(value), "file")])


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


def _single(name: str, readings: list[Reading]) -> Reading:
    if odd := [each.value for each in readings if not math.isfinite(each.value)]:
        raise MetricError(f"gave {name} as {odd[0]}")
    if len(values := list(dict.fromkeys(each.in_unit(readings[0].unit) for each in readings))) > 1:
        raise MetricError(f"printed conflicting values of {name} ({values[0]:g} and {values[1]:g})")
    return readings[0]


def _number(value: str | float) -> float:
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d{1,3}((,\d{3})+\.\d*|(,\d{3}){2,})", value):
        value = value.replace(",", "")  # One comma alone could as well be a decimal one.
    try:
        return float(value)
    except OverflowError:
        return math.inf
    except ValueError:
        raise MetricError(f"printed {one_line(str(value), 40)!r}, which is not a plain number such as 1200.5") from None


def _json_numbers(output: str) -> Iterator[tuple[str, float]]:
    for line in _JSON_LINE.finditer(output):
        with suppress(ValueError, RecursionError):
            yield from _numbers(json.loads(line[1]), indexed=False)


def _numbers(value: Any, indexed: bool, path: str = "") -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _numbers(inner, indexed, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and indexed:
        for position, inner in enumerate(value[:2]):
            yield from _numbers(inner, indexed, f"{path}[{position}]")
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield path, value
