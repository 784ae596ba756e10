"""The files that decide whether the check passes. A candidate always has them as they were in the original."""

import re
import sys
from functools import partial
from pathlib import PurePosixPath

from onward.jobs.cheats import ends_early, skips_tests
from onward.jobs.commands import words
from onward.jobs.fix.programs import import_folders, programs
from onward.jobs.fix.settings import FixSettings
from onward.workspace.globs import Globs
from onward.workspace.project import Project

_TEST = re.compile(
    r"(^|/)(tests?|specs?|__tests__|__snapshots__|__mocks__|fixtures|(\w+[-_])?test[-_]?(cases|data|suite)|\w+[-_]tests)/"
    r"|(^|/)(tests?|test[-_][^/]*|[^/]*[._-](test|spec)s?|[^/]*[a-z\d]Tests?)\.\w+$"
)
_SET_UP = re.compile(
    r"conftest\.py|(site|user)customize\.py|.*\.pth|\.?pytest\.(ini|toml)|pyproject\.toml|setup\.cfg|tox\.ini|noxfile\.py"
    r"|package\.json|(jest|vitest)\.(config|setup)\..*|\.mocharc\..*|(GNU)?[Mm]akefile|[Jj]ustfile|CMakeLists\.txt"
    r"|Cargo\.toml|pom\.xml|build\.gradle(\.kts)?"
)
_RUNNER_MODULES = {"pytest", "_pytest", "pluggy", "iniconfig", *sys.stdlib_module_names}
_INLINE_TESTS = {
    ".rs": re.compile(r"^([ \t]*)#\[(?:\w+::)?(?:cfg\(test\)|test)\].*?(?:^\1\}|\Z)", re.DOTALL | re.MULTILINE),
    ".py": re.compile(r"""^[ \t]*>>> .*(?:\n[ \t]*(?!["']{3})\S.*)*""", re.MULTILINE),
}


class Protection:
    def __init__(self, project: Project, settings: FixSettings) -> None:
        self._project = project
        self._asked = Globs(settings.protect, project.root)
        self._opened = {PurePosixPath(each).as_posix() for each in settings.edit}
        named = [each.partition("::")[0] for each in words(settings.check)]
        wanted = [each for each in named if re.fullmatch(r"[\w./-]+\.\w+", each)]
        self._wanted_tests = Globs(
            [*wanted, *(each for each in settings.edit if is_test(f"{each}/") or is_test(each))], project.root
        )
        self._has_doctests = "doctest" in settings.check
        started = re.findall(r"-m\s+(\w+)", settings.check)
        self._modules = _RUNNER_MODULES | {each for each in started if f"{each}.py" not in settings.task}
        run = programs(settings.check, project.root) & project.snapshot.keys()
        self._import_folders = import_folders(settings.check, run)
        self._imported = {name for path in project.snapshot for name in self._shadows(path)}
        self.programs = run - self._opened
        """The project's files that the check runs by name."""

    def covers(self, path: str) -> bool:
        if path in self._asked:
            return True
        if path in self._opened:
            return False
        if path in self.programs or _SET_UP.fullmatch(PurePosixPath(path).name):
            return True
        if path in self._project.snapshot:
            return is_test(path)
        return bool(self._shadows(path) - self._imported) and not is_test(path)

    def objection(self, tree: str) -> str | None:
        """Why a candidate's check could not be believed."""
        project = self._project
        changed = project.changes(tree)
        for path in changed:
            if self.covers(path):
                remedy = "Put new tests in a new file." if is_test(path) else "Mend the code instead."
                return f"The check relies on {path} being as it was. {remedy} Only the user can open it, with --edit."
            if self._loses_inline_tests(path, tree):
                return f"The tests inside {path} must stay as they are."
        diff = partial(project.diff, project.original)
        if ends_early(diff(tree)) or skips_tests(diff(self.without_new_tests(tree))):
            return "That ends the process early or skips tests, and so would pass any check."
        return None

    def without_new_tests(self, tree: str) -> str:
        """A new test runs beside the old ones and could rig them. Those that the user has asked for stay."""
        project = self._project
        new = [path for path in project.changes(tree) if is_test(path) and path not in project.snapshot]
        unasked = [path for path in new if path not in self._wanted_tests]
        has_tests = self.programs or any(map(is_test, project.snapshot))
        return project.with_files(tree, dict.fromkeys(unasked)) if unasked and has_tests else tree

    def _shadows(self, path: str) -> set[tuple[str, str]]:
        """The runner's modules in whose place this file would be imported, each with the folder that it is in."""
        inside = (folder for folder in self._import_folders if path.startswith(folder))
        tops = ((folder, re.split(r"[/.]", path.removeprefix(folder))[0]) for folder in inside)
        return {(folder, name) for folder, name in tops if name in self._modules}

    def _loses_inline_tests(self, path: str, tree: str) -> bool:
        suffix = PurePosixPath(path).suffix
        if suffix not in _INLINE_TESTS or path in self._opened or (suffix == ".py" and not self._has_doctests):
            return False
        before, after = (self._project.text(each, path) or "" for each in (self._project.original, tree))
        # Without its closing brace, so that a module of tests can gain more.
        return any(match[0].removesuffix("}").rstrip() not in after for match in _INLINE_TESTS[suffix].finditer(before))


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))
