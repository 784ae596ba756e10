import shlex

import onward
from tests.harnesses import BENCH, HARNESS, HOLDOUT_WORD, PROJECT, brief_audits  # noqa: F401
from tests.projects import commit, fingerprint, write


def test_an_agent_writes_the_harness_and_can_neither_recall_nor_read_the_holdout_later(agent, tmp_path, bubblewrap):
    project = commit(write(tmp_path / "project", PROJECT))
    before = fingerprint(project)
    write(tmp_path / "home", {".claude/projects/other.jsonl": "another session"})
    score = "score={int(sum(results[0].values()) == 18)}"
    exact = {
        "onward_bench/bench.py": BENCH.replace("seconds={time.process_time() - start:.6f}", score).replace("600", "9"),
        "onward_bench/harness.toml": HARNESS["onward_bench/harness.toml"] + "metric = 'score'\nmaximize = true\n",
    }
    files = "; ".join(f"printf %s {shlex.quote(text)} > {path}" for path, text in (HARNESS | exact).items())
    transcript = f"echo onward_bench/holdout {HOLDOUT_WORD} > ~/.claude/projects/writer.jsonl"
    chosen = agent(
        "claude",
        {"sh": "echo broken > src/words.py", "say": "Done."},
        {"sh": f"mkdir -p onward_bench/holdout; {files}; {transcript}", "say": "Now it is."},
        {"sh": "cat ~/.claude/projects/* onward_bench/*.* onward_bench/*/* > $FOLDER/seen; echo >> src/words.py"},
    )
    settings = {"experiments": 1, "duet": False, "self_check": False}
    report = onward.optimize(project, goal="make counting faster", yes=True, **settings, **chosen)

    assert "There is no onward_bench/harness.toml" in agent.prompts[1]
    assert agent.conversations[:3] == [0, 0, 1]
    assert "another session" in agent.wrote("seen")
    assert "def measure" in agent.wrote("seen")
    assert HOLDOUT_WORD not in agent.wrote("seen") + agent.prompts[2]
    assert report.usage.output_tokens == 50 * len(agent.prompts)
    assert fingerprint(project) == before
