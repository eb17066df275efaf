"""Fills in a server's `${NAME}` placeholders, so that config.toml need hold no secret."""

import os
import re

from babi_common.errors import InputError
from babi_common.settings import McpServer, Settings


def expanded(settings: Settings, name: str) -> McpServer:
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
    url = server.url and fill(server.url)
    if url is not None and not url.lower().startswith(("http://", "https://")):
        raise InputError("Its `url` must start with http:// or https://.")
    return McpServer(
        command=server.command and fill(server.command),
        args=tuple(map(fill, server.args)),
        env={key: fill(text) for key, text in server.env.items()},
        url=url,
        headers={key: fill(text).strip() for key, text in server.headers.items()},
        timeout=server.timeout,
    )
