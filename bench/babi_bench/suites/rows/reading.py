"""Reads the rows of a CSV, TSV, JSONL or JSON file. A spreadsheet's cells stay text."""

import csv
import gzip
import re
import zlib
from collections.abc import Collection, Iterator
from functools import lru_cache
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from babi_common.errors import InputError
from babi_common.userfiles import MAX_FILE_BYTES, decode_text, read_text

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".jsonl.gz", ".json")
MAX_ROWS = 200_000
MAX_ROWS_ABOVE_HEADER = 20

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\0"


class Row(NamedTuple):
    number: int
    """As a spreadsheet or an editor shows it. In a JSON list, its place from 1."""
    cells: dict[str, Any]

    def column(self, name: str) -> str | None:
        """The row's own spelling of a column's name."""
        return name if name in self.cells else _spellings(tuple(self.cells)).get(plain_name(name))

    def get(self, name: str) -> Any:
        column = self.column(name)
        return None if column is None else self.cells[column]


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """`Order ID`, `order-id` and `order_id` are one column."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@lru_cache(maxsize=256)
def _spellings(columns: tuple[str, ...]) -> dict[str, str]:
    return {plain_name(column): column for column in columns}


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else msgspec.json.encode(value).decode()


def as_value(cell: Any) -> Any:
    """A cell that is written as JSON, as that value. Any other, such as `007`, stays text."""
    try:
        return msgspec.json.decode(cell) if isinstance(cell, str) else cell
    except (ValueError, RecursionError):
        return cell


def items_of(cell: Any) -> list[str]:
    """The items of a JSON list, or of a text that separates them with `,`, `;` or `|`."""
    if cell is None:
        return []
    found = as_value(cell) if isinstance(cell, str) and cell.startswith("[") else cell
    items = found if isinstance(found, list) else re.split(r"[,;|]", as_text(cell))
    return [text for item in items if (text := as_text(item).strip())]


def read_rows(path: Path, wanted: Collection[str]) -> list[Row]:
    """The `wanted` columns tell a table's header from a title above it."""
    name = path.name.lower()
    if not name.endswith(SUFFIXES):
        advice = " Save the sheet as CSV." if name.endswith((".xlsx", ".xls", ".ods")) else ""
        raise InputError(f"{path}: a file of rows ends in .csv, .tsv, .jsonl or .json.{advice}")
    text = _unpacked(path) if name.endswith(".gz") else read_text(path)
    if name.endswith((".csv", ".tsv")):
        found = _table(path, text, set(map(plain_name, wanted)))
    else:
        found = _json_list(path, text) if name.endswith(".json") else _json_lines(path, text)
    rows = list(islice(found, MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise InputError(f"{path}: holds more than the limit of {MAX_ROWS:,} rows")
    if not rows:
        raise InputError(f"{path}: holds no rows")
    return rows


def _unpacked(path: Path) -> str:
    try:
        with gzip.open(path) as file:
            return decode_text(str(path), file)  # type: ignore[arg-type]
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _records(text: str, delimiter: str, *, strict: bool) -> Iterator[list[str]]:
    reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    for cells in reader:  # Space around several lines may be their indentation.
        yield [cell if "\n" in cell else cell.strip() for cell in cells]


def _find_header(text: str, wanted: set[str], delimiters: str) -> tuple[int, str]:
    """The row and delimiter that give the most wanted columns, or else the first row's."""
    found = [
        (len(wanted & set(map(plain_name, cells))), -number, len(cells), -rank, delimiter)
        for rank, delimiter in enumerate(delimiters)
        for number, cells in enumerate(
            islice(_records(text[:1_000_000], delimiter, strict=False), MAX_ROWS_ABOVE_HEADER), 1
        )
        if any(cells) and not cells[0].startswith("sep=")
    ]
    _, number, width, _, delimiter = max(found, default=(0, 0, 0, 0, ""))
    # With one column, nothing tells which delimiter the author's program would have quoted.
    return -number, delimiter if width > 1 else _NO_DELIMITER


def _table(path: Path, text: str, wanted: set[str]) -> Iterator[Row]:
    csv.field_size_limit(MAX_FILE_BYTES)
    delimiters = "\t" + _DELIMITERS if path.suffix.lower() == ".tsv" else _DELIMITERS
    start, delimiter = _find_header(text, wanted, delimiters)
    header, number = list[str](), 0
    try:
        for number, cells in enumerate(_records(text, delimiter, strict=True), 1):
            if number == start:
                header = cells
                _refuse_repeats(path, header)
            elif header and any(cells) and cells != header:  # Joined files repeat the header.
                if any(cells[len(header) :]):
                    raise InputError(
                        f"{path}: row {number} has more cells than the header. "
                        f"Put double quotes around a cell that holds {delimiter!r}."
                    )
                yield Row(number, {n: cell for n, cell in zip(header, cells, strict=False) if n})
    except csv.Error:
        raise InputError(
            f"{path}: in row {number + 1}, a cell begins with a double quote and does not end "
            'with one. Inside a quoted cell, write a quote twice: "".'
        ) from None


def _refuse_repeats(path: Path, header: list[str]) -> None:
    seen = set()
    for name in filter(None, header):
        if plain_name(name) in seen:
            raise InputError(f"{path}: two columns are named `{name}`")
        seen.add(plain_name(name))


def _json_lines(path: Path, text: str) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.strip().removeprefix("\ufeff"):  # Joined files each bring their mark.
            yield Row(number, _decode(f"{path}:{number}", line, dict[str, Any]))


def _json_list(path: Path, text: str) -> Iterator[Row]:
    data = _decode(str(path), text, Any)
    if isinstance(data, dict):
        lists = [v for v in data.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        data = lists[0] if len(lists) == 1 else data
    if not isinstance(data, list):
        raise InputError(f"{path}: expected a list of objects, one for each row")
    for number, cells in enumerate(data, 1):
        if not isinstance(cells, dict):
            raise InputError(f"{path}: row {number} is not an object")
        yield Row(number, cells)


def _decode(place: str, text: str, kind: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise InputError(f"{place}: {error}") from None
    except RecursionError:
        raise InputError(f"{place}: nested too deeply") from None
