"""How `--help` shows a command's arguments. Typer would add braces and Python's types, and list the hidden ones."""

from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand


class Command(TyperCommand):
    def arguments(self) -> dict[str, str]:
        shown = (each for each in self.params if isinstance(each, TyperArgument) and not each.hidden)
        return {each.metavar or "": each.help or "" for each in shown}

    def options(self, ctx: Any) -> dict[str, str]:
        records = (each.get_help_record(ctx) for each in self.get_params(ctx) if not isinstance(each, TyperArgument))
        return dict(filter(None, records))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *self.arguments()]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, rows in (("Arguments", self.arguments()), ("Options", self.options(ctx))):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(list(rows.items()))


def use_throughout(app: typer.Typer) -> None:
    for command in app.registered_commands:
        command.cls = Command
    for below in filter(None, (group.typer_instance for group in app.registered_groups)):
        use_throughout(below)
