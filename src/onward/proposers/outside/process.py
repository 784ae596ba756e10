"""The agent's process: what it can reach, and how it is kept still while a candidate is timed."""

import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from onward.config import settings as folders
from onward.config.settings import CodeSettings, user_path
from onward.errors import UsageError
from onward.formats.secrets import is_secret, learn_variables
from onward.formats.text import without_colour
from onward.proposers.outside.clients import Client
from onward.workspace.sandbox.host import TEMPORARY, AccessPolicy, survey
from onward.workspace.sandbox.isolation import Isolation
from onward.workspace.sandbox.layouts import ProjectView
from onward.workspace.sandbox.outside import history_of
from onward.workspace.sandbox.process import PYTHON, SUPERVISOR, Launch, shell
from onward.workspace.sandbox.sandbox import STARTUP, Sandbox
from onward.workspace.sandbox.toolchains import named_paths

RUN_VARIABLE = "ONWARD_AGENT_RUN"
"""Tells Onward's own MCP server, if the client starts it, to offer no study of its own."""
_FOR_MODELS = re.compile(
    r"(ANTHROPIC|CLAUDE|OPENAI|AZURE_OPENAI|CODEX|GEMINI|OPENCODE|OPENROUTER|OLLAMA)_\w+"
    r"|(GOOGLE|GOOGLE_GENERATIVE_AI|DEEPSEEK|GROQ|MISTRAL|XAI|MOONSHOT|CEREBRAS|TOGETHER|FIREWORKS)_API_KEY"
    r"|AWS_BEARER_TOKEN_BEDROCK|(?i:\w+_proxy)"
)
_NOT_FOR_AGENTS = re.compile(
    r"(ONWARD|GIT|SSH|DBUS|TMUX)\w*|(WAYLAND_)?DISPLAY|XDG_RUNTIME_DIR|TMPDIR|(OLD)?PWD|CLAUDECODE"
)
_ERROR_BYTES, _GRACE_SECONDS = 4000, 2


@dataclass(frozen=True)
class Launcher:
    """Starts the client in a sandbox like the evaluations', but with the network and the client's own folders."""

    launch: Launch
    env: Mapping[str, str]
    prompt_file: Path

    @classmethod
    def of(
        cls, client: Client, sandbox: Sandbox, settings: CodeSettings, view: ProjectView, session: Path, run: str
    ) -> "Launcher":
        env = _environment(client, sandbox, settings) | {RUN_VARIABLE: run}
        (session / "tmp").mkdir(parents=True)
        isolation, launch = Isolation("plain"), Launch(view.folder)
        if settings.agent_sandbox and (backend := sandbox.isolation.backend):
            isolation = Isolation(sandbox.kind, replace(backend, host=_policy(client, sandbox, settings, env)))
            if isolation.home:
                isolation = isolation.with_home(session / "home")
            assert isolation.backend
            if isolation.home:
                isolation.home.lay()
                env |= {} if isolation.mounts else isolation.home.variables(env)
            launch = isolation.backend.launch(view, session, False, sandbox.widest_caps(0).memory_mb)
        temporary = Path("/tmp") if isolation.mounts else session / "tmp"
        env |= {"TMPDIR": str(temporary), "ONWARD_PROMPT_FILE": str(temporary / "onward-prompt.md")}
        if not isolation.mounts:  # An editable install must import from the copy.
            env |= {"ONWARD_ORIGINAL": str(view.root), "ONWARD_COPY": str(view.folder)}
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), env.get("PYTHONPATH")]))
        return cls(launch, env, session / "tmp/onward-prompt.md")

    def write_prompt(self, prompt: str) -> None:
        """The agent can write to that folder, so a link that it has left there must not be followed."""
        with tempfile.NamedTemporaryFile(dir=self.prompt_file.parent.parent, delete=False) as file:
            file.write(prompt.encode(errors="replace"))
        os.replace(file.name, self.prompt_file)


def _environment(client: Client, sandbox: Sandbox, settings: CodeSettings) -> dict[str, str]:
    """Of the user's secrets, only the keys of models' providers and those that are named."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not _NOT_FOR_AGENTS.fullmatch(name) and (_FOR_MODELS.fullmatch(name) or not is_secret(name, value))
    }
    for name in settings.agent_env:
        if name not in os.environ:
            raise UsageError(f"--agent-env {name.partition('=')[0]} must name a variable that is set. Export it.")
        env[name] = os.environ[name]
    learn_variables((name, env[name]) for name in settings.agent_env)
    return env | sandbox.env | dict(client.variables)


def _policy(client: Client, sandbox: Sandbox, settings: CodeSettings, env: Mapping[str, str]) -> AccessPolicy:
    """Nothing that an evaluation reads can be written, not even what --writable opens to the evaluations."""
    root, theirs = sandbox.project.root, sandbox.host
    named = [(root / user_path(each)).resolve() for each in settings.agent_writable]
    for path in named:
        if not path.exists() or path.is_relative_to(root) or path.is_relative_to(folders.home()):
            raise UsageError(f"--agent-writable {path} must exist, outside the project and Onward's own folder.")
    if not client.is_known:  # A script that is being tried out keeps its notes beside itself.
        beside = (path.resolve().parent for path in named_paths(root, [client.command]))
        named += [each for each in beside if each.is_dir() and not set(TEMPORARY).isdisjoint(each.parents)]
    named = [each for each in named if not each.is_relative_to(root)]
    opened = {"network": True, "writable": tuple(map(str, [*client.folders(), *named]))}
    private = [folders.home(), *filter(None, [history_of(root)])]  # The history has the secrets unmasked.
    host = survey(root, settings.model_copy(update=opened), env, [*settings.commands, client.command], private)
    fixed = [each for each in (*theirs.readable, *theirs.writable) if not each.is_relative_to(root)]
    fixed = [each for each in fixed if each in theirs.writable or any(map(each.is_relative_to, host.writable))]
    fixed += client.settings() if sandbox.isolation.mounts else []
    return replace(host, granted=[*host.granted, *(each for each in fixed if each not in private)])


class AgentProcess:
    """It runs under the supervisor, which ends all its descendants when it ends, and when Onward does."""

    def __init__(self, launcher: Launcher, command: str) -> None:
        launch, self._marker = launcher.launch, launcher.env[RUN_VARIABLE]
        (report, to_report), (its_input, to_input) = os.pipe(), os.pipe()
        self._report, self.stdin = open(report, "rb"), open(to_input, "wb")  # noqa: SIM115
        script = f"exec <&{its_input} {its_input}<&-\n{command}"  # The supervisor's own input is its lifeline.
        policy = [launch.landlock_policy] if launch.landlock_policy else []
        try:
            self._process = subprocess.Popen(
                [*launch.prefix, PYTHON, "-I", "-S", SUPERVISOR, str(to_report), shell(), script, *policy],
                cwd=launch.folder,
                env=launcher.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[to_report, its_input],
                start_new_session=True,
            )
        finally:
            os.close(to_report)
            os.close(its_input)
        assert self._process.stdout
        self.stdout = self._process.stdout
        self.status: int | None = None
        self._wrappers, self._errors = launch.wrappers, b""
        self._frozen: list[psutil.Process] = []
        self._listener = threading.Thread(target=self._keep_errors, daemon=True)
        self._listener.start()

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    @property
    def errors(self) -> str:
        """The end of its stderr."""
        return without_colour(self._errors.decode(errors="replace")).strip()

    def freeze(self) -> None:
        """Stop it and all that it has started, until `thaw`. What it has left in the background is ended."""
        for each in (process for top in self._children()[1:] for process in _family(top)):
            with suppress(psutil.Error):
                each.kill()
        # One may start another while it is being stopped.
        while running := [each for top in self._children() for each in _family(top) if each not in self._frozen]:
            for each in running:
                with suppress(psutil.Error):
                    each.suspend()
            self._frozen += running

    def thaw(self) -> None:
        while self._frozen:
            with suppress(psutil.Error):
                self._frozen.pop().resume()

    def close(self) -> None:
        if self._report.closed:
            return
        assert self._process.stdin
        family = [each for top in self._children() for each in _family(top)]
        self._process.stdin.close()
        try:
            self._process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        for each in family:  # For systems without subreapers.
            with suppress(psutil.Error):
                each.kill()
        self._listener.join(_GRACE_SECONDS)
        with self._report:
            found = re.match(rb"status=(-?\d+)", self._report.read())
        self.status = int(found[1]) if found else None

    def ending(self) -> str:
        """Close it, and say how it ended."""
        self.close()
        if self.status is None:
            return "was killed"
        return f"was ended by signal {-self.status}" if self.status < 0 else f"exited with status {self.status}"

    def _children(self) -> list[psutil.Process]:
        """The supervisor's: first the client, and then the orphans that it has adopted."""
        found: list[psutil.Process] = []
        with suppress(psutil.Error):
            found = [] if self.has_ended else [psutil.Process(self._process.pid)]
            for _ in range(self._wrappers + 1):
                found = [child for each in found for child in each.children()]
            found.sort(key=lambda each: (each.create_time(), each.pid))
        if sys.platform != "linux":  # There orphans go to process 1, and only their variables give them away.
            everyone = psutil.process_iter(["ppid", "environ"])
            orphans = (each for each in everyone if each.info["ppid"] == 1)
            found += [each for each in orphans if (each.info["environ"] or {}).get(RUN_VARIABLE) == self._marker]
        return found

    def _keep_errors(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while chunk := os.read(stream.fileno(), 1 << 16):
                self._errors = (self._errors + chunk)[-_ERROR_BYTES:]


def _family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []
