"""Tools: typed functions and LangChain tools behind one small record."""

import asyncio
import inspect
import json
import re
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from types import NoneType
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.json_schema import dereference_refs
from pydantic import BeforeValidator, ConfigDict, PydanticUserError, ValidationError, create_model
from pydantic_core import to_jsonable_python

from onward.agent.mcp import Connection
from onward.errors import ToolError, UsageError
from onward.formats.secrets import reveal
from onward.journal.records import ToolCall
from onward.models.protocol import ToolSchema

T = TypeVar("T")
_BROKEN_JSON = re.compile(r'\s*(\[\s*)?(\{\s*"|\[\s*")')
_TAGGED_PLACEHOLDER = re.compile(r"\[secret \w{8}\]")


def _as_list(items: Any) -> Any:
    """Models often send one item without its list."""
    if isinstance(items, str) and _BROKEN_JSON.match(items):
        raise ValueError("this is a string of broken JSON. Send a list")
    return [items] if isinstance(items, dict | str) else items


Listed = Annotated[Sequence[T], BeforeValidator(_as_list)]


@dataclass(frozen=True)
class Tool:
    """What the loop offers to the model, and how it carries out a call."""

    schema: ToolSchema
    run: Callable[[ToolCall], str]
    """Raises `ToolError` for what the model should hear. Anything else ends the run."""
    repeatable: bool = False
    """Whether a call that was cut short may simply be made again."""
    read_only: bool | None = None
    """Whether it says that it changes nothing."""
    pages: bool = False
    """Whether it fits its result to the call's `result_tokens`, and so can be given most of a step's room."""


def function_tool(
    function: Callable[..., Any], *, repeatable: bool = False, name: str = "", description: str | None = None
) -> Tool:
    """The signature gives the schema, and the docstring the description. A `ToolCall` parameter gets the call."""
    name = name or function.__name__
    hints = get_type_hints(function, include_extras=True)
    own = [parameter for parameter, hint in hints.items() if hint is ToolCall]
    fields: dict[str, Any] = {
        each.name: (hints.get(each.name, Any), ... if each.default is each.empty else each.default)
        for each in inspect.signature(function).parameters.values()
        if each.name not in own and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }
    optional = {key for key, (hint, default) in fields.items() if default is not ... and NoneType not in get_args(hint)}
    try:
        signature = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        parameters = _compact(dereference_refs(signature.model_json_schema()))
    except PydanticUserError:
        raise UsageError(f"The parameters of {name} have no JSON schema. Give them plain types.") from None

    def run(call: ToolCall) -> str:
        given = call.arguments
        if isinstance(given, dict):  # Some models write null for each optional argument that they leave out.
            given = {key: value for key, value in given.items() if value is not None or key not in optional}
        try:
            arguments = dict(signature.model_validate(given))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
            raise ToolError(f"Wrong arguments for {name}. {'; '.join(problems)}.") from None
        return _as_text(function(**arguments, **dict.fromkeys(own, call)))

    return Tool(ToolSchema(name, description or inspect.getdoc(function) or name, parameters), run, repeatable)


def user_tool(tool: Callable[..., Any] | BaseTool) -> Tool:
    """A tool of the user's. Whatever it raises goes to the model, which may try another way."""
    if isinstance(tool, BaseTool):
        described = convert_to_openai_tool(tool)["function"]
        schema = ToolSchema(tool.name, described.get("description", ""), described["parameters"])
        only_async = getattr(tool, "coroutine", None) and not getattr(tool, "func", None)
        invoke: Callable[..., Any] = tool.ainvoke if only_async else tool.invoke
        inner = Tool(schema, lambda call: _as_text(invoke(call.arguments)))
    elif callable(tool) and getattr(tool, "__name__", "").isidentifier():
        inner = function_tool(tool)
    else:
        raise UsageError(f"{tool!r} is no tool. Pass a named function, a LangChain tool or an McpServer.")

    def run(call: ToolCall) -> str:
        try:
            return inner.run(_revealed(call))
        except ToolError:
            raise
        except Exception as error:
            raise ToolError(f"{type(error).__name__}: {error}") from error

    return replace(inner, run=run)


def served_tools(connection: Connection) -> list[Tool]:
    def run(call: ToolCall) -> str:
        call = _revealed(call)
        assert isinstance(call.arguments, dict)
        return connection.call(call.name, call.arguments)

    return [
        Tool(
            ToolSchema(each.name, each.description, each.parameters),
            run,
            bool(each.read_only_hint),
            each.read_only_hint,
        )
        for each in connection.operators
    ]


def _revealed(call: ToolCall) -> ToolCall:
    """The user's own tool gets the true values, or a token that one tool returned could not be passed to the next."""
    arguments = reveal(call.arguments)
    if _TAGGED_PLACEHOLDER.search(json.dumps(arguments, default=str)):
        raise ToolError("That masked value is no longer known. Get it again.")
    return replace(call, arguments=arguments)


def _as_text(result: Any) -> str:
    if inspect.iscoroutine(result):
        result = _wait_for(result)
    if isinstance(result, str):
        return result
    return json.dumps(to_jsonable_python(result, fallback=str, bytes_mode="base64"), ensure_ascii=False)


def _wait_for(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """In a thread of its own, since the caller's may already run a loop, as a notebook's does."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


def _compact(schema: Any) -> Any:
    """Without what tells a model nothing, since schemas are paid for in every call."""
    if isinstance(schema, list):
        return [_compact(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    compact = {key: value for key, value in schema.items() if key not in ("title", "$defs")}
    if compact.get("default", ...) is None:
        del compact["default"]
        choices = [each for each in compact.get("anyOf", ()) if each != {"type": "null"}]
        if len(choices) == 1:
            del compact["anyOf"]
            return _compact(compact | choices[0])
    for key in compact.keys() & {"items", "anyOf", "oneOf", "prefixItems", "additionalProperties"}:
        compact[key] = _compact(compact[key])
    if "properties" in compact:
        compact["properties"] = {name: _compact(value) for name, value in compact["properties"].items()}
    return compact
