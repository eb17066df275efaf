"""One turn's calls to its model: which model to ask, and when to ask again."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from babi_common.messages import Message
from babi_common.provider.client import ModelClient
from babi_common.provider.codec import Delta, Reply, Request
from babi_common.provider.endpoint import Endpoint, resolve_endpoint
from babi_common.provider.failures import ProviderError, TransientError
from babi_common.provider.retries import MAX_RETRY_AFTER_SECONDS, Breaker, backoff
from babi_common.settings import Settings

MODEL_PLACEHOLDER = "babi"
"""What backends name as the model. The exchange picks the real one for each call."""


class Exchange:
    def __init__(self, client: ModelClient, settings: Settings, breaker: Breaker) -> None:
        """Raises `InputError` if the settings name no usable provider."""
        self._client, self._settings, self._breaker = client, settings, breaker
        self.primary = resolve_endpoint(settings)
        fallback = settings.fallback_model
        self._fallback = replace(self.primary, model=fallback) if fallback else None
        self._chosen: Endpoint | None = None
        self._failures = 0
        self.used_call_ids: set[str] = set()
        self.reply: Reply | None = None
        """The latest call's, once it has proved complete."""
        self.alternate_roles = False
        """Set once the provider has refused a user message that follows no answer."""

    @property
    def endpoint(self) -> Endpoint:
        """It stays the same within a step, until its retries run out."""
        if self._chosen is None:
            fallback = self._fallback
            is_down = fallback and not self._breaker.admits(self.primary)
            self._chosen = fallback if fallback and is_down else self.primary
        return self._chosen

    async def stream(self, request: Request) -> AsyncGenerator[Delta | Reply]:
        self.reply = None
        if self.alternate_roles:
            _alternate_roles(request)
        parts = self._client.stream(request, self.endpoint, self._settings, self.used_call_ids)
        async with aclosing(parts):
            async for part in parts:
                if type(part) is Reply:
                    self.reply = part
                yield part

    def succeeded(self) -> None:
        if self._chosen is self.primary:
            self._breaker.reset(self.primary)
        self._chosen, self._failures = None, 0

    def wait_after(self, error: TransientError) -> float:
        """The seconds to wait before the next try. Raises when none is left."""
        self._failures += 1
        asked = error.retry_after or 0
        too_long = asked > MAX_RETRY_AFTER_SECONDS
        exhausted = too_long or self._failures > self._settings.max_retries
        if self._fallback and self.endpoint != self._fallback:
            if exhausted or self._breaker.is_open(self.primary):  # A probe gets one try.
                self._breaker.trip(self.primary)
                self._chosen, self._failures = self._fallback, 0
                return 0
        elif exhausted:
            why = f"It asks for a wait of {asked:.0f} s." if too_long else "Try again later."
            tries = f"{self._failures} {'try' if self._failures == 1 else 'tries'}"
            cause = error.message.rstrip(".")
            raise ProviderError(
                f"{self.endpoint.model} gave no answer in {tries}. {cause}. {why}", code=error.code
            )
        return max(asked, backoff(self._failures))


def _alternate_roles(request: Request) -> None:
    """Fills the gap that an interrupted turn or a summary leaves before a user message."""
    messages, filler = request.messages, Message("assistant", "(no answer)")
    for at in range(len(messages) - 1, 0, -1):
        if messages[at].role == "user" and messages[at - 1].role in ("user", "tool"):
            messages.insert(at, filler)
            if request.wording:
                request.wording.insert(at, filler.to_openai())
