"""Corrects the near misses in a call's arguments, where only one reading is possible.

This comes before hooks, rules and approvals, so they judge what will run. What cannot be
corrected stays as it is, for the tool to refuse.
"""

import ast
import json
import re
import shlex
from contextlib import suppress
from typing import Any

import msgspec

from babi_common.agent.context import Arguments, Tool
from babi_common.messages import Call

Schema = dict[str, Any]

ALIASES = {
    "file_path": "path file filename target_file absolute_path relative_path",
    "path": "file_path file dir directory dir_path folder target_directory endpoint",
    "content": "contents text file_text file_content data body title step task",
    "old_text": "old_string old_str old_content old search find",
    "new_text": "new_string new_str new_content new replace replacement",
    "replace_all": "all global allow_multiple",
    "offset": "start_line start line from_line line_offset start_index",
    "limit": "max_lines num_lines n_lines line_count lines",
    "pattern": "query regex regexp search glob glob_pattern file_pattern",
    "glob": "include include_pattern includes file_pattern file_glob file_filter filter",
    "context_lines": "context c a b",
    "ignore_case": "i case_insensitive",
    "command": "cmd script commands",
    "timeout": "timeout_seconds timeout_secs timeout_sec",
    "url": "uri link href",
    "query": "q search search_query search_term",
    "body": "data json payload",
    "todos": "todo_list items tasks plan",
    "skill_name": "skill name",
    "agent": "subagent_type agent_name",
    "task": "prompt",
}
"""What other agents call each parameter. Letter case, `_` and `-` make no difference."""

_REMARKS = ("description", "explanation", "justification", "reason", "n")
"""Other agents' arguments that change nothing here. `-n` asks for line numbers."""
_WRAPPERS = ("arguments", "args", "parameters", "params", "input")
_KINDS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (float, int),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_SHELL = re.compile(r"(\S*/)?(ba|z)?sh -l?c")
_MAX_LITERAL = 100_000


def as_used(call: Call, tool: Tool | None) -> tuple[Call, Arguments]:
    """The call as it will run, and its arguments. The transcript keeps what the model wrote."""
    given = msgspec.json.decode(call.arguments)
    arguments = corrected(given, tool.parameters) if tool else given
    if arguments is not given:
        call = Call(call.id, call.name, msgspec.json.encode(arguments).decode())
    return call, arguments


def corrected(given: Arguments, schema: Schema) -> Arguments:
    """Returns `given` itself if there is nothing to correct."""
    properties = schema.get("properties") or {}
    for name, value in given.items():  # Most calls hold only text, under the right names.
        if not _is_right_text(value, properties.get(name)):
            break
    else:
        return given
    named = given if given.keys() <= properties.keys() else _renamed(given, schema)
    values, others = {}, schema.get("additionalProperties")
    for name, value in named.items():
        if not isinstance(wanted := properties.get(name, others), dict):
            values[name] = value
        elif name in schema.get("required", ()) or not _means_absent(value, wanted):
            values[name] = _value(_by_name(name, value, wanted, named), wanted)
    same = values.keys() == given.keys() and all(values[name] is given[name] for name in given)
    return given if same else values


def _is_right_text(value: Any, schema: Any) -> bool:
    is_text = type(value) is str and type(schema) is dict and schema.get("type") == "string"
    return is_text and "enum" not in schema


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _renamed(given: Arguments, schema: Schema) -> Arguments:
    properties = schema.get("properties") or {}
    # Where other names are allowed, a name is a mistake only if a required one is missing.
    is_closed = schema.get("additionalProperties") is False
    wanted = list(properties if is_closed else set(schema.get("required", ())) - given.keys())
    if wanted and len(given) == 1 and (wrapper := next(iter(given))) in _WRAPPERS:
        inner = _value(given[wrapper], {"type": "object"})
        given = inner if isinstance(inner, dict) else given
    meant = {name: _meaning(name, wanted) for name in given if name not in properties}
    named = {name: value for name, value in given.items() if name in properties}
    for name, target in meant.items():
        value = given[name]
        if target and named.get(target) in (None, value):
            named[target] = value
        elif not (is_closed and (value is None or _folded(name) in _REMARKS)):
            named[name] = value
    return _converted(named, properties) if is_closed else named


def _meaning(name: str, parameters: list[str]) -> str | None:
    word = _folded(name)
    found = [each for each in parameters if _folded(each) == word] or [
        each for each in parameters if word in map(_folded, ALIASES.get(each, "").split())
    ]
    return found[0] if len(found) == 1 else None


def _converted(named: Arguments, properties: Schema) -> Arguments:
    """Other agents' arguments that are in another unit."""
    for name in [name for name in named if name not in properties]:
        number, first = (_value(v, {"type": "integer"}) for v in (named[name], named.get("offset")))
        if type(number) is not int or not 0 < number < 2**53:
            continue
        if _folded(name) == "timeoutms" and "timeout" in properties.keys() - named.keys():
            named["timeout"] = number / 1000
        elif (
            _folded(name) == "endline"
            and {"file_path", "offset"} <= properties.keys()
            and "limit" in properties.keys() - named.keys()
            and isinstance(first := first or 1, int)
            and first <= number
        ):
            named["limit"] = number - first + 1
        else:
            continue
        del named[name]
    return named


def _means_absent(value: Any, schema: Schema) -> bool:
    """Models often write null for an optional argument that they mean to leave out."""
    kinds = {kind for kind, _ in _options(schema)}
    if value is None:
        return bool(kinds) and "null" not in kinds
    return bool(kinds) and "string" not in kinds and value in ("", "null", "None")


def _by_name(name: str, value: Any, schema: Schema, arguments: Arguments) -> Any:
    """Forms of text whose meaning depends on the parameter."""
    if schema.get("type") != "string":
        return value
    if name == "content":  # Some servers parse an argument that is itself JSON.
        is_json_file = str(arguments.get("file_path")).lower().endswith(".json")
        if isinstance(value, dict) or (is_json_file and isinstance(value, list)):
            return json.dumps(value, ensure_ascii=False, indent=2) + "\n"
    if name == "body" and isinstance(value, list):  # Even an array of one is meant as JSON.
        return msgspec.json.encode(value).decode()
    if name == "command" and isinstance(value, list) and all(type(word) is str for word in value):
        if len(value) == 3 and _SHELL.fullmatch(" ".join(value[:2])):
            return value[2]
        if len(value) > 1 and shlex.join(value) == " ".join(value):
            return " ".join(value)
    return value


def _options(schema: Schema) -> list[tuple[str, Schema]]:
    """Each JSON type that a schema takes, with its own schema. Empty if it takes any."""
    if "type" not in schema:
        branches = schema.get("anyOf") or schema.get("oneOf") or ()
        options = [_options(each) if isinstance(each, dict) else [] for each in branches]
        return [option for each in options for option in each] if all(options) else []
    kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    return [(kind, schema) for kind in kinds if kind in _KINDS]


def _value(value: Any, schema: Schema) -> Any:
    options = _options(schema)
    readings = [(value, option) for kind, option in options if type(value) in _KINDS[kind]] or [
        (reading, option)
        for kind, option in options
        if (reading := _read_as(kind, value)) is not None
    ]
    if len(readings) != 1:
        return value
    value, schema = readings[0]
    if isinstance(value, dict):
        return corrected(value, schema)
    if isinstance(value, list) and isinstance(schema.get("items"), dict):
        items = [_value(item, schema["items"]) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if isinstance(value, str) and value not in schema.get("enum", [value]):
        alike = [each for each in schema["enum"] if _folded(str(each)) == _folded(value)]
        return alike[0] if len(alike) == 1 else value
    return value


def _read_as(kind: str, value: Any) -> Any:
    """The value as another JSON type, or None."""
    if kind in ("array", "object"):
        if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
            value = _parsed(value)
        if type(value) in _KINDS[kind]:
            return value
        # "a, b" may be one item or two.
        is_item = not isinstance(value, str) or re.fullmatch(r"[^,\n]+", value)
        return [value] if kind == "array" and value is not None and is_item else None
    if isinstance(value, list) and len(value) == 1 and type(value[0]) in _KINDS[kind]:
        return value[0]
    if kind == "string":
        return str(value) if type(value) is int else None  # 1.10 would lose its zero.
    with suppress(msgspec.ValidationError):
        reading: float | None = msgspec.convert(value, _KINDS[kind][0], strict=False)
        return reading if reading is None or abs(reading) < float("inf") else None
    return None


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    # As Python prints it. A backslash could mean other things there.
    if len(text) <= _MAX_LITERAL and "\\" not in text:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return msgspec.json.decode(msgspec.json.encode(ast.literal_eval(text.strip())))
    return None
