"""Calls the workspace tools directly, with no model, and lays out files for them."""

import asyncio
import shutil
import subprocess
from contextlib import AsyncExitStack

import psutil
import pytest

from babi_common.agent.context import Context, Resources
from babi_common.bus import Bus
from babi_common.errors import ToolError
from babi_common.features.files import TOOLS
from babi_common.features.shell import shell_command
from babi_common.sandbox import sandbox_problem
from babi_common.session.store import Session

needs_sandbox = pytest.mark.skipif(bool(sandbox_problem()), reason=sandbox_problem() or "")
needs_ripgrep = pytest.mark.skipif(not shutil.which("rg"), reason="ripgrep is not installed")
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="Git is not installed")


class Tools:
    """`await tools.read_file(file_path="a.py")`, and so on."""

    def __init__(self, settings, *, readable=(), read_only=False):
        self.opened = AsyncExitStack()
        """Close it to end background jobs."""
        session = Session("test", settings.workspace)
        session.state.planning = read_only
        self.context = Context(
            settings,
            session,
            bus=Bus(),
            resources=Resources(self.opened),
            memory=None,
            run_worker=None,
        )
        self.context.readable += readable

    def __getattr__(self, name):
        (tool,) = [tool for tool in (*TOOLS, shell_command) if tool.name == name]
        return lambda **arguments: tool.run(self.context, arguments)


def lay_out(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def git(folder, *arguments):
    command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def processes_in(folder):
    """The ids of the live processes that work in this folder."""
    processes = psutil.process_iter(["cwd"])
    return [process.pid for process in processes if process.info["cwd"] == str(folder)]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def said(call):
    """What a tool's call gives the model, whether it succeeds or fails."""
    try:
        return await call
    except ToolError as error:
        return error.message
