"""`onward ui`."""

from typing import Annotated

from onward.cli import options as o
from onward.errors import UsageError


def command(
    port: Annotated[int | None, o.option("Default: 7683, or any that is free.", "N")] = None,
    browser: Annotated[bool, o.option("Open it in a browser. Default: on.", None, "--browser/--no-browser")] = True,
) -> None:
    """Watch runs, rules and flows on a local web page."""
    import os
    import sys

    from onward.ui.server import opened

    if port is not None and not 0 <= port < 1 << 16:
        raise UsageError("--port goes from 1 to 65535, or is 0 for any that is free.")
    with opened(port) as dashboard:
        print(dashboard.url, flush=True)
        print("The dashboard is at that address until you press Ctrl-C.", file=sys.stderr)
        has_screen = sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}
        if browser and has_screen and sys.stdout.isatty():  # Without one, a text browser would take the terminal.
            dashboard.open_in_browser()
        dashboard.serve()
