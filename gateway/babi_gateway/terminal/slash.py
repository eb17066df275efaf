"""A chat's state, and the slash commands that show and change it."""

import asyncio
import math
import re
import signal
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from click import style

from babi_bench.runs.prices import Prices
from babi_common import undo
from babi_common.backends import backend_names
from babi_common.errors import InputError, did_you_mean
from babi_common.events import Usage
from babi_common.features import skills
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.runner import Runner
from babi_common.session.records import ContextUse, SessionState
from babi_common.session.store import Session, new_id
from babi_common.settings import Settings
from babi_common.tables import draw_table
from babi_common.tasks import cancel_once
from babi_common.text import count, printable
from babi_gateway.terminal import activity, changes
from babi_gateway.terminal.activity import dim, one_line
from babi_gateway.terminal.calls import Requests, SentRequest
from babi_gateway.terminal.printer import Detail, Printer
from babi_gateway.terminal.screen import Screen, echo
from babi_gateway.terminal.signals import StoppedError, on_stop
from babi_gateway.terminal.transcript import show_session

RECAP_MESSAGES = 6
LISTED_REQUESTS = 20
KEYS = {
    "Enter": "Send. During a turn, the model reads it at the next step.",
    "Esc": "Stop the turn.",
    "@PATH": "Attach a file, an image or a document.",
    "Alt+Enter, Ctrl-J": "Start a new line. So does Enter after a \\.",
    "Up, Ctrl-R": "Recall or search earlier messages.",
    "Tab": "Complete a command or a path.",
    "Ctrl-X Ctrl-E": "Write the message in $EDITOR.",
    "Ctrl-C": "Stop the turn, or clear the line.",
    "Ctrl-D": "Leave.",
}

_COMMAND = re.compile(r"/([A-Za-z]+)(?:\s+(.*))?", re.DOTALL)


@dataclass
class ChatState:
    runner: Runner
    settings: Settings
    session_id: str
    requests: Requests
    prices: Prices
    verbose: bool = False
    planning: bool = False
    at_terminal: bool = False
    screen: Screen = field(default_factory=Screen)

    @property
    def model(self) -> str:
        return resolve_endpoint(self.settings).full_name

    async def stored(self) -> Session | None:
        """None until the session has its first message."""
        return await self.runner.store.find(self.session_id)

    async def state(self) -> SessionState:
        session = await self.stored()
        return session.state if session else SessionState()

    async def figures(self) -> list[str]:
        """How full the context is, and what this chat has cost, once there is something to say."""
        use = (await self.state()).context_use
        return list(filter(None, [f"context {_share(use)}" if use else "", self.cost]))

    @property
    def cost(self) -> str:
        return self.requests.cost(self.prices)

    def end_on(self, signals: list[int]) -> None:
        """Raises for those that end the chat. At a terminal, Ctrl-C only stops the work."""
        if set(signals) - {signal.SIGINT if self.at_terminal else None}:
            raise StoppedError

    def printer(self) -> Printer:
        detail: Detail = "verbose" if self.verbose else "normal"
        return Printer(detail, name_session=False, screen=self.screen)


@dataclass(frozen=True)
class Command:
    run: Callable[[ChatState, str], Awaitable[str | None]]
    """Text that it returns is sent as the next message."""
    argument: str
    help: str


def is_command(typed: str) -> bool:
    return bool(_COMMAND.fullmatch(typed))


async def interpret(chat: ChatState, typed: str) -> str | None:
    """The message to send, if there is one. A path such as /etc/hosts is not a command."""
    if not (found := _COMMAND.fullmatch(typed)):
        return typed.strip() or None
    name, argument = found[1].lower(), (found[2] or "").strip()
    if name not in COMMANDS:
        raise InputError(
            f"There is no command /{name}.{did_you_mean(name, COMMANDS)} /help lists them. "
            "To send this as a message, start it with a space."
        )
    if argument and not COMMANDS[name].argument:
        raise InputError(f"/{name} takes nothing after it.")
    return await COMMANDS[name].run(chat, argument)


async def recap(chat: ChatState) -> None:
    """Show where a session stands, and use its mode."""
    if session := await chat.stored():
        chat.planning = session.state.planning
        show_session(session, last=RECAP_MESSAGES)


def _table(rows: Iterable[tuple[str, str]]) -> None:
    for line in draw_table((), [[one_line(cell) for cell in row] for row in rows]).splitlines():
        name, gap, about = line.partition("  ")
        echo(f"  {style(name, fg='cyan')}{gap}{about}")


async def _backend(chat: ChatState, name: str) -> None:
    if name:
        await chat.runner.ready(name)
        chat.settings = chat.settings.replace(backend=name)
    others = ", ".join(other for other in backend_names() if other != chat.settings.backend)
    echo(dim(f"The backend is {chat.settings.backend}. The others are {others}."))


async def _model(chat: ChatState, name: str) -> None:
    resolve_endpoint(chat.settings, name)  # Raises before the chat has changed.
    chat.settings = chat.settings.replace(model=name or None)
    echo(dim(f"The model is {chat.model}."))


async def _plan(chat: ChatState, request: str) -> str | None:
    switch = {"": not chat.planning, "on": True, "off": False}.get(request.lower())
    chat.planning = switch is not False
    on = "on: nothing is changed until you approve a plan"
    echo(dim(f"Plan mode is {on if chat.planning else 'off'}."))
    return request if switch is None else None


async def _skills(chat: ChatState, _: str) -> None:
    found, in_use = skills.load_skills(chat.settings), (await chat.state()).skills
    _table(
        (skill.name, ("(in use) " if skill.name in in_use else "") + skill.description)
        for skill in found.items
    )
    for problem in found.problems:
        echo(activity.warning(f"! {problem}"))
    if not found.items:
        echo(dim("There are no skills. `babi skills add` installs one."))


async def _todos(chat: ChatState, _: str) -> None:
    echo("\n".join(activity.todo_lines((await chat.state()).todos)) or dim("There are no todos."))


async def _usage(chat: ChatState, _: str) -> None:
    session = await chat.stored()
    by_model: dict[str, list[Usage]] = defaultdict(list)
    for message in session.messages if session else ():
        if message.usage:
            by_model[f"{message.model} on {message.backend}"].append(message.usage)
    rows = [
        (name, f"{count(len(calls), 'step')}, {activity.tokens(sum(calls, Usage()))}")
        for name, calls in by_model.items()
    ]
    echo(dim(f"Session {chat.session_id}"))
    _table(rows)
    if use := session and session.state.context_use:
        echo(dim(f"Context: about {use.tokens:,} of {use.limit:,} tokens ({_share(use)})"))
    used = activity.tokens(chat.requests.usage, has_calls=bool(chat.cost))
    total = ", ".join(filter(None, [used, chat.cost]))
    echo(dim(f"Since this chat began, with workers and summaries: {total}"))


def _share(use: ContextUse) -> str:
    return f"{math.ceil(100 * use.tokens / use.limit)}%"


async def _compact(chat: ChatState, focus: str) -> None:
    before, printer = (await chat.state()).context_use, chat.printer()
    compact = partial(chat.runner.compact, settings=chat.settings, on_model_call=chat.requests)
    work = asyncio.ensure_future(compact(chat.session_id, focus))
    stop = partial(cancel_once, work)
    listening = chat.runner.bus.listen(lambda _, event: printer(event), chat.session_id)
    with on_stop(stop) as signals, printer, listening:
        async with chat.screen.open(stop):
            await asyncio.wait([work])
    chat.end_on(signals)
    if work.cancelled():
        echo(activity.warning("The summary was interrupted."))
        return
    was = f", from {before.tokens:,}" if before else ""
    echo(dim(f"The context now has about {work.result().tokens:,} tokens{was}."))
    if chat.verbose:
        echo(printable((await chat.state()).window.summary))


async def _requests(chat: ChatState, which: str) -> None:
    if not (kept := chat.requests.latest):
        raise InputError("This chat has sent no request yet.")
    if not which:
        _table((str(sent.number), _about(sent)) for sent in list(kept)[-LISTED_REQUESTS:])
        echo(dim("`/requests NUMBER` or `/requests last` shows one as it was sent."))
        return
    by_name = {str(sent.number): sent for sent in kept} | {"last": kept[-1]}
    if not (sent := by_name.get(which.lower())):
        raise InputError(f"Give `last`, or a number from {kept[0].number} to {kept[-1].number}.")
    echo(dim(f"Request {sent.number}: {_about(sent)}"))
    echo(printable(sent.to_text()))


def _about(sent: SentRequest) -> str:
    call, endpoint = sent.call, sent.call.endpoint
    unused = "refused" if call.was_refused else "no count of tokens"
    facts = [
        time.strftime("%H:%M:%S", time.localtime(sent.time)),
        sent.worker,
        f"{endpoint.model} at {endpoint.host} ({endpoint.protocol})",
        activity.tokens(call.usage) if call.usage else unused,
    ]
    return " · ".join(filter(None, facts))


async def _clear(chat: ChatState, _: str) -> None:
    way_back = f" `/resume {chat.session_id}` goes back." if await chat.stored() else ""
    chat.session_id = new_id()
    echo(dim(f"This is a new session.{way_back}"))


async def _resume(chat: ChatState, session_id: str) -> None:
    store, workspace = chat.runner.store, chat.settings.workspace
    if not session_id:
        found = await store.sessions(workspace, limit=15)
        _table((info.id, info.title) for info in found)
        echo(dim("`/resume ID` continues one." if found else "This workspace has no sessions yet."))
        return
    if (own := (await store.info(session_id)).workspace) != str(workspace):
        raise InputError(f"That session works in {own}. Run `babi chat --session {session_id}`.")
    chat.session_id = session_id
    await recap(chat)


async def _undo(chat: ChatState, _: str) -> None:
    await _require_stored(chat)
    changes.show_undone(await undo.undo(chat.runner, chat.session_id), "/redo")


async def _redo(chat: ChatState, _: str) -> None:
    await _require_stored(chat)
    changes.show_undone(await undo.redo(chat.runner, chat.session_id))


async def _diff(chat: ChatState, turn: str) -> None:
    if not re.fullmatch(r"[0-9]{0,9}", turn):
        raise InputError("/diff takes a turn's number, or nothing.")
    await _require_stored(chat)
    number = int(turn) if turn else None
    changes.show_diff(await undo.turn_diff(chat.runner, chat.session_id, number))


async def _require_stored(chat: ChatState) -> None:
    if not await chat.stored():
        raise InputError("This session has no turns yet. /resume lists earlier sessions.")


async def _verbose(chat: ChatState, _: str) -> None:
    chat.verbose = not chat.verbose
    echo(dim(f"Reasoning and tool output are {'shown in full' if chat.verbose else 'cut short'}."))


async def _help(_chat: ChatState, _: str) -> None:
    commands = [(f"/{name} {command.argument}", command.help) for name, command in COMMANDS.items()]
    _table([*commands, ("", ""), *KEYS.items()])


async def _exit(_chat: ChatState, _: str) -> None:
    raise EOFError


COMMANDS = {
    "backend": Command(_backend, "[NAME]", "Show or change the backend. The session continues."),
    "model": Command(_model, "[NAME]", "Show or change the model: NAME or NAME@PROVIDER."),
    "plan": Command(_plan, "[REQUEST]", "Turn plan mode on or off, or plan this request."),
    "diff": Command(_diff, "[TURN]", "Show what the last turn, or this one, changed in files."),
    "undo": Command(_undo, "", "Take back the last turn's changes to files."),
    "redo": Command(_redo, "", "Take back the last /undo."),
    "skills": Command(_skills, "", "List the skills."),
    "todos": Command(_todos, "", "Show the todo list."),
    "usage": Command(_usage, "", "Show the tokens used, how full the context is, and the cost."),
    "compact": Command(_compact, "[FOCUS]", "Summarise the session now, to free the context."),
    "requests": Command(_requests, "[N]", "List the requests to the model, or show one."),
    "clear": Command(_clear, "", "Start a new session. The old one is kept."),
    "resume": Command(_resume, "[ID]", "List this workspace's sessions, or continue one."),
    "verbose": Command(_verbose, "", "Show or hide reasoning and full tool output."),
    "help": Command(_help, "", "Show this."),
    "exit": Command(_exit, "", "Leave."),
    "quit": Command(_exit, "", "Leave."),
}
