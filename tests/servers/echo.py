"""A server that answers each request with the line that it got, and keeps every line in the file that it is given."""

import json
import sys

SEARCH = {"name": "search", "inputSchema": {"properties": {"query": {"type": "string"}}}, "x-extra": 1}

with open(sys.argv[1], "ab", buffering=0) as log:
    for line in sys.stdin.buffer:
        log.write(line)
        try:
            request = json.loads(line)
            method, key, params = request["method"], request["id"], request.get("params", {})
        except (ValueError, KeyError, TypeError):
            sys.stdout.buffer.write(line)
            sys.stdout.flush()
            continue
        arguments = params.get("arguments", {})
        if method == "exit":
            sys.exit(3)
        if method == "tools/list":
            reply = {"result": {"tools": [SEARCH]}}
        elif "q" in arguments:
            reply = {"error": {"code": -32602, "message": "query is required"}}
        else:
            reply = {"result": {"content": [{"type": "text", "text": json.dumps({"id": "T-1"} | arguments)}]}}
        print(json.dumps({"id": key, "jsonrpc": "2.0"} | reply, separators=(" ,", " :")), flush=True)
