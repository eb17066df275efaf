"""The agent loop on LangGraph: `create_agent`, with one middleware that ties it to the turn."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from babi_langgraph.backend import LangGraphBackend as LangGraphBackend

REQUIRES = [
    "langchain>=1.3.1,<2",
    "langchain-core>=1.6.1,<2",
    "langchain-openai>=1.6,<2",
    "langgraph>=1.2,<2",
]


def __getattr__(name: str) -> Any:
    """On first use, since the stock agent runs on releases that the backend does not."""
    if name != "LangGraphBackend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from babi_langgraph.backend import LangGraphBackend

    return LangGraphBackend
