"""The environment variables that point a contestant's clients at the model server."""

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "LANGFUSE_TRACING_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
    "ANONYMIZED_TELEMETRY": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
}


def sdk_variables(url: str) -> dict[str, str]:
    """`url` ends in `/v1`. Each SDK has had several names for its address."""
    root = url.removesuffix("/v1")  # Anthropic's clients add it themselves.
    return {
        **dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], url),
        **dict.fromkeys(["ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"], root),
        **dict.fromkeys(["DASHSCOPE_BASE_URL", "DASHSCOPE_HTTP_BASE_URL"], url),
        **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "DASHSCOPE_API_KEY"], "unused"),
    }
