"""`onward install`: gives coding clients the MCP server and the skill, or the hooks, and takes them out again."""

import hashlib
import json
import os
import shlex
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent
from typing import Any

from onward.config.settings import home, user_path
from onward.errors import UsageError
from onward.formats.folders import private_folder
from onward.formats.text import read_bytes, to_text
from onward.servers.hooks import entries
from onward.servers.settings_files import SettingsText, toml_table

SKILL = Path(__file__).with_name("plugin") / "skills/onward/SKILL.md"
_ARGUMENTS = ["-P", "-m", "onward", "mcp"]
"""After this Python's full path, since a client seldom has the user's PATH."""
_FOR_CODEX = """
    ONWARD_HOME ONWARD_AGENT_RUN XDG_DATA_HOME XDG_CACHE_HOME VIRTUAL_ENV CONDA_PREFIX PYTHONPATH NODE_PATH CARGO_HOME
    RUSTUP_HOME GOPATH JAVA_HOME LD_LIBRARY_PATH
""".split()
"""It passes on only the basics. Without these, the tools would find other runs and toolchains than the shell does."""
_LARGEST_SETTINGS = 64 << 20
_HOOK_NOTES = {
    "codex": "Codex runs a hook only once you have trusted it. Start Codex, and enter /hooks.",
    "cursor": "These hooks follow Cursor's documentation, and have never been run in Cursor itself.",
}


@dataclass(frozen=True)
class ClientSetup:
    """Where a coding client keeps its servers, its skills and its hooks."""

    name: str
    title: str
    folder: Path
    settings: Path
    table: str
    entry: dict[str, Any]
    skills: Path
    hooks: Path

    @property
    def skill(self) -> Path:
        return self.skills / "onward/SKILL.md"

    @property
    def is_here(self) -> bool:
        """Cursor is set up only by name, since Onward has never been run with it."""
        is_found = bool(shutil.which(self.name)) or self.folder.is_dir() or self.settings.exists()
        return is_found and self.name != "cursor"


@dataclass
class Installation:
    """What was done for one client."""

    client: ClientSetup
    changes: list[tuple[Path, str]] = field(default_factory=list)
    """Each file, with what happens to it."""
    notes: list[str] = field(default_factory=list)
    error: str | None = None

    def as_json(self) -> dict[str, Any]:
        changes = [{"path": str(path), "change": change} for path, change in self.changes]
        return {"client": self.client.name, "changes": changes, "notes": self.notes, "error": self.error}


def clients() -> list[ClientSetup]:
    def folder(variable: str, usual: Path) -> Path:
        return user_path(os.environ.get(variable) or usual).absolute()

    user, program = Path.home(), {"command": sys.executable, "args": _ARGUMENTS}
    shared = user / ".agents/skills"  # All but Claude Code read it, and would find a skill in their own folder twice.
    claude, state = folder("CLAUDE_CONFIG_DIR", user / ".claude"), folder("CLAUDE_CONFIG_DIR", user) / ".claude.json"
    codex, gemini = folder("CODEX_HOME", user / ".codex"), folder("GEMINI_CLI_HOME", user) / ".gemini"
    opencode = folder("XDG_CONFIG_HOME", user / ".config") / "opencode"
    config = next(opencode.glob("opencode.jsonc"), opencode / "opencode.json")
    forwarding, local = program | {"env_vars": _FOR_CODEX}, {"type": "local", "command": [sys.executable, *_ARGUMENTS]}
    beside_gemini = gemini.with_name(".agents") / "skills"
    stdio, cursor = {"type": "stdio", **program}, user / ".cursor"
    return [
        ClientSetup(
            "claude", "Claude Code", claude, state, "mcpServers", stdio, claude / "skills", claude / "settings.json"
        ),
        ClientSetup(
            "codex", "Codex", codex, codex / "config.toml", "mcp_servers", forwarding, shared, codex / "hooks.json"
        ),
        ClientSetup(
            "gemini",
            "Gemini CLI",
            gemini,
            gemini / "settings.json",
            "mcpServers",
            program,
            beside_gemini,
            gemini / "settings.json",
        ),
        ClientSetup("opencode", "OpenCode", opencode, config, "mcp", local, shared, opencode / "plugins/onward.js"),
        ClientSetup(
            "cursor", "Cursor", cursor, cursor / "mcp.json", "mcpServers", stdio, shared, cursor / "hooks.json"
        ),
    ]


def install(name: str | None, *, undo: bool, dry_run: bool, hooks: Sequence[str] | None = None) -> list[Installation]:
    """For that client, or all that are found. One whose settings cannot be edited is left as it was.

    With `hooks`, which are their options, it is about the hooks alone. Without, undoing takes those out too.
    """
    known = clients()
    names = ", ".join(each.name for each in known)
    chosen = [each for each in known if each.name == name or (name is None and (undo or each.is_here))]
    if not chosen:
        problem = f"There is no client {name!r}" if name is not None else "No coding client was found"
        raise UsageError(f"{problem}. Name one of {names}. For any other, see `onward mcp --help`.")
    files, outcomes = _ClientFiles(dry_run), [Installation(each) for each in chosen]
    for outcome in outcomes:
        client = outcome.client
        path, wanted = client.settings, ""
        try:
            if undo and hooks is None:
                _remove_server(outcome, files)
                others = (each for each in known if each not in chosen and each.skills == client.skills)
                users = [each.title for each in others if _has_server(each)]
                _remove_file(outcome, files, client.skill, _skill(), "skill", users)
            elif hooks is None:
                wanted = f" Or add this yourself:\n{_shown(client)}"
                _add_server(outcome, files)
                _add_file(outcome, files, client.skill, _skill(), "skill")
            path = client.hooks
            if undo:
                _remove_hooks(outcome, files)
            elif hooks is not None:
                _add_hooks(outcome, files, hooks)
        except ValueError as error:
            outcome.error = f"{path} was left as it is, as {error}. Correct it, and try again.{wanted}"
        except UsageError as error:
            outcome.error = str(error)
        except OSError as error:
            outcome.error = f"Cannot write {error.filename or path}: {error.strerror}."
    if not dry_run and (undo or hooks is not None):
        entries.stop_daemon()
    return [each for each in outcomes if name or each.client.name != "cursor" or each.changes]


def describe(outcomes: Sequence[Installation], *, undo: bool, dry_run: bool, hooks: bool) -> Iterator[str]:
    for outcome in outcomes:
        lines = [f"{path}: {change}" for path, change in outcome.changes] + outcome.notes
        lines += [f"Error: {outcome.error}"] if outcome.error else []
        yield outcome.client.title
        yield indent("\n".join(lines) or ("Nothing to take out." if undo else "It is set up already."), "  ")
    if dry_run:
        yield "Nothing was changed, as this was a dry run."
    elif hooks and not undo and any(each.changes for each in outcomes):
        yield "From your agent's next start, its shell and file calls are checked, and recorded on this machine:"
        yield "programs, options, paths and errors, but no output and no file's content. See `onward rules list`."
        yield "`onward install --hooks --undo` takes the hooks out again."
    elif not undo and any(each.changes for each in outcomes):
        yield "Start your agent anew in a project, and ask it to make something faster."
        yield "`onward install --undo` takes all this out again."


class _ClientFiles:
    """Writes whole or not at all, and remembers what it has made, so that undoing removes only that."""

    def __init__(self, dry_run: bool) -> None:
        self._dry_run, self._record = dry_run, home() / "installed.json"
        self._planned: dict[Path, bytes | None] = {}
        self._made: set[str] = set()
        with suppress(OSError, ValueError, TypeError):
            self._made = set(json.loads(self._record.read_bytes()))

    def read(self, path: Path) -> bytes | None:
        if path in self._planned:
            return self._planned[path]
        return read_bytes(path, _LARGEST_SETTINGS) if path.exists() else None

    def has_made(self, thing: object) -> bool:
        return str(thing) in self._made

    def write(self, path: Path, before: bytes | None, data: bytes | None, *made: str) -> None:
        """`None` removes the file. A link stays a link, and a file keeps its mode."""
        if self._dry_run:
            self._planned[path] = data
            return
        target = path.resolve()
        self._remember(self._made | {*made, *(str(each) for each in (path, *path.parents) if not each.exists())})
        if self.read(path) != before:  # Claude Code writes to its file as it runs.
            raise UsageError(f"{path} changed at the last moment. Try again.")
        if data is None:
            path.unlink()
            with suppress(OSError):
                for folder in filter(self.has_made, path.parents):
                    folder.rmdir()
            self._remember(self._made - {str(each) for each in (path, *path.parents) if not each.exists()})
        elif before is not None and not target.stat().st_mode & stat.S_IWUSR:
            raise UsageError(f"{path} is read-only. Make it writable, and try again.")
        else:
            _replace(target, data)

    def _remember(self, made: set[str]) -> None:
        if made != self._made:
            if not self._record.parent.is_dir():
                private_folder(self._record.parent)
            _replace(self._record, json.dumps(sorted(made), indent=0).encode())
            self._made = made


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".onward-") as folder:
        with open(os.open(staged := Path(folder, path.name), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, staged)
        staged.replace(path)


def _add_server(outcome: Installation, files: _ClientFiles) -> None:
    client, before = outcome.client, files.read(outcome.client.settings)
    decoded, place = to_text(before or b""), (client.table, "onward")
    settings = _settings(client, decoded.text)
    entry, made = settings.get(place), [_table_of(client)] * (settings.get(place[:1]) is None)
    if entry is None:
        settings.add(place, client.entry)
        change = f"adds the server\n{_shown(client)}"
    elif not _is_ours(entry):
        outcome.notes.append(f"{client.settings} has your own entry for onward, which stays as it is.")
        return
    elif entry["command"] == client.entry["command"]:
        return
    else:
        settings.change((*place, "command"), client.entry["command"])
        change = f"the server now runs on {sys.executable}"
    files.write(client.settings, before, decoded.encode(settings.text), *made)
    outcome.changes.append((client.settings, change))


def _remove_server(outcome: Installation, files: _ClientFiles) -> None:
    client, before = outcome.client, files.read(outcome.client.settings)
    decoded, place = to_text(before or b""), (client.table, "onward")
    settings = _settings(client, decoded.text)
    if (entry := settings.get(place)) is None:
        return
    if not _is_ours(entry):
        outcome.notes.append(f"{client.settings} has your own entry for onward, which stays as it is.")
        return
    settings.remove(place)
    if settings.get(place[:1]) == {} and files.has_made(_table_of(client)):
        settings.remove(place[:1])
    is_spent = settings.text.strip() in ("", "{}") and files.has_made(client.settings)
    files.write(client.settings, before, None if is_spent else decoded.encode(settings.text))
    outcome.changes.append((client.settings, "removes the server"))


def _add_hooks(outcome: Installation, files: _ClientFiles, options: Sequence[str]) -> None:
    client = outcome.client
    if client.name == "opencode":
        _add_file(outcome, files, client.hooks, entries.plugin(options), "hooks")
        return
    decoded = to_text((before := files.read(client.hooks)) or b"")
    settings, made, shown = SettingsText(decoded.text, is_toml=False), [], []
    if client.name == "cursor" and settings.get(["version"]) is None:
        settings.put(["version"], 1)
        made.append(_key_in(client.hooks, ["version"]))
    for event, item in entries.entries(client.name, options).items():
        place, ((_, hook),) = ("hooks", event), entries.ours([item])
        made += [_key_in(client.hooks, each) for each in (place, place[:1]) if settings.get(each) is None]
        found, earlier = list(entries.ours(items := settings.get(place))), settings.text
        for path, _ in found:  # The user may have changed its matcher or its time-out.
            settings.put((*place, *path, "command"), hook["command"])
        if items is None:
            settings.put(place, [item])
        elif not found:  # At the end, since Codex remembers by their places which hooks are trusted.
            settings.put((*place, len(items) if isinstance(items, list) else 0), item)
        shown += [event] * (settings.text != earlier)
    if shown:
        files.write(client.hooks, before, decoded.encode(settings.text), *made)
        change = f"sets the hooks {', '.join(shown)}\n  + {hook['command']}"
        outcome.changes.append((client.hooks, change))
        outcome.notes += filter(None, [_HOOK_NOTES.get(client.name)])


def _remove_hooks(outcome: Installation, files: _ClientFiles) -> None:
    path = outcome.client.hooks
    if outcome.client.name == "opencode":
        _remove_file(outcome, files, path, entries.plugin([]), "hooks")
        return
    decoded = to_text((before := files.read(path)) or b"")
    if entries.MARK not in decoded.text:
        return
    settings = SettingsText(decoded.text, is_toml=False)
    events = [("hooks", event) for event in settings.get(["hooks"]) or ()]
    for event in events:
        for place, _ in reversed(list(entries.ours(settings.get(event)))):
            is_alone = len(settings.get((*event, place[0], "hooks")) or ()) <= 1
            settings.remove((*event, *place[: 1 if is_alone else None]))
    for key in (*events, ("hooks",), ("version",)):
        is_unused = settings.get(key) in ([], {}) or (key == ("version",) and settings.get(["hooks"]) is None)
        if is_unused and settings.get(key) is not None and files.has_made(_key_in(path, key)):
            settings.remove(key)
    if settings.text != decoded.text:
        is_spent = settings.text.strip() == "{}" and files.has_made(path)
        files.write(path, before, None if is_spent else decoded.encode(settings.text))
        outcome.changes.append((path, "removes the hooks"))


def _add_file(outcome: Installation, files: _ClientFiles, path: Path, data: bytes, what: str) -> None:
    if (before := files.read(path)) == data:
        return
    if before is not None and not files.has_made(_digest(before)):
        outcome.notes.append(f"{path} is not as Onward wrote it, and stays. Remove it to get this version.")
        return
    files.write(path, before, data, _digest(data))
    outcome.changes.append((path, f"adds the {what}" if before is None else f"updates the {what}"))


def _remove_file(
    outcome: Installation, files: _ClientFiles, path: Path, data: bytes, what: str, users: Sequence[str] = ()
) -> None:
    if (before := files.read(path)) is None:
        return
    if users:
        outcome.notes.append(f"{path} stays, for {' and '.join(users)}.")
    elif before != data and not files.has_made(_digest(before)):
        outcome.notes.append(f"{path} is not as Onward wrote it, and stays.")
    else:
        files.write(path, before, None)
        outcome.changes.append((path, f"removes the {what}"))


def _skill() -> bytes:
    command = shlex.join([sys.executable, *_ARGUMENTS[:-1]])
    return SKILL.read_bytes() + f"\nIf `onward` is not on your PATH, write `{command}` in its place.\n".encode()


def _settings(client: ClientSetup, text: str) -> SettingsText:
    return SettingsText(text, is_toml=client.settings.suffix == ".toml")


def _has_server(client: ClientSetup) -> bool:
    with suppress(ValueError, OSError):
        return bool(_settings(client, to_text(client.settings.read_bytes()).text).get((client.table, "onward")))
    return False


def _is_ours(entry: Any) -> bool:
    """On whichever Python. The user may have added to it, as a time-out or a variable."""
    if not isinstance(entry, dict):
        return False
    command = entry.get("command")
    return bool(command) and (command[1:] if isinstance(command, list) else entry.get("args")) == _ARGUMENTS


def _shown(client: ClientSetup) -> str:
    """Only the entry, since the lines around it may hold keys."""
    if client.settings.suffix == ".toml":
        return indent(toml_table((client.table, "onward"), client.entry), "  + ")
    return f'  + "{client.table}": {json.dumps({"onward": client.entry}, ensure_ascii=False)}'


def _table_of(client: ClientSetup) -> str:
    return _key_in(client.settings, [client.table])


def _key_in(path: Path, key: Sequence[str]) -> str:
    return f"{'.'.join(key)} in {path}"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
