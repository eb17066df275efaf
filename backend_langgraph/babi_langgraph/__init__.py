"""The agent loop on LangGraph: `create_agent`, with one middleware that ties it to the turn."""

from babi_langgraph.backend import LangGraphBackend

__all__ = ["LangGraphBackend"]
