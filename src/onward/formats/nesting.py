"""One limit on how deep the lists and tables in a user's file may nest."""

from collections.abc import Iterator

MOST_LEVELS = 64
TOO_DEEP = f"nested more than {MOST_LEVELS} levels deep"


def levels(value: object) -> Iterator[list[object]]:
    """The value, then what it holds, and so on. Nothing recurses."""
    level = [value]
    while level:
        yield level
        holders = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [inner for each in holders for inner in each]


def is_too_deep(value: object) -> bool:
    return any(depth > MOST_LEVELS for depth, _ in enumerate(levels(value)))
