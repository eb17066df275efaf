"""Runs turns for tests, in this process or through the real command."""

import asyncio
import sys
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE

from babi_common.events import Outcome, Token, ToolResult


class Events(list):
    def of(self, kind):
        return [event for event in self if isinstance(event, kind)]

    @property
    def outcome(self):
        assert self.of(Outcome) == [self[-1]]
        return self[-1]

    @property
    def results(self):
        return self.of(ToolResult)

    @property
    def shown(self):
        return "".join(token.text for token in self.of(Token))


@dataclass
class Agent:
    runner: object

    async def turn(self, prompt="Go.", *, settings=None, **options):
        """A turn's events. `settings` is a dict of changes; `options` are the Runner's."""
        changed = self.runner.settings.replace(**(settings or {}))
        stream = self.runner.stream(prompt, settings=changed, **options)
        async with asyncio.timeout(120):
            return Events([event async for event in stream])


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str


async def start_babi(*arguments, **options):
    pipes = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE}
    command = [sys.executable, "-m", "babi_gateway", *map(str, arguments)]
    return await asyncio.create_subprocess_exec(*command, **pipes | options)


async def babi(*arguments, stdin=b"", **options):
    """Run the real command, while this process's loopback servers go on serving."""
    process = await start_babi(*arguments, stdin=PIPE, **options)
    stdout, stderr = await process.communicate(stdin)
    return Finished(process.returncode, stdout.decode(), stderr.decode())
