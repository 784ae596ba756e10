"""`onward guard`."""

from typing import Annotated

import typer

from onward.cli import options as o
from onward.cli.options import option


def command(
    server: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="What starts the MCP server.")],
    rulebook: Annotated[str, option("Where its rules are kept. It is made on first use.", "NAME")],
    shadow: Annotated[bool, option("Record and learn, but let every call go as it is.", None, "--shadow")] = False,
    error_pattern: o.ErrorPattern = None,
) -> None:
    """Stand between an MCP client and a stdio server, and mend or stop the calls that keep failing.

    Put it in front of the server's command in your client's configuration. It sees only this server's tools.

    \b
    onward guard --rulebook git -- uvx mcp-server-git
    """
    import signal

    from onward.rules.rulebook import Rulebook
    from onward.servers.guard import serve

    with Rulebook(rulebook, shadow=shadow) as opened:
        if error_pattern is not None:
            opened.set_policy(opened.policy.with_error_pattern(error_pattern))
        try:
            status = serve(opened, server)
        finally:
            signal.signal(
                signal.SIGTERM, signal.SIG_IGN
            )  # Clients send it soon after they leave. Learning comes first.
    raise typer.Exit(status)
