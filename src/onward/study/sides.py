"""Prepares the two sides of a comparison.

Both sides get the same benchmark files, so that an easier benchmark is no gain. Each keeps its own program, or no
change could show.
"""

import os
import posixpath
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath

from onward.config.optimize import OptimizeSettings
from onward.errors import UsageError
from onward.formats.file_kinds import is_dependency
from onward.study.commands import words
from onward.study.evaluator_files import Roles
from onward.study.imports import CODE
from onward.workspace.globs import Globs
from onward.workspace.project import Project
from onward.workspace.store import TreeEntry
from onward.workspace.testfiles import is_test

Files = Mapping[str, TreeEntry]

_DOCUMENT = re.compile(
    r"(?i)(^|/)(readme|changelog|changes|history|news|licen[cs]e|copying|contributing|authors|notes)(\.(md|rst|txt))?$"
    r"|(^|/)docs?/.*\.(md|rst|txt|png|jpg|svg)$"
)
_COMPILED = {".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cu", ".pyx", ".rs", ".go", ".java", ".kt", ".zig", ".f90"}
_LIBRARIES = {".so", ".dylib", ".node", ".jar", ".wasm", ".class"}


@dataclass(frozen=True)
class Sides:
    """The trees to measure, which have the same benchmark files."""

    base: str
    new: str
    benchmark: dict[str, list[str]]
    """The benchmark files in which they differed, by where both got them from."""
    changed: list[str]
    """The files in which they still differ."""
    named: set[str]
    """The paths that --run may mean."""
    imported: list[str]
    """The first files of the changed Python packages that the benchmark imports."""

    @property
    def differ_in_docs_only(self) -> bool:
        return all(_DOCUMENT.search(path) and path not in self.named for path in self.changed)


def prepare(
    project: Project, folder: Path, trees: tuple[str, str], settings: OptimizeSettings, globs: list[str], source: str
) -> Sides:
    """`trees` are of the base and the new side, and `source` says whose benchmark files come first.

    The user's `globs` add benchmark files or, with `!` in front, take them out. They are relative to `folder`.
    """
    store, below = project.store, folder.relative_to(project.root).as_posix()
    base, new = map(store.entries, trees)
    origins = {"the base": base, "the new side": new} if source == "base" else {"the new side": new, "the base": base}
    first, second = origins.values()
    origins["the working tree"] = project.snapshot

    def read(entry: TreeEntry) -> str:
        return store.git("cat-file", "blob", entry.blob).decode(errors="replace")

    files = {**project.snapshot, **second, **first}
    # The commands run in `folder`, and a project that lies in a folder called `bench` is not all benchmark.
    relative = {path: posixpath.relpath(f"/{path}", f"/{below}") for path in files}
    roles = Roles.of(folder, store, {relative[path]: entry for path, entry in files.items()}, settings)
    found = benchmark_files(roles, *({relative[path]: each[path] for path in each} for each in origins.values()))
    chosen = {path for path in files if relative[path] in found}
    for pattern in globs:
        glob = Globs([os.path.normpath(folder / pattern.removeprefix("!"))], project.root)
        matched = {path for path in files if path in glob}
        if not matched and not os.path.exists(folder / pattern.removeprefix("!")):
            raise UsageError(f"--benchmark {pattern!r} matches no file on either side. Correct it.")
        chosen = chosen - matched if pattern.startswith("!") else chosen | matched

    shared = {path: files[path] for path in sorted(chosen) if not base.get(path) == new.get(path) == files[path]}
    benchmark: dict[str, list[str]] = {}
    for path in shared:
        benchmark.setdefault(next(name for name, each in origins.items() if path in each), []).append(path)
    changed = sorted(path for path in (base.keys() | new.keys()) - chosen if base.get(path) != new.get(path))
    named = _named_by(below, settings.run)
    code = [settings.run, *(read(files[path]) for path in named & files.keys() if _suffix(path) == ".py")]
    before, after = (store.write(store.load(shared), on_top_of=tree) for tree in trees)
    return Sides(before, after, benchmark, changed, named, _imported(changed, new, code))


def stale_product(sides: Sides, root: Path, unversioned: Iterable[str]) -> tuple[str, str] | None:
    """A compiled source that has changed, and a file that git does not know and that may be built from it."""
    source = next((path for path in sides.changed if _suffix(path) in _COMPILED), None)
    outside = set(unversioned)
    programs = (path for path in sides.named if _is_among(path, outside) and _is_product(root, path))
    product = next(chain(programs, (path for path in outside if _suffix(path) in _LIBRARIES)), None)
    return (source, product) if source and product else None


def benchmark_files(roles: Roles, first: Files, second: Files, working: Files) -> set[str]:
    """The files that are to be the same on both sides.

    A doubtful file stays each side's own, since a regression in it could not show otherwise.
    """
    in_both, in_either = first.keys() & second.keys(), first.keys() | second.keys()
    chosen = roles.evaluator(in_either | working.keys(), doubtful=False)
    if all(first.get(path) == second.get(path) or _DOCUMENT.search(path) for path in in_either - chosen):
        chosen -= {path for path in chosen if roles.stands_alone(path)}  # Nothing else could show a change.
    # Without these, a side could not run at all.
    chosen |= roles.named - in_both
    chosen |= {path for path in roles.used - in_either if not CODE.search(path)}
    # The tests and benchmarks of a later day would not fit two old revisions.
    later = chosen - in_either - roles.used
    return chosen - (later if roles.named <= in_either else {path for path in later if is_test(path)})


def _named_by(folder: str, command: str) -> set[str]:
    """The paths that a command in `folder` may mean, `python -m a.b` and `test.py::name` included."""
    found = {word.partition("::")[0] for word in words(command)}
    modules = re.findall(r"(?<!\S)-m\s+([\w.]+)", command)
    found |= {name.replace(".", "/") + end for name in modules for end in (".py", "/__main__.py")}
    return {posixpath.normpath(posixpath.join(folder, word)) for word in found}


def _is_product(root: Path, path: str) -> bool:
    """A program or a library, other than those of a virtual environment."""
    file = root / path
    is_program = os.path.isfile(file) and (os.access(file, os.X_OK) or _suffix(path) in _LIBRARIES)
    return is_program and not any(is_dependency(root / parent) for parent in PurePosixPath(path).parents[:-1])


def _imported(changed: Iterable[str], files: Files, code: Iterable[str]) -> list[str]:
    statement = r"""(?:^|-c ["']|; )(?:import|from) (\w+)|(?<!\S)-m (\w+)"""
    names = {a or b for text in code for a, b in re.findall(statement, text, re.MULTILINE)} - sys.stdlib_module_names
    found = set()
    for path in map(PurePosixPath, changed):
        packages = [each for each in path.parents[:-1] if f"{each}/__init__.py" in files]
        name, start = (packages[-1].name, packages[-1] / "__init__.py") if packages else (path.stem, path)
        if path.suffix == ".py" and name in names and str(start) in files:
            found.add(str(start))
    return sorted(found)


def _is_among(path: str, paths: Collection[str]) -> bool:
    return path in paths or any(str(parent) in paths for parent in PurePosixPath(path).parents[:-1])


def _suffix(path: str) -> str:
    return PurePosixPath(path).suffix.lower()
