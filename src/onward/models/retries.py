"""Tries a call again, with growing waits, while its failure may pass."""

import math
import random
from collections.abc import Callable
from time import sleep

from onward.errors import Paused
from onward.journal.records import Reply
from onward.models.protocol import Model, Request, Unavailable
from onward.progress import Progress

_LONGEST_BACKOFF = 30
_LONGEST_RETRY_AFTER = 900


def insist(
    model: Model,
    request: Request,
    progress: Progress,
    admit: Callable[[Request], None] = lambda _: None,
    seconds_left: Callable[[], float] = lambda: math.inf,
) -> Reply:
    failures = 0
    while True:
        admit(request)
        try:
            return model.reply(request)
        except Unavailable as error:
            wait = error.retry_after
            if wait is None:
                wait = min(2**failures, _LONGEST_BACKOFF) * random.uniform(0.75, 1)
            failures += 1
            if failures > model.info.retries or wait > _LONGEST_RETRY_AFTER:
                raise Paused(str(error)) from error
            progress.warn(f"{error} Trying again in {wait:.0f} s.")
            sleep(min(wait, max(seconds_left(), 0)))
