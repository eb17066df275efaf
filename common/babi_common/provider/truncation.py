"""Notices a server that drops part of a long request in silence, as Ollama does.

Its count of input tokens gives it away. A cache or a tokenizer can lower that count too, so unless
the count is a usual limit itself, a request of known length checks the suspicion.
"""

import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache

import msgspec

from babi_common.events import Usage
from babi_common.messages import Message
from babi_common.provider.codec import Body, Request
from babi_common.provider.failures import ContextDroppedError

SMALLEST_COUNT = 1024
"""Of a request that was cut: half of the smallest context in use."""
CHARACTERS_PER_TOKEN = 4
MARGIN = 0.8
MIN_GROWTH = 200

# Tokenizers split text at least about this finely.
_PIECE = re.compile(r"[^\w\n]?[^\W\d]{1,10}|\d{1,3}| ?[^\s\w]+\s*|\s+")


class Reading(msgspec.Struct, frozen=True):
    """A request's texts, and how many tokens the server counted in them."""

    texts: list[str]
    """The tools, the system prompt, and then the other messages."""
    characters: int
    count: int
    pieces_in: Callable[[str], int]

    @property
    def pieces(self) -> int:
        return sum(map(self.pieces_in, self.texts))

    def is_low(self) -> bool:
        """Whether the count is clearly too low for the text. The cheap test comes first."""
        if self.count >= MARGIN * self.characters / CHARACTERS_PER_TOKEN:
            return False
        return _is_usual_limit(self.count) or self.count < self._fewest_tokens(self.texts)

    def has_stalled(self, earlier: "Reading | None") -> bool:
        """Whether the request has grown since `earlier`, and the count has not kept up."""
        if earlier is None:
            return False
        growth, known = self.count - earlier.count, len(earlier.texts)
        if growth * 2 * CHARACTERS_PER_TOKEN > self.characters - earlier.characters:
            return False
        is_extended, added = self.texts[:known] == earlier.texts, self.texts[known:]
        return is_extended and self._fewest_tokens(added) > max(2 * growth, MIN_GROWTH)

    def may_be_cut(self) -> bool:
        """A server keeps at least the first and last messages, or else fills its context."""
        if self.characters < 2 * SMALLEST_COUNT * 3 or self.count < 200:
            return False
        kept = self.texts[:2] + self.texts[2:][-1:]
        return self.count >= SMALLEST_COUNT or self.count >= self._fewest_tokens(kept)

    def _fewest_tokens(self, texts: list[str]) -> float:
        """Some servers do not count, but estimate from the characters."""
        estimate = sum(map(len, texts)) / CHARACTERS_PER_TOKEN
        return MARGIN * min(sum(map(self.pieces_in, texts)), estimate)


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
        self._tools: tuple[list[Body], str] = [], "[]"
        self._pieces_in = cache(_count_pieces)  # Each request repeats the texts of the last.

    async def check(
        self,
        request: Request,
        usage: Usage,
        limit: ContextLimit,
        count: Callable[[Request], Awaitable[Usage | None]],
    ) -> None:
        """Raises if the server cut this request. `count` has the server count another."""
        if request.tools != self._tools[0]:
            self._tools = request.tools, msgspec.json.encode(request.tools).decode()
        size = sum(map(len, texts := [self._tools[1], *_texts(request.messages)]))
        reading = Reading(texts, size, tokens_read(usage), self._pieces_in)
        earlier, self._earlier = self._earlier, reading
        if not reading.may_be_cut():
            return
        is_low = reading.is_low()
        is_round_and_short = is_round(reading.count) and reading.count < size / CHARACTERS_PER_TOKEN
        if not (is_low or is_round_and_short or reading.has_stalled(earlier)):
            return
        if is_low and reading.count >= 2 * SMALLEST_COUNT and _is_usual_limit(reading.count):
            limit.tokens = _limit_from(reading.count)
        elif limit.tokens:
            is_over = reading.pieces > limit.tokens * MARGIN
            if not (is_over or is_round(reading.count)):
                return
        elif size <= limit.trusted_characters:
            return
        else:
            tokens = max(size // 3, reading.pieces)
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


def _count_pieces(text: str) -> int:
    return len(_PIECE.findall(text))


def _texts(messages: list[Message]) -> list[str]:
    """Not the reasoning, which many templates leave out."""
    texts = []
    for message in messages:
        text = message.content
        for call in message.calls:
            text += call.arguments
        texts.append(text)
    return texts
