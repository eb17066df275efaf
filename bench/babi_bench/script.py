"""What the scripted model plays. It measures frameworks, not intelligence."""

import re
from contextlib import suppress
from typing import Any

from msgspec import Struct, json


class ScriptedCall(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] = {}


class ScriptedReply(Struct, frozen=True, forbid_unknown_fields=True):
    """One model call's reply.

    Several agents can share a script. Replies with the same `when` make one lane, played in order
    to requests whose system prompt or latest user message holds that text.
    """

    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ScriptedCall, ...] = ()
    when: str = ""


def with_declared_types(value: Any, schema: Any) -> Any:
    """A spreadsheet's cells are text. A model would send the type that the tool declares."""
    if not isinstance(schema, dict):
        return value
    options = [schema, *schema.get("anyOf", ())]
    if isinstance(value, dict):
        fields = {k: v for each in options for k, v in each.get("properties", {}).items()}
        return {name: with_declared_types(item, fields.get(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [with_declared_types(item, schema.get("items")) for item in value]
    declared = str([each.get("type") for each in options])
    if not isinstance(value, str):
        is_code = type(value) is int and declared == "['string']"
        return str(value) if is_code else value
    if "string" not in declared and re.search("number|integer|boolean|array|object", declared):
        with suppress(ValueError, RecursionError):
            return json.decode(value.lower() if "boolean" in declared else value)
    return value
