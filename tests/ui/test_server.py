import signal
import socket
from urllib.parse import urljoin, urlsplit

import httpx2
import lxml.html
import pytest

from onward.journal.runs import Journal
from onward.ui.runs import standalone
from tests.projects import cli, optimize, solver, start


@pytest.fixture
def web():
    with httpx2.Client(trust_env=False, timeout=60) as client:
        yield client


def as_page(html):
    page = lxml.html.fromstring(html)
    assert not page.xpath("//*[@id='injected' or @onerror]")
    assert not {"\x1b", "\u202e"} & set(html)
    return page


def test_every_link_leads_to_a_page_here_on_which_markup_is_text(runs, url, web):
    waiting, seen, with_markup = [url], {url}, set()
    while waiting:
        response = web.get(address := waiting.pop())
        assert response.status_code == 200, address
        if "/static/" in address:
            continue
        page = as_page(response.text)
        found = {urljoin(address, each).partition("#")[0] for each in page.xpath("//@href | //@src")}
        assert all(each.startswith(url) for each in found)
        waiting += found - seen
        seen |= found
        if "<b id=injected>{{ 7*7 }}" in page.text_content():
            with_markup.add(address.removeprefix(url))
    assert {f"runs/{runs[job]}" for job in ("optimize", "fix", "research", "agent")} | {"rules/shop"} <= with_markup


def test_a_run_of_any_job_makes_a_report_that_needs_nothing_else(runs):
    with Journal() as journal:
        for run in runs.values():
            page = as_page(standalone(journal, journal.find(run)))
            assert run in page.text_content()
            assert not page.xpath("//@href | //@src | //script")


@pytest.mark.parametrize(
    ("path", "hint"), [("", "onward optimize"), ("rules", "onward guard"), ("flows", "onward flow")]
)
def test_an_empty_page_says_how_to_fill_it(url, web, path, hint):
    assert hint in as_page(web.get(url + path).text).xpath("string(//*[@class='empty'])")


def test_a_wrong_address_gets_a_page_that_says_so(runs, url, web):
    run = f"runs/{runs['optimize']}"
    paths = ["nothing", "runs/nothing", "runs/<b id=injected>", "rules/none", "rules/shop/none", f"{run}?page=x"]
    paths += [f"{run}/experiments/{each}" for each in ("0", "99", "-1", "²", "9" * 50)]
    paths += [f"{run}/prompt?step={each}" for each in ("0", "99", "1.5")] + [f"runs/{runs['agent']}/experiments/1"]
    for path in paths:
        response = web.get(url + path)
        assert (response.status_code, bool(as_page(response.text).xpath("//*[@class='empty']"))) == (404, True), path


def test_it_answers_only_under_its_key_and_its_own_name(runs, url, web):
    origin = "http://" + urlsplit(url).netloc
    assert web.get(url, headers={"host": "localhost:9000"}).status_code == 200
    refused = [web.get(origin), web.get(f"{origin}/é/"), web.get(url, headers={"host": "localhost.example"})]
    for headers in ({}, {"origin": "null"}, {"origin": "http://127.0.0.1:1"}):
        refused.append(web.post(f"{url}rules/shop?version=1", headers=headers))
    assert {each.status_code for each in refused} == {403}
    assert web.post(f"{url}rules/shop?version=1", headers={"origin": origin}).status_code == 303
    assert web.post(f"{url}rules/shop?approve=none", headers={"origin": origin}).status_code == 409


def test_a_page_is_drawn_again_only_after_a_change(toy, url, web):
    known = {"if-none-match": web.get(url).headers["etag"]}
    assert web.get(url, headers=known).status_code == 304
    run = optimize(toy, [solver(80)]).run
    assert run in web.get(url, headers=known).text


def test_the_command_prints_its_address_and_ends_on_ctrl_c(web):
    with start("ui", "--no-browser", "--port", 0) as process:
        try:
            assert "No runs yet" in web.get(process.stdout.readline().strip()).text
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("ui", "--no-browser", "--port", taken.getsockname()[1])
    assert (done.returncode, "is in use" in done.stderr) == (2, True)
