"""JSON settings that may have comments and trailing commas, and edits that leave the rest of them byte for byte."""

import json
import re
from collections.abc import Sequence
from typing import Any

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

JsonPath = Sequence[str | int]
"""Keys of objects, and places in lists."""
_INDENT = re.compile(rb'^[ \t]+(?=")', re.MULTILINE)


def loads(text: str) -> dict[str, Any]:
    """Raises `ValueError` unless it is an object. An empty file is an empty object."""
    try:
        return dict(_value(_parse(text)[1])) if text.strip() else {}
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def with_member(text: str, path: JsonPath, value: object) -> str:
    """`text` with the member at `path` set. A new member comes first in its object, so no other needs a comma.

    A place just past the end of a list adds an item there.
    """
    data, node = _parse(text if text.strip() else "{}\n")
    newline = "\r\n" if "\r\n" in text else "\n"
    unit = found[0].decode() if (found := _INDENT.search(data)) else "  "
    for depth, key in enumerate(path, 1):
        if node.type != ("array" if isinstance(key, int) else "object"):
            raise ValueError(f"{path[depth - 2]} is no {'list' if isinstance(key, int) else 'object'}")
        margin = newline + unit * depth
        if not (pair := _member(node, key)) and isinstance(key, int):
            end, comma = (_items(node)[-1].end_byte, ",") if key else (node.start_byte + 1, "")
            return _spliced(data, end, end, comma + margin + json.dumps(value, ensure_ascii=False))
        if not pair:
            for inner in reversed(path[depth:]):
                value = {inner: value}
            member = f"{margin}{json.dumps(key)}: {_written(value, unit, margin)}"
            rest = "," if _items(node) else margin.removesuffix(unit) if node.text == b"{}" else ""
            return _spliced(data, node.start_byte + 1, node.start_byte + 1, member + rest)
        node = pair if isinstance(key, int) else _items(pair)[1]
    return _spliced(data, node.start_byte, node.end_byte, _written(value, unit, margin))


def without_member(text: str, path: JsonPath) -> str:
    """`text` without the member at `path`, which it must have."""
    data, node = _parse(text)
    for key in path:
        pair = _member(holder := node, key)
        assert pair
        node = pair if isinstance(key, int) else _items(pair)[1]
    assert pair
    if all(each == pair for each in holder.named_children):
        return _spliced(data, holder.start_byte, holder.end_byte, "{}" if holder.type == "object" else "[]")
    commas = [each for each in holder.children if each.type == ","]
    comma = next((each for each in commas if each.start_byte >= pair.end_byte), commas[-1] if commas else None)
    # The line break stays where it ends a comment and something follows on the member's line.
    follows_comment = pair.prev_sibling and pair.prev_sibling.type == "comment"
    keeps_line = follows_comment and data[pair.end_byte :].lstrip(b", \t")[:1] not in b"\r\n"
    start = pair.start_byte if keeps_line else len(data[: pair.start_byte].rstrip())
    for begin, end in sorted([(start, pair.end_byte), *([comma.byte_range] if comma else [])], reverse=True):
        data = data[:begin] + data[end:]
    return _spliced(data, 0, 0, "")


def _parse(text: str) -> tuple[bytes, Node]:
    """In brackets, such a file is a JavaScript expression."""
    data = b"(" + text.encode() + b"\n)"
    root = Parser(Language(tree_sitter_javascript.language())).parse(data).root_node
    node = root
    while node.has_error and (broken := [each for each in node.children if each.has_error]):
        node = broken[0]
    if root.has_error:
        raise ValueError(f"it is not valid JSON, from line {node.start_point.row + 1}")
    for kind in ("expression_statement", "parenthesized_expression", "object"):
        if [each.type for each in _items(node)] != [kind]:
            raise ValueError("it does not hold one JSON object")
        node = _items(node)[0]
    return data, node


def _items(node: Node) -> list[Node]:
    return [each for each in node.named_children if each.type != "comment"]


def _member(holder: Node, key: str | int) -> Node | None:
    """An object's pair, or a list's item. Of two with the same key, the last counts."""
    if isinstance(key, int):
        return next(iter(_items(holder)[key:]), None)
    return next((each for each in reversed(_items(holder)) if _value(_items(each)[0]) == key), None)


def _value(node: Node) -> Any:
    if node.type == "array":
        return [_value(each) for each in _items(node)]
    if node.type == "object" and all(each.type == "pair" and _items(each)[0].type == "string" for each in _items(node)):
        return {_value(key): _value(value) for key, value in map(_items, _items(node))}
    try:
        return json.loads(node.text or b"")
    except ValueError:
        raise ValueError(f"it is not valid JSON, from line {node.start_point.row + 1}") from None


def _written(value: object, unit: str, margin: str) -> str:
    """Lists stay on one line."""
    if not isinstance(value, dict) or not value:
        return json.dumps(value, ensure_ascii=False)
    members = (f"{margin}{unit}{json.dumps(key)}: {_written(each, unit, margin + unit)}" for key, each in value.items())
    return f"{{{','.join(members)}{margin}}}"


def _spliced(data: bytes, start: int, end: int, new: str) -> str:
    """Without the brackets of `_parse`."""
    return (data[:start].decode() + new + data[end:].decode())[1:-2]
