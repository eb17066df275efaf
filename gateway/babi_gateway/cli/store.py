"""The store as commands use it, and the session that their options select."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from babi_common.errors import BabiError, InputError, NotFoundError

if TYPE_CHECKING:
    from babi_common.session.store import Store
    from babi_common.settings import Settings

T = TypeVar("T")


def with_store(work: "Callable[[Store], Awaitable[T]]", settings: "Settings | None" = None) -> T:
    """Use the store from outside an event loop."""
    import asyncio

    from babi_common.session.store import open_store
    from babi_common.settings import load_settings

    async def run() -> T:
        async with open_store(settings or load_settings()) as store:
            return await work(store)

    return asyncio.run(run())


def complete_session(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    try:
        latest = with_store(lambda store: store.sessions(limit=200))
        return [info.id for info in latest if info.id.startswith(start)]
    except BabiError:  # A message would be printed inside the line being typed.
        return []


def select_session(
    settings: "Settings", session_id: str | None, latest: bool
) -> tuple["Settings", str]:
    """The session to use, with settings that have its own workspace unless the user gave one."""
    from babi_common.session.store import new_id
    from babi_gateway.terminal.activity import warning
    from babi_gateway.terminal.screen import echo

    if latest and session_id is not None:
        raise InputError("Pass --session or --continue, not both.")
    if session_id is None and not latest:
        return settings, new_id()
    if session_id == "":
        raise InputError("The id given to --session is empty.")
    if session_id is None:
        for info in with_store(lambda store: store.sessions(settings.workspace, 1), settings):
            return settings, info.id
        raise InputError(f"There is no session to continue in {settings.workspace}.")
    try:
        own = Path(with_store(lambda store: store.info(session_id), settings).workspace)
    except NotFoundError:
        return settings, session_id
    if own == settings.workspace:
        return settings, session_id
    if click.get_current_context().params.get("workspace") or os.environ.get("BABI_WORKSPACE"):
        echo(
            warning(f"This session began in {own}. It continues in {settings.workspace}."), err=True
        )
        return settings, session_id
    if not own.is_dir():
        raise InputError(f"Session {session_id} worked in {own}, which is gone. Pass --workspace.")
    echo(warning(f"Working in {own}, this session's folder."), err=True)
    return settings.replace(workspace=own, workspace_named=False), session_id
