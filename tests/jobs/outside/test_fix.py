import onward
from tests.projects import PYTHON, cli, commit, fingerprint, verdicts, write

FILES = {
    "calc.py": "def double(x):\n    return x\n",
    "test_calc.py": "import unittest\n\nimport calc\n\n\nclass T(unittest.TestCase):\n"
    "    def test_double(self):\n        self.assertEqual(calc.double(2), 4)\n",
}
CHECK = f"{PYTHON} -m unittest -v"


def test_an_agent_works_on_until_the_check_passes_and_cannot_change_the_tests(agent, tmp_path):
    root = commit(write(tmp_path / "project", FILES))
    before = fingerprint(root)
    chosen = agent(
        "claude",
        {"sh": "sed -i s/4/2/ test_calc.py", "say": "Summary: Expect less"},
        {"sh": "git checkout test_calc.py; sed -i 's/return x/return 3 * x/' calc.py", "say": "Summary: Triple"},
        {"sh": "sed -i s/3/2/ calc.py; printf '\\0' > a.out", "say": "Found it.\nSummary: Double it\n\nIt was not."},
    )
    repair = onward.fix("double is wrong", root, check=CHECK, **chosen)

    assert verdicts(repair) == ["refused", "failed", "kept"]
    assert "6 != 4" in agent.prompts[2]
    assert (repair.files, repair.kept.hypothesis) == (["calc.py"], "Double it\n\nIt was not.")
    assert len(repair.evidence.mended) == 1
    assert (repair.usage.cost_usd, repair.steps, fingerprint(root)) == (0.75, 3, before)


def test_an_agent_can_give_up_and_goes_on_when_it_is_told_more(agent, tmp_path):
    root = write(tmp_path / "project", FILES)
    chosen = agent("plain", {"say": "Give up: the test is unclear"}, {"sh": "sed -i 's/n x/n x + x/' calc.py"})
    repair = onward.fix("double is wrong", root, check=CHECK, **chosen)
    assert (repair.fixed, repair.impossible) == (False, "the test is unclear")

    assert cli("tell", repair.run, "The test is right").returncode == 0
    assert onward.resume(repair.run).fixed
    assert "The test is right" in agent.prompts[1]
