"""Keeps a cell data inside Python, JSON, a regular expression or a path.

A language is a function. It takes a text with `MARK` where each cell goes, and gives an `Escape`
for each mark, in order. Either raises ValueError where a cell could not stay data.
"""

import ast
import glob
import json
import re
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from babi_bench.suites.rows.reading import as_text, as_value

MARK = "\0"
AS_CODE = "If the column is meant to be code, write {{ COLUMN | safe }}."
AFTER_BACKSLASH = "a backslash cannot stand directly before {{"

Escape = Callable[[Any], str]
Language = Callable[[str], list[Escape]]

_PYTHON_PARTS = re.compile(
    r"""(?P<comment>#[^\n]*)|(?P<prefix>\b[rbfu]{1,2})?(?P<quote>'''|\"""|'|")"""
    r"(?:\\.|(?!(?P=quote))[^\\])*(?P=quote)|\0",
    re.DOTALL | re.IGNORECASE,
)
_JSON_PARTS = re.compile(r'"(?:\\.|[^"\\])*"|\0')
_NAME = "_cell_"


def uniform(escape: Escape) -> Language:
    return lambda text: [escape] * text.count(MARK)


def plain_only(cell: Any) -> str:
    """For code whose rules of quoting are not known."""
    if not re.fullmatch(r"[\w .,@-]*", text := as_text(cell)):
        raise ValueError(f"only letters, digits, spaces and .,@-_ can stay data here. {AS_CODE}")
    return text


def _in_path(cell: Any) -> str:
    parts = (text := as_text(cell)).split("/")
    if ".." in parts or parts[-1] == "." or text.startswith(("/", "~")):
        raise ValueError("it would lead out of its place in the path")
    return text


TEXT = uniform(as_text)
PATTERN = uniform(lambda cell: re.escape(as_text(cell)))
PATH = uniform(_in_path)
GLOB = uniform(lambda cell: glob.escape(_in_path(cell)))
OTHER_CODE = uniform(plain_only)


def json_strings(text: str) -> list[Escape]:
    def in_string(cell: Any) -> str:
        return json.dumps(as_text(cell), ensure_ascii=False)[1:-1]

    parts = _JSON_PARTS.findall(text)
    return [as_text if p == MARK else in_string for p in parts for _ in range(p.count(MARK))]


def python_strings(source: str, outside: Escape = as_text) -> list[Escape]:
    escapes: list[Escape] = []
    for part in _PYTHON_PARTS.finditer(source):
        if re.search(r"(?<!\\)(\\\\)*\\\0", part[0]):
            raise ValueError(AFTER_BACKSLASH)
        prefix, quote = (part["prefix"] or "").lower(), part["quote"] or ""
        escape = outside if part[0] == MARK else partial(_in_python_string, prefix, quote)
        escapes += [escape] * part[0].count(MARK)
    return escapes


def python(source: str) -> list[Escape]:
    """Outside a string, a cell is a literal."""
    if any(part[0] == MARK for part in _PYTHON_PARTS.finditer(source)):
        _require_values(source)
    return python_strings(source, lambda cell: _literal(as_value(cell)))


def _literal(value: Any) -> str:
    return f"({value!r})" if isinstance(value, int | float) and value < 0 else repr(value)


def _in_python_string(prefix: str, quote: str, cell: Any) -> str:
    text = as_text(cell) + "'\""  # With both quotes in it, `repr` escapes the single ones.
    inner = repr(text.encode())[2:-4] if "b" in prefix else repr(text)[1:-4]
    inner = inner.replace('"', '\\"')
    if "r" in prefix and "\\" in inner:  # A raw string has no escapes, so another is joined to it.
        return f"{quote} {'b' if 'b' in prefix else ''}'{inner}' {prefix}{quote}"
    return inner.replace("{", "{{").replace("}", "}}") if "f" in prefix else inner


def _require_values(source: str) -> None:
    """As a statement, a condition or a name, a literal would check nothing or always fail."""
    named = _PYTHON_PARTS.sub(lambda part: _NAME if part[0] == MARK else part[0], source)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(named.replace(MARK, ""))
    except (SyntaxError, ValueError, RecursionError) as error:
        raise ValueError(f"with a value for each cell, this is not Python: {error}") from None
    values = sum(
        isinstance(node, ast.Name) and node.id == _NAME and isinstance(node.ctx, ast.Load)
        for parent in ast.walk(tree)
        if not isinstance(parent, ast.Expr)
        for role, nodes in ast.iter_fields(parent)
        if role != "func" and not (role == "test" and isinstance(parent, ast.Assert))
        for node in (nodes if isinstance(nodes, list) else [nodes])
    )
    if values != sum(part[0] == MARK for part in _PYTHON_PARTS.finditer(source)):
        raise ValueError(f"a cell stands where Python needs code, not a value. {AS_CODE}")
