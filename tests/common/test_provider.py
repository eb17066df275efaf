"""Which provider is used, what it is sent, and how its errors are sorted."""

import asyncio
from email.utils import formatdate

import pytest

from babi_common.errors import InputError
from babi_common.provider import chat, client
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.provider.failures import TransientError, classify, retry_after
from babi_common.settings import Keys, Role, Settings, load_settings

BOTH_KEYS = {"DASHSCOPE_API_KEY": "dash-key-123", "OPENAI_API_KEY": "open-key-123"}
SINGAPORE = "https://dashscope-intl.aliyuncs.com"


@pytest.mark.parametrize(
    ("environ", "url", "key"),
    [
        (BOTH_KEYS, "https://dashscope.aliyuncs.com/compatible-mode/v1", "dash-key-123"),
        (
            BOTH_KEYS | {"DASHSCOPE_BASE_URL": f"{SINGAPORE}/api/v1/"},
            f"{SINGAPORE}/compatible-mode/v1",
            "dash-key-123",
        ),
        (
            BOTH_KEYS | {"OPENAI_BASE_URL": "http://localhost/v1"},
            "http://localhost/v1",
            "open-key-123",
        ),
        ({"DASHSCOPE_API_KEY": "k", "BABI_BASE_URL": "https://x.oss.aliyuncs.com"}, None, ""),
        ({"OPENAI_API_KEY": "k", "BABI_MODEL": "m"}, "https://api.openai.com/v1", "k"),
    ],
)
def test_a_key_goes_only_to_its_own_provider(environ, url, key):
    endpoint = resolve_endpoint(load_settings(environ))
    assert (endpoint.base_url, endpoint.key) == (url or environ["BABI_BASE_URL"], key)


KEYS = BOTH_KEYS | {"ANTHROPIC_API_KEY": "anth-key-123", "WORK": "work-key-123"}
PROVIDERS = {
    "work": {"base_url": "http://work/v1", "protocol": "responses", "key_variable": "WORK"},
    "open": {"base_url": "http://open/v1"},
}
AZURE = "https://r.openai.azure.com/openai"
CODING_PLAN = "https://coding.dashscope.aliyuncs.com"


@pytest.mark.parametrize(
    ("model", "variables", "url", "key"),
    [
        ("m@work", {}, "http://work/v1/responses", "work"),
        ("a@b@open", {}, "http://open/v1/chat/completions", ""),
        ("m@ollama", {}, "http://127.0.0.1:11434/v1/chat/completions", ""),
        (
            "m@ollama",
            {"OLLAMA_HOST": "box", "BABI_PROTOCOL": "anthropic"},
            "box:11434/v1/messages",
            "",
        ),
        ("m@anthropic", {}, "https://api.anthropic.com/v1/messages", "anth"),
        ("m@anthropic", {"ANTHROPIC_BASE_URL": "http://gate/"}, "http://gate/v1/messages", "anth"),
        ("m", {"DASHSCOPE_API_KEY": "", "OPENAI_API_KEY": ""}, "anthropic.com/v1/messages", "anth"),
        ("m", {"BABI_BASE_URL": "https://api.anthropic.com/v1/"}, "/v1/messages", "anth"),
        ("m", {"BABI_BASE_URL": "http://h/v1", "BABI_PROTOCOL": "anthropic"}, "/messages", "open"),
        ("gpt-6.2-sol@openai", {}, "https://api.openai.com/v1/responses", "open"),
        ("gpt-4o@openai", {}, "https://api.openai.com/v1/chat/completions", "open"),
        ("gpt-6.2-sol", {"OPENAI_BASE_URL": "http://h/v1"}, "h/v1/chat/completions", "open"),
        ("gpt-5.6", {"BABI_BASE_URL": f"{AZURE}/v1"}, "/openai/v1/responses", "open"),
        ("gpt-5.6", {"BABI_BASE_URL": f"{AZURE}/deployments/d?v=1"}, "completions?v=1", "open"),
        ("claude@20250101", {}, "/compatible-mode/v1/chat/completions", "dash"),
        ("m", {"DASHSCOPE_BASE_URL": f"{CODING_PLAN}/v1/"}, ".com/v1/chat/completions", "dash"),
        ("m", {"BABI_PROTOCOL": "anthropic"}, ".com/apps/anthropic/v1/messages", "dash"),
        ("@dashscope", {"BABI_PROTOCOL": "dashscope"}, "multimodal-generation/generation", "dash"),
    ],
)
def test_a_models_name_gives_its_address_protocol_and_key(model, variables, url, key):
    endpoint = resolve_endpoint(load_settings(KEYS | variables, model=model, providers=PROVIDERS))
    assert client.CODECS[endpoint.protocol].url(endpoint).endswith(url)
    assert endpoint.key[:4] == key


def test_a_bare_name_stays_at_the_provider_of_the_users_model():
    settings = load_settings(KEYS, model="big@work", providers=PROVIDERS)
    assert resolve_endpoint(settings, "small").host == "work"
    assert resolve_endpoint(settings.served_by("http://h/v1"), "m@openai").host == "h"


@pytest.mark.parametrize(
    "flags",
    [
        {"base_url": "http://gate/v1"},
        {"providers": {"gate": {"base_url": "http://gate/v1", "key_variable": "OPENAI_API_KEY"}}},
    ],
)
def test_a_workspaces_file_cannot_send_a_key_anywhere_new(flags):
    settings = load_settings(KEYS, **flags)
    with pytest.raises(InputError, match="OPENAI_API_KEY is the key for gate"):
        resolve_endpoint(settings.with_role(Role(model="m@openai", source="workspace")))
    assert resolve_endpoint(settings, "m@openai").host == "api.openai.com"


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"protocol": "chat"}, "needs a `base_url`"),
        ({"base_url": "http://h", "protocol": "messages"}, "Choose from chat, responses"),
        ({"base_url": "http://h", "key": "sk-123"}, "unknown field `key`"),
        ({"base_url": "http://h", "key_variable": "sk-123"}, "not the key"),
        ({"base_url": "http://h", "key_variable": "UNSET"}, "Set UNSET"),
    ],
)
def test_a_bad_provider_gets_its_cause(table, cause):
    with pytest.raises(InputError, match=cause) as raised:
        resolve_endpoint(load_settings({}, model="m@work", providers={"work": table}))
    assert "sk-123" not in raised.value.message


@pytest.mark.parametrize(
    ("environ", "advice"),
    [
        ({}, "DASHSCOPE_API_KEY"),
        ({"OPENAI_API_KEY": "k"}, "--model"),
        ({"BABI_BASE_URL": "localhost:1"}, "http://"),
    ],
)
def test_a_missing_setting_is_named(environ, advice):
    with pytest.raises(InputError, match=advice):
        resolve_endpoint(load_settings(environ))


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        (
            BOTH_KEYS | {"BABI_THINKING": "false", "BABI_SEARCH": "true", "BABI_MAX_TOKENS": "9"},
            {
                "model": "qwen3.7-plus",
                "enable_thinking": False,
                "enable_search": True,
                "max_completion_tokens": 9,
                "parallel_tool_calls": True,
            },
        ),
        (
            {"OPENAI_API_KEY": "k", "BABI_MODEL": "gpt-5.6-sol"},
            {"model": "gpt-5.6-sol", "reasoning_effort": "none"},
        ),
        ({"OPENAI_API_KEY": "k", "BABI_MODEL": "gpt-5.2"}, {"model": "gpt-5.2"}),
        (
            {"BABI_BASE_URL": f"{AZURE}/v1", "BABI_MAX_TOKENS": "9", "BABI_THINKING": "true"},
            {"model": "default", "max_completion_tokens": 9},
        ),
    ],
)
def test_settings_are_put_in_the_providers_words(environ, expected):
    settings = load_settings(environ)
    endpoint = resolve_endpoint(settings)
    assert chat.parameters(settings, endpoint, with_tools=True) == expected


@pytest.mark.parametrize(
    ("status", "code", "message", "expected"),
    [
        (429, "Throttling.RateQuota", "Requests rate limit exceeded", "retry"),
        (
            429,
            "insufficient_quota",
            "Allocated quota exceeded, please increase your limit",
            "retry",
        ),
        (429, "insufficient_quota", "You exceeded your current quota", "billing"),
        (429, "Throttling.AllocationQuota", "Free allocated quota exceeded.", "billing"),
        (429, "PostpaidBillOverdue", "The postpaid bill is overdue.", "billing"),
        (403, "AllocationQuota.FreeTierOnly", "The free tier is exhausted.", "billing"),
        (400, "Arrearage", "Access denied.", "billing"),
        (
            400,
            "data_inspection_failed",
            "Input data may contain inappropriate content.",
            "content_filter",
        ),
        (401, "invalid_api_key", "Incorrect API key provided.", "auth"),
        (400, "", "API key not valid. Please pass a valid API key.", "auth"),
        (404, "model_not_found", "The model `m` does not exist.", "model"),
        (400, "", "m does not support tools", "tools_unsupported"),
        (400, "", "Function tools with reasoning_effort are not supported", "tools_unsupported"),
        (400, "context_length_exceeded", "Too long.", "context_overflow"),
        (400, "", "Range of input length should be [1, 8000]", "context_overflow"),
        (400, "", "prompt is too long: 210000 tokens > 200000 maximum", "context_overflow"),
        (400, "", "the request exceeds the available context size", "context_overflow"),
        (
            400,
            "",
            "The input token count (9) exceeds the maximum number of tokens",
            "context_overflow",
        ),
        (500, "", "This model's maximum context length is 8192 tokens.", "context_overflow"),
        (413, "", "", "context_overflow"),
        (
            429,
            "rate_limit_exceeded",
            "Request too large for m on tokens per min",
            "context_overflow",
        ),
        (400, "", "Input exceeds the maximum allowed input length of 9", "context_overflow"),
        (400, "", "Token limit exceeded", "context_overflow"),
        (400, "", "Context overflow", "context_overflow"),
        (400, "", "The prompt (9) is longer than max_model_len", "context_overflow"),
        (422, "", "`inputs` must have less than 4096 tokens", "context_overflow"),
        (400, "1261", "Prompt 超长", "context_overflow"),
        (429, "1113", "余额不足或无可用资源包", "billing"),
        (403, "", "m requires moderation. Your input was flagged", "content_filter"),
        (429, "", "Too many tokens, please wait.", "retry"),
        (529, "overloaded_error", "Overloaded", "retry"),
        (None, "", "Upstream went away", "retry"),
        (None, 400, "Bad request", "provider"),
        (422, "", "Unknown field", "provider"),
        (429, "throttling", "week allocated quota exceeded.", "billing"),
        (429, "throttling", "concurrency allocated quota exceeded.", "retry"),
        (429, "1308", "Usage limit reached for 5 hour.", "billing"),
        (429, "", "Rate limit exceeded: free-models-per-day", "billing"),
        (429, "", "quotaId: GenerateRequestsPerDayPerProject. Please retry in 3s.", "billing"),
        (429, "", "Limit on tokens per day (TPD). Please try again in 2m3s.", "retry"),
        (429, "", "30 requests per minute. Pay to raise your daily limit.", "retry"),
        (429, "credit_balance_exhausted", "No.", "billing"),
        (429, "project_spend_limit_exceeded", "No.", "billing"),
        (429, "organization_usage_limit_exceeded", "No.", "billing"),
        (None, "usage_limit_reached", "No.", "billing"),
        (429, "enforced_spend_limit_reached", "No.", "billing"),
        (400, "", "You have reached your specified API usage limits.", "billing"),
        (None, "billing_error", "No.", "billing"),
        (None, "context_length_exceeded", "No.", "context_overflow"),
        (None, "request_too_large", "No.", "context_overflow"),
        (None, "overloaded_error", "Overloaded", "retry"),
        (None, "server_error", "No.", "retry"),
        (None, "permission_error", "No.", "auth"),
        (None, "invalid_prompt", "No.", "provider"),
        (None, "bio_policy", "No.", "content_filter"),
        (None, "misalignment_policy_violation", "No.", "content_filter"),
        (403, "AccessDenied.Unpurchased", "Access to model denied.", "model"),
        (403, "", "Project p does not have access to model m", "model"),
        (400, "", "The model m has been decommissioned", "model"),
    ],
)
def test_errors_are_sorted(status, code, message, expected):
    endpoint = resolve_endpoint(load_settings({}, base_url="http://localhost/v1"))
    error = classify(status, {"error": {"code": code, "message": message}}, endpoint)
    assert ("retry" if isinstance(error, TransientError) else error.code) == expected
    assert message in error.message


def sorted_error(status, **fields):
    endpoint = resolve_endpoint(load_settings({}, base_url="http://localhost/v1"))
    return classify(status, {"error": fields}, endpoint)


@pytest.mark.parametrize(
    ("status", "message", "advice"),
    [
        (400, "'reasoning_effort' does not support 'hihg'", "refused the reasoning effort"),
        (400, "Invalid value for 'reasoning.effort'", "refused the reasoning effort"),
        (400, "Function tools with reasoning_effort are not supported", "--protocol responses"),
        (404, "This model is only supported in v1/responses", "--protocol responses"),
        (400, "Range of max_tokens should be [1, 8192]", "Check max_tokens"),
        (403, "Country, region, or territory not supported", "this region"),
        (403, "Blocked", "firewall"),
        (405, "Method Not Allowed", "--base-url"),
    ],
)
def test_advice_fits_the_cause(status, message, advice):
    assert advice in sorted_error(status, message=message).message


@pytest.mark.parametrize(
    ("fields", "seconds"),
    [
        ({"message": "Please try again in 1m2.5s. Need more?"}, 62.5),
        ({"message": "Please try again in 250ms."}, 0.25),
        ({"message": "Please retry after 20 seconds."}, 20),
        ({"message": "Wait 2 minutes and 1 more"}, 120),
        ({"message": "Your quota will reset after 27h41m36s"}, 99_696),
        ({"message": "请在 30 秒后重试"}, 30),
        ({"message": "No.", "details": [{"retryDelay": "35s"}]}, 35),
        ({"message": "No.", "retry_after": 12}, 12),
        ({"message": "Try again in a while. Used 5 models."}, None),
    ],
)
def test_a_delay_in_the_body_is_read(fields, seconds):
    assert sorted_error(429, **fields).retry_after == seconds


def test_retry_after_is_a_number_or_a_date():
    assert retry_after({"retry-after": "1.5"}) == 1.5
    assert retry_after({"retry-after-ms": "20", "retry-after": "1"}) == 0.02
    assert retry_after({"retry-after": formatdate(0, usegmt=True)}) == 0
    assert retry_after({"retry-after": formatdate(2**33, usegmt=True)}) > 1000
    assert retry_after({"retry-after": "nan"}) is retry_after({}) is None


async def test_a_key_in_the_base_url_stays_out_of_errors(native_agent):
    async def not_http(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"Hello\r\n")
        await reader.read()
        writer.close()

    async with await asyncio.start_server(not_http, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1?key=secret"
        events = await native_agent.turn(settings={"base_url": url, "max_retries": 1})
    assert "Bad status line" in events.outcome.message
    assert "secret" not in str(events)


@pytest.mark.parametrize("proxy", ["me:hunter22@127.0.0.1:1", "http://me:hunter22@127.0.0.1:x"])
async def test_a_malformed_proxys_password_stays_out_of_errors(native_agent, monkeypatch, proxy):
    monkeypatch.setattr(client, "proxy_for", lambda _: proxy)
    events = await native_agent.turn(settings={"max_retries": 0})
    assert "Cannot use" in events.outcome.message
    assert "hunter22" not in str(events)


@pytest.mark.parametrize(
    ("model", "base_url", "said"),
    [
        ("qwen3@olama", None, "Did you mean `ollama`"),
        ("qwen3@Ollama", "http://127.0.0.1:1/v1", "Did you mean `ollama`"),
        ("qwen3@work", None, r"has no \[providers.work\]"),
    ],
)
def test_a_prompt_for_an_unknown_provider_goes_to_no_other(model, base_url, said):
    settings = Settings(keys=Keys(dashscope="dash"), model=model, base_url=base_url)
    with pytest.raises(InputError, match=said):
        resolve_endpoint(settings)
    assert resolve_endpoint(settings, f"{model}@dashscope").model == model
    local = settings.replace(base_url="http://127.0.0.1:1/v1")
    assert resolve_endpoint(local, "qwen3@q4_k_m").model == "qwen3@q4_k_m"
