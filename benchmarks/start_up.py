"""How long `onward --help` takes, beside an empty Python, and `onward mcp` until its handshake.

python -m benchmarks.start_up
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median


def seconds(command):
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def handshake():
    request = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "timer", "version": "1"}}
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "onward", "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        server.stdin.write(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": request}).encode() + b"\n"
        )
        server.stdin.flush()
        assert "result" in json.loads(server.stdout.readline())
        return time.perf_counter() - started


if __name__ == "__main__":
    commands = [[Path(sys.executable).with_name("onward"), "--help"], [sys.executable, "-c", "pass"]]
    onward, python = map(median, zip(*([seconds(each) for each in commands] for _ in range(21)), strict=True))
    print(f"onward --help: {onward:.3f} s, {onward / python:.1f} times an empty Python's {python:.3f} s")
    print(f"onward mcp: {median(handshake() for _ in range(11)):.2f} s until its handshake")
