"""github_api_request and github_pinned_repos."""

import base64
import re
import time
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import msgspec
from yarl import URL

from babi_common.agent.context import Context, ToolOutput
from babi_common.agent.permissions import authorize
from babi_common.agent.retries import retrying
from babi_common.errors import ToolError, TransientToolError
from babi_common.features.web import methods
from babi_common.features.web.addresses import parse_url, same_origin
from babi_common.features.web.client import Request, Response, send
from babi_common.features.web.paging import PAGE_CHARACTERS, Offset, paged
from babi_common.provider.failures import MAX_QUOTED, retry_after
from babi_common.settings import Settings
from babi_common.tools.definition import tool

MAX_PAGES = 10
UNSTATED_WAIT_SECONDS = 60.0

_PINS = """{ login ... on ProfileOwner { pinnedItems(first: 6, types: [REPOSITORY]) { nodes {
  ... on Repository { name description url stargazerCount forkCount primaryLanguage { name } }
} } } }"""


def _needs_token(settings: Settings) -> str | None:
    return None if settings.keys.github else "GITHUB_TOKEN is not set."


@tool(
    in_plan_mode=True, subject="path", asks=methods.asks_before_a_change, unavailable=_needs_token
)
async def github_api_request(
    context: Context,
    path: Annotated[str, "Such as /repos/OWNER/REPO/issues?state=open"],
    method: methods.Method = "GET",
    body: methods.Body = None,
    offset: Offset = 0,
) -> str:
    """Call GitHub's API as the user. A list's pages are joined, unless the path sets per_page."""
    method, api = method.upper(), _api(context)
    reads = methods.only_reads(method, body)
    methods.check_call(context, method, path, reads=reads)
    url = _url(api, path)
    if (meant := str(url).removeprefix(api)) != path:  # Rules apply to every form of the path.
        await authorize(context, github_api_request, {"path": meant})

    async def load() -> str:
        response = await _call(context, url, method, methods.encode_body(body, method), safe=reads)
        text = _render(response, api)
        for _ in range(MAX_PAGES - 1 if reads and "per_page" not in url.query else 0):
            following = _next_path(response, api)
            if not following or len(text) > PAGE_CHARACTERS // 2:
                break
            try:
                response = await _call(context, _url(api, following))
            except ToolError as error:
                text += f"\n[The next page failed: {error.message}]"
                break
            text += f"\n{_render(response, api)}"
        if following := _next_path(response, api):
            text += f"\n[There is more. Go on with path={following}]"
        return text

    return await paged(context, ("github", method, url), offset, load, safe=reads)


@tool(read_only=True, unavailable=_needs_token)
async def github_pinned_repos(
    context: Context,
    username: Annotated[str, "A user or organisation; by default the user"] = "",
) -> ToolOutput:
    """List the repositories pinned on a GitHub profile."""
    login = username.strip().removeprefix("@")
    root = "repositoryOwner" if login else "viewer"
    opening = "query($login: String!) { repositoryOwner(login: $login)" if login else "{ viewer"
    query = {"query": f"{opening} {_PINS} }}", "variables": {"login": login} if login else {}}
    url = _url(_api(context), "/graphql")
    request = _request(context, url, "POST", msgspec.json.encode(query))
    answer = (await _attempt(context, request)).json(dict[str, Any])
    if not (owner := (answer.get("data") or {}).get(root)):
        said = " ".join(error.get("message", "") for error in answer.get("errors") or ())
        raise ToolError(f"GitHub said: {said}" if said else f"GitHub has no account {login!r}.")
    repositories = [
        {
            "name": node["name"],
            "description": node["description"] or "",
            "url": node["url"],
            "stars": node["stargazerCount"],
            "forks": node["forkCount"],
            "language": (node["primaryLanguage"] or {}).get("name", ""),
        }
        for node in owner["pinnedItems"]["nodes"]
        if node  # Null where the token may not see the repository.
    ]
    text = "\n".join(msgspec.json.encode(repository).decode() for repository in repositories)
    return ToolOutput(text or "No repositories are pinned.", {"repositories": repositories})


def _api(context: Context) -> str:
    return str(parse_url(context.settings.github_api_url)).rstrip("/")


def _url(api: str, path: str) -> URL:
    """Always on the API's own origin, since the token goes with it."""
    path = path.strip()
    path = path.removeprefix(api) if path.startswith(f"{api}/") else path
    path, mark, query = path.partition("?")
    if "://" in path:
        raise ToolError(f"Give a path on {api}, such as /repos/OWNER/REPO.")
    path = path.strip("/")  # GitHub answers a trailing slash with 404.
    if path == "graphql":
        api = api.removesuffix("/v3")  # Enterprise Server has /api/v3 and /api/graphql.
    return parse_url(f"{api}/{path}{mark}{query}")


async def _call(
    context: Context, url: URL, method: str = "GET", body: bytes | None = None, *, safe: bool = True
) -> Response:
    request = _request(context, url, method, body)
    return await retrying(partial(_attempt, context, request), safe=safe)


def _request(context: Context, url: URL, method: str, body: bytes | None) -> Request:
    headers = {
        "Authorization": f"Bearer {context.settings.keys.github}",
        "Accept": "application/vnd.github+json",
        "X-GitHub-Api-Version": "2022-11-28",
        **({"Content-Type": "application/json"} if body else {}),
    }
    return Request(url, method, headers, body, service=url)


async def _attempt(context: Context, request: Request) -> Response:
    response = await send(context, request)
    if response.status < 300:
        return response
    said = f"GitHub said ({response.status_line}): {response.text()[: 4 * MAX_QUOTED]}"
    if response.status == 429 or (response.status == 403 and _is_rate_limit(response)):
        raise TransientToolError(f"GitHub's rate limit is reached. {said}", _wait(response))
    advice = {
        401: "Check GITHUB_TOKEN. ",
        404: "It does not exist, or the token may not see it. ",
    }.get(response.status, "")
    if location := response.headers.get("Location"):
        advice = f"Nothing was done: it has moved to {location}. "
    raise response.failure(advice + said)


def _is_rate_limit(response: Response) -> bool:
    spent = response.headers.get("x-ratelimit-remaining") == "0"
    return spent or "retry-after" in response.headers or b"rate limit" in response.body


def _wait(response: Response) -> float:
    if (asked := retry_after(response.headers)) is not None:
        return asked
    reset = response.headers.get("x-ratelimit-reset", "")
    if response.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(0.0, float(reset) - time.time())
    return UNSTATED_WAIT_SECONDS


def _next_path(response: Response, api: str) -> str | None:
    found = re.search(r'<([^<>]*)>;\s*rel="next"', response.headers.get("Link", ""))
    if found and found[1].startswith(f"{api}/") and same_origin(response.url, URL(api)):
        return found[1].removeprefix(api)
    return None


def _render(response: Response, api: str) -> str:
    """A list as a line for each item, and a file as its text."""
    if "json" not in response.content_type or response.cut or not response.body:
        return response.text() + response.cut_note or response.status_line
    value = _without_api_links(response.json(object), api)
    content = ""
    if isinstance(value, dict) and value.get("encoding") == "base64":
        with suppress(ValueError, KeyError):
            content = f"\n\n{base64.b64decode(value['content']).decode()}"
            del value["content"], value["encoding"]
    items = value if isinstance(value, list) and value else [value]
    return "\n".join(msgspec.json.encode(item).decode() for item in items) + content


def _without_api_links(value: Any, api: str) -> Any:
    """Fields such as `followers_url` are much of each answer, and only repeat the API's paths."""
    if isinstance(value, list):
        return [_without_api_links(item, api) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _without_api_links(item, api)
        for key, item in value.items()
        if not (key.endswith("_url") and isinstance(item, str) and item.startswith(f"{api}/"))
    }
