"""Which reads from the web need approval: those that can carry out what the model chose to send."""

import asyncio
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from yarl import URL

from babi_common.agent.arguments import as_used
from babi_common.agent.context import Context, Question
from babi_common.agent.permissions import covers_host
from babi_common.agent.structured import CORRECTION
from babi_common.attachments import typed_prompt
from babi_common.errors import ToolError
from babi_common.features.files.listing import Tree
from babi_common.features.files.paths import open_file, resolve
from babi_common.features.files.searching import Search
from babi_common.features.web import mentions
from babi_common.features.web.addresses import blocked_kind, is_listed, parse_url
from babi_common.features.web.client import Request, forwarded_headers
from babi_common.messages import Call, Message

MAX_FILES = 200
MAX_FILE_BYTES = 4 * 2**20
SEARCH_SECONDS = 10

_MEDIA_TYPE = (
    r"(\*/\*|text/(\*|html|plain|markdown|xml|csv)|application/(json|xml|vnd\.github\+json))"
    r"(;\s?q=[01]\.\d)?"
)
_ACCEPT = re.compile(rf"{_MEDIA_TYPE}(,\s?{_MEDIA_TYPE}){{,3}}")


async def before_read(context: Context, request: Request) -> Question | str | None:
    url = request.url
    if _is_refused_anyway(context, url):
        return None
    if "host" in map(str.lower, request.headers):
        return "Its Host header can send this request to another site."
    if _is_named(context, url):
        return None
    if _are_chosen(request.headers):
        return _question(url, "The model chose these headers")
    return None if await _was_given(context, url) else _question(url, "The model made up this URL")


async def before_redirect(context: Context, first: Request, target: URL) -> Question | None:
    """A server chooses where it redirects, unless the model told it: `/go?to=https://…`."""
    url = first.url
    if _site(target) == _site(url) or _is_refused_anyway(context, target):
        return None
    if _is_named(context, target):
        return None
    host, forwarded = target.host or "", forwarded_headers(first.headers)
    by_headers = _are_chosen(forwarded) or host in str(first.headers).lower()
    by_url = url.query_string or host in unquote(url.path).lower()
    if by_headers or (by_url and not await _was_given(context, url)):
        return _question(target, "A request that the model made up redirects here")
    return None


def _question(url: URL, cause: str) -> Question:
    site = _site(url)
    reason = f'{cause}, which can carry data to {site}. "Always" allows every read from that host.'
    return Question(reason, _grant(url))


def _grant(url: URL) -> str:
    return json.dumps(["read from", _site(url)])


def _site(url: URL) -> str | None:
    return url.host_port_subcomponent


def _are_chosen(headers: Mapping[str, str]) -> bool:
    """Anything but a common `Accept` could hold data."""
    return not all(k.lower() == "accept" and _ACCEPT.fullmatch(v) for k, v in headers.items())


def _is_refused_anyway(context: Context, url: URL) -> bool:
    allowed = context.settings.allowed_hosts
    with suppress(ValueError):  # Any other name is not looked up: that too would carry data.
        address = "127.0.0.1" if url.host == "localhost" else url.host or ""
        return bool(blocked_kind(address, allowed)) and not is_listed(url, allowed)
    return False


def _is_named(context: Context, url: URL) -> bool:
    """Whether the user named the host in an approval, a rule or a message."""
    if _grant(url) in context.root.session.state.grants:
        return True
    patterns = [rule.pattern for rule in context.settings.permissions if rule.action == "allow"]
    # A pattern such as `*/docs/*` covers every host, and names none.
    if any(re.match(r"(\S+://)?\*\.[\w-]+\.\w", p) and covers_host(p, str(url)) for p in patterns):
        return True
    return any(mentions.names_host(text, url) for text in (*patterns, *_user_texts(context)))


def _user_texts(context: Context, *, with_attachments: bool = False) -> list[str]:
    if (texts := context.provenance.user_texts) is not None:
        return texts
    messages = [m for m in context.root.session.messages if not m.from_babi]
    own = [m for m in messages if m.role == "user" and not m.content.endswith(CORRECTION)]
    return [m.content if with_attachments else typed_prompt(m) for m in own]


async def _was_given(context: Context, url: URL) -> bool:
    """Whether the URL appears in a message or a result, and not because the model put it there."""
    if any(mentions.holds_url(text, url) for text in _user_texts(context, with_attachments=True)):
        return True
    changes: list[Call] = []
    doubtful: list[Call] = []
    for call, result in _results(context):
        tool = context.tools.get(call.name)
        source = tool.source if tool else "model"
        if mentions.holds_url(result.content, url) and not _wrote(changes, url):
            if source == "outside" and not _repeats(call, result, url):
                return True
            if source == "files" and result.state == "success" and not changes:
                return True
            doubtful.append(call)
        if result.state != "denied" and not (tool and tool.read_only):
            changes.append(call)
    # A command can build a URL in ways that no check of its text would find.
    return bool(doubtful) and await _is_in_an_old_file(context, url, doubtful)


def _results(context: Context) -> Iterator[tuple[Call, Message]]:
    calls: dict[str, Call] = {}
    for message in context.provenance.earlier:
        calls |= {call.id: call for call in message.calls}
        if message.call_id in calls:
            call = calls[message.call_id]
            yield as_used(call, context.tools.get(call.name))[0], message
    yield from context.provenance.results


def _wrote(calls: list[Call], url: URL) -> bool:
    return any(mentions.has_letters(c.arguments, url) and not _went_to(c, url) for c in calls)


def _repeats(call: Call, result: Message, url: URL) -> bool:
    """Whether the result only gives back what the call was given."""
    if result.state == "success" and _went_to(call, url):
        return False  # That host has had all of it already.
    return mentions.has_every_word(call.arguments, url)


def _went_to(call: Call, url: URL) -> bool:
    with suppress(ToolError):
        address = parse_url(str(json.loads(call.arguments).get("url")))
        return call.name in ("fetch_url", "http_request") and _site(address) == _site(url)
    return False


async def _is_in_an_old_file(context: Context, url: URL, calls: list[Call]) -> bool:
    """Whether a file holds it that has not changed since the session began."""

    def any_holds(names: list[str]) -> bool:
        for name in names[:MAX_FILES]:
            with suppress(ToolError, OSError):
                path = resolve(context.settings, name, readable=context.readable)
                if _old_text_holds(path, context.provenance.started, url):
                    return True
        return False

    # A search leaves out ignored files, so first try those that the calls name.
    named = [word for call in calls for word in re.findall(r"[\w./@-]+", call.arguments)]
    if await asyncio.to_thread(any_holds, [".git/config", *dict.fromkeys(named)]):
        return True
    start = re.match(r"[\w/.-]*", url.raw_path.rstrip("/"))
    pattern = f"{url.host}[:0-9]*{start[0] if start else ''}"
    with suppress(ToolError, TimeoutError):
        async with asyncio.timeout(SEARCH_SECONDS):
            for folder in (context.workspace, *context.readable):
                files = await Search(pattern, Tree.at(context.settings, folder)).files()
                if await asyncio.to_thread(any_holds, [f"{folder}/{file}" for file in files]):
                    return True
    return False


def _old_text_holds(path: Path, started: float, url: URL) -> bool:
    with open_file(path) as file:
        text = file.read(MAX_FILE_BYTES).decode(errors="replace")
    # The change time, since a command can set the modification time.
    return path.stat().st_ctime <= started and mentions.holds_url(text, url)
