"""A contestant's first process. It imports and warms up once, then forks a worker on request.

So a trial has a process to itself, while a tenth worker, or one that replaces a dead one, costs
milliseconds instead of another import of a framework.
"""

import asyncio
import gc
import os
import platform
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from babi_bench.contestants.messages import Ready, Setup, decode, encode
from babi_bench.contestants.serving import serve, warm_up
from babi_bench.runs.records import Contestant
from babi_bench.scratch import remove_folder
from babi_common import plugins
from babi_common.errors import BabiError

GRACE_SECONDS = 2.0


def main(control: socket.socket) -> None:
    began = time.time()
    control.set_inheritable(False)
    gc.disable()  # Imports make much that lasts and little garbage.
    setup = decode(control.makefile("rb").readline(), Setup)
    if "." in setup.contestant.backend or ":" in setup.contestant.backend:
        sys.path.append(os.getcwd())
    plugins.ignore("babi.hooks", "babi.tools")  # A contestant is the same on every machine.
    workers: set[int] = set()
    try:
        try:
            if setup.preload:
                asyncio.run(warm_up(setup))
        except BabiError as error:
            control.sendall(encode(Ready(problem=error.message)))
            return
        startup_ms = None if setup.contestant.kind == "command" else time.process_time() * 1000
        ready = Ready(_versions(setup.contestant), startup_ms)
        ready.has_threads, ready.compiled = _has_threads(), _compiled_since(began)
        control.sendall(encode(ready))
        gc.freeze()  # A collection in a worker would copy every page that it shares.
        gc.enable()
        while channels := socket.recv_fds(control, 1, 1)[1]:
            _reap(workers)
            workers.add(_fork(setup, control, socket.socket(fileno=channels[0])))
    except ConnectionError:
        pass
    finally:
        _end(workers)
    remove_folder(setup.scratch)  # The run is over, and a harness that was killed cannot clean up.


def _fork(setup: Setup, control: socket.socket, channel: socket.socket) -> int:
    import psutil

    shared_bytes = psutil.Process().memory_info().rss
    with channel:
        if pid := os.fork():
            return pid
        try:
            control.close()
            channel.set_inheritable(False)
            os.setpgid(0, 0)
            channel.sendall(encode(os.getpid()))
            asyncio.run(serve(setup, channel, shared_bytes))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)


def _has_threads() -> bool:
    deadline = time.monotonic() + 0.2  # Those of the warm-up's event loop are on their way out.
    while threading.active_count() > 1 and time.monotonic() < deadline:
        time.sleep(0.005)
    return threading.active_count() > 1


def _compiled_since(began: float) -> bool:
    for module in list(sys.modules.values()):
        with suppress(OSError, KeyError, TypeError):
            if os.path.getmtime(vars(module)["__cached__"]) > began:
                return True
    return False


def _reap(workers: set[int]) -> None:
    workers -= {pid for pid in workers if os.waitpid(pid, os.WNOHANG)[0]}


def _end(workers: set[int]) -> None:
    """Workers leave when their channels close. One that is stuck must not outlive the run."""
    deadline = time.monotonic() + GRACE_SECONDS
    while workers and time.monotonic() < deadline:
        time.sleep(0.002)
        _reap(workers)
    for pid in workers:
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def _versions(contestant: Contestant) -> dict[str, str]:
    """The packages that the warm-up imported. Folder names are far quicker than their metadata."""
    if contestant.kind == "command":
        return {}
    asked = " ".join(["babi_harness", *contestant.requirements]).lower().replace("-", "_")
    versions = {"python": platform.python_version()}
    for folder in sys.path:
        for found in sorted(Path(folder).glob("*.dist-info")):
            name, _, version = found.stem.lower().partition("-")
            modules = (name, name.removesuffix("_slim"), name.replace("_", ".", 1))
            if name in asked or any(module in sys.modules for module in modules):
                versions.setdefault(name.replace("_", "-"), version)
    return versions


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)  # Tearing a framework down takes a good part of a second.
