import asyncio
import json
import os
import tomllib

import pytest
from mcp import Client, StdioServerParameters

from onward.config.settings import JobSettings
from onward.servers.clients import variables
from tests.librarian.test_search import REPO
from tests.projects import cli, survivors, write


def test_the_official_client_drives_the_server_from_the_printed_configuration(tmp_path):
    repo = write(tmp_path / 'my "repo"', REPO | {"json.py": "raise SystemExit('not to be imported')\n"})
    entry = json.loads(cli("mcp", "--repo", repo, "--config", "claude").stdout)["mcpServers"]["onward"]
    assert tomllib.loads(cli("mcp", "--repo", repo, "--config", "codex").stdout)["mcp_servers"]["onward"] == entry

    async def drive():
        async with Client(StdioServerParameters(**entry, env=dict(os.environ), cwd=repo)) as client:

            async def call(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                return ("Error: " if result.is_error else "") + result.content[0].text

            names = [tool.name for tool in (await client.list_tools()).tools]
            assert names[:3] == ["find_code", "find_references", "outline"]
            first, again = [await call("find_code", question="parse_header") for _ in range(2)]
            assert first.startswith("src/net/headers.py:1-3 (parse_header)\n```python\ndef parse_header(line):")
            assert again == first

            write(repo, {"src/net/headers.py": REPO["src/net/headers.py"].replace("':'", "':', 1")})
            changed = await call("find_code", question="parse_header")
            assert "src/net/headers.py: lines 2-2 are changed, and were 2-2 (shown before)" in changed
            assert "split(':', 1)" in changed
            assert "client.py:5: return parse_header(url)" in await call("find_references", name="parse_header")
            assert "Give a file of the repository" in await call("outline", path="/etc/passwd")

    asyncio.run(drive())
    assert survivors(str(repo)) == []


def test_the_printed_configuration_keeps_every_flag(tmp_path):
    flags = ["--model=openai:x", "--max-cost=1.5", "--token-budget=500", "--price=1,2", "--model-option=a=b", "--trust"]
    done = cli("mcp", "--repo", tmp_path, "--config", "cursor", *flags)
    assert set(flags) < set(json.loads(done.stdout)["mcpServers"]["onward"]["args"])


def test_the_codex_set_up_passes_on_the_models_key_by_its_name(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-to-be-printed")
    write(tmp_path, {"onward.toml": 'model = "anthropic:claude-haiku-4-5"\n'})
    codex, cursor = (cli("mcp", "--repo", tmp_path, "--config", client).stdout for client in ("codex", "cursor"))
    assert {"ANTHROPIC_API_KEY", "ONWARD_HOME"} <= set(tomllib.loads(codex)["mcp_servers"]["onward"]["env_vars"])
    assert json.loads(cursor)["mcpServers"]["onward"]["env"]["ANTHROPIC_API_KEY"] == "${env:ANTHROPIC_API_KEY}"
    assert "not-to-be-printed" not in codex + cursor


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"model": "none"}, ""),
        ({"model": "openai:x"}, "OPENAI_API_KEY OPENAI_BASE_URL https_proxy"),
        ({"model": "groq:x", "api_key_env": "TEAM_KEY"}, "TEAM_KEY https_proxy"),
        ({"model": "groq:x", "summary_model": "mistralai:y"}, "GROQ_API_KEY MISTRAL_API_KEY https_proxy"),
        ({"model": "bedrock:x"}, "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_REGION https_proxy"),
    ],
)
def test_a_set_up_names_the_variables_of_its_models_and_no_others(settings, names):
    environment = dict.fromkeys(["OPENAI_BASE_URL", "AWS_REGION", "GITHUB_TOKEN", "https_proxy"], "set")
    assert variables(JobSettings(**settings), environment) == names.split()
