"""What the model is shown of the code, and what it still knows in the next conversation."""

import re
from dataclasses import replace

import pytest

import onward
from onward.models.prices import flat_price
from onward.models.protocol import ModelInfo
from onward.models.tokens import ceiling_for_code
from onward.study.profile import HotSpot
from onward.study.study import Study
from onward.testing import ScriptedModel, call
from tests.projects import SETTINGS, optimize, solver, verdicts, write

LIBRARY = {f"lib/m{n}.py": "".join(f"def f{n}_{k}():\n    return {k}\n\n" for k in range(400)) for n in range(9)}
EDIT = ["solver.py", "lib"]


def prompt(request):
    return "\n".join(message.shown for message in request.messages)


def gain(cost, *edits, **more):
    return call("run_experiment", hypothesis=f"cost {cost}", edits=[*solver(cost).arguments["edits"], *edits], **more)


def test_a_read_is_whole_if_it_fits_and_otherwise_in_pages_that_leave_out_nothing(toy):
    write(toy, LIBRARY)
    model = ScriptedModel([[call("read_file", path="lib/m7.py", end=900), call("history")], solver(150)])
    optimize(toy, model, experiments=1, edit=EDIT)
    assert LIBRARY["lib/m7.py"].partition("def f7_300")[0].rstrip() in model.requests[1].messages[-2].shown

    pages = []

    def read_on(request):
        if all(each.role != "tool" for each in request.messages):
            return call("read_file", path="lib/m7.py")
        pages.append(next(each for each in reversed(request.messages) if each.role == "tool").shown)
        goes_on = re.search(r"Goes on at start=(\d+)", pages[-1])
        return call("read_file", path="lib/m7.py", start=int(goes_on[1])) if goes_on else solver(150)

    optimize(toy, ScriptedModel(read_on), experiments=1, edit=EDIT, context_tokens=6000, summary_model="none")
    assert len(pages) > 2
    assert re.search(r"Next, by line: f7_\d+ \d+, ", pages[0])
    code = "".join(page.split("```")[1].removeprefix("python") for page in pages)
    assert code.split() == LIBRARY["lib/m7.py"].split()


def test_the_hottest_code_comes_first_with_the_rest_of_its_file_and_its_imports_if_there_is_room(toy, monkeypatch):
    def profiled(study):
        study.state.hot = [HotSpot("lib/m8.py", "f8_300", 0.6), HotSpot("lib/m2.py", "f2_5", 0.3)]

    monkeypatch.setattr(Study, "refresh_profile", profiled)
    files = LIBRARY | {
        "lib/m8.py": LIBRARY["lib/m8.py"][:-1] + "from lib import tables\n",
        "lib/tables.py": "SIZE = 3\n",
    }
    optimize(write(toy, files), model := ScriptedModel([solver(150)]), experiments=1, edit=EDIT)

    code = model.requests[0].messages[2].text
    assert code.startswith("lib/m8.py, lines 1-1200 of 1200:")
    assert "lib/m2.py, lines 16-17 of 1200:" in code
    assert "SIZE = 3" in code


def test_a_range_that_was_read_follows_edits_and_a_rename_also_in_a_resumed_run(toy):
    moves = [
        {"path": "lib/m7.py", "old": "def f7_0():", "new": "A = 1\nB = 2\ndef f7_0():"},
        {"path": "lib/m7.py", "old": "return 211\n", "new": "x = 211\n    return x\n"},
        {"path": "lib/m7.py", "rename_to": "lib/seven.py"},
    ]
    printing = call("shell", command="cd lib; sed -n 31,47p m3.py")
    script = [[call("read_file", path="lib/m7.py", start=634, end=638), printing], gain(50, *moves)]
    report = optimize(write(toy, LIBRARY), script, experiments=1, edit=EDIT)
    onward.resume(report.run, model=(model := ScriptedModel([solver(150)])), experiments=2)

    shown = "lib/seven.py, lines 636-641 of 1203:\n```python\ndef f7_211():\n    x = 211\n    return x\n\ndef f7_212():"
    assert shown in prompt(model.requests[0])
    assert "lib/m3.py, lines 31-47 of 1200" in prompt(model.requests[0])


def test_what_it_has_learned_adds_up_to_a_fixed_size(toy):
    def facts(number):
        return [f"Fact {number}.{each}: {'the parser copies its input ' * 15}" for each in range(9)]

    script = [solver(150 + number, learned=facts(number)) for number in range(4)]
    optimize(toy, model := ScriptedModel([solver(149, learned="Keys are unique."), *script]), experiments=5)

    cards = [each.messages[-1].text for each in model.requests]
    assert "- Keys are unique.\n- Fact 0.0" in cards[2]
    assert "Fact 2.8" in cards[4]
    assert "Fact 0.0" not in cards[4]
    assert cards[4].count("Fact") == cards[3].count("Fact")


def test_edited_code_the_patch_so_far_and_a_failures_whole_diff_are_shown_until_it_is_built_on(toy):
    table = "".join(f"ROW_{number} = {number}\n" for number in range(400))
    repair = call(
        "run_experiment",
        hypothesis="repair",
        builds_on=[2],
        edits=[{"path": "solver.py", "old": "double = abs\n", "new": ""}],
    )
    script = [
        gain(90, {"path": "lib/m1.py", "old": "return 7\n", "new": "return 3 + 4\n"}),
        solver(50, f"{table}double = abs\n"),
        repair,
        call("history", number=2),
        solver(150),
    ]
    report = optimize(write(toy, LIBRARY), model := ScriptedModel(script), experiments=4, edit=EDIT)

    whole = "".join(f"+{line}\n" for line in table.splitlines())
    assert verdicts(report)[:3] == ["kept", "failed", "kept"]
    assert "lib/m1.py, lines 22-23 of 1200:\n```python\ndef f1_7():\n    return 3 + 4" in prompt(model.requests[1])
    assert "-    return 7\n+    return 3 + 4" in model.requests[1].messages[2].text
    assert whole in model.requests[2].messages[-1].text
    assert "for builds_on" not in model.requests[3].messages[-1].text
    assert whole in model.requests[4].messages[-1].text


FRONTIER = ModelInfo("frontier", window=1_000_000, price=flat_price(3, 15))


@pytest.mark.parametrize(
    ("model", "max_cost", "token_budget", "ceiling"),
    [
        (FRONTIER, 10, None, 128_000),
        (replace(FRONTIER, local=True), 10, None, 128_000),
        (replace(FRONTIER, window=128_000), 10, None, 96_000),
        (replace(FRONTIER, price=flat_price(15, 75)), 10, None, 44_000),
        (FRONTIER, 0.5, None, 32_000),
        (replace(FRONTIER, price=None), None, 3_000_000, 50_000),
        (replace(FRONTIER, price=None, local=True), None, None, 32_000),
        (replace(FRONTIER, window=None), 10, None, 32_000),
        (replace(FRONTIER, window=6144), 10, None, 6144),
    ],
)
def test_the_default_ceiling_is_what_the_model_takes_and_the_run_can_pay(model, max_cost, token_budget, ceiling):
    assert ceiling_for_code(model, max_cost, token_budget) == ceiling


@pytest.mark.parametrize(("window", "is_whole"), [(400_000, True), (4096, False)])
def test_a_servers_own_window_decides_how_much_code_is_shown(toy, provider, window, is_whole):
    provider.script, provider.window = [solver(150)], window
    provider.listed = [{"id": "other", "max_model_len": 9}, {"id": "served", "max_model_len": window}]
    flags = provider.flags() | {"model": "openai:served", "price": "1,1", "edit": EDIT, "self_check": False}
    onward.optimize(write(toy, dict([*LIBRARY.items()][-4:])), experiments=1, **SETTINGS | flags)

    assert len(provider.requests) == 1
    assert ("def f8_399" in str(provider.requests[0])) == is_whole
