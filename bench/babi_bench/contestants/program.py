"""Plays an order on an outside program that honours `OPENAI_BASE_URL`."""

import asyncio
import os
import resource
import shlex
import signal
import tempfile
import time
from contextlib import suppress

from babi_bench.contestants.messages import Attempt, Order
from babi_bench.contestants.serving import MAXRSS_BYTES
from babi_bench.scratch import tail
from babi_common.events import Done, Error, Outcome, Usage
from babi_common.settings import Settings

MAX_ANSWER_BYTES = 2**20
MAX_COMPLAINT_BYTES = 8000


async def play_command(command: str, order: Order) -> Attempt:
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    try:
        outcome = await _run(command, order.prompt, order.settings)
    except asyncio.CancelledError:
        outcome = Error("interrupted", "The trial was stopped.")
    except (OSError, ValueError) as error:
        outcome = Error("harness", f"Cannot run the command: {error}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Attempt(
        outcome=outcome,
        span=(started, time.monotonic()),
        cpu_ms=(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000,
        peak_memory_mb=after.ru_maxrss * MAXRSS_BYTES / 2**20,
    )


async def _run(command: str, prompt: str, settings: Settings) -> Outcome:
    url, model = settings.base_url or "", settings.model or ""
    # Split first and use no shell, so that a prompt stays one argument whatever it holds.
    words = [w.replace("{model}", model).replace("{prompt}", prompt) for w in shlex.split(command)]
    provider = {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": "unused"}
    # Files, not pipes, which a child that the program leaves running would hold open.
    with (
        tempfile.TemporaryFile() as stdin,
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
    ):
        stdin.write(b"" if "{prompt}" in command else prompt.encode())
        stdin.seek(0)
        process = await asyncio.create_subprocess_exec(
            *words,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=settings.workspace,
            env=os.environ | provider | {"OPENAI_MODEL": model, "PWD": str(settings.workspace)},
            start_new_session=True,
        )
        try:
            status = await process.wait()
        finally:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        if status:
            said = tail(stderr, MAX_COMPLAINT_BYTES) or tail(stdout, MAX_COMPLAINT_BYTES)
            return Error("exit", f"The command exited with status {status}. {said}".strip())
        return Done(tail(stdout, MAX_ANSWER_BYTES), 0, Usage())
