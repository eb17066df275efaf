"""A tool's parameters: the JSON Schema that the model sees, and the check of what it sends."""

from collections.abc import Container, Iterable
from typing import Annotated, Any, get_args, get_origin
from urllib.parse import unquote

import msgspec

from babi_common.errors import ToolError

Schema = dict[str, Any]

REQUIRED = msgspec.NODEFAULT
MAX_REFERENCES = 500
"""Written out, a few lines of references can stand for billions."""


class Parameters:
    def __init__(self, fields: Iterable[tuple[str, Any, Any]]) -> None:
        """Each field is a name, a type, and a default or `REQUIRED`."""
        described = [(name, _described(kind), default) for name, kind, default in fields]
        self._shape = msgspec.defstruct(
            "Arguments", described, kw_only=True, forbid_unknown_fields=True
        )
        self.schema = _plain(without_references(msgspec.json.schema(self._shape)))

    def validated(self, arguments: dict[str, Any]) -> dict[str, Any]:
        # Models often write null for an optional argument that they mean to leave out.
        required = self.schema.get("required", ())
        given = {k: v for k, v in arguments.items() if v is not None or k in required}
        try:
            return msgspec.structs.asdict(msgspec.convert(given, self._shape, strict=False))
        except msgspec.ValidationError as error:
            names = ", ".join(self.schema["properties"]) or "none"
            raise ToolError(f"Bad arguments: {error}. The parameters are: {names}.") from None


def without_references(schema: Schema) -> Schema:
    """Many providers cannot follow `$ref`. A type inside itself is given by its kind alone."""
    followed = 0

    def written_out(node: Any, inside: tuple[str, ...]) -> Any:
        nonlocal followed
        if isinstance(node, list):
            return [written_out(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        if not isinstance(pointer := node.get("$ref"), str):
            return {key: written_out(value, inside) for key, value in node.items()}
        target, followed = _pointed_at(schema, pointer), followed + 1
        if pointer in inside or followed > MAX_REFERENCES:
            target = _without(target, target.keys() - {"type"})
        return written_out(target | _without(node, ["$ref"]), (*inside, pointer))

    return dict(written_out(_without(schema, ["$defs", "definitions"]), ()))


def _pointed_at(schema: Schema, pointer: str) -> Schema:
    """The schema at `#/a/b`, or one that takes anything."""
    node: Any = {"#": schema}
    try:
        for escaped in unquote(pointer).split("/"):
            step = escaped.replace("~1", "/").replace("~0", "~")
            node = node[int(step) if isinstance(node, list) else step]
        return dict(node)
    except (LookupError, TypeError, ValueError):
        return {}


def _without(node: Schema, keys: Container[str]) -> Schema:
    return {key: value for key, value in node.items() if key not in keys}


def _described(kind: Any) -> Any:
    if get_origin(kind) is not Annotated:
        return kind
    parts = [msgspec.Meta(description=p) if isinstance(p, str) else p for p in get_args(kind)]
    return Annotated[tuple(parts)]


def _plain(node: Schema) -> Schema:
    """In the form that the most providers take: no titles, and no `anyOf` for what is optional."""
    node = dict(node)
    if "anyOf" in node:
        options = [option for option in node.pop("anyOf") if option != {"type": "null"}]
        if len(options) == 1:
            return _plain(options[0] | node)
        node["anyOf"] = [_plain(option) for option in options]
    if "enum" in node and all(isinstance(value, str) for value in node["enum"]):
        node["type"] = "string"
    if node.get("type") == "array":
        node.setdefault("items", {})  # OpenAI refuses an array without it.
    if "properties" in node:
        node["properties"] = {name: _plain(sub) for name, sub in node["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = _plain(node[key])
    return {key: value for key, value in node.items() if key != "title" and value is not None}
