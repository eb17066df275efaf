"""Stops a real `babi run` in the middle of its work, and checks what it leaves behind."""

import asyncio
import json
import os
import signal
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from babi_common.events import Done
from babi_common.runner import Runner
from babi_common.session.store import open_store
from babi_common.settings import Rule
from tests.support.agent import start_babi
from tests.support.provider import call, reply

SESSION = "crash"
COMMANDS = 3


class Pause(asyncio.Event):
    async def wait(self):
        await asyncio.sleep(0.01)


@dataclass
class Job:
    """Each step's command logs its number, then waits until it is released.

    So a command that outlives Babi never ends by itself, and one run twice shows in the log.
    """

    provider: object
    settings: object
    events: list = field(default_factory=list)

    def __post_init__(self):
        self.workspace = self.settings.workspace
        self.provider.play(self.next_reply)

    def next_reply(self, request):
        step = sum("tool_calls" in message for message in request["messages"])
        command = f"echo {step} >> log; sh -c 'until [ -e go{step} ]; do sleep 0.02; done' & wait"
        calls = [
            call("shell_command", command=command),
            call("write_file", file_path=f"file{step}", content="whole\n" * 1000),
        ]
        stream = reply(f"This is step {step} of the job.", *(calls if step < COMMANDS else []))
        stream.items = [part for item in stream.items for part in (item, Pause())]
        return stream

    async def start(self, **options):
        settings = self.settings
        flags = ["--json", "--session", SESSION, "--allow", "shell_command"]
        for name in ("backend", "base_url", "model", "workspace", "sandbox"):
            flags += [f"--{name.replace('_', '-')}", getattr(settings, name)]
        environment = {"PATH": os.environ["PATH"], "BABI_HOME": str(settings.home)}
        environment["HOME"] = str(settings.home.parent)
        self.process = await start_babi(
            "run", "Do the job.", *flags, env=environment, start_new_session=True, **options
        )

    async def next_event(self):
        line = await asyncio.wait_for(self.process.stdout.readline(), 120)
        if line:
            self.events.append(json.loads(line))
        return self.events[-1] if line else None

    async def read_until(self, kind):
        while (event := await self.next_event()) and event["type"] != kind:
            pass
        assert event, await self.process.stderr.read()

    def log(self):
        path = self.workspace / "log"
        return path.read_text().split() if path.exists() else []

    async def command_started(self, step):
        async with asyncio.timeout(120):
            while str(step) not in self.log():
                await asyncio.sleep(0.01)

    def release(self, *steps):
        for step in steps:
            (self.workspace / f"go{step}").touch()

    async def stop(self, number):
        with suppress(ProcessLookupError):
            # Ctrl-C reaches a whole process group, and `kill` one process.
            (os.killpg if number == signal.SIGINT else os.kill)(self.process.pid, number)
        while await self.next_event():
            pass
        return await self.process.wait()

    def children(self):
        """Whatever runs in the workspace, whoever its parent now is."""
        found = [process.info for process in psutil.process_iter(["cwd", "cmdline"])]
        return [info["cmdline"] for info in found if info["cwd"] == str(self.workspace)]

    async def check_no_child_is_left(self):
        for _ in range(200):
            if not (left := self.children()):
                return
            await asyncio.sleep(0.025)
        self.release(*range(COMMANDS))
        raise AssertionError(f"These outlived Babi: {left}")

    async def check_recovery(self, backend):
        """Every finished step is stored, and another backend ends the job with no repeats."""
        await self.check_no_child_is_left()
        stored = await self._stored()
        results = {message.call_id: message.content for message in stored if message.call_id}
        replies = [message for message in stored if message.role == "assistant"]
        if replies and replies[-1].is_unfinished:  # Ctrl-C keeps the text that was on screen.
            shown = "".join(event["text"] for event in self.events if event["type"] == "token")
            assert self.events[-1]["code"] == "interrupted"
            assert shown.rstrip().endswith(replies.pop().content)
        assert len(replies) >= sum(event["type"] == "step" for event in self.events)
        assert len(replies) >= len(self.log())
        assert all(message.content.endswith("of the job.") for message in replies)
        for event in self.events:
            if event["type"] == "tool_result":
                assert results[event["id"]] == event["output"]

        self.release(*range(COMMANDS))
        allowed = (Rule("allow", "shell_command"),)
        async with Runner(self.settings.replace(backend=backend, permissions=allowed)) as runner:
            outcome = await runner.run("Go on.", session_id=SESSION)
        assert isinstance(outcome, Done), outcome
        after = await self._stored()
        assert [m.content for m in after[: len(stored)]] == [m.content for m in stored]
        assert len(set(self.log())) == len(self.log()), f"A command ran twice: {self.log()}"
        assert {str(step) for step in range(len(replies), COMMANDS)} <= set(self.log())
        for path in self.workspace.glob("file*"):
            assert path.read_text() == "whole\n" * 1000

    async def _stored(self):
        async with open_store(self.settings) as store:
            return session.messages if (session := await store.find(SESSION)) else []
