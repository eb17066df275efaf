"""The workspace's files, memory and skills. Routes that are not async run in a thread."""

from pathlib import Path

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from babi_common.features import memory
from babi_common.features.files.listing import list_files
from babi_common.features.skills import load_skills
from babi_common.text import well_formed
from babi_gateway.http import files
from babi_gateway.http.policy import INERT
from babi_gateway.http.replies import documented
from babi_gateway.http.service import Served

MAX_LISTED = 100_000
_IMAGE = documented("The image.", media=["image/*"])

router = APIRouter(prefix="/api", tags=["Workspace"])


class Tree(BaseModel):
    files: list[str] = Field(description=f"Relative paths, sorted: at most {MAX_LISTED:,}.")
    total: int


class Memory(BaseModel, extra="forbid"):
    content: str


class Skill(BaseModel):
    name: str
    description: str
    source: str
    path: Path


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
def read_a_file(path: str, service: Served, highlight: bool = False) -> files.File:
    """A file's kind and size, and the first MiB of a text file."""
    return files.describe_file(service.settings, path, highlight=highlight)


@router.get("/workspace/image", response_class=Response, responses=_IMAGE)
def read_an_image(path: str, service: Served) -> Response:
    """An image's bytes, under a policy that lets no script in an SVG run."""
    data, media_type = files.read_image(service.settings, path)
    return Response(data, headers=INERT, media_type=media_type)


@router.get("/memory")
def read_the_memory(service: Served) -> Memory:
    """What the agent keeps about this workspace."""
    return Memory(content=memory.read_memory(service.settings))


@router.put("/memory")
def write_the_memory(new: Memory, service: Served) -> Memory:
    """Replace it."""
    memory.write_memory(service.settings, new.content)
    return read_the_memory(service)


@router.delete("/memory")
def clear_the_memory(service: Served) -> Memory:
    """Empty it."""
    memory.clear_memory(service.settings)
    return Memory(content="")


@router.get("/skills")
def list_the_skills(service: Served) -> Skills:
    """The skills, and where each came from."""
    return Skills.model_validate(load_skills(service.settings), from_attributes=True)
