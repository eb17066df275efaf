"""Makes a server's schema one that providers take. One that they refuse fails the whole request.

What is not valid is left out. That loses nothing, since the server checks its own arguments.
"""

import math
import re
import warnings
from typing import Any

from babi_common.tools.parameters import Schema, without_references

MAX_DEPTH = 20

_TYPES = {
    **{name: name for name in ("string", "integer", "number", "boolean", "array", "object")},
    "str": "string",
    "int": "integer",
    "float": "number",
    "double": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
    "null": "null",
    "none": "null",
}
_CHOICES = ("anyOf", "oneOf", "allOf")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_TEXTS = ("description", "title", "format", "x-mcp-header")


def portable(schema: Any) -> Schema:
    """An object with properties, and no choice at its top."""
    try:
        top = _cleaned(without_references(schema) if isinstance(schema, dict) else {}, 0)
    except RecursionError:
        top = {}
    top = _merged(top)
    keys = ("properties", "required", "additionalProperties")
    return {"type": "object"} | {key: top[key] for key in keys if top.get(key, []) != []}


def _merged(node: Schema) -> Schema:
    """The properties of all its branches. Those that every valid call has are required."""
    properties, required = dict(node.get("properties", {})), list(node.get("required", ()))
    for key in _CHOICES:
        branches = [_merged(branch) for branch in node.get(key, ())]
        for name in dict.fromkeys(name for branch in branches for name in branch["properties"]):
            forms: list[Schema] = []
            for form in (branch["properties"].get(name) for branch in branches):
                forms += [form] if form is not None and form not in forms else []
            joined = {"allOf" if key == "allOf" else "anyOf": forms}
            properties[name] = properties.get(name) or (forms[0] if len(forms) == 1 else joined)
            needed = all if key != "allOf" else any
            if name not in required and needed(name in b["required"] for b in branches):
                required.append(name)
    return node | {"properties": properties, "required": required}


def _cleaned(node: Any, depth: int) -> Schema:
    if isinstance(node, str):  # As in `"properties": {"name": "string"}`.
        node = {"type": node}
    if not isinstance(node, dict):
        return {}
    clean = _type(node) | {k: value for k, value in node.items() if _is_valid(k, value)}
    for bound in ("Minimum", "Maximum"):  # In draft 4, these were flags on the other bound.
        if node.get(f"exclusive{bound}") is True and bound.lower() in clean:
            clean[f"exclusive{bound}"] = clean.pop(bound.lower())
    kinds = _listed(clean.get("type", ["object"]))
    if depth == MAX_DEPTH:
        node = {}
    for key in _CHOICES:
        if any(branches := [_cleaned(branch, depth + 1) for branch in _listed(node.get(key))]):
            clean[key] = branches
    if "array" in kinds:
        clean["items"] = _items(node, depth + 1)
    if "object" in kinds:
        clean |= _members(node, depth + 1)
    return clean


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _type(node: Schema) -> Schema:
    implied = "object" if "properties" in node else "array" if "items" in node else None
    given = node.get("type") or implied
    if not given or not all(kinds := [_TYPES.get(str(kind).lower()) for kind in _listed(given)]):
        return {}
    kinds = list(dict.fromkeys(kinds + (["null"] if node.get("nullable") is True else [])))
    return {"type": kinds[0] if len(kinds) == 1 else kinds}


def _is_valid(key: str, value: Any) -> bool:
    """For the keywords that hold no schema."""
    if key in _BOUNDS:
        return type(value) in (int, float) and -math.inf < value < math.inf
    if key in _SIZES:
        return type(value) is int and value >= 0
    if key == "pattern":
        return isinstance(value, str) and _is_common_regex(value)
    if key in ("enum", "examples"):
        return isinstance(value, list) and bool(value)
    return isinstance(value, str) if key in _TEXTS else key in ("default", "const")


def _is_common_regex(pattern: str) -> bool:
    """OpenAI compiles it as Python does, to which JavaScript's `\\p{L}` is an error."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return bool(re.compile(pattern))
        except (re.error, OverflowError):
            return False


def _items(node: Schema, depth: int) -> Schema:
    items = node.get("prefixItems") or node.get("items")
    forms = [_cleaned(item, depth) for item in _listed(items)]
    return {"anyOf": forms} if len(forms) > 1 else forms[0] if forms else {}


def _members(node: Schema, depth: int) -> Schema:
    members: Schema = {}
    if isinstance(given := node.get("properties"), dict):
        members["properties"] = {name: _cleaned(each, depth) for name, each in given.items()}
        # Draft 3 marked each property.
        flags = {name: each.get("required") for name, each in given.items() if type(each) is dict}
        names = [*_listed(node.get("required")), *(name for name in flags if flags[name] is True)]
        if required := [name for name in given if name in names]:
            members["required"] = required
    others = node.get("additionalProperties")
    if isinstance(others, dict | bool) and "patternProperties" not in node:
        is_flag = isinstance(others, bool)
        members["additionalProperties"] = others if is_flag else _cleaned(others, depth)
    return members
