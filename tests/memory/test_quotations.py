import pytest

from onward.jobs.research.quotes import is_quoted
from onward.jobs.research.results import listed
from onward.journal.records import Message, Summary
from onward.memory.recall import Recall
from onward.memory.steps import Exchange
from onward.memory.summary import Summariser
from onward.models.tokens import text_tokens
from onward.progress import Progress
from onward.search.index import Hit
from onward.testing import ScriptedModel

SENTENCE = "Dr. Ada K. Marsh founded the Harbour Observatory in 1887, after a decade at sea."
PAGE = f"The town lies on the coast. {SENTENCE} A rival observatory was founded by Marsh in 1901."
STEPS = [
    Exchange(1, (Message("assistant", "Reading."), Message("tool", PAGE))),
    Exchange(2, (Message("tool", "Rain."),)),
]


def summarised(text, earlier="", tokens=300):
    summary = Summary(1, earlier) if earlier else Summary()
    return Summariser(ScriptedModel([text]), Progress()).update(summary, STEPS, "Who founded it?", tokens, 4000).text


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        (f'Marsh: "{SENTENCE}" [step 1]', f'Marsh: "{SENTENCE}" [step 1]'),
        ('So: "Marsh founded the observatory in 1887 at the harbour" [step 1]', f"So: «{SENTENCE}» [step 1]"),
        ('The town: "Its mayor keeps eleven goats" [step 1]', "The town: Its mayor keeps eleven goats [step 1]"),
        (
            "Marsh founded the Harbour Observatory at sea, 1887 [step 1]",
            f"Marsh founded the Harbour Observatory at sea, 1887 [step 1] «{SENTENCE}»",
        ),
        ("Ada Marsh founded the Harbour Observatory in 1888 [step 1]",) * 2,
    ],
    ids=["exact", "reworded", "invented", "paraphrased", "another number"],
)
def test_what_a_summary_quotes_is_exact(written, kept):
    assert summarised(written) == kept


def test_a_quotation_outlasts_the_next_summary():
    text = summarised("Ada Marsh founded the Harbour Observatory in 1887 [step 1]", earlier=f"«{SENTENCE}» [step 1]")
    assert text.endswith(f"«{SENTENCE}»")


def test_a_summary_that_is_too_long_loses_whole_lines():
    lines = [f'{number}: "{SENTENCE}" [step 1]' for number in range(9)] + ["Next: answer."]
    text = summarised("\n".join(lines), tokens=150)
    assert text_tokens(text) <= 150
    assert {lines[0], lines[-1]} <= set(text.splitlines()) < set(lines)


@pytest.mark.parametrize("tokens", [60, 100, 200, 400, 1500])
def test_with_less_room_a_search_lists_fewer_whole_sentences_and_a_repeat_goes_on(tokens):
    hits = [Hit(f"page{number}", "A town", 0, PAGE * 3) for number in range(8)]
    pages = [listed(hits, "Harbour Observatory founded", tokens, 8, repeats) for repeats in range(9)]
    assert [line.partition("]")[0] for page in pages for line in page] == [f"[{hit.source}" for hit in hits]
    assert all(text_tokens("\n".join(page)) <= tokens for page in pages)
    assert all(is_quoted(SENTENCE, line) for page in pages for line in page)


@pytest.mark.parametrize("tokens", [80, 150, 400, 2000])
def test_with_less_room_recall_gives_fewer_whole_sentences(tokens):
    recall = Recall()
    for number in range(1, 9):
        recall.add(Exchange(number, (Message("tool", f"{'It rained all day. ' * 15}{PAGE}{' So it goes.' * 20}"),)))
    assert all(SENTENCE in each for each in recall.answer("Harbour Observatory", None, 0, tokens).split("\n\n"))
