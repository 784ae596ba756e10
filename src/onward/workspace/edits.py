"""Applies a model's edits to a candidate: all of them or none, and only where it may edit."""

import difflib
import os
import re
import textwrap
from collections.abc import Sequence
from pathlib import PurePosixPath

from pydantic import BaseModel, ConfigDict

from onward.formats.text import Decoded, clip, one_line, split_lines
from onward.syntax.symbols import Symbol, named, symbols
from onward.workspace.listing import is_credential
from onward.workspace.project import Project
from onward.workspace.snapshot import LARGEST_FILE
from onward.workspace.store import PLAIN, File


class Edit(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    path: str
    old: str | None = None
    symbol: str | None = None
    new: str | None = None
    content: str | None = None


class EditRefused(Exception):
    """The message tells the model what to do instead."""


def apply_edits(project: Project, tree: str, edits: Sequence[Edit]) -> str:
    """The tree that results from `edits`, each applied to the outcome of those before it."""
    if not edits:
        raise EditRefused("There are no edits.")
    edited: dict[str, Decoded] = {}
    for edit in edits:
        path = _permitted(project, tree, edit.path, list(edited))
        before = edited.get(path) or project.decoded(tree, path)
        if before is None and project.entry(tree, path):
            raise EditRefused(f"{path} is a binary file.")
        if before is None and edit.content is None:
            raise EditRefused(f"{path} does not exist. To create it, give path and content.")
        before = before or Decoded("")
        edited[path] = Decoded(_edited(path, before.text, edit), before.encoding, before.mark)
    return project.with_files(tree, {path: _file(project, tree, path, text) for path, text in edited.items()})


def relative(project: Project, path: str) -> str:
    """The model's way of writing a path, as the store has it."""
    return PurePosixPath(path.removeprefix(f"{project.root}/")).as_posix()


def targets(project: Project, edits: Sequence[Edit]) -> tuple[str, ...]:
    """The files and symbols that edits are about."""
    return tuple(dict.fromkeys(f"{relative(project, each.path)}:{each.symbol or ''}".rstrip(":") for each in edits))


def find_symbol(path: str, text: str, name: str) -> Symbol:
    known = symbols(path, text)
    found = named(known, name)
    if len(found) > 1:
        places = ", ".join(f"{each.name} (line {each.start})" for each in found[:8])
        raise EditRefused(f"{name} is ambiguous in {path}: {places}. Use the full name, or old and new.")
    if not found:
        close = difflib.get_close_matches(name, [each.name for each in known], n=5, cutoff=0.3)
        hint = f"The closest are {', '.join(close)}." if close else "Use old and new."
        raise EditRefused(f"{path} has no function or class named {name}. {hint}")
    return found[0]


def _permitted(project: Project, tree: str, written: str, pending: list[str]) -> str:
    path = relative(project, written)
    parts = PurePosixPath(path).parts
    odd = not parts or not path.isprintable() or len(path) > 1000 or any(len(part.encode()) > 255 for part in parts)
    if odd or path.startswith("/") or {"..", ".git"} & {part.lower() for part in parts}:
        raise EditRefused(f"{one_line(written, 100)!r} is not a path inside the project.")
    if path not in project.editable or path in project.hidden or is_credential(project.root / path):
        raise EditRefused(f"{path} may not be edited. You may edit: {', '.join(project.editable.patterns)}.")
    if project.entry(tree, path) is None and path not in pending:
        _check_vacant(project, path, {*project.snapshot, *project.changes(tree), *pending})
    return path


def _check_vacant(project: Project, path: str, taken: set[str]) -> None:
    """A new file must not replace a link, a folder or an ignored file, nor lie beyond a link or a file."""
    if path in taken or os.path.lexists(project.root / path) or any(p.startswith(f"{path}/") for p in taken):
        raise EditRefused(f"{path} is a link, a folder, or a file outside the snapshot. It cannot be edited.")
    for parent in PurePosixPath(path).parents[:-1]:
        real = project.root / parent
        if str(parent) in taken or real.is_symlink() or real.is_file():
            raise EditRefused(f"{path} cannot be created, because {parent} is a link or a file.")


def _edited(path: str, text: str, edit: Edit) -> str:
    newline = "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"

    def as_in_file(new: str) -> str:
        return new.replace("\r\n", "\n").replace("\n", newline)

    # Some models fill the fields that they do not use with empty strings.
    if edit.content is not None and not (edit.old or edit.symbol or edit.new):
        return as_in_file(edit.content)
    if edit.new is None or edit.content or bool(edit.old) == bool(edit.symbol):
        raise EditRefused("An edit is {path, old, new}, {path, symbol, new} or {path, content}.")
    if edit.symbol:
        start, end = find_symbol(path, text, edit.symbol).span
        new = _indented(edit.new, text[text.rfind("\n", 0, start) + 1 : start])
    else:
        start, end = _find_once(path, text, edit.old or "")
        new = edit.new
    return text[:start] + as_in_file(new) + text[end:]


def _indented(code: str, before: str) -> str:
    """`code`, to stand after the text `before` on its first line."""
    lines = split_lines(code.replace("\r\n", "\n").strip("\n").rstrip())
    margin = before if before.isspace() else ""
    if not lines or (lines[0].startswith(margin) and (margin or not lines[0][0].isspace())):
        return "".join(lines).removeprefix(margin)  # Already in place, so its strings stay untouched.
    return textwrap.indent(textwrap.dedent("".join(lines)), margin).removeprefix(margin)


def _find_once(path: str, text: str, old: str) -> tuple[int, int]:
    pattern = re.compile(r"\r?\n".join(map(re.escape, old.replace("\r\n", "\n").split("\n"))))
    first = pattern.search(text)
    if first is None:
        raise EditRefused(f"The old text is not in {path}. {_nearest(text, old)}")
    if second := pattern.search(text, first.end()):
        lines = [text.count("\n", 0, match.start()) + 1 for match in (first, second)]
        raise EditRefused(
            f"The old text occurs more than once in {path} (lines {lines[0]} and {lines[1]}). Add context."
        )
    return first.span()


def _nearest(text: str, old: str) -> str:
    """Anchors on the most telling line, since comparing every window would be quadratic."""
    lines = split_lines(text.replace("\r\n", "\n"))
    wanted = [line.strip()[:200] for line in old.split("\n")]
    anchor = max(wanted, key=len)
    stripped = [line.strip()[:200] for line in lines]
    words = set(re.findall(r"\w+", anchor))
    likely = sorted(set(stripped), key=lambda line: (-len(words & set(re.findall(r"\w+", line))), line))[:200]
    close = difflib.get_close_matches(anchor, likely, n=1, cutoff=0.4)
    if not close:
        return "Read the file again."
    start = max(stripped.index(close[0]) - wanted.index(anchor), 0)
    return f"The nearest match, at line {start + 1}:\n{clip(''.join(lines[start : start + len(wanted)]), 1200)}"


def _file(project: Project, tree: str, path: str, text: Decoded) -> File:
    try:
        data = text.encode(text.text)
    except UnicodeEncodeError as error:
        raise EditRefused(f"{path} is in {text.encoding}, which has no {error.object[error.start]!a}.") from None
    if len(data) > LARGEST_FILE:
        raise EditRefused(f"{path} would be larger than {LARGEST_FILE >> 20} MiB.")
    entry = project.entry(tree, path)
    return File(entry.mode if entry else PLAIN, data)
