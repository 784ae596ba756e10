"""Finds a profiler's frames in the project: in which editable function they lie, or else in which library."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from onward.formats.text import one_line, split_lines
from onward.study.profile.samples import StackFrame
from onward.syntax.symbols import Symbol, symbols
from onward.workspace.project import Project

LONGEST_SYMBOL = 200
"""In lines. A longer one may be a wrapper around a whole module, so the nameless functions in it stay apart."""
_MOST_FILES_TO_SEARCH = 1000
_INSTALLED = re.compile(r".*(?:site-packages|dist-packages|node_modules|/lib/python[\d.]+|/registry/src/[^/]+)/(.*)")
_NAMELESS = re.compile(r"<\w+>|\(anonymous\)|")
_RUST_ESCAPES = {"$LT$": "<", "$GT$": ">", "$C$": ",", "$RF$": "&", "$BP$": "*", "$LP$": "(", "$RP$": ")", "..": "::"}
_LIBC_VARIANT = re.compile(
    r"^(?:__GI_|__isoc\d\d_|__libc_|__(?=(?:mem|str))|c(?=free$))_*|_(?:avx|sse|evex|l_internal)\w*$"
)
_OPERATOR = re.compile(r"\boperator(\(\)|\[\]| new| delete|[-+*/%^&|~!=<>]{1,3}?(?=[ (]|<\w|$))")
_GENERICS = re.compile(r"(?<=[\w:])<[^<>]*>")


class Function(NamedTuple):
    path: str
    name: str
    line: int
    symbol: Symbol | None = None
    """The definition that it is, or lies in."""
    is_editable: bool = True


class Place(NamedTuple):
    function: Function
    line: int
    is_whole: bool = True
    """Whether the frame is the function's own, and not that of a comprehension or a callback inside it."""


class Places:
    def __init__(self, project: Project, tree: str) -> None:
        self._project, self._tree = project, tree
        self._files, self._editable = set(project.paths(tree)), set(project.editable_paths(tree))
        self.of = cache(self._place)
        self._lines = cache(lambda path: split_lines(project.text(tree, path) or ""))
        self._symbols = cache(lambda path: symbols(path, project.text(tree, path) or ""))

    def editable(self, frame: StackFrame) -> Place | None:
        place = self.of(frame)
        return place if place and place.function.is_editable else None

    def expanded(self, frames: Sequence[StackFrame]) -> Iterator[StackFrame]:
        """A line of a Rust macro is charged to the macro. The function that uses it then follows as its caller."""
        for frame in frames:
            yield frame
            if frame.path.endswith(".rs") and (place := self.editable(frame)):
                named = self.editable(frame._replace(line=0))
                if named and named.function.symbol and named.function.name != place.function.name:
                    yield frame._replace(line=0)

    def source(self, path: str, line: int) -> str:
        return one_line("".join(self._lines(path)[line - 1 : line]), 110)

    @cached_property
    def by_name(self) -> dict[str, list[Function]]:
        """The editable functions, by the last part of their names."""
        found = defaultdict(list)
        for path in sorted(self._editable)[:_MOST_FILES_TO_SEARCH]:
            for each in self._symbols(path):
                if each.is_function:
                    found[each.name.rpartition(".")[2]].append(Function(path, each.name, each.start, each))
        return dict(found)

    def _place(self, frame: StackFrame) -> Place | None:
        """`None` if it is not the project's code."""
        installed = _INSTALLED.fullmatch(frame.path)
        if frame.path in self._files:
            return self._in_file(frame.path, frame)
        if installed:  # A build may install a copy of the project.
            copies = (each for each in (installed[1], f"src/{installed[1]}") if each in self._editable and "/" in each)
            return next((self._in_file(each, frame) for each in copies), None)
        is_built = not re.match(r"$|/|<|\[|node:", frame.path) or frame.path.startswith(("/tmp/", "/var/tmp/"))
        return self._by_its_name(frame) if is_built else None

    def _in_file(self, path: str, frame: StackFrame) -> Place:
        at, name = frame.first or frame.line, short_name(frame.name).replace("<locals>.", "")
        last = name.rpartition(".")[2]
        functions = [each for each in self._symbols(path) if each.is_function]
        around = [each for each in functions if each.start <= at <= each.end]
        if not at:  # An optimiser leaves some instructions without a line.
            around = [each for each in functions if f".{name}".endswith(f".{each.name}")]
            around = sorted(around, key=lambda each: -len(each.name))
        symbol = next((each for each in around if each.name.rpartition(".")[2] == last), around[-1] if around else None)
        is_nameless, is_whole = bool(_NAMELESS.fullmatch(last)), True
        if last == "<module>" or not (symbol or frame.name):
            function = Function(path, "(top level)", 1)
        elif symbol is None:
            function = Function(path, one_line(name, 80), frame.first)
        elif not frame.first or symbol.name.rpartition(".")[2] == last or (at == symbol.start and not is_nameless):
            function = Function(path, symbol.name, symbol.start, symbol)
        elif is_nameless and symbol.end - symbol.start <= LONGEST_SYMBOL:
            function, is_whole = Function(path, symbol.name, symbol.start, symbol), False
        else:
            function = Function(path, one_line(f"{symbol.name}.{last}", 80), frame.first, symbol)
        # V8 gives the line of what it has inlined, which may be in another file.
        is_inside = function.line <= frame.line <= (function.symbol.end if function.symbol else frame.line)
        line = frame.line * is_inside or frame.first * (not is_whole)
        return Place(function._replace(is_editable=path in self._editable), line, is_whole)

    def _by_its_name(self, frame: StackFrame) -> Place | None:
        """For a program with no debug information, and a bundle with no source map. Only a clear match counts."""
        *outer, last = re.sub(r"\.(isra|part|constprop|cold|lto_priv)\b.*", "", short_name(frame.name)).split(".")
        if outer[:1] in (["std"], ["core"], ["alloc"], ["hashbrown"], ["__gnu_cxx"], ["runtime"]):
            return None
        found = self.by_name.get(last, [])
        if outer and len(found) > 1:
            found = [each for each in found if each.name.endswith(f"{outer[-1]}.{last}")] or [
                each for each in found if "." not in each.name and PurePosixPath(each.path).stem == outer[-1]
            ]
        return Place(found[0], 0) if len(found) == 1 else None


@cache
def short_name(name: str) -> str:
    """Without type parameters and arguments, and with dots: `<a::Vec<T> as b::Drop>::drop` is `a.Vec.drop`."""
    if "::" not in name and not re.search(r"[\w.]\(|^operator", name):
        return name.partition("@")[0]
    name = _unescaped(name[:4000]).replace("(anonymous namespace)::", "").replace("::{{closure}}", "")
    operator = _OPERATOR.search(name)
    name = f"{name[: operator.start()]}operator" if operator else name
    for _ in range(12):
        name = _GENERICS.sub("", name)
    name = re.sub(r"^<&?(?:mut )?(\S+)(?: as [^<>]*)?>", r"\1", name)
    name = re.sub(r"\.\(\*?(\w+)\)", r".\1", name)  # A method in Go.
    name = re.sub(r"(?<=\w)\(.*|::(h[0-9a-f]{16})?$", "", name).rpartition(" ")[2]
    return re.sub(r"(::)+", ".", name) + (operator[1] if operator else "")


def _unescaped(name: str) -> str:
    """LLVM's tools leave Rust's own escapes in a name, and a suffix of theirs."""
    name = re.sub(r" ?\(?\.llvm\.\d+\)?$", "", name)
    if "$" not in name:
        return name
    name = re.sub(r"(?<![^:])_\$", "$", name)
    name = re.sub(r"\$u([0-9a-f]{2})\$", lambda found: chr(int(found[1], 16)), name)
    return re.sub(r"\$[A-Z]+\$|\.\.", lambda found: _RUST_ESCAPES.get(found[0], ""), name)


@cache
def library_name(frame: StackFrame) -> str:
    """Such as `re.sub`, `malloc` or `HashMap.entry`."""
    if frame.name.startswith("RegExp: "):
        return one_line(f"/{frame.name[8:]}/", 60)
    name, installed = short_name(frame.name), _INSTALLED.fullmatch(frame.path)
    if frame.path.startswith("<frozen importlib"):
        return "import"
    if frame.path.endswith(".py") or frame.path.startswith("<frozen "):
        module = installed[1] if installed else PurePosixPath(frame.path.strip("<>").removeprefix("frozen ")).name
        name = f"{re.sub(r'(/__init__)?[.]py$', '', module).replace('/', '.')}.{name}".rstrip(".")
    elif installed and "node_modules" in frame.path:
        name = f"{name} of {re.sub(r'^((@[^/]*/)?[^/]*).*', lambda found: found[1], installed[1])}"
    elif "::" in frame.name:
        name = ".".join(name.split(".")[-2:])
    elif ".so" in frame.path:
        name = _LIBC_VARIANT.sub("", name)
    is_unknown = not name or name == "[unknown]" or name.startswith(("0x", "???"))
    return one_line(PurePosixPath(frame.path).name or "(unknown)" if is_unknown else name, 60)
