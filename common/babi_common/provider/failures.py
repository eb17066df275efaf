"""Sorts a provider's errors into those worth retrying and those the user must act on."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from babi_common.errors import BabiError
from babi_common.events import Usage
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.retries import MAX_RETRY_AFTER_SECONDS
from babi_common.text import well_formed, without_passwords

MAX_QUOTED = 500


class ProviderError(BabiError):
    """Asking again cannot help."""

    code = "provider"
    signs = ""
    """The start of all that the provider sent. It may hold a key, so it is never shown."""
    usage: Usage | None = None
    """Of a reply that the token limit cut, if the provider said."""


class TransientError(ProviderError):
    """The same request may succeed later."""

    advice = "Try again later."
    """For when the retries run out."""

    def __init__(
        self, message: str, *, code: str | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message, code=code)
        self.retry_after = retry_after


class StalledError(TransientError):
    advice = (
        "Some servers send nothing until a long call is complete. If this one does, raise "
        "idle_timeout (--idle-timeout)."
    )


class WebPageError(TransientError):
    """Many servers answer any unknown path with their own page. A proxy may do so for a while."""

    advice = "Check --base-url (it often ends in /v1), and any proxy."


class MalformedCallError(TransientError):
    """The model meant to call a tool, and no call came of it. The next try tells it so."""

    code = "malformed_call"
    advice = "Check that the server parses this model's tool calls, or pick another with --model."
    written = ""
    """What the model wrote, if that is known."""
    cause = ""
    """What the server found wrong with it."""


class QuotaError(ProviderError):
    """A quota for hours or longer is used up."""

    code = "billing"


class RefusedError(ProviderError):
    """The provider gave no cause that Babi knows."""


class ImageError(ProviderError):
    code = "images_unsupported"


class ContextOverflowError(ProviderError):
    code = "context_overflow"


class ContextDroppedError(ContextOverflowError):
    """The server answered a request of which it had read only a part."""


class RoleOrderError(ProviderError):
    """The model's chat template wants an answer before each user message but the first."""


class AnswerCutError(ProviderError):
    code = "length"
    context_is_full = False
    """The provider said that the context, not the limit on output, cut the answer."""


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
    r"credit_balance|spend_limit|usage_limit_(exceeded|reached)",  # OpenAI
    r"billing_error|API usage limits",  # Anthropic
    r"budget has been exceeded|budget_exceeded",  # LiteLLM
)
_LONG_QUOTA = _any_of(
    r"(hour|week|month) allocated quota",  # DashScope's Coding Plan
    r"\b(hourly|daily|weekly|monthly)\b.{0,30}(limit|quota|allowance)",
    r"per[ _-](hour|day|week|month)|\b[TR]PD\b",  # Groq, Cerebras, OpenRouter
    r"usage limit|每[日天周月].{0,20}(上限|限额|额度)",  # GLM, MiniMax, Ollama's cloud
)
_PER_MINUTE = _any_of(r"per[ _-]?(min|sec)|\b[TR]PM\b")
_MALFORMED_CALL = _any_of(
    r"tool_use_failed|output_parse_failed|failed_generation",  # Groq
    r"malformed_(function_call|tool_use)|unexpected_tool_call",  # Gemini, Bedrock
    r"invalid sequence as part of ToolUse|invalid_tool_generation",  # Bedrock, Cohere
    r"error parsing tool call|XML syntax error on line",  # Ollama
    r"failed to parse (tool call|input at pos)",  # llama.cpp, LM Studio
    r"unexpected tokens remaining in message header",  # vLLM, with gpt-oss
)
_IMAGE = _any_of(
    r"(not|n't|found that) (support|accept|process|decode|load)\w* .{0,30}\b(image|vision)",
    r"(?<![\w-])(image|vision|multi-?modal).{0,60}(not|only) (supported|enabled|allowed)",
    r"(invalid|unsupported|unknown variant|too many|at most).{0,20}image|image.{0,40}exceed",
    r"not a (multi-?modal model|VLM)|mmproj|不支持.{0,10}(图片|图像)",
)
_FILTER = _any_of(
    r"data_?inspection_?failed|content[_ ](filter|policy|management|exists risk)",
    r"(prompt|input) was flagged|inappropriate content|敏感内容",
    r"bio_policy|policy_violation|violating our usage policy",  # OpenAI
)
_BAD_KEY = _any_of(r"(invalid|incorrect)[_ ]?(x-)?api[_ -]?key|api key not valid|authentication")
_NO_MODEL = _any_of(
    r"model_?not_?found|(unknown|invalid|no such|not a valid) model",
    r"model.{0,100}(not found|not exist|decommissioned|has been (deprecated|retired))",
)
_NO_ACCESS = _any_of(
    r"AccessDenied\.Unpurchased|Model\.AccessDenied|model access denied",  # DashScope
    r"(not have|no) (access|permission) to (use |access )?(the |this )?model",
    r"must be verified to|not allowed to access model|eligible for using the model",
)
_REGION = _any_of(r"unsupported_country|(location|region|country).{0,40}not (supported|available)")
_OTHER_PROTOCOL = _any_of(r"(only|use|in|to|with) (the )?/?(v1/responses|responses API)")
_EFFORT = _any_of(r"reasoning[_. ]effort|output_config\.effort|invalid (reasoning|think) value")
_MAX_TOKENS = _any_of(r"max_(completion_|output_)?tokens")
# What an error inside a stream would have had as its status.
_STATUS_OF_KIND = {
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "invalid_prompt": 400,
}
_DELAY = re.compile(
    r"(?:(?:again|retry|resets?|wait)(?: in| after| for)?|(?:retry_?|reset)Delay\W+|请在?)\s*"
    r"((?:\d+(?:\.\d+)? ?(?:ms|milliseconds?|s|sec\w*|m|min\w*|h|hours?|days?|秒|分钟)"
    r"(?![a-z]) ?){1,4})"
    r"|(?:retry_?after(?:_seconds)?|resets_in_seconds)\W+(\d+(?:\.\d+)?)",
    re.IGNORECASE,
)
_SECONDS_IN = {"ms": 0.001, "mil": 0.001, "m": 60, "分": 60, "h": 3600, "d": 86_400, "": 1}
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


def failed_ending(reason: str) -> TransientError:
    kind = MalformedCallError if _MALFORMED_CALL.search(reason) else TransientError
    return kind(f"The provider ended the reply with {reason!r}.")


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
    if isinstance(failure, TransientError) and (asked := retry_after(headers)) is not None:
        failure.retry_after = asked
    return failure


def classify(status: int | None, error: Any, endpoint: Endpoint) -> ProviderError:
    """`status` is None for an error inside a stream, which may carry a status of its own."""
    fields = _innermost(error)
    if status is None:
        numbers = (str(fields.get(key)) for key in ("code", "status", "status_code"))
        status = next((int(n) for n in numbers if re.fullmatch(r"[45]\d\d", n)), None)
        status = status or _STATUS_OF_KIND.get(str(fields.get("code") or fields.get("type")))
    signs = str(error)[:10_000]
    message = without_passwords(well_formed(str(_message(fields) or error)))
    if len(endpoint.key) >= 8:
        message = message.replace(endpoint.key, "[key]")
    quote = " ".join(message.split())[:MAX_QUOTED]
    said = f"{endpoint.host} said{f' (HTTP {status})' if status else ''}: {quote}"
    failure = _sort(status, signs, said, endpoint)
    failure.signs = signs
    if isinstance(failure, MalformedCallError):
        failure.written = well_formed(str(fields.get("failed_generation") or ""))
        failure.cause = quote
    elif isinstance(failure, TransientError):
        failure.retry_after = _delay_in(signs)
    return failure


def _sort(status: int | None, signs: str, said: str, endpoint: Endpoint) -> ProviderError:
    if status == 407:  # Its page is not quoted, since some repeat the password.
        return ProviderError("The proxy refused its user name or password (HTTP 407).", code="auth")
    # First, since such an error quotes the model, who may have written any of the words below.
    if _MALFORMED_CALL.search(signs):
        return MalformedCallError(f"The server could not read the model's tool call. {said}")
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
    is_throttle = status == 429 or _THROTTLE.search(signs)
    if (is_throttle or status in (403, None)) and _is_long_quota(signs):
        advice = "A quota is used up. Wait until it resets, raise it, or use another provider."
        return QuotaError(f"{advice} {said}")
    if is_throttle:
        return TransientError(said, code="rate_limit")
    if _OVERFLOW.search(signs):
        return ContextOverflowError(said)
    if _ROLE_ORDER.search(said):
        return RoleOrderError(f"The provider refused the order of the messages. {said}")
    if _IMAGE.search(said):
        return ImageError(said)
    if _OTHER_PROTOCOL.search(said) or (re.search(r"\btools\b", said) and _EFFORT.search(said)):
        problem = f"{endpoint.model} cannot use tools over chat completions with these settings."
        advice = (
            'Use `--protocol responses`, or set reasoning_effort = "none" if the model allows it.'
        )
        return ProviderError(f"{problem} {advice} {said}", code="tools_unsupported")
    if _NO_TOOLS.search(signs):
        advice = "Turn tool calling on in the server, or pick another model with --model."
        return ProviderError(
            f"{endpoint.model} cannot use tools. {advice} {said}", code="tools_unsupported"
        )
    if status is not None and (status >= 500 or status in (408, 409, 425)):
        return TransientError(said)
    if _NO_ACCESS.search(signs):
        problem = f"The account may not use {endpoint.model}."
        advice = "Activate it in the provider's console, or pick another with --model."
        return ProviderError(f"{problem} {advice} {said}", code="model")
    if _REGION.search(signs):
        return ProviderError(f"The provider does not serve this region. {said}", code="auth")
    if status == 403 and not _BAD_KEY.search(signs):
        advice = f"Check what {endpoint.key_source} may use, and any proxy or firewall."
        return ProviderError(f"Access was denied. {advice} {said}", code="auth")
    if status == 401 or _BAD_KEY.search(signs):
        advice = f"The provider refused the key. Check {endpoint.key_source}"
        if endpoint.provider == "dashscope":
            advice += ", and that DASHSCOPE_BASE_URL names the key's region"
        return ProviderError(f"{advice}. {said}", code="auth")
    if _EFFORT.search(signs):
        advice = "Give reasoning_effort (BABI_REASONING_EFFORT) a value that it takes, or unset it."
        return ProviderError(f"{endpoint.model} refused the reasoning effort. {advice} {said}")
    if status in (404, 405) or _NO_MODEL.search(signs):
        problem = f"The provider has no model {endpoint.model!r} at this address."
        advice = "Check --model and --base-url (it often ends in /v1)."
        if endpoint.protocol != "chat":
            advice += f" The server may not speak the protocol `{endpoint.protocol}`."
        return ProviderError(f"{problem} {advice} {said}", code="model")
    if status is None and not re.search("invalid_?(request|parameter)", signs, re.IGNORECASE):
        return TransientError(said)
    if status is not None and status < 400:
        return ProviderError(f"The base URL redirects; give the final one. {said}")
    advice = " Check max_tokens (--max-tokens)." if _MAX_TOKENS.search(said) else ""
    return RefusedError(f"The provider refused the request.{advice} {said}")


def _is_long_quota(signs: str) -> bool:
    # Gemini gives a delay of seconds even then. Elsewhere a delay means a window that rolls.
    if "PerDay" in signs:
        return True
    if _PER_MINUTE.search(signs) or not _LONG_QUOTA.search(signs):
        return False
    return not 0 < (_delay_in(signs) or 0) <= MAX_RETRY_AFTER_SECONDS


def _delay_in(signs: str) -> float | None:
    """The seconds of a "try again in 1m2.5s", or of a field such as `retryDelay`."""
    if not (found := _DELAY.search(signs)):
        return None
    parts = re.findall(r"([\d.]+) ?(ms|mil|[mhd分]|)", (found[1] or found[2]).lower())
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)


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
