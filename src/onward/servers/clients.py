"""The set-up by which an MCP client starts Onward's server."""

import json
from collections.abc import Iterable, Mapping, Sequence

from onward.config.settings import NO_MODEL, ROLES, JobSettings, ModelSettings
from onward.servers.settings_files import toml_table

_KEYS = {
    "azure_openai": ("AZURE_OPENAI_API_KEY",),
    "google_genai": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "google_vertexai": ("GOOGLE_APPLICATION_CREDENTIALS",),
    "huggingface": ("HF_TOKEN",),
    "mistralai": ("MISTRAL_API_KEY",),
    "ollama": ("OLLAMA_HOST",),
    "local": ("HF_TOKEN",),
    **dict.fromkeys(
        ("bedrock", "bedrock_converse", "anthropic_bedrock"),
        ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    ),
}
_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR")
_TOOL_SECONDS = 600


def variables(settings: JobSettings, environment: Mapping[str, str]) -> list[str]:
    """The names of those that the server needs to reach its models: their keys, and what else is set for them now."""
    models: Iterable[ModelSettings | None] = (settings, *(getattr(settings, role, None) for role in ROLES))
    named = [each for each in models if each and each.model not in (None, NO_MODEL)]
    usual = [key for each in named for key in _keys(each)]
    prefixes = ("ONWARD_", *(f"{key.partition('_')[0]}_" for key in usual))
    keys = [key for each in named for key in ([each.api_key_env] if each.api_key_env else _keys(each))]
    others = (name for name in sorted(environment) if name.startswith(prefixes) or name.upper() in _NETWORK)
    return list(dict.fromkeys([*keys, *others])) if named else []


def set_up(client: str, command: Sequence[str], passed: Sequence[str]) -> str:
    """It names the variables that are to be `passed` on, and never holds their values."""
    entry: dict[str, object] = {"command": command[0], "args": list(command[1:])}
    if client == "codex":  # It passes on only the basics, and waits a minute for a tool.
        entry |= {"env_vars": list(passed), "tool_timeout_sec": _TOOL_SECONDS} if passed else {}
        return toml_table(("mcp_servers", "onward"), entry)
    if passed and client != "claude":  # Claude Code passes on all, and Claude Desktop expands nothing.
        entry["env"] = {name: f"${{env:{name}}}" for name in passed}
    if client == "vscode":
        return json.dumps({"servers": {"onward": {"type": "stdio", **entry}}}, indent=2)
    return json.dumps({"mcpServers": {"onward": entry}}, indent=2)


def _keys(model: ModelSettings) -> tuple[str, ...]:
    return _KEYS.get(model.provider, (f"{model.provider.upper()}_API_KEY",))
