"""Says that a project's `.mcp.json` is not used, and what to put in config.toml instead."""

import json
import os
import re
from pathlib import Path
from typing import Any

import msgspec

from babi_common.agent.context import Context
from babi_common.envfiles import secrets_in
from babi_common.errors import BabiError
from babi_common.events import Notice
from babi_common.features.files.paths import resolve
from babi_common.redaction import Redactor
from babi_common.sandbox.access import Access
from babi_common.settings import Settings
from babi_common.text import printable, shortened
from babi_common.userfiles import read_text

MAX_NOTICE = 4_000


class _Server(msgspec.Struct):
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}


class _File(msgspec.Struct):
    servers: dict[str, _Server] = msgspec.field(name="mcpServers")


async def setup(context: Context) -> str:
    settings, session = context.settings, context.session
    if not (settings.hermetic or session.parent_id or len(session.turns) > 1):
        for folder in Access.of(settings).levels():
            if os.path.isfile(path := folder / ".mcp.json") and (advice := _advice(settings, path)):
                name = os.path.relpath(path, settings.workspace)
                text = f"{name} is not used, since a project's file could run any program. {advice}"
                context.emit(
                    Notice(printable(shortened(settings.redactor.redact(text), MAX_NOTICE)))
                )
    return ""


def _advice(settings: Settings, path: Path) -> str:
    """Empty once each of its servers is in the config."""
    config = settings.home / "config.toml"
    try:
        text = read_text(resolve(settings, str(path)), 2**20)
        servers = msgspec.json.decode(text, type=_File).servers
    except (BabiError, msgspec.DecodeError, RecursionError) as error:
        return f"It cannot be read either ({error}). Add servers under [mcp_servers] in {config}."
    new = [
        _table(name, s, path.parent)
        for name, s in servers.items()
        if name not in settings.mcp_servers
    ]
    return "\n".join([f"To use a server that you trust, add it to {config}:", *new]) if new else ""


def _table(name: str, server: _Server, folder: Path) -> str:
    def anchored(word: str) -> str:
        """Babi does not start a server in the project."""
        is_path = re.search(r"[./]", word) and os.path.exists(os.path.join(folder, word))
        return os.path.normpath(folder / word) if is_path else word

    fields = {
        "command": anchored(server.command),
        "args": list(map(anchored, server.args)),
        "env": _without_secrets(server.env),
        "url": server.url,
        "headers": _without_secrets(server.headers),
    }
    lines = [f"{key} = {_toml(value)}" for key, value in fields.items() if value]
    redactor = Redactor(None)
    redactor.add("", " ".join([server.url, *server.args]))
    lines = redactor.blank(lines)
    key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)
    return "\n".join(["", f"[mcp_servers.{key}]", *lines])


def _without_secrets(values: dict[str, str]) -> dict[str, str]:
    """The user is to give each secret in a variable."""
    return {
        name: f"${{{name.upper().replace('-', '_')}}}"
        if "${" not in value and any(secrets_in(name, value))
        else value
        for name, value in values.items()
    }


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
