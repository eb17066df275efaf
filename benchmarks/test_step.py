"""One step, from a reply's first byte to the next request, beside bare peers in the same run.

Babi has everything on: all tools, skills, memory, AGENTS.md, a hook, a permission rule, storage,
repair and a subscriber. Its tools touch real files, where the peers' return a constant.
"""

import asyncio
import random
import statistics
import time
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import count

import aiohttp
import pytest

from babi_common.backends import BUILT_IN
from babi_common.messages import Call, Message
from babi_common.provider.protocols import CODECS
from babi_common.runner import Runner
from babi_common.session.memory import write_memory_file
from babi_common.settings import Keys, Rule, load_settings
from benchmarks.figures import show, show_ratio
from benchmarks.peers import bare_agents, serving, step_server

ROUNDS = 7
RESULT = "the quick brown fox jumps over a lazy dog, again!\n" * 40
READ = {"name": "read_file", "arguments": {"file_path": "notes.txt"}}
WRITE = {"name": "write_file", "arguments": {"file_path": "outSTEP.txt", "content": RESULT * 50}}
FRAMEWORKS = [name for name in BUILT_IN if name != "native"]
OTHER_SDKS = {f"{protocol}_sdk": protocol for protocol in CODECS if protocol != "chat"}
PEERS = dict.fromkeys(["floor", "sdk", "agno", *FRAMEWORKS], "chat") | OTHER_SDKS
"""With the protocol that each speaks."""
RATIOS = [
    *((f"native on {protocol}", "bare sdk", 0.25) for protocol in CODECS),
    *((f"native on {protocol}", f"bare {name}", 0.25) for name, protocol in OTHER_SDKS.items()),
    *((f"native on {protocol}", "bare agno", 0.15) for protocol in CODECS),
    *((f"babi {name}", f"bare {name}", 0.7) for name in FRAMEWORKS),
    ("native on chat", "bare floor", None),
]


@dataclass
class Workload:
    tokens: int = 40
    steps: int = 30
    call: dict = field(default_factory=lambda: READ)
    earlier_messages: int = 0
    trickle: bool = False
    """Send each event in a write of its own, not the whole reply in one."""


WORKLOADS = {
    "40 tokens": Workload(),
    "40 tokens, trickled": Workload(trickle=True),
    "5 tokens": Workload(tokens=5),
    "2000 tokens": Workload(tokens=2000, steps=4),
    "100 kB arguments": Workload(call=WRITE, steps=2),
    "500 messages in": Workload(earlier_messages=500, steps=6),
}


class Watcher:
    def before_model(self, context, request):
        self.last = request

    def before_tool(self, context, call, arguments):
        self.last = call


@pytest.fixture(scope="module")
def server():
    with serving(step_server) as address:
        yield address


def furnished_settings(folder, url):
    workspace = folder / "workspace"
    (workspace / ".agents" / "skills").mkdir(parents=True)
    (workspace / "notes.txt").write_text(RESULT)
    (workspace / "AGENTS.md").write_text("Run the tests before you answer.\n")
    for number in range(5):
        skill = f"---\ndescription: Does job number {number}.\n---\nDo it well.\n"
        (workspace / ".agents" / "skills" / f"job-{number}.md").write_text(skill)
    settings = load_settings(home=folder / "home", workspace=workspace, base_url=url, model="m")
    write_memory_file(settings, "The user likes short answers.\n")
    keys = Keys(*(f"not-a-real-key-{number}" for number in range(4)))
    rules = (Rule("deny", "shell_command", "git push*"),)
    return settings.replace(keys=keys, permissions=rules, context_tokens=1_000_000)


def earlier(size):
    for number in range(size // 4):
        call = Call(f"old{number}", "read_file", '{"file_path": "notes.txt"}')
        yield Message("user", f"Question {number}.")
        yield Message("assistant", "Looking.", calls=(call,))
        yield Message("tool", RESULT, call_id=call.id, tool_name=call.name)
        yield Message("assistant", " word" * 40)


class Race:
    def __init__(self, server, folder, workload):
        self.server, self.workload = server, workload
        self.watcher = Watcher()
        self.runner = Runner(furnished_settings(folder, f"{server}/v1"), hooks=[self.watcher])
        self.history = list(earlier(workload.earlier_messages))
        self.ms, self.cpu = defaultdict(list), defaultdict(list)
        self.sessions = count()

    async def open(self):
        await self.runner.__aenter__()
        self.contestants = {f"native on {name}": self.babi("native", name) for name in CODECS}
        self.contestants |= {f"babi {name}": self.babi(name) for name in FRAMEWORKS}
        await self.turn("native on chat")
        request = self.watcher.last
        self.specs = [tool.spec for tool in request.tools]

        async def tool(**_):
            return RESULT

        messages = [message.to_openai() for message in [*self.history, Message("user", "Go.")]]
        for name, protocol in PEERS.items():
            build = getattr(bare_agents, name)
            run = build(f"{self.server}/v1", request.system_prompt, self.specs, tool)
            self.contestants[f"bare {name}"] = protocol, partial(run, messages)
        await self.round()
        self.ms.clear()
        self.cpu.clear()

    def babi(self, backend, protocol="chat"):
        async def run():
            settings, session_id = self.runner.settings, f"s{next(self.sessions)}"
            for written in settings.workspace.glob("out*"):
                written.unlink()
            async with self.runner.store.hold(session_id, settings.workspace) as session:
                for message in self.history:
                    session.messages.append(message)
            changed = settings.replace(backend=backend, protocol=protocol)
            stream = self.runner.stream("Go.", session_id=session_id, settings=changed)
            events = [event async for event in stream]
            assert {event.state for event in events if hasattr(event, "state")} == {"success"}
            return events[-1].text

        return protocol, run

    async def turn(self, name):
        async with aiohttp.ClientSession(self.server) as http:
            protocol, run = self.contestants[name]
            await http.post("/begin", json=asdict(self.workload) | {"protocol": protocol})
            started = time.process_time()
            text = await run()
            self.cpu[name].append(time.process_time() - started)
            gaps = await (await http.get("/gaps")).json()
        assert text.endswith(" word" * self.workload.tokens)
        assert len(gaps) == self.workload.steps
        self.ms[name].append(statistics.median(gaps) * 1000)

    async def round(self):
        for name in random.sample(list(self.contestants), len(self.contestants)):
            await self.turn(name)


@pytest.mark.parametrize("name", WORKLOADS)
def test_step(benchmark, server, tmp_path, name):
    """A figure is the median and range of the rounds. A ratio is of two turns in one round."""
    pytest.importorskip("agno", reason="needs the peers group: uv run --group peers pytest")
    random.seed(0)
    race = Race(server, tmp_path, WORKLOADS[name])
    with asyncio.Runner() as loop:
        loop.run(race.open())
        benchmark.pedantic(lambda: loop.run(race.round()), rounds=ROUNDS)
        loop.run(race.runner.__aexit__())
    benchmark.extra_info["tools"] = len(race.specs)
    for who in race.contestants:
        show(benchmark, f"{who}, ms", race.ms[who])
    for ours, theirs, goal in RATIOS:
        label = f"{ours} / {theirs}" + (f" (goal: {goal})" if goal else "")
        show_ratio(benchmark, label, race.ms[ours], race.ms[theirs])
    for protocol in CODECS:  # Steadier than the clock on a busy machine.
        ours = f"native on {protocol}"
        show_ratio(
            benchmark, f"{ours} / bare sdk, CPU of a turn", race.cpu[ours], race.cpu["bare sdk"]
        )
