"""The agent loop on AgentScope."""

from babi_agentscope.backend import AgentScopeBackend

__all__ = ["AgentScopeBackend"]
