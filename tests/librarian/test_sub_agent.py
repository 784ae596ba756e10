import json
from itertools import pairwise

import pytest

from onward import Librarian
from onward.errors import Paused
from onward.journal.runs import Journal
from onward.testing import ScriptedModel, call
from tests.librarian.test_search import REPO, places
from tests.projects import Recorder, as_flags, cli, write
from tests.summaries import with_summaries

RETRY = "src/net/retry.py"


@pytest.fixture
def repo(tmp_path):
    return write(tmp_path / "repo", REPO)


def point(*ranges):
    return call("point", pointers=[{"path": path, "start": start, "end": end} for path, start, end in ranges])


def test_one_conversation_serves_all_questions_and_each_opens_with_the_changes(repo):
    model = ScriptedModel([call("read", path=RETRY, start=7, end=8), point((RETRY, 7, 8)), point((RETRY, 8, 9))])
    with Librarian(repo, model) as librarian:
        first = librarian.ask("How long do we wait?")
        write(repo, {RETRY: "import time\n" + REPO[RETRY].replace("30", "60")})
        second = librarian.ask("What caps the wait?")
        assert librarian.usage.output_tokens > 0

    assert [str(each) for each in first.pointers] == [f"{RETRY}:7-8 (Policy.backoff_seconds)"]
    assert "60" in second.pointers[0].text
    assert [str(each) for each in second.stale] == [f"{RETRY}: lines 9-9 are changed, and were 8-8"]
    assert all(now.messages[: len(before.messages)] == before.messages for before, now in pairwise(model.requests))
    opening = model.requests[2].messages[-1].text
    assert opening.startswith(f"Changed since the last question:\n- {second.shifts[0]}; old line 1 is now line 2\n")
    assert f"- {second.stale[0]} (shown before)" in opening
    with Journal() as journal:
        assert [(run.job, run.status) for run in journal.runs()] == [("librarian", "finished")]


def test_line_numbers_that_shifted_during_a_question_are_refused(repo):
    def script(request):
        if request.messages[-1].is_error:
            return point((RETRY, 8, 9))
        write(repo, {RETRY: "import time\n" + REPO[RETRY]})
        return point((RETRY, 7, 8))

    assert places(Librarian(repo, ScriptedModel(script)).ask("backoff_seconds")) == [f"{RETRY}:8-9"]


def test_pointers_are_checked_clipped_and_merged(repo):
    wrong = [point(("../secret", 1, 2)), point((RETRY, 50, 60)), point((RETRY, 5, 4))]
    model = ScriptedModel([*wrong, point((RETRY, 10, 999), ("README.md", 0, 1), (f"./{RETRY}", 7, 10))])
    assert places(Librarian(repo, model).ask("retries")) == [f"{RETRY}:7-11", "README.md:1-1"]
    assert [each.is_error for each in model.requests[-1].messages if each.role == "tool"] == [True] * 3


@pytest.mark.parametrize(
    ("move", "limit"), [(call("grep", pattern="("), {}), ("It is in headers.py.", {}), ("", {"token_budget": 0})]
)
def test_the_index_answers_where_the_model_does_not(repo, move, limit):
    model, progress = ScriptedModel(lambda _: move), Recorder()
    librarian = Librarian(repo, model, progress=progress, **limit)
    for _ in range(2):
        assert places(librarian.ask("parse_header"))[0] == "src/net/headers.py:1-3"
    assert len(model.requests) <= 16
    assert len(progress.warnings) == 2


def test_the_index_answers_during_an_outage_and_the_model_after_it(repo):
    def script(request):
        if "parse_header" in request.messages[-1].text:
            raise Paused("The provider is down.")
        return point((RETRY, 1, 1))

    librarian = Librarian(repo, ScriptedModel(script), progress=(progress := Recorder()))
    assert places(librarian.ask("parse_header"))[0] == "src/net/headers.py:1-3"
    assert progress.warnings == ["The index answers in the model's place: The provider is down."]
    assert places(librarian.ask("install")) == [f"{RETRY}:1-1"]


@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_a_long_episode_stays_under_the_ceiling_even_after_an_interruption(repo, provider, client, monkeypatch):
    provider.script = with_summaries(
        [call("grep", pattern="x"), *[call("search", query="policy"), point((RETRY, 4, 11))] * 25]
    )
    librarian = Librarian(repo, context_tokens=3000, **provider.flags(client))
    with monkeypatch.context() as broken:
        broken.setattr(Librarian, "grep", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            librarian.ask("Anything?")
    for number in range(25):
        assert places(librarian.ask(f"Question {number}?")) == [f"{RETRY}:4-11"]
        assert f"Question {number}?" in json.dumps(provider.requests[-1])
    assert max(provider.counts) <= 3000
    assert "Your notes" in json.dumps(provider.requests[-1])


def test_the_command_takes_a_model(repo, provider):
    provider.script = [point(("README.md", 3, 3))]
    done = cli("ask", "parse_header", *as_flags(provider.flags()), cwd=repo)
    assert done.stdout == "README.md:3: To install it, run the bootstrap script.\n", done.stderr
