"""Hands long text to the model a page at a time."""

from collections.abc import Awaitable, Callable, Hashable
from contextlib import nullcontext
from typing import Annotated

from msgspec import Meta

from babi_common.agent.context import Context
from babi_common.errors import ToolError

PAGE_CHARACTERS = 30_000
KEPT_TEXTS = 16

Offset = Annotated[int, Meta(ge=0), "Where to read on in a long result"]


async def paged(
    context: Context,
    key: Hashable,
    offset: int,
    load: Callable[[], Awaitable[str]],
    *,
    safe: bool = True,
) -> str:
    """Offset 0 loads it again. Later pages come from the same copy, so that they fit together."""
    kept = await _kept(context)
    key = (context.session.id, key)
    if offset and key in kept:
        text = kept[key]
    elif offset and not safe:
        raise ToolError("That result is no longer kept, and the request was not sent again.")
    else:
        text = await load()
    kept.pop(key, None)
    if len(text) > PAGE_CHARACTERS:
        kept[key] = text
        if len(kept) > KEPT_TEXTS:
            del kept[next(iter(kept))]
    return page(text, offset)


async def is_kept(context: Context, key: Hashable) -> bool:
    return (context.session.id, key) in await _kept(context)


async def _kept(context: Context) -> dict[Hashable, str]:
    return await context.resources.get("web texts", lambda: nullcontext({}))


def page(text: str, offset: int) -> str:
    if offset and offset >= len(text):
        raise ToolError(f"Offset {offset} is past the end: there are {len(text)} characters.")
    end = offset + PAGE_CHARACTERS
    if end >= len(text):
        return text[offset:]
    end = text.rfind("\n", end - PAGE_CHARACTERS // 10, end) + 1 or end
    return f"{text[offset:end]}\n[{len(text) - end:,} more characters. Go on with offset={end}.]"
