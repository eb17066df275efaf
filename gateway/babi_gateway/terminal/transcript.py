"""A stored session, shown as it happened or written out."""

import json
import sys
import time

import msgspec

from babi_common.attachments import attachment_names, typed_prompt
from babi_common.events import ToolCall, ToolResult
from babi_common.messages import Call, Message
from babi_common.session.history import in_call_order
from babi_common.session.records import SessionInfo
from babi_common.session.store import Session
from babi_common.text import count, fenced, printable
from babi_gateway.terminal import activity
from babi_gateway.terminal.printer import printable_json
from babi_gateway.terminal.screen import Screen, can_draw, echo

EXPORT_VERSION = 1


def show_session(session: Session, *, last: int | None = None, verbose: bool = False) -> None:
    calls = {call.id: call for message in session.messages for call in message.calls}
    answered = {message.call_id for message in session.messages}
    shown = in_call_order(session.messages)[-(last or 0) :]
    lines = []
    if earlier := len(session.messages) - len(shown):
        lines.append(activity.dim(f"… {count(earlier, 'earlier message')}"))
    for message in shown:
        if message.from_babi:
            lines += ["", activity.dim(message.content)]
        elif message.role == "user":
            prompt = message.content if verbose else typed_prompt(message)
            lines += ["", *activity.message_lines(prompt, attachment_names(message))]
        elif message.role == "assistant":
            if verbose and message.reasoning:
                lines.append(activity.dim(message.reasoning.strip()))
            if message.content.strip():
                lines += ["", _rendered(message.content), *([""] if message.calls else [])]
            if message.is_unfinished:
                lines.append(activity.warning("■ This reply was interrupted."))
            unanswered = [call for call in message.calls if call.id not in answered]
            lines += [f"→ {_title(call)} (no result)" for call in unanswered]
        else:
            state, display = message.state or "success", message.display or {}
            result = ToolResult("", message.tool_name, state, message.content, 0, display)
            lines += activity.result_lines(_title(calls[message.call_id]), result, full=verbose)
    if session.state.todos:
        lines += ["", *activity.todo_lines(session.state.todos)]
    echo("\n".join(lines).lstrip("\n"))


def to_json(info: SessionInfo, session: Session) -> str:
    export = {"version": EXPORT_VERSION, **msgspec.structs.asdict(info)}
    export |= {"state": session.state, "messages": session.messages, "turns": session.turns}
    export["notes"] = session.notes
    return printable_json(msgspec.json.encode(export).decode())


def to_markdown(info: SessionInfo, session: Session) -> str:
    began = time.strftime("%Y-%m-%d %H:%M %z", time.localtime(info.created))
    parts = [f"# Session `{info.id}`", _fenced(f"Workspace: {info.workspace}\nBegan: {began}")]
    for message in in_call_order(session.messages):
        parts += _markdown_parts(message)
    return printable("\n\n".join(parts))


def _markdown_parts(message: Message) -> list[str]:
    # All in fences, so that no viewer runs a model's HTML or fetches its images.
    if message.role == "user":
        return ["## Babi" if message.from_babi else "## User", _fenced(message.content)]
    if message.role == "tool":
        return ["### Result", _fenced(f"{message.tool_name}: {message.state}\n{message.content}")]
    parts = ["## Assistant (interrupted)" if message.is_unfinished else "## Assistant"]
    if message.content:
        parts.append(_fenced(message.content, "markdown"))
    for call in message.calls:
        parts += ["### Call", _fenced(f"{call.name} {call.arguments}")]
    return parts


def _fenced(text: str, language: str = "text") -> str:
    return fenced(text.rstrip(), language)


def _title(call: Call) -> str:
    return activity.call_title(ToolCall(call.id, call.name, json.loads(call.arguments)))


def _rendered(text: str) -> str:
    if not can_draw(sys.stdout):
        return printable(text.strip("\n"))
    from babi_gateway.terminal.markdown import render

    return render(text, Screen().size.columns)
