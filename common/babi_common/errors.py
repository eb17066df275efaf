"""Failures that reach the user as a sentence, never as a traceback."""

import difflib
from collections.abc import Iterable


class BabiError(Exception):
    """A failure with a stable code and a message that names the cause."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code


class InputError(BabiError):
    """A wrong call or a bad input file: exit status 2, or HTTP 400."""

    code = "bad_input"


class NotFoundError(InputError):
    code = "not_found"


class SessionBusyError(BabiError):
    code = "session_busy"


class StorageError(BabiError):
    code = "storage"


class UnreachableError(StorageError):
    """The database server is down, or cannot be reached."""


class ToolError(BabiError):
    """Raised by a tool. The message goes back to the model and the turn continues."""

    code = "tool"


class TransientToolError(ToolError):
    """The same call may succeed later. `wait` is the seconds that the service asks for."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        self.wait = wait or 0.0
        super().__init__(f"{message}\nTry again in {wait:.0f} s." if wait else message)


class DeniedError(ToolError):
    """The user, the policy or a hook refused a tool call."""

    code = "denied"


def first_cause(error: BaseException) -> BaseException:
    """The first failure inside whatever task groups have wrapped it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    """With the name of its type, unless it is one of Babi's own."""
    return str(error) if isinstance(error, BabiError) else f"{type(error).__name__}: {error}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to add to an error about a misspelt name, or nothing."""
    close = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean `{close[0]}`?" if close else ""
