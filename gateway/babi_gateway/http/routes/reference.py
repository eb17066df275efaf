"""The OpenAPI document, and a page made from it that needs no script and no network."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from babi_common.events import Event
from babi_common.undo import TurnDiff, Undone
from babi_gateway.http.markup import render_markdown
from babi_gateway.http.routes.comparisons import ComparisonList
from babi_gateway.http.routes.flows import FlowGraph, FlowRunList, FlowRunView
from babi_gateway.http.routes.runs import RunList
from babi_gateway.http.routes.sessions import SessionList, SessionView, TurnList
from babi_gateway.http.routes.undo import ChangedTurns

router = APIRouter(include_in_schema=False)

Json = dict[str, Any]

_SHAPES = (
    SessionList,
    SessionView,
    TurnList,
    ComparisonList,
    FlowGraph,
    FlowRunList,
    FlowRunView,
    RunList,
    ChangedTurns,
    TurnDiff,
    Undone,
)
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Babi's API</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="/static/icon.svg">
<link rel="stylesheet" href="/static/css/base.css">
<link rel="stylesheet" href="/static/css/prose.css">
<main class="prose reference"><nav><a href="/">Babi</a> ·
<a href="/openapi.json">openapi.json</a></nav>{}</main></html>"""


@router.get("/docs")
def show_the_reference(request: Request) -> HTMLResponse:
    rendered = render_markdown("\n".join(_markdown(describe_the_api(request))))
    return HTMLResponse(_PAGE.format(rendered.settled + rendered.open))


@router.get("/openapi.json")
def describe_the_api(request: Request) -> Json:
    """FastAPI's own, with what it cannot see: msgspec's types, and the token."""
    document: Json = request.app.openapi()
    events = Event.__subclasses__()
    references, schemas = msgspec.json.schema_components(
        [*_SHAPES, *events], ref_template="#/components/schemas/{name}"
    )
    components = document["components"]
    components["schemas"] |= schemas | {"Event": {"oneOf": list(references[-len(events) :])}}
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return document | {"security": [{"token": []}]}


def _markdown(document: Json) -> Iterator[str]:
    schemas = document["components"]["schemas"]
    yield f"# Babi's API\n\n{document['info']['description']}\n"
    subject = None
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if subject != (subject := operation["tags"][0]):
                yield f"## {subject}\n"
            yield f"### `{method.upper()} {path}`\n\n{operation.get('description', '')}\n"
            rows = [
                _row(given["name"], given["in"], given["schema"], given["required"])
                for given in operation.get("parameters", ())
            ]
            for body in operation.get("requestBody", {}).get("content", {}).values():
                rows += _fields(schemas[_type(body["schema"]).removesuffix(" or null")], "body")
            yield from _table(rows)
            for media, body in operation["responses"]["200"]["content"].items():
                named = re.search(r"schemas/(\w+)", str(body))
                yield f"Answers with `{media}`{f' of `{named[1]}`' if named else ''}.\n"
    yield "## Shapes\n"
    for name, schema in sorted(schemas.items()):
        yield f"### {name}\n\n{schema.get('description', '')}\n"
        yield f"{_type(schema)}\n" if "oneOf" in schema else ""
        yield from _table(_fields(schema, "field"))


def _fields(schema: Json, place: str) -> list[str]:
    fields, required = schema.get("properties", {}), schema.get("required", ())
    return [_row(name, place, field, name in required) for name, field in fields.items()]


def _row(name: str, place: str, schema: Json, required: bool) -> str:
    about = f"{'Required. ' if required else ''}{schema.get('description', '')}"
    return f"| `{name}` | {place} | {_type(schema)} | {about} |"


def _table(rows: list[str]) -> list[str]:
    return ["| Name | In | Type | |", "|---|---|---|---|", *rows, ""] if rows else []


def _type(schema: Json) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(_type, options))
    if "enum" in schema:
        return " or ".join(f"`{value}`" for value in schema["enum"])
    if schema.get("type") == "array":
        return f"list of {_type(schema.get('items', {}))}"
    return str(schema.get("type", "any"))
