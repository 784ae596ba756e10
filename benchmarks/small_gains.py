"""Whether a small true gain in a real project is kept, while the other core is loaded in bursts. No model runs.

Each PROJECT is a folder whose onward.toml names its benchmark and its editable files. PATCH is a speed-up of it, whose
size you have established apart. It is judged in separate studies, under default settings. RESULTS keeps what is
finished, so the same command goes on after an interruption.

python -m benchmarks.small_gains RESULTS --project PROJECT PATCH [--project ...] [--studies N] [--finish]
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

from benchmarks.load import bursty_load
from benchmarks.results import add, read
from onward import Candidate, Study


def judged(project, patch, finish):
    with Study.start(project) as study:
        started = time.monotonic()
        experiment = study.verdict(study.submit(Candidate("A small speed-up", patch=patch.read_bytes())).key)
        result = {"verdict": experiment.verdict, "reason": experiment.reason, "seconds": time.monotonic() - started}
        if finish:
            report = study.finish()
            result |= {"survives": bool(report.kept), "final": 1 - report.best / report.baseline}
            result["final_seconds"] = time.monotonic() - started - result["seconds"]
    return result


def summary(name, results):
    verdicts = ", ".join(
        f"{count} {verdict}" for verdict, count in Counter(each["verdict"] for each in results).items()
    )
    seconds = [each["seconds"] for each in results]
    line = f"{name}: {verdicts}; seconds an experiment: median {median(seconds):.0f}, most {max(seconds):.0f}"
    if finished := [each for each in results if "survives" in each]:
        gains = [f"{each['final']:.1%}" for each in finished if each["survives"]]
        line += f"; in the final patch {len(gains)} times of {len(finished)}, at {' '.join(gains) or 'nothing'}"
    return line


def main(results, projects, studies, finish):
    def done(project):
        return [each for each in read(results) if each["project"] == project.name]

    with tempfile.TemporaryDirectory() as home, bursty_load():
        os.environ["ONWARD_HOME"] = home
        for number in range(studies):
            for project, patch in projects:
                if len(done(project)) <= number:
                    result = add(results, {"project": project.name} | judged(project, patch, finish))
                    print(
                        f"{project.name}: {result['verdict']} in {result['seconds']:.0f} s: {result['reason']}",
                        flush=True,
                    )
    for project, _ in projects:
        print(summary(project.name, done(project)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument(
        "--project",
        nargs=2,
        type=lambda text: Path(text).resolve(),
        action="append",
        required=True,
        dest="projects",
        metavar=("PROJECT", "PATCH"),
    )
    parser.add_argument("--studies", type=int, default=10)
    parser.add_argument("--finish", action="store_true", help="make the final measurement too")
    main(**vars(parser.parse_args()))
