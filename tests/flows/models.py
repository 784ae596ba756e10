"""Scripted executors and directors for flows."""

import json
import re

import yaml

from onward import Flow
from onward.testing import ScriptedModel

SUMS = [{"question": f"What is {n} plus {n + 10}?", "answer": f"Add them.\n#### {2 * n + 10}"} for n in range(43)]


def executor(reply):
    """`reply` takes the prompt."""
    return ScriptedModel(lambda request: reply(request.messages[-1].text))


def prompts(model):
    return [request.messages[-1].text for request in model.requests]


def adding(prompt):
    """It is right only in a program."""
    a, b = map(int, re.search(r"What is (\d+) plus (\d+)", prompt).groups())
    if "Verdict" in prompt:
        return "Verdict: correct"
    return f"```python\nprint({a} + {b})\n```" if "Python program" in prompt else f"I think so.\nAnswer: {a + b + 1}"


def adds(*operators):
    return [{"action": "add", "operator": name, "prompt": ""} for name in operators]


def director(*designs):
    moves = [action for design in designs for action in (*design, {"action": "finish"})]
    return ScriptedModel([each if isinstance(each, str) else json.dumps(each) for each in moves])


def flow_file(folder, steps, kind="math", name="f.yaml"):
    (folder / name).write_text(yaml.safe_dump({"kind": kind, "steps": steps}))
    return folder / name


def flow_of(folder, steps, reply, kind="math", **settings):
    model = executor(reply)
    return Flow.load(flow_file(folder, steps, kind), model, **settings), model
