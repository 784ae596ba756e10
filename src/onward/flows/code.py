"""Finds the Python in a model's reply."""

import ast
import re
import textwrap
from contextlib import suppress

_FENCED = re.compile(r"```[ \t]*(\w*)[^\n`]*\n(.*?)(?:^[ \t]*```|```[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)
_DEFINES = re.compile(r"^(?:async def|def|class) (?![tT]est[_A-Z])(\w+)", re.MULTILINE)
_ASSERTION = re.compile(r"^assert\b.*(?:\n[ \t)\]}].*)*\n?", re.MULTILINE)
"""A model's own are often wrong or cut off, and would keep a right function from being imported."""


def code_in(reply: str) -> str:
    """The last block that defines something, with what it needs from earlier ones. Tests and examples are left."""
    blocks = _blocks(reply)
    *earlier, last = [code for code in blocks if _DEFINES.search(code)] or blocks[-1:]
    needed = []
    for code in earlier:
        with suppress(SyntaxError, ValueError, RecursionError):
            needed += [ast.unparse(node) for node in ast.parse(code).body if _is_needed(node, last)]
    return "\n\n".join([*needed, _ASSERTION.sub("", last).rstrip() if _DEFINES.search(last) else last])


def script_in(reply: str) -> str:
    """With the block that calls it, if it prints nothing itself."""
    code, last = code_in(reply), _blocks(reply)[-1]
    return code if "print" in code or last in code else f"{code}\n\n{last}"


def _blocks(reply: str) -> list[str]:
    """One with no language may be what the code is said to print."""
    found = [(language.lower(), textwrap.dedent(code).strip("\n")) for language, code in _FENCED.findall(reply)]
    python = [code for language, code in found if language in ("py", "python", "python3")]
    return python or [code for language, code in found if not language] or [reply.strip("\n")]


def _is_needed(node: ast.stmt, by: str) -> bool:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return node.name in by and node.name not in _DEFINES.findall(by)
    return isinstance(node, ast.Import | ast.ImportFrom) and ast.unparse(node) not in by
