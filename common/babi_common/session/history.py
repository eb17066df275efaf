"""The part of a transcript that the model sees. The stored transcript always stays whole."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from msgspec.structs import replace

from babi_common.messages import Message
from babi_common.session.store import Session, Window

Summarize = Callable[[str, str], Awaitable[str]]
"""Takes the summary so far and more of the conversation, and gives the new summary."""

BYTES_PER_TOKEN = 3
"""On the safe side for English and code, and about right for Chinese."""
MIN_BUDGET = 500
MIN_CLIP = 400


def estimate_tokens(text: str) -> int:
    return (len(text) if text.isascii() else len(text.encode())) // BYTES_PER_TOKEN


def _tokens(message: Message) -> int:
    texts = (message.content, message.reasoning, *(call.arguments for call in message.calls))
    return 4 + sum(map(estimate_tokens, texts))


def _clipped(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    gap = f"\n[{len(text) - length:,} characters are left out here to fit the context]\n"
    return text[: length // 2] + gap + text[-(length // 2) :]


def in_call_order(messages: list[Message]) -> list[Message]:
    """Results are stored as they finish, but sent in the order of their calls."""
    places: dict[str, tuple[int, int]] = {}
    for position, message in enumerate(messages):
        for number, call in enumerate(message.calls, 1):
            places[call.id] = (position, number)
    ordered = sorted(enumerate(messages), key=lambda at: places.get(at[1].call_id, (at[0], 0)))
    return [message for _, message in ordered]


@dataclass
class History:
    """A window that stands still until it is over budget, then drops to half of it.

    So between moves each request extends the last one, and the provider's cache keeps hitting.
    """

    session: Session
    budget: int | None
    """Tokens for messages, or None to send everything."""
    summarize: Summarize | None
    request_position: int
    """Where the user's current request is. It is sent even once the window has passed it."""

    def __post_init__(self) -> None:
        self._clip: int | None = None
        self._rebuild()

    async def messages(self) -> list[Message]:
        self._catch_up()
        if self.budget is not None and self._size > self.budget:
            await self._compact(self.budget)
        return self._view

    def shrink(self) -> bool:
        """After an overflow, aim below what was sent. False if nothing more can go."""
        if self.budget is None:
            return False
        if self._start_for(0) <= self.session.state.window.start and not self._can_clip():
            return False
        smaller = max(min(self.budget, self._size) * 2 // 3, MIN_BUDGET)
        if smaller >= self.budget:
            return False
        self.budget = min(smaller, self._size - 1)
        return True

    async def _compact(self, budget: int) -> None:
        window, start = self.session.state.window, self._start_for(budget // 2)
        if start > window.start:
            summary = await self._summary(window, start, budget)
            self.session.state.window = Window(start, summary)
            self.session.save_state()
            self._clip = None
            self._rebuild()
        # What must stay is too large even alone, so the middle of its tool results goes.
        while self._size > budget and self._can_clip():
            self._clip = max(self._longest_result() // 2, MIN_CLIP)
            self._rebuild()

    def _start_for(self, target: int) -> int:
        """The earliest start that fits. It is never a tool result, which needs its call."""
        messages, floor = self.session.messages, self.session.state.window.start
        size, start = _tokens(messages[self.request_position]), None
        for position in range(len(messages) - 1, floor - 1, -1):
            size += _tokens(messages[position]) if position != self.request_position else 0
            if size > target and start is not None:
                break
            if messages[position].role != "tool":
                start = position
        # Passing only the request would drop nothing.
        return floor if start is None or floor == self.request_position == start - 1 else start

    async def _summary(self, window: Window, start: int, budget: int) -> str:
        if self.summarize is None:
            return ""
        length = max(budget * BYTES_PER_TOKEN // 2, MIN_CLIP)
        summary, batch, size = window.summary, list[str](), 0
        for message in self.session.messages[window.start : start]:
            calls = "".join(f"\n-> {call.name} {call.arguments}" for call in message.calls)
            text = _clipped(
                f"[{message.tool_name or message.role}] {message.content}{calls}", length
            )
            if batch and size + estimate_tokens(text) > budget * 3 // 4:
                summary, batch, size = await self.summarize(summary, "\n\n".join(batch)), [], 0
            batch.append(text)
            size += estimate_tokens(text)
        return _clipped(await self.summarize(summary, "\n\n".join(batch)), length // 2)

    def _longest_result(self) -> int:
        recent = self.session.messages[self.session.state.window.start :]
        longest = max((len(m.content) for m in recent if m.role == "tool"), default=0)
        return min(longest, self._clip or longest)

    def _can_clip(self) -> bool:
        return self._longest_result() > MIN_CLIP

    def _rebuild(self) -> None:
        window = self.session.state.window if self.budget is not None else Window()
        self._view: list[Message] = []
        if window.start:
            note = f"[The first {window.start} messages of this session are left out."
            note += f" A summary of them:]\n{window.summary}" if window.summary else "]"
            self._view.append(Message("user", note))
        if self.request_position < window.start:
            self._view.append(self.session.messages[self.request_position])
        self._size = sum(map(_tokens, self._view))
        self._next = window.start
        self._catch_up()

    def _catch_up(self) -> None:
        for message in in_call_order(self.session.messages[self._next :]):
            if self._clip and message.role == "tool":
                message = replace(message, content=_clipped(message.content, self._clip))
            self._size += _tokens(message)
            self._view.append(message)
        self._next = len(self.session.messages)
