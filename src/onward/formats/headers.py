"""HTTP headers."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks to wait, whether it gives a number or a date."""
    header = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, seconds) if math.isfinite(seconds := float(header)) else None
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return None
