"""Prompts from standard input."""

import sys
from collections.abc import Callable
from functools import cache
from typing import TextIO

from babi_common.errors import InputError
from babi_common.settings import MAX_PROMPT
from babi_gateway.terminal.piped import warn_if_unread


@cache
def _stream() -> TextIO:
    if sys.stdin is None:
        raise InputError("Standard input is closed.")
    return open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False)


def read_prompt(given: str) -> str:
    """The argument itself, or all of standard input if it is `-`."""
    if given == "-":
        return _checked(_stream().read).rstrip("\n")
    warn_if_unread("To read it, give - in place of the text.")
    return given


def read_line() -> str:
    return _checked(_stream().readline)


def _checked(read: Callable[[int], str]) -> str:
    try:
        text = read(MAX_PROMPT + 1)
    except UnicodeDecodeError:
        raise InputError("Standard input is not UTF-8 text.") from None
    if "\0" in text:
        raise InputError("Standard input holds NUL bytes, so it is not UTF-8 text.")
    if len(text) > MAX_PROMPT:
        raise InputError(f"The prompt is over the limit of {MAX_PROMPT:,} characters.")
    return text
