"""The documents and the web as one place to search and to read."""

from dataclasses import dataclass, field
from itertools import chain, zip_longest

from onward.errors import ToolError
from onward.formats.documents import Unreadable
from onward.jobs.research.web.pages import fetch_page
from onward.jobs.research.web.services import Found, SearchService
from onward.progress import Progress
from onward.search.index import Hit, Index, Source

_PASSAGES_A_SOURCE = 20  # One long document may hold all of the best passages.
_MOST_RESULT_PAGES = 5


@dataclass
class Web:
    service: SearchService
    pages: Index
    """Each page as the run first read it, so that a quotation is checked against what the model saw."""
    allow_private: bool
    _found: dict[tuple[str, int], list[Found]] = field(default_factory=dict)

    def search(self, query: str, limit: int) -> list[Hit]:
        hits: dict[str, Hit] = {}
        for page in range(_MOST_RESULT_PAGES):
            if (query, page) not in self._found:
                self._found[query, page] = self.service.search(query, page)
            before = len(hits)
            for each in self._found[query, page]:
                hits.setdefault(each.url, Hit(each.url, each.title, 0, each.snippet))
            if len(hits) >= limit or len(hits) == before:
                break
        return list(hits.values())[:limit]

    def keep(self, url: str) -> None:
        if self.pages.source(url) is None:
            try:
                page = fetch_page(url, allow_private=self.allow_private)
            except Unreadable as error:
                raise ToolError(f"Cannot read {url}: {error}.") from None
            self.pages.put(url, [(url, page.title, page.text)])


@dataclass(frozen=True)
class Sources:
    docs: Index | None
    web: Web | None
    progress: Progress

    def search(self, query: str, limit: int) -> list[Hit]:
        """The best passage of each source, from the documents and the web in turn."""
        own: dict[str, Hit] = {}
        for hit in self.docs.search(query, limit * _PASSAGES_A_SOURCE) if self.docs else ():
            own.setdefault(hit.source, hit)
        try:
            remote = self.web.search(query, limit) if self.web else []
        except ToolError as error:
            self.progress.warn(str(error))
            if not own:
                raise
            remote = []
        return [hit for hit in chain(*zip_longest(own.values(), remote)) if hit][:limit]

    def open(self, name: str, fetch: bool = True) -> tuple[Index, Source]:
        name = name.strip()
        for spelling in (name, name.strip("[]<>")):
            if self.docs and (source := self.docs.source(spelling)):
                return self.docs, source
            if self.web and spelling.lower().startswith(("http://", "https://")):
                if fetch:
                    self.web.keep(spelling)
                if source := self.web.pages.source(spelling):
                    return self.web.pages, source
                raise ToolError(f"Visit {spelling} before you quote it.")
        urls = ", or a URL" if self.web else ""
        raise ToolError(f"There is no source {name[:200]!r}. Give one as search shows it between brackets{urls}.")
