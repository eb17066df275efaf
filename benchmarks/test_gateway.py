"""`babi serve` under load. The server is a process of its own; the model and clients are this one.
They speak HTTP on bare sockets, since a library would need as much CPU as the server does.
All of it takes about seven minutes. For a quick look: `pytest benchmarks/test_gateway.py -k usual`.
The cases with PostgreSQL run under `.ci/postgres`.
"""

import asyncio
import json
import os
import re
import resource
import statistics
import time
from contextlib import asynccontextmanager, closing, nullcontext, suppress
from functools import partial
from itertools import chain

import psutil
import pytest
from playwright.async_api import expect

from babi_common.backends import BUILT_IN
from babi_gateway.http.markup import render_markdown
from tests.support.agent import start_babi
from tests.support.browser import needs_chromium, open_page, say
from tests.support.gateway import client, printed_link
from tests.support.postgres import new_database
from tests.support.provider import chunk

TOKEN_SECONDS = 1 / 20
SPREAD_SECONDS = 5
TOKENS = 140
"""Seven seconds, so that every session is streaming at once for two."""

STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)
END = f"data: {json.dumps(chunk({}, 'stop'))}\n\ndata: [DONE]\n\n".encode()
ANSWERS = {
    "prose": ("", "A paragraph with **bold** text, `code` and a [link](https://example.com).\n\n"),
    "one code block": ("```python\n", "total = sum(price * count for price, count in basket)\n"),
    "one list": ("", "- An item with **bold** text and some `code` in it.\n"),
}


def sizes(name, usual):
    return pytest.mark.parametrize(name, [usual, 10 * usual], ids=["usual", "tenfold"])


def token_frame(text):
    return b'data: {"choices":[{"index":0,"delta":{"content":%b}}]}\n\n' % json.dumps(text).encode()


def numbered(prompt):
    """The answer to the prompt `NAME COUNT`. Each token says whose it is, and which."""
    name, count = prompt.split()
    return [f"{name}:{number} " for number in range(int(count))]


async def model(answer, token_seconds, reader, writer):
    """Its first token comes at once, and the rest at a steady rate."""
    loop = asyncio.get_running_loop()

    def send(frames, due):
        for frame in frames:
            writer.write(b"%x\r\n%b\r\n" % (len(frame), frame))
            if b"content" in frame and (due := due + token_seconds) > loop.time():
                loop.call_at(due, send, frames, due)
                return

    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            tokens = answer(json.loads(body)["messages"][-1]["content"])
            writer.write(STREAM_HEAD)
            send(chain(map(token_frame, tokens), [END, b""]), loop.time())


@asynccontextmanager
async def server(
    folder, backend="native", answer=numbered, token_seconds=TOKEN_SECONDS, workers=1, database=""
):
    """A server whose workers have each run a turn."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    provider = await asyncio.start_server(
        partial(model, answer, token_seconds), "127.0.0.1", backlog=2048
    )
    (folder / "work").mkdir(exist_ok=True)
    process = await start_babi(
        *("serve", "--port", 0, "--backend", backend, "--workspace", folder / "work"),
        *("--base-url", f"http://127.0.0.1:{provider.sockets[0].getsockname()[1]}/v1"),
        *("--workers", workers),
        env={"PATH": os.environ["PATH"], "HOME": str(folder), "BABI_DATABASE_URL": database},
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        link = await printed_link(process)
        async with client(*link.split("/#token=")) as gateway:
            gateway.link, gateway.process = link, psutil.Process(process.pid)
            gateway.workers = gateway.process.children() if workers > 1 else [gateway.process]
            model_port = provider.sockets[0].getsockname()[1]
            while not all(is_connected(worker, model_port) for worker in gateway.workers):
                await timed_turn(gateway, "warm 1")
            yield gateway
    finally:
        process.terminate()
        await process.wait()
        provider.close()


def is_connected(process, port):
    return any(each.raddr and each.raddr.port == port for each in process.net_connections())


def megabytes(*processes):
    return round(sum(process.memory_info().rss for process in processes) / 1e6, 1)


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def p95(values):
    return statistics.quantiles(values, n=20, method="inclusive")[-1]


class Listener(asyncio.Protocol):
    def __init__(self):
        self.parts, self.first_token, self.closed = [], None, asyncio.Event()
        self.began = asyncio.Event()

    def data_received(self, data):
        if self.first_token is None and b'"type":"token"' in data:
            self.first_token = time.perf_counter()
        self.parts.append(data)
        self.began.set()

    def connection_lost(self, _):
        self.closed.set()


async def send(gateway, line, body=""):
    port = int(gateway.url.rpartition(":")[2])
    loop = asyncio.get_running_loop()
    connection, got = await loop.create_connection(Listener, "127.0.0.1", port)
    connection.write(
        f"{line} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        f"Authorization: {gateway.http.headers['Authorization']}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    return connection, got


async def timed_turn(gateway, prompt, delay=0, reader=None):
    """When the turn was asked for, gave its first token and ended, and its whole stream.

    With `reader`, the stream is read from that other gateway.
    """
    await asyncio.sleep(delay)
    asked = time.perf_counter()
    connection, got = await send(gateway, "POST /api/chat/stream", json.dumps({"message": prompt}))
    if reader:
        await got.began.wait()
        connection.close()
        session_id = re.search(rb"(?i)x-session-id: (\w+)", got.parts[0])[1].decode()
        _, got = await send(reader, f"GET /api/sessions/{session_id}/events")
    await got.closed.wait()
    return asked, got.first_token, time.perf_counter(), b"".join(got.parts)


async def stream_many(gateway, sessions, reader=None):
    prompts = [f"s{number} {TOKENS}" for number in range(sessions)]
    processes = gateway.workers + (reader.workers if reader else [])
    before, peak, gap = list(map(cpu_seconds, processes)), 0, SPREAD_SECONDS / sessions
    turns = asyncio.gather(
        *(timed_turn(gateway, prompt, gap * n, reader) for n, prompt in enumerate(prompts))
    )
    while not turns.done():
        peak = max(peak, megabytes(*processes))
        await asyncio.wait([turns], timeout=0.1)
    cpu = [cpu_seconds(process) - then for process, then in zip(processes, before, strict=True)]
    asked, first, ended, streams = zip(*turns.result(), strict=True)
    token_events = 0
    for prompt, stream in zip(prompts, streams, strict=True):
        events = [json.loads(line[6:]) for line in stream.split(b"\n") if line[:6] == b"data: "]
        texts = [event["text"] for event in events if event["type"] == "token"]
        assert "".join(texts) == "".join(numbered(prompt))
        token_events += len(texts)
        assert events[-1]["type"] == "done"
    waits = [1000 * (b - a) for a, b in zip(asked, first, strict=True)]
    late = [1000 * (b - a - TOKENS * TOKEN_SECONDS) for a, b in zip(asked, ended, strict=True)]
    return {
        "streaming_at_once": sum(end > max(first) for end in ended),
        "added_first_token_ms_p50": round(statistics.median(waits), 1),
        "added_first_token_ms_p95": round(p95(waits), 1),
        "added_last_token_ms_p95": round(p95(late), 1),
        "peak_memory_mb": peak,
        "server_cpu_us_per_token": round(1e6 * sum(cpu) / (sessions * TOKENS)),
        "cpu_seconds_by_process": [round(seconds, 1) for seconds in cpu],
        "events_per_token": round(token_events / (sessions * TOKENS), 2),
    }


def measure(benchmark, scenario):
    """The figures are in `extra_info`. The time of the whole includes starting the server."""
    benchmark.extra_info |= benchmark.pedantic(lambda: asyncio.run(scenario()), rounds=1)
    print(benchmark.name, benchmark.extra_info)


@sizes("sessions", 50)
@pytest.mark.parametrize("backend", BUILT_IN)
def test_sessions_streaming_at_once(benchmark, tmp_path, backend, sessions):
    async def scenario():
        async with server(tmp_path, backend) as gateway:
            return await stream_many(gateway, sessions)

    measure(benchmark, scenario)


@pytest.mark.parametrize("backend", BUILT_IN)
def test_500_sessions_on_two_workers(benchmark, tmp_path, backend):
    async def scenario():
        async with server(tmp_path, backend, workers=2) as gateway:
            return await stream_many(gateway, 500)

    measure(benchmark, scenario)


@pytest.mark.parametrize("workers", [1, 2])
def test_500_sessions_on_postgres(benchmark, tmp_path, workers):
    """The database's own CPU is not counted."""

    async def scenario():
        async with server(tmp_path, workers=workers, database=url) as gateway:
            return await stream_many(gateway, 500)

    with new_database() as url:
        measure(benchmark, scenario)


@sizes("sessions", 50)
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_sessions_read_from_another_gateway(benchmark, tmp_path, database, sessions):
    async def scenario():
        async with server(tmp_path, database=url) as one, server(tmp_path, database=url) as other:
            return await stream_many(one, sessions, reader=other)

    with new_database() if database == "postgres" else nullcontext("") as url:
        measure(benchmark, scenario)


@sizes("stalled", 2)
def test_fifty_sessions_beside_stalled_readers(benchmark, tmp_path, stalled):
    def answer(prompt):
        return ["x" * 10**6] * 8 if prompt == "flood" else numbered(prompt)

    async def scenario():
        async with server(tmp_path, answer=answer) as gateway:
            # Far more than the sockets' buffers hold, and never read.
            flood = await gateway.stream(message="flood")
            readers = [flood] + [await gateway.follow(flood.path) for _ in range(stalled - 1)]
            await (await gateway.follow(flood.path)).response.read()
            figures = await stream_many(gateway, 50)
            assert not any(reader.response.content.is_eof() for reader in readers)
            return figures

    measure(benchmark, scenario)


@sizes("turns", 1000)
def test_memory_over_many_turns(benchmark, tmp_path, turns):
    async def one_client(gateway):
        for _ in range(turns // 100):
            assert b'"type":"done"' in (await timed_turn(gateway, "s 20"))[-1]

    async def scenario():
        async with server(tmp_path, token_seconds=0) as gateway:
            cpu, memory = cpu_seconds(gateway.process), []
            for _ in range(10):
                await asyncio.gather(*(one_client(gateway) for _ in range(10)))
                memory.append(megabytes(gateway.process))
            cpu = cpu_seconds(gateway.process) - cpu
            return {"memory_mb_by_tenth": memory, "cpu_ms_per_turn": round(1000 * cpu / turns, 2)}

    measure(benchmark, scenario)


def long_answer(kind, size):
    opening, line = ANSWERS[kind]
    return opening + line * (size // len(line)) + "THE END"


@sizes("size", 10_000)
@pytest.mark.parametrize("kind", ANSWERS)
def test_rendering_a_whole_answer(benchmark, kind, size):
    benchmark.pedantic(partial(render_markdown, long_answer(kind, size)), rounds=3, warmup_rounds=1)


@needs_chromium
@sizes("size", 10_000)
@pytest.mark.parametrize("kind", ANSWERS)
def test_an_answer_streaming_into_the_page(benchmark, tmp_path, kind, size):
    """At 10 kB a second."""
    text = long_answer(kind, size)

    def answer(prompt):
        return [text[at : at + 20] for at in range(0, len(text), 20)] if prompt == "Go." else ["."]

    async def scenario():
        async with (
            server(tmp_path, answer=answer, token_seconds=0.002) as gateway,
            open_page(gateway.link) as page,
        ):
            sent = []
            page.on("request", lambda r: "/render" in r.url and sent.append(len(r.post_data)))
            browser = await page.context.new_cdp_session(page)
            await browser.send("Performance.enable", {"timeDomain": "threadTicks"})
            cpu = cpu_seconds(gateway.process)
            await say(page, "Go.")
            await page.locator(".usage").wait_for()
            await expect(page.locator(".prose > div:not(.code)")).to_have_count(0)  # Finished.
            metrics = (await browser.send("Performance.getMetrics"))["metrics"]
            page_seconds = next(m["value"] for m in metrics if m["name"] == "TaskDuration")
            await expect(page.locator(".prose")).to_contain_text("THE END")
            return {
                "bytes_rendered_per_byte": round(sum(sent) / len(text), 1),
                "server_cpu_ms": round(1000 * (cpu_seconds(gateway.process) - cpu)),
                "page_cpu_ms": round(1000 * page_seconds),
            }

    measure(benchmark, scenario)
