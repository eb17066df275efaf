"""The Runner: the one way in to an agent, for the terminal, HTTP, workflows and the harness."""

import asyncio
import contextvars
import inspect
import logging
import threading
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Self, TypedDict, Unpack

from babi_common.agent.context import Approver, Context, Feature, Provenance, Resources, Tool
from babi_common.agent.dispatch import close_open_calls
from babi_common.agent.hooks import Hooks
from babi_common.agent.steering import Steering
from babi_common.agent.turn import Backend, Turn
from babi_common.attachments import Attachable, as_sequence, typed_prompt, user_message
from babi_common.backends import backend_reference, load_backend
from babi_common.bus import Bus, Listener
from babi_common.errors import BabiError, InputError, NotFoundError
from babi_common.events import Error, Event, Outcome, Token, TurnStart, UserMessage
from babi_common.features import (
    delegation,
    files,
    instructions,
    mcp,
    mcp_json,
    memory,
    plans,
    prompt,
    python_tools,
    reminders,
    shell,
    skills,
    undo,
    web,
)
from babi_common.features.files.versions import note_attached
from babi_common.features.prompt import tell_new_date
from babi_common.messages import Message
from babi_common.provider.client import ModelCall, ModelClient
from babi_common.provider.exchange import Exchange, Profiles
from babi_common.provider.profile import Profile
from babi_common.provider.retries import Breaker
from babi_common.sandbox.private import PrivateFolder
from babi_common.session.leases import Lease
from babi_common.session.records import ContextUse, Ending, TurnRecord
from babi_common.session.store import Session, Store, new_id, open_store
from babi_common.settings import MAX_PROMPT, Role, Settings
from babi_common.tasks import cancel_once, uninterrupted
from babi_common.text import well_formed

FEATURES: Sequence[Feature] = (
    prompt.setup,
    instructions.setup,
    files.setup,
    shell.setup,
    undo.setup,
    web.setup,
    skills.setup,
    memory.setup,
    plans.setup,
    python_tools.setup,
    mcp.setup,
    mcp_json.setup,
    delegation.setup,
    reminders.setup,
    prompt.answer_format,
    prompt.environment,
)

CONTINUE = "Continue."

log = logging.getLogger(__name__)
_importing = threading.Lock()
"""Python may give half-made modules to threads that import the same packages at once."""


class TurnOptions(TypedDict, total=False):
    session_id: str | None
    """A session to continue, or the id for a new one."""
    attachments: Sequence[Attachable]
    """Images and documents to send with the prompt. A path is from the current folder."""
    settings: Settings | None
    """In place of the Runner's, for this turn."""
    role: Role
    """In place of the one in the settings."""
    approver: Approver | None
    plan: bool | None
    """Enter or leave plan mode. By default the session stays as it is."""
    parent: Context | None
    """The turn that delegates. It bounds this one's permissions, and gets its usage."""
    parent_id: str | None
    """What a new session belongs to, such as a workflow run. Such sessions are not listed."""
    history: list[Message] | None
    """The messages so far, from a caller that keeps them itself. Then nothing is stored."""
    provenance: Provenance
    """That of the workflow that this turn is a step of."""
    retry: bool
    """Try the session's last turn again, from where it failed. The prompt is not used."""
    lease: Lease | None
    """The session's, if the caller holds it already."""
    on_model_call: Callable[[Context, ModelCall], None] | None
    """Gets each request before it is sent: those of retries, summaries and workers too."""


@dataclass
class RunningTurn:
    session_id: str
    first_message: int
    """The length of the transcript when the turn began."""
    task: "asyncio.Task[Outcome]"
    stored: asyncio.Event
    """Set once other processes can see the turn, or it has failed to store its prompt."""
    steering: Steering

    def interrupt(self) -> None:
        cancel_once(self.task)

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
        self,
        settings: Settings,
        *,
        tools: Sequence[Tool] = (),
        hooks: Sequence[object] = (),
        features: Sequence[Feature] = FEATURES,
        store: Store | None = None,
    ) -> None:
        """The Runner opens and closes its `store`, which is the user's own by default."""
        self.settings = settings
        self.tools = tools
        self.hooks = hooks
        self.features = features
        self.store = store or open_store(settings)
        self.bus = Bus()
        self.breaker = Breaker()
        self._profiles: Profiles = defaultdict(Profile)
        self.running: dict[str, RunningTurn] = {}
        self._client = ModelClient()
        self._backends: dict[str, Backend] = {}
        self._importing = asyncio.Lock()
        self._opened = AsyncExitStack()
        self._resources = Resources(self._opened)

    async def __aenter__(self) -> Self:
        await self._opened.enter_async_context(self.store)
        await self._opened.enter_async_context(self._client)
        return self

    async def __aexit__(self, *_: object) -> None:
        turns = list(self.running.values())
        for turn in turns:
            turn.interrupt()
        await asyncio.gather(*(turn.task for turn in turns))
        await self._opened.aclose()

    async def run(self, prompt: str, **options: Unpack[TurnOptions]) -> Outcome:
        """Run a turn and return its last event."""
        return await (await self.start(prompt, **options)).outcome()

    async def stream(self, prompt: str, **options: Unpack[TurnOptions]) -> AsyncGenerator[Event]:
        """Run a turn and yield its events. Closing the generator early interrupts the turn."""
        running = await self.start(prompt, **options)
        try:
            with self.bus.subscribe(running.session_id) as events:
                while True:
                    yield (event := events.ready() or await anext(events))
                    if type(event) is not Token and isinstance(event, Outcome):
                        return
        finally:
            running.interrupt()
            await asyncio.wait([running.task])

    def interrupt(self, session_id: str) -> bool:
        """Stop a session's turn, which then ends with the error `interrupted`."""
        if running := self.running.get(session_id):
            running.interrupt()
        return running is not None

    async def steer(
        self, session_id: str, text: str, attachments: Sequence[Attachable] = ()
    ) -> bool:
        """Add a message to a running turn, which does not end until the model has answered it.

        If the turn fails first, the message is stored for the next. False if no turn took it.
        """
        if not (running := self.running.get(session_id)):
            return False
        context, attachments = running.steering.context, as_sequence(attachments)
        taken = running.steering.add(await _user_message(text, attachments, context.settings))
        if taken:
            note_attached(context, attachments)
        return taken

    async def compact(
        self,
        session_id: str,
        focus: str = "",
        *,
        settings: Settings | None = None,
        on_model_call: Callable[[Context, ModelCall], None] | None = None,
    ) -> ContextUse:
        """Between turns: summarise a session now. `focus` says what the summary must keep."""
        settings = settings or self.settings
        if settings.history == "full":
            raise InputError('With history = "full" the model is sent every message.')
        exchange = Exchange(self._client, settings, self.breaker, self._profiles)
        async with self.store.hold(session_id, settings.workspace) as session:
            if session.state.window.start == len(session.messages):
                raise InputError("There is nothing to compact.")
            context = self.context(settings, session)
            context.on_model_call = on_model_call
            close_open_calls(context)
            turn = Turn(context, await self.set_up(context), Hooks(context), exchange)
            await turn.compact(well_formed(focus))
        assert session.state.context_use
        return session.state.context_use

    async def end_commands(self, session_id: str | None = None) -> bool:
        """Stop the background jobs of one session, or of all. False if none ran a command."""
        return await shell.end_commands(self._resources, session_id)

    async def start(self, prompt: str, **options: Unpack[TurnOptions]) -> RunningTurn:
        """Begin a turn in the background. Subscribe before the next `await` to see all of it.

        Raises if the turn cannot begin. Once it has, it ends with one `done` or `error` event.
        """
        attachments, retry = as_sequence(options.get("attachments") or ()), options.get("retry")
        settings, parent = options.get("settings") or self.settings, options.get("parent")
        if role := options.get("role"):
            settings = settings.with_role(role)
        settings.check_workspace()
        exchange = Exchange(self._client, settings, self.breaker, self._profiles)
        backend_reference(settings.backend)
        message = None if retry else await _user_message(prompt, attachments, settings)
        parent_id = parent.session.id if parent else options.get("parent_id")
        lease, session_id = AsyncExitStack(), options.get("session_id") or new_id()
        session = Session(session_id, settings.workspace, parent_id, options.get("history") or [])
        if options.get("history") is None and (parent is None or parent.session.store):
            hold = self.store.hold(session_id, settings.workspace, parent_id, options.get("lease"))
            session = await lease.enter_async_context(hold)
        if retry:
            async with lease:
                message, lease = _message_for_retry(session), lease.pop_all()
        if (plan := options.get("plan")) is not None:
            session.state.planning = plan
        context = self.context(settings, session, options.get("approver"), parent)
        context.provenance = options.get("provenance") or context.provenance
        context.on_model_call = options.get("on_model_call")
        note_attached(context, attachments)
        stored, steering = asyncio.Event(), Steering(context)
        # A new context, or a worker would inherit the state of its parent's framework.
        task = asyncio.create_task(
            self._run_turn(context, exchange, message, lease, stored, steering),
            context=contextvars.Context(),
        )
        running = RunningTurn(session_id, len(session.messages), task, stored, steering)
        self.running[session_id] = running
        if session.lease:
            session.lease.on_lost = running.interrupt
        return running

    def context(
        self,
        settings: Settings,
        session: Session,
        approver: Approver | None = None,
        parent: Context | None = None,
    ) -> Context:
        services = self.bus, self._resources, self.store.memory, self._run_worker, self.tools
        return Context(settings, session, *services, approver, parent)

    async def set_up(self, context: Context) -> str:
        """Have each feature add its tools to the context. Returns the system prompt."""
        sections = [await feature(context) for feature in self.features]
        context.add_tools(*self.tools)
        await context.settings.redactor.refresh()
        return context.settings.redactor.blank("\n\n".join(filter(None, sections)))

    async def _run_turn(
        self,
        context: Context,
        exchange: Exchange,
        message: Message | None,
        lease: AsyncExitStack,
        stored: asyncio.Event,
        steering: Steering,
    ) -> Outcome:
        settings, session, turn = context.settings, context.session, None
        name, model, provider = settings.backend, exchange.primary.model, exchange.primary.provider
        is_retry = message is None or message.from_babi
        prompt = typed_prompt(message) if message and not is_retry else ""
        context.emit(TurnStart(session.id, name, model, provider, prompt, session.parent_id))
        close_open_calls(context)
        if message:
            tell_new_date(session)
        record = TurnRecord(len(session.messages), time.time(), name, model, provider=provider)
        record.id, record.is_retry = session.lease.token if session.lease else "", is_retry
        session.turns.append(record)
        if message:
            session.messages.append(message)
            if is_retry:
                context.emit(UserMessage(message.content, from_babi=True))
        outcome: Outcome
        try:
            try:
                await session.save()
            finally:
                stored.set()
            await asyncio.sleep(0)  # An interrupt that came before the start takes effect here.
            hooks = Hooks(context, self.hooks)
            backend = await self.ready(name)
            turn = Turn(context, await self.set_up(context), hooks, exchange, steering)
            outcome = await turn.run(backend)
        except (Exception, asyncio.CancelledError) as error:
            outcome = _failure(error, context, turn.steps if turn else 0)
        close_open_calls(context)
        steering.close()
        record.ending, record.message_count = Ending.of(outcome, time.time()), len(session.messages)
        try:
            with suppress(asyncio.CancelledError):  # It is too late to interrupt.
                await uninterrupted(lease.aclose())
                is_last = session.store is None and session.parent_id is None
                if is_last and await uninterrupted(self.end_commands(session.id)):
                    await asyncio.to_thread(PrivateFolder(settings.home, session.id).remove)
        except BabiError as error:
            outcome = _failure(error, context, outcome.steps)
        del self.running[session.id]
        context.emit(outcome)  # Last, so that whoever sees the turn end can start the next at once.
        return outcome

    async def _run_worker(
        self, parent: Context, prompt: str, role: Role, listener: Listener
    ) -> Outcome:
        running = await self.start(prompt, settings=parent.settings, role=role, parent=parent)
        parent.session.note(
            {"type": "worker", "agent": role.name, "session_id": running.session_id}
        )
        with self.bus.listen(listener, running.session_id):
            return await running.outcome()

    def backend(self, name: str) -> Backend:
        """A backend, imported and built on first use."""
        if name not in self._backends:
            with _importing:
                self._backends[name] = self._backends.get(name) or _build(name)
        return self._backends[name]

    async def ready(self, name: str) -> Backend:
        """The same, without holding up other turns for the seconds of a framework's import."""
        if name not in self._backends:
            async with self._importing:
                await asyncio.to_thread(self.backend, name)
        return self._backends[name]


def _build(name: str) -> Backend:
    build: Callable[..., Backend] = load_backend(name)
    if not inspect.signature(build).parameters:
        return build()
    from babi_common.agent.sdk import SharedClient  # The SDK is slow to import.

    return build(SharedClient())


async def _user_message(
    text: str, attachments: Sequence[Attachable], settings: Settings
) -> Message:
    if not (text.strip() or attachments):
        raise InputError("The prompt is empty.")
    if len(text) > MAX_PROMPT:
        raise InputError(f"The prompt is over the limit of {MAX_PROMPT:,} characters.")
    if attachments:
        await settings.redactor.refresh()
    return await user_message(well_formed(text), attachments, settings.redactor.blank)


def _message_for_retry(session: Session) -> Message | None:
    """None, unless the transcript ends with an answer, which a model cannot be asked to follow."""
    if not session.messages:
        raise NotFoundError(f"There is no session {session.id!r}.")
    last = session.messages[-1]
    answered = last.role == "assistant" and not (last.calls or last.is_unfinished)
    ending = session.turns[-1].ending if session.turns else None
    if (ending and ending.code == "done") or (answered and not session.turns):
        cause = f"The last turn of session {session.id} did not fail, so it is not tried again."
        raise InputError(cause, code="nothing_to_retry")
    return Message("user", CONTINUE, from_babi=True) if answered else None


def _failure(error: BaseException, context: Context, steps: int) -> Error:
    settings, lease = context.settings, context.session.lease
    if isinstance(error, asyncio.CancelledError) and lease and lease.lost:
        error = lease.lost
    if isinstance(error, asyncio.CancelledError):
        code, message = "interrupted", "The turn was interrupted."
    elif isinstance(error, BabiError):
        code, message = error.code, error.message
    else:
        log.debug("A turn failed", exc_info=error)
        code, message = "internal", f"{settings.backend}: {type(error).__name__}: {error}"
    message = well_formed(settings.redactor.redact(message))
    return Error(code, message, steps, context.usage, context.session.id)
