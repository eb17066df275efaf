"""Settings: flags, then `BABI_*` variables, then `$BABI_HOME/config.toml`.

Nothing is read from the workspace, since a cloned repository is not trusted.
"""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args
from urllib.parse import unquote

import msgspec
from msgspec import Meta, Struct, field

from babi_common.errors import InputError, did_you_mean
from babi_common.redaction import Redactor, shared_redactor
from babi_common.userfiles import read_text, user_homes

MAX_PROMPT = 4_000_000

BUILT_IN_PROVIDERS = ("dashscope", "openai", "anthropic", "ollama")

T = TypeVar("T")
Positive = Annotated[int, Meta(gt=0)]
ProtocolName = Literal["chat", "responses", "anthropic", "dashscope"]

# Marks on an agent's settings. `marked` lists those that have one.
Safe = Annotated[T, "safe"]
"""It runs no code, grants nothing and names no address, so a stranger's file may set it."""
Recovery = Annotated[T, "safe", "recovery"]
"""It controls Babi's own retries and history."""
ForTools = Annotated[T, "tools"]
"""It controls Babi's own tools and prompt."""


class Keys(Struct, frozen=True):
    """Secrets. They come from the environment alone, and never print."""

    dashscope: str = ""
    openai: str = ""
    github: str = ""
    tavily: str = ""
    anthropic: str = ""
    others: tuple[tuple[str, str], ...] = ()
    """Those of the user's own providers, each after its variable."""
    database: str = ""
    """The password that `database_url` was given with."""

    def __repr__(self) -> str:
        return "Keys(...)"

    def __iter__(self) -> Iterator[str]:
        return iter([*self.by_variable().values(), self.database])

    def by_variable(self) -> dict[str, str]:
        built_in = {variable: getattr(self, name) for name, variable in KEY_VARIABLES.items()}
        return built_in | dict(self.others)

    def of(self, variable: str) -> str:
        return self.by_variable().get(variable, "")

    def redact(self, text: str) -> str:
        return shared_redactor(None, self).redact(text)


KEY_VARIABLES = {
    "dashscope": "DASHSCOPE_API_KEY",
    "openai": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "github": "GITHUB_TOKEN",
    "tavily": "TAVILY_API_KEY",
}
withheld_variables: set[str] = set()
"""Every variable that this process has read a key from. No command inherits one."""


class Provider(Struct, frozen=True, forbid_unknown_fields=True):
    """Under a built-in provider's name, it changes only what it gives."""

    base_url: str | None = None
    protocol: ProtocolName | None = None
    key_variable: str | None = None

    def __post_init__(self) -> None:
        # Never quoted, since a key may stand here by mistake.
        if self.key_variable and not re.fullmatch(r"[A-Z_][A-Z\d_]*|[A-Za-z_]+", self.key_variable):
            raise ValueError("`key_variable` is a variable's name, such as WORK_KEY, not the key")


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    """`tool` and `pattern` are globs. The pattern is matched to the command, path or URL."""

    action: Literal["allow", "ask", "deny"]
    tool: str
    pattern: str = "*"


class McpServer(Struct, frozen=True, forbid_unknown_fields=True):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    timeout: Annotated[float, Meta(gt=0)] = 60.0

    def __post_init__(self) -> None:
        if (self.command is None) == (self.url is None):
            raise ValueError("an MCP server needs either `command` or `url`")


_CURRENT_FOLDER = Path()


@dataclass(frozen=True)
class Role:
    """What an agent is for, as a named agent or a workflow's step says. `None` is no limit."""

    name: str = ""
    prompt: str = ""
    tools: frozenset[str] | None = None
    skills: frozenset[str] | None = None
    output_schema: dict[str, Any] | None = None
    workers: "tuple[Role, ...] | None" = None
    """The workers that it may delegate to, in place of the user's named agents."""
    description: str = ""
    model: str | None = None
    backend: str | None = None
    path: str = ""
    source: str = ""
    """`user` or `workspace`, for one that has a file."""

    def with_implied_tools(self) -> "Role":
        """In a file, naming skills or workers also allows the tools that use them."""
        if self.tools is None:
            return self
        implied = {"list_skills", "use_skill"} if self.skills else set()
        return replace(self, tools=self.tools | implied | ({"delegate"} if self.workers else set()))


class AgentSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All that says what an agent is. It holds no key, and nothing about where it works."""

    backend: str = "native"
    model: str | None = None
    fallback_model: Recovery[str | None] = None
    base_url: str | None = None
    protocol: Safe[ProtocolName | None] = None
    role: ForTools[Role] = Role()

    max_steps: Safe[Positive] = 50
    max_retries: Recovery[Annotated[int, Meta(ge=0)]] = 5
    idle_timeout: Safe[Annotated[float, Meta(gt=0, le=86_400)]] = 120.0
    history: Recovery[Literal["summary", "window", "full"]] = "summary"
    context_tokens: Recovery[Annotated[int, Meta(ge=1000)]] = 128_000
    max_delegation_depth: Safe[ForTools[Annotated[int, Meta(ge=0)]]] = 2

    temperature: Safe[Annotated[float, Meta(ge=0, le=2)] | None] = None
    max_tokens: Safe[Positive | None] = None
    thinking: Safe[bool | None] = None
    search: Safe[bool | None] = None
    reasoning_effort: Safe[str | None] = None
    parallel_tool_calls: Safe[bool | None] = None
    prompt_cache: Safe[bool] = True
    extra_body: Safe[dict[str, Any]] = {}

    permissions: ForTools[tuple[Rule, ...]] = ()
    allowed_hosts: ForTools[tuple[str, ...]] = ()
    user_skills: ForTools[bool] = True
    mcp_servers: ForTools[dict[str, McpServer]] = {}
    tools: ForTools[tuple[str, ...]] = ()
    hooks: ForTools[tuple[str, ...]] = ()

    def without_extensions(self) -> Self:
        """With none of the user's skills, MCP servers, tools or hooks."""
        return msgspec.structs.replace(self, user_skills=False, mcp_servers={}, tools=(), hooks=())

    def with_role(self, role: Role) -> Self:
        model, backend = role.model or self.model, role.backend or self.backend
        return msgspec.structs.replace(self, role=role, model=model, backend=backend)


def marked(mark: Literal["safe", "recovery", "tools"]) -> list[str]:
    """The names of the agent's settings that have this mark."""
    return [info.name for info in msgspec.structs.fields(AgentSpec) if mark in get_args(info.type)]


class Settings(AgentSpec, frozen=True, kw_only=True):
    """An agent, and the machine that it works on."""

    home: Path = field(default_factory=lambda: Path.home() / ".babi")
    workspace: Path = _CURRENT_FOLDER
    workspace_named: bool = True
    """False if the workspace is only the current folder, or one that a session remembers."""
    keys: Keys = Keys()
    providers: dict[str, Provider] = {}
    default_provider: str | None = None
    """That of the user's own model. Without a base URL, it serves models that name no provider."""
    has_one_server: bool = False
    """The base URL serves every model, as a scripted model or the harness's model server must."""
    sandbox: Literal["auto", "off"] = "auto"
    sandbox_hide: tuple[Path, ...] = ()
    sandbox_read: tuple[Path, ...] = ()
    sandbox_write: tuple[Path, ...] = ()
    sandbox_env: tuple[str, ...] = ()
    hermetic: bool = False
    """Requests must not depend on where and when the agent runs, as in a trial. So it reads
    nothing above the workspace, and is told neither its folder nor the date."""
    undo: bool = True
    database_url: str = ""
    """Never with its password, which moves to `keys`."""

    dashscope_base_url: str = "https://dashscope.aliyuncs.com"
    github_api_url: str = "https://api.github.com"
    tavily_api_url: str = "https://api.tavily.com"
    search_model: str = "qwen3.7-plus"
    image_model: str = "qwen-image-plus"

    @property
    def agent(self) -> AgentSpec:
        return AgentSpec(**{name: getattr(self, name) for name in AgentSpec.__struct_fields__})

    def with_agent(self, agent: AgentSpec) -> "Settings":
        return msgspec.structs.replace(self, **msgspec.structs.asdict(agent))

    def split_model(self, name: str | None) -> tuple[str | None, str | None]:
        """A model and its provider. What follows an `@` may be part of the model's name instead."""
        model, at, provider = (name or "").rpartition("@")
        is_known = provider in self.providers or provider in BUILT_IN_PROVIDERS
        if at and is_known and not self.has_one_server:
            return model or None, provider
        return name, None

    def served_by(self, url: str, protocol: ProtocolName = "chat") -> Self:
        """With no keys, and every model at this server, which gets `NAME@PROVIDER` unsplit."""
        changes = {"keys": Keys(), "providers": {}, "has_one_server": True}
        return msgspec.structs.replace(self, base_url=url, protocol=protocol, **changes)

    def __post_init__(self) -> None:
        if self.workspace is _CURRENT_FOLDER:
            try:
                msgspec.structs.force_setattr(self, "workspace", Path.cwd())
            except FileNotFoundError:
                raise InputError("The current folder was deleted. Change to another.") from None
            msgspec.structs.force_setattr(self, "workspace_named", False)
        if self.database_url:
            url, password = _without_password(self.database_url)
            keys = msgspec.structs.replace(self.keys, database=password or self.keys.database)
            msgspec.structs.force_setattr(self, "database_url", url)
            msgspec.structs.force_setattr(self, "keys", keys)

    def check_workspace(self) -> None:
        """Before an agent runs: refuse home, or a folder above it, unless the user named it."""
        if self.workspace_named:
            return
        folder, homes = self.workspace.resolve(), user_homes()
        if folder == folder.parent or any(home.is_relative_to(folder) for home in homes):
            what = "is" if folder in homes else "holds"
            raise InputError(
                f"{folder} {what} your home folder, where the agent could read and change all "
                f"your files. Start Babi in a project's folder, or pass `--workspace {folder}` "
                "(`workspace=` in Python) if you mean it."
            )

    @property
    def redactor(self) -> Redactor:
        """Blanks the keys and the workspace's secrets."""
        return shared_redactor(self.workspace, self.keys)

    def replace(self, **changes: Any) -> "Settings":
        """A copy with these changes. `None` leaves a setting as it is.

        Another `home` has a store of its own, so it leaves `database_url` behind.
        """
        given = {name: value for name, value in changes.items() if value is not None}
        if "workspace" in given:
            given.setdefault("workspace_named", True)
        if "home" in given:
            given.setdefault("database_url", "")
        if given.get("database_url") not in (None, "", self.database_url):
            given.setdefault("keys", msgspec.structs.replace(self.keys, database=""))
        return msgspec.structs.replace(self, **given)


_DATABASE_URL = re.compile(
    r"(?P<scheme>postgres(?:ql)?://)(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)?"
    r"(?P<place>(?:(?:\[[^]@]*\]|[^:/@,[]*)(?::\d+)?(?:,|(?=/|$)))+(?:/[^@]*)?)"
)


def _without_password(url: str) -> tuple[str, str]:
    """The password may hold a bare `@`, `/` or `#`, which libpq would take apart and then quote."""
    start, *rest = re.split(r"\?(?=\w+=)", url.strip(), maxsplit=1)
    if (found := _DATABASE_URL.fullmatch(start)) is None:
        raise InputError(
            "`database_url` must look like postgresql://USER:PASSWORD@HOST:PORT/NAME. "
            "In a password, write ? as %3F."
        )
    password, parameters = found["password"] or "", []
    for parameter in rest[0].split("&") if rest else ():
        if parameter.startswith("password="):
            password = parameter.removeprefix("password=")
        else:
            parameters.append(parameter)
    user = f"{found['user'].replace('@', '%40')}@" if found["user"] else ""
    query = f"?{'&'.join(parameters)}" if parameters else ""
    return f"{found['scheme']}{user}{found['place']}{query}", unquote(password)


_FIELDS = {info.name: info.type for info in msgspec.structs.fields(Settings)}
del _FIELDS["workspace_named"], _FIELDS["role"], _FIELDS["hermetic"]
del _FIELDS["default_provider"], _FIELDS["has_one_server"]
_SHARED_FOLDERS = {"sandbox_read", "sandbox_write"}
_LISTS = {"sandbox_hide", *_SHARED_FOLDERS, "sandbox_env", "allowed_hosts", "tools", "hooks"}
_NOT_IN_CONFIG = {"home", "keys"}
_NOT_IN_ENVIRONMENT = {"keys", "extra_body", "permissions", "mcp_servers", "providers"}
_ADDRESS_VARIABLES = {
    "openai": "OPENAI_BASE_URL",
    "anthropic": "ANTHROPIC_BASE_URL",
    "ollama": "OLLAMA_HOST",
}
_PROVIDER_VARIABLES = {"base_url": "OPENAI_BASE_URL", "dashscope_base_url": "DASHSCOPE_BASE_URL"}


def named_home(environ: Mapping[str, str] = os.environ) -> str:
    """Babi's folder as the user names it, with `~` and links as they are."""
    return environ.get("BABI_HOME") or "~/.babi"


def load_settings(environ: Mapping[str, str] = os.environ, /, **flags: Any) -> Settings:
    """The user's settings, with `flags` on top. A flag that is `None` counts as not given."""
    home = _path(flags.get("home") or named_home(environ))
    values: dict[str, Any] = {"home": home}
    for name, variable in _PROVIDER_VARIABLES.items():
        if environ.get(variable):
            values[name] = environ[variable]
    values |= _from_config(home / "config.toml")
    values |= _from_environment(environ)
    for name in values.keys() & {"tools", "hooks"}:
        values[name] = tuple(anchored(reference, home) for reference in values[name])
    if "backend" in values:
        values["backend"] = anchored(values["backend"], home)
    for name, value in flags.items():
        if value is not None:
            values[name] = _checked(name, value, f"--{name.replace('_', '-')}")
    providers = values["providers"] = _providers(values.get("providers", {}), environ)
    values.setdefault("keys", _keys(environ, providers))
    settings = Settings(**values)
    settings = settings.replace(default_provider=settings.split_model(settings.model)[1])
    if not settings.workspace.is_dir():
        raise InputError(f"The workspace {settings.workspace} is not a folder.")
    return settings


def _providers(configured: dict[str, Provider], environ: Mapping[str, str]) -> dict[str, Provider]:
    """A built-in provider's key belongs to the address that its SDK would send it to."""
    for name, provider in configured.items():
        if not re.fullmatch(r"[\w.-]+", name):
            raise InputError(f"The provider's name {name!r} is not letters, digits, _, - or dots.")
        if not provider.base_url and name not in BUILT_IN_PROVIDERS:
            hint = did_you_mean(name, BUILT_IN_PROVIDERS)
            raise InputError(f"[providers.{name}] in config.toml needs a `base_url`.{hint}")
    providers = dict(configured)
    for name, variable in _ADDRESS_VARIABLES.items():
        own, url = providers.get(name, Provider()), environ.get(variable, "").strip()
        if url and not (own.base_url or own.key_variable):
            if name == "ollama" and "://" not in url:
                url = f"http://{url}" if re.search(r":\d+/?$", url) else f"http://{url}:11434"
            if name != "openai":
                url = f"{url.rstrip('/').removesuffix('/v1')}/v1"
            providers[name] = msgspec.structs.replace(own, base_url=url)
    return providers


def _keys(environ: Mapping[str, str], providers: dict[str, Provider]) -> Keys:
    def read(variable: str) -> str:
        key = environ.get(variable, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{variable} holds a character that no key has.")
        withheld_variables.add(variable)
        return key

    named = {provider.key_variable or "" for provider in providers.values()}
    others = tuple((name, read(name)) for name in sorted(named - {"", *KEY_VARIABLES.values()}))
    return Keys(**{name: read(variable) for name, variable in KEY_VARIABLES.items()}, others=others)


def _from_config(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        config = tomllib.loads(read_text(path, 2**20))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    if misplaced := _NOT_IN_CONFIG & config.keys():
        raise InputError(f"{path}: `{misplaced.pop()}` is set in the environment, not here")
    return {name: _checked(name, value, f"{path}: `{name}`") for name, value in config.items()}


def anchored(reference: str, folder: Path) -> str:
    """From the folder of the file that names it, or `tools.py:x` would run a repository's code."""
    return str(folder / os.path.expanduser(reference)) if ".py:" in reference else reference


def _from_environment(environ: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for name in _FIELDS.keys() - _NOT_IN_ENVIRONMENT:
        variable = f"BABI_{name.upper()}"
        if text := environ.get(variable, "").strip():
            value = [*filter(None, map(str.strip, text.split(",")))] if name in _LISTS else text
            values[name] = _checked(name, value, variable)
    return values


def _checked(name: str, value: Any, source: str) -> Any:
    if name not in _FIELDS:
        raise InputError(f"{source} is not a setting.{did_you_mean(name, _FIELDS)}")
    # Programs in the sandbox look for a shared folder by its usual name, which may be a link.
    as_path = _named_path if name in _SHARED_FOLDERS else _path
    try:
        value = msgspec.convert(
            value, _FIELDS[name], strict=False, dec_hook=lambda _, v: as_path(v)
        )
    except msgspec.ValidationError as error:
        is_protocol = "protocol" in f"{name} {error}" and "enum" in str(error)
        choices = f". Choose from {', '.join(get_args(ProtocolName))}." if is_protocol else ""
        raise InputError(f"{source}: {error}{choices}") from None
    if name == "sandbox_env" and not all(re.fullmatch(r"[A-Za-z_]\w*", each) for each in value):
        raise InputError(f"{source}: give only names of variables, such as DATABASE_URL")
    return value


def _named_path(value: str | Path) -> Path:
    if not str(value).strip() or "\0" in str(value):
        raise ValueError("a path is empty or holds a NUL")
    return Path(os.path.abspath(os.path.expanduser(value)))


def _path(value: str | Path) -> Path:
    return Path(os.path.expanduser(value)).resolve()
