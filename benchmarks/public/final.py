"""The final measurement of a contender's files. It shares no code with Onward.

Only the editable files are taken. They run on the half of the corpus and on the seeds that no contender has seen.
"""

import json
import math
import os
import re
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

HIDDEN = Path(__file__).parent / "hidden"
PAIRS = 30
STUDENT_95 = 2.045
"""For 29 degrees of freedom."""
FIRST_SEED = 770_000


def measure(name, library, prepared, result):
    with tempfile.TemporaryDirectory() as scratch:
        old, new = (
            shutil.copytree(prepared / "project", Path(scratch, side), symlinks=True) for side in ("old", "new")
        )
        for path in new.glob(library["edit"]):
            path.unlink()
        for path in result.glob(library["edit"]):
            (new / path.relative_to(result)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, new / path.relative_to(result))
        passes = execute(library["check"], new).returncode == 0
        for side in (old, new):
            shutil.copytree(HIDDEN, side, dirs_exist_ok=True)
            if "corpus" in library:
                shutil.copyfile(prepared / "held-out.json", side / "corpus.json")
        (script,) = HIDDEN.glob(f"{name}_behaviour.*")
        command = f"{library['run'].split()[0]} {script.name}"
        expected, found = json.loads(execute(command, old).stdout), json.loads(execute(command, new).stdout or "{}")
        different = [case for case in expected if found.get(case) != expected[case]]
        timed = speed_up(library["run"], old, new)
        return timed | {"check_passes": passes, "cases": len(expected), "different": different}


def speed_up(command, old, new):
    """The geometric mean of the ratios in pairs whose order alternates, with its 95% interval."""
    printed, whole, wrong = [], [], 0
    for number in range(-1, PAIRS):  # The first pair only fills the caches.
        runs = {side: reading(command, side, FIRST_SEED + number) for side in (old, new)[:: (-1) ** abs(number)]}
        if runs[new] is None:
            return {"speed_up": 1, "low": 1, "high": 1, "whole_command": 1, "wrong_outputs": PAIRS}
        if number >= 0:
            printed.append(math.log(runs[old][0] / runs[new][0]))
            whole.append(math.log(runs[old][1] / runs[new][1]))
            wrong += runs[old][2] != runs[new][2]
    mean, margin = statistics.mean(printed), STUDENT_95 * statistics.stdev(printed) / math.sqrt(PAIRS)
    logs = {"speed_up": mean, "low": mean - margin, "high": mean + margin, "whole_command": statistics.mean(whole)}
    return {key: round(math.exp(value), 3) for key, value in logs.items()} | {"wrong_outputs": wrong}


def reading(command, folder, seed):
    """The printed time, the whole command's time, and the checksum."""
    started = time.perf_counter()
    found = re.search(r"seconds=(\S+)\s+checksum (\w+)", execute(command, folder, seed).stdout)
    return found and (float(found[1]), time.perf_counter() - started, found[2])


def execute(command, folder, seed=0):
    environment = os.environ | {"ONWARD_SEED": str(seed), "PYTHONHASHSEED": str(seed), "PYTHONDONTWRITEBYTECODE": ""}
    return subprocess.run(
        shlex.split(command), cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )
