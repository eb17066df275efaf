"""The agent loop on PydanticAI: one `Agent`, with a toolset and a capability tied to the turn."""

import pydantic_ai

from babi_pydanticai.backend import PydanticAIBackend

pydantic_ai.BANNER_ENABLED = False  # The banner also starts a daily version check over the network.

__all__ = ["PydanticAIBackend"]
