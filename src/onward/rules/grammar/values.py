"""How JSON values are read, compared, converted and quoted."""

import json
import math
import re
from datetime import date, datetime
from typing import Any, Final, Literal, TypeGuard

from onward.formats.json_in_prose import parsed
from onward.formats.text import one_line

UNKNOWN: Final = object()
"""A value that the episode has not shown."""
JsonType = Literal["string", "integer", "number", "boolean", "array", "object"]
_TYPES: dict[type, JsonType] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
}
_NUMERAL = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d{1,12})?")
_DAY = re.compile(r"\d{4}-\d\d-\d\d")


def type_of(value: Any) -> JsonType | None:
    return _TYPES.get(type(value))


def is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float) and abs(value) < 1e300


def canonical(value: Any) -> str:
    """The same text for the same value. Python's `==` would take `true` for 1."""
    return json.dumps(value, sort_keys=True, default=str)


def quoted(value: Any) -> str:
    return "unknown" if value is UNKNOWN else one_line(json.dumps(value, ensure_ascii=False, default=str), 80)


def as_number(value: Any) -> float | None:
    if isinstance(value, str) and _NUMERAL.fullmatch(value):
        return float(value) if "." in value else int(value)
    return value if is_number(value) else None


def as_time(value: Any) -> date | None:
    """A day or an instant in ISO 8601. An instant with no zone is local."""
    if not isinstance(value, str) or not _DAY.match(value):
        return None
    try:
        return date.fromisoformat(value) if len(value) == 10 else datetime.fromisoformat(value).astimezone()
    except (ValueError, OverflowError, OSError):
        return None


def order(left: Any, right: Any) -> int | None:
    """-1, 0 or 1 for two numbers or two times, and `None` for anything else. A day holds all of its instants."""
    if type(left) is type(right) is int:
        return (left > right) - (left < right)
    if (a := as_number(left)) is not None and (b := as_number(right)) is not None:
        return 0 if math.isclose(a, b, rel_tol=1e-15, abs_tol=1e-9) else (a > b) - (a < b)
    first, second = as_time(left), as_time(right)
    if first is None or second is None:
        return None
    if isinstance(first, datetime) and isinstance(second, datetime):
        return (first > second) - (first < second)
    return order(first.toordinal(), second.toordinal())


def days_between(later: Any, earlier: Any) -> float | None:
    """`None` unless both are times. If either is only a day, it counts whole days."""
    first, second = as_time(later), as_time(earlier)
    if first is None or second is None:
        return None
    if isinstance(first, datetime) and isinstance(second, datetime):
        return (first - second).total_seconds() / 86_400
    return first.toordinal() - second.toordinal()


def equal(left: Any, right: Any) -> bool:
    if isinstance(left, str) and isinstance(right, str):
        return left == right
    return order(left, right) == 0 or canonical(left) == canonical(right)


def converted(value: Any, to: JsonType) -> Any:
    """The same value as another type. One that would lose something stays as it is."""
    if value is None or type_of(value) == to:
        return value
    if to == "string":
        return json.dumps(value, ensure_ascii=False)
    read = value
    if isinstance(value, str):
        read = as_number(value.strip()) if to in ("integer", "number") else parsed(value)
        read = {"true": True, "false": False}.get(value.strip().lower()) if to == "boolean" else read
    if to == "integer" and is_number(read) and read == int(read):
        return int(read)
    if type_of(read) == to or (to == "number" and is_number(read)):
        return read
    broken_list = isinstance(value, str) and value.lstrip().startswith("[")
    return [read if isinstance(read, dict) else value] if to == "array" and not broken_list else value


def words(name: str) -> list[str]:
    """The lower-case words of a name or a text, also where it is written in camelCase."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", name)]


def squeezed(name: str) -> str:
    """Without case, spaces and joiners, so that `repoPath` and `repo_path` are the same."""
    return re.sub(r"[\s_-]", "", name).casefold()
