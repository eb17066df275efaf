"""Reads the workspace for clients, within the bounds that the agent's own tools have."""

import codecs
import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from babi_common.errors import BabiError, InputError, NotFoundError, ToolError
from babi_common.features.files import paths
from babi_common.settings import Settings
from babi_gateway.http.markup import highlight_file

MAX_TEXT_BYTES = 2**20
MAX_IMAGE_BYTES = 32 * 2**20
IMAGE_TYPES = {
    **{f".{kind}": f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp", "avif", "bmp")},
    ".jpg": "image/jpeg",
    ".ico": "image/x-icon",
    ".svg": "image/svg+xml",
}

Kind = Literal["text", "image", "binary"]


class File(BaseModel):
    path: str
    kind: Kind
    size: int
    modified: float
    content: str | None = Field(default=None, description="Of a text file, with `\\n` line ends.")
    html: str | None = Field(default=None, description="The content highlighted, if asked for.")
    truncated: bool = False


def locate(settings: Settings, path: str) -> Path:
    try:
        real = paths.resolve(settings, path)
    except ToolError as error:
        raise BabiError(error.message, code="forbidden") from None
    if not os.path.exists(real):
        raise NotFoundError(f"There is no file {path!r} in the workspace.")
    return real


def describe_file(settings: Settings, path: str, *, highlight: bool) -> File:
    kind: Kind = "image" if Path(path).suffix.lower() in IMAGE_TYPES else "binary"
    data, status = _read(settings, path, 0 if kind == "image" else MAX_TEXT_BYTES)
    file = File(path=path, kind=kind, size=status.st_size, modified=status.st_mtime)
    if kind == "image" or b"\0" in data:
        return file
    truncated = status.st_size > len(data)
    try:
        # Incremental, since the limit may fall inside a character.
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(data, final=not truncated)
    except UnicodeDecodeError:
        return file
    file.kind, file.truncated, file.content = "text", truncated, text.replace("\r\n", "\n")
    file.html = highlight_file(file.content, Path(path).name) if highlight else None
    return file


def read_image(settings: Settings, path: str) -> tuple[bytes, str]:
    if (media_type := IMAGE_TYPES.get(Path(path).suffix.lower())) is None:
        raise InputError(f"{path} is not an image: the kinds are {' '.join(IMAGE_TYPES)}.")
    data, status = _read(settings, path, MAX_IMAGE_BYTES)
    if status.st_size > MAX_IMAGE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_IMAGE_BYTES:,} bytes.")
    return data, media_type


def _read(settings: Settings, path: str, limit: int) -> tuple[bytes, os.stat_result]:
    try:
        with paths.open_file(locate(settings, path)) as file:
            status = os.fstat(file.fileno())
            return file.read(limit), status
    except OSError as error:
        raise InputError(f"{path!r}: {error.strerror}.") from None
