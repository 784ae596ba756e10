"""A neighbour on the machine, for benchmarks of timings under load."""

import subprocess
import sys
from contextlib import contextmanager

BURSTS = """import os, random, time
parent = os.getppid()
while os.getppid() == parent:
    until = time.time() + random.uniform(0.2, 3)
    while time.time() < until:
        sum(bytearray(4_000_000))
    time.sleep(random.uniform(0, 0.3))
"""


@contextmanager
def bursty_load():
    """One process that keeps a core and the memory bus busy for up to three seconds at a time."""
    with subprocess.Popen([sys.executable, "-c", BURSTS]) as load:
        try:
            yield
        finally:
            load.kill()
