"""Tools from the MCP servers in the user's config. The SDK loads only if there is one."""

import asyncio
import os
import re
from functools import partial

from babi_common.agent.context import Context
from babi_common.errors import InputError
from babi_common.events import Notice
from babi_common.features.mcp.paths import absolute
from babi_common.features.mcp.server import Connection, Server
from babi_common.settings import McpServer, Settings
from babi_common.text import count

MAX_INSTRUCTIONS = 2000


async def setup(context: Context) -> str:
    if not (names := context.settings.mcp_servers):
        return ""
    servers = await asyncio.gather(*(_ready(context, name) for name in names))
    notes = []
    for server in filter(None, servers):  # In the config's order, which keeps the prompt stable.
        context.add_tools(*server.tools)
        if server.instructions and any(map(context.offers, server.tools)):
            said = server.instructions[:MAX_INSTRUCTIONS]
            notes.append(f"The MCP server {server.name} says of its tools:\n{said}")
    return "\n\n".join(notes)


async def _ready(context: Context, name: str) -> Server | None:
    try:
        config = expanded(context.settings, name)
    except InputError as error:
        problem: str | None = error.message
    else:
        # A server may quote its own credentials in a result or an error.
        for setting in (*config.env.items(), *config.headers.items(), ("", config.url or "")):
            context.settings.redactor.add(*setting)
        opening = partial(Server, name, config, context.settings.home)
        server = await context.resources.get(("mcp", name, repr(config)), opening)
        if (problem := await server.prepare()) is None:
            return server
    if context.parent is None:
        context.emit(Notice(f"Continuing without the MCP server {name}. {problem}"))
    return None


async def check_servers(settings: Settings) -> dict[str, str]:
    """Connect to each server once. Its name maps to "N tools", or to the problem."""

    async def check(name: str) -> str:
        try:
            connection = Connection(name, expanded(settings, name), settings.home)
        except InputError as error:
            return error.message
        try:
            await connection.settled.wait()
            return connection.problem or count(len(connection.listing), "tool")
        finally:
            await connection.aclose()

    reports = await asyncio.gather(*map(check, settings.mcp_servers))
    return dict(zip(settings.mcp_servers, reports, strict=True))


def expanded(settings: Settings, name: str) -> McpServer:
    """With its `${NAME}` placeholders filled in, so that config.toml needs no secret, and with
    absolute paths."""

    def value(found: re.Match[str]) -> str:
        if found[1] == "workspace":
            return str(settings.workspace)
        if found[1] not in os.environ:
            raise InputError(f"Its settings use {found[0]}, which is not set.")
        return os.environ[found[1]]

    def fill(text: str) -> str:
        return re.sub(r"\$\{(\w+)\}", value, os.path.expanduser(text))

    server = settings.mcp_servers[name]
    if server.command == "":
        raise InputError("Its `command` is empty.")
    command, url = server.command and fill(server.command), server.url and fill(server.url)
    if url is not None and not url.lower().startswith(("http://", "https://")):
        raise InputError("Its `url` must start with http:// or https://.")
    return McpServer(
        command=command and (str(settings.home / command) if "/" in command else command),
        args=tuple(absolute(settings, fill(text)) for text in server.args),
        env={key: absolute(settings, fill(text)) for key, text in server.env.items()},
        url=url,
        headers={key: fill(text).strip() for key, text in server.headers.items()},
        timeout=server.timeout,
    )
