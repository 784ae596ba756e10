"""Messages, in order, on real files that are damaged so that they have faults; with and without doctests."""

import ast
import io
import json
import random
import re
import warnings
from pathlib import Path

from outcomes import outcome
from pyflakes import api, checker, reporter

FAULTS = [
    "import os",
    "from os import *",
    "del {0}",
    "global {0}",
    "{0} = f'x'",
    "print('%s %s' % ({0},))",
    "{0}: 'Nope'",
]
FAULTS += ["assert ({0}, 1)", "{0} is 'a'", "{{1: 1, 1: 2}}", "'{{}} {{}}'.format({0})", "yield {0}", "continue"]
FAULTS += ["[{0} for {0} in {0} if (w := {0})]", "__all__ = ['{0}', 'gone']", "def {0}(a, a): pass", "{0} += 1"]


def damaged(source):
    lines = source.splitlines()[: rng.randrange(150, 500)]
    while lines and lines.pop()[:1] in " )]}":
        pass
    for _ in range(12):
        changed, at = lines.copy(), rng.randrange(len(lines) or 1)
        line = "".join(changed[at : at + 1])
        name = rng.choice(re.findall(r"[a-z_]{3,}", line) or ["x"])
        fault = re.match(" *", line)[0] + rng.choice(FAULTS).format(name)
        changed[at : at + 1] = rng.choice([[], [fault, line], [fault, line], [line.replace(name, name + "_", 1)]])
        try:
            ast.parse("\n".join(changed))
            lines = changed
        except SyntaxError:
            pass
    return "\n".join(lines)


def reported(source, name):
    found = io.StringIO()
    return api.check(source, name, reporter.Reporter(found, found)), found.getvalue()


def messages(source, **options):
    return [(type(each).__name__, str(each)) for each in checker.Checker(ast.parse(source), **options).messages]


warnings.simplefilter("ignore")
rng, results = random.Random(90210), {}
for n, whole in enumerate(json.loads(Path("corpus.json").read_text())):
    source = damaged(whole)
    results[f"whole {n}"] = outcome(reported, whole, "a.py")
    results[f"damaged {n}"] = outcome(reported, source, rng.choice(["a.py", "__init__.py"]))
    results[f"cut short {n}"] = outcome(reported, source[: len(source) // 2], "a.py")
    results[f"options {n}"] = outcome(messages, source, withDoctest=True, builtins=["self_", "x"])
print(json.dumps(results))
