import subprocess

import pytest

from onward.errors import OnwardError, UsageError
from onward.testing import call
from tests.projects import TOY, commit, fingerprint, git, optimize, solver, write

TWO_FILES = call(
    "run_experiment",
    hypothesis="Halve the cost; `touch pwned`",
    edits=[{"path": "new/notes.txt", "content": "halved\n"}, {"path": "solver.py", "old": "100", "new": "50"}],
)


def run(root):
    return optimize(write(root, {"old.txt": ""}), [TWO_FILES], edit=["solver.py", "**/*.txt"])


def test_apply_merges_with_the_users_later_edits_and_twice_is_harmless(toy):
    report = run(toy)
    write(toy, {"solver.py": TOY["solver.py"] + "# mine\n"})
    assert report.apply() == ["new/notes.txt", "solver.py"]
    assert (toy / "solver.py").read_text() == TOY["solver.py"].replace("100", "50") + "# mine\n"
    assert report.apply() == []


def test_a_conflict_changes_nothing(toy):
    report = run(toy)
    before = fingerprint(write(toy, {"solver.py": TOY["solver.py"].replace("100", "77")}))
    with pytest.raises(OnwardError, match=r"conflicts with what changed in solver\.py"):
        report.apply()
    assert fingerprint(toy) == before


@pytest.mark.parametrize("subfolder", [False, True])
def test_the_diff_is_a_patch_that_git_applies_to_crlf_files(tmp_path, subfolder):
    toy = write(tmp_path / "top/sub", TOY)
    commit(toy.parent if subfolder else toy)
    write(toy, {"solver.py": TOY["solver.py"].replace("\n", "\r\n")})
    subprocess.run(["git", "apply", "-"], input=run(toy).diff(), cwd=toy, check=True, capture_output=True)
    assert (toy / "solver.py").read_bytes().startswith(b"COST = 50\r\n")


def test_a_branch_gets_the_patch_alone_and_the_working_tree_stays(tmp_path):
    top = commit(write(tmp_path / "top", {f"sub/{name}": text for name, text in TOY.items()}))
    report = run(write(top / "sub", {"solver.py": TOY["solver.py"] + "# uncommitted\n"}))
    status = git(top, "status", "--porcelain", "--branch")

    report.apply(branch="faster")
    assert git(top, "show", "faster:sub/solver.py") == TOY["solver.py"].replace("100", "50")
    assert git(top, "log", "-1", "--format=%B", "faster").startswith("Improve cost from 100 to 50\n\n- Halve")
    assert git(top, "status", "--porcelain", "--branch") == status
    for name, problem in (("faster", "already exists"), ("--force", "not a valid")):
        with pytest.raises(UsageError, match=problem):
            report.apply(branch=name)


def test_a_branch_needs_a_repository(toy):
    with pytest.raises(UsageError, match="needs a git repository"):
        optimize(toy, [solver(1)]).apply(branch="x")
