"""The text layer of a PDF. It runs in a worker, whose limits stop a hostile file."""

import io
import re
import unicodedata

from onward.formats.worker import Failed

MAX_PAGES = 5000
MAX_CHARACTERS = 32 << 20
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_PLACEHOLDER = re.compile(r"untitled|unknown|microsoft word - .*|.*\.(docx?|dvi|tex|pdf|indd)", re.IGNORECASE)


def read_pdf(data: bytes) -> tuple[str, list[str | None]]:
    """The title, and each page's text, which is `None` where the page is damaged."""
    from pypdf import PdfReader
    from pypdf.errors import DependencyError

    try:
        reader = PdfReader(io.BytesIO(data))
        # Many files are encrypted only to forbid printing, and open with the empty password.
        if reader.is_encrypted and not reader.decrypt(""):
            raise Failed("it is encrypted with a password")
        if len(reader.pages) > MAX_PAGES:
            raise Failed(f"it has more than {MAX_PAGES:,} pages")
    except DependencyError:
        raise Failed("it is encrypted with AES, which needs the package cryptography") from None
    pages: list[str | None] = []
    characters = 0
    for page in reader.pages:
        try:
            text = page.extract_text()
        except DependencyError:
            raise Failed("it is encrypted with AES, which needs the package cryptography") from None
        except Exception:
            pages.append(None)
            continue
        if (characters := characters + len(text)) > MAX_CHARACTERS:
            raise Failed(f"it holds more than {MAX_CHARACTERS:,} characters")
        # Nobody searches for "ﬁnd" with a ligature.
        pages.append(_LIGATURE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text).strip())
    try:
        title = str((reader.metadata and reader.metadata.title) or "")
    except Exception:
        title = ""
    return ("" if _PLACEHOLDER.fullmatch(title.strip()) else title), pages
