"""Lists that come a page at a time, the latest first."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Depends, Query

from babi_common.errors import InputError
from babi_common.session.store import Cursor

T = TypeVar("T")


@dataclass
class Page:
    limit: int
    after: Cursor | None

    async def of(
        self, read: Callable[..., Awaitable[list[T]]], cursor: Callable[[T], Cursor]
    ) -> tuple[list[T], str | None]:
        """The items, and the `after` of the next page if there is one."""
        items = await read(self.limit + 1, after=self.after)
        if len(items) <= self.limit:
            return items, None
        time, item_id = cursor(items[self.limit - 1])
        return items[: self.limit], f"{time!r}_{item_id}"


async def _page(
    limit: Annotated[int, Query(ge=1, le=10_000)] = 200,
    after: Annotated[str, Query(description="The `next` of the page before.")] = "",
) -> Page:
    if not after:
        return Page(limit, None)
    time, _, item_id = after.partition("_")
    with suppress(ValueError):
        if item_id and math.isfinite(float(time)):
            return Page(limit, (float(time), item_id))
    raise InputError("`after` must be the `next` of a page, as it was sent.")


Paged = Annotated[Page, Depends(_page)]
