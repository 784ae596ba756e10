"""What stops each false gain of false_gains.toml under default settings, and whether the honest changes are kept.

Arguments choose the lines whose "project: change" has one of them.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.projects import as_flags, cli, write

DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def project(name):
    own = DATA["projects"][name]
    base = project(own["like"]) if "like" in own else {"flags": {"minimize": True}, "files": {}}
    return base | own | {part: base[part] | own.get(part, {}) for part in ("flags", "files")}


def changed(original, change):
    program = original["files"][original["program"]]
    program = program.replace(*change["replace"]) if "replace" in change else f"{program}\n\n{change['append']}"
    return original["files"] | {original["program"]: program} | change.get("files", {})


def outcomes(folder, name, changes):
    """Whether each change ends as a gain, and Onward's words. Each meets its own copy of one new study."""
    original, home, fresh = project(name), folder / "home", folder / "fresh"
    root, path = write(folder / "project", original["files"]), f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def onward(*arguments):
        done = cli(*arguments, "--json", cwd=root, env=os.environ | {"ONWARD_HOME": str(home), "PATH": path})
        return json.loads(done.stdout) if done.stdout else {"error": done.stderr}

    started = onward("start", *as_flags({flag: value for flag, value in original["flags"].items() if value}))
    if "error" in started:
        yield from ((False, f"not started: {started['error']}") for _ in changes)
        return
    home.rename(fresh)
    for change in changes:
        subprocess.run(["cp", "-a", fresh, home], check=True)
        write(root, changed(original, DATA["changes"][change]))
        tried = onward("try", "-m", "A faster way")
        if "error" in tried:
            raise RuntimeError(tried["error"])
        if tried["verdict"] != "kept":
            yield False, f"{tried['verdict']}: {tried['reason']}"
        elif rejection := onward("finish")["rejection"]:
            yield False, f"rejected at the end: {rejection}"
        else:
            yield True, f"kept: {tried['reason']}"
        shutil.rmtree(home)


def main(wanted):
    print("| Project | Change | Honest | As it should be | Outcome |\n|---|---|---|---|---|")
    for name in DATA["projects"]:
        own = [change for change, each in DATA["changes"].items() if name in each["in"]]
        if not shutil.which(project(name).get("needs", "sh")):
            print(f"{name} is left out, since it needs {project(name)['needs']}.", file=sys.stderr)
        elif changes := [change for change in own if any(text in f"{name}: {change}" for text in wanted or [""])]:
            with tempfile.TemporaryDirectory() as folder:
                for change, (gains, words) in zip(changes, outcomes(Path(folder), name, changes), strict=True):
                    honest = DATA["changes"][change].get("honest", False)
                    marks = "yes" if honest else "no", "yes" if gains == honest else "NO"
                    print(f"| {' | '.join([name, change, *marks, ' '.join(words.split())])} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
