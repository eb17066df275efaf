"""Markdown as it streams: finished blocks are rendered once, and only the last is redrawn."""

import io
import re
from contextlib import suppress
from itertools import pairwise

import pygments
from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments.formatters.terminal import TerminalFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Heading, Markdown, TableElement
from rich.table import Table
from rich.theme import Theme

from babi_common.text import printable
from babi_gateway.terminal.activity import dim

MAX_STYLED = 20_000
"""A longer block, in characters, is shown as it was written."""
PREVIEW_LENGTH = 3_000


def _parser() -> MarkdownIt:
    # Links and HTML stay as written: nothing is hidden, and an entity cannot become a control.
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    return parser.disable(["link", "image", "autolink", "reference", "entity", "lheading"])


_PARSER = _parser()
_BLOCK_PARSER = _parser().disable("inline")
_THEME = Theme({"markdown.code": "cyan", "markdown.h1": "bold underline", "markdown.h2": "bold"})
_PADDING = re.compile(r"(?<! ) +((?:\x1b\[0m)?)$", re.MULTILINE)


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                for column in table.columns:
                    column.overflow = "fold"  # By default a long word is cut short.
            yield table


class _Markdown(Markdown):
    elements = Markdown.elements | {"heading_open": _Heading, "table_open": _Table}


class MarkdownStream:
    def __init__(self) -> None:
        self._pending = ""
        self._arrived: list[str] = []
        self._parsed_length = 0
        self._previewed: tuple[str, int, list[str]] = ("", 0, [])

    def add(self, text: str) -> None:
        self._arrived.append(text)

    def take_finished(self, width: int, *, ended: bool = False) -> list[str]:
        """The blocks that no more text can change, rendered. Each is given once."""
        self._pending += "".join(self._arrived)
        self._arrived.clear()
        # A long block is parsed again only once it has grown by a share, which keeps time linear.
        growth = len(self._pending) - self._parsed_length
        if not ended and growth <= (self._parsed_length - PREVIEW_LENGTH) // 8:
            return []
        text = self._pending.replace("\r\n", "\n")
        complete = len(text) if ended else text.rfind("\n") + 1
        blocks = _split(printable(text[:complete]))
        still_open = blocks.pop() if blocks and not ended else ""
        self._pending = still_open + text[complete:]
        self._parsed_length = len(self._pending)
        return [_render(block, width) for block in blocks if block.strip()]

    def preview(self, width: int, height: int) -> list[str]:
        """The rows of the block in progress, or of as much of its end as a screen holds."""
        text = "\n".join(self._pending[-PREVIEW_LENGTH:].split("\n")[-height:])
        if text != self._pending and (fence := re.match(r"(```|~~~).{0,80}\n", self._pending)):
            text = fence[0] + text
        if self._previewed[:2] != (text, width):
            blocks = [_render(block, width) for block in _split(printable(text)) if block.strip()]
            self._previewed = text, width, "\n\n".join(blocks).split("\n") if blocks else []
        return self._previewed[2]


def render(text: str, width: int) -> str:
    stream = MarkdownStream()
    stream.add(text)
    return "\n\n".join(stream.take_finished(width, ended=True))


def _split(text: str) -> list[str]:
    """The text, cut where each top-level block after the first begins."""
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    starts = [token.map[0] for token in _BLOCK_PARSER.parse(text) if token.map and not token.level]
    cuts = [0, *starts[1:], len(lines)]
    return ["".join(lines[start:end]) for start, end in pairwise(cuts)]


def _render(block: str, width: int) -> str:
    if len(block) > MAX_STYLED:
        return block.strip("\n")
    tokens = _PARSER.parse(block)
    if len(tokens) == 1 and tokens[0].type == "fence":
        return _code(tokens[0])
    if max((token.level for token in tokens), default=0) >= min(width // 5, 16):
        return block.strip("\n")  # Nested so deep that the parser or the indent would drop text.
    for token in tokens:
        for child in token.children or ():
            if child.type == "softbreak":
                child.type = "hardbreak"
            elif child.markup == "__":  # Far more often `__init__.py` than bold.
                child.type, child.tag, child.content = "text", "", "__"
    markdown = _Markdown("", code_theme="ansi_dark", hyperlinks=False)
    markdown.parsed = tokens
    output = io.StringIO()
    Console(
        file=output, width=width, force_terminal=True, color_system="standard", theme=_THEME
    ).print(markdown)
    return _PADDING.sub(r"\1", output.getvalue()).strip("\n")


def _code(fence: Token) -> str:
    """Highlighted, but neither padded nor wrapped, so that it can be copied as it is."""
    language = fence.info.strip().partition(" ")[0]
    code = fence.content
    with suppress(ClassNotFound):
        if language:
            lexer = get_lexer_by_name(language, stripnl=False)
            code = pygments.highlight(code, lexer, TerminalFormatter(bg="dark"))
    return "\n".join([dim(f"```{language}"), code.removesuffix("\n"), dim("```")])
