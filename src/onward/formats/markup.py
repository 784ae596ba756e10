"""The title and the text of an HTML page. Both readers run in a worker, whose limits stop a hostile page."""

import re
from html.parser import HTMLParser

SHORT_PAGE = 500
"""Below so many characters, there is too little to tell the content from what surrounds it."""
MAX_DEPTH = 200
"""Not far beyond this, libxml2 drops the rest of a page without a word."""

_META_CHARSET = re.compile(rb"""<(?:meta|\?xml)\s[^>]{0,200}?(?:charset|encoding)\s*=\s*["']?\s*([\w.:-]+)""", re.I)
_UNSEEN = frozenset("script style template svg title".split())
_BLOCKS = frozenset(
    "address article aside blockquote br caption dd details div dl dt figcaption figure footer form h1 h2 h3 h4 h5 h6"
    " header hr li main nav ol option p pre section summary table tr ul".split()
)
_NEED_NO_END = frozenset(
    "area base br col dd dt embed hr img input li link meta option p param source td th tr track wbr".split()
)


def declared_charset(data: bytes) -> str | None:
    match = _META_CHARSET.search(data, 0, 1 << 14)
    return match[1].decode() if match else None


def main_text(html: str) -> tuple[str, str]:
    """The title, and the text without menus and footers."""
    page = _Page(html)
    if len(page.text) < SHORT_PAGE or page.deepest > MAX_DEPTH:
        return page.title, page.text
    from trafilatura import extract

    main = extract(html, favor_recall=True, include_tables=True, include_comments=True) or ""
    return page.title, main if len(main) >= SHORT_PAGE // 2 else page.text


def visible_text(html: str) -> tuple[str, str]:
    page = _Page(html)
    return page.title, page.text


class _Page(HTMLParser):
    """Builds no tree, so no nesting is too deep for it."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.deepest = self._depth = 0
        self._open = dict.fromkeys([*_UNSEEN, "pre", "h1"], 0)
        self._titles = {"title": "", "h1": ""}
        self._finished: set[str] = set()
        self._pieces = ["\n"]
        self.feed(html)
        self.close()
        self.title = self._titles["title"].strip() or self._titles["h1"]
        lines = (line.rstrip() for line in "".join(self._pieces).split("\n"))
        self.text = re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip("\n")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._depth += tag not in _NEED_NO_END
        self.deepest = max(self.deepest, self._depth)
        if tag in self._open:
            self._open[tag] += 1
        if tag in _BLOCKS:
            self._end_line()
        elif tag in ("td", "th") and not self._pieces[-1].endswith("\n"):
            self._pieces.append("| " if self._pieces[-1].endswith(" ") else " | ")

    def handle_endtag(self, tag: str) -> None:
        self._depth = max(0, self._depth - (tag not in _NEED_NO_END))
        if self._open.get(tag):
            self._open[tag] -= 1
            if self._titles.get(tag):
                self._finished.add(tag)
        if tag in _BLOCKS:
            self._end_line()

    def handle_data(self, data: str) -> None:
        for tag in self._titles:
            if self._open[tag] and tag not in self._finished and not self._open["svg"]:
                self._titles[tag] += data[:1000] if len(self._titles[tag]) < 1000 else ""
        if any(self._open[tag] for tag in _UNSEEN):
            return
        if not self._open["pre"]:
            data = re.sub(r"\s+", " ", data)
            data = data.lstrip() if self._pieces[-1][-1].isspace() else data
        if data:
            self._pieces.append(data)

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        """Browsers skip `<![anything>`, where older versions of Python raise."""
        end = self.rawdata.find(">", i)
        return end + 1 if end >= 0 else -1

    def _end_line(self) -> None:
        if not self._pieces[-1].endswith("\n"):
            self._pieces.append("\n")
