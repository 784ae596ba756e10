"""SWE-bench issues, each with its repository at the base commit."""

import json
import os
import subprocess


def issues(data, clones, folder, repos=None):
    """Each with a tree under `folder`, oldest first so that little changes between two. A clone is at OWNER/NAME."""
    rows = [json.loads(line) for line in data.read_text().splitlines()]
    for repo in repos or dict.fromkeys(row["repo"] for row in rows):
        tree = folder / repo.replace("/", "-")
        tree.mkdir(parents=True, exist_ok=True)
        git_dir = subprocess.check_output(["git", "-C", clones / repo, "rev-parse", "--absolute-git-dir"], text=True)
        env = os.environ | {"GIT_DIR": git_dir.strip(), "GIT_WORK_TREE": str(tree), "GIT_INDEX_FILE": f"{tree}.index"}

        def date(row, env=env):
            return int(subprocess.check_output(["git", "log", "-1", "--format=%ct", row["base_commit"]], env=env))

        for row in sorted((row for row in rows if row["repo"] == repo), key=date):
            subprocess.run(["git", "read-tree", "-u", "--reset", row["base_commit"]], env=env, cwd=tree, check=True)
            yield row, tree
