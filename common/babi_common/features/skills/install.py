"""Installs skills into `$BABI_HOME/skills`, from a folder, a file or a git repository."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote

import msgspec

from babi_common.errors import BabiError, InputError, NotFoundError
from babi_common.features.files.paths import write_atomically
from babi_common.features.skills.catalog import SKILLS, Skill, build_skill, load_skills
from babi_common.features.skills.documents import read_document
from babi_common.features.skills.folders import (
    NOT_A_DEFINITION,
    Catalog,
    Folder,
    installed_folder,
    load,
    main_file,
)
from babi_common.settings import Settings
from babi_common.text import without_passwords
from babi_common.userfiles import read_text

MAX_FILES = 20_000
MAX_BYTES = 500 * 2**20
CLONE_SECONDS = 300

_GIT_URL = re.compile(r"(?:https?|ssh|git|file)://|[\w.-]+@[\w.-]+:")
_PAGE_URL = re.compile(r"(.+?://.+?/.+?)/(?:-/)?(?:tree|blob)/([^/]+)/?(.*)")
_NOT_COPIED = {".git", "__pycache__"}
_ORIGINS = "skill-origins.json"
"""Outside the skills folder, which the agent can read, since a URL may hold a token."""


class Origin(msgspec.Struct):
    source: str
    digest: str
    """Of the skill as it was installed, which tells whether the user has changed it."""


class Origins(msgspec.Struct):
    version: int = 1
    skills: dict[str, Origin] = {}
    """By the skill's name, in lower case."""


@dataclass
class Update:
    name: str
    outcome: str
    failed: bool = False


def add_skills(
    settings: Settings, source: str, only: Collection[str] = (), force: bool = False
) -> Catalog[Skill]:
    """Install the source's skills, all or none. Gives them, and what was wrong with others."""
    with _fetched(source) as (root, start):
        found = _discover(root, start)
        if not found.items:
            raise InputError(" ".join([f"There is no skill in {source}.", *found.problems]))
        if only:
            found = Catalog("skill", [found.find(name) for name in dict.fromkeys(only)], [])
        origin = source if _GIT_URL.match(source) else str(start)
        return Catalog(
            "skill", _install(settings, found.items, root, origin, force), found.problems
        )


def update_skills(settings: Settings, names: Collection[str], force: bool) -> Iterator[Update]:
    """Install these skills again, or all, from where they came. Each source is fetched once."""
    installed, origins = (
        load(settings, SKILLS, [installed_folder(settings, SKILLS)]),
        _origins(settings),
    )
    by_source: dict[str, list[Skill]] = {}
    for skill in [installed.find(name) for name in dict.fromkeys(names)] or installed.items:
        if origin := origins.skills.get(skill.name.casefold()):
            by_source.setdefault(origin.source, []).append(skill)
        else:
            advice = "Its source is not known. Run `babi skills add SOURCE --force` once."
            yield Update(skill.name, advice, failed=bool(names))
    for source, skills in by_source.items():
        try:
            with _fetched(source) as (root, start):
                found = _discover(root, start)
                for skill in skills:
                    origin = origins.skills[skill.name.casefold()]
                    yield _update(settings, skill, origin, found, root, force)
        except BabiError as error:
            yield from (Update(s.name, without_passwords(error.message), True) for s in skills)


def _update(
    settings: Settings, old: Skill, origin: Origin, found: Catalog[Skill], root: Path, force: bool
) -> Update:
    source = without_passwords(origin.source)
    try:
        new = found.find(old.name)
        with TemporaryDirectory() as folder:
            Copier(root).copy(_entry(new), Path(folder, "new"))
            newest, present = _digest(Path(folder, "new")), _digest(_entry(old))
        if newest == present or (newest == origin.digest and not force):
            return Update(old.name, "Up to date.")
        if present != origin.digest and not force:
            return Update(old.name, "You have changed it. Add --force to replace it.", True)
        _install(settings, [new], root, origin.source, force=True)
    except NotFoundError:
        said = " ".join([f"It is kept as it is, since {source} no longer has it.", *found.problems])
        return Update(old.name, said, True)
    except (InputError, OSError) as error:
        return Update(old.name, str(error), True)
    return Update(old.name, f"Updated from {source}.")


@contextmanager
def _fetched(source: str) -> Iterator[tuple[Path, Path]]:
    """The source's top, and the place in it to look for skills."""
    if _GIT_URL.match(source):
        with TemporaryDirectory() as scratch:
            yield _clone(source, Path(scratch))
    elif (start := Path(source).expanduser().resolve()).exists():
        yield start if start.is_dir() else start.parent, start
    else:
        raise InputError(f"{source} is not a folder, a file or a git URL.")


def _origins(settings: Settings) -> Origins:
    if not (path := settings.home / _ORIGINS).exists():
        return Origins()
    try:
        return msgspec.json.decode(read_text(path), type=Origins)
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: {error}. Delete it to forget where skills came from.") from None


def _save_origins(settings: Settings, origins: Origins) -> None:
    path = settings.home.resolve() / _ORIGINS
    if origins.skills:
        write_atomically(path, msgspec.json.format(msgspec.json.encode(origins)))
        path.chmod(0o600)
    else:
        path.unlink(missing_ok=True)


def _digest(entry: Path) -> str:
    digest = hashlib.sha256()
    for path in [entry] if entry.is_file() else sorted(entry.rglob("*")):
        if path.is_file() and _NOT_COPIED.isdisjoint((name := path.relative_to(entry)).parts):
            digest.update(os.fsencode(name) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def remove_skill(settings: Settings, name: str) -> Path:
    """Delete an installed skill, by its name or, if it is broken, by its file's."""
    folder = Path(installed_folder(settings, SKILLS).path)
    entries = {entry.name.removesuffix(".md"): entry for entry in folder.glob("[!.]*")}
    entry = _installed(settings).get(name.casefold()) or entries.get(name)
    if entry is None:
        place = _entry(load_skills(settings).find(name))
        raise NotFoundError(f"Babi did not install {name}. To remove it, delete {place}.")
    origins = _origins(settings)
    origins.skills.pop(name.casefold(), None)
    _save_origins(settings, origins)
    if entry.is_dir() and not entry.is_symlink():
        shutil.rmtree(entry)
    else:
        entry.unlink()
    return entry


def _clone(url: str, scratch: Path) -> tuple[Path, Path]:
    """The checkout, and the place in it that the URL of a repository's web page points at."""
    page = _PAGE_URL.fullmatch(url)
    repository, branch, inner = page.groups() if page else (url, "", "")
    name = re.split("[/:]", repository.rstrip("/"))[-1].removesuffix(".git")
    root = scratch.resolve() / _file_name(name)
    command = ["git", "clone", "--quiet", "--depth=1", *([f"--branch={branch}"] if branch else [])]
    try:
        done = subprocess.run(
            [*command, "--", repository, root], capture_output=True, timeout=CLONE_SECONDS
        )
    except FileNotFoundError:
        raise BabiError("Installing from a URL needs git, which is not installed.") from None
    except subprocess.TimeoutExpired:
        raise BabiError(f"git clone took more than {CLONE_SECONDS} seconds.") from None
    if done.returncode:
        raise InputError(f"git clone failed: {done.stderr.decode(errors='replace').strip()}")
    start = Path(os.path.realpath(root / unquote(inner)))
    if not (start.is_relative_to(root) and start.exists()):
        raise InputError(f"The repository has no {inner}.")
    return root, start


def _discover(root: Path, start: Path) -> Catalog[Skill]:
    skills: dict[str, Skill] = {}
    problems = []
    for path in [start] if start.is_file() else _skill_files(start):
        bundled = path.name.lower() == SKILLS.main_file.lower()
        entry = path.parent if bundled else path
        try:
            _require_inside(root, path)
            folder = Folder(str(entry.parent), "user", confined=False)
            skill = build_skill(read_document(path), entry.name if bundled else path.stem, folder)
        except InputError as error:
            problems.append(error.message)
            continue
        if skills.setdefault(_file_name(skill.name).casefold(), skill) is not skill:
            problems.append(f"{path}: a second skill named `{skill.name}`")
        elif skill.problem:
            problems.append(skill.problem)
    return Catalog("skill", list(skills.values()), problems)


def _skill_files(start: Path) -> list[Path]:
    """Each SKILL.md at any depth, and the flat files of a skills folder."""
    main, flat, beside = [], [], []
    for directory, folders, files in os.walk(start):
        folders[:] = sorted(set(folders) - _NOT_COPIED - {"node_modules", ".venv"})
        if path := main_file(directory, SKILLS):
            main.append(Path(path))
            folders.clear()
            continue
        names = [n for n in sorted(files) if n.lower().endswith(".md")]
        paths = [Path(directory, n) for n in names if not NOT_A_DEFINITION.fullmatch(n)]
        # A repository may itself be named `skills`, and keep other documents at its top.
        if Path(directory).name == "skills" and not os.path.exists(f"{directory}/.git"):
            flat += paths
        elif Path(directory) == start:
            beside = paths
    if main or flat:
        beside = list(filter(_is_described, beside)) if start.name == "skills" else []
    # Projects name their own documents in capitals, as SECURITY.md.
    return main + [path for path in flat + beside if not path.stem.isupper() or _is_described(path)]


def _is_described(path: Path) -> bool:
    with suppress(InputError):
        return path.is_file() and not {"name", "description"}.isdisjoint(read_document(path).fields)
    return False


def _install(
    settings: Settings, skills: list[Skill], root: Path, source: str, force: bool
) -> list[Skill]:
    origins = _origins(settings)
    folder, present = Path(installed_folder(settings, SKILLS).path), _installed(settings)
    targets = [folder / (_file_name(s.name) + ("" if s.bundled else ".md")) for s in skills]
    conflicts = {target for target in targets if os.path.lexists(target)}
    conflicts |= {present[key] for s in skills if (key := s.name.casefold()) in present}
    if conflicts and not force:
        names = ", ".join(sorted(entry.name for entry in conflicts))
        raise InputError(f"Already installed: {names}. Add --force to replace.")
    if any(skill.bundled and folder.is_relative_to(skill.path.parent) for skill in skills):
        raise InputError(f"The skill's folder holds {folder}, so it cannot be copied there.")

    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix=".adding-", dir=folder) as staging:
        copier = Copier(root)
        for skill, target in zip(skills, targets, strict=True):
            copier.copy(_entry(skill), Path(staging, target.name))
        for entry in conflicts:
            entry.rename(Path(staging, f".replaced-{entry.name}"))
        for target in targets:
            Path(staging, target.name).rename(target)
    for skill, target in zip(skills, targets, strict=True):
        origins.skills[skill.name.casefold()] = Origin(source, _digest(target))
    _save_origins(settings, origins)
    return [
        replace(skill, path=target / skill.path.name if skill.bundled else target)
        for skill, target in zip(skills, targets, strict=True)
    ]


@dataclass
class Copier:
    """Copies what links point at, but only inside the source: the copy will be trusted."""

    root: Path
    files: int = 0
    size: int = 0

    def copy(self, source: Path, target: Path) -> None:
        _require_inside(self.root, source)
        self.files += 1
        self.size += source.stat().st_size
        if self.files > MAX_FILES or self.size > MAX_BYTES:
            raise InputError(f"Over the limit of {MAX_FILES:,} files or {MAX_BYTES:,} bytes.")
        if source.is_file():
            shutil.copyfile(source, target)
            target.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)
            return
        target.mkdir()
        for child in source.iterdir():
            if child.name not in _NOT_COPIED:
                self.copy(child, target / child.name)


def _require_inside(root: Path, path: Path) -> None:
    if not Path(os.path.realpath(path)).is_relative_to(root):
        raise InputError(f"{path}: a link that leaves the source")
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{path}: not a plain file or folder")


def _installed(settings: Settings) -> dict[str, Path]:
    skills = load(settings, SKILLS, [installed_folder(settings, SKILLS)]).items
    return {skill.name.casefold(): _entry(skill) for skill in skills}


def _entry(skill: Skill) -> Path:
    return skill.path.parent if skill.bundled else skill.path


def _file_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip("._-")[:64] or "skill"
