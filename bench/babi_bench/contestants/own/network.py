"""Leads the agent's model calls to the model server, and notices one that goes elsewhere.

A client that is built at import keeps its address in every fork. So a fork notes the port of each
connection that it makes to the server, which finds the trial by that note.
"""

from __future__ import annotations

import json
import logging
import os
import re
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from babi_bench.contestants.interface import Json
from babi_bench.contestants.own.project import Heap, is_a
from babi_bench.contestants.variables import NO_TELEMETRY, sdk_variables

_MODEL_ROUTE = re.compile(
    r"(/completions|-generation/generation|[gG]enerateContent|[rR]awPredict|/converse(-stream)?"
    r"|/model/[^/]+/invoke[\w-]*|:11434/api/(chat|generate)"
    r"|(anthropic|openai)\b.*/(messages|responses))/?$"
)
_MODEL_SDKS = ("openai", "anthropic", "ollama")
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork")
# These clients log each request. Only the standard library's raise an audit event.
_REQUEST_LOGS = {"httpx": logging.INFO, "httpx2": logging.INFO}
_REQUEST_LOGS["urllib3.connectionpool"] = logging.DEBUG
_LOGGED_POST = re.compile(r'(?:HTTP Request: |(?P<host>\S+) ")POST (?P<target>\S+)')
_pinned = dict(NO_TELEMETRY)


class _PinnedEnviron(type(os.environ)):  # type: ignore[misc]
    """Neither `load_dotenv(override=True)` nor an assignment changes Babi's variables."""

    def __setitem__(self, name: str, value: str) -> None:
        super().__setitem__(name, _pinned.get(name, value))


def point_clients_at(url: str) -> None:
    _pinned.update(sdk_variables(url))
    os.environ.__class__ = _PinnedEnviron
    os.environ.update(_pinned)


@dataclass
class Seen:
    """In one trial."""

    bypass: str = ""
    """The host of a model call that did not go to the model server."""
    redirected: str = ""
    """The host of one that was sent to the server in its place."""
    reached: str = ""
    """Something else that the agent called, and that could be a model."""
    changed_process: bool = False
    """It started a program, or set a variable."""


@dataclass
class Network:
    setup: Json
    seen: Seen = field(default_factory=Seen)

    def __post_init__(self) -> None:
        self._server = urlsplit(self.setup["address"])

    def watch(self, heap: Heap) -> None:
        """Once, after the import."""
        sys.addaudithook(self._audit)

        async def redirect(request: Any) -> None:
            self._redirect(request)

        for client in heap.of("httpx.BaseClient", "httpx2.BaseClient"):
            is_async = is_a(client, "httpx.AsyncClient", "httpx2.AsyncClient")
            with suppress(AttributeError):  # Its constructor had failed.
                client.event_hooks["request"].append(redirect if is_async else self._redirect)
        for name, level in _REQUEST_LOGS.items():
            logger = logging.getLogger(name)
            logger.disabled = False
            logger.setLevel(level)
            logger.addFilter(self._read_log)

    def note_failure(self, error: BaseException | None) -> None:
        """A call that could not connect is in no log, but its exception has the request."""
        for _ in range(20):
            with suppress(AttributeError, RuntimeError):
                request = error.request  # type: ignore[union-attr]
                by_sdk = type(error).__module__.startswith(_MODEL_SDKS)
                self._note_request(request.method, str(request.url), by_sdk=by_sdk)
            error = error and (error.__cause__ or error.__context__)

    def _redirect(self, request: Any) -> None:
        """For a client whose provider's address is written in the code."""
        url = request.url
        if (url.host, url.port) == (self._server.hostname, self._server.port):
            return
        route = next((path for path in self.setup["routes"] if url.path.endswith(path)), None)
        with suppress(ValueError, TypeError, RuntimeError):
            if route and "model" in json.loads(request.content):  # A shop has `/messages` too.
                self.seen.redirected = url.netloc.decode()
                request.url = type(url)(_pinned["OPENAI_BASE_URL"] + route)

    def _read_log(self, record: logging.LogRecord) -> bool:
        if found := _LOGGED_POST.search(record.getMessage()):
            self._note_request("POST", (found["host"] or "") + found["target"])
        return record.levelno > logging.INFO

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED:
            return
        if event == "socket.connect":
            self._note_connection(*arguments)
        elif event == "urllib.Request":
            self._note_request(arguments[3], arguments[0])
        elif event == "socket.getaddrinfo":
            if arguments[0] and arguments[1] != self._server.port:
                host = os.fsdecode(arguments[0])
                self.seen.reached = self.seen.reached or f"{host}:{arguments[1]}"
        else:
            self.seen.changed_process = True
            if event in _STARTS_A_PROGRAM:
                self.seen.reached = self.seen.reached or "another program"

    def _note_connection(self, connection: Any, address: Any) -> None:
        if not isinstance(address, tuple):
            return
        if address[:2] != (self._server.hostname, self._server.port):
            self.seen.reached = self.seen.reached or f"{address[0]}:{address[1]}"
        elif folder := self.setup["ports"]:
            if not connection.getsockname()[1]:
                connection.bind((self._server.hostname, 0))
            note = f"{folder}/{connection.getsockname()[1]}"
            with suppress(FileNotFoundError):
                os.unlink(note)
            os.symlink(str(os.getpid()), note)

    def _note_request(self, method: str, url: str, *, by_sdk: bool = False) -> None:
        if method != "POST" or url.startswith(f"http://{self._server.netloc}/"):
            return
        url = url.partition("?")[0]
        could_be = url.endswith(("/messages", "/responses", "/api/chat"))
        if _MODEL_ROUTE.search(url) or (could_be and (by_sdk or _is_inside_an_sdk())):
            self.seen.bypass = urlsplit(url).netloc.rpartition("@")[2]


_WATCHED = {
    *("socket.connect", "socket.getaddrinfo", "urllib.Request", "os.putenv", "os.unsetenv"),
    *_STARTS_A_PROGRAM,
}


def _is_inside_an_sdk() -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None))
    return any(name.partition(".")[0] in _MODEL_SDKS for name in modules)
