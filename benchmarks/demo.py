"""Times `make demo` from a fresh clone and an empty model cache, with the real embedded model.

python -m benchmarks.demo [RUNS]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]


def once(folder):
    clone = folder / "onward"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    env = os.environ | {"XDG_CACHE_HOME": str(folder / "cache"), "ONWARD_HOME": str(folder / "home")}
    started = time.monotonic()
    subprocess.run(["make", "demo"], cwd=clone, env=env, check=True, stdout=sys.stderr)
    seconds = time.monotonic() - started
    show = [clone / ".venv/bin/onward", "show", "--json"]
    report = json.loads(subprocess.check_output(show, cwd=clone / "examples/speedup", env=env))
    return seconds, report


if __name__ == "__main__":
    print("| Minutes | Of which the run | Speed-up | Kept |\n|---|---|---|---|")
    for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 5):
        with tempfile.TemporaryDirectory() as folder:
            seconds, report = once(Path(folder))
        kept = [each["verdict"] for each in report["experiments"]].count("kept")
        cells = f"{seconds / 60:.1f} | {report['seconds'] / 60:.1f} | {report['baseline'] / report['best']:.1f}×"
        print(f"| {cells} | {kept} of {len(report['experiments'])} |", flush=True)
