"""Sorts a provider's errors into those worth retrying and those the user must act on."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from babi_common.errors import BabiError
from babi_common.provider.endpoint import Endpoint
from babi_common.text import well_formed, without_passwords

MAX_QUOTED = 500


class ProviderError(BabiError):
    """Asking again cannot help."""

    code = "provider"


class TransientError(ProviderError):
    """The same request may succeed later."""

    def __init__(
        self, message: str, *, code: str | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message, code=code)
        self.retry_after = retry_after


class ContextOverflowError(ProviderError):
    code = "context_overflow"


class RoleOrderError(ProviderError):
    """The model's chat template wants an answer before each user message but the first."""


class AnswerCutError(ProviderError):
    code = "length"


def _any_of(*signs: str) -> re.Pattern[str]:
    return re.compile("|".join(signs), re.IGNORECASE)


SOUNDS_FAILED = _any_of("error|exception|fail")
_OVERFLOW = _any_of(
    r"context[_ -]?(length|window|size|limit|overflow)",  # OpenAI, vLLM, DeepSeek, llama.cpp
    r"range of input length",  # DashScope
    r"(prompt|input|request|messages?|conversation) (is |was |are )?too (long|large)",  # Anthropic
    r"request_too_large|payload too large|entity too large|request exceeds the maximum size",
    r"max(imum)?[_ ](allowed )?(prompt|model|input|seq(uence)?|context)[_ ](len|tokens)",  # vLLM
    r"reduce the length of the (messages|input|prompt)",  # Groq, Cerebras
    r"exceed.{0,40}token limit|token limit exceeded",  # Kimi
    r"too large for model|too many (input )?tokens",  # Mistral, Cohere
    r"(prompt|input) (token count|length|tokens).*exceed|prompt exceeds max",  # Gemini, GLM
    r"tokens.{0,40}exceed max message tokens",  # Volcengine
    r"`inputs` (tokens \+|must have less than)",  # Text Generation Inference
    r"超长|(输入|上下文).{0,20}(过长|超[过出])",
)
_THROTTLE = _any_of(r"throttl", r"rate[_ ]?limit", r"per min", r"too many requests")
_BILLING = _any_of(
    r"arrearage|billoverdue|commoditynotpurchased|freetieronly|free allocated quota",
    r"insufficient[_ ](balance|credits?|funds)|credit balance|billing_hard_limit",
    r"balance is insufficient|余额不足|欠费",
)
_FILTER = _any_of(
    r"data_?inspection_?failed|content[_ ](filter|policy|management|exists risk)",
    r"(prompt|input) was flagged|inappropriate content|敏感内容",
)
_BAD_KEY = _any_of(r"(invalid|incorrect)[_ ]?(x-)?api[_ -]?key|api key not valid|authentication")
_NO_MODEL = _any_of(
    r"model_?not_?found|(unknown|invalid|no such|not a valid) model",
    r"model.{0,100}(not found|not exist)",
)
_ROLE_ORDER = _any_of(r"roles must alternate|role 'user' after role 'tool'|successive user")
_NO_TOOLS = _any_of(
    r"(does not|doesn't) support (tools|function|tool)|support tool use",
    r"(tools?|function)( calling| use)? (is |are )?not supported",
    r"enable-auto-tool-choice|requires --jinja",
)


def content_filtered(detail: str) -> ProviderError:
    return ProviderError(
        f"The provider's content filter stopped this ({detail}). Rephrase the request, or start "
        "a new session if the cause is earlier in this one.",
        code="content_filter",
    )


def is_error(chunk: dict[str, Any]) -> bool:
    """Whether a chunk of a stream that began with HTTP 200 reports a failure."""
    if error := chunk.get("error"):
        return not isinstance(error, dict) or any(error.values())
    if chunk.get("choices"):
        return False
    fields = _innermost(chunk)
    code = str(fields.get("code") or fields.get("status_code") or 0)
    if code not in ("0", "200") and _message(fields):
        return True
    said = [fields.get("object"), fields.get("type"), _message(fields)]
    return bool(SOUNDS_FAILED.search(str(said + [key for key in fields if fields[key]])))


def from_response(
    status: int, headers: Mapping[str, str], body: bytes, endpoint: Endpoint
) -> ProviderError:
    text = body.decode(errors="replace")
    try:
        error = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        error = re.sub(r"<[^<>]*>", " ", text)  # A proxy's HTML page.
    failure = classify(status, error, endpoint)
    if isinstance(failure, TransientError):
        failure.retry_after = retry_after(headers)
    return failure


def classify(status: int | None, error: Any, endpoint: Endpoint) -> ProviderError:
    """`status` is None for an error inside a stream, which may carry a status of its own."""
    fields = _innermost(error)
    if status is None:
        numbers = (str(fields.get(key)) for key in ("code", "status", "status_code"))
        status = next((int(n) for n in numbers if re.fullmatch(r"[45]\d\d", n)), None)
    signs = str(error)[:10_000]
    message = without_passwords(well_formed(str(_message(fields) or error)))
    if len(endpoint.key) >= 8:
        message = message.replace(endpoint.key, "[key]")
    quote = " ".join(message.split())[:MAX_QUOTED]
    said = f"{endpoint.host} said{f' (HTTP {status})' if status else ''}: {quote}"

    if status == 407:  # Its page is not quoted, since some repeat the password.
        return ProviderError("The proxy refused its user name or password (HTTP 407).", code="auth")
    # DashScope uses OpenAI's billing words for a throttle, and adds a link to "token-limit".
    is_dashscope = endpoint.provider == "dashscope" or re.search("aliyun|alibaba|Allocated", signs)
    out_of_quota = "insufficient_quota" in signs and not is_dashscope
    if status == 402 or out_of_quota or _BILLING.search(signs):
        advice = "The account has no credit or quota left. Top it up, or use another provider."
        return ProviderError(f"{advice} {said}", code="billing")
    if _FILTER.search(signs):
        return content_filtered(said)
    # A request that alone passes a limit per minute never gets through, however long we wait.
    if status == 413 or "Request too large for" in signs:
        return ContextOverflowError(said)
    if status == 429 or _THROTTLE.search(signs):
        return TransientError(said, code="rate_limit")
    if _OVERFLOW.search(signs):
        return ContextOverflowError(said)
    if _ROLE_ORDER.search(message):
        return RoleOrderError(f"The provider refused the order of the messages. {said}")
    if _NO_TOOLS.search(signs) or "reasoning_effort" in signs:
        advice = (
            'Set reasoning_effort = "none" (BABI_REASONING_EFFORT), or pick another with --model.'
            if "reasoning_effort" in signs
            else "Turn tool calling on in the server, or pick another with --model."
        )
        problem = f"{endpoint.model} cannot use tools over chat completions with these settings."
        return ProviderError(f"{problem} {advice} {said}", code="tools_unsupported")
    if status is not None and (status >= 500 or status in (408, 409, 425)):
        return TransientError(said)
    if status in (401, 403) or _BAD_KEY.search(signs):
        advice = f"The provider refused the key. Check {endpoint.key_variable}"
        if endpoint.provider == "dashscope":
            advice += ", and that DASHSCOPE_BASE_URL names the key's region"
        return ProviderError(f"{advice}. {said}", code="auth")
    if status == 404 or _NO_MODEL.search(signs):
        problem = f"The provider has no model {endpoint.model!r} at this address."
        advice = "Check --model and --base-url (it often ends in /v1)."
        return ProviderError(f"{problem} {advice} {said}", code="model")
    if status is None and not re.search("invalid_?(request|parameter)", signs, re.IGNORECASE):
        return TransientError(said)
    if status is not None and status < 400:
        return ProviderError(f"The base URL redirects; give the final one. {said}")
    return ProviderError(f"The provider refused the request. {said}")


def _innermost(error: Any) -> dict[str, Any]:
    if isinstance(error, list) and error:  # Gemini wraps its error in a list.
        return _innermost(error[0])
    if not isinstance(error, dict):
        return {"message": error}
    # MiniMax has `base_resp`, and OpenRouter puts the upstream's words in `metadata.raw`.
    inner = next(filter(None, map(error.get, ("error", "base_resp", "metadata", "raw"))), None)
    return error | _innermost(inner) if inner else error


def _message(fields: dict[str, Any]) -> Any:
    return next(filter(None, map(fields.get, ("message", "msg", "status_msg", "detail"))), None)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that `Retry-After` asks for, as a number or a date, if it makes sense."""
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * scale
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
