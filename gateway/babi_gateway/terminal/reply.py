"""The two ways to show a model's text: live on a terminal, or only once it is the answer."""

import textwrap
from functools import partial

from babi_common.text import printable
from babi_gateway.terminal.activity import dim
from babi_gateway.terminal.screen import Screen

TAIL_ROWS = 6


def tail_rows(pieces: list[str], width: int) -> list[str]:
    """The end of a text that is still arriving."""
    text = printable("".join(pieces[-400:])[-TAIL_ROWS * width :])
    # Chinese takes two columns a character.
    wrap = partial(textwrap.wrap, width=width if text.isascii() else max(width // 2, 1))
    rows = [row for line in text.split("\n") for row in wrap(line)]
    return [dim(row) for row in rows[-TAIL_ROWS:]]


class HeldReply:
    """Standard output gets the final answer alone, since what is piped cannot be taken back."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._pieces: list[str] = []

    def add(self, text: str) -> None:
        self._pieces.append(text)

    def live_rows(self) -> list[str]:
        return tail_rows(self._pieces, self._screen.size.columns)

    def end(self) -> None:
        """The reply is complete. Whether it is the answer shows in what comes next."""

    def end_as_remark(self) -> None:
        """The reply led to tool calls, so it is a remark and not the answer."""
        if remark := "".join(self._pieces).strip():
            self._screen.write(printable(remark))
        self._pieces.clear()

    def withdraw(self) -> bool:
        """Drop the reply. True if some of it cannot be wiped from the screen."""
        self._pieces.clear()
        return False

    def abort(self) -> None:
        self._pieces.clear()

    def answer(self, text: str) -> None:
        self._pieces.clear()
        self._screen.write(printable(text).removesuffix("\n"), err=False)


class LiveReply(HeldReply):
    """Markdown on a terminal, block by block."""

    def __init__(self, screen: Screen) -> None:
        from babi_gateway.terminal.markdown import MarkdownStream

        super().__init__(screen)
        self._new_stream = MarkdownStream
        self._markdown = MarkdownStream()
        self._written = False

    def add(self, text: str) -> None:
        super().add(text)
        self._markdown.add(text)

    def live_rows(self) -> list[str]:
        self._write_finished(ended=False)
        rows = self._markdown.preview(*self._screen.size)
        return ["", *rows] if rows else []

    def end(self) -> None:
        self._write_finished(ended=True)
        if self._written:
            self._screen.write("", err=False)
        self._written = False

    def end_as_remark(self) -> None:
        self._pieces.clear()

    def withdraw(self) -> bool:
        written, self._written = self._written, False
        self._pieces.clear()
        self._markdown = self._new_stream()
        return written

    def abort(self) -> None:
        self.end()
        self._pieces.clear()

    def answer(self, text: str) -> None:
        if text.strip() != "".join(self._pieces).strip():  # A hook changed it after it streamed.
            self.add(text)
        self.abort()

    def _write_finished(self, *, ended: bool) -> None:
        for block in self._markdown.take_finished(self._screen.size.columns, ended=ended):
            self._screen.write(f"\n{block}", err=False)
            self._written = True
