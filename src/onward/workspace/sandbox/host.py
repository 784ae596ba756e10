"""Decides what a sandboxed command sees of the machine around the project. Every kind of sandbox enforces this.

The system is read-only. Home folders and temporary folders are empty, but for an allow-list.
"""

import os
import pwd
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from onward.config.settings import SandboxSettings, user_path
from onward.errors import UsageError
from onward.workspace.git import repository_root
from onward.workspace.sandbox import toolchains
from onward.workspace.sandbox.outside import history_of, untracked_secrets

Access = Literal["none", "read", "write"]
TEMPORARY = (Path("/tmp"), Path("/var/tmp"))
_PERSONAL = ("/home", "/root", "/Users", "/mnt/c/Users", "/var/mail", "/run")
_SYSTEM_CREDENTIALS = """
    /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private /etc/krb5.keytab /etc/kubernetes
""".split()
_GPUS = ("nvidia*", "dri", "kfd", "dxg", "accel*")


@dataclass(frozen=True)
class AccessPolicy:
    home: Path | None
    disposable: list[Path]
    """The home folder and a cache folder outside it. They start empty, and what is written there does not last."""
    emptied: list[Path]
    readable: list[Path]
    caches: Mapping[Path, bool]
    """Each with whether it holds downloads. They look writable, and no write reaches the user's."""
    covered: list[Path]
    """Secrets within what is readable."""
    granted: list[Path]
    writable: list[Path]
    devices: list[Path]
    network: bool

    @cached_property
    def rules(self) -> dict[Path, Access]:
        """By real path. The rule for a path is that of its nearest ancestor here."""
        ranks: list[tuple[Iterable[Path], Access]] = [
            ([Path("/"), *self.readable, *self.caches], "read"),
            ([*TEMPORARY, *self.emptied, *self.disposable, *self.covered], "none"),
            (self.granted, "read"),
            (self.writable, "write"),
        ]
        return {path.resolve(): access for paths, access in ranks for path in paths}

    def rules_with(
        self, readable: Iterable[Path], hidden: Iterable[Path], writable: Iterable[Path]
    ) -> dict[Path, Access]:
        """With those for one command's own folders."""
        ranks: list[tuple[Iterable[Path], Access]] = [(readable, "read"), (hidden, "none"), (writable, "write")]
        own = {path: access for paths, access in ranks for path in paths}
        return self.rules | own | dict.fromkeys(self.writable, "write")

    def access(self, path: Path) -> Access:
        return access_by(self.rules, path.resolve())

    def sealed(self, own: Path, covered: Iterable[Path]) -> "AccessPolicy":
        """Without the openings that lead to a lasting effect: the network, servers' sockets and writable paths.

        Only the folder `own` can be written. What is `covered` is out of sight, even if the user has granted it.
        """
        opened = [*self.granted, *self.writable]
        closed = {*covered, *(path for path in opened if path.is_socket())}
        granted = [path for path in opened if not any(map(path.is_relative_to, closed))]
        rest = replace(self, granted=granted, writable=[own], network=False)
        shown = [path for path in closed if rest.access(path) != "none" and not path.is_symlink()]
        return replace(rest, covered=outermost([*self.covered, *shown]))


def access_by(rules: Mapping[Path, Access], path: Path) -> Access:
    return next(rules[each] for each in (path, *path.parents) if each in rules)


def survey(
    root: Path, settings: SandboxSettings, env: Mapping[str, str], commands: Iterable[str], private: list[Path]
) -> AccessPolicy:
    """What is in `private` stays out of sight, such as Onward's own folder with its journal."""
    home = Path(env.get("HOME") or Path.home()).resolve()
    homes = _folders([home, _account_home()])
    disposable = outermost(_folders([home, Path(env.get("XDG_CACHE_HOME") or home)]))
    emptied = [each for each in _folders([*homes, *map(Path, _PERSONAL)]) if each not in disposable]
    concealed = [*emptied, *disposable, *_folders(TEMPORARY)]
    holding = {folder for each in concealed for folder in (each, *each.parents)}

    def is_concealed(path: Path) -> bool:
        return any(map(path.is_relative_to, concealed))

    def can_show(path: Path) -> bool:
        """Not if it holds a home folder, by whatever link."""
        return os.path.exists(path) and path.resolve() not in holding

    granted, writable = _granted("--readable", settings.readable, root), _granted("--writable", settings.writable, root)
    projects = {repository_root(root) or root, *toolchains.editable_installs(root, env, commands)}
    projects = {each for each in projects if can_show(each) and not each.is_relative_to(root)}
    programs = [*toolchains.installed(root, env, commands, _folders([*homes, *emptied]))]
    needed = [*programs, *projects, *filter(None, [history_of(root)])]
    if settings.network:
        needed.append(Path("/etc/resolv.conf"))
    needed = [each for path in needed if can_show(path) for each in (path, path.resolve())]
    readable = [each for each in needed if is_concealed(each) and not each.is_relative_to(root)]

    caches = {path: downloads for path, downloads in toolchains.caches(home, env).items() if can_show(path)}
    secrets = [cache / name for cache in caches for name in toolchains.CREDENTIALS_IN_CACHES]
    secrets += [path for each in projects for path in untracked_secrets(each) if not path.is_relative_to(root)]
    secrets += [*map(Path, _SYSTEM_CREDENTIALS), *private, *_sockets(), *_env_files_around(root, readable)]
    shown = [*readable, *caches, *granted, *writable]
    covered = [
        each
        for each in secrets
        if os.path.exists(each) and (any(map(each.is_relative_to, shown)) or not is_concealed(each))
    ]
    return AccessPolicy(
        home=home if home in homes else None,
        disposable=disposable,
        emptied=emptied,
        # A file that a command names would otherwise be mounted read-only on top of its writable folder.
        readable=outermost(each for each in readable if not any(map(each.is_relative_to, writable))),
        caches={path: caches[path] for path in outermost(caches)},
        covered=outermost(each for each in covered if each not in (*granted, *writable) and not each.is_symlink()),
        granted=[each for each in granted if not each.is_relative_to(root)],
        writable=writable,
        devices=[device for pattern in _GPUS for device in Path("/dev").glob(pattern)],
        network=settings.network,
    )


def outermost(paths: Iterable[Path]) -> list[Path]:
    unique = set(paths)
    return sorted(path for path in unique if unique.isdisjoint(path.parents))


def _folders(paths: Iterable[Path]) -> list[Path]:
    return [each for each in dict.fromkeys(map(Path.resolve, paths)) if os.path.isdir(each) and each.parent != each]


def _account_home() -> Path:
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return Path("/")


def _env_files_around(root: Path, readable: list[Path]) -> list[Path]:
    return [file for folder in (*root.parents, *readable) if os.path.isfile(file := folder / ".env")]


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
