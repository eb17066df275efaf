"""For tools that can read or change, depending on the HTTP method: which of the two a call does."""

import re
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec

from babi_common.agent.context import Arguments, Context
from babi_common.errors import DeniedError, ToolError
from babi_common.features.web.client import READ_METHODS

Method = Annotated[str, "GET, HEAD, OPTIONS, POST, PUT, PATCH or DELETE"]
# Declared as text, which every provider's schema check accepts. An object is taken too.
Body = Annotated[Any, msgspec.Meta(extra_json_schema={"type": "string"}), "Text or JSON"]

_METHODS = (*READ_METHODS, "POST", "PUT", "PATCH", "DELETE")
# Many web frameworks let these turn a GET into any other method.
_OVERRIDE = re.compile(r"x-(http-)?method", re.IGNORECASE)


def only_reads(method: str, body: object = None, headers: object = None) -> bool:
    names = headers if isinstance(headers, dict) else ()
    overridden = any(_OVERRIDE.search(name) for name in names)
    return method.upper() in READ_METHODS and body in (None, "", {}) and not overridden


def asks_before_a_change(context: Context, arguments: Arguments) -> str | None:
    method, offset = str(arguments.get("method") or "GET").upper(), arguments.get("offset")
    reads_on = isinstance(offset, int) and offset > 0  # Nothing is sent for that.
    refused_anyway = context.read_only or method not in _METHODS
    if reads_on or refused_anyway:
        return None
    if only_reads(method, arguments.get("body"), arguments.get("headers")):
        return None
    return f"This {method} request can change something remote."


def check_call(context: Context, method: str, target: str, *, reads: bool) -> None:
    if method not in _METHODS:
        raise ToolError(f"The method must be one of {', '.join(_METHODS)}.")
    if context.read_only and not reads:
        raise DeniedError("In plan mode, only requests that read are allowed.")
    # Permission rules and the user see the target as written, so it must mean what it says.
    if ".." in unquote(re.sub(r"[\t\r\n]", "", re.split("[?#]", target)[0])).strip().split("/"):
        raise ToolError("Write the address without `..`.")


def encode_body(body: object, method: str) -> bytes | None:
    if body is None or (body in ("", {}) and method in READ_METHODS):
        return None
    return body.encode() if isinstance(body, str) else msgspec.json.encode(body)
