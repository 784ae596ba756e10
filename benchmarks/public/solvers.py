"""Onward's own loop on AlgoTune's tasks, beside the solvers that AlgoTune has published for them.

python -m benchmarks.public.solvers CHECKOUT DIR --model '--model PROVIDER:NAME'

`python` must have the libraries that the tasks and the solvers import. What is finished stays in DIR.
The model gets a task's description and its reference solver, and never a published one.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import tempfile
from itertools import islice
from pathlib import Path

from benchmarks import algotune
from benchmarks.public.arms import optimize
from tests.projects import write

SEED, TASKS, EXPERIMENTS = "2026", 8, 10
LONGEST_CHECK = 10
"""A task runs here if its reference passes the check within so many seconds."""
GOAL = """\
Make Solver.solve as fast as you can. description.txt states the task, and Task.is_solution in task.py says which \
results are right. Time in Solver.__init__, as for compiling, does not count. You may use the installed libraries."""
FLAGS = ["--run=python bench.py", "--check=python check.py", "--metric=seconds", "--minimize", "--edit=solver.py"]
FLAGS += ["--read=description.txt", "--read=task.py", "--allow-different-results", "--allow-setup=2m"]

BENCH = """import os
import time

from solver import Solver
from task import Task

seed = int(os.environ.get("ONWARD_SEED", 0)) % 100_000 * 3
warm_up, *problems = (Task().generate_problem({size}, random_seed=seed + n) for n in range(3))
solver = Solver()
solver.solve(warm_up)
started = time.process_time()
solutions = [solver.solve(problem) for problem in problems]
print(f"seconds={{time.process_time() - started:.8f}}")
"""
PROBLEMS = """import pickle, sys
from task import Task

with open(sys.argv[1], "wb") as file:
    pickle.dump([Task().generate_problem({size}, random_seed=900_000 + n) for n in range(8)], file)
"""
TIMING = """import copy, json, pickle, sys, time
from solver import Solver
from task import Task

with open(sys.argv[1], "rb") as file:
    warm_up, *problems = pickle.load(file)
solver, seconds = Solver(), []
solver.solve(warm_up)
for problem in problems:
    given = copy.deepcopy(problem)
    started = time.perf_counter()
    solution = solver.solve(given)
    seconds.append(time.perf_counter() - started)
    assert Task().is_solution(problem, solution), "not a solution"
print(json.dumps(seconds))
"""


def files_of(checkout, task, size):
    description = (checkout / "AlgoTuneTasks" / task / "description.txt").read_text()
    return algotune.project(checkout, task, size) | {
        "bench.py": BENCH.format(size=size),
        "description.txt": description,
    }


def python(folder, *arguments, timeout=180):
    """The last line that it prints, and why it failed if it did."""
    try:
        done = subprocess.run(["python", *arguments], cwd=folder, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return None, "a time-out"
    if done.returncode:
        return None, done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
    return done.stdout.splitlines()[-1:], None


def runs_here(checkout, task, size):
    with tempfile.TemporaryDirectory() as folder:
        return not python(write(Path(folder), files_of(checkout, task, size)), "check.py", timeout=LONGEST_CHECK)[1]


def drawn(checkout, folder):
    """The first tasks in the order of the hashes of the seed and their names, at their published sizes."""
    if not (saved := folder / "tasks.json").exists():
        sizes = json.loads((checkout / "reports/generation.json").read_text())
        tasks = algotune.shuffled((each for each in sizes if (checkout / "AlgoTuneTasks" / each).is_dir()), SEED)
        usable = (task for task in tasks if runs_here(checkout, task, sizes[task]["n"]))
        write(folder, {saved.name: json.dumps({task: sizes[task]["n"] for task in islice(usable, TASKS)})})
    return json.loads(saved.read_text())


def contend(checkout, folder, task, size, model_flags):
    if not (folder / task / "report.json").exists():
        project = write(folder / task / "project", files_of(checkout, task, size))
        os.environ["ONWARD_HOME"] = str(folder / task / "home")
        threads = [f"--env={name}={value}" for name, value in algotune.ONE_THREAD.items()]
        optimize(project, *FLAGS, *threads, f"--goal={GOAL}", f"--experiments={EXPERIMENTS}", *shlex.split(model_flags))


def speed_ups(checkout, folder, task, size):
    """By solver: the median over seven new problems, each solved once. For one that fails here, the reason."""
    files = files_of(checkout, task, size)
    published = {path.parts[-3]: path.parent for path in sorted(checkout.glob(f"results/*/{task}/solver.py"))}
    with tempfile.TemporaryDirectory() as scratch:
        reference, problems = write(Path(scratch, "reference"), files), f"{scratch}/problems"
        python(reference, "-c", PROBLEMS.format(size=size), problems)
        found = {}
        for name, source in {"before": reference, **published, "Onward": folder / task / "project"}.items():
            copy = write(shutil.copytree(source, Path(scratch, name)), {"task.py": files["task.py"]})
            if (copy / "setup.py").exists():
                python(copy, "setup.py", "build_ext", "--inplace")
            printed, failure = python(copy, "-c", TIMING, problems)
            found[name] = failure or json.loads(printed[0])
        after = json.loads(python(reference, "-c", TIMING, problems)[0][0])
    before = list(map(min, found.pop("before"), after))
    return {
        name: times if isinstance(times, str) else statistics.median(a / b for a, b in zip(before, times, strict=True))
        for name, times in found.items()
    }


def print_row(task, found):
    ours = found.pop("Onward")
    theirs = sorted(max(each, 1) for each in found.values() if not isinstance(each, str))
    cells = [task, ours if isinstance(ours, str) else f"{ours:.2f}", f"{statistics.median(theirs):.2f}"]
    print("|", " | ".join([*cells, f"{theirs[-1]:.2f}", f"{len(theirs)} of {len(found)}"]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("checkout", "folder"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--model", help="Onward's flags for the model, and any others")
    parser.add_argument("--tasks", nargs="+", help="only these of the drawn tasks")
    parser.add_argument("--no-measure", action="store_true", help="leave the final measurement for a quiet moment")
    options = parser.parse_args()
    os.environ |= algotune.ONE_THREAD
    tasks = drawn(options.checkout, options.folder)
    tasks = {task: size for task, size in tasks.items() if task in (options.tasks or tasks)}
    for task, size in tasks.items() if options.model else ():
        contend(options.checkout, options.folder, task, size, options.model)
    if not options.no_measure:
        print("| Task | Onward | Published, median | Published, best | Published that run here |\n" + "|---" * 5 + "|")
        for task, size in tasks.items():
            if (options.folder / task / "report.json").exists():
                if not (saved := options.folder / task / "speed-ups.json").exists():
                    saved.write_text(json.dumps(speed_ups(options.checkout, options.folder, task, size)))
                print_row(task, json.loads(saved.read_text()))
