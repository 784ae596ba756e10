import asyncio
import json
import os
import tomllib

from mcp import Client, StdioServerParameters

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

            assert [tool.name for tool in (await client.list_tools()).tools] == [
                "find_code",
                "find_references",
                "outline",
            ]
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
