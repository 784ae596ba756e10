"""The comparing step of the repository's action.yml. It has its inputs and the event from GitHub's variables."""

import json
import os
import re
import secrets
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from onward.errors import OnwardError, UsageError
from onward.workspace.git import GitError, git, repository_root, succeeds
from onward.workspace.revisions import resolve

_FLAGS = ("run", "metric", "check", "build", "min-gain", "max-time")


def main() -> int:
    """The exit status is that of `onward compare`."""
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", flush=True)  # What a benchmark prints is no command to the runner.
    try:
        return _compare()
    except OnwardError as error:
        print(error)
        _report_failure(str(error))
        return 2
    finally:
        print(f"::{token}::")


def _compare() -> int:
    folder, flags = Path(os.environ["GITHUB_WORKSPACE"], _input("working-directory")), _flags()
    if repository_root(folder) is None:
        raise UsageError(f"{folder} is not in a git repository. Run actions/checkout first; check working-directory.")
    base = _fetched(folder, _input("base")) if _input("base") else _base_of_the_event(folder)
    # With -I, neither the project's files nor the job's PYTHONPATH can stand in for Onward's modules.
    command = [sys.executable, "-I", "-m", "onward", "compare", base, "HEAD", "--json", "--markdown", *flags]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    print(done.stderr, end="")
    result = {}
    with suppress(ValueError):
        result = json.loads(done.stdout)
    if "verdict" not in result:
        _report_failure(done.stderr or done.stdout)
        return done.returncode or 2
    print(result["markdown"])
    _append("GITHUB_STEP_SUMMARY", result["markdown"])
    outputs = {key: result[key] for key in ("verdict", "baseline", "best", "markdown")}
    outputs |= {"percent": (result["change"] or {}).get("percent", ""), "json": json.dumps(result)}
    for name, value in outputs.items():
        end = secrets.token_hex(16)
        _append("GITHUB_OUTPUT", f"{name}<<{end}\n{value}\n{end}")
    return done.returncode


def _input(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


def _choice(name: str, *allowed: str) -> str:
    if (value := _input(name).lower()) not in ("", *allowed):
        raise UsageError(f"The input {name} cannot be {value!r}: it should be {' or '.join(allowed)}.")
    return value


def _flags() -> list[str]:
    flags = [f"--{name}={_input(name)}" for name in _FLAGS if _input(name)]
    if direction := _choice("direction", "minimize", "maximize"):
        flags.append(f"--{direction}")
    if _choice("fail-if-worse", "true", "false") == "true":
        flags.append("--fail-if-worse")
    try:
        return [*flags, *shlex.split(_input("args"))]
    except ValueError as error:
        raise UsageError(f"Cannot read the input args: {error}. Quote as in a shell.") from None


def _base_of_the_event(folder: Path) -> str:
    """The commit from which HEAD differs by this pull request or push, and by nothing else."""
    name = os.environ.get("GITHUB_EVENT_NAME")
    event: dict[str, Any] = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    if name == "pull_request":
        # A shallow clone hides a commit's parents, but its text still names them.
        header = git(folder, "cat-file", "commit", "HEAD").partition(b"\n\n")[0].decode(errors="replace")
        parents, request = re.findall(r"^parent (\w+)", header, re.MULTILINE), event["pull_request"]
        if parents[1:] == [request["head"]["sha"]]:  # GitHub's trial merge, whose base may be newer than the event's.
            return _fetched(folder, parents[0])
        _unshallow(folder)
        return git(folder, "merge-base", _fetched(folder, request["base"]["sha"]), "HEAD").decode().strip()
    if name == "merge_group":
        return _fetched(folder, event["merge_group"]["base_sha"])
    if name == "push" and event["before"].strip("0"):
        return _fetched(folder, event["before"])
    raise UsageError(f"This {name} event has no commit to compare with. Give the input base, such as main.")


def _fetched(folder: Path, revision: str) -> str:
    """Its commit. A clone that is whole stays whole."""
    if not re.search("[~^]", revision):
        for name in (revision, f"origin/{revision}"):
            with suppress(UsageError):
                return resolve(folder, name)
        depth = ["--depth=1"] if _is_shallow(folder) else []
        # With no colon, the name cannot be a refspec that writes to one of the clone's branches.
        if ":" not in revision and succeeds(
            folder, "fetch", "--no-tags", *depth, "--", "origin", revision.removeprefix("origin/")
        ):
            return resolve(folder, "FETCH_HEAD")
        raise UsageError(
            f"The base {revision!r} is not in the checkout, and cannot be fetched from origin. "
            "Check its name, or give actions/checkout `fetch-depth: 0`."
        )
    _unshallow(folder)
    return resolve(folder, revision)


def _is_shallow(folder: Path) -> bool:
    return git(folder, "rev-parse", "--is-shallow-repository").strip() == b"true"


def _unshallow(folder: Path) -> None:
    try:
        if _is_shallow(folder):
            git(folder, "fetch", "--no-tags", "--unshallow", "origin", resolve(folder, "HEAD"))
    except GitError as error:
        raise UsageError(f"Cannot fetch the history ({error}). Give actions/checkout `fetch-depth: 0`.") from None


def _report_failure(message: str) -> None:
    block = "\n".join(f"    {line}" for line in message.strip()[-8000:].splitlines())  # As code, it holds no markup.
    _append("GITHUB_STEP_SUMMARY", f"### Onward: no verdict\n\n{block}")


def _append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8", errors="replace") as file:
        print(text, file=file)


if __name__ == "__main__":
    sys.exit(main())
