"""The functions, methods and classes that a file defines, and where."""

from dataclasses import dataclass
from functools import lru_cache

from tree_sitter import Node

from onward.syntax.languages import language_of, parse

_WRAPPERS = {
    "decorated_definition",
    "export_statement",
    "lexical_declaration",
    "variable_declaration",
    "template_declaration",
    "type_declaration",
}
_ONLY_DATA = {"list", "dictionary", "tuple", "string", "binary_operator", "argument_list", "initializer_list"}
"""Not searched, since a table of data can have more nodes than all the code around it."""
_FUNCTION_VALUES = {"arrow_function", "function_expression"}


@dataclass(frozen=True)
class Symbol:
    name: str
    """With the names of what encloses it: `Parser.parse`."""
    start: int
    end: int
    """Lines, 1-based and inclusive, with decorators and `export`."""
    span: tuple[int, int]
    """The same stretch in characters, since a line can hold more than one symbol."""
    is_function: bool


@lru_cache(maxsize=256)
def symbols(path: str, text: str) -> tuple[Symbol, ...]:
    """In the order of the file. What is local to a function is left out."""
    if (language := language_of(path)) is None:
        return ()
    source = text.encode("utf-8", "replace")
    functions, containers = language.functions.split(), language.containers.split()

    def characters(offset: int) -> int:
        return offset if len(source) == len(text) else len(source[:offset].decode())

    found = []
    stack = [(parse(language, source).root_node, "")]
    while stack:
        node, prefix = stack.pop()
        is_function = node.type in functions
        if (is_function or node.type in containers) and (name := _name(node)):
            whole = node
            while whole.parent and whole.parent.type in _WRAPPERS and _stands_alone(whole):
                whole = whole.parent
            span = characters(whole.start_byte), characters(whole.end_byte)
            first, last = whole.start_point[0] + 1, whole.end_point[0] + 1
            found.append(Symbol(prefix + name, first, last, span, is_function))
            if is_function:
                continue
            prefix += name + "."
        stack += [(child, prefix) for child in reversed(node.named_children) if child.type not in _ONLY_DATA]
    return tuple(found)


def named(candidates: tuple[Symbol, ...], name: str) -> list[Symbol]:
    """The symbols with this full name or, failing that, those whose name ends in it."""
    name = name.strip().removesuffix("()").replace("::", ".")
    exact = [symbol for symbol in candidates if symbol.name == name]
    return exact or [symbol for symbol in candidates if symbol.name.endswith("." + name)]


def _stands_alone(node: Node) -> bool:
    """False for each of `const a = () => 1, b = () => 2`."""
    return node.parent is None or sum(other.type == node.type for other in node.parent.named_children) == 1


def _name(node: Node) -> str | None:
    field = node.child_by_field_name
    if node.type == "variable_declarator":
        value = field("value")
        if value is None or value.type not in _FUNCTION_VALUES:
            return None
    if node.type.endswith("_specifier") and field("body") is None:
        return None  # `struct point p;` uses the type and does not define it.
    if node.type == "impl_item":
        return _type_name(field("type"))
    if declarator := field("declarator"):
        while declarator.type.endswith("declarator") and declarator.named_children:
            declarator = declarator.child_by_field_name("declarator") or declarator.named_children[-1]
        return _text(declarator).replace("::", ".")
    name = _text(field("name"))
    if receiver := field("receiver"):
        return f"{_type_name(receiver)}.{name}"
    return name or None


def _type_name(node: Node | None) -> str | None:
    if node is None or node.type == "type_identifier":
        return _text(node) or None
    return next(filter(None, map(_type_name, node.named_children)), None)


def _text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""
