"""Draws a table for a terminal. Any text is safe in a cell, and wide characters stay aligned."""

import textwrap
from collections.abc import Container, Iterable, Sequence

from rich.cells import cell_len, chop_cells

from babi_common.text import printable

MIN_TEXT_WIDTH = 14
GAP = 2


def draw_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    width: int | None = None,
    numeric: Container[int] = (),
    keys: int = 1,
) -> str:
    """`headers` may be empty. The `numeric` columns are aligned right, and are never wrapped.

    With `width`, the headers are underlined and the widest text is wrapped until the table fits.
    If that is not enough, it is drawn in parts, each of which repeats the first `keys` columns.
    """
    from tabulate import tabulate  # Slow to import.

    cells = [[_clean(cell) for cell in row] for row in [headers, *rows] if row]
    if not cells:
        return ""
    columns = range(len(cells[0]))
    if width is not None:
        widths = _fit(cells, bool(headers), width, numeric, keys)
        if sum(widths) + GAP * (len(columns) - 1) > width and len(columns) > keys + 1:
            middle = (keys + len(columns) + 1) // 2
            return "\n\n".join(
                draw_table(
                    [headers[c] for c in part] if headers else (),
                    [[row[c] for c in part] for row in cells[1 if headers else 0 :]],
                    width=width,
                    numeric=[place for place, c in enumerate(part) if c in numeric],
                    keys=keys,
                )
                for part in (columns[:middle], [*columns[:keys], *columns[middle:]])
            )
        cells = [["\n".join(wrap(row[c], widths[c])) for c in columns] for row in cells]
        if headers:
            cells.insert(1, ["-" * each for each in widths])
    # The headers go in as a row, since tabulate would pad them wider than their column.
    text = tabulate(
        cells,
        tablefmt="plain",
        colalign=["right" if column in numeric else "left" for column in columns],
        disable_numparse=True,
        preserve_whitespace=True,
    )
    return "\n".join(line.rstrip() for line in text.split("\n"))


def wrap(text: str, width: int) -> list[str]:
    """Lines of at most `width` columns. Chinese text has no spaces, and two columns a character."""
    return [
        part
        for line in text.split("\n")
        for wrapped in textwrap.wrap(line, width, break_on_hyphens=False) or [""]
        for part in chop_cells(wrapped, width) or [""]
    ]


def _clean(cell: str) -> str:
    return "\n".join(printable(cell).expandtabs(4).splitlines())


def _fit(
    cells: list[list[str]], has_headers: bool, width: int, numeric: Container[int], keys: int
) -> list[int]:
    """Each column's width. Together they are over `width` only if none can be narrower."""
    headers, rows = (cells[0], cells[1:]) if has_headers else ([""] * len(cells[0]), cells)
    room, widths, least = width - GAP * (len(headers) - 1), [], []
    for column, header in enumerate(headers):
        lines = [*header.split(), *(line for row in rows for line in row[column].split("\n"))]
        widest = min(max([1, *map(cell_len, lines)]), width)
        limit = widest if column in numeric else MIN_TEXT_WIDTH
        widths.append(widest)
        least.append(min(widest, max(width // (2 + keys), 2) if column < keys else limit))
    while sum(widths) > room and (loose := [c for c, w in enumerate(widths) if w > least[c]]):
        widths[max(loose, key=widths.__getitem__)] -= 1
    for column, header in enumerate(headers):  # A header stays on one line where there is room.
        if sum(widths) - widths[column] + cell_len(header) <= room:
            widths[column] = max(widths[column], cell_len(header))
    return widths
