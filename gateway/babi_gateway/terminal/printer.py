"""Shows the events of a turn or a workflow to a person, or as JSON lines to a program."""

import asyncio
import json
import sys
import time
from contextlib import ExitStack, suppress
from typing import Literal, Self

from click import style

from babi_common import events
from babi_common.events import Event
from babi_common.flows.events import FlowStart, FlowStep
from babi_common.text import count, printable
from babi_gateway.terminal import activity
from babi_gateway.terminal.activity import dim, one_line
from babi_gateway.terminal.reply import HeldReply, LiveReply, tail_rows
from babi_gateway.terminal.screen import Screen, can_draw, typing_hidden

Detail = Literal["quiet", "normal", "verbose"]

FRAME_SECONDS = 0.08
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_STEP_MARKS = {
    "done": style("✓", fg="green"),
    "skipped": dim("–"),
    "failed": style("✗", fg="red"),
    "interrupted": style("■", fg="yellow"),
    "retrying": style("↻", fg="yellow"),
}


def printable_json(text: str) -> str:
    """The same JSON value, with the controls escaped that JSON lets through."""
    return text if printable(text) == text else json.dumps(json.loads(text))


def print_json(line: bytes) -> None:
    if sys.stdout is not None:
        sys.stdout.buffer.write(printable_json(line.decode()).encode() + b"\n")
        sys.stdout.buffer.flush()


class Printer:
    """Call it with each event. Inside `with printer:` a terminal also shows what is under way.

    The answer goes to standard output and all else to standard error. To show several agents at
    once, wrap each one's events in a `WorkerEvent` with its name.
    """

    def __init__(
        self,
        detail: Detail = "normal",
        *,
        json_answer: bool = False,
        name_session: bool = True,
        screen: Screen | None = None,
    ) -> None:
        self.screen = screen or Screen()
        self.ended = False
        self._detail = detail
        self._json_answer = json_answer
        self._name_session = name_session
        live = self.screen.live and can_draw(sys.stdout) and not json_answer and detail != "quiet"
        self._reply = (LiveReply if live else HeldReply)(self.screen)
        self._reasoning: list[str] = []
        self._running: dict[tuple[str, str], str] = {}
        self._output: dict[tuple[str, str], list[str]] = {}
        self._turn: events.TurnStart | None = None
        self._has_unanswered = False
        self._started = time.monotonic()
        self._next_frame: asyncio.TimerHandle | None = None
        self._held = ExitStack()

    def __enter__(self) -> Self:
        if self.screen.live and self._detail != "quiet":
            self._held.enter_context(typing_hidden())
            self._draw()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_drawing()
        self._held.close()

    def __call__(self, event: Event) -> None:
        match event:
            case events.Token(text):
                self._end_reasoning()
                self._reply.add(text)
            case events.Reasoning(text):
                self._reasoning.append(text)
            case events.Step():
                self._end_reasoning()
                self._reply.end()
                self._has_unanswered = False
            case events.UserMessage(text, attachments):
                self._end_reasoning()
                self._reply.end()
                self._end_remark()
                self.log(*activity.message_lines(text, attachments))
                self._has_unanswered = True
            case events.TurnStart():
                self._turn, self._started = event, time.monotonic()
            case events.Retry():
                self._reasoning.clear()
                if self._reply.withdraw():
                    self.log(activity.warning("↑ The unfinished reply above is withdrawn."))
                self._show_activity(event)
            case events.Done() | events.Error():
                self._finish(event)
            case events.ToolCall():
                self._end_remark()
                self._show_activity(event)
            case _:
                self._show_activity(event)

    def _end_remark(self) -> None:
        if self._detail == "quiet":
            self._reply.withdraw()
        self._reply.end_as_remark()

    def _show_activity(self, event: Event, label: str = "", session_id: str = "") -> None:
        lines = []
        match event:
            case events.WorkerEvent(agent, worker_id, inner):
                self._show_activity(inner, label + dim(f"[{one_line(agent, 40)}] "), worker_id)
            case events.ToolCall():
                title = activity.call_title(event)
                self._running[session_id, event.id] = label + title
                if not self.screen.live:
                    self.log(f"→ {label}{title}")
            case events.CommandOutput():
                key = session_id, event.id
                self._output[key] = activity.live_lines(self._output.get(key, []), event)
            case events.ToolResult():
                self._output.pop((session_id, event.id), None)
                title = self._running.pop((session_id, event.id), label + one_line(event.name))
                self.log(*activity.result_lines(title, event, full=self._detail == "verbose"))
            case events.Todos(todos):
                lines = activity.todo_lines(todos)
            case events.Retry(reason, model, wait):
                when = f" in {wait:.0f} s" if wait >= 1 else ""
                again = f" Trying {model} again{when}." if model else ""
                lines = [activity.warning(f"↻ {one_line(reason).rstrip('.')}.{again}")]
            case events.Notice(message):
                lines = [activity.warning(f"! {message}")]
            case events.TurnStart():
                lines = [dim(f"started on {event.backend}: {one_line(event.prompt, 80)}")]
            case events.Done():
                lines = [dim(f"done in {count(event.steps, 'step')}")]
            case events.Error():
                lines = [activity.failure(event.message)]
        self.log(*(label + line for line in lines))

    def _finish(self, outcome: events.Outcome) -> None:
        self.ended = True
        self._stop_drawing()
        self._reasoning.clear()
        self._running.clear()
        if isinstance(outcome, events.Error):
            self._reply.abort()
            stopped = outcome.code == "interrupted"
            self.screen.write((activity.warning if stopped else activity.failure)(outcome.message))
            if self._has_unanswered:
                self.log(dim("Your last message is kept. The model reads it with your next one."))
        elif self._json_answer:
            self._reply.withdraw()
            print_json(outcome.text.encode())
        else:
            self._reply.answer(outcome.text)
        if self._turn:
            facts = [
                self._turn.backend,
                getattr(outcome, "model", "") or self._turn.model,
                count(outcome.steps, "step"),
                activity.tokens(outcome.usage),
                f"{time.monotonic() - self._started:.1f} s",
            ]
            if self._name_session:
                facts.append(f"session {self._turn.session_id}")
            self.log(dim(" · ".join(facts)))

    def _end_reasoning(self) -> None:
        if self._reasoning and self._detail == "verbose":
            self.log(dim("".join(self._reasoning).strip()))
        self._reasoning.clear()

    def log(self, *lines: str) -> None:
        """Write printable lines among the activity."""
        if lines and self._detail != "quiet":
            self.screen.write("\n".join(lines))

    def warn(self, message: str) -> None:
        """For what must be said even with `--quiet`."""
        self.screen.write(activity.warning(f"! {message}"))

    def _draw(self) -> None:
        seconds = time.monotonic() - self._started
        spinner = style(_SPINNER[int(seconds / FRAME_SECONDS) % len(_SPINNER)], fg="cyan")
        with suppress(OSError):  # The terminal is gone, and its hang-up will stop the turn.
            rows = tail_rows(self._reasoning, self.screen.size.columns) + self._reply.live_rows()
            for key, title in self._running.items():
                lines = [line.expandtabs() for line in self._output.get(key, ()) if line]
                rows += [f"{spinner} {title}", *(f"    {dim(line[:500])}" for line in lines)]
            doing = "Thinking" if self._reasoning else "Working"
            lead = " " if self._running else spinner
            status = dim(f"{doing}, {seconds:.0f} s. {self.screen.stop_hint}")
            self.screen.show([*rows, f"{lead} {status}"])
            self._next_frame = asyncio.get_running_loop().call_later(FRAME_SECONDS, self._draw)

    def _stop_drawing(self) -> None:
        if self._next_frame:
            self._next_frame.cancel()
        with suppress(OSError):
            self.screen.show([])


class JsonPrinter(Printer):
    """Every event on standard output, one a line."""

    def __init__(self) -> None:
        super().__init__("quiet", json_answer=True)
        self._early: list[Event] | None = []
        """Warnings that wait for the first event."""

    def __call__(self, event: Event) -> None:
        self.ended = isinstance(event, events.Outcome)
        early, self._early = self._early or (), None
        for each in (*early, event) if self.ended else (event, *early):
            print_json(each.to_json())

    def warn(self, message: str) -> None:
        if self.ended:
            super().warn(message)
        elif self._early is None:
            self(events.Notice(message))
        else:
            self._early.append(events.Notice(message))


class FlowPrinter(Printer):
    """A live row for each running step, and a line for each that ends."""

    def __call__(self, event: events.Event) -> None:
        match event:
            case FlowStart(run_id, steps):
                self.log(dim(f"Run {run_id}: {count(len(steps), 'step')}"))
            case FlowStep():
                self._show_step(event)
            case events.WorkerEvent(event=events.TurnStart() as turn):
                facts = dim(f"{turn.backend} · {turn.model}")
                self._running["", event.agent] = f"{_title(event.agent)} {facts}"
            case events.WorkerEvent(event=events.Done() | events.Error()):
                self._running.pop(("", event.agent), None)  # The step's own line reports it.
            case events.Done(steps=calls, usage=usage):
                super().__call__(event)
                used = activity.tokens(usage, has_calls=calls > 0)
                self.log(dim(f"{count(calls, 'model call')} · {used}"))
            case events.Error(session_id=run_id) if run_id:
                super().__call__(event)
                self.screen.write(dim(f"Finished steps are kept: babi flow --resume {run_id}"))
            case _:
                super().__call__(event)

    def _show_step(self, step: FlowStep) -> None:
        title = _title(step.name) + (dim(f" (round {step.round})") if step.round else "")
        if step.state in ("waiting", "running"):
            self._running["", step.name] = f"{title} {dim(step.state)}"
            if not self.screen.live:
                self.log(f"→ {title} {step.state}")
            return
        self._running.pop(("", step.name), None)
        if step.restored:
            note = f"{step.state} before"
        elif step.state == "done":
            note = f"{step.seconds:.1f} s: {one_line(step.output, 60)}"
        else:
            note = ": ".join(filter(None, [step.state, one_line(step.reason)]))
        self.log(f"{_STEP_MARKS[step.state]} {title} {dim(note)}")


def _title(name: str) -> str:
    return style(one_line(name), bold=True)
