"""A report as plain blocks, which each format writes in its own way. All their text is data."""

from dataclasses import dataclass, field


@dataclass
class Text:
    text: str
    tone: str = ""
    """headline, warning or note."""


@dataclass
class Points:
    title: str
    items: list[str]


@dataclass
class Table:
    headers: list[str]
    rows: list[list[str]]
    numeric: range = range(0)
    """The columns that hold figures."""
    keys: int = 1
    """How many columns name a row."""
    tasks: list[list[str]] = field(default_factory=list)
    """For each row, the tasks that its first cell begins with. A page links to each."""
    is_matrix: bool = False
    """Each cell is a short verdict on the contestant of its column."""


@dataclass
class Diff:
    title: str
    lines: list[str]


@dataclass
class Output:
    """Text that is shown complete, and as it is."""

    title: str
    text: str
    bad: bool = False


Block = Text | Points | Table | Diff | Output


@dataclass
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)


@dataclass
class Document:
    title: str
    subtitle: str
    opening: list[Block]
    sections: list[Section]


def limited(table: Table, most: int, rest: str = "The JSON report has {:,} more.") -> list[Block]:
    """The table's first rows, and a line that says what was left out."""
    if not table.rows:
        return []
    left_out = len(table.rows) - most
    table.rows = table.rows[:most]
    return [table, Text(rest.format(left_out), "note")] if left_out > 0 else [table]
