"""Fills a task, as its author wrote it, with a row's values.

The task is analysed once, so a row costs only the texts that have a `{{ }}`.
"""

import re
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from babi_bench.suites.rows import escaping
from babi_bench.suites.rows.commands import shell
from babi_bench.suites.rows.escaping import MARK, Escape, Language
from babi_bench.suites.rows.reading import Row, as_text, as_value, items_of
from babi_common.errors import BabiError, did_you_mean
from babi_common.text import shortened

if TYPE_CHECKING:
    from babi_common.flows.templates import Template

Place = tuple[str | int, ...]
Fill = Callable[[Row], Any]

_SLOT = re.compile(r"\{\{(?!\{)(.{1,500}?)\}\}")
_SAFE = re.compile(r"\s*\|\s*safe$")
_LITERAL = "For two literal braces, write {{ '{{' }}."
_NUMBERS = (
    "timeout",
    "max_steps",
    "max_tool_calls",
    "max_tokens",
    "max_turns",
    "min_score",
    "times",
)
_LISTS = ("turns", "tags", "tool_order", "files_unchanged", "trust")
_OTHER_CODE = re.compile(
    r"(.*/)?Makefile|.*\.([cm]?[jt]sx?|rb|pl|php|lua|go|rs|java|kt|cs|c|cc|cpp|h|swift|sql|awk|mk|R)"
)


class FillError(Exception):
    def __init__(self, cause: str, place: Place) -> None:
        self.cause, self.place = cause, place


class _Slot:
    """What is inside `{{ }}`: a column's name, or else a Jinja expression, as in a workflow."""

    def __init__(self, written: str, source: str = "") -> None:
        self.name = _SAFE.sub("", written.strip())
        self.is_code = self.name != written.strip() or self.name in ("'{{'", '"{{"')
        self.has_default = bool(re.search(r"\|\s*default\b", self.name))
        self._source = source or f"{{{{ {self.name} }}}}"

    @cached_property
    def _template(self) -> "Template":
        return _jinja(self._source)

    @cached_property
    def _as_json(self) -> "Template":
        return _jinja(f"{{{{ ({self.name}) | tojson }}}}")

    def value(self, row: Row, *, typed: bool = False) -> Any:
        """Raises ValueError."""
        if (column := row.column(self.name)) is not None:
            return row.cells[column]
        is_name = bool(re.fullmatch(r"[\w -]+", self.name))
        try:
            if self.name.isidentifier() and self.name != "row":
                raise _missing(self.name, row)
            columns = {name: row.column(name) for name in sorted(self._template.variables)}
            absent = [name for name, own in columns.items() if own is None and name != "row"]
            if absent and not re.search(r"\b(default|defined)\b", self._source):
                raise _missing(self.name if is_name else absent[0], row)
            values = {name: row.cells[own] for name, own in columns.items() if own is not None}
            text = (self._as_json if typed else self._template).render({"row": row.cells} | values)
        except BabiError as error:
            if is_name and error.code != "template":
                raise _missing(self.name, row) from None
            written = shortened(self._source, 80)
            raise ValueError(f"cannot fill `{written}`: {error.message}. {_LITERAL}") from None
        return as_value(text) if typed else text


def _jinja(source: str) -> "Template":
    from babi_common.flows.templates import prompt_template

    return prompt_template(source)


def _missing(name: str, row: Row) -> ValueError:
    hint = did_you_mean(name, row.cells) or f" It has: {shortened(', '.join(row.cells), 300)}."
    return ValueError(f"has no column `{name}`.{hint}")


class Form:
    """A task with slots. Its methods raise `FillError`."""

    def __init__(self, task: dict[str, Any]) -> None:
        self.names: set[str] = set()
        """Every word that may be the name of a column."""
        self._task = task
        self._fill = self._compile(task, ())

    def fill(self, row: Row) -> dict[str, Any]:
        """A task or a check that is not for this row has only `if: false`."""
        return dict(self._fill(row) if self._fill else self._task)

    def _compile(self, value: Any, place: Place) -> Fill | None:
        """None for a value that no row changes."""
        if isinstance(value, str):
            return self._text(value, place, self._language(place, value))
        if isinstance(value, list):
            return self._list(value, place)
        if not isinstance(value, dict):
            return None
        if "if" in value and (not place or (place[0] == "checks" and len(place) == 2)):
            return self._conditional(value, place)
        return self._mapping(value, place)

    def _list(self, items: list[Any], place: Place) -> Fill | None:
        fills = [(self._compile(item, (*place, at)), item) for at, item in enumerate(items)]
        if not any(fill for fill, _ in fills):
            return None
        if place == ("tags",):
            return lambda row: [t for f, item in fills for t in (items_of(f(row)) if f else [item])]
        return lambda row: [fill(row) if fill else item for fill, item in fills]

    def _mapping(self, mapping: dict[Any, Any], place: Place) -> Fill | None:
        has_paths = place in (("files",), ("check_files",))
        language = escaping.PATH if has_paths else escaping.TEXT
        fills = []
        for key, item in mapping.items():
            is_open = isinstance(key, str) and (has_paths or _is_data((*place, key)))
            name = self._text(key, place, language, is_key=True) if is_open else None
            fills.append((name, key, self._compile(item, (*place, key)), item))
        if not any(name or fill for name, _, fill, _ in fills):
            return None

        def filled(row: Row) -> dict[Any, Any]:
            found = {n(row) if n else key: f(row) if f else item for n, key, f, item in fills}
            if len(found) < len(fills):
                raise FillError("gives two keys the same name", place)
            return found

        return filled

    def _conditional(self, mapping: dict[Any, Any], place: Place) -> Fill:
        rest = {key: item for key, item in mapping.items() if key != "if"}
        slot = _SLOT.fullmatch(str(mapping["if"]).strip())
        condition = self._text(slot[0], (*place, "if"), escaping.TEXT) if slot else None
        if not (slot and condition):
            raise FillError('write a condition as "{{ COLUMN }}", in quotes', (*place, "if"))
        fill = self._mapping(rest, place)
        # An expected answer may well be "no" or "0".
        is_used = slot[1].strip() in map(str.strip, _SLOT.findall(as_text(rest)))
        off = ("", "[]") if is_used else ("", "[]", "false", "no", "n", "0")

        def filled(row: Row) -> Any:
            if condition(row).strip().casefold() in off:
                return {"if": False}
            return fill(row) if fill else rest

        return filled

    def _text(
        self, text: str, place: Place, language: Language, *, is_key: bool = False
    ) -> Fill | None:
        parts = _SLOT.split(text)
        literals, slots = parts[::2], [_Slot(written) for written in parts[1::2]]
        if place[0] in ("prompt", "turns") and re.search(r"\{%-?\s*(if|for|set|raw)\b", text):
            literals, slots = ["", ""], [_Slot(text, text)]
        if not slots:
            return None
        for slot in slots:
            self.names |= {slot.name, *re.findall(r"\w+", slot.name)}
        is_alone = literals == ["", ""] and not is_key
        shape = _shape(place) if is_alone else None
        is_typed = is_alone and not shape and _is_data(place)
        escapes = _escapes(literals, slots, language, place)
        is_checked = place[0] in ("checks", "check_files") and place[-1] != "if"

        def filled(row: Row) -> Any:
            pieces = [literals[0]]
            for slot, escape, literal in zip(slots, escapes, literals[1:], strict=True):
                try:
                    cell = slot.value(row, typed=is_typed)
                except ValueError as error:
                    raise FillError(str(error), place) from None
                if is_checked and not as_text(cell).strip() and not slot.has_default:
                    raise FillError(_empty(slot.name), place)
                try:
                    if is_typed:
                        return cell
                    if shape:
                        return shape(cell, escape)
                    pieces += (escape(cell), literal)
                except ValueError as error:
                    shown = shortened(as_text(cell), 60)
                    raise FillError(f"has {shown!r} in `{slot.name}`, but {error}", place) from None
            return "".join(pieces)

        return filled

    def _language(self, place: Place, text: str) -> Language:
        match place:
            case ("checks", _, "command"):
                return shell
            case ("checks", _, "answer_matches") | ("checks", _, _, *_, "pattern") if not (
                str(place[2]).startswith("tool_")
            ):
                return escaping.PATTERN
            case ("checks", _, "files_unchanged", *_):
                return escaping.GLOB
            case (
                ("workspace" | "flow",)
                | ("checks", _, "function" | "file_exists" | "file_absent" | "trust", *_)
                | ("checks", _, _, "path")
            ):
                return escaping.PATH
            case ("files" | "check_files" as key, name):
                return _of_file(str(name), text, is_check=key == "check_files")
            case ("script", int(reply), "tool_calls", int(call), "arguments", argument):
                made = self._task["script"][reply]["tool_calls"][call]
                match made.get("name"), argument:
                    case "shell_command", "command":
                        return shell
                    case "code_search", "pattern":
                        return escaping.PATTERN
                    case "write_file", "content":
                        name = str(made["arguments"].get("file_path"))
                        return _of_file(name, text, is_check=False)
        return escaping.TEXT


def _of_file(name: str, text: str, *, is_check: bool) -> Language:
    """A file for the agent may be all of one cell, even if that is code."""
    first_line = text.partition("\n")[0] if text.startswith("#!") else ""
    if name.endswith(".py") or "python" in first_line:
        return escaping.python if is_check else escaping.python_strings
    if name.endswith(".json"):
        return escaping.json_strings
    if name.endswith((".sh", ".bash")) or re.search(r"\b(ba)?sh\b", first_line):
        return shell if is_check or not _SLOT.fullmatch(text.strip()) else escaping.TEXT
    is_code = is_check and (first_line or _OTHER_CODE.fullmatch(name))
    return escaping.OTHER_CODE if is_code else escaping.TEXT


def _escapes(
    literals: list[str], slots: list[_Slot], language: Language, place: Place
) -> list[Escape]:
    marked = literals[0].replace(MARK, " ")
    for slot, literal in zip(slots, literals[1:], strict=True):
        stand_in = "{{" if "{{" in slot.name else "code"
        marked += (stand_in if slot.is_code else MARK) + literal.replace(MARK, " ")
    try:
        found = iter(language(marked))
    except ValueError as error:
        raise FillError(str(error), place) from None
    return [as_text if slot.is_code else next(found) for slot in slots]


def _is_data(place: Place) -> bool:
    """Whether any JSON value may stand here."""
    match place:
        case ("checks", _, "tool_called" | "tool_not_called", "arguments" | "result", *_):
            return True
        case ("checks", _, "answer_schema", _, *_):
            return place[-1] != "pattern"
        case ("script", _, "tool_calls", _, "arguments", argument, *_):
            return argument not in ("command", "content", "pattern")
    return False


def _shape(place: Place) -> Callable[[Any, Escape], Any] | None:
    """For a cell that is the entire value of a key that takes no text."""

    def items(cell: Any, escape: Escape) -> list[str]:
        if place == ("turns",) and not isinstance(as_value(cell), list):
            return [as_text(cell)]
        return list(map(escape, items_of(cell)))

    match place:
        case ("checks", _, _, "arguments") | ("script", _, "tool_calls", _, "arguments"):
            return lambda cell, _: as_value(cell)
    if place[0] in ("files", "check_files", "script") or _is_data(place):
        return None
    if place[-1] in _LISTS:
        return items
    if place[-1] in _NUMBERS:
        return lambda cell, _: as_value(cell)
    return None


def _empty(name: str) -> str:
    return (
        f"has nothing in `{name}`, so this check would test nothing. Fill the cell or remove the "
        f'row. In a suite, `if: "{{{{ {name} }}}}"` leaves a check or a task out for such rows.'
    )
