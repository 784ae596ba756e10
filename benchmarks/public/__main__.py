"""Mature libraries, optimised by a plain coding agent, by that agent with Onward's skill, and by Onward's own loop.

python -m benchmarks.public DIR --agent 'COMMAND THAT READS ITS TASK FROM STDIN' --model '--model PROVIDER:NAME'

Arms run one at a time. What is finished stays in DIR, so the same command goes on after an interruption.
`python` must have pytest, and `node`, `npm` and `onward` must be on the PATH. The agent runs unconfined, so keep it
from reading the rest of DIR, which has the other arms' results and the held-out inputs.
"""

import argparse
import json
import os
import shutil
import statistics
import time
from itertools import product
from pathlib import Path

from benchmarks.public import arms, final
from benchmarks.public.libraries import LIBRARIES, prepare


def contend(name, arm, options):
    folder = options.folder / "runs" / name / arm
    if (folder / "run.json").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    project = shutil.copytree(prepare(name, options.folder / "prepared" / name), folder / "project", symlinks=True)
    os.environ["ONWARD_HOME"] = str(folder / "home")
    started = time.monotonic()
    if arm == "loop":
        claim = arms.run_loop(options.model, project, LIBRARIES[name], options.minutes)
    else:
        claim = arms.run_agent(options.agent, project, LIBRARIES[name], options.minutes, skill=arm == "skill")
    minutes = round((time.monotonic() - started) / 60, 1)
    shutil.copytree(project, folder / "result", symlinks=True)
    (folder / "run.json").write_text(json.dumps({"library": name, "arm": arm, "minutes": minutes, "claim": claim}))


def measured(folder):
    for path in sorted(folder.glob("runs/*/*/run.json")):
        run, saved = json.loads(path.read_text()), path.with_name("final.json")
        if not saved.exists():
            name = run["library"]
            found = final.measure(name, LIBRARIES[name], folder / "prepared" / name, path.with_name("result"))
            saved.write_text(json.dumps(found))
        yield run | json.loads(saved.read_text())


def interval(figures):
    return "{speed_up:.2f} ({low:.2f} to {high:.2f})".format(**figures) if figures else "none"


def changes(run):
    found = [f"{len(run['different'])} of {run['cases']} cases differ"] * bool(run["different"])
    return found + ["the check fails"] * (not run["check_passes"]) + ["wrong output"] * bool(run["wrong_outputs"])


def print_table(runs):
    print("| Library | Arm | Minutes | True speed-up | Claimed | Behaviour |\n|---|---|---|---|---|---|")
    for run in runs:
        cells = run["library"], run["arm"], run["minutes"], interval(run), interval(run["claim"])
        print("|", " | ".join(map(str, [*cells, ", ".join(changes(run)) or "the same"])), "|")
    complete = [name for name in LIBRARIES if sum(run["library"] == name for run in runs) == len(arms.ARMS)]
    for arm in arms.ARMS if complete else ():
        own = [run for run in runs if run["arm"] == arm and run["library"] in complete]
        mean = statistics.geometric_mean(run["speed_up"] for run in own)
        unchanged = statistics.geometric_mean(1 if changes(run) else run["speed_up"] for run in own)
        print(f"{arm}: {mean:.2f} on {len(own)} libraries; {unchanged:.2f} if a change in behaviour counts as no gain")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--agent", help="for the arms plain and skill")
    parser.add_argument("--model", help="Onward's flags for the model of the arm loop")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--arms", nargs="+", choices=arms.ARMS, default=arms.ARMS)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--no-measure", action="store_true", help="leave the final measurement for a quiet moment")
    options = parser.parse_args()
    for name, arm in product(options.libraries, options.arms):
        if options.model if arm == "loop" else options.agent:
            contend(name, arm, options)
    if not options.no_measure:
        print_table(list(measured(options.folder)))
