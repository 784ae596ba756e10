"""TOML files that users write."""

import tomllib
from pathlib import Path
from typing import Any

from onward.errors import UsageError
from onward.formats.text import read_text


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Correct it there; text goes in straight quotation marks."
        ) from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply. Flatten its tables and lists.") from None
