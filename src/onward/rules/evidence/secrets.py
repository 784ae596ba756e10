"""Takes secrets out of calls before they are recorded."""

import hashlib
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from onward.formats.secrets import redact, secrets_in_environment
from onward.rules.grammar.values import words

_SECRET_WORDS = frozenset(
    "apikey auth authorization bearer cookie credential credentials cvc cvv jwt otp passcode passphrase passwd "
    "password pin pwd secret ssn token".split()
)
_SECRET_KEYS = frozenset("access api client encryption license private secret signing ssh".split())
_HARMLESS = frozenset("count cursor limit max next page type".split())
_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]{0,8000}|(?<![\w-])(?:"
    r"(?:sk|rk)[-_][\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|xox[a-z]-[\w-]{10,}|hf_\w{20,}|"
    r"A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|(?<=Bearer )[\w.~+/=-]{8,}|"
    r"(?<=: Basic )[\w+/=]{8,})"
)
_SHAPE_HINTS = "PRIVATE KEY,sk-,sk_,rk-,rk_,gh,github_pat_,glpat-,xox,hf_,AKIA,ASIA,AIza,eyJ,Bearer ,Basic ".split(",")
_NAME_HINT = re.compile("|".join(sorted({*_SECRET_WORDS, "key"})))
_ASSIGNED = re.compile(
    r"""(?<![\w-])([\w-]{2,64})\\?["']?[ \t]*[:=][ \t]*(?=\\?"([^"\\]+)|'([^']+)|([^\s"'\\,;&{\[]+))"""
)
_AS_A_FLAG = re.compile(r"""(?<!\S)--([\w-]{2,64})[ \t]+["']?([^\s"'-][^\s"']*)""")
MASK = "[secret"
_SHORTEST = 4
_SALT = os.urandom(16)


@lru_cache(maxsize=4096)
def is_credential(name: str) -> bool:
    said = set(words(name))
    named = said & _SECRET_WORDS or ("key" in said and said & _SECRET_KEYS) or {"card", "number"} <= said
    return bool(named) and not said & _HARMLESS


class Redactor:
    """Remembers an episode's secrets, so that one that comes back in a later reply is found there too."""

    def __init__(self) -> None:
        self._environment = secrets_in_environment()
        self._known: dict[str, None] = {}

    def value(self, value: Any, secret: bool = False) -> Any:
        if isinstance(value, dict):
            return {key: self.value(inner, secret or is_credential(str(key))) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.value(inner, secret) for inner in value]
        if secret and type(value) in (str, int):
            self._remember([str(value)])
            return _mask(str(value))
        return self.text(value) if isinstance(value, str) else value

    def text(self, text: str) -> str:
        if _NAME_HINT.search(text.lower()):
            pairs = _ASSIGNED.findall(text) + _AS_A_FLAG.findall(text)
            self._remember("".join(value) for name, *value in pairs if is_credential(name))
        if any(hint in text for hint in _SHAPE_HINTS):
            self._remember(_SHAPES.findall(text))
        for secret in sorted(self._known, key=len, reverse=True):
            text = text.replace(secret, _mask(secret))
        return redact(text, environment=self._environment)

    def _remember(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            if len(secret) >= _SHORTEST and secret.lower() not in ("null", "none", "true", "false", "bearer", "basic"):
                self._known[secret] = None
        while len(self._known) > 1000:
            del self._known[next(iter(self._known))]


def _mask(secret: str) -> str:
    """Equal secrets get equal masks, so that a renamed argument can be matched. The salt dies with the process."""
    return f"{MASK} {hashlib.sha256(_SALT + secret.encode(errors='replace')).hexdigest()[:6]}]"
