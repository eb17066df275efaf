"""Reads the file that `--contestants` names. Its paths start from its own folder."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec import Struct, defstruct, structs
from msgspec.structs import replace

from babi_bench.contestants import naming
from babi_bench.contestants.kinds import abilities
from babi_bench.runs.records import Contestant
from babi_common.errors import InputError, did_you_mean
from babi_common.features.skills import folders
from babi_common.features.skills.catalog import SKILLS, Skill
from babi_common.features.skills.documents import read_document
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.settings import AgentSpec, McpServer, Role, Settings, anchored, marked
from babi_common.yamlfiles import YamlFile

MAX_CONTESTANTS = 100


class _Fields(Struct, kw_only=True, forbid_unknown_fields=True):
    backend: str = ""
    agent: str = ""
    command: str = ""
    system_prompt: str = ""
    skills: list[str] = []
    python: str = ""
    packages: list[str] = []
    env: list[str] = []


_SETTINGS = {f.name: f.type for f in structs.fields(AgentSpec) if f.name not in ("backend", "role")}
_Entry: Any = defstruct(
    "Entry",
    [(name, kind, None) for name, kind in _SETTINGS.items()],
    bases=(_Fields,),
    kw_only=True,
)
_KINDS = ("backend", "agent", "command")
_LISTS = ("skills", "packages", "env", "tools", "hooks", "allowed_hosts")


def read_contestants(
    path: Path, defaults: AgentSpec, settings: Settings, python: str | None
) -> list[Contestant]:
    """`defaults` and `python` are the command's. One that names no model has None."""
    file = YamlFile(path)
    match file.data:
        case {"contestants": dict(entries), **others} if entries:
            if unknown := [str(key) for key in others if not str(key).startswith("x-")]:
                raise file.error("unknown key. The file has only `contestants`.", unknown[0])
        case _:
            raise file.error("expected `contestants:`, then lines such as `a: {backend: native}`")
    if len(entries) > MAX_CONTESTANTS:
        raise file.error(f"there are more than {MAX_CONTESTANTS}", "contestants")
    return [_Reader(file, name, settings).contestant(defaults, python) for name in entries]


class _Reader:
    """Of one contestant."""

    def __init__(self, file: YamlFile, name: Any, settings: Settings) -> None:
        self._file, self._name, self._settings = file, str(name), settings
        self._folder = Path(os.path.abspath(file.path)).parent
        written = file.data["contestants"][name]
        with self._at():
            if not (self._name.strip() and self._name.isprintable()):
                raise InputError("a contestant's name is one line of text")
            if not isinstance(written, dict) or sum(bool(written.get(k)) for k in _KINDS) != 1:
                raise InputError("give exactly one of `backend`, `agent` and `command`")
        self._given = {key: _as_list(key, v) for key, v in written.items() if v is not None}
        self._entry = file.convert_value(self._given, _Entry, "contestants", self._name)

    @contextmanager
    def _at(self, *key: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self._file.error(error.message, "contestants", self._name, *key) from None

    def contestant(self, defaults: AgentSpec, python: str | None) -> Contestant:
        entry, made = self._entry, self._kind(self._agent(defaults), python)
        self._refuse_unusable(made)
        with self._at("packages"):
            naming.check_versions(requirements := [*made.requirements, *entry.packages])
        with self._at("env"):
            env = [naming.check_variable(text, self._settings.keys) for text in entry.env]
        with self._at("skills"):
            skills = [str(s.path.parent if s.bundled else s.path) for s in self._skills()]
        return replace(made, name=self._name, requirements=requirements, env=env, skills=skills)

    def _kind(self, agent: AgentSpec, python: str | None) -> Contestant:
        entry = self._entry
        with self._at("python"):
            python = naming.find_python(entry.python, self._folder) if entry.python else python
        with self._at(next(kind for kind in _KINDS if getattr(entry, kind))):
            if entry.agent:
                made = naming.parse_agent(entry.agent, agent, self._folder, python)
                return replace(made, agent=replace(made.agent, model=agent.model))
            if entry.backend:
                return naming.parse_backend(anchored(entry.backend, self._folder), agent)
            try:
                words = shlex.split(entry.command)
            except ValueError as error:
                raise InputError(str(error)) from None
            return naming.parse_command(shlex.join(map(self._path_or_word, words)), agent)

    def _agent(self, defaults: AgentSpec) -> AgentSpec:
        entry = self._entry
        own = {name: getattr(entry, name) for name in _SETTINGS if name in self._given}
        for name in own.keys() & {"tools", "hooks"}:
            own[name] = tuple(anchored(each, self._folder) for each in own[name])
        if "mcp_servers" in own:
            own["mcp_servers"] = {n: self._server(s) for n, s in entry.mcp_servers.items()}
        if "permissions" in own:
            own["permissions"] = (*defaults.permissions, *entry.permissions)
        for name in own.keys() & {"model", "fallback_model"}:
            with self._at(name):
                self._check_model(own[name])
        own |= {"user_skills": False, "role": Role(prompt=entry.system_prompt.strip())}
        return replace(defaults, **{"model": None} | own)

    def _check_model(self, model: str) -> None:
        """Like an agent's file, this one cannot move a key to another provider by naming it."""
        if not model.strip():
            raise InputError("a model needs a name")
        try:
            resolve_endpoint(self._settings.replace(role=Role(model=model)), model)
        except InputError as error:
            if error.code != "no_provider":  # A replay needs none.
                raise

    def _refuse_unusable(self, made: Contestant) -> None:
        can = abilities(made)
        unusable = [] if can.is_users_code else ["python"]
        unusable += [] if can.stays_warm else ["packages"]
        unusable += [] if can.has_babi_tools else ["skills", *marked("tools")]
        if name := next((name for name in unusable if self._given.get(name)), None):
            with self._at(name):
                raise InputError(f"a contestant of the kind `{made.kind}` cannot use `{name}`")

    def _skills(self) -> Iterator[Skill]:
        """An entry is a skill's folder, a folder of those, or a name."""
        settings = self._settings.replace(user_skills=True)
        own = [found for found in folders.folders(settings, SKILLS) if found.source == "user"]
        installed = folders.load(settings, SKILLS, own).items
        by_name = {skill.name.casefold(): skill for skill in installed}
        yield from by_name.values() if self._entry.user_skills else ()
        for text in self._entry.skills:
            path = os.path.normpath(self._folder / os.path.expanduser(text))
            if os.path.isdir(path) and (main := folders.main_file(path, SKILLS)):
                place = folders.Folder(os.path.dirname(path), "user", confined=False)
                yield SKILLS.build(read_document(Path(main)), os.path.basename(path), place)
            elif os.path.isdir(path):
                place = folders.Folder(path, "user", confined=False)
                found = folders.load(settings, SKILLS, [place])
                if found.problems or not found.items:
                    raise InputError(next(iter(found.problems), f"{path} holds no skill"))
                yield from found.items
            elif text.casefold() in by_name:
                yield by_name[text.casefold()]
            else:
                raise InputError(
                    f"`{text}` is neither a folder with a SKILL.md nor an installed skill."
                    + did_you_mean(text, by_name)
                )

    def _path_or_word(self, word: str) -> str:
        """A program starts in another folder, so a file that is beside this one gets its path."""
        is_file = re.search("[./]", word) and os.path.isfile(self._folder / word)
        return os.path.normpath(self._folder / word) if is_file else word

    def _server(self, server: McpServer) -> McpServer:
        command = server.command and self._path_or_word(server.command)
        return replace(server, command=command, args=tuple(map(self._path_or_word, server.args)))


def _as_list(key: str, value: Any) -> Any:
    if key == "env" and isinstance(value, dict):
        return [name if item is None else f"{name}={_text(item)}" for name, item in value.items()]
    return [value] if key in _LISTS and isinstance(value, str) else value


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
