"""Named agents: Markdown files, in an `agents` folder beside each `skills` folder."""

import re

from babi_common.backends import backend_names
from babi_common.errors import did_you_mean
from babi_common.features.skills.documents import Document
from babi_common.features.skills.folders import Catalog, Folder, Kind, folders, load
from babi_common.settings import Role, Settings

# What agent files written for Claude Code call these tools.
TOOL_ALIASES = {
    "read": "read_file",
    "write": "write_file",
    "edit": "edit_file",
    "multiedit": "edit_file",
    "ls": "glob_files",
    "task": "delegate",
    "agent": "delegate",
    "skill": "use_skill",
    "glob": "glob_files",
    "grep": "code_search",
    "bash": "shell_command",
    "webfetch": "fetch_url",
    "websearch": "web_search",
    "todowrite": "todo_write",
}
# Those files also name models by nicknames that no provider's API knows.
PARENTS_MODEL = ("", "inherit", "sonnet", "opus", "haiku")


def _build(document: Document, default_name: str, folder: Folder) -> Role:
    for key in document.fields:
        # Ignoring a restriction would give the agent more than its author meant.
        if key not in ("tools", "skills") and re.search("tool|skill", key):
            raise document.error(key, "list what the agent may use under `tools` or `skills`")
    name, model = document.name(default_name), document.text("model")
    tools, skills = _names(document, "tools"), _names(document, "skills")
    if tools is not None:
        tools = frozenset(TOOL_ALIASES.get(tool.lower(), tool) for tool in tools)
    return Role(
        name=name,
        description=document.description(),
        path=str(document.path),
        source=folder.source,
        prompt=document.body,
        tools=tools,
        skills=skills,
        model=None if model.lower() in PARENTS_MODEL else model,
        backend=_backend(document),
    ).with_implied_tools()


def _names(document: Document, key: str) -> frozenset[str] | None:
    """A list, or names between commas. None, for all, if the key is absent or `*`."""
    if key not in document.fields or document.fields[key].source.strip() in ("*", '"*"', "'*'"):
        return None
    value = document.value(key) or []
    if isinstance(value, str):
        value = re.split(r"[,，、;\s]" if key == "tools" else "[,，、;]", value)
    if not (isinstance(value, list) and all(isinstance(name, str) for name in value)):
        raise document.error(key, "give a list of names, or names between commas")
    return frozenset(filter(None, map(str.strip, value)))


def _backend(document: Document) -> str | None:
    """Never a dotted path, which would let a Markdown file run code in this process."""
    if not (name := document.text("backend")):
        return None
    installed = {known.lower(): known for known in backend_names()}
    if name.lower() not in installed:
        hint = did_you_mean(name, installed)
        raise document.error("backend", f"`{name}` is not an installed backend.{hint}")
    return installed[name.lower()]


AGENTS = Kind("agent", "AGENT.md", _build, has_groups=True)


def load_agents(settings: Settings) -> Catalog[Role]:
    return load(settings, AGENTS, folders(settings, AGENTS))
