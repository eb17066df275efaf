"""A contestant's workers, from the harness's side: started, lent out, and replaced."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from babi_bench.contestants.messages import (
    MAX_LINE,
    Attempt,
    Order,
    Ready,
    Setup,
    decode,
    encode,
    lost_attempt,
)
from babi_bench.scratch import tail
from babi_common.errors import BabiError, InputError
from babi_common.sandbox.environment import environment

START_SECONDS = 300
GRACE_SECONDS = 3
TRIALS_PER_WORKER = 1000
"""Then it is replaced, so that a long run's session database and any leak stay bounded."""

_STEERS_A_MODEL_CALL = ("OPENAI_", "DASHSCOPE_", "LANGSMITH_", "LANGCHAIN_", "LOGFIRE_", "OTEL_")


@dataclass
class Worker:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    log: Path
    pid: int = 0
    trials: int = 0
    usable: bool = True

    async def play(self, order: Order) -> Attempt:
        self.trials += 1
        self.writer.write(encode(order))
        try:
            return decode(await self.read_line(), Attempt)
        except BabiError as death:
            return lost_attempt(death.message)

    async def read_line(self) -> bytes:
        with suppress(ConnectionError):
            if (line := await self.reader.readline()).endswith(b"\n"):
                return line
        self.usable = False
        with self.log.open("rb") as log:
            said = tail(log, 500).rpartition("\n")[2]
        raise BabiError("The worker died." + (said and f" It last printed: {said}"))

    async def stop(self, playing: "asyncio.Future[Attempt]") -> Attempt:
        """End the trial. A worker that does not answer is killed, and leaves no account."""
        self.usable = False
        with suppress(OSError):  # It may have just died.
            self.writer.write_eof()
        if (await asyncio.wait([playing], timeout=GRACE_SECONDS))[0]:
            return playing.result()
        playing.cancel()
        self.kill()
        return lost_attempt("The worker hung, and was killed.")

    def kill(self) -> None:
        import psutil

        # Its channel is still open, so the id is still this worker's.
        with suppress(psutil.Error, OSError):
            commands = psutil.Process(self.pid).children(recursive=True)
            os.killpg(self.pid, signal.SIGKILL)
            for command in commands:
                with suppress(psutil.Error):
                    command.kill()


class Pool:
    def __init__(self, setup: Setup, packages: Path | None) -> None:
        """`packages` is a folder of other package versions, which come first on import."""
        self.contestant = setup.contestant
        self._setup = setup
        self._packages = packages
        self._log = setup.scratch / f"log-{id(self)}"
        self._first: subprocess.Popen[bytes] | None = None
        self._starting = asyncio.Lock()
        self._idle: list[Worker] = []

    async def start(self) -> Ready:
        ready = await self._launch()
        if ready.compiled:  # Once after an install, and no part of its start-up or its memory.
            ready = await self._launch()
        if ready.has_threads and self._setup.preload:
            # A fork has none of them, and would wait for ever for one, such as a thread pool's.
            self._setup = replace(self._setup, preload=False)
            await self._launch()
        return ready

    async def _launch(self) -> Ready:
        """Start the process that forks the workers, in place of any earlier one."""
        if self._first:
            self._first.kill()
            self._first.wait()
            self._control.close()
        ours, theirs = socket.socketpair()
        self._control: socket.socket = ours
        paths = [str(self._packages)] if self._packages else []
        # Not by PYTHONPATH, which the agent's own commands would inherit.
        entry = "import runpy, sys; sys.path[:0] = sys.argv[2:]; "
        entry += "runpy.run_module('babi_bench.contestants.worker', run_name='__main__')"
        with theirs, self._log.open("ab") as log:
            self._first = subprocess.Popen(
                [sys.executable, "-P", "-c", entry, str(theirs.fileno()), *paths],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=_environment(),
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the harness, which stops its workers.
            )
        reader, writer = await asyncio.open_connection(sock=ours.dup(), limit=MAX_LINE)
        try:
            writer.write(encode(self._setup))
            async with asyncio.timeout(START_SECONDS):
                ready = decode(await Worker(reader, writer, self._log).read_line(), Ready)
        except BabiError as error:
            ready = Ready(problem=error.message)
        except TimeoutError:
            ready = Ready(problem=f"Its warm-up turn took over {START_SECONDS} s.")
        except asyncio.CancelledError:
            self._first.kill()
            raise
        finally:
            writer.close()
        if ready.problem:
            self._first.kill()
            raise InputError(f"The contestant {self.contestant.name} cannot start. {ready.problem}")
        return ready

    async def take(self) -> Worker:
        while self._idle:
            if not (worker := self._idle.pop()).reader.at_eof():
                return worker
            worker.writer.close()
        async with self._starting:
            if self._first is None or self._first.poll() is not None:
                await self._launch()
        ours, theirs = socket.socketpair()
        with theirs, suppress(ConnectionError):  # Then the read below fails.
            socket.send_fds(self._control, [b"f"], [theirs.fileno()])
        worker = Worker(*await asyncio.open_connection(sock=ours, limit=MAX_LINE), self._log)
        try:
            async with asyncio.timeout(START_SECONDS):
                worker.pid = decode(await worker.read_line(), int)
                await worker.read_line()  # It has warmed up.
        except BaseException:
            worker.writer.close()
            raise
        return worker

    def give_back(self, worker: Worker) -> None:
        if worker.usable and worker.trials < TRIALS_PER_WORKER:
            self._idle.append(worker)
        else:
            worker.writer.close()

    async def close(self) -> None:
        for worker in self._idle:
            worker.writer.close()
        if self._first:
            self._control.close()
            await asyncio.to_thread(self._first.wait)


def _environment() -> dict[str, str]:
    """The user's, less their secrets and what would steer or trace a model call."""
    found = environment(confined=False, network=True).items()
    kept = {name: value for name, value in found if not name.startswith(_STEERS_A_MODEL_CALL)}
    # A proxy can be written with no scheme, and then its password does not look like one.
    kept = {n: v for n, v in kept.items() if not (n.lower().endswith("_proxy") and "@" in v)}
    direct = ",".join(filter(None, ["127.0.0.1", kept.get("no_proxy") or kept.get("NO_PROXY")]))
    return kept | {"no_proxy": direct, "NO_PROXY": direct, "DO_NOT_TRACK": "1"}
