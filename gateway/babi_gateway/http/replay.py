"""A stored session as the events that its turns had, with a reply's tokens joined into one."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from babi_common.attachments import attachment_names, typed_prompt
from babi_common.errors import NotFoundError
from babi_common.events import (
    Done,
    Error,
    Event,
    Outcome,
    Reasoning,
    Step,
    Token,
    ToolCall,
    ToolResult,
    TurnStart,
    Usage,
    UserMessage,
    WorkerEvent,
)
from babi_common.messages import Call, Message
from babi_common.session.records import Ending, Note, TurnRecord
from babi_common.session.store import Session, Store

LOST = "The process that ran this stopped before it ended. Every finished step is kept."


class TurnMark(Event, tag="turn"):
    """This turn's events follow, from its first. Drop any that you have of it."""

    number: int
    place: int | None
    """The `turn` that undo and diff take. Null for a turn from before they existed."""
    is_retry: bool
    """It has no prompt, and continues the turn before."""
    attachments: list[str]
    """The names of the files that came with its prompt."""
    image_count: int
    """How many of those are images."""


@dataclass
class StoredTurn:
    number: int
    """From 1."""
    record: TurnRecord
    start: int
    end: int
    """Its part of the transcript."""
    notes: list[Note] = field(default_factory=list)
    place: int | None = None
    """In the session's `turns`, from 1. Turns of format 1 are not there."""
    is_running: bool = False

    def prompt(self, session: Session) -> Message:
        """Empty for a retry."""
        record = self.record
        return Message("user") if record.is_retry else session.messages[record.first_message]

    def head(self, session: Session) -> TurnMark:
        prompt = self.prompt(session)
        attached = attachment_names(prompt), len(prompt.images)
        return TurnMark(self.number, self.place, self.record.is_retry, *attached)


async def read_turns(store: Store, session_id: str) -> tuple[Session, list[StoredTurn]]:
    """A turn that has no ending and is not running was lost with its process."""
    session, is_running = await store.load(session_id), False
    while session.turns:
        last = session.turns[-1]
        is_running = (await store.leases.live([session_id])).get(session_id) == last.id
        if is_running or last.ending:
            break
        session = await store.load(session_id)  # It may have ended between the two reads.
        if session.turns[-1:] == [last]:
            break
    turns = _split(session)
    turns[-1].is_running = is_running
    return session, turns


def _split(session: Session) -> list[StoredTurn]:
    messages, notes = session.messages, defaultdict(list)
    for note in session.notes:
        notes[note.turn].append(note)
    unrecorded = session.turns[0].first_message if session.turns else len(messages)
    starts = [at for at in range(unrecorded) if at == 0 or messages[at].role == "user"]
    turns = [
        StoredTurn(number, _record_of_format_1(messages[start:end], start), start, end)
        for number, (start, end) in enumerate(
            zip(starts, [*starts[1:], unrecorded], strict=False), 1
        )
    ]
    for index, record in enumerate(session.turns):
        start = record.first_message
        if turns:
            # It began by closing the calls that a lost turn had left open.
            while not turns[-1].record.ending and messages[start - 1].state == "interrupted":
                start -= 1
            turns[-1].end = start
        turns.append(
            StoredTurn(len(turns) + 1, record, start, len(messages), notes[index], index + 1)
        )
    return turns


def _record_of_format_1(messages: list[Message], start: int) -> TurnRecord:
    replies = [message for message in messages if message.role == "assistant"]
    last = replies[-1] if replies else Message("assistant")
    said = ("unknown", "This turn ended without an answer. The cause was not stored.")
    if last is messages[-1] and not last.calls:
        said = ("done", "")
    usage = sum((reply.usage or Usage() for reply in replies), Usage())
    return TurnRecord(start, 0, last.backend, last.model, Ending(*said, 0, len(replies), usage))


def failure(session: Session, turn: StoredTurn) -> Error | None:
    """For a lost turn, without its steps and usage, which `replay` counts."""
    if (ending := turn.record.ending) is None:
        return None if turn.is_running else Error("lost", LOST, session_id=session.id)
    if ending.code == "done":
        return None
    return Error(ending.code, ending.message, ending.steps, ending.usage, session.id)


async def replay(store: Store, session: Session, turn: StoredTurn) -> list[Any]:
    """Its events, with its workers'. What was added after its end follows its `done` or `error`."""
    record, messages = turn.record, session.messages
    prompt = typed_prompt(turn.prompt(session))
    about = record.backend, record.model, record.provider, prompt, session.parent_id
    events = _Events([TurnStart(session.id, *about)], session)
    notes = defaultdict(list)
    for note in turn.notes:
        notes[note.position].append(note.event)
    end = min(record.message_count or turn.end, turn.end)
    for position in range(turn.start, end + 1):
        for noted in notes[position]:
            await events.add_note(store, noted)
        if position < end and (record.is_retry or position != record.first_message):
            events.add_message(messages[position])
    if error := failure(session, turn):
        events.announce(len(events.unannounced))
        counted = {} if record.ending else {"steps": events.steps, "usage": events.usage}
        events.all.append(msgspec.structs.replace(error, **counted))
    elif ending := record.ending:
        answer = messages[end - 1]
        events.all.append(
            Done(answer.content, ending.steps, ending.usage, session.id, answer.model)
        )
    for message in messages[end : turn.end]:
        events.add_message(message)
    return events.all


@dataclass
class _Events:
    all: list[Any]
    session: Session
    steps: int = 0
    usage: Usage = field(default_factory=Usage)
    unannounced: list[Call] = field(default_factory=list)
    unanswered: set[str] = field(default_factory=set)

    def announce(self, count: int) -> None:
        for call in self.unannounced[:count]:
            self.all.append(ToolCall(call.id, call.name, msgspec.json.decode(call.arguments)))
            self.unanswered.add(call.id)
        del self.unannounced[:count]

    def add_message(self, message: Message) -> None:
        if message.is_unfinished:
            self.all.append(Token(message.content))
        elif message.role == "assistant":
            self.steps, self.usage = (
                self.steps + 1,
                self.usage + (usage := message.usage or Usage()),
            )
            self.all += [
                d for d in (Reasoning(message.reasoning), Token(message.content)) if d.text
            ]
            finish = "tool_calls" if message.calls else "stop"
            self.all.append(Step(self.steps, message.model, finish, usage, 0.0))
            self.unannounced += message.calls
        elif message.role == "tool":
            self._add_result(message)
        else:
            said = typed_prompt(message), attachment_names(message)
            self.all.append(UserMessage(*said, message.from_babi))

    def _add_result(self, result: Message) -> None:
        if result.call_id not in self.unanswered:
            if not self.unannounced:  # A lost turn made the call.
                calls = (call for message in self.session.messages for call in message.calls)
                self.unannounced = [call for call in calls if call.id == result.call_id][-1:]
            ids = [call.id for call in self.unannounced]
            self.announce(ids.index(result.call_id) + 1 if result.call_id in ids else 0)
        self.unanswered.discard(result.call_id)
        what = result.call_id, result.tool_name, result.state or "success", result.content
        self.all.append(ToolResult(*what, 0.0, result.display or {}))

    async def add_note(self, store: Store, event: dict[str, Any]) -> None:
        if event["type"] in ("approval_request", "worker") and not self.unanswered:
            self.announce(1)
        if event["type"] != "worker":
            self.all.append(event)
            return
        with suppress(NotFoundError):  # Its parent was stopped before it stored its prompt.
            worker, turns = await read_turns(store, event["session_id"])
            for own in await replay(store, worker, turns[0]):
                self.all.append(WorkerEvent(event["agent"], worker.id, own))
                if isinstance(own, Outcome):
                    self.usage += own.usage
