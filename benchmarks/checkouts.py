"""SWE-bench issues, each with its repository at the base commit."""

import json
import os
import subprocess


def issues(data, clones, folder, repos=None):
    """Each with a tree under `folder`, oldest first so that little changes between two. A clone is at OWNER/NAME."""
    rows = [json.loads(line) for line in data.read_text().splitlines()]
    for repo in repos or dict.fromkeys(row["repo"] for row in rows):
        clone, tree, files = clones / repo, folder / repo.replace("/", "-"), {}
        own = [row for row in rows if row["repo"] == repo]
        for row in sorted(own, key=lambda row: int(git(clone, "log", "-1", "--format=%ct", row["base_commit"]))):
            files = switch(clone, tree, files, row["base_commit"])
            yield row, tree


def git(clone, *arguments, **options):
    return subprocess.check_output(["git", "-C", clone, *arguments], **options)


def switch(clone, tree, old, commit):
    """Write the files that differ. Unlike a checkout, this works in a clone that was made without its large files."""
    entries = (line.split(None, 3) for line in git(clone, "ls-tree", "-rz", commit).split(b"\0") if line)
    new = {os.fsdecode(path): blob for mode, _, blob, path in entries if mode.startswith(b"100")}
    for path in old.keys() - new.keys():
        (tree / path).unlink(missing_ok=True)
    changed = [path for path in new if new[path] != old.get(path)]
    output, at = git(clone, "cat-file", "--batch", input=b"".join(new[path] + b"\n" for path in changed)), 0
    for path in changed:
        start = output.index(b"\n", at) + 1
        size, at = output[at:start].split()[-1], start
        if size != b"missing":
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            (tree / path).write_bytes(output[start : start + int(size)])
            at += int(size) + 1
    return new
