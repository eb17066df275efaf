"""fetch_url and http_request."""

import re
from functools import partial

import msgspec
from yarl import URL

from babi_common.agent.context import Arguments, Context, Reason, Tool
from babi_common.agent.permissions import decide
from babi_common.agent.retries import retrying
from babi_common.attachments.documents import extract
from babi_common.errors import InputError, ToolError
from babi_common.features.web import consent, methods
from babi_common.features.web.addresses import parse_url
from babi_common.features.web.client import Request, Response, send
from babi_common.features.web.paging import PAGE_CHARACTERS, Offset, is_kept, paged
from babi_common.tools.definition import tool

MAX_ERROR_PAGE = 1000
MAX_CHARACTERS = 10_000_000
MAX_CONVERSION_SECONDS = 15
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_DECLARED_CHARSET = re.compile(
    rb"""<(?:meta[^>]*charset|\?xml[^>]*encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE
)


async def _asks_to_fetch(context: Context, arguments: Arguments) -> Reason:
    return await _asks_to_read(context, arguments, "")


async def _asks_to_send(context: Context, arguments: Arguments) -> Reason:
    method = str(arguments.get("method") or "GET").upper()
    if methods.only_reads(method, arguments.get("body"), arguments.get("headers")):
        return await _asks_to_read(context, arguments, method)
    return methods.asks_before_a_change(context, arguments)


async def _asks_to_read(context: Context, arguments: Arguments, method: str) -> Reason:
    try:
        url = parse_url(str(arguments.get("url")))
        headers = msgspec.convert(arguments.get("headers") or {}, dict[str, str], strict=False)
    except (ToolError, msgspec.ValidationError):
        return None  # The tool refuses the call, and says why.
    offset = arguments.get("offset")
    if isinstance(offset, int) and offset > 0 and await is_kept(context, (method, url)):
        return None  # Nothing is sent for that.
    return await consent.before_read(context, Request(url, headers=headers))


@tool(read_only=True, subject="url", asks=_asks_to_fetch)
async def fetch_url(context: Context, url: str, offset: Offset = 0) -> str:
    """Read a web page as Markdown."""
    accept = "text/markdown, text/html;q=0.9, */*;q=0.8"
    request = Request(parse_url(url), headers={"Accept": accept})
    await _apply_rules(context, fetch_url, url, request.url)
    permit = partial(_permit_redirect, context, fetch_url, request)

    async def attempt() -> str:
        response = await send(context, request, permit)
        text = await _readable(response)
        if response.status >= 300:
            said = text[:MAX_ERROR_PAGE]
            raise response.failure(f"{response.status_line} from {response.url}\n{said}".strip())
        return _moved(request, response) + (text or "[The page has no text.]") + response.cut_note

    return await paged(context, ("", request.url), offset, attempt)


@tool(in_plan_mode=True, subject="url", asks=_asks_to_send)
async def http_request(
    context: Context,
    url: str,
    method: methods.Method = "GET",
    headers: dict[str, str] | None = None,
    body: methods.Body = None,
    offset: Offset = 0,
) -> str:
    """Send an HTTP request. Returns the status, headers and raw body."""
    method, headers = method.upper(), headers or {}
    reads = methods.only_reads(method, body, headers)
    methods.check_call(context, method, url, reads=reads)
    content = methods.encode_body(body, method)
    if content and "content-type" not in map(str.lower, headers):
        headers = {**headers, "Content-Type": _content_type(content)}
    request = Request(parse_url(url), method, headers, content)
    await _apply_rules(context, http_request, url, request.url)
    permit = partial(_permit_redirect, context, http_request, request)

    async def attempt() -> str:
        response = await send(context, request, permit)
        lines = "".join(f"{name}: {value}\n" for name, value in response.headers.items())
        head = f"{_moved(request, response)}{response.status_line}\n{lines}"
        text = f"{head}\n{response.text()}{response.cut_note}"
        if response.status >= 400:
            cut = "\n[Cut.]" if len(text) > PAGE_CHARACTERS else ""
            raise response.failure(text[:PAGE_CHARACTERS] + cut)
        return text

    load = partial(retrying, attempt, safe=reads)
    return await paged(context, (method, request.url), offset, load, safe=reads)


async def _apply_rules(context: Context, tool: Tool, written: str, url: URL) -> None:
    """The user's rules hold however a URL is written."""
    if (meant := str(url.with_user(None))) != written:
        await decide(context, tool, {"url": meant})


async def _permit_redirect(context: Context, tool: Tool, first: Request, target: URL) -> None:
    reason = await consent.before_redirect(context, first, target)
    await decide(context, tool, {"url": str(target.with_user(None))}, reason)


def _moved(request: Request, response: Response) -> str:
    return f"[Redirected to {response.url}]\n" if response.url != request.url else ""


def _content_type(content: bytes) -> str:
    try:
        msgspec.json.decode(content, type=dict | list)
    except (msgspec.DecodeError, RecursionError):
        return "text/plain; charset=utf-8"
    return "application/json"


async def _readable(response: Response) -> str:
    looks_like_html = response.body[:200].lstrip().lower().startswith((b"<!doctype h", b"<html"))
    if response.content_type in _HTML_TYPES or (looks_like_html and not response.content_type):
        return await _markdown(response)
    return response.text()


async def _markdown(response: Response) -> str:
    declared = _DECLARED_CHARSET.search(response.body, 0, 4096)
    page = f"{response.url}\n{response.text(declared[1].decode() if declared else None)}"
    data = page.encode(errors="replace")
    try:
        return await extract("The page", "HTML", data, MAX_CHARACTERS, MAX_CONVERSION_SECONDS)
    except InputError:
        raise ToolError("The page is too tangled to convert. Read it with http_request.") from None
