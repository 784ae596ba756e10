"""A job's progress on stderr: a live table in a terminal, and plain lines anywhere else.

Rich is slow to import, so it is imported only when there is a terminal to draw on.
"""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from onward.formats.secrets import redact
from onward.formats.text import one_line, printable
from onward.progress import Progress

if TYPE_CHECKING:
    from rich.live import Live

_COLOURS = {"kept": "bold green", "inconclusive": "cyan", "failed": "red", "refused": "yellow", "discarded": "dim"}
_WIDTH, _WIDER = 10, {"verdict": 12, "gain": 12}


class Display(Progress):
    def __init__(self, *, rows: bool = True) -> None:
        self._shows_rows = rows
        self._live = _live_view() if sys.stderr.isatty() else None
        self._started = time.monotonic()
        self._has_header = False
        self._reported: tuple[str, int] | None = None

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def note(self, text: str) -> None:
        self._print((printable(redact(text)), ""))

    def warn(self, text: str) -> None:
        self._print(("Warning: ", "yellow"), (printable(redact(text)), ""))

    def doing(self, text: str) -> None:
        if self._live:
            from rich.spinner import Spinner
            from rich.text import Text

            minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
            self._live.update(Spinner("dots", Text(f"{minutes}:{seconds:02}  {redact(text)}", "dim")))

    def advance(self, text: str, done: float, total: float) -> None:
        percent = int(100 * done / total)
        step = percent if self._live else percent // 25 * 25
        if self._reported == (text, step):
            return
        self._reported = text, step
        if self._live:
            from rich.progress_bar import ProgressBar
            from rich.table import Table
            from rich.text import Text

            bar = Table.grid(padding=(0, 1))
            bar.add_row(Text(text), ProgressBar(total, done, width=24), f"{percent}%")
            self._live.update(bar)
        else:
            self.note(f"{text}: {step}%")

    def row(self, **cells: str) -> None:
        """The last two cells are prose: the hypothesis, and the reason for its verdict."""
        if not self._shows_rows:
            return
        *short, hypothesis, reason = map(redact, cells.values())
        *names, last, _ = cells
        widths = {name: _WIDER.get(name, _WIDTH) for name in names}
        if not self._has_header:
            self._has_header = True
            self._print(("".join(f"{name:<{width}} " for name, width in widths.items()) + last, "bold"))
        spans = [(f"{cell:<{widths[name]}} ", _COLOURS.get(cell, "")) for name, cell in zip(names, short, strict=True)]
        self._print(*spans, (one_line(hypothesis, 70), ""), (f" ({one_line(reason, 160)})", "dim"), one_row=True)

    def agrees(self, wish: str) -> bool:
        return self.confirm(f"{wish}. That can run a program, send your keys or files elsewhere, or open the sandbox.")

    def confirm(self, question: str) -> bool:
        if not has_user():
            return False
        self.__exit__()
        answer = asks_yes(f"{question}\nAllow it?")  # Unmasked, or a command could hide in what looks like a key.
        self.__enter__()
        return answer

    def _print(self, *spans: tuple[str, str], one_row: bool = False) -> None:
        """A span is a text and its style."""
        with suppress(OSError):  # A log on a full disk or a closed pipe is no reason to end a night's work.
            if self._live:
                from rich.text import Text

                self._live.console.print(
                    Text.assemble(*spans), no_wrap=one_row, overflow="ellipsis" if one_row else None
                )
            else:
                print("".join(text for text, _ in spans), file=sys.stderr, flush=True)


def has_user() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def asks_yes(question: str) -> bool:
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _live_view() -> "Live | None":
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True, highlight=False, markup=False, emoji=False)
    if console.is_dumb_terminal:
        return None
    return Live(console=console, transient=True, refresh_per_second=4, redirect_stdout=False)
