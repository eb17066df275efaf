"""Picks the tokens out of PydanticAI's events. A part's first one is in its start event."""

from collections.abc import AsyncIterable, Callable

from pydantic_ai.messages import (
    AgentStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
)


async def show_tokens(
    events: AsyncIterable[AgentStreamEvent],
    show_text: Callable[[str], None],
    show_reasoning: Callable[[str], None],
) -> None:
    async for event in events:
        match event:
            case PartDeltaEvent(delta=TextPartDelta(content_delta=text)) if text:
                show_text(text)
            case PartDeltaEvent(delta=ThinkingPartDelta(content_delta=str(text))) if text:
                show_reasoning(text)
            case PartStartEvent(part=TextPart(content=text)) if text:
                show_text(text)
            case PartStartEvent(part=ThinkingPart(content=text)) if text:
                show_reasoning(text)
