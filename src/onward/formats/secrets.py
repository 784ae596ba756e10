"""Recognises secrets, to keep them out of the journal, the terminal and evaluated code."""

import os
import re
from collections.abc import Iterable

_SECRET_NAME = re.compile(
    r"(^|[_.-])(api_?key|key|token|secret|password|passwd|credentials?|auth|authorization|cookie)($|[_.-])",
    re.IGNORECASE,
)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s:@]{0,256}:[^/\s@]{1,1024}@")
_QUERY_NAME = re.compile(r"[?&]([\w.-]{1,64})=")
_SHORTEST = 8  # Shorter values, such as "1" or "true", would blank out ordinary text.


def is_secret(name: str, value: object = "") -> bool:
    """Whether a variable or an option looks like a secret, by its name or by what it holds."""
    if isinstance(value, dict):
        return any(is_secret(key, inner) for key, inner in value.items())
    in_query = _QUERY_NAME.findall(str(value)) if "://" in str(value) else []
    return bool(any(map(_SECRET_NAME.search, [name, *in_query])) or _LOGIN_IN_URL.search(str(value)))


def secrets_in_environment() -> set[str]:
    return {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}


def redact(text: str, also: Iterable[str] = (), environment: set[str] | None = None) -> str:
    """`text` without the secrets in the environment, those in `also`, and passwords in URLs."""
    known = (secrets_in_environment() if environment is None else environment) | set(also)
    for secret in sorted(known, key=len, reverse=True):
        if len(secret) >= _SHORTEST and not os.path.isabs(secret):
            text = text.replace(secret, "[secret]")
    return _LOGIN_IN_URL.sub("[secret]@", text) if "://" in text else text
