"""The line that stays open below a running turn: Enter steers the turn, and Esc stops it."""

import asyncio
import os
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import Condition, has_completions, has_focus
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import FormattedTextControl, HSplit, Window
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output

from babi_common.agent.steering import Steering
from babi_common.attachments import typed_prompt
from babi_common.errors import BabiError
from babi_common.tasks import uninterrupted
from babi_gateway.terminal import slash
from babi_gateway.terminal.activity import dim, failure, one_line, warning
from babi_gateway.terminal.editor import Editor, editing_keys
from babi_gateway.terminal.mentions import mentioned_files
from babi_gateway.terminal.screen import ESCAPE_SECONDS, Screen, echo, read_each_key

QUIET_SECONDS = 1.0
"""A question waits this long after the last key."""
NOTICE_SECONDS = 0.4
"""And this long after its subject is shown, since a person may be just about to type."""
WAITING_ROWS = 3
MENU_ROWS = 6


class SteeringLine(Screen):
    """A screen whose live rows the line's editor draws. Output is written once a frame."""

    stop_hint = "Esc stops."

    def __init__(self, chat: slash.ChatState, editor: Editor, for_later: deque[str]) -> None:
        """`for_later` gets commands, and messages that came too late for the turn."""
        super().__init__()
        self._for_later = for_later
        self._chat, self._editor = chat, editor
        self._rows: Sequence[str] = ()
        self._unwritten: list[tuple[str, bool]] = []
        self._typed: asyncio.Queue[str] = asyncio.Queue()
        self._reading: asyncio.Task[None] | None = None
        self._interrupt: Callable[[], object] = lambda: None
        self._holds_draft = False
        self._is_stopping = False
        self._last_key = 0.0

        # Without asking where the cursor is: output moves it before the terminal has answered.
        term, colors = os.environ.get("TERM"), ColorDepth.from_env()
        output = Vt100_Output.from_pty(sys.stdout, term, colors, enable_bell=False)
        output.enable_cpr = False
        self._session = editor.new_session(self._keys(), output=output, erase_when_done=True)
        hint: StyleAndTextTuples = [("class:hint", "Type to steer")]
        self._session.placeholder = lambda: hint if self._steering else ""
        self._app = app = self._session.app
        above = Window(FormattedTextControl(self._fragments), dont_extend_height=True)
        app.layout.container = HSplit([above, app.layout.container])
        app.ttimeoutlen = app.timeoutlen = ESCAPE_SECONDS
        app.key_processor.before_key_press += self._note_key

    @asynccontextmanager
    async def open(self, interrupt: Callable[[], object]) -> AsyncIterator[None]:
        self._interrupt, self._is_stopping, self._last_key = interrupt, False, 0.0
        sending = asyncio.create_task(self._keep_sending())
        self._start_reading()
        try:
            yield
        finally:
            await self._stop_reading()
            await self._typed.join()
            sending.cancel()

    def take_back(self) -> None:
        """Before the user stops the turn. What it has not read returns to the line."""
        self._is_stopping = True
        if self._steering:
            self._put_back(*map(typed_prompt, self._steering.take()))

    @asynccontextmanager
    async def asking(self, subject: str) -> AsyncIterator[None]:
        """Keys belong to the message until it is sent or cleared, so that none is an answer."""
        with self.paused():
            self._write(subject, err=True)
            self._draw([])
            await asyncio.sleep(NOTICE_SECONDS)
            while (text := self._session.default_buffer.text.strip()) or self._was_key_recent:
                self._draw([warning("To answer, first send this or clear it.")] if text else [])
                await asyncio.sleep(0.05)
            await self._stop_reading()
            try:
                yield
            finally:
                self._start_reading()

    def pass_on(self, text: str) -> bool:
        self._typed.put_nowait(text)
        return True

    @property
    def _was_key_recent(self) -> bool:
        return time.monotonic() - self._last_key < QUIET_SECONDS

    @property
    def _steering(self) -> Steering | None:
        running = self._chat.runner.running.get(self._chat.session_id)
        return running.steering if running else None

    def _note_key(self, _: object) -> None:
        self._last_key = time.monotonic()

    def _keys(self) -> KeyBindings:
        keys, is_focused = editing_keys(self._enter), has_focus(DEFAULT_BUFFER)
        is_empty = Condition(lambda: not self._session.default_buffer.text)

        def stop(_: object) -> None:
            self.take_back()
            self._interrupt()

        keys.add("escape", filter=is_focused & ~has_completions)(stop)
        keys.add("escape", filter=has_completions)(lambda e: e.current_buffer.cancel_completion())
        keys.add("c-c", filter=is_focused)(stop)
        keys.add("c-d", filter=is_focused & is_empty)(lambda _: self._typed.put_nowait("/exit"))
        return keys

    def _enter(self, buffer: Buffer) -> None:
        if buffer.text.strip():
            self._typed.put_nowait(buffer.text)
            buffer.reset(append_to_history=True)

    async def _keep_sending(self) -> None:
        """One at a time, so that a message with a large file keeps its place."""
        while True:
            text = await self._typed.get()
            try:
                if self._is_stopping or slash.is_command(text) or not await self._steer(text):
                    self._for_later.append(text)
            except BabiError as error:
                self.write(failure(error.message))
                self._put_back(text)
            finally:
                self._typed.task_done()

    async def _steer(self, text: str) -> bool:
        chat = self._chat
        paths, problems = mentioned_files(chat.settings, text)
        taken = await chat.runner.steer(chat.session_id, text.strip(), paths)
        for problem in problems if taken else ():
            self.write(problem)
        return taken

    def _put_back(self, *texts: str) -> None:
        buffer, editor = self._session.default_buffer, self._editor
        if self._holds_draft:
            editor.draft = buffer.document
        editor.put_back(*texts)
        if self._holds_draft:
            buffer.document = editor.draft

    def _start_reading(self) -> None:
        self._rows = ()
        self._reading = asyncio.create_task(self._read())

    async def _read(self) -> None:
        def begin() -> None:
            # The editor turns signals off, but Ctrl-C must work while the event loop is blocked.
            asyncio.get_running_loop().call_soon(read_each_key)

        self._holds_draft = True
        try:
            with suppress(EOFError, OSError):  # The terminal is gone, and its hang-up will follow.
                await self._session.prompt_async(
                    default=self._editor.draft,
                    pre_run=begin,
                    handle_sigint=False,
                    set_exception_handler=False,
                )
        finally:
            self._editor.draft, self._holds_draft = self._session.default_buffer.document, False

    async def _stop_reading(self) -> None:
        if reading := self._reading:
            self._reading = None
            reading.cancel()
            await uninterrupted(asyncio.wait([reading]))
        with suppress(OSError):
            self._flush()

    def _write(self, text: str, *, err: bool) -> None:
        self._unwritten.append((text, err))
        if not self._reading:
            self._flush()

    def _draw(self, rows: Sequence[str]) -> None:
        self._rows = rows
        self._flush()
        self._app.invalidate()

    def _flush(self) -> None:
        if self._unwritten and self._app.is_running:
            self._app.renderer.erase()
        unwritten, self._unwritten = self._unwritten, []
        for text, err in unwritten:
            echo(text, err=err)

    def _fragments(self) -> StyleAndTextTuples:
        steering = self._steering.waiting if self._steering else ()
        waiting = [f"Next step: {one_line(typed_prompt(message))}" for message in steering]
        waiting += [f"After this turn: {one_line(text)}" for text in self._for_later]
        rows = [*self._rows, *map(dim, waiting[-WAITING_ROWS:])]
        typed = self._session.default_buffer
        needed = MENU_ROWS if typed.complete_state else typed.document.line_count + 1
        rows = rows[-max(self.size.lines - needed - 1, 1) :]
        return [fragment for row in rows for fragment in (("", "\n"), *_parsed(row))][1:]


@lru_cache(maxsize=256)
def _parsed(row: str) -> StyleAndTextTuples:
    return to_formatted_text(ANSI(row.expandtabs()))
