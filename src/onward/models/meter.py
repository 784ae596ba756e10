"""Stands between a run and its model: checks the budget, retries, and records each call once."""

import random
from time import sleep, time
from typing import Protocol

from onward.errors import Paused
from onward.journal.records import Reply, Usage
from onward.journal.transcript import Transcript
from onward.models.protocol import Model, Request, Unavailable
from onward.progress import Progress

_LONGEST_BACKOFF = 30
_LONGEST_RETRY_AFTER = 900


class Allowance(Protocol):
    @property
    def seconds_left(self) -> float: ...

    def admit(self, request: Request) -> None:
        """Raise `BudgetReached` if the run cannot afford the request."""

    def charge(self, usage: Usage) -> None: ...


class Metered:
    def __init__(self, model: Model, role: str, transcript: Transcript, budget: Allowance, progress: Progress) -> None:
        self.info = model.info
        self._model = model
        self._role = role
        self._transcript = transcript
        self._budget = budget
        self._progress = progress
        self._paid = transcript.unused_replies(role)

    def reply(self, request: Request) -> Reply:
        for position, (shown, paid) in enumerate(self._paid):
            if shown == [self._transcript.save(message).id for message in request.messages]:
                del self._paid[position]
                return paid
        self._paid.clear()
        started_at = time()
        reply = self._transcript.add_model_call(
            step=self._transcript.steps_so_far() + 1,
            role=self._role,
            model=self.info.name,
            shown=request.messages,
            as_text=request.as_text,
            schemas=request.schemas(),
            reply=self._insist(request),
            started_at=started_at,
        )
        self._budget.charge(reply.usage)
        return reply

    def _insist(self, request: Request) -> Reply:
        failures = 0
        while True:
            self._budget.admit(request)
            try:
                return self._model.reply(request)
            except Unavailable as error:
                wait = error.retry_after
                if wait is None:
                    wait = min(2**failures, _LONGEST_BACKOFF) * random.uniform(0.75, 1)
                failures += 1
                if failures > self.info.retries or wait > _LONGEST_RETRY_AFTER:
                    raise Paused(str(error)) from error
                self._progress.warn(f"{error} Trying again in {wait:.0f} s.")
                sleep(min(wait, max(self._budget.seconds_left, 0)))
