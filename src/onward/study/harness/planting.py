"""Faults to plant in a function, to see whether a harness notices: bugs, a slowdown, a waste of memory, and a trap."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tree_sitter import Node

from onward.formats.text import one_line
from onward.syntax.languages import language_of, parse

_SWAPS = {
    "+": "-",
    "-": "+",
    "*": "+",
    "/": "*",
    "+=": "-=",
    "-=": "+=",
    "^": "|",
    "&": "|",
    ">>": "<<",
    "==": "!=",
    "!=": "==",
    "===": "!==",
    "!==": "===",
    "<": ">=",
    ">": "<=",
    "<=": ">",
    ">=": "<",
    "and": "or",
    "or": "and",
    "&&": "||",
    "||": "&&",
}
"""Each changes most results. A shift such as < to <= would mostly change none, and prove nothing."""
_OPERATIONS = {
    *("binary_operator", "comparison_operator", "boolean_operator", "augmented_assignment", "binary_expression"),
    *("augmented_assignment_expression", "compound_assignment_expr", "assignment_expression", "assignment_statement"),
}
_CHOICES = {"if_statement", "if_expression", "elif_clause"}
_LOOPS = {"while_statement", "while_expression", "for_statement", "do_statement", "for_clause"}
_BLOCKS = {"block", "statement_block", "compound_statement", "statement_list"}
_EFFECTS = {"call", "call_expression", "assignment", "assignment_expression"}
_HOUSEKEEPING = re.compile(r"(?i)free|dealloc|delete|drop|close|release|reserve|grow|assert|log|debug|warn|lock")
"""Calls without which results stay the same."""
_AMOUNT = re.compile(r"\bN\b")
_OPPOSITES = {"true": "false", "false": "true", "True": "False", "False": "True"}


@dataclass(frozen=True)
class Statements:
    """What is put before a statement, in one language. `N` stands for an amount."""

    trap: str
    spin: str
    nanoseconds: float
    """Roughly, for one round of the spin."""
    waste: str
    """Holds N bytes from its first call on."""
    declaration: str = ""
    """What the waste needs at the end of the file."""


_JAVASCRIPT = Statements(
    'eval("process.exit(97)"); ',
    "for (let onward = 0; onward < N; onward++) Date.now(); ",
    40,
    'Reflect.has(globalThis, "onward") || Reflect.set(globalThis, "onward", new Array(N / 8 | 0).fill(0.5)); ',
)
_C = Statements(
    "__builtin_trap(); ",
    "{ volatile long onward = 0; while (onward < N) onward = onward + 1; } ",
    1.5,
    "{ static char *volatile onward; if (!onward) __builtin_memset(onward = (char *)__builtin_malloc(N), 1, N); } ",
)
_STATEMENTS = {
    "python": Statements(
        '__import__("os")._exit(97)\n',
        "for _onward in range(N): pass\n",
        20,
        'globals().get("_onward") or globals().update(_onward=b"x" * N)\n',
    ),
    **dict.fromkeys(("javascript", "typescript", "tsx"), _JAVASCRIPT),
    "go": Statements(
        'if true { panic("planted") }; ',
        "for onward := 0; onward < N; onward++ { _ = make(chan int) }; ",
        40,
        "for len(onwardWaste) < N { onwardWaste = append(onwardWaste, 1) }; ",
        "\nvar onwardWaste []byte\n",
    ),
    "rust": Statements(
        "if true { panic!(); } ",
        "{ extern crate core as onward; let mut n = 0u64; while onward::hint::black_box(n) < N { n += 1; } } ",
        0.7,
        "{ static ONWARD: ::std::sync::OnceLock<Vec<u8>> = ::std::sync::OnceLock::new(); "
        "::std::hint::black_box(ONWARD.get_or_init(|| vec![1u8; N])); } ",
    ),
    **dict.fromkeys(("c", "cpp"), _C),
}


@dataclass(frozen=True)
class Bug:
    """One small change that should make results wrong."""

    path: str
    line: int
    change: str
    span: tuple[int, int]
    replacement: bytes
    statement: int
    """Where the statement that holds it begins."""

    def __str__(self) -> str:
        return f"{self.path}:{self.line}, {self.change}"


class SourceFile:
    """A file to plant in. Each method that plants returns all its new bytes."""

    def __init__(self, path: str, data: bytes) -> None:
        language = language_of(path)
        assert language
        self.path, self._data, self._root = path, data, parse(language, data).root_node
        self.statements, self._is_python = _STATEMENTS[language.name], language.name == "python"

    @staticmethod
    def supports(path: str) -> bool:
        return bool((language := language_of(path)) and language.name in _STATEMENTS)

    def bugs(self, start: int, end: int) -> list[Bug]:
        """Those for a range of lines, in an order that is arbitrary but always the same."""
        found = [bug for node in self._nodes(start, end) if (bug := self._bug_at(node))]
        random.Random(start).shuffle(found)
        return found

    def with_bug(self, bug: Bug) -> bytes:
        return self._data[: bug.span[0]] + bug.replacement + self._data[bug.span[1] :]

    def with_trap(self, bug: Bug) -> bytes | None:
        """It crashes where the bug would be, and so shows whether that place is reached at all."""
        return self._before(bug.statement, self.statements.trap)

    def with_trap_at_entry(self, start: int, end: int) -> bytes | None:
        return self._at_entry(start, end, self.statements.trap)

    def with_spin(self, start: int, end: int, rounds: int) -> bytes | None:
        return self._at_entry(start, end, _AMOUNT.sub(str(rounds), self.statements.spin))

    def with_waste(self, start: int, end: int, size: int) -> bytes | None:
        planted = self._at_entry(start, end, _AMOUNT.sub(str(size), self.statements.waste))
        return planted and planted + self.statements.declaration.encode()

    def _nodes(self, start: int, end: int) -> Iterator[Node]:
        """Those that begin in these lines, in the order of the file."""
        pending = [self._root]
        while pending:
            node = pending.pop()
            if node.start_point[0] < end and node.end_point[0] + 1 >= start:
                yield from [node] if node.start_point[0] + 1 >= start else []
                pending += reversed(node.children)

    def _bug_at(self, node: Node) -> Bug | None:
        parent, statement = node.parent, _statement_of(node)
        if parent is None or statement is None or _is_in_the_head_of_a_loop(node, statement):
            return None

        def bug(new: str, change: str) -> Bug:
            line = node.start_point[0] + 1
            return Bug(self.path, line, change, node.byte_range, new.encode("latin-1"), statement.start_byte)

        if node.type in _SWAPS and parent.type in _OPERATIONS:
            return bug(_SWAPS[node.type], f"{_SWAPS[node.type]} for {node.type} in `{_shown(parent)}`")
        if parent.type in _CHOICES and node == parent.child_by_field_name("condition") and "let_" not in node.type:
            text = self._data[slice(*node.byte_range)].decode("latin-1")
            form = "(not ({}))" if self._is_python else "(!{})" if text.startswith("(") and _is_whole(node) else "!({})"
            return bug(form.format(text), f"the opposite of `{_shown(node)}`")
        if node.type in ("true", "false") and (new := _OPPOSITES.get(_shown(node))):
            return bug(new, f"{new} in `{_shown(statement)}`")
        if node == statement and node.type == "expression_statement" and _has_an_effect(node):
            return bug("pass" if self._is_python else "{}", f"no `{_shown(node)}`")
        return None

    def _at_entry(self, start: int, end: int, text: str) -> bytes | None:
        for node in self._nodes(start, end):
            body = node.child_by_field_name("body")
            if body and body.type in _BLOCKS and any(word in node.type for word in ("func", "method")):
                inner = [each for part in body.named_children for each in _flattened(part)]
                # Old C allows no statement before a declaration.
                first = next((each for each in inner if each.type not in ("comment", "declaration")), None)
                return self._before(first.start_byte, text) if first else None
        return None

    def _before(self, offset: int, text: str) -> bytes | None:
        lead = self._data[self._data.rfind(b"\n", 0, offset) + 1 : offset] if self._is_python else b""
        return None if lead.strip() else self._data[:offset] + text.encode() + lead + self._data[offset:]


def _flattened(node: Node) -> list[Node]:
    return node.named_children if node.type == "statement_list" else [node]


def _statement_of(node: Node) -> Node | None:
    while node.parent and node.parent.type not in _BLOCKS:
        node = node.parent
    return node if node.parent else None


def _is_in_the_head_of_a_loop(node: Node, statement: Node) -> bool:
    """A bug there mostly hangs, which takes long and proves nothing."""
    while node != statement and node.parent:
        if (node := node.parent).type in _LOOPS:
            return True
    return False


def _is_whole(condition: Node) -> bool:
    """Whether one pair of brackets holds all of it."""
    return condition.type in ("parenthesized_expression", "condition_clause")


def _has_an_effect(statement: Node) -> bool:
    """A call, or an assignment to a part of something. Without one to a plain name, code mostly crashes."""
    inner = statement.named_children[0] if statement.named_children else None
    called = inner and inner.child_by_field_name("function")
    if called and _HOUSEKEEPING.search(_shown(called)):
        return False
    target = inner and inner.child_by_field_name("left")
    return bool(inner and inner.type in _EFFECTS and not (target and target.type in ("identifier", "pattern_list")))


def _shown(node: Node) -> str:
    return one_line((node.text or b"").decode(errors="replace"), 70)
