"""Onward beside a stateless loop, OpenEvolve, GEPA and Optuna. Every model call goes through one counting server.

PYTHON is an interpreter that has `openevolve` and `gepa`. FOLDER keeps the results, so the same command goes on after
an interruption. Only the part `real` has a real model. That part, `overhead` and `scale` need a quiet machine.
The rivals run their candidates outside any sandbox, as they do by default.

python -m benchmarks.peers PYTHON FOLDER [--parts PART ...]
"""

import argparse
import os
import shutil
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.peers.arena import Arena
from benchmarks.results import add, read

PARTS = ["tokens", "series", "tuning", "noisy_tuning", "real", "overhead", "scale"]
COLUMNS = ["Onward", "Stateless loop", "OpenEvolve", "GEPA", "Optuna"]


def main(python, folder, parts):
    folder.mkdir(parents=True, exist_ok=True)
    results = folder / "results.jsonl"
    for part in (each for each in parts if each not in [done["part"] for done in read(results)]):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["ONWARD_HOME"] = f"{scratch}/onward"
            arena = Arena(os.path.abspath(shutil.which(python) or python), Path(scratch), folder / f"{part}.jsonl")
            rows = import_module(f"benchmarks.peers.{part}").measure(arena)
        add(results, {"part": part, "rows": rows})
    print(f"| | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 1)}|")
    for result in sorted(read(results), key=lambda each: PARTS.index(each["part"])):
        for name, cells in result["rows"].items():
            print(f"| {name} | {' | '.join(cells.get(each, '') for each in COLUMNS)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    main(**vars(parser.parse_args()))
