"""Finds the short answer or the code in a model's reply, and says when two answers are the same."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from onward.flows.work import Kind

_MARKS = (  # The surest first.
    re.compile(r"\banswer\**\s*(?:is\**\s*)?:\**\s*(?:(?:\$\$|\\\[)\s*\n\s*)?([^\n]+)", re.IGNORECASE),
    re.compile(r"^####\s*([^\s]+)\s*\Z", re.MULTILINE),
    re.compile(r"\banswer is\b\**\s*(?:(?:\$\$|\\\[)\s*\n\s*)?([^\n]+)", re.IGNORECASE),
)
_NUMBER = re.compile(r"(?<![\w.])-?\$?(?:\d+ \d+/\d+|(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?:/\d+)?)")
_NUMERAL = re.compile(r"[-+]?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})(e[-+]?\d\d?|/[1-9]\d{0,29})?", re.IGNORECASE)
_FORMULA = re.compile(r"[\\^]|\d[a-z]\b|^[(\[].*,.*[)\]]$|^-?[\d./]+(, -?[\d./]+)+$")
_FENCED = re.compile(r"^[ \t]*```[ \t]*(\w*)[^\n]*\n(.*?)(?:^[ \t]*```|\Z)", re.DOTALL | re.MULTILINE)
_TAIL = 4000


def marked(reply: str) -> str | None:
    """What the reply itself gives as its final answer."""
    reply = reply[-_TAIL:]
    if (start := reply.rfind("\\boxed{")) >= 0:
        depth = 0
        for place, letter in enumerate(reply[start:], start):
            depth += (letter == "{") - (letter == "}")
            if letter == "}" and not depth:
                return reply[start + len("\\boxed{") : place].strip()
    found = next(filter(None, (mark.findall(reply) for mark in _MARKS)), None)
    return (found[-1].strip().removesuffix(".").strip("*` ") or None) if found else None


def short_answer(reply: str, kind: Kind) -> str:
    """With no model."""
    if kind in ("code", "text"):
        return code_in(reply) if kind == "code" else reply.strip()
    lines = reply.strip()[-_TAIL:].splitlines() or [""]
    said = marked(reply)
    if kind == "qa":
        return said or lines[-1].strip()
    if (said or len(lines) == 1) and (
        _FORMULA.search(bare := (said or lines[0]).strip("$ ")) or number(bare) is not None
    ):
        return bare
    if said and (numbers := _NUMBER.findall(said.rpartition("=")[2])):
        return str(numbers[0]).replace("$", "")
    return said or next(reversed(_NUMBER.findall(reply[-_TAIL:])), lines[-1]).replace("$", "")


def code_in(reply: str) -> str:
    """The last block that defines something, since examples of its use often follow it."""
    blocks = [code for language, code in _FENCED.findall(reply) if language.lower() in ("", "py", "python", "python3")]
    defining = [code for code in blocks if re.search(r"^\s*(def|class) ", code, re.MULTILINE)]
    return str((defining or blocks or [reply])[-1]).strip("\n")


def number(text: str) -> Fraction | None:
    """Also as people and spreadsheets write it: $1,200.50, 1.200,5, 1 200 or 25%."""
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    text = re.sub(r"\\[!,]|\\?[$€£%]|(?<=\d)[ '\u2019](?=\d{3}(?![\d/]))", "", text).strip()
    if mixed := re.fullmatch(r"(-?)(\d{1,30}) (\d{1,30}/[1-9]\d{0,29})", text):
        return (int(mixed[2]) + Fraction(mixed[3])) * (-1 if mixed[1] else 1)
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", text):
        text = text.replace(",", "")
    elif re.fullmatch(r"[-+]?(\d{1,3}(\.\d{3})+|\d+),\d+", text):
        text = text.replace(".", "").replace(",", ".")
    if not _NUMERAL.fullmatch(text):
        return None
    top, _, bottom = text.partition("/")
    return Fraction(top) / int(bottom or 1)


def words(text: str) -> list[str]:
    """As SQuAD and HotpotQA compare them: without case, punctuation and articles."""
    text = unicodedata.normalize("NFKC", text).casefold()
    plain = "".join(each for each in text if each not in string.punctuation and unicodedata.category(each)[0] != "P")
    return [word for word in plain.split() if word not in ("a", "an", "the")] or plain.split() or text.split()


def leaders(replies: Sequence[str], kind: Kind) -> list[str]:
    """One reply for each of the answers that have the most votes, in the order in which they came."""
    keys = [_key(reply, kind) for reply in replies]
    votes = Counter(keys)
    return [replies[keys.index(key)] for key, count in votes.items() if count == max(votes.values())]


def _key(reply: str, kind: Kind) -> object:
    short = short_answer(reply, kind)
    if kind == "math" and (value := number(short)) is not None:
        return value
    return "".join(short.split()) if kind in ("math", "code") else " ".join(words(short))
