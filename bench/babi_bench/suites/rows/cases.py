"""A file of rows as a suite by itself: a `prompt` column, and any `expected`, `id` and `tags`."""

from pathlib import Path

from babi_bench.suites.rows.reading import Row, as_text, items_of
from babi_bench.suites.task import PLAIN_ANSWER, Task, is_name
from babi_common.errors import InputError, did_you_mean
from babi_common.text import shortened

COLUMNS = ("prompt", "expected", "id", "name", "tags", "tag")


def tasks_of_rows(path: Path, rows: list[Row]) -> list[Task]:
    is_checked = any(row.column("expected") for row in rows)
    if not is_checked:
        _refuse_near_misses(path, rows[0])
    return [
        Task(
            name=name,
            prompts=(_required(path, row, "prompt"),),
            tags=tuple(dict.fromkeys(items_of(row.get("tags") or row.get("tag")))),
            checks=_checks(path, row) if is_checked else (),
            script=PLAIN_ANSWER,
            row=row.cells,
        )
        for name, row in zip(_names(path, rows), rows, strict=True)
    ]


def _checks(path: Path, row: Row) -> tuple[dict[str, str], ...]:
    whole, listed = _required(path, row, "expected"), row.get("expected")
    texts = items_of(listed) if isinstance(listed, list) else [whole.strip()]
    if not texts:
        raise InputError(f"{path}: row {row.number} has nothing in `expected`.")
    return tuple({"answer_contains": text} for text in texts)


def _required(path: Path, row: Row, name: str) -> str:
    if row.column(name) is None:
        columns = shortened(", ".join(row.cells), 300)
        raise InputError(
            f"{path}: row {row.number} has no column `{name}`. It has: {columns}. Rename one, or "
            f"write a suite with `each: {path.name}`."
        )
    if name == "prompt" and isinstance(row.get(name), list | dict):
        raise InputError(f"{path}: in row {row.number}, `prompt` is not text.")
    if not (text := as_text(row.get(name))).strip():
        raise InputError(
            f"{path}: row {row.number} has nothing in `{name}`. Fill the cell, or remove the row."
        )
    return text


def _refuse_near_misses(path: Path, row: Row) -> None:
    """The run would otherwise check nothing."""
    for column in row.cells:
        if row.column("prompt") and (
            "expect" in column.lower() or did_you_mean(column, ["expected"])
        ):
            raise InputError(
                f"{path}: to check the column `{column}`, name it `expected`, or write a suite "
                f"with `each: {path.name}`."
            )


def _names(path: Path, rows: list[Row]) -> list[str]:
    for column in ("id", "name"):
        names = [as_text(row.get(column)) for row in rows]
        if len(set(names)) == len(names) and all(map(is_name, names)):
            return names
    return numbered(path.name.partition(".")[0], len(rows))


def numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}-{number}" for number in range(1, count + 1)]
