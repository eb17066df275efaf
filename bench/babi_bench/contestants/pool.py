"""A contestant as the harness sees it: open a session in a warm worker, then ask it each prompt."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

import babi_bench
from babi_bench.contestants.kinds import abilities
from babi_bench.contestants.messages import (
    OwnSetup,
    Ready,
    TrialSetup,
    TurnRequest,
    TurnResult,
    WorkerSetup,
    encode,
)
from babi_bench.contestants.sources import framework_dependencies
from babi_bench.contestants.variables import NO_TELEMETRY
from babi_bench.contestants.worker import FOR_PROBES, FOR_TASKS, MAX_LINE
from babi_bench.runs.records import Contestant
from babi_bench.scratch import tail
from babi_common.errors import BabiError, InputError
from babi_common.events import Error
from babi_common.processes import has_ended, kill_tree
from babi_common.sandbox.environment import environment

START_SECONDS = 300
GRACE_SECONDS = 3
TRIALS_PER_WORKER = 1000
"""Then it is replaced, so that a long run's session database and any leak stay bounded."""

# Other package versions come first. Not by PYTHONPATH, which the agent's commands would inherit.
# Of Babi's own environment, the user's Python gets only this package, and none of its neighbours.
_ENTRY = f"""
import sys
if sys.version_info < (3, 9):
    sys.exit("%s is older than Python 3.9." % sys.executable)
sys.path[:] = sys.argv[2:] + [folder for folder in sys.path if folder]
from importlib.util import module_from_spec, spec_from_file_location
sys.modules["babi_bench"] = module_from_spec(
    spec_from_file_location("babi_bench", {babi_bench.__file__!r})
)
from babi_bench.contestants.worker import run
run(int(sys.argv[1]))
"""
_MODEL_VARIABLES = ("OPENAI_", "ANTHROPIC_", "DASHSCOPE_")
_TRACING_VARIABLES = ("LANGSMITH_", "LANGCHAIN_", "LOGFIRE_", "OTEL_")


@dataclass
class Worker:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    log: Path
    pid: int = 0
    trials: int = 0
    usable: bool = True

    async def read_line(self) -> bytes:
        with suppress(ConnectionError):
            if (line := await self.reader.readline()).endswith(b"\n"):
                return line
        self.usable = False
        with self.log.open("rb") as log:
            _, is_fatal, said = tail(log, 8000).rpartition("Fatal Python error: ")
        said = said if is_fatal else said[-500:].rpartition("\n")[2]
        raise BabiError(f"The worker died. It last printed: {said}" if said else "The worker died.")


class Session:
    def __init__(self, worker: Worker, trial: TrialSetup) -> None:
        self.pid = worker.pid
        self._worker = worker
        self._unsent: TrialSetup | None = trial
        self._kill_timer: asyncio.TimerHandle | None = None
        self._was_killed = False

    async def ask(self, prompt: str) -> TurnResult:
        """A worker that dies or hangs gives a result too, which is marked as `lost`."""
        self._worker.writer.write(encode(TurnRequest(prompt, self._unsent)))
        self._unsent = None
        try:
            result = msgspec.json.decode(await self._worker.read_line(), type=TurnResult)
            self._worker.usable = self._worker.usable and result.is_reusable
            return result
        except BabiError as death:
            why = "The worker hung, and was killed." if self._was_killed else death.message
            return TurnResult(outcome=Error("lost", why), lost=why)
        except asyncio.CancelledError:
            self._worker.usable = False
            raise
        finally:
            if self._kill_timer:
                self._kill_timer.cancel()

    def stop(self) -> None:
        """Make the turn in progress return. A worker that does not answer soon is killed."""
        self._worker.usable = False
        with suppress(OSError):  # It may have just died.
            self._worker.writer.write_eof()
        self._kill_timer = asyncio.get_running_loop().call_later(GRACE_SECONDS, self._kill)

    async def kill(self) -> None:
        """As `kill -9` does. Returns once the worker has ended."""
        self._worker.usable = False
        if not self._worker.reader.at_eof():
            self._kill()
            while not has_ended(self._worker.pid):
                await asyncio.sleep(0.002)

    def _kill(self) -> None:
        self._was_killed = True
        kill_tree(self._worker.pid)  # Its channel is still open, so the id is still its own.
        self._worker.writer.transport.abort()


class Pool:
    """One contestant's workers on one machine."""

    def __init__(
        self, contestant: Contestant, scratch: Path, warm_up: TurnRequest, own: OwnSetup | None
    ) -> None:
        self._python = contestant.python or sys.executable
        self._contestant, self._abilities = contestant, abilities(contestant)
        self._setup = WorkerSetup(
            driver=self._abilities.driver,
            command=contestant.command,
            scratch=scratch,
            warm_up=warm_up if self._abilities.has_babi_tools else None,
            packages=[] if own else ["babi-harness", *framework_dependencies(contestant)],
            own=own,
        )
        # The user's tools, hooks and servers may keep what a trial did.
        is_plain = contestant.agent == contestant.agent.without_extensions()
        self._trials_per_worker = TRIALS_PER_WORKER if is_plain else 1
        self._import_paths: list[str] = []
        self._log = scratch / f"log-{id(self)}"
        self._parent: subprocess.Popen[bytes] | None = None
        self._starting = asyncio.Lock()
        self._idle: list[Worker] = []

    async def install(self, home: Path) -> None:
        """The contestant's other package versions, if it names any."""
        if self._contestant.requirements:
            from babi_bench.contestants.environments import Environment

            packages = Environment(self._contestant)
            self._import_paths = [str(await packages.install(home))]
            self._setup.packages += packages.names

    async def start(self) -> Ready:
        ready = await self._launch()
        if ready.compiled:  # Once after an install, and no part of its start-up or its memory.
            ready = await self._launch()
        if not ready.can_fork:
            # A fork would wait for ever for a thread that it lacks, or share a connection.
            self._setup = replace(self._setup, preload=False, libraries=ready.libraries)
            await self._launch()
        if ready.source_digest:
            ready.versions["its source code"] = ready.source_digest
        return ready if self._abilities.stays_warm else Ready()

    @asynccontextmanager
    async def session(self, trial: TrialSetup) -> AsyncIterator[Session]:
        worker = await self._take(FOR_PROBES if trial.session else FOR_TASKS)
        worker.trials += 1
        try:
            yield Session(worker, trial)
        finally:
            if worker.usable and worker.trials < self._trials_per_worker:
                self._idle.append(worker)
            else:
                worker.writer.close()

    async def close(self) -> None:
        for worker in self._idle:
            worker.writer.close()
        if self._parent:
            self._control.close()
            await asyncio.to_thread(self._parent.wait)

    async def _launch(self) -> Ready:
        """Start the process that forks the workers, in place of any earlier one."""
        if self._parent:
            self._parent.kill()
            self._parent.wait()
            self._control.close()
        ours, theirs = socket.socketpair()
        self._control: socket.socket = ours
        with theirs, self._log.open("ab") as log:
            self._parent = subprocess.Popen(
                [self._python, "-u", "-c", _ENTRY, str(theirs.fileno()), *self._import_paths],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=_environment(self._contestant),
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the harness, which stops its workers.
            )
        reader, writer = await asyncio.open_connection(sock=ours.dup(), limit=MAX_LINE)
        try:
            writer.write(encode(self._setup))
            async with asyncio.timeout(START_SECONDS):
                line = await Worker(reader, writer, self._log).read_line()
            ready = msgspec.json.decode(line, type=Ready)
        except BabiError as error:
            ready = Ready(problem=error.message)
        except TimeoutError:
            ready = Ready(problem=f"Its import and warm-up took over {START_SECONDS} s.")
        except asyncio.CancelledError:
            kill_tree(self._parent.pid)
            raise
        finally:
            writer.close()
        if ready.problem:
            kill_tree(self._parent.pid)
            name = self._contestant.name
            raise InputError(f"The contestant {name} cannot start. {ready.problem}")
        return ready

    async def _take(self, purpose: bytes) -> Worker:
        while self._idle:
            if not (worker := self._idle.pop()).reader.at_eof():
                return worker
            worker.writer.close()
        async with self._starting:
            if self._parent is None or self._parent.poll() is not None:
                await self._launch()
        ours, theirs = socket.socketpair()
        with theirs, suppress(ConnectionError):  # Then the read below fails.
            socket.send_fds(self._control, [purpose], [theirs.fileno()])
        worker = Worker(*await asyncio.open_connection(sock=ours, limit=MAX_LINE), self._log)
        try:
            async with asyncio.timeout(START_SECONDS):
                worker.pid = int(await worker.read_line())
                await worker.read_line()  # It has warmed up.
        except BaseException:
            worker.writer.close()
            raise
        return worker


def _environment(contestant: Contestant) -> dict[str, str]:
    """The user's, without their secrets and what would redirect or trace a model call."""
    found = environment(confined=False, network=True).items()
    kept = {n: v for n, v in found if not n.startswith(_MODEL_VARIABLES + _TRACING_VARIABLES)}
    # A proxy can be written with no scheme, and then its password does not look like one.
    kept = {n: v for n, v in kept.items() if not (n.lower().endswith("_proxy") and "@" in v)}
    kept |= contestant.variables()
    if contestant.python:  # As if its environment were activated.
        kept["PATH"] = f"{os.path.dirname(contestant.python)}{os.pathsep}{kept['PATH']}"
        kept.pop("VIRTUAL_ENV", None)
    direct = ",".join(filter(None, ["127.0.0.1", kept.get("no_proxy") or kept.get("NO_PROXY")]))
    return kept | {"no_proxy": direct, "NO_PROXY": direct} | NO_TELEMETRY
