"""What a backend is, and how one is found."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from babi_common import plugins
from babi_common.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from openai import AsyncOpenAI

    from babi_common.agent.turn import Turn

ENTRY_POINT_GROUP = "babi.backends"
BUILT_IN = ("native", "langgraph", "pydanticai")


class Backend(Protocol):
    """Built once with the shared client, then run for many turns at a time."""

    async def run(self, turn: Turn) -> None:
        """Loop until the model answers without calls, or for `turn.steps_left` model calls.

        Each step: `turn.next_request()`, stream the reply through `turn.show_text` and
        `turn.show_reasoning`, `turn.record_reply`, then `turn.run_tool` for each call.
        Let exceptions pass: the Runner will run the backend again from the transcript.
        """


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


def load_backend(name: str) -> Callable[[AsyncOpenAI], Backend]:
    factory: Callable[[AsyncOpenAI], Backend] = plugins.load(backend_reference(name))
    if not callable(factory):
        raise InputError(f"{name} is not a backend class.")
    return factory
