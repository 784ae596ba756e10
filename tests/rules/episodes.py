"""Recorded calls for the tests to learn from, and a service that fails as real ones do."""

import json

import yaml

from onward import Rulebook
from onward.rules.graph.operators import ToolSpec


def ok(tool, result="Done.", /, **arguments):
    return {"tool": tool, "args": arguments, "result": result}


def bad(tool, error, /, **arguments):
    return {"tool": tool, "args": arguments, "error": f"Error: {error}"}


def episodes(make, count=6):
    return [{"calls": make(number)} for number in range(count)]


def operator(name, /, **types):
    properties = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in types.items()}
    return ToolSpec(name, parameters={"type": "object", "properties": properties, "required": list(types)})


def renamed(tool="search", old="q", new="query", value="text"):
    def make(n):
        sent = f"{value}{n}" if isinstance(value, str) else value
        return [bad(tool, f"unexpected argument '{old}'", **{old: sent}), ok(tool, **{new: sent})]

    return episodes(make)


def limited(tool="order"):
    return episodes(lambda n: [bad(tool, "quantity must be at most 10", quantity=11 + n), ok(tool, quantity=1 + n)])


def sentences(book, status="active"):
    return [str(entry) for entry in book.rules(everything=True) if entry.status == status]


def declare(book, folder, *rules, **policy):
    unshared = json.loads(json.dumps({"policy": policy, "rules": rules}))  # Or it would be written with aliases.
    (folder / "rules.yaml").write_text(yaml.safe_dump(unshared))
    return book.import_file(folder / "rules.yaml")


def saved(path, records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def send(episode, tool, serve, /, **arguments):
    """What the agent is told. `serve` takes the arguments, and returns the reply."""
    decision = episode.check(tool, arguments)
    if decision.refusal:
        return decision.refusal
    reply = serve(**decision.call.arguments)
    return decision.noted(reply, failed=episode.record(decision, reply))


def taught(name, *recordings):
    with Rulebook(name) as book:
        book.learn([episode for each in recordings for episode in each])
    return name


TICKET_METHOD = {
    "kind": "method",
    "tool": "file_ticket",
    "description": "Open a ticket and assign it.",
    "parameters": {"subject": "string"},
    "steps": [
        {"tool": "open_ticket", "arguments": {"subject": {"argument": "subject"}}},
        {"tool": "assign", "arguments": {"ticket_id": {"result": "open_ticket", "at": "id"}}},
    ],
}


def open_ticket(subject: str):
    """Open a ticket."""
    return {"id": f"T-{len(subject)}"}


def assign(ticket_id: str):
    """Assign a ticket."""
    return f"{ticket_id} is assigned." if ticket_id != "T-0" else "Error: a ticket needs a subject"


def search(query: str):
    """Search."""
    return f"Found {query}."
