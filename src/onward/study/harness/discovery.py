"""Finds a project's tests, benchmarks and build step from its files alone. It runs nothing, and asks no model."""

import json
import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from onward.workspace.project import Project
from onward.workspace.testfiles import is_benchmark, is_test

_MOST_READ, _MOST_BENCHMARKS = 40, 8
_MISSING = re.compile(
    r"No module named '?(?P<module>[\w.]+)|No package metadata was found for (?P<package>\S+)"
    r"|Cannot find (?:module|package) '(?P<node>[^'./][^']*)'"
    r"|sh: (?:line )?(?:\d+: )?(?P<program>[\w.+-]+): (?:command )?not found"
    r"|(?:no matching package named|failed to download|failed to get) `(?P<crate>[^`]+)`"
    r"|go: downloading (?P<go>\S+)|missing go\.sum entry for module providing package (?P<sum>\S+)"
)


@dataclass(frozen=True)
class KnownBenchmark:
    """One that the project has. Its `settings` are those of a study, as far as its tool fixes them."""

    path: str
    tool: str
    settings: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Toolchain:
    """How a project in one language is built and tested."""

    name: str
    suffixes: tuple[str, ...]
    program: str
    """Starts its code or its compiler, with any variable that this needs."""
    check: str | None = None
    build: str | None = None
    benchmarks: tuple[KnownBenchmark, ...] = ()
    install: str = ""
    """The command that fetches its dependencies."""
    lacks: str = ""
    """What is known to be missing for its tests, as a sentence with the remedy."""


def discover(project: Project) -> list[Toolchain]:
    """The one with the most source files comes first."""
    files = _Files(project)
    found = [each for find in (_python, _node, _cargo, _go, _native) if (each := find(files))]
    return sorted(found, key=lambda each: -len(files.ending(*each.suffixes, where=lambda path: not is_test(path))))


def missing_in(log: str) -> list[str]:
    """The dependencies that a command's log says are not installed."""
    return list(dict.fromkeys(match[match.lastgroup or 0] for match in _MISSING.finditer(log)))


class _Files:
    def __init__(self, project: Project) -> None:
        self.root, self.paths, self._project = project.root, project.paths(project.original), project

    def __contains__(self, path: str) -> bool:
        return path in self._project.snapshot

    def text(self, path: str) -> str:
        return (self._project.text(self._project.original, path) or "").lstrip("\ufeff")

    def table(self, path: str, *keys: str) -> dict[str, Any]:
        """Of a TOML or JSON file. One that cannot be read has none."""
        with suppress(ValueError, RecursionError, KeyError, TypeError):
            found = (json.loads if path.endswith(".json") else tomllib.loads)(self.text(path))
            for key in keys:
                found = found[key]
            return found if isinstance(found, dict) else {}
        return {}

    def ending(self, *suffixes: str, where: Callable[[str], bool] = bool) -> list[str]:
        return [path for path in self.paths if path.endswith(suffixes) and where(path)]

    def matching(self, pattern: str, *suffixes: str) -> dict[str, str]:
        """The first line of each such file that matches an extended regular expression."""
        lines = self._project.grep(self._project.original, pattern, 2000, set(self.ending(*suffixes)))
        return dict(sorted({path: text for path, _, text in reversed(lines)}.items()))

    def scripts(self, *suffixes: str, but: tuple[KnownBenchmark, ...] = ()) -> tuple[KnownBenchmark, ...]:
        """The files that are named like benchmarks, after those whose tool is known."""
        known = {each.path for each in but}
        named = (path for path in self.ending(*suffixes, where=is_benchmark) if not path.endswith("__init__.py"))
        return (*but, *(KnownBenchmark(path, "a script") for path in named if path not in known))[:_MOST_BENCHMARKS]


def _absent(program: str, source: str) -> str:
    return "" if shutil.which(program) else f"`{program}` is not on PATH. Install {source}."


def _python(files: _Files) -> Toolchain | None:
    tests = files.ending(".py", where=lambda path: bool(re.search(r"(^|/)(tests?|test_[^/]*|[^/]*_test)\.py$", path)))
    if not (tests or any(each in files for each in ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"))):
        return None
    venv = next((each for each in (".venv", "venv", "env") if (files.root / each / "bin/python").exists()), None)
    is_active = any(map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX"))) and shutil.which("python")
    interpreter = f"{venv}/bin/python" if venv else "python" if is_active else "python3"
    # With this, a fresh clone need not be installed, and an installed copy cannot stand in for it.
    source = next((each for each in ("src", "lib") if _is_import_root(files, each)), None)
    python = f"PYTHONPATH={source} {interpreter}" if source else interpreter

    texts = [files.text(path) for path in tests[:_MOST_READ]]
    needs_pytest = files.ending("conftest.py") or any(re.search(r"\bpytest\b|^def test", each, re.M) for each in texts)
    installed = (files.root / venv / "bin/pytest").exists() if venv else _has_beside(interpreter, "pytest")
    uses_pytest = needs_pytest or installed or not any("unittest" in each for each in texts)
    timed = files.matching(r"def test\w*\(.*\bbenchmark\b", ".py")
    check = None
    if tests and uses_pytest:
        ignored = (f"--ignore={shlex.quote(path)}" for path in timed if is_benchmark(path))
        check = " ".join([python, "-m pytest -q", *ignored])
    elif tests:
        folder = os.path.commonpath([os.path.dirname(path) for path in tests])
        where = f" -s {shlex.quote(folder)}" + " -t ." * (f"{folder}/__init__.py" in files) if folder else ""
        check = f"{python} -m unittest discover{where}"

    pip = f"{interpreter} -m pip" if venv or is_active else "python3 -m venv .venv && .venv/bin/pip"
    pip = "uv pip" if venv and not (files.root / venv / "bin/pip").exists() else pip
    install = " ".join([pip, "install", *_requirements(files), *["pytest"] * bool(check and uses_pytest)])
    lacks = f"pytest seems not to be installed. Run `{install}`." if check and uses_pytest and not installed else ""
    known = (*(_pytest_benchmark(python, path) for path in timed), *_asv(files))
    return Toolchain("Python", (".py",), python, check, None, files.scripts(".py", but=known), install, lacks)


def _is_import_root(files: _Files, folder: str) -> bool:
    inside = files.ending(".py", where=lambda path: path.startswith(f"{folder}/"))
    return bool(inside) and f"{folder}/__init__.py" not in files


def _has_beside(interpreter: str, program: str) -> bool:
    found = shutil.which(interpreter)
    return bool(found and os.path.exists(os.path.join(os.path.dirname(found), program)))


def _requirements(files: _Files) -> Iterator[str]:
    """The arguments of `pip install` that bring what the tests need."""

    def for_tests(names: Mapping[str, Any]) -> str | None:
        return next((each for each in ("test", "tests", "testing", "dev") if each in names), None)

    extra = for_tests(files.table("pyproject.toml", "project", "optional-dependencies"))
    if "setup.py" in files or any(files.table("pyproject.toml", each) for each in ("project", "build-system")):
        yield f"-e '.[{extra}]'" if extra else "-e ."
    if not extra and (group := for_tests(files.table("pyproject.toml", "dependency-groups"))):
        yield f"--group {group}"
    listed = re.compile(r"(tests?/|(tests?|dev)[-_])?requirements([-_/](tests?|dev))?\.txt")
    yield from (f"-r {path}" for path in files.paths if listed.fullmatch(path))


def _pytest_benchmark(python: str, path: str) -> KnownBenchmark:
    run = f"{python} -m pytest -q {shlex.quote(path)} --benchmark-only --benchmark-json=out.json"
    settings = {"run": run, "metric_file": "out.json", "metric": "sum(benchmarks[].stats.median)"}
    return KnownBenchmark(path, "pytest-benchmark", settings)


def _asv(files: _Files) -> Iterator[KnownBenchmark]:
    """asv installs each commit in an environment of its own, so a benchmark calls these functions itself."""
    if files.ending("asv.conf.json"):
        yield from (KnownBenchmark(path, "asv") for path in files.matching(r"def (time|peakmem|mem)_", ".py"))


def _node(files: _Files) -> Toolchain | None:
    if "package.json" not in files:
        return None
    scripts = {name: str(command) for name, command in files.table("package.json", "scripts").items()}
    locks = {"pnpm-lock.yaml": "pnpm install", "yarn.lock": "yarn install", "package-lock.json": "npm ci"}
    install = next((command for name, command in locks.items() if name in files), "npm install")
    test = scripts.get("test", "no test specified")
    check = None if "no test specified" in test else "CI=1 npm test"  # Without CI, some runners wait for changes.
    needs = any(files.table("package.json", each) for each in ("dependencies", "devDependencies"))
    is_bare = needs and not any((each / "node_modules").is_dir() for each in (files.root, *files.root.parents))
    lacks = _absent("node", "Node.js") or (f"There is no node_modules. Run `{install}`." if is_bare else "")
    # A package that is loaded straight from its source needs no build, whatever else that makes.
    entry = str(files.table("package.json").get("main", "index.js")).removeprefix("./")
    is_direct = any(each in files for each in (entry, f"{entry}.js")) and not re.match(r"(dist|build)/", entry)
    build = "npm run build" if "build" in scripts and not is_direct else None
    known = tuple(
        KnownBenchmark("package.json", "an npm script", {"run": f"npm run --silent {shlex.quote(name)}"})
        for name in scripts
        if re.search("bench|perf", name)
    )
    suffixes = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".tsx")
    return Toolchain("JavaScript", suffixes, "node", check, build, files.scripts(*suffixes, but=known), install, lacks)


def _cargo(files: _Files) -> Toolchain | None:
    if "Cargo.toml" not in files:
        return None
    known = []
    for path in files.matching(r"#\[bench\]|bench_function\(", ".rs"):
        name = re.search(r'#\[bench\]\s*fn (\w+)|bench_function\(\s*"([^"]+)"', files.text(path))
        target = re.fullmatch(r"benches/([\w-]+)\.rs", path)
        command = "cargo bench --offline" + (f" --bench {target[1]}" if target else "")
        if name and (metric := name[1] or name[2]):
            settings = {"build": f"{command} --no-run", "run": f"{command} {shlex.quote(metric)}", "metric": metric}
            known.append(KnownBenchmark(path, "libtest, on nightly Rust" if name[1] else "criterion", settings))
    benchmarks, lacks = files.scripts(".rs", but=tuple(known)), _absent("cargo", "Rust with rustup")
    return Toolchain("Rust", (".rs",), "cargo", "cargo test --offline", None, benchmarks, "cargo fetch", lacks)


def _go(files: _Files) -> Toolchain | None:
    if "go.mod" not in files:
        return None
    known = []
    for path, line in files.matching(r"^func Benchmark\w*\(", "_test.go").items():
        name, package = line.split()[1].partition("(")[0], shlex.quote(f"./{os.path.dirname(path)}".rstrip("/"))
        settings = {"run": f"go test -run NONE -bench '^{name}$' -benchmem {package}", "metric": name}
        known.append(KnownBenchmark(path, "go test -bench", settings))
    check = "go test ./..." if files.ending("_test.go") else None
    benchmarks = tuple(known[:_MOST_BENCHMARKS])
    return Toolchain("Go", (".go",), "go", check, None, benchmarks, "go mod download", _absent("go", "Go"))


def _native(files: _Files) -> Toolchain | None:
    """Where a project has both, CMake is the likelier to run all its tests."""
    suffixes = (".c", ".h", ".cc", ".cpp", ".cxx", ".hpp")
    makefile = next((each for each in ("GNUmakefile", "Makefile", "makefile") if each in files), None)
    targets = set(re.findall(r"^([\w-]+)\s*:(?!=)", files.text(makefile), re.M)) if makefile else set()
    test = next((f"make {each}" for each in ("check", "test", "tests") if each in targets), None)
    known = tuple(
        KnownBenchmark(makefile or "", "a make target", {"run": f"make {each}"})
        for each in sorted(targets)
        if "bench" in each
    )
    if not files.ending(*suffixes):  # A Makefile may still say how code in any other language is tested.
        return Toolchain("make", (), "make", test, None, known, "", _absent("make", "it")) if test else None
    benchmarks, compiler = files.scripts(*suffixes, but=known), "c++" if files.ending(*suffixes[2:5]) else "cc"
    has_ctest = files.matching(r"enable_testing|include *\(CTest|add_test", "CMakeLists.txt")
    if "CMakeLists.txt" in files and (not makefile or (has_ctest and shutil.which("cmake"))):
        build = "cmake -S . -B build/onward -DCMAKE_BUILD_TYPE=Release && cmake --build build/onward"
        check = "ctest --test-dir build/onward --output-on-failure" if has_ctest else None
        return Toolchain("C, with CMake", suffixes, compiler, check, build, benchmarks, "", _absent("cmake", "CMake"))
    if makefile:
        return Toolchain("C, with make", suffixes, compiler, test, "make", benchmarks, "", _absent("make", "it"))
    return None
