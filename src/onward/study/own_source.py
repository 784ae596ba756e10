"""What a study may edit when the user gives no --edit: the program source that the project owns.

A file that is wrongly left out costs a gain, and one that is wrongly let in spoils the patch. So doubt leaves it out.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from pathspec import PathSpec

from onward.config.optimize import OptimizeSettings
from onward.errors import UsageError
from onward.formats.file_kinds import CACHES
from onward.formats.text import one_line
from onward.progress import Progress
from onward.study.commands import programs, words
from onward.study.evaluator_files import Roles
from onward.study.imports import CODE, RECIPES, Imports
from onward.workspace.globs import Globs
from onward.workspace.project import Project
from onward.workspace.testfiles import is_benchmark, is_test, is_test_setup

_MORE_CODE = re.compile(r"\.(pxd|cuh|hh|cs|swift|scala|hs|ml|exs?|dart|pm)$")
_COMPILED = re.compile(r"\.(pyx|pxd|[ch](pp|xx)?|cc|hh|cuh?|rs|go|java|kt|zig|f90|cs|swift|scala|hs|ml)$")
_COMPILER = re.compile(
    r"(?<![\w.])(c?make|ninja|bazel|g?cc|[cg]\+\+|clang|nvcc|gfortran|cargo|rustc|go|javac?|mvnw?|gradlew?|kotlinc|zig"
    r"|dotnet|swiftc?|sbt|scala|(run)?ghc|cabal|dune|ocaml|cythonize|pyximport|build_ext|cpp_extension|maturin)\b"
)
_VENDORED = re.compile(
    r"(?i)(^|/)_?(vendor(ed|s)?|(third|3rd)[-_]?party|extern(als?)?|deps|(site|dist)-packages|bower_components|pods)/"
)
_GENERATED = re.compile(
    r"(?i)^(build|dist|target|out)/|(^|/)_*(auto)?generated_*/|[._-](generated|min|bundle)\.\w+$"
    r"|\.(gen|pb|pb\.gw)\.\w+$|_pb2(_grpc)?\.py$|\.d\.[mc]?ts$"
)
_SAYS_GENERATED = re.compile(
    r"(?i)@generated|do not (edit|modify)|auto-?generated|automatically generated|generated automatically"
    r"|^\W*((this )?(file|code) (is |was |has been )?)?generated (by|from|with)\b",
    re.MULTILINE,
)
_HEADER = re.compile(r'''(?:\s+|(?:#|//|--).*|(?s:/\*.*?\*/|""".*?"""))*''')
_TOOLING = re.compile(r"(^|/)(\.|(setup\.py|versioneer\.py|build\.(rs|zig)|gulpfile\.js|[^/]+\.config\.\w+)$)")
_ASIDE = re.compile(
    r"(?i)_?(docs?|examples?|demos?|samples?|data(sets?)?|inputs?|corpus|assets|static|scripts|(oss)?fuzz(ers?|ing)?)/"
)
_SCATTERED = ("**/tests", "**/__tests__", "**/testdata", "**/test_*", "**/*_test.*", "**/*.test.*", "**/*.spec.*")
_SCATTERED_PRODUCTS = ("**/*_pb2*.py", "**/*.pb.*", "**/*.d.ts", "**/node_modules")


def with_own_source(project: Project, settings: OptimizeSettings, progress: Progress) -> OptimizeSettings:
    """The settings with an --edit for that source. `without_evaluator` then takes out what judges it."""
    paths = project.paths(project.original)
    code = {path: project.snapshot[path] for path in paths if _is_code(path) or path in RECIPES}
    texts = {path: file.data.decode("utf-8-sig", "replace") for path, file in project.store.load(code)}
    imports = Imports(project.root, paths, texts)
    command = imports.spelled_out(settings.run)
    started = imports.scripts(command)
    reached = imports.reached(started, texts.__contains__) & texts.keys()
    mentions = "\n".join([command, *(texts[path] for path in reached)])

    def is_program(path: str) -> bool:
        """Among examples and data, a file that is named in full is read, and not imported."""
        if path.endswith(".sh"):
            return path in started
        return not _ASIDE.match(path) or path in started or (path in reached and _name(path) not in mentions)

    source = set(filter(is_program, _owned(project, texts))) - _arguments(command, project.root, paths)
    source = {path for path in source if not is_benchmark(path)} or source
    unbuilt = set() if settings.build or _COMPILER.search(mentions) else set(filter(_COMPILED.search, source))
    source -= unbuilt
    if unbuilt and not source:
        raise UsageError(f"Nothing would compile a change to {one_line(min(unbuilt), 200)}. Give --build, or --edit.")
    if not source:
        raise UsageError(
            f"{project.root} has no source of its own, apart from tests, dependencies and generated files. "
            "Name the files that may change with --edit."
        )
    edit = _globs(project, source)
    progress.note(f"With no --edit, the project's own source may change: {one_line(', '.join(edit), 400)}.")
    if unbuilt:
        progress.note(f"Compiled code such as {one_line(min(unbuilt), 200)} stays as it is, since there is no --build.")
    jobs = Roles(project.root, paths, texts, settings).jobs() & source
    return settings.model_copy(update={"edit": (*edit, *sorted(jobs))})  # Only its exact name opens a driver.


def _is_code(path: str) -> bool:
    return bool(CODE.search(path) or _MORE_CODE.search(path))


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _folders(path: str) -> list[str]:
    """Those that hold it, outermost first, without the project's own."""
    return [str(each) for each in reversed(PurePosixPath(path).parents)][1:]


def _owned(project: Project, texts: Mapping[str, str]) -> list[str]:
    """The code that the project's authors write by hand, without its tests and the configuration of its tools."""
    disowned = _marked_for_linguist(project)
    is_a_repository = cache(lambda folder: os.path.lexists(project.root / folder / ".git"))

    def is_foreign(path: str) -> bool:
        return bool(_VENDORED.search(path)) or disowned.match_file(path) or any(map(is_a_repository, _folders(path)))

    def is_generated(path: str) -> bool:
        header = _HEADER.match(texts[path][:4000])
        is_transpiled = path.endswith(".js") and f"{path[:-3]}.ts" in texts
        return bool(is_transpiled or _GENERATED.search(path) or (header and _SAYS_GENERATED.search(header[0])))

    others = (is_test, is_test_setup, _TOOLING.search, is_foreign, is_generated)
    return [path for path in texts if not any(is_other(path) for is_other in others)]


def _marked_for_linguist(project: Project) -> "PathSpec[Any]":
    """The files that .gitattributes calls vendored or generated."""
    text, lines = project.text(project.original, ".gitattributes") or "", []
    marks = re.findall(r"^([^#\s]\S*)(?:[ \t].*)?[ \t]([-!]?)linguist-(?:vendored|generated)(=false)?", text, re.M)
    for pattern, unset, false in marks:
        lines.append(f"!{pattern}" if unset or false else pattern)
    try:
        return PathSpec.from_lines("gitignore", lines)
    except (ValueError, re.error):
        raise UsageError("Cannot read the patterns in .gitattributes. Correct them, or give --edit.") from None


def _arguments(command: str, root: Path, paths: Collection[str]) -> set[str]:
    """What the project's own programs are given to work on, as in `python minify.py page.js`."""
    parts = [part for part in re.split(r"[;&|\n]", command) if not _COMPILER.search(part)]
    given = {word for part in parts if not programs(part, root).isdisjoint(paths) for word in words(part)}
    return given - programs(command, root)


def _globs(project: Project, source: set[str]) -> list[str]:
    """Few enough for a prompt. They match no other file that exists, and leave room for new modules."""
    suffixes: dict[str, set[str]] = defaultdict(set)
    for path in source:
        suffixes[f"{_literal(path.partition('/')[0])}/**/" if "/" in path else ""].add(path.rpartition(".")[2])
    globs = [
        f"{start}*.{min(ends)}" if len(ends) == 1 else f"{start}*.{{{','.join(sorted(ends))}}}"
        for start, ends in sorted(suffixes.items())
    ]
    matched, in_use = Globs(globs, project.root), {folder for path in source for folder in _folders(path)}
    stored = {folder for path in project.snapshot for folder in _folders(path)}
    others = {path for path in project.snapshot if path in matched and path not in source}
    for folder in ("", *in_use):  # What git ignores is not in the snapshot, and must not be written anew either.
        for each in (project.root / folder).glob("*"):
            path = each.relative_to(project.root).as_posix()
            if path not in stored and each.name not in CACHES and (path in matched or (folder and each.is_dir())):
                others.add(path)
    # The hidden files are closed anyway, and their names must not reach the model.
    closed = {
        next((folder for folder in _folders(path) if folder not in in_use), path)
        for path in others - source
        if path not in project.hidden
    }
    for pattern in (*_SCATTERED, *_SCATTERED_PRODUCTS):
        kind = Globs([pattern], project.root)
        if len(alike := {path for path in closed if path in kind}) > 1 and not any(path in kind for path in source):
            globs.append(f"!{pattern}")
            closed -= alike
    return [*globs, *(f"!{_literal(path)}" for path in sorted(closed))]


def _literal(name: str) -> str:
    return re.sub(r"[][*{}!\\]", "?", name)
