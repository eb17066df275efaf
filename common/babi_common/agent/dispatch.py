"""Runs a reply's tool calls: strictly parsed, permitted, in a safe order, each stored once."""

import asyncio
import time
from typing import Any

import msgspec

from babi_common.agent.context import Context
from babi_common.agent.hooks import Hooks, Stop
from babi_common.agent.permissions import authorize
from babi_common.errors import DeniedError, StorageError, ToolError, did_you_mean
from babi_common.events import ToolCall, ToolResult, ToolState
from babi_common.messages import INVALID_ARGUMENTS, Call, Message
from babi_common.redaction import MARK, Redactor
from babi_common.text import well_formed
from babi_common.tools.definition import Arguments, Tool, ToolOutput

MAX_OUTPUT = 60_000
"""A backstop in characters. Built-in tools page their own output below it."""

OUTCOME_UNKNOWN = (
    "This call was interrupted and its outcome is unknown: it may have run in full, in part or "
    "not at all. Check before you repeat it."
)


class Dispatcher:
    def __init__(self, context: Context, hooks: Hooks) -> None:
        self._context = context
        self._hooks = hooks
        self._calls: dict[str, Call] = {}
        self._tools: dict[str, Tool] = {}
        self._waits_for: dict[str, list[asyncio.Event]] = {}
        self._finished: dict[str, asyncio.Event] = {}
        self._results: dict[str, Message] = {}
        self._announced: set[str] = set()

    def accept(self, calls: tuple[Call, ...], offered: dict[str, Tool]) -> None:
        """Plan a reply's calls: reads overlap, and a write has the floor to itself.

        A call that cannot run is answered here, since some frameworks would never hand it over.
        """
        self._calls = {call.id: call for call in calls}
        self._tools, self._results, self._waits_for, self._finished = offered, {}, {}, {}
        self._announced = set()
        last_write: list[asyncio.Event] = []
        since_write: list[asyncio.Event] = []
        for call in calls:
            finished = self._finished[call.id] = asyncio.Event()
            if refusal := self._refusal(call):
                self._record(call, *refusal)
            elif offered[call.name].read_only:
                self._waits_for[call.id] = last_write
                since_write.append(finished)
            else:
                self._waits_for[call.id] = last_write + since_write
                last_write, since_write = [finished], []

    async def run(self, call_id: str) -> Message:
        if call_id not in self._results:
            for earlier in self._waits_for[call_id]:
                await earlier.wait()
            await self._run(self._calls[call_id])
        return self._results[call_id]

    def close_open_calls(self) -> None:
        """Answer the last reply's calls that a crash or an interrupt left without a result."""
        answered = set()
        for message in reversed(self._context.session.messages):
            if message.role != "tool":
                for call in message.calls:
                    if call.id not in answered:
                        self._record(call, "interrupted", ToolOutput(OUTCOME_UNKNOWN))
                return
            answered.add(message.call_id)

    def _refusal(self, call: Call) -> tuple[ToolState, ToolOutput] | None:
        if call.name not in self._tools:
            known = call.name in self._context.tools
            problem = "is not available now" if known else "does not exist"
            hint = "" if known else did_you_mean(call.name, self._tools)
            text = f"The tool {call.name} {problem}.{hint} The tools are: {', '.join(self._tools)}."
            return "denied" if known else "error", ToolOutput(text)
        if call.arguments.startswith(f'{{"{INVALID_ARGUMENTS}"'):
            return "error", ToolOutput(
                "Nothing was run: the arguments were cut off or are not a valid JSON object. "
                "Send the whole call again. If it was long, do the work in smaller calls."
            )
        return None

    async def _run(self, call: Call) -> None:
        context, tool = self._context, self._tools[call.name]
        arguments, redactor = msgspec.json.decode(call.arguments), context.settings.redactor
        try:
            arguments = await self._hooks.apply("before_tool", call, value=arguments)
            self._announce(call, arguments)
            if not tool.read_only:
                await redactor.refresh()  # The call may move or delete a file of secrets.
                _refuse_blanks(redactor, arguments)
            await authorize(context, tool, arguments)
            started = time.perf_counter()
            state, output = await _attempt(tool, context, arguments)
            seconds = time.perf_counter() - started
            await redactor.refresh()
            text = await self._hooks.apply("after_tool", call, value=output.text)
        except (Stop, DeniedError) as refusal:
            self._record(call, "denied", ToolOutput(refusal.message))
        else:
            self._record(call, state, ToolOutput(text, output.display), seconds)

    def _announce(self, call: Call, arguments: dict[str, Any]) -> None:
        self._announced.add(call.id)
        self._context.emit(ToolCall(call.id, call.name, arguments))

    def _record(self, call: Call, state: ToolState, output: ToolOutput, seconds: float = 0) -> None:
        if call.id not in self._announced:
            self._announce(call, msgspec.json.decode(call.arguments))
        redactor = self._context.settings.redactor
        text, display = redactor.blank(output.text) or "(no output)", redactor.blank(output.display)
        if len(text) > MAX_OUTPUT:
            text = (
                f"{text[:MAX_OUTPUT]}\n[Cut: {len(text) - MAX_OUTPUT:,} more characters. "
                "Ask for a smaller part to see the rest.]"
            )
        text = text if text.isascii() else well_formed(text)
        result = Message("tool", text, call_id=call.id, tool_name=call.name, state=state)
        result.display = display or None
        self._context.session.append(result)
        self._context.provenance.results.append((call, result))
        self._results[call.id] = result
        self._context.emit(ToolResult(call.id, call.name, state, text, seconds, display))
        if finished := self._finished.get(call.id):
            finished.set()


def _refuse_blanks(redactor: Redactor, value: object) -> None:
    """A model that writes back what it read would put the blank in place of the secret."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _refuse_blanks(redactor, item)
    elif isinstance(value, str) and (blank := redactor.written_back(value)):
        raise DeniedError(
            f"Nothing was run: in `{blank}`, {MARK} only stands for a secret that you are not "
            "shown, which a file would lose. Use edit_file on the text on either side of it, or "
            "have a command copy the line."
        )


async def _attempt(
    tool: Tool, context: Context, arguments: Arguments
) -> tuple[ToolState, ToolOutput]:
    try:
        output = await tool.run(context, arguments)
    except (DeniedError, StorageError):
        raise
    except ToolError as error:
        return "error", ToolOutput(f"Error: {error.message}")
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        # A tool that awaits a cancelled task of its own has failed; the turn is not interrupted.
        if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
            raise
        return "error", ToolOutput(f"Error: {type(error).__name__}: {error}")
    return "success", ToolOutput(output) if isinstance(output, str) else output


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0
