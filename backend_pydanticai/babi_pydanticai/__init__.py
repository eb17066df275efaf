"""The agent loop on PydanticAI: one `Agent`, with a toolset and a capability tied to the turn."""

from typing import TYPE_CHECKING, Any

import pydantic_ai

if TYPE_CHECKING:
    from babi_pydanticai.backend import PydanticAIBackend as PydanticAIBackend

REQUIRES = ["pydantic-ai-slim[openai]>=2.37,<3"]

pydantic_ai.BANNER_ENABLED = False  # The banner also starts a daily version check over the network.


def __getattr__(name: str) -> Any:
    """On first use, since the stock agent runs on releases that the backend does not."""
    if name != "PydanticAIBackend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from babi_pydanticai.backend import PydanticAIBackend

    return PydanticAIBackend
