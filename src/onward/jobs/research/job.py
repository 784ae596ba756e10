"""Research as a job for the loop: its prompt, its tools and its stop rule."""

import re
from itertools import chain, zip_longest
from typing import Annotated

from pydantic import BaseModel, StringConstraints

from onward.agent.job import Job
from onward.agent.loop import ANSWERED
from onward.agent.session import Session
from onward.agent.tools import Listed, function_tool
from onward.config.settings import ResearchSettings
from onward.errors import ToolError
from onward.formats.secrets import redact, reveal
from onward.formats.templates import render
from onward.formats.text import one_line
from onward.jobs.research.findings import Citation, ResearchAnswer, ResearchFacts
from onward.jobs.research.privacy import Privacy
from onward.jobs.research.quotes import is_quoted, is_too_short
from onward.jobs.research.results import best_passages, heading, listed
from onward.jobs.research.sources import Charges, Sources, Web, bare, best_of, distinct
from onward.journal.records import ToolCall
from onward.models.tokens import head, text_tokens
from onward.search.index import Hit, Index, Source
from onward.search.query import excerpt

_MOST_SENT_BACK = 2
_MOST_CITATIONS = 50
_MOST_VISIT_TOKENS = 2500
_REMEMBERED_CALLS = 200
_NOT_SENT = "[You have seen private documents, so this query was not sent to the web. Its results are earlier ones.]"
MARK = re.compile(r"(?<![\w`])\[([1-9]\d?)\]")


class Quotation(BaseModel):
    source: str
    quote: str


class ResearchJob(Job):
    """Searches, reads and answers. An answer is sent back if code cannot find its quotations."""

    def __init__(self, settings: ResearchSettings, sources: Sources, session: Session) -> None:
        self._sources = sources
        self._session = session
        self._privacy = Privacy(settings, session)
        self.charges = Charges(settings.dollars_a_search, session)
        self._transcript = session.transcript
        self._answer = ResearchFacts.of(session.run).answer
        self._hits = min(max(session.budget.ceiling // 600, 3), 8)
        self.instructions = render(__package__, "instructions", settings=settings)
        self.task = settings.question
        self.correction = render(__package__, "correction")
        added = bool(self._transcript.instructions())
        self.closing = render(__package__, "closing", question=one_line(settings.question, 300), added=added)
        search = self.search_either if settings.keeps_docs_off_web else self.search
        self.tools = [function_tool(search, repeatable=True, name="search")]
        self.tools += [function_tool(each, repeatable=True) for each in (self.visit, self.answer)]

    def search(self, call: ToolCall, query: str) -> str:
        """Find sources by keywords. The same query again gives the next ones."""
        return self.search_either(call, query)

    def search_either(self, call: ToolCall, query: str, web_only: bool = False) -> str:
        """Find sources by keywords. The same query again gives the next ones. web_only: leave the documents unseen."""
        self._begin(f"search  {query}")
        docs, web, repeats = self._sources.docs, self._sources.web, self._repeats(call)
        wanted = (repeats + 1) * self._hits
        own = best_of(docs, query, wanted) if docs and not web_only else []
        withheld = bool(web and self._privacy.is_closed and not web.was_asked(query))
        try:
            remote = self._search_web(web, query, wanted, withheld) if web else []
        except ToolError as error:
            self._session.progress.warn(str(error))
            if not own:
                raise
            remote = []
        if own:
            self._privacy.show_documents()
        hits = [hit for hit in chain(*zip_longest(own, remote)) if hit][:wanted]
        lines = listed(hits, query, call.result_tokens - 30 * withheld, self._hits, repeats)
        lines = lines or [f"No {'more ' if repeats else ''}sources match. Try other words."]
        return "\n".join([*lines, *[_NOT_SENT] * withheld])

    def visit(self, call: ToolCall, source: str, goal: str) -> str:
        """Read a source: all of a short one, or the passages that best match the words of `goal`."""
        self._begin(f"visit   {source}")
        index, found = self._open(source, fetch=True)
        title = heading(found.name, found.title)
        tokens = min(call.result_tokens, _MOST_VISIT_TOKENS) - text_tokens(title) - 2
        if found.length <= 3 * tokens and text_tokens(whole := index.read(found.name)) <= tokens:
            return f"{title}\n{whole}"
        return f"{title}\n{best_passages(index, found, goal, tokens - 25, self._repeats(call))}"

    def answer(
        self,
        call: ToolCall,
        answer: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)],
        citations: Listed[Quotation],
        gaps: Listed[str] = (),
    ) -> str:
        """Give the final answer. Each citation quotes a sentence of its source exactly. gaps: what is still open."""
        if len(citations) > _MOST_CITATIONS:
            raise ToolError(f"Give at most {_MOST_CITATIONS} citations.")
        checked = [self._check(number, each) for number, each in enumerate(citations, 1)]
        problems = [f"Citation {each.number}: {problem}" for each, problem in checked if problem]
        lacking = sorted({int(mark) for mark in MARK.findall(answer) if int(mark) > len(citations)})
        unbacked = [f"The answer refers to [{number}], but gives no such citation." for number in lacking]
        problems += unbacked
        if not citations and not gaps:
            problems.append("It cites nothing. Quote your sources, or say in `gaps` what you could not find.")
        since = self._answer.accepted_call
        tries = sum(
            each.id > since for each in self._transcript.recent_calls(call.name, _MOST_SENT_BACK + 1) if each.id
        )
        accepted = not problems or tries > _MOST_SENT_BACK or self.is_closing
        cut_short = self.is_closing or self.charges.refused
        self._answer = ResearchAnswer(
            text=answer,
            citations=tuple(each for each, problem in checked if not problem),
            unconfirmed=tuple(each for each, problem in checked if problem),
            gaps=(*filter(str.strip, gaps), *unbacked),
            accepted=accepted,
            accepted_call=(accepted and call.id) or since,
            complete=accepted and not cut_short,
            cut_short=cut_short,
            told=len(self._transcript.instructions()),
        )
        self._session.record(ResearchFacts(answer=self._answer))
        self._tell("answer" if accepted else f"answer  sent back: {problems[0]}")
        if not accepted:
            raise ToolError("\n".join(["The answer is not accepted yet.", *problems]))
        return "Recorded."

    def topic(self) -> str:
        return "question"

    def card(self, tokens: int) -> str:
        """What has been tried, from the journal, so that it does not depend on the summariser."""
        searched, visited = self._tried("search", "query", tokens // 4), self._tried("visit", "source", tokens // 4)
        if not searched and not visited:
            return ""
        return render(__package__, "card", searched=searched, visited=visited, raised=self._answer.cut_short)

    def stop_reason(self) -> str | None:
        return ANSWERED if self._answer.accepted else None

    @property
    def is_closing(self) -> bool:
        conversation = self._transcript.conversation()
        return bool(conversation and self.closing and conversation.has(self.closing))

    def _search_web(self, web: Web, query: str, limit: int, withheld: bool) -> list[Hit]:
        """In place of a query that is withheld, the web gets the user's own latest words."""
        if not withheld:
            return web.search(query, limit, self.charges)
        for_the_user = web.search(redact(self._privacy.users_words[-1]), self._hits, self.charges)
        return distinct([*web.search_kept(query, limit), *for_the_user])

    def _open(self, name: str, *, fetch: bool) -> tuple[Index, Source]:
        web, url = self._sources.web, bare(name)
        if web and (true := reveal(url)) != url and self._privacy.was_offered(true, web):
            name = url = true  # A masked value goes back only into the address that it came in.
        if web and not self._sources.find(name) and url.lower().startswith(("http://", "https://")):
            if not fetch:
                raise ToolError(f"Visit {url} before you quote it.")
            self._privacy.admit(url, web)
            web.keep(url)
        if not (found := self._sources.find(name)):
            urls = ", or a URL" if web else ""
            raise ToolError(f"There is no source {url[:200]!r}. Give one as search shows it between brackets{urls}.")
        if found[0] is self._sources.docs:
            self._privacy.show_documents()
        return found

    def _check(self, number: int, quotation: Quotation) -> tuple[Citation, str | None]:
        try:
            index, source = self._open(quotation.source, fetch=False)
        except ToolError as error:
            return Citation(number, quotation.source, "", quotation.quote), str(error)
        citation = Citation(number, source.name, source.title, quotation.quote.strip())
        if is_too_short(citation.quote):
            return citation, "Quote a whole sentence, or at least a clause."
        if is_quoted(citation.quote, f"{source.title}\n{index.read(source.name)}"):
            return citation, None
        near = [excerpt(hit.text, citation.quote, 240) for hit in index.search(citation.quote, 1, source.name)]
        instead = f" It says: {near[0]}" if near else ""
        return citation, f"Those words do not stand together in {source.name}.{instead}"

    def _repeats(self, call: ToolCall) -> int:
        earlier = self._transcript.recent_calls(call.name, _REMEMBERED_CALLS)
        same = [each for each in earlier if each.arguments == call.arguments and each.id != call.id]
        return sum(not result.is_error for result in map(self._transcript.result, same) if result)

    def _tried(self, tool: str, argument: str, tokens: int) -> str:
        calls = self._transcript.recent_calls(tool, 30)
        values = (str(each.arguments.get(argument, "")) for each in calls if isinstance(each.arguments, dict))
        return head("; ".join(dict.fromkeys(one_line(value, 100) for value in values)), tokens)

    def _begin(self, what: str) -> None:
        if self.is_closing:
            raise ToolError("Not run: the budget is spent.")
        self._tell(what)

    def _tell(self, text: str) -> None:
        self._session.progress.note(f"{self._transcript.steps_so_far():>3}  {one_line(text[:1000], 110)}")
