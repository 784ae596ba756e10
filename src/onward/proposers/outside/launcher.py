"""What the agent can reach: the evaluations' sandbox, with the network and the client's own folders added."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from onward.config import settings as folders
from onward.config.settings import RUN_VARIABLE, CodeSettings, user_path
from onward.errors import UsageError
from onward.formats.secrets import is_secret, learn_variables
from onward.proposers.outside.clients import Client
from onward.workspace.sandbox.host import TEMPORARY, AccessPolicy, survey
from onward.workspace.sandbox.isolation import Isolation
from onward.workspace.sandbox.layouts import ProjectView
from onward.workspace.sandbox.outside import history_of
from onward.workspace.sandbox.process import Launch
from onward.workspace.sandbox.sandbox import STARTUP, Sandbox
from onward.workspace.sandbox.toolchains import named_paths

_FOR_MODELS = re.compile(
    r"(ANTHROPIC|CLAUDE|OPENAI|AZURE_OPENAI|CODEX|GEMINI|OPENCODE|OPENROUTER|OLLAMA)_\w+"
    r"|(GOOGLE|GOOGLE_GENERATIVE_AI|DEEPSEEK|GROQ|MISTRAL|XAI|MOONSHOT|CEREBRAS|TOGETHER|FIREWORKS)_API_KEY"
    r"|AWS_BEARER_TOKEN_BEDROCK|(?i:\w+_proxy)"
)
_NOT_FOR_AGENTS = re.compile(
    r"(ONWARD|GIT|SSH|DBUS|TMUX)\w*|(WAYLAND_)?DISPLAY|XDG_RUNTIME_DIR|TMPDIR|OLDPWD|CLAUDECODE"
)


@dataclass(frozen=True)
class ClientLauncher:
    """How to start the client's command."""

    launch: Launch
    env: Mapping[str, str]
    prompt_file: Path

    @classmethod
    def of(
        cls, client: Client, sandbox: Sandbox, settings: CodeSettings, view: ProjectView, session: Path, run: str
    ) -> Self:
        env = _environment(client, sandbox, settings) | {RUN_VARIABLE: run, "ONWARD_SEED": "1"}
        (session / "tmp").mkdir(parents=True)
        launch, mounts = Launch(view.folder), False
        if settings.agent_sandbox and (backend := sandbox.isolation.backend):
            host = _without(_policy(client, sandbox, settings, env), view)
            isolation = Isolation(sandbox.kind, replace(backend, host=host)).with_home(session / "home")
            home, mounts = isolation.home, isolation.mounts
            assert home
            assert isolation.backend
            home.lay()
            env |= {} if mounts else home.variables(env)
            if host.home and (state := host.home / f".{client.name}.json").is_file():
                shutil.copy(state, home.places[host.home])  # It names MCP servers, so only a copy may change.
            launch = isolation.backend.launch(view, session, False, sandbox.widest_caps(0).memory_mb)
        temporary = Path("/tmp") if mounts else session / "tmp"
        env |= {"TMPDIR": str(temporary), "ONWARD_PROMPT_FILE": str(temporary / "onward-prompt.md")}
        env["PWD"] = str(view.root if mounts else view.folder)  # OpenCode takes it for the project.
        if not mounts:  # An editable install must import from the copy.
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
    private = [folders.home(), *filter(None, [history_of(root)])]  # The history has the secrets unmasked.

    def is_apart(path: Path) -> bool:
        """Only mounts can close a folder within one that is open."""
        holds = any(each.is_relative_to(path) for each in (root, *private)) and not sandbox.isolation.mounts
        return path.exists() and not (holds or any(map(path.resolve().is_relative_to, (root, *private))))

    asked = [(root / user_path(each)).resolve() for each in settings.agent_writable]
    if wrong := [each for each in asked if not is_apart(each)]:
        raise UsageError(f"--agent-writable {wrong[0]} must exist, apart from the project and Onward's own folder.")
    named = [] if client.is_known else [each.resolve() for each in named_paths(root, [client.command])]
    beside = [  # A script that is being tried out keeps its notes beside itself.
        folder
        for folder in (each.parent for each in named)
        if any(each.resolve() in folder.parents for each in TEMPORARY)
        and not any(map(folder.is_relative_to, theirs.readable))
        and folder != theirs.home
    ]
    writable = [each for each in (*client.folders(), *asked, *beside) if is_apart(each)]
    readable = [each for each in (*filter(Path.is_file, named), *_installation(client, env)) if is_apart(each)]
    readable = [each for each in readable if not any(map(each.is_relative_to, writable))]
    opened = {"writable": tuple(map(str, writable)), "readable": (*settings.readable, *map(str, readable))}
    host = survey(root, settings.model_copy(update=opened | {"network": True}), env, settings.commands, private)
    fixed = [each for each in theirs.readable if any(map(each.is_relative_to, host.writable)) and each not in private]
    fixed += [each for each in theirs.writable if not each.is_relative_to(root)]
    # People link these to a folder of dotfiles, so each must be there by both of its names.
    fixed += [each.resolve() for each in client.settings() if each.is_symlink() or sandbox.isolation.mounts]
    fixed += [each for each in client.settings() if sandbox.isolation.mounts and not each.is_symlink()]
    writable = [*host.writable, *(each for each in writable if each not in host.writable)]
    return replace(host, granted=list(dict.fromkeys([*host.granted, *fixed])), writable=writable)


def _without(host: AccessPolicy, view: ProjectView) -> AccessPolicy:
    """A copy leaves out what is hidden, but not what lies beside the project or in a folder that is lent whole."""
    covered = [
        each
        for each in view.hidden
        if not each.is_symlink()
        if not each.is_relative_to(view.root) or any(folder in each.parents for folder in view.lent)
    ]
    granted = [each for each in host.granted if not any(map(each.is_relative_to, covered))]
    return replace(host, covered=[*host.covered, *covered], granted=granted)


def _installation(client: Client, env: Mapping[str, str]) -> Iterator[Path]:
    """What the client's program needs to start, which may lie in the home folder."""
    if certificates := env.get("NODE_EXTRA_CA_CERTS"):
        yield Path(certificates)
    programs = (shutil.which(each.program, path=env["PATH"]) for each in (client, client.fallback) if each)
    for found in filter(None, programs):
        program = Path(found).resolve()
        yield next((each for each in reversed(program.parents) if each.name == "node_modules"), program)
        yield from [venv] if ((venv := Path(found).parent.parent) / "pyvenv.cfg").exists() else []
