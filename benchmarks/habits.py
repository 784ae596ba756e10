"""A scripted agent with outdated habits. It reads an error or a refusal, repairs its call, and then forgets."""

import re
from dataclasses import replace

from onward.testing import call

_TRIES = 6
_LIMIT = re.compile(r"(?:at most|limit of|more than) (\d+)")
_SWITCH = re.compile(r"(\w+)=true")


class Habits:
    """A script for `ScriptedModel`. It follows every lesson in `lessons`, and adds to them."""

    def __init__(self, steps, *, recovers=True, lessons=None):
        self._recovers, self._lessons = recovers, {} if lessons is None else lessons
        self._moves, self._schemas = self._work(steps), None

    def __call__(self, request):
        is_first = self._schemas is None
        self._schemas = {tool.name: tool.parameters for tool in request.tools if tool.name != "recall"}
        try:
            return self._moves.send(None if is_first else request.messages[-1].text)
        except StopIteration:
            return "That is all."

    def _work(self, steps):
        for step in steps:
            if not (yield from self._do(step, self._lessons.get(step.tool, []).copy(), set())):
                return

    def _do(self, step, hints, made):
        for _ in range(_TRIES):
            arguments = dict(step.arguments)
            for hint in hints:
                arguments = self._corrected(step.tool, arguments, hint)
                if (earlier := self._earlier_call(step, hint)) and earlier.tool not in made:
                    made.add(earlier.tool)
                    yield from self._do(earlier, [], made)
            limit = min((int(found[1]) for found in map(_LIMIT.search, hints) if found), default=None)
            if step.divisible and limit and (amount := arguments[step.divisible]) > limit:
                first, rest = (
                    replace(step, arguments=arguments | {step.divisible: n}) for n in (limit, amount - limit)
                )
                return (yield from self._do(first, hints, made)) and (yield from self._do(rest, hints, made))
            reply = yield call(step.tool, **arguments)
            if not reply.startswith("Error"):
                return True
            if step.may_fail and "TimeoutError" not in reply:
                return True
            if self._recovers and "TimeoutError" not in reply:
                hints.append(reply)
                self._lessons.setdefault(step.tool, []).append(reply)
        return False

    def _corrected(self, tool, arguments, hint):
        listed = self._schemas[tool]["properties"]
        if "Wrong arguments" in hint:
            missing = iter(name for name in listed if name not in arguments)
            return {name if name in listed else next(missing): value for name, value in arguments.items()}
        return arguments | {name: True for name in _SWITCH.findall(hint) if name in listed}

    def _earlier_call(self, step, hint):
        """The other tool whose verb the hint has."""
        for tool, schema in self._schemas.items():
            is_named = tool != step.tool and re.search(rf"\b{tool.partition('_')[0][:5]}", hint)
            if is_named and set(schema["required"]) <= step.arguments.keys():
                return type(step)(tool, {name: step.arguments[name] for name in schema["required"]})
        return None
