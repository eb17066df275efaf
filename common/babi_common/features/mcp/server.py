"""A configured server across turns: its tools, and when to connect again."""

import asyncio
import hashlib
import re
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec

from babi_common.agent.context import Arguments, Context, Tool
from babi_common.errors import ToolError
from babi_common.features.mcp.connection import Connection
from babi_common.settings import McpServer
from babi_common.tools.parameters import without_references

if TYPE_CHECKING:
    from mcp import types

START_PATIENCE_SECONDS = 20.0
"""How long a turn waits for a server to start. A slower one joins a later turn."""
RETRY_PATIENCE_SECONDS = 2.0
"""The same for a server that has failed to start before, or that is asked for its tools again."""
RECHECK_SECONDS = 30.0
MAX_DESCRIPTION = 2000


class Server:
    def __init__(self, name: str, config: McpServer, home: Path) -> None:
        self.name = name
        self.tools: list[Tool] = []
        self.instructions = ""
        self._timeout = config.timeout
        self._open = partial(Connection, name, config, home)
        self._connections: list[Connection] = []
        self._listing: list[types.Tool] | None = None
        self._connect(START_PATIENCE_SECONDS)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(connection.aclose() for connection in self._connections))

    async def prepare(self) -> str | None:
        """Bring `tools` up to date for a turn. Returns the problem, if there is one."""
        await self._recheck()
        if self._connection.problem:
            if self._connection.listed_at is not None:
                self._connect(START_PATIENCE_SECONDS)
            elif time.monotonic() - self._started > RECHECK_SECONDS:
                self._connect(RETRY_PATIENCE_SECONDS)
        connection = self._connection
        with suppress(TimeoutError):
            async with asyncio.timeout(self._started + self._patience - time.monotonic()):
                await connection.settled.wait()
        if connection.client is None:
            return connection.problem or "It is still starting."
        if connection.listing is not self._listing:
            self._listing = connection.listing
            self.tools = [self._tool(listed) for listed in connection.listing]
            self.instructions = connection.client.instructions or ""
        return None

    def _connect(self, patience: float) -> None:
        self._connection, self._started, self._patience = self._open(), time.monotonic(), patience
        closing = [earlier for earlier in self._connections if not earlier.task.done()]
        self._connections = [*closing, self._connection]

    async def _recheck(self) -> None:
        """Listing again finds both new tools and a server that has died while idle."""
        connection = self._connection
        if connection.client is None or connection.listed_at is None:
            return
        if connection.listing_changed or time.monotonic() - connection.listed_at > RECHECK_SECONDS:
            try:
                async with asyncio.timeout(RETRY_PATIENCE_SECONDS):
                    await connection.list_tools(connection.client)
            except TimeoutError:
                pass  # It may be busy with another turn's call.
            except Exception as error:
                connection.close(connection.explain(error))

    def _tool(self, listed: "types.Tool") -> Tool:
        reason = f"This runs {listed.name} on the MCP server {self.name}, outside the sandbox."
        # Never read-only: `readOnlyHint` is the server's own word.
        return Tool(
            tool_name(self.name, listed.name),
            (listed.description or listed.title or "")[:MAX_DESCRIPTION],
            {"type": "object", "properties": {}} | without_references(listed.input_schema),
            partial(self._call, listed.name),
            asks=lambda _context, _arguments: reason,
        )

    async def _call(self, name: str, _: Context, arguments: Arguments) -> str:
        from mcp.shared.exceptions import ConnectionClosedError, MCPError

        if self._connection.problem:
            self._connect(START_PATIENCE_SECONDS)
        connection = self._connection
        await connection.settled.wait()
        if connection.client is None:
            raise ToolError(f"The MCP server {self.name} is down. {connection.problem}")
        unknown = "The call may have taken effect: check before you repeat it."
        try:
            async with asyncio.timeout(self._timeout):
                result = await connection.client.call_tool(name, arguments)
        except TimeoutError:
            problem = f"gave no answer in {self._timeout:g} s"
            raise ToolError(f"The MCP server {self.name} {problem}. {unknown}") from None
        except ConnectionClosedError as error:
            connection.close(connection.explain(error))
            problem = f"was lost, and the next call connects again. {connection.problem}"
            raise ToolError(f"The MCP server {self.name} {problem}\n{unknown}") from None
        except MCPError as error:
            connection.listing_changed = True  # The tool may be gone, or the session expired.
            raise ToolError(f"The MCP server {self.name} said: {error}") from None
        if result.is_error:
            raise ToolError(_text(result))
        return _text(result)


def tool_name(server: str, tool: str) -> str:
    """`mcp__SERVER__TOOL`. One that providers would refuse is mended, and kept apart by a hash."""
    name = f"mcp__{server}__{tool}"
    mended = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if mended == name and len(name) <= 64:
        return name
    return f"{mended[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _text(result: "types.CallToolResult") -> str:
    parts = []
    for block in result.content:
        if block.type == "text":
            parts.append(block.text)
        elif block.type == "resource":
            parts.append(f"[{block.resource.uri}]\n{getattr(block.resource, 'text', 'Not text.')}")
        elif block.type == "resource_link":
            parts.append(f"[{block.name}: {block.uri}]")
        else:
            parts.append(f"[Not shown: {block.mime_type} data.]")
    has_text = any(block.type == "text" for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.append(msgspec.json.encode(result.structured_content).decode())
    return "\n".join(parts)
