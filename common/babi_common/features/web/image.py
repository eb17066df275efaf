"""generate_image. The picture is saved at once, since DashScope's link lasts only a day."""

import re
import secrets
from functools import partial
from typing import Annotated

from yarl import URL

from babi_common.agent.context import Context, ToolOutput
from babi_common.agent.retries import retrying
from babi_common.errors import ToolError
from babi_common.features.files.paths import resolve, write_atomically
from babi_common.features.web import dashscope
from babi_common.features.web.client import Request, send
from babi_common.settings import Settings
from babi_common.tools.definition import tool
from babi_common.tools.threads import run_in_thread

FOLDER = "images"
GENERATION_SECONDS = 300.0
MAX_IMAGE_BYTES = 32 * 2**20
_SUFFIXES = {b"\x89PNG": ".png", b"\xff\xd8\xff": ".jpg", b"RIFF": ".webp"}


def _needs_key(settings: Settings) -> str | None:
    return None if settings.keys.dashscope else "DASHSCOPE_API_KEY is not set."


@tool(unavailable=_needs_key)
async def generate_image(
    context: Context,
    prompt: str,
    size: Annotated[str | None, "1664*928, 1472*1104, 1328*1328, 1104*1472 or 928*1664"] = None,
) -> ToolOutput:
    """Make an image from a description, and save it in the workspace."""
    settings = context.settings
    if not prompt.strip():
        raise ToolError("The prompt is empty.")
    # Before anything is paid for.
    folder = resolve(settings, FOLDER, write=True)
    if folder.exists() and not folder.is_dir():
        raise ToolError(f"Images are saved in the folder {FOLDER}, but that is a file.")

    async with dashscope.calling(context, settings.image_model, GENERATION_SECONDS) as client:
        job = await client.images.generate(
            model=settings.image_model,
            prompt=prompt,
            n=1,
            size=size or None,
            submit_timeout=GENERATION_SECONDS,
        )
    if not job.image_urls:
        raise ToolError(f"DashScope made no image. It said: {str(job.output)[:500]}")
    link = job.image_urls[0]
    words = "-".join(re.findall(r"\w+", prompt.lower()))[:40].strip("-") or "image"
    try:
        image, suffix = await retrying(partial(_download, context, link))
        name = f"{FOLDER}/{words}-{secrets.token_hex(4)}{suffix}"
        path = resolve(settings, name, write=True)
        await run_in_thread(context, "generate_image", partial(write_atomically, path, image))
    except (ToolError, OSError) as error:
        raise ToolError(
            f"The image was made but not saved. {error}\nFor 24 hours it is at {link}"
        ) from None
    return ToolOutput(f"Saved {name} ({len(image):,} bytes).", {"image": name, "path": name})


async def _download(context: Context, link: str) -> tuple[bytes, str]:
    url, service = URL(link, encoded=True), URL(context.settings.dashscope_base_url)
    response = await send(context, Request(url, service=service, max_bytes=MAX_IMAGE_BYTES))
    if response.status != 200:
        raise response.failure(f"The download gave {response.status_line}.")
    if response.cut:
        raise ToolError(f"It is over the limit of {MAX_IMAGE_BYTES:,} bytes.")
    for signature, suffix in _SUFFIXES.items():
        if response.body.startswith(signature):
            return response.body, suffix
    raise ToolError("The download is not a PNG, JPEG or WebP image.")
