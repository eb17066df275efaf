"""The skills that a workspace has."""

from dataclasses import dataclass
from pathlib import Path

from babi_common.errors import InputError
from babi_common.features.skills.commands import Command, declared_commands
from babi_common.features.skills.documents import Document
from babi_common.features.skills.folders import Folder, Kind, find_named, folders, load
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


@dataclass(frozen=True)
class Catalog:
    skills: list[Skill]
    problems: list[str]

    def find(self, name: str) -> Skill:
        return find_named(self.skills, name, "skill")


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


SKILLS = Kind("skills", "SKILL.md", build_skill)


def load_skills(settings: Settings) -> Catalog:
    skills, problems = load(settings, SKILLS, folders(settings, SKILLS))
    return Catalog(skills, problems + [skill.problem for skill in skills if skill.problem])
