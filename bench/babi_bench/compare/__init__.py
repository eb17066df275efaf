"""One prompt on several backends at once, each in its own copy of the workspace."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from babi_bench.compare.changes import FileChange, file_changes, snapshot
from babi_bench.scratch import locked_folder, remove_abandoned, remove_folder
from babi_common.errors import InputError
from babi_common.events import (
    Error,
    Event,
    Reasoning,
    Retry,
    Step,
    Token,
    ToolCall,
    Usage,
    WorkerEvent,
)
from babi_common.settings import Settings
from babi_common.tasks import cancel_once, uninterrupted

if TYPE_CHECKING:
    from babi_common.runner import Runner

_SCRATCH = "babi-compare-"


class Comparison(Event, tag="comparison", kw_only=True):
    """A backend's figures. It follows that backend's `done` or `error`."""

    seconds: float
    first_token_seconds: float | None
    usage: Usage | None
    """Null unless the provider reported it for every model call."""
    steps: int
    tool_calls: list[ToolCall]
    changes: list[FileChange]


def tagged_json(backend: str, event: Event) -> bytes:
    return msgspec.json.encode(msgspec.to_builtins(event) | {"backend": backend})


async def compare(
    runner: Runner | None, prompt: str, *, backends: Sequence[str], settings: Settings
) -> AsyncGenerator[tuple[str, Event]]:
    """Yield each backend's events as they happen. Closing the generator interrupts them all.

    So does cancelling the wait for an event, which first yields how each backend ended.
    Only the tools, hooks and memory of `runner` are used. Without one, no database is opened.
    """
    from babi_bench.compare.copies import SharedPackages, copy_for_turn, copy_start
    from babi_common.provider.endpoint import resolve_endpoint
    from babi_common.runner import Runner
    from babi_common.session.memory import MemoryFiles

    if not backends or len(set(backends)) < len(backends):
        raise InputError("Name each backend to compare once.")
    settings.check_workspace()
    resolve_endpoint(settings)
    memory = ""
    if runner or not settings.database_url:
        memory = await (runner.store.memory if runner else MemoryFiles()).read(settings)
    await asyncio.to_thread(remove_abandoned, _SCRATCH)
    scratch, lock = locked_folder(_SCRATCH)
    try:
        # A Runner of its own, so that these sessions are not stored with the user's.
        throwaway = settings.replace(home=scratch / "home")
        tools, hooks = (runner.tools, runner.hooks) if runner else ((), ())
        packages = SharedPackages(settings.workspace)
        async with Runner(throwaway, tools=tools, hooks=[*hooks, packages]) as own:
            for name in backends:
                await own.ready(name)  # No turn is timed with an import.
            # A thread cannot be cancelled, and must end before its folder is removed.
            start, copies = scratch / "start", []
            await uninterrupted(asyncio.to_thread(copy_start, settings, start))
            for number, name in enumerate(backends):
                where = settings.replace(backend=name), start, scratch / str(number), memory
                copies.append(await uninterrupted(asyncio.to_thread(copy_for_turn, *where)))
            queue: asyncio.Queue[tuple[str, Event] | Exception] = asyncio.Queue()
            turns = [
                asyncio.create_task(_turn(own, prompt, copy, start, queue.put_nowait))
                for copy in copies
            ]
            try:
                left = len(turns)
                while left:
                    item = await queue.get()
                    if isinstance(item, Exception):
                        raise item
                    left -= isinstance(item[1], Comparison)
                    yield item
            except asyncio.CancelledError:
                await _stop(turns)
                while not queue.empty():
                    if not isinstance(item := queue.get_nowait(), Exception):
                        yield item
                raise
            finally:
                await _stop(turns)
    finally:
        with lock:
            await uninterrupted(asyncio.to_thread(remove_folder, scratch))


async def _stop(turns: Sequence[asyncio.Task[None]]) -> None:
    for turn in turns:
        cancel_once(turn)
    await asyncio.wait(turns)


async def _turn(
    runner: Runner,
    prompt: str,
    settings: Settings,
    start: Path,
    put: Callable[[tuple[str, Event] | Exception], None],
) -> None:
    name = settings.backend
    first_token: float | None = None
    calls: list[ToolCall] = []
    usages: list[Usage] = []
    replying: set[str] = set()  # The sessions, of this turn and its workers, in mid-reply.

    def watch(session_id: str, event: Event) -> None:
        nonlocal first_token
        if first_token is None and isinstance(event, Token | Reasoning | ToolCall):
            first_token = time.perf_counter() - started
        if isinstance(event, ToolCall):
            calls.append(event)
        put((name, event))
        while isinstance(event, WorkerEvent):
            session_id, event = event.session_id, event.event
        if isinstance(event, Token | Reasoning):
            replying.add(session_id)
        elif isinstance(event, Step):
            replying.discard(session_id)
            usages.append(event.usage)
        elif isinstance(event, Retry | Error) and session_id in replying:
            usages.append(Usage())  # A reply that broke off has used tokens, and reported none.

    try:
        before = await asyncio.to_thread(snapshot, settings.workspace)
        started = time.perf_counter()
        running = await runner.start(prompt, settings=settings)
        with runner.bus.listen(watch, running.session_id), suppress(asyncio.CancelledError):
            await running.outcome()
        outcome = await running.outcome()
        # A stop may have cut a model call short, even before its first token.
        is_stopped = isinstance(outcome, Error) and outcome.code == "interrupted"
        seconds = time.perf_counter() - started
        changes = await asyncio.to_thread(file_changes, start, settings.workspace, before)
        comparison = Comparison(
            seconds=seconds,
            first_token_seconds=first_token,
            usage=None if is_stopped or Usage() in (outcome.usage, *usages) else outcome.usage,
            steps=outcome.steps,
            tool_calls=calls,
            changes=[replace(c, diff=settings.redactor.blank(c.diff)) for c in changes],
        )
        put((name, comparison))
    except Exception as error:
        put(error)
