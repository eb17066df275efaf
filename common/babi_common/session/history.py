"""The part of a transcript that the model sees. The stored transcript always stays whole."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from babi_common.messages import Image, Message
from babi_common.session.records import Window
from babi_common.session.store import Session

Summarize = Callable[[str, str], Awaitable[str | None]]
"""Takes the summary so far and more of the conversation. Gives the new summary, if it can."""

BYTES_PER_TOKEN = 3
"""On the safe side for English and code, and about right for Chinese."""
IMAGE_TOKENS = 1600
IMAGE_BYTES_PER_TOKEN = 200
"""A large file counts for more, since providers limit a request's bytes too."""
MIN_BUDGET = 500
MIN_CLIP = 130
"""The fewest tokens that a result or a summary is cut to."""

UNFINISHED = "\n\n[This reply was interrupted here. The user has seen it this far.]"
STILL_CURRENT = "[From Babi: what follows still holds, unless a later message changes it.]"

SUMMARY_PROMPT = """\
Summarise this earlier part of a coding session for the agent that will carry on without it.
Keep the user's requests and constraints, decisions, files read and changed, results, errors, and \
what is left to do. Keep names, paths and figures exact. Write at most 500 words."""


class Reminder(NamedTuple):
    """Something that a session holds as current, which a summary could lose or change."""

    title: str
    text: str


def summary_request(earlier: str, conversation: str, focus: str = "") -> list[Message]:
    prompt = SUMMARY_PROMPT + (f"\nThe user asks this of the summary: {focus}" if focus else "")
    both = f"The summary so far:\n{earlier}\n\nWhat followed:\n{conversation}"
    return [Message("system", prompt), Message("user", both if earlier else conversation)]


def estimate_tokens(text: str) -> int:
    return (len(text) if text.isascii() else len(text.encode())) // BYTES_PER_TOKEN


def _tokens(message: Message) -> int:
    texts = (message.content, message.reasoning, *(call.arguments for call in message.calls))
    return 4 + sum(map(estimate_tokens, texts)) + sum(map(_image_tokens, message.images))


def _image_tokens(image: Image) -> int:
    return max(IMAGE_TOKENS, len(image.data) // IMAGE_BYTES_PER_TOKEN)


def _clipped_result(result: Message, tokens: int) -> Message:
    fitting = sum(total <= tokens for total in accumulate(map(_image_tokens, result.images)))
    text = _clipped(result.content, tokens)
    if left_out := len(result.images) - fitting:
        text += f"\n[{left_out} of its images are left out to fit the context]"
    return replace(result, content=text, images=result.images[:fitting])


def _clipped(text: str, tokens: int) -> str:
    """The text less its middle, if it is longer than about this many tokens."""
    whole = estimate_tokens(text)
    if whole <= tokens:
        return text
    half = len(text) * tokens // whole // 2
    gap = f"\n[{len(text) - 2 * half:,} characters are left out here to fit the context]\n"
    return text[:half] + gap + text[len(text) - half :]


def _sharing(texts: list[str], tokens: int) -> list[str]:
    """The texts in about this many tokens. The long ones get what the short ones leave."""
    sizes = sorted(map(estimate_tokens, texts), reverse=True)
    while len(sizes) > 1 and sizes[-1] * len(sizes) <= tokens:
        tokens -= sizes.pop()
    return [_clipped(text, tokens // len(sizes)) for text in texts]


def _as_text(message: Message) -> str:
    calls = "".join(f"\n-> {call.name} {call.arguments}" for call in message.calls)
    mark = UNFINISHED if message.is_unfinished else ""
    return f"[{message.tool_name or message.role}] {message.content}{calls}{mark}"


def in_call_order(messages: list[Message]) -> list[Message]:
    """Results are stored as they finish, but sent in the order of their calls."""
    if len(messages) < 3:
        return messages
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
    remind: Callable[[], Awaitable[list[Reminder]]] | None = None

    def __post_init__(self) -> None:
        self._next_budget = self.budget
        self._batch_budget = 0
        self._window = self.session.state.window if self.budget is not None else Window()
        """The session's own, unless a summary has failed in this turn."""
        self._rebuild()

    @property
    def size(self) -> int:
        """About how many tokens the messages have."""
        self._catch_up()
        return self._size

    async def messages(self) -> list[Message]:
        self._catch_up()
        if self._next_budget is not None and self.is_over_budget:
            await self._move_window(self._next_budget)
            self._clip_results(self._next_budget)
        elif self._window.start and self._window.reminders is None and self._next_budget:
            await self._move_window(self._next_budget, self._window.start)
        self._next_budget = self.budget
        return self._view

    async def compact(self) -> None:
        """Between turns: put a summary in place of every message."""
        assert self._next_budget is not None
        await self._move_window(self._next_budget, len(self.session.messages))

    def limit(self, budget: int, context_tokens: int) -> bool:
        """Keep to a context that has proved small. A summary, with no tools, has most of it."""
        if self.budget is None or self.budget <= budget:
            return False
        self.budget = self._next_budget = budget
        self._batch_budget = context_tokens * 3 // 4
        return True

    @property
    def is_over_budget(self) -> bool:
        return self._next_budget is not None and self._size > self._next_budget

    @property
    def can_shrink(self) -> bool:
        if self._next_budget is None or self._next_budget < MIN_BUDGET:
            return False
        return self._start_for(0) > self._window.start or self._longest_result() > 2 * MIN_CLIP

    def shrink(self, *, once: bool = False) -> bool:
        """Aim below what was sent, from now on or for one request. False if nothing more can go."""
        if self._next_budget is None or not self.can_shrink:
            return False
        self._next_budget = min(self._next_budget, self._size) * 2 // 3
        if not once:
            self.budget, self._batch_budget = self._next_budget, self._batch_budget * 2 // 3
        return True

    async def _move_window(self, budget: int, goal: int | None = None) -> None:
        state, room = self.session.state, max(budget // 4, MIN_CLIP)
        reminders = await self.remind() if self.remind else []
        if goal is None:
            goal = self._start_for(budget // 2 - sum(estimate_tokens(r.text) for r in reminders))
        current = self._lost(reminders, goal, budget // 2)
        if self._window.start:
            self._window.reminders = current
            self._rebuild()
        # Saved after each batch, so that a failure repeats no summary that was paid for.
        while self._window.start < goal:
            start, summary = goal, ""
            if self.summarize:
                start, batch = self._batch(state.window.start, goal)
                summary = await self.summarize(state.window.summary, batch) or ""
            if self.summarize and not summary:
                # Not saved, so that the next move of the window summarises these messages.
                self._window = Window(goal, self._excerpts(goal, room), current)
            else:
                state.window = Window(start, _clipped(summary, room), current)
                self._window = state.window if start >= self._window.start else self._window
                await self.session.save()
            self._rebuild()

    def _lost(self, reminders: list[Reminder], start: int, tokens: int) -> str:
        """Those that no result from `start` on holds, in about this many tokens."""
        kept = [m.content for m in self.session.messages[start:] if m.role == "tool"]
        lost = [r for r in reminders if not any(r.text in result for result in kept)]
        texts = _sharing([reminder.text for reminder in lost], tokens)
        return "\n\n".join(f"## {r.title}\n{text}" for r, text in zip(lost, texts, strict=True))

    def _excerpts(self, end: int, tokens: int) -> str:
        """In place of a summary: the last one, and what was asked and answered since."""
        stored = self.session.state.window
        skipped = self.session.messages[stored.start : end]
        said = [_as_text(m) for m in skipped if m.role != "tool" and not m.calls]
        return _clipped("\n".join(_sharing([stored.summary, *said], tokens)).strip(), tokens)

    def _clip_results(self, budget: int) -> None:
        """What must stay can be too large even alone. Then the middle of its tool results goes."""
        longest = self._longest_result()
        while self._size > budget and longest > MIN_CLIP:
            longest = max(longest // 2, MIN_CLIP)
            self._rebuild(longest)

    def _start_for(self, target: int) -> int:
        """The earliest start that fits. It is never a tool result, which needs its call."""
        messages, floor = self.session.messages, self._window.start
        size, start = sum(map(_tokens, self._request_before(len(messages)))), None
        for position in range(len(messages) - 1, floor - 1, -1):
            size += 0 if self._is_request(position) else _tokens(messages[position])
            if size > target and start is not None:
                break
            if messages[position].role != "tool":
                start = position
        # Passing only the request would drop nothing.
        return floor if start is None or all(map(self._is_request, range(floor, start))) else start

    def _is_request(self, position: int) -> bool:
        """Whether it is the turn's prompt, or a message that steers the turn."""
        is_later = position > self.request_position
        return position == self.request_position or (
            is_later and self.session.messages[position].steers
        )

    def _request_before(self, end: int) -> list[Message]:
        positions = filter(self._is_request, range(self.request_position, end))
        return [self.session.messages[position] for position in positions]

    def _batch(self, start: int, goal: int) -> tuple[int, str]:
        """As many messages from `start` as one summary can read, and where they end."""
        messages = self.session.messages
        budget = max(self.budget or 0, self._batch_budget, MIN_BUDGET)
        texts, size, room = list[str](), 0, budget * 3 // 4
        while start < goal:
            # A step goes whole, since the window must not start at a tool result.
            end = next((at for at in range(start + 1, goal) if messages[at].role != "tool"), goal)
            step = [_as_text(message) for message in messages[start:end]]
            size += sum(map(estimate_tokens, step))
            if size > room:
                if texts:
                    break
                step = _sharing(step, room)
            texts += step
            start = end
        return start, _clipped("\n\n".join(texts), budget)

    def _longest_result(self) -> int:
        return max((_tokens(m) for m in self._view if m.role == "tool"), default=0)

    def _rebuild(self, clip: int | None = None) -> None:
        window = self._window
        self._view: list[Message] = []
        if window.start:
            note = f"[The first {window.start} messages of this session are left out."
            note += f" A summary of them:]\n{window.summary}" if window.summary else "]"
            note += f"\n\n{STILL_CURRENT}\n\n{window.reminders}" if window.reminders else ""
            self._view.append(Message("user", note))
        self._view += self._request_before(window.start)
        self._size = sum(map(_tokens, self._view))
        self._next = window.start
        self._catch_up(clip)

    def _catch_up(self, clip: int | None = None) -> None:
        added = in_call_order(self.session.messages[self._next :])
        for following, message in enumerate(added, 1):
            if clip and message.role == "tool":
                message = _clipped_result(message, clip)
            elif message.is_unfinished:
                if following == len(added) or added[following].role != "user":
                    continue  # Its turn was tried again, so the model writes it anew.
                message = replace(message, content=message.content + UNFINISHED)
            self._size += _tokens(message)
            self._view.append(message)
        self._next = len(self.session.messages)
