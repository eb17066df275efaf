"""Which provider a turn talks to, in which protocol, and with which key."""

import difflib
import hashlib
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal
from urllib.parse import SplitResult, urlsplit

from babi_common.errors import InputError, did_you_mean
from babi_common.provider import models
from babi_common.settings import BUILT_IN_PROVIDERS, KEY_VARIABLES, ProtocolName, Provider, Settings

Dialect = Literal["dashscope", "openai", "anthropic", "compatible"]

DASHSCOPE_MODEL = "qwen3.7-plus"
_URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com/v1",
    "ollama": "http://127.0.0.1:11434/v1",
}
_HOSTS: dict[Dialect, re.Pattern[str]] = {
    # Not any host under aliyuncs.com: anyone can rent one of those.
    "dashscope": re.compile(
        r"(dashscope(-intl|-us)?|[\w-]+\.dashscope|[\w.-]+\.maas)\.aliyuncs\.com"
    ),
    "openai": re.compile(r"(\w+\.)?api\.openai\.com"),
    "anthropic": re.compile(r"api\.anthropic\.com"),
}
_AZURE_HOST = re.compile(r".+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)")
_DASHSCOPE_PATHS = {"dashscope": "/api/v1", "anthropic": "/apps/anthropic/v1"}
_DASHSCOPE_PATH = re.compile(r"(/(api|compatible-mode|apps/anthropic))?(/v1)?/*$")

NO_PROVIDER = """No model provider is set. Do one of these:
  export DASHSCOPE_API_KEY=...                          (DashScope, qwen3.7-plus)
  export OPENAI_API_KEY=... and pass --model NAME       (OpenAI)
  export ANTHROPIC_API_KEY=... and pass --model NAME    (Anthropic)
  pass --model NAME@ollama                              (Ollama on this machine)
  pass --base-url URL --model NAME                      (any OpenAI-compatible server)
`babi bench` needs none of them."""


@dataclass(frozen=True)
class Endpoint:
    provider: Dialect
    """Whose parameters it takes."""
    base_url: str
    model: str
    key: str = field(repr=False)
    protocol: ProtocolName = "chat"
    key_variable: str = "OPENAI_API_KEY"
    name: str = ""
    """The provider's, if the model was named as `NAME@PROVIDER`."""
    adjustments: frozenset[str] = frozenset()
    """Those of its codec's `ADJUSTMENTS` that it has proved to need."""

    @property
    def full_name(self) -> str:
        return f"{self.model}@{self.name}" if self.name else self.model

    @property
    def key_source(self) -> str:
        return self.key_variable or "the provider's key_variable in config.toml"

    @cached_property
    def origin(self) -> str:
        """Names the provider in a session. A digest, since a URL's path can hold a secret."""
        path = urlsplit(self.base_url).path.rstrip("/")
        return f"{self.host}#{hashlib.sha256(f'{self.protocol} {path}'.encode()).hexdigest()[:8]}"

    @cached_property
    def host(self) -> str:
        return urlsplit(self.base_url).netloc.rpartition("@")[2]

    @property
    def headers(self) -> dict[str, str]:
        authorization = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        return {"Content-Type": "application/json", "User-Agent": "babi", **authorization}

    def url(self, path: str) -> str:
        base, mark, query = self.base_url.partition("?")
        return f"{base.rstrip('/').removesuffix(path)}{path}{mark}{query}"


def dashscope_root(settings: Settings) -> str:
    """DashScope's address without a base path, whichever one the user wrote."""
    return _DASHSCOPE_PATH.sub("", settings.dashscope_base_url, count=1)


def resolve_endpoint(settings: Settings, model: str | None = None) -> Endpoint:
    """Where this model is served, or by default the one that the settings name."""
    full_name = model or settings.model
    if settings.has_one_server and (own := settings.providers.get(full_name or "")):
        return _endpoint(settings, own, "compatible", full_name)  # In a protocol of its own.
    model, named = settings.split_model(full_name)
    default = _default_provider(settings)
    name = named or default
    if name is None and settings.base_url is None:
        _, at, unknown = (model or "").rpartition("@")
        hint = f"config.toml has no [providers.{unknown}]. " if at else ""
        raise InputError(hint + NO_PROVIDER, code="no_provider")
    protocol = settings.protocol if name == default else None
    if name is None:
        return _with_provider_checked(settings, _at_base_url(settings, model, protocol))
    if named and full_name == settings.role.model and settings.role.source != "user":
        _check_key_stays_with_its_server(settings, name)
    return _with_provider_checked(
        settings, _at_provider(settings, name, model, protocol, named or "")
    )


def _with_provider_checked(settings: Settings, endpoint: Endpoint) -> Endpoint:
    """A prompt for `qwen3@olama` must not go to the default provider, which may be hosted."""
    found = re.fullmatch(r".+@([^\W\d][\w-]*)", endpoint.model)
    if not found or endpoint.name or settings.has_one_server:
        return endpoint
    known = [*settings.providers, *BUILT_IN_PROVIDERS]
    is_misspelt = difflib.get_close_matches(found[1].lower(), known, cutoff=0.8)
    # Some servers have models with an `@` and a word in their names. These three have none.
    if is_misspelt or _owner(endpoint.base_url):
        raise InputError(
            f"{endpoint.model} names the provider `{found[1]}`, and config.toml has no "
            f"[providers.{found[1]}].{did_you_mean(found[1], known)} "
            "If all of that is the model's name, add its @PROVIDER.",
            code="no_provider",
        )
    return endpoint


def _default_provider(settings: Settings) -> str | None:
    """The one for a model that names none. With a base URL, it has no name."""
    if settings.base_url is not None:
        return None
    with_keys = (name for name in _HOSTS if settings.keys.of(KEY_VARIABLES[name]))
    return settings.default_provider or next(with_keys, None)


def _check_key_stays_with_its_server(settings: Settings, name: str) -> None:
    """A built-in provider's variable may hold another server's key, which a file must not move."""
    if name in settings.providers or not (variable := KEY_VARIABLES.get(name)):
        return
    others = [own.base_url for own in settings.providers.values() if own.key_variable == variable]
    for url in filter(None, [*others, settings.base_url if name == "openai" else None]):
        if _owner(url) != name:
            raise InputError(
                f"An agent or a step asks for {settings.role.model}, but {variable} is the key for "
                f"{_split(url).hostname}. To use both, add [providers.{name}] to config.toml, with "
                f"the key_variable that holds your key for {name}."
            )


def _at_base_url(settings: Settings, model: str | None, protocol: ProtocolName | None) -> Endpoint:
    url = settings.base_url or ""
    owner = _owner(url)
    variables = [KEY_VARIABLES[owner], "OPENAI_API_KEY"] if owner else ["OPENAI_API_KEY"]
    variable = next(filter(settings.keys.of, variables), variables[0])
    return _endpoint(settings, Provider(url, protocol, variable), _dialect(url), model)


def _at_provider(
    settings: Settings, name: str, model: str | None, protocol: ProtocolName | None, named: str
) -> Endpoint:
    own = settings.providers.get(name, Provider())
    dialect = next((known for known in _HOSTS if known == name), None)
    url = own.base_url or _URLS.get(name) or settings.dashscope_base_url
    protocol = protocol or own.protocol
    if name == "dashscope":
        # The Coding Plan's address, like a proxy's, has no /compatible-mode.
        root = _DASHSCOPE_PATH.sub("", url, count=1)
        compatible = "/v1" if url.rstrip("/") == f"{root}/v1" else "/compatible-mode/v1"
        url = root + _DASHSCOPE_PATHS.get(protocol or "chat", compatible)
    variable = own.key_variable or (KEY_VARIABLES[dialect] if dialect else "")
    # A built-in provider's stand-in at another address may need no key.
    if (own.key_variable or _owner(url)) and variable and not settings.keys.of(variable):
        raise InputError(f"The provider {name} needs a key. Set {variable}.", code="no_provider")
    provider = Provider(url, protocol, variable or None)
    return _endpoint(settings, provider, dialect or _dialect(url), model, named)


def _endpoint(
    settings: Settings, provider: Provider, dialect: Dialect, model: str | None, name: str = ""
) -> Endpoint:
    url, variable = provider.base_url or "", provider.key_variable or ""
    is_azure = _is_azure(_split(url))
    if not model and dialect in ("openai", "anthropic") and not is_azure:
        company = "OpenAI" if dialect == "openai" else "Anthropic"
        raise InputError(f"{company} has no default model. Pass --model NAME.", code="no_provider")
    # A server with one model takes any name. Another says that it has no such model.
    model = model or (DASHSCOPE_MODEL if dialect == "dashscope" else "default")
    protocol = provider.protocol or _protocol_for(dialect, url, model)
    return Endpoint(dialect, url, model, settings.keys.of(variable), protocol, variable, name)


def _protocol_for(dialect: Dialect, url: str, model: str) -> ProtocolName:
    if dialect == "anthropic":
        return "anthropic"
    # Azure's older addresses name a deployment, and serve only chat completions.
    serves_responses = dialect == "openai" and not re.search("/deployments/|/chat/compl", url)
    gpt = models.gpt(model)
    return "responses" if serves_responses and gpt and gpt.needs_responses else "chat"


def _owner(url: str) -> Dialect | None:
    host = _split(url).hostname or ""
    return next((name for name, hosts in _HOSTS.items() if hosts.fullmatch(host)), None)


def _dialect(url: str) -> Dialect:
    return _owner(url) or ("openai" if _is_azure(_split(url)) else "compatible")


def _is_azure(url: SplitResult) -> bool:
    return bool(_AZURE_HOST.fullmatch(url.hostname or "")) and url.path.startswith("/openai")


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise InputError("The base URL must look like https://host/v1 or http://127.0.0.1:8080/v1.")
