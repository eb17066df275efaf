"""Starts a process under the supervisor, and deals with the processes that outlive it."""

import asyncio
import contextlib
import os
import stat
import sys
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from babi_common.errors import ToolError
from babi_common.processes import kill_tree
from babi_common.tasks import uninterrupted

if TYPE_CHECKING:
    import psutil

FILTER_SECONDS = 10.0
"""How long a filter, as in `exec > >(tee log)`, may work on after the shell has ended."""
STARTING_SECONDS = 0.5
"""A process that was just forked may not have its input yet, so it cannot be told from a filter."""
BYTES_PER_PAUSE, PAUSE_SECONDS = 2**16, 0.02
"""A throttled process can print about 3 MB a second."""

# Resolved and isolated, since Babi's own virtual environment may lie in the workspace.
PYTHON = (os.path.realpath(sys.executable), "-I", "-S")
_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))

WRAPPER = """\
[ -z "$0" ] || { export GIT_CONFIG_GLOBAL=/dev/shm/git; printf %s "$0" >/dev/shm/git; }
trap : HUP INT TERM; exec 2>/dev/null
(exec "$@" 2>&1 3>&-); status=$?
kill -0 -1 || exit $status
echo $status >&3; while :; do kill -STOP $$; done"""
"""The sandbox's first process, whose end would end all others. If there are others, it reports
the command's status and waits. Its `$0` is the Git config that replaces the user's own."""


class Process(asyncio.SubprocessProtocol):
    def __init__(self, on_output: Callable[[bytes], None]) -> None:
        self.ended = False
        """True once the command and all that it started have ended."""
        self.throttled = False
        self._on_output = on_output
        self._status = self._unpaused_bytes = 0
        self._has_status, self._exited, self._closed = (asyncio.Event() for _ in range(3))
        self._transport: asyncio.SubprocessTransport

    async def status(self) -> int:
        """Wait for the command itself. Death by a signal is 128 plus its number."""
        await self._has_status.wait()
        return self._status

    async def end_leftovers(self) -> list[str]:
        """Let filters finish, and end the other processes. Gives the command lines of those."""
        names, started = dict[int, str](), time.monotonic()
        while left := self._descendants():
            import psutil

            waited, ids = time.monotonic() - started, {process.pid for process in left}
            for process in left:
                with contextlib.suppress(psutil.Error):
                    # In this order, since a process that sleeps has taken its input.
                    starting = process.status() in ("running", "disk-sleep")
                    limit = STARTING_SECONDS if starting else 0
                    limit = FILTER_SECONDS if _reads_a_pipe(process.pid) else limit
                    if process.ppid() not in ids and waited >= limit:
                        names.setdefault(process.pid, " ".join(process.cmdline()))
                        kill_tree(process.pid)
            if waited > FILTER_SECONDS:
                break
            await asyncio.sleep(min(0.005 + waited / 4, 0.1))
        return list(filter(None, names.values()))

    async def wait_for_all(self) -> int:
        """Wait for the command and for any daemon that it started."""
        status = await self.status()
        while left := self._descendants():
            while any(process.is_running() for process in left):
                await asyncio.sleep(0.1)
        return status

    def ask_to_end(self) -> None:
        import psutil

        for process in self._descendants():
            with contextlib.suppress(psutil.Error):
                process.terminate()

    def _descendants(self) -> "list[psutil.Process]":
        """Those that are alive, without bubblewrap and the wrapper."""
        if self.ended:
            return []
        import psutil

        supervisor, found = self._transport.get_pid(), []
        with contextlib.suppress(psutil.Error):
            is_linux = sys.platform == "linux"  # Elsewhere an orphan keeps only its session.
            tree = psutil.Process(supervisor).children(True) if is_linux else psutil.process_iter()
            for process in tree:
                with contextlib.suppress(psutil.Error, OSError):
                    is_ours = is_linux or os.getsid(process.pid) == supervisor != process.pid
                    if (
                        is_ours
                        and process.status() != "zombie"
                        and WRAPPER not in process.cmdline()
                    ):
                        found.append(process)
        return found

    async def close(self) -> None:
        await self._exited.wait()
        # A process that could not be ended, such as one under sudo, may hold the pipe open.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2):
                await self._closed.wait()
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        self._transport = transport

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2 and len(data) <= 4 and data.strip().isdigit():
            self._status = int(data)
            self._has_status.set()
            return
        self._on_output(data)
        self._unpaused_bytes += len(data)
        if self.throttled and self._unpaused_bytes >= BYTES_PER_PAUSE:
            self._unpaused_bytes = 0
            self._set_reading(False)
            asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._set_reading, True)

    def _set_reading(self, on: bool) -> None:
        pipe = self._transport.get_pipe_transport(1)
        if isinstance(pipe, asyncio.ReadTransport) and not pipe.is_closing():
            (pipe.resume_reading if on else pipe.pause_reading)()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._closed.set()

    def process_exited(self) -> None:
        if not self._has_status.is_set():
            self._status = self._transport.get_returncode() or 0
        self.ended = True
        self._has_status.set()
        self._exited.set()


def _reads_a_pipe(pid: int) -> bool:
    """The shell gives a process that it starts with `&` no input."""
    with contextlib.suppress(OSError):
        return stat.S_ISFIFO(os.stat(f"/proc/{pid}/fd/0").st_mode)
    return False


@contextlib.asynccontextmanager
async def supervised(
    command: Sequence[str],
    on_output: Callable[[bytes], None],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: bytes = b"",
    namespaces: Sequence[int] = (),
    if_orphaned: Sequence[str] = (),
) -> AsyncIterator[Process]:
    """On leaving, every process that the command started has ended, and all output has arrived."""
    theirs, lifeline = os.pipe()
    options = str(theirs), " ".join(map(str, namespaces)), "yes" if WRAPPER in command else ""
    # asyncio kills a process whose start is cancelled, and a killed supervisor ends nothing.
    starting = asyncio.ensure_future(
        asyncio.get_running_loop().subprocess_exec(
            lambda: Process(on_output),
            *(*PYTHON, _SUPERVISOR, *options, str(len(command)), *command, *if_orphaned),
            stdin=asyncio.subprocess.PIPE if stdin else asyncio.subprocess.DEVNULL,
            cwd=cwd,
            env=env,
            pass_fds=[theirs, *namespaces],
            start_new_session=True,
        )
    )
    try:
        try:
            transport, process = await asyncio.shield(starting)
        except OSError as error:
            raise ToolError(f"The command could not start: {error.strerror}.") from None
        if isinstance(pipe := transport.get_pipe_transport(0), asyncio.WriteTransport):
            pipe.write(stdin)
            pipe.write_eof()
        yield process
    finally:
        os.write(lifeline, b".")
        await uninterrupted(_clean_up(starting, (theirs, lifeline)))


async def _clean_up(
    starting: asyncio.Future[tuple[asyncio.SubprocessTransport, Process]], pipe: tuple[int, int]
) -> None:
    with contextlib.suppress(OSError):
        await (await starting)[1].close()
    for end in pipe:
        os.close(end)
