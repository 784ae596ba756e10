"""Finds out which encoding a stranger's text is in."""

import codecs
import re
from collections import Counter

SAMPLE_BYTES = 1 << 16

_MARKS = {  # The little-endian mark of UTF-32 begins with that of UTF-16, so it comes first.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_SUPERSETS = {  # What a label means in practice, as browsers read it.
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
_LEGACY = re.compile(r"cp(8\d\d|9\d\d|125\d)|iso8859|iso2022|koi8|mac-|euc_|gb|big5|shift_jis|tis-")
_ALPHABETS = {
    "cp1252": ["àâæçéèêëîïôœùûüÿ", "äöüßé", "áéíóúüñ", "áàâãçéêíóôõúü", "àèéìòóù", "åäöæøéü", "áðéíóúýþæö"],
    "cp1250": ["ąćęłńóśźż", "áčďéěíňóřšťúůýž", "áäčďéíľňóôšťúýž", "áéíóöőúüű", "čćđšž", "ăâîşţ"],
    "cp1254": ["çğıİöşüâî"],
    "cp1257": ["ąčęėįšųūž", "āčēģīķļņšūž"],
}
_SIGNS = "\xa0\xad‘’“”„«»–—…•·€£¥¢§¶©®™°±×÷µ²½¼¾¿¡ªº"
_OTHER_SCRIPTS = "cp1251 koi8_r cp866 cp1253 cp1255 cp1256 cp874 gb18030 big5 cp932 euc_jp cp949".split()
_NOT_IN_TEXT = re.compile(r"[\x00-\x07\x0e-\x19\x1c-\x1f]")


def to_text(data: bytes, declared: str | None = None) -> str | None:
    """The text in `data`, or `None` if it is binary."""
    text = data.decode(wide_encoding(data) or _narrow_encoding(data, declared), "replace")
    return None if is_binary(text) else text.lstrip("\ufeff")


def is_binary(text: str) -> bool:
    sample = text[:SAMPLE_BYTES].rstrip("\0") or text[:SAMPLE_BYTES]  # A crash can leave a file padded with zeros.
    return len(_NOT_IN_TEXT.findall(sample)) > 1 + len(sample) // 50


def wide_encoding(data: bytes) -> str | None:
    """UTF-16 or UTF-32, if `data` starts like it. Without a mark, the zeros in every second byte tell."""
    marked = next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)
    if marked:
        return None if marked == "utf-8-sig" else marked
    sample = data[:SAMPLE_BYTES]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) >= max(2, len(sample) // 100) and min(even, odd) * 4 < max(even, odd):
        encoding = "utf-16-be" if even > odd else "utf-16-le"
        if sample.decode(encoding, "replace").count("\ufffd") <= 1:
            return encoding
    return None


def _narrow_encoding(data: bytes, declared: str | None) -> str:
    legacy = _legacy_codec(declared)
    if data.isascii():
        return legacy or "utf-8"
    # Other encodings hardly ever form UTF-8 by chance, whereas labels are often wrong.
    if data.startswith(codecs.BOM_UTF8) or _is_mostly_utf8(data):
        return "utf-8"
    if legacy:
        return legacy
    sample = _lines_beyond_ascii(data)
    return _latin_encoding(sample) or _other_encoding(sample)


def _legacy_codec(label: str | None) -> str | None:
    """Only real character sets: Python also knows labels such as `zlib` and `unicode_escape`."""
    try:
        name = codecs.lookup((label or "").lower().removeprefix("x-").replace("windows-874", "cp874")).name
    except (LookupError, ValueError):
        return None
    name = _SUPERSETS.get(name, name)
    return name if _LEGACY.match(name) else None


def _is_mostly_utf8(data: bytes) -> bool:
    text = data.decode("utf-8", "ignore")
    bad = len(data) - len(text.encode())
    good = len(text) - len(text.encode("ascii", "ignore"))
    return good >= 2 * bad or good >= bad == 1


def _lines_beyond_ascii(data: bytes) -> bytes:
    """A sample of the only lines that say anything about the encoding."""
    lines = b"\n".join(line for line in data.splitlines() if not line.isascii())
    first = len(lines) - len(lines.lstrip(bytes(range(128))))
    sample = lines[max(0, first - 200) : first + SAMPLE_BYTES]
    # No encoding has a space or a newline inside a character, so a cut there splits none.
    cut = max(sample.rfind(b" "), sample.rfind(b"\n"))
    return sample[:cut] if len(sample) >= SAMPLE_BYTES and cut > 200 else sample


def _latin_encoding(sample: bytes) -> str | None:
    """The code page in which the accents spell one language. Statistics misjudge text with so few of them."""
    counts = Counter(byte for byte in sample if byte > 127)
    in_long_runs = sum(map(len, re.findall(rb"[\xc0-\xff]{4,}|[\x80-\xff]{6,}", sample)))
    if in_long_runs * 4 > counts.total():
        return None

    def fit(encoding: str, alphabet: str) -> float:
        known = (alphabet + alphabet.upper() + _SIGNS).encode(encoding, "ignore")
        return sum(count for byte, count in counts.items() if byte in known) / counts.total()

    fits = {encoding: max(fit(encoding, letters) for letters in each) for encoding, each in _ALPHABETS.items()}
    best = max(fits, key=fits.__getitem__)
    if fits[best] >= 0.95 and (fits[best] == fits["cp1252"] or counts.total() >= 8):
        return best
    # English that borrows from several languages fits no single alphabet.
    is_western = fit("cp1252", "".join(_ALPHABETS["cp1252"])) >= 0.9 or counts.total() < 4
    return "cp1252" if is_western else best if fits[best] >= 0.85 else None


def _other_encoding(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=_OTHER_SCRIPTS, preemptive_behaviour=False, enable_fallback=False).best()
    return best.encoding if best else "cp1252"
