"""Toolchains that users have. The only flag that helps them lets the sandbox see the tests' own environment."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.projects import commit, edit, fingerprint, optimize, verdicts, write

pytestmark = pytest.mark.slow
BIN = Path(sys.executable).parent
VENV = sys.prefix  # The sandbox hides it if the checkout is in a temporary folder.


def sh(root, command):
    subprocess.run(command, shell=True, cwd=root, check=True)


def test_a_uv_project(tmp_path, kind, monkeypatch):
    monkeypatch.setenv("PATH", str(BIN), prepend=":")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    files = {
        "pyproject.toml": '[project]\nname = "demo"\nversion = "1"\nrequires-python = ">=3.11"\n'
        '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n',
        "src/demo/__init__.py": "COST = 100\n",
        "bench.py": "import demo\nprint('cost:', demo.COST)\n",
    }
    root = write(tmp_path / "demo", files)
    sh(root, "uv sync --offline --quiet")
    before = fingerprint(commit(root))
    settings = {
        "run": "uv run bench.py",
        "check": "uv run python -c 'import demo'",
        "edit": ["src"],
        "self_check": True,
    }
    report = optimize(root, [edit("src/demo/__init__.py", "100", "50")], **settings)
    assert (verdicts(report), report.best) == (["kept"], 50)
    assert fingerprint(root) == before


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_c_extension_that_the_user_has_built_before(tmp_path, kind):
    source = """#include <Python.h>
static PyObject *cost(PyObject *self, PyObject *none) { return PyLong_FromLong(100); }
static PyMethodDef methods[] = {{"cost", cost, METH_NOARGS}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", NULL, -1, methods};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""
    files = {
        "fast.c": source,
        "setup.py": "from setuptools import Extension, setup\n"
        "setup(name='fast', ext_modules=[Extension('fast', ['fast.c'])])\n",
        ".gitignore": "build/\n*.so\n",
    }
    root, build = write(tmp_path / "ext", files), f"{sys.executable} setup.py -q build_ext --inplace"
    sh(root, build)
    before = fingerprint(commit(root))
    run = f"""{sys.executable} -c 'import fast; print("cost:", fast.cost())'"""
    script = [edit("fast.c", "(100)", "(50)"), edit("fast.c", "(50)", "(5"), edit("fast.c", "(50)", "(40)")]
    report = optimize(root, script, build=build, run=run, check=None, edit=["fast.c"], self_check=True, readable=VENV)
    assert (verdicts(report), report.best) == (["kept", "failed", "kept"], 40)
    assert fingerprint(root) == before


def test_pytest_as_the_check_and_pytest_benchmark_as_the_metric(tmp_path, kind):
    files = {
        "slow.py": "def total(n):\n    return sum(range(n))\n",
        "test_slow.py": "from slow import total\n\ndef test_total(benchmark):\n"
        "    assert benchmark(total, 10**5) == 4999950000\n",
    }
    pytest_ = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q -p pytest_benchmark.plugin"
    report = optimize(
        write(tmp_path / "p", files),
        [edit("slow.py", "sum(range(n))", "n * (n - 1) // 2")],
        run=f"{pytest_} --benchmark-max-time=0.001 --benchmark-json=out.json",
        check=f"{pytest_} --benchmark-disable",
        metric_file="out.json",
        metric="benchmarks[0].stats.median",
        edit=["slow.py"],
        confirm="end",
        max_slowdown=5,
        error_rate=0.25,
        readable=VENV,
    )
    assert verdicts(report) == ["kept"]
    assert report.best < report.baseline
