"""AgentScope as a backend of Babi's, and as a stock contestant."""

from typing import Any

REQUIRES = ["agentscope>=2.0.11,<3"]


def __getattr__(name: str) -> Any:
    """On first use, since the stock agent runs on releases that the backend does not."""
    if name != "AgentScopeBackend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from babi_agentscope.backend import AgentScopeBackend

    return AgentScopeBackend
