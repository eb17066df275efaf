"""Whether a tool call is the one that a check describes."""

import ast
import math
import re
from typing import Any

from babi_bench.runs.records import ToolUse
from babi_bench.suites.rows.reading import as_text, as_value
from babi_common.errors import BabiError

_WHOLE = r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}(%s\d{3})+)"
_POINT_DECIMAL = re.compile(_WHOLE % r"[,\s']" + r"(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_COMMA_DECIMAL = re.compile(_WHOLE % r"[.\s']" + r",\d+", re.ASCII)


def tool_name(wanted: str | dict[str, Any] | None) -> str | None:
    return wanted["name"] if isinstance(wanted, dict) else wanted


def count_calls(wanted: str | dict[str, Any], tools: list[ToolUse]) -> int:
    """Raises BabiError if a result that Babi did not see could change the verdict."""
    count = sum(is_call(wanted, use) for use in tools)
    if isinstance(wanted, dict) and "result" in wanted and (not count or "times" in wanted):
        unseen = (use for use in tools if use.is_output_unknown)
        if any(is_call(wanted | {"result": ""}, use) for use in unseen):
            raise BabiError(
                f"The result of `{wanted['name']}` cannot be checked: the agent did not send it to "
                "the model. Check the call's arguments, or the answer."
            )
    return count


def is_call(wanted: str | dict[str, Any], use: ToolUse) -> bool:
    if isinstance(wanted, str):
        return use.name == wanted
    return (
        use.name == wanted["name"]
        and fits(wanted.get("arguments", {}), use.arguments)
        and ("result" not in wanted or _has_result(wanted["result"], use.output))
    )


def fits(wanted: Any, found: Any) -> bool:
    """Only the keys that are named must match. A spreadsheet has no types, so text can be any."""
    if isinstance(wanted, str):
        if isinstance(found, str):
            return wanted == found
        if isinstance(found, bool):
            return wanted.casefold() == as_text(found)
        if isinstance(found, int | float):
            return _is_number(wanted, found)
        return not isinstance(value := as_value(wanted), str) and fits(value, found)
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(
            fits(item, found[key]) if key in found else item is None for key, item in wanted.items()
        )
    if isinstance(wanted, list):
        is_as_long = isinstance(found, list) and len(found) == len(wanted)
        return is_as_long and all(map(fits, wanted, found))
    found = as_value(found)
    return isinstance(wanted, bool) == isinstance(found, bool) and bool(wanted == found)


def _is_number(text: str, found: float) -> bool:
    """Digits with a leading zero are a code, such as `007`, and no number."""
    text = re.sub(r"\s", " ", text.strip()).replace("\u2212", "-")
    readings = set()
    if _POINT_DECIMAL.fullmatch(text):
        readings.add(as_value(re.sub(r"[, '+]", "", text)))
    if _COMMA_DECIMAL.fullmatch(text):
        readings.add(as_value(re.sub(r"[. '+]", "", text).replace(",", ".")))
    if len(readings) > 1 and found in readings:
        raise BabiError(f"The number {text} can be read in two ways. Write it without a comma.")
    return any(_is_close(reading, found) for reading in readings)


def _is_close(wanted: Any, found: float) -> bool:
    if isinstance(wanted, float) and isinstance(found, float):
        return math.isclose(wanted, found, rel_tol=1e-14)
    return bool(wanted == found)


def _has_result(wanted: Any, output: str) -> bool:
    if isinstance(wanted, str):
        return wanted.casefold() in output.casefold()
    found = as_value(output)
    if isinstance(found, str):
        try:
            found = ast.literal_eval(output.strip())  # Some frameworks send `str(result)`.
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return not isinstance(wanted, dict | list) and as_text(wanted) in output.split()
    return fits(wanted, found)
