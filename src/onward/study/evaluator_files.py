"""Tells the files that judge a program from the program itself. Studies and `onward compare` both ask here.

A mistake one way lets a change ease its own benchmark, and the other way hides the code that matters. So the user is
told what was taken for the evaluator, and can overrule it.
"""

import glob
import re
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from onward.config.optimize import MEASURED, OptimizeSettings
from onward.errors import UsageError
from onward.formats.text import one_line
from onward.progress import Progress
from onward.study.commands import words
from onward.study.imports import CODE, RECIPES, Imports, module_of
from onward.study.protection import Protection
from onward.syntax.symbols import symbols
from onward.workspace.project import Project
from onward.workspace.store import Store, TreeEntry
from onward.workspace.testfiles import is_benchmark, is_test

_MATERIAL = re.compile(
    r"(?i)(?<![a-z])(ref(erence)?s?|oracle|naive|baseline|brute_?(force)?|expected|golden|answers?|corpus|workloads?"
    r"|fixtures?|inputs?|(test)?cases|data(sets?|gen)?|gen(erate|erators?)?|harness)(?![a-z])"
)
_HARNESS = re.compile(r"(?i)(?<![a-z])(measure\w*|tim(er|ing)s?|eval\w*|scor(er?|ing)|judge|grader?|verify)(?![a-z])")
_LAUNCHER = re.compile(
    r"(?i)(?<![a-z])(run(ner)?|driver|metrics?|time(it)?|perf(ormance)?|speed|profil\w+|check\w*|validate)(?![a-z])"
)
_PYTEST = re.compile(r"(^|/)(conftest\.py|\.?pytest\.ini)$")
_MAKER = re.compile(r"_|gen|make|random|synth|sample|create")
_TOOL = re.compile(r"\b(go test|cargo bench|timeit|hyperfine|py\.?test|asv|vitest)\b|^time ", re.MULTILINE)
_TABLE = re.compile(r"\.(csv|tsv|jsonl|parquet|np[yz]|dat|in|out)$|(?<![a-z])samples?(?![a-z])")
_CLOCK = re.compile(r"\b(perf_counter|process_time|monotonic|time\.time|default_timer|hrtime|now|clock)[\w.]*\(")
_OUTPUT = re.compile(r"(?i)print|echo|puts|console\.|write|dump|cout")


def without_evaluator(
    project: Project, settings: OptimizeSettings, progress: Progress
) -> tuple[OptimizeSettings, tuple[str, ...]]:
    """A study's settings with an --edit that leaves out what judges it, and such files as stay editable even so."""
    editable = project.editable_paths(project.original) if settings.changes_code else []
    if not editable:
        return settings, ()
    protection, roles = Protection(project, settings), Roles.of(project.root, project.store, project.snapshot, settings)
    named = set(filter(protection.is_named, editable))
    covered = set(filter(protection.covers, editable)) - named
    closed = sorted(covered | roles.evaluator(set(editable) - covered, opened=named))
    left = set(editable) - set(closed)
    open_evaluators = tuple(sorted(path for path in left if path in roles.measuring or path in roles.checks))
    if not closed:
        return settings, open_evaluators
    remedy = f"To open such a file, give its exact name, as in --edit {closed[0]}."
    if not left:
        raise UsageError(f"Every file that --edit matches belongs to the check. {remedy}")
    names = _outermost(closed, left)
    progress.note(f"No candidate may edit what judges it: {one_line(', '.join(names), 400)}. {remedy}")
    edit = (*settings.edit, *(f"!{glob.escape(name)}" for name in names))
    return settings.model_copy(update={"edit": edit}), open_evaluators


class Roles:
    """What each file is to the user's commands. `texts` has the code among the `paths`, which start at `folder`."""

    @classmethod
    def of(cls, folder: Path, store: Store, files: Mapping[str, TreeEntry], settings: OptimizeSettings) -> "Roles":
        code = store.load({path: entry for path, entry in files.items() if CODE.search(path) or path in RECIPES})
        return cls(folder, files.keys(), {path: file.data.decode(errors="replace") for path, file in code}, settings)

    def __init__(
        self, folder: Path, paths: Collection[str], texts: Mapping[str, str], settings: OptimizeSettings
    ) -> None:
        self._paths, self._texts, self._settings = paths, texts, settings
        self._imports = imports = Imports(folder, paths, texts)
        run = imports.spelled_out(f"{settings.build or ''}\n{settings.run}")
        self._check = imports.spelled_out(f"{settings.check or ''}\n{settings.holdout or ''}")
        self._tests = set(filter(is_test, self._texts))
        self.checks = self._tests | (imports.scripts(self._check) - imports.scripts(run))

        started = imports.scripts(imports.spelled_out(settings.run))
        started |= {path for path in imports.scripts(run) if not path.endswith((".py", ".js", ".sh"))}
        named = imports.of_command(run)
        benchmarks = {path for path in named if is_benchmark(path) or path in self._tests} & self._texts.keys()
        if not started | benchmarks:  # A runner finds them.
            benchmarks = set(filter(is_benchmark, self._texts))
        self.measuring = self._printers(started | benchmarks) | benchmarks | set(filter(self._is_a_driver, started))
        """The code that takes the measurement."""

        used = (named | started).union(*map(imports.of_file, self.measuring)) - self.measuring - self._tests
        self.material = self._material(used)
        """What that code needs beside the program, such as inputs."""
        self.program = imports.reached(used - self.material, lambda path: path not in self.measuring)
        given = "\n".join(filter(None, [settings.run, settings.check]))
        self.named = imports.scripts(given) | {word.partition("::")[0] for word in words(given)}.intersection(paths)
        """The files that --run and --check name themselves."""
        self.used = self.named.union(named, *map(imports.of_file, self.named))
        """Those, and what they name in turn."""

    def evaluator(self, among: Collection[str], opened: Collection[str] = (), *, doubtful: bool = True) -> set[str]:
        """Those of the files `among` that judge the rest. The `opened` are program, as the user has said.

        A `doubtful` file is used like part of the evaluator, but has a name such as `job.py` or `config.yaml`.
        """
        has_more_code = any(map(CODE.search, self.program))
        # If no code would be left, the program lies in `benchmarks/`, say, or is the very file that prints the metric.
        for suspects in (self._suspects(), self.measuring, self.measuring if has_more_code else set()):
            found = {path for path in suspects.intersection(among) if doubtful or self._is_named_so(path)}
            left = set(among) - found
            if opened or any(CODE.search(path) or path in self.program for path in left):
                break
        return found.difference(opened)

    def stands_alone(self, path: str) -> bool:
        """Whether it takes the measurement, but of no other file as far as its name and its text show."""
        if path not in self.measuring or is_benchmark(path) or is_test(path):
            return False
        others = {part.partition(".")[0] for each in self._texts if each != path for part in each.split("/")}
        return others.isdisjoint(re.findall(r"\w+", self._texts[path])) and not self._imports.of_file(path)

    def jobs(self) -> set[str]:
        """The scripts that look like drivers, but do work of their own whose output Onward compares and times."""
        if self._settings.metric not in MEASURED or self._settings.allow_different_results:
            return set()

        def is_a_job(path: str, text: str) -> bool:
            works = _defined(path, text) - {"main"} or len(re.findall(r"^\s*(?:for|while)\b", text, re.MULTILINE)) > 1
            return bool(works and _OUTPUT.search(text)) and not self._is_named_so(path)

        return {path for path in self.measuring if is_a_job(path, self._texts[path])}

    def _is_named_so(self, path: str) -> bool:
        is_harness = (path in self.measuring or path in self.checks) and _is_named_like_a_harness(path)
        return is_harness or is_benchmark(path) or is_test(path) or bool(_PYTEST.search(path)) or _is_material(path)

    def _suspects(self) -> set[str]:
        imports, measured = self._imports, self.program & self._texts.keys()

        def is_a_helper(path: str) -> bool:
            """If the text shows no program at all, any module may be it."""
            return path not in self.program and (_is_material(path) or bool(measured and self._is_loose(path)))

        given = imports.of_command(self._check)
        helpers = self.material | (given - self._texts.keys()) | set(filter(is_a_helper, given - self._tests))
        for path in self.checks:
            # What a test uses together with the measured code, it compares that code with. The rest it only tests.
            used = imports.of_file(path)
            helpers.update(filter(is_a_helper if used & measured or not is_test(path) else _is_material, used))
        found = imports.reached(helpers - self.program, is_a_helper) | self.measuring | self.checks
        tests = (path for path in self._paths if is_test(path) or _PYTEST.search(path))
        return found.union(filter(is_benchmark, self._paths), tests).difference(self.program).union(self._tests)

    def _printers(self, scripts: set[str]) -> set[str]:
        """If a tool or a benchmark gives the metric, a line elsewhere that looks alike is the program's own."""
        found = {path for path in scripts if _gives_the_metric(self._texts[path], self._settings)}
        if found or any(map(is_benchmark, scripts)) or _TOOL.search(self._settings.run):
            return found
        reached = self._imports.reached(scripts, self._texts.__contains__)
        suspects = reached if any(map(self._imports.of_file, scripts)) else self._texts.keys() - set(RECIPES)
        return {path for path in suspects if _gives_the_metric(self._texts[path], self._settings)}

    def _is_a_driver(self, script: str) -> bool:
        """It calls code that lies beside it. One that stands alone, or that tests import, is the program."""
        if script.endswith(".sh"):
            return _is_named_like_a_harness(script) or bool(self._imports.scripts(self._texts[script]))
        is_tested = any(script in self._imports.of_file(path) for path in self.checks)
        code = {path for path in self._imports.of_file(script) if path in self._texts} - {script}
        does_the_work = _defined(script, self._texts[script]) - {"main"} and all(map(self._looks_like_material, code))
        stands_apart = self._is_loose(script) or _is_named_like_a_harness(script)
        return bool(code) and stands_apart and not (is_tested or does_the_work)

    def _material(self, used: set[str]) -> set[str]:
        """Of what the benchmark uses: inputs and their generators, and modules that it calls only off the clock."""
        code = {path for path in used if path in self._texts and PurePosixPath(path).stem != "__init__"}
        timed, loose = set(filter(self._is_timed, code)), set(filter(self._is_loose, code))
        beside = {PurePosixPath(path).parts[0] for path in self.measuring}
        found = {path for path in code if is_benchmark(path) and PurePosixPath(path).parts[0] in beside}
        found |= set(filter(self._looks_like_material, loose | (code - timed if timed else set())))
        if timed - found:
            found |= loose - timed
        elif timed:
            found -= timed
        else:
            found |= {path for path in loose if _HARNESS.search(PurePosixPath(path).stem)}
        # Unless code is being timed, a file that the benchmark reads may be what is improved, such as a prompt.
        times_code = code and self._settings.is_about_speed
        data = {path for path in used - self._texts.keys() if times_code or _is_material(path)}
        return data | (found if (used & self._texts.keys()) - found else set())

    def _looks_like_material(self, path: str) -> bool:
        text = self._texts[path]
        names = _defined(path, text)
        only_makes = names and all(map(_MAKER.match, names)) and re.search("(?i)rand|seed", text)
        generates = only_makes or ("ONWARD_SEED" in text and len(names) <= 2)
        return bool(_MATERIAL.search(PurePosixPath(path).stem) or generates)

    def _is_timed(self, path: str) -> bool:
        """Whether the benchmark names the module, or something in it, between its readings of the clock."""
        own = {PurePosixPath(module_of(path)).name, *_defined(path, self._texts[path])}
        timers = (script for script in self.measuring if _gives_a_time(self._texts[script], self._settings))
        return any(own & _on_the_clock(script, self._texts[script]) for script in timers)

    def _is_loose(self, path: str) -> bool:
        """Whether it lies outside the project's packages and source folders."""
        folder = PurePosixPath(path).parent
        is_source = f"{folder}/__init__.py" in self._paths or folder.parts[:1] in (("src",), ("lib",))
        return not is_source or is_benchmark(path)


def _is_material(path: str) -> bool:
    """Code is known by its own name, and data by its folder's too."""
    if CODE.search(path):
        return bool(_MATERIAL.search(PurePosixPath(path).stem))
    return bool(_MATERIAL.search(path) or _TABLE.search(path) or is_benchmark(path) or is_test(path))


def _is_named_like_a_harness(path: str) -> bool:
    return any(pattern.search(PurePosixPath(path).stem) for pattern in (_HARNESS, _LAUNCHER))


def _defined(path: str, text: str) -> set[str]:
    return {each.name.rpartition(".")[2] for each in symbols(path, text)}


def _on_the_clock(path: str, text: str) -> set[str]:
    """The names between the first and the last reading of a clock, and those that they stand for in this file."""
    readings = [match.start() for match in _CLOCK.finditer(text)]
    names = set(re.findall(r"\w+", text[readings[0] : readings[-1]])) if readings else set()
    for each in symbols(path, text):
        if each.name in names:
            names.update(re.findall(r"\w+", text[slice(*each.span)]))
    return names | {name for name, alias in re.findall(r"\b(\w+) as (\w+)", text) if alias in names}


def _gives_a_time(text: str, settings: OptimizeSettings) -> bool:
    """Whether the metric comes from this script's own clock."""
    if settings.metric in ("wall_seconds", "peak_mb"):
        return False
    has_a_unit = re.search(r"(?<![\\\w])[mnu]?s\b|sec", settings.metric_regex or "")
    is_beside_a_clock = any(settings.metric in line and _CLOCK.search(line) for line in text.split("\n"))
    return bool(settings.is_about_speed or has_a_unit or is_beside_a_clock)


def _gives_the_metric(text: str, settings: OptimizeSettings) -> bool:
    """Whether it has the metric's name, its file's, or the words of its pattern, near something that writes."""
    if settings.metric_file:
        mention = rf"""["'/ >]{re.escape(PurePosixPath(settings.metric_file).name)}\b"""
        return bool(re.search(mention, text) and _OUTPUT.search(text))
    if settings.metric_regex:
        literal = re.sub(r"\\[a-zA-Z]|\[.*?\]|\{.*?\}|\(\?P?<\w+>|\(\?\w+\)", "\0", settings.metric_regex)
        mention = max(re.findall(r"[^\W\d]\w*(?: \w+)*", literal), key=len, default="(?!)")
        mention = rf"(?<![^\W\d]){mention}\b"
    elif settings.metric in ("wall_seconds", "peak_mb"):
        return False
    else:
        mention = rf"""(["'`][^"'`\n]{{0,80}}|dict\(|\{{ *)(?<!\w){re.escape(settings.metric)}(["']|\s*[:=])"""
    near = (text[max(match.start() - 80, 0) : match.end() + 120] for match in re.finditer(mention, text))
    return any(_OUTPUT.search(each) or "METRIC" in each for each in near)


def _outermost(closed: list[str], opened: set[str]) -> list[str]:
    """A folder of tests or benchmarks stands for its files, new ones too, so that the prompt stays short."""
    in_use = {parent for path in opened for parent in PurePosixPath(path).parents}

    def folder_of(path: str) -> str:
        folders = (each for each in reversed(PurePosixPath(path).parents) if each not in in_use)
        return next((str(each) for each in folders if is_test(f"{each}/") or is_benchmark(f"{each}/")), path)

    return list(dict.fromkeys(map(folder_of, closed)))
