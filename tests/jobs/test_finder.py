import re

import pytest

from onward.journal.runs import Journal
from onward.testing import ScriptedModel, call
from tests.jobs.fix.test_fix import MEND, fix, new, repo, results, submit  # noqa: F401
from tests.librarian.test_sub_agent import point
from tests.projects import commit, edit, git, optimize, write

# ruff: noqa: F811


def find(question):
    return call("find_code", question=question)


def test_code_in_the_prompt_is_named_and_changed_code_is_sent_again(repo, home):
    model = ScriptedModel([find("mean"), call("edit", edits=[MEND]), find("mean"), submit()])
    fix(repo, model)
    first, _, second = results(model)
    assert first.startswith("stats.py:1-2 (mean) is as you saw it.")
    assert "stats.py: lines 2-2 are changed, and were 2-2 (shown before)" in second
    assert "/ len(values)\n" in second
    assert not list(home.rglob("code-*"))


def test_the_sub_agent_keeps_one_conversation_and_spends_from_the_runs_budget(repo):
    helper = ScriptedModel([point(("stats.py", 1, 2)), point(("stats.py", 6, 7))])
    model = ScriptedModel(
        [call("edit", edits=[new("stats.py", "\n" * 5 + "def spread():\n    return 7\n")]), find("?")]
    )
    repair = fix(repo, model, librarian_model=helper, max_steps=2)
    first, second = helper.requests
    assert second.messages[: len(first.messages)] == first.messages
    assert second.messages[-1].text.startswith("Changed since the last question:\n- stats.py")
    assert repair.usage == repair.roles["agent"] + repair.roles["librarian"]
    with Journal() as journal:
        assert [run.job for run in journal.runs()] == ["fix"]
        journal.delete(repair.run)
        assert not journal.database.value("SELECT count(*) FROM model_calls")

    helper, model = ScriptedModel(lambda _: call("search", query="mean")), ScriptedModel(lambda _: find("mean"))
    repair = fix(repo, model, librarian_model=helper, token_budget=5000)
    assert repair.reason == "--token-budget is spent"
    assert 0 < repair.roles["librarian"].total_tokens <= repair.usage.total_tokens <= 5000


@pytest.mark.parametrize(
    ("files", "settings", "is_offered"),
    [
        ({}, {}, False),
        ({}, {"librarian_model": ScriptedModel([])}, True),
        ({"long name.py": "x = 1\n" * 4000}, {}, True),
        ({f"part{n}.py": "" for n in range(20)}, {}, True),
    ],
)
def test_optimize_offers_the_librarian_unless_the_project_is_tiny(toy, files, settings, is_offered):
    write(toy, files)
    model = ScriptedModel([edit("solver.py", "100", "101")])
    optimize(toy, model, experiments=1, **settings)
    assert ("find_code" in [each.name for each in model.requests[0].tools]) == is_offered


@pytest.mark.slow
def test_optimize_finds_its_way_in_a_repository_far_larger_than_a_prompt(toy):
    filler = {
        f"lib/part{n}.py": "".join(f"def step_{n}_{m}(x):\n    return x\n" for m in range(30)) for n in range(300)
    }
    write(toy, filler | {"lib/z.py": "def shipping_tariff():\n    return 100\n", ".gitignore": "z.py\n"})
    write(toy, {"solver.py": "from lib.z import shipping_tariff\n\nCOST = shipping_tariff()\n"})
    git(commit(toy), "add", "-f", "lib/z.py")
    model = ScriptedModel([edit("lib/z.py", "100", "90"), edit("lib/z.py", "90", "95"), find("tariff"), "", "", "", ""])
    settings = {"edit": "lib", "check": None, "goal": "Lower the tariff for shipping.", "context_tokens": 6000}
    assert optimize(toy, model, **settings).best == 90
    shown = [re.findall(r"tariff\(\):\n +return (\d+)", each.messages[2].text) for each in model.requests[:3]]
    assert shown == [["100"], ["90"], ["90"]]
    assert results(model)[0].startswith("lib/z.py:1-2 (shipping_tariff) is as you saw it.")

    small = ScriptedModel(["```python\ndef shipping_tariff():\n    return 1\n```"], native_tools=False)
    assert optimize(toy, small, experiments=1, **settings).best == 1
