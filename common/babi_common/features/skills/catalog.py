"""The skills that a workspace has."""

from dataclasses import dataclass
from pathlib import Path

from babi_common.errors import InputError
from babi_common.features.skills.commands import Command, declared_commands
from babi_common.features.skills.documents import Document
from babi_common.features.skills.folders import Catalog, Folder, Kind, folders, load
from babi_common.settings import Settings
from babi_common.text import printable


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    path: Path
    source: str
    """`user` or `workspace`."""
    body: str
    bundled: bool
    """It has a folder of its own."""
    confined: bool
    advertised: bool
    """False when the user must ask for it by name."""
    commands: tuple[Command, ...]
    problem: str
    """Why the tools that it declares are left out."""


def build_skill(document: Document, default_name: str, folder: Folder) -> Skill:
    try:
        commands, problem = declared_commands(document), ""
    except InputError as error:
        commands, problem = (), f"{printable(error.message)} (the skill loads without its tools)"
    return Skill(
        name=document.name(default_name),
        description=document.description(),
        path=document.path,
        source=folder.source,
        body=document.body,
        bundled=document.path.parent != Path(folder.path),
        confined=folder.confined,
        advertised=document.text("disable-model-invocation").lower() not in ("true", "yes"),
        commands=commands,
        problem=problem,
    )


SKILLS = Kind("skill", "SKILL.md", build_skill)


def load_skills(settings: Settings) -> Catalog[Skill]:
    found = load(settings, SKILLS, folders(settings, SKILLS))
    found.problems += [skill.problem for skill in found.items if skill.problem]
    return found
