"""One turn's calls to its model: which model to ask, what to change, and when to ask again."""

from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

import msgspec

from babi_common.events import Token, Usage
from babi_common.messages import Message
from babi_common.provider import truncation
from babi_common.provider.adjustments import Adjustments
from babi_common.provider.client import ModelClient, Watcher
from babi_common.provider.codec import Body, Delta, Reply, Request, Written
from babi_common.provider.endpoint import Endpoint, resolve_endpoint
from babi_common.provider.failures import (
    ImageError,
    MalformedCallError,
    ProviderError,
    QuotaError,
    RefusedError,
    RoleOrderError,
    StalledError,
    TransientError,
)
from babi_common.provider.images import ImageFilter
from babi_common.provider.markup import MarkupFilter, split_reasoning
from babi_common.provider.profile import Profile
from babi_common.provider.retries import (
    MAX_RETRY_AFTER_SECONDS,
    Breaker,
    backoff,
    throttle_backoff,
)
from babi_common.provider.text_calls import calls_in_text
from babi_common.settings import Settings
from babi_common.text import shortened

MODEL_PLACEHOLDER = "babi"
"""What backends name as the model. The exchange picks the real one for each call."""

MAX_IDLE_FACTOR = 4
CALL_CORRECTION = (
    "Nothing was run: your last reply held no valid tool call. {cause}To call a tool, send the "
    "complete call again through the tool-calling interface, with no other text. If you only meant "
    "to show a call, put it in a Markdown code block."
)

Profiles = defaultdict[tuple[str, str], Profile]


class Exchange:
    def __init__(
        self, client: ModelClient, settings: Settings, breaker: Breaker, profiles: Profiles
    ) -> None:
        """Raises `InputError` if the settings name no usable provider."""
        self._client, self._settings, self._breaker = client, settings, breaker
        self._profiles = profiles
        self.primary = resolve_endpoint(settings)
        fallback = settings.fallback_model
        self._fallback = resolve_endpoint(settings, fallback) if fallback else None
        self._chosen: Endpoint | None = None
        self._failures = 0
        self._idle_factor = 1
        self._request, self._adjustments = Request([]), Adjustments()
        self._sent: Body = {}
        self._written: Written = {}
        self._has_alternated = False
        self._correction: list[Message] = []
        self._images = ImageFilter()
        self._monitor = truncation.Monitor()
        self.used_call_ids: set[str] = set()
        self.reply: Reply | None = None
        """The latest call's, once it has proved complete."""
        self.had_markup = False
        """Whether its text came with reasoning or calls in it, or seemed to."""
        self.is_revised = False
        """Whether some of what was streamed as its text has proved to be something else."""
        self.watcher: Watcher | None = None

    @property
    def endpoint(self) -> Endpoint:
        """It stays the same within a step, until its retries run out."""
        if self._chosen is None:
            fallback = self._fallback
            is_down = fallback and not self._breaker.admits(self.primary)
            self._chosen = fallback if fallback and is_down else self.primary
        return self._chosen

    @property
    def profile(self) -> Profile:
        return self._profiles[self.endpoint.origin, self.endpoint.model]

    async def stream(self, request: Request) -> AsyncGenerator[Delta | Reply]:
        self.reply, profile = None, self.profile
        request.written = self._written
        self._prepare(request)
        text = MarkupFilter(starts_in_reasoning=profile.starts_in_reasoning)
        async with aclosing(self._send(request, self._settings)) as parts:
            async for part in parts:
                if type(part) is Token:
                    for delta in text.feed(part):
                        yield delta
                elif isinstance(part, Reply):
                    received = part
                else:
                    yield part
        if received.usage and self.endpoint.provider == "compatible":
            await self._monitor.check(request, received.usage, profile.context, self._count)
        reply = self._without_markup(received, request)
        shown = "".join(text.shown)
        self.reply, self.is_revised = reply, not reply.text.startswith(shown)
        self.had_markup = shown != received.text or self.is_revised
        if len(reply.text) > len(shown) and not self.is_revised:
            yield Token(reply.text[len(shown) :])
        yield reply

    def _prepare(self, request: Request) -> None:
        for at, message in self._images.apply(request.messages).items():
            _replace(request, at, message)
        if self._correction and request.tools:
            for message in self._correction:
                _insert(request, len(request.messages), message)
        self._has_alternated = self.profile.alternate_roles
        if self._has_alternated:
            _alternate_roles(request)

    def _send(self, request: Request, settings: Settings) -> AsyncGenerator[Delta | Reply]:
        def adapt(body: Body) -> Body:
            self._sent = self.profile.adapt(body, self.used_call_ids, settings.extra_body)
            return self._sent

        if settings.extra_body and self.endpoint.origin != self.primary.origin:
            settings = settings.replace(extra_body={})  # Another provider would refuse them.
        if self._idle_factor > 1:
            settings = settings.replace(idle_timeout=settings.idle_timeout * self._idle_factor)
        self._request, self._adjustments = request, self.profile.adjustments
        request, endpoint = self._adjustments.applied_to(request, self.endpoint)
        used_ids = self.used_call_ids
        return self._client.stream(request, endpoint, settings, used_ids, adapt, self.watcher)

    async def _count(self, request: Request) -> Usage | None:
        """The server's count of a request whose answer does not matter."""
        usage = None
        try:
            async for part in self._send(request, self._settings.replace(max_tokens=16)):
                usage = part.usage if isinstance(part, Reply) else None
        except ProviderError as error:
            usage = error.usage
        return usage

    def _without_markup(self, reply: Reply, request: Request) -> Reply:
        """With the reasoning and the calls that the server left in its text put in their place."""
        reasoning, text = split_reasoning(reply.text)
        self.profile.saw_reply(reply, reasoning)
        calls = reply.calls
        if request.tools and not calls:
            calls = calls_in_text(
                text,
                request,
                self.used_call_ids,
                asked_again=bool(self._correction),
                wants_json=self._settings.role.output_schema is not None,
            )
            text = "" if calls else text
        if text is reply.text:
            return reply
        if not (calls or text.strip()):
            raise TransientError("The model's reply held only reasoning.", code="empty_reply")
        ending = "tool_calls" if calls else "stop"
        reasoning = reply.reasoning + reasoning
        return replace(reply, text=text, reasoning=reasoning, calls=calls, finish_reason=ending)

    def succeeded(self) -> None:
        if self._chosen is self.primary:
            self._breaker.reset(self.primary)
        self._chosen, self._failures, self._correction = None, 0, []

    def reset_retries(self) -> None:
        self._failures = 0

    def adjust(self, error: ProviderError) -> str | None:
        """How the request is written from now on, if this refusal calls for another way."""
        # From those that it was sent with: another turn may have learned the same since.
        found = self._adjustments.after(error, self._request, self.endpoint, self._settings)
        if found is None:
            return None
        self.profile.adjustments |= found[0]
        return found[1]

    def recover(self, error: ProviderError) -> tuple[str, float]:
        """Why to ask again, and the seconds to wait first. Raises if that cannot help."""
        profile = self.profile
        if change := self.adjust(error):
            return change, 0
        if isinstance(error, RoleOrderError) and not self._has_alternated:
            profile.alternate_roles = True
            return "The provider wants the roles to alternate.", 0
        if error.code in ("provider", "tools_unsupported") and (
            change := profile.learn(error.signs, self._sent, self._settings.extra_body)
        ):
            return change, 0
        if isinstance(error, ImageError | RefusedError) and self._images.were_sent:
            return self._without_images(error), 0
        if isinstance(error, QuotaError) and self._can_fall_back:
            return error.message, self._fall_back()
        if not isinstance(error, TransientError):
            raise error
        if isinstance(error, MalformedCallError):
            written = Message("assistant", shortened(error.written, 4000) or "(a malformed call)")
            correction = CALL_CORRECTION.format(cause=error.cause and f"{error.cause} ")
            self._correction = [written, Message("user", correction)]
        elif isinstance(error, StalledError):  # It may be a long call that comes in one piece.
            self._idle_factor = min(self._idle_factor * 2, MAX_IDLE_FACTOR)
        return error.message, self._wait_after(error)

    def _without_images(self, error: ProviderError) -> str:
        certainty = "did not take" if isinstance(error, ImageError) else "may not take"
        problem = f"{self.endpoint.model} {certainty} an image"
        if self._images.leave_out_more():
            return f"{problem}, so it is left out. {error.message}"
        advice = "Pick a model that takes images with --model, or continue without it."
        raise ProviderError(f"{problem}. {advice} {error.message}", code=error.code)

    @property
    def _can_fall_back(self) -> bool:
        return self._fallback is not None and self.endpoint != self._fallback

    def _fall_back(self) -> float:
        self._breaker.trip(self.primary)
        self._chosen, self._failures, self._idle_factor = self._fallback, 0, 1
        self._images = ImageFilter()
        return 0

    def _wait_after(self, error: TransientError) -> float:
        self._failures += 1
        asked = error.retry_after
        too_long = asked is not None and asked > MAX_RETRY_AFTER_SECONDS
        exhausted = too_long or self._failures > self._settings.max_retries
        if self._can_fall_back:
            if exhausted or self._breaker.is_open(self.primary):  # A probe gets one try.
                return self._fall_back()
        elif exhausted:
            why = f"It asks for a wait of {asked:.0f} s." if too_long else error.advice
            tries = f"{self._failures} {'try' if self._failures == 1 else 'tries'}"
            cause = error.message.rstrip(".")
            raise ProviderError(
                f"{self.endpoint.model} gave no answer in {tries}. {cause}. {why}", code=error.code
            )
        # Short delays that the provider asks for are too short once they have failed twice.
        elif error.code == "rate_limit" and (asked is None or self._failures > 2):
            return max(asked or 0, throttle_backoff(self._failures))
        if isinstance(error, MalformedCallError):
            return 0
        return max(asked or 0, backoff(self._failures))


def _insert(request: Request, at: int, message: Message) -> None:
    request.messages.insert(at, message)
    if request.wording:
        request.wording.insert(at, message.to_openai())


def _replace(request: Request, at: int, message: Message) -> None:
    request.messages[at] = message
    if request.wording:
        request.wording[at] = message.to_openai()


def _alternate_roles(request: Request) -> None:
    """Fills the gap that an interrupted turn or a summary leaves before a user message."""
    messages, after_results = request.messages, len(request.messages)
    for at in range(len(messages) - 1, 0, -1):
        if messages[at].role != "tool":
            after_results = at
        elif images := messages[at].images:  # A codec may put these in a user message.
            _replace(request, at, msgspec.structs.replace(messages[at], images=()))
            _insert(request, after_results, Message("user", messages[at].content, images=images))
    for at in range(len(messages) - 1, 0, -1):
        if messages[at].role == "user" and messages[at - 1].role in ("user", "tool"):
            _insert(request, at, Message("assistant", "(no answer)"))
