"""Onward's MCP server on stdio: the study, code search, and flows."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, InputRequiredResult, ToolAnnotations

from onward.config.settings import RUN_VARIABLE
from onward.errors import OnwardError, UsageError
from onward.formats.secrets import redact
from onward.servers.study_tools import INSTRUCTIONS, add_study_tools
from onward.servers.tasks import Tasks

if TYPE_CHECKING:
    from onward.flows import Flow
    from onward.librarian.librarian import Librarian

_SEARCHING = (
    "find_code, find_references and outline search this repository's code. Each reply is as the files are now, and "
    "begins with what has changed since the last one."
)
_INDEX_AFTER_SECONDS = 1


class _Server(MCPServer):
    """The library would pass over an argument such as `network`, and the model would take it as granted."""

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        for tool in await self.list_tools():
            known = tool.input_schema.get("properties", {})
            if tool.name == name and (unknown := sorted(arguments.keys() - known.keys())):
                others = " Only the user can open the sandbox or give consent, with the flags of `onward start`."
                problem = f"{name} has no argument {unknown[0][:64]!r}. It takes {', '.join(known)}."
                raise ToolError(problem + others * (name == "start_run"))
        return await super().call_tool(name, arguments, context)


def serve(
    root: Path, librarian: Callable[[], "Librarian"], tokens: int, flows: Sequence["Flow"] = (), *, index: bool = False
) -> None:
    """Until the client closes stdin. The handshake waits for no librarian. With `index`, one is prepared after it."""
    tasks, has_study = Tasks(), not os.environ.get(RUN_VARIABLE)
    instructions = f"{INSTRUCTIONS} {_SEARCHING}" if has_study else _SEARCHING
    server = _Server("onward", instructions=instructions, version=version("onward"), log_level="WARNING")
    opening = threading.Lock()

    def opened() -> "Librarian":
        if tasks.is_busy:
            raise UsageError("A search would disturb the measurement that is under way. Call run_status first.")
        with opening:
            return librarian()

    names = _add_search_tools(server, opened, tokens)
    if has_study:
        names += add_study_tools(server, root, tasks)
    for flow in flows:
        if flow.name in names:
            raise UsageError(f"Two tools would be named {flow.name}. Give the flow another name in its file.")
        names.append(flow.name)
        server.tool(flow.name, description=flow.description, structured_output=False)(_answering(flow))

    def prepare() -> None:
        with suppress(OnwardError):  # The first question meets it again, and reports it.
            opened().prepare()

    if index:
        timer = threading.Timer(_INDEX_AFTER_SECONDS, prepare)
        timer.daemon = True
        timer.start()
    try:
        server.run("stdio")
    finally:
        if tasks.is_busy:  # Python would wait for the measurement. Its commands end with us, and the journal has it.
            os._exit(0)


def _add_search_tools(server: MCPServer, librarian: Callable[[], "Librarian"], tokens: int) -> list[str]:
    tool = server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)

    def told(ask: Callable[["Librarian"], str]) -> str:
        try:
            return ask(librarian())
        except OnwardError as error:  # The server hides the message of any other kind from the model.
            raise ToolError(str(error)) from None

    @tool
    def find_code(question: str) -> str:
        """Find code by a name, plain words, or a whole bug report. Gives the best ranges and their text."""
        return told(lambda asked: asked.ask(question).text(tokens))

    @tool
    def find_references(name: str) -> str:
        """List the lines that use a name."""
        from onward.librarian.librarian import MOST_POINTERS

        return told(lambda asked: asked.references(name, MOST_POINTERS).lines(tokens))

    @tool
    def outline(path: str) -> str:
        """List what a file defines, with line numbers."""
        return told(lambda asked: asked.outline(path).lines(tokens))

    return [each.__name__ for each in (find_code, find_references, outline)]


def _answering(flow: "Flow") -> Callable[[str, str], str]:
    def answer(question: str, context: str = "") -> str:
        try:
            return redact(flow(question, context))
        except OnwardError as error:
            raise ToolError(str(error)) from None

    return answer
