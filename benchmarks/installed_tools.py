"""Whether real coding clients find what `onward install` gives them, and can take a run from start to finish.

    python -m benchmarks.installed_tools CLIENTS_FOLDER [CLIENT...]

The model is scripted, so this shows that the parts fit, and nothing about the quality of the work.
"""

import re
import subprocess
import sys
from pathlib import Path

from benchmarks.coding_clients import CLIENTS, HEADLESS, isolate, scripted
from onward.testing import call
from tests.projects import SETTINGS, TOY, commit, write

TOOLS = ("start_run", "try_experiment", "run_status", "profile", "restore_best", "finish_run", "find_code")
SKILL = re.compile("onward/SKILL.md|Make code faster, leaner")
"""A client shows its model the path, the description, or both."""
PAUSES = {"codex": call("exec_command", cmd="sleep 1"), "claude": call("WaitForMcpServers")}
MOST_WAITS = 20
STEPS = [
    # The cost that the files get first, the tool, its arguments, and what the model must then be shown.
    (None, "start_run", SETTINGS, "100 at the start, 100 now"),
    (None, "find_code", {"question": "double"}, "return x + x"),
    (None, "profile", {}, "100 at the start, 100 now"),
    (80, "try_experiment", {"message": "cost 80", "wait": 0}, "working"),
    (None, "run_status", {}, "Experiment 1, kept at 80"),
    (90, "try_experiment", {"message": "cost 90"}, "Experiment 2, discarded at 90"),
    (None, "restore_best", {}, "Restored solver.py"),
    (None, "finish_run", {}, "finished"),
]


def has_server(turn):
    return any(name.endswith("start_run") for name in turn.tools)


def check(name):
    client, is_plugin = name.removesuffix("-plugin"), name.endswith("-plugin")
    turns, waits = [], []

    def script(turn):
        if not turn.tools:
            return "A title"
        turns.append(turn)
        if not has_server(turn):  # Some clients begin without a server that is still starting, and add it later.
            waits.append(turn)
            is_due = client in PAUSES and SKILL.search(turn.text) and len(waits) < MOST_WAITS
            return PAUSES[client] if is_due else "Done."
        if (done := len(turn.results) - len(waits)) == len(STEPS):
            return "Done."
        cost, tool, arguments, _ = STEPS[done]
        if cost:
            write(project, {"solver.py": TOY["solver.py"].replace("100", str(cost))})
        return call(turn.tool(tool), **arguments)

    with scripted(client, script) as env:
        home = Path(env["HOME"])
        settings = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
        project = commit(write(home / "toy", TOY))
        env["PWD"] = str(project)  # OpenCode goes by it.

        def run(*command):
            done = subprocess.run(
                command, env=env, cwd=project, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
            )
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        version = re.search(r"\d[\d.]+", run(client, "--version"))[0]
        if is_plugin:
            run("claude", "plugin", "marketplace", "add", Path(__file__).parents[1])
        run(*["claude", "plugin", "install", "onward@onward"] if is_plugin else ["onward", "install", client])
        run(*HEADLESS[client], "Lower the cost.")
        listed = sum(any(name.endswith(tool) for name in turns[-1].tools) for tool in TOOLS)
        replies = turns[-1].results[len(waits) :]
        answered = sum(step[-1] in reply for step, reply in zip(STEPS, replies, strict=False))
        assert answered == len(STEPS), "\n\n".join([str(turns[-1].tools), *replies])
        is_whole = "100 → 80" in run("onward", "show") and "COST = 80" in (project / "solver.py").read_text()
        has_skill = SKILL.search(turns[0].text)

        run(
            *["claude", "plugin", "uninstall", "onward@onward"]
            if is_plugin
            else ["onward", "install", client, "--undo"]
        )
        is_kept = all(
            b"My own." in path.read_bytes() and b'"-m", "onward"' not in path.read_bytes() for path in settings
        )
        run(*HEADLESS[client], "Lower the cost.")
        is_gone = not has_server(turns[-1]) and not SKILL.search(turns[-1].text)

    facts = {"skill listed": has_skill, "run finished": is_whole, "undone": is_kept and is_gone}
    said = ", ".join(f"{fact}: {'yes' if holds else 'NO'}" for fact, holds in facts.items())
    print(f"{name} {version}: {listed} of {len(TOOLS)} tools listed, {answered} of {len(STEPS)} calls answered, {said}")
    return listed == len(TOOLS) and all(facts.values())


if __name__ == "__main__":
    isolate(sys.argv[1])
    sys.exit(not all([check(each) for each in sys.argv[2:] or [*CLIENTS, "claude", "claude-plugin"]]))  # noqa: C419
