"""How often a bug report leads to the file and the line that its fix changed: the librarian, BM25 and semble.

DATA has SWE-bench issues with their gold files and hunks, and CLONES a clone of each repository at OWNER/NAME. No model
is used. semble must be installed; only its lexical half runs (alpha=0), with a stand-in for its embedding model.

python -m benchmarks.code_search DATA CLONES
"""

import argparse
import json
import math
import os
import re
import tempfile
from collections import Counter
from functools import lru_cache
from pathlib import Path
from statistics import mean

from benchmarks.checkouts import issues
from onward import Librarian

TUNED_ON = "sympy/sympy"


class Semble:
    """Through its own incremental indexing. It gets 100 chunks, so that it has five files to offer."""

    class Unembedded:
        dim = 2

        def encode(self, texts, **_):
            import numpy

            return numpy.ones((len(texts), 2), dtype="float32")

    def __init__(self, tree):
        self._tree, self._previous, self._index = tree, None, None

    def prepare(self):
        from semble.index.index import _build
        from semble.index.types import PreviousIndex
        from semble.types import ContentType

        index = self._index = _build(self._tree, self.Unembedded(), "none", (ContentType.CODE,), False, self._previous)
        self._previous = PreviousIndex(index.chunks, index._semantic_index.vectors, index._manifest, index._bm25_index)

    def ask(self, question):
        self.prepare()
        found = (each.chunk for each in self._index.search(question, top_k=100, alpha=0))
        return [(chunk.file_path, chunk.start_line, chunk.end_line) for chunk in found]


class Bm25:
    """Over whole Python files with their paths, without the tests. Identifiers count whole and by their parts."""

    def __init__(self, tree):
        self._tree = tree

    def ask(self, question):
        paths = (str(path.relative_to(self._tree)) for path in self._tree.rglob("*.py") if path.is_file())
        files = {
            path: counted(f"{path}\n{(self._tree / path).read_text(errors='replace')}")
            for path in paths
            if not re.search(r"(^|/)(tests?|testing)/|(^|/)test_|_test\.py$", path)
        }
        lengths = {path: counts.total() for path, counts in files.items()}
        usual, scores = mean(lengths.values()), Counter()
        for word, repeats in counted(question).items():
            having = {path: counts[word] for path, counts in files.items() if word in counts}
            rarity = math.log(1 + (len(files) - len(having) + 0.5) / (len(having) + 0.5))
            for path, count in having.items():
                scores[path] += repeats * rarity * count / (count + 1.5 * (0.25 + 0.75 * lengths[path] / usual))
        return [(path, 0, 0) for path, _ in scores.most_common(5)]


@lru_cache(maxsize=3000)
def counted(text):
    counts = Counter()
    for name, repeats in Counter(re.findall(r"[A-Za-z_]\w*", text)).items():
        for word in {name.lower(), *map(str.lower, re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))}:
            counts[word] += repeats
    return counts


class Onward:
    def __init__(self, tree):
        self._librarian = Librarian(tree)

    def ask(self, question):
        return [(each.path, each.start, each.end) for each in self._librarian.ask(question).pointers]


CONTENDERS = {"BM25": Bm25, "semble": Semble, "Onward": Onward}


def scored(row, pointers):
    """A gold line is one that the fix removed, or after which it inserted. Only the first ten pointers count for it."""
    files = list(dict.fromkeys(path for path, _, _ in pointers))
    gold = [(hunk["file"], line) for hunk in row["gold_hunks"] for line in hunk["removed"] + hunk["inserted_after"]]
    return {
        "Acc@1": set(row["gold_files"]) <= set(files[:1]),
        "Acc@5": set(row["gold_files"]) <= set(files[:5]),
        "covered": any(
            path == file and start <= line <= end for path, start, end in pointers[:10] for file, line in gold
        ),
        "lines": sum(end - start + 1 for _, start, end in pointers[:10]),
    }


def main(data, clones, only, log):
    results = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ONWARD_HOME"] = os.environ["SEMBLE_CACHE_LOCATION"] = f"{folder}/home"
        askers, current = {}, None
        for row, tree in issues(data, clones, Path(folder)):
            if tree != current:
                askers, current = {name: CONTENDERS[name](tree) for name in only}, tree
            for name, asker in askers.items():
                figures = scored(row, asker.ask(row["problem_statement"]))
                results.append({"name": name, "repo": row["repo"], "issue": row["instance_id"]} | figures)
                if log:
                    print(json.dumps(results[-1]), file=log, flush=True)
    print("| Issues | | Acc@1 | Acc@5 | A gold line in ten pointers | Lines in them |\n|---|---|---|---|---|---|")
    for title, wanted in (("all", (True, False)), ("sympy", (True,)), ("the others", (False,))):
        for name in only:
            rows = [each for each in results if each["name"] == name and (each["repo"] == TUNED_ON) in wanted]
            first, five, covered, lines = (
                mean(each[key] for each in rows) for key in ("Acc@1", "Acc@5", "covered", "lines")
            )
            by_line = "- | -" if name == "BM25" else f"{covered:.1%} | {lines:.0f}"
            print(f"| {title}, {len(rows)} | {name} | {first:.1%} | {five:.1%} | {by_line} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("clones", type=Path)
    parser.add_argument("--only", nargs="*", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--log", type=argparse.FileType("w"), help="a file for each issue's result")
    main(**vars(parser.parse_args()))
