import json
import re
from pathlib import Path

import pytest
import typer

from onward import Flow, Rulebook
from onward.cli import app
from onward.config.optimize import OptimizeSettings
from onward.config.project_file import load
from tests.projects import write

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
OF_OTHER_TOOLS = {"--benchmark_out", "--no-run", "--benchmark-json", "--export-json", "--help", "--num_processes"}
OF_OTHER_TOOLS |= {"--predictable", "--tag", "--tags", "--test"}
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z_-]+")


def flags_of(command):
    for each in command.params:
        yield from (*each.opts, *each.secondary_opts)
    for below in getattr(command, "commands", {}).values():
        yield from flags_of(below)


def blocks(language, having=""):
    found = (code for page in PAGES for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))
    return [code for code in found if having in code]


@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: code.split("\n")[0])
def test_the_python_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "project", {"empty": ""}))
    exec(code, {})


def test_the_rulebook_examples_load(tmp_path):
    (rules,), (episode,) = blocks("yaml", "rules:"), blocks("json", '"calls"')
    with Rulebook("docs") as book:
        assert {each.status for each in book.import_file(write(tmp_path, {"a.yaml": rules}) / "a.yaml")} == {"active"}
        assert book.test([json.loads(episode)]).caught == 1


def test_the_flow_example_loads(tmp_path):
    (text,) = blocks("yaml", "- Format")
    assert Flow.load(write(tmp_path, {"a.yaml": text}) / "a.yaml").name == "sums"


def test_the_toml_example_loads(tmp_path):
    (text,) = blocks("toml")
    assert load(OptimizeSettings, "optimize", write(tmp_path, {"onward.toml": text}), {}, lambda _: False).base_url


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_flag_exists(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = (page.parent / (target or page.name)).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", linked, re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    known = {*flags_of(typer.main.get_command(app)), *OF_OTHER_TOOLS}
    if page.name == "benchmarks.md":
        known |= {flag for script in ROOT.glob("benchmarks/**/*.py") for flag in FLAG.findall(script.read_text())}
    assert set(FLAG.findall(text)) <= known
