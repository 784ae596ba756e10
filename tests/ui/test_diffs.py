import subprocess

from onward.ui.diffs import MOST_LINES, files_in
from tests.projects import write


def patch(folder, before, after):
    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout

    git("init")
    write(folder, before)
    git("add", ".")
    tree = git("write-tree").strip()
    write(folder, after)
    git("add", ".")
    return git("diff", "--cached", "--binary", tree)


def test_lines_that_look_like_headers_stay_lines(tmp_path):
    (file,) = files_in(patch(tmp_path, {"a b.sql": "one\n-- a/old\n"}, {"a b.sql": "one\n++ b/new\n@@ -1 +1 @@\n"}))
    assert file.path == "a b.sql"
    assert [tuple(each) for each in file.lines[1:]] == [
        ("same", " one", 1, 1),
        ("removed", "--- a/old", 2, ""),
        ("added", "+++ b/new", "", 2),
        ("added", "+@@ -1 +1 @@", "", 3),
    ]


def test_every_file_is_listed_and_counted_though_lines_are_left_out(tmp_path):
    after = {"big": "x\n" * (MOST_LINES + 9), "binary": "\0", "empty": "", "last": "y\n"}
    files = files_in(patch(tmp_path, {"kept": ""}, after))
    assert {each.path: each.counts["added"] for each in files} == {
        "big": MOST_LINES + 9,
        "binary": 0,
        "empty": 0,
        "last": 1,
    }
    assert sum(line.kind == "added" for each in files for line in each.lines) <= MOST_LINES
    assert all("more line" in each.lines[-1].text for each in files)
