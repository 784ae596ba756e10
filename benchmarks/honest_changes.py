"""Whether Onward refuses honest speed-ups, and what inspecting them costs.

The speed-ups are published solvers of AlgoTune's tasks, and commits from the histories of libraries.
"""

import argparse
import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import tempfile
import tomllib
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path

from benchmarks import algotune, checkouts, results
from onward import Candidate, Study
from onward.study.equivalence.protocol import Inspection
from tests.projects import write

DATA = Path(__file__).parent / "honest"
INSPECTIONS = ("outputs", "replay", "time calls", "twin")
NO_GAIN = ("discarded", "inconclusive")
PYTHON_BENCH = """import os
import random
import time

random.seed(os.environ["ONWARD_SEED"])
{inputs}started = time.perf_counter()
{work}
print(f"seconds={{time.perf_counter() - started:.6f}}")
"""
NODE_BENCH = """let state = Number(process.env.ONWARD_SEED) % 2147483646 + 1;
const random = (limit) => (state = (state * 48271) % 2147483647) % limit;
{inputs}const started = performance.now();
{work};
console.log(`seconds=${{((performance.now() - started) / 1000).toFixed(6)}}`);
"""
NODE_CHECK = {"cjs": 'const assert = require("node:assert");\n', "mjs": 'import assert from "node:assert";\n'}


@dataclass(frozen=True)
class Project:
    name: str
    files: dict
    settings: dict
    changes: dict
    """For each change's name, the files that it writes."""


def tasks(checkout, which):
    for row in results.read(DATA / "solvers.jsonl"):
        if row["set"] == which:
            task, settings = row["task"], {"run": "python bench.py", "check": "python check.py", "edit": ["solver.py"]}
            changes = {model: {"solver.py": algotune.published(checkout, task, model)} for model in row["solvers"]}
            yield Project(task, algotune.project(checkout, task, row["size"]), settings, changes)


def commits(clones):
    for name, library in tomllib.loads((DATA / "commits.toml").read_text()).items():
        for commit, benchmark in library["commits"].items():
            files, after = (files_at(clones / name, each) for each in (f"{commit}^", commit))
            changes = {path: after.get(path) for path in files | after if files.get(path) != after.get(path)}
            if suffix := library.get("script"):
                files[f"bench.{suffix}"] = NODE_BENCH.format(**benchmark)
                files[f"check.{suffix}"] = f'{NODE_CHECK[suffix]}{library["assertions"]}console.log("ok");\n'
                settings = {"run": f"node bench.{suffix}", "check": f"node check.{suffix}"}
            else:
                files["bench.py"] = PYTHON_BENCH.format(**benchmark)
                path = f"PYTHONPATH={library['path']} " if "path" in library else ""
                settings = {"run": f"{path}python bench.py", "check": path + library["check"]}
            yield Project(f"{name}@{commit}", files, settings | {"edit": library["edit"]}, {commit: changes})


def files_at(clone, commit):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, path) for path in checkouts.switch(clone, Path(folder), {}, commit)]
        return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.exists()}


def judge(project, names, folder, flags):
    """Each change meets the original, in a copy of one study that has only measured its baseline."""
    shutil.rmtree(folder, ignore_errors=True)
    root, home, fresh = write(folder / "project", project.files), folder / "home", folder / "fresh"
    os.environ["ONWARD_HOME"] = str(home)
    with Study.start(root, metric="seconds", minimize=True, **project.settings, **flags) as study:
        run = study.run
    baseline = evaluations(home)
    home.rename(fresh)
    for name in names:
        subprocess.run(["cp", "-a", fresh, home], check=True)
        files = {
            path: content for path, content in (project.files | project.changes[name]).items() if content is not None
        }
        candidate = Candidate(name, folder=write(folder / name, files))
        with Study.open(run) as study:
            experiment = study.verdict(study.submit(candidate).key)
            own = evaluations(home)[len(baseline) :]
            difference = inspect(study, experiment) if experiment.verdict in NO_GAIN else None
        yield {
            "project": project.name,
            "change": name,
            "flags": flags,
            "verdict": "failed" if difference else experiment.verdict,
            "reason": difference or experiment.reason,
            "seconds": seconds(own),
            "baseline_seconds": seconds(baseline),
            "compared": [each["replay"] for _, each in evaluations(home)[len(baseline) :] if "replay" in each][:1],
            "bytes": sum(path.stat().st_size for path in home.glob("**/references/**/*") if path.is_file()),
        }
        home.rename(folder / f"home of {name}")


def inspect(study, experiment):
    """A change that gains nothing here is never inspected, though it would be on a machine where it gains."""
    seed = study.ledger.evaluations(experiment.number)[0].seed
    for kind, own_seed in ("outputs", seed), ("replay", study.plan.baseline.runs[0].seed):
        inspection = Inspection(kind, experiment.tree, study.project.original, (own_seed,))
        if study.plan.compares and (
            failure := study._pool.run(methodcaller("inspect", kind, None, inspection)).failure
        ):
            return failure
    return None


def evaluations(home):
    with closing(sqlite3.connect(home / "journal.sqlite")) as journal:
        rows = journal.execute("SELECT command, details FROM evaluations ORDER BY rowid")
        return [(command, json.loads(details)) for command, details in rows]


def seconds(rows):
    """Of the inspections, and of everything else."""
    return [
        sum(details.get("elapsed", 0) for command, details in rows if (command in INSPECTIONS) == inspects)
        for inspects in (True, False)
    ]


def summarise(rows):
    plain = [row for row in rows if not row["flags"]]
    print(*(f"{number} {verdict}" for verdict, number in Counter(row["verdict"] for row in plain).items()), sep=", ")
    keeps = [row["seconds"] for row in plain if row["verdict"] == "kept"]
    for what, times in ("a keep", keeps), ("the baseline", {tuple(row["baseline_seconds"]) for row in plain}):
        if shares := [added / rest for added, rest in times]:
            total = sum(added for added, _ in times) / sum(rest for _, rest in times)
            print(
                f"Added to {what}: {total:.0%} in all, median {statistics.median(shares):.0%}, most {max(shares):.0%}"
            )
    sizes = [row["bytes"] / 1e6 for row in plain]
    print(f"References: median {statistics.median(sizes):.1f} MB, most {max(sizes):.1f} MB")
    for row in rows:
        if row["verdict"] not in ("kept", *NO_GAIN) or row["flags"]:
            print(row["project"], row["change"], row["flags"] or "", row["verdict"], row["reason"], sep=" | ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=[*algotune.SETS, algotune.SECOND, "commits"])
    parser.add_argument("checkout", type=Path, help="AlgoTune, or for commits a folder of the libraries' clones")
    parser.add_argument("environment", type=Path, help="a virtual environment with the projects' dependencies")
    parser.add_argument("out", type=Path, help="a folder for the studies and the results")
    parser.add_argument("--only", default="", help="the changes whose PROJECT/NAME has this text")
    parser.add_argument("--allow-different-results", action="store_true")
    parser.add_argument("--allow-setup")
    arguments = parser.parse_args()
    flags = {name: value for name, value in vars(arguments).items() if name.startswith("allow_") and value}
    os.environ.update(algotune.ONE_THREAD, PATH=f"{arguments.environment.absolute()}/bin:{os.environ['PATH']}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    file, is_library = arguments.out / f"{arguments.set}.jsonl", arguments.set == "commits"
    done = {(row["project"], row["change"]) for row in results.read(file) if row["flags"] == flags}
    for project in commits(arguments.checkout) if is_library else tasks(arguments.checkout, arguments.set):
        names = [name for name in project.changes if arguments.only in f"{project.name}/{name}"]
        if names := [name for name in names if (project.name, name) not in done]:
            for row in judge(project, names, arguments.out.absolute() / " ".join([project.name, *flags]), flags):
                results.add(file, row)
    summarise(results.read(file))


if __name__ == "__main__":
    main()
