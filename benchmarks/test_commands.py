"""Start-up of each command, a run's memory, a long session, and a long answer."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

from babi_common.messages import Call, Message
from babi_common.session.database import Sqlite
from babi_common.session.store import Store
from babi_gateway.terminal.markdown import MarkdownStream
from benchmarks.figures import show, show_ratio
from tests.support.provider import Provider, call, reply

MAX_NATIVE_MB = 90
ANSWER = "Some **bold** and `code`, in a sentence.\n\n- one\n- two\n\n```python\nx = 1\n```\n\n"
# A child's peak memory starts at its parent's, so a small process stands between it and pytest.
MEASURE = """
import os, sys, time
command = [sys.executable, *sys.argv[2:]]
began = time.perf_counter()
pid = os.posix_spawn(sys.executable, command, os.environ)
_, status, used = os.wait4(pid, 0)
seconds, cpu = time.perf_counter() - began, used.ru_utime + used.ru_stime
open(sys.argv[1], "w").write(f"{status} {seconds} {cpu} {used.ru_maxrss}")
"""


@pytest.fixture
def provider():
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(Provider().__aenter__())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    server.play(
        lambda request: (
            ANSWER * 10
            if request["messages"][-1]["role"] == "tool"
            else reply("Looking.", call("read_file", file_path="notes.txt"))
        )
    )
    yield server
    asyncio.run_coroutine_threadsafe(server.__aexit__(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def python(provider, tmp_path):
    """Runs Python with these arguments, and gives its seconds, its CPU seconds and its peak MB."""
    workspace, figures = tmp_path / "workspace", tmp_path / "figures"
    workspace.mkdir()
    (workspace / "notes.txt").write_text("A line.\n" * 250)
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TERM": "xterm"}
    environment |= {"BABI_BASE_URL": provider.url, "BABI_CONTEXT_TOKENS": "100000000"}

    def run(*arguments, output=subprocess.DEVNULL):
        command = [sys.executable, "-S", "-c", MEASURE, figures, *arguments]
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        subprocess.run(command, cwd=workspace, env=environment, check=True, **streams)
        status, seconds, cpu, peak = map(float, figures.read_text().split())
        assert status == 0
        return seconds, cpu, peak * (1 if sys.platform == "darwin" else 1024) / 1e6

    return run


@pytest.fixture
def measure(benchmark, python):
    """Times the real command, and notes its least CPU time and its peak memory."""

    def once(arguments, output):
        _, cpu, megabytes = python("-m", "babi_gateway", *arguments, output=output)
        info = benchmark.extra_info
        info["cpu_ms"] = min(info.get("cpu_ms", 10**9), round(cpu * 1000))
        info["peak_mb"] = max(info.get("peak_mb", 0), round(megabytes, 1))

    def run(*arguments, output=subprocess.DEVNULL, rounds=3):
        benchmark.pedantic(once, (arguments, output), rounds=rounds)
        return benchmark.extra_info

    return run


@pytest.fixture
def terminal():
    ours, theirs = os.openpty()

    def drain():
        with suppress(OSError):
            while os.read(ours, 2**16):
                pass

    thread = threading.Thread(target=drain)
    thread.start()
    yield theirs
    os.close(theirs)
    thread.join()
    os.close(ours)


@pytest.mark.parametrize("command", ["--help", "sessions", "skills", "completion bash", "chat"])
def test_start_up(measure, command):
    measure(*command.split())


def test_doctor(measure):
    measure("doctor", "--sandbox", "off", rounds=1)


@pytest.mark.parametrize("output", ["piped", "terminal"])
def test_a_native_run(measure, terminal, output):
    figures = measure("run", "Go.", output=terminal if output == "terminal" else subprocess.DEVNULL)
    assert figures["peak_mb"] < MAX_NATIVE_MB


@pytest.mark.parametrize("output", ["piped", "terminal"])
def test_a_native_run_beside_importing_openai(benchmark, python, terminal, output):
    """A complete run: it calls the model, reads a file, calls it again and shows the answer."""
    output = terminal if output == "terminal" else subprocess.DEVNULL
    runs, imports = [], []

    def one_round():
        runs.append(python("-m", "babi_gateway", "run", "Go.", output=output))
        imports.append(python("-c", "import openai", output=output))

    benchmark.pedantic(one_round, rounds=9, warmup_rounds=1)
    for at, clock in enumerate(["wall time", "CPU"]):
        ours, theirs = ([figures[at] for figures in each[1:]] for each in (runs, imports))
        show(benchmark, f"babi run, {clock}, s", ours)
        show(benchmark, f"import openai, {clock}, s", theirs)
        show_ratio(benchmark, f"babi run / import openai, {clock} (goal: 0.8)", ours, theirs)


@pytest.mark.parametrize("backend", ["langgraph", "pydanticai"])
def test_a_framework_run(measure, backend):
    measure("run", "Go.", "--backend", backend, rounds=1)


async def long_session(home, workspace, length):
    async with Store(Sqlite(home)) as store, store.hold("long", workspace) as session:
        for number in range(length // 4):
            made = Call(f"call_{number}", "read_file", '{"file_path": "notes.txt"}')
            session.messages.append(Message("user", f"Question {number}?"))
            session.messages.append(Message("assistant", calls=(made,)))
            result = "A line.\n" * 250
            session.messages.append(Message("tool", result, call_id=made.id, tool_name=made.name))
            session.messages.append(Message("assistant", ANSWER))


@pytest.mark.parametrize("length", [500, 5000])
def test_opening_a_session(benchmark, tmp_path, length):
    asyncio.run(long_session(tmp_path, tmp_path, length))

    async def open_it():
        async with Store(Sqlite(tmp_path)) as store:
            return len((await store.load("long")).messages)

    assert benchmark.pedantic(lambda: asyncio.run(open_it()), rounds=10) == length


@pytest.mark.parametrize("command", ["sessions show long", "sessions export long", "run -c Go."])
def test_a_command_on_5000_messages(measure, tmp_path, command):
    asyncio.run(long_session(tmp_path / ".babi", tmp_path / "workspace", 5000))
    measure(*command.split(), rounds=2)


@pytest.mark.parametrize("size", [10_000, 100_000])
@pytest.mark.parametrize("shape", ["mixed", "code", "list", "one line"])
def test_rendering_a_streamed_answer(benchmark, shape, size):
    """A frame every 200 characters, which is a model at about 600 tokens a second."""
    start, unit = {
        "mixed": ("", ANSWER),
        "code": ("```python\n", "def double(number):\n    return number * 2\n\n"),
        "list": ("", "- an item with `code` in it\n"),
        "one line": ("", "word "),
    }[shape]
    text = start + unit * (size // len(unit))

    def render():
        stream, blocks, began = MarkdownStream(), [], time.process_time()
        for at in range(0, len(text), 200):
            stream.add(text[at : at + 200])
            blocks += stream.take_finished(100)
            stream.preview(100, 40)
        blocks += stream.take_finished(100, ended=True)
        cpu = time.process_time() - began
        benchmark.extra_info["cpu_us_per_character"] = round(cpu / len(text) * 1e6, 1)
        return blocks

    assert len("".join(benchmark.pedantic(render, rounds=1))) > size // 2
