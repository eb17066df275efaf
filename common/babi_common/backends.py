"""Finds backends by name, without importing them."""

from collections.abc import Callable
from typing import Any

from babi_common import plugins
from babi_common.errors import InputError, did_you_mean

ENTRY_POINT_GROUP = "babi.backends"
BUILT_IN = ("native", "langgraph", "pydanticai")


def backend_names() -> list[str]:
    """Every registered backend, the built-in ones first."""
    names = plugins.registered(ENTRY_POINT_GROUP)
    return [name for name in BUILT_IN if name in names] + sorted(names.keys() - BUILT_IN)


def backend_reference(name: str) -> str:
    """Where a backend's class is. `name` is a registered name or already a dotted path."""
    registered = plugins.registered(ENTRY_POINT_GROUP)
    if name in registered or "." in name or ":" in name:
        return registered.get(name, name)
    choices = ", ".join(backend_names())
    raise InputError(
        f"There is no backend {name!r}.{did_you_mean(name, registered)} The backends are {choices}."
    )


def load_backend(name: str) -> Callable[..., Any]:
    factory: Callable[..., Any] = plugins.load(backend_reference(name))
    if not callable(factory):
        raise InputError(f"{name} is not a backend class.")
    return factory
