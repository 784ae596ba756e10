"""Reads a shell line as calls of programs, so that rules can be about a program and its options.

It reads only as far as it is sure. What it does not read is neither checked nor recorded.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile

_PLAIN_DOLLAR = r"\$(?![('\[]|\{(?!\w+\}))"
_WORD = rf"""(?:[^\s'"\\;&|<>()`$]|\\.|{_PLAIN_DOLLAR}|'[^']*+'|"(?:[^"\\`$]|\\.|{_PLAIN_DOLLAR})*+")++"""
_TOKEN = re.compile(
    r"(?:[ \t]|\\\n|#[^\n]*)*+(?:(?P<operator>&&|\|\||\|&?|[;\n]|&(?!>))|(?P<redirect>\d?(?:&?>[>|]?|<(?!<))&?)|"
    rf"(?P<end>\Z)|(?P<word>{_WORD})(?![$'\"`]))",
    re.DOTALL,
)
_ASSIGNMENT = re.compile(r"(?!PATH=)\w+=")
"""One to PATH is taken for a program that cannot be read."""
_PROGRAM = re.compile(r"[\w./][\w./+-]{0,63}", re.ASCII)
_OPTION = re.compile(r"(--[a-z][a-z\d-]{1,30}(?==|$)|-[A-Za-z]$)")
"""Not `-pVALUE`, which may be a password."""
_SUBCOMMAND = re.compile(r"[a-z][a-z-]{1,19}")
_UNREAD = frozenset(
    "if for while until case select function time coproc . source export eval exec alias unset conda micromamba nvm "
    "module".split()
)
"""Keywords, and commands after which a name may mean another program."""
_NO_PROGRAM = re.compile(
    r"^\S*(?:sh|\(eval\)):(?: line)? ?(?:\d+:)? ?(?:(\S+): (?:command )?not found|command not found: (\S+))\r?$",
    re.MULTILINE,
)
_NO_OPTION = re.compile(
    r"^(?:\S+(?: \S+)?: ){0,3}(?:unrecogni[sz]ed|unknown|invalid|illegal|unexpected|no such|bad) "
    r"(?:option|argument|flag|switch)s?:? (?:-- )?['\"`]?-{0,2}([\w-]+)",
    re.MULTILINE | re.IGNORECASE,
)
_MOST_CHARS, _MOST_COMMANDS, _ENDS = 100_000, 20, 2000


@dataclass(frozen=True)
class SimpleCommand:
    """A program and its arguments. Each is a match in the whole line, which gives its place."""

    joiner: str
    """The operator before it."""
    program: re.Match[str]
    subcommand: re.Match[str] | None
    options: tuple[re.Match[str], ...]
    operands: tuple[str, ...]
    """Everything else, with the options' values."""

    def complaint(self, output: str) -> str | None:
        """If the output says that the command could not be run as written, that in words of our own."""
        ends = output if len(output) <= 2 * _ENDS else f"{output[:_ENDS]}\n{output[-_ENDS:]}"
        if any(self.program[0] in found for found in _NO_PROGRAM.findall(ends)):
            return f"No such tool: ${self.program[0]}."
        unknown = set(_NO_OPTION.findall(ends))
        return next((f"Unknown argument {each[0]}." for each in self.options if each[0].lstrip("-") in unknown), None)


def simple_commands(line: str) -> list[SimpleCommand]:
    commands: list[SimpleCommand] = []
    for joiner, given in _split(line[:_MOST_CHARS]):
        words = list(dropwhile(lambda word: _ASSIGNMENT.match(word["word"]), given))
        if not words:
            continue
        program = _PROGRAM.fullmatch(line, *words[0].span("word"))
        if not program or program[0] in _UNREAD or len(commands) == _MOST_COMMANDS:
            break
        if program[0] != "cd":
            commands.append(_command(line, joiner, program, words[1:]))
    return commands


def _command(line: str, joiner: str, program: re.Match[str], words: list[re.Match[str]]) -> SimpleCommand:
    subcommand = _SUBCOMMAND.fullmatch(line, *words[0].span("word")) if words else None
    options, operands, has_ended = [], [], False
    for word in words[bool(subcommand) :]:
        has_ended = has_ended or word["word"] == "--"
        if option := None if has_ended else _OPTION.match(line, *word.span("word")):
            options.append(option)
        if rest := line[option.end() if option else word.start("word") : word.end()]:
            operands.append(rest)
    return SimpleCommand(joiner, program, subcommand, tuple(options), tuple(operands))


def _split(line: str) -> Iterator[tuple[str, list[re.Match[str]]]]:
    """The words between operators, up to a here-document, a substitution or a bracket."""
    joiner, words, position, is_target = "", list[re.Match[str]](), 0, False
    while token := _TOKEN.match(line, position):
        position = token.end()
        if token["word"] and not is_target:
            words.append(token)
        is_target = bool(token["redirect"])
        if token["end"] is not None:
            break
        if token["operator"] and words:  # A line may break after `&&`.
            yield joiner, words
            joiner, words = token["operator"], []
    if not (len(words) == 1 and line[position:].lstrip().startswith("(")):  # That defines a function.
        yield joiner, words
