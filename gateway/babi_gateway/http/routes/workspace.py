"""The workspace's files, memory and skills, within the bounds that the agent's own tools have.

Routes that are not async run in a thread.
"""

import codecs
import os
from pathlib import Path
from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from babi_common.errors import BabiError, InputError, NotFoundError, ToolError
from babi_common.features.files import paths
from babi_common.features.files.listing import list_files
from babi_common.features.skills import load_skills
from babi_common.settings import Settings
from babi_common.text import well_formed
from babi_gateway.http.markup import highlight_file
from babi_gateway.http.policy import SANDBOXED
from babi_gateway.http.responses import documented
from babi_gateway.http.service import Served

MAX_TEXT_BYTES = 2**20
MAX_IMAGE_BYTES = 32 * 2**20
IMAGE_TYPES = {
    **{f".{kind}": f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp", "avif", "bmp")},
    ".jpg": "image/jpeg",
    ".ico": "image/x-icon",
    ".svg": "image/svg+xml",
}

Kind = Literal["text", "image", "binary"]
MAX_LISTED = 100_000
_IMAGE = documented("The image.", media=["image/*"])

router = APIRouter(prefix="/api", tags=["Workspace"])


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
    if not real.is_relative_to(settings.workspace):  # The agent may read more than is served.
        raise BabiError(f"{path} is outside the workspace.", code="forbidden")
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


class Tree(BaseModel):
    files: list[str] = Field(description=f"Relative paths, sorted: at most {MAX_LISTED:,}.")
    total: int


class Memory(BaseModel, extra="forbid"):
    content: str


class MemoryEdit(Memory):
    base: str | None = Field(
        None, description="The content that was edited. Others' changes to it since are kept."
    )


class Skill(BaseModel):
    name: str
    description: str
    source: str
    path: Path


class SkillText(Skill):
    body: str = Field(description="Its instructions, without the front matter.")


class Skills(BaseModel):
    skills: list[Skill]
    problems: list[str] = Field(description="Why any skill did not load.")


@router.get("/workspace/tree")
async def list_the_files(service: Served) -> Tree:
    """The files that `.gitignore` leaves."""
    found = await list_files(service.settings)
    listed = [path if path.isascii() else well_formed(path) for path in found[:MAX_LISTED]]
    return Tree(files=listed, total=len(found))


@router.get("/workspace/file")
def read_a_file(path: str, service: Served, highlight: bool = False) -> File:
    """A file's kind and size, and the first MiB of a text file."""
    return describe_file(service.settings, path, highlight=highlight)


@router.get("/workspace/image", response_class=Response, responses=_IMAGE)
def read_an_image(path: str, service: Served) -> Response:
    """An image's bytes, under a policy that lets no script in an SVG run."""
    data, media_type = read_image(service.settings, path)
    return Response(data, headers=SANDBOXED, media_type=media_type)


@router.get("/memory")
async def read_the_memory(service: Served) -> Memory:
    """What the agent keeps about this workspace."""
    return Memory(content=await service.runner.store.memory.read(service.settings))


@router.put("/memory")
async def write_the_memory(edit: MemoryEdit, service: Served) -> Memory:
    """Save it, and give it as it now is."""
    memory = service.runner.store.memory
    if edit.base is not None:
        return Memory(content=await memory.save_edit(service.settings, edit.base, edit.content))
    await memory.replace(service.settings, edit.content)
    return await read_the_memory(service)


@router.delete("/memory")
async def clear_the_memory(service: Served) -> Memory:
    """Empty it."""
    await service.runner.store.memory.replace(service.settings, "")
    return Memory(content="")


@router.get("/skills")
def list_the_skills(service: Served) -> Skills:
    """The skills, and where each came from."""
    found = load_skills(service.settings)
    skills = [Skill.model_validate(skill, from_attributes=True) for skill in found.items]
    return Skills(skills=skills, problems=found.problems)


@router.get("/skills/{name:path}")
def read_a_skill(name: str, service: Served) -> SkillText:
    """One skill, with its text."""
    return SkillText.model_validate(load_skills(service.settings).find(name), from_attributes=True)
