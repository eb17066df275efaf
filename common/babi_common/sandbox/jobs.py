"""A session's background commands. Later commands manage them with a small program, `job`.

It finds each job's files beside itself: `1.command`, `1.log` and, once it has ended, `1.status`.
"""

import asyncio
import contextlib
import contextvars
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from babi_common.errors import ToolError
from babi_common.sandbox.bubblewrap import private_network
from babi_common.sandbox.command import CommandResult, started
from babi_common.sandbox.mounts import Policy, View
from babi_common.sandbox.output import Output
from babi_common.sandbox.private import PrivateFolder
from babi_common.tasks import uninterrupted
from babi_common.text import shortened

MAX_RUNNING = 16
LOG_BYTES = 2**21
"""A log keeps between this much and twice as much."""
FIRST_OUTPUT_SECONDS = 1.0
STOP_SECONDS = 2.0
STOPPED = "stopped"

_PROGRAM = r"""#!/bin/sh
cd "${0%/*}" || exit
case $1:$(test -e "$2.command" && echo known) in
  : | list:*)
    for n in $(ls *.command | sort -n); do
      n=${n%.*}
      state=$(sed 's/^[0-9]/exit code &/' "$n.status" 2>/dev/null || echo running)
      printf '%s\t%s\t%s\n' "$n" "$state" "$(cat "$n.command")"
    done ;;
  log:known) cat "$2.old" 2>/dev/null; cat "$2.log" ;;
  stop:known | wait:known)
    [ "$1" = wait ] || echo "$2" 1<>stop
    until [ -s "$2.status" ]; do sleep 0.05; done
    status=$(cat "$2.status")
    [ "$1" = stop ] || [ "$status" = stopped ] || exit "$status" ;;
  *) echo 'Use `job log N`, `job wait N` or `job stop N`. `job` lists the numbers.' >&2; exit 2 ;;
esac
"""


class _Log:
    def __init__(self, path: Path) -> None:
        self._path, self._older = path, path.with_suffix(".old")
        self._file = path.open("wb", buffering=0)

    def add(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # A full disk must not end the job.
            if self._file.tell() > LOG_BYTES:
                self._path.replace(self._older)
                full, self._file = self._file, self._path.open("wb", buffering=0)
                full.close()
            self._file.write(data)

    def close(self, blank: Callable[[str], str]) -> None:
        """What stays on disk holds no secret."""
        self._file.close()
        with contextlib.suppress(OSError):
            data = b"".join(p.read_bytes() for p in (self._older, self._path) if p.exists())
            self._path.write_bytes(blank(data.decode(errors="replace")).encode())
            self._older.unlink(missing_ok=True)


@dataclass
class Job:
    number: int
    command: str
    policy: Policy
    first_output: Output | None
    view: View | None = None
    has_started: asyncio.Event = field(default_factory=asyncio.Event)
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    task: "asyncio.Task[int | None]" = field(init=False)
    """Gives the exit code, or None if the job was stopped."""


class Jobs:
    def __init__(self, private: PrivateFolder, blank: Callable[[str], str]) -> None:
        self.private = private
        self.running: dict[int, Job] = {}
        self._blank = blank
        self._network: list[int] = []
        self._requests: int | None = None
        self._starting = asyncio.Lock()
        self._news: dict[int, str] = {}
        for file in private.jobs.glob("*.command") if os.path.isdir(private.jobs) else ():
            if not file.with_suffix(".status").exists():
                self._note_end(int(file.stem), STOPPED, "ended when Babi did")

    def joined(self, policy: Policy) -> Policy:
        """In plan mode a command stays apart, since a job could change files for it."""
        is_offline = policy.confined and not (policy.network or policy.read_only)
        return replace(policy, private=self.private, namespaces=self._network if is_offline else ())

    def news(self) -> list[str]:
        """A sentence on each job that has ended since the last call."""
        news, self._news = self._news, {}
        return list(news.values())

    async def start(
        self, command: str, policy: Policy, output: Output, env: Mapping[str, str]
    ) -> tuple[int | None, CommandResult]:
        """The job's number and first output. One that ends at once is an ordinary command."""
        async with self._starting:
            if len(self.running) >= MAX_RUNNING:
                raise ToolError(f"{MAX_RUNNING} jobs are running. Stop one with `job stop N`.")
            await uninterrupted(asyncio.to_thread(self._prepare, policy))
            if self._requests is None:
                self._requests = os.open(self.private.jobs / "stop", os.O_RDWR | os.O_NONBLOCK)
                asyncio.get_running_loop().add_reader(self._requests, self._stop_as_asked)
            numbers = [int(file.stem) for file in self.private.jobs.glob("*.command")]
            job = Job(max(numbers, default=0) + 1, command, self.joined(policy), output)
            title = shortened(self._blank(" ".join(command.split())), 200)
            self._file(job.number, "command").write_bytes(title.encode(errors="replace"))
            self.running[job.number] = job
            # A context of its own, or it would keep the turn that started it in memory.
            job.task = asyncio.create_task(self._run(job, env), context=contextvars.Context())
        try:
            await job.has_started.wait()
            await asyncio.wait([job.task], timeout=FIRST_OUTPUT_SECONDS)
        except asyncio.CancelledError:
            job.stop.set()
            await uninterrupted(asyncio.wait([job.task]))
            raise
        job.first_output = None
        if not job.task.done():
            return job.number, CommandResult(0, output.text(), view=job.view)
        self._news.pop(job.number, None)
        return None, CommandResult(job.task.result(), output.text(), view=job.view)

    async def aclose(self) -> None:
        jobs = list(self.running.values())
        for job in jobs:
            job.stop.set()
        await asyncio.gather(*(job.task for job in jobs), return_exceptions=True)
        for job in jobs:  # So that the next start tells the model.
            self._file(job.number, "status").unlink(missing_ok=True)
        if self._requests is not None:
            asyncio.get_running_loop().remove_reader(self._requests)
            os.close(self._requests)
        while self._network:
            os.close(self._network.pop())

    def _prepare(self, policy: Policy) -> None:
        if policy.confined and not (policy.network or self._network):
            self._network = private_network(policy.access.workspace)
        self.private.prepare()
        self.private.jobs.mkdir(exist_ok=True)
        if self._requests is None:
            (self.private.jobs / "job").write_text(_PROGRAM)
            (self.private.jobs / "job").chmod(0o700)
            with contextlib.suppress(FileExistsError):
                os.mkfifo(self.private.jobs / "stop", 0o600)

    def _stop_as_asked(self) -> None:
        assert self._requests is not None
        with contextlib.suppress(BlockingIOError):
            asked = os.read(self._requests, 4096).split()
            for number, job in self.running.items():
                if b"%d" % number in asked:
                    job.stop.set()

    async def _run(self, job: Job, env: Mapping[str, str]) -> int | None:
        code = None

        def add(data: bytes) -> None:
            log.add(data)
            if job.first_output:
                job.first_output.add(data)

        try:
            log = _Log(self._file(job.number, "log"))
            try:
                async with started(job.command, job.policy, add, env=env) as (process, job.view):
                    process.throttled = True  # Endless output must not keep Babi busy.
                    job.has_started.set()
                    ending = asyncio.ensure_future(process.wait_for_all())
                    stopping = asyncio.ensure_future(job.stop.wait())
                    try:
                        await asyncio.wait([ending, stopping], return_when="FIRST_COMPLETED")
                        if ending.done():
                            code = ending.result()
                        else:
                            process.ask_to_end()
                            await asyncio.wait([ending], timeout=STOP_SECONDS)
                    finally:
                        ending.cancel()
                        stopping.cancel()
            finally:
                await asyncio.to_thread(log.close, self._blank)
        finally:
            del self.running[job.number]
            how = "was stopped" if code is None else f"ended with exit code {code}"
            self._note_end(job.number, STOPPED if code is None else str(code), how)
            job.has_started.set()
        return code

    def _note_end(self, number: int, status: str, how: str) -> None:
        self._news[number] = f"Job {number} {how}."
        with contextlib.suppress(OSError):
            self._file(number, "status").write_text(f"{status}\n")

    def _file(self, number: int, kind: str) -> Path:
        return self.private.jobs / f"{number}.{kind}"
