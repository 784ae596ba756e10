"""Which of a project's files a command or another file brings in, as far as their text shows."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath

from onward.study.commands import programs, words

CODE = re.compile(r"\.(pyx?|[mc]?[jt]sx?|[ch](pp|xx)?|cc|cu|rs|go|java|kt|zig|f90|rb|sh|pl|php|lua|jl|[rR])$")
RECIPES = ("Makefile", "package.json")

_PYTHON = re.compile(r"""(?:^|[;:"'])[ \t]*(?:from ([\w.]+) )?import (\([^)]*\)|[\w., *]+)""", re.MULTILINE)
_BY_NAME = re.compile(r"""(?:import_module|__import__)\(["']([\w.]+)""")
_QUOTED = re.compile(r"""["'`]([\w./*-]+)["'`]""")


class Imports:
    """`texts` has the code among the `paths`."""

    def __init__(self, root: Path, paths: Iterable[str], texts: Mapping[str, str]) -> None:
        self._root, self._paths, self._texts = root, set(paths), texts
        self._modules: dict[str, list[str]] = defaultdict(list)
        self._data: dict[str, list[str]] = defaultdict(list)
        for path in self._paths:
            if path in texts:
                self._modules[module_of(path)].append(path)
            else:
                self._data[posixpath.dirname(path)].append(path)

    def spelled_out(self, command: str) -> str:
        """With the lines of the `make` targets, `npm` scripts and shell scripts that it starts."""
        make, npm = (self._texts.get(name, "") for name in RECIPES)
        lines = [command]
        for target in re.findall(r"\bmake (?:-\S+ )*([\w-]+)", command):
            lines += re.findall(rf"^{target} *:.*\n((?:\t.*\n?)+)", make.replace("\t@", "\t"), re.MULTILINE)
        for script in re.findall(r"\b(?:npm|pnpm|yarn) (?:-\S+ |run )*([\w:-]+)", command):
            lines += re.findall(rf'"{script}" *: *"(.*)"', npm)
        shell = sorted(path for path in self.scripts("\n".join(lines)) if path.endswith(".sh"))
        return "\n".join([*lines, *(self._texts[path] for path in shell)])

    def scripts(self, command: str) -> set[str]:
        """The code that it starts: scripts, and sources with a `main` that it hands to a compiler."""
        named = words(command) & self._texts.keys()
        mains = {path for path in named if not path.endswith(".py") and re.search(r"\bmain\(", self._texts[path])}
        started = programs(command, self._root)
        started |= {path.removesuffix(".py") + "/__main__.py" for path in started}
        return mains | (started & self._texts.keys() - set(RECIPES))

    def of_command(self, command: str) -> set[str]:
        named = {word.partition("::")[0] for word in words(command)}
        return self._files("", named) | self._python("", command)

    def of_file(self, path: str) -> set[str]:
        """Code and data alike."""
        text, folder = self._texts.get(path, ""), posixpath.dirname(path)
        if path.endswith(".py"):
            return self._python(folder, text) | self._files(folder, _QUOTED.findall(text))
        names = _QUOTED.findall(text)
        # `./a`, `./a.js` and `a.h` all stand for the module `a`, whichever files hold it.
        modules = (module_of(posixpath.normpath(posixpath.join(folder, name))) for name in names if "." in name)
        return self._files(folder, names) | {each for name in modules for each in self._modules.get(name, ())}

    def reached(self, start: Iterable[str], through: Callable[[str], bool]) -> set[str]:
        """`start`, and all that it brings in by way of the files that are let `through`."""
        found, waiting = set(start), list(start)
        while waiting:
            waiting += (new := [each for each in self.of_file(waiting.pop()) - found if through(each)])
            found.update(new)
        return found

    def _python(self, folder: str, text: str) -> set[str]:
        found: set[str] = set()
        for source, names in _PYTHON.findall(_BY_NAME.sub(r";import \1;", text)):
            dots = len(source) - len(source.lstrip("."))
            starts = [posixpath.join(folder, *[".."] * (dots - 1))] if dots else [folder, "", "src", "lib"]
            for name in re.findall(r"[\w.*]+", re.sub(r" as \w+|#.*", "", names)):
                parts = f"{source}.{name}".strip(".").split(".")
                ends = range(1, len(parts) + 1)
                modules = (posixpath.normpath(posixpath.join(start, *parts[:end])) for start in starts for end in ends)
                found.update(each for module in modules for each in self._modules.get(module, ()))
        return {path for path in found if path.endswith((".py", ".pyx"))}

    def _files(self, folder: str, names: Iterable[str]) -> set[str]:
        """A folder, or a glob in it, stands for the data that it holds."""
        places = (posixpath.join(start, name.partition("*")[0]) for name in names for start in (folder, ""))
        named = set(map(posixpath.normpath, places))
        return (named & self._paths) | {path for name in named for path in self._data.get(name, ())}


def module_of(path: str) -> str:
    """The name by which a file is imported, with slashes."""
    stem = CODE.sub("", path)
    return posixpath.dirname(stem) if PurePosixPath(stem).name in ("__init__", "index") else stem
