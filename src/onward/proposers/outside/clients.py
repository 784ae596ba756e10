"""The coding clients that Onward knows by name: how each is started, and what it needs of the home folder."""

import json
import os
import re
import shlex
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from onward.errors import UsageError
from onward.formats.folders import walk

Mode = Literal["acp", "claude", "codex", "plain"]
"""The Agent Client Protocol, or the format of a headless mode."""
PROJECT_SETTINGS = {".claude", ".mcp.json", ".codex", ".gemini", ".opencode", "opencode.json", "opencode.jsonc"}
"""They can name programs to run, and an unattended client would not ask whether the project is trusted."""


@dataclass(frozen=True)
class Client:
    """What `--agent` stands for."""

    name: str
    command: str
    mode: Mode
    variables: Mapping[str, str] = field(default_factory=dict)
    is_known: bool = True
    """False for the user's own COMMAND."""
    fallback: "Client | None" = None
    """For an adapter, the client's headless mode."""

    @property
    def program(self) -> str:
        return _program(shlex.split(self.command))

    @property
    def login(self) -> str:
        return _LOGINS.get(self.name, "Log in to it")

    def folders(self) -> list[Path]:
        """Where it keeps its login and its history, by the usual conventions. It must be able to renew that login."""
        home, name = Path.home(), self.name
        bases = [Path(os.environ.get(variable) or home / usual) for variable, usual in _XDG.items()]
        moved = [Path(each) for variable in _MOVED.get(name, ()) if (each := os.environ.get(variable))]
        moved += [Path(each, ".gemini") for each in [os.environ.get("GEMINI_CLI_HOME")] if each and name == "gemini"]
        paths = [home / f".{name}", *(base / name for base in bases), *moved]
        return [each for each in paths if each.exists()] if name not in _INTERPRETERS else []

    def records(self, text: str, since: float) -> list[Path]:
        """Its recent transcripts and notes that mention `text`. A database is not among them, as it needs that."""
        found = []
        for folder in self.folders():
            for name, status in walk(folder):
                is_recent = stat.S_ISREG(status.st_mode) and status.st_mtime >= since - 1
                with suppress(OSError):
                    if is_recent and name.endswith(_RECORDS) and text.encode() in (folder / name).read_bytes():
                        found.append((folder / name).resolve())
        return found

    def settings(self) -> list[Path]:
        """What in those folders decides which programs the client runs next time, outside the sandbox."""
        return [path for folder in self.folders() for name in _SETTINGS if (path := folder / name).exists()]


_PACKAGES = {
    "claude": "@anthropic-ai/claude-code",
    "codex": "@openai/codex",
    "gemini": "@google/gemini-cli",
    "opencode": "opencode-ai",
}
_ADAPTERS = {"claude": "claude-agent-acp", "codex": "codex-acp"}
_LOGINS = {
    "claude": "Log in with `claude auth login`",
    "codex": "Log in with `codex login`",
    "gemini": "Start `gemini` and log in",
    "opencode": "Log in with `opencode auth login`",
}
_XDG = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
}
_MOVED = {"claude": ("CLAUDE_CONFIG_DIR",), "codex": ("CODEX_HOME",), "opencode": ("OPENCODE_CONFIG_DIR",)}
_SETTINGS = """
    settings.json config.toml config.json opencode.json opencode.jsonc hooks hooks.json plugin plugins extensions rules
    commands agents skills tool tools bin local versions .claude.json CLAUDE.md AGENTS.md GEMINI.md
""".split()
_RECORDS = (".jsonl", ".json", ".md", ".txt")
_INTERPRETERS = {*"bash sh zsh env python python3 uv uvx node npm npx bun deno cargo go docker ssh git".split()}
_SAYS_ACP = re.compile(r"(?<![^\s-])acp(?![^\s@])")


def find_client(agent: str, *, confined: bool, network: bool) -> Client:
    """`agent` is a name, a name with options for that client, or a shell command."""
    try:
        words = shlex.split(agent)
    except ValueError as error:
        raise UsageError(f"--agent cannot be read as a command ({error}). Check its quotes.") from None
    program = _program(words)
    if words and words[0] in _PACKAGES and all(each.startswith("-") for each in words[1:2]):
        return (None if words[1:] else _adapter(program, confined, network)) or _known(
            program, words[1:], confined, network
        )
    if words == [program] and re.fullmatch(r"[\w.-]+", program) and not shutil.which(program):
        raise UsageError(f"--agent {program}: there is no such program. Name {', '.join(_PACKAGES)}, or a command.")
    name = Path(program).name
    name = next((client for client, adapter in _ADAPTERS.items() if adapter == name), name)
    name = name if re.fullmatch(r"\w[\w.-]*", name) else "sh"
    return Client(name, agent, "acp" if _SAYS_ACP.search(agent) else "plain", is_known=False)


def _program(words: list[str]) -> str:
    return next((os.path.expanduser(each) for each in words if not re.match(r"\w+=", each)), "")


def _adapter(name: str, confined: bool, network: bool) -> Client | None:
    """The separate program through which the client speaks ACP, if it is installed."""
    if not shutil.which(adapter := _ADAPTERS.get(name, "")):
        return None
    mode = {"INITIAL_AGENT_MODE": "agent-full-access" if confined else "agent"} if name == "codex" else {}
    return Client(
        name, adapter, "acp", mode, fallback=_known(name, [], confined, network) if shutil.which(name) else None
    )


def _known(name: str, options: list[str], confined: bool, network: bool) -> Client:
    """Sandboxes do not nest reliably, so Codex uses its own only where it is not in Onward's."""
    if not shutil.which(name):
        raise UsageError(
            f"--agent {name}: `{name}` is not on PATH. Install it with `npm install -g {_PACKAGES[name]}`."
        )
    client = Client(name, "", "acp")
    if name == "claude":
        web = "--allowedTools" if network else "--disallowedTools"
        own = "--print --verbose --input-format stream-json --output-format stream-json --strict-mcp-config"
        own += f" --permission-mode acceptEdits --allowedTools Bash {web} WebFetch WebSearch"
        client = replace(client, mode="claude")
    elif name == "codex":
        own = "exec --json --skip-git-repo-check -c approval_policy=never"
        own += f" -c sandbox_mode={'danger-full-access' if confined else 'workspace-write'}"
        own += "" if network else " -c web_search=disabled"
        client = replace(client, mode="codex")
    elif name == "gemini":  # Its shell would fail in a sandbox that has no pseudo-terminals.
        own, client = "--acp --skip-trust", replace(client, variables={"GEMINI_PTY_INFO": "child_process"})
    else:  # A refused request would end its turn, so it lacks those tools. Those of MCP servers have an underscore.
        rules = dict.fromkeys(("*_*", "question", *(() if network else ("webfetch", "websearch"))), "deny")
        rules |= {"external_directory": "allow" if confined else "deny"}
        own, client = "acp", replace(client, variables={"OPENCODE_PERMISSION": json.dumps(rules)})
    return replace(client, command=f"{name} {own} {shlex.join(each for each in options if each != '--acp')}".strip())
