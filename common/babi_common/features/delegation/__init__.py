"""Named agents, and the tool with which a supervisor hands them tasks."""

from babi_common.features.delegation.agents import load_agents
from babi_common.features.delegation.tools import setup

__all__ = ["load_agents", "setup"]
