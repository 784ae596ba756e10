"""The languages that Onward parses, and which of their nodes define something."""

import importlib
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath

import tree_sitter


@dataclass(frozen=True)
class Language:
    name: str
    suffixes: str
    functions: str
    containers: str
    module: str = ""
    loader: str = "language"


_JS_FUNCTIONS = "function_declaration generator_function_declaration method_definition variable_declarator"
_TS_CONTAINERS = "class_declaration abstract_class_declaration interface_declaration enum_declaration"
_LANGUAGES = [
    Language("python", ".py .pyi", "function_definition", "class_definition"),
    Language("javascript", ".js .jsx .mjs .cjs", _JS_FUNCTIONS, "class_declaration"),
    Language("typescript", ".ts .mts .cts", _JS_FUNCTIONS, _TS_CONTAINERS, loader="language_typescript"),
    Language("tsx", ".tsx", _JS_FUNCTIONS, _TS_CONTAINERS, module="typescript", loader="language_tsx"),
    Language("go", ".go", "function_declaration method_declaration", "type_spec"),
    Language("rust", ".rs", "function_item", "impl_item trait_item mod_item struct_item enum_item"),
    Language(
        "java",
        ".java",
        "method_declaration constructor_declaration",
        "class_declaration interface_declaration enum_declaration record_declaration",
    ),
    Language("c", ".c", "function_definition", "struct_specifier"),
    Language(
        "cpp",
        ".cc .cpp .cxx .h .hh .hpp .cu",
        "function_definition",
        "class_specifier struct_specifier namespace_definition",
    ),
]
PACKAGES = ["tree-sitter", *dict.fromkeys(f"tree-sitter-{each.module or each.name}" for each in _LANGUAGES)]
_BY_SUFFIX = {suffix: language for language in _LANGUAGES for suffix in language.suffixes.split()}


def language_of(path: str) -> Language | None:
    return _BY_SUFFIX.get(PurePosixPath(path).suffix.lower())


def language_name(path: str) -> str:
    """The label for a fenced block of this file."""
    language = language_of(path)
    return language.name if language else ""


def parse(language: Language, source: bytes) -> tree_sitter.Tree:
    return tree_sitter.Parser(_grammar(language)).parse(source)


@cache
def _grammar(language: Language) -> tree_sitter.Language:
    module = importlib.import_module(f"tree_sitter_{language.module or language.name}")
    return tree_sitter.Language(getattr(module, language.loader)())
