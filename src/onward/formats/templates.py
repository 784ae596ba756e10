"""Renders the prompt templates that lie beside the code that uses them."""

from functools import cache
from typing import Any

import jinja2


def render(package: str, name: str, **values: Any) -> str:
    """The template `prompts/NAME.jinja` of `package`. A value that is missing is an error."""
    return _environment(package).get_template(f"{name}.jinja").render(values).strip()


def fenced(code: str, language: str = "") -> str:
    """A Markdown code block that the code cannot close early."""
    fence = "```"
    while fence in code:
        fence += fence
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"


@cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "prompts"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["fenced"] = fenced
    return environment
