"""The Runner: the one way in to an agent, for the terminal, HTTP, workflows and the harness."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Callable, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict, TypeVar, Unpack

from babi_common.agent.backend import Backend, backend_reference, load_backend
from babi_common.agent.conduct import conduct
from babi_common.agent.context import Approver, Context, Role
from babi_common.agent.failover import Breaker
from babi_common.bus import Bus
from babi_common.errors import InputError
from babi_common.events import Event, Outcome
from babi_common.provider.client import SharedClient
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.session.store import Store, new_id
from babi_common.settings import Settings
from babi_common.text import well_formed
from babi_common.tools.definition import Tool

MAX_PROMPT = 4_000_000

T = TypeVar("T")


class TurnOptions(TypedDict, total=False):
    session_id: str | None
    """A session to go on with, or the id for a new one."""
    settings: Settings | None
    """In place of the Runner's, for this turn."""
    role: Role
    approver: Approver | None
    plan: bool | None
    """Enter or leave plan mode. By default the session stays as it is."""
    parent: Context | None
    """The turn that delegates. It bounds this one's permissions, and gets its usage."""
    parent_id: str | None
    """What a new session belongs to, such as a workflow run. Such sessions are not listed."""


@dataclass
class RunningTurn:
    session_id: str
    task: "asyncio.Task[Outcome]" = field(init=False)
    started: bool = False
    interrupted: bool = False

    def interrupt(self) -> None:
        # Only once, since a second cancellation would cut the first one's clean-up short.
        if self.started and not self.interrupted:
            # Not at once, since the caller may be a listener, inside the turn's own task.
            self.task.get_loop().call_soon(self.task.cancel)
        self.interrupted = True

    async def outcome(self) -> Outcome:
        """Wait for the turn. Cancelling the wait interrupts it, and lets it close first."""
        try:
            return await asyncio.shield(self.task)
        except asyncio.CancelledError:
            self.interrupt()
            await asyncio.wait([self.task])
            raise


class Runner:
    """Runs any number of turns at a time. Use it as `async with Runner(settings) as runner`."""

    def __init__(
        self, settings: Settings, *, tools: Sequence[Tool] = (), hooks: Sequence[object] = ()
    ) -> None:
        self.settings = settings
        self.tools = tools
        self.hooks = hooks
        self.bus = Bus()
        self.breaker = Breaker()
        self.running: dict[str, RunningTurn] = {}
        self._backends: dict[str, Backend] = {}
        self._shared: dict[Hashable, Any] = {}
        self._importing = asyncio.Lock()
        self._opening = asyncio.Lock()
        self._resources = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self.store = Store(self.settings.home)
        self._resources.callback(self.store.close)
        self.client = await self._resources.enter_async_context(SharedClient())
        return self

    async def __aexit__(self, *_: object) -> None:
        turns = list(self.running.values())
        for turn in turns:
            turn.interrupt()
        await asyncio.gather(*(turn.task for turn in turns))
        await self._resources.aclose()

    def start(self, prompt: str, **options: Unpack[TurnOptions]) -> RunningTurn:
        """Begin a turn in the background. Subscribe before the next `await` to see all of it.

        Raises if the turn cannot begin. Once it has, it ends with one `done` or `error` event.
        """
        if not prompt.strip():
            raise InputError("The prompt is empty.")
        if len(prompt) > MAX_PROMPT:
            raise InputError(f"The prompt is over the limit of {MAX_PROMPT:,} characters.")
        settings = options.get("settings") or self.settings
        settings.check_workspace()
        endpoint = resolve_endpoint(settings)
        backend_reference(settings.backend)
        parent = options.get("parent")
        parent_id = parent.session.id if parent else options.get("parent_id")
        running = RunningTurn(options.get("session_id") or new_id())
        hold = ExitStack()
        session = hold.enter_context(
            self.store.hold(running.session_id, settings.workspace, parent_id)
        )
        if (plan := options.get("plan")) is not None:
            session.state.planning = plan
        role, approver = options.get("role", Role()), options.get("approver")
        context = Context(self, settings, session, role, approver, parent)

        async def run_held() -> Outcome:
            running.started = True
            with hold:
                outcome = await conduct(context, endpoint, well_formed(prompt), running.interrupted)
            del self.running[session.id]
            # Last, so that whoever sees the turn end can start the next at once.
            context.emit(outcome)
            return outcome

        # A fresh context, or a worker would inherit the state of its parent's framework.
        running.task = asyncio.create_task(run_held(), context=contextvars.Context())
        self.running[session.id] = running
        return running

    async def run(self, prompt: str, **options: Unpack[TurnOptions]) -> Outcome:
        """Run a turn and return its last event."""
        return await self.start(prompt, **options).outcome()

    async def stream(self, prompt: str, **options: Unpack[TurnOptions]) -> AsyncGenerator[Event]:
        """Run a turn and yield its events. Closing the generator early interrupts the turn."""
        running = self.start(prompt, **options)
        try:
            with self.bus.subscribe(running.session_id) as events:
                async for event in events:
                    yield event
                    if isinstance(event, Outcome):
                        return
        finally:
            running.interrupt()
            await asyncio.wait([running.task])

    def interrupt(self, session_id: str) -> bool:
        """Stop a session's turn, which then ends with the error `interrupted`."""
        if running := self.running.get(session_id):
            running.interrupt()
        return running is not None

    def backend(self, name: str) -> Backend:
        """A backend, imported and built on first use."""
        if name not in self._backends:
            self._backends[name] = load_backend(name)(self.client)
        return self._backends[name]

    async def ready(self, name: str) -> Backend:
        """The same, without holding up other turns for the seconds of a framework's import."""
        if name not in self._backends:
            async with self._importing:
                await asyncio.to_thread(self.backend, name)
        return self._backends[name]

    async def shared(self, key: Hashable, open_: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """A resource that tools share, such as a connection pool. It closes with the Runner."""
        if key not in self._shared:
            async with self._opening:
                if key not in self._shared:
                    self._shared[key] = await self._resources.enter_async_context(open_())
        resource: T = self._shared[key]
        return resource
