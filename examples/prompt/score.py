"""Asks a model to route each message of a file, and prints a result for each and the share that it got right."""

import json
import os
import sys
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

URL = os.environ.get("ROUTER_URL", "http://localhost:11434/v1")
MODEL = os.environ.get("ROUTER_MODEL", "smollm2:360m")
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ.get('ROUTER_KEY', 'none')}"}
TEAM = {"type": "string", "enum": ["billing", "shipping", "account", "technical"]}
SCHEMA = {"type": "object", "properties": {"team": TEAM}, "required": ["team"], "additionalProperties": False}
TRY_LATER = 75


def route(message, seed):
    """The reply is sampled, as in production, so some messages are flaky."""
    messages = [{"role": "system", "content": Path("prompt.txt").read_text()}, {"role": "user", "content": message}]
    body = {"model": MODEL, "messages": messages, "temperature": 0.7, "seed": seed}
    body["response_format"] = {
        "type": "json_schema",
        "json_schema": {"name": "route", "schema": SCHEMA, "strict": True},
    }
    try:
        with urlopen(Request(f"{URL}/chat/completions", json.dumps(body).encode(), HEADERS), timeout=120) as reply:
            return json.loads(json.load(reply)["choices"][0]["message"]["content"])["team"]
    except URLError as error:
        print(
            f"{URL} gave no answer ({error}). Check ROUTER_URL and ROUTER_MODEL, and pass --network.", file=sys.stderr
        )
        sys.exit(TRY_LATER if isinstance(error, HTTPError) and error.code in (429, 503) else 1)


rows = [line.split("\t") for line in Path(sys.argv[1]).read_text().splitlines()]
right = 0
for number, (team, message) in enumerate(rows):
    is_right = route(message, (int(os.environ.get("ONWARD_SEED", "0")) + number) % 2**31) == team
    right += is_right
    print(f"CASE {team}: {message}={'pass' if is_right else 'fail'}")
print(f"METRIC accuracy={right / len(rows)}")
