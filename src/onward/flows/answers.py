"""Finds the short answer in a model's reply, and says when two answers are the same."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction

from onward.flows.code import code_in
from onward.flows.work import Kind

_OPENING = r"\**\s*(?:(?:\$\$|\\\[)\s*\n\s*)?"
_MARKS = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        rf"\banswer\**\s*(?:is\**\s*)?:{_OPENING}([^\n]+)",
        rf"^[#* ]*(?:final )?answer[* ]*\n{_OPENING}([^\n]+)",
        r"<answer>\s*([^<]+)</answer>",
        r'"(?:final_)?answer"\s*:\s*(?:"([^"\n]*)"|([^,}\n]+))',
        r"^####\s*(\S+)\s*\Z",
    )
]
_IN_PASSING = re.compile(rf"\banswer is\b{_OPENING}([^\n]+)", re.IGNORECASE)
_FIGURE = r"-?\$?(?:\d+ \d+/\d+|(?:\d{1,3}(?:[, ]\d{3}(?!\d))+|\d+)(?:\.\d+)?(?:/\d+)?)"
_NUMBER = re.compile(rf"(?<![\w.]){_FIGURE}")
_WITH_UNIT = re.compile(rf"({_FIGURE})(?:\s+(?!pi\b|sqrt)[a-z°][a-z ./]*(?:\^?[23²³])?|°|\^\\circ)", re.IGNORECASE)
_PROSE = re.compile(r"(?<![\\\w])(?!sqrt|sin|cos|tan|log)[a-z]{3,}", re.IGNORECASE)
_NUMERAL = re.compile(r"[-+]?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})(e[-+]?\d\d?|/[1-9]\d{0,29})?", re.IGNORECASE)
_AGAINST = re.compile(
    r"\b(incorrect|wrong|fail(s|ed)?|false|partial(ly)?)\b|(\bnot|n't) (\w+ )?(correct|right)", re.IGNORECASE
)
_TAIL = 4000


def marked(reply: str) -> str | None:
    """What the reply itself last gives as its answer."""
    reply = reply[-_TAIL:]
    found = [(each.start(), each[each.lastindex or 0]) for mark in _MARKS for each in mark.finditer(reply)]
    found += _boxed(reply)
    said = max(found)[1] if found else next(reversed(_IN_PASSING.findall(reply)), "")
    return re.sub(r"\\text(?:bf)?\{([^{}]*)\}", r" \1", said).strip().removesuffix(".").strip("*` ") or None


def short_answer(reply: str, kind: Kind) -> str:
    """With no model."""
    if kind in ("code", "text"):
        return code_in(reply) if kind == "code" else reply.strip()
    reply = reply.strip()[-_TAIL:].replace("\N{MINUS SIGN}", "-")
    said, last = marked(reply), reply.rpartition("\n")[2].strip()
    if kind == "qa":
        return said or last
    if said or last == reply:
        return result_in(said or last)
    return str(next(reversed(_NUMBER.findall(reply)), last)).replace("$", "")


def result_in(text: str) -> str:
    """The number of a sentence, without its unit. A formula stays whole."""
    text = re.sub(r"^\\[(\[]|\\[)\]]$|\s\([^()\\]*[a-z]{3}[^()\\]*\)$", "", text.strip()).strip("$ ")
    if measure := _WITH_UNIT.fullmatch(text):
        return measure[1].replace("$", "")
    if not _PROSE.search(text) or re.search(r"\\(frac|sqrt|begin)", text):
        text = re.sub(r"(?<=\S)\s+[a-z]{3,}$", "", text) if "\\" in text else text
        solved = re.fullmatch(r"(?:[a-z]\s*|[^a-z]*)=([^=]+)", text, re.IGNORECASE)
        return solved[1].strip() if solved and number(solved[1]) is not None else text
    ending = re.split(r"=|\bis\b", text)[-1]
    numbers: list[str] = _NUMBER.findall(ending) or _NUMBER.findall(text)
    # An amount of money, or else the number that the statement opens with, or else its last.
    chosen = [each for each in numbers if "$" in each] or (
        numbers[:1] if _NUMBER.match(ending.strip("* ")) else numbers
    )
    return chosen[-1].replace("$", "") if chosen else text


def _boxed(reply: str) -> Iterator[tuple[int, str]]:
    start, depth = reply.rfind("\\boxed{"), 0
    for place, letter in enumerate(reply[start:] if start >= 0 else "", start):
        depth += (letter == "{") - (letter == "}")
        if letter == "}" and not depth:
            yield start, reply[start + len("\\boxed{") : place]
            return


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


def verdict_in(reply: str) -> bool | None:
    """`None` if a review does not say."""
    *before, said = re.split(r"(?i)verdict\W*", reply[-_TAIL:])
    said = said.partition("\n")[0] if before else said
    if _AGAINST.search(said) or (before and re.match(r"(?i)no\b", said)):
        return False
    return bool(re.search(r"(?i)\b(correct|right|pass(e[sd])?|yes)\b", said)) or None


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
