"""A bench for a client. It has a process of its own, so that streams do not disturb its times.

The process gets its order on standard input, and stops when that closes. So it spends nothing
after its gateway has gone.
"""

import asyncio
import pickle
import signal
import sys
from contextlib import suppress
from typing import Any

from babi_common.errors import BabiError
from babi_common.settings import Settings, withheld_variables
from babi_common.tasks import cancel_once, uninterrupted

STOP_SECONDS = 10.0

# With -P, no module of the workspace is imported in place of ours.
_COMMAND = (sys.executable, "-P", "-c", f"from {__name__} import work; work()")


async def run_bench(settings: Settings, **options: Any) -> None:
    """`options` are those of `babi bench`. Cancel it to stop the bench, which keeps its trials."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *_COMMAND, stdin=pipe, stdout=pipe, start_new_session=True
    )
    assert process.stdin is not None
    assert process.stdout is not None
    try:
        process.stdin.write(pickle.dumps((settings, options, withheld_variables)))
        failure = (await process.stdout.read()).decode(errors="replace").strip()
    finally:
        process.stdin.close()
        await uninterrupted(_end(process))
    if process.returncode:
        raise BabiError(failure or f"The bench's process ended with status {process.returncode}.")


async def _end(process: asyncio.subprocess.Process) -> None:
    try:
        await asyncio.wait_for(process.wait(), STOP_SECONDS)
    except TimeoutError:
        process.kill()
        await process.wait()


def work() -> None:
    """The bench's process. It prints only why it failed."""
    from babi_bench.command.prepare import Options, prepare
    from babi_bench.command.run import execute
    from babi_bench.execution.budget import Budget

    settings, options, withheld = pickle.load(sys.stdin.buffer)
    withheld_variables.update(withheld)

    async def bench() -> None:
        task = asyncio.create_task(execute(run, Budget()))
        loop = asyncio.get_running_loop()

        def stop() -> None:
            loop.remove_reader(sys.stdin)
            cancel_once(task)

        loop.add_reader(sys.stdin, stop)
        loop.add_signal_handler(signal.SIGTERM, stop)
        with suppress(asyncio.CancelledError):
            return await task
        raise BabiError("The bench was stopped.")

    try:
        run = prepare(Options(settings, **options))
        asyncio.run(bench())
        if run.manifest.stopped:
            raise BabiError(run.manifest.stopped)
    except (BabiError, OSError) as error:
        with suppress(BrokenPipeError):
            print(error, flush=True)
        sys.exit(1)
