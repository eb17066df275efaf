"""Writes a document for a terminal, or as Markdown."""

import re
import textwrap

from rich.cells import cell_len, chop_cells

from babi_bench.report.formats.document import Block, Diff, Document, Output, Points, Table, Text
from babi_common.text import printable

NARROWEST_TEXT = 14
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
            return _wrap(text, width, "! " * (tone == "warning"))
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
        case Table():
            return _terminal_table(block, width)


def _diff_line(line: str) -> str:
    return printable(line).replace("\n", "\\n").expandtabs(4)


def _wrap(text: str, width: int, lead: str = "") -> str:
    return "\n".join(_fold(one_line(text), width, lead, " " * len(lead)))


def _fold(text: str, width: int, first: str = "", later: str = "") -> list[str]:
    # Chinese text has no spaces to break at, and takes two columns a character.
    room = width - max(len(first), len(later))
    wrapped = textwrap.wrap(text, room, break_on_hyphens=False)
    lines = [part for line in wrapped for part in chop_cells(line, room)]
    return [(later if number else first) + line for number, line in enumerate(lines)]


def _terminal_table(table: Table, width: int) -> str:
    """Wraps the widest text until it fits. If that is not enough, the table goes in two parts."""
    from tabulate import tabulate

    headers = [one_line(header) for header in table.headers]
    rows = [[one_line(cell) for cell in row] for row in table.rows]
    columns = range(len(headers))
    widths = [
        max(1, *map(cell_len, [*headers[column].split(), *(row[column] for row in rows)]))
        for column in columns
    ]
    least = [w if c in table.numeric else min(w, NARROWEST_TEXT) for c, w in enumerate(widths)]
    for column in range(table.keys):  # A name is easier to find whole.
        least[column] = min(widths[column], width // (2 + table.keys))
    room = width - 2 * (len(headers) - 1)
    if sum(least) > room and len(headers) > table.keys + 1:
        middle = (table.keys + len(headers) + 1) // 2
        halves = columns[:middle], [*columns[: table.keys], *columns[middle:]]
        return "\n\n".join(_terminal_table(_part(table, list(half)), width) for half in halves)
    while sum(widths) > room and (loose := [c for c in columns if widths[c] > least[c]]):
        widths[max(loose, key=widths.__getitem__)] -= 1
    for column in columns:  # Headings stay on one line where there is room.
        if sum(widths) - widths[column] + (wanted := cell_len(headers[column])) <= room:
            widths[column] = max(widths[column], wanted)

    # The headings go in as a row, since tabulate would pad them wider than their column.
    folded = [["\n".join(_fold(row[c], widths[c])) for c in columns] for row in [headers, *rows]]
    folded.insert(1, ["-" * widths[column] for column in columns])
    text = tabulate(
        folded,
        tablefmt="plain",
        colalign=["right" if column in table.numeric else "left" for column in columns],
        disable_numparse=True,
    )
    return "\n".join(line.rstrip() for line in text.split("\n"))


def _part(table: Table, columns: list[int]) -> Table:
    numeric = [place for place, column in enumerate(columns) if column in table.numeric]
    return Table(
        [table.headers[column] for column in columns],
        [[row[column] for column in columns] for row in table.rows],
        range(numeric[0], numeric[-1] + 1) if numeric else range(0),
        table.keys,
    )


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
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", body))])
    return f"{_escape(title)}\n\n{fence}{language}\n{body}\n{fence}"


def _escape(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", one_line(text))
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", escaped)
