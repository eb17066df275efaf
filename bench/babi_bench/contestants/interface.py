"""What every kind of contestant implements inside its worker.

This module and the worker use only the standard library, and exchange plain JSON with the
harness, so they can run in a Python 3.9 that has none of Babi's dependencies. `messages.py`
describes that JSON.
"""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

Json = dict[str, Any]


class HarnessError(Exception):
    """The contestant could not be set up. That is no failure of its own."""


class Session(Protocol):
    """One trial's conversation."""

    async def ask(self, prompt: str) -> Json:
        """A `done` or an `error` event. It is cancelled if the trial reaches a limit."""

    def measured(self) -> Json:
        """The fields of `TurnResult` that it can give for the last turn, even a cancelled one.

        What it leaves out is taken from the worker or the model server, or else is unknown.
        """


class Agent(Protocol):
    async def open(self, trial: Json) -> Session:
        """Takes a `TrialSetup`. This is no part of the trial's time."""

    def ready(self) -> Json:
        """The fields of `Ready` that only it can give."""


Driver = Callable[[Json], AbstractAsyncContextManager[Agent]]
"""Takes a `WorkerSetup`, and holds what all the trials of one worker share."""


def done(text: str) -> Json:
    return {"type": "done", "text": text, "steps": 0, "usage": {}}


def failed(code: str, message: str) -> Json:
    return {"type": "error", "code": code, "message": message}
