"""The tools with which a model reads a project. Their docstrings are what the model is told."""

import difflib
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace

from onward.agent.tools import Tool, function_tool
from onward.errors import ToolError, UsageError
from onward.formats.figures import count
from onward.formats.secrets import MASK
from onward.formats.templates import fenced
from onward.formats.text import one_line, split_lines
from onward.journal.records import ToolCall
from onward.librarian.finder import Finder
from onward.librarian.pointers import Pointer
from onward.models.tokens import head, text_tokens
from onward.syntax.languages import language_name
from onward.syntax.symbols import symbols
from onward.workspace.edits import EditRefused, find_symbol, relative
from onward.workspace.git import GitError
from onward.workspace.globs import Globs
from onward.workspace.project import Project
from onward.workspace.store import PLAIN, File

_MOST_MATCHES = 40
_MOST_PATHS = 150
_OUTLINE_SHARE = 0.1


@dataclass(frozen=True)
class Reader:
    """Lets a model find, read and search the files of a candidate."""

    project: Project
    tree: Callable[[], str]
    finder: Finder | None
    on_read: Callable[[Pointer], None] = lambda _: None
    """Is told of the lines that each read has shown."""

    def tools(self) -> list[Tool]:
        functions: list[Callable[..., str]] = [self.find_code] if self.finder else []
        functions += [self.read_file, self.search_code]
        return [replace(function_tool(each, repeatable=True), pages=each == self.read_file) for each in functions]

    def find_code(self, call: ToolCall, question: str) -> str:
        """Get the code that best answers a question in plain words, or that a name or a stack trace refers to."""
        assert self.finder
        return self.finder.reply(self.tree(), question, call.result_tokens)

    def read_file(
        self, call: ToolCall, path: str, symbol: str | None = None, start: int = 1, end: int | None = None
    ) -> str:
        """Read a file, one function or class of it, or a range of its lines."""
        path = relative(self.project, path)
        text = self.project.text(self.tree(), path)
        if text is None:
            close = difflib.get_close_matches(path[:200], self.project.paths(self.tree())[:5000], n=3)
            raise ToolError(
                f"There is no text file {path!r}." + (f" The closest: {', '.join(close)}." if close else "")
            )
        if symbol:
            try:
                found = find_symbol(path, text, symbol)
            except EditRefused as error:
                raise ToolError(str(error)) from None
            start, end = start if found.start < start <= found.end else found.start, found.end
        lines = split_lines(text)
        start = max(start, 1)
        end = min(end or len(lines), len(lines))
        if lines and start > end:
            raise ToolError(f"That range is empty. {path} has {count(len(lines), 'line')}.")
        shown, reply = _page(Pointer(path, start, end), lines, call.result_tokens)
        self.on_read(shown)
        return reply

    def search_code(self, pattern: str = "", glob: str = "**") -> str:
        """Find the lines that match an extended regular expression. With no pattern, list the files."""
        try:
            # A model that writes *.py means those in every folder.
            wanted = Globs([glob if "/" in glob else f"**/{glob or '*'}"], self.project.root)
            if not pattern:
                return _listed([path for path in self.project.paths(self.tree()) if path in wanted], _MOST_PATHS)
            matches = self._matches(pattern.replace(r"\d", "[0-9]"), wanted)
        except (GitError, UsageError, ValueError) as error:
            raise ToolError(str(error)) from None
        return _listed([f"{p}:{n}: {one_line(text, 160)}" for p, n, text in matches], _MOST_MATCHES)

    def _matches(self, pattern: str, wanted: Globs) -> list[tuple[str, int, str]]:
        """Masked, and without those that match only within a secret, by which a search could spell it out."""
        tree, store = self.tree(), self.project.store
        found = self.project.grep(tree, pattern, 2 * _MOST_MATCHES, wanted)
        lines = {path: split_lines(self.project.text(tree, path) or "") for path in {path for path, _, _ in found}}
        matches = [(path, number, "".join(lines[path][number - 1 : number])) for path, number, _ in found]
        masked = {str(at): File(PLAIN, text.encode()) for at, (_, _, text) in enumerate(matches) if MASK in text}
        matching = {name for name, _, _ in store.grep(store.write(masked.items()), pattern)} if masked else set()
        return [each for at, each in enumerate(matches) if str(at) in matching or str(at) not in masked]


def excerpt(pointer: Pointer, lines: list[str], note: str = "") -> str:
    """A range of a file's `lines`, as a model is shown it."""
    code = fenced("".join(lines[pointer.start - 1 : pointer.end]), language_name(pointer.path))
    return f"{pointer.path}{note}, lines {pointer.start}-{pointer.end} of {len(lines)}:\n{code}"


def _page(wanted: Pointer, lines: list[str], tokens: int) -> tuple[Pointer, str]:
    """All that is wanted if it fits. Or else its first lines, where to go on, and what is defined in the rest."""
    if text_tokens(whole := excerpt(wanted, lines)) <= tokens or wanted.start >= wanted.end:
        return wanted, whole
    defined = symbols(wanted.path, "".join(lines))

    def up_to(end: int) -> str:
        rest = ", ".join(f"{each.name} {each.start}" for each in defined if end < each.start <= wanted.end)
        outline = head(f"{rest}, ", int(tokens * _OUTLINE_SHARE)).rpartition(", ")[0]
        more = f"[Goes on at start={end + 1}.{outline and f' Next, by line: {outline}'}]"
        return f"{excerpt(replace(wanted, end=end), lines)}\n{more}"

    ends = range(wanted.start, min(wanted.end, wanted.start + tokens + 1))
    end = ends[max(bisect_right(ends, tokens, key=lambda each: text_tokens(up_to(each))) - 1, 0)]
    return replace(wanted, end=end), up_to(end)


def _listed(lines: list[str], most: int) -> str:
    more = ["and more; narrow the search"] if len(lines) > most else []
    return "\n".join(lines[:most] + more) or "Nothing matches."
