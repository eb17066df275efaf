"""Standard output and error, with a few live rows below the permanent output."""

import os
import sys
import termios
import tty
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from typing import TextIO

import click

ESCAPE_SECONDS = 0.05
"""With no key this soon after it, Esc is not the start of Alt+Enter or of an arrow key."""

_WRAP_OFF, _WRAP_ON = "\x1b[?7l", "\x1b[?7h"
_WIPE_ROW_ABOVE = "\x1b[A\x1b[2K"


def is_terminal(stream: TextIO | None) -> bool:
    """True for a terminal that this process has the use of, so not from a background job."""
    if stream is None or not stream.isatty():
        return False
    try:
        return os.tcgetpgrp(stream.fileno()) == os.getpgrp()
    except OSError:  # A terminal, but not the controlling one: there are no jobs on it.
        return True


def can_draw(stream: TextIO | None) -> bool:
    return is_terminal(stream) and os.environ.get("TERM") != "dumb"


def echo(text: str, *, err: bool = False) -> None:
    """Write a line of text that is already printable. Its styles reach only a terminal."""
    stream = sys.stderr if err else sys.stdout
    if stream is None:  # The caller closed it.
        return
    if "\x1b" in text and (os.environ.get("NO_COLOR") or not can_draw(stream)):
        text = click.unstyle(text)
    encoding = stream.encoding if stream.isatty() else "utf-8"
    stream.buffer.write(f"{text}\n".encode(encoding, "backslashreplace"))
    stream.buffer.flush()


class Screen:
    """It reads no keys. `SteeringLine` is the one that does."""

    stop_hint = "Ctrl-C stops."

    def __init__(self) -> None:
        self.live = can_draw(sys.stderr)
        self._live_rows = 0
        self._held: list[tuple[str, bool]] | None = None

    @property
    def size(self) -> os.terminal_size:
        with suppress(OSError):
            if all(size := os.get_terminal_size(2 if self.live else 1)):
                return size
        return os.terminal_size((100, 24))

    def write(self, text: str, *, err: bool = True) -> None:
        if self._held is not None:
            self._held.append((text, err))
        else:
            self._write(text, err=err)

    def show(self, rows: Sequence[str]) -> None:
        """Put these in place of the last live rows. Each takes one row, however long."""
        if self.live and self._held is None:
            self._draw(list(map(click.unstyle, rows)) if os.environ.get("NO_COLOR") else rows)

    def open(self, interrupt: Callable[[], object]) -> AbstractAsyncContextManager[None]:
        """Is entered while work runs that a key may interrupt."""
        return nullcontext()

    def take_back(self) -> None:
        """The user is about to stop the work."""

    def pass_on(self, text: str) -> bool:
        """Gets a line that was typed at a question, but is no answer. True if it is used."""
        return False

    @asynccontextmanager
    async def asking(self, subject: str) -> AsyncIterator[None]:
        """Show what a question is about, and give it the terminal."""
        with self.paused():
            self._write(subject, err=True)
            yield

    def _write(self, text: str, *, err: bool) -> None:
        self._draw([])
        echo(text, err=err)

    def _draw(self, rows: Sequence[str]) -> None:
        if not (rows or self._live_rows):
            return
        rows = rows[-max(self.size.lines - 2, 1) :]
        wiped = _WIPE_ROW_ABOVE * self._live_rows
        drawn = "".join(f"{row}\x1b[0m\n" for row in rows)
        self._live_rows = len(rows)
        sys.stderr.write(f"\r\x1b[2K{wiped}{_WRAP_OFF}{drawn}{_WRAP_ON}")
        sys.stderr.flush()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Hold back all output while a question has the terminal."""
        self.show([])
        self._held = held = list[tuple[str, bool]]()
        try:
            yield
        finally:
            self._held = None
            for text, err in held:
                self.write(text, err=err)


@contextmanager
def typing_hidden() -> Iterator[None]:
    """Keys typed ahead wait for the next prompt unseen, or they would shift the live rows."""
    if not (is_terminal(sys.stdin) and can_draw(sys.stdout)):
        yield
        return
    with keyboard_restored():
        mode = termios.tcgetattr(sys.stdin)
        mode[tty.LFLAG] &= ~termios.ECHO
        termios.tcsetattr(sys.stdin, termios.TCSANOW, mode)
        yield


def read_each_key() -> None:
    """Keys wait unseen and unchanged for the line that reads next. Only Ctrl-C is a signal."""
    with suppress(termios.error):
        mode = termios.tcgetattr(sys.stdin)
        mode[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON)
        mode[tty.CC][termios.VMIN], mode[tty.CC][termios.VTIME] = 1, 0
        mode[tty.IFLAG] &= ~termios.ICRNL
        mode[tty.LFLAG] |= termios.ISIG | termios.NOFLSH
        mode[tty.CC][termios.VSUSP] = os.fpathconf(sys.stdin.fileno(), "PC_VDISABLE")
        termios.tcsetattr(sys.stdin, termios.TCSANOW, mode)


@contextmanager
def keyboard_restored() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal may be gone.
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
