"""Lets a plugin watch, change or stop each model call and tool call."""

import inspect
from collections.abc import Sequence
from typing import Any, TypeVar

from babi_common import plugins
from babi_common.agent.context import Context
from babi_common.errors import BabiError, InputError

ENTRY_POINT_GROUP = "babi.hooks"
POINTS = ("before_model", "after_model", "before_tool", "after_tool")

T = TypeVar("T")


class Stop(BabiError):  # noqa: N818
    """Raised by a hook. Around a tool it denies that call; around the model it ends the turn."""

    code = "stopped"


class Hooks:
    def __init__(self, context: Context, given: Sequence[object] = ()) -> None:
        self._context = context
        references = [*plugins.registered(ENTRY_POINT_GROUP).values(), *context.settings.hooks]
        owners = [_owner(hook) for hook in (*references, *given)]
        self._functions = {
            point: [getattr(owner, point) for owner in owners if hasattr(owner, point)]
            for point in POINTS
        }

    async def apply(self, point: str, *about: Any, value: T) -> T:
        """Pass `value` through each hook. One that returns None leaves it as it is."""
        for function in self._functions[point]:
            try:
                changed = function(self._context, *about, value)
                if inspect.isawaitable(changed):
                    changed = await changed
                if not isinstance(changed, type(value) | None):
                    raise TypeError(f"it must return None or a {type(value).__name__}")
            except Stop:
                raise
            except Exception as error:
                # The turn ends, since a guard that has failed must not let the call through.
                cause = f"{type(error).__name__}: {error}"
                raise BabiError(f"A {point} hook failed: {cause}", code="hook") from error
            value = value if changed is None else changed
        return value


def _owner(hook: object) -> object:
    found = plugins.load(hook) if isinstance(hook, str) else hook
    if not any(hasattr(found, point) for point in POINTS):
        raise InputError(f"The hook {hook} has none of {', '.join(POINTS)}.")
    return found() if inspect.isclass(found) else found
