"""Reads and edits one entry of a coding client's settings, in JSON or TOML, and leaves the rest as it was written."""

import json
import re
import tomllib
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from onward.formats import jsonc
from onward.formats.jsonc import JsonPath

_HEADER = re.compile(r"\s*\[\[?([^\]]+)\]\]?\s*(#.*)?\s*")


class SettingsText:
    """Each edit is read back. One that would change anything else raises `ValueError`, as a broken file does."""

    def __init__(self, text: str, is_toml: bool) -> None:
        self.text, self._is_toml = text, is_toml
        self._values = self._read(text)
        self._newline = "\r\n" if "\r\n" in text else "\n"

    def get(self, path: JsonPath) -> Any:
        value: Any = self._values
        for key in path:
            members = dict(enumerate(value)) if isinstance(value, list) else value
            value = members.get(key) if isinstance(members, dict) else None
        return value

    def add(self, path: JsonPath, entry: Mapping[str, object]) -> None:
        self._become(self.text + self._table(path, entry) if self._is_toml else self._json(path, entry), path, entry)

    def put(self, path: JsonPath, value: object) -> None:
        """For JSON. A place just past the end of a list adds an item."""
        self._become(self._json(path, value), path, value)

    def change(self, path: JsonPath, value: object) -> None:
        """For a key that the entry has."""
        if self._is_toml:
            own = re.compile(rf"^(\s*{path[-1]}\s*=\s*)(\"(\\.|[^\"\\])*\"|'[^']*')")
            new = json.dumps(value, ensure_ascii=False)
            lines = self._lines(path[:-1])
            text = "".join(own.sub(lambda old: old[1] + new, line) if is_in else line for line, is_in in lines)
        self._become(text if self._is_toml else self._json(path, value), path, value)

    def remove(self, path: JsonPath) -> None:
        if not self._is_toml:
            text = jsonc.without_member(self.text, path)
        elif self.text.endswith(table := self._table(path, self.get(path))):
            text = self.text.removesuffix(table)
        else:
            text = "".join(line for line, is_in in self._lines(path) if not is_in or line.strip()[:1] in "#")
        self._become(text, path, None)

    def _json(self, path: JsonPath, value: object) -> str:
        return jsonc.with_member(self.text, path, value)

    def _table(self, path: JsonPath, entry: Mapping[str, object]) -> str:
        return f"\n{toml_table(path, entry)}\n".replace("\n", self._newline)

    def _lines(self, table: JsonPath) -> list[tuple[str, bool]]:
        """Each with whether it is in that table, or in one below it."""
        lines, is_in = [], False
        for line in self.text.splitlines(keepends=True):
            if header := _HEADER.fullmatch(line):
                is_in = [each.strip(" \t\"'") for each in header[1].split(".")][: len(table)] == list(table)
            lines.append((line, is_in))
        return lines

    def _read(self, text: str) -> dict[str, Any]:
        try:
            return tomllib.loads(text) if self._is_toml else jsonc.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"it is not valid TOML: {error}") from None

    def _become(self, text: str, path: JsonPath, value: object) -> None:
        unusual = ValueError(f"{path[0]} is written in a form that Onward cannot edit")
        expected = deepcopy(self._values)
        holder: Any = expected
        for key in path[:-1]:
            holder = holder[key] if isinstance(key, int) else holder.setdefault(key, {})
            if not isinstance(holder, dict | list):
                raise unusual
        if isinstance(holder, list) != isinstance(path[-1], int):
            raise unusual
        if value is None:
            del holder[path[-1]]
        elif path[-1] == len(holder):
            holder.append(value)
        else:
            holder[path[-1]] = value
        try:
            values = self._read(text)
        except ValueError:
            raise unusual from None
        if expected not in (values, {path[0]: {}} | values):  # In TOML, a table goes with the last one in it.
            raise unusual
        self.text, self._values = text, values


def toml_table(path: JsonPath, entry: Mapping[str, object]) -> str:
    """For texts, numbers and lists of them, which JSON and TOML write alike."""
    lines = (f"{key} = {json.dumps(each, ensure_ascii=False, default=str)}" for key, each in entry.items())
    return "\n".join([f"[{'.'.join(map(str, path))}]", *lines])
