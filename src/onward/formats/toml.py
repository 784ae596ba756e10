"""TOML files that users write."""

import re
import tomllib
from pathlib import Path
from typing import Any

from onward.errors import UsageError
from onward.formats.nesting import MOST_LEVELS, TOO_DEEP, is_too_deep, levels
from onward.formats.text import read_text

# The parser's time and memory grow with the square of a key's parts.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MOST_LEVELS}}}""")


def read_toml(path: Path) -> dict[str, Any]:
    text, too_deep = read_text(path), UsageError(f"{path} is {TOO_DEEP}. Flatten its tables and lists.")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        content = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Correct it there; text goes in straight quotation marks."
        ) from None
    except ValueError:
        raise UsageError(f"{path} has a number with thousands of digits. Shorten it.") from None
    except RecursionError:
        raise too_deep from None
    if is_too_deep(content):
        raise too_deep
    if any(isinstance(each, str) and "\0" in each for level in levels(content) for each in level):
        raise UsageError(f"{path} has a text with \\u0000 in it, which no command or path can hold. Take it out.")
    return content
