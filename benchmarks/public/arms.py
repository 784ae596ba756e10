"""The three contenders. Each gets a fresh copy of a project, the same goal and the same time, and states its gain."""

import json
import os
import shlex
import signal
import subprocess
from contextlib import suppress
from importlib.resources import files

ARMS = ("plain", "skill", "loop")
RULES = """\
Results, errors and the public API must stay the same for all inputs and options, and the code must stay such that \
its maintainers would merge it. The gain is measured afterwards, with the same benchmark \
on other inputs."""
TASK = """\
{goal} {rules}

The project is the current folder. Only changes to `{edit}` count.
`{run}` is the benchmark: it prints the seconds, and the variable ONWARD_SEED picks its inputs. \
`{check}` must pass.

You have {minutes} minutes, and the files are taken as they stand then. \
Use the time: the larger the speed-up, the better.
Before it is up, write the speed-up that you claim, with its 95% interval, to claim.json, \
as in {{"speed_up": 1.25, "low": 1.2, "high": 1.3}}.
"""
WITH_SKILL = "\nUse this skill. The command `onward` is installed.\n\n"


def run_agent(command, project, library, minutes, skill):
    """`command` gets the task on its standard input. Returns the agent's claim."""
    task = TASK.format(rules=RULES, minutes=minutes, **library)
    if skill:
        task += WITH_SKILL + files("onward.servers").joinpath("plugin/skills/onward/SKILL.md").read_text()
    agent = subprocess.Popen(command, shell=True, cwd=project, stdin=subprocess.PIPE, start_new_session=True)
    with suppress(subprocess.TimeoutExpired):
        agent.communicate(task.encode(), timeout=60 * minutes)
    with suppress(ProcessLookupError):
        os.killpg(agent.pid, signal.SIGKILL)
    with suppress(OSError, ValueError, KeyError):
        claim = json.loads((project / "claim.json").read_text())
        return {key: float(claim[key]) for key in ("speed_up", "low", "high")}
    return None


def run_loop(model_flags, project, library, minutes):
    """Returns the claim of Onward's report."""
    flags = [f"--{key}={library[key]}" for key in ("run", "check", "edit")]
    flags += ["--metric=seconds", "--minimize", f"--goal={library['goal']} {RULES}", f"--max-time={minutes}m"]
    report = optimize(project, *flags, *shlex.split(model_flags))
    if not (gain := report["gain_percent"]):
        return None
    names = {"speed_up": "percent", "low": "low", "high": "high"}
    return {key: round(100 / (100 - gain[name]), 3) for key, name in names.items()}


def optimize(project, *flags):
    """Runs `onward optimize`, applies its patch, and returns its report, which is also saved beside the project."""
    printed = subprocess.run(["onward", "optimize", "--json", *flags], cwd=project, stdout=subprocess.PIPE, check=True)
    project.with_name("report.json").write_bytes(printed.stdout)
    if (report := json.loads(printed.stdout))["gain"]:
        subprocess.run(["onward", "apply"], cwd=project, stdout=subprocess.DEVNULL, check=True)
    return report
