"""DashScope's own API, through its SDK, for what the compatible protocol lacks."""

import asyncio
import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from babi_common.agent.context import Context
from babi_common.errors import ToolError, TransientToolError
from babi_common.provider import failures
from babi_common.provider.endpoint import Endpoint, dashscope_root

if TYPE_CHECKING:
    from dashscope.client import AsyncClient


@asynccontextmanager
async def calling(context: Context, model: str, seconds: float) -> AsyncIterator["AsyncClient"]:
    """A client that never retries. In the block, time is capped and failures are `ToolError`s."""
    sdk = await asyncio.to_thread(importlib.import_module, "dashscope.client")  # Slow.
    import httpx
    from dashscope.errors import APIConnectionError, DashScopeError

    url, key = f"{dashscope_root(context.settings)}/api/v1", context.settings.keys.dashscope
    # All stated, or the SDK would take them from its own variables and files.
    opening = partial(sdk.AsyncClient, api_key=key, base_url=url, protocol="native", max_retries=0)
    client = await context.resources.get(("dashscope", url, key), opening)
    try:
        async with asyncio.timeout(seconds):
            yield client
    except TimeoutError:
        raise ToolError(f"DashScope gave no complete answer in {seconds:g} s.") from None
    except (APIConnectionError, httpx.TransportError) as error:
        raise TransientToolError(f"The connection to DashScope failed: {error}") from None
    except DashScopeError as error:
        # An error inside a stream comes under HTTP 200.
        status = error.status_code if error.status_code != 200 else None
        said = {"code": error.code, "message": error.message}
        endpoint = Endpoint("dashscope", url, model, key, key_variable="DASHSCOPE_API_KEY")
        verdict = failures.classify(status, said, endpoint)
        if isinstance(verdict, failures.TransientError):
            raise TransientToolError(verdict.message, failures.retry_after(error.headers)) from None
        if verdict.code in ("auth", "billing"):
            raise ToolError(verdict.message) from None
        raise ToolError(f"DashScope refused ({model}, {error.code}): {error.message}") from None
