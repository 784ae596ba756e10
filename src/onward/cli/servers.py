"""`onward mcp`, `guard` and `ui`, which serve until they are stopped, and `install`, which sets up a client."""

import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onward.cli import options as o
from onward.cli.ask import SUB_AGENT, open_librarian
from onward.cli.options import option
from onward.errors import UsageError
from onward.progress import Progress

if TYPE_CHECKING:
    from onward.config.settings import JobSettings

_CLIENTS = {
    "claude": "Put this in the project's .mcp.json, or in Claude Desktop's claude_desktop_config.json:",
    "cursor": "Put this in .cursor/mcp.json:",
    "vscode": "Put this in .vscode/mcp.json:",
    "codex": "Put this in ~/.codex/config.toml:",
}


@o.takes(o.OPERATORS, SUB_AGENT)
def mcp(
    context: typer.Context,
    repo: o.Repo = ".",
    reply_tokens: Annotated[int, option("About the most tokens in a reply. Default: 4,000.", "N")] = 4000,
    config: Annotated[str | None, option(f"Print the set-up for a client: {', '.join(_CLIENTS)}.", "CLIENT")] = None,
    flow: Annotated[list[str] | None, option("Also offer this flow as a tool; repeats.", "FLOW")] = None,
    trust: o.Trust = False,
    **settings: Any,
) -> None:
    """Serve the study, code search and flows to an MCP client, on stdio.

    `onward install` sets it up for your coding agent.
    """
    if config is not None and config not in _CLIENTS:
        raise UsageError(f"--config cannot be {config!r}. Choose from {', '.join(_CLIENTS)}.")
    if reply_tokens < 500:
        raise UsageError("--reply-tokens is too small to hold any code. Give 500 or more.")

    operators, flows = settings.pop("operators", ()), []
    if flow:
        from onward.flows import Flow
        from onward.flows.operators import load_file

        for path in operators:
            load_file(path)
        first = Flow.load(flow[0], **_served_settings(repo, settings, trust, has_flows=True).model_dump())
        flows = [first, *map(first.load_another, flow[1:])]
    from onward.config.settings import user_path

    if not (root := user_path(repo).resolve()).is_dir():
        raise UsageError(f"{root} is not a folder. Give the repository's.")
    if config:
        served = _served_settings(repo, settings, trust, bool(flow))
        settings.pop("model_options", None)  # They are passed on as the user spelt them.
        files = [*(("flow", each) for each in flow or ()), *(("operators", each) for each in operators)]
        pairs = [("repo", root), ("reply_tokens", reply_tokens), *settings.items()]
        pairs += [("model_option", each) for each in context.params["model_option"] or ()]
        pairs += [(key, Path(each).resolve() if Path(each).is_file() else each) for key, each in files]
        given = [f"--{key.replace('_', '-')}={value}" for key, value in pairs]
        _print_config(config, ["-P", "-m", "onward", "mcp", *given, *["--trust"] * trust], served)
        return
    with _deferring_models():
        from onward.servers.mcp import serve

    # With flows, --model is theirs. A second copy of a local model would only fill the memory.
    librarian = cache(lambda: open_librarian(str(root), settings, Progress(), bool(flow), trust))
    if trust or settings:  # Consent is to onward.toml as it is now, and not to what an agent writes there later.
        librarian()
    # Without --repo, the client starts it in whatever folder it is opened, and most of those are never searched.
    serve(root, librarian, reply_tokens, flows, index=repo != ".")


@contextmanager
def _deferring_models() -> Iterator[None]:
    """Codex waits one second for a server. The MCP library spends a fifth of that on models that are never used."""
    from pydantic import BaseModel

    BaseModel.model_config["defer_build"] = True  # A model copies this when it is defined.
    try:
        yield
    finally:
        del BaseModel.model_config["defer_build"]


def install(
    client: Annotated[
        str | None,
        typer.Argument(metavar="[CLIENT]", help="claude, codex, gemini, opencode or cursor. Default: all found."),
    ] = None,
    hooks: Annotated[
        bool, option("Set up hooks instead, which record and check the agent's shell and file calls.", None, "--hooks")
    ] = False,
    rulebook: Annotated[str | None, option("With --hooks, for all projects. Default: one for each.", "NAME")] = None,
    shadow: Annotated[bool, option("With --hooks: record and learn, but change no call.", None, "--shadow")] = False,
    undo: Annotated[bool, option("Take it all out again, or with --hooks only the hooks.", None, "--undo")] = False,
    dry_run: Annotated[bool, option("Show the changes, and make none.", None, "--dry-run")] = False,
    as_json: o.Json = False,
) -> None:
    """Give your coding agent Onward's MCP server, and the skill that teaches it to optimise.

    It shows each change, and leaves the client's other settings as they are.
    """
    from onward.cli.output import print_json, say
    from onward.servers import install as installer

    options = [f"--rulebook={rulebook}"] * (rulebook is not None) + ["--shadow"] * shadow
    if options and not hooks:
        raise UsageError("--rulebook and --shadow are for the hooks. Add --hooks.")
    if rulebook is not None:
        from onward.rules.rulebook import Rulebook

        with tempfile.TemporaryDirectory() as folder:  # A wrong name must fail now, and not silently in each hook.
            Rulebook(rulebook, home=folder).close()
    outcomes = installer.install(client, undo=undo, dry_run=dry_run, hooks=options if hooks else None)
    if as_json:
        print_json({"clients": [each.as_json() for each in outcomes], "dry_run": dry_run})
    else:
        say("\n".join(installer.describe(outcomes, undo=undo, dry_run=dry_run, hooks=hooks)))
    if any(each.error for each in outcomes):
        raise typer.Exit(1)


def _print_config(client: str, arguments: list[str], settings: "JobSettings") -> None:
    """By this Python's full path, since a client seldom has the user's PATH."""
    from onward.servers import clients

    passed = clients.variables(settings, os.environ)
    print(_CLIENTS[client], file=sys.stderr)
    print(clients.set_up(client, [sys.executable, *arguments], passed))
    if passed and client == "claude":
        print(f'Claude Desktop passes on no variables, so there add "env" with {passed[0]}.', file=sys.stderr)


def _served_settings(repo: str, given: dict[str, Any], trust: bool, has_flows: bool) -> "JobSettings":
    """The flows' if there are any, and else the librarian's."""
    from onward.config import project_file
    from onward.config.settings import FlowSettings, JobSettings, user_path

    kind, job = (FlowSettings, "flow") if has_flows else (JobSettings, "ask")
    return project_file.load(kind, job, user_path(repo).resolve(), given, project_file.as_consent(trust))


def guard(
    rulebook: Annotated[str, option("Where its rules are kept. It is made on first use.", "NAME")],
    server: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="What starts a stdio server.")
    ] = None,
    url: Annotated[str | None, option("A streamable HTTP server, in place of a command.", "URL", "--url")] = None,
    token_env: Annotated[str | None, option("The variable that holds its bearer token.", "VARIABLE")] = None,
    header_env: Annotated[
        list[str] | None, option("Send a header, with that variable's value; repeats.", "HEADER=VARIABLE")
    ] = None,
    allow_http: Annotated[bool, option("Send these to another host unencrypted.", None, "--allow-http")] = False,
    shadow: Annotated[bool, option("Record and learn, but let every call go as it is.", None, "--shadow")] = False,
    error_pattern: o.ErrorPattern = None,
) -> None:
    """Stand between an MCP client and a server, and repair or stop the calls that keep failing.

    Give it to your client as the server's command. It sees only this server's tools.

    \b
    onward guard --rulebook git -- uvx mcp-server-git
    onward guard --rulebook tickets --url https://example.com/mcp --token-env TICKETS_TOKEN
    """
    if bool(server) == (url is not None):
        raise UsageError("Give either the server's command after --, or --url.")
    if url is None and (token_env or header_env or allow_http):
        raise UsageError("--token-env, --header-env and --allow-http are for --url. A command gets all variables.")
    from onward.rules.rulebook import Rulebook

    if url is None:
        from onward.servers.guard import serve as serve_command

        serve: Callable[[Rulebook], int] = partial(serve_command, command=server or ())
    else:
        from onward.servers.guard_http import serve as serve_url
        from onward.servers.streamable_http import HttpEndpoint

        serve = partial(serve_url, endpoint=HttpEndpoint.of(url, token_env, header_env or (), allow_http=allow_http))
    with Rulebook(rulebook, shadow=shadow) as opened:
        if error_pattern is not None:
            opened.set_policy(opened.policy.with_error_pattern(error_pattern))
        try:
            status = serve(opened)
        finally:
            # Clients send it soon after they leave. Learning comes first.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise typer.Exit(status)


def ui(
    port: Annotated[int | None, o.option("Default: 7683, or any that is free.", "N")] = None,
    browser: Annotated[bool, o.option("Open it in a browser. Default: on.", None, "--browser/--no-browser")] = True,
) -> None:
    """Watch runs, rules and flows on a local web page."""
    from onward.ui.server import opened

    if port is not None and not 0 <= port < 1 << 16:
        raise UsageError("--port goes from 1 to 65535, or is 0 for any that is free.")
    with opened(port) as dashboard:
        print(dashboard.url, flush=True)
        print("The dashboard is at that address until you press Ctrl-C.", file=sys.stderr)
        has_screen = sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}
        if browser and has_screen and sys.stdout.isatty():  # Without one, a text browser would take the terminal.
            dashboard.open_in_browser()
        dashboard.serve()
