"""web_search: Tavily if it has a key, or else DashScope's own search."""

from contextlib import aclosing
from typing import Any

import msgspec

from babi_common.agent.context import Context
from babi_common.errors import ToolError, TransientToolError
from babi_common.features.web import dashscope
from babi_common.features.web.addresses import parse_url
from babi_common.features.web.client import Request, send
from babi_common.provider.failures import MAX_QUOTED
from babi_common.settings import Settings
from babi_common.tools.definition import tool

MAX_QUERY = 400
MAX_EXCERPT = 2000
RESULTS = 8
DASHSCOPE_SECONDS = 90.0
NO_RESULTS = "The search found nothing."


class _Result(msgspec.Struct):
    url: str
    title: str | None = None
    content: str | None = None


class _TavilyAnswer(msgspec.Struct):
    results: list[_Result]


def _needs_key(settings: Settings) -> str | None:
    if settings.keys.tavily or settings.keys.dashscope:
        return None
    return "Neither TAVILY_API_KEY nor DASHSCOPE_API_KEY is set."


@tool(read_only=True, subject="query", unavailable=_needs_key)
async def web_search(context: Context, query: str) -> str:
    """Search the web. Read a result with fetch_url."""
    query = query.strip()
    if not 0 < len(query) <= MAX_QUERY:
        raise ToolError(f"The query must have 1 to {MAX_QUERY} characters.")
    search = _tavily if context.settings.keys.tavily else _dashscope
    return await search(context, query)


async def _tavily(context: Context, query: str) -> str:
    settings = context.settings
    url = parse_url(settings.tavily_api_url) / "search"
    headers = {
        "Authorization": f"Bearer {settings.keys.tavily}",
        "Content-Type": "application/json",
    }
    body = msgspec.json.encode({"query": query, "max_results": RESULTS})
    response = await send(context, Request(url, "POST", headers, body, service=url))
    if response.status >= 300:
        advice = "Check TAVILY_API_KEY. " if response.status == 401 else ""
        said = response.text()[:MAX_QUOTED]
        raise response.failure(f"{advice}Tavily said (HTTP {response.status}): {said}")
    entries = [
        f"[{number}] {result.title or ''}\n{result.url}\n{(result.content or '')[:MAX_EXCERPT]}"
        for number, result in enumerate(response.json(_TavilyAnswer).results, 1)
    ]
    return "\n\n".join(entries) or NO_RESULTS


async def _dashscope(context: Context, query: str) -> str:
    # Each model answers on one of two paths, and only the refusal tells which.
    try:
        answer = await _ask_dashscope(context, query, multimodal=True)
    except ToolError as error:
        if "url error" not in error.message:
            raise
        answer = await _ask_dashscope(context, query, multimodal=False)
    if not answer.choices or answer.choices[0].finish_reason in (None, "null"):
        raise TransientToolError("DashScope's answer was cut off.")
    if not (answer.search_info and answer.search_info.search_results):
        return NO_RESULTS  # Whatever the model wrote is from its memory, not from the web.
    sources = [
        f"[{source.index or number}] {source.title or ''}\n{source.url}"
        for number, source in enumerate(answer.search_info.search_results, 1)
    ]
    summary = f"A summary by {context.settings.search_model}:\n{answer.output_text}"
    return "\n".join([summary, "\nSources:", *sources])


async def _ask_dashscope(context: Context, query: str, *, multimodal: bool) -> Any:
    model = context.settings.search_model
    async with dashscope.calling(context, model, DASHSCOPE_SECONDS) as client:
        chat = client.multimodal.chat if multimodal else client.chat.completions
        messages: Any = [{"role": "user", "content": [{"text": query}] if multimodal else query}]
        stream = await chat.create(
            model=model,
            messages=messages,
            stream=True,  # Multimodal models search only when they stream.
            incremental_output=True,
            enable_thinking=False,
            enable_search=True,
            search_options={"forced_search": True, "enable_source": True},
        )
        async with aclosing(stream):
            return await stream.get_final_message()
