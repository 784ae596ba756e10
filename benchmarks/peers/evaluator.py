"""The rivals' evaluator: the task's own check and benchmark, on a copy with their program. It notes each result."""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

ORDER = json.loads(Path("order.json").read_text())
LOG = Path("evaluations.jsonl").resolve()


def evaluate(path):
    """For OpenEvolve, which shows the model an error only as an artifact."""
    from openevolve.evaluation_result import EvaluationResult

    metrics = evaluate_code(Path(path).read_text())
    artifacts = {"error": metrics.pop("error")} if "error" in metrics else {}
    return EvaluationResult(metrics, artifacts)


def evaluate_code(code):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ORDER["root"], folder, dirs_exist_ok=True)
        Path(folder, ORDER["program"]).write_text(code)
        command = "{ test ! -e check.py || python3 check.py; } && timeout --foreground 30 python3 bench.py"
        done = subprocess.run(["timeout", "60", "sh", "-c", command], cwd=folder, capture_output=True, text=True)
    found = re.search(r"METRIC (\w+)=(\S+)", done.stdout)
    result = {"combined_score": 0.0, "error": done.stderr[-400:]}
    if found and not done.returncode:
        result = {"combined_score": 1 / float(found[2]), found[1]: float(found[2])}
    with LOG.open("a") as stream:
        print(json.dumps(result | {"code": code}), file=stream)
    return result
