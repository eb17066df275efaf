"""What `babi doctor` looks at. It contacts only the provider and MCP servers that the user set."""

import asyncio
import platform
import re
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from importlib import metadata
from pathlib import Path
from typing import Literal

import msgspec

from babi_common import plugins
from babi_common.backends import backend_names, load_backend
from babi_common.errors import BabiError
from babi_common.events import Error, Reasoning, Step, Token
from babi_common.features import skills, web
from babi_common.features.delegation import load_agents
from babi_common.features.mcp import check_servers
from babi_common.provider.client import unsent_settings
from babi_common.provider.endpoint import Endpoint, resolve_endpoint
from babi_common.runner import Runner
from babi_common.sandbox import sandbox_problem
from babi_common.sandbox.environment import find_program
from babi_common.session.store import new_id, open_store
from babi_common.settings import Role, Settings
from babi_common.text import count


class Finding(msgspec.Struct, frozen=True):
    status: Literal["ok", "note", "fail"]
    subject: str
    detail: str


async def examine(settings: Settings, *, offline: bool) -> AsyncIterator[Finding]:
    async for finding in _findings(settings, offline):
        yield msgspec.structs.replace(finding, detail=settings.keys.redact(finding.detail))


async def _findings(settings: Settings, offline: bool) -> AsyncIterator[Finding]:
    async for finding in _installation(settings):
        yield finding
    async for finding in _provider(settings, offline):
        yield finding
    for check in (_backends, _tools, _extensions):
        for finding in check(settings):
            yield finding
    if offline:
        for name in settings.mcp_servers:
            yield Finding("note", f"mcp {name}", "not contacted")
    elif settings.mcp_servers:
        for name, state in (await check_servers(settings)).items():
            works = re.fullmatch(r"[\d,]+ tools?", state)
            yield Finding("ok" if works else "fail", f"mcp {name}", state)


async def _installation(settings: Settings) -> AsyncIterator[Finding]:
    version = metadata.version("babi-harness")
    yield Finding("ok", "babi", f"{version} on Python {platform.python_version()}")
    config = settings.home / "config.toml"
    yield Finding("ok", "config", str(config) if config.exists() else f"none at {config}")
    try:
        async with open_store(settings) as store, store.lease(new_id()):  # A lease is a write.
            stored = count(len(await store.sessions()), "session")
        yield Finding("ok", "sessions", f"{stored} in {store.database.location}")
    except BabiError as error:
        yield Finding("fail", "sessions", error.message)
    present = [variable for variable, key in settings.keys.by_variable().items() if key]
    yield Finding("ok", "keys", f"set: {', '.join(present)}" if present else "none set")


async def _provider(settings: Settings, offline: bool) -> AsyncIterator[Finding]:
    in_use = set()
    models = {"": settings.model}
    if settings.fallback_model:
        models["fallback "] = settings.fallback_model
    for kind, model in models.items():
        try:
            endpoint = resolve_endpoint(settings, model)
        except BabiError as error:
            yield Finding("fail", f"{kind}provider", error.message)
            continue
        if endpoint.origin not in in_use:
            in_use.add(endpoint.origin)
            yield Finding("ok", f"{kind}provider", _described(endpoint))
        subject, name = f"{kind}model", endpoint.full_name
        if offline:
            yield Finding("note", subject, f"{name}: not contacted")
        else:
            started = time.monotonic()
            problem = await _model_problem(settings, model)
            said = problem or f"answered in {time.monotonic() - started:.1f} s"
            yield Finding("fail" if problem else "ok", subject, f"{name}: {said}")
        if unsent := unsent_settings(settings, endpoint):
            yield Finding("note", subject, f"{name} is not sent: {', '.join(unsent)}")
    for name in settings.providers:
        try:
            if (endpoint := resolve_endpoint(settings, f"any@{name}")).origin not in in_use:
                yield Finding("note", f"provider {name}", f"{_described(endpoint)}: not contacted")
        except BabiError as error:
            yield Finding("note", f"provider {name}", error.message)


def _described(endpoint: Endpoint) -> str:
    key = endpoint.key_variable if endpoint.key else "no key"
    name = endpoint.name or endpoint.provider
    return f"{endpoint.host} ({name}), with {key}, protocol {endpoint.protocol}"


async def _model_problem(settings: Settings, model: str | None) -> str | None:
    """Begins a real turn, in an empty folder, and stops at the first word of the reply."""
    with tempfile.TemporaryDirectory() as scratch:
        bare = msgspec.structs.replace(
            settings.without_extensions(),
            home=Path(scratch, "home"),
            database_url="",
            workspace=Path(scratch).resolve(),
            hermetic=True,
            backend="native",
            model=model,
            fallback_model=None,
            max_retries=0,
            max_steps=1,
        )
        # One tool is offered, since some models answer only requests that have none.
        role = Role(tools=frozenset({"glob_files"}))
        try:
            async with (
                asyncio.timeout(settings.idle_timeout),
                Runner(bare) as runner,
                aclosing(runner.stream("Reply with the word OK.", role=role)) as events,
            ):
                async for event in events:
                    if isinstance(event, Token | Reasoning | Step | Error):
                        return event.message if isinstance(event, Error) else None
        except TimeoutError:
            return f"no answer in {settings.idle_timeout:g} s (--idle-timeout)"
    return None


def _backends(settings: Settings) -> Iterator[Finding]:
    for name in dict.fromkeys([*backend_names(), settings.backend]):
        try:
            load_backend(name)
            chosen = " (in use)" if name == settings.backend else ""
            yield Finding("ok", f"backend {name}", f"loads{chosen}")
        except BabiError as error:
            yield Finding("fail", f"backend {name}", error.message)


def _tools(settings: Settings) -> Iterator[Finding]:
    if settings.sandbox == "off":
        yield Finding("note", "sandbox", "off: commands run unconfined")
    elif problem := sandbox_problem(settings.workspace):
        yield Finding("fail", "sandbox", problem)
    else:
        yield Finding("ok", "sandbox", "bubblewrap works")
    if ripgrep := find_program("rg", settings.workspace):
        yield Finding("ok", "ripgrep", ripgrep)
    else:
        yield Finding("note", "ripgrep", "not found: search works without it, but is slower")
    for tool in web.TOOLS:
        reason = tool.unavailable and tool.unavailable(settings)
        detail = f"not offered: {reason}" if reason else "offered"
        yield Finding("note" if reason else "ok", tool.name, detail)


def _extensions(settings: Settings) -> Iterator[Finding]:
    found = skills.load_skills(settings)
    yield Finding("ok", "skills", f"{len(found.items)} found")
    for problem in found.problems:
        yield Finding("note", "skill", problem)
    for problem in load_agents(settings).problems:
        yield Finding("note", "agent", problem)
    for kind, references in ("tools", settings.tools), ("hooks", settings.hooks):
        for reference in [*plugins.registered(f"babi.{kind}").values(), *references]:
            try:
                plugins.load(reference)
                yield Finding("ok", kind, f"{reference} loads")
            except BabiError as error:
                yield Finding("fail", kind, error.message)
