"""Which provider a turn talks to, with which key, and the parameters that it expects."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from babi_common.errors import InputError
from babi_common.settings import Settings

DASHSCOPE_MODEL = "qwen3.7-plus"
OPENAI_URL = "https://api.openai.com/v1"
# Not any host under aliyuncs.com: anyone can rent one of those.
_DASHSCOPE_HOST = re.compile(
    r"(dashscope(-intl|-us)?|[\w-]+\.dashscope|[\w.-]+\.maas)\.aliyuncs\.com"
)
# Over chat completions these accept tools only with reasoning off.
_TOOLS_NEED_REASONING_OFF = re.compile(r"(.*/)?gpt-(5\.[46]|6)(\D.*)?")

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

    @property
    def key_variable(self) -> str:
        return "DASHSCOPE_API_KEY" if self.provider == "dashscope" else "OPENAI_API_KEY"

    @property
    def chat_url(self) -> str:
        path, mark, query = self.base_url.partition("?")
        path = path.rstrip("/").removesuffix("/chat/completions")
        return f"{path}/chat/completions{mark}{query}"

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


def request_parameters(
    settings: Settings, endpoint: Endpoint, model: str, *, with_tools: bool
) -> dict[str, Any]:
    """The user's model settings in this provider's words. What is not set is not sent."""
    limit = "max_tokens" if endpoint.provider == "compatible" else "max_completion_tokens"
    parameters: dict[str, Any] = {
        "model": model,
        "temperature": settings.temperature,
        limit: settings.max_tokens,
        "reasoning_effort": settings.reasoning_effort,
    }
    if endpoint.provider != "openai":
        parameters |= {"enable_thinking": settings.thinking, "enable_search": settings.search}
    if with_tools:
        parallel = settings.parallel_tool_calls
        if parallel is None and endpoint.provider == "dashscope":
            parallel = True  # Off there by default, and on everywhere else.
        parameters["parallel_tool_calls"] = parallel
        if settings.reasoning_effort is None and _TOOLS_NEED_REASONING_OFF.fullmatch(model):
            parameters["reasoning_effort"] = "none"
    return {k: v for k, v in parameters.items() if v is not None} | settings.extra_body
