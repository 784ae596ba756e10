"""The next experiment reduced to one function to rewrite, for models that cannot steer by themselves."""

import ast
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress

from onward.formats.templates import render
from onward.formats.text import one_line, split_lines
from onward.jobs.optimize.experiment import Lab
from onward.journal.records import ToolCall
from onward.models.protocol import Rewrite
from onward.syntax.languages import language_name
from onward.syntax.symbols import Symbol, named, symbols

_MOST_FILES = 200
_LONGEST_CHARS = 3000
_GOAL_CHARS = 400


def next_rewrite(lab: Lab) -> Rewrite | None:
    """The piece with the most to gain, discounted by the tries that it has had."""
    state, settings = lab.state, lab.plan.settings
    shares = {f"{each.path}:{each.symbol}": each.share for each in state.hot}
    longest = min(_LONGEST_CHARS, lab.session.budget.ceiling // 2)

    def promise(piece: tuple[str, Symbol | None, str]) -> tuple[float, int]:
        path, symbol, code = piece
        target = f"{path}:{symbol.name}" if symbol else path
        return shares.get(target, 0.001) / (1 + state.misses[target]), len(code)

    pieces = [piece for piece in _pieces(lab) if len(piece[2]) <= longest]
    if not pieces:
        return None
    path, symbol, code = max(pieces, key=promise)
    text = lab.project.text(state.incumbent, path) or ""

    def as_call(new: str) -> ToolCall:
        edits = _function_edits(path, text, symbol, new) if symbol else [{"path": path, "content": new.rstrip() + "\n"}]
        return ToolCall("run_experiment", {"hypothesis": f"Rewrite {symbol.name if symbol else path}", "edits": edits})

    instruction = render(
        __package__,
        "rewrite",
        goal=one_line(" ".join([*lab.session.transcript.instructions()[-1:], settings.goal]), _GOAL_CHARS),
        speed=settings.is_about_speed,
        metric=settings.metric,
        direction=settings.direction,
        function=symbol is not None,
    )
    return Rewrite(instruction, code, language_name(path), as_call)


def _pieces(lab: Lab) -> Iterator[tuple[str, Symbol | None, str]]:
    tree = lab.state.incumbent
    for path in dict.fromkeys(
        [*(each.path for each in lab.state.hot), *lab.project.editable_paths(tree)[:_MOST_FILES]]
    ):
        if not (text := lab.project.text(tree, path)):
            continue
        known = symbols(path, text)
        functions = [each for each in known if each.is_function and named(known, each.name) == [each]]
        for each in functions:
            yield path, each, _source(text, each)
        if not functions or not lab.plan.settings.is_about_speed:  # Settings often stand outside functions.
            yield path, None, text


def _source(text: str, symbol: Symbol) -> str:
    return textwrap.dedent("".join(split_lines(text)[symbol.start - 1 : symbol.end]))


def _function_edits(path: str, text: str, symbol: Symbol, reply: str) -> list[dict[str, str]]:
    """Takes the definitions from a reply, without its usage examples, and puts its imports where they belong."""
    reply = textwrap.dedent(reply)
    defined = symbols(path, reply)
    same = named(defined, symbol.name.rpartition(".")[2])
    if same and "." in symbol.name:
        new = _source(reply, same[-1])
    else:
        new = reply[: max(each.span[1] for each in defined)] if defined else reply
    edits = []
    if language_name(path) == "python":
        imports = re.findall(r"^(?:import|from) [^(\n]*$", reply, re.MULTILINE)
        new = "".join(line for line in split_lines(new) if line.rstrip("\n") not in imports)
        needed = [line for line in imports if line not in text.split("\n") and _is_used(line, new)]
        if needed:
            edits.append(_import_edit(path, text, "".join(f"{line}\n" for line in needed)))
    return [*edits, {"path": path, "symbol": symbol.name, "new": new}]


def _is_used(statement: str, code: str) -> bool:
    names = re.findall(r"\w+", statement.partition("import ")[2])
    return any(re.search(rf"\b{name}\b", code) for name in names)


def _import_edit(path: str, text: str, imports: str) -> dict[str, str]:
    header_lines = 0
    with suppress(SyntaxError, ValueError):
        for statement in ast.parse(text).body:
            is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
            if not (is_docstring or isinstance(statement, ast.Import | ast.ImportFrom)):
                break
            header_lines = statement.end_lineno or 0
    header = "".join(split_lines(text)[:header_lines])
    if header and text.count(header) == 1:
        return {"path": path, "old": header, "new": header + imports}
    return {"path": path, "content": header + imports + "\n\n" * (not header) + text[len(header) :]}
