"""Token counts, from and to the chat completions protocol."""

import re
from typing import Any

from babi_common.events import Usage


def parse_usage(reported: Any, before: Usage | None = None) -> Usage:
    """A usage object as any provider writes it. Counts are totals; a gap keeps the last one."""
    if isinstance(reported, dict):
        reported = reported.get("usage", reported)  # Groq wraps it in `x_groq`.
    before = before or Usage()

    def count(*paths: str) -> int:
        for path in paths:
            value = reported
            for key in path.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            if found := re.fullmatch(r"([0-9]{1,15})(\.0)?", str(value)):
                return int(found[1])
        return 0

    return Usage(
        count("prompt_tokens", "input_tokens") or before.input_tokens,
        count("completion_tokens", "output_tokens") or before.output_tokens,
        count("prompt_tokens_details.cached_tokens", "prompt_cache_hit_tokens", "cached_tokens")
        or before.cached_tokens,
        count("completion_tokens_details.reasoning_tokens", "reasoning_tokens")
        or before.reasoning_tokens,
    )


def openai_usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
