"""Whether `onward optimize --agent` completes a run with real coding clients, whose model is scripted.

    python -m benchmarks.unattended FOLDER [CLIENT ...]

FOLDER is where npm has installed the clients: see coding_clients.py. In one run, the client is killed in the middle of
its second turn, and Onward in the middle of the third. This shows that the plumbing works, and nothing about quality.
"""

import argparse
import json
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.coding_clients import CLIENTS, isolate, scripted
from onward.formats.figures import dollars
from onward.testing import call
from tests.projects import SETTINGS, TOY, as_flags, commit, fingerprint, start, write

SHELLS = {"exec_command": "cmd", "shell_command": "command", "run_shell_command": "command", "bash": "command"}
SHELLS |= {"Bash": "command"}


class Model:
    """Plays the moves in order, whichever conversation asks."""

    def __init__(self):
        self.onward, self.turns = None, []
        self.moves = [
            *(self.lower(90), "Hypothesis: cost 90"),
            *(self.lower(80), self.kill_the_client, "Hypothesis: cost 80"),
            *(self.lower(70), self.kill_onward, "Hypothesis: cost 70"),
            *(self.lower(75), "Hypothesis: cost 75"),
            *(self.lower(60), "Hypothesis: cost 60"),
        ]

    def __call__(self, turn):
        if not turn.tools or not self.moves:
            return "Nothing to add."
        self.turns.append(turn)
        move = self.moves.pop(0)
        return move(turn) if callable(move) else move

    def lower(self, cost):
        """It edits with the client's shell, and runs the benchmark on its own edit."""

        def move(turn):
            name = next(each for each in SHELLS if each in turn.tools)
            command = f"sed -i 's/^COST = .*/COST = {cost}/' solver.py && {SETTINGS['run']}"
            return call(name, **{SHELLS[name]: command})

        return move

    def kill_the_client(self, turn):
        for each in psutil.Process(self.onward.pid).children(recursive=True):
            if each.is_running() and each.net_connections("tcp"):
                each.kill()
        return "Too late."

    def kill_onward(self, turn):
        self.onward.kill()
        self.onward.wait()
        return "Too late."


def trial(client, verbose):
    model, began = Model(), time.monotonic()
    with scripted(client.split()[0], model) as env, tempfile.TemporaryDirectory() as folder:
        root = commit(write(Path(folder, "project"), TOY))
        before = fingerprint(root)
        flags = as_flags(SETTINGS | {"agent": client, "experiments": 5, "agent_timeout": 120})
        logs = ""
        for arguments in (["optimize", *flags], ["resume", "--json"]):
            with start(*arguments, cwd=root, env=env) as model.onward:
                printed, logged = model.onward.communicate()
            logs += logged
        if verbose or model.onward.returncode:
            print(logs, *(each.results[-1:] for each in model.turns), sep="\n")
        if model.onward.returncode:
            return False
        report = json.loads(printed)
        with closing(sqlite3.connect(Path(env["HOME"], ".local/share/onward/journal.sqlite"))) as journal:
            (sandbox,) = journal.execute("SELECT facts ->> 'sandbox' FROM runs").fetchone()
        seen = "".join(result for each in model.turns for result in each.results)
        checks = {
            "completes": [each["value"] for each in report["experiments"]] == [90, 80, 70, 75, 60],
            "survives a crash": logs.count("A new conversation takes over") == 1,
            "resumes": not model.moves and report["best"] == 60,
            "benchmarks its own edits": all(f"cost={each}" in seen for each in (90, 80, 70, 75, 60)),
            "goes on in one conversation": len(model.turns[-1].results) == 2,
            "leaves the project alone": fingerprint(root) == before,
        }
    usage = report["usage"]
    failed = [name for name, holds in checks.items() if not holds]
    print(
        f"{client}, in the {sandbox} sandbox: {'FAILS: ' + ', '.join(failed) if failed else ', '.join(checks)}; "
        f"{usage['input_tokens']:,} + {usage['output_tokens']:,} tokens, cost {dollars(usage['cost_usd'])}, "
        f"{time.monotonic() - began:.0f} s",
        flush=True,
    )
    return not failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("clients", nargs="*", default=CLIENTS)
    parser.add_argument("--verbose", action="store_true")
    chosen = parser.parse_args()
    isolate(chosen.folder)
    raise SystemExit(sum(not trial(each, chosen.verbose) for each in chosen.clients))
