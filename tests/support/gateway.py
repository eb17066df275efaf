"""The real server on loopback, and a client for it."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
import msgspec
import openai

from babi_bench.runs.folder import DETAILS, MANIFEST, TRIALS
from babi_bench.runs.records import Manifest, Trial, TrialDetail
from babi_gateway.http.server import serving
from babi_gateway.http.service import Options
from tests.support.runs import contestant

TOKEN = "the-test-token"


@dataclass
class Reader:
    """Reads a stream of events, as far as a test asks."""

    response: aiohttp.ClientResponse
    last_id: str = ""

    @property
    def path(self):
        return f"/api/sessions/{self.response.headers['X-Session-Id']}"

    async def until(self, kind=None):
        """The events up to the first of this type, or to the end."""
        assert self.response.status == 200, await self.response.text()
        events = []
        while event := await self.next_event():
            events.append(event)
            if event["type"] == kind:
                return events
        assert kind is None, f"No {kind} among {events}"
        return events

    async def next_event(self):
        async with asyncio.timeout(120):  # Keep-alives would hold off the client's own.
            async for line in self.response.content:
                name, _, value = line.decode().rstrip("\n").partition(": ")
                if name == "id":
                    self.last_id = value
                elif name == "data":
                    return json.loads(value)
        return None


@dataclass
class Gateway:
    url: str
    http: aiohttp.ClientSession

    async def call(self, method, path, body=None, **options):
        """The status, and the body as JSON."""
        async with self.http.request(method, path, json=body, **options) as response:
            return response.status, await response.json()

    async def get(self, path, /, **query):
        status, body = await self.call("GET", path, params=query)
        assert status == 200, body
        return body

    async def stream(self, path="/api/chat/stream", headers=None, **body):
        return Reader(await self.http.post(path, json=body, headers=headers))

    async def follow(self, path, last_id=""):
        return Reader(await self.http.get(f"{path}/events", headers={"Last-Event-ID": last_id}))

    async def follow_session(self, path, last_id="", **query):
        headers = {"Last-Event-ID": last_id}
        return Reader(await self.http.get(f"{path}/follow", headers=headers, params=query))

    def openai(self):
        return openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key=TOKEN)


@asynccontextmanager
async def client(url, token=TOKEN):
    async with aiohttp.ClientSession(
        url,
        headers={"Authorization": f"Bearer {token}"},
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_read=120),
        read_bufsize=2**20,
    ) as http:
        yield Gateway(url, http)


@asynccontextmanager
async def gateway_for(runner, **options):
    async with serving(runner, Options(token=TOKEN, **options)) as url, client(url) as gateway:
        yield gateway


async def printed_link(process):
    """Waits for a `babi serve` process to be ready."""
    line = (await process.stdout.readline()).decode()
    assert "http://" in line, line or await process.stderr.read()
    return re.search(r"http://\S+", line)[0]


def text_of(events):
    return "".join(event["text"] for event in events if event["type"] == "token")


def save_run(folder):
    """A run folder of one passed trial."""
    manifest = Manifest(
        created="2027-01-01T00:00:00+00:00",
        model_kind="scripted",
        suites=["tea"],
        suite_digest="",
        task_count=1,
        repeats=1,
        seed=0,
        jobs=1,
        contestants=[contestant("native", model="scripted")],
    )
    trial = Trial(task="brew", contestant="native", repeat=0, outcome="passed")
    detail = TrialDetail(prompts=["Brew."], answer="Brewed.")
    folder.mkdir(parents=True)
    for name, record in {MANIFEST: manifest, TRIALS: trial, DETAILS: detail}.items():
        (folder / name).write_bytes(msgspec.json.encode(record) + b"\n")
