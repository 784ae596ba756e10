"""How long `onward --help` takes, beside an empty Python.

python -m benchmarks.start_up
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median


def seconds(command):
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


if __name__ == "__main__":
    commands = [[Path(sys.executable).with_name("onward"), "--help"], [sys.executable, "-c", "pass"]]
    onward, python = map(median, zip(*([seconds(each) for each in commands] for _ in range(21)), strict=True))
    print(f"onward --help: {onward:.3f} s, {onward / python:.1f} times an empty Python's {python:.3f} s")
