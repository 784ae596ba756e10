"""What a run has spent, and whether it may spend more."""

import math
import time

from onward.errors import BudgetReached
from onward.journal.records import Usage
from onward.memory.tokens import request_tokens
from onward.models.protocol import ModelInfo, Request
from onward.progress import Progress
from onward.settings import Limits

DEFAULT_CONTEXT_TOKENS = 32_000
DEFAULT_MAX_COST = 10.0
DEFAULT_TOKEN_BUDGET = 3_000_000


class Budget:
    def __init__(self, limits: Limits, model: ModelInfo, usage: Usage, seconds: float) -> None:
        """`usage` and `seconds` are what the run has spent before."""
        self.limits = limits
        self.usage = usage
        self.other_cost = 0.0
        """Dollars that were not spent on the model."""
        self.ceiling = min(limits.context_tokens or DEFAULT_CONTEXT_TOKENS, model.window or 1 << 30)
        self._model = model
        self._started = time.monotonic() - seconds
        self._longest_reply = 0
        self._admitted_at = time.monotonic()
        self.call_seconds = 0.0
        """How long the latest model call took."""

        uncapped = limits.max_cost is None and limits.token_budget is None
        self.max_cost = DEFAULT_MAX_COST if model.price and uncapped else limits.max_cost
        unpriced = model.billed and not model.price
        self.token_budget = DEFAULT_TOKEN_BUDGET if unpriced and limits.token_budget is None else limits.token_budget

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def seconds_left(self) -> float:
        return (self.limits.max_time or math.inf) - self.seconds

    @property
    def dollars_left(self) -> float:
        cap = math.inf if self.max_cost is None else self.max_cost
        return cap - (self.usage.cost_usd or 0) - self.other_cost

    def describe(self) -> str:
        caps = []
        if self.max_cost is not None:
            caps.append(f"${self.max_cost:g} (--max-cost)")
        if self.token_budget is not None:
            caps.append(f"{self.token_budget:,} tokens (--token-budget)")
        return f"with {self._model.name}" + (f", capped at {' and '.join(caps)}" if caps else "")

    def warn_if_unpriced(self, progress: Progress) -> None:
        wanted = self._model.billed or self.max_cost is not None
        if wanted and not self._model.price and not self._model.name.startswith(("local:", "ollama:")):
            progress.warn(
                f"No price is known for {self._model.name}, so its calls do not count toward --max-cost. "
                "Give one with --price IN,OUT, in dollars per million tokens."
            )

    def charge(self, usage: Usage) -> None:
        self.usage += usage
        self.call_seconds = time.monotonic() - self._admitted_at
        self._longest_reply = max(self._longest_reply, usage.output_tokens)

    def admit(self, request: Request) -> None:
        """Refuse a call that would pass a limit if nothing were cached and its reply were the longest so far."""
        expected = Usage(uncached_tokens=request_tokens(request), output_tokens=self._longest_reply)
        self._admitted_at = time.monotonic()
        if self.seconds_left <= 0:
            raise BudgetReached("--max-time is spent")
        if self.token_budget is not None and (self.usage + expected).total_tokens > self.token_budget:
            raise BudgetReached("--token-budget is spent")
        if (self._model.price(expected) if self._model.price else 0) > self.dollars_left:
            raise BudgetReached("--max-cost is spent")
