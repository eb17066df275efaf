"""Runs a reply's tool calls: strictly parsed, permitted, in a safe order, each stored once."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec

from babi_common.agent.arguments import as_used, corrected
from babi_common.agent.context import (
    Arguments,
    Context,
    RunningCall,
    Tool,
    ToolOutput,
    current_call,
)
from babi_common.agent.hooks import Hooks, Stop
from babi_common.agent.permissions import authorize
from babi_common.agent.repeats import Repeats
from babi_common.agent.retries import retrying
from babi_common.errors import BabiError, DeniedError, StorageError, ToolError, did_you_mean
from babi_common.events import NOT_RUN, STOPPED, ToolCall, ToolResult
from babi_common.messages import INVALID_ARGUMENTS, Call, Message
from babi_common.redaction import MARK, Redactor
from babi_common.text import well_formed

Execute = Callable[[Arguments], Awaitable[ToolOutput]]
"""Has a framework run a tool, whose function must be `Dispatcher.call`."""
Show = Callable[[ToolResult], None]

MAX_OUTPUT = 60_000
"""A backstop in characters. Built-in tools page their own output below it."""

OUTCOME_UNKNOWN = (
    "This call was interrupted and its outcome is unknown: it may have run in full, in part or "
    "not at all. Check before you repeat it."
)

_SOUNDS_LIKE_AN_EDIT = re.compile("edit|write|patch|replace|create", re.IGNORECASE)


class Dispatcher:
    def __init__(self, context: Context, hooks: Hooks) -> None:
        self._context = context
        self._hooks = hooks
        self.repeats = Repeats()
        self._calls: dict[str, Call] = {}
        self._tools: dict[str, Tool] = {}
        self._waits_for: dict[str, list[asyncio.Event]] = {}
        self._finished: dict[str, asyncio.Event] = {}
        self._results: dict[str, Message] = {}
        self._unshown: dict[str, ToolResult] = {}
        """A call that ran is shown as finished only once a crash cannot lose its result."""

    def accept(self, calls: tuple[Call, ...], offered: dict[str, Tool]) -> None:
        """Plan a reply's calls: reads overlap, and writes are exclusive.

        A call that cannot run is answered here, since some frameworks would never hand it over.
        """
        self._calls = {call.id: call for call in calls}
        self._tools, self._results, self._waits_for, self._finished = offered, {}, {}, {}
        self._running = {call.id: RunningCall(call.id, has_started=False) for call in calls}
        self._context.state["running calls"] = self._running
        self.repeats.next_reply()
        last_write: list[asyncio.Event] = []
        since_write: list[asyncio.Event] = []
        for call in calls:
            finished = self._finished[call.id] = asyncio.Event()
            if refusal := self._refusal(call):
                _announce(self._context, call)
                self._finish(call, msgspec.json.decode(call.arguments), refusal)
            elif offered[call.name].read_only:
                self._waits_for[call.id] = last_write
                since_write.append(finished)
            else:
                self._waits_for[call.id] = last_write + since_write
                last_write, since_write = [finished], []

    async def run(self, call_id: str, execute: Execute | None = None) -> Message:
        if call_id not in self._results:
            for earlier in self._waits_for[call_id]:
                await earlier.wait()
            await self._run(self._calls[call_id], execute)
            try:
                await self._context.session.save()
            finally:
                if event := self._unshown.pop(call_id, None):
                    self._context.emit(event)
        self._finished[call_id].set()  # Only now, so that no later write runs before it is stored.
        return self._results[call_id]

    async def call(self, name: str, arguments: Arguments) -> ToolOutput:
        """Run a tool's own function. Its failure is a result, for the model to read."""
        tool = self._tools[name]
        try:
            output = await retrying(lambda: tool.run(self._context, arguments), safe=tool.read_only)
        except DeniedError as error:
            return ToolOutput(error.message, state="denied")
        except StorageError:
            raise
        except ToolError as error:
            return ToolOutput(f"Error: {error.message}", state="error")
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # A tool that awaits a cancelled task of its own has failed. The turn continues.
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            return ToolOutput(f"Error: {type(error).__name__}: {error}", state="error")
        return ToolOutput(output) if isinstance(output, str) else output

    def _refusal(self, call: Call) -> ToolOutput | None:
        if call.name not in self._tools:
            known = call.name in self._context.tools
            problem = "is not available now" if known else "does not exist"
            hint = "" if known else did_you_mean(call.name, self._tools)
            text = f"The tool {call.name} {problem}.{hint} The tools are: {', '.join(self._tools)}."
            return ToolOutput(text, state="denied" if known else "error")
        if call.arguments.startswith(f'{{"{INVALID_ARGUMENTS}"'):
            return ToolOutput(
                "Nothing was run: the arguments were cut off or are not a valid JSON object. "
                "Send the complete call again. If it was long, do the work in smaller calls.",
                state="error",
            )
        return None

    async def _run(self, call: Call, execute: Execute | None) -> None:
        context, tool, seconds = self._context, self._tools[call.name], 0.0
        (call, arguments), redactor = as_used(call, tool), context.settings.redactor
        try:
            arguments = await self._hooks.apply("before_tool", call, value=arguments)
            arguments = corrected(arguments, tool.parameters)  # A hook may have changed them.
            _announce(context, call, arguments)
            if not tool.read_only:
                await redactor.refresh()  # The call may move or delete a file of secrets.
                _refuse_blanks(redactor, arguments)
                if not tool.edits and (edit := self._failed_edit_before(call)):
                    text = f"Not run: an earlier {edit} call in this reply failed. Fix that first."
                    skipped = ToolOutput(text, state="denied")
                    self._results[call.id] = _add_result(context, call, skipped)
                    return
            await authorize(context, tool, arguments)
            async with context.around_change(context, tool, arguments):
                started = time.perf_counter()
                output = await self._execute(call, arguments, execute)
                seconds = time.perf_counter() - started
                await redactor.refresh()
                if output.state != "denied":
                    text = await self._hooks.apply("after_tool", call, value=output.text)
                    output = output if text is output.text else replace(output, text=text)
        except (Stop, DeniedError) as refusal:
            _announce(context, call)
            output = ToolOutput(refusal.message, state="denied")
        except ToolError as error:  # The preview for an approval found that the call would fail.
            output = ToolOutput(f"Error: {error.message}", state="error")
        self._finish(call, arguments, output, seconds, partial(self._unshown.__setitem__, call.id))

    async def _execute(
        self, call: Call, arguments: Arguments, execute: Execute | None
    ) -> ToolOutput:
        running = self._running[call.id]
        running.has_started = True
        current_call.set(running)
        try:
            return await (execute(arguments) if execute else self.call(call.name, arguments))
        except asyncio.CancelledError:
            if text := running.output_so_far:
                running.output_so_far = None  # It is stored only if the hooks have seen it.
                with suppress(BabiError):
                    running.output_so_far = await self._hooks.apply("after_tool", call, value=text)
            raise

    def _failed_edit_before(self, call: Call) -> str | None:
        """Its tool's name. A test or a commit that followed would act on half of a change."""
        for earlier in self._calls.values():
            if earlier.id == call.id:
                break
            tool, result = self._tools.get(earlier.name), self._results.get(earlier.id)
            edits = tool.edits if tool else _SOUNDS_LIKE_AN_EDIT.search(earlier.name)
            if edits and result and result.state != "success":
                return earlier.name
        return None

    def _finish(
        self,
        call: Call,
        arguments: Arguments,
        output: ToolOutput,
        seconds: float = 0,
        show: Show | None = None,
    ) -> None:
        warning = self.repeats.record(call.name, self._tools.get(call.name), arguments, output)
        if output.state != "denied" and self._running[call.id].has_started:
            warning += self._context.note_on_call(self._context, self._tools[call.name], arguments)
        self._results[call.id] = _add_result(self._context, call, output, seconds, warning, show)


def close_open_calls(context: Context) -> None:
    """Answer the last reply's calls that a crash or an interrupt left without a result."""
    answered = set()
    for message in reversed(context.session.messages):
        if message.role != "tool":
            for call in message.calls:
                if call.id not in answered:
                    _announce(context, call)
                    text = _interruption(context.state.get("running calls", {}).get(call.id))
                    _add_result(context, call, ToolOutput(text, state="interrupted"))
            return
        answered.add(message.call_id)


def _interruption(call: RunningCall | None) -> str:
    """After a crash, nothing is known of a call."""
    if call and not call.has_started:
        return NOT_RUN
    if call and call.output_so_far is not None:
        return f"{STOPPED}\n{call.output_so_far.rstrip() or '(no output)'}"
    return OUTCOME_UNKNOWN


def _announce(context: Context, call: Call, arguments: Arguments | None = None) -> None:
    """Each call has one `tool_call` event in a turn, before its result."""
    announced = context.state.setdefault("announced calls", set())
    if call.id not in announced:
        announced.add(call.id)
        given = msgspec.json.decode(call.arguments) if arguments is None else arguments
        context.emit(ToolCall(call.id, call.name, given))


def _add_result(
    context: Context,
    call: Call,
    output: ToolOutput,
    seconds: float = 0,
    warning: str = "",
    show: Show | None = None,
) -> Message:
    redactor = context.settings.redactor
    text, display = redactor.blank(output.text) or "(no output)", redactor.blank(output.display)
    if len(text) > MAX_OUTPUT:
        text = (
            f"{text[:MAX_OUTPUT]}\n[Cut: {len(text) - MAX_OUTPUT:,} more characters. "
            "Ask for a smaller part to see the rest.]"
        )
    text = (text if text.isascii() else well_formed(text)) + warning
    result = Message("tool", text, call_id=call.id, tool_name=call.name, state=output.state)
    result.display, result.images = display or None, output.images
    context.session.messages.append(result)
    context.provenance.results.append((call, result))
    (show or context.emit)(ToolResult(call.id, call.name, output.state, text, seconds, display))
    return result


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
