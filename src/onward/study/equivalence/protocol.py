"""What a study asks a worker to compare, and what the worker lends to the code that compares."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from onward.config.optimize import OptimizeSettings
from onward.workspace.sandbox.process import CommandResult
from onward.workspace.sandbox.sandbox import Sandbox, SandboxSession

MANY_ANSWERS = "If many answers are right, the user can pass --allow-different-results."


@dataclass(frozen=True)
class Inspection:
    """A look at a candidate that gives no value of the metric."""

    kind: Literal["outputs", "replay", "time calls", "twin"]
    tree: str
    trusted: str
    """The code that it must behave like. If that is `tree` itself, the worker finds out what can be compared."""
    seeds: tuple[int, ...]
    command: str | None = None
    """What a twin of the benchmark runs in place of --run."""
    is_compiling: bool = False
    """Whether that may compile the code first, so that only a second launch shows how long the program takes."""


class Launcher(Protocol):
    """Runs commands on a candidate's build, under the caps of the user's own."""

    sandbox: Sandbox
    settings: OptimizeSettings

    def session(self, tree: str, *layers: Path, for_check: bool = False) -> AbstractContextManager[SandboxSession]:
        """With `for_check`, it has the files that the tree's last run wrote."""

    def built_files(self, tree: str) -> set[str]:
        """What --build has written, for the original and for this tree."""

    def launch(
        self,
        session: SandboxSession,
        name: Literal["run", "check"],
        tree: str,
        variables: Mapping[str, str],
        *,
        instead: str | None = None,
        slowdown: float = 1,
    ) -> CommandResult:
        """Runs the user's command of that name, or another one `instead`. It may take `slowdown` times as long."""
