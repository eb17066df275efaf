"""Starts a process under the supervisor, and keeps the two ends of what it prints."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from babi_common.errors import ToolError
from babi_common.tasks import uninterrupted

HEAD_BYTES = 10_000
TAIL_BYTES = 20_000

# Resolved and isolated, since Babi's own virtual environment may lie in the workspace.
PYTHON = (os.path.realpath(sys.executable), "-I", "-S")
_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))


@dataclass
class CommandResult:
    exit_code: int | None
    """None after a timeout. Death by a signal is 128 plus its number, as in a shell."""
    output: str
    """Standard output and error, interleaved. The middle of a long one is cut."""
    timed_out: bool = False


class _Output(asyncio.SubprocessProtocol):
    def __init__(self, tail_bytes: int) -> None:
        self.tail_bytes = tail_bytes
        self.head, self.tail, self.size = b"", b"", 0
        self.exited, self.closed = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        room = HEAD_BYTES - len(self.head)
        self.head += data[:room]
        self.tail = (self.tail + data[room:])[-self.tail_bytes :]
        self.size += len(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.closed.set()

    def process_exited(self) -> None:
        self.exited.set()

    def text(self) -> str:
        note = ""
        if cut := self.size - len(self.head) - len(self.tail):
            note = (
                f"\n[Cut: {cut:,} bytes. To see them, send the output to a file in the workspace "
                "and use read_file, or filter it with grep.]\n"
            )
        return (self.head + note.encode() + self.tail).decode(errors="replace")


async def run_process(
    command: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    stdin: bytes,
    if_orphaned: Sequence[str] = (),
    tail_bytes: int = TAIL_BYTES,
) -> CommandResult:
    theirs, lifeline = os.pipe()
    supervisor = [*PYTHON, _SUPERVISOR, str(theirs), str(len(command)), *command, *if_orphaned]
    # asyncio kills a process whose start is cancelled, and a killed supervisor ends nothing.
    starting = asyncio.ensure_future(
        asyncio.get_running_loop().subprocess_exec(
            lambda: _Output(tail_bytes),
            *supervisor,
            stdin=asyncio.subprocess.PIPE if stdin else asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.STDOUT,
            cwd=cwd,
            env=env,
            pass_fds=[theirs],
            start_new_session=True,
        )
    )
    timed_out = False
    try:
        transport, output = await asyncio.shield(starting)
        if isinstance(pipe := transport.get_pipe_transport(0), asyncio.WriteTransport):
            pipe.write(stdin)
            pipe.write_eof()
        await asyncio.wait_for(output.exited.wait(), timeout)
    except TimeoutError:
        timed_out = True
    except OSError as error:
        raise ToolError(f"The command could not start: {error.strerror}.") from None
    finally:
        os.write(lifeline, b".")
        await uninterrupted(_clean_up(starting, (theirs, lifeline)))
    return CommandResult(
        None if timed_out else transport.get_returncode(), output.text(), timed_out
    )


async def _clean_up(
    starting: asyncio.Future[tuple[asyncio.SubprocessTransport, _Output]], pipe: tuple[int, int]
) -> None:
    with contextlib.suppress(OSError):
        transport, output = await starting
        await output.exited.wait()
        # A process that could not be ended, such as one under sudo, may hold the pipe open.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(output.closed.wait(), 2)
        transport.close()
    for end in pipe:
        os.close(end)
