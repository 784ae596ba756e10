"""Text files in any common encoding, and bounded, printable excerpts of text."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path

from onward.errors import UsageError

MAX_SETTINGS_BYTES = 1 << 20
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Decoded:
    """A file's text, with what is needed to write it back byte for byte."""

    text: str
    encoding: str = "utf-8"
    mark: bytes = b""

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.encoding)


def decode(data: bytes) -> Decoded | None:
    """The text in `data`, or `None` if it is binary. Latin-1 stands in for any 8-bit encoding."""
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    encoding = _MARKS.get(mark, "utf-8")
    try:
        decoded = Decoded(data[len(mark) :].decode(encoding), encoding, mark)
    except UnicodeDecodeError:
        decoded = Decoded(data.decode("latin-1"), "latin-1")
    return None if "\0" in decoded.text else decoded


def read_bytes(path: Path, most: int) -> bytes:
    """A file that the user named, if it has no more than `most` bytes."""
    try:
        with path.open("rb") as stream:
            data = stream.read(most + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > most:
        raise UsageError(f"{path} is larger than {most >> 20} MiB. Shorten it.")
    return data


def read_text(path: Path) -> str:
    """A small file that the user wrote, with plain newlines."""
    data = read_bytes(path, MAX_SETTINGS_BYTES)
    if (decoded := decode(data)) is None:
        raise UsageError(f"{path} is not a text file. Save it as UTF-8.")
    text = decoded.text
    if decoded.encoding == "latin-1":
        text = data.decode("cp1252", "replace")  # What Windows editors save, with real quotation marks.
    return text.replace("\r\n", "\n").replace("\r", "\n")


def split_lines(text: str) -> list[str]:
    """Lines with their endings, counted as git counts them: `str.splitlines` also splits at form feeds."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def clip(text: str, limit: int, head: float = 0.5, hint: str = "") -> str:
    """At most about `limit` characters: the start and the end, and how much was left out between them."""
    if len(text) <= limit:
        return text
    kept = max(limit - 40 - len(hint), 0)
    start = int(kept * head)
    end = len(text) - (kept - start)
    return f"{text[:start]}\n[{end - start:,} characters left out{hint}]\n{text[end:]}"


def one_line(text: str, limit: int) -> str:
    line = " ".join(printable(text).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def printable(text: str) -> str:
    """`text` with nothing in it that a terminal would obey."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", encodable(without_colour(text)).replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """`text` without lone surrogates, which JSON escapes and odd file names can bring in."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()
