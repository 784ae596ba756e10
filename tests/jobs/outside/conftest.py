import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.projects import PYTHON, write

SCRIPT = Path(__file__).with_name("scripted_agent.py")


class ScriptedAgent:
    """Installs the scripted agent as a COMMAND, or under a client's name, and reads what it was asked."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, mode, *moves):
        """Returns the settings that choose it."""
        write(self.folder, {"moves.json": json.dumps(moves), SCRIPT.name: SCRIPT.read_text()})
        python = [sys.executable] if mode == "protocol" else shlex.split(PYTHON)
        command = shlex.join([*python, str(self.folder / SCRIPT.name), mode, str(self.folder)])
        if mode in ("claude", "codex"):
            (write(self.folder, {f"bin/{mode}": f'#!/bin/sh\nexec {command} "$@"\n'}) / "bin" / mode).chmod(0o755)
        named = {"protocol": f"{command} --acp", "plain": command}.get(mode, mode)
        return {"agent": named, "agent_writable": [str(self.folder)]}

    @property
    def turns(self):
        log = self.folder / "turns.jsonl"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    @property
    def prompts(self):
        return [each["prompt"] for each in self.turns]

    @property
    def conversations(self):
        """For each turn, the number of its conversation."""
        names = [each["conversation"] for each in self.turns]
        return [list(dict.fromkeys(names)).index(each) for each in names]

    def wrote(self, name):
        return (self.folder / name).read_text()


@pytest.fixture
def agent(tmp_path, monkeypatch):
    """No client or login of the developer's is in reach."""
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(write(tmp_path / "home", {".ssh/id": "my key"})))
    monkeypatch.setenv("ONWARD_AGENT_TIMEOUT", "60")
    monkeypatch.setenv("PATH", str(tmp_path / "agent/bin"), prepend=":")
    monkeypatch.setattr("onward.proposers.outside.clients._ADAPTERS", {"codex": "adapter"})
    return ScriptedAgent(tmp_path / "agent")


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the driver has waited, which pass at once."""
    asked = []
    monkeypatch.setattr("onward.proposers.outside.driver.sleep", asked.append)
    return asked
