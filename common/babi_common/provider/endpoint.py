"""Which provider a turn talks to, and with which key."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal
from urllib.parse import urlsplit

from babi_common.errors import InputError
from babi_common.settings import Settings

DASHSCOPE_MODEL = "qwen3.7-plus"
OPENAI_URL = "https://api.openai.com/v1"
# Not any host under aliyuncs.com: anyone can rent one of those.
_DASHSCOPE_HOST = re.compile(
    r"(dashscope(-intl|-us)?|[\w-]+\.dashscope|[\w.-]+\.maas)\.aliyuncs\.com"
)

NO_PROVIDER = """No model provider is set. Do one of these:
  export DASHSCOPE_API_KEY=...                          (DashScope, qwen3.7-plus)
  export OPENAI_API_KEY=... and pass --model NAME       (OpenAI)
  pass --base-url URL --model NAME                      (any OpenAI-compatible server)
`babi bench` needs none of them."""


@dataclass(frozen=True)
class Endpoint:
    provider: Literal["dashscope", "openai", "compatible"]
    base_url: str
    model: str
    key: str = field(repr=False)
    protocol: Literal["chat"] = "chat"

    @property
    def key_variable(self) -> str:
        return "DASHSCOPE_API_KEY" if self.provider == "dashscope" else "OPENAI_API_KEY"

    @cached_property
    def origin(self) -> str:
        """Names the provider in a session. A digest, since a URL's path can hold a secret."""
        path = urlsplit(self.base_url).path.rstrip("/")
        return f"{self.host}#{hashlib.sha256(f'{self.protocol} {path}'.encode()).hexdigest()[:8]}"

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).netloc.rpartition("@")[2]

    @property
    def headers(self) -> dict[str, str]:
        authorization = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        return {"Content-Type": "application/json", "User-Agent": "babi", **authorization}


def dashscope_root(settings: Settings) -> str:
    """DashScope's address without a base path, whichever of its two the user wrote."""
    return re.sub(r"(/(api|compatible-mode)/v1)?/*$", "", settings.dashscope_base_url)


def resolve_endpoint(settings: Settings) -> Endpoint:
    keys, url, model = settings.keys, settings.base_url, settings.model
    if url is None and keys.dashscope:
        url = f"{dashscope_root(settings)}/compatible-mode/v1"
        _hostname(url)
        return Endpoint("dashscope", url, model or DASHSCOPE_MODEL, keys.dashscope)
    if url is None and not keys.openai:
        raise InputError(NO_PROVIDER, code="no_provider")
    url = url or OPENAI_URL
    host = _hostname(url)
    if _DASHSCOPE_HOST.fullmatch(host):
        return Endpoint("dashscope", url, model or DASHSCOPE_MODEL, keys.dashscope or keys.openai)
    if host != "api.openai.com":
        # A server with one model takes any name. Another says that it has no such model.
        return Endpoint("compatible", url, model or "default", keys.openai)
    if model is None:
        raise InputError("OpenAI has no default model. Pass --model NAME.", code="no_provider")
    return Endpoint("openai", url, model, keys.openai)


def _hostname(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.hostname
    except ValueError:
        pass
    raise InputError("The base URL must look like https://host/v1 or http://127.0.0.1:8080/v1.")
