"""Samples where in the project a Python process spends its CPU time, and reports it on stderr at exit."""

from __future__ import annotations

import atexit
import json
import os
import signal
from collections import Counter
from types import FrameType

_INTERVAL_SECONDS = 0.002
_DEEPEST = 8
_MOST_STACKS = 200


def install(root: str) -> None:
    stacks: Counter[tuple[tuple[str, int], ...]] = Counter()
    stderr = os.dup(2)  # Test runners redirect the real one.
    prefix = root + os.sep

    def sample(_: int, frame: FrameType | None) -> None:
        stack: list[tuple[str, int]] = []
        while frame and len(stack) < _DEEPEST:
            file = os.path.abspath(frame.f_code.co_filename)
            if file.startswith(prefix) and "site-packages" not in file:
                stack.append((file[len(prefix) :], frame.f_lineno or frame.f_code.co_firstlineno))
            frame = frame.f_back
        stacks[tuple(stack)] += 1

    def report() -> None:
        signal.setitimer(signal.ITIMER_PROF, 0)
        os.write(stderr, f"\nONWARD_PROFILE {json.dumps(stacks.most_common(_MOST_STACKS))}\n".encode())

    signal.signal(signal.SIGPROF, sample)
    signal.siginterrupt(signal.SIGPROF, False)
    signal.setitimer(signal.ITIMER_PROF, _INTERVAL_SECONDS, _INTERVAL_SECONDS)
    atexit.register(report)
