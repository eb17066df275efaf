"""Python tools, from installed packages' entry points and from the `tools` setting."""

import inspect
from functools import cache

from babi_common import plugins
from babi_common.agent.context import Context, Tool
from babi_common.errors import InputError
from babi_common.events import Notice
from babi_common.tools.definition import tool

ENTRY_POINT_GROUP = "babi.tools"


async def setup(context: Context) -> str:
    # A package may be installed for other reasons, so it can neither end a turn nor replace a tool.
    for name, reference in plugins.registered(ENTRY_POINT_GROUP).items():
        try:
            tools = load_tools(reference)
            if taken := [each.name for each in tools if each.name in context.tools]:
                raise InputError(f"There is already a tool named {taken[0]}.")
        except InputError as error:
            if context.parent is None:
                context.emit(Notice(f"The tool plugin {name} is left out. {error.message}"))
        else:
            context.add_tools(*tools)
    for reference in context.settings.tools:
        context.add_tools(*load_tools(reference))
    return ""


@cache
def load_tools(reference: str) -> tuple[Tool, ...]:
    """The tools at a reference: a `Tool`, a typed function, or a list of them."""
    found = plugins.load(reference)
    items = found if isinstance(found, list | tuple) else [found]
    try:
        return tuple(map(_as_tool, items))
    except Exception as error:
        raise InputError(f"Cannot make a tool of {reference}: {error}") from error


def _as_tool(item: object) -> Tool:
    if isinstance(item, Tool):
        return item
    if not inspect.isroutine(item):
        raise TypeError(f"it is a {type(item).__name__}, not a function")
    for parameter in inspect.signature(item).parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"a model cannot pass `{parameter}` by name")
    return tool()(item)
