"""Imports the agent once, and gives each trial a conversation with it.

Nothing here waits on an event loop. The agent runs in the main thread as it would in a script, so
it may block, or start a loop of its own.
"""

from __future__ import annotations

import asyncio
import contextvars
import faulthandler
import fcntl
import inspect
import os
import stat
import sys
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from babi_bench.contestants.interface import HarnessError, Json, done, failed
from babi_bench.contestants.own import frameworks, project
from babi_bench.contestants.own.network import Network, Seen, point_clients_at
from babi_bench.contestants.own.state import State

_LIBRARIES = """
    openai anthropic langgraph.graph langchain.agents langchain_openai langchain_anthropic
    pydantic_ai agents
""".split()  # noqa: SIM905
_THREAD_POOLS = ("asyncio_", "AnyIO worker")


class Imported:
    """The agent, and what is known of it. Forks inherit this."""

    def __init__(self, setup: Json) -> None:
        faulthandler.enable()
        self.folder, self.network = Path(setup["project"]), Network(setup)
        descriptors = _shared_descriptors()
        try:
            agent = frameworks.built(project.load(setup["target"], self.folder))
            if inspect.iscoroutine(agent):
                agent = _event_loop().run_until_complete(agent)
        except HarnessError:
            raise
        except BaseException as error:
            text = f"Importing {setup['target']} with {sys.executable} failed. "
            raise HarnessError(text + project.describe(error) + _import_hint(error)) from None
        self.holds_descriptors = bool(_shared_descriptors() - descriptors)
        self.threads = set(threading.enumerate())
        heap = project.Heap()
        self.start_conversation = frameworks.conversations(agent, heap)
        self.tool_names = frameworks.tool_names(heap)
        self.start_conversation()  # For its imports.
        with suppress(Exception):
            asyncio.run(_warm_up_sdks(setup["warm_up_url"]))
        self.network.watch(heap)
        self.state = State(heap)


class OwnAgent:
    _imported: Imported | None = None

    def __init__(self, setup: Json) -> None:
        own = setup["own"]
        worker = f"/worker/{os.getpid()}/v1" if setup.get("is_fork") else "/v1"
        point_clients_at(own["address"].removesuffix("/v1") + worker)
        self._agent = OwnAgent._imported = OwnAgent._imported or Imported(own)

    async def __aenter__(self) -> OwnAgent:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def open(self, trial: Json) -> OwnSession:
        os.chdir(trial["settings"]["workspace"])
        os.environ["PWD"] = os.getcwd()
        return OwnSession(self._agent)

    def ready(self) -> Json:
        loaded = {name: project.file_of(sys.modules.get(name)) for name in _LIBRARIES}
        return {
            "can_fork": not self._agent.holds_descriptors,
            "libraries": [n for n, path in loaded.items() if path and not project.is_users(path)],
            "tool_names": self._agent.tool_names,
            "source_digest": project.source_digest(),
        }


class OwnSession:
    def __init__(self, agent: Imported) -> None:
        self._agent, self._conversation = agent, agent.start_conversation()
        self._context = contextvars.copy_context()
        self._is_running = self._has_failed = False
        self._seen = agent.network.seen = Seen()

    async def ask(self, prompt: str) -> Json:
        self._is_running = True
        if timer := self._conversation.timer:
            timer.spans = []
        try:
            return done(_valid(self._context.run(self._answer, prompt)))
        except HarnessError:
            raise
        except BaseException as error:  # `sys.exit` too.
            self._has_failed = True
            self._agent.network.note_failure(error)
            return failed("exception", _valid(project.describe(error) + self._hint(error)))
        finally:
            self._is_running = False

    def _answer(self, prompt: str) -> str:
        answer = self._conversation.ask(prompt)
        if inspect.isawaitable(answer):
            answer = _event_loop().run_until_complete(answer)
        return frameworks.as_text(answer)

    def measured(self) -> Json:
        timer, seen = self._conversation.timer, self._seen
        loop = _event_loop() if _event_loop.cache_info().currsize else None
        stack = project.users_frames(loop) if self._is_running else ""
        return {
            "tool_spans": timer.spans if timer else None,
            "stack": _valid(stack),
            "bypass": seen.bypass,
            "redirected": seen.redirected,
            "reached": seen.reached,
            "is_reusable": not (self._is_running or self._has_left_something(loop)),
        }

    def _has_left_something(self, loop: asyncio.AbstractEventLoop | None) -> bool:
        if self._has_failed or self._seen.changed_process or (loop and asyncio.all_tasks(loop)):
            return True
        threads = {t for t in threading.enumerate() if t.name != "babi"} - self._agent.threads
        if not all(thread.name.startswith(_THREAD_POOLS) for thread in threads):
            return True
        return bool(threads and project.users_frames(None)) or self._agent.state.has_changed()

    def _hint(self, error: BaseException) -> str:
        name = error.filename if isinstance(error, FileNotFoundError) else None
        if name and not os.path.isabs(name) and (self._agent.folder / os.fsdecode(name)).exists():
            return (
                "\nA trial starts in its own workspace. Give the task this file with `files` or "
                "`workspace`, or open it relative to `__file__`."
            )
        return ""


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all turns, since a client's connections belong to the loop that opened them."""
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


async def _warm_up_sdks(url: str) -> None:
    """An SDK loads much in its first call. The agent itself may act, so it runs only in trials."""
    messages = [{"role": "user", "content": "Warm up."}]
    if "openai" in sys.modules:
        async with import_module("openai").AsyncOpenAI(base_url=url) as client:
            (await client.chat.completions.create(model="m", messages=messages)).model_dump()
            (await client.responses.create(model="m", input=messages)).model_dump()
    if "anthropic" in sys.modules:
        root = url.removesuffix("/v1")
        async with import_module("anthropic").AsyncAnthropic(base_url=root) as client:
            for api in (client, client.beta):
                (await api.messages.create(model="m", messages=messages, max_tokens=9)).model_dump()


def _shared_descriptors() -> set[int]:
    """Files and connections, which forks must not share. They may all append to one log."""
    found = set()
    for number in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            is_log = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_APPEND
            if not (is_log or stat.S_ISCHR(os.fstat(number).st_mode)):
                found.add(number)
    return found


def _import_hint(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return "\nIf it is installed in another environment, name that one with --python."
    if isinstance(error, KeyError) and str(error).isupper():
        return f"\nThe agent gets a secret variable only if you name it: --env {error.args[0]}"
    return ""


def _valid(text: Any) -> str:
    return str(text).encode(errors="replace").decode()
