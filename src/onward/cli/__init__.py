"""The command line. Commands import what is heavy only when they run, so that `--help` is quick."""

import gc
import signal
import sys
import traceback
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from onward.cli.usage import LazyCommands
from onward.errors import OnwardError, Paused

_COMMANDS = {
    "optimize": "jobs:optimize",
    "start": "study:start",
    "try": "study:try_",
    "profile": "study:profile",
    "restore": "study:restore",
    "finish": "study:finish",
    "harness": "study:harness",
    "compare": "compare:command",
    "fix": "jobs:fix",
    "research": "jobs:research",
    "ask": "ask:command",
    "install": "servers:install",
    "mcp": "servers:mcp",
    "guard": "servers:guard",
    "proxy": "proxy:command",
    "init": "jobs:init",
    "ui": "servers:ui",
    "runs": "runs:runs",
    "show": "runs:show",
    "diff": "patches:diff",
    "apply": "patches:apply",
    "resume": "runs:resume",
    "tell": "runs:tell",
    "export": "records:export",
    "delete": "records:delete",
    "flow": "flow:app",
    "train": "train:app",
    "rules": "rules:app",
    "energy": "energy:app",
}


class _LazyGroup(TyperGroup):
    def __init__(self, **attributes: Any) -> None:
        attributes["commands"] = LazyCommands(_COMMANDS)
        super().__init__(**attributes)


app = typer.Typer(
    cls=_LazyGroup,
    help="LLM agents that work for hours, with flat cost per step and results checked by code.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


class Interrupted(BaseException):
    """Stands for Ctrl-C and SIGTERM. Typer would swallow a `KeyboardInterrupt`, and the run's id with it."""

    run: str | None = None


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"onward {version('onward')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    from onward.config.settings import APPLYING, home

    if any((home() / APPLYING).glob("*.*")):
        from onward.cli.display import Display
        from onward.workspace.transaction import recover

        recover(home(), Display())


def main() -> None:
    gc.set_threshold(10_000)  # Imports make many objects and no garbage.
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, _interrupt)
    try:
        _run()
    except Interrupted as error:
        _leave(130, "Interrupted." + (f" Continue with `onward resume {error.run}`." if error.run else ""))
    except Paused as error:
        _leave(error.exit_status, f"Paused: {error} Continue with `onward resume {error.run}`.")
    except OnwardError as error:
        _leave(error.exit_status, f"Error: {error}")
    except OSError as error:
        _leave(1, f"Error: {error.strerror or error}" + (f": {error.filename}." if error.filename else "."))
    except Exception:
        _leave(1, traceback.format_exc().rstrip())
    finally:
        gc.freeze()  # The process ends, so a last collection would only take time.


def _run() -> None:
    try:
        app(prog_name="onward")
    except Exception:
        from onward.config.settings import home
        from onward.formats.folders import naming_full_disk

        with naming_full_disk(home()):
            raise


def _interrupt(*_: object) -> NoReturn:
    raise Interrupted


def _leave(status: int, message: str) -> NoReturn:
    from onward.formats.secrets import redact
    from onward.formats.text import printable

    print(printable(redact(message)), file=sys.stderr)
    sys.exit(status)
