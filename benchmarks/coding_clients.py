"""Real coding clients with a scripted model, for the benchmarks of `onward install` and `--agent`.

    npm install --prefix FOLDER opencode-ai @google/gemini-cli @openai/codex @anthropic-ai/claude-code

A client gets an empty home folder, a clean environment, and a network that has only loopback.
"""

import json
import os
import sys
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.projects import write
from tests.provider import Provider

CLIENTS = ("codex", "gemini", "opencode")
"""The open-source ones."""
HEADLESS = {
    "claude": ["claude", "--allowedTools=mcp__onward,mcp__plugin_onward_onward", "--print"],
    "codex": ["codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"],
    "gemini": ["gemini", "--yolo", "--prompt"],
    "opencode": ["opencode", "run"],
}
"""Each takes the prompt as its next argument, and approves the calls of Onward's tools."""
_INSIDE = "BENCHMARK_IS_ISOLATED"


def isolate(clients):
    """Start this program again in namespaces of its own, with the clients that npm has put in that folder on PATH."""
    if _INSIDE in os.environ:
        assert [name for name, each in psutil.net_if_stats().items() if each.isup] == ["lo"]
        return
    clients, python, here = Path(clients).resolve(), Path(sys.executable), Path.cwd()
    command = ["bwrap", "--unshare-net", "--unshare-pid", "--die-with-parent", "--clearenv", "--dev-bind", "/", "/"]
    command += ["--proc", "/proc", "--tmpfs", Path.home(), "--tmpfs", "/run", "--tmpfs", "/tmp"]
    for needed in (clients, Path(sys.base_prefix), Path(sys.prefix), here):  # They may lie in what is emptied.
        command += ["--bind", needed, needed]
    path = f"{clients}/node_modules/.bin:{python.parent}:/usr/bin:/bin"
    for name, value in {_INSIDE: "1", "PATH": path, "LANG": "C.UTF-8", "HOME": Path.home()}.items():
        command += ["--setenv", name, value]
    os.execvp("bwrap", [*map(str, command), str(python), *sys.orig_argv[1:]])


@dataclass
class Turn:
    """What a client asks its model, in any of the protocols."""

    tools: list[str]
    """The names by which to call them. Empty in a request on the side, such as for a title."""
    results: list[str]
    """Of the tool calls in this conversation so far."""
    text: str
    """The whole request, as JSON."""

    @classmethod
    def of(cls, body):
        tools = []
        for each in body.get("tools", ()):
            inner = each.get("functionDeclarations") or each.get("tools") or [each.get("function", each)]
            prefix = f"{each['name']}." if each.get("type") == "namespace" else ""
            tools += [prefix + tool["name"] for tool in inner if "name" in tool]
        parts = [part for each in body.get("contents", ()) for part in each["parts"]]
        results = [each["content"] for each in body.get("messages", ()) if each["role"] == "tool"]
        blocks = [
            block
            for each in body.get("messages", ())
            if isinstance(each.get("content"), list)
            for block in each["content"]
        ]
        results += [each["content"] for each in blocks if each["type"] == "tool_result"]
        results += [each["output"] for each in body.get("input", ()) if each.get("type") == "function_call_output"]
        results += [each["functionResponse"]["response"] for each in parts if "functionResponse" in each]
        return cls(tools, [each if isinstance(each, str) else json.dumps(each) for each in results], json.dumps(body))

    def tool(self, ending):
        """Each client puts something of its own before the name of an MCP tool."""
        return next(name for name in self.tools if name.endswith(ending))


class _Lenient(Provider):
    """It is not these clients that are tested against the providers' rules."""

    def require(self, condition, rule):
        pass

    def responses(self, body):
        whole = super().responses(body)
        for item in whole["output"]:
            if "." in item.get("name", ""):
                item["namespace"], item["name"] = item["name"].split(".")
        return whole


@contextmanager
def scripted(client, script):
    """Yields the environment in which `client` has a new home, and `script`, from a `Turn` to a move, as its model."""
    assert _INSIDE in os.environ, "Call isolate() first."
    with (
        tempfile.TemporaryDirectory(dir=Path.home(), ignore_cleanup_errors=True) as folder,
        closing(_Lenient(lambda body: script(Turn.of(body)))) as provider,
    ):
        files, variables = _set_up(client, provider.url)
        yield os.environ | variables | {"HOME": str(write(Path(folder), files))}


def _set_up(client, url):
    """The files in its home folder, and its variables."""
    if client == "claude":
        variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "scripted", "ENABLE_TOOL_SEARCH": "false"}
        return {".claude.json": '{"note": "My own."}\n'}, variables | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    if client == "codex":
        provider = f'name = "Scripted"\nbase_url = "{url}/v1"\nwire_api = "responses"\n'
        config = f'# My own.\nmodel = "scripted"\nmodel_provider = "scripted"\n\n[model_providers.scripted]\n{provider}'
        return {".codex/config.toml": config}, {}
    if client == "gemini":
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "model": {"name": "gemini-2.5-pro"},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        variables = {"GEMINI_API_KEY": "scripted", "GOOGLE_GEMINI_BASE_URL": url, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        return {".gemini/settings.json": f"// My own.\n{json.dumps(settings, indent=2)}\n"}, variables
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "scripted"},
        "models": {"scripted": {"name": "Scripted"}},
    }
    config = {"model": "scripted/scripted", "provider": {"scripted": provider}, "autoupdate": False}
    variables = dict.fromkeys(("OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_DEFAULT_PLUGINS"), "1")
    return {".config/opencode/opencode.jsonc": f"// My own.\n{json.dumps(config, indent=2)}\n"}, variables
