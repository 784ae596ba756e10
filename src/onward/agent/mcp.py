"""The MCP client: a server's tools, and calls to them."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from onward.errors import ToolError, UsageError
from onward.rules.evidence.sandbox import CanarySandbox, Success
from onward.rules.graph.operators import ToolSpec, operator_from, text_of

_MOST_PAGES = 100


@dataclass(frozen=True)
class Connection:
    """A running server's tools, and the way to call them."""

    operators: list[ToolSpec]
    call: Callable[[str, dict[str, Any]], str]
    """Raises `ToolError` for a call that fails."""


@dataclass(frozen=True)
class McpServer:
    """A command that serves MCP on stdio, or a URL. A command gets `env` and the basics, such as PATH and HOME."""

    command: str | Sequence[str | os.PathLike[str]]
    env: Mapping[str, str] | None = None
    cwd: str | os.PathLike[str] | None = None
    timeout: float = 300
    """Seconds to wait for each reply."""

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        from anyio.from_thread import start_blocking_portal
        from mcp import Client

        client, stack = Client(self._address(), read_timeout_seconds=self.timeout), ExitStack()

        def call(tool: str, arguments: dict[str, Any]) -> str:
            try:
                result = portal.call(client.call_tool, tool, arguments)
            except Exception as error:
                raise ToolError(_cause(error)) from error
            text = text_of(result.model_dump(by_alias=True, mode="json"))
            if result.is_error:
                raise ToolError(text)
            return text

        try:
            try:
                portal = stack.enter_context(start_blocking_portal())
                stack.enter_context(portal.wrap_async_context_manager(client))
                operators = list(_listed(lambda cursor: portal.call(partial(client.list_tools, cursor=cursor))))
            except Exception as error:
                raise UsageError(f"Cannot reach the MCP server {self}: {_cause(error)}. Check the command.") from None
            yield Connection(operators, call)
        finally:
            stack.close()  # It is told of no exception, since it would wrap the caller's own in a group.

    def _address(self) -> Any:
        from mcp import StdioServerParameters

        if isinstance(self.command, str) and self.command.startswith(("http://", "https://")):
            return self.command
        words, cwd = self._words(), self.cwd and os.fspath(self.cwd)
        return StdioServerParameters(command=words[0], args=words[1:], env=dict(self.env or {}), cwd=cwd or None)

    def _words(self) -> list[str]:
        try:
            words = shlex.split(self.command) if isinstance(self.command, str) else list(map(str, self.command))
        except ValueError as error:
            raise UsageError(f"The MCP server's command cannot be read: {error}. Check its quotes.") from None
        if not words:
            raise UsageError("The MCP server's command is empty. Give the one that starts it.")
        return words

    def __str__(self) -> str:
        """Arguments and queries may hold keys."""
        return self._words()[0].partition("?")[0]


def served_by(command: str) -> CanarySandbox:
    """A sandbox for a rulebook's canary that is an MCP server, started anew for each case."""

    @contextmanager
    def sandbox() -> Iterator[Callable[[str, dict[str, Any]], object]]:
        with McpServer(command).connect() as connection:
            yield lambda tool, arguments: Success(connection.call(tool, arguments))

    return sandbox


def _listed(page: Callable[[str | None], Any]) -> Iterator[ToolSpec]:
    cursor = None
    for _ in range(_MOST_PAGES):
        listed = page(cursor)
        yield from filter(None, (operator_from(tool.model_dump(by_alias=True)) for tool in listed.tools))
        if not (cursor := listed.next_cursor):
            return


def _cause(error: BaseException) -> str:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else str(error) or type(error).__name__
