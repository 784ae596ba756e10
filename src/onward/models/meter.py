"""Stands between a run and its model: checks the budget, retries, and records each call once."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from time import sleep, time

from onward.errors import Paused
from onward.journal.records import Reply, Usage
from onward.journal.transcript import Transcript
from onward.models.protocol import Model, ModelInfo, Request, Unavailable
from onward.progress import Progress

_LONGEST_BACKOFF = 30
_LONGEST_RETRY_AFTER = 900


@dataclass(frozen=True)
class Metered:
    model: Model
    role: str
    transcript: Transcript
    admit: Callable[[Request], None]
    """Raises `BudgetReached` if the run cannot afford the request."""
    charge: Callable[[Usage], None]
    progress: Progress

    @property
    def info(self) -> ModelInfo:
        return self.model.info

    def reply(self, request: Request) -> Reply:
        step = self.transcript.steps_so_far() + 1
        if paid := self.transcript.paid_reply(step, self.role, request.messages):
            return paid
        started_at = time()
        reply = self.transcript.add_model_call(
            step=step,
            role=self.role,
            model=self.info.name,
            shown=request.messages,
            schemas=request.schemas(),
            reply=self._insist(request),
            started_at=started_at,
        )
        self.charge(reply.usage)
        return reply

    def _insist(self, request: Request) -> Reply:
        failures = 0
        while True:
            self.admit(request)
            try:
                return self.model.reply(request)
            except Unavailable as error:
                wait = error.retry_after
                if wait is None:
                    wait = min(2**failures, _LONGEST_BACKOFF) * random.uniform(0.75, 1)
                failures += 1
                if failures > self.info.retries or wait > _LONGEST_RETRY_AFTER:
                    raise Paused(str(error)) from error
                self.progress.warn(f"{error} Trying again in {wait:.0f} s.")
                sleep(wait)
