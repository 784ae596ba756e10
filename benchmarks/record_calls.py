"""Records a model's calls and errors on BFCL's multi-turn tasks, for `recorded_rules`. No rulebook takes part.

The model sees the tools' documentation and never their source. To save requests it works on many tasks at once, with
all of a task's user messages in view, and may give many calls a turn. A task's calls stop at the first that fails.
The 200 tasks come in four parts of 50, by their main API. BFCL is the unpacked wheel of bfcl-eval 2026.3.23.

python -m benchmarks.record_calls BFCL OUT --part 0 --model MODEL [--base-url URL] [--tasks 40] [--turns 6]
"""

import argparse
import ast
import json
import re
from pathlib import Path

from benchmarks.saved_replies import saved_model
from benchmarks.tool_sets import Bfcl
from onward.formats.text import one_line
from onward.journal.records import Message
from onward.models.protocol import Request

INSTRUCTIONS = """You are an assistant with tools, working on several tasks at once. Each has a world of its own.
Do all that its user asks, in order. You cannot ask the user anything.

Reply with tool calls alone, one a line, with the task's number, keyword arguments and Python literals:
7 some_tool(name="a", count=2)

Give each task all the calls that you can write now. They run in order until one fails, and you then see the results.
If a call needs a value from a result, leave it and those after it for your next reply. A task is over once a reply has
no call for it. Reply "done" when all are over. You have {turns} replies."""
_CALL = re.compile(r"^\s*(\d+):?\s+(\w+\(.*\))\s*$", re.MULTILINE)


def opening(tools, numbers):
    lines = []
    for api in sorted({api for number in numbers for api in tools.tasks[number]["involved_classes"]}):
        lines += [f"# {api}", *map(_documented, tools.described(api))]
    for number in numbers:
        task = tools.tasks[number]
        lines.append(f"\n# Task {number} ({', '.join(task['involved_classes'])})")
        lines += [f"- {message['content']}" for turn in task["question"] for message in turn]
    return "\n".join(lines)


def _documented(tool):
    schema = tool["parameters"]
    arguments = (
        f"{name}{'?' * (name not in schema['required'])}: {each['type']}, {each['description'].strip()}"
        + (f" Keys: {', '.join(each['properties'])}" if each.get("properties") else "")
        for name, each in schema["properties"].items()
    )
    return f"{tool['name']}({' | '.join(arguments)}) {tool['description']}"


def _parsed(text):
    call = ast.parse(text, mode="eval").body
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
        raise ValueError(text)
    return call.func.id, json.loads(json.dumps({each.arg: ast.literal_eval(each.value) for each in call.keywords}))


def take_turn(reply, worlds, episodes):
    """Make the reply's calls, and say what they gave."""
    said, stopped = [], set()
    for number, text in ((int(number), text) for number, text in _CALL.findall(reply)):
        if number in stopped or number not in worlds:
            continue
        try:
            tool, arguments = _parsed(text)
        except (SyntaxError, ValueError, TypeError):
            result, failed, tool = "This is no call with keyword arguments and literals.", True, one_line(text, 40)
        else:
            result, failed = worlds[number](tool, arguments)
            episodes[number].append({"tool": tool, "args": arguments, "error" if failed else "result": result})
        said.append(f"{number} {tool}: {'FAILED, and no later call ran: ' * failed}{one_line(result, 600)}")
        stopped |= {number} if failed else set()
    return "\n".join(said)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bfcl", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--part", type=int, choices=range(4), required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url")
    parser.add_argument("--tasks", type=int, default=40)
    parser.add_argument("--turns", type=int, default=6)
    options = parser.parse_args()
    tools, numbers = Bfcl(options.bfcl), range(50 * options.part, 50 * options.part + min(options.tasks, 50))
    worlds, episodes = {number: tools.start(number) for number in numbers}, {number: [] for number in numbers}
    messages = [Message("system", INSTRUCTIONS.format(turns=options.turns)), Message("user", opening(tools, numbers))]
    with saved_model(options.model, options.base_url, options.out / "replies") as model:
        for _ in range(options.turns):
            messages.append(model.reply(Request(tuple(messages))).message)
            if not (results := take_turn(messages[-1].text, worlds, episodes)):
                break
            messages.append(Message("user", results))
    with (options.out / f"part-{options.part}.jsonl").open("w") as file:
        for number, calls in episodes.items():
            described = [each for api in tools.tasks[number]["involved_classes"] for each in tools.described(api)]
            print(json.dumps({"task_id": number, "trial": 0, "calls": calls, "tools": described}), file=file)
    made = [call for calls in episodes.values() for call in calls]
    print(f"{len(made)} calls, {sum('error' in call for call in made)} errors; {dict(model.spent)}")


if __name__ == "__main__":
    main()
