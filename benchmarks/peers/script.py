"""One series of changes, spoken in each contender's own form. A change replaces one function."""

import re
from dataclasses import dataclass, field

from onward.testing import call

NOTES = "Loops over all orders for each key cost the most. Next: one pass with dicts, then sets for membership."


@dataclass
class Script:
    """`change` gives the idea, the function's name and its new text, from the number of the proposal."""

    contender: str
    program: str
    change: object
    reads_every: int = 0
    proposals: int = 0
    code: str = ""
    """For the stateless loop, which builds on its latest attempt unless it is shown the best."""
    on_proposal: object = None
    _read: set = field(default_factory=set)

    def __call__(self, body):
        number, prompt = self.proposals + 1, body["messages"][-1]["content"]
        if (
            self.contender == "Onward"
            and self.reads_every
            and number % self.reads_every == 0
            and number not in self._read
        ):
            self._read.add(number)
            return call("history", query="one pass")
        if self.on_proposal:
            self.on_proposal(self.proposals)
        self.proposals = number
        idea, name, new = self.change(number)
        if self.contender == "Onward":
            edits = [{"path": self.program, "symbol": name, "new": new}]
            return call("run_experiment", hypothesis=idea, edits=edits, notes=NOTES)
        if self.contender == "OpenEvolve":
            old = function(prompt.rpartition("# Current Program\n")[2], name)
            old, new = from_the_difference(old, new)
            return f"{idea}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"
        opening = "```\n" if self.contender == "GEPA" else "The best so far:\n```python\n"
        shown = re.search(f"{opening}(.*?)```", prompt, re.DOTALL)
        code = shown[1] if shown else self.code
        self.code = code.replace(function(code, name), new)
        return f"```python\n{self.code}```"


def from_the_difference(*texts):
    """A search block needs only one line before the first that differs."""
    old, new = (each.split("\n") for each in texts)
    same = next((at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one != other), 0)
    return ("\n".join(each[max(same - 1, 0) :]) for each in (old, new))


def function(code, name):
    return re.search(rf"^def {name}\(.*\n(?:    .*\n?)+", code, re.MULTILINE)[0].rstrip("\n")
