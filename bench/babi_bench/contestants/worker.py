"""A contestant's processes. The first imports it and warms it up, then forks workers on request.

So a trial has a process to itself, and another worker costs milliseconds instead of another import
of a framework. Like `interface.py`, this uses only the standard library.
"""

from __future__ import annotations

import asyncio
import gc
import importlib
import json
import os
import pkgutil
import platform
import queue
import resource
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from babi_bench.contestants.interface import Agent, Driver, HarnessError, Json, Session, failed
from babi_bench.scratch import remove_folder

T = TypeVar("T")

GRACE_SECONDS = 2.0
MAX_LINE = 2**30
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024
FOR_TASKS, FOR_PROBES = b"t", b"p"
"""Why a worker is forked. A run's probes come after all its tasks."""
_STOPPED = failed("interrupted", "The trial was stopped.")


class Turns:
    """Gives each turn to the contestant, and measures it in the same way for every kind."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._session: Session | None = None
        self._started = time.monotonic(), time.process_time()
        self.unseen_bytes = 0

    async def take(self, request: Json) -> Json:
        """From a `TurnRequest` to a `TurnResult`. A cancelled turn has a result too."""
        self._started = time.monotonic(), time.process_time()
        try:
            if request["trial"]:
                self._session = None
                self._session = await self.agent.open(request["trial"])
                self._started = time.monotonic(), time.process_time()
            assert self._session
            outcome = await self._session.ask(request["prompt"])
        except asyncio.CancelledError:
            outcome = _STOPPED
        except HarnessError as error:
            outcome = failed("harness", str(error))
        return self.result(outcome)

    def result(self, outcome: Json) -> Json:
        started, cpu = self._started
        return {
            "outcome": outcome,
            "span": (started, time.monotonic()),
            "cpu_ms": (time.process_time() - cpu) * 1000,
            "peak_memory_mb": (self.unseen_bytes + _peak_bytes()) / 2**20,
            **(self._session.measured() if self._session else {}),
        }


@asynccontextmanager
async def _warm_contestant(setup: Json) -> AsyncIterator[Turns]:
    driver: Driver = pkgutil.resolve_name(setup["driver"])
    async with driver(setup) as agent:
        turns = Turns(agent)
        if setup["warm_up"] and not setup.get("stays_cold"):
            outcome = (await turns.take(setup["warm_up"]))["outcome"]
            if outcome["type"] == "error":
                raise HarnessError(outcome["message"])
        yield turns


async def _serve(setup: Json, channel: socket.socket, shared_bytes: int) -> None:
    """A worker's life: one turn at a time, until its channel closes."""
    reader, writer = await asyncio.open_connection(sock=channel, limit=MAX_LINE)
    async with _warm_contestant(setup) as turns:
        # A fork's own count leaves out the libraries that it shares with its parent.
        turns.unseen_bytes = max(shared_bytes - _peak_bytes(), 0)
        writer.write(b"\n")
        line = await reader.readline()
        while line:
            turn = asyncio.create_task(turns.take(json.loads(line)))
            # The channel closes when the harness stops the trial, and when the harness dies.
            next_line = asyncio.create_task(reader.readline())
            next_line.add_done_callback(turn.cancel)
            writer.write(_encode(await turn))
            await writer.drain()
            line = await next_line


async def _serve_blocking(setup: Json, channel: socket.socket, shared_bytes: int) -> None:
    """The same for the user's agent, which may never yield. So a thread watches the channel."""
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    is_busy = False

    def listen() -> None:
        nonlocal is_busy
        try:
            for line in channel.makefile("rb"):
                is_busy = True
                requests.put(line)
            if is_busy:
                channel.sendall(_encode(turns.result(_STOPPED)))
        finally:
            os.killpg(0, signal.SIGKILL)  # With any program that the agent left running.

    async with _warm_contestant(setup) as turns:
        turns.unseen_bytes = max(shared_bytes - _peak_bytes(), 0)
        threading.Thread(target=listen, name="babi", daemon=True).start()
        channel.sendall(b"\n")
        while True:
            result = await turns.take(json.loads(requests.get()))
            is_busy = False
            channel.sendall(_encode(result))


def _run(setup: Json, work: Coroutine[Any, Any, T]) -> T:
    """The user's agent runs outside any event loop, since it may start one. It never suspends."""
    if not setup["own"]:
        return asyncio.run(work)
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
    return result


def main(control: socket.socket) -> None:
    control.set_inheritable(False)
    gc.disable()  # Imports make much that lasts and little garbage.
    setup = json.loads(control.makefile("rb").readline())
    workers: set[int] = set()
    try:
        ready = _preload(setup)
        control.sendall(_encode(ready))
        if "problem" in ready:
            return
        gc.freeze()  # A collection in a worker would copy every page that it shares.
        gc.enable()
        while True:
            purpose, channels, *_ = socket.recv_fds(control, 1, 1)
            if not channels:
                break
            _reap(workers)
            # Probes kill many workers, and a fork's own warm-up turn serves only a task's times.
            own = setup | {"stays_cold": purpose == FOR_PROBES and setup["preload"]}
            workers.add(_fork(own, control, socket.socket(fileno=channels[0])))
    except ConnectionError:
        pass
    finally:
        _end(workers)
    remove_folder(Path(setup["scratch"]))  # A harness that was killed cannot clean up.


def _preload(setup: Json) -> Json:
    """Returns a `Ready`."""

    async def warm_up() -> Json:
        async with _warm_contestant(setup) as turns:
            return turns.agent.ready()

    began = time.time()
    for library in setup["libraries"]:
        importlib.import_module(library)
    try:
        ready = _run(setup, warm_up()) if setup["preload"] else {}
    except HarnessError as error:
        return {"problem": str(error)}
    return ready | {
        "startup_ms": time.process_time() * 1000,
        "versions": _versions(setup["packages"]),
        "can_fork": ready.get("can_fork", True) and not _has_threads(),
        "compiled": _compiled_since(began),
    }


def _fork(setup: Json, control: socket.socket, channel: socket.socket) -> int:
    shared_bytes = _resident_bytes()
    with channel:
        if pid := os.fork():
            return pid
        try:
            control.close()
            channel.set_inheritable(False)
            os.setpgid(0, 0)
            channel.sendall(_encode(os.getpid()))
            serve = _serve_blocking if setup["own"] else _serve
            _run(setup, serve(setup | {"is_fork": True}, channel, shared_bytes))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)


def _reap(workers: set[int]) -> None:
    for pid in [pid for pid in workers if os.waitpid(pid, os.WNOHANG)[0]]:
        workers.remove(pid)
        with suppress(OSError):  # What a worker that died had started.
            os.killpg(pid, signal.SIGKILL)


def _end(workers: set[int]) -> None:
    """Workers exit when their channels close. One that is stuck must not outlive the run."""
    deadline = time.monotonic() + GRACE_SECONDS
    while workers and time.monotonic() < deadline:
        time.sleep(0.002)
        _reap(workers)
    for pid in workers:
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def _has_threads() -> bool:
    deadline = time.monotonic() + 0.2  # Those of the warm-up's event loop are about to end.
    while threading.active_count() > 1 and time.monotonic() < deadline:
        time.sleep(0.005)
    return threading.active_count() > 1


def _compiled_since(began: float) -> bool:
    for module in list(sys.modules.values()):
        with suppress(OSError, KeyError, TypeError):
            if os.path.getmtime(vars(module)["__cached__"]) > began:
                return True
    return False


def _versions(packages: list[str]) -> dict[str, str]:
    """Of these and the imported packages. Folder names are much quicker to read than metadata."""
    versions = {"python": platform.python_version()}
    for folder in sys.path:
        for found in sorted(Path(folder).glob("*.dist-info")):
            name, _, version = found.stem.lower().partition("-")
            package = name.replace("_", "-")
            short = name.removesuffix("_slim").replace("openai_agents", "agents")
            modules = (name, short, name.replace("_", ".", 1))
            if package in packages or any(module in sys.modules for module in modules):
                versions.setdefault(package, version)
    return versions


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_BYTES


def _resident_bytes() -> int:
    """On Linux, this process's peak includes that of the harness, which started it."""
    if sys.platform != "linux":
        return _peak_bytes()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def _encode(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


def run(descriptor: int) -> None:
    main(socket.socket(fileno=descriptor))
    os._exit(0)  # Tearing a framework down takes a good part of a second.
