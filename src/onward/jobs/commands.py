"""What the text of a user's command, and its output, tell a job."""

import re
from collections.abc import Iterable

from onward.formats.secrets import redact
from onward.formats.text import clip
from onward.workspace.sandbox.process import Outcome

_LOG_CHARS = 16_000


def words(*commands: str | None) -> set[str]:
    """The words of shell commands, among which are the files that they name."""
    found = re.findall(r"""[^\s"'=;&|<>()]+""", " ".join(filter(None, commands)))
    return {word.removeprefix("./") for word in found}


def log_of(outcome: Outcome, secrets: Iterable[str]) -> str:
    """Mostly the end of each stream, and of a progress bar only its last state."""
    log = "\n".join(clip(text, _LOG_CHARS // 2, head=0.25).strip() for text in (outcome.stdout, outcome.stderr))
    return redact("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in log.split("\n")), secrets).strip()
