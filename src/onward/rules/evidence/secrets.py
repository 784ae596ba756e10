"""Takes secrets out of calls before they are recorded."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from onward.formats.secrets import redact, secrets_in_environment
from onward.rules.grammar.values import parsed, words
from onward.rules.graph.operators import sounds_read_only

_SECRET_WORDS = frozenset("auth bearer cookie credential cvc cvv jwt otp pass passcode passphrase pin pwd ssn".split())
_SECRET_ENDS = ("apikey", "authorization", "passwd", "password", "secret", "token")
_SECRET_KEYS = frozenset("access api client encryption license private secret signing ssh".split())
_HARMLESS = frozenset("boarding completion count cursor input limit max next output page prompt total type".split())
_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]{0,8000}|(?<![\w-])(?:"
    r"(?:sk|rk)[-_][\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|xox[a-z]-[\w-]{10,}|hf_\w{20,}|"
    r"A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|(?<=Bearer )[\w.~+/=-]{8,}|"
    r"(?<=: Basic )[\w+/=]{8,})"
)
_SHAPE_HINTS = "PRIVATE KEY,sk-,sk_,rk-,rk_,gh,github_pat_,glpat-,xox,hf_,AKIA,ASIA,AIza,eyJ,Bearer ,Basic ".split(",")
_NAME_HINT = re.compile("|".join(sorted({*_SECRET_WORDS, *_SECRET_ENDS, "key"})))
_ASSIGNED = re.compile(
    r"""(?<![\w-])([\w-]{2,64})\\?["']?[ \t]*[:=][ \t]*(?=\\?"([^"\\]+)|'([^']+)|([^\s"'\\,;&{\[]+))"""
)
_AS_A_FLAG = re.compile(r"""(?<!\S)--([\w-]{2,64})[ \t]+["']?([^\s"'-][^\s"']*)""")
_IN_SQL = re.compile(r"\b(PASSWORD) '([^']+)'")
MASK = "[secret"
_SHORTEST = 4
_SALT = os.urandom(16)


@lru_cache(maxsize=4096)
def is_credential(name: str) -> bool:
    said = {word if word.endswith("ss") else word.removesuffix("s") for word in words(name)}
    is_key = "key" in said and (said & _SECRET_KEYS or (name.isupper() and len(said) > 1))
    named = said & _SECRET_WORDS or is_key or {"card", "number"} <= said or any(w.endswith(_SECRET_ENDS) for w in said)
    return bool(named) and not said & _HARMLESS


class Redactor:
    """Remembers an episode's secrets, so that one that comes back in a later reply is found there too."""

    def __init__(self) -> None:
        self._environment = secrets_in_environment()
        self._known: dict[str, None] = {}

    def arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        self._masked(arguments, str)  # Only to learn them all first, since one may also stand in an earlier text.
        return dict(self._masked(arguments, self._text))

    def reply(self, tool: str, reply: str, *, failed: bool) -> str:
        if not failed and is_credential(tool) and sounds_read_only(tool):  # Such as `get_secret`.
            self._masked(parsed(reply), str, secret=True)
            return _mask(reply)
        if _NAME_HINT.search(reply.lower()):
            self._masked(parsed(reply), str)
        return self._text(reply)

    def _masked(self, value: Any, text: Callable[[str], str], *, secret: bool = False) -> Any:
        """It remembers each value that is named like a secret. Other texts go through `text`."""
        if isinstance(value, dict):
            label = value.get("name", value.get("key"))  # As headers and variables are often listed.
            names = {key: label if key == "value" and isinstance(label, str) else str(key) for key in value}
            return {key: self._masked(value[key], text, secret=secret or is_credential(names[key])) for key in value}
        if isinstance(value, list):
            return [self._masked(inner, text, secret=secret) for inner in value]
        if secret and type(value) in (str, int):
            self._remember([str(value)])
            return _mask(str(value))
        return text(value) if isinstance(value, str) else value

    def _text(self, text: str) -> str:
        if _NAME_HINT.search(text.lower()):
            pairs = _ASSIGNED.findall(text) + _AS_A_FLAG.findall(text) + _IN_SQL.findall(text)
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
