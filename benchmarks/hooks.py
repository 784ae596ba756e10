"""How long a hook takes, and whether real coding clients obey the hooks of `onward install --hooks`.

    python -m benchmarks.hooks [CLIENTS_FOLDER [CLIENT...]]

The model is scripted, so this shows that the parts fit, and nothing about how many calls the rules save.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.coding_clients import CLIENTS, HEADLESS, isolate, scripted
from onward import Rulebook
from onward.servers.hooks import entries, relay
from onward.servers.hooks.protocols import PROTOCOLS
from onward.testing import call
from tests.projects import wait_until, write
from tests.rules.episodes import declare
from tests.servers.test_hooks import NO_FORCE, daemons, event

SHELLS = {
    "claude": lambda line: call("Bash", command=line),
    "codex": lambda line: call("exec_command", cmd=line),
    "gemini": lambda line: call("run_shell_command", command=line),
    "opencode": lambda line: call("bash", command=line, description="Run it"),
}
READS = {"claude": ("Read", "file_path"), "gemini": ("read_file", "file_path"), "opencode": ("read", "filePath")}
APPROVING = HEADLESS | {
    "claude": ["claude", "--allowedTools=Bash", "--print"],
    "codex": [*HEADLESS["codex"], "--dangerously-bypass-hook-trust"],  # In place of the user's review in /hooks.
}
CALLS = 200


def allowing_only(client, program):
    """The client's command and variables, with which it would ask about any other program, and so refuses it."""
    if client == "opencode":
        return HEADLESS[client], {"OPENCODE_PERMISSION": json.dumps({"bash": {"*": "ask", f"{program} *": "allow"}})}
    if client == "gemini":
        return ["gemini", f"--allowed-tools=run_shell_command({program})", "--prompt"], {}
    return ["claude", f"--allowedTools=Bash({program} *)", "--print"], {}


def check(client):
    moves, turns = [], []

    def script(turn):
        turns.extend([turn] * bool(turn.tools))
        return moves[len(turn.results)] if turn.tools and len(turn.results) < len(moves) else "Done."

    with scripted(client, script) as env:
        user = Path(env["HOME"])
        home, project = user / "onward", write(user / "project", {"a.txt": "a"})
        write(user, {"bin/greet3": '#!/bin/sh\ntouch "$1"\n'}).joinpath("bin/greet3").chmod(0o755)
        write(user, {".profile": f"PATH={user}/bin:$PATH\n"})  # Codex starts a login shell.
        env |= {"PWD": str(project), "PATH": f"{user}/bin:{env['PATH']}", "ONWARD_HOME": str(home)}
        env["npm_config_offline"] = "true"  # OpenCode tries to fetch its plugins' library, for over a minute.

        def run(*command, **variables):
            options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 300}
            done = subprocess.run(command, env=env | variables, cwd=project, **options)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        def converse(*steps, way=(APPROVING[client], {})):
            """Returns all that the model was shown."""
            moves[:] = [SHELLS[client](each) if isinstance(each, str) else each for each in steps]
            run(*way[0], "Greet.", **way[1])
            return turns[-1].text

        version = re.search(r"\d[\d.]+", run(client, "--version"))[0]
        installed = json.loads(run("onward", "install", client, "--hooks", "--rulebook", "test", "--json"))
        settings = Path(installed["clients"][0]["changes"][0]["path"])
        reads = [call(tool, **{key: f"{project}/no.txt"}) for tool, key in filter(None, [READS.get(client)])]
        with Rulebook("test", home=home) as book:
            declare(book, user, NO_FORCE)
            converse("greet a.1", "greet3 a.1", "greet b.1", "greet3 b.1", *reads)
            facts = {
                "recorded": [each.outcome for each in book.calls()] == ["error", "ok"] * 2 + ["error"] * len(reads)
            }
            wait_until(lambda: len(book.rules()) == 2)

        shown = converse("touch blocked && git push --force", "greet repaired")
        facts["blocked"] = "This call was not made" in shown and not (project / "blocked").exists()
        if PROTOCOLS[client].can_repair:
            facts["repaired"] = "This call was repaired" in shown and (project / "repaired").exists()
            for program in ("greet", "greet3"):
                converse(f"greet by-{program}", way=allowing_only(client, program))
            facts["approval asked for the repaired call"] = [each.name for each in project.glob("by-*")] == [
                "by-greet3"
            ]
        else:
            facts["advised"] = "this worked: " in shown

        settings.write_text((working := settings.read_text()).replace(relay.__file__, f"/gone{relay.__file__}"))
        converse("greet3 without")
        facts["works with Onward gone"] = (project / "without").exists()
        settings.write_text(working)
        run("onward", "install", client, "--hooks", "--undo")
        wait_until(lambda: not daemons(home))
        facts["undone"] = not settings.exists() or "relay.py" not in settings.read_text()

    print(f"{client} {version}:", ", ".join(f"{fact}: {'yes' if holds else 'NO'}" for fact, holds in facts.items()))
    return all(facts.values())


def time_hooks():
    """From the start of the hook's shell to its end, as a client waits for it."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ONWARD_HOME"] = str(home := Path(folder).resolve())
        with Rulebook("test") as book:
            declare(book, home, NO_FORCE)
        command = entries.entries("claude", ["--rulebook=test"])["PreToolUse"]["hooks"][0]["command"]

        def timed(command, sent=""):
            began = time.perf_counter()
            subprocess.run(command, shell=True, input=sent.encode(), capture_output=True, check=True)
            return 1000 * (time.perf_counter() - began)

        def hook(number, outcome=None):
            return timed(command, event("claude", "Bash", {"command": f"git diff --stat {number}.py"}, outcome))

        first = hook(0)
        before, after = zip(*((hook(each), hook(each, ("output\n" * 300, 0))) for each in range(CALLS)), strict=True)
        empty = [timed(f"{sys.executable} -I -S -c '' || true") for _ in range(20)]
        loading = [timed(f"{sys.executable} -c 'from onward import Rulebook; Rulebook(\"test\")'") for _ in range(5)]
        with Rulebook("test") as book:
            assert len(book.calls(CALLS + 1)) == CALLS
        megabytes = daemons(home)[0].memory_info().rss >> 20
        entries.stop_daemon()
        wait_until(lambda: not daemons(home))
    print(f"the first hook, which starts the daemon: {first:.0f} ms; the daemon then holds {megabytes} MiB")
    series = {"before a call": before, "after it": after, "an empty Python": empty, "loading a rulebook": loading}
    for name, times in series.items():
        print(f"{name}: median {statistics.median(times):.0f} ms of {len(times)}")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        time_hooks()
    else:
        isolate(sys.argv[1])
        sys.exit(not all([check(each) for each in sys.argv[2:] or [*CLIENTS, "claude"]]))  # noqa: C419
