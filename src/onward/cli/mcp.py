"""`onward mcp`."""

from typing import Annotated

from onward.cli import options as o
from onward.cli.options import option
from onward.errors import UsageError

_CLIENTS = {
    "claude": "Put this in the project's .mcp.json, or in Claude Desktop's claude_desktop_config.json:",
    "cursor": "Put this in .cursor/mcp.json:",
    "vscode": "Put this in .vscode/mcp.json:",
    "codex": "Put this in ~/.codex/config.toml:",
}


def command(
    repo: o.Repo = ".",
    tokens: Annotated[int, option("About the most tokens in a reply. Default: 4,000.", "N")] = 4000,
    config: Annotated[str | None, option(f"Print the set-up for a client: {', '.join(_CLIENTS)}.", "CLIENT")] = None,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    model_option: o.ModelOption = None,
    tool_calls: o.ToolCalls = None,
    price: o.Price = None,
    context_tokens: o.ContextTokens = None,
    max_cost: o.MaxCost = None,
    token_budget: o.TokenBudget = None,
    trust: o.Trust = False,
) -> None:
    """Serve code search to an MCP client, on stdio."""
    flags = o.as_settings(locals())
    if config is not None and config not in _CLIENTS:
        raise UsageError(f"--config cannot be {config!r}. Choose from {', '.join(_CLIENTS)}.")
    if tokens < 500:
        raise UsageError("--tokens is too small to hold any code. Give 500 or more.")
    from onward.cli.librarian import opened
    from onward.progress import Progress

    librarian = opened(flags, Progress(), index_only=bool(config))
    if config:
        kept = {key: value for key, value in flags.items() if key not in ("config", "model_options", "trust")}
        pairs = [*(kept | {"repo": librarian.root}).items(), *(("model_option", each) for each in model_option or ())]
        given = [f"--{key.replace('_', '-')}={value}" for key, value in pairs]
        _print_config(config, ["-P", "-m", "onward", "mcp", *given, *["--trust"] * trust])
        return
    from onward.servers.mcp import serve

    serve(librarian, tokens)


def _print_config(client: str, arguments: list[str]) -> None:
    """By this Python's full path, since a client seldom has the user's PATH."""
    import json
    import sys

    from onward.cli.output import print_json

    print(_CLIENTS[client], file=sys.stderr)
    entry = {"command": sys.executable, "args": arguments}
    if client == "codex":
        print(
            "[mcp_servers.onward]",
            *(f"{key} = {json.dumps(each, ensure_ascii=False)}" for key, each in entry.items()),
            sep="\n",
        )
    elif client == "vscode":
        print_json({"servers": {"onward": {"type": "stdio", **entry}}})
    else:
        print_json({"mcpServers": {"onward": entry}})
