"""What is piped into a command that also has a prompt. It becomes an attachment.

A slow producer and a pipe that nobody will write to look the same, so the wait has a limit. What
comes after that limit joins the running turn.
"""

import asyncio
import fcntl
import os
import select
import stat
import sys
import termios
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from babi_common.attachments import Attachment, is_media
from babi_common.errors import InputError
from babi_common.userfiles import MAX_FILE_BYTES
from babi_gateway.terminal.activity import dim, warning
from babi_gateway.terminal.printer import Printer
from babi_gateway.terminal.screen import echo

NAME = "standard input"
CHECK_SECONDS = 1.0
IDLE_SECONDS = 5.0
PIPELINE_IDLE_SECONDS = 15.0
"""For a pipe that is a program's standard output. It is not idle while that pipeline computes."""

Steer = Callable[[list[Attachment]], Awaitable[bool]]


def is_piped() -> bool:
    """False for a terminal, and for /dev/null."""
    with suppress(OSError, AttributeError):  # Standard input may be closed.
        mode = os.fstat(sys.stdin.fileno()).st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or stat.S_ISREG(mode)
    return False


def warn_if_unread(advice: str) -> None:
    """For a command that takes no attachment."""
    if is_piped() and (any(fcntl.ioctl(sys.stdin, termios.FIONREAD, bytes(4))) or _producer()):
        echo(warning(f"! Standard input is not read. {advice}"), err=True)


class PipedInput:
    def __init__(self, printer: Printer, *, is_wanted: bool = True) -> None:
        self._printer = printer
        self._unsent = bytearray()
        self._has_ended = not is_wanted

    def wait(self, *, to_the_end: bool = False) -> list[Attachment]:
        """All of it, or what came before the pipe was idle for too long."""
        self._read(CHECK_SECONDS)
        if not self._has_ended:
            self._printer.log(dim("Waiting for standard input to end."))
        idle, worked = CHECK_SECONDS, None
        while not self._has_ended:
            before, worked = worked, _pipeline_cpu_seconds()
            limit = IDLE_SECONDS if worked is None else PIPELINE_IDLE_SECONDS
            if idle >= limit and not to_the_end:
                had = "with what has come" if self._unsent else "without it"
                self._printer.warn(
                    f"Standard input is open but has been idle for {limit:g} s, so the turn starts "
                    f"{had}. `--attach -` waits for its end, and `< /dev/null` skips this wait."
                )
                return self._take(f"{NAME}, so far")
            is_active = self._read(CHECK_SECONDS) or (before is not None and worked != before)
            idle = 0 if is_active else idle + CHECK_SECONDS
        return self._take(NAME)

    @asynccontextmanager
    async def following(self, steer: Steer) -> AsyncIterator[None]:
        """Pass on what arrives late, or say that it was not used."""
        if self._has_ended:
            yield
            return
        task = asyncio.create_task(self._follow(steer))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            with suppress(InputError):
                self._read(0)
            if self._unsent.strip():
                self._printer.warn("More came on standard input, too late for the model to see it.")

    async def _follow(self, steer: Steer) -> None:
        try:
            while not self._has_ended:
                await asyncio.sleep(CHECK_SECONDS / 5)
                is_complete = not self._read(0) or self._has_ended
                late = self._attached(f"{NAME}, which came late") if is_complete else []
                if late and await steer(late):
                    self._unsent.clear()
        except InputError as error:
            self._unsent.clear()
            self._printer.warn(f"What came late is not used. {error.message}")

    def _read(self, seconds: float) -> bool:
        """Read to the end, or for this long. Returns whether anything came."""
        deadline, size = time.monotonic() + seconds, len(self._unsent)
        while not self._has_ended:
            if not select.select([sys.stdin], [], [], max(deadline - time.monotonic(), 0))[0]:
                break
            self._unsent += (data := os.read(sys.stdin.fileno(), 2**20))
            self._has_ended = not data
            if len(self._unsent) > MAX_FILE_BYTES:
                raise InputError(f"{NAME}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
        return len(self._unsent) > size

    def _take(self, name: str) -> list[Attachment]:
        attached, self._unsent = self._attached(name), bytearray()
        return attached

    def _attached(self, name: str) -> list[Attachment]:
        # A diff or a log can mix encodings, and nobody can save a pipe as UTF-8.
        if not (is_media(name, data := bytes(self._unsent)) or b"\0" in data):
            self._unsent = bytearray(data.decode(errors="replace").encode())
            if self._unsent != data:
                self._printer.warn("Some standard input is not UTF-8. The model sees \ufffd there.")
        return [Attachment(name, bytes(self._unsent))] if self._unsent.strip() else []


def _producer() -> int | None:
    """A process whose standard output is the pipe. A program that only started Babi is not one."""
    pipe = os.fstat(sys.stdin.fileno())
    for output in Path("/proc").glob("[0-9]*/fd/1") if stat.S_ISFIFO(pipe.st_mode) else ():
        with suppress(OSError):
            if os.path.samestat(output.stat(), pipe):
                return int(output.parts[2])
    return None


def _pipeline_cpu_seconds() -> float | None:
    """Of the producer and the processes beside it, if there is a producer."""
    import psutil

    if (producer := _producer()) is None:
        return None
    seconds = 0.0
    with suppress(psutil.Error):  # A process has just ended, which counts as activity.
        shell = psutil.Process(producer).parent()
        beside = shell.children(recursive=True) if shell else []
        seconds = sum(sum(p.cpu_times()[:4]) for p in beside if p.pid != os.getpid())
    return seconds
