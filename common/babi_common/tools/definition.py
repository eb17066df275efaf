"""A tool is defined once, as a typed function. Its schema and validation derive from it."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec

from babi_common.agent.context import Context
from babi_common.errors import InputError, ToolError
from babi_common.settings import Settings

Arguments = dict[str, Any]


@dataclass(frozen=True)
class ToolOutput:
    """A result with something to show people beside the text that the model reads."""

    text: str
    display: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    run: Callable[[Context, Arguments], Awaitable[str | ToolOutput]]
    read_only: bool = False
    """It changes nothing, so it may overlap other reads and is offered in plan mode."""
    in_plan_mode: bool = False
    """Offered in plan mode although not read-only, since it holds itself to `context.read_only`."""
    subject: str | None = None
    """The argument that permission patterns match: a command, a path or a URL."""
    asks: Callable[[Context, Arguments], str | None] | None = None
    """Why this call needs the user's approval by default, or None if it needs none."""
    unavailable: Callable[[Settings], str | None] | None = None
    """Why the tool cannot work with these settings, or None if it can."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise InputError(f"The tool name {self.name!r} is not 1 to 64 letters, digits, _ or -.")

    @cached_property
    def spec(self) -> dict[str, Any]:
        """The tool as the chat completions protocol describes it."""
        about = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": about}


def tool(**traits: Any) -> Callable[[Callable[..., Any]], Tool]:
    """Make a `Tool` of a typed function. `traits` are the optional fields of `Tool`.

    The docstring describes the tool, and `Annotated[type, "text"]` a parameter. A parameter of
    type `Context` is filled in, not shown to the model. A plain function runs in a thread.
    """

    def define(function: Callable[..., Any]) -> Tool:
        hints = get_type_hints(function, include_extras=True)
        context_names = [name for name, hint in hints.items() if hint is Context]
        fields = [
            _field(parameter, hints.get(name, Any))
            for name, parameter in inspect.signature(function).parameters.items()
            if name not in context_names
        ]
        shape = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        parameters = _schema(shape)
        is_async = inspect.iscoroutinefunction(function)

        async def run(context: Context, arguments: Arguments) -> str | ToolOutput:
            values = _validated(arguments, shape, parameters)
            values |= dict.fromkeys(context_names, context)
            result = await (
                function(**values) if is_async else asyncio.to_thread(function, **values)
            )
            if isinstance(result, str | ToolOutput):
                return result
            return msgspec.json.encode(result, enc_hook=str).decode()

        return Tool(function.__name__, inspect.getdoc(function) or "", parameters, run, **traits)

    return define


def _field(parameter: inspect.Parameter, hint: Any) -> tuple[str, Any, Any]:
    if get_origin(hint) is Annotated:
        kind, *notes = get_args(hint)
        metas = [msgspec.Meta(description=n) if isinstance(n, str) else n for n in notes]
        hint = Annotated[(kind, *metas)]
    required = parameter.default is parameter.empty
    return parameter.name, hint, msgspec.NODEFAULT if required else parameter.default


def _schema(shape: type[msgspec.Struct]) -> dict[str, Any]:
    """A flat schema, since many providers cannot follow `$ref` or `anyOf`."""
    (root,), definitions = msgspec.json.schema_components([shape], ref_template="{name}")

    def flatten(node: dict[str, Any]) -> dict[str, Any]:
        node = dict(node)
        if "$ref" in node:
            return flatten(definitions[node.pop("$ref")] | node)
        if "anyOf" in node:
            options = [option for option in node.pop("anyOf") if option != {"type": "null"}]
            if len(options) == 1:
                return flatten(options[0] | node)
            node["anyOf"] = [flatten(option) for option in options]
        if "enum" in node and all(isinstance(value, str) for value in node["enum"]):
            node["type"] = "string"
        if node.get("type") == "array":
            node.setdefault("items", {})  # OpenAI refuses an array without it.
        if "properties" in node:
            node["properties"] = {name: flatten(sub) for name, sub in node["properties"].items()}
        for key in ("items", "additionalProperties"):
            if isinstance(node.get(key), dict):
                node[key] = flatten(node[key])
        return {key: value for key, value in node.items() if key != "title" and value is not None}

    return flatten(root)


def _validated(
    arguments: Arguments, shape: type[msgspec.Struct], schema: dict[str, Any]
) -> Arguments:
    # Models often write null for an optional argument that they mean to leave out.
    required = schema.get("required", ())
    given = {k: v for k, v in arguments.items() if v is not None or k in required}
    try:
        return msgspec.structs.asdict(msgspec.convert(given, shape, strict=False))
    except msgspec.ValidationError as error:
        names = ", ".join(schema["properties"]) or "none"
        raise ToolError(f"Bad arguments: {error}. The parameters are: {names}.") from None
