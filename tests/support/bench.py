"""Suites and runs for the harness's tests and benchmarks, and backends that misbehave."""

import asyncio
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from babi_bench.command.prepare import Options, prepare
from babi_bench.command.run import execute
from babi_bench.execution.budget import Budget
from babi_bench.model.server import Call
from babi_bench.runs.folder import RunFolder
from babi_bench.runs.writer import open_run
from babi_common.messages import Message
from babi_common.provider.codec import Request
from babi_common.settings import Keys, load_settings


def step(name, /, **arguments):
    return {"tool_calls": [{"name": name, "arguments": arguments}]}


def task(name, *script, **fields):
    fields = {"prompt": name} | fields if "turns" not in fields else fields
    return {"name": name, "script": [*script, {"text": "Done."}]} | fields


def workload(count, calls=5):
    """Tasks of `calls` model calls, all but the last of which read a file."""
    reads = [step("read_file", file_path="a.txt")] * (calls - 1)
    fields = {"files": {"a.txt": "alpha\n"}, "checks": [{"answer_contains": "done"}]}
    return [task(f"task-{number}", *reads, **fields) for number in range(count)]


def write_suite(folder, tasks):
    (folder / "suite.yaml").write_text(json.dumps({"tasks": tasks}), encoding="utf-8")
    return str(folder / "suite.yaml")


async def run_bench(folder, tasks=None, *, settings=None, budget=None, out="run", **asked):
    """Run in this process, on the native backend unless told otherwise."""
    if tasks is not None:
        asked = {"suites": (write_suite(folder, tasks),), "backends": ("native",)} | asked
    settings = settings or load_settings(sandbox="off")
    run = prepare(Options(settings, out=folder / out, **asked))
    await execute(run, budget or Budget())
    return RunFolder(run.path)


def save_manifest(folder, settings=None, **asked):
    """A run that has no trials yet."""
    manifest = prepare(Options(settings or load_settings(), **asked)).manifest
    with open_run(folder, Keys()) as writer:
        writer.save_manifest(manifest)


def model_call(started=0, ended=0, prompt="a", **fields):
    request = Request([Message("user", prompt)])
    fixed = {"protocol": "chat", "route": "", "streamed": True, "raw": b"", "body": {}}
    return Call(**fixed, request=request, model="m", started=started, ended=ended, **fields)


def by_task(folder):
    return {trial.task: trial for trial in folder.trials()}


async def until(condition, seconds=120):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.02)


def saved_trials(path):
    file = path / "trials.jsonl"
    return file.read_bytes().count(b"\n") if file.exists() else 0


def unruly():
    """The native backend, which first does what its prompt names."""
    from babi_native import NativeBackend

    class Unruly(NativeBackend):
        async def run(self, turn):
            match turn.context.session.messages[0].content:
                case "die":
                    os.kill(os.getpid(), signal.SIGKILL)
                case "wait":
                    await asyncio.sleep(600)
                case "spin":
                    await super().run(turn)
                    time.sleep(600)
                case "crash":
                    raise KeyError("no such thing")
            await super().run(turn)

    return Unruly()


_threads = ThreadPoolExecutor(1)


def threaded():
    """The native backend, with a thread that outlives its turns."""
    from babi_native import NativeBackend

    class Threaded(NativeBackend):
        async def run(self, turn):
            await asyncio.wrap_future(_threads.submit(int))
            await super().run(turn)

    return Threaded()


def slowed():
    """The native backend with 2 ms of work planted in each step."""
    from babi_native import NativeBackend

    class Slowed(NativeBackend):
        async def _call_model(self, turn):
            until = time.perf_counter() + 0.002
            while time.perf_counter() < until:
                pass
            return await super()._call_model(turn)

    return Slowed()
