"""A tool is defined once, as a typed function. Its schema and validation derive from it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

import msgspec

from babi_common.agent.context import Arguments, Context, Tool, ToolOutput
from babi_common.tools.parameters import REQUIRED, Parameters
from babi_common.tools.threads import run_in_thread

__all__ = ["Tool", "ToolOutput", "tool"]


def tool(**traits: Any) -> Callable[[Callable[..., Any]], Tool]:
    """Make a `Tool` of a typed function. `traits` are the optional fields of `Tool`.

    The docstring describes the tool, and `Annotated[type, "text"]` a parameter. A parameter of
    type `Context` is filled in, not shown to the model. A plain function runs in a thread.
    `preview` has the function's own parameters.
    """

    def define(function: Callable[..., Any]) -> Tool:
        hints = get_type_hints(function, include_extras=True)
        context_names = [name for name, hint in hints.items() if hint is Context]
        parameters = Parameters(
            (name, hints.get(name, Any), REQUIRED if p.default is p.empty else p.default)
            for name, p in inspect.signature(function).parameters.items()
            if name not in context_names
        )
        is_async = inspect.iscoroutinefunction(function)
        name, read_only = function.__name__, traits.get("read_only", False)

        def values(context: Context, arguments: Arguments) -> Arguments:
            return parameters.validated(arguments) | dict.fromkeys(context_names, context)

        async def run(context: Context, arguments: Arguments) -> str | ToolOutput:
            call = partial(function, **values(context, arguments))
            result = await (
                call() if is_async else run_in_thread(context, name, call, read_only=read_only)
            )
            if isinstance(result, str | ToolOutput):
                return result
            return msgspec.json.encode(result, enc_hook=str).decode()

        about = inspect.getdoc(function) or ""
        fields = dict(traits)
        if preview := traits.get("preview"):
            fields["preview"] = lambda context, arguments: preview(**values(context, arguments))
        return Tool(name, about, parameters.schema, run, **fields)

    return define
