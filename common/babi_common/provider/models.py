"""What a model's name tells about the requests that it takes.

A newer model is taken to be like the newest one known. Where a guess is wrong, the provider's
refusal corrects it: see each codec's `ADJUSTMENTS`.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

_GPT = re.compile(r"(?:.*/|ft:)?gpt-(\d)(?:\.(\d+))?(?!\d)(.*)")
_O_SERIES = re.compile(r"(?:.*/|ft:)?(o\d|codex)(-.*)?")
_CLAUDE = re.compile(r"claude-(?:(opus|sonnet|haiku|fable|mythos)-)?(?:(\d+)(?:[-.](\d)(?!\d))?)?")
_QWEN_MULTIMODAL = re.compile(
    r"-vl|omni|qvq|ocr|qwen3\.[5-7]-(plus|flash|\d)|qwen(3\.[89]|[4-9])|kimi-k(2\.[5-9]|[3-9])"
)
_QWEN_EXPLICIT_CACHE = re.compile(
    r"qwen3-max|qwen(3-coder|3-vl)?-(plus|flash)|deepseek-v3\.2|kimi-k2\.[5-9].*|glm-5\.1"
)


@dataclass(frozen=True)
class Gpt:
    reasons_by_default: bool
    always_reasons: bool
    needs_responses: bool
    """Over chat completions it takes no tools, or none together with a reasoning effort."""
    can_reason: bool = True
    takes_chat_tools_only_without_reasoning: bool = False


@lru_cache(maxsize=256)
def gpt(model: str) -> Gpt | None:
    """None if this is not one of OpenAI's models."""
    only_responses = bool(re.search(r"-pro\b|codex", model))
    if _O_SERIES.fullmatch(model):
        return Gpt(True, True, only_responses)
    if not (found := _GPT.fullmatch(model)):
        return None
    version, variant = (int(found[1]), int(found[2] or 0)), found[3]
    if version < (5, 0) or (version == (5, 0) and variant.startswith("-chat")):
        return Gpt(False, False, False, can_reason=False)
    is_optional = (5, 1) <= version < (6, 0) or bool(re.search("gpt-6-sol|luna|terra", model))
    always = not is_optional or bool(re.search(r"-pro\b|-chat|5\.1-codex", model))
    is_new = version >= (5, 4)
    only_without = is_new and not always and version != (5, 5)
    return Gpt(always or version >= (5, 5), always, only_responses or is_new, True, only_without)


@dataclass(frozen=True)
class Claude:
    family: str
    version: tuple[int, int]

    @property
    def max_tokens(self) -> int | None:
        if self.version < (4, 5):
            return None
        return 64_000 if self.version == (4, 5) else 128_000

    @property
    def always_thinks(self) -> bool:
        since = {"fable": (0, 0), "mythos": (0, 0), "opus": (5, 5)}.get(self.family, (5, 6))
        return self.version >= since

    @property
    def takes_forced_tools(self) -> bool:
        return self.version <= (5, 0) or self.family == "haiku"


@lru_cache(maxsize=256)
def claude(model: str) -> Claude | None:
    if not ((found := _CLAUDE.search(model)) and (found[1] or found[2])):
        return None
    return Claude(found[1] or "", (int(found[2] or 5), int(found[3] or 0)))


def qwen_version(model: str) -> tuple[int, int]:
    """Of the models that only DashScope serves. Any other counts as (0, 0)."""
    found = re.match(r"qwen(\d)(?:\.(\d+))?-(max|plus|flash)", model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def is_multimodal_on_dashscope(model: str) -> bool:
    """DashScope's own protocol serves these on another path, even for text."""
    return bool(_QWEN_MULTIMODAL.search(model))


def has_explicit_cache_on_dashscope(model: str) -> bool:
    return qwen_version(model) >= (3, 5) or bool(_QWEN_EXPLICIT_CACHE.fullmatch(model))
