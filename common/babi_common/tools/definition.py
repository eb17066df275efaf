"""A tool is defined once, as a typed function. Its schema and validation derive from it."""

import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, get_type_hints

import msgspec

from babi_common.agent.context import Context
from babi_common.errors import InputError
from babi_common.settings import Settings
from babi_common.tools.parameters import REQUIRED, Parameters
from babi_common.tools.threads import run_in_thread

Arguments = dict[str, Any]


@dataclass(frozen=True)
class ToolOutput:
    """A result with something to show people beside the text that the model reads."""

    text: str
    display: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Question:
    """A reason to ask whose "always" covers more than the same call again."""

    reason: str
    grant: str
    """What "always" adds to the session's grants."""


Reason = str | Question | None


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
    asks: Callable[[Context, Arguments], Reason | Awaitable[Reason]] | None = None
    """Why this call needs the user's approval by default, or None if it needs none."""
    unavailable: Callable[[Settings], str | None] | None = None
    """Why the tool cannot work with these settings, or None if it can."""
    source: Literal["outside", "files", "model"] = "outside"
    """Where its results come from. The web tools do not trust a URL that a model could write."""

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
        parameters = Parameters(
            (name, hints.get(name, Any), REQUIRED if p.default is p.empty else p.default)
            for name, p in inspect.signature(function).parameters.items()
            if name not in context_names
        )
        is_async = inspect.iscoroutinefunction(function)
        name, read_only = function.__name__, traits.get("read_only", False)

        async def run(context: Context, arguments: Arguments) -> str | ToolOutput:
            values = parameters.validated(arguments) | dict.fromkeys(context_names, context)
            call = partial(function, **values)
            result = await (
                call() if is_async else run_in_thread(context, name, call, read_only=read_only)
            )
            if isinstance(result, str | ToolOutput):
                return result
            return msgspec.json.encode(result, enc_hook=str).decode()

        about = inspect.getdoc(function) or ""
        return Tool(name, about, parameters.schema, run, **traits)

    return define
