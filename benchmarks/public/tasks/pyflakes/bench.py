"""Checks a sample of real Python files."""

import hashlib
import io
import json
import os
import random
import time
from pathlib import Path

from pyflakes import api, reporter

corpus, sources = json.loads(Path("corpus.json").read_text()), []
random.Random(int(os.environ.get("ONWARD_SEED", 0))).shuffle(corpus)
while sum(map(len, sources)) < 600_000:
    sources.append(corpus.pop())

found = io.StringIO()
started = time.perf_counter()
for number, source in enumerate(sources):
    api.check(source, f"file_{number}.py", reporter.Reporter(found, found))
print(f"METRIC seconds={time.perf_counter() - started:.6f}")
print("checksum", hashlib.sha256(found.getvalue().encode()).hexdigest()[:16])
