"""Writes a document for a terminal, or as Markdown."""

import re
import textwrap

from babi_bench.report.document import Block, Diff, Document, Output, Points, Table, Text
from babi_common.tables import draw_table, wrap
from babi_common.text import fenced, printable

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|:(?=//)|(?<=www)\.")


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def terminal(document: Document, width: int) -> str:
    parts = [_wrap(f"{document.title}: {document.subtitle}", width)]
    parts += [_terminal_block(block, width) for block in document.opening]
    for section in document.sections:
        title = f"== {one_line(section.title)} "
        blocks = [_terminal_block(block, width) for block in section.blocks]
        parts.append(title.ljust(width, "=") + "\n" + "\n\n".join(blocks))
    return "\n\n".join(parts) + "\n"


def _terminal_block(block: Block, width: int) -> str:
    match block:
        case Text(text, tone):
            return _wrap(text, width, "! " if tone == "warning" else "")
        case Points(title, items):
            rows = [_wrap(title, width), *(_wrap(item, width, "- ") for item in items)]
            return "\n".join(filter(None, rows))
        case Diff(title, lines):
            rows = [_wrap(title, width)]
            for line in map(_diff_line, lines):
                rows += _fold(line, width, "  ", "    ")
            return "\n".join(rows)
        case Output(title, text):
            return f"{_wrap(title, width)}\n{textwrap.indent(printable(text), '    ')}".rstrip()
        case Table(headers, rows, numeric, keys):
            cells = [[one_line(cell) for cell in row] for row in [headers, *rows]]
            return draw_table(cells[0], cells[1:], width=width, numeric=numeric, keys=keys)


def _diff_line(line: str) -> str:
    return printable(line).replace("\n", "\\n").expandtabs(4)


def _wrap(text: str, width: int, lead: str = "") -> str:
    return "\n".join(_fold(one_line(text), width, lead, " " * len(lead)))


def _fold(text: str, width: int, first: str = "", later: str = "") -> list[str]:
    lines = wrap(text, width - max(len(first), len(later))) if text.strip() else []
    return [(later if number else first) + line for number, line in enumerate(lines)]


def markdown(document: Document) -> str:
    parts = [f"# {_escape(document.title)}", _escape(document.subtitle)]
    parts += map(_markdown_block, document.opening)
    for section in document.sections:
        parts += [f"## {_escape(section.title)}", *map(_markdown_block, section.blocks)]
    return "\n\n".join(parts) + "\n"


def _markdown_block(block: Block) -> str:
    match block:
        case Text(text, tone):
            return {"headline": "**{}**", "warning": "> {}"}.get(tone, "{}").format(_escape(text))
        case Points(title, items):
            return "\n".join([f"**{_escape(title)}**\n", *(f"- {_escape(i)}" for i in items)])
        case Diff(title, lines):
            return _fenced(title, "\n".join(map(_diff_line, lines)), "diff")
        case Output(title, text):
            return _fenced(title, printable(text), "text")
        case Table(headers, rows, numeric):
            rule = ["--:" if column in numeric else "---" for column in range(len(headers))]
            cells = [[_escape(cell) for cell in row] for row in [headers, *rows]]
            return "\n".join(f"| {' | '.join(row)} |" for row in [cells[0], rule, *cells[1:]])


def _fenced(title: str, body: str, language: str) -> str:
    return f"{_escape(title)}\n\n{fenced(body, language)}"


def _escape(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", one_line(text))
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", escaped)
