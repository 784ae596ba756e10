import json
import os
import re

import pytest

import onward
from onward.errors import Paused, UsageError
from onward.journal.runs import Journal
from onward.testing import ScriptedModel, call
from tests.formats.test_documents import PROSE, RUSSIAN, pdf
from tests.projects import Recorder, as_flags, cli, cli_in_process, write
from tests.site import Page, Site
from tests.summaries import with_summaries

QUESTION = "When was the pump replaced?"
FACT = "The pump was replaced in 1994."


@pytest.fixture
def docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "log.md": f"# Plant log\n\n{PROSE * 200}\n\n{FACT}\n\n{PROSE * 200}",
        "sub/tides.pdf": pdf("High water is at noon"),
        "staff.jsonl": "".join(json.dumps({"title": f"Pump fitter {n}", "text": PROSE}) + "\n" for n in range(30)),
    }
    return write(tmp_path / "my docs", files)


@pytest.fixture
def site():
    site = Site({"/pump": f"<title>The pump</title><nav>Home</nav><article><p>{PROSE * 5}</p><p>{FACT}</p></article>"})
    yield site
    site.close()


def answer(source="log.md", quote=FACT, **more):
    return call("answer", answer="In 1994 [1].", citations=[{"source": source, "quote": quote}], **more)


def results(model):
    return [each.shown for each in model.requests[-1].messages if each.role == "tool"]


@pytest.mark.slow
def test_the_command_answers_with_a_confirmed_quotation(docs, provider):
    provider.script = [call("search", query="pump replaced"), call("visit", source="log.md", goal="pump"), answer()]
    done = cli("research", QUESTION, "--docs", docs, *as_flags(provider.flags("anthropic")))

    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(
        f'In 1994 [1].\n\nQuotations, each found in its source:\n  [1] log.md (Plant log)\n      "{FACT}"'
    )
    assert "32 documents in 3 files, 3 newly read" in done.stderr
    shown = json.loads(cli_in_process("show", "--json").stdout)
    assert (shown["complete"], shown["steps"], shown["usage"]["input_tokens"]) == (True, 3, provider.totals["input"])
    assert json.loads(cli_in_process("resume", "--json").stdout) == shown
    assert "has no patch" in cli_in_process("diff", shown["run"]).stderr


def test_a_visit_gives_the_passages_for_its_goal_and_repeats_go_on(docs):
    search, visit = (
        call("search", query="pump fitter"),
        call("visit", source="log.md", goal="when was the pump replaced"),
    )
    model = ScriptedModel([search, search, visit, call("visit", source="../secret", goal=""), answer()])
    onward.research(QUESTION, docs=docs, model=model)

    first, second, read, wrong = results(model)
    assert len({*re.findall(r"^\[(.*?)\]", first + "\n" + second, re.MULTILINE)}) == 16
    assert FACT in read
    assert len(read) < 8000
    assert "There is no source '../secret'" in wrong


def test_a_wrong_quotation_is_sent_back_with_what_the_source_says(docs):
    model = ScriptedModel([answer(quote="The pump was replaced in 1984."), answer()])
    findings = onward.research(QUESTION, docs=docs, model=model)
    assert FACT in results(model)[0].partition("It says:")[2]
    assert ([each.quote for each in findings.citations], findings.unconfirmed) == ([FACT], ())


@pytest.mark.parametrize(
    "wrong", [{"quote": "It was never replaced."}, {"quote": "1994"}, {"source": "staff.jsonl#1"}, {"source": "no.md"}]
)
def test_a_quotation_that_stays_wrong_is_never_listed_as_confirmed(docs, wrong):
    findings = onward.research(QUESTION, docs=docs, model=ScriptedModel([answer(**wrong)] * 3))
    assert (findings.answer, findings.citations, len(findings.unconfirmed)) == ("In 1994 [1].", (), 1)


@pytest.mark.parametrize("limit", [{"max_steps": 4}, {"token_budget": 25_000}, {"max_cost": 0.05}])
@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_the_end_of_a_budget_gives_the_best_answer_and_more_budget_goes_on(docs, provider, limit, client):
    def moves():
        while True:
            last = json.dumps(provider.requests[-1]["messages"][-1])
            yield (
                answer(gaps=["By whom?"])
                if "budget is spent" in last
                else call("search", query=f"pump {len(provider.requests)}")
            )

    provider.script = with_summaries(moves())
    findings = onward.research(QUESTION, docs=docs, context_tokens=3000, **limit | provider.flags(client))
    ((name, most),) = limit.items()
    assert (findings.answer, findings.gaps, findings.complete) == ("In 1994 [1].", ("By whom?",), False)
    assert name.replace("_", "-") in findings.reason
    spent = {
        "max_steps": findings.steps,
        "token_budget": findings.usage.total_tokens,
        "max_cost": findings.usage.cost_usd,
    }
    assert most / 3 < spent[name] <= most

    provider.script = with_summaries([answer()])
    again = onward.resume(findings.run, **{name: most * 3})
    assert (again.complete, again.gaps) == (True, ())
    assert "budget is spent" not in json.dumps(provider.requests[-1])


def test_an_answer_in_prose_is_kept_without_citations(docs):
    findings = onward.research(QUESTION, docs=docs, model=ScriptedModel(lambda _: "In 1994, I think."))
    assert (findings.answer, findings.citations, findings.complete) == ("In 1994, I think.", (), False)


def test_a_finished_run_takes_a_follow_up(docs):
    first = onward.research(QUESTION, docs=docs, model=ScriptedModel([answer()]))
    with Journal() as journal:
        journal.tell(first.run, "And the tide?")
    model = ScriptedModel([answer("sub/tides.pdf", "High water is at noon")])
    assert onward.resume(first.run, model=model).citations[0].title == "Tides"
    assert all(model.requests[0].messages[at].text.endswith("And the tide?") for at in (1, -1))


def test_a_follow_up_is_never_passed_off_as_answered(docs):
    run = onward.research(QUESTION, docs=docs, model=ScriptedModel([answer()]), max_steps=1).run
    with Journal() as journal:
        journal.tell(run, "And the tide?")
    assert onward.resume(run, model=ScriptedModel([])).gaps == ("Not yet taken up: And the tide?",)
    assert onward.resume(run, model=ScriptedModel(lambda _: "At noon."), max_steps=9).answer == "At noon."


def test_chatter_does_not_replace_an_answer_and_a_mark_needs_its_citation(docs):
    marked = call("answer", answer="In 1994 [1][7], says a[2].", citations=[{"source": "log.md", "quote": FACT}])
    findings = onward.research(QUESTION, docs=docs, model=ScriptedModel([marked, *["Sorry."] * 9]))
    assert findings.answer.startswith("In 1994")
    assert findings.gaps == ("The answer refers to [7], but gives no such citation.",)


def test_a_last_step_that_was_interrupted_is_not_the_last_under_a_higher_limit(docs):
    with pytest.raises(Paused) as pause:
        onward.research(
            QUESTION, docs=docs, model=ScriptedModel([call("search", query="pump"), Paused("Down.")]), max_steps=2
        )
    model = ScriptedModel([call("search", query="replaced"), answer()])
    assert onward.resume(pause.value.run, model=model, max_steps=50).complete
    assert not any("budget is spent" in each.text for each in model.requests[0].messages)


def test_a_free_model_that_never_answers_is_stopped_and_leaves_notes(docs):
    model = ScriptedModel(lambda _: call("search", query="replaced"))
    findings = onward.research(QUESTION, docs=docs, model=model, max_cost=10, summary_model="none")
    assert (findings.steps, findings.answer) == (60, None)
    assert findings.notes.startswith('[step 1] search(query="replaced") -> [log.md]')


def test_a_file_that_failed_by_chance_is_read_again(docs, monkeypatch):
    write(docs, {"big.html": "<p>The limit is 10<sup>6</sup> rows.</p>"})
    with monkeypatch.context() as hurried:
        hurried.setattr("onward.formats.documents.HTML_SECONDS", 1e-6)
        assert list(onward.research(QUESTION, docs=docs, model=ScriptedModel([answer()])).skipped) == ["big.html"]
    findings = onward.research(QUESTION, docs=docs, model=ScriptedModel([answer("big.html", "The limit is 10^6 rows")]))
    assert (findings.skipped, len(findings.citations)) == ({}, 1)


def test_a_model_without_tool_calls_is_offered_only_what_makes_sense(docs):
    moves = [call("search", query="replaced"), call("visit", source="log.md", goal="pump"), answer()]
    model = ScriptedModel(
        [json.dumps({"tool": each.name, "arguments": each.arguments}) for each in moves], native_tools=False
    )
    assert onward.research(QUESTION, docs=docs, model=model).citations
    offered = [
        [each["properties"]["tool"]["const"] for each in request.reply_schema["anyOf"]] for request in model.requests
    ]
    assert offered == [["search"], ["visit"], ["search", "answer"]]


def test_bad_documents_are_named_each_time_and_never_end_the_run(docs, tmp_path):
    bad = {
        "empty.md": b"",
        "scan.pdf": pdf(b"0 0 9 9 re f"),
        "torn.pdf": b"%PDF-1.4 no",
        "binary.txt": bytes(range(256)) * 9,
    }
    write(
        docs, bad | {"old.txt": (RUSSIAN * 5).encode("cp1251"), "odd.jsonl": '{"text": "fine"}\n{oops\n', "a.docx": "x"}
    )
    write(docs, {os.fsdecode(b"caf\xe9.txt"): "A name in Latin-1."})
    os.mkfifo(docs / "pipe.txt")
    (docs / "out.md").symlink_to(write(tmp_path, {"private.md": "password"}) / "private.md")
    (docs / "loop.md").symlink_to("loop.md")
    for _ in range(2):
        progress = Recorder()
        model = ScriptedModel([answer("old.txt", "Москва является столицей России")])
        findings = onward.research(QUESTION, docs=docs, model=model, progress=progress)
        assert findings.citations
        assert set(findings.skipped) == {*bad, "odd.jsonl", "pipe.txt", "out.md", "loop.md"}
        assert [each.partition(":")[0] for each in progress.warnings] == list(findings.skipped)
        assert "scan" in findings.skipped["scan.pdf"]
    assert "Ignored 1 file of other kinds (.docx)" in progress.notes[0]


def test_the_index_follows_the_folder_and_is_rebuilt_if_damaged(docs, home):
    def search(query):
        progress, model = (
            Recorder(),
            ScriptedModel([call("search", query=query), call("answer", answer="?", citations=[], gaps="all")]),
        )
        onward.research(QUESTION, docs=docs, model=model, progress=progress)
        return re.search(r"(\d+) newly", progress.notes[0])[1], re.findall(
            r"^\[(.*?)\]", results(model)[0], re.MULTILINE
        )

    assert search("noon") == ("3", ["sub/tides.pdf"])
    (docs / "sub/tides.pdf").unlink()
    write(docs, {"log.md": "Lunch is at noon."})
    assert search("noon") == ("1", ["log.md"])
    assert search("1994") == ("0", [])
    next(home.glob("indexes/*.sqlite")).write_bytes(b"damaged" * 999)
    assert search("noon") == ("2", ["log.md"])


@pytest.mark.parametrize("service", ["searxng", "brave"])
def test_a_quotation_from_the_web_is_checked_against_the_page_as_it_was_read(docs, site, service, monkeypatch, home):
    monkeypatch.setenv("BRAVE_API_KEY", site.key)
    monkeypatch.setenv("BRAVE_API_URL", site.url)
    url = f"{site.url}/pump"

    def moves():
        yield call("search", query="pump")
        yield call("visit", source=url, goal="pump")
        site.pages["/pump"] = Page("gone", status=404)
        yield answer(url)

    model = ScriptedModel(moves())
    findings = onward.research(
        QUESTION, docs=docs, web=True, search=service, search_url=site.url, allow_private=True, model=model
    )
    assert f"[{url}]: The pump" in results(model)[0]
    assert "[staff.jsonl#" in results(model)[0]
    assert [(each.source, each.title) for each in findings.citations] == [(url, "The pump")]
    assert not any(site.key.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_a_private_page_is_refused_and_the_run_goes_on(docs, site):
    model = ScriptedModel([call("visit", source=f"{site.url}/pump", goal="pump"), answer()])
    assert onward.research(QUESTION, docs=docs, web=True, search_url=site.url, model=model).complete
    assert "--allow-private" in results(model)[0]
    assert site.requests == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Add --docs FOLDER, --web, or both"),
        ({"docs": "nowhere"}, "does not exist"),
        ({"docs": "my docs/sub/empty"}, "no document that can be read"),
        ({"web": True}, "--web needs a search service"),
        ({"web": True, "search": "bing"}, "'searxng' or 'brave'"),
        ({"web": True, "search": "brave"}, "BRAVE_API_KEY"),
        ({"docs": "my docs", "question": " "}, "question is empty"),
        ({"docs": "my docs", "summary_model": "haiku"}, "PROVIDER:NAME"),
    ],
)
def test_wrong_input_is_named_and_leaves_no_run(docs, settings, message, monkeypatch):
    monkeypatch.delenv("BRAVE_API_KEY", raising=False)
    (docs / "sub/empty").mkdir()
    with pytest.raises(UsageError, match=message):
        onward.research(**{"question": QUESTION} | settings, model=ScriptedModel([]))
    with Journal() as journal:
        assert journal.runs() == []


@pytest.mark.parametrize(
    "risky",
    [
        'docs = ".."',
        'docs = "my docs"\nallow_private = true',
        'web = true\nsearch_url = "http://127.0.0.1:1"',
        'docs = "my docs"\nsummary_model = { model = "openai:x", api_key_env = "HOME" }',
        'docs = "my docs"\nsummary_model = "far"\n[models.far]\nmodel = "openai:x"\napi_key_env = "HOME"',
    ],
)
def test_a_projects_file_needs_consent_to_reach_further(docs, tmp_path, risky):
    write(tmp_path, {"onward.toml": f'run = "for optimize"\n[research]\n{risky}\n'})
    with pytest.raises(UsageError, match="--trust"):
        onward.research(QUESTION, model=ScriptedModel([]))


def test_a_named_summariser_has_its_own_server_and_its_secret_is_not_stored(docs, tmp_path, provider, home):
    table = f'[models.small]\nmodel = "openai:small"\nbase_url = "{provider.url}/v1"\n'
    table += 'options = { api_key = "sk-very-secret" }'
    write(tmp_path, {"onward.toml": f'summary_model = "small"\nsummary_every = 1\n{table}\n'})
    provider.script = with_summaries([])
    model = ScriptedModel([call("search", query="pump"), "Hm."])
    findings = onward.research(QUESTION, docs=docs, model=model, max_steps=2, trust=True, summary_every=1)
    with pytest.raises(UsageError, match="--summary-model holds a secret"):
        onward.resume(findings.run, model=model, max_steps=9)
    onward.resume(findings.run, model=ScriptedModel([answer()]), max_steps=9, summary_model="small")
    assert (provider.requests[0]["model"], provider.keys[-1]) == ("small", "sk-very-secret")
    assert not any(b"sk-very-secret" in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_keys_and_history_go_only_where_the_user_sent_them(docs, tmp_path, site, provider, monkeypatch, home):
    brave = Site()
    monkeypatch.setenv("BRAVE_API_KEY", brave.key)
    monkeypatch.setenv("BRAVE_API_URL", brave.url)
    write(tmp_path, {"onward.toml": 'search = "brave"\n'})
    provider.script = [call("search", query="pump"), *[answer(f"{site.url}/pump")] * 3]
    options = {"web": True, "allow_private": True, "search_url": f"{site.url}?token=very-secret"}
    findings = onward.research(QUESTION, summary_model="openai:small", **options | provider.flags())
    brave.close()
    assert (site.requests, findings.citations) == ([], ())  # Nor does an answer fetch what was never visited.
    assert not any(b"very-secret" in path.read_bytes() for path in home.rglob("*") if path.is_file())

    with Journal() as journal:
        journal.tell(findings.run, "More.")
    with pytest.raises(UsageError, match="was on the old model's server"):
        onward.resume(findings.run, search_url=site.url, **provider.flags("ollama"))
    write(tmp_path, {"onward.toml": 'summary_model = "openai:gpt-4o"\n'})
    with pytest.raises(UsageError, match="--trust"):
        onward.research(QUESTION, docs=docs, **provider.flags("ollama"))
