"""Loads the Python files that the user names for operators and scorers."""

import runpy
from pathlib import Path
from typing import Any

from onward.errors import OnwardError, UsageError


def load_file(path: str) -> dict[str, Any]:
    if not Path(path).is_file():
        raise UsageError(f"There is no file {path}. Check the path.")
    try:
        return runpy.run_path(path, run_name=Path(path).stem)
    except OnwardError:
        raise
    except Exception as error:
        raise UsageError(f"{path} raised {type(error).__name__}: {error}. Mend it.") from None


def load_function(named: str) -> Any:
    """From `FILE.py:FUNCTION`."""
    path, _, name = named.rpartition(":")
    if not callable(function := load_file(path).get(name)):
        raise UsageError(f"{path} has no function {name!r}. Write it like score.py:score.")
    return function
