"""Answers as JSON that is valid against a schema. The model is told its mistakes."""

import json
import re
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from babi_common.errors import BabiError, InputError
from babi_common.userfiles import read_text

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

MAX_CORRECTIONS = 3
MAX_SCHEMA_BYTES = 2**20
MAX_MISTAKES_TOLD = 10
CORRECTION = "Answer again, with the corrected JSON alone."
"""Ends a user message that Babi wrote, and which may quote the model."""


class InvalidAnswerError(BabiError):
    code = "invalid_output"


def load_schema(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_SCHEMA_BYTES)
    try:
        schema: dict[str, Any] = json.loads(text)
        check_schema(schema)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not JSON: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return schema


def check_schema(schema: Any) -> None:
    """Raises `InputError` unless this is a JSON Schema that needs no other document."""
    import jsonschema
    import referencing.jsonschema

    if not isinstance(schema, dict):
        raise InputError("a JSON Schema must be an object")
    if not isinstance(schema.get("$schema", ""), str):
        raise InputError("`$schema` must be the address of a JSON Schema draft")
    try:
        _require_json(schema)
        type(_validator(schema)).check_schema(schema)
        root = referencing.Resource.from_contents(schema, referencing.jsonschema.DRAFT202012)
        pending = [(root, referencing.Registry().resolver_with_root(root))]
        while pending:
            resource, resolver = pending.pop()
            if isinstance(resource.contents, dict) and "$ref" in resource.contents:
                resolver.lookup(resource.contents["$ref"])
            pending += [(sub, resolver.in_subresource(sub)) for sub in resource.subresources()]
    except jsonschema.SchemaError as error:
        raise InputError(f"not a JSON Schema, at {error.json_path}: {error.message}") from None
    except referencing.exceptions.Unresolvable as error:
        raise InputError(f"the $ref {error.ref!r} is not inside this schema") from None
    except RecursionError:
        raise InputError("the schema is nested too deeply") from None


def _require_json(schema: dict[str, Any]) -> None:
    """YAML reads a bare key such as `1` or `true` as no text at all."""
    try:
        if msgspec.json.decode(msgspec.json.encode(schema)) == schema:
            return
    except (TypeError, ValueError):
        pass
    raise InputError("the schema is not plain JSON. Put keys such as `1` or `true` in quotes.")


def _validator(schema: dict[str, Any]) -> "Validator":
    import jsonschema
    import referencing

    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    # With an empty registry, a `$ref` to a URL is never fetched.
    return kind(schema, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER)


def parse_answer(text: str, schema: dict[str, Any]) -> Any:
    """The answer's JSON value. Raises `InvalidAnswerError` with what is wrong with it."""
    fenced = re.search(r"^```(?:json)?[ \t]*\n(.*)^```", text, re.DOTALL | re.MULTILINE | re.I)
    try:
        value = msgspec.json.decode(fenced[1] if fenced else text)
        found = list(islice(_validator(schema).iter_errors(value), MAX_MISTAKES_TOLD))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidAnswerError(f"The answer is not JSON: {error}") from None
    if found:
        mistakes = "".join(f"\n- {error.json_path}: {error.message[:300]}" for error in found)
        raise InvalidAnswerError(f"The answer does not fit the schema:{mistakes}")
    return value
