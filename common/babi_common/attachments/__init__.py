"""Images and documents, in the form that a model reads them."""

import asyncio
import io
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from babi_common.attachments.documents import document_kind, document_text
from babi_common.attachments.images import MAX_IMAGES, is_image, prepare_image
from babi_common.errors import InputError
from babi_common.messages import Image, Message
from babi_common.settings import MAX_PROMPT
from babi_common.text import well_formed
from babi_common.userfiles import MAX_FILE_BYTES, decode_text, read_bytes


@dataclass(frozen=True)
class Attachment:
    """A file that is held in memory."""

    name: str
    data: bytes


Attachable = str | os.PathLike[str] | Attachment


def is_media(name: str, start: bytes) -> bool:
    """Whether a file that starts with these bytes is an image or a document."""
    return is_image(start) or document_kind(name, start) is not None


async def read_attachment(attachment: Attachment) -> tuple[str, Image | None]:
    """Its text, or a line that describes it and its image. Raises `InputError` if it is neither."""
    name, data = attachment.name, attachment.data
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
    if is_image(data):
        image, size = await asyncio.to_thread(prepare_image, name, data)
        # Some servers drop an image that their model does not take, and report nothing.
        return f"[Image {name}, {size}. If you cannot see it, say so.]", image
    if kind := document_kind(name, data):
        return await document_text(name, kind, data), None
    if b"\0" in data and not data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError(f"{name}: not an image (PNG, JPEG, GIF, WebP), PDF, DOCX or text file.")
    return decode_text(name, io.BytesIO(data)), None


def as_sequence(given: Attachable | Sequence[Attachable]) -> Sequence[Attachable]:
    """A caller may give one alone, and a path would be read as a sequence of letters."""
    return [given] if isinstance(given, str | os.PathLike | Attachment) else given


async def user_message(
    prompt: str, attachments: Sequence[Attachable], blank: Callable[[str], str] = str
) -> Message:
    """The prompt, followed by its attachments. `blank` takes the secrets out of their text."""
    if not attachments:
        return Message("user", prompt)
    parts, names, images = [prompt], [], []
    for given in attachments:
        if not isinstance(given, Attachment):
            path = Path(os.path.expanduser(given))
            given = Attachment(str(given), await asyncio.to_thread(read_bytes, path))
        text, image = await read_attachment(given)
        names.append(given.name)
        if image:
            images.append(image)
        else:
            text = f'<attachment name="{given.name}">\n{blank(text).rstrip()}\n</attachment>'
        parts.append(text)
        if len(images) > MAX_IMAGES:
            raise InputError(f"A prompt takes at most {MAX_IMAGES} images.")
        if sum(map(len, parts)) > MAX_PROMPT:
            raise InputError(f"With {given.name}, the prompt is over {MAX_PROMPT:,} characters.")
    display = {"prompt": prompt, "attachments": list(map(well_formed, names))}
    content = well_formed("\n\n".join(filter(None, parts)))
    return Message("user", content, display=display, images=tuple(images))


def typed_prompt(message: Message) -> str:
    """What the user wrote in a message of theirs, without its attachments."""
    return str((message.display or {}).get("prompt", message.content))


def attachment_names(message: Message) -> list[str]:
    return list((message.display or {}).get("attachments", ()))
