"""Notices a server that drops part of a long request in silence, as Ollama does.

Its count of input tokens gives it away. A cache or a tokenizer can lower that count too, so unless
the count is a usual limit itself, a request of known length checks the suspicion.
"""

import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from babi_common.events import Usage
from babi_common.messages import Message
from babi_common.provider.codec import Request
from babi_common.provider.failures import ContextDroppedError

SMALLEST_COUNT = 1024
"""Of a request that was cut: half of the smallest context in use."""
CHARACTERS_PER_TOKEN = 4
MARGIN = 0.8
MIN_GROWTH = 200

# Tokenizers split text at least about this finely.
_PIECE = re.compile(r"[^\w\n]?[^\W\d]{1,10}|\d{1,3}| ?[^\s\w]+\s*|\s+")


@dataclass(frozen=True)
class Reading:
    """A request's texts, and how many tokens the server counted in them."""

    fixed: str
    """The tools and the system prompt."""
    texts: list[str]
    count: int

    @classmethod
    def of(cls, request: Request, usage: Usage) -> "Reading":
        # Not the reasoning, which many templates leave out.
        first, *rest = [
            m.content + "".join(c.arguments for c in m.calls) if m.calls else m.content
            for m in request.messages
        ]
        tools = msgspec.json.encode(request.tools).decode()
        return cls(tools + first, rest, tokens_read(usage))

    @property
    def characters(self) -> int:
        return len(self.fixed) + sum(map(len, self.texts))

    def is_low(self) -> bool:
        """Whether the count is clearly too low for the text. The cheap test comes first."""
        if self.count >= MARGIN * self.characters / CHARACTERS_PER_TOKEN:
            return False
        return _is_usual_limit(self.count) or self.count < _fewest_tokens([self.fixed, *self.texts])

    def has_stalled(self, earlier: "Reading | None") -> bool:
        """Whether the request has grown since `earlier`, and the count has not kept up."""
        if earlier is None or self.texts[: len(earlier.texts)] != earlier.texts:
            return False
        growth, added = self.count - earlier.count, self.texts[len(earlier.texts) :]
        if growth * 2 * CHARACTERS_PER_TOKEN > sum(map(len, added)):
            return False
        return self.fixed == earlier.fixed and _fewest_tokens(added) > max(2 * growth, MIN_GROWTH)

    def may_be_cut(self) -> bool:
        """A server keeps at least the first and last messages, or else fills its context."""
        if self.characters < 2 * SMALLEST_COUNT * 3:
            return False
        if self.count >= SMALLEST_COUNT:
            return True
        return self.count >= max(_fewest_tokens([self.fixed, *self.texts[-1:]]), 200)


@dataclass
class ContextLimit:
    tokens: int | None = None
    """Known once the server has cut a request."""
    trusted_characters: int = 0
    """Up to this size a low count was checked, and is not from a cut."""


class Monitor:
    """Watches one turn's requests."""

    def __init__(self) -> None:
        self._earlier: Reading | None = None

    async def check(
        self,
        request: Request,
        usage: Usage,
        limit: ContextLimit,
        count: Callable[[Request], Awaitable[Usage | None]],
    ) -> None:
        """Raises if the server cut this request. `count` has the server count another."""
        reading, earlier = Reading.of(request, usage), self._earlier
        self._earlier = reading
        is_low, size = reading.is_low(), reading.characters
        is_round_and_short = is_round(reading.count) and reading.count < size / CHARACTERS_PER_TOKEN
        if not (is_low or is_round_and_short or reading.has_stalled(earlier)):
            return
        if not reading.may_be_cut():
            return
        if is_low and reading.count >= 2 * SMALLEST_COUNT and _is_usual_limit(reading.count):
            limit.tokens = _limit_from(reading.count)
        elif limit.tokens:
            is_over = _count_pieces([reading.fixed, *reading.texts]) > limit.tokens * MARGIN
            if not (is_over or is_round(reading.count)):
                return
        elif size <= limit.trusted_characters:
            return
        else:
            tokens = max(size // 3, _count_pieces([reading.fixed, *reading.texts]))
            checked = await count(_probe(tokens))
            if not (checked and SMALLEST_COUNT <= tokens_read(checked) < tokens):
                limit.trusted_characters = 2 * size
                return
            limit.tokens = _limit_from(tokens_read(checked))
        raise ContextDroppedError(
            f"The server reads only {limit.tokens:,} tokens, and silently dropped the rest of a "
            "request. Raise its context length: OLLAMA_CONTEXT_LENGTH for Ollama, Context Length "
            "in LM Studio, or --ctx-size for llama.cpp."
        )


def tokens_read(usage: Usage) -> int:
    """Some servers leave cached tokens out of the input."""
    is_apart = usage.cached_tokens > usage.input_tokens
    return usage.input_tokens + (usage.cached_tokens if is_apart else 0)


def is_round(tokens: int) -> bool:
    """Whether this is a multiple of 1,024, give or take the few tokens that servers reserve."""
    return tokens >= SMALLEST_COUNT and (tokens + 1) % 1024 <= 4


def _is_usual_limit(count: int) -> bool:
    return is_round(count) and ((count + 1) // 1024).bit_count() == 1


def _limit_from(count: int) -> int:
    """Newer versions of Ollama cut a request to half of the context, and two or three tokens."""
    return count // 1024 * 2048 if count % 1024 in (2, 3) else count


def _probe(tokens: int) -> Request:
    """A request that no cache holds, with at least this many tokens for any tokenizer."""
    return Request([Message("user", f"{secrets.token_hex(4)}{' word' * tokens}\nSay OK.")])


def _count_pieces(texts: list[str]) -> int:
    return sum(len(_PIECE.findall(text)) for text in texts)


def _fewest_tokens(texts: list[str]) -> float:
    """Some servers do not count, but estimate from the characters."""
    return MARGIN * min(_count_pieces(texts), sum(map(len, texts)) / CHARACTERS_PER_TOKEN)
