"""`onward guard` in front of real MCP servers, with a scripted client that has an argument's name wrong.

The client tries the wrong name first in every session, and corrects it when it gets an error. What reaches the server
is counted on its stdin. FILESYSTEM is the program of the npm package @modelcontextprotocol/server-filesystem.

python -m benchmarks.rule_servers FILESYSTEM [--sessions 8]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from onward import McpServer
from onward.errors import ToolError


def wrong_names_by_session(server, tool, wrong, right, values, folder):
    for number, value in enumerate(values):
        wire = folder / f"{tool}-{number}.jsonl"
        tapped = ["sh", "-c", 'tee "$0" | "$@" 2>/dev/null', wire, *server]
        guard = [sys.executable, "-m", "onward", "guard", "--rulebook", tool, "--", *tapped]
        with McpServer(guard, env={"ONWARD_HOME": str(folder / "home")}).connect() as connection:
            try:
                connection.call(tool, {wrong: value})
            except ToolError:
                connection.call(tool, {right: value})
        requests = map(json.loads, wire.read_text().splitlines())
        yield sum(wrong in each.get("params", {}).get("arguments", {}) for each in requests)


def main(filesystem, sessions):
    with tempfile.TemporaryDirectory() as name:
        folder, repo = Path(name), Path(name, "repo")
        subprocess.run(["git", "init", "-q", repo], check=True)
        files = [repo / f"{number}.txt" for number in range(sessions)]
        for file in files:
            file.write_text("Text.")
        cases = {
            "mcp-server-git": (
                [sys.executable, "-m", "mcp_server_git"],
                "git_status",
                "path",
                "repo_path",
                [repo] * sessions,
            ),
            "server-filesystem": ([filesystem, repo], "read_text_file", "file", "path", files),
        }
        for label, (server, tool, wrong, right, values) in cases.items():
            counts = list(wrong_names_by_session(server, tool, wrong, right, map(str, values), folder))
            print(f"{label}: `{wrong}` for `{right}` reached it {counts} times, session by session")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filesystem", type=Path)
    parser.add_argument("--sessions", type=int, default=8)
    main(**vars(parser.parse_args()))
