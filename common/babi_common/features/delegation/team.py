"""Keeps workers that share a workspace from overwriting each other's work."""

import asyncio
import os
from dataclasses import dataclass, field, replace

from babi_common.agent.context import Arguments, Context, Tool, ToolOutput
from babi_common.errors import ToolError

GUARDED = ("read_file", "write_file", "edit_file", "shell_command")


@dataclass
class Team:
    """All the workers, at any depth, that one call of the top agent starts."""

    size: int = 0
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)
    up_to_date: dict[str, set[str]] = field(default_factory=dict)
    """For each file that a worker changed, the workers that know what it holds now."""

    def guard(self, context: Context) -> None:
        if not context.read_only:
            tools = [context.tools[name] for name in GUARDED if name in context.tools]
            context.add_tools(*map(self._guarded, tools))

    def _guarded(self, tool: Tool) -> Tool:
        async def run(context: Context, arguments: Arguments) -> str | ToolOutput:
            if tool.read_only:
                # Taken first, so that a write during the read leaves this worker out of date.
                knowing = self.up_to_date.get(_file(context, arguments), set())
                output = await tool.run(context, arguments)
                knowing.add(context.session.id)
                return output
            async with self.writing:
                if tool.name == "shell_command":
                    return await tool.run(context, arguments)
                return await self._change(tool, context, arguments)

        return replace(tool, run=run)

    async def _change(self, tool: Tool, context: Context, arguments: Arguments) -> str | ToolOutput:
        path, worker = _file(context, arguments), context.session.id
        knows = worker in self.up_to_date.get(path, {worker})
        if tool.name == "write_file" and not knows and os.path.exists(path):
            raise ToolError(
                "Not written: another worker changed this file. Read it, and keep their work."
            )
        output = await tool.run(context, arguments)
        self.up_to_date[path] = {worker} if knows or tool.name == "write_file" else set()
        return output


def _file(context: Context, arguments: Arguments) -> str:
    name = str(arguments.get("file_path")).replace("\0", "")
    return os.path.realpath(context.workspace / name)
