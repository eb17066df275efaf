"""One connection to a server, in a task of its own: the SDK must close where it opened."""

import asyncio
import contextvars
import importlib
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from babi_common.errors import first_cause
from babi_common.settings import McpServer

if TYPE_CHECKING:
    import mcp

MAX_TOOLS = 500
MAX_LOG_QUOTE = 400


class Connection:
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
        self._config, self._home = config, home
        self._log = home / "logs" / f"mcp-{re.sub(r'[^A-Za-z0-9_-]', '_', name)}.log"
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
        """What went wrong, with the server's last words or HTTP status."""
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
                else over_stdio(config, self._home, self._log)
            )
            asyncio.get_running_loop().call_later(config.timeout, self._give_up)
            async with mcp.Client(transport, message_handler=self._on_message) as client:
                if client.server_capabilities.tools is not None:
                    await self.list_tools(client)
                self.client = client
                self.settled.set()
                await self._over.wait()
        except Exception as error:
            self.close(self.explain(error))
        finally:
            self.close()

    def _give_up(self) -> None:
        if not self.settled.is_set():
            self.close(self.explain(f"It did not answer in {self._config.timeout:g} s"))

    def _note_status(self, status: int) -> None:
        self._http_status = status

    async def _on_message(self, message: object) -> None:
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            self.listing_changed = True
