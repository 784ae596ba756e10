import asyncio
import json
import os
import random
import re
import sys

import pytest
from mcp import Client, StdioServerParameters

import onward
from onward import Flow
from onward.errors import OnwardError
from onward.flows import design
from onward.flows.statistics import difference, mean_of
from onward.testing import ScriptedModel
from tests.flows.models import SUMS, adding, adds, director, executor, flow_file, flow_of, prompts
from tests.projects import cli, cli_in_process

IN_WORDS, BY_PROGRAM = adds("AnswerGenerate", "Review", "Format"), adds("Programmer", "Review", "Format")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def everything(*models):
    return "\n".join(message.text for model in models for request in model.requests for message in request.messages)


def test_the_best_design_is_saved_and_compared_on_examples_that_the_director_never_saw():
    boss, model = director(IN_WORDS, ["Let me think.", *BY_PROGRAM]), executor(adding)
    report = design(data=SUMS, model=model, director=boss, designs=2, examples=8, out="sums.yaml")
    assert [(arm.name, arm.score.value) for arm in report.arms] == [
        ("flow", 1),
        ("single call", 0),
        ("self-consistency", 0),
    ]
    assert (report.better_buy, set(report.roles)) == ("flow", {"director", "executor"})
    assert report.arms[2].tokens == pytest.approx(report.arms[0].tokens, abs=report.arms[1].tokens / 2)
    assert not any(each.question in everything(boss) for each in report.answers)
    assert "Add them." not in everything(boss, model)
    assert "Refused: It is no JSON object" in everything(boss)
    assert "n1 AnswerGenerate -> n2 Review -> n3 Format: score 0%" in prompts(boss)[4]
    assert Flow.load("sums.yaml", executor(adding))("What is 100 plus 200?") == "300"
    assert "The flow earns its cost" in Flow.load("sums.yaml").design.evidence


def test_an_edit_runs_only_what_it_changed_and_shows_the_output():
    edits = [
        *adds("Plan", "AnswerGenerate", "Review"),
        {"action": "set_prompt", "target": "n3", "prompt": "Be strict."},
    ]
    boss, model = director(edits), executor(adding)
    report = design("What is 1 plus 2?", model=model, director=boss, designs=1)
    assert len(model.requests) == 4
    assert "tokens: I think so. Answer: 4 Its last check passed." in prompts(boss)[-1]
    assert report.answers[0].answer.endswith("Answer: 4")


def test_it_says_plainly_when_the_single_call_is_the_better_buy():
    report = design(data=SUMS, model=executor(adding), director=director(IN_WORDS), designs=1, examples=10)
    assert report.conclusion.startswith("The single call is the better buy: the flow scores +0 points")


def test_the_reward_decides_between_a_cheap_design_and_a_complete_one():
    large = [*adds("Plan"), {"action": "parallel", "operators": ["Custom"] * 3}, *IN_WORDS[1:]]
    for reward, is_large in (("cost", False), ("flowsteer", True)):
        report = design(
            data=SUMS, model=executor(adding), director=director(large, IN_WORDS), designs=2, examples=1, reward=reward
        )
        assert ("parallel" in report.yaml) == is_large


def test_a_budget_leaves_room_for_the_comparison_and_a_resumed_run_asks_the_director_nothing_again():
    report = design(
        data=SUMS, model=executor(adding), director=director(IN_WORDS), designs=9, examples=4, max_steps=20, workers=1
    )
    assert (len(report.designs), 0 < len(report.answers) < 4, report.reason) == (1, True, "--max-steps is reached")
    resumed = onward.resume(report.run, model=executor(adding), director=director(), max_steps=999)
    assert (len(resumed.designs), len(resumed.answers)) == (1, 4)


def test_a_resumed_design_scores_nothing_again_and_spares_an_edited_file(tmp_path):
    scores = iter([0.1, 0.2, 0.3, 0.4])
    plan = {"scorer": lambda *_: next(scores), "model": executor(adding)}
    report = design(data=SUMS, director=director(IN_WORDS, BY_PROGRAM), designs=2, examples=1, out="a.yaml", **plan)
    (tmp_path / "a.yaml").write_text("Mine.")
    resumed = onward.resume(report.run, director=director(), **plan)
    assert (resumed.yaml, resumed.usage) == (report.yaml, report.usage)
    assert ((tmp_path / "a.yaml").read_text(), (tmp_path / "a-new.yaml").read_text()) == ("Mine.", report.yaml)


def test_a_flow_gains_nothing_from_the_form_of_its_answers_or_from_a_question_that_is_there_twice(tmp_path):
    flow, _ = flow_of(
        tmp_path, ["AnswerGenerate", "Format"], lambda p: "Oslo" if "alone" in p else "It lies in Oslo.", "qa"
    )
    report = flow.evaluate([{"question": f"Where is {n % 3}?", "answer": "Oslo"} for n in range(9)])
    assert ([arm.score.value for arm in report.arms], len(report.answers)) == ([1, 1, 1], 3)


@pytest.mark.parametrize(
    "tests",
    [
        "assert add(1, 2) == 3",
        "def test_add():\n    assert add(1, 2) == 3",
        "class TestAdd:\n    def test_it(self):\n        assert add(1, 2) == 3",
        "import unittest\nclass T(unittest.TestCase):\n def test(s):\n  s.assertEqual(add(1, 2), 3)\nunittest.main()",
    ],
)
def test_every_style_of_tests_tells_right_code_from_wrong(tmp_path, tests):
    flow, _ = flow_of(
        tmp_path, ["Custom"], lambda p: f"def add(a, b):\n    return a {'+' if 'Right' in p else '-'} b", "code"
    )
    report = flow.evaluate([{"question": each, "tests": tests} for each in ("Right", "Wrong")], baselines=False)
    assert [each.score for each in report.answers] == [1, 0]


def test_a_design_is_saved_even_if_the_budget_ends_before_it_is_tried():
    report = design(data=SUMS, model=executor(adding), director=director(IN_WORDS), max_steps=7)
    assert (report.designs, Flow.load(report.out).design.evidence) == (
        [],
        "It has not been compared with a single call.",
    )


def test_a_director_that_finishes_nothing_is_a_clear_failure():
    with pytest.raises(OnwardError, match="finished no design"):
        design(data=SUMS, model=executor(adding), director=ScriptedModel(lambda _: "Hmm."), designs=1)


def test_hidden_tests_reach_neither_an_operator_nor_the_director():
    rows = [
        {"prompt": f"Add {n}.", "test_list": [f"assert add(700100) == {700100 + n}"], "code": "SOLUTION"}
        for n in range(7)
    ]
    model = executor(lambda prompt: f"def add(x):\n    return x + {prompt.split('Add ')[1][0]}")
    boss = director([*adds("Programmer"), {"action": "loop", "operators": ["Test", "Revise"], "count": 2}])
    report = design(data=rows, model=model, director=boss, designs=1)
    assert report.arms[0].score.value == 1
    assert "Name the function `add`. It takes 1 argument." in prompts(model)[0]
    assert ["7001" in everything(boss, model), "SOLUTION" in everything(boss, model)] == [False, False]


@pytest.mark.parametrize(
    ("scorer", "reference", "reply", "score"),
    [
        ("math", "1200", "That makes $1,200.00 in all.", 1),
        ("math", "18", "#### Step 3: Conclusion\nSo she makes 18 dollars.", 1),
        ("math", "18", "**Final Answer:**\n$$\n18\n$$", 1),
        ("math", "18", "Answer: 18\nSo the answer isn't 20.", 1),
        ("math", "3.5", "Answer: 3 1/2", 1),
        ("math", "1.2", "Answer: 1, 2", 0),
        ("math", "18 dollars", "Answer: 18", 1),
        ("f1", "1.5", "15", 0),
        ("math", "0.5", "Answer: 1/2", 1),
        ("math", "18", "3 + 15 = 18 eggs, so the answer is 19.", 0),
        ("math", "\\frac{\\sqrt{2}}{2}", "\\boxed{\\frac{1}{\\sqrt2}}", 1),
        ("math", "\\frac{\\pi}{2}", "\\boxed{\\pi}", 0),
        ("exact", "The Beatles", "Answer: beatles.", 1),
        ("exact", "15", "1.5", 0),
        ("f1", "G. Stanley Hall", "Answer: Stanley Hall", 0.8),
        (lambda answer, example: len(answer) / len(example.answers[0]), "four", "Answer: no", 0.5),
    ],
)
def test_scorers(tmp_path, scorer, reference, reply, score):
    flow, _ = flow_of(tmp_path, ["Custom"], lambda _: reply, "qa", code_timeout=120)
    report = flow.evaluate([{"question": "?", "answer": reference}], scorer=scorer, baselines=False)
    assert report.answers[0].score == pytest.approx(score)


@pytest.mark.parametrize("count", [5, 30])
def test_intervals_cover_the_truth(count):
    chance = random.Random(0)
    draws = [[[chance.random() < 0.3 for _ in range(count)] for _ in "ab"] for _ in range(1000)]
    assert sum((each := mean_of(ours)).low <= 0.3 <= each.high for ours, _ in draws) > 915
    assert sum(difference(*pair).low > 0 for pair in draws) < 40


def test_from_the_command_line_one_flow_is_designed_shown_and_run_on_a_second_provider(provider, tmp_path):
    (tmp_path / "sums.csv").write_text(
        "Question;Answer\n" + "".join(f"What is {n} plus 1?;{n + 2}\n" for n in range(5))
    )
    moves = iter([*IN_WORDS, {"action": "finish"}])

    def reply(request):
        return json.dumps(next(moves)) if request["model"] == "boss" else adding(json.dumps(request["messages"]))

    provider.script, provider.wants_markers = reply, False
    first = ["--model", "openai:worker", "--base-url", f"{provider.url}/v1"]
    done = cli(
        "flow", "design", "--data", "sums.csv", "--director", "openai:boss", "--designs", 1, "--out", "s.yaml", *first
    )
    assert (done.returncode, "single call       100% (34% to 100%)" in done.stdout) == (0, True)
    assert cli("show").stdout == done.stdout
    assert cli_in_process("flow", "show", "s.yaml").stdout.endswith("n1  AnswerGenerate\nn2  Review\nn3  Format\n")
    second = ["--model", "anthropic:claude-sonnet-4-6", "--base-url", provider.url]
    done = cli("flow", "run", "s.yaml", "What is 2 plus 2?", *second, env=os.environ | {"ANTHROPIC_API_KEY": "none"})
    assert done.stdout == "5\n"
    assert (
        json.loads(cli_in_process("flow", "eval", "s.yaml", "--data", "sums.csv", "--json", *first).stdout)[
            "better_buy"
        ]
        == "single call"
    )


def test_the_official_mcp_client_calls_a_flow_with_the_users_operator(provider, tmp_path):
    source = 'def shout(work, desk):\n    "Shouts."\n    return work.answer.upper()'
    source = f'from onward.flows import operator\n@operator("fix")\n{source}'
    (tmp_path / "mine.py").write_text(source)
    provider.script = ["hello, password=zq8vlm2xp9rt4kw7"]
    flags = ["--flow", str(flow_file(tmp_path, ["Custom", "Shout"], "text")), "--operators", "mine.py"]
    command = ["-m", "onward", "mcp", *flags, "--model", "openai:worker", "--base-url", f"{provider.url}/v1"]

    async def ask():
        async with Client(StdioServerParameters(command=sys.executable, args=command, env=dict(os.environ))) as client:
            return await client.call_tool("flow", {"question": "Greet me."})

    assert re.fullmatch(r"HELLO, PASSWORD=\[secret \w+\]", asyncio.run(ask()).content[0].text)
