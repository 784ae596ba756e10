"""Decides what a sandboxed command sees of the machine around the project.

The system is read-only. Temporary folders are empty, and sockets are covered. Of the dot-files in the home
folder, where credentials live, only known toolchains and caches are there.
"""

import os
import pwd
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onward.errors import UsageError
from onward.settings import SandboxSettings, user_path
from onward.workspace.git import repository_root
from onward.workspace.sandbox.process import PYTHON

TEMPORARY = (Path("/tmp"), Path("/var/tmp"))
_TOOLCHAINS = """
    .pyenv .rustup .nvm .volta .fnm .bun .deno .sdkman .jdks .asdf .rbenv .ghcup .opam .elan .dotnet .conda
    .pixi .rye .virtualenvs .venv .venvs .nix-profile .python-version .tool-versions .local/bin .local/lib
    .local/include .local/pipx .local/share/uv/python .local/share/uv/tools .local/share/pipx .local/share/mise
    .local/share/pnpm .local/share/virtualenvs .local/share/hatch .local/share/mamba
""".split()
_CACHES = ".cache .cargo .npm .m2 .gradle .ccache .nv .triton .keras .julia .nuget go".split()
_CACHE_VARIABLES = """
    XDG_CACHE_HOME UV_CACHE_DIR HF_HOME HF_HUB_CACHE HF_DATASETS_CACHE TORCH_HOME TRITON_CACHE_DIR CARGO_HOME
    CARGO_TARGET_DIR GOPATH GOCACHE GOMODCACHE GRADLE_USER_HOME CCACHE_DIR NUMBA_CACHE_DIR
""".split()
_LOCKING = ("uv", "pip", "go-build", "ccache", "torch_extensions")
_LOCKING_VARIABLES = ("UV_CACHE_DIR", "GOCACHE", "CCACHE_DIR", "CARGO_TARGET_DIR")
_CREDENTIALS_IN_CACHES = """
    token stored_tokens huggingface/token huggingface/stored_tokens credentials credentials.toml settings.xml
    settings-security.xml gradle.properties NuGet/NuGet.Config mozilla google-chrome chromium thunderbird
""".split()
_SYSTEM_CREDENTIALS = ("/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private")
_NEEDED_UNDER_RUN = ("/run/current-system", "/run/opengl-driver", "/run/nvidia")
_GPUS = ("nvidia*", "dri", "kfd", "dxg", "accel*")


@dataclass(frozen=True)
class Host:
    home: Path | None
    emptied: list[Path]
    """Folders that are replaced by an empty one, besides the home and the temporary ones."""
    readable: list[Path]
    caches: list[Path]
    locking: set[Path]
    """Caches whose tools fail if they cannot write, so that without overlays an empty one serves better."""
    covered: list[Path]
    granted: list[Path]
    writable: list[Path]
    devices: list[Path]
    network: bool


def survey(
    root: Path, settings: SandboxSettings, env: dict[str, str], commands: Iterable[str], private: list[Path]
) -> Host:
    """What is in `private` stays out of sight, such as Onward's own folder with its journal."""
    home = Path(env.get("HOME") or Path.home()).resolve()
    homes = [each for each in dict.fromkeys([home, _account_home()]) if each.is_dir() and each.parent != each]
    emptied = [Path("/run"), *(each for each in homes if each != home)]
    concealed = [*emptied, *homes, *TEMPORARY]

    ordinary = [entry for each in homes for entry in each.iterdir() if entry.name[0] != "." and entry.name != "snap"]
    toolchains = [each / name for each in homes for name in _TOOLCHAINS]
    named = [each for each in _named(root, env, commands, homes) if not each.is_relative_to("/run")]
    needed = [*ordinary, *toolchains, *named, *map(Path, _NEEDED_UNDER_RUN), repository_root(root) or root]
    if settings.network:
        needed.append(Path("/etc/resolv.conf").resolve())
    readable = [
        each
        for each in needed
        if os.path.exists(each)
        and any(each.is_relative_to(folder) for folder in concealed)
        and not any(folder.is_relative_to(each) for folder in concealed)
    ]

    caches = [home / name for name in _CACHES] + [Path(env[name]) for name in _CACHE_VARIABLES if env.get(name)]
    caches = _outermost(each for each in caches if each.is_absolute() and each.is_dir() and each not in concealed)
    secrets = [cache / name for cache in caches for name in _CREDENTIALS_IN_CACHES]
    secrets += [*map(Path, _SYSTEM_CREDENTIALS), *private, *_sockets(), *_env_files_above(root)]
    shown = [*readable, *caches]
    granted, writable = _granted("--readable", settings.readable, root), _granted("--writable", settings.writable, root)
    covered = [
        each
        for each in secrets
        if os.path.exists(each)
        and (any(map(each.is_relative_to, shown)) or not any(map(each.is_relative_to, concealed)))
    ]
    return Host(
        home=home if home in homes else None,
        emptied=emptied,
        # A file that a command names would otherwise be mounted read-only on top of its writable folder.
        readable=_outermost(each for each in readable if not any(map(each.is_relative_to, writable))),
        caches=caches,
        locking={cache / name for cache in caches for name in _LOCKING}
        | {Path(env[name]) for name in _LOCKING_VARIABLES if name in env},
        covered=_outermost(each for each in covered if each not in granted and not each.is_symlink()),
        granted=[each for each in granted if not each.is_relative_to(root)],
        writable=writable,
        devices=[device for pattern in _GPUS for device in Path("/dev").glob(pattern)],
        network=settings.network,
    )


def _account_home() -> Path:
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir).resolve()
    except KeyError:
        return Path("/")


def _named(root: Path, env: dict[str, str], commands: Iterable[str], homes: list[Path]) -> Iterator[Path]:
    """The programs and files that the user's commands evidently use, wherever they are."""
    yield from (PYTHON, Path(sys.base_prefix).resolve(), Path(__file__).resolve().parents[1])
    search_paths = ":".join(env.get(name, "") for name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH"))
    words = (match for each in commands for match in re.findall(r"""["'](/[^"']+)["']|([^\s"'=;&|<>()]+)""", each))
    mentioned = [quoted or bare for quoted, bare in words]
    paths = [Path(os.path.normpath(root / each)) for each in mentioned if each.startswith(("/", "../"))]
    # Commands may come from a stranger's onward.toml, so naming a dot-file does not unlock it.
    paths = [path for path in paths if not _is_dot_file(path, homes) and not _is_dot_file(path.resolve(), homes)]
    paths += [Path(each) for each in search_paths.split(":") if each.startswith("/")]
    pythons = [root / ".venv/bin/python", root / "venv/bin/python", shutil.which("python3", path=env["PATH"])]
    for path in [*paths, *map(Path, filter(None, pythons))]:
        for each in (path, Path(os.path.realpath(path))):
            if path in pythons and not os.access(each, os.X_OK):
                continue
            yield each
            # A program needs the rest of its installation, but ~/.local and the like hold more than that.
            prefix = next((p.parent for p in (each, each.parent) if p.name == "bin"), None)
            if prefix and not (prefix.parent in homes and prefix.name.startswith(".")):
                yield prefix


def _is_dot_file(path: Path, homes: list[Path]) -> bool:
    return any(each.parent in homes and each.name.startswith(".") for each in (path, *path.parents))


def _env_files_above(root: Path) -> list[Path]:
    return [file for parent in root.parents if os.path.isfile(file := parent / ".env")]


def _sockets() -> list[Path]:
    """A read-only mount does not stop a connection to Docker or an SSH agent."""
    with suppress(OSError):
        rows = (line.split(maxsplit=7) for line in Path("/proc/net/unix").read_text(errors="replace").splitlines())
        paths = {Path(os.path.realpath(row[7])) for row in rows if len(row) == 8 and row[7].startswith("/")}
        return [path for path in paths if not path.is_relative_to("/dev")]
    return []


def _granted(flag: str, names: Iterable[str], root: Path) -> list[Path]:
    paths = [(root / user_path(name)).resolve() for name in names]
    if missing := [path for path in paths if not path.exists()]:
        raise UsageError(f"{flag} {missing[0]} does not exist. Create it, or correct the path.")
    return paths


def _outermost(paths: Iterable[Path]) -> list[Path]:
    unique = set(paths)
    return sorted(path for path in unique if unique.isdisjoint(path.parents))
