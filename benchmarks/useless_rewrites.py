"""Real timings of rewrites that change nothing, while another core is loaded in bursts. The model is scripted.

python -m benchmarks.useless_rewrites [CANDIDATES]
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.load import bursty_load
from tests.projects import PYTHON, TOY, Recorder, optimize, solver, write

BENCH = """import time, solver
started = time.perf_counter()
for x in range(1_000_000):
    solver.double(x)
print("METRIC seconds=%f" % (time.perf_counter() - started))
"""


def main(candidates=100):
    with tempfile.TemporaryDirectory() as folder, bursty_load():
        os.environ["ONWARD_HOME"] = f"{folder}/home"
        root, progress = write(Path(folder, "toy"), TOY | {"bench.py": BENCH}), Recorder()
        script = [solver(1000 + number) for number in range(candidates)]  # The constant is never used.
        report = optimize(root, script, run=f"{PYTHON} bench.py", metric="seconds", plateau=0, progress=progress)
    print(*progress.notes, sep="\n")
    for source in dict.fromkeys(each.source for each in report.experiments):
        print(
            f"From the {source}:", dict(Counter(each.verdict for each in report.experiments if each.source == source))
        )
    print(f"{report.evaluations / candidates:.1f} evaluations a candidate, and {report.seconds:.0f} s in all")
    print(f"The final patch has {len(report.kept)} changes")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
