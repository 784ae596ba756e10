import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from onward import Rulebook
from tests.projects import cli, optimize, solver

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)


def pending():
    with Rulebook("shop") as book:
        return [each.id for each in book.rules() if each.status == "pending"]


def test_a_run_leads_to_an_experiments_diff_and_to_what_the_model_saw(runs, url, page):
    page.goto(url)
    page.get_by_role("row").filter(has_text=runs["optimize"]).get_by_role("link").click()
    expect(page.locator("#metric")).to_contain_text("Keep a table of results")
    expect(page.locator("#patch .added").first).to_contain_text("COST = 50")

    page.locator("#experiment-1").get_by_role("link").click()
    expect(page.locator("#diff .removed")).to_contain_text("COST = 100")
    expect(page.locator("#diff .added")).to_contain_text("COST = 80")
    page.get_by_role("link", name="What the model saw").click()
    expect(page.locator("#call-1")).to_contain_text("def double(x):")
    expect(page.locator(".reply")).to_contain_text("Look each key up once")


def test_a_page_follows_a_run_without_losing_the_readers_place(toy, url, page):
    go_on, costs = threading.Semaphore(0), iter([80, 60])

    def model(request):
        go_on.acquire(timeout=60)
        return solver(next(costs))

    page.goto(url)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    run = threading.Thread(target=lambda: optimize(toy, model, experiments=2))
    run.start()
    try:
        page.get_by_role("row").filter(has_text="running").get_by_role("link").click()
        go_on.release()
        expect(page.locator("#experiment-1")).to_contain_text("kept")
        page.get_by_text("Settings").click()
        page.locator("#experiment-1").get_by_role("link").focus()
    finally:
        go_on.release(2)
        run.join()
    expect(page.locator("#experiment-2")).to_contain_text("cost 60")
    expect(page.locator("#head")).to_contain_text("finished")
    expect(page.locator("#experiment-1").get_by_role("link")).to_be_focused()
    expect(page.locator("#all-settings")).to_have_attribute("open", "")


def test_a_rule_is_approved_rolled_back_and_rejected_by_its_buttons(runs, url, page):
    (rule,) = pending()
    page.goto(f"{url}rules")
    for button, status in (("Approve", "active"), ("Roll back", "rolled back"), ("Reject", "rejected")):
        page.get_by_role("link", name="shop").click()
        page.locator(f"#rule-{rule}").get_by_role("button", name=button).click()
        expect(page).to_have_url(f"{url}rules/shop/{rule}")
        expect(page.locator("#head .badge")).to_have_text(status)
        with Rulebook("shop") as book:
            assert book.rule(rule).status == status


def test_the_keyboard_alone_gets_around(runs, url, page):
    def press(key, path):
        page.keyboard.press(key)
        page.wait_for_url(re.compile(f"{path}$"))

    page.goto(f"{url}runs/{runs['tuning']}?verdict=kept")
    page.keyboard.press("j")
    press("Enter", r"experiments/\d+")
    page.goto(f"{url}runs/{runs['tuning']}/experiments/2")
    press("]", "experiments/3")
    press("u", runs["tuning"])
    light = page.evaluate("getComputedStyle(document.body).color")
    page.keyboard.press("t")
    press("2", "rules")
    assert page.evaluate("getComputedStyle(document.body).color") != light


def test_the_report_stands_alone_and_shows_markup_as_text(runs, page, tmp_path):
    assert cli("show", runs["optimize"], "--html", tmp_path / "a b.html").returncode == 0
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto((tmp_path / "a b.html").as_uri())
    page.locator("#experiment-2").get_by_text("Diff and log").click()
    expect(page.locator("#experiment-2 .diff")).to_contain_text("<b id=injected>{{ 7*7 }}")
    assert (len(asked), page.locator("#injected, img, script, a[href]").count()) == (1, 0)


def test_another_site_that_knows_the_address_can_neither_read_nor_drive_it(runs, url, page):
    (rule,) = pending()

    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(f'<form method=post action="{url}rules/shop?approve={rule}"><button>Go</button>'.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever).start()
        try:
            page.goto(f"http://127.0.0.1:{site.server_port}/")
        finally:
            site.shutdown()
    assert page.evaluate("url => fetch(url).then(each => each.text(), () => 'refused')", url) == "refused"
    page.get_by_role("button").click()
    expect(page.get_by_text("Only the dashboard's own pages can make changes.")).to_be_visible()
    assert pending() == [rule]
