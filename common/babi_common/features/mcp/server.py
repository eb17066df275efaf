"""A configured server across turns: its connection, its tools, and when to connect again."""

import asyncio
import base64
import contextvars
import hashlib
import importlib
import os
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from babi_common.agent.context import Arguments, Context, Tool, ToolOutput
from babi_common.attachments import Attachment, read_attachment
from babi_common.attachments.images import MAX_IMAGES
from babi_common.errors import InputError, ToolError, first_cause
from babi_common.features.mcp.paths import file_name, own_folder
from babi_common.features.mcp.schemas import portable
from babi_common.messages import Image
from babi_common.settings import McpServer

MAX_TOOLS = 5000
MAX_LOG_QUOTE = 400
if TYPE_CHECKING:
    import mcp
    from mcp import types

START_WAIT_SECONDS = 20.0
"""How long a turn waits for a server to start. A slower one joins a later turn."""
RETRY_WAIT_SECONDS = 2.0
"""The same for a server that has failed to start before, or that is asked for its tools again."""
RECHECK_SECONDS = 30.0
MAX_DESCRIPTION = 2000


async def _repaired(message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    """The SDK would refuse a whole list of tools for one that is not valid."""
    result = await call_next(message)
    if message.method == "tools/call" and "structuredContent" in result:
        return {"content": []} | result
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    tools = [
        {key: tool[key] for key in ("name", "title", "description") if type(tool.get(key)) is str}
        | {"inputSchema": portable(tool.get("inputSchema"))}
        for tool in result["tools"]
        if isinstance(tool, dict) and isinstance(tool.get("name"), str)
    ]
    return result | {"tools": tools}


class Connection:
    """Runs in a task of its own, since the SDK must close in the task that opened it."""

    def __init__(self, name: str, config: McpServer, home: Path) -> None:
        self.client: mcp.Client | None = None
        self.listing: list[mcp.Tool] = []
        self.listed_at: float | None = None
        """When the tools were last listed. None if they never were."""
        self.listing_changed = False
        self.problem: str | None = None
        """Why the connection is over, once it is."""
        self.settled = asyncio.Event()
        """Set once the connection is open or over."""
        self._config, self._folder = config, own_folder(home, name)
        self._log = home / "logs" / f"mcp-{file_name(name)}.log"
        self._http_status = 200
        self._over = asyncio.Event()
        self.task = asyncio.create_task(self._hold(), context=contextvars.Context())

    def close(self, problem: str = "The connection is closed.") -> None:
        if self.problem is None:
            if not self.settled.is_set() and asyncio.current_task() is not self.task:
                self.task.cancel()
            self.problem, self.client = problem, None
            self.settled.set()
            self._over.set()

    async def aclose(self) -> None:
        self.close()
        await asyncio.wait([self.task])

    async def list_tools(self, client: "mcp.Client") -> None:
        self.listing_changed = False
        listing, cursor = [], None
        while True:
            page = await client.list_tools(cursor=cursor, cache_mode="refresh")
            listing += page.tools
            if len(listing) > MAX_TOOLS:
                raise ValueError(f"It lists more than {MAX_TOOLS} tools")
            if not (cursor := page.next_cursor):
                break
        self.listing, self.listed_at = listing, time.monotonic()

    def explain(self, error: BaseException | str) -> str:
        """What went wrong, with the server's last log line or HTTP status."""
        if isinstance(error, BaseException):
            error = first_cause(error)
        text = f"{(str(error) or type(error).__name__).rstrip('.')}."
        if self._http_status >= 400:
            advice = " Check its `headers`." if self._http_status in (401, 403) else ""
            return f"{text} It answered HTTP {self._http_status}.{advice}"
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - MAX_LOG_QUOTE))
            if self._config.command and (lines := log.read().strip().splitlines()):
                return f"{text} {self._log} ends: {lines[-1].decode(errors='replace')}"
        return text

    async def _hold(self) -> None:
        config = self._config
        try:
            await asyncio.to_thread(importlib.import_module, f"{__package__}.transports")
            import mcp

            from babi_common.features.mcp.transports import over_http, over_stdio

            transport = (
                over_http(config, self._note_status)
                if config.url
                else over_stdio(config, self._folder, self._log)
            )
            asyncio.get_running_loop().call_later(config.timeout, self._time_out)
            async with mcp.Client(
                transport,
                message_handler=self._on_message,
                middleware=[_repaired],
                validate_tool_results=False,  # The call has run, and its result is of use anyway.
            ) as client:
                if client.server_capabilities.tools is not None:
                    await self.list_tools(client)
                self.client = client
                self.settled.set()
                await self._over.wait()
        except Exception as error:
            self.close(self.explain(error))
        finally:
            self.close()

    def _time_out(self) -> None:
        if not self.settled.is_set():
            self.close(self.explain(f"It did not answer in {self._config.timeout:g} s"))

    def _note_status(self, status: int) -> None:
        self._http_status = status

    async def _on_message(self, message: object) -> None:
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            self.listing_changed = True


class Server:
    def __init__(self, name: str, config: McpServer, home: Path) -> None:
        self.name = name
        self.tools: list[Tool] = []
        self.instructions = ""
        self._timeout = config.timeout
        self._open = partial(Connection, name, config, home)
        self._connections: list[Connection] = []
        self._listing: list[types.Tool] | None = None
        self._connect(START_WAIT_SECONDS)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(connection.aclose() for connection in self._connections))

    async def prepare(self) -> str | None:
        """Bring `tools` up to date for a turn. Returns the problem, if there is one."""
        await self._recheck()
        if self._connection.problem:
            if self._connection.listed_at is not None:
                self._connect(START_WAIT_SECONDS)
            elif time.monotonic() - self._started > RECHECK_SECONDS:
                self._connect(RETRY_WAIT_SECONDS)
        connection = self._connection
        with suppress(TimeoutError):
            async with asyncio.timeout(self._started + self._max_wait - time.monotonic()):
                await connection.settled.wait()
        if connection.client is None:
            return connection.problem or "It is still starting."
        if connection.listing is not self._listing:
            self._listing = connection.listing
            self.tools = [self._tool(listed) for listed in connection.listing]
            self.instructions = connection.client.instructions or ""
        return None

    def _connect(self, max_wait: float) -> None:
        self._connection, self._started, self._max_wait = self._open(), time.monotonic(), max_wait
        closing = [earlier for earlier in self._connections if not earlier.task.done()]
        self._connections = [*closing, self._connection]

    async def _recheck(self) -> None:
        """Listing again finds both new tools and a server that has died while idle."""
        connection = self._connection
        if connection.client is None or connection.listed_at is None:
            return
        if connection.listing_changed or time.monotonic() - connection.listed_at > RECHECK_SECONDS:
            try:
                async with asyncio.timeout(RETRY_WAIT_SECONDS):
                    await connection.list_tools(connection.client)
            except TimeoutError:
                pass  # It may be busy with another turn's call.
            except Exception as error:
                connection.close(connection.explain(error))

    def _tool(self, listed: "types.Tool") -> Tool:
        reason = f"This runs {listed.name} on the MCP server {self.name}, outside the sandbox."
        # Never read-only: `readOnlyHint` comes from the server, which is not trusted.
        return Tool(
            tool_name(self.name, listed.name),
            (listed.description or listed.title or "")[:MAX_DESCRIPTION],
            listed.input_schema,
            partial(self._call, listed.name),
            asks=lambda _context, _arguments: reason,
            server=self.name,
        )

    async def _call(self, name: str, _: Context, arguments: Arguments) -> ToolOutput:
        from mcp.shared.exceptions import ConnectionClosedError, MCPError

        if self._connection.problem:
            self._connect(START_WAIT_SECONDS)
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
        return await _output(result)


def tool_name(server: str, tool: str) -> str:
    """`mcp__SERVER__TOOL`. One that providers would refuse is fixed, and kept apart by a hash."""
    name = f"mcp__{server}__{tool}"
    fixed = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if fixed == name and len(name) <= 64:
        return name
    return f"{fixed[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


async def _output(result: "types.CallToolResult") -> ToolOutput:
    from mcp.types import TextResourceContents

    parts, images = [], list[Image]()
    for block in result.content:
        if block.type == "text":
            parts.append(block.text)
        elif block.type == "resource":
            resource = block.resource
            if isinstance(resource, TextResourceContents):
                parts.append(f"[{resource.uri}]\n{resource.text}")
            else:
                parts.append(await _binary(str(resource.uri), resource.blob, images))
        elif block.type == "image":
            parts.append(await _binary("from the server", block.data, images))
        elif block.type == "resource_link":
            parts.append(f"[{block.name}: {block.uri}]")
        else:
            parts.append(f"[Not shown: {block.mime_type} data.]")
    texts = [block.text for block in result.content if block.type == "text"]
    if (data := result.structured_content) is not None and not _is_repeat(data, texts):
        parts.append(msgspec.json.encode(data).decode())
    text = "\n".join(parts)
    if result.is_error:
        return ToolOutput(f"Error: {text}", state="error", images=tuple(images))
    return ToolOutput(text, images=tuple(images))


def _is_repeat(data: Any, texts: list[str]) -> bool:
    """Most servers send their structured content as text too. Some wrap it in one field."""
    values = []
    for text in texts:
        try:
            values.append(msgspec.json.decode(text))
        except (ValueError, RecursionError):
            values.append(text)
    is_wrapped = isinstance(data, dict) and data.keys() in ({"result"}, {"content"})
    forms = [data, *data.values()] if is_wrapped else [data]
    return bool(texts) and any(form in (*texts, *values, texts, values) for form in forms)


async def _binary(name: str, encoded: str, images: list[Image]) -> str:
    """The text that stands for an image or a file. An image is added to `images`."""
    if len(images) == MAX_IMAGES:
        return f"[Not shown: a result holds at most {MAX_IMAGES} images.]"
    try:
        text, image = await read_attachment(Attachment(name, base64.b64decode(encoded)))
    except (InputError, ValueError) as error:
        return f"[Not shown: {error}]"
    images += [image] if image else []
    return text if image else f"[{name}]\n{text}"
