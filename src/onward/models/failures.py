"""Says what a provider's exception means for the run: try again, pause, or tell the user what to correct."""

import re

from langchain_core.exceptions import ContextOverflowError

from onward.errors import ContextOverflow, OnwardError, Paused, UsageError
from onward.formats.headers import retry_after
from onward.formats.secrets import redact
from onward.formats.text import one_line
from onward.models.protocol import Unavailable

_OVERFLOW = re.compile(r"exceed\w* .{0,30}context|context (length|size|window)|prompt is too long", re.I)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance|billing", re.I)
_NO_TOOLS = re.compile(r"not support tools|tool.{0,30}(not supported|requires)", re.I)
_IN_TRANSIT = re.compile(r"Connect|Timeout|Transport|JSONDecode")


def explain(error: Exception, model: str, key_variable: str | None, secrets: list[str]) -> OnwardError:
    status = getattr(error, "status_code", None)
    said = one_line(redact(_message(error), secrets), 240).rstrip(".")
    if status in (401, 403):
        return UsageError(f"The key for {model} was refused ({said}). Check {key_variable or 'your key'}.")
    if status == 404:
        return UsageError(f"{model} was not found ({said}). Check the name after --model, and --base-url.")
    if status == 402 or (status in (400, 429) and _NO_CREDIT.search(str(error))):
        return Paused(f"The account for {model} is out of credit ({said}).")
    if is_overflow(error):
        return ContextOverflow(f"The prompt does not fit {model} ({said}). Lower --context-tokens.")
    if _NO_TOOLS.search(said):
        return UsageError(f"{model} takes no tools ({said}). Pass --tool-calls prompted.")
    if (
        getattr(error, "is_retryable", False)
        or (isinstance(status, int) and (status in (408, 409, 429) or status >= 500))
        or is_unreachable(error)
    ):
        return Unavailable(
            f"{model} is not answering ({said}).", retry_after(getattr(getattr(error, "response", None), "headers", {}))
        )
    if isinstance(error, TypeError) or status in (400, 422):
        return UsageError(f"{model} refused the request ({said}). Check --model and --model-option.")
    return OnwardError(f"The call to {model} failed ({said}). Check --model and --base-url.")


def is_overflow(error: Exception) -> bool:
    """By its words too, since LangChain does not know the errors of llama.cpp and other servers."""
    by_words = getattr(error, "status_code", None) != 429 and _OVERFLOW.search(_message(error)[:1000])
    return isinstance(error, ContextOverflowError | ContextOverflow) or bool(by_words)


def is_unreachable(error: Exception) -> bool:
    """Each client has its own classes for a broken connection, but they agree on the names."""
    return any(_IN_TRANSIT.search(kind.__name__) for kind in type(error).__mro__)


def _message(error: Exception) -> str:
    body = getattr(error, "body", None)
    if isinstance(body, dict):
        body = body.get("error", body)
    if isinstance(body, dict) and body.get("message"):
        return str(body["message"])
    return str(error) or type(error).__name__
