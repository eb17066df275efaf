"""Runs the real command on a pseudo-terminal, and types at it."""

import asyncio
import fcntl
import os
import re
import termios
from contextlib import asynccontextmanager, suppress

from tests.support.agent import start_babi

_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")


def said(request, role="user"):
    return [message["content"] for message in request["messages"] if message["role"] == role]


class Terminal:
    def __init__(self, descriptor):
        self.process = None
        self._descriptor = descriptor
        self._received = b""
        self._seen = 0
        self._arrived = asyncio.Event()

    @property
    def raw(self):
        return self._received.decode(errors="replace")

    @property
    def text(self):
        return _SEQUENCE.sub("", self.raw)

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._descriptor)[3] & termios.ECHO)

    def receive(self):
        self._received += os.read(self._descriptor, 2**16)
        self._arrived.set()

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    async def expect(self, text):
        """Wait for this to be shown, after whatever was last waited for."""
        with suppress(TimeoutError):
            async with asyncio.timeout(60):
                while text not in self.text[self._seen :]:
                    self._arrived.clear()
                    await self._arrived.wait()
        assert text in self.text[self._seen :]
        self._seen = self.text.index(text, self._seen) + len(text)

    async def answer(self, question, line):
        await self.expect(question)
        self.type(f"{line}\r")

    async def status(self):
        return await asyncio.wait_for(self.process.wait(), 60)


@asynccontextmanager
async def at_terminal(*arguments, **options):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (30, 100))
    terminal = Terminal(ours)
    asyncio.get_running_loop().add_reader(ours, terminal.receive)
    terminal.process = await start_babi(
        *arguments,
        env=os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "NO_COLOR": ""},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs) | options,
    )
    try:
        yield terminal
    finally:
        if terminal.process.returncode is None:
            terminal.process.kill()
        await terminal.process.communicate()
        asyncio.get_running_loop().remove_reader(ours)
        os.close(ours)
        os.close(theirs)
