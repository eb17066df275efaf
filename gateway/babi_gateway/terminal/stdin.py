"""Prompts from standard input."""

import sys
from collections.abc import Callable
from functools import cache
from typing import TextIO

from babi_common.errors import InputError


@cache
def _stream() -> TextIO:
    if sys.stdin is None:
        raise InputError("Standard input is closed.")
    return open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False)


def read_all(limit: int) -> str:
    return _checked(_stream().read, limit).rstrip("\n")


def read_line(limit: int) -> str:
    return _checked(_stream().readline, limit)


def _checked(read: Callable[[int], str], limit: int) -> str:
    try:
        text = read(limit + 1)
    except UnicodeDecodeError:
        raise InputError("Standard input is not UTF-8 text.") from None
    if "\0" in text:
        raise InputError("Standard input holds NUL bytes, so it is not UTF-8 text.")
    if len(text) > limit:
        raise InputError(f"The prompt is over the limit of {limit:,} characters.")
    return text
