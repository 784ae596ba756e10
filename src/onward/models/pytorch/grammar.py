"""Holds a reply to a JSON schema."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from llguidance import LLMatcher
from torch import Tensor

from onward.errors import OnwardError
from onward.formats.text import one_line

# As `json.dumps` writes it. With no whitespace to choose, most of a reply follows from the schema and costs no round.
_LAYOUT = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
_LENIENCE = {"lenient": True, "coerce_one_of": True}


class Grammar:
    def __init__(self, vocabulary: Any, schema: dict[str, Any]) -> None:
        self._matcher = LLMatcher(
            vocabulary, LLMatcher.grammar_from_json_schema(schema, _LAYOUT | _LENIENCE), log_level=0
        )
        self._check()

    @property
    def is_complete(self) -> bool:
        return bool(self._matcher.is_stopped())

    def allowed(self) -> bytes:
        """A bit for each token that may come next."""
        return bytes(self._matcher.compute_bitmask())

    def take(self, token_ids: Sequence[int] = ()) -> list[int]:
        """Returns the tokens that have to follow these, and takes them too."""
        self._matcher.consume_tokens(list(token_ids))
        forced: list[int] = self._matcher.compute_ff_tokens()
        self._matcher.consume_tokens(forced)
        self._check()
        return forced

    def _check(self) -> None:
        if self._matcher.is_error():
            raise OnwardError(f"A reply cannot be held to its schema: {one_line(self._matcher.get_error(), 200)}.")


def log_probabilities(logits: Tensor, allowed: Sequence[bytes | None]) -> Tensor:
    """Of each row, among the tokens that were allowed there. The sampler and the loss must agree on this."""
    size, logits = logits.shape[-1], logits.float()
    if any(allowed):
        rows = [
            np.unpackbits(np.frombuffer(bits, np.uint8), count=size, bitorder="little")
            if bits
            else np.ones(size, np.uint8)
            for bits in allowed
        ]
        logits = logits.masked_fill(torch.from_numpy(np.stack(rows) == 0).to(logits.device), -torch.inf)
    return logits.log_softmax(-1)
