"""Where a tree's benchmark spends its time or its memory.

On a worker, `run.py` starts the profilers, `samples.py` reads what they report, and `attribution.py` charges it to the
editable functions that `places.py` finds. `profiles.py` keeps the result in the journal, and `text.py` words it.
"""

from typing import NamedTuple


class HotSpot(NamedTuple):
    """An editable function that takes much of the time."""

    path: str
    symbol: str
    share: float
    """With what it spends in builtins and libraries."""
    start: int = 0
    end: int = 0
    """Its lines. Of a very long symbol, such as a module's wrapper, only those of the hot function inside it."""
